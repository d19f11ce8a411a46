"""The exact solver: one Cholesky factor of all unique inputs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices, to_points
from gpserve.gp.dataset import AggregatedData, Dataset
from gpserve.gp.kernels import Kernel
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.means import compute_whitening, solve_least_squares
from gpserve.gp.prior import JITTER, GPPrior
from gpserve.gp.progress import check_cancelled
from gpserve.gp.solvers import cholesky
from gpserve.gp.solvers.base import Approximation, Solver
from gpserve.gp.solvers.exact_marginal_likelihood import ExactMarginalLikelihood
from gpserve.gp.solvers.folds import Folds
from gpserve.gp.solvers.marginal_likelihood import MarginalLikelihood, MarginalLikelihoodTerms
from gpserve.gp.solvers.paths import PriorPaths
from gpserve.gp.solvers.posterior import Conditioning, Paths, Posterior
from gpserve.gp.solvers.single_precision import SinglePrecisionPredictor
from gpserve.gp.threads import map_chunks

# Each subset is this many times as large as the one before it.
_SUBSET_RATIO = 3
# The smallest subset has at least this many inputs, and this many for each free parameter.
_MIN_SUBSET_SIZE, _MIN_INPUTS_PER_PARAMETER = 60, 4

# The inputs of a fold, their held-out errors, and the variances of those.
type _FoldErrors = tuple[Indices, Array, Array]
# Inverting the factor pays from this many inputs, and this many query points for each input.
_MIN_SINGLE_INPUTS, _SINGLE_BATCH_RATIO = 500, 4
# How many of a batch's points measure the error of float32.
_PROBE_COUNT = 128


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    solver_name = "exact"
    factor: Array
    """Shape (1, n, n)."""
    alpha: Array
    """Shape (1, n)."""
    known_precision: Array | None = None

    @classmethod
    def from_prior(cls, prior: GPPrior, dataset: Dataset) -> Self:
        data = dataset.aggregated
        prior, factor = cholesky.factorise_with_jitter(prior, data.points, data.noise_scale)
        return cls.from_factor(prior, dataset, factor)

    @classmethod
    def from_factor(
        cls, prior: GPPrior, dataset: Dataset, factor: Array, precision: Array | None = None
    ) -> Self:
        step, whitened = cholesky.estimate_mean(prior, dataset.aggregated, factor)
        alpha = lapack.solve_triangular(factor, whitened[None, None], True)[0]
        prior = replace(prior, mean=prior.mean.apply_step(step))
        return cls(prior, dataset, factor, alpha, precision)

    @cached_property
    def precision(self) -> Array:
        """The diagonal of K⁻¹, shape (n,)."""
        if self.known_precision is None:
            return cholesky.compute_precision_diagonal(self.factor)
        return self.known_precision

    def compute_log_likelihood(self) -> float:
        data = self.dataset.aggregated
        whitened = cholesky.estimate_mean(self.prior, data, self.factor)[1]
        log_determinant = cholesky.compute_log_determinant(self.factor)
        terms = MarginalLikelihoodTerms(len(data), log_determinant, float(whitened @ whitened))
        return terms.add_replicates(data, self.prior.noise_variance).compute_log_likelihood()

    def update_log_likelihood(self, previous: float, estimate_change: Callable[[], float]) -> float:
        return self.compute_log_likelihood()

    def to_cache(self) -> dict[str, Array]:
        return {
            "sites": self.dataset.aggregated.X,
            "cholesky": self.factor,
            "alpha": self.alpha,
            "precision": self.precision,
        }

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.factor.nbytes

    @cached_property
    def _conditioning(self) -> Conditioning:
        basis_alpha = self._basis_alpha[None] if self.prior.mean.is_uncertain else None
        return Conditioning(self.dataset.aggregated.points, self.factor, self.alpha, basis_alpha)

    def get_conditioning(self, X: Array) -> Conditioning:
        return self._conditioning

    @property
    def conditioning_size(self) -> int:
        return len(self.dataset.aggregated)

    @cached_property
    def chunk_size(self) -> int:
        # Each chunk reads the whole factor, so it must be wide enough to amortise that.
        return max(256, 2**17 // self.conditioning_size)

    def count_operations(self, with_variance: bool) -> float:
        n, d = map(int, self.dataset.aggregated.X.shape)
        return 2 * n * (d + 10) + with_variance * n * n

    def predict_moments(self, X: Array, with_variance: bool = True) -> tuple[Array, Array]:
        """A large batch gets its variances in float32, wherever the error bound allows it."""
        n, kernel = self.conditioning_size, self.prior.kernel
        is_large = with_variance and n >= _MIN_SINGLE_INPUTS and len(X) >= _SINGLE_BATCH_RATIO * n
        # A prior without jitter has fixed hyperparameters, and promises the dense formula's digits.
        if not is_large or not self.prior.jitter or self.prior.mean.is_uncertain:
            return super().predict_moments(X, with_variance)
        probes = X[:: len(X) // _PROBE_COUNT]
        single = SinglePrecisionPredictor.from_conditioning(kernel, self._conditioning, probes)
        if np.mean(single.predict_moments(probes)[2]) < 0.5:
            return super().predict_moments(X, with_variance)

        def predict_chunk(rows: slice) -> tuple[Array, Array]:
            mean, variance, is_accurate = single.predict_moments(X[rows])
            if not is_accurate.all():
                others = X[rows][~is_accurate]
                variance[~is_accurate] = self.compute_moments(others, self._conditioning)[1]
            return mean + self.prior.mean(X[rows]), variance

        # Twice as many points fit the same memory.
        means, variances = zip(*map_chunks(predict_chunk, len(X), 2 * self.chunk_size), strict=True)
        return np.concatenate(means), np.concatenate(variances)

    def _compute_covariance(self, X: Array) -> Array:
        known_mean = self._conditioning._replace(basis_alpha=None)
        covariance: Array = self.compute_joint_moments(X[None], known_mean)[1][0]
        return covariance

    def _sample_paths(self, seed: int, count: int) -> Paths:
        data = self.dataset.aggregated
        paths = PriorPaths(self.prior, data, seed, count)
        observations = paths.sample_observations(np.arange(len(data)))
        weights = self.alpha - lapack.solve_cholesky(self.factor, observations[None])[0]

        def compute_update(X: Array) -> Array:
            k = compute_cross_covariance(self.prior.kernel, to_points(X), data.points)[0]
            return np.asarray(weights @ k.T + self.prior.mean(X))

        def evaluate_paths(X: Array) -> Array:
            updates = map_chunks(lambda rows: compute_update(X[rows]), len(X), self.chunk_size)
            return paths(X) + np.hstack(updates)

        return evaluate_paths

    @cached_property
    def _whitened_basis(self) -> Array:
        basis = self.prior.mean.evaluate_basis(self.dataset.aggregated.X)
        return lapack.solve_triangular(self.factor, basis[None])

    @cached_property
    def _whitening_matrix(self) -> Array:
        return compute_whitening(self._whitened_basis[0])

    @cached_property
    def _basis_alpha(self) -> Array:
        """G (r, n), such that K⁻¹ − GᵀG is the precision that remains after estimating the mean."""
        orthonormal = self._whitening_matrix @ self._whitened_basis
        basis_alpha: Array = lapack.solve_triangular(self.factor, orthonormal, True)[0]
        return basis_alpha

    def _to_latent_moments(
        self, inputs: Indices, error: Array, variance: Array
    ) -> tuple[Array, Array]:
        """The moments of f, from the held-out errors of the inputs' means and their variances."""
        data = self.dataset.aggregated
        latent = variance - self.prior.noise_variance * data.noise_scale[inputs]
        return data.y[inputs] - error, np.maximum(latent, 0.0)

    def _compute_reduced_precision(self, inputs: Indices) -> Array:
        """The diagonal of K⁻¹ − GᵀG, or of K⁻¹ where the other inputs cannot determine the mean."""
        precision = self.precision[inputs]
        reduced = precision - np.sum(self._basis_alpha[:, inputs] ** 2, axis=0)
        return np.where(reduced > 1e-9 * precision, reduced, precision)

    def predict_loo(self, inputs: Indices) -> tuple[Array, Array]:
        """Rasmussen and Williams, (5.12), with the mean estimated again."""
        reduced = self._compute_reduced_precision(inputs)
        precision = reduced if self.prior.mean.is_uncertain else self.precision[inputs]
        return self._to_latent_moments(inputs, self.alpha[0, inputs] / reduced, 1 / precision)

    def _compute_omitted_variance(self, inputs: Indices) -> Array | float:
        if self.prior.mean.is_uncertain:
            return 0.0
        return 1 / self._compute_reduced_precision(inputs) - 1 / self.precision[inputs]

    def predict_k_fold(self, inputs: Indices, folds: Folds) -> tuple[Array, Array]:
        hold_out = self._hold_out_sequentially if folds.is_sequential else self._hold_out_blocks
        error, variance = np.empty((2, self.conditioning_size))
        for members, fold_error, fold_variance in hold_out(folds.order, folds.list_spans(inputs)):
            check_cancelled()
            error[members], variance[members] = fold_error, fold_variance
        return self._to_latent_moments(inputs, error[inputs], variance[inputs])

    def _hold_out_blocks(self, order: Indices, spans: list[slice]) -> Iterator[_FoldErrors]:
        """A fold's block P of K⁻¹ gives its errors P⁻¹α and their covariance P⁻¹."""
        inverse = cholesky.invert_factor(self.factor)
        for span in spans:
            members = order[span]
            block = np.tril(inverse[np.ix_(members, members)])
            block += np.tril(block, -1).T
            error, reduced = cholesky.solve_fold_errors(
                block, self._basis_alpha[:, members], self.alpha[0, members]
            )
            precision = reduced if self.prior.mean.is_uncertain else block
            yield members, error, np.linalg.inv(precision).diagonal()

    def _hold_out_sequentially(self, order: Indices, spans: list[slice]) -> Iterator[_FoldErrors]:
        """With the inputs in `order` and y − m = L e, the innovations e before a fold are known.

        The fold's own are standard normal, so its block M of L gives the errors M e and M Mᵀ.
        """
        data, mean = self.dataset.aggregated[order], self.prior.mean
        factor = cholesky.factorise_with_jitter(self.prior, data.points, data.noise_scale)[1]
        whitened = lapack.solve_triangular(factor, mean.build_columns(data.X, data.y)[None])[0]
        for span in spans:
            block, earlier = np.tril(factor[0, span, span]), whitened[:, : span.start]
            errors, variance = whitened[:, span] @ block.T, np.vecdot(block, block)
            if span.start and mean.is_uncertain:
                variance += np.sum((compute_whitening(earlier[:-1]) @ errors[:-1]) ** 2, axis=0)
            error = solve_least_squares(earlier) @ errors if span.start else errors[-1]
            yield order[span], error, variance

    def can_extend(self, exact_update: bool) -> bool:
        return True

    def condition_on_observations(self, X: Array, y: Array, noise_scale: Array) -> Self | None:
        """L gains the rows (V, M), with V = k L⁻ᵀ and M Mᵀ = k(X, X) + noise − V Vᵀ: O(n²) each."""
        kernel, Z, n = self.prior.kernel, to_points(X), self.conditioning_size
        k = compute_cross_covariance(kernel, Z, self.dataset.aggregated.points)
        V = lapack.solve_triangular(self.factor, k)
        M = compute_cross_covariance(kernel, Z, Z) - V[0] @ V[0].T
        diagonal = lapack.view_diagonal(M)
        diagonal += self.prior.compute_noise(noise_scale)
        if not lapack.factorise_in_place(M) or diagonal.min() ** 2 < JITTER * kernel.amplitude / 2:
            return None
        factor = np.zeros((1, n + len(X), n + len(X)))
        cholesky.copy_lower_triangle(self.factor, factor)
        factor[:, n:, :n], factor[:, n:, n:] = V, M
        # The diagonal of K⁻¹ gains the squares of the new rows of L⁻¹.
        new_rows = lapack.solve_triangular(factor, np.eye(len(X), n + len(X), n)[None], True)[0]
        precision = np.append(self.precision, np.zeros(len(X))) + np.sum(new_rows**2, axis=0)
        dataset = self.dataset.append_rows(X, y, noise_scale)
        return replace(self.from_factor(self.prior, dataset, factor, precision), noise=self.noise)


