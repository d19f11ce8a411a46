"""A fit's backtest: its hyperparameters are learned again, on rows before the first origin."""

from dataclasses import replace

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.parameters import SHORT_START, start_from_values
from gpserve.gp.progress import ignore_progress
from gpserve.gp.solvers import MAX_EXACT_INPUTS, Posterior, select_solver
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.fit import build_parameter_spaces
from gpserve.gp.training.laplace_fit import condition_on_rows
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.model.time_series.backtest import (
    BacktestPlan,
    BacktestResult,
    Forecaster,
    list_kernel_periods,
)
from gpserve.model.time_series.series import TimeSeries, is_time_declared
from gpserve.model.time_series.structure import Structure
from gpserve.schemas.kernels import Combination, KernelSpec, Term
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, is_automatic
from gpserve.specification.kernels import describe_kernel

# More neighbours change the result less than its sampling error, at many times the cost.
_MAX_NEIGHBOURS = 150
# An undeclared feature without time structure is seldom time, so its backtest uses a subset.
_MAX_UNDECLARED_INPUTS = 300


def _build_gaussian_forecaster(learned: TargetFit, final: Posterior) -> Forecaster:
    """With the hyperparameters of `learned`, and the solver and its settings of `final`."""
    prior, noise = learned.result.posterior.prior, learned.result.posterior.noise

    def predict_future(
        past: TargetData, X: Array, known_noise: Array | None
    ) -> PredictiveDistribution:
        noise_scale = noise.surface(past.X) if noise.surface else past.known_noise
        z = learned.likelihood.to_latent(past.y)
        dataset = Dataset.from_rows(past.X, z, noise_scale, past.unique_rows)
        # A large exact factor is affordable once, but not at every origin.
        input_count = len(dataset.aggregated)
        name = final.solver_name if input_count <= MAX_EXACT_INPUTS else "auto"
        state = {"neighbours": _MAX_NEIGHBOURS, "seasonal_neighbours": 1, **final.to_state()}
        posterior = select_solver(name, input_count).from_state(prior, dataset, state, {})
        moments = posterior.limit_neighbours(_MAX_NEIGHBOURS).predict_moments(X)
        scale = noise(X) if known_noise is None else known_noise
        return learned.likelihood.predict_distribution(*moments, prior.noise_variance * scale)

    return predict_future


def build_laplace_forecaster(
    learned: TargetFit, final: Posterior, options: TrainOptions
) -> Forecaster:
    """As `_build_gaussian_forecaster`, for classes and counts."""
    likelihood, template = learned.likelihood, replace(final, prior=learned.result.posterior.prior)
    assert isinstance(likelihood, DiscreteLikelihood)

    def predict_future(
        past: TargetData, X: Array, known_noise: Array | None
    ) -> PredictiveDistribution:
        posterior, _ = condition_on_rows(
            template, likelihood, past.X, past.y, options.neighbours, options.seed
        )
        return likelihood.predict_distribution(*posterior.predict_moments(X), 0.0)

    return predict_future


def _run_backtest(
    plan: BacktestPlan, subset: TimeSeries, config: FitConfig, fitted: TargetFit
) -> BacktestResult:
    """Learn `config` on `subset`, with the likelihood, the mean and the noise type of `fitted`."""
    final = fitted.result.posterior
    config = replace(
        config,
        mean=final.prior.mean.kind,
        heteroskedastic=final.noise.surface is not None,
        solver="auto",
    )
    learned = fit_target(subset.data, fitted.likelihood, config, ignore_progress)
    return plan.score_forecasts(_build_gaussian_forecaster(learned, final))


def backtest_structure(
    plan: BacktestPlan, structure: Structure, fitted: TargetFit
) -> BacktestResult:
    unfitted = Structure.from_periods(
        plan.training_series,
        structure.likelihood,
        structure.base_config,
        structure.periods,
        structure.trend_family,
    )
    return _run_backtest(plan, unfitted.series, unfitted.build_config(), fitted)


def _remove_values(spec: KernelSpec) -> KernelSpec:
    """The same form of kernel, with all its hyperparameters to be learned."""
    if isinstance(spec, Combination):
        return spec.model_copy(update={"of": [*map(_remove_values, spec.of)]})
    assert isinstance(spec, Term)
    if spec.type == "curvature":
        return spec  # It is 0 on the training rows, so no data determines it.
    return spec.model_copy(update=dict.fromkeys(("variance", "lengthscale", "alpha", "offset")))


def _restrict_to_short_start(config: FitConfig, X: Array, z: Array) -> FitConfig:
    """With one feature this start finds the optimum, at a third of the cost of all three."""
    space = build_parameter_spaces(config, X, z)[0]
    *specs, noise = start_from_values(space.specs, space.build_start(SHORT_START, len(z)))
    candidate = replace(space.candidate, parameters=tuple(specs))
    return replace(config, candidates=(candidate,), noise=noise)


def backtest_kernel(plan: BacktestPlan, options: TrainOptions, fitted: TargetFit) -> BacktestResult:
    """Of a Gaussian fit by another strategy."""
    subset = plan.training_series.select_subset()
    data = subset.data
    if is_unspecified := options.kernel in ("auto", "stationary") and not options.search:
        names = [feature.name for feature in data.features]
        kernel = _remove_values(describe_kernel(fitted.result.posterior.prior.kernel, names))
        options = options.model_copy(update={"kernel": kernel})
    z = fitted.likelihood.to_latent(data.y)
    config = build_fit_config(options, data.features, data.X, z)
    if is_unspecified and len(data.features) == 1:
        config = _restrict_to_short_start(config, data.X, z)
    return _run_backtest(plan, subset, config, fitted)


def attach_backtest(fitted: TargetFit, backtest: BacktestResult | None) -> TargetFit:
    fields = {"backtest": backtest.summary} if backtest else {}
    return replace(fitted, summary_fields={**fitted.summary_fields, **fields})


def plan_backtest(
    data: TargetData, options: TrainOptions, fitted: TargetFit
) -> BacktestPlan | None:
    """For a fit without time structure. With a named kernel, a number has to be named in `time`."""
    is_declared = is_time_declared(data, options)
    if data.time_column is None or not (is_declared or is_automatic(options)):
        return None
    periods = list_kernel_periods(fitted.result.posterior.prior.kernel, data.time_column)
    series = TimeSeries.from_data(data).remove_rows(fitted.outliers)
    if not is_declared:
        series = series.select_rows(series.data.unique_rows[0] < _MAX_UNDECLARED_INPUTS)
    return BacktestPlan.from_series(series, periods)
