"""The distribution of a new observation, which gives every mean, interval, quantile and score."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import TINY, Array

# Normal scores of the quantile levels over which the CRPS is integrated.
_CRPS_SCORES = np.linspace(-6, 6, 241)


def compute_normal_nll(error: Array, variance: Array) -> Array:
    """−log N(error; 0, variance)."""
    return (np.log(2 * np.pi * variance) + error**2 / variance) / 2


def compute_normal_density(z: Any) -> Any:
    """φ(z), also for complex z."""
    return np.exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def apply_variance_floor(values: Array, variance: Array) -> Array:
    """At least the rounding error of `values`: an interpolating model's 0 has no density."""
    return np.maximum(variance, (1e-15 * np.abs(values).max(initial=0.0)) ** 2 or 1e-100)


@lru_cache(64)
def get_z_score(confidence_level: float) -> float:
    """How many standard deviations on each side of the mean hold this probability."""
    return -float(special.ndtri((1 - confidence_level) / 2))


class PredictiveDistribution(ABC):
    """Of the observation y at each of q points. All results have the shape (q,)."""

    __slots__ = ()

    @property
    @abstractmethod
    def mean(self) -> Array: ...

    @property
    @abstractmethod
    def variance(self) -> Array: ...

    @property
    @abstractmethod
    def latent_variance(self) -> Array:
        """The variance of E[y | f], the part that more data would remove."""

    @abstractmethod
    def compute_quantile(self, score: float) -> Array:
        """The quantile at the level Φ(score)."""

    @abstractmethod
    def compute_exceedance(self, threshold: Array | float) -> Array:
        """P(y > threshold)."""

    @abstractmethod
    def compute_nll(self, y: Array) -> Array:
        """Minus the log density of y, or minus its log probability where y has a point mass."""

    def compute_interval(self, confidence_level: float) -> tuple[Array, Array]:
        score = get_z_score(confidence_level)
        return self.compute_quantile(-score), self.compute_quantile(score)

    def compute_crps(self, y: Array) -> Array:
        """Twice the pinball loss, integrated over the quantile levels."""
        weights, total = compute_normal_density(_CRPS_SCORES), np.zeros(len(y))
        for score, weight in zip(_CRPS_SCORES, weights / weights.sum(), strict=True):
            excess = self.compute_quantile(score) - y
            total += 2 * weight * excess * ((excess > 0) - special.ndtr(score))
        return total

    def compute_scores(self, y: Array, confidence_level: float = 0.95) -> dict[str, float]:
        """RMSE, NLL and coverage."""
        lower, upper = self.compute_interval(confidence_level)
        rounding = 2e-15 * np.abs(y).max()
        return {
            "rmse": float(np.sqrt(np.mean((y - self.mean) ** 2))),
            "nll": float(np.mean(np.minimum(self.compute_nll(y), 1e300 / len(y)))),
            "coverage": float(np.mean((lower - rounding <= y) & (y <= upper + rounding))),
        }


class Normal(PredictiveDistribution):
    __slots__ = ("_latent_variance", "_mean", "_variance")

    def __init__(self, mean: Array, latent_variance: Array, noise: Array | float) -> None:
        self._mean, self._latent_variance = mean, latent_variance
        self._variance = latent_variance + noise

    @property
    def mean(self) -> Array:
        return self._mean

    @property
    def variance(self) -> Array:
        return self._variance

    @property
    def latent_variance(self) -> Array:
        return self._latent_variance

    def compute_quantile(self, score: float) -> Array:
        return self._mean + score * np.sqrt(self._variance)

    def compute_interval(self, confidence_level: float) -> tuple[Array, Array]:
        half_width = np.sqrt(self._variance) * get_z_score(confidence_level)
        return self._mean - half_width, self._mean + half_width

    def compute_exceedance(self, threshold: Array | float) -> Array:
        return special.ndtr((self._mean - threshold) / np.sqrt(self._variance + TINY))

    def compute_nll(self, y: Array) -> Array:
        return compute_normal_nll(y - self._mean, apply_variance_floor(y, self._variance))

    def compute_crps(self, y: Array) -> Array:
        """Gneiting and Raftery's closed form."""
        std = np.sqrt(apply_variance_floor(y, self._variance))
        t = (y - self._mean) / std
        terms = t * special.erf(t / 2**0.5) + 2 * compute_normal_density(t) - np.pi**-0.5
        return np.asarray(std * terms)
