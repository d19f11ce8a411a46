"""Blocks of inputs, on which a large table's Laplace approximation is computed.

Vecchia's approximation needs each response to be informative given a few neighbours, and a class or
a small count is not. Dense blocks of hundreds of inputs are, at a cost that is linear in n.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices

# The composite likelihood has this many blocks of this size for each density of the inputs.
BLOCK_SIZE, BLOCKS_PER_LEVEL = 500, 3
# Each level draws its blocks from this many times fewer inputs than the level before it.
_LEVEL_RATIO = 12


def partition_points(points: Array, max_size: int) -> Indices:
    """Blocks (B, b) of nearby points that cover all (n, e). Adjacent ones may share a point."""
    block_count = 2 ** (math.ceil(len(points) / max_size) - 1).bit_length()
    size = math.ceil(len(points) / block_count)
    # Median splits put the points of each of the 2ᵏ cells next to each other.
    order = KDTree(points, leafsize=max(1, size // 2)).indices
    starts = np.rint(np.linspace(0, len(points) - size, block_count)).astype(np.int64)
    return np.asarray(order[starts[:, None] + np.arange(size)], np.int64)


def select_training_blocks(points: Array) -> Indices:
    """Blocks (B, b) of points (n, e) in random order, from the finest scale to the coarsest.

    Neighbourhoods among all the points determine short lengthscales, neighbourhoods in sparser
    subsets longer ones, and random subsets the variance and the mean.
    """
    random_count = BLOCK_SIZE * min(BLOCKS_PER_LEVEL, len(points) // BLOCK_SIZE)
    blocks, end = list(np.arange(random_count).reshape(-1, BLOCK_SIZE)), len(points)
    while end >= 2 * random_count:
        # The points of the random blocks are left out, so that no row counts twice there.
        candidates = np.arange(random_count, end)
        for centre in points[:BLOCKS_PER_LEVEL]:
            distances = np.linalg.norm(points[candidates] - centre, axis=1)
            nearest = np.argpartition(distances, BLOCK_SIZE - 1)[:BLOCK_SIZE]
            blocks.append(candidates[nearest])
            candidates = np.delete(candidates, nearest)
        end //= _LEVEL_RATIO
    return np.array(blocks)
