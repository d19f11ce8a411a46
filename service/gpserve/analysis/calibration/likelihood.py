"""The likelihood of field data, after Kennedy and O'Hagan.

y ~ N(μ(x, θ), C(x, θ) + D(x) + noise), where μ and C are the surrogate's mean and covariance, and
D is the covariance of the discrepancy. A point of the unit cube holds θ, then the noise variances
if they are learned, then the variance and the lengthscale of the discrepancy if there is one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpserve.analysis.calibration.curve import CurveProjection
from gpserve.analysis.calibration.pooling import Pooling
from gpserve.analysis.search_space import SearchSpace
from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.solvers.fitc import FitcPosterior
from gpserve.gp.solvers.posterior import Posterior
from gpserve.gp.threads import map_chunks
from gpserve.model.feature_scaling import FeatureScaling

# The priors are log-uniform between these powers of 10.
_NOISE_EXPONENTS = (-12, 2)
_DISCREPANCY_EXPONENTS = (-4, 1)
_LENGTHSCALE_EXPONENTS = (-1, 0.5)
_CHUNK_CELLS = 2**18
# The variance of a group's mean about the value at its centroid, over the surrogate's variance.
_POOLING_VARIANCE_FRACTION = 0.05
# The cost of a term: fixed, for each kernel value, and for each multiplication in a factorisation.
_OVERHEAD_OPERATIONS, _KERNEL_OPERATIONS, _BLAS_OPERATIONS = 2e5, 60, 0.4


def _to_log_uniform(u: Array, exponents: tuple[float, float]) -> Array:
    return 10 ** (exponents[0] + u * (exponents[1] - exponents[0]))


@dataclass(frozen=True, eq=False)
class TargetTerm:
    """The factor of the likelihood for one target or one curve, at q scaled inputs."""

    data: AggregatedData
    pooling: Pooling | None
    """Present if `data` holds the means of groups."""
    reference_variance: float
    """The priors of the noise and of the discrepancy are relative to this."""
    noise_coordinate: int | None
    """The coordinate of the unit cube that holds the noise variance, if that is learned."""
    squared_distances: Array | None
    """Between the inputs, shape (q, q), if there is a discrepancy."""
    unresolved_covariance: Array | None
    """Added to the surrogate's covariance, shape (q, q)."""
    posteriors: Sequence[Posterior]
    """The target's, or those of the curve's fitted components."""
    to_user_units: Callable[[Array], Array] | None = None
    """Latent values to expected observations, if `data` is not on the latent scale."""
    curve: CurveProjection | None = None
    discrepancy_shape: Array | float = 1.0
    """The factor on the discrepancy's covariance, which broadcasts to (q, q)."""

    @property
    def joint_inputs(self) -> Array:
        """The inputs at which the surrogates' covariance is evaluated."""
        return self.curve.centroids if self.curve else self.data.X

    @property
    def input_count(self) -> int:
        """Before pooling."""
        if self.curve:
            return len(self.curve.inputs)
        return len(self.pooling.X) if self.pooling else len(self.data)

    def get_noise_variance(self, U: Array) -> Array:
        if self.noise_coordinate is None:
            return np.ones(len(U))
        factor = _to_log_uniform(U[:, self.noise_coordinate], _NOISE_EXPONENTS)
        return self.reference_variance * factor

    def get_discrepancy_variance(self, U: Array) -> Array:
        return self.reference_variance * _to_log_uniform(U[:, -2], _DISCREPANCY_EXPONENTS)

    def compute_log_likelihood(self, mean: Array, covariance: Array, U: Array) -> Array:
        """Up to a constant, (B,), from means (B, q) and covariances, which are overwritten."""
        data, noise_variance = self.data, self.get_noise_variance(U)
        if self.squared_distances is not None:
            lengthscale = _to_log_uniform(U[:, -1, None, None], _LENGTHSCALE_EXPONENTS)
            correlation = np.exp(-0.5 / lengthscale**2 * self.squared_distances)
            correlation *= self.discrepancy_shape
            covariance += self.get_discrepancy_variance(U)[:, None, None] * correlation
        if self.pooling:
            lapack.view_diagonal(covariance)[:] *= 1 + _POOLING_VARIANCE_FRACTION
        lapack.view_diagonal(covariance)[:] += noise_variance[:, None] * data.noise_scale
        L = _factorise_batch(covariance, 1e-14 * self.reference_variance)
        whitened = lapack.solve_triangular(L, (data.y - mean)[:, None])[:, 0]
        deviance = np.vecdot(whitened, whitened) + 2 * np.log(lapack.view_diagonal(L)).sum(axis=1)
        if self.noise_coordinate is not None:
            deviance += sum(data.compute_replicate_terms(noise_variance)[1:])
        return np.asarray(-np.fmin(deviance, 1e200) / 2)


