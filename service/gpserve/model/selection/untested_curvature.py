"""The variance between the two levels of a feature that has no other values."""

from dataclasses import replace

import numpy as np

from gpserve.gp.kernels import Curvature, Sum
from gpserve.model.target_fit import TargetData, TargetFit
from gpserve.model.two_level_features import find_two_level_columns

# The fitted function's variance is estimated at this many inputs, from this many neighbours.
_MAX_INPUTS, _MAX_NEIGHBOURS = 256, 30


def add_untested_curvature(data: TargetData, fitted: TargetFit) -> TargetFit:
    """The fit with a `Curvature` term, which is 0 on the training rows and so keeps the factor.

    Halfway between its levels, one feature adds as much variance as the fitted function has.
    """
    columns = find_two_level_columns(data.X, data.features)
    if not len(columns):
        return fitted
    posterior = fitted.result.posterior
    prior, inputs = posterior.prior, posterior.dataset.aggregated
    values = posterior.limit_neighbours(_MAX_NEIGHBOURS).predict_mean(inputs.X[:_MAX_INPUTS])
    variance = max(values.var(), prior.noise_variance * float(np.median(inputs.noise_scale)))
    low, high = data.X[:, columns].min(axis=0), data.X[:, columns].max(axis=0)
    if np.ptp(inputs.y) == 0:
        variance = prior.kernel.amplitude
    term = Curvature(columns, float(variance), (high - low) / 2, (high + low) / 2)
    parts = prior.kernel.parts if isinstance(prior.kernel, Sum) else (prior.kernel,)
    posterior = replace(posterior, prior=replace(prior, kernel=Sum((*parts, term))))
    return replace(fitted, result=replace(fitted.result, posterior=posterior))
