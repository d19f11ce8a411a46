"""The probability that a run's target lies within bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gpserve.analysis.bayesopt.acquisition import MarginalAcquisition
from gpserve.analysis.bayesopt.improvement import MAX_SCORE
from gpserve.gp.arrays import TINY, Array
from gpserve.gp.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class LatentFeasibility(MarginalAcquisition):
    """P(lower ≤ f ≤ upper): a continuous target is constrained without its noise."""

    lower: float
    upper: float

    def compute_value(self, moments: Array) -> Array:
        mean, variance, _ = moments[:, 0]
        bounds = np.array([[self.lower], [self.upper]])
        a, b = np.clip((bounds - mean) / np.sqrt(variance), -MAX_SCORE, MAX_SCORE)
        # Φ(b) − Φ(a) = Φ(−a) − Φ(−b), and the form in the lower tail does not cancel.
        a, b = np.where(a + b > 0, (-b, -a), (a, b))
        log_a, log_b = special.log_ndtr([a, b])
        return np.asarray(log_b + np.log(np.maximum(-np.expm1(log_a - log_b), TINY)))


@dataclass(frozen=True, eq=False)
class DiscreteFeasibility(MarginalAcquisition):
    """P(lower ≤ y ≤ upper), for a class or a count y."""

    likelihood: Likelihood
    lower: float
    upper: float

    def compute_value(self, moments: Array) -> Array:
        distribution = self.likelihood.predict_distribution(moments[0, 0], moments[1, 0], 0.0)
        probability = distribution.compute_exceedance(max(np.ceil(self.lower) - 1, -1.0))
        if np.isfinite(self.upper):
            probability = probability - distribution.compute_exceedance(self.upper)
        return np.log(np.clip(probability, TINY, 1))