def _factorise_batch(covariance: Array, jitter: float) -> Array:
    """Cholesky factors (B, q, q). The jitter increases for each matrix that fails to factorise."""
    L = covariance.copy()
    lapack.view_diagonal(L)[:] += jitter
    if lapack.factorise_in_place(L):
        return L
    if len(L) > 1:
        return np.concatenate([_factorise_batch(matrix[None], jitter) for matrix in covariance])
    if not np.isfinite(covariance).all():
        return np.full_like(L, np.nan)
    return _factorise_batch(covariance, max(100 * jitter, 1e-14 * np.abs(covariance).max()))


@dataclass(frozen=True, eq=False)
class FieldLikelihood:
    """Called with points of the unit cube (B, k), it returns their log likelihoods (B,)."""

    prior_space: SearchSpace
    """Of the parameters alone. It maps uniform points to draws of their prior."""
    parameter_columns: Indices
    scaling: FeatureScaling
    terms: Sequence[TargetTerm]
    surrogates: Sequence[Sequence[FitcPosterior]] = ()
    """One for each posterior of each term."""

    def build_inputs(self, field_inputs: Array, U: Array) -> Array:
        """The scaled inputs (B, q, d): `field_inputs` (q, d) with each point's parameters."""
        columns, rows = self.parameter_columns, np.zeros((len(U), field_inputs.shape[1]))
        rows[:, columns] = self.prior_space.from_unit(U[:, : len(columns)])
        X = np.tile(field_inputs, (len(U), 1, 1))
        X[:, :, columns] = self.scaling.forward(rows)[:, None, columns]
        return X

    @property
    def _terms_with_surrogates(self) -> list[tuple[TargetTerm, Sequence[FitcPosterior]]]:
        return list(zip(self.terms, self.surrogates, strict=True))

    def count_operations(self) -> float:
        """For one point of the unit cube."""
        pairs = self._terms_with_surrogates
        sizes = [(t.input_count, len(t.data), s.size) for t, group in pairs for s in group]
        return sum(
            _OVERHEAD_OPERATIONS
            + _KERNEL_OPERATIONS * (n * m + q * q)
            + _BLAS_OPERATIONS * q * (q + m) ** 2
            for n, q, m in sizes
        )

    def _predict_target(
        self, term: TargetTerm, surrogate: FitcPosterior, U: Array
    ) -> tuple[Array, Array]:
        mean, covariance = surrogate.predict_joint(self.build_inputs(term.data.X, U))
        if term.unresolved_covariance is not None:
            covariance += term.unresolved_covariance
        if convert := term.to_user_units:
            # The conversion is linearised by its secant over one standard deviation.
            std = np.sqrt(lapack.view_diagonal(covariance)) + 1e-8 * np.abs(mean) + 1e-100
            slope = (convert(mean + std) - convert(mean - std)) / (2 * std)
            mean, covariance = convert(mean), covariance * slope[:, None] * slope[..., None]
        if pooling := term.pooling:
            mean = surrogate.predict_mean(self.build_inputs(pooling.X, U))
            mean = (convert(mean) if convert else mean) @ pooling.weights
        return mean, covariance

    def _predict_curve(
        self, curve: CurveProjection, surrogates: Sequence[FitcPosterior], U: Array
    ) -> tuple[Array, Array]:
        centroids, size = self.build_inputs(curve.centroids, U), len(curve.data)
        mean, covariance = np.zeros((len(U), size)), np.zeros((len(U), size, size))
        for j, surrogate in enumerate(surrogates):
            scores, score_covariance = surrogate.predict_joint(centroids)
            if len(curve.inputs) > len(curve.centroids):
                scores = surrogate.predict_mean(self.build_inputs(curve.inputs, U))
            mean += scores @ curve.mean_weights[j]
            covariance += curve.project_covariance(score_covariance, slice(j, j + 1))
        return mean, covariance

    def _evaluate_term(
        self, term: TargetTerm, surrogates: Sequence[FitcPosterior], U: Array
    ) -> Array:
        if term.curve:
            mean, covariance = self._predict_curve(term.curve, surrogates, U)
            if term.unresolved_covariance is not None:
                covariance += term.unresolved_covariance
            return term.compute_log_likelihood(mean, covariance, U)
        return term.compute_log_likelihood(*self._predict_target(term, surrogates[0], U), U)

    def __call__(self, U: Array) -> Array:
        pairs = self._terms_with_surrogates

        def evaluate_chunk(rows: slice) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                return np.sum([self._evaluate_term(*pair, U[rows]) for pair in pairs], axis=0)

        cells_per_point = max(
            term.input_count * sum(surrogates[0].conditioning.points.shape) + len(term.data) ** 2
            for term, surrogates in pairs
        )
        chunk_size = max(1, _CHUNK_CELLS // cells_per_point)
        return np.concatenate(map_chunks(evaluate_chunk, len(U), chunk_size))
