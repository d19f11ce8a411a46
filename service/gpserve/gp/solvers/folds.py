"""Cross-validation folds, and the neighbours of an input among those that its fold may use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.means import compute_whitening
from gpserve.gp.solvers.neighbour_index import NeighbourIndex

# A squared norm of an orthonormal basis that is smaller than this is rounding error.
_RANK_TOLERANCE = 1e-9

# Inputs (q,) to their nearest training inputs (q, m), the nearest first.
type NeighbourSearch = Callable[[Indices], Indices]


@dataclass(frozen=True, eq=False)
class Folds:
    """A partition of the unique inputs. Each fold is predicted from its training inputs."""

    labels: Indices
    """The non-negative fold of each input, shape (n,)."""
    is_sequential: bool = False
    """Whether a fold's training inputs are those with lower labels, and not all the others."""

    @classmethod
    def from_count(cls, input_count: int, fold_count: int) -> Self:
        """Input i is in fold i mod `fold_count`, which is random because the inputs' order is."""
        return cls(np.arange(input_count) % fold_count)

    @cached_property
    def order(self) -> Indices:
        """The inputs, sorted by label."""
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def _sizes(self) -> Indices:
        return np.bincount(self.labels)

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum(self._sizes) - self._sizes

    def list_spans(self, inputs: Indices) -> list[slice]:
        """The part of `order` that each fold of these inputs takes."""
        labels = np.unique(self.labels[inputs])
        starts, ends = self._starts[labels], (self._starts + self._sizes)[labels]
        return list(map(slice, starts.tolist(), ends.tolist(), strict=True))

    def _is_excluded(self, label: Indices | int, others: Indices) -> NDArray[np.bool_]:
        """Whether inputs with the labels `others` are not training inputs of fold `label`."""
        return np.asarray(others >= label if self.is_sequential else others == label)

    def find_determined_inputs(self, inputs: Indices, basis: Array) -> NDArray[np.bool_]:
        """Whether the training inputs determine a mean with the `basis` (r, n) at each input."""
        basis = (compute_whitening(basis) @ basis)[:, self.order]
        undetermined = np.zeros(len(self.labels))
        for span in self.list_spans(inputs):
            excluded = basis[:, span.start :] if self.is_sequential else basis[:, span]
            # The basis is orthonormal, so a direction of norm 1 here has none in the training set.
            directions, norms, _ = np.linalg.svd(excluded, full_matrices=False)
            projection = directions[:, norms > 1 - _RANK_TOLERANCE].T @ basis[:, span]
            undetermined[self.order[span]] = np.sum(projection**2, axis=0)
        return undetermined[inputs] < _RANK_TOLERANCE

    def iterate_searches(
        self, inputs: Indices, index: NeighbourIndex, neighbour_count: int
    ) -> Iterator[tuple[Indices, NeighbourSearch]]:
        """Groups of positions in `inputs`, each with its search among the inputs of `index`.

        A fold gets a tree of its own if that costs less than skipping its excluded inputs.
        """
        n, labels = len(self.labels), self.labels[inputs]
        excluded_counts = n - self._starts if self.is_sequential else self._sizes
        needs_tree = excluded_counts * np.bincount(labels, minlength=len(self._sizes)) > n
        # Folds that share a search must all have `neighbour_count` training inputs.
        neighbour_count = min(neighbour_count, n - int(excluded_counts[labels].min()))
        needs_tree |= n - excluded_counts < neighbour_count

        def search_subset(training: Indices, subset: NeighbourIndex, queries: Indices) -> Indices:
            if not (count := min(neighbour_count, len(training))):
                return np.empty((len(queries), 0), np.int64)
            return training[subset.find_neighbours(index.X[queries], count)]

        def search_all_inputs(queries: Indices) -> Indices:
            label = self.labels[queries, None]
            count = neighbour_count + int(excluded_counts[label].max())
            nearest = index.find_neighbours(index.X[queries], count)
            ranks = np.argsort(self._is_excluded(label, self.labels[nearest]), 1, kind="stable")
            return np.take_along_axis(nearest, ranks[:, :neighbour_count], axis=1)

        for label in np.unique(labels[needs_tree[labels]]).tolist():
            training = np.flatnonzero(~self._is_excluded(label, self.labels))
            subset = index.select_inputs(training).build_trees()
            yield np.flatnonzero(labels == label), partial(search_subset, training, subset)
        if len(positions := np.flatnonzero(~needs_tree[labels])):
            yield positions[np.argsort(excluded_counts[labels[positions]])], search_all_inputs
