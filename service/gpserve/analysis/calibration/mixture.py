"""A kernel density estimate of a posterior, from which a sampler proposes points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from gpserve.gp.arrays import Array

# Heavier tails than the posterior's keep the importance weights bounded.
_DEGREES_OF_FREEDOM = 4
# Bounds the array of each point's offset from each centre.
_CHUNK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """q(u) = Σᵢ t(u | centreᵢ, LᵢLᵢᵀ) / c, for c components in k dimensions."""

    centres: Array
    """Shape (c, k)."""
    L: Array
    """Shape (c, k, k)."""

    @classmethod
    def from_centres(cls, centres: Array, neighbour_count: int) -> Self:
        """Each component has the covariance of its nearest neighbours, so it follows ridges."""
        k, scaled = centres.shape[1], centres / (centres.std(axis=0) + 1e-15)
        nearest = np.argsort(cdist(scaled, scaled), axis=1)[:, 1 : neighbour_count + 1]
        offsets = centres[nearest] - centres[:, None]
        covariance = offsets.mT @ offsets / nearest.shape[1]
        regularised = covariance * (1 + 1e-9 * np.eye(k)) + 1e-30 * np.eye(k)
        return cls(centres, np.asarray(np.linalg.cholesky(regularised)))

    def sample_points(self, count: int, rng: np.random.Generator) -> Array:
        """Shape (count, k)."""
        component = rng.integers(len(self.centres), size=count)
        normal = rng.standard_normal((count, self.centres.shape[1]))
        precision = rng.chisquare(_DEGREES_OF_FREEDOM, (count, 1)) / _DEGREES_OF_FREEDOM
        offsets = np.matvec(self.L[component], normal / np.sqrt(precision))
        return np.asarray(self.centres[component] + offsets)

    def compute_log_density(self, U: Array) -> Array:
        """log q at the points U (n, k), up to a constant that depends only on k: shape (n,)."""
        inverse, step = np.linalg.inv(self.L), max(1, _CHUNK_CELLS // self.centres.size)
        chunks = (U[start : start + step] for start in range(0, len(U), step))
        return np.concatenate([self._sum_components(inverse, chunk) for chunk in chunks])

    def _sum_components(self, inverse: Array, U: Array) -> Array:
        whitened = inverse @ (np.ascontiguousarray(U.T) - self.centres[..., None])
        log_scale = np.log(np.diagonal(self.L, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        log_base = np.log(_DEGREES_OF_FREEDOM + np.einsum("ckn,ckn->cn", whitened, whitened))
        terms = -(_DEGREES_OF_FREEDOM + U.shape[1]) / 2 * log_base - log_scale
        largest = terms.max(axis=0)
        return np.asarray(largest + np.log(np.exp(terms - largest).mean(axis=0)))
