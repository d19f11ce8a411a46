"""Low-discrepancy points in the unit cube."""

import numpy as np

from gpserve.gp.arrays import Array


def sample_sobol(count: int, dimension_count: int, rng: np.random.Generator) -> Array:
    """The first points of a scrambled Sobol sequence, shape (count, dimension_count)."""
    from scipy.stats import qmc

    return qmc.Sobol(dimension_count, rng=rng).random_base2((count - 1).bit_length())[:count]


def sample_latin_hypercube(count: int, dimension_count: int, rng: np.random.Generator) -> Array:
    """Sobol points, moved to the centres of `count` equal strata of each dimension."""
    ranks = sample_sobol(count, dimension_count, rng).argsort(axis=0).argsort(axis=0)
    return (ranks + 0.5) / count
