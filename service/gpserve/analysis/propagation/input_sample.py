"""Weighted samples of the inputs that resolve rare events."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from gpserve.analysis.quasi_random import sample_sobol
from gpserve.gp.arrays import Array, Indices

SCRAMBLE_COUNT = 8
# The normal scores of the wide half have the standard deviation 1 + min(1, this/√k). A wider
# proposal would make the weights degenerate as the dimension k grows.
_WIDENING = 1.5
# Capping inclusion probabilities at 1 frees points for the rest, in this many rounds.
_CAPPING_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class InputSample:
    """N points of the unit cube. Point i is in scramble i mod 8, so every prefix is a sample too.

    Half of the points have the inputs' own distribution p, and half a wider one, g. With weights
    2p/(p + g), none is above 2, so the wide half can at most double an estimator's variance.
    """

    points: Array
    """Shape (N, k)."""
    weights: Array
    """Shape (N,), with mean 1."""
    is_nominal: Array
    """1 for the points that were drawn from p, and 0 for the others. Shape (N,)."""

    @classmethod
    def from_sobol(cls, count: int, k: int, rng: np.random.Generator) -> Self:
        """`count` is a power of 2."""
        size, std = count // (2 * SCRAMBLE_COUNT), 1 + min(1.0, _WIDENING / k**0.5)
        U = np.stack([sample_sobol(size, k, rng) for _ in range(2 * SCRAMBLE_COUNT)], axis=1)
        scores = special.ndtri(np.maximum(U, 1e-12))
        scores[:, SCRAMBLE_COUNT:] *= std
        U[:, SCRAMBLE_COUNT:] = special.ndtr(scores[:, SCRAMBLE_COUNT:])
        log_ratio = np.vecdot(scores, scores).ravel() * (1 - std**-2) / 2 - k * np.log(std)
        weights = special.expit(-log_ratio)
        is_nominal = np.tile(np.repeat([1.0, 0.0], SCRAMBLE_COUNT), size)
        return cls(U.reshape(count, k), weights / weights.mean(), is_nominal)


def select_subsample(
    importance: Array, count: int, rng: np.random.Generator
) -> tuple[Indices, Array]:
    """About `count` indices, drawn in proportion to `importance`, and their probabilities."""
    probabilities = np.maximum(importance / importance.max(), 1e-200)
    for _ in range(_CAPPING_ROUNDS):
        if not (is_uncapped := probabilities < 1).any():
            break
        remaining = max(count - np.sum(~is_uncapped), 1)
        probabilities[is_uncapped] *= remaining / probabilities[is_uncapped].sum()
        np.minimum(probabilities, 1.0, out=probabilities)
    selected = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
    return selected, probabilities[selected]
