"""Whether a target of integers is modelled as counts, and under which likelihood."""

from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.likelihoods.negative_binomial import NegativeBinomial
from gpserve.gp.likelihoods.poisson import Poisson
from gpserve.gp.likelihoods.transforms import Log
from gpserve.gp.progress import Progress
from gpserve.gp.training.laplace_fit import condition_on_rows
from gpserve.model.selection.discrete import fit_discrete_target, select_scored_rows
from gpserve.model.target_fit import TargetData, TargetFit
from gpserve.schemas.training import TrainOptions

# From about this size, a count is Gaussian on a root or log scale, and its rounding is negligible.
_LARGE_COUNT = 20
# If this fraction of the counts is above this size, the count likelihoods are not tried.
_SCREEN_FRACTION, _SCREEN_COUNT = 0.9, 50
# A count's variance is at least its mean. Below this ratio, the target is a rating or a rounded
# measurement.
_MIN_VARIANCE_RATIO = 0.5
# In nats: the gain required over the default, a count likelihood if the median count is small.
_CHOICE_PENALTY = 3.0
# The largest ratio of a count model's leave-one-out RMSE to that of the Gaussian one.
_MAX_RMSE_RATIO = 1.1
# In nats: a likelihood ratio test of a zero dispersion, at the 2% level.
_DISPERSION_PENALTY = 2.0
# A difference of two probabilities near 1 has no digits below this.
_MIN_PROBABILITY = 1e-15
_NOTES = {
    "poisson": "The target is modelled as Poisson counts.",
    "negative_binomial": "The target is modelled as negative binomial counts.",
}


def may_be_counts(data: TargetData) -> bool:
    """A screen that needs no fit, so that prices and other large integers cost nothing more."""
    y = data.y
    if Poisson().find_invalid(y):
        return False
    if data.time_column is not None:
        # A series of large counts is left to the Gaussian strategy, which selects by forecasts.
        return bool(np.median(y) < _LARGE_COUNT or np.mean(y > 0) < _SCREEN_FRACTION)
    return bool(np.mean(y > _SCREEN_COUNT) < _SCREEN_FRACTION)


def _predict_gaussian_loo(fitted: TargetFit, X: Array, rows: Indices) -> PredictiveDistribution:
    """With the noise of a new row, since a row's own noise scale may depend on its target."""
    posterior = fitted.result.posterior
    mean, variance = posterior.predict_held_out(rows)
    own_noise = posterior.prior.noise_variance * posterior.dataset.noise_scale[rows]
    latent = np.maximum(variance - own_noise, 0.0)
    return fitted.likelihood.predict_distribution(mean, latent, posterior.predict_noise(X[rows]))


def _compute_rounded_nll(distribution: PredictiveDistribution, y: Array) -> Array:
    """−log P(a draw rounds to y). Every draw below ½ counts as 0."""
    at_least = np.where(y > 0, distribution.compute_exceedance(y - 0.5), 1.0)
    probability = at_least - distribution.compute_exceedance(y + 0.5)
    return -np.log(np.maximum(probability, _MIN_PROBABILITY))


def _remove_weak_dispersion(
    fitted: TargetFit, data: TargetData, options: TrainOptions
) -> TargetFit:
    """The Poisson model with the same kernel, unless the dispersion improves on it."""
    result, likelihood = fitted.result, fitted.likelihood
    assert isinstance(likelihood, NegativeBinomial)
    poisson = Poisson(link=likelihood.link)
    posterior, log_likelihood = condition_on_rows(
        result.posterior, poisson, data.X, data.y, options.neighbours, options.seed
    )
    if log_likelihood < result.log_likelihood - _DISPERSION_PENALTY:
        return fitted
    result = replace(result, posterior=posterior, log_likelihood=log_likelihood)
    return replace(fitted, result=result, likelihood=poisson)


def try_count_model(
    data: TargetData, options: TrainOptions, progress: Progress, gaussian: TargetFit
) -> TargetFit:
    """A count model or `gaussian`, by the leave-one-out probability of each integer."""
    # A count model has no outliers, and must not gain from fitting them.
    rows = np.setdiff1d(select_scored_rows(gaussian), gaussian.outliers)
    y, gaussian_loo = data.y[rows], _predict_gaussian_loo(gaussian, data.X, rows)
    gaussian_error = np.mean((y - gaussian_loo.mean) ** 2)
    if gaussian_error < _MIN_VARIANCE_RATIO * y.mean():
        return gaussian
    likelihood = NegativeBinomial(link=Log(options.transform_limit))
    counts = fit_discrete_target(data, likelihood, options, progress)
    count_loo = counts.predict_loo(rows)
    count_nll = np.minimum(count_loo.compute_nll(y), -np.log(_MIN_PROBABILITY))
    gain = _compute_rounded_nll(gaussian_loo, y).sum() - count_nll.sum()
    gain += (gaussian.result.effective_dof - counts.result.effective_dof) * len(y) / len(data.y)
    min_gain = _CHOICE_PENALTY if np.median(data.y) >= _LARGE_COUNT else -_CHOICE_PENALTY
    if gain < min_gain or np.mean((y - count_loo.mean) ** 2) > _MAX_RMSE_RATIO**2 * gaussian_error:
        return gaussian
    counts = _remove_weak_dispersion(counts, data, options)
    note = f'{_NOTES[counts.likelihood.name]} For a continuous model, set likelihood to "gaussian".'
    return replace(counts, notes=(*counts.notes, note))
