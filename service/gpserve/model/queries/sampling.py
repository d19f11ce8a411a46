"""Random draws: from a model, of a table's missing values, and from a kernel before any data."""

import secrets

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp import lapack
from gpserve.gp.arrays import Array, to_points
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.likelihoods.gaussian import Gaussian
from gpserve.gp.solvers.posterior import sample_normal
from gpserve.imputation.table_imputation import impute_model_features
from gpserve.model.components.components import PrincipalComponents
from gpserve.model.model import Model, Target
from gpserve.model.queries.points import QueryPoints, QueryResult, stack_targets
from gpserve.preprocessing.encoding_inference import describe_columns
from gpserve.schemas.imputation import ModelImputeOptions
from gpserve.schemas.queries import PriorOptions, SampleOptions
from gpserve.specification.kernels import KernelBuilder
from gpserve.tables import Table


def resolve_seed(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed


def sample(model: Model, X: Table, options: SampleOptions) -> QueryResult:
    notes: list[str] = []
    points, seed = QueryPoints.from_table(model, X, notes), resolve_seed(options.seed)
    if model.components:
        curves = _sample_components(points, model.components, options, seed)
        return {
            "samples": curves[..., 0] if model.encoding.flat else curves,
            "seed": seed,
            "notes": notes,
        }
    draws = [
        _sample_target(points, target, options, np.random.default_rng([seed, k]))
        for k, target in enumerate(model.targets)
    ]
    return {"samples": stack_targets(model, draws), "seed": seed, "notes": notes}


def _sample_components(
    points: QueryPoints, components: PrincipalComponents, options: SampleOptions, seed: int
) -> Array:
    """Joint draws of all targets, shape (count, q, t)."""
    scores = [
        _sample_target(
            points, Target(posterior, Gaussian(), 0), options, np.random.default_rng([seed, j])
        )
        for j, posterior in enumerate(components.posteriors)
    ]
    f, likelihood = np.stack(scores, axis=-1) @ components.loadings, components.likelihood
    f += components.offset
    if options.noise:
        rng = np.random.default_rng([seed, len(scores)])
        return likelihood.sample_observations(f, components.truncation.noise, rng)
    return likelihood.compute_expectation(f, components.predict_noise(points.X))


def _sample_target(
    points: QueryPoints, target: Target, options: SampleOptions, rng: np.random.Generator
) -> Array:
    count, rows, posterior = options.n_samples, points.incomplete_rows, target.posterior
    if options.pathwise:
        f = posterior.sample_paths(int(rng.integers(2**53)), count)(points.X)
    else:
        f = posterior.sample_joint(points.X, count, rng)
    if len(rows):
        imputed_mean, mean, scale, extra_std = points.match_moments(posterior)
        # A path must not depend on which other points are requested, so they share one draw.
        normals = rng.standard_normal((count, 1 if options.pathwise else len(rows)))
        f[:, rows] = mean + scale * (f[:, rows] - imputed_mean) + extra_std * normals
    noise = points.predict_noise(posterior)
    if options.noise:
        return target.likelihood.sample_observations(f, noise, rng)
    return target.likelihood.compute_expectation(f, noise)


def impute(model: Model, X: Table, options: ModelImputeOptions) -> QueryResult:
    return impute_model_features(model.imputer, model.encoding, X, options)


def sample_prior(X: Table, options: PriorOptions) -> QueryResult:
    """The kernel's matrix with the noise on its diagonal, and draws with that covariance."""
    encoding, rows = describe_columns(X, options.features)
    if (missing := np.isnan(rows)).any():
        row, column = np.argwhere(missing)[0]
        raise InvalidInput(
            f'"{encoding.names[column]}" is missing in {X.describe_row(int(row))}, and a prior has '
            "no data to impute it from. Give every cell."
        )
    points, seed = to_points(rows), resolve_seed(options.seed)
    kernel = KernelBuilder(encoding.features).build_kernel(options.kernel)
    covariance = compute_cross_covariance(kernel, points, points)
    if not np.isfinite(covariance).all():
        raise InvalidInput("The covariances are too large for a number. Rescale X or the kernel.")
    lapack.view_diagonal(covariance)[:] += options.noise
    samples = sample_normal(covariance[0].copy(), options.n_samples, np.random.default_rng(seed))
    return {"covariance": covariance[0], "samples": samples, "seed": seed, "notes": []}
