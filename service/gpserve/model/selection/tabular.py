"""The default model of an ordinary table: its transform, its outliers and its kernel's structure.

Every choice is made on a subset, by the criterion of `trials.compute_loss`. Only the best is
fitted to all rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.parameters import KernelCandidate
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.threads import limit_blas_threads
from gpserve.gp.training import subset_learning
from gpserve.gp.training.config import CandidateScore, FitConfig, GlobalCandidate
from gpserve.gp.training.fit import create_solver, fit
from gpserve.gp.training.pilot import PilotFit
from gpserve.model.model import Target
from gpserve.model.selection import structures
from gpserve.model.selection.outliers import describe_outliers
from gpserve.model.selection.scale_search import ScaleChoice, search_scales
from gpserve.model.selection.target_scale import describe_transform, get_transform_name
from gpserve.model.selection.trials import (
    MIN_ROWS,
    SCALE_INPUTS,
    Subset,
    compute_loss,
    select_subset,
)
from gpserve.model.selection.two_scales import try_two_scales
from gpserve.model.selection.untested_curvature import add_untested_curvature
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.schemas.summary import Comparison
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, is_automatic
from gpserve.specification.kernels import KernelBuilder
from gpserve.specification.likelihoods import build_requested_likelihood

# Structures are compared on a third of the inputs, within these bounds.
_MIN_STRUCTURE_INPUTS, _MAX_STRUCTURE_INPUTS = SCALE_INPUTS, 700
# In nats per feature after the first. Chosen on the benchmark `tables` and its development tables.
_INTERACTION_PENALTY = 2.0
# In nats per row: if the additive kernel gains this over the linear one, the search ends.
_DECISIVE_GAIN = 0.05
# The fraction of the progress that the comparisons take.
_SEARCH_PROGRESS = 0.4


@dataclass(frozen=True, eq=False)
class _Structure:
    """One kind of kernel, fitted to the subset."""

    name: str
    config: FitConfig
    """For all rows."""
    posterior: Posterior
    loss: float
    scores: tuple[CandidateScore, ...]


def _fit_structures(
    data: TargetData, subset: Subset, scales: ScaleChoice, config: FitConfig
) -> list[_Structure]:
    options, likelihood, feature_count = subset.options, scales.trial.likelihood, len(data.features)
    dataset = subset.build_dataset(likelihood)
    trial_config = replace(config, heteroskedastic=False, solver="auto")

    def fit_candidate(name: str, candidate: KernelCandidate, start: PilotFit | None) -> _Structure:
        pilot = PilotFit.from_config(
            dataset, replace(trial_config, candidates=(candidate,)), start, try_short_start=False
        )
        estimate, posterior = pilot.estimate, pilot.posterior
        loss = compute_loss(posterior, likelihood, subset.y, estimate.effective_dof)
        score = CandidateScore(candidate.name, len(dataset.aggregated), estimate.log_likelihood)
        return _Structure(name, replace(config, candidates=(candidate,)), posterior, loss, (score,))

    pilot_candidate = structures.build_pilot_config(options, data.features, data.X).candidates[0]
    fitted, penalty = [fit_candidate("linear", pilot_candidate, scales.trial.pilot)], 0.0
    if 1 < feature_count <= structures.MAX_ADDITIVE_FEATURES:
        # Leave-one-out is optimistic for a kernel whose one term selects features and interactions.
        # That matters less to a final fit with more rows than the subset has.
        penalty = _INTERACTION_PENALTY * (feature_count - 1) * len(subset.y) / len(data.y)
        linear = replace(fitted[0], loss=fitted[0].loss + penalty)
        candidate = structures.build_additive_candidate(KernelBuilder(data.features, data.X))
        fitted = [linear, additive := fit_candidate("additive", candidate, None)]
        if linear.loss - additive.loss > _DECISIVE_GAIN * len(subset.y):
            return fitted
    result = fit(subset.X, dataset.y, trial_config, noise_scale=subset.noise_scale)
    loss = compute_loss(result.posterior, likelihood, subset.y, result.effective_dof) + penalty
    return [_Structure("stationary", config, result.posterior, loss, result.scores), *fitted]


def _list_comparisons(
    scales: ScaleChoice, fitted: list[_Structure], row_count: int
) -> list[Comparison]:
    best_loss = min((structure.loss for structure in fitted), default=0.0)
    transforms = [
        Comparison(
            choice="transform",
            option=get_transform_name(trial.likelihood),
            loss=loss / len(trial.subset.y),
            chosen=trial is scales.trial,
        )
        for trial, loss in scales.losses.items()
        if np.isfinite(loss) and len(scales.losses) > 1
    ]
    return transforms + [
        Comparison(
            choice="structure",
            option=each.name,
            loss=each.loss / row_count,
            chosen=each.loss == best_loss,
        )
        for each in fitted
        if np.isfinite(each.loss)
    ]


def _get_warm_start(previous: Target | None, likelihood: Likelihood) -> Posterior | None:
    if previous is None:
        return None
    same_scale = get_transform_name(previous.likelihood) == get_transform_name(likelihood)
    return previous.posterior if same_scale else None


def _fit_best_structure(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Target | None
) -> TargetFit:
    input_index, first_rows = data.unique_rows
    size = int(np.clip(len(first_rows) // 3, _MIN_STRUCTURE_INPUTS, _MAX_STRUCTURE_INPUTS))
    with limit_blas_threads():
        progress("comparing scales", 0.0)
        scales = search_scales(data, options)
        likelihood = scales.trial.likelihood
        progress("comparing kernels", _SEARCH_PROGRESS / 2)
        rows = np.setdiff1d(select_subset(input_index, size), scales.outliers)
        config, fitted = build_fit_config(options, data.features, data.X), []
        is_exact = create_solver(config, len(first_rows)).supports_global_terms
        if is_exact or subset_learning.is_applicable(config, len(first_rows), data.X.shape[1]):
            fitted = _fit_structures(data, Subset.from_target(data, options, rows), scales, config)
    best = min(fitted, key=lambda structure: structure.loss, default=None)
    start: Posterior | None
    # The stationary kernels differ in fine detail, so they are compared again on more rows.
    start = _get_warm_start(previous, likelihood)
    if best and (best.name != "stationary" or len(first_rows) <= size):
        if is_exact:
            config, start = replace(best.config, trusts_previous=True), best.posterior
        elif best.name == "additive":
            candidate = GlobalCandidate(best.config.candidates[0], best.posterior)
            config = replace(config, global_candidate=candidate)
    final = fit_target(
        data,
        likelihood,
        config,
        scale_progress(progress, _SEARCH_PROGRESS, 1.0),
        start,
        scales.noise_scale,
    )
    if not is_exact and final.result.kernel in {each.name for each in config.candidates}:
        fitted = []  # The comparison did not decide the kernel.
    final_names = {score.kernel for score in final.result.scores}
    others = [s for each in fitted for s in each.scores if s.kernel not in final_names]
    return TargetFit(
        replace(final.result, scores=(*others, *final.result.scores)),
        likelihood,
        scales.outliers,
        {"selection": _list_comparisons(scales, fitted, len(rows)) or None},
        (*describe_transform(options, likelihood), *describe_outliers(scales.outliers)),
    )


def select_tabular_model(
    data: TargetData, options: TrainOptions, progress: Progress, previous: Target | None
) -> TargetFit:
    """The best model with Gaussian noise and no time structure. `previous` has Gaussian noise."""
    if is_automatic(options) and len(data.y) >= MIN_ROWS and np.ptp(data.y) > 0:
        fitted = try_two_scales(
            data, options, _fit_best_structure(data, options, progress, previous)
        )
    else:
        likelihood = build_requested_likelihood(options)
        config = build_fit_config(options, data.features, data.X, likelihood.to_latent(data.y))
        start = previous.posterior if previous else None
        fitted = fit_target(data, likelihood, config, progress, start)
    return add_untested_curvature(data, fitted) if is_automatic(options) else fitted
