"""Statistics of weighted samples of one output, and draws of their errors.

A vector of statistics holds the mean, the variance, P(y > threshold), and then the quantiles.
"""

from dataclasses import dataclass

import numpy as np

from gpserve.analysis.propagation.input_sample import SCRAMBLE_COUNT, InputSample
from gpserve.gp.arrays import Array

MEAN, VARIANCE, EXCEEDANCE, QUANTILES = 0, 1, 2, slice(3, None)


def _compute_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Of each row of `values` (s, n), shape (s, len(levels))."""
    if not len(levels):
        return np.empty((len(values), 0))
    return np.quantile(values, levels, axis=1, weights=weights, method="inverted_cdf").T


@dataclass(frozen=True, eq=False)
class OutputStatistics:
    levels: Array
    """Of the quantiles."""
    threshold: float
    """Infinite if none was requested."""

    def _compute_statistics(self, values: Array, weights: Array, is_nominal: Array) -> Array:
        # Unweighted Sobol points integrate a smooth function far more precisely.
        nominal = values[is_nominal > 0]
        exceedance = np.average(values > self.threshold, weights=weights)
        quantiles = _compute_quantiles(values[None], weights, self.levels)[0]
        return np.array([nominal.mean(), nominal.var(), exceedance, *quantiles])

    def estimate_statistics(self, values: Array, sample: InputSample) -> tuple[Array, Array]:
        """From the outputs (N,) at `sample`: the statistics, and their standard errors."""
        arrays = values, sample.weights, sample.is_nominal
        by_scramble = [
            self._compute_statistics(*(array[i::SCRAMBLE_COUNT] for array in arrays))
            for i in range(SCRAMBLE_COUNT)
        ]
        standard_errors = np.std(by_scramble, axis=0, ddof=1) / SCRAMBLE_COUNT**0.5
        return self._compute_statistics(*arrays), standard_errors

    def compute_importance(
        self, values: Array, std: Array, weights: Array, estimate: Array
    ) -> Array:
        """How likely each output is to cross the threshold or an estimated quantile; sums to 1.

        The tails are polynomial, so that a confident model still selects the nearest outputs.
        """
        contours = np.append(estimate[QUANTILES], self.threshold)
        # The distance between neighbouring outputs is the finest resolution that a sample has.
        std = std + np.ptp(values) / len(values) + 1e-150
        total = np.zeros(len(values))
        for contour in contours[np.isfinite(contours)]:
            score = np.minimum(np.abs(values - contour) / std, 1e30)
            importance = weights / (1 + score**2) ** 2
            total += importance / importance.sum()
        return total / total.sum() if total.any() else weights / weights.sum()

    def compute_errors(
        self, nominal: Array, selected: Array, weights: Array, estimate: Array
    ) -> Array:
        """The statistics of s paths minus those of the mean, shape (s, len(estimate)).

        `nominal` and `selected` have the mean's outputs in row 0, and a path's in each other row.
        The first is at an unweighted sample, and the second at a subsample with `weights`, which
        estimate probabilities. Sampling errors that a path shares with the mean cancel.
        """
        mean = selected[0]
        # The levels at which the subsample has the quantiles of the whole sample.
        nearest = mean[np.abs(mean - estimate[QUANTILES, None]).argmin(axis=1), None]
        levels = (np.sign(nearest - mean) + 1) @ weights / (2 * weights.sum())
        statistics = np.column_stack(
            [
                nominal.mean(axis=1),
                nominal.var(axis=1),
                (selected > self.threshold) @ weights,
                _compute_quantiles(selected, weights, np.clip(levels, 0, 1)),
            ]
        )
        return np.asarray(statistics[1:] - statistics[0])
