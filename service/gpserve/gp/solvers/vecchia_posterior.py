"""Predictions of the Vecchia solver: each point from the inputs near it, whatever its batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices, to_points
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.means import compute_whitening
from gpserve.gp.progress import check_cancelled
from gpserve.gp.solvers.cells import CellGrid
from gpserve.gp.solvers.cholesky import factorise_covariance, factorise_with_jitter
from gpserve.gp.solvers.folds import Folds, NeighbourSearch
from gpserve.gp.solvers.neighbour_index import NeighbourIndex, SeasonalNeighbourIndex
from gpserve.gp.solvers.paths import PriorPaths
from gpserve.gp.solvers.posterior import Conditioning, Paths, Posterior, blend_local_scale
from gpserve.gp.threads import map_chunks

# Past this many distinct neighbours, joint draws come from random features, at linear cost.
_MAX_JOINT_INPUTS = 40_000
# How many inputs determine the covariance of a linear mean's coefficients.
_BASIS_INPUTS = 1000
# How many nearest inputs determine a point's local variance.
_LOCAL_INPUTS = 30
# Leaving a row out takes a factorisation here, so a summary scores only this many.
_MAX_LOO_ROWS = 500
# The columns of K in one chunk of a joint covariance, and in one batch of chunks.
_CHUNK_COLUMNS, _BATCH_COLUMNS = 32, 2048
_CELL_BATCH_POINTS = 1024


def compute_local_scale(innovations: Array, locality: Array | float) -> Array:
    """`Conditioning.local_scale`, from L⁻¹(y − m) (B, n) with the nearest inputs first.

    As in a Student-t process, it is their mean square, shrunk towards its expectation of 1.
    """
    mean_square = np.mean(innovations[:, :_LOCAL_INPUTS] ** 2, axis=1, keepdims=True)
    return np.asarray(1 + locality * (mean_square - 1), np.float64)


def _count_point_operations(neighbour_count: int) -> float:
    """The search for one set of neighbours, their covariance matrix and its factorisation."""
    return 5e5 + 60 * neighbour_count**2


class _LocalPredictors(NamedTuple):
    """The linear predictor bᵀy of each of q points."""

    neighbours: Indices
    """Shape (q, m)."""
    weights: Array
    """b, shape (q, m)."""
    mean: Array
    error_scale: Array
    """The factor on the error f(x) − bᵀy, shape (q,)."""


@dataclass(frozen=True, eq=False)
class VecchiaPosterior(Posterior):
    solver_name = "vecchia"
    neighbour_count: int
    """How many neighbours a point has if it is conditioned on its own."""
    known_index: NeighbourIndex | None = field(default=None, repr=False)
    locality: float = 0.0
    """From 0 to 1: how far a point's variance follows the roughness of its nearest inputs."""
    is_seasonal: bool = False
    """Whether the neighbours come from a `SeasonalNeighbourIndex`."""
    cells: CellGrid | None = None
    """If given, a new point may take the neighbours of its cell's centre, and not its own."""
    is_saturated: bool = False
    """Whether each increase of the neighbour count improved the held-out rows. It is not stored."""

    @property
    def gains_from_more_inputs(self) -> bool:
        return self.is_saturated

    @cached_property
    def index(self) -> NeighbourIndex:
        index_class = SeasonalNeighbourIndex if self.is_seasonal else NeighbourIndex
        return self.known_index or index_class(self.prior.kernel, self.dataset.aggregated.X)

    @property
    def tree(self) -> KDTree:
        return self.index.tree

    def with_neighbours(self, count: int) -> Self:
        return replace(self, neighbour_count=count, known_index=self.index.build_trees())

    def limit_neighbours(self, max_count: int) -> Self:
        if self.conditioning_size <= max_count:
            return self
        return self._without_cells.with_neighbours(min(max_count, self.neighbour_count))

    @cached_property
    def _without_cells(self) -> Self:
        return replace(self, cells=None, known_index=self.index.build_trees())

    def find_neighbours(self, X: Array, count: int) -> Indices:
        return self.index.find_neighbours(X, count)

    def _select_neighbours(self, X: Array) -> Indices:
        """The inputs (q, m) that each point is conditioned on, for at most `chunk_size` points."""
        if cells := self.cells:
            points = self.index.kernel.embed_inputs(X)
            if cells.find_members(self.index.main_tree, points).all():
                cell, centres = cells.find_cells(self.index.main_tree, points)
                return self.index.find_nearest_inputs(centres, cells.neighbour_count)[cell]
        return self.find_neighbours(X, self.neighbour_count)

    def predict_moments(self, X: Array, with_variance: bool = True) -> tuple[Array, Array]:
        """One factorisation serves all the points of a cell."""
        if (cells := self.cells) is None:
            return super().predict_moments(X, with_variance)
        points = self.index.kernel.embed_inputs(X)
        is_member = cells.find_members(self.index.main_tree, points)
        mean, variance = np.empty(len(X)), np.empty(len(X) * with_variance)

        def store_moments(rows: Indices, moments: tuple[Array, Array]) -> None:
            mean[rows], latent = moments
            variance[rows[: len(latent)]] = latent

        if len(rows := np.flatnonzero(~is_member)):
            store_moments(rows, self._without_cells.predict_moments(X[rows], with_variance))
        if not len(rows := np.flatnonzero(is_member)):
            return mean, variance
        cell, centres = cells.find_cells(self.index.main_tree, points[rows])
        members = np.split(rows[np.argsort(cell, kind="stable")], np.cumsum(np.bincount(cell))[:-1])

        def predict_cell(chunk: slice) -> None:
            neighbours = self.index.find_nearest_inputs(centres[chunk], cells.neighbour_count)
            conditioning, rows = self.factorise_neighbours(neighbours), members[chunk.start]
            for batch in np.array_split(rows, 1 + len(rows) // _CELL_BATCH_POINTS):
                check_cancelled()
                store_moments(batch, self.compute_moments(X[batch], conditioning, with_variance))

        map_chunks(predict_cell, len(centres), 1)
        return mean, variance

    def to_state(self) -> dict[str, float]:
        state = self.describe_solver() | {"neighbours": self.neighbour_count}
        if self.is_seasonal:
            state["seasonal_neighbours"] = 1
        if self.index.appended_count:
            # An approximate search depends on the trees, so a loaded model needs the same ones.
            state["appended_inputs"] = self.index.appended_count
        if self.cells:
            state["cell_neighbours"] = self.cells.neighbour_count
        if self.cells and self.cells.skips_surrounded:
            state["skips_surrounded"] = 1
        return state

    def describe_solver(self) -> dict[str, float]:
        return {
            "neighbours": self.conditioning_size,
            "variance_correction": self.variance_correction,
            "variance_locality": self.locality,
        }

    @property
    def max_loo_rows(self) -> int:
        return _MAX_LOO_ROWS

    @property
    def conditioning_size(self) -> int:
        return self.cells.neighbour_count if self.cells else self.neighbour_count

    @property
    def chunk_size(self) -> int:
        # The sets of one chunk must have one size, and a cell's is not that of a point's own.
        return 1 if self.cells else max(4, 2**19 // self.neighbour_count**2)

    def count_operations(self, with_variance: bool) -> float:
        return _count_point_operations(self.conditioning_size)

    def count_loo_operations(self) -> float:
        return _count_point_operations(self.neighbour_count)

    def get_conditioning(self, X: Array) -> Conditioning:
        return self.factorise_neighbours(self._select_neighbours(X))

    def factorise_neighbours(self, neighbours: Indices) -> Conditioning:
        """One set of inputs for each row of `neighbours` (q, m)."""
        data, prior = self.dataset.aggregated, self.prior
        inputs, noise_scale = data.X[neighbours], data.noise_scale[neighbours]
        points = np.ascontiguousarray(inputs.mT)
        factor = factorise_covariance(prior, points, noise_scale)
        if factor is None:
            # One by one, so that no point gets the jitter which another one needs.
            pairs = zip(points[:, None], noise_scale[:, None], strict=True)
            factor = np.concatenate([factorise_with_jitter(prior, *pair)[1] for pair in pairs])
        alpha = (data.y[neighbours] - prior.mean(inputs))[:, None]
        lapack.solve_in_place(factor, alpha, False)
        local_scale = compute_local_scale(alpha[:, 0], self.locality) if self.locality else None
        lapack.solve_in_place(factor, alpha, True)
        basis_alpha = None
        if prior.mean.is_uncertain:
            basis_alpha = lapack.solve_cholesky(factor, self.evaluate_whitened_basis(inputs))
        return Conditioning(points, factor, alpha[:, 0], basis_alpha, local_scale)

    @cached_property
    def _whitening_matrix(self) -> Array:
        """From a subset of the inputs, which overstates the variance of the coefficients."""
        data = self.dataset.aggregated[:_BASIS_INPUTS]
        factor = factorise_with_jitter(self.prior, data.points, data.noise_scale)[1]
        basis = self.prior.mean.evaluate_basis(data.X)
        return compute_whitening(lapack.solve_triangular(factor, basis[None])[0])

    def _compute_predictors(self, X: Array) -> _LocalPredictors:
        def compute_chunk(rows: slice) -> _LocalPredictors:
            neighbours = self._select_neighbours(X[rows])
            kernel, conditioning = self.prior.kernel, self.factorise_neighbours(neighbours)
            queries = conditioning.arrange_queries(X[rows])
            k = kernel.evaluate_matrix(queries, conditioning.points)
            weights = lapack.solve_cholesky(conditioning.factor, k)
            mean = np.vecdot(k[:, 0], conditioning.alpha) + self.prior.mean(X[rows])
            scale: Array = np.full((len(neighbours), 1), self.variance_correction)
            if conditioning.local_scale is not None:
                prior_variance = kernel.evaluate_diagonal(queries)
                variance = np.maximum(prior_variance - np.vecdot(k, weights), 0.0)
                scale *= blend_local_scale(conditioning.local_scale, variance, prior_variance)
            # A point with fewer neighbours than a cell repeats its last one, with the weight 0.
            padding = (0, 0), (0, self.conditioning_size - neighbours.shape[1])
            padded = np.pad(neighbours, padding, "edge"), np.pad(weights[:, 0], padding)
            return _LocalPredictors(*padded, mean, np.sqrt(scale[:, 0]))

        parts = zip(*map_chunks(compute_chunk, len(X), self.chunk_size), strict=True)
        return _LocalPredictors(*map(np.concatenate, parts))

    def _compute_covariance(self, X: Array) -> Array:
        """That of the errors f(x) − b(x)ᵀy, whose diagonal is each point's own variance."""
        neighbours, weights, _, error_scale = self._compute_predictors(X)
        used, position = np.unique(neighbours, return_inverse=True)
        data, q = self.dataset.aggregated, len(X)
        # Each error is a sparse combination of the used inputs and of the point itself.
        columns = np.column_stack([position.reshape(neighbours.shape), len(used) + np.arange(q)])
        values = np.column_stack([-weights, np.ones(q)]) * error_scale[:, None]
        starts = np.arange(q + 1) * columns.shape[1]
        errors = csr_array((values.ravel(), columns.ravel(), starts), (q, len(used) + q))
        errors_by_column, all_rows = errors.tocsc(), np.vstack([data.X[used], X])
        noise = np.append(self.prior.compute_noise(data.noise_scale[used]), np.zeros(q))
        points, covariance = to_points(all_rows), np.zeros((q, q))

        def multiply_band(offset: int, chunk: slice) -> Array:
            band = slice(offset + chunk.start, offset + chunk.stop)
            K = compute_cross_covariance(self.prior.kernel, points, to_points(all_rows[band]))[0]
            lapack.view_diagonal(K[None, band])[:] += noise[band]
            return np.asarray(errors @ K).T

        for start in range(0, len(all_rows), _BATCH_COLUMNS):
            end = min(len(all_rows), start + _BATCH_COLUMNS)
            bands = map_chunks(partial(multiply_band, start), end - start, _CHUNK_COLUMNS)
            covariance += errors_by_column[:, start:end] @ np.vstack(bands)
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.0))
        return covariance

    def sample_joint(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        if min(len(X) * self.conditioning_size, len(self.dataset.aggregated)) <= _MAX_JOINT_INPUTS:
            return super().sample_joint(X, count, rng)
        return self.sample_paths(int(rng.integers(2**53)), count)(X)

    def _sample_paths(self, seed: int, count: int) -> Paths:
        paths = PriorPaths(self.prior, self.dataset.aggregated, seed, count)

        def evaluate_batch(X: Array) -> Array:
            neighbours, weights, mean, error_scale = self._compute_predictors(X)
            used, position = np.unique(neighbours, return_inverse=True)
            position, observations = (
                position.reshape(weights.shape),
                paths.sample_observations(used),
            )
            predicted = [np.vecdot(draw[position], weights) for draw in observations]
            return np.asarray(mean + (paths(X) - predicted) * error_scale)

        size = max(1, 2**22 // (self.conditioning_size * max(1, count // 4)))
        return lambda X: np.hstack(
            [evaluate_batch(X[i : i + size]) for i in range(0, len(X), size)]
        )

    def predict_loo(self, inputs: Indices) -> tuple[Array, Array]:
        return self.predict_k_fold(inputs, Folds(np.arange(len(self.dataset.aggregated))))

    def predict_k_fold(self, inputs: Indices, folds: Folds) -> tuple[Array, Array]:
        """Each input from its nearest training inputs. The mean is not estimated again."""
        mean, variance = np.empty((2, len(inputs)))

        def predict_chunk(positions: Indices, search: NeighbourSearch, chunk: slice) -> None:
            at = positions[chunk]
            X, neighbours = self.dataset.aggregated.X[inputs[at]], search(inputs[at])
            if neighbours.size:
                conditioning = self.factorise_neighbours(neighbours)
                mean[at], variance[at] = self.compute_moments(X, conditioning)
            else:
                mean[at] = self.prior.mean(X)
                variance[at] = np.ravel(self.prior.kernel.evaluate_diagonal(to_points(X)))

        chunk_size = self._without_cells.chunk_size
        for positions, search in folds.iterate_searches(inputs, self.index, self.neighbour_count):
            map_chunks(partial(predict_chunk, positions, search), len(positions), chunk_size)
        return mean, variance

    def can_extend(self, exact_update: bool) -> bool:
        # An append keeps the mean and the neighbour count of the earlier rows.
        return not exact_update and self.conditioning_size < len(self.dataset.aggregated)

    def condition_on_observations(self, X: Array, y: Array, noise_scale: Array) -> Self:
        dataset = self.dataset.append_rows(X, y, noise_scale)
        index = self.index.append_inputs(dataset.aggregated.X)
        return replace(self, dataset=dataset, known_index=index)

    def update_log_likelihood(self, previous: float, estimate_change: Callable[[], float]) -> float:
        return previous + estimate_change()
