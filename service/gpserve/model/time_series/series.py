"""A target's rows, seen as one or more series in time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices
from gpserve.model.target_fit import TargetData
from gpserve.model.time_series.periods import (
    Period,
    compute_sampling_interval,
    find_periods,
    list_calendar_periods,
)
from gpserve.schemas.training import TrainOptions
from gpserve.specification.kernels import count_categories

# Each series feature adds a lengthscale to every term of the kernel.
_MAX_SERIES_COLUMNS = 3
# A number identifies a series if each of its values has this many rows. A rounded measurement also
# has few values, but some of them are rare.
_MIN_ROWS_PER_SERIES = 10
# Hyperparameters are learned on this fraction of the inputs, within these limits.
_SUBSET_FRACTION, _MIN_SUBSET_SIZE, _MAX_SUBSET_SIZE = 1 / 3, 220, 700
# Periodograms and backtests use a random subset of a table that has more inputs than this.
_MAX_INPUTS = 2**17
# A forecast horizon is about this fraction of the span of the data.
_HORIZON_FRACTION = 1 / 16


def is_time_declared(data: TargetData, options: TrainOptions) -> bool:
    """Whether a feature is certainly time, and not merely the only numeric feature."""
    if data.time_column is None:
        return False
    return options.time is not None or data.features[data.time_column].type == "date"


def _compute_group_means(labels: Array, values: Array) -> tuple[Array, Indices]:
    """The mean value of each row's group (n,), and the size of each group."""
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return (np.bincount(group, values) / sizes)[group], sizes


def _find_series_columns(data: TargetData, time_column: int) -> tuple[int, ...]:
    """The categories and the numbers with few values whose groups differ most in y."""
    y, explained = data.y - data.y.mean(), dict[int, float]()
    order = np.argsort(data.X[:, time_column], kind="stable") if len(data.features) > 1 else None
    for column, feature in enumerate(data.features):
        if column != time_column:
            means, sizes = _compute_group_means(data.X[:, column], y)
            is_label = feature.type == "category" or sizes.min() >= _MIN_ROWS_PER_SERIES
            # A year or a batch number changes once for each value, and its groups never coexist.
            if is_label and np.count_nonzero(np.diff(data.X[order, column])) >= len(sizes) > 1:
                explained[column] = float(means @ means - (len(sizes) - 1) * y.var())
    best = sorted(explained, key=explained.__getitem__)[-_MAX_SERIES_COLUMNS:]
    # A position has a trend and seasons of its own, even if no position is visited twice.
    position = [k for k, feature in enumerate(data.features) if feature.coordinate]
    return tuple(sorted({*best, *position} - {time_column}))


@dataclass(frozen=True, eq=False)
class TimeSeries:
    data: TargetData
    time_column: int
    series_columns: tuple[int, ...]
    """The features that identify a series, such as a site."""
    rows: Indices
    """The indices of its rows among all rows of the target, ascending."""

    @classmethod
    def from_data(cls, data: TargetData) -> Self:
        assert data.time_column is not None
        series = cls(data, data.time_column, (), np.arange(len(data.y)))
        if len(data.unique_rows[1]) > _MAX_INPUTS:
            series = series.select_rows(data.unique_rows[0] < _MAX_INPUTS)
        return replace(series, series_columns=_find_series_columns(series.data, data.time_column))

    @property
    def times(self) -> Array:
        """Of the rows, shape (n,)."""
        return self.data.X[:, self.time_column]

    @cached_property
    def distinct_times(self) -> Array:
        return np.unique(self.times)

    @cached_property
    def category_counts(self) -> Indices:
        return count_categories(self.data.features)

    @cached_property
    def predictor_columns(self) -> list[int]:
        """The features that vary, apart from time and the series features."""
        varying = np.flatnonzero(np.ptp(self.data.X, axis=0)).tolist()
        return [k for k in varying if k != self.time_column and k not in self.series_columns]

    @cached_property
    def calendar_periods(self) -> list[Period]:
        is_date = self.data.features[self.time_column].type == "date"
        return list_calendar_periods(self.distinct_times) if is_date else []

    @cached_property
    def candidate_periods(self) -> list[Period]:
        """The calendar's, and those of what the other features leave unexplained."""
        X, residuals = self.data.X, self.data.y
        for column in self.series_columns:
            means, sizes = _compute_group_means(X[:, column], residuals)
            residuals = residuals - means * (sizes.mean() >= _MIN_ROWS_PER_SERIES)
        if numeric := [k for k in self.predictor_columns if not self.category_counts[k]]:
            standardised = (X[:, numeric] - X[:, numeric].mean(axis=0)) / X[:, numeric].std(axis=0)
            residuals = residuals - standardised @ np.linalg.lstsq(standardised, residuals)[0]
        return [*self.calendar_periods, *find_periods(self.times, residuals, self.calendar_periods)]

    def select_horizon(self, periods: list[float]) -> float:
        """A whole number of the longest period that is short enough, or else of steps."""
        ideal = _HORIZON_FRACTION * float(np.ptp(self.distinct_times))
        interval = compute_sampling_interval(self.distinct_times)
        unit = max((length for length in periods if length <= 2 * ideal), default=interval)
        return unit * max(1, round(ideal / unit))

    def select_rows(self, is_selected: NDArray[np.bool_]) -> Self:
        return replace(self, data=self.data.select_rows(is_selected), rows=self.rows[is_selected])

    def remove_rows(self, rows: Indices) -> Self:
        """`rows` are indices among all rows of the target."""
        return self.select_rows(~np.isin(self.rows, rows)) if len(rows) else self

    def select_subset(self) -> Self:
        """A few hundred inputs: random ones, each paired with a later one of the same series.

        The lags within pairs are log-uniform, from one step to the spacing of the subset. A plain
        random subset of a long series has no close pairs, and so no short-term correlation.
        """
        input_index, first_rows = self.data.unique_rows
        count = len(first_rows)
        size = int(np.clip(count * _SUBSET_FRACTION, _MIN_SUBSET_SIZE, _MAX_SUBSET_SIZE))
        if count <= size:
            return self
        order = np.lexsort(self.data.X[first_rows].T[[self.time_column, *self.series_columns]])
        positions = np.argsort(order)[:size]
        lags = np.rint((count / size) ** np.random.default_rng(0).random(size)).astype(np.int64)
        pairs = np.column_stack([positions, np.minimum(positions + lags, count - 1)]).ravel()
        distinct = pairs[np.sort(np.unique(pairs, return_index=True)[1])]
        return self.select_rows(np.isin(input_index, order[distinct[:size]]))
