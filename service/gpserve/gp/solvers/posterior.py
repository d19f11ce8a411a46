"""The prediction equations. A solver only supplies the inputs that each point is conditioned on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices, to_points
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.kernels import InputDerivatives
from gpserve.gp.kernels.tiles import compute_cross_covariance
from gpserve.gp.means import compute_whitening
from gpserve.gp.noise import NoiseModel
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.folds import Folds
from gpserve.gp.solvers.neighbours import build_kd_tree
from gpserve.gp.threads import map_chunks

# Rows (q, d) to the values (count, q) of functions that were drawn once.
Paths = Callable[[Array], Array]
# Added to a prior variance before dividing: a product with a linear kernel is 0 at its origin.
_TINY = 1e-150


class Conditioning(NamedTuple):
    """B sets of n training inputs, each factorised. B is 1 if all points share one set."""

    points: Array
    """Shape (B, d, n)."""
    factor: Array
    """L, with L Lᵀ = K + noise, shape (B, n, n)."""
    alpha: Array
    """(K + noise)⁻¹ (y − m), shape (B, n)."""
    basis_alpha: Array | None
    """As `alpha`, for each function of `Posterior.evaluate_whitened_basis`: shape (B, r, n)."""
    local_scale: Array | None = None
    """The function's variance near each set, over its variance elsewhere: shape (B, 1)."""

    def arrange_queries(self, X: Array) -> Array:
        """Rows (B·m, d) as points (B, d, m)."""
        return np.ascontiguousarray(X.reshape(len(self.alpha), -1, X.shape[1]).mT)


def blend_local_scale(local_scale: Array, variance: Array, prior_variance: Array | float) -> Array:
    """The factor on a posterior variance: `local_scale` near the data, and 1 far from it."""
    return local_scale + (1 - local_scale) * variance / (prior_variance + _TINY)


