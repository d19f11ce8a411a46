"""Which selection strategy fits a target."""

from dataclasses import replace

from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.model.model import Model, Target
from gpserve.model.selection.counts import may_be_counts, try_count_model
from gpserve.model.selection.discrete import fit_discrete_target, refit_discrete_target
from gpserve.model.selection.fidelity import fit_fidelity_levels
from gpserve.model.selection.revision import detects_outliers
from gpserve.model.selection.scale_search import search_scales
from gpserve.model.selection.series_outliers import find_outliers_with_config
from gpserve.model.selection.tabular import select_tabular_model
from gpserve.model.selection.time_series import select_time_series
from gpserve.model.selection.trials import MIN_ROWS
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.model.time_series.relearning import (
    attach_backtest,
    backtest_kernel,
    build_laplace_forecaster,
    plan_backtest,
)
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, fix_hyperparameters
from gpserve.specification.likelihoods import build_requested_likelihood, resolve_likelihood

# The fraction of the progress that the Gaussian model takes, if a count model is tried after it.
_GAUSSIAN_PROGRESS = 0.4


def select_model(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Target | None
) -> TargetFit:
    """The best model that `options` allow. `previous` is a fit to most of the same rows."""
    if previous and not previous.likelihood.is_conjugate:
        previous = None  # Its hyperparameters have another scale than a Gaussian model's.
    if name := resolve_likelihood(options, data.y, data.classes):
        options = options.model_copy(update={"likelihood": name})
    likelihood = build_requested_likelihood(options)
    if isinstance(likelihood, DiscreteLikelihood):
        fitted = fit_discrete_target(data, likelihood, options, progress)
    else:
        tries_counts = name is None and may_be_counts(data)
        step = scale_progress(progress, 0.0, _GAUSSIAN_PROGRESS if tries_counts else 1.0)
        fitted = (
            fit_fidelity_levels(data, options, step)
            or select_time_series(data, options, step, previous)
            or select_tabular_model(data, options, step, previous)
        )
        if tries_counts:
            step = scale_progress(progress, _GAUSSIAN_PROGRESS, 1.0)
            fitted = try_count_model(data, options, step, fitted)
    return _add_missing_backtest(data, options, fitted)


def _add_missing_backtest(data: TargetData, options: TrainOptions, fitted: TargetFit) -> TargetFit:
    if "backtest" in fitted.summary_fields or not (plan := plan_backtest(data, options, fitted)):
        return fitted
    if fitted.likelihood.is_conjugate:
        return attach_backtest(fitted, backtest_kernel(plan, options, fitted))
    options = options.model_copy(update={"likelihood": fitted.likelihood.name, "solver": "auto"})
    likelihood, subset = build_requested_likelihood(options), plan.training_series.select_subset()
    assert isinstance(likelihood, DiscreteLikelihood)
    learned = fit_discrete_target(subset.data, likelihood, options, ignore_progress)
    forecaster = build_laplace_forecaster(learned, fitted.result.posterior, options)
    return attach_backtest(fitted, plan.score_forecasts(forecaster))


def refit_with_hyperparameters(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Model, index: int
) -> TargetFit:
    """Condition on `data` with every choice and hyperparameter of target `index` of `previous`."""
    fitted = _condition_on_rows(data, options, progress, previous, index)
    backtest = previous.description.targets[index].backtest
    return replace(fitted, summary_fields={**fitted.summary_fields, "backtest": backtest})


def _condition_on_rows(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Model, index: int
) -> TargetFit:
    target = previous.targets[index]
    fixed = fix_hyperparameters(options, target.posterior, previous.encoding.names)
    if isinstance(target.likelihood, DiscreteLikelihood):
        return refit_discrete_target(data, target.likelihood, fixed, progress)
    config = build_fit_config(fixed, data.features, data.X)
    if not detects_outliers(options) or len(data.y) < MIN_ROWS:
        return fit_target(data, target.likelihood, config, progress)
    if data.time_column is None:
        scales = search_scales(data, options, target.likelihood)
        outliers, noise_scale = scales.outliers, scales.noise_scale
    else:
        # The pilot kernel of a table has no seasons, which would hide the outliers of a series.
        outliers, noise_scale = find_outliers_with_config(
            data, target.likelihood, config, data.previous_outliers
        )
    fitted = fit_target(data, target.likelihood, config, progress, noise_scale=noise_scale)
    return replace(fitted, outliers=outliers)
