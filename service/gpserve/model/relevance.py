"""How much each feature matters to a fitted mean, and to the noise."""

from collections.abc import Callable, Sequence

import numpy as np

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.solvers import Posterior

# Relevance is only reported, so it is estimated at as many inputs as this budget allows.
_MAX_OPERATIONS = 5e8
_MIN_INPUTS, _MAX_INPUTS = 8, 96
_MAX_NEIGHBOURS = 60
_FEATURES_PER_BATCH = 16


def _compute_changes(function: Callable[[Array], Array], X: Array) -> Array:
    """The change of the function at each row of X (q, d) if one feature is resampled: (d, q)."""
    d = X.shape[1]
    baseline, changes = function(X), np.empty((d, len(X)))
    for start in range(0, d, _FEATURES_PER_BATCH):
        columns = np.arange(start, min(start + _FEATURES_PER_BATCH, d))
        resampled = np.repeat(X[None], len(columns), axis=0)
        resampled[columns - start, :, columns] = np.roll(X, 1, axis=0).T[columns]
        values = function(resampled.reshape(-1, d)).reshape(len(columns), -1)
        changes[columns] = values - baseline
    return changes


def _compute_total_effects(function: Callable[[Array], Array], X: Array) -> Array:
    """Jansen's total effects (d,), normalised to a sum of 1."""
    effects: Array = np.sum(_compute_changes(function, X) ** 2, axis=1)
    return effects / (effects.sum() or 1.0)


def _select_inputs(posterior: Posterior) -> Array:
    X = posterior.dataset.aggregated.X
    count = _MAX_OPERATIONS / (X.shape[1] * posterior.count_operations(False))
    return X[: int(np.clip(count, _MIN_INPUTS, _MAX_INPUTS))]


def compute_relevance(posterior: Posterior) -> Array:
    """Of the mean, over a random subset of the inputs."""
    posterior = posterior.limit_neighbours(_MAX_NEIGHBOURS)
    return _compute_total_effects(posterior.predict_mean, _select_inputs(posterior))


def compute_combined_relevance(posteriors: Sequence[Posterior], loadings: Array) -> Array:
    """Of each of the t means Σⱼ loadings[j, k]·meanⱼ, shape (t, d)."""
    posteriors = [posterior.limit_neighbours(_MAX_NEIGHBOURS) for posterior in posteriors]
    X = _select_inputs(posteriors[0])
    changes = np.stack(
        [_compute_changes(posterior.predict_mean, X) for posterior in posteriors], axis=-1
    )
    effects = np.column_stack([np.sum((by_row @ loadings) ** 2, axis=0) for by_row in changes])
    return np.asarray(effects / np.maximum(effects.sum(axis=1, keepdims=True), TINY))


def compute_noise_relevance(posterior: Posterior) -> Array:
    """Of the log noise; all 0 unless that depends on the input."""
    subset = posterior.dataset.aggregated.X[:_MAX_INPUTS]
    return _compute_total_effects(lambda X: np.log(posterior.noise(X) + TINY), subset)
