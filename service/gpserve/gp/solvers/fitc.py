"""Joint predictions for many small sets of points, cheap enough for a sampler."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.prior import JITTER
from gpserve.gp.solvers.cholesky import factorise_with_jitter
from gpserve.gp.solvers.neighbours import find_neighbours
from gpserve.gp.solvers.posterior import Conditioning, Posterior

# The inputs that inform the inducing points: in all, for each query, and in one batch.
_MAX_INPUTS, _MAX_INPUTS_PER_QUERY, _BATCH_INPUTS = 20_000, 3000, 2048
_MAX_QUERIES = 512
# A direction with less data precision than this, over its prior precision, is unobserved.
_MIN_PRECISION = 1e-10


@dataclass(frozen=True, eq=False)
class FitcPosterior:
    """A posterior that conditions every point on the same m inducing points."""

    posterior: Posterior
    conditioning: Conditioning

    @classmethod
    def from_posterior(cls, posterior: Posterior, queries: Array, size: int) -> Self:
        """The posterior near the rows `queries` (q, d), with the `size` nearest inputs as inducing.

        Further inputs inform the function at those, and the rest are left out. FITC takes their
        residuals as independent, so a variance can be a few percent too small. A posterior that
        `is_small` is used as it is.
        """
        if cls.is_small(posterior, size):
            return cls(posterior, posterior.get_conditioning(queries[:1]))
        data = posterior.dataset.aggregated[_order_by_distance(posterior, queries)]
        points, m = data[:size].points, len(data[:size])
        prior, L = factorise_with_jitter(posterior.prior, points, np.zeros(m))
        precision, shifts = np.zeros((m, m)), []
        for start in range(0, len(data), _BATCH_INPUTS):
            batch = data[start : start + _BATCH_INPUTS]
            k = compute_cross_covariance(prior.kernel, batch.points, points)
            w = lapack.solve_triangular(L, k)[0]
            unexplained = np.ravel(prior.kernel.evaluate_diagonal(batch.points)) - np.vecdot(w, w)
            noise = np.maximum(unexplained, 0) + prior.compute_noise(batch.noise_scale)
            weighted = w.T / (noise + JITTER * prior.kernel.amplitude)
            precision += weighted @ w
            shifts.append(_stack_columns(posterior, batch) @ weighted.T)
        # With the whitened data precision Q·diag(e)·Qᵀ, the data act as observations of the
        # inducing points with the covariance L Q·diag(1 + 1/e)·Qᵀ Lᵀ, whose factor QR gives.
        eigenvalues, Q = np.linalg.eigh(precision)
        eigenvalues = np.maximum(eigenvalues, _MIN_PRECISION)
        factor = np.linalg.qr((np.tril(L[0]) @ (Q * np.sqrt(1 + 1 / eigenvalues))).T, "r").T
        weights = np.sum(shifts, axis=0) @ (Q / (1 + eigenvalues)) @ Q.T
        alphas = lapack.solve_triangular(L, weights[None], True)
        basis_alpha = alphas[:, 1:] if prior.mean.is_uncertain else None
        factor = np.ascontiguousarray(factor, np.float64)[None]
        return cls(posterior, Conditioning(points, factor, alphas[:, 0], basis_alpha))

    @staticmethod
    def is_small(posterior: Posterior, size: int) -> bool:
        """Whether all points share one factor, of so few inputs that approximating gains little."""
        data = posterior.dataset.aggregated
        return len(data) <= 2 * size and len(posterior.get_conditioning(data.X[[0, 0]]).alpha) == 1

    @property
    def size(self) -> int:
        return len(self.conditioning.alpha[0])

    def predict_mean(self, X: Array) -> Array:
        """Sets of rows (S, q, d) to their means (S, q), with no system solved."""
        rows = X.reshape(-1, X.shape[2])
        return self.posterior.compute_moments(rows, self.conditioning, False)[0].reshape(len(X), -1)

    def predict_joint(self, X: Array) -> tuple[Array, Array]:
        """Sets of rows (S, q, d) to their means (S, q) and covariances (S, q, q)."""
        return self.posterior.compute_joint_moments(X, self.conditioning)


def _stack_columns(posterior: Posterior, data: AggregatedData) -> Array:
    """y − m, and then the r functions of an uncertain mean's basis: shape (1 + r, n)."""
    mean = posterior.prior.mean
    basis = [posterior.evaluate_whitened_basis(data.X)] if mean.is_uncertain else []
    return np.vstack([data.y - mean(data.X), *basis])


def _order_by_distance(posterior: Posterior, queries: Array) -> Indices:
    """Inputs: the nearest to each query, then the second nearest to each, and so on."""
    points = posterior.prior.kernel.embed_inputs(queries[:_MAX_QUERIES])
    count = min(len(posterior.dataset.aggregated), _MAX_INPUTS_PER_QUERY)
    neighbours = find_neighbours(posterior.tree, points, count).T.ravel()
    return neighbours[np.sort(np.unique(neighbours, return_index=True)[1])][:_MAX_INPUTS]
