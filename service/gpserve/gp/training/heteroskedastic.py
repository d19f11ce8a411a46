"""Noise that depends on the input: two ordinary fits in turn, of the data and of the log noise.

With λ an input's noise, its leave-one-out residual and the scatter of its replicates give a ratio ρ
of observed to expected squares, on w degrees of freedom. Then log λ + ρ − 1 is a Fisher-scoring
step, with variance 2/w, and a second GP smooths those. Such a step never falls by more than 1, so
the first rounds take a root of ρ instead, which is nearer to its log.

The part of a row's noise scale above 1 belongs to that row, and is added to the smooth part.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array, Indices, compute_feature_scales
from gpserve.gp.dataset import AggregatedData, Dataset
from gpserve.gp.distributions import compute_normal_nll
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.kernels import Sphere
from gpserve.gp.kernels.spherical import compute_spherical_scales
from gpserve.gp.means import MeanFunction
from gpserve.gp.noise import NoiseModel
from gpserve.gp.parameters import KernelCandidate, ParameterSpace, ParameterSpec, StartingPoint
from gpserve.gp.progress import Progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.exact_marginal_likelihood import ExactMarginalLikelihood
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.newton import maximise_objective
from gpserve.gp.training.noise_smoother import NoiseSmoother

# The power of ρ in each round, and the largest step in the log noise, which bounds the effect of an
# outlier.
_POWERS, _MAX_STEP = (1 / 3, 1 / 2, 1.0, 1.0, 1.0, 1.0), 8.0
# The gain, in nats per input, that justifies another round.
_MIN_ROUND_GAIN = 0.015
# How many inputs the noise is smoothed over, and how many of them set the smoother's lengthscales.
_MAX_INPUTS, _OPTIMISATION_INPUTS = 2000, 400
_SMOOTHER_START = StartingPoint(lengthscale=0.7, noise=0.0)
_MIN_ROWS = 20
# The significance level of the test for constant noise.
_SCREEN_LEVEL = 0.1
# The leave-one-out gain, in nats, that is required for the smoother's hyperparameters.
_MIN_TOTAL_GAIN = 3.0
# The fit is rejected if its squared error rises by both this fraction and this many standard
# errors. Otherwise the RMSE on the Doppler function is a fifth higher.
_MAX_ERROR_INCREASE, _MAX_ERROR_Z_SCORE = 0.1, 3.5

# Conditions on a dataset with new noise scales, after a few Newton steps from the estimate.
Refit = Callable[[Estimate, Dataset], tuple[Estimate, Posterior]]


@dataclass(frozen=True, eq=False)
class _Residuals:
    """The leave-one-out predictions of a fit at its first inputs."""

    data: AggregatedData
    mean: Array
    latent: Array
    noise: Array
    """The noise variance of one row."""
    smooth_fraction: Array
    """The fraction of `noise` that does not belong to the row alone."""

    @classmethod
    def from_posterior(cls, posterior: Posterior) -> Self:
        data = posterior.dataset.aggregated[:_MAX_INPUTS]
        mean, latent = posterior.predict_loo(np.arange(len(data)))
        row_scale = data.noise_scale * data.counts
        return cls(data, mean, latent, posterior.prior.noise_variance * row_scale, 1 / row_scale)

    @property
    def _replicate_squares(self) -> Array:
        """Σ (y − mean)² over each input's replicates."""
        return self.data.sum_squares * self.data.noise_scale * self.data.counts

    def compute_ratio(self) -> tuple[Array, Array]:
        """ρ and w."""
        variance = self.latent + self.noise / self.data.counts
        noise_fraction = self.noise / self.data.counts / variance
        dof = np.maximum(noise_fraction + (self.data.counts - 1), 1e-6)
        squares = noise_fraction * (self.data.y - self.mean) ** 2 / variance
        return (squares + self._replicate_squares / self.noise) / dof, dof

    @property
    def squared_errors(self) -> Array:
        """Summed over each input's rows."""
        return self.data.counts * (self.data.y - self.mean) ** 2 + self._replicate_squares

    def compute_loss(self, noise: Array) -> Array:
        """Minus the log density of each input's rows under this noise, up to a constant."""
        counts = self.data.counts
        between = compute_normal_nll(self.data.y - self.mean, self.latent + noise / counts)
        return between + ((counts - 1) * np.log(noise) + self._replicate_squares / noise) / 2


