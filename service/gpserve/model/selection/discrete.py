"""The kernel of a target of classes or counts, under a likelihood that is already decided."""

from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.kernels import Kernel
from gpserve.gp.likelihoods.counts import CountDistribution, CountLikelihood
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.likelihoods.transforms import Log
from gpserve.gp.parameters import KernelCandidate
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.fit import create_solver
from gpserve.gp.training.laplace_fit import fit_laplace
from gpserve.model.rows import sample_rows
from gpserve.model.selection import structures
from gpserve.model.selection.time_series import describe_seasons
from gpserve.model.target_fit import TargetData, TargetFit
from gpserve.model.time_series.backtest import list_kernel_periods
from gpserve.model.time_series.series import TimeSeries, is_time_declared
from gpserve.model.time_series.structure import MIN_TIME_COUNT, select_time_candidate
from gpserve.schemas.kernels import KernelType
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, is_automatic
from gpserve.specification.kernels import KernelBuilder
from gpserve.specification.likelihoods import MIN_DISCRETE_ROWS, build_dispersion_spec

_FAMILIES: tuple[KernelType, ...] = ("matern52", "matern32", "matern12")
# Of the log lengthscales about their common value. It is below that of regression, because a
# class or a count is less informative about each feature. Chosen on the benchmark `likelihoods`.
_LOG_LENGTHSCALE_VARIANCE = 0.3
# Structures are compared on this many inputs, and scored on at most this many rows.
_STRUCTURE_INPUTS, _MAX_SCORED_ROWS = 700, 3000
# In nats: what a structure or a limit has to gain over the default one.
_CHOICE_PENALTY = 3.0
# The candidates for the limit of the log link, as multiples of the largest count, default first.
_LIMIT_RATIOS = 2.0 ** np.arange(3, -5, -1)


def select_scored_rows(fitted: TargetFit) -> Indices:
    posterior = fitted.result.posterior
    rows = sample_rows(len(posterior.dataset.y), posterior.max_loo_rows or _MAX_SCORED_ROWS)
    return rows[posterior.find_predictable_rows(rows)]


def _supports_comparison(y: Array) -> bool:
    return len(y) >= MIN_DISCRETE_ROWS and bool(np.ptp(y))


def _tighten_lengthscale_prior(candidate: KernelCandidate) -> KernelCandidate:
    parameters = tuple(
        replace(spec, prior=spec.prior._replace(variance=_LOG_LENGTHSCALE_VARIANCE))
        if spec.role == "lengthscale" and spec.prior and spec.prior.common_variance
        else spec
        for spec in candidate.parameters
    )
    return replace(candidate, parameters=parameters)


def _list_structures(data: TargetData, config: FitConfig) -> list[tuple[KernelCandidate, ...]]:
    """Groups of candidates, the default first. The marginal likelihood chooses within a group."""
    builder, feature_count = KernelBuilder(data.features, data.X), len(data.features)
    groups = [tuple(structures.build_interaction_term(builder, family) for family in _FAMILIES)]
    if feature_count > 2:
        groups.append((replace(builder.build_candidate("matern52"), name="unshrunk matern52"),))
    if config.mean != "linear" and np.any(config.category_counts == 0):
        groups.append((structures.build_linear_candidate(builder),))
    solver = create_solver(config, len(data.unique_rows[1]))
    if 1 < feature_count <= structures.MAX_ADDITIVE_FEATURES and solver.supports_global_terms:
        groups.append((structures.build_additive_candidate(builder),))
    return [tuple(map(_tighten_lengthscale_prior, group)) for group in groups]


def _select_time_candidate(
    data: TargetData, likelihood: DiscreteLikelihood, config: FitConfig, options: TrainOptions
) -> KernelCandidate | None:
    """The trend and the seasons that a Gaussian model finds in the rough latent values."""
    if data.time_column is None or len(data.unique_rows[1]) < MIN_TIME_COUNT:
        return None
    z = likelihood.to_latent(data.y)
    if (
        is_time_declared(data, options)
        or TimeSeries.from_data(replace(data, y=z)).candidate_periods
    ):
        return select_time_candidate(data, z, config)
    return None


def _list_periods(data: TargetData, kernel: Kernel) -> list[float]:
    return [] if data.time_column is None else list_kernel_periods(kernel, data.time_column)


