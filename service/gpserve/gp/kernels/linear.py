"""k = variance·Σ (z − offset)(x − offset)/lengthscale²."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, OffsetKernel


@dataclass(frozen=True, eq=False)
class Linear(OffsetKernel):
    @property
    def amplitude(self) -> float:
        return self.variance * len(self.columns)

    @cached_property
    def _weight(self) -> Array:
        return math.sqrt(self.variance) / self.lengthscale

    def _scale_points(self, X: Array) -> Array:
        """Shape (features, B, n)."""
        centred = X[:, self.columns].swapaxes(0, 1) - self.offset[:, None, None]
        return centred * self._weight[:, None, None]

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        z, x = self._scale_points(Z).transpose(1, 2, 0), self._scale_points(X).transpose(1, 0, 2)
        return np.ascontiguousarray(z @ x)

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        np.multiply(
            -2 * self._scale_points(Z)[..., None], self._scale_points(X)[:, :, None], out=out[1:]
        )
        value = out[0] = self.evaluate_matrix(Z, X)
        return value

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_matrix(Z, X), direction)
        gradient = self._weight[:, None, None] * self._scale_points(X)
        result.gradient[self.columns] = gradient[:, :, None]
        return result

    def evaluate_diagonal(self, Z: Array) -> Array:
        squares: Array = np.sum(self._scale_points(Z) ** 2, axis=0)
        return squares

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_diagonal(Z), direction)
        result.gradient[self.columns] = 2 * self._weight[:, None, None] * self._scale_points(Z)
        product = 2 * self._weight**2 * direction[self.columns]
        result.hessian_product[self.columns] = product[:, None, None]
        return result

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        weights = np.exp(2j * np.pi * rng.random((len(self.columns), count))) * self.variance**0.5
        return lambda X: self.embed_inputs(X) @ weights
