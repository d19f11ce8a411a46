"""The strategy for a target with a time feature: time structure where it forecasts better."""

from dataclasses import replace
from itertools import chain

import numpy as np

from gpserve.formatting import format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers import select_solver
from gpserve.gp.threads import limit_blas_threads
from gpserve.model.held_out import select_loo_rows
from gpserve.model.model import Target
from gpserve.model.selection.outliers import allows_outliers, describe_outliers
from gpserve.model.selection.series_outliers import compute_noise_scale, find_series_outliers
from gpserve.model.selection.tabular import select_tabular_model
from gpserve.model.selection.target_scale import (
    describe_transform,
    get_transform_name,
    list_likelihoods,
)
from gpserve.model.selection.trials import MIN_ROWS
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.model.time_series.backtest import BacktestPlan, list_kernel_periods
from gpserve.model.time_series.relearning import (
    attach_backtest,
    backtest_kernel,
    backtest_structure,
)
from gpserve.model.time_series.series import TimeSeries, is_time_declared
from gpserve.model.time_series.structure import MIN_TIME_COUNT, Structure, select_structure
from gpserve.preprocessing.row_counters import is_time_name
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, is_automatic

# The largest ratios of the errors with time structure to those without: of forecasts where the only
# feature may not be time at all, and of leave-one-out predictions.
_MAX_FORECAST_RATIO, _MAX_LOO_RATIO = 0.9, 1.05
# The progress after the structure is selected, and after the final fit.
_STRUCTURE_PROGRESS, _FIT_PROGRESS = 0.3, 0.9


def _list_scales(y: Array, options: TrainOptions) -> list[Likelihood]:
    """The default, and multiplicative growth: the logarithm, or roots if the target has zeros."""
    default, *others = chain.from_iterable(list_likelihoods(options, y))
    names = ("log", "logit") if y.min() > 0 else ("sqrt", "cbrt")
    return [default, *(other for other in others if get_transform_name(other) in names)]


def _may_have_structure(series: TimeSeries, options: TrainOptions) -> bool:
    time_count = len(series.distinct_times)
    if time_count < MIN_TIME_COUNT or not np.ptp(series.data.y):
        return False
    is_named = is_time_name(series.data.features[0].name) and time_count == len(series.times)
    return is_time_declared(series.data, options) or is_named or bool(series.candidate_periods)


def describe_seasons(data: TargetData, fitted: TargetFit) -> list[str]:
    """A note, if the fitted kernel is periodic in the time feature."""
    kernel, column = fitted.result.posterior.prior.kernel, data.time_column
    if column is None or not (periods := list_kernel_periods(kernel, column)):
        return []
    feature = data.features[column]
    lengths = ", ".join(f"{length:.5g}" for length in sorted(periods))
    unit = " days" if feature.type == "date" else ""
    return [f"Found seasons in {format_value(feature.name)}, with periods of {lengths}{unit}."]


def _select_robust_structure(
    series: TimeSeries, y: Array, options: TrainOptions
) -> tuple[Structure | None, Indices]:
    """The structure and the outliers, which it is selected without. y (N,) is the whole target."""
    config = build_fit_config(options, series.data.features, series.data.X)
    likelihoods, outliers = _list_scales(y, options), np.arange(0)
    structure = select_structure(series, likelihoods, config)
    if structure and allows_outliers(options) and len(y) >= MIN_ROWS:
        outliers = find_series_outliers(series, structure)
    if len(outliers):
        structure = select_structure(series.remove_rows(outliers), likelihoods, config)
    return structure, outliers


def _fit_all_rows(
    data: TargetData,
    structure: Structure,
    outliers: Indices,
    options: TrainOptions,
    progress: Progress,
) -> TargetFit:
    # A few neighbours span too little time to determine a trend or a long season, so only a
    # solver that supports global terms improves on the hyperparameters of the subset.
    can_relearn = select_solver(options.solver, len(data.unique_rows[1])).supports_global_terms
    config, likelihood = structure.build_config(fixed=not can_relearn), structure.likelihood
    if not can_relearn:
        config = replace(config, heteroskedastic=bool(config.heteroskedastic))
    noise_scale = compute_noise_scale(data, structure, outliers)
    fitted = fit_target(
        data, likelihood, config, progress, structure.build_posterior(), noise_scale
    )
    notes = (
        describe_seasons(data, fitted)
        + describe_transform(options, likelihood)
        + describe_outliers(outliers)
    )
    return replace(fitted, outliers=outliers, notes=tuple(notes))


def _compute_loo_rmse(data: TargetData, fitted: TargetFit) -> float:
    rows = select_loo_rows(fitted.result.posterior)
    return float(np.sqrt(np.mean((fitted.predict_loo(rows).mean - data.y[rows]) ** 2)))


def select_time_series(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Target | None
) -> TargetFit | None:
    """The better of the fit with time structure and the tabular one; None without structure."""
    if data.time_column is None or not is_automatic(options):
        return None
    series = TimeSeries.from_data(data)
    if not _may_have_structure(series, options):
        return None
    progress("finding the trend and the seasons", 0.0)
    with limit_blas_threads():
        structure, outliers = _select_robust_structure(series, data.y, options)
    if structure is None:
        return None

    is_declared = is_time_declared(series.data, options)
    has_only_time = len(data.features) == 1 or (structure.periods and not series.predictor_columns)
    compares_tabular = not (is_declared and has_only_time)
    midpoint = (_STRUCTURE_PROGRESS + _FIT_PROGRESS) / 2 if compares_tabular else _FIT_PROGRESS
    fitted = _fit_all_rows(
        data, structure, outliers, options, scale_progress(progress, _STRUCTURE_PROGRESS, midpoint)
    )
    periods = list_kernel_periods(fitted.result.posterior.prior.kernel, series.time_column)
    plan = BacktestPlan.from_series(series.remove_rows(outliers), periods)
    backtest = backtest_structure(plan, structure, fitted) if plan else None
    if not compares_tabular:
        return attach_backtest(fitted, backtest)

    tabular = select_tabular_model(
        data, options, scale_progress(progress, midpoint, _FIT_PROGRESS), previous
    )
    if plan is None or backtest is None:
        return tabular
    tabular_backtest = backtest_kernel(plan, options, tabular)
    max_crps = tabular_backtest.crps * (1.0 if is_declared else _MAX_FORECAST_RATIO)
    max_loo_rmse = _MAX_LOO_RATIO * _compute_loo_rmse(data, tabular)
    if backtest.crps < max_crps and _compute_loo_rmse(data, fitted) < max_loo_rmse:
        return attach_backtest(fitted, backtest)
    return attach_backtest(tabular, tabular_backtest)
