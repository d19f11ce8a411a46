"""From a user's options to a `FitConfig`."""

from collections.abc import Sequence

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array
from gpserve.gp.parameters import ParameterSpec
from gpserve.gp.solvers import Posterior
from gpserve.gp.training.config import FitConfig, GridSearch
from gpserve.preprocessing.features import Feature
from gpserve.schemas.kernels import Combination, KernelSpec, KernelType, Term
from gpserve.schemas.training import FitOptions, Grid, Search, TrainOptions
from gpserve.specification.kernels import (
    KernelBuilder,
    build_parameter_spec,
    count_categories,
    describe_kernel,
)

_STATIONARY_TYPES: tuple[KernelType, ...] = ("matern52", "se", "matern32", "matern12")
_SEPARABLE = Term(type="matern32", separable=True)


def has_known_noise(options: TrainOptions) -> bool:
    return isinstance(options.noise, list) or options.noise_column is not None


def is_automatic(options: FitOptions) -> bool:
    """Whether the service may choose the scales, the likelihood and the kernel's structure."""
    return options.kernel == "auto" and options.search is None


def fix_hyperparameters(
    options: TrainOptions, posterior: Posterior, names: Sequence[str]
) -> TrainOptions:
    """The options that keep the posterior's kernel, its kind of mean and a constant noise."""
    prior = posterior.prior
    changes: dict[str, object] = {"kernel": describe_kernel(prior.kernel, names), "search": None}
    if posterior.noise.surface:
        changes["noise"] = "heteroskedastic"
    elif not has_known_noise(options):
        changes["noise"] = prior.noise_variance
    return options.model_copy(update=changes | {"mean": prior.mean.kind})


def list_kernels(options: FitOptions, feature_count: int) -> list[KernelSpec]:
    kernel = options.kernel
    types = (options.search and options.search.grid and options.search.grid.kernel) or ()
    if kernel == "auto" or kernel == "stationary":
        separable = [_SEPARABLE] if feature_count > 1 and not options.search else []
        return [*(types or _STATIONARY_TYPES), *separable]
    if options.search is None:
        return [kernel]
    term = Term(type=kernel) if isinstance(kernel, str) else kernel
    if isinstance(term, Combination) or term.additive:
        raise InvalidInput(
            "search tries one lengthscale and variance at a time, but kernel has several terms. "
            "Name a single kernel, or leave search out."
        )
    return [_with_type(term, name) for name in types] or [term]


def _with_type(term: Term, name: KernelType) -> Term:
    separable = term.separable and name.startswith("matern")
    return term.model_copy(update={"type": name, "separable": separable})


def _build_grid_search(search: Search) -> GridSearch:
    grid = search.grid or Grid()
    lengthscale, variance, noise = (
        None if axis is None else np.array(axis, np.float64)
        for axis in (grid.lengthscale, grid.variance, grid.noise)
    )
    return GridSearch(
        search.score, search.folds, search.rounds, lengthscale, variance, noise, grid.standardised
    )


def _build_noise_spec(options: TrainOptions) -> ParameterSpec:
    """Noise that is known per row becomes the noise scale, with a noise variance of 1."""
    known, search = has_known_noise(options), options.search
    if search and options.noise == "heteroskedastic":
        raise InvalidInput(
            'search tries constant noise, but noise is "heteroskedastic". Search first, then '
            "post the fitted kernel back with that noise."
        )
    if known and search and search.grid and search.grid.noise:
        raise InvalidInput("search.grid has noise, but the noise is known per row. Drop one.")
    if known:
        return ParameterSpec.from_value("noise", 1.0)
    spec = None if isinstance(options.noise, str) else options.noise
    return build_parameter_spec(spec, "noise", np.ones(1), "noise")


def build_fit_config(
    options: FitOptions, features: Sequence[Feature], X: Array, y: Array | None = None
) -> FitConfig:
    """Plain `FitOptions` mean constant noise. `y` serves only to find where a period starts."""
    builder = KernelBuilder(features, X, y)
    candidates = tuple(
        builder.build_candidate(spec) for spec in list_kernels(options, len(features))
    )
    search = _build_grid_search(options.search) if options.search else None
    if not isinstance(options, TrainOptions):
        return FitConfig(candidates, count_categories(features), search=search, seed=options.seed)
    is_unspecified = options.noise == "auto" and not has_known_noise(options)
    return FitConfig(
        candidates,
        count_categories(features),
        noise=_build_noise_spec(options),
        heteroskedastic=None if is_unspecified else options.noise == "heteroskedastic",
        mean="constant" if options.mean == "auto" else options.mean,
        solver=options.solver,
        neighbour_count=options.neighbours,
        search=search,
        seed=options.seed,
    )
