"""Overdispersed counts: Poisson, with a gamma-distributed factor on the rate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods.counts import CountLikelihood, read_link
from gpserve.gp.likelihoods.discrete import (
    LatentDerivatives,
    ParameterDerivatives,
    compute_softplus,
)

# Below this, rounding in the gamma functions of 1/φ exceeds the difference from the Poisson.
MIN_DISPERSION, MAX_DISPERSION = 1e-8, 1e3


@dataclass(frozen=True)
class NegativeBinomial(CountLikelihood):
    """p(y | f) = C(y + r − 1, y)·pʸ·qʳ, with r = 1/φ, p = σ(f − log r) and q = 1 − p."""

    name = "negative_binomial"
    dispersion: float = 1.0
    """φ."""

    def get_dispersion(self) -> float:
        return self.dispersion

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        return replace(self, dispersion=values["dispersion"])

    def _compute_terms(self, f: Array) -> tuple[float, Array]:
        """r, and the log odds of p."""
        return 1 / self.dispersion, f + math.log(self.dispersion)

    def compute_log_probability(self, y: Array, f: Array) -> Array:
        r, odds = self._compute_terms(f)
        coefficient = -np.log(y + r) - special.betaln(r, y + 1)
        return coefficient - y * compute_softplus(-odds) - r * compute_softplus(odds)

    def differentiate_latent(self, y: Array, f: Array) -> LatentDerivatives:
        r, odds = self._compute_terms(f)
        p, q = special.expit(odds), special.expit(-odds)
        curvature = (y + r) * p * q
        return LatentDerivatives(y * q - r * p, curvature, curvature * (q - p))

    def differentiate_parameters(self, y: Array, f: Array) -> dict[str, ParameterDerivatives]:
        """log φ shifts the log odds as f does, and ∂r/∂log φ = −r."""
        (r, odds), latent = self._compute_terms(f), self.differentiate_latent(y, f)
        by_r = special.digamma(y + r) - special.digamma(r) - compute_softplus(odds)
        derivatives = ParameterDerivatives(
            latent.gradient - r * by_r,
            r * special.expit(odds) - latent.curvature,
            latent.curvature_slope - latent.curvature * r / (y + r),
        )
        return {"dispersion": derivatives}

    def compute_survival(self, count: Array, rate: Array) -> Array:
        r = 1 / self.dispersion
        p, q = rate / (rate + r), r / (rate + r)
        # The argument of the beta function is the smaller of p and q, which is not rounded to 1.
        is_low = p < q
        a, b = np.where(is_low, count + 1, r), np.where(is_low, r, count + 1)
        value = special.betainc(a, b, np.minimum(p, q))
        return np.where(is_low, value, 1 - value)

    def invert_survival(self, count: Array, probability: Array) -> Array:
        r = 1 / self.dispersion
        p = special.betaincinv(count + 1, r, probability)
        q = special.betainccinv(r, count + 1, probability)
        return np.asarray(r * p / np.maximum(q, 1e-290))

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"dispersion": self.dispersion}


def from_state(state: Mapping[str, Any]) -> NegativeBinomial:
    dispersion = float(state.get("dispersion", 1.0))
    if not MIN_DISPERSION <= dispersion <= MAX_DISPERSION:
        raise ValueError(f"the dispersion {dispersion:g} is out of range")
    return NegativeBinomial(dispersion, link=read_link(state))
