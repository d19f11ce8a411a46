"""Expected improvement of one objective."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gpserve.analysis.bayesopt.acquisition import MarginalAcquisition
from gpserve.gp.arrays import Array

_LOG_SQRT_2PI = np.log(2 * np.pi) / 2
_ASYMPTOTIC_SCORE = 1e3
# A standard score is clipped to this, so that its square and its gradient stay finite.
MAX_SCORE = 1e50


def compute_log_improvement(z: Array) -> tuple[Array, Array]:
    """log h(z) and its derivative Φ(z)/h(z), where h(z) = φ(z) + z·Φ(z) = E max(z + N(0, 1), 0).

    Below 0, h = φ·(1 − t·M) with t = −z and Mills' ratio M = Φ(−t)/φ(t). For large t, 1 − t·M
    suffers cancellation, and its asymptotic form (1 − 3/t²)/t² replaces it.
    """
    positive, t = np.maximum(z, 0), np.maximum(-z, 0)
    cdf = special.ndtr(positive)
    h = np.exp(-(positive**2) / 2 - _LOG_SQRT_2PI) + positive * cdf
    mills_ratio = special.erfcx(t / 2**0.5) * (np.pi / 2) ** 0.5
    inverse_square = np.maximum(t, _ASYMPTOTIC_SCORE) ** -2
    asymptote = (1 - 3 * inverse_square) * inverse_square
    factor = np.where(t < _ASYMPTOTIC_SCORE, 1 - t * mills_ratio, asymptote)
    value = np.where(z > 0, np.log(h), np.log(factor) - t**2 / 2 - _LOG_SQRT_2PI)
    return value, np.where(z > 0, cdf / h, mills_ratio / factor)


@dataclass(frozen=True, eq=False)
class ExpectedImprovement(MarginalAcquisition):
    """σ·h((sign·μ − incumbent)/σ) · (1 − √(τ/(σ² + τ))), for f ~ N(μ, σ²) and noise τ.

    The second factor, Huang's augmentation, discounts a run whose noise would hide its result.
    """

    sign: float
    """1 to maximise, −1 to minimise."""
    incumbent: float
    """`sign` times the best posterior mean at a run, so that noise does not determine it."""

    def compute_value(self, moments: Array) -> Array:
        return self.compute_partials(moments)[0]

    def compute_partials(self, moments: Array) -> tuple[Array, Array]:
        mean, variance, noise = moments[:, 0]
        std, total = np.sqrt(variance), variance + noise
        z = np.clip((self.sign * mean - self.incumbent) / std, -MAX_SCORE, MAX_SCORE)
        log_h, derivative = compute_log_improvement(z)
        ratio = np.sqrt(noise / total)
        # The last term is log(1 − ratio), without cancellation.
        value = np.log(std) + log_h + np.log(variance / total / (1 + ratio))
        elasticity = ratio * (1 + ratio) / 2
        by_variance = ((1 - z * derivative) / 2 + elasticity) / variance
        partials = np.stack([self.sign * derivative / std, by_variance, -elasticity / noise])
        return value, partials[:, None]
