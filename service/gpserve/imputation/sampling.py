"""Draws of missing cells, as functions of standard normal variates."""

import numpy as np
from scipy.special import ndtr

from gpserve.gp.arrays import Array, Indices

# In standard deviations: a farther bound has no effect, and an infinite one is moved to the second.
_NEAR_Z_SCORE, _MAX_Z_SCORE = 3, 30
_ITERATION_COUNT = 8
# No normal has the moments of a mean on its bound, so the iterates are limited to these.
_MAX_SHIFT, _MIN_VARIANCE_FRACTION = 1.0, 0.4


def fit_censored_normal(mean: Array, std: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The location and scale of the normal with about this mean and std after clipping.

    Clipping N(mean, std²) itself to [low, high] loses a seventh of a uniform column's variance.
    """
    location, scale = mean.copy(), std.copy()
    near = (std > 0) & (np.minimum(mean - low, high - mean) < _NEAR_Z_SCORE * std)
    bounds = (np.stack([(low - mean)[near], (high - mean)[near]]) / std[near]).clip(
        -_MAX_Z_SCORE, _MAX_Z_SCORE
    )
    shift, factor = np.zeros(bounds.shape[1]), np.ones(bounds.shape[1])
    for _ in range(_ITERATION_COUNT):
        a, b = z = (bounds - shift) / factor
        (below, above), (pdf_a, pdf_b) = ndtr([a, -b]), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        first_moment = a * below + b * above + pdf_a - pdf_b
        second_moment = 1 + (a**2 - 1) * below + (b**2 - 1) * above + a * pdf_a - b * pdf_b
        shift = (-factor * first_moment).clip(-_MAX_SHIFT, _MAX_SHIFT)
        factor = np.maximum(second_moment - first_moment**2, _MIN_VARIANCE_FRACTION) ** -0.5
    location[near] += shift * std[near]
    scale[near] *= factor
    return location, scale


def sample_lognormal(mean: Array, variance: Array, normals: Array) -> Array:
    """mean · exp(σz − σ²/2), with σ² = log(1 + variance / mean²), which has those two moments."""
    log_variance = np.log1p(variance / mean**2)
    return np.asarray(mean * np.exp(np.sqrt(log_variance) * normals - log_variance / 2))


def sample_categories(probabilities: Array, rows: Indices, normals: Array) -> Indices:
    """For each draw i, the category at the quantile Φ(normals[i]) of probabilities[rows[i]]."""
    category_count = probabilities.shape[1]
    # Offsetting each row's CDF by its index lets one binary search serve all rows.
    cdfs = (np.cumsum(probabilities, axis=1) + np.arange(len(probabilities))[:, None]).ravel()
    indices = np.searchsorted(cdfs, rows + ndtr(normals), side="right")
    return np.asarray(indices - rows * category_count).clip(0, category_count - 1)
