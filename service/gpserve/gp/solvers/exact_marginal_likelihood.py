"""The exact marginal likelihood and its gradient."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, FloatArray
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.kernels.tiles import Gram
from gpserve.gp.means import compute_whitening, solve_least_squares
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers import cholesky
from gpserve.gp.solvers.marginal_likelihood import MarginalLikelihoodTerms, ParameterGradients

# Below this many inputs the exact inverse is cheap beside the rest of a step.
_MIN_STOCHASTIC_INPUTS = 256
# Fewer probes save little, and lose up to a nat where the likelihood has a flat ridge.
_MIN_PROBES = 64
# Below this many inputs, converting to float32 costs more than it saves.
_MIN_SINGLE_INPUTS = 128
# The error of an entry of K/amplitude in float32, after factorisation.
_SINGLE_ROUNDING = 2e-7
# Added to every entry of K/amplitude in float32: too small to matter, it keeps the entries of L
# from decaying into subnormal numbers, which are slow.
_SINGLE_OFFSET = 1e-9
# The largest ratio of two noise variances that float32 holds.
_MAX_SINGLE_RATIO = 1e30


def _count_probes(input_count: int, parameter_count: int, tolerance: float) -> int | None:
    """How many probes keep the optimum within `tolerance` nats; None if K⁻¹ is cheaper.

    With m probes, the covariance of the gradient's error is at most the Fisher information over
    m, which costs p/(2m) nats. The probes take 2m·n² operations, and the inverse 2n³/3.
    """
    if not tolerance or input_count < _MIN_STOCHASTIC_INPUTS:
        return None
    probe_count = max(_MIN_PROBES, math.ceil(parameter_count / (2 * tolerance)))
    return probe_count if 3 * probe_count < input_count else None


def _draw_probes(probe_count: int, input_count: int) -> Array:
    """Signs ±1, shape (m, n). Every step gets the same ones, so that the gradient is smooth."""
    bits = np.random.default_rng(0).integers(0, 2, (probe_count, input_count), np.int8)
    return np.asarray(2 * bits - 1, np.float64)


def _is_single_precision_enough(amplitude: float, noise: Array, tolerance: float) -> bool:
    """Whether rounding K to float32 changes the log likelihood by under `tolerance` nats.

    A random perturbation with entries of size ε changes it by about ε‖K⁻¹‖_F, and lowers it by
    (ε tr K⁻¹)²/4, which is mistaken for noise. The noise alone bounds that norm and that trace.
    """
    if not noise.min() > _SINGLE_ROUNDING * amplitude:
        return False
    ratios = _SINGLE_ROUNDING * amplitude / noise
    error = np.linalg.norm(ratios) + ratios.sum() ** 2 / 4
    return bool(error < tolerance and noise.max() < _MAX_SINGLE_RATIO * noise.min())


@dataclass(frozen=True, eq=False)
class _Factor:
    """L (1, n, n) with scale·L Lᵀ = K + noise. The scale keeps K within the range of float32."""

    L: FloatArray
    scale: float
    gram: Gram
    """Of K/scale."""

    def solve_rows(self, rows: Array, transposed: bool = False) -> Array:
        """(√scale·L)⁻¹ v, or its transpose's, for each row v of `rows` (m, n)."""
        if self.L.dtype == rows.dtype:
            return np.asarray(lapack.solve_triangular(self.L, rows[None], transposed)[0])
        magnitude = np.abs(rows).max(axis=1, keepdims=True) + 1e-300
        result = (rows / magnitude).astype(self.L.dtype)
        lapack.solve_in_place(self.L, result[None], transposed)
        return np.asarray(result * (magnitude / self.scale**0.5))

    def estimate_inverse(self, basis: Array, probes: Array | None, out: FloatArray) -> FloatArray:
        """The lower triangle of L⁻ᵀ(I − BᵀB)L⁻¹, for the orthonormal rows B (r, n) of `basis`.

        With probes E (m, n), I is replaced by EᵀE/m, which is Hutchinson's trace estimator.
        """
        if probes is None:
            cholesky.invert_factor(self.L, out=out)
            rows, weight, retained = basis, -1.0, 1.0
        else:
            rows = probes - probes @ basis.T @ basis if len(basis) else probes
            weight, retained = 1 / len(probes), 0.0
        inverse: FloatArray = out[0]
        if len(rows):
            solved = rows.astype(out.dtype)
            lapack.solve_in_place(self.L, solved[None], True)
            lapack.update_symmetric(inverse, solved, weight, retained)
        return inverse


