"""Forecasts of the last rows from rolling origins, by a model that was learned before them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.kernels import Kernel
from gpserve.gp.kernels.combinations import list_periods
from gpserve.model.rows import sample_rows
from gpserve.model.target_fit import TargetData
from gpserve.model.time_series.periods import compute_sampling_interval
from gpserve.model.time_series.series import TimeSeries
from gpserve.model.time_series.structure import approximate_crps
from gpserve.schemas.summary import Backtest

# The origins cover about this fraction of the span.
_HELD_OUT_FRACTION = 1 / 4
_MIN_TRAINING_TIMES = 6
# Over all origins. The RMSE of this many independent errors has a standard error of 5%.
_MAX_SCORED_ROWS = 200
_CONFIDENCE_LEVEL = 0.95

# (the rows before an origin, later inputs, their known noise) to the forecast at those inputs.
Forecaster = Callable[[TargetData, Array, Array | None], PredictiveDistribution]


class BacktestResult(NamedTuple):
    summary: Backtest
    crps: float


def list_kernel_periods(kernel: Kernel, time_column: int) -> list[float]:
    return [period for column, period in list_periods(kernel) if column == time_column]


@dataclass(frozen=True, eq=False)
class BacktestPlan:
    series: TimeSeries
    periods: Sequence[float]
    """Those of the seasonal-naive forecasts, shortest first."""
    horizon: float
    origins: Array
    """Ascending. Each forecasts the rows after it, up to the next one."""

    @classmethod
    def from_series(cls, series: TimeSeries, model_periods: Sequence[float]) -> Self | None:
        """None if the series is too short."""
        times = series.distinct_times
        if len(times) <= _MIN_TRAINING_TIMES:
            return None
        periods = sorted({*model_periods, *(period.length for period in series.calendar_periods)})
        interval = compute_sampling_interval(times)
        periods = [length for length in periods if length >= 2 * interval]
        horizon = series.select_horizon(periods)
        count = max(1, round(_HELD_OUT_FRACTION * np.ptp(times) / horizon))
        # The offset keeps an origin off the sampling grid, where rounding would decide its rows.
        origins = times[-1] + interval / 4 - horizon * np.arange(count, 0, -1)
        origins = origins[origins >= times[_MIN_TRAINING_TIMES - 1]]
        return cls(series, periods, horizon, origins) if len(origins) else None

    @cached_property
    def training_series(self) -> TimeSeries:
        """The rows that hyperparameters may be learned on."""
        return self.series.select_rows(self.series.times <= self.origins[0])

    @cached_property
    def _folds(self) -> list[tuple[float, TimeSeries, Indices]]:
        """Each origin that has rows to forecast, the series up to it, and those rows."""
        times, input_index = self.series.times, self.series.data.unique_rows[0]
        held_out = np.flatnonzero(times > self.origins[0])
        held_out = held_out[np.argsort(input_index[held_out], kind="stable")]
        held_out = held_out[sample_rows(len(held_out), _MAX_SCORED_ROWS)]
        fold = np.searchsorted(self.origins, times[held_out]) - 1
        return [
            (origin, self.series.select_rows(times <= origin), held_out[fold == k])
            for k, origin in enumerate(self.origins)
            if k in fold
        ]

    def _list_naive_lags(self) -> list[float]:
        """Each period, also in whole multiples of the shorter ones: 364 days keep the weekday."""
        pairs = ((a, b) for k, a in enumerate(self.periods) for b in self.periods[: k + 1])
        return sorted({b * round(a / b) for a, b in pairs})

    @cached_property
    def _naive_rmse(self) -> float:
        """The least over the last value and the seasonal-naive forecasts, of the same series."""
        series, errors = self.series, []
        labels = series.data.X[:, list(series.series_columns)]
        # Any two series are further apart than any two times.
        group = np.unique(labels, return_inverse=True, axis=0)[1] if labels.size else 0.0
        offset = group * 4 * np.ptp(series.times) - series.distinct_times[0] + 0 * series.times
        for origin, past, rows in self._folds:
            positions = (series.times + offset)[series.times <= origin]
            times = series.times[rows]
            sources = [np.full(len(rows), origin)]
            sources += [
                times - lag * np.ceil((times - origin) / lag) for lag in self._list_naive_lags()
            ]
            queries = (np.array(sources) + offset[rows])[..., None]
            nearest = KDTree(positions[:, None], balanced_tree=False).query(queries)[1]
            errors.append(past.data.y[nearest] - series.data.y[rows])
        return float(np.sqrt(np.mean(np.hstack(errors) ** 2, axis=1).min()))

    def score_forecasts(self, forecast: Forecaster) -> BacktestResult:
        data, scores = self.series.data, []
        for _, past, rows in self._folds:
            known_noise = None if data.known_noise is None else data.known_noise[rows]
            distribution, y = forecast(past.data, data.X[rows], known_noise), data.y[rows]
            lower, upper = distribution.compute_interval(_CONFIDENCE_LEVEL)
            is_covered = (lower <= y) & (y <= upper) | np.isclose(y, distribution.mean, 1e-12, 0)
            scores.append(
                [(y - distribution.mean) ** 2, is_covered, approximate_crps(distribution, y)]
            )
        squared_error, coverage, crps = np.hstack(scores).mean(axis=1)
        summary = Backtest(
            horizon=self.horizon,
            rmse=squared_error**0.5,
            coverage=coverage,
            naive_rmse=self._naive_rmse,
            origins=len(self._folds),
            rows=sum(len(rows) for _, _, rows in self._folds),
        )
        return BacktestResult(summary, float(crps))
