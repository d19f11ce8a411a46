"""Training rows, aggregated by unique input so that replicates add no cost."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpserve.gp.arrays import (
    INT64,
    UINT64,
    Array,
    Indices,
    compile_function,
    input_array,
    to_points,
)


@compile_function(input_array(2), UINT64)
def _hash_rows(X: Array, seed: Any) -> Any:
    """A hash of each row: its position within the data's range, then its exact bits."""
    low, high = X[0].copy(), X[0].copy()
    for row in X:
        for k in range(len(row)):
            low[k], high[k] = min(low[k], row[k]), max(high[k], row[k])
    multiplier, half_width = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    keys = np.empty(len(X), np.uint64)
    for i in range(len(X)):
        position_hash = bits_hash = seed
        for k in range(X.shape[1]):
            cell = 1000003.3 * (X[i, k] - low[k]) / (high[k] - low[k]) if high[k] > low[k] else 0.0
            position_hash = (position_hash + np.uint64(cell + 0.382) + multiplier) * multiplier
            position_hash = (position_hash ^ (position_hash >> half_width)) * multiplier
            bits_hash = (bits_hash + np.float64(X[i, k] + 0.0).view(np.uint64)) * multiplier
            bits_hash = (bits_hash ^ (bits_hash >> half_width)) * multiplier
        keys[i] = (position_hash >> half_width << half_width) | (bits_hash >> half_width)
    return keys


@compile_function(input_array(2), input_array(1, INT64))
def _assign_indices(X: Array, order: Indices) -> tuple[Indices, Indices]:
    input_index, first_rows, count = np.empty(len(X), np.int64), np.empty(len(X), np.int64), 0
    for i in order:
        same = count > 0
        for k in range(X.shape[1]):
            same = same and X[i, k] == X[first_rows[count - 1], k]
        if not same:
            first_rows[count] = i
            count += 1
        input_index[i] = count - 1
    return input_index, first_rows[:count]


def find_unique_rows(X: Array, seed: int = 0) -> tuple[Indices, Indices]:
    """The index of each row's unique input (N,), and the first row of each unique input (n,).

    Inputs come in a pseudo-random order that depends neither on the order of the rows nor on the
    units. So the first m inputs are a random subset, and the order is a Vecchia ordering.
    """
    X = np.ascontiguousarray(X)
    return _assign_indices(X, np.argsort(_hash_rows(X, np.uint64(seed))))


@dataclass(frozen=True, eq=False)
class AggregatedData:
    """Sufficient statistics of the rows at each unique input."""

    X: Array
    """Shape (n, d); the rest are (n,)."""
    y: Array
    """The precision-weighted mean of the input's rows."""
    noise_scale: Array
    """The noise scale of that mean."""
    counts: Array
    sum_squares: Array
    """Σ (y − mean)²/noise_scale over the input's rows."""
    log_determinant: Array
    """Σ log noise_scale over the input's rows, minus the log noise scale of their mean."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        pairs = ([getattr(self, f.name), getattr(other, f.name)] for f in fields(self))
        return type(self)(*map(np.concatenate, pairs))

    @cached_property
    def points(self) -> Array:
        return to_points(self.X)

    @cached_property
    def replicate_totals(self) -> tuple[float, float, float]:
        """The number of repeated rows, and the sums of `log_determinant` and `sum_squares`."""
        return (
            float(self.counts.sum() - len(self)),
            self.log_determinant.sum(),
            self.sum_squares.sum(),
        )

    def compute_replicate_terms(self, noise_variance: Any) -> tuple[float, Any, Any]:
        """What replicates add to the row count, to log |K| and to (y − m)ᵀ K⁻¹ (y − m).

        They turn the likelihood of the means into that of all rows. `noise_variance` is a
        positive number, or an array of them.
        """
        count, log_determinant, sum_squares = self.replicate_totals
        if not count:
            return 0.0, 0.0, 0.0
        return count, log_determinant + count * np.log(noise_variance), sum_squares / noise_variance


@dataclass(frozen=True, eq=False)
class Dataset:
    """N training rows, and their aggregation into n unique inputs."""

    y: Array
    noise_scale: Array
    input_index: Indices
    aggregated: AggregatedData

    @classmethod
    def from_rows(
        cls,
        X: Array,
        y: Array,
        noise_scale: Array | None = None,
        unique_rows: tuple[Indices, Indices] | None = None,
    ) -> Self:
        input_index, first_rows = unique_rows or find_unique_rows(X)
        return cls._aggregate_rows(
            X[first_rows], y, np.ones(len(y)) if noise_scale is None else noise_scale, input_index
        )

    @classmethod
    def _aggregate_rows(cls, X: Array, y: Array, noise_scale: Array, input_index: Indices) -> Self:
        def sum_by_input(values: Array | None) -> Array:
            return np.bincount(input_index, values, len(X)).astype(np.float64, copy=False)

        # A noiseless row gets a tiny scale: it dominates its input, and nothing divides by 0.
        noise_scale = np.maximum(noise_scale, 1e-40 * (noise_scale.max() or 1e-100))
        weight = 1 / noise_scale
        mean_scale = 1 / sum_by_input(weight)
        mean = sum_by_input(weight * y) * mean_scale
        mean += sum_by_input(weight * (y - mean[input_index])) * mean_scale
        counts = sum_by_input(None)
        sum_squares = sum_by_input(weight * (y - mean[input_index]) ** 2)
        log_determinant = np.where(
            counts > 1, sum_by_input(np.log(noise_scale)) - np.log(mean_scale), 0.0
        )
        return cls(
            y,
            noise_scale,
            input_index,
            AggregatedData(X, mean, mean_scale, counts, sum_squares, log_determinant),
        )

    def with_noise_scale(self, noise_scale: Array) -> Self:
        """The same rows with another noise scale, shape (N,)."""
        return self._aggregate_rows(self.aggregated.X, self.y, noise_scale, self.input_index)

    def select_first_inputs(self, input_count: int) -> Self:
        """The rows of the first `input_count` unique inputs, which are a random subset."""
        rows = self.input_index < input_count
        by_row = self.y[rows], self.noise_scale[rows], self.input_index[rows]
        return type(self)(*by_row, self.aggregated[:input_count])

    def append_rows(self, X: Array, y: Array, noise_scale: Array) -> Self:
        """Each new row becomes a separate input, so that the existing factor stays valid."""
        new = self._aggregate_rows(X, y, noise_scale, np.arange(len(y)))
        return replace(
            self,
            y=np.concatenate([self.y, y]),
            noise_scale=np.concatenate([self.noise_scale, new.noise_scale]),
            input_index=np.concatenate([self.input_index, new.input_index + len(self.aggregated)]),
            aggregated=self.aggregated + new.aggregated,
        )