def _is_uninformative(residuals: _Residuals) -> bool:
    """Whether there are too few rows, or almost no noise."""
    data = residuals.data
    is_small = len(data) < 2 or data.counts.sum() < _MIN_ROWS
    return bool(is_small or residuals.noise.max() < 1e-8 * data.y.var())


def _passes_homoskedasticity_test(residuals: _Residuals) -> bool:
    """χ² tests of the residuals' magnitudes between bins of each feature and of the fit."""
    ratio, counts = residuals.compute_ratio()[0], residuals.data.counts
    # The cube root makes a χ² nearly normal, so that one outlier is not significant.
    shape = np.maximum(counts - 1, 1) + (counts > 1)
    magnitude = (np.cbrt(ratio) - 1 + 2 / (9 * shape)) * np.sqrt(shape)
    magnitude -= magnitude.mean()
    magnitude /= magnitude.std() or 1.0
    n, columns = len(magnitude), np.column_stack([residuals.data.X, residuals.mean])
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in columns.T])
    p_values = []
    for bins in (b for b in (2, 5, 16) if b == 2 or n >= 8 * b):
        index = (ranks * bins // n + np.arange(ranks.shape[1]) * bins).ravel()
        length = ranks.shape[1] * bins
        sums = np.bincount(index, np.repeat(magnitude, ranks.shape[1]), length).reshape(-1, bins)
        bin_counts = np.bincount(index, None, length).reshape(-1, bins)
        squares = np.sum(sums**2 / np.maximum(bin_counts, 1), axis=1)
        dof = np.maximum(np.count_nonzero(bin_counts, axis=1) - 1, 1)
        p_values += [special.chdtrc(dof, squares).min() * len(squares)]
        p_values += [special.chdtrc(dof.sum(), squares.sum())]
    return bool(min(p_values) * len(p_values) > _SCREEN_LEVEL)


def _estimate_rounding_variance(y: Array) -> float:
    """The variance of rounding to the step beside the most frequent value, if a value repeats."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or counts.max() < 3:
        return 0.0
    return float(np.partition(np.abs(values - values[counts.argmax()]), 1)[1] ** 2 / 12)


def _fit_log_noise(
    residuals: _Residuals,
    power: float,
    min_noise: float,
    category_counts: Indices,
    sphere: Sphere | None,
    previous: Estimate | None,
) -> tuple[Estimate, NoiseSmoother]:
    """The GP of the log noise, with each squared residual counted as at least `min_noise`."""
    ratio, dof = residuals.compute_ratio()
    ratio = np.maximum(ratio, min_noise / residuals.noise)
    X, inputs, shape = residuals.data.X, np.arange(len(ratio)), np.maximum(dof, 1) / 2
    # Where the noise is correct, ρ is a gamma variable of mean 1, whose powers have these means.
    first, second = (special.poch(shape, p) / shape**p for p in (power, 2 * power))
    step = np.minimum((ratio**power / first - 1) / power, _MAX_STEP)
    variance = (second / first**2 - 1) / power**2 * 2 * shape / dof
    fraction = residuals.smooth_fraction
    log_noise = np.log(residuals.noise * fraction) + step / fraction
    dataset = Dataset.from_rows(X, log_noise, variance / fraction**2, (inputs, inputs))
    if previous is None:
        scales = compute_feature_scales(X, category_counts)
        scales = compute_spherical_scales(scales, X, sphere) if sphere else scales
        space = ParameterSpace(
            KernelCandidate.from_family("matern52", scales, category_counts, sphere),
            {"noise": ParameterSpec.from_value("noise", 1.0)},
            MeanFunction.from_data("constant", X, dataset.y, category_counts),
            target_variance=1.0,
        )
        previous = Estimate(space, space.build_start(_SMOOTHER_START, len(X)))
    subset = dataset.aggregated[:_OPTIMISATION_INPUTS]
    objective = ConjugateObjective(ExactMarginalLikelihood(subset))
    estimate = maximise_objective(objective, previous, tolerance_factor=10, max_steps=2)
    return estimate, NoiseSmoother.from_prior(estimate.prior, dataset.aggregated)


@dataclass(frozen=True, eq=False)
class _Round:
    estimate: Estimate
    posterior: Posterior
    residuals: _Residuals
    loss: Array
    """Of each input, under the noise that the other inputs predict for it."""


def _run_round(
    smoother: NoiseSmoother, estimate: Estimate, homoskedastic: Posterior, refit: Refit
) -> _Round:
    """Fit the data again, under the noise that `smoother` describes."""
    surface, loo_noise, m = smoother.surface, smoother.loo_noise, len(smoother.loo_noise)
    dataset, base_noise = homoskedastic.dataset, homoskedastic.prior.noise_variance
    data = dataset.aggregated
    fitted_noise = smoother.fitted_noise if m == len(data) else surface(data.X)
    # An input's replicates affect its weight, but its residual does not: otherwise an input that
    # the mean misses would lose weight in each round, and be missed by more.
    noise_scale = fitted_noise.copy()
    noise_scale[:m] *= (loo_noise / fitted_noise[:m]) ** (1 / data.counts[:m])
    noise_scale = noise_scale[dataset.input_index] + base_noise * (dataset.noise_scale - 1)
    estimate, posterior = refit(estimate.with_noise(1.0), dataset.with_noise_scale(noise_scale))
    row_noise = base_noise * (data.noise_scale * data.counts - 1)[:m]
    residuals, noise_variance = _Residuals.from_posterior(posterior), posterior.prior.noise_variance
    loss = residuals.compute_loss(noise_variance * (loo_noise + row_noise))
    posterior = replace(posterior, noise=NoiseModel(surface=surface))
    total = fitted_noise[:m] + row_noise
    residuals = replace(
        residuals, noise=noise_variance * total, smooth_fraction=fitted_noise[:m] / total
    )
    return _Round(estimate, posterior, residuals, loss)


def _improves_baseline(smoother: NoiseSmoother, baseline: _Residuals) -> bool:
    """Whether the smoothed noise gains a nat even under the mean of the homoskedastic fit."""
    row_noise = baseline.noise * (1 - baseline.smooth_fraction)
    smoothed, constant = (
        baseline.compute_loss(noise + row_noise).sum()
        for noise in (smoother.loo_noise, baseline.noise - row_noise)
    )
    return bool(smoothed < constant - 1)


def _worsens_mean(residuals: _Residuals, baseline: _Residuals) -> bool:
    """Whether fine structure was mistaken for noise: the log score improves, and the mean not."""
    increase = residuals.squared_errors - baseline.squared_errors
    standard_error = increase.std() * len(increase) ** 0.5
    allowed = _MAX_ERROR_INCREASE * baseline.squared_errors.sum()
    return bool(increase.sum() > max(allowed, _MAX_ERROR_Z_SCORE * standard_error))


def fit_heteroskedastic_noise(
    estimate: Estimate,
    homoskedastic: Posterior,
    refit: Refit,
    category_counts: Indices,
    is_required: bool,
    progress: Progress,
) -> tuple[Estimate, Posterior] | None:
    """The fit with input-dependent noise; None if it is not required and predicts no better."""
    residuals = baseline = _Residuals.from_posterior(homoskedastic)
    if not is_required and (_is_uninformative(baseline) or _passes_homoskedasticity_test(baseline)):
        return None
    # A run of equal counts does not show that the next count will be equal too.
    rounding_variance = _estimate_rounding_variance(homoskedastic.dataset.y)
    min_noise = min(rounding_variance, homoskedastic.prior.noise_variance / 4)
    noise_estimate, best, sphere = None, None, homoskedastic.prior.kernel.find_sphere()
    for index, power in enumerate(_POWERS):
        progress("fitting the noise", index / len(_POWERS))
        noise_estimate, smoother = _fit_log_noise(
            residuals, power, min_noise, category_counts, sphere, noise_estimate
        )
        if not is_required and not index and not _improves_baseline(smoother, baseline):
            return None
        latest = _run_round(smoother, estimate, homoskedastic, refit)
        estimate, residuals = latest.estimate, latest.residuals
        if not is_required and _worsens_mean(residuals, baseline):
            return None
        gain = np.inf if best is None else np.mean(best.loss - latest.loss)
        best = latest if best is None or gain > 0 else best
        if not gain > _MIN_ROUND_GAIN:
            break
    assert best is not None
    gains = baseline.compute_loss(baseline.noise) - best.loss
    if is_required or gains.sum() > _MIN_TOTAL_GAIN:
        return best.estimate, best.posterior
    return None
