"""k = variance·exp(−2 Σ sin²(π·Δ/period)/lengthscale²): `se` between points on circles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel
from gpserve.gp.kernels.stationary import Stationary


@dataclass(frozen=True, eq=False)
class Periodic(Kernel):
    columns: Indices
    variance: float
    lengthscale: Array
    period: Array

    @cached_property
    def parameters(self) -> Array:
        return np.concatenate([[self.variance], self.lengthscale, self.period])

    def with_parameters(self, parameters: Array) -> Self:
        lengthscale, period = parameters[1:].reshape(2, -1)
        return replace(self, variance=float(parameters[0]), lengthscale=lengthscale, period=period)

    @property
    def amplitude(self) -> float:
        return self.variance

    @cached_property
    def _embedded_kernel(self) -> Stationary:
        axes = np.arange(2 * len(self.columns))
        return Stationary("se", axes, 0 * axes, self.variance, np.tile(self.lengthscale, 2))

    def _map_to_circles(self, X: Array) -> Array:
        """Cosines, then sines, along axis 1, which holds the features of rows and of batches."""
        period = self.period.reshape(-1, *[1] * (X.ndim - 2))
        angle = np.fmod(X[:, self.columns], period) * (2 * np.pi / period)
        return np.ascontiguousarray(np.concatenate([np.cos(angle), np.sin(angle)], axis=1))

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        return self._embedded_kernel.evaluate_matrix(
            self._map_to_circles(Z), self._map_to_circles(X)
        )

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        z, x, d = self._map_to_circles(Z), self._map_to_circles(X), len(self.columns)
        value = self._embedded_kernel.compute_parameter_gradients(z, x, out)
        for k, column in enumerate(self.columns):
            out[1 + k] += out[1 + d + k]
            # ∂k/∂log period = k·φ·sin φ/lengthscale², with φ = 2π·Δ/period.
            sine = z[:, d + k, :, None] * x[:, k, None] - z[:, k, :, None] * x[:, d + k, None]
            sine *= Z[:, column, :, None] - X[:, column, None]
            sine *= 2 * np.pi / (self.period[k] * self.lengthscale[k] ** 2)
            np.multiply(sine, value, out=out[1 + d + k])
        return value

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_matrix(Z, X), direction)
        rate = (2 * np.pi / self.period)[:, None, None, None]
        weight = rate / self.lengthscale[:, None, None, None] ** 2
        difference = Z[:, self.columns, :, None] - X[:, self.columns, None, :]
        angle = rate * np.moveaxis(difference, 1, 0)
        log_gradient = weight * np.sin(angle)
        result.gradient[self.columns] = -result.value * log_gradient
        step = direction[self.columns]
        result.hessian_product[self.columns] = result.value * (
            log_gradient * np.tensordot(step, log_gradient, 1)
            - weight * rate * np.cos(angle) * step[:, None, None, None]
        )
        return result

    def embed_inputs(self, X: Array) -> Array:
        return self._embedded_kernel.embed_inputs(self._map_to_circles(X))

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        on_circles = self._embedded_kernel.sample_features(rng, count)
        return lambda X: on_circles(self._map_to_circles(X))
