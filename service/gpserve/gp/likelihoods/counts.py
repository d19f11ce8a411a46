"""What the likelihoods of counts share: the log link, and the distribution of a new count."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.likelihoods.quadrature import get_hermite_rule
from gpserve.gp.likelihoods.transforms import Log
from gpserve.gp.threads import map_chunks

# Every whole number up to 9e15 is a float64. Quantiles and draws saturate here.
MAX_COUNT = 1e15
# The distribution function is then within 1e-4 of its integral, and usually within 1e-8.
_NODE_COUNT = 20
# Bounds the memory of the quadrature's arrays.
_CHUNK_POINTS = 4096
# The CRPS sums between the quantiles at these normal scores, with this many knots on each side.
_CRPS_SCORE, _CRPS_KNOTS = 4.5, 48
# The mode of p(y | f)·N(f) only centres a quadrature, so it needs few digits.
_MAX_NEWTON_STEPS, _NEWTON_TOLERANCE = 100, 1e-3


@dataclass(frozen=True)
class CountLikelihood(DiscreteLikelihood, ABC):
    """E[y | f] = exp f, the rate. In predictions it continues linearly above `link.limit`."""

    quantile_seconds = 3e-5
    link: Log = field(default=Log(), kw_only=True)

    @abstractmethod
    def get_dispersion(self) -> float:
        """φ, in Var[y | f] = rate + φ·rate²."""

    @abstractmethod
    def compute_survival(self, count: Array, rate: Array) -> Array:
        """P(y > count | rate). It rises from 0 to 1 with the rate. The arguments broadcast."""

    @abstractmethod
    def invert_survival(self, count: Array, probability: Array) -> Array:
        """The rate at which `compute_survival` is `probability`."""

    def find_invalid(self, y: Array) -> tuple[int, str] | None:
        if not (invalid := (y < 0) | (y > MAX_COUNT) | (y > np.floor(y))).any():
            return None
        return int(invalid.argmax()), (
            f'likelihood "{self.name}" needs counts: whole numbers from 0 to {MAX_COUNT:g}. '
            'Correct the value, or train with likelihood "gaussian".'
        )

    def to_latent(self, y: Array) -> Array:
        return np.log(self.add_pseudo_counts(y, 0.5))

    def add_pseudo_counts(self, y: Array, weight: float) -> Array:
        return y + weight

    def predict_distribution(
        self, mean: Array, variance: Array, noise: Array | float
    ) -> CountDistribution:
        return CountDistribution(self, mean, variance)

    def compute_moments(self, mean: Any, variance: Any) -> tuple[Any, Any]:
        rate, rate_variance = self.link.compute_moments(mean, variance)
        return rate, rate + rate_variance + self.get_dispersion() * (rate_variance + rate**2)

    def compute_expectation(self, f: Array, noise: Array | float) -> Array:
        return self.link.inverse(f)

    def sample_observations(self, f: Array, noise: Array, rng: np.random.Generator) -> Array:
        rate = self.link.inverse(f)
        if dispersion := self.get_dispersion():
            rate = rate * rng.gamma(1 / dispersion, dispersion, f.shape)
        return np.asarray(rng.poisson(np.minimum(rate, MAX_COUNT)), np.float64)

    def to_state(self) -> dict[str, Any]:
        return {} if self.link.limit is None else {"transform_limit": self.link.limit}


def read_link(state: Mapping[str, Any]) -> Log:
    limit = state.get("transform_limit")
    if limit is not None and not 0 < float(limit) < np.inf:
        raise ValueError(f"transform_limit is {limit}, but must be positive")
    return Log(limit and float(limit))


@dataclass(frozen=True, eq=False)
class CountDistribution(PredictiveDistribution):
    """Of y, for f ~ N(f_mean, f_variance)."""

    likelihood: CountLikelihood
    f_mean: Array
    f_variance: Array

    def __getitem__(self, index: Any) -> CountDistribution:
        return CountDistribution(self.likelihood, self.f_mean[index], self.f_variance[index])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.likelihood.compute_moments(self.f_mean, self.f_variance)

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def variance(self) -> Array:
        return self._moments[1]

    @property
    def latent_variance(self) -> Array:
        return np.asarray(self.likelihood.link.compute_moments(self.f_mean, self.f_variance)[1])

    def compute_exceedance(self, threshold: Array | float) -> Array:
        count = np.broadcast_to(np.floor(threshold), self.f_mean.shape)
        clipped = np.clip(count, 0, MAX_COUNT)
        parts = map_chunks(
            lambda chunk: self[chunk]._integrate_survival(clipped[chunk]), len(count), _CHUNK_POINTS
        )
        return np.where(count < 0, 1.0, np.concatenate(parts))

    def _estimate_log_variance(self, count: Array) -> Array:
        """About the variance of log y given f, near `count`."""
        return 1 / (count + 1) + self.likelihood.get_dispersion()

    def _integrate_survival(self, count: Array) -> Array:
        """P(y > count) = P(f > t), where t has the distribution function P(y > count | f = t).

        Quadrature is over the narrower of f and t, in which the other's distribution function is
        smooth. Over f alone it would fail for large counts, where P(y > count | f) is a step.
        """
        likelihood, link = self.likelihood, self.likelihood.link
        (nodes, weights), result = get_hermite_rule(_NODE_COUNT), np.empty(len(count))
        mean, std = self.f_mean[:, None], np.sqrt(self.f_variance)[:, None]
        slope = np.maximum(count / (link.limit or np.inf), 1.0)
        is_narrow = self.f_variance <= slope**2 * self._estimate_log_variance(count)
        rates = link.inverse(mean[is_narrow] + std[is_narrow] * nodes)
        result[is_narrow] = likelihood.compute_survival(count[is_narrow, None], rates) @ weights
        if not is_narrow.all():
            counts, position = np.unique(count[~is_narrow], return_inverse=True)
            rates = likelihood.invert_survival(counts[:, None], special.ndtr(nodes))
            t = link.forward(np.maximum(rates, TINY))[position]
            result[~is_narrow] = special.ndtr((mean[~is_narrow] - t) / std[~is_narrow]) @ weights
        return np.minimum(result, 1.0)

    def compute_quantile(self, score: float) -> Array:
        """The least count with P(y > count) ≤ Φ(−score), by exponential and then binary search."""
        link, tail = self.likelihood.link, special.ndtr(-score)
        count_variance = np.log1p(self._estimate_log_variance(link.inverse(self.f_mean)))
        estimate = link.inverse(self.f_mean + score * np.sqrt(self.f_variance + count_variance))
        trial = np.floor(np.minimum(estimate, MAX_COUNT - 1))
        step, active = np.ceil(0.1 * np.sqrt(trial + 1)), np.arange(len(trial))
        # The quantile is above `low`, and at most `high`.
        low, high = np.full(len(trial), -1.0), np.full(len(trial), MAX_COUNT)
        while len(active):
            is_below = self[active].compute_exceedance(trial) > tail
            low[active[is_below]], high[active[~is_below]] = trial[is_below], trial[~is_below]
            half_width = np.floor((high[active] - low[active]) / 2)
            trial += np.where(is_below, 1, -1) * np.minimum(step, half_width)
            active, trial, step = (array[half_width > 0] for array in (active, trial, 3 * step))
        return high

    def compute_nll(self, y: Array) -> Array:
        """By Gauss–Hermite quadrature about the mode of p(y | f)·N(f), with f = mean + std·u."""
        likelihood, std = self.likelihood, np.sqrt(self.f_variance + 1e-30)
        knee = math.log(likelihood.link.limit or np.inf)

        def compute_log_rate(u: Array) -> tuple[Array, Array]:
            """The log rate, and its derivative in u."""
            excess = np.maximum((f := self.f_mean + std * u) - knee, 0.0)
            return np.minimum(f, knee) + np.log1p(excess), std / (1 + excess)

        distance = likelihood.link.forward(y + 0.5) - self.f_mean
        u = distance * std / (std**2 + self._estimate_log_variance(y))
        for _ in range(_MAX_NEWTON_STEPS):
            log_rate, slope = compute_log_rate(u)
            gradient, curvature, _ = likelihood.differentiate_latent(y, log_rate)
            precision = 1 + curvature * slope**2
            # A step that changes the log rate by at most 1 cannot overshoot.
            step = np.clip((gradient * slope - u) / precision, -1 / slope, 1 / slope)
            u = u + step
            if np.max(step**2 * precision, initial=0.0) < _NEWTON_TOLERANCE**2:
                break
        nodes, weights = (array[:, None] for array in get_hermite_rule())
        u = u + nodes / np.sqrt(precision)
        terms = likelihood.compute_log_probability(y, compute_log_rate(u)[0])
        terms += (nodes**2 - u**2) / 2 + np.log(weights)
        return np.asarray(np.log(precision) / 2 - special.logsumexp(terms, axis=0))

    def compute_crps(self, y: Array) -> Array:
        """Σ P(y′ ≤ k)² over k < y, plus Σ P(y′ > k)² over k ≥ y."""
        low, high = self.compute_quantile(-_CRPS_SCORE), self.compute_quantile(_CRPS_SCORE)
        split = np.clip(y, low, high + 1)
        below = self._sum_squared_errors(low, split - 1, 1.0)
        return np.abs(y - split) + below + self._sum_squared_errors(split, high, 0.0)

    def _sum_squared_errors(self, first: Array, last: Array, expected: float) -> Array:
        """Σ (P(y > k) − expected)² for k = first, …, last: exact if there are few terms.

        Otherwise the terms are interpolated linearly between geometrically spaced knots.
        """
        knots = np.rint(np.geomspace(first + 1, np.maximum(first, last) + 1, _CRPS_KNOTS)) - 1
        knots = np.minimum(np.maximum(knots, first + np.arange(_CRPS_KNOTS)[:, None]), last)
        total, previous_knot, previous_term = np.zeros(len(first)), first - 1, np.zeros(len(first))
        for knot in knots:
            if len(active := np.flatnonzero(knot > previous_knot)):
                term = (self[active].compute_exceedance(knot[active]) - expected) ** 2
                width = knot[active] - previous_knot[active]
                total[active] += term + (width - 1) * (term + previous_term[active]) / 2
                previous_knot[active], previous_term[active] = knot[active], term
        return total
