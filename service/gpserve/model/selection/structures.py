"""The kernels that `auto` compares with the stationary ones, and their regularising priors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.means import MeanKind
from gpserve.gp.parameters import KernelCandidate, NormalPrior, ParameterSpec
from gpserve.gp.training.config import FitConfig
from gpserve.preprocessing.features import Feature
from gpserve.schemas.kernels import Combination, KernelType, Term
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config
from gpserve.specification.kernels import KernelBuilder

# The priors below were chosen on the benchmark `tables` and its development tables. Each shrinks
# the features' values towards a common one, so the values differ only where the rows support
# that.
_LOG_LENGTHSCALE_VARIANCE, _COMMON_LOG_LENGTHSCALE_VARIANCE = 0.7, 2.0
_LOG_WEIGHT_VARIANCE, _COMMON_LOG_WEIGHT_VARIANCE = 3.0, 4.0
_LOG_SLOPE_VARIANCE = 9.0
# The lengthscale of the additive terms, in standard deviations of each feature.
_ADDITIVE_LENGTHSCALE = 4.0
# The additive kernel costs an exponential and a parameter for each feature.
MAX_ADDITIVE_FEATURES = 50


def build_interaction_term(builder: KernelBuilder, family: KernelType) -> KernelCandidate:
    """A stationary kernel on all features, whose lengthscales are shrunk towards a shared one."""
    candidate = builder.build_candidate(family)
    variance, lengthscale = candidate.parameters
    prior = lengthscale.get_prior()._replace(
        variance=_LOG_LENGTHSCALE_VARIANCE, common_variance=_COMMON_LOG_LENGTHSCALE_VARIANCE
    )
    return replace(candidate, parameters=(variance, replace(lengthscale, prior=prior)))


def _add_term(
    name: str,
    builder: KernelBuilder,
    family: KernelType,
    term: Term,
    specs: Sequence[ParameterSpec],
) -> KernelCandidate:
    kernel = builder.build_candidate(Combination(type="sum", of=[family, term])).kernel
    return KernelCandidate(
        name, kernel, (*build_interaction_term(builder, family).parameters, *specs)
    )


def build_linear_candidate(builder: KernelBuilder) -> KernelCandidate:
    """A smooth interaction term plus a linear one, which is a linear mean with a ridge penalty."""
    term = Term(type="linear")
    variance, lengthscale = builder.build_candidate(term).parameters
    unit, prior = variance.unit / lengthscale.size, NormalPrior(1.0, _LOG_SLOPE_VARIANCE)
    specs = replace(variance, unit=unit, prior=prior), lengthscale
    return _add_term("matern52 + linear", builder, "matern52", term, specs)


def build_additive_candidate(builder: KernelBuilder) -> KernelCandidate:
    """An interaction term plus one smooth term for each feature."""
    term = Term(type="matern52", additive=True, ard=False)
    weights, lengthscale = builder.build_candidate(term).parameters
    weight_prior = NormalPrior(1 / weights.size, _LOG_WEIGHT_VARIANCE, _COMMON_LOG_WEIGHT_VARIANCE)
    specs = (
        replace(weights, prior=weight_prior),
        replace(
            lengthscale,
            initial=_ADDITIVE_LENGTHSCALE * lengthscale.unit,
            prior=NormalPrior(_ADDITIVE_LENGTHSCALE, 1.0),
        ),
    )
    return _add_term("matern32 + additive matern52", builder, "matern32", term, specs)


def build_pilot_config(options: TrainOptions, features: Sequence[Feature], X: Array) -> FitConfig:
    """The one kernel on which scales are compared and outliers are found."""
    builder = KernelBuilder(features, X)
    config = build_fit_config(options.model_copy(update={"kernel": "matern52"}), features, X)
    if options.mean == "auto" and np.any(config.category_counts == 0):
        return replace(config, candidates=(build_linear_candidate(builder),))
    mean: MeanKind = "zero" if options.mean == "zero" else "constant"
    return replace(config, candidates=(build_interaction_term(builder, "matern52"),), mean=mean)
