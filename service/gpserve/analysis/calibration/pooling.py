"""Many field observations as the means of a few groups, so that cost is linear in their number.

Only the variation within a group is lost, which can widen a posterior but not bias it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import AggregatedData

MAX_GROUPS = 64


@dataclass(frozen=True, eq=False)
class Pooling:
    X: Array
    """The inputs that were pooled, shape (N, d)."""
    weights: Array
    """Shape (N, q): values at X, times this matrix, are the means of the q groups."""


def compute_squared_distances(Z: Array, X: Array, is_categorical: NDArray[np.bool_]) -> Array:
    """Shape (len(Z), len(X)), in units of each feature's range in X. Categories differ by 1."""
    total = np.zeros((len(Z), len(X)))
    for z, x, categorical in zip(Z.T, X.T, is_categorical, strict=True):
        if np.ptp(x):
            difference = x - z[:, None]
            total += difference != 0 if categorical else (difference / np.ptp(x)) ** 2
    return total


def pool_observations(
    data: AggregatedData, is_categorical: NDArray[np.bool_], max_groups: int = MAX_GROUPS
) -> tuple[AggregatedData, Pooling | None]:
    """One observation at the centroid of each group. Farthest-point sampling seeds the groups."""
    if len(data) <= max_groups:
        return data, None
    seeds, distances = [], np.empty((max_groups, len(data)))
    nearest_distance = np.full(len(data), np.inf)
    for row in distances:
        seeds.append(int(nearest_distance.argmax()))
        row[:] = compute_squared_distances(data.X[seeds[-1:]], data.X, is_categorical)[0]
        nearest_distance = np.minimum(nearest_distance, row)
    used_seeds, group = np.unique(distances.argmin(axis=0), return_inverse=True)
    seed_inputs, membership = data.X[seeds][used_seeds], np.eye(len(used_seeds))[group]
    noise_scale = 1 / (1 / data.noise_scale @ membership)
    weights = membership * noise_scale / data.noise_scale[:, None]
    centroids = seed_inputs + weights.T @ (data.X - seed_inputs[group]) * ~is_categorical
    # The statistics of true replicates are kept, because they still inform the noise.
    pooled = AggregatedData(
        centroids,
        data.y @ weights,
        noise_scale,
        counts=1 + (data.counts - 1) @ membership,
        sum_squares=data.sum_squares @ membership,
        log_determinant=data.log_determinant @ membership,
    )
    return pooled, Pooling(data.X, weights)
