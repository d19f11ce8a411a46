"""From classes or counts and a configuration to a posterior, by Laplace's approximation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpserve.gp.arrays import Array, Indices, compute_feature_scales
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.inference import blocks, laplace
from gpserve.gp.inference.laplace import (
    FINAL_TOLERANCE,
    TRAINING_TOLERANCE,
    DiscreteData,
    LaplaceObjective,
    Mode,
)
from gpserve.gp.kernels import Kernel
from gpserve.gp.likelihoods.bernoulli import Bernoulli
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.likelihoods.negative_binomial import (
    MAX_DISPERSION,
    MIN_DISPERSION,
    NegativeBinomial,
)
from gpserve.gp.means import MeanKind, solve_least_squares
from gpserve.gp.noise import NoiseModel
from gpserve.gp.parameters import KernelCandidate, NormalPrior, ParameterSpace, ParameterSpec
from gpserve.gp.prior import GPPrior
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.gp.solvers import Posterior, Solver, select_solver
from gpserve.gp.solvers.neighbours import build_kd_tree, find_neighbours
from gpserve.gp.threads import limit_blas_threads, map_chunks
from gpserve.gp.training import model_selection
from gpserve.gp.training.config import FitConfig, FitResult
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.fit import create_solver

# Each subset is this many times as large as the one before it. The smallest is larger than for
# regression, because a class carries less information than a measurement.
_SUBSET_RATIO, _MIN_SUBSET_SIZE = 3, 150
# Above this many inputs, an approximate solver learns on blocks.
_MAX_DENSE_INPUTS = blocks.BLOCK_SIZE * blocks.BLOCKS_PER_LEVEL
# n·b², which is proportional to the work of finding the mode in blocks of b inputs.
_MODE_WORK, _MIN_MODE_BLOCK_SIZE = 6e9, 128
# The mode is found again, at most this often, while the blocks move the mean by more than this.
_MAX_MEAN_PASSES, _MEAN_TOLERANCE = 6, 0.5
# The last Newton step of a block may be this long.
_BLOCK_TOLERANCE = 0.2
# The matrix cells of the blocks that are solved together.
_BATCH_CELLS = 2**20
# Log odds and log rates have a natural scale. Without this prior, classes that are perfectly
# separated would make the variance grow without limit.
_VARIANCE_PRIOR = NormalPrior(1.0, 4.0)
_DISPERSION_UNIT, _DISPERSION_PRIOR = 0.3, NormalPrior(1.0, 16.0)
# The least latent variance that the optimiser starts from.
_MIN_START_VARIANCE = 1e-6
# The sum over all rows: Jeffreys's prior for one probability or rate.
_PSEUDO_COUNT = 0.5
# Fine structure was missed if neighbours' residuals correlate by this many standard errors.
_RESIDUAL_THRESHOLD, _MAX_RESIDUAL_INPUTS = 4.0, 5000
# A class or a small count carries little information, so a prediction needs many neighbours.
_MAX_NEIGHBOURS, _MIN_NEIGHBOURS = 400, 60
# The sum of W over a point's neighbours, at which their mean of f has a standard error of 0.04.
_NEIGHBOUR_INFORMATION = 600.0


class LaplaceFit(NamedTuple):
    result: FitResult
    """Its posterior is that of f, on the pseudo-observations."""
    likelihood: DiscreteLikelihood
    """With its learned parameters."""


class _TableMode(NamedTuple):
    """The mode at all n inputs of a table."""

    f: Array
    residuals: Array
    prior: GPPrior
    """With the estimated mean."""
    likelihood: DiscreteLikelihood
    log_likelihood: float


def fit_laplace(
    X: Array,
    y: Array,
    likelihood: DiscreteLikelihood,
    config: FitConfig,
    progress: Progress = ignore_progress,
    unique_rows: tuple[Indices, Indices] | None = None,
    dispersion: ParameterSpec | None = None,
) -> LaplaceFit:
    """Fit a GP to X (N, d) and y (N,), both finite. `config.noise` does not apply.

    `unique_rows` is `find_unique_rows(X)`, if known. `dispersion` sets that parameter of the
    negative binomial, which is learned by default.
    """
    unique_rows = unique_rows or find_unique_rows(X, config.seed)
    data = DiscreteData.from_rows(X, y, unique_rows)
    problem = _LaplaceProblem(data, likelihood, config.mean, create_solver(config, len(data)))
    spaces = _build_parameter_spaces(config, X, y, likelihood, dispersion)
    with limit_blas_threads():
        ranking, mode = problem.learn_hyperparameters(spaces, scale_progress(progress, 0.0, 0.9))
        progress("validating", 0.9)
        estimate = ranking.best
        posterior = problem.build_posterior(X, y, unique_rows, mode)
    result = FitResult(
        posterior,
        mode.log_likelihood,
        estimate.space.candidate.name,
        tuple(ranking.scores.values()),
        notes=estimate.describe_active_bounds(),
        effective_dof=estimate.effective_dof,
    )
    return LaplaceFit(result, mode.likelihood)


def condition_on_rows(
    previous: Posterior,
    likelihood: DiscreteLikelihood,
    X: Array,
    y: Array,
    neighbour_count: int | None,
    seed: int,
) -> tuple[Posterior, float]:
    """The posterior given these rows alone, with the hyperparameters and the solver of `previous`.

    Also returns the approximate log marginal likelihood.
    """
    unique_rows = find_unique_rows(X, seed)
    data = DiscreteData.from_rows(X, y, unique_rows)
    solver = select_solver(previous.solver_name, len(data))(neighbour_count)
    problem = _LaplaceProblem(data, likelihood, previous.prior.mean.kind, solver)
    with limit_blas_threads():
        mode = problem.find_mode(previous.prior, likelihood)
        return problem.build_posterior(X, y, unique_rows, mode), mode.log_likelihood


def fit_classifier(X: Array, y: Array, category_counts: Indices, seed: int = 0) -> Posterior:
    """The posterior of the log odds of y = 1, with a Matérn 5/2 kernel. y (N,) is 0 or 1."""
    scales = compute_feature_scales(X, category_counts)
    candidate = KernelCandidate.from_family("matern52", scales, category_counts)
    config = FitConfig((candidate,), category_counts, seed=seed)
    return fit_laplace(X, y, Bernoulli(), config).result.posterior


def _regularise_targets(
    y: Array, row_count: float, likelihood: DiscreteLikelihood, mean_kind: MeanKind
) -> Array:
    """y, with pseudo-counts where the estimate of the mean could otherwise be infinite."""
    is_degenerate = np.ptp(y) == 0 and y[0] <= 1
    if mean_kind == "linear" or (mean_kind == "constant" and is_degenerate):
        return likelihood.add_pseudo_counts(y, _PSEUDO_COUNT / row_count)
    return y


def _set_variance_priors(candidate: KernelCandidate) -> KernelCandidate:
    parameters = tuple(
        replace(spec, prior=_VARIANCE_PRIOR)
        if spec.role == "variance" and spec.prior is None and spec.initial is None
        else spec
        for spec in candidate.parameters
    )
    return replace(candidate, parameters=parameters)


def _build_parameter_spaces(
    config: FitConfig,
    X: Array,
    y: Array,
    likelihood: DiscreteLikelihood,
    dispersion: ParameterSpec | None,
) -> list[ParameterSpace]:
    latent = likelihood.to_latent(y)
    mean = config.build_mean(X, latent)
    # Few positives or small counts understate the variance, by about the variance of one row.
    row_variance = 1 / max(float(y.mean()), 1.0)
    variance = max(float(np.mean((latent - mean.value) ** 2)), row_variance, _MIN_START_VARIANCE)
    parameters: Mapping[str, ParameterSpec] = {}
    if isinstance(likelihood, NegativeBinomial):
        spec = dispersion or ParameterSpec("dispersion")
        spec = replace(
            spec,
            unit=np.array([_DISPERSION_UNIT * min(variance, 1.0)]),
            lower=np.maximum(spec.lower, MIN_DISPERSION),
            upper=np.minimum(spec.upper, MAX_DISPERSION),
            prior=_DISPERSION_PRIOR if spec.initial is None else None,
        )
        parameters = {"dispersion": spec}
    return [
        ParameterSpace(_set_variance_priors(candidate), parameters, mean, variance)
        for candidate in config.candidates
    ]


@dataclass(frozen=True, eq=False)
class _LaplaceProblem:
    data: DiscreteData
    likelihood: DiscreteLikelihood
    mean_kind: MeanKind
    solver: Solver

    @property
    def is_dense(self) -> bool:
        """Whether all inputs form one block."""
        return self.solver.supports_global_terms or len(self.data) <= _MAX_DENSE_INPUTS

    def _select_inputs(self, inputs: Indices) -> DiscreteData:
        data = self.data[inputs]
        y = _regularise_targets(data.y, data.counts.sum(), self.likelihood, self.mean_kind)
        return replace(data, y=y)

    def _build_objective(self, indices: Indices) -> LaplaceObjective:
        """For blocks (B, b) of indices of the inputs."""
        return LaplaceObjective(self._select_inputs(indices.ravel()), len(indices), self.likelihood)

    def _build_subset_objective(self, size: int, kernel: Kernel | None) -> LaplaceObjective:
        return self._build_objective(np.arange(size)[None])

    @cached_property
    def _dense_objective(self) -> LaplaceObjective:
        return self._build_subset_objective(len(self.data), None)

    def _build_final_objective(self, kernel: Kernel) -> LaplaceObjective:
        if self.is_dense:
            return self._dense_objective
        indices = blocks.select_training_blocks(kernel.embed_inputs(self.data.X))
        return self._build_objective(indices)

    def _list_stages(self) -> list[model_selection.Stage]:
        stages = [model_selection.Stage(len(self.data), self._build_final_objective)]
        size = len(self.data) if self.is_dense else _MAX_DENSE_INPUTS
        while (size := size // _SUBSET_RATIO) >= _MIN_SUBSET_SIZE:
            stages.append(model_selection.Stage(size, partial(self._build_subset_objective, size)))
        return stages[::-1]

    def learn_hyperparameters(
        self, spaces: Sequence[ParameterSpace], progress: Progress
    ) -> tuple[model_selection.Ranking, _TableMode]:
        stages = self._list_stages()
        ranking = model_selection.select_kernel(spaces, stages, progress)
        mode = self._find_mode_for_estimate(ranking.best)
        spacing = spaces[0].free_count and self._measure_unresolved_spacing(ranking.best, mode)
        if not spacing:
            return ranking, mode
        ranking = model_selection.restart_with_short_lengthscales(
            spaces, stages[-1], ranking, spacing, progress
        )
        return ranking, self._find_mode_for_estimate(ranking.best)

    def _measure_unresolved_spacing(self, estimate: Estimate, mode: _TableMode) -> float | None:
        """The spacing of the inputs in lengthscales, if neighbours' residuals are correlated."""
        if len(self.data) < 2 or not estimate.prior.kernel.is_local:
            return None
        points = estimate.prior.kernel.embed_inputs(self.data.X)
        tested = points[:_MAX_RESIDUAL_INPUTS]
        nearest = find_neighbours(build_kd_tree(points), tested, 2)[:, 1]
        products = mode.residuals[: len(tested)] * mode.residuals[nearest]
        if products.sum() <= _RESIDUAL_THRESHOLD * np.linalg.norm(products):
            return None
        return float(np.median(np.linalg.norm(tested - points[nearest], axis=1)))

    def _find_mode_for_estimate(self, estimate: Estimate) -> _TableMode:
        return self.find_mode(
            *laplace.build_model(estimate.space, estimate.values, self.likelihood)
        )

    def find_mode(self, prior: GPPrior, likelihood: DiscreteLikelihood) -> _TableMode:
        if self.is_dense:
            mode = _find_stable_mode(self._dense_objective, prior, likelihood, FINAL_TOLERANCE)
            prior = replace(prior, mean=mode.mean)
            return _TableMode(mode.f, mode.residuals, prior, likelihood, mode.log_likelihood)
        subset = self._build_objective(np.arange(_MAX_DENSE_INPUTS).reshape(-1, blocks.BLOCK_SIZE))
        mean = _find_stable_mode(subset, prior, likelihood, TRAINING_TOLERANCE).mean
        data = self._select_inputs(np.arange(len(self.data)))
        size = max(_MIN_MODE_BLOCK_SIZE, int((_MODE_WORK / len(data)) ** 0.5))
        indices = blocks.partition_points(prior.kernel.embed_inputs(data.X), size)
        for _ in range(_MAX_MEAN_PASSES):
            result = _find_mode_in_blocks(data, indices, replace(prior, mean=mean), likelihood)
            if np.mean(np.abs(result.prior.mean(data.X) - mean(data.X))) < _MEAN_TOLERANCE:
                break
            mean = result.prior.mean
        return result

    def build_posterior(
        self, X: Array, y: Array, unique_rows: tuple[Indices, Indices], mode: _TableMode
    ) -> Posterior:
        """Without the solver's tuning, which would score pseudo-observations as data."""
        y = _regularise_targets(y, len(y), mode.likelihood, self.mean_kind)
        z, noise = laplace.compute_pseudo_observations(mode.likelihood, y, mode.f[unique_rows[0]])
        dataset = Dataset.from_rows(X, z, noise, unique_rows)
        count = int(_NEIGHBOUR_INFORMATION / np.mean(1 / dataset.aggregated.noise_scale))
        count = self.solver.neighbour_count or min(max(count, _MIN_NEIGHBOURS), _MAX_NEIGHBOURS)
        posterior = self.solver.from_state(mode.prior, dataset, {"neighbours": count}, {})
        return replace(posterior, noise=NoiseModel(0.0))


