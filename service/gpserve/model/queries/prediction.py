"""Predictive distributions, and their derivatives in the features."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.kernels import InputDerivatives
from gpserve.gp.threads import limit_blas_threads
from gpserve.model.model import Model, Target
from gpserve.model.queries.points import QueryPoints, QueryResult, stack_targets
from gpserve.model.rows import broadcast_noise
from gpserve.schemas.queries import PredictOptions
from gpserve.specification.likelihoods import check_query_noise
from gpserve.tables import Table

_GRADIENT_OUTPUTS = frozenset({"gradient", "variance_gradient"})
_OUTPUTS_WITHOUT_VARIANCE = frozenset({"mean", "median", "gradient", "covariance", "extrapolation"})

# The encoded points of a request, shape (q, d), and the notes from encoding them.
type EncodedQuery = tuple[Array, list[str]]


def predict(model: Model, X: Table, options: PredictOptions) -> QueryResult:
    notes: list[str] = []
    return _predict_values(model, model.encoding.encode_table(X, notes), notes, options)


def predict_batch(
    model: Model, queries: Sequence[EncodedQuery], options: PredictOptions
) -> list[QueryResult]:
    """`predict` for each query, in one computation. The outputs must all be per point."""
    if len(queries) == 1:
        return [_predict_values(model, *queries[0], options)]
    all_values = np.concatenate([values for values, _ in queries])
    with limit_blas_threads():  # Waking BLAS's threads costs more than they save on a few points.
        merged = _predict_values(model, all_values, [], options)
    has_notes, quantiles = bool(merged.pop("notes")), merged.pop("quantiles", None)
    results, start = [], 0
    for values, notes in queries:
        rows = slice(start, start := start + len(values))
        result = {name: array[rows] for name, array in merged.items()}
        if quantiles is not None:
            result["quantiles"] = quantiles[:, rows]
        if has_notes:
            QueryPoints.from_values(model, values, notes)  # Adds the notes on these points alone.
        result["notes"] = notes
        results.append(result)
    return results


def _predict_values(
    model: Model, values: Array, notes: list[str], options: PredictOptions
) -> QueryResult:
    if options.noise is not None:
        for name, target in zip(model.encoding.targets, model.targets, strict=True):
            check_query_noise(target.likelihood, name)
    points = QueryPoints.from_values(model, values, notes)
    parts = [_predict_target(points, target, options) for target in model.targets]
    result: QueryResult = {
        name: stack_targets(
            model, [part[name] for part in parts], -2 if name in _GRADIENT_OUTPUTS else -1
        )
        for name in parts[0]
    }
    if "extrapolation" in options.outputs:
        result["extrapolation"] = model.input_support.find_extrapolations(points.X)
    result["notes"] = notes
    return result


def _predict_target(
    points: QueryPoints, target: Target, options: PredictOptions
) -> dict[str, Array]:
    outputs, posterior, likelihood = options.outputs, target.posterior, target.likelihood
    needs_variance = not (likelihood.is_identity and _OUTPUTS_WITHOUT_VARIANCE.issuperset(outputs))
    needs_variance |= bool(options.quantiles) or options.threshold is not None
    mean, latent, noise = points.predict_moments(posterior, needs_variance)
    given_noise = None if options.noise is None else broadcast_noise(options.noise, len(mean))
    computed = {"mean": mean, "median": mean}
    if needs_variance:
        noise = noise if given_noise is None else given_noise
        distribution = likelihood.predict_distribution(mean, latent, noise)
        computed["mean"], computed["variance"] = distribution.mean, distribution.variance
        if "latent_variance" in outputs:
            computed["latent_variance"] = distribution.latent_variance
        if "lower" in outputs or "upper" in outputs:
            computed["lower"], computed["upper"] = distribution.compute_interval(options.level)
        if "median" in outputs:
            computed["median"] = distribution.compute_quantile(0.0)
    if "covariance" in outputs:
        covariance = points.predict_covariance(posterior)
        computed["covariance"] = likelihood.propagate_covariance(mean, covariance, noise)
    if not _GRADIENT_OUTPUTS.isdisjoint(outputs):
        with_variance = not likelihood.is_identity or "variance_gradient" in outputs
        direction = np.zeros(points.X.shape[1])
        moments = _differentiate_moments(points, target, direction, with_variance, given_noise)
        computed["gradient"], computed["variance_gradient"] = (each.gradient.T for each in moments)
    result: dict[str, Array] = {name: computed[name] for name in outputs if name in computed}
    if options.quantiles:
        scores = special.ndtri(options.quantiles)
        result["quantiles"] = np.array([distribution.compute_quantile(score) for score in scores])
    if options.threshold is not None:
        result["exceedance"] = distribution.compute_exceedance(options.threshold)
    return result


def _differentiate_moments(
    points: QueryPoints,
    target: Target,
    direction: Array,
    with_variance: bool = True,
    given_noise: Array | None = None,
) -> tuple[InputDerivatives, InputDerivatives]:
    """The mean and the variance of a new observation, in the user's units."""
    mean, latent, noise = points.predict_derivatives(target.posterior, direction, with_variance)
    if given_noise is not None:
        noise = InputDerivatives.from_constant(given_noise, direction)
    return target.likelihood.propagate_derivatives(mean, latent + noise)


def compute_hessian_product(model: Model, X: Table, direction: Array) -> QueryResult:
    """The Hessians of the mean and of the variance, times `direction`: shapes (q, t, d)."""
    notes: list[str] = []
    points, direction = QueryPoints.from_table(model, X, notes), np.asarray(direction, np.float64)
    moments = [_differentiate_moments(points, target, direction) for target in model.targets]
    mean, variance = (
        np.stack([each.hessian_product.T for each in by_target], axis=1)
        for by_target in zip(*moments, strict=True)
    )
    return {"mean": mean, "variance": variance, "notes": notes}
