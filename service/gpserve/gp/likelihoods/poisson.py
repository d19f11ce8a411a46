"""Counts whose variance equals their mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods.counts import CountLikelihood, read_link
from gpserve.gp.likelihoods.discrete import LatentDerivatives
from gpserve.gp.likelihoods.transforms import Log


class Poisson(CountLikelihood):
    """log p(y | f) = y·f − exp f − log y!."""

    name = "poisson"

    def get_dispersion(self) -> float:
        return 0.0

    def compute_log_probability(self, y: Array, f: Array) -> Array:
        # Relative to the maximum at f = log y, so that large counts do not round away the rest.
        reference = np.maximum(y, 1.0)
        excess = np.minimum(f - np.log(reference), 300.0)
        constant = y * np.log(reference) - reference - special.gammaln(y + 1)
        return np.asarray(y * excess - reference * np.expm1(excess) + constant)

    def differentiate_latent(self, y: Array, f: Array) -> LatentDerivatives:
        rate = Log().inverse(f)
        return LatentDerivatives(y - rate, rate, rate)

    def compute_survival(self, count: Array, rate: Array) -> Array:
        return special.gammainc(count + 1, rate)

    def invert_survival(self, count: Array, probability: Array) -> Array:
        return special.gammaincinv(count + 1, probability)


def from_state(state: Mapping[str, Any]) -> Poisson:
    return Poisson(link=read_link(state))
