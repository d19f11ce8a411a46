"""The search for the inputs that a prediction is conditioned on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels import Kernel, Spherical, Stationary, Sum
from gpserve.gp.kernels.combinations import list_periods
from gpserve.gp.solvers.neighbours import build_kd_tree, query_tree

# The fractions of a seasonal kernel's neighbours: the nearest in time, the nearest in the seasons,
# and the nearest in a small random subset. On ten years of hourly values, the first alone had 2 to
# 4 times the error a year ahead, and the second alone twice the error a day ahead.
_LOCAL_FRACTION, _SEASONAL_FRACTION, _GLOBAL_FRACTION = 0.2, 0.4, 0.4
_GLOBAL_INPUTS = 200
# Past this fraction of the inputs, the appended ones join the main tree.
_MAX_APPENDED_FRACTION = 0.005


@dataclass(frozen=True, eq=False)
class NeighbourIndex:
    """The nearest of the inputs X (n, d), in the metric of `kernel`."""

    kernel: Kernel
    X: Array
    appended_count: int = 0
    """How many of the last inputs have a tree of their own, so that an append keeps the other."""
    known_tree: KDTree | None = None

    @cached_property
    def main_tree(self) -> KDTree:
        """Of all inputs but the appended ones."""
        X = self.X[: len(self.X) - self.appended_count]
        return self.known_tree or build_kd_tree(self.kernel.embed_inputs(X))

    @cached_property
    def _appended_tree(self) -> KDTree:
        return build_kd_tree(self.kernel.embed_inputs(self.X[-self.appended_count :]))

    @cached_property
    def tree(self) -> KDTree:
        """Of all inputs."""
        return self.select_inputs(slice(None)).main_tree if self.appended_count else self.main_tree

    def build_trees(self) -> Self:
        """Now, and not in the first prediction or in several threads at once."""
        if len(self.X):
            self.find_neighbours(self.X[:1], 1)
        return self

    def select_inputs(self, inputs: Indices | slice) -> Self:
        return type(self)(self.kernel, self.X[inputs])

    def append_inputs(self, X: Array) -> Self:
        """The index of X, which begins with the inputs of this one."""
        appended_count = self.appended_count + len(X) - len(self.X)
        if appended_count > _MAX_APPENDED_FRACTION * len(X):
            return type(self)(self.kernel, X)
        return type(self)(self.kernel, X, appended_count, self.main_tree)

    def find_neighbours(self, X: Array, count: int) -> Indices:
        """Shape (q, min(count, n)), the most informative first."""
        return self.find_nearest_inputs(self.kernel.embed_inputs(X), count)

    def find_nearest_inputs(self, points: Array, count: int) -> Indices:
        """As `find_neighbours`, for embedded points (q, e) and by distance alone."""
        main_count = self.main_tree.n
        distances, indices = query_tree(self.main_tree, points, min(count, main_count))
        if not self.appended_count:
            return indices
        appended = query_tree(self._appended_tree, points, min(count, self.appended_count))
        order = np.argsort(np.hstack([distances, appended[0]]), axis=1, kind="stable")[:, :count]
        return np.take_along_axis(np.hstack([indices, appended[1] + main_count]), order, axis=1)


def _get_stationary(kernel: Kernel) -> Stationary | None:
    planar = kernel.planar if isinstance(kernel, Spherical) else kernel
    return planar if isinstance(planar, Stationary) else None


def is_seasonal_sum(kernel: Kernel) -> bool:
    """Whether `kernel` is a sum with a periodic term and a stationary one."""
    if not isinstance(kernel, Sum) or not list_periods(kernel):
        return False
    return any(map(_get_stationary, kernel.parts))


@dataclass(frozen=True, eq=False)
class SeasonalNeighbourIndex(NeighbourIndex):
    """For a seasonal sum, whose terms disagree on which inputs are near.

    In one metric the shortest lengthscale dominates, so a distant forecast would see only the last
    rows. The random subset determines the trend, and what is seasonal about the last rows.
    """

    @cached_property
    def _searches(self) -> list[tuple[NeighbourIndex, float]]:
        assert isinstance(self.kernel, Sum)
        column, period = max(list_periods(self.kernel), key=lambda pair: pair[1])

        def is_short_term(part: Kernel) -> bool:
            term = _get_stationary(part)
            return term is not None and any(term.lengthscale[term.columns == column] < period)

        slow = Sum(tuple(part for part in self.kernel.parts if not is_short_term(part)))
        stationary = Sum(tuple(filter(_get_stationary, self.kernel.parts)))
        return [
            (NeighbourIndex(stationary, self.X), _LOCAL_FRACTION),
            (NeighbourIndex(slow, self.X), _SEASONAL_FRACTION),
            (NeighbourIndex(slow, self.X[:_GLOBAL_INPUTS]), _GLOBAL_FRACTION),
        ]

    def append_inputs(self, X: Array) -> Self:
        """The three searches do not use the main tree, so there is none to keep."""
        return type(self)(self.kernel, X)

    def find_neighbours(self, X: Array, count: int) -> Indices:
        """The three lists, interleaved by their fractions, without repeats."""
        count = min(count, len(self.X))
        lists = [index.find_neighbours(X, count) for index, _ in self._searches]
        pairs = zip(lists, self._searches, strict=True)
        priority = np.concatenate(
            [np.arange(each.shape[1]) / fraction for each, (_, fraction) in pairs]
        )
        merged = np.hstack(lists)[:, np.argsort(priority, kind="stable")]
        order = np.argsort(merged, axis=1, kind="stable")
        is_repeat = np.zeros(merged.shape, bool)
        repeats = np.diff(np.take_along_axis(merged, order, axis=1)) == 0
        np.put_along_axis(is_repeat, order[:, 1:], repeats, axis=1)
        return np.take_along_axis(merged, np.argsort(is_repeat, 1, kind="stable")[:, :count], 1)
