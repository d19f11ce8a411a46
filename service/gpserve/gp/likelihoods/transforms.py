"""Transforms of the target: the GP models z = forward(y), and users see y = inverse(z).

A floored transform is for targets that may be 0 but not negative: every z below 0 gives y = 0.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.distributions import compute_normal_density
from gpserve.gp.likelihoods.quadrature import integrate_moments

# exp of this, squared, is still a float64.
_MAX_LOG = 340.0
# A kink that is this many standard deviations away has no effect in float64.
_NEGLIGIBLE_SCORE = 8.0
# Below this normal score, Φ is under 1e-197, and the moments above a floor are taken as 0.
_UNDERFLOW_SCORE = -30.0


def _compute_bounded_exp(z: Any) -> Any:
    return np.exp(np.where(z.real < _MAX_LOG, z, _MAX_LOG))


def _compute_lognormal_moments(mean: Any, variance: Any) -> tuple[Any, Any]:
    second = -(_compute_bounded_exp(mean + variance) ** 2) * np.expm1(-variance)
    return _compute_bounded_exp(mean + variance / 2), second


def _compute_lognormal_latent_variance(mean: Array, variance: Array, noise: Any) -> Array:
    return np.asarray(_compute_lognormal_moments(mean + noise / 2, variance)[1])


def _compute_partial_moments(t: Any, max_order: int) -> list[Any]:
    """E max(t + N(0, 1), 0)ᵏ for k = 0, …, `max_order`."""
    moments = [special.ndtr(t)]
    moments.append(t * moments[0] + compute_normal_density(t))
    for order in range(2, max_order + 1):
        moments.append(t * moments[-1] + (order - 1) * moments[-2])
    return moments


class Transform(ABC):
    """Each method takes arrays of one shape."""

    allows_zero: ClassVar[bool] = True
    upper_bound: ClassVar[float] = np.inf

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def forward(self, y: Array) -> Array: ...

    @abstractmethod
    def inverse(self, z: Array) -> Array: ...

    @abstractmethod
    def compute_log_jacobian(self, y: Array) -> Array:
        """log dz/dy, for y > 0."""

    @abstractmethod
    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        """E y and Var y, for z ~ N(mean, variance). Complex arguments give derivatives."""

    def compute_latent_variance(self, mean: Array, variance: Array, noise: Any) -> Array:
        """Var E[y | f], for f ~ N(mean, variance) and z | f ~ N(f, noise)."""

        def compute_expectation(f: Array) -> Any:
            return self.compute_moments(f, noise + np.zeros_like(f))[0]

        return np.asarray(integrate_moments(compute_expectation, mean, variance)[1])

    def is_outside_support(self, y: Array) -> NDArray[np.bool_]:
        return (y < 0 if self.allows_zero else y <= 0) | (y >= self.upper_bound)

    def find_invalid(self, y: Array) -> tuple[int, str] | None:
        if not (invalid := self.is_outside_support(y)).any():
            return None
        index, rule = int(invalid.argmax()), "0 or more" if self.allows_zero else "above 0"
        hint = 'Use "log1p"' if y[index] == 0 else "Shift it"
        if self.upper_bound < np.inf:
            rule, hint = f"{rule} and below {self.upper_bound:g}", "Rescale it"
        return index, (
            f'transform "{self.name}" needs values {rule}. {hint}, or leave the transform out.'
        )


@dataclass(frozen=True)
class Log(Transform):
    """z = log y. Above `limit` it continues linearly, so that a wide z has a moderate mean."""

    name, allows_zero = "log", False
    limit: float | None = None

    def forward(self, y: Array) -> Array:
        if self.limit is None:
            return np.log(y)
        return np.log(np.minimum(y, self.limit)) + np.maximum(y / self.limit - 1, 0)

    def inverse(self, z: Array) -> Array:
        if self.limit is None:
            return np.exp(np.minimum(z, _MAX_LOG))
        knee = math.log(self.limit)
        return np.asarray(np.exp(np.minimum(z, knee)) * (1 + np.maximum(z - knee, 0)))

    def compute_log_jacobian(self, y: Array) -> Array:
        return -np.log(np.minimum(y, self.limit or np.inf))

    def _reaches_limit(self, mean: Any, variance: Any) -> Any:
        # E y² is an integral over a normal that is centred on mean + 2·variance.
        upper = mean.real + 2 * variance.real + _NEGLIGIBLE_SCORE * np.sqrt(variance.real)
        return upper > (np.inf if self.limit is None else math.log(self.limit))

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        unlimited = _compute_lognormal_moments(mean, variance)
        if self.limit is None or not (reaches := self._reaches_limit(mean, variance)).any():
            return unlimited
        excess, std = mean - math.log(self.limit), np.sqrt(variance + 1e-200)
        t = excess / std
        below = [
            _compute_bounded_exp(k * excess + k * k * variance / 2 + special.log_ndtr(-t - k * std))
            for k in (1, 2)
        ]
        # Above the limit, y/limit = 1 + std·max(t + N(0, 1), 0).
        p0, p1, p2 = _compute_partial_moments(t, 2)
        first, second = below[0] + p0 + std * p1, below[1] + p0 + 2 * std * p1 + variance * p2
        relative_variance = second - first**2
        return (
            np.where(reaches, self.limit * first, unlimited[0]),
            np.where(
                reaches,
                self.limit**2 * np.where(relative_variance.real > 0, relative_variance, 0),
                unlimited[1],
            ),
        )

    def compute_latent_variance(self, mean: Array, variance: Array, noise: Any) -> Array:
        unlimited = _compute_lognormal_latent_variance(mean, variance, noise)
        if not (reaches := self._reaches_limit(mean, variance + noise)).any():
            return unlimited
        return np.where(reaches, super().compute_latent_variance(mean, variance, noise), unlimited)


class _Floored(Transform, ABC):
    @abstractmethod
    def _compute_unfloored_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        """E y and Var y where z is never negative."""

    @abstractmethod
    def _compute_raw_moments(self, mean: Any, std: Any, t: Any) -> tuple[Any, Any]:
        """E y and E y², with t = mean/std."""

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        std = np.sqrt(variance + TINY)
        t, unfloored = mean / std, self._compute_unfloored_moments(mean, variance)
        above, below = t.real > _NEGLIGIBLE_SCORE, t.real < _UNDERFLOW_SCORE
        if above.all():
            return unfloored
        first, second = self._compute_raw_moments(mean, std, np.where(above | below, 0.0, t))
        first, second = (
            np.where(above, free, np.where(below | (floored.real < 0), 0.0, floored))
            for free, floored in zip(unfloored, (first, second - first**2), strict=True)
        )
        return first, second


class Log1p(_Floored):
    name = "log1p"

    def forward(self, y: Array) -> Array:
        return np.log1p(y)

    def inverse(self, z: Array) -> Array:
        return np.expm1(np.clip(z, 0, _MAX_LOG))

    def compute_log_jacobian(self, y: Array) -> Array:
        return -np.log1p(y)

    def _compute_unfloored_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        first, second = _compute_lognormal_moments(mean, variance)
        return first - 1, second

    def _compute_raw_moments(self, mean: Any, std: Any, t: Any) -> tuple[Any, Any]:
        # E[exp(kz); z > 0] for k = 0, 1, 2.
        p0, p1, p2 = (
            _compute_bounded_exp(k * mean + (k * std) ** 2 / 2) * special.ndtr(t + k * std)
            for k in range(3)
        )
        return p1 - p0, p2 - 2 * p1 + p0


class Root(_Floored):
    """y = max(z, 0)ᵏ."""

    def __init__(self, name: str, order: int) -> None:
        self._name, self.order = name, order

    @property
    def name(self) -> str:
        return self._name

    def forward(self, y: Array) -> Array:
        return np.asarray(y ** (1 / self.order))

    def inverse(self, z: Array) -> Array:
        return np.maximum(z, 0.0) ** self.order

    def compute_log_jacobian(self, y: Array) -> Array:
        return (1 / self.order - 1) * np.log(y) - math.log(self.order)

    def _expand_power(self, mean: Any, variance: Any, shared_variance: Any) -> tuple[Any, Any]:
        """E zᵏ, and Cov(zᵏ, z′ᵏ) for two such normals with the covariance c = `shared_variance`.

        With mⱼ = E zʲ, that is Σᵢ i!·C(k, i)²·cⁱ·m²ₖ₋ᵢ, which has no cancellation.
        """
        k, moments = self.order, [1.0, mean]
        for order in range(2, k + 1):
            moments.append(mean * moments[-1] + (order - 1) * variance * moments[-2])
        return moments[k], sum(
            math.factorial(i) * math.comb(k, i) ** 2 * shared_variance**i * moments[k - i] ** 2
            for i in range(1, k + 1)
        )

    def _compute_unfloored_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        return self._expand_power(mean, variance, variance)

    def compute_latent_variance(self, mean: Array, variance: Array, noise: Any) -> Array:
        total = variance + noise
        result: Array = self._expand_power(mean, total, variance)[1]
        if (is_near_floor := mean <= _NEGLIGIBLE_SCORE * np.sqrt(total)).any():
            noise = np.broadcast_to(noise, mean.shape)[is_near_floor]
            result[is_near_floor] = super().compute_latent_variance(
                mean[is_near_floor], variance[is_near_floor], noise
            )
        return result

    def _compute_raw_moments(self, mean: Any, std: Any, t: Any) -> tuple[Any, Any]:
        k, moments = self.order, _compute_partial_moments(t, 2 * self.order)
        return std**k * moments[k], std ** (2 * k) * moments[2 * k]


class Logit(Transform):
    """z = log(y/(1 − y)), for proportions."""

    name, allows_zero, upper_bound = "logit", False, 1.0

    def forward(self, y: Array) -> Array:
        return special.logit(y)

    def inverse(self, z: Any) -> Any:
        return 1 / (1 + _compute_bounded_exp(-z))

    def compute_log_jacobian(self, y: Array) -> Array:
        return -np.log(y) - np.log1p(-y)

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        return integrate_moments(self.inverse, mean, variance)


TRANSFORMS: dict[str, Transform] = {
    transform.name: transform
    for transform in (
        Log(),
        Log1p(),
        Logit(),
        Root("nonnegative", 1),
        Root("sqrt", 2),
        Root("cbrt", 3),
    )
}
