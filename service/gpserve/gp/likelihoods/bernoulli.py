"""Two classes, coded 0 and 1, with the logistic link."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.distributions import Normal, PredictiveDistribution, compute_normal_density
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood, LatentDerivatives, compute_softplus
from gpserve.gp.likelihoods.quadrature import integrate_moments

# σ(f) = Σ weightₖ·Φ(slopeₖ·f) to within 3e-9 (Monahan and Stefanski's mixture). Its expectation
# has a closed form, which stays accurate for latent variances too large for quadrature.
_PROBIT_WEIGHTS, _PROBIT_SLOPES = np.array(
    [
        (0.003246343272134, 1.365340806296348),
        (0.051517477033972, 1.059523971016916),
        (0.195077912673858, 0.830791313765644),
        (0.315569823632818, 0.650732166639391),
        (0.274149576158423, 0.508135425366489),
        (0.131076880695470, 0.396313345166341),
        (0.027912418727972, 0.308904252267995),
        (0.001449567805354, 0.238212616409306),
    ]
).T
# Up to this latent variance, Gauss–Hermite quadrature is more accurate than the mixture.
_MAX_QUADRATURE_VARIANCE = 2.0
# A probability stays this far from 0 and 1, so that a client's log loss is finite.
_MIN_PROBABILITY = 1e-15


def _scale_probit_slopes(variance: Any) -> Any:
    """slopeₖ/√(1 + slopeₖ²·variance), with k as the last axis."""
    return 1 / np.sqrt(np.add.outer(variance, _PROBIT_SLOPES**-2))


def compute_probability(mean: Any, variance: Any) -> Any:
    """E σ(f), for f ~ N(mean, variance). Complex arguments give derivatives."""
    mixture = special.ndtr(mean[..., None] * _scale_probit_slopes(variance)) @ _PROBIT_WEIGHTS
    return _MIN_PROBABILITY + (1 - 3 * _MIN_PROBABILITY) * mixture


class Bernoulli(DiscreteLikelihood):
    """P(y = 1 | f) = σ(f) = 1/(1 + exp(−f))."""

    name = "bernoulli"

    def find_invalid(self, y: Array) -> tuple[int, str] | None:
        if not (invalid := (y != 0) & (y != 1) & ~np.isnan(y)).any():
            return None
        return int(invalid.argmax()), (
            'likelihood "bernoulli" needs 0 or 1, Booleans or two labels, and more than two '
            "classes are not supported. Correct the value, or merge the classes into two."
        )

    def to_latent(self, y: Array) -> Array:
        return special.logit(self.add_pseudo_counts(y, 0.5))

    def add_pseudo_counts(self, y: Array, weight: float) -> Array:
        return (y + weight) / (1 + 2 * weight)

    def compute_log_probability(self, y: Array, f: Array) -> Array:
        return y * f - compute_softplus(f)

    def differentiate_latent(self, y: Array, f: Array) -> LatentDerivatives:
        p, q = special.expit(f), special.expit(-f)
        return LatentDerivatives(y * q - (1 - y) * p, p * q, p * q * (q - p))

    def predict_distribution(
        self, mean: Array, variance: Array, noise: Array | float
    ) -> ClassDistribution:
        return ClassDistribution(Normal(mean, variance, 0.0))

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        probability = compute_probability(mean, variance)
        return probability, probability * (1 - probability)

    def compute_expectation(self, f: Array, noise: Array | float) -> Array:
        return special.expit(f)

    def sample_observations(self, f: Array, noise: Array, rng: np.random.Generator) -> Array:
        return (rng.random(f.shape) < special.expit(f)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class ClassDistribution(PredictiveDistribution):
    """Its quantiles are those of the probability σ(f): those of y would all be 0 or 1."""

    latent: Normal

    @cached_property
    def mean(self) -> Array:
        return np.asarray(compute_probability(self.latent.mean, self.latent.variance))

    @property
    def variance(self) -> Array:
        return np.asarray(self.mean * (1 - self.mean))

    @property
    def latent_variance(self) -> Array:
        """Var σ(f) = Var y − E σ′(f). It is symmetric in f, and more precise for f < 0."""
        mean, variance = -np.abs(self.latent.mean), self.latent.variance
        slopes = _scale_probit_slopes(variance)
        densities: Array = compute_normal_density(mean[:, None] * slopes)
        expected_slope = slopes * densities @ _PROBIT_WEIGHTS
        by_quadrature: Array = integrate_moments(special.expit, mean, variance)[1]
        return np.where(
            variance <= _MAX_QUADRATURE_VARIANCE,
            by_quadrature,
            np.maximum(self.variance - expected_slope, 0.0),
        )

    def compute_quantile(self, score: float) -> Array:
        return np.asarray(special.expit(self.latent.compute_quantile(score)))

    def compute_exceedance(self, threshold: Array | float) -> Array:
        return np.where(threshold < 0, 1.0, np.where(threshold < 1, self.mean, 0.0))

    def _compute_observed_probability(self, y: Array) -> Array:
        return np.asarray(compute_probability((2 * y - 1) * self.latent.mean, self.latent.variance))

    def compute_nll(self, y: Array) -> Array:
        return -np.log(self._compute_observed_probability(y))

    def compute_crps(self, y: Array) -> Array:
        return (y - self.mean) ** 2

    def compute_scores(self, y: Array, confidence_level: float = 0.95) -> dict[str, float]:
        """A row is covered unless its class has less probability than one tail of the interval."""
        probability = self._compute_observed_probability(y)
        brier = float(self.compute_crps(y).mean())
        return {
            "rmse": brier**0.5,
            "nll": float(-np.log(probability).mean()),
            "coverage": float(np.mean(probability >= (1 - confidence_level) / 2)),
            "brier": brier,
            "accuracy": float(np.mean((self.mean > 0.5) == y)),
        }


def from_state(state: Mapping[str, Any]) -> Bernoulli:
    return Bernoulli()
