"""Extra noise for rows in which some features were imputed.

A wrong imputed value shifts the function, which to the fit is noise on that row alone (McHutchon
and Rasmussen's noisy inputs). Without a weight it would bias the mean and inflate the noise of
every row. Rows that are imputed to the same point have the same error, so they count as one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.distributions import apply_variance_floor, compute_normal_nll
from gpserve.gp.noise import NoiseModel
from gpserve.gp.progress import Progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.training.config import FitConfig, FitResult
from gpserve.gp.training.fit import fit
from gpserve.imputation.imputer import Imputer
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.rows import sample_rows
from gpserve.schemas.training import TrainOptions

# The imputation noise is estimated from this many fits to a subset of this many rows.
_PILOT_ROUNDS, _PILOT_ROWS = 2, 500
# Bounds the memory of the completions.
_BATCH_CELLS = 2**18
# The normal scores of the completions of each row.
_COMPLETION_SCORES = special.ndtri((np.arange(12) + 0.5) / 12)
# Candidates for the noise of a complete row, over the noise of a pilot fit.
_NOISE_RATIOS = np.geomspace(1e-3, 2, 30)[:, None]


@dataclass(frozen=True, eq=False)
class IncompleteRows:
    values: Array
    """Rows (n, d) in the user's units, with NaN for missing values."""
    imputer: Imputer
    scaling: FeatureScaling

    @classmethod
    def from_values(
        cls, values: Array, imputer: Imputer, scaling: FeatureScaling, options: TrainOptions
    ) -> Self | None:
        """None if no value is missing, or if noise 0 asks for a mean through every row."""
        if options.noise == 0 or not np.isnan(values).any():
            return None
        return cls(values, imputer, scaling)

    def __getitem__(self, rows: Indices) -> Self:
        return replace(self, values=self.values[rows])

    def group_rows(self, X: Array) -> tuple[Indices, Indices, Indices]:
        """Each row's group, and each group's first row and size. A complete row is its own."""
        incomplete, label = np.flatnonzero(np.isnan(self.values).any(axis=1)), np.arange(len(X))
        input_index, first_rows = find_unique_rows(X[incomplete])
        label[incomplete] = incomplete[first_rows][input_index]
        first_rows, group, sizes = np.unique(label, return_inverse=True, return_counts=True)
        return group, first_rows, sizes

    def estimate_noise(self, posterior: Posterior, X: Array) -> Array:
        """The mean square (n,) by which f differs between the imputed X and its completions."""
        variances, d = np.zeros(len(X)), X.shape[1]
        scores = (_COMPLETION_SCORES / _COMPLETION_SCORES.std())[:, None, None]
        normals = np.random.default_rng(0).permuted(np.repeat(scores, d, axis=2), axis=0)
        incomplete = np.flatnonzero(np.isnan(self.values).any(axis=1))
        batch_size = _BATCH_CELLS // d
        for start in range(0, len(incomplete), batch_size):
            rows = incomplete[start : start + batch_size]
            completions = self.imputer.sample_completions(self.values[rows], normals)
            means = posterior.predict_mean(self.scaling.forward(completions).reshape(-1, d))
            errors = means.reshape(len(normals), -1) - posterior.predict_mean(X[rows])
            variances[rows] = np.mean(errors**2, axis=0)
        return variances

    def add_imputation_noise(self, noise_scale: Array, X: Array, posterior: Posterior) -> Array:
        """The noise scales of rows that are appended to `posterior`."""
        group, first_rows, sizes = self.group_rows(X)
        extra = self[first_rows].estimate_noise(posterior, X[first_rows])
        return (noise_scale + extra[group] / posterior.prior.noise_variance) * sizes[group]


def fit_with_imputation_noise(
    incomplete: IncompleteRows,
    X: Array,
    y: Array,
    noise_scale: Array | None,
    config: FitConfig,
    progress: Progress,
    previous: Posterior | None,
) -> FitResult:
    """`fit` to X, the imputed and scaled form of `incomplete`."""
    group, first_rows, sizes = incomplete.group_rows(X)
    means = np.bincount(group, y) / sizes
    extra, noise_variance = _run_pilot_fits(incomplete[first_rows], X[first_rows], means, config)
    if config.noise.fixed and config.noise.initial is not None:
        noise_variance = float(config.noise.initial[0])
    group_scale = (1.0 if noise_scale is None else noise_scale[first_rows]) + extra / noise_variance
    result = fit(X[first_rows], means, config, progress, group_scale, previous=previous)
    posterior = result.posterior
    # The same inputs, with the same means and weights, but aggregated from all the rows.
    row_scale = (posterior.dataset.noise_scale * sizes)[group]
    dataset = Dataset.from_rows(X, y, row_scale, find_unique_rows(X, config.seed))
    noise = NoiseModel(1.0 if noise_scale is None else float(np.median(noise_scale)))
    noise = posterior.noise if posterior.noise.surface else noise
    return replace(result, posterior=replace(posterior, dataset=dataset, noise=noise))


def _run_pilot_fits(
    incomplete: IncompleteRows, X: Array, y: Array, config: FitConfig
) -> tuple[Array, float]:
    """Each row's imputation noise and the noise of a complete row, from fits to a subset."""
    subset = sample_rows(len(y), _PILOT_ROWS)
    pilot = FitConfig(
        config.candidates[:1], config.category_counts, mean=config.mean, seed=config.seed
    )
    noise_scale, posterior = np.ones(len(subset)), None
    for _ in range(_PILOT_ROUNDS):
        result = fit(X[subset], y[subset], pilot, noise_scale=noise_scale, previous=posterior)
        posterior = result.posterior
        extra = incomplete[subset].estimate_noise(posterior, X[subset])
        mean, variance = posterior.predict_held_out(np.arange(len(subset)))
        noise_change = posterior.prior.noise_variance * (_NOISE_RATIOS - noise_scale)
        variances = apply_variance_floor(y, variance + noise_change + extra)
        losses = compute_normal_nll(y[subset] - mean, variances).sum(axis=1)
        noise_variance = posterior.prior.noise_variance * _NOISE_RATIOS[losses.argmin(), 0]
        noise_scale = 1 + extra / noise_variance
    assert posterior is not None
    if len(subset) < len(y):
        extra = incomplete.estimate_noise(posterior, X)
    return extra, noise_variance
