"""How new rows revise the automatic choices of a model whose hyperparameters stay."""

from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.distributions import Normal
from gpserve.gp.likelihoods.gaussian import Gaussian
from gpserve.model.model import Model, Target
from gpserve.model.selection.outliers import MIN_SCORE, allows_outliers, is_noiseless
from gpserve.model.selection.target_scale import get_transform_name
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import is_automatic


def detects_outliers(options: TrainOptions) -> bool:
    # The few runs of a fine simulator would look like outliers among those of a coarse one.
    return is_automatic(options) and options.fidelity is None and allows_outliers(options)


def has_outlier_candidate(target: Target, z: Array, predicted: Normal) -> bool:
    """Whether some new value, on the latent scale, calls for a search for outliers."""
    if not target.likelihood.is_conjugate:
        return False
    is_far = (z - predicted.mean) ** 2 > MIN_SCORE**2 * predicted.variance
    return bool(is_far.any()) and not is_noiseless(target.posterior)


def remove_contradicted_floors(model: Model, y: Array) -> Model:
    """Without an automatic `nonnegative` where y (n, t) is negative. The latent GP is the same."""
    if model.components:
        return model
    targets, summaries = list(model.targets), list(model.description.targets)
    for k in np.flatnonzero((y < 0).any(axis=0)) if model.options.transform == "auto" else ():
        if get_transform_name(targets[k].likelihood) == "nonnegative":
            targets[k] = replace(targets[k], likelihood=Gaussian())
            summaries[k] = summaries[k].model_copy(update={"transform": "none"})
    if all(new is old for new, old in zip(targets, model.targets, strict=True)):
        return model
    description = model.description.model_copy(update={"targets": summaries})
    return replace(model, targets=tuple(targets), description=description)