@dataclass(frozen=True, eq=False)
class Posterior(ABC):
    """The distribution of the latent function f, given observations with Gaussian noise."""

    solver_name: ClassVar[str]
    prior: GPPrior
    dataset: Dataset
    noise: NoiseModel = field(default=NoiseModel(), kw_only=True)
    variance_correction: float = field(default=1.0, kw_only=True)
    """The factor by which an approximate solver multiplies the variance of f."""

    @abstractmethod
    def get_conditioning(self, X: Array) -> Conditioning:
        """For the rows X (q, d): one set for all, or one for each."""

    @property
    @abstractmethod
    def conditioning_size(self) -> int:
        """How many inputs a point is conditioned on."""

    @property
    @abstractmethod
    def chunk_size(self) -> int:
        """How many points to predict at a time."""

    @abstractmethod
    def count_operations(self, with_variance: bool) -> float:
        """About how many floating-point operations one point takes."""

    @property
    @abstractmethod
    def _whitening_matrix(self) -> Array:
        """`compute_whitening` of the mean's basis, shape (r, q)."""

    @abstractmethod
    def _compute_covariance(self, X: Array) -> Array:
        """`predict_covariance` for a known mean."""

    @abstractmethod
    def _sample_paths(self, seed: int, count: int) -> Paths:
        """`sample_paths` for a known mean."""

    @abstractmethod
    def predict_loo(self, inputs: Indices) -> tuple[Array, Array]:
        """The mean and the variance of f at each of these unique inputs, given all the others."""

    @abstractmethod
    def predict_k_fold(self, inputs: Indices, folds: Folds) -> tuple[Array, Array]:
        """As `predict_loo`, but given only the training inputs of each input's fold."""

    @abstractmethod
    def condition_on_observations(self, X: Array, y: Array, noise_scale: Array) -> Self | None:
        """With each row as a further input, or None if one is too close to an existing input."""

    @abstractmethod
    def can_extend(self, exact_update: bool) -> bool:
        """Whether `condition_on_observations` is valid; with `exact_update`, equal to a refit."""

    @abstractmethod
    def update_log_likelihood(self, previous: float, estimate_change: Callable[[], float]) -> float:
        """The log marginal likelihood after an append, given its previous value."""

    def to_state(self) -> dict[str, float]:
        """What `Solver.from_state` needs besides the prior and the data."""
        return {}

    def to_cache(self) -> dict[str, Array]:
        """Arrays that `Solver.from_state` could recompute, at a cost."""
        return {}

    def describe_solver(self) -> dict[str, float]:
        """The solver's settings, keyed as in a model's summary."""
        return {}

    def limit_neighbours(self, max_count: int) -> Self:
        """A cheaper posterior, if this solver conditions on neighbours."""
        return self

    @property
    def gains_from_more_inputs(self) -> bool:
        """Whether held-out rows showed that conditioning on more inputs would predict better."""
        return False

    def count_loo_operations(self) -> float:
        """As `count_operations`, for an input that is left out."""
        return self.count_operations(True)

    @property
    def max_loo_rows(self) -> int | None:
        """How many leave-one-out predictions are affordable in a summary. None is all."""
        return None

    @property
    def nbytes(self) -> int:
        return 3 * self.dataset.aggregated.X.nbytes + 9 * self.dataset.y.nbytes

    @property
    def tree(self) -> KDTree:
        """Of the unique inputs, embedded by the kernel."""
        return build_kd_tree(self.prior.kernel.embed_inputs(self.dataset.aggregated.X))

    def predict_mean(self, X: Array) -> Array:
        return self.predict_moments(X, with_variance=False)[0]

    def predict_moments(self, X: Array, with_variance: bool = True) -> tuple[Array, Array]:
        """The mean (q,) and the variance (q,) of f. The variance is empty unless requested."""
        if len(X) <= self.chunk_size:
            return self.compute_moments(X, self.get_conditioning(X), with_variance)
        parts = map_chunks(
            lambda rows: self.predict_moments(X[rows], with_variance), len(X), self.chunk_size
        )
        means, variances = zip(*parts, strict=True)
        return np.concatenate(means), np.concatenate(variances)

    def compute_moments(
        self, X: Array, conditioning: Conditioning, with_variance: bool = True
    ) -> tuple[Array, Array]:
        """m + kᵀα, and k(x, x) − |L⁻¹k|²: Rasmussen and Williams, algorithm 2.1."""
        kernel, queries = self.prior.kernel, conditioning.arrange_queries(X)
        k = compute_cross_covariance(kernel, queries, conditioning.points)
        mean = np.vecdot(k, conditioning.alpha[:, None]).ravel() + self.prior.mean(X)
        if not with_variance:
            return mean, mean[:0]
        basis_errors = self._compute_basis_errors(queries, conditioning, k)
        lapack.solve_in_place(conditioning.factor, k, False)
        prior_variance = kernel.evaluate_diagonal(queries)
        variance = np.maximum(prior_variance - np.vecdot(k, k), 0.0)
        if conditioning.local_scale is not None:
            variance *= blend_local_scale(conditioning.local_scale, variance, prior_variance)
        variance = variance.ravel()
        if basis_errors is not None:
            variance += np.vecdot(basis_errors, basis_errors)
        return mean, variance * self.variance_correction

    def compute_joint_moments(self, X: Array, conditioning: Conditioning) -> tuple[Array, Array]:
        """Sets of rows (S, q, d) to means (S, q) and covariances (S, q, q), given one input set."""
        kernel, (set_count, q, d) = self.prior.kernel, X.shape
        queries = to_points(X.reshape(-1, d))
        k = compute_cross_covariance(kernel, queries, conditioning.points)
        mean = (k[0] @ conditioning.alpha[0]).reshape(set_count, q) + self.prior.mean(X)
        basis_errors = self._compute_basis_errors(queries, conditioning, k)
        map_chunks(
            lambda rows: lapack.solve_in_place(conditioning.factor, k[:, rows], False),
            k.shape[1],
            self.chunk_size if set_count == 1 else k.shape[1],
        )
        points, whitened = np.ascontiguousarray(X.mT), k.reshape(set_count, q, -1)
        covariance = compute_cross_covariance(kernel, points, points)
        covariance -= whitened @ whitened.mT
        np.maximum(lapack.view_diagonal(covariance), 0.0, out=lapack.view_diagonal(covariance))
        if basis_errors is not None:
            basis_errors = basis_errors.reshape(set_count, q, -1)
            covariance += basis_errors @ basis_errors.mT
        covariance *= self.variance_correction
        return mean, covariance

    def evaluate_whitened_basis(self, X: Array) -> Array:
        """The mean's basis at X (…, n, d), mixed so that its coefficients have covariance I."""
        return self._whitening_matrix @ self.prior.mean.evaluate_basis(X)

    def _compute_basis_errors(
        self, queries: Array, conditioning: Conditioning, k: Array
    ) -> Array | None:
        """The basis minus its prediction from the data, (B·m, r): Rasmussen and Williams (2.42)."""
        if conditioning.basis_alpha is None:
            return None
        errors = self.evaluate_whitened_basis(queries.mT).mT - k @ conditioning.basis_alpha.mT
        return errors.reshape(-1, errors.shape[-1])

    def _predict_basis_errors(self, X: Array) -> Array:
        def predict_chunk(rows: slice) -> Array:
            conditioning = self.get_conditioning(X[rows])
            queries = conditioning.arrange_queries(X[rows])
            k = compute_cross_covariance(self.prior.kernel, queries, conditioning.points)
            errors = self._compute_basis_errors(queries, conditioning, k)
            assert errors is not None
            return errors * float(self.variance_correction**0.5)

        return np.vstack(map_chunks(predict_chunk, len(X), self.chunk_size))

    def predict_covariance(self, X: Array) -> Array:
        """Of f, shape (q, q)."""
        covariance = self._compute_covariance(X)
        if self.prior.mean.is_uncertain:
            errors = self._predict_basis_errors(X)
            covariance += errors @ errors.T
        return covariance

    def predict_noise(self, X: Array) -> Array:
        """The noise variance of a new observation, shape (q,)."""
        return self.prior.noise_variance * self.noise(X)

    def sample_joint(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        """Joint draws of f, shape (count, q). Equal points get equal values."""
        input_index, first_rows = find_unique_rows(X)
        errors = sample_normal(self.predict_covariance(X[first_rows]), count, rng)
        return (self.predict_mean(X[first_rows]) + errors)[:, input_index]

    def sample_paths(self, seed: int, count: int) -> Paths:
        """Draw whole functions. The i-th depends on the seed alone, not on `count`."""
        paths = self._sample_paths(seed, count)
        if not self.prior.mean.is_uncertain:
            return paths
        weights = np.random.default_rng([seed, 3]).standard_normal(
            (count, len(self._whitening_matrix))
        )
        return lambda X: paths(X) + weights @ self._predict_basis_errors(X).T

    def predict_derivatives(
        self, X: Array, direction: Array | None = None, with_variance: bool = True
    ) -> tuple[InputDerivatives, InputDerivatives, InputDerivatives]:
        """The mean, the variance of f and the noise: values (q,), derivatives (d, q).

        Without `with_variance` the last two are zero, and no system is solved.
        """
        step = np.zeros(X.shape[1]) if direction is None else direction
        size = max(1, min(self.chunk_size, 512 // len(step)))
        parts = map_chunks(
            lambda at: self._differentiate_batch(X[at], step, with_variance), len(X), size
        )
        mean, latent, noise = map(InputDerivatives.from_parts, zip(*parts, strict=True))
        mean.value[:] += self.prior.mean(X)
        mean.gradient[:] += self.prior.mean.slopes[:, None]
        return mean, latent, noise

    def _differentiate_batch(
        self, X: Array, direction: Array, with_variance: bool
    ) -> tuple[InputDerivatives, InputDerivatives, InputDerivatives]:
        kernel, conditioning = self.prior.kernel, self.get_conditioning(X)
        queries = conditioning.arrange_queries(X)
        k = kernel.differentiate_matrix(queries, conditioning.points, direction)
        mean = k.dot(conditioning.alpha[:, None])
        if not with_variance:
            zero = InputDerivatives.from_constant(np.zeros(len(X)), direction)
            return mean, zero, zero
        prior, L = kernel.differentiate_diagonal(queries, direction), conditioning.factor
        whitened = lapack.solve_triangular(L, k.value)
        latent = prior + k.dot(lapack.solve_triangular(L, whitened, True)).multiply_by(-2)
        latent.value[:] = np.maximum(prior.value - np.vecdot(whitened, whitened), 0.0)
        if direction.any():
            weights = lapack.solve_cholesky(L, k.project_gradient())
            latent.hessian_product[:] -= 2 * np.vecdot(k.gradient, weights)
        if (local_scale := conditioning.local_scale) is not None:
            far = latent * latent * replace(prior, value=prior.value + _TINY).compute_reciprocal()
            latent = latent.multiply_by(local_scale) + far.multiply_by(1 - local_scale)
        if conditioning.basis_alpha is not None:
            scale, basis = self.prior.mean.inverse_scale, self.evaluate_whitened_basis(queries.mT)
            for i, weights in enumerate(self._whitening_matrix):
                term = InputDerivatives.from_constant(basis[:, i], direction)
                term.gradient[scale > 0] = (weights[1:] * scale[scale > 0])[:, None, None]
                error = term + k.dot(-conditioning.basis_alpha[:, i, None])
                latent += error * error
        noise = self.noise.differentiate_scale(X, direction).multiply_by(self.prior.noise_variance)
        return mean, latent.multiply_by(self.variance_correction), noise

    def _compute_omitted_variance(self, inputs: Indices) -> Array | float:
        """The variance that `predict_loo` omits by taking an estimated constant mean as known."""
        return 0.0

    def predict_held_out(self, rows: Indices, folds: Folds | None = None) -> tuple[Array, Array]:
        """The mean and the variance, noise included, of each of these rows, predicted without it.

        A row that is left out alone is still informed by its replicates. Folds take whole inputs.
        """
        dataset, noise_variance = self.dataset, self.prior.noise_variance
        inputs, position = np.unique(dataset.input_index[rows], return_inverse=True)
        at_inputs = self.predict_k_fold(inputs, folds) if folds else self.predict_loo(inputs)
        mean, latent = (part[position] for part in at_inputs)
        row_scale, data = dataset.noise_scale[rows], dataset.aggregated[dataset.input_index[rows]]
        replicate_weight = 1 / data.noise_scale - 1 / row_scale
        has_replicates = (data.counts > 1) & (replicate_weight > 0)
        if not folds and noise_variance and has_replicates.any():
            weight = np.where(has_replicates, replicate_weight, 0.0)
            residual = weight * (data.y - mean)
            residual += has_replicates * (data.y - dataset.y[rows]) / row_scale
            total = latent + self._compute_omitted_variance(dataset.input_index[rows])
            mean = mean + total * residual / (noise_variance + total * weight)
            latent = latent * noise_variance / (noise_variance + latent * weight)
        return mean, latent + noise_variance * row_scale

    def find_predictable_rows(self, rows: Indices, folds: Folds | None = None) -> NDArray[np.bool_]:
        """Where `predict_held_out` is valid: not where the other rows leave the mean open."""
        if not (folds or self.prior.mean.is_uncertain):
            return np.ones(len(rows), bool)
        data, inputs = self.dataset.aggregated, self.dataset.input_index[rows]
        basis = self.prior.mean.evaluate_basis(data.X)
        if folds:
            return folds.find_determined_inputs(inputs, basis)
        leverage: Array = np.sum((compute_whitening(basis) @ basis[:, inputs]) ** 2, axis=0)
        return np.where(data.counts[inputs] > 1, 0.0, leverage) < 1 - 1e-9


def sample_normal(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws (count, q) from N(0, covariance), which may be singular and is overwritten."""
    root = lapack.factorise_with_pivoting(covariance, 1e-14 * max(covariance.diagonal().max(), 0.0))
    return rng.standard_normal((count, len(root)))[:, : root.shape[1]] @ root.T
