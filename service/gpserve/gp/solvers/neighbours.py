"""Nearest neighbours, in the space of `Kernel.embed_inputs`."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.threads import map_chunks

# The first inputs are few, but only they determine the mean and the longest correlations.
_MIN_RUN_LENGTH = 100


def build_kd_tree(points: Array) -> KDTree:
    # Sliding midpoints build several times as fast as medians, and search as fast.
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def query_tree(tree: KDTree, points: Array, count: int) -> tuple[Array, Indices]:
    """The distances and the indices of each point's neighbours: (q, count), the nearest first."""
    # In 8 dimensions this tolerance makes the search four times as fast, for 0.2% more distance.
    tolerance = 0.5 if tree.m > 3 else 0.0
    distances, indices = tree.query(np.clip(points, -1e100, 1e100), count, eps=tolerance)
    shape = len(points), count
    return np.reshape(distances, shape), np.asarray(indices, np.int64).reshape(shape)


def find_neighbours(tree: KDTree, points: Array, count: int) -> Indices:
    """Shape (q, count), the nearest first."""
    return query_tree(tree, points, count)[1]


@dataclass(frozen=True, eq=False)
class ConditioningSets:
    """Inputs of the Vecchia likelihood, each with the earlier inputs that it is conditioned on."""

    blocks: Indices
    """Shape (B, m + 1), the input itself last. −1 marks a neighbour that an early input lacks."""
    weight: Array
    """How many inputs each block represents, shape (B,)."""


def select_conditioning_sets(
    points: Array, neighbour_count: int, block_count: int
) -> ConditioningSets:
    """About `block_count` inputs from all over the ordering, each with its nearest earlier ones.

    The ordering is cut into doubling spans, and each contributes one run of inputs from its
    middle. The run then needs a single tree, over the inputs up to its end.
    """
    n = len(points)
    runs: list[tuple[int, int, float]] = []
    end = n
    while end:
        start = end // 2 if end > 2 * neighbour_count + 2 else 0
        size = min(end - start, max(_MIN_RUN_LENGTH, -(-(end - start) * block_count // n)))
        first = start + (end - start - size) // 2
        runs.append((first, first + size, (end - start) / size))
        end = start

    def build_blocks(run: slice) -> Indices:
        first, end, _ = runs[run.start]
        indices = np.arange(first, end)[:, None]
        # The query asks for extra neighbours, because later inputs have to be discarded.
        query_count = (
            min(end, neighbour_count * end // first + 4 + neighbour_count // 4) if first else end
        )
        tree = build_kd_tree(points[:end])
        neighbours = np.vstack(
            map_chunks(
                lambda at: find_neighbours(tree, points[indices[at, 0]], query_count),
                len(indices),
                256,
            )
        )
        neighbours = np.take_along_axis(
            neighbours, np.argsort(neighbours >= indices, axis=1, kind="stable"), axis=1
        )
        earlier = np.full((len(indices), neighbour_count), -1)
        earlier[:, :query_count] = np.where(neighbours < indices, neighbours, -1)[
            :, :neighbour_count
        ]
        return np.hstack([earlier, indices])

    weight = np.concatenate([np.full(end - first, fraction) for first, end, fraction in runs])
    return ConditioningSets(np.vstack(map_chunks(build_blocks, len(runs), 1)), weight)
