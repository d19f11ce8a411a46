"""The interface of a likelihood, and what follows from it for every one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.kernels import InputDerivatives
from gpserve.gp.likelihoods.quadrature import integrate_correlation


class Likelihood(ABC):
    """p(y | f), for the latent function f. `noise` is the variance of Gaussian noise added to f."""

    name: ClassVar[str]
    is_identity: ClassVar[bool] = False
    """Whether E[y | f] = f, so that the mean of y needs no variance."""
    is_conjugate: ClassVar[bool] = True
    """Whether `to_latent(y)` is f plus Gaussian noise. If not, the posterior's dataset holds the
    pseudo-observations of Laplace's approximation, and their noise is not that of a new row."""
    quantile_seconds: ClassVar[float] = 0.0
    """About how long one quantile at one point takes, if it needs a search."""

    @abstractmethod
    def find_invalid(self, y: Array) -> tuple[int, str] | None:
        """The first index whose y is impossible, and the rule that it breaks. NaN is valid."""

    @abstractmethod
    def to_latent(self, y: Array) -> Array:
        """Observations on the scale of f."""

    @abstractmethod
    def predict_distribution(
        self, mean: Array, variance: Array, noise: Array | float
    ) -> PredictiveDistribution:
        """The distribution of y, for f ~ N(mean, variance)."""

    @abstractmethod
    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        """E y and Var y, for f + noise ~ N(mean, variance). It must accept complex numbers."""

    @abstractmethod
    def compute_expectation(self, f: Array, noise: Array | float) -> Array:
        """E[y | f]. `noise` broadcasts to `f`."""

    @abstractmethod
    def sample_observations(self, f: Array, noise: Array, rng: np.random.Generator) -> Array:
        """A draw of y for each value of f."""

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """The parameters as plain JSON, for the module's `from_state`."""

    def propagate_covariance(self, mean: Array, covariance: Array, noise: Array) -> Array:
        """The covariance of E[y | f], for f ~ N(mean, covariance)."""
        result = integrate_correlation(
            lambda f: self.compute_expectation(f, noise), mean, covariance
        )
        std = np.sqrt(self.predict_distribution(mean, covariance.diagonal(), noise).latent_variance)
        result *= np.outer(std, std)
        return result

    def _compute_jacobian(self, mean: Array, variance: Array) -> Any:
        """∂`compute_moments`/∂(mean, variance) by complex steps: (2 inputs, 2 moments, q)."""
        step: Any = 1e-30 * (variance + 1e-200)
        by_mean = np.imag(self.compute_moments(mean + 1j * step**0.5, variance + 0j))
        by_variance = np.imag(self.compute_moments(mean + 0j, variance + 1j * step))
        return np.stack([by_mean / step**0.5, by_variance / step])

    def propagate_derivatives(
        self, mean: InputDerivatives, variance: InputDerivatives
    ) -> tuple[InputDerivatives, InputDerivatives]:
        """`compute_moments`, with derivatives in the inputs by the chain rule."""
        m, v = mean.value, variance.value + 1e-200
        jacobian, change = self._compute_jacobian(m, v), np.zeros((2, 2, 1))
        if mean.direction.any():
            # The change of the Jacobian along the direction, by central differences.
            dm, dv, compute = 2e-5 * (np.abs(m) + v**0.5), 1e-4 * v, self._compute_jacobian
            by_mean = (compute(m + dm, v) - compute(m - dm, v)) / (2 * dm)
            by_variance = (compute(m, v + dv) - compute(m, v - dv)) / (2 * dv)
            by_variance[0] = by_mean[1]
            change = by_mean * mean.project_gradient() + by_variance * variance.project_gradient()
        first, second = (
            InputDerivatives(
                value,
                jacobian[0, k] * mean.gradient + jacobian[1, k] * variance.gradient,
                jacobian[0, k] * mean.hessian_product
                + jacobian[1, k] * variance.hessian_product
                + change[0, k] * mean.gradient
                + change[1, k] * variance.gradient,
                mean.direction,
            )
            for k, value in enumerate(self.compute_moments(m, v))
        )
        return first, second
