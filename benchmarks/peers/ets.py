"""Exponential smoothing by statsmodels, with the form selected by AICc."""

import warnings
from itertools import product

import numpy as np

from benchmarks.data import Array
from benchmarks.peers.cache import load_or_compute
from benchmarks.scoring import compute_rmse
from benchmarks.series import Series

# Each initial seasonal state is a parameter, which makes estimating a long period infeasible.
_MAX_ESTIMATED_PERIOD = 24


def forecast_with_ets(history: Array, period: int, horizon: int) -> Array:
    """Fit {no, linear, damped} trend × {additive, multiplicative}, and forecast with the best."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    trends = (None, False), ("add", False), ("add", True)
    compositions = ("add", "mul") if history.min() > 0 else ("add",)
    initialisation = "estimated" if period <= _MAX_ESTIMATED_PERIOD else "heuristic"
    with warnings.catch_warnings(action="ignore"):
        fits = [
            ETSModel(
                history,
                error=composition,
                trend=trend,
                damped_trend=is_damped,
                seasonal=composition if period > 1 else None,
                seasonal_periods=period,
                initialization_method=initialisation,
            ).fit(disp=False)
            for (trend, is_damped), composition in product(trends, compositions)
        ]
        return np.asarray(min(fits, key=lambda fit: fit.aicc).forecast(horizon))


def load_peer_errors(name: str, series: Series, values: Array) -> dict[str, float]:
    """Return the RMSE of `ets` and of `naive`, pooled over the rolling origins."""
    origins = series.list_origins(len(values))

    def compute_errors() -> dict[str, float]:
        histories = [values[:origin] for origin in origins]
        forecasts = {
            "ets": [forecast_with_ets(y, series.period, series.horizon) for y in histories],
            "naive": [series.forecast_naive(y) for y in histories],
        }
        observed = values[origins[0] :]
        return {peer: compute_rmse(observed, np.hstack(parts)) for peer, parts in forecasts.items()}

    inputs = [values, np.array([*origins, series.period, series.naive_lag or 0])]
    return load_or_compute(f"series {name}", ["statsmodels"], inputs, compute_errors)