class ExactSolver(Solver):
    name = "exact"
    refit_steps = 1

    def list_approximations(self, data: AggregatedData, free_count: int) -> list[Approximation]:
        """Subsets of …, n/9, n/3 and n inputs."""
        sizes, min_size = [len(data)], max(_MIN_SUBSET_SIZE, _MIN_INPUTS_PER_PARAMETER * free_count)
        while sizes[0] // _SUBSET_RATIO >= min_size:
            sizes.insert(0, sizes[0] // _SUBSET_RATIO)
        return [Approximation(n, partial(self.build_marginal_likelihood, data[:n])) for n in sizes]

    def build_marginal_likelihood(self, data: AggregatedData, kernel: Kernel) -> MarginalLikelihood:
        return ExactMarginalLikelihood(data)

    def build_posterior(self, prior: GPPrior, dataset: Dataset) -> ExactPosterior:
        return ExactPosterior.from_prior(prior, dataset)

    def finalise_posterior(self, posterior: Posterior) -> tuple[Posterior, float]:
        assert isinstance(posterior, ExactPosterior)
        return posterior, posterior.compute_log_likelihood()

    @classmethod
    def from_state(
        cls,
        prior: GPPrior,
        dataset: Dataset,
        state: Mapping[str, float],
        cache: Mapping[str, Array],
    ) -> Posterior:
        # A factor is valid only for the order of the inputs that it was computed with.
        if not np.array_equal(cache.get("sites", ()), dataset.aggregated.X):
            return ExactPosterior.from_prior(prior, dataset)
        arrays = (np.asarray(cache[name]) for name in ("cholesky", "alpha", "precision"))
        return ExactPosterior(prior, dataset, *arrays)

    @classmethod
    def count_matrix_cells(cls, input_count: int) -> tuple[int, int]:
        return input_count**2, input_count**2


SOLVER = ExactSolver
