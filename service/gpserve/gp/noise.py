"""The noise scale at new inputs: a row has the noise variance `noise_variance` × its scale."""

from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import Array, to_points
from gpserve.gp.kernels import InputDerivatives, Kernel
from gpserve.gp.kernels.tiles import TILE
from gpserve.gp.threads import map_chunks


@dataclass(frozen=True, eq=False)
class NoiseSurface:
    """The mean of the GP of the log noise: value + k(x, points)·alpha."""

    kernel: Kernel
    value: float
    points: Array
    """Shape (1, d, n)."""
    alpha: Array

    def __call__(self, X: Array) -> Array:
        """The noise scale, shape (q,)."""

        def compute_log_noise(rows: slice) -> Array:
            chunk, step = X[rows], max(1, TILE // len(self.alpha))
            tiles = (to_points(chunk[i : i + step]) for i in range(0, len(chunk), step))
            return np.concatenate(
                [
                    np.vecdot(self.kernel.evaluate_matrix(Z, self.points)[0], self.alpha)
                    for Z in tiles
                ]
            )

        logs = map_chunks(compute_log_noise, len(X), 64 * TILE // len(self.alpha))
        return np.exp(np.concatenate(logs) + self.value)

    def differentiate_scale(self, X: Array, direction: Array) -> InputDerivatives:
        k = self.kernel.differentiate_matrix(to_points(X), self.points, direction)
        value = np.exp(k.value[0] @ self.alpha + self.value)
        log_gradient = k.gradient[:, 0] @ self.alpha
        log_hessian_product = k.hessian_product[:, 0] @ self.alpha
        return InputDerivatives(
            value,
            value * log_gradient,
            value * (log_hessian_product + log_gradient * (direction @ log_gradient)),
            direction,
        )


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """`default_scale`, times the surface if there is one."""

    default_scale: float = 1.0
    surface: NoiseSurface | None = None

    def __call__(self, X: Array) -> Array:
        if self.surface is None:
            return np.full(len(X), self.default_scale)
        return self.default_scale * self.surface(X)

    def differentiate_scale(self, X: Array, direction: Array) -> InputDerivatives:
        if self.surface is None:
            return InputDerivatives.from_constant(self(X), direction)
        return self.surface.differentiate_scale(X, direction).multiply_by(self.default_scale)
