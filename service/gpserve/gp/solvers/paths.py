"""Whole functions drawn from the prior, for Matheron's rule to turn into posterior draws.

A posterior draw is mean(x) + f(x) − b(x)ᵀ(f(X) + ε), where f and ε are drawn from the prior and
b(x) are the weights with which the solver predicts x from the training inputs X.
"""

import math

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.prior import GPPrior
from gpserve.gp.threads import map_chunks

FOURIER_FEATURE_COUNT = 2048


class PriorPaths:
    """`count` functions, each a random combination of the same random features."""

    def __init__(self, prior: GPPrior, data: AggregatedData, seed: int, count: int) -> None:
        self._prior, self._data, self._seed = prior, data, seed
        self._features = prior.kernel.sample_features(
            np.random.default_rng([seed, 0]), FOURIER_FEATURE_COUNT
        )
        weights = np.random.default_rng([seed, 1]).standard_normal(
            (count, 2 * FOURIER_FEATURE_COUNT)
        )
        self._weights = weights / math.sqrt(FOURIER_FEATURE_COUNT)

    def __call__(self, X: Array) -> Array:
        """f(X), shape (count, q)."""

        def evaluate_chunk(rows: slice) -> Array:
            return self._weights @ self._features(X[rows]).view(np.float64).T

        return np.hstack(map_chunks(evaluate_chunk, len(X), 32))

    def sample_observations(self, index: Indices) -> Array:
        """f + ε at the training inputs `index`, shape (count, len(index))."""
        values = self(self._data.X[index])
        std = np.sqrt(self._prior.compute_noise(self._data.noise_scale[index]))
        for i, row in enumerate(values):
            noise = np.random.default_rng([self._seed, 2, i]).standard_normal(index.max() + 1)
            row += std * noise[index]
        return values
