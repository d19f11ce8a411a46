"""The regression that smooths the log noise, on inducing points so that queries stay cheap."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, to_points
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.noise import NoiseSurface
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.cholesky import factorise_with_jitter
from gpserve.gp.threads import map_chunks

# The first inputs, which are a random subset. Twice as many improve held-out NLL by only 0.001.
_INDUCING_COUNT = 256
# Added to the inducing points' covariance, as a fraction of the amplitude.
_INDUCING_JITTER = 1e-8
# The inputs that one thread takes at a time: about a millisecond of work.
_CHUNK_ROWS = 300


@dataclass(frozen=True, eq=False)
class NoiseSmoother:
    surface: NoiseSurface
    fitted_noise: Array
    """The surface at each of the n inputs."""
    loo_noise: Array
    """The same, had each input been left out."""

    @classmethod
    def from_prior(cls, prior: GPPrior, data: AggregatedData) -> Self:
        """Ridge regression of `data.y`, the log noise, on a constant and Φ = L⁻¹k(inducing, x).

        With D the noise of `data` and A = I + Φ D⁻¹ Φᵀ, the weights are A⁻¹ Φ D⁻¹ y. Leaving out an
        input divides its residual by 1 − φᵀA⁻¹φ/d. The constant has no penalty.
        """
        kernel, points = prior.kernel, data[:_INDUCING_COUNT].points
        m, jitter = points.shape[2], _INDUCING_JITTER * kernel.amplitude
        L = factorise_with_jitter(GPPrior(kernel, prior.mean, 0.0, jitter), points, np.zeros(m))[1]
        std, rows = np.sqrt(prior.compute_noise(data.noise_scale)), np.ones((len(data), m + 1))

        def write_features(chunk: slice) -> None:
            features = compute_cross_covariance(kernel, to_points(data.X[chunk]), points)
            lapack.solve_in_place(L, features, False)
            rows[chunk, :m] = features[0]
            rows[chunk] /= std[chunk, None]

        map_chunks(write_features, len(data), _CHUNK_ROWS)
        A = np.diag(np.append(np.ones(m), 0.0))[None]
        lapack.update_symmetric(A[0], rows, 1.0, 1.0)
        lapack.factorise_in_place(A)
        map_chunks(
            lambda at: lapack.solve_in_place(A, rows[None, at], False), len(data), _CHUNK_ROWS
        )
        whitened = ((data.y - prior.mean.value) / std) @ rows
        weights = lapack.solve_triangular(A, whitened[None, None], True)
        alpha = lapack.solve_triangular(L, weights[..., :m], True)[0, 0]
        fitted = prior.mean.value + std * (rows @ whitened)
        # A single input has the leverage 1, and no other input to be predicted from.
        left_out = data.y - (data.y - fitted) / np.maximum(1 - np.vecdot(rows, rows), 1e-9)
        surface = NoiseSurface(kernel, prior.mean.value + float(weights[0, 0, m]), points, alpha)
        return cls(surface, np.exp(fitted), np.exp(left_out))
