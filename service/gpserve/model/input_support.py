"""The region that the training inputs cover, which decides whether a point is an extrapolation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices, compute_feature_scales
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.kernels import Sphere, Stationary
from gpserve.gp.kernels.spherical import compute_positions
from gpserve.gp.solvers.neighbours import build_kd_tree
from gpserve.gp.threads import map_chunks

# The radius starts from this quantile of the distance between an input and its nearest other one.
_QUANTILE = 0.99
# Its ball is then enlarged to this many times the volume, to cover the gaps of a random design.
_VOLUME_FACTOR = 2.0
# How many inputs estimate that quantile.
_CALIBRATION_INPUTS = 1000
# In standard deviations. It keeps a training input inside the support despite rounding.
_MIN_RADIUS = 1e-9
_CHUNK_POINTS = 256
# A search of the k-d tree visits about this many inputs in each of 2ᵈ adjacent cells.
_VISITED_PER_CELL = 30
# Rough CPU times: of one search, and for each coordinate that is visited or that is indexed.
_QUERY_SECONDS, _VISIT_SECONDS, _BUILD_SECONDS = 2e-6, 1e-9, 2e-7


def _select_numbers(X: Array, category_counts: Indices, sphere: Sphere | None) -> Array:
    """The numeric columns, with the position on the sphere in place of its two angles."""
    is_number = category_counts == 0
    if not sphere:
        return X[:, is_number]
    is_number[list(sphere)] = False
    return np.hstack([X[:, is_number], compute_positions(*X.T[list(sphere)]).T])


@dataclass(frozen=True, eq=False)
class _Metric:
    """A map of the inputs in which Euclidean distance is Mahalanobis distance.

    It does not depend on a kernel, which ignores every direction in which the target is constant.
    """

    category_counts: Indices
    sphere: Sphere | None
    origin: Array
    whitening: Array

    @classmethod
    def from_inputs(cls, X: Array, category_counts: Indices, sphere: Sphere | None) -> Self:
        numbers = _select_numbers(X, category_counts, sphere)
        (n, d), origin = numbers.shape, numbers.mean(axis=0)
        scales = compute_feature_scales(numbers, np.zeros(d, np.int64))
        standardised = (numbers - origin) / scales
        # n rows cannot show that a direction has a variance under about d/n.
        variances, axes = np.linalg.eigh((standardised.T @ standardised + d * np.eye(d)) / n)
        return cls(category_counts, sphere, origin, axes / np.sqrt(variances) / scales[:, None])

    def embed_inputs(self, X: Array) -> Array:
        """Two categories are √2 apart, as two values of a standardised number are on average."""
        columns = np.flatnonzero(self.category_counts)
        lengthscale = np.full(len(columns), 0.5**0.5)
        categories = Stationary("se", columns, self.category_counts[columns], 1.0, lengthscale)
        numbers = _select_numbers(X, self.category_counts, self.sphere) - self.origin
        return np.clip(
            np.hstack([numbers @ self.whitening, categories.embed_inputs(X)]), -1e100, 1e100
        )


@dataclass(frozen=True, eq=False)
class InputSupport:
    """The union of balls of one radius about the training inputs.

    A point from the training distribution is exchangeable with an input that is left out, so it
    falls outside with a probability of about 1 − `_QUANTILE` or 1/(n + 1) at most.
    """

    metric: _Metric
    tree: KDTree
    radius: float

    @classmethod
    def from_inputs(cls, X: Array, category_counts: Indices, sphere: Sphere | None) -> Self:
        """For the imputed and scaled training inputs X (n, d)."""
        X = X[find_unique_rows(X)[1]]
        metric = _Metric.from_inputs(X, category_counts, sphere)
        tree = build_kd_tree(metric.embed_inputs(X))
        distances = tree.query(tree.data[:_CALIBRATION_INPUTS], [2])[0] if len(X) > 1 else 0.0
        spacing = float(np.quantile(distances, _QUANTILE, method="higher"))
        return cls(metric, tree, spacing * _VOLUME_FACTOR ** (1 / X.shape[1]) + _MIN_RADIUS)

    def find_extrapolations(self, X: Array) -> NDArray[np.bool_]:
        """Whether each of the rows X (q, d) is outside the support, or has an unseen category."""

        def find_in_chunk(rows: slice) -> NDArray[np.bool_]:
            points = self.metric.embed_inputs(X[rows])
            distances = self.tree.query(points, distance_upper_bound=self.radius)[0]
            return np.asarray(np.isinf(distances))

        is_distant = np.concatenate(map_chunks(find_in_chunk, len(X), _CHUNK_POINTS))
        is_unseen = (X[:, self.metric.category_counts > 0] < 0).any(axis=1)
        return np.asarray(is_distant | is_unseen)


def estimate_support_seconds(point_count: int, input_count: int, feature_count: int) -> float:
    """The CPU time of building the support and testing the points, for a choice of queue."""
    visited_count = min(input_count, _VISITED_PER_CELL * 2**feature_count)
    query_seconds = _QUERY_SECONDS + _VISIT_SECONDS * visited_count * feature_count
    build_seconds = _BUILD_SECONDS * input_count * feature_count
    return (point_count + _CALIBRATION_INPUTS) * query_seconds + build_seconds
