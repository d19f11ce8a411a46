"""From rows and a configuration to a posterior."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.kernels import Kernel, Spherical
from gpserve.gp.means import solve_least_squares
from gpserve.gp.noise import NoiseModel
from gpserve.gp.parameters import ParameterSpace
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.gp.solvers import MAX_EXACT_INPUTS, Posterior, Solver, select_solver
from gpserve.gp.solvers.base import Approximation
from gpserve.gp.solvers.exact import ExactSolver
from gpserve.gp.threads import limit_blas_threads
from gpserve.gp.training import model_selection, subset_learning
from gpserve.gp.training.config import CandidateScore, FitConfig, FitResult
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.grid_search import search_grid
from gpserve.gp.training.heteroskedastic import fit_heteroskedastic_noise
from gpserve.gp.training.newton import maximise_objective
from gpserve.gp.training.term_restarts import has_free_terms, restart_terms
from gpserve.gp.training.variance_calibration import calibrate_variance

# On smaller factors BLAS's threads gain little, and on a busy machine they cost tenfold.
_MIN_THREADED_CELLS = 1300**2
# A refit after a change of the noise scales converges to this multiple of the usual tolerance.
_REFIT_TOLERANCE = 10.0
# A smaller variance is indistinguishable from that of a constant.
_MIN_VARIANCE = 1e-180


def fit(
    X: Array,
    y: Array,
    config: FitConfig,
    progress: Progress = ignore_progress,
    noise_scale: Array | None = None,
    unique_rows: tuple[Indices, Indices] | None = None,
    previous: Posterior | None = None,
) -> FitResult:
    """Fit a GP with Gaussian noise to X (N, d) and y (N,), both finite.

    Row i has the noise variance `config.noise` × noise_scale[i]. `unique_rows` is
    `find_unique_rows(X)`, if known, and `previous` a fit to most of the same rows, to start from.
    """
    dataset = Dataset.from_rows(X, y, noise_scale, unique_rows or find_unique_rows(X, config.seed))
    noise = NoiseModel(1.0 if noise_scale is None else float(np.median(noise_scale)))
    spaces = build_parameter_spaces(config, X, y, noise.default_scale or 1.0)
    solver = create_solver(config, len(dataset.aggregated))
    if config.search:
        with _limit_threads(solver, dataset):
            estimate, grids, notes = search_grid(
                spaces, dataset.aggregated, config.search, progress
            )
            posterior, log_likelihood = solver.finalise_posterior(
                solver.build_posterior(estimate.prior, dataset)
            )
        name = estimate.space.candidate.name
        return FitResult(replace(posterior, noise=noise), log_likelihood, name, (), grids, notes)

    def learn_subset(step: Progress) -> FitResult:
        subset_config, subset_spaces, start = config, spaces, previous
        if config.global_candidate:
            candidate, start = config.global_candidate
            subset_config = replace(config, candidates=(candidate,), trusts_previous=True)
            subset_spaces = build_parameter_spaces(subset_config, X, y, noise.default_scale or 1.0)
        subset = dataset.select_first_inputs(MAX_EXACT_INPUTS)
        return _fit_dataset(ExactSolver(), subset_spaces, subset, noise, subset_config, start, step)

    learn_all = partial(_fit_dataset, solver, spaces, dataset, noise, config, previous)
    if subset_learning.is_applicable(config, *dataset.aggregated.X.shape):
        return subset_learning.fit_large_table(dataset, config, learn_all, learn_subset, progress)
    return learn_all(progress)


def _limit_threads(solver: Solver, dataset: Dataset) -> AbstractContextManager[None]:
    factor_cells = solver.count_matrix_cells(len(dataset.aggregated))[1]
    return nullcontext() if factor_cells > _MIN_THREADED_CELLS else limit_blas_threads()


def _fit_dataset(
    solver: Solver,
    spaces: Sequence[ParameterSpace],
    dataset: Dataset,
    noise: NoiseModel,
    config: FitConfig,
    previous: Posterior | None,
    progress: Progress,
) -> FitResult:
    """Select the kernel, learn its hyperparameters and then the noise, all with `solver`."""
    with _limit_threads(solver, dataset):
        ranking, posterior = _learn_hyperparameters(
            solver,
            spaces,
            dataset,
            previous,
            config.trusts_previous,
            scale_progress(progress, 0.0, 0.6),
        )
        estimate, posterior = ranking.best, replace(posterior, noise=noise)
        heteroskedastic = config.heteroskedastic is not False and fit_heteroskedastic_noise(
            estimate,
            posterior,
            partial(_refit_hyperparameters, solver),
            config.category_counts,
            is_required=bool(config.heteroskedastic),
            progress=scale_progress(progress, 0.6, 0.95),
        )
        estimate, posterior = heteroskedastic or (estimate, posterior)
        progress("validating", 0.95)
        posterior, log_likelihood = solver.finalise_posterior(posterior)
    name, scores = estimate.space.candidate.name, tuple(ranking.scores.values())
    if heteroskedastic:
        scores += (CandidateScore(name, len(dataset.aggregated), log_likelihood, True),)
    notes, dof = estimate.describe_active_bounds(), estimate.effective_dof
    space = estimate.space
    has_free_scale = space.is_scalable and not (space.has_user_start or space.has_user_bounds)
    return FitResult(posterior, log_likelihood, name, scores, (), notes, dof, has_free_scale)


def create_solver(config: FitConfig, input_count: int) -> Solver:
    solver = select_solver(config.solver, input_count)(config.neighbour_count)
    if not all(solver.supports_kernel(candidate.kernel) for candidate in config.candidates):
        raise InvalidInput(
            "The Vecchia solver predicts from nearest neighbours, and no neighbour search is "
            "valid for this kernel: it is linear, or a sum in which no stationary or periodic "
            'term reads all the features. Add such a term, use mean "linear" for a trend, or '
            'set solver to "exact".'
        )
    return solver


def build_parameter_spaces(
    config: FitConfig, X: Array, y: Array, default_noise_scale: float = 1.0
) -> list[ParameterSpace]:
    mean = config.build_mean(X, y)
    variance = float(np.mean((y - mean.value) ** 2))
    if mean.kind == "linear":
        columns = mean.build_columns(X, y)
        residual_variance = float(np.mean((solve_least_squares(columns) @ columns) ** 2))
        variance = max(residual_variance, 1e-16 * variance)
    noise = {"noise": replace(config.noise, unit=np.array([1 / default_noise_scale]))}
    if variance > _MIN_VARIANCE:
        return [ParameterSpace(candidate, noise, mean, variance) for candidate in config.candidates]
    # A constant target has no scale, and the likelihood would shrink the variance to 0.
    variance = mean.value**2 if mean.value**2 > _MIN_VARIANCE else 1.0
    return [ParameterSpace(config.candidates[0], noise, mean, variance, min_variance_fraction=1.0)]


def _build_stage(approximation: Approximation) -> model_selection.Stage:
    return model_selection.Stage(
        approximation.input_count, lambda kernel: ConjugateObjective(approximation.build(kernel))
    )


def _learn_hyperparameters(
    solver: Solver,
    spaces: Sequence[ParameterSpace],
    dataset: Dataset,
    previous: Posterior | None,
    trusts_previous: bool,
    progress: Progress,
) -> tuple[model_selection.Ranking, Posterior]:
    free_count = spaces[0].free_count
    stages = [*map(_build_stage, solver.list_approximations(dataset.aggregated, free_count))]
    warm_start = _build_warm_start(spaces, previous) if previous else None
    ranking = model_selection.select_kernel(spaces, stages, progress, warm_start, trusts_previous)
    if len(spaces) == 1 and has_free_terms(spaces[0]):
        objective = stages[-1].build_objective(ranking.best.prior.kernel)
        on_step = partial(progress, "trying other scales for each term", 1.0)
        best = restart_terms(objective, ranking.best, stages[-1].input_count, on_step)
        ranking = replace(ranking, estimates=(best,))
        del objective  # Its workspace would add to the peak memory.
    posterior = _build_calibrated_posterior(solver, ranking.best, dataset)
    spacing = model_selection.measure_unresolved_spacing(posterior) if free_count else None
    if spacing is None:
        return ranking, posterior
    del posterior  # Its factor would add to the peak memory.
    ranking = model_selection.restart_with_short_lengthscales(
        spaces, stages[-1], ranking, spacing, progress
    )
    return ranking, _build_calibrated_posterior(solver, ranking.best, dataset)


def _build_calibrated_posterior(solver: Solver, estimate: Estimate, dataset: Dataset) -> Posterior:
    return solver.build_posterior(calibrate_variance(estimate, len(dataset.y)), dataset)


def _refit_hyperparameters(
    solver: Solver, estimate: Estimate, dataset: Dataset
) -> tuple[Estimate, Posterior]:
    """A few Newton steps, after the noise scales have changed."""
    estimate = maximise_objective(
        ConjugateObjective(
            solver.build_marginal_likelihood(dataset.aggregated, estimate.prior.kernel)
        ),
        estimate,
        _REFIT_TOLERANCE,
        solver.refit_steps,
    )
    return estimate, _build_calibrated_posterior(solver, estimate, dataset)


def _build_warm_start(spaces: Sequence[ParameterSpace], previous: Posterior) -> Estimate | None:
    """The previous hyperparameters, in the candidate with the same form, if there is one."""

    def get_form(kernel: Kernel) -> tuple[type, str | None, int]:
        kernel = kernel.planar if isinstance(kernel, Spherical) else kernel
        return type(kernel), getattr(kernel, "family", None), len(kernel.parameters)

    kernel, noise_variance = previous.prior.kernel, previous.prior.noise_variance
    if previous.noise.surface:
        noise_variance *= float(np.median(previous.dataset.noise_scale))
    for space in spaces:
        if get_form(space.candidate.kernel) == get_form(kernel):
            values = np.append(kernel.parameters, noise_variance)
            return Estimate(space, space.clip_to_bounds(values))
    return None