class ExactMarginalLikelihood:
    """Rasmussen and Williams, (2.30) and (5.9), in a workspace of two n × n arrays.

    An uncertain mean is integrated out, as in their (2.45), or the noise would be underestimated.
    """

    def __init__(self, data: AggregatedData) -> None:
        self._data, self.size = data, len(data)
        self._workspace = np.empty(0)
        self._draw_probes = cache(_draw_probes)

    def _get_workspace(self, dtype: DTypeLike) -> FloatArray:
        """Shape (2, 1, n, n), for the factor and the inverse."""
        if not len(self._workspace) or self._workspace.dtype != dtype:
            self._workspace = np.zeros((2, 1, self.size, self.size), dtype)
        return self._workspace

    def _factorise_covariance(self, prior: GPPrior, tolerance: float) -> _Factor | None:
        """In float32 if that is accurate enough and succeeds, and otherwise in float64."""
        points, noise = self._data.points, prior.compute_noise(self._data.noise_scale)
        attempts: list[tuple[DTypeLike, float, float]] = [(np.float64, 1.0, 0.0)]
        # Detecting collinear slopes takes double precision.
        if self.size >= _MIN_SINGLE_INPUTS and not prior.mean.is_uncertain:
            amplitude = float(np.max(prior.kernel.evaluate_diagonal(points)))
            if _is_single_precision_enough(amplitude, noise, tolerance):
                attempts.insert(0, (np.float32, max(amplitude, noise.min()), _SINGLE_OFFSET))
        for dtype, scale, offset in attempts:
            K, gram = self._get_workspace(dtype)[0], Gram(prior.kernel, points, 1 / scale, dtype)
            gram.write_values(K[0], offset)
            lapack.view_diagonal(K)[:] += noise / scale
            if lapack.factorise_in_place(K):
                return _Factor(K, scale, gram)
        return None

    def __call__(self, prior: GPPrior, tolerance: float = 0.0) -> MarginalLikelihoodTerms | None:
        data, n = self._data, self.size
        if (factor := self._factorise_covariance(prior, tolerance)) is None:
            return None
        columns = factor.solve_rows(prior.mean.build_columns(data.X, data.y))
        basis = np.empty((0, n))
        whitened = solve_least_squares(columns) @ columns
        log_determinant = cholesky.compute_log_determinant(factor.L) + n * math.log(factor.scale)
        if prior.mean.is_uncertain and n > len(columns) - 1:
            whitening = compute_whitening(columns[:-1])
            basis = whitening @ columns[:-1]
            log_determinant -= np.log(np.vecdot(whitening, whitening)).sum()

        def compute_gradients() -> ParameterGradients:
            alpha, root = factor.solve_rows(whitened[None], True)[0], factor.scale**0.5
            probe_count = _count_probes(n, len(prior.kernel.parameters) + 1, tolerance)
            probes = self._draw_probes(probe_count, n) if probe_count else None
            inverse = factor.estimate_inverse(basis, probes, self._workspace[1])
            traces, U = factor.gram.contract_gradients(inverse, alpha * root)
            diagonals = np.empty((2, n))
            diagonals[0], diagonals[1] = prior.noise_variance * data.noise_scale, prior.jitter
            U = np.concatenate([U * root, diagonals * alpha])
            V = factor.solve_rows(U)
            if len(basis):
                V -= V @ basis.T @ basis
            traces = np.concatenate([traces, diagonals @ inverse.diagonal() / factor.scale])
            return ParameterGradients(traces, -U @ alpha, V @ V.T / 2)

        quadratic_form = float(whitened @ whitened)
        terms = MarginalLikelihoodTerms(
            n - len(basis), log_determinant, quadratic_form, compute_gradients
        )
        return terms.add_replicates(data, prior.noise_variance)
