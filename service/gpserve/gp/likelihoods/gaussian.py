"""Gaussian noise, on the target itself or on a transform of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.distributions import Normal, PredictiveDistribution
from gpserve.gp.kernels import InputDerivatives
from gpserve.gp.likelihoods.base import Likelihood
from gpserve.gp.likelihoods.transforms import TRANSFORMS, Log, Transform


class Gaussian(Likelihood):
    """y = f + ε."""

    name, is_identity = "gaussian", True

    def find_invalid(self, y: Array) -> None:
        return None

    def to_latent(self, y: Array) -> Array:
        return y

    def predict_distribution(self, mean: Array, variance: Array, noise: Array | float) -> Normal:
        return Normal(mean, variance, noise)

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        return mean, variance

    def compute_expectation(self, f: Array, noise: Array | float) -> Array:
        return f

    def sample_observations(self, f: Array, noise: Array, rng: np.random.Generator) -> Array:
        return f + np.sqrt(noise) * rng.standard_normal(f.shape)

    def to_state(self) -> dict[str, Any]:
        return {}

    def propagate_covariance(self, mean: Array, covariance: Array, noise: Array) -> Array:
        return covariance

    def propagate_derivatives(
        self, mean: InputDerivatives, variance: InputDerivatives
    ) -> tuple[InputDerivatives, InputDerivatives]:
        return mean, variance


# Every transform accepts this value.
_VALUE_IN_SUPPORT = 0.5


@dataclass(frozen=True)
class TransformedGaussian(Likelihood):
    """transform.forward(y) = f + ε."""

    name = "gaussian"
    transform: Transform
    latent_is_median: bool = False
    """Whether `latent_variance` and covariances are those of the median of y given f, as in
    stored format 1, and not of its mean."""

    def find_invalid(self, y: Array) -> tuple[int, str] | None:
        return self.transform.find_invalid(y)

    def to_latent(self, y: Array) -> Array:
        return self.transform.forward(y)

    def predict_distribution(
        self, mean: Array, variance: Array, noise: Array | float
    ) -> TransformedNormal:
        return TransformedNormal(self, Normal(mean, variance, noise), noise)

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        return self.transform.compute_moments(mean, variance)

    def compute_expectation(self, f: Array, noise: Array | float) -> Array:
        return np.asarray(self.transform.compute_moments(f, noise + np.zeros_like(f))[0])

    def sample_observations(self, f: Array, noise: Array, rng: np.random.Generator) -> Array:
        return self.transform.inverse(Gaussian().sample_observations(f, noise, rng))

    def propagate_covariance(self, mean: Array, covariance: Array, noise: Array) -> Array:
        return super().propagate_covariance(mean, covariance, noise * (not self.latent_is_median))

    def to_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"transform": self.transform.name}
        if isinstance(self.transform, Log) and self.transform.limit is not None:
            state["transform_limit"] = self.transform.limit
        return state | ({"latent_is_median": True} if self.latent_is_median else {})


@dataclass(frozen=True, eq=False)
class TransformedNormal(PredictiveDistribution):
    likelihood: TransformedGaussian
    normal: Normal
    noise: Array | float

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.likelihood.compute_moments(self.normal.mean, self.normal.variance)

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def variance(self) -> Array:
        return self._moments[1]

    @property
    def latent_variance(self) -> Array:
        transform, normal = self.likelihood.transform, self.normal
        if self.likelihood.latent_is_median:
            return np.asarray(transform.compute_moments(normal.mean, normal.latent_variance)[1])
        variance = transform.compute_latent_variance(
            normal.mean, normal.latent_variance, self.noise
        )
        return np.minimum(variance, self.variance)

    def compute_quantile(self, score: float) -> Array:
        return self.likelihood.transform.inverse(self.normal.compute_quantile(score))

    def compute_exceedance(self, threshold: Array | float) -> Array:
        transform, threshold = self.likelihood.transform, np.asarray(threshold)
        with np.errstate(divide="ignore", invalid="ignore"):
            z = transform.forward(np.clip(threshold, 0, transform.upper_bound))
        return np.where(threshold < 0, 1.0, self.normal.compute_exceedance(z))

    def compute_nll(self, y: Array) -> Array:
        """Of the density of y; at 0, of the probability that the transform floors y to 0.

        A test value that an automatic transform rules out has no density, and is scored under the
        normal distribution with the same mean and variance.
        """
        transform, normal = self.likelihood.transform, self.normal
        if (is_outside := transform.is_outside_support(y)).any():
            nll = self.compute_nll(np.where(is_outside, _VALUE_IN_SUPPORT, y))
            return np.where(is_outside, Normal(self.mean, self.variance, 0.0).compute_nll(y), nll)
        log_jacobian = transform.compute_log_jacobian(np.where(y == 0, 1.0, y))
        at_zero = -special.log_ndtr(-normal.mean / np.sqrt(normal.variance + 1e-100))
        return np.where(y > 0, normal.compute_nll(transform.forward(y)) - log_jacobian, at_zero)


def from_state(state: Mapping[str, Any]) -> Likelihood:
    name = state.get("transform", "none")
    if name == "none":
        return Gaussian()
    limit = state.get("transform_limit")
    transform = Log(float(limit)) if name == "log" and limit else TRANSFORMS[name]
    return TransformedGaussian(transform, bool(state.get("latent_is_median")))
