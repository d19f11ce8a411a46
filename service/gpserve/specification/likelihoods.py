"""The likelihood that a request names, or that its target implies."""

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods import Likelihood, load_likelihood
from gpserve.gp.likelihoods.negative_binomial import MAX_DISPERSION, MIN_DISPERSION
from gpserve.gp.parameters import ParameterSpec
from gpserve.preprocessing.targets import Classes
from gpserve.schemas.training import LikelihoodName, TrainOptions
from gpserve.specification.fit_config import is_automatic
from gpserve.specification.kernels import build_parameter_spec

# With fewer rows, a few whole numbers are no evidence that the target is discrete.
MIN_DISCRETE_ROWS = 20


def build_requested_likelihood(options: TrainOptions) -> Likelihood:
    """Plain Gaussian noise where the request leaves the choice open."""
    name = "gaussian" if options.likelihood == "auto" else options.likelihood
    transform = "none" if options.transform == "auto" else options.transform
    state = {"transform": transform, "transform_limit": options.transform_limit}
    return load_likelihood(name, state)


def _find_gaussian_option(options: TrainOptions) -> str | None:
    """An option of the request that has a meaning only under Gaussian noise."""
    conflicts = {
        "noise": options.noise != "auto",
        "noise_column": options.noise_column is not None,
        "transform": options.transform not in ("auto", "none"),
    }
    return next((option for option, is_given in conflicts.items() if is_given), None)


def allows_discrete_choice(options: TrainOptions, row_count: int) -> bool:
    """Whether `auto` may take a numeric target for classes or counts."""
    is_unspecified = options.likelihood == "auto" and not _find_gaussian_option(options)
    return is_unspecified and is_automatic(options) and row_count >= MIN_DISCRETE_ROWS


def resolve_likelihood(
    options: TrainOptions, y: Array, classes: Classes | None
) -> LikelihoodName | None:
    """The likelihood of a target (n,), if no fit is needed to choose it. NaN is ignored."""
    if options.likelihood != "auto":
        return options.likelihood
    if _find_gaussian_option(options):
        return "gaussian"
    # With a named kernel, true and false are the numbers 1 and 0, as in a feature.
    if classes and (is_automatic(options) or str(classes[1]).lower() != "true"):
        return "bernoulli"
    y = y[~np.isnan(y)]
    if not allows_discrete_choice(options, len(y)) or np.ptp(y) == 0:
        return "gaussian"
    return "bernoulli" if ((y == 0) | (y == 1)).all() else None


def check_likelihood_options(
    options: TrainOptions, name: LikelihoodName | None, target: str, classes: Classes | None
) -> None:
    """Reject the options that have no meaning under the likelihood `name`."""
    if options.dispersion is not None and name != "negative_binomial":
        raise InvalidInput(
            f'dispersion is a parameter of likelihood "negative_binomial", but likelihood is '
            f'"{options.likelihood}". Name that likelihood, or leave dispersion out.'
        )
    if name in (None, "gaussian"):
        return
    hint = 'Leave it out, or use likelihood "gaussian".'
    if option := _find_gaussian_option(options):
        raise InvalidInput(
            f'{option} applies to Gaussian noise, but likelihood "{name}" has its own link '
            f"function and variance. {hint}"
        )
    if options.search:
        raise InvalidInput(
            f'search scores a grid under Gaussian noise, but "{target}" has likelihood "{name}". '
            + hint
        )
    if classes and name != "bernoulli":
        raise InvalidInput(
            f'The target "{target}" has two classes, but likelihood "{name}" needs counts. '
            'Use likelihood "bernoulli".'
        )


def check_query_noise(likelihood: Likelihood, target: str) -> None:
    """For a query that gives `noise`."""
    if not likelihood.is_conjugate:
        raise InvalidInput(
            f'noise is the variance of Gaussian noise, but "{target}" has likelihood '
            f'"{likelihood.name}", which determines the variance. Leave noise out.'
        )


def build_dispersion_spec(options: TrainOptions) -> ParameterSpec:
    spec = build_parameter_spec(options.dispersion, "dispersion", np.ones(1), "dispersion")
    lower, upper = np.maximum(spec.lower, MIN_DISPERSION), np.minimum(spec.upper, MAX_DISPERSION)
    value = lower if spec.initial is None else spec.initial
    if not lower <= value <= upper:
        raise InvalidInput(
            f"dispersion must lie between {MIN_DISPERSION:g} and {MAX_DISPERSION:g}. For a "
            'dispersion of 0, use likelihood "poisson".'
        )
    return spec