@dataclass(frozen=True, eq=False)
class _LaplaceFitter:
    data: TargetData
    likelihood: DiscreteLikelihood
    options: TrainOptions
    config: FitConfig

    def fit_candidates(self, group: tuple[KernelCandidate, ...], progress: Progress) -> TargetFit:
        data, config = self.data, replace(self.config, candidates=group)
        dispersion = build_dispersion_spec(self.options)
        result, likelihood = fit_laplace(
            data.X, data.y, self.likelihood, config, progress, data.unique_rows, dispersion
        )
        return TargetFit(result, likelihood)

    def fit_automatic_kernel(self, progress: Progress) -> TargetFit:
        data, groups = self.data, _list_structures(self.data, self.config)
        if not _supports_comparison(data.y):
            return self.fit_candidates(groups[0][:1], progress)
        time_candidate = _select_time_candidate(data, self.likelihood, self.config, self.options)
        if time_candidate is None:
            fitted = self._fit_best_group(groups, progress)
        elif not is_time_declared(data, self.options):
            fitted = self._fit_best_group([*groups, (time_candidate,)], progress)
        elif len(data.features) > 1 and not _list_periods(data, time_candidate.kernel):
            fitted = self._fit_best_group([(time_candidate,), *groups], progress)
        else:
            # Leaving one row out rewards interpolation, and would understate a season's gain.
            fitted = self.fit_candidates((time_candidate,), progress)
        return replace(fitted, notes=tuple(describe_seasons(data, fitted)))

    def _fit_best_group(
        self, groups: list[tuple[KernelCandidate, ...]], progress: Progress
    ) -> TargetFit:
        """By the leave-one-out NLL on a subset, plus a nat for each hyperparameter."""
        in_subset, trial_fitter = self.data.unique_rows[0] < _STRUCTURE_INPUTS, self
        if needs_final_fit := not in_subset.all():
            config = replace(self.config, solver="auto")
            trial_fitter = replace(self, data=self.data.select_rows(in_subset), config=config)
        trials, losses, step = [], [], 1 / (len(groups) + needs_final_fit)
        for index, group in enumerate(groups):
            trial_progress = scale_progress(progress, index * step, (index + 1) * step)
            trials.append(trial := trial_fitter.fit_candidates(group, trial_progress))
            rows = select_scored_rows(trial)
            nll = trial.predict_loo(rows).compute_nll(trial_fitter.data.y[rows]).sum()
            losses.append(nll + trial.result.effective_dof + _CHOICE_PENALTY * (index > 0))
        best = int(np.argmin(losses))
        fitted = trials.pop(best)
        if needs_final_fit:
            fitted = self.fit_candidates(groups[best], scale_progress(progress, 1 - step, 1))
        scores = tuple(score for trial in (*trials, fitted) for score in trial.result.scores)
        return replace(fitted, result=replace(fitted.result, scores=scores))


def _select_link_limit(fitted: TargetFit, y: Array) -> Log:
    """The rate above which predictions grow linearly in f, so that a wide f has a moderate mean.

    The probability of the observed counts hardly penalises a mean that is far too large, so the
    criterion adds the Gaussian log loss of the mean.
    """
    links = [Log(float(ratio * max(y.max(), 1.0))) for ratio in _LIMIT_RATIOS]
    if not _supports_comparison(y):
        return links[0]
    rows = select_scored_rows(fitted)
    loo = fitted.predict_loo(rows)
    assert isinstance(loo, CountDistribution)
    losses = _CHOICE_PENALTY * np.minimum(np.arange(len(links)), 1.0)
    for index, link in enumerate(links):
        limited = replace(loo, likelihood=replace(loo.likelihood, link=link))
        losses[index] += limited.compute_nll(y[rows]).sum()
        losses[index] += len(rows) * np.log(np.linalg.norm(y[rows] - limited.mean) + TINY)
    return links[int(np.argmin(losses))]


def fit_discrete_target(
    data: TargetData, likelihood: DiscreteLikelihood, options: TrainOptions, progress: Progress
) -> TargetFit:
    """With the kernel that `options` name, or else with the structure that predicts best."""
    config = build_fit_config(options, data.features, data.X, likelihood.to_latent(data.y))
    fitter = _LaplaceFitter(data, likelihood, options, config)
    if is_automatic(options):
        fitted = fitter.fit_automatic_kernel(progress)
    else:
        fitted = fitter.fit_candidates(config.candidates, progress)
    is_fixed = all(spec.fixed for spec in config.candidates[0].parameters)
    if not isinstance(fitted.likelihood, CountLikelihood) or options.transform_limit or is_fixed:
        return fitted
    link = _select_link_limit(fitted, data.y)
    return replace(fitted, likelihood=replace(fitted.likelihood, link=link))


def refit_discrete_target(
    data: TargetData, likelihood: DiscreteLikelihood, fixed: TrainOptions, progress: Progress
) -> TargetFit:
    """With the parameters of `likelihood`, and the kernel of the options `fixed`."""
    options = fixed.model_copy(update={"dispersion": likelihood.to_state().get("dispersion")})
    return fit_discrete_target(data, likelihood, options, progress)
