"""Grid search, in which one eigendecomposition per lengthscale serves every variance and noise.

With the rows weighted so that all have the same noise, and their correlation matrix Q·diag(e)·Qᵀ,
K = Q·diag(variance·e + noise)·Qᵀ. Folds come from blocks of its inverse, so nothing is refitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import TINY, Array
from gpserve.gp.dataset import AggregatedData, Dataset
from gpserve.gp.kernels.tiles import compute_gram
from gpserve.gp.means import compute_whitening
from gpserve.gp.parameters import LONG_START, ParameterSpace, ParameterSpec, Role
from gpserve.gp.progress import Progress, check_cancelled
from gpserve.gp.solvers import MAX_EXACT_INPUTS
from gpserve.gp.solvers.cholesky import solve_fold_errors
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.solvers.folds import Folds
from gpserve.gp.threads import map_chunks
from gpserve.gp.training.config import GridScores, GridSearch
from gpserve.gp.training.estimate import Estimate

DEFAULT_AXIS_SIZE = 10
# Bounds the memory of the eigenvalues of the cells that are scored together.
_BATCH_CELLS = 2**20
_AXES: tuple[Role, ...] = ("lengthscale", "variance", "noise")


class _Spectrum:
    """The eigendecomposition of one kernel at one lengthscale."""

    def __init__(self, space: ParameterSpace, values: Array, data: AggregatedData) -> None:
        self._data, self._noise_std = data, np.sqrt(data.noise_scale)
        kernel = space.build_prior(np.where(space.is_variance, 1.0, values)).kernel
        scaled = compute_gram(kernel, data.points)[0] / self._noise_std / self._noise_std[:, None]
        self._eigenvalues, self._vectors = np.linalg.eigh(scaled)
        self._columns = (space.mean.build_columns(data.X, data.y) / self._noise_std) @ self._vectors

    def _shift_eigenvalues(self, variance: Array, noise: Array) -> Array:
        """Those of K, shape (cells, n); NaN in cells where it is singular to working precision."""
        eigenvalues = variance[:, None] * self._eigenvalues + noise[:, None]
        return np.where(eigenvalues[:, :1] > 1e-15 * eigenvalues[:, -1:], eigenvalues, np.nan)

    def compute_log_likelihood(self, variance: Array, noise: Array) -> Array:
        check_cancelled()
        eigenvalues, columns = self._shift_eigenvalues(variance, noise), self._columns
        q = len(columns) - 1
        products = (columns[:, None] * columns).reshape(-1, len(self._data))
        moments = np.nan_to_num((1 / eigenvalues) @ products.T).reshape(-1, q + 1, q + 1)
        quadratic_form, cross_terms = moments[:, -1, -1], moments[:, :-1, -1]
        if q == 1:
            quadratic_form -= cross_terms[:, 0] ** 2 / np.maximum(moments[:, 0, 0], TINY)
        elif q:
            inverse = np.linalg.pinv(moments[:, :-1, :-1], hermitian=True)
            quadratic_form -= np.vecdot(cross_terms, np.matvec(inverse, cross_terms))
        log_determinant = np.log(eigenvalues).sum(axis=1) + 2 * np.log(self._noise_std).sum()
        count, *terms = self._data.compute_replicate_terms(np.where(noise > 0, noise, np.nan))
        normaliser = (len(self._data) + count) * np.log(2 * np.pi)
        return np.asarray(-0.5 * (log_determinant + quadratic_form + sum(terms) + normaliser))

    def compute_cv_rmse(self, variance: Array, noise: Array, fold_count: int) -> Array:
        """Over the rows. Input i is in fold i mod `fold_count`."""
        data, n = self._data, len(self._data)
        fold_count = min(fold_count, n)
        # Folds of one size are solved as one stack; there are at most two sizes.
        stacks = [
            np.arange(first, last)[:, None] + fold_count * np.arange(size)
            for first, last, size in (
                (0, n % fold_count, n // fold_count + 1),
                (n % fold_count, fold_count, n // fold_count),
            )
        ]
        vectors = [self._vectors[stack] for stack in stacks]
        scores = np.full(len(variance), np.nan)
        for cell, eigenvalues in enumerate(self._shift_eigenvalues(variance, noise)):
            check_cancelled()
            if np.isnan(eigenvalues[0]):
                continue
            inverse_root = eigenvalues**-0.5
            whitened = self._columns * inverse_root
            basis = compute_whitening(whitened[:-1]) @ whitened[:-1]
            residual = whitened[-1] - (basis @ whitened[-1]) @ basis
            errors = np.empty(n)
            for stack, rows in zip(stacks, vectors, strict=True):
                root = rows * inverse_root
                solved = solve_fold_errors(root @ root.mT, basis @ root.mT, root @ residual)
                errors[stack] = solved[0]
            squares = data.counts * data.noise_scale * (errors**2 + data.sum_squares)
            scores[cell] = np.sqrt(squares.sum() / data.counts.sum())
        return scores


def _get_spec(space: ParameterSpace, role: Role) -> ParameterSpec:
    return next(spec for spec in space.specs if spec.role == role)


def _build_first_axes(space: ParameterSpace, search: GridSearch) -> tuple[dict[str, Array], bool]:
    """The axes of the first round, and whether its lengthscales are standardised."""
    unit = _get_spec(space, "lengthscale").unit
    standardised = search.standardised or (search.lengthscale is None and len(unit) > 1)
    ranges = {
        "lengthscale": np.array([0.03, 10]) * (len(unit) ** 0.5 if standardised else unit[0]),
        "variance": np.array([0.03, 30]) * space.target_variance,
        "noise": np.array([1e-6, 1]) * space.units[space.indices["noise"]],
    }
    # RMSE depends only on noise/variance, so one of the two axes is enough.
    with_variance = search.score == "likelihood" or (search.noise is None and not space.is_scalable)
    axes: dict[str, Array] = {}
    for role in _AXES:
        spec = _get_spec(space, role)
        if (given := getattr(search, role)) is not None:
            axes[role] = given
        elif not spec.fixed and (role != "variance" or with_variance):
            scale = unit if role == "lengthscale" and standardised else 1.0
            ends = np.clip(ranges[role], np.max(spec.lower / scale), np.min(spec.upper / scale))
            axes[role] = np.unique(np.geomspace(ends[0], ends[1], DEFAULT_AXIS_SIZE))
    return axes, standardised


def _refine_axis(axis: Array, best: float) -> Array:
    """As many values again, between the two neighbours of `best`."""
    values = np.unique(axis[axis > 0])
    if not best or len(values) < 2:
        return np.array([best])
    index = int(np.searchsorted(values, best))
    ends = values[max(index - 1, 0)], values[min(index + 1, len(values) - 1)]
    return np.unique(np.geomspace(*ends, len(axis)))


def _build_values(space: ParameterSpace, cell: dict[str, float], standardised: bool) -> Array:
    values = space.build_start(LONG_START, 1)
    for role in _AXES:
        if role in cell:
            scale = space.units if role == "lengthscale" and standardised else 1.0
            values = np.where(space.mask_roles(role), cell[role] * scale, values)
    return values


def _score_grid(
    spaces: Sequence[ParameterSpace],
    data: AggregatedData,
    search: GridSearch,
    axes: dict[str, Array],
    standardised: bool,
    progress: Progress,
) -> GridScores:
    start = _build_values(spaces[0], {}, standardised)
    variances = axes.get("variance", start[spaces[0].is_variance])
    noises = axes.get("noise", start[spaces[0].indices["noise"]])
    variance, noise = (grid.ravel() for grid in np.meshgrid(variances, noises, indexing="ij"))
    cells = [{"lengthscale": value} for value in axes.get("lengthscale", [])] or [{}]
    tasks = list(product(spaces, cells))

    def score_task(chunk: slice) -> Array:
        progress("searching the grid", chunk.start / len(tasks))
        space, cell = tasks[chunk.start]
        spectrum = _Spectrum(space, _build_values(space, cell, standardised), data)
        if search.score == "cv_rmse":
            return spectrum.compute_cv_rmse(variance, noise, search.fold_count)
        step = _BATCH_CELLS // len(data)
        batches = (slice(i, i + step) for i in range(0, len(noise), step))
        scores = [
            spectrum.compute_log_likelihood(variance[batch], noise[batch]) for batch in batches
        ]
        return np.concatenate(scores)

    scores = np.concatenate(map_chunks(score_task, len(tasks), 1))
    names = tuple(space.candidate.name for space in spaces)
    shape = (len(spaces), *map(len, axes.values()))
    return GridScores(names, axes, standardised, scores.reshape(shape))


def _fit_scale(estimate: Estimate, data: AggregatedData, fold_count: int) -> Estimate:
    """RMSE fixes only noise/variance: the common scale is the one that standardises the errors."""
    inputs = np.arange(len(data))
    dataset = Dataset(data.y, data.noise_scale, inputs, data)
    posterior = ExactPosterior.from_prior(estimate.prior, dataset)
    prior, folds = posterior.prior, Folds.from_count(len(data), fold_count)
    mean, latent = posterior.predict_k_fold(inputs, folds)
    squares = np.sum((data.y - mean) ** 2 / (latent + prior.compute_noise(data.noise_scale)))
    scale = (squares + data.compute_replicate_terms(prior.noise_variance)[2]) / data.counts.sum()
    space, values = estimate.space, estimate.values
    return replace(
        estimate, values=values * space.clip_scale(scale, values) ** space.scale_exponents
    )


def search_grid(
    spaces: Sequence[ParameterSpace], data: AggregatedData, search: GridSearch, progress: Progress
) -> tuple[Estimate, tuple[GridScores, ...], tuple[str, ...]]:
    """The best cell of any round, each round's scores, and notes."""
    notes = []
    if len(data) > MAX_EXACT_INPUTS:
        notes.append(
            f"The grid was scored on {MAX_EXACT_INPUTS:,} of {len(data):,} distinct inputs."
        )
        data = data[:MAX_EXACT_INPUTS]
    if search.score == "cv_rmse" and len(data) < 2:
        raise InvalidInput("Cross-validation needs at least two distinct inputs; X has one.")
    sign = 1 if search.score == "cv_rmse" else -1
    axes, standardised = _build_first_axes(spaces[0], search)
    grids, results = [], []
    for _ in range(search.round_count):
        grids.append(grid := _score_grid(spaces, data, search, axes, standardised, progress))
        if np.isnan(grid.scores).all():
            break
        loss = sign * grid.scores
        kernel, *indices = np.unravel_index(np.nanargmin(loss), loss.shape)
        cell = {role: float(axis[i]) for (role, axis), i in zip(axes.items(), indices, strict=True)}
        spaces = [spaces[int(kernel)]]
        results.append((np.nanmin(loss), _build_values(spaces[0], cell, standardised)))
        axes = {role: _refine_axis(axis, cell[role]) for role, axis in axes.items()}
    if not results:
        raise InvalidInput(
            "No cell of search.grid gives a covariance matrix that can be factorised. "
            "Add larger noise values or shorter lengthscales."
        )
    values = min(results, key=lambda result: result[0])[1]
    estimate = Estimate(replace(spaces[0], jitter_fraction=0.0), values)
    if search.score == "cv_rmse" and estimate.space.is_scalable:
        estimate = _fit_scale(estimate, data, search.fold_count)
    return estimate, tuple(grids), tuple(notes)
