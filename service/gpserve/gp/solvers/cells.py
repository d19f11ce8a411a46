"""Cells of a dyadic grid, whose points share the neighbours of the cell's centre.

A point's cell is the coarsest that is small compared with the neighbourhood of its centre. That
depends on the point alone, so its prediction does not depend on its batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.threads import map_chunks

# Changing the sizes or the test for a surrounded point changes the predictions of stored models.
# The largest half-diagonal of a cell, over the radius of its centre's neighbourhood. Where the
# nearest inputs screen off the rest, the second is as accurate on the satellite benchmark.
_MAX_RELATIVE_SIZE, _MAX_SCREENED_RELATIVE_SIZE = 0.7, 0.9
# Repeated inputs have a neighbourhood of radius 0, which no cell fits into.
_MAX_DEPTH = 40
# A point is surrounded if the centroid of this many nearest inputs is within this fraction of their
# radius. In a plane, uniform inputs give about 0.1, and the edge of a sparse region 0.42.
_SURROUNDING_INPUTS, _MAX_CENTROID_OFFSET = 60, 0.3
# The nearest must also be within this fraction, which it is not in the middle of a sparse region.
_MAX_NEAREST_DISTANCE = 0.5
_CENTRES_PER_CHUNK, _POINTS_PER_CHUNK = 64, 1024


@dataclass(frozen=True)
class CellGrid:
    neighbour_count: int
    """Of each cell's centre. A point at the edge has fewer on one side than it would alone."""
    skips_surrounded: bool = False
    """Whether a point with inputs on all sides keeps its own, which screen off all others."""

    def find_members(self, tree: KDTree, points: Array) -> NDArray[np.bool_]:
        """Whether each of the points (q, e) takes the neighbours of its cell."""
        if not self.skips_surrounded:
            return np.ones(len(points), bool)

        def classify_chunk(rows: slice) -> NDArray[np.bool_]:
            chunk = np.clip(points[rows], -1e100, 1e100)
            distances, nearest = tree.query(chunk, np.arange(min(_SURROUNDING_INPUTS, tree.n)) + 1)
            centroids = np.column_stack([column[nearest].mean(axis=1) for column in tree.data.T])
            offsets = np.linalg.norm(centroids - chunk, axis=1)
            radii = np.max(distances, axis=1)
            is_isolated = np.min(distances, axis=1) > _MAX_NEAREST_DISTANCE * radii
            return np.asarray(is_isolated | (offsets > _MAX_CENTROID_OFFSET * radii))

        return np.concatenate(map_chunks(classify_chunk, len(points), _POINTS_PER_CHUNK))

    def _measure_radii(self, tree: KDTree, centres: Array) -> Array:
        def measure_chunk(rows: slice) -> Array:
            return np.ravel(tree.query(centres[rows], [min(self.neighbour_count, tree.n)])[0])

        return np.concatenate(map_chunks(measure_chunk, len(centres), _CENTRES_PER_CHUNK))

    def find_cells(self, tree: KDTree, points: Array) -> tuple[Indices, Array]:
        """The cell (q,) of each of the points (q, e), and the centres (cells, e) of those cells."""
        points = np.clip(points, -1e100, 1e100) - tree.mins
        centres, pending = np.empty(points.shape), np.arange(len(points))
        width = float(np.max(tree.maxes - tree.mins)) or 1.0
        max_size = _MAX_SCREENED_RELATIVE_SIZE if self.skips_surrounded else _MAX_RELATIVE_SIZE
        for _ in range(_MAX_DEPTH):
            width /= 2
            centres[pending] = (np.floor(points[pending] / width) + 0.5) * width + tree.mins
            cell, first_rows = find_unique_rows(centres[pending])
            radii = self._measure_radii(tree, centres[pending[first_rows]])
            pending = pending[(width * tree.m**0.5 / 2 > max_size * radii)[cell]]
            if not len(pending):
                break
        cell, first_rows = find_unique_rows(centres)
        return cell, centres[first_rows]
