"""k = variance·(Σⱼ bⱼ(z)·bⱼ(x) + Σⱼ bⱼ(z)·Σⱼ bⱼ(x))/2, with b = 1 − ((x − offset)/lengthscale)².

It is the prior of one parabola per feature, with the correlation ½ between any two. It is 0 where
every feature is at offset ± lengthscale. So for features with only those two values it changes no
fit, and adds the variance of the curvature that the data cannot show.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import Array, to_points
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, OffsetKernel

# A smaller |b| is the rounding error of a point that lies on a level.
_ROUNDING = 1e-9
# The parabolas are constant beyond this many lengthscales, so the variance stays bounded.
_MAX_DISTANCE = 2.0


@dataclass(frozen=True, eq=False)
class Curvature(OffsetKernel):
    @property
    def amplitude(self) -> float:
        # Not 0, which is its value on the levels, because jitter is a fraction of the amplitude.
        return self.variance * _ROUNDING

    def _standardise_inputs(self, X: Array) -> Array:
        """(x − offset)/lengthscale, shape (B, features, n)."""
        scaled = (X[:, self.columns] - self.offset[:, None]) / self.lengthscale[:, None]
        return np.clip(scaled, -_MAX_DISTANCE, _MAX_DISTANCE)

    def _evaluate_parabolas(self, X: Array) -> Array:
        parabolas = 1 - self._standardise_inputs(X) ** 2
        return np.where(np.abs(parabolas) > _ROUNDING, parabolas, 0.0)

    def _evaluate_weights(self, X: Array) -> Array:
        """w, such that k(z, x) = Σⱼ bⱼ(z)·wⱼ(x), shape (B, features, n)."""
        parabolas = self._evaluate_parabolas(X)
        return np.asarray(self.variance / 2 * (parabolas + parabolas.sum(axis=1, keepdims=True)))

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        parabolas = self._evaluate_parabolas(Z)
        if not parabolas.any():
            return np.zeros((len(Z), Z.shape[2], X.shape[2]))
        return np.ascontiguousarray(parabolas.mT @ self._evaluate_weights(X))

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        # ∂b/∂log lengthscale at Z and at X.
        z, x = (
            np.where(np.abs(u) < _MAX_DISTANCE, 2 * u**2, 0.0)
            for u in map(self._standardise_inputs, (Z, X))
        )
        out[1:] = np.einsum("bkm,bkn->kbmn", z, self._evaluate_weights(X))
        out[1:] += np.einsum("bkm,bkn->kbmn", self._evaluate_weights(Z), x)
        value = out[0] = self.evaluate_matrix(Z, X)
        return value

    def _differentiate_parabolas(self, Z: Array, direction: Array) -> tuple[Array, Array]:
        """b′ and b″·direction, each of the shape (features, B, m)."""
        u = np.moveaxis(self._standardise_inputs(Z), 1, 0)
        factor = np.where(np.abs(u) < _MAX_DISTANCE, -2 / self.lengthscale[:, None, None], 0.0)
        return factor * u, factor * (direction[self.columns] / self.lengthscale)[:, None, None]

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_matrix(Z, X), direction)
        first, second = self._differentiate_parabolas(Z, direction)
        weights = np.moveaxis(self._evaluate_weights(X), 1, 0)[:, :, None]
        result.gradient[self.columns] = first[..., None] * weights
        result.hessian_product[self.columns] = second[..., None] * weights
        return result

    def evaluate_diagonal(self, Z: Array) -> Array:
        return np.asarray(np.sum(self._evaluate_parabolas(Z) * self._evaluate_weights(Z), axis=1))

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_diagonal(Z), direction)
        first, second = self._differentiate_parabolas(Z, direction)
        weights = np.moveaxis(self._evaluate_weights(Z), 1, 0)
        change = first * direction[self.columns, None, None]
        weight_change = self.variance / 2 * (change + change.sum(axis=0))
        result.gradient[self.columns] = 2 * first * weights
        result.hessian_product[self.columns] = 2 * (second * weights + first * weight_change)
        return result

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        phases = np.exp(2j * np.pi * rng.random((len(self.columns) + 1, count)))
        weights = (phases[1:] + phases[0]) * math.sqrt(self.variance / 2)
        return lambda X: self._evaluate_parabolas(to_points(X))[0].T @ weights
