"""A score test for structure in residuals, which costs far less than fitting a GP to them."""

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import chdtri

from gpserve.gp.arrays import Array

# Enough for six periods over a column's range.
_COSINE_COUNT = 12
_SIGNIFICANCE_LEVEL = 0.05


def detect_structure(Z: Array, residuals: Array) -> bool:
    """Whether residuals (n,) depend on one column of Z (n, p), or on the product of two.

    With u a column's ranks in (0, 1), the basis is cos(πku) for each column and cos(πu) cos(πu′)
    for each pair. For independent residuals, n times each squared correlation is χ² with one degree
    of freedom, and the largest is compared with the Bonferroni bound.
    """
    n, p = Z.shape
    residuals = residuals - residuals.mean()
    ranks = [np.unique(z, return_inverse=True, return_counts=True)[1:] for z in Z.T]
    # Equal values share the lowest of their ranks.
    u = (np.array([(np.cumsum(counts) - counts)[index] for index, counts in ranks]) + 0.5) / n
    # cos(kθ) is the Chebyshev polynomial Tₖ(cos θ), whose recurrence is far cheaper than cos.
    cosines = np.moveaxis(chebvander(np.cos(np.pi * u), _COSINE_COUNT), 2, 0)[1:].reshape(-1, n).T
    cosines -= cosines.mean(axis=0)
    first, pairs = cosines[:, :p], np.triu_indices(p, 1)
    scores = np.r_[residuals @ cosines, ((first.T * residuals) @ first)[pairs]]
    product_norms = (first**2).T @ first**2 - (first.T @ first) ** 2 / n
    squared_norms = np.r_[np.vecdot(cosines.T, cosines.T), product_norms[pairs]].clip(1e-9)
    threshold = chdtri(1, _SIGNIFICANCE_LEVEL / len(scores))
    return bool(np.any(scores**2 > threshold * squared_norms * np.mean(residuals**2)))