def _find_mode_in_blocks(
    data: DiscreteData, indices: Indices, prior: GPPrior, likelihood: DiscreteLikelihood
) -> _TableMode:
    """Each block (B, b) from its own rows and the given mean; then one Newton step of the mean.

    The mode is only the point about which the likelihood is expanded, so an error δ in it changes
    the posterior by O(δ²). Predictions use neighbours from any block.
    """

    def solve_batch(batch: slice) -> Mode:
        objective = LaplaceObjective(data[indices[batch].ravel()], len(indices[batch]), likelihood)
        return _find_stable_mode(objective, prior, likelihood, _BLOCK_TOLERANCE, is_mean_fixed=True)

    modes = map_chunks(solve_batch, len(indices), max(1, _BATCH_CELLS // indices.shape[1] ** 2))
    f, residuals = np.empty((2, len(data)))
    f[indices.ravel()] = np.concatenate([mode.f for mode in modes])
    residuals[indices.ravel()] = np.concatenate([mode.residuals for mode in modes])
    mean = prior.mean.apply_step(solve_least_squares(np.hstack([mode.whitened for mode in modes])))
    log_likelihood = sum(mode.log_likelihood for mode in modes) * len(data) / indices.size
    return _TableMode(f, residuals, replace(prior, mean=mean), likelihood, log_likelihood)


def _find_stable_mode(
    objective: LaplaceObjective,
    prior: GPPrior,
    likelihood: DiscreteLikelihood,
    tolerance: float,
    is_mean_fixed: bool = False,
) -> Mode:
    """With the jitter increased until K + D can be factorised."""
    while (mode := objective.find_mode(prior, likelihood, tolerance, is_mean_fixed)) is None:
        prior = prior.increase_jitter()
    return mode
