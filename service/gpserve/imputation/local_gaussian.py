"""Local Gaussian regression of a row's missing cells on its observed ones.

One global Gaussian cannot represent clusters, curvature or near-duplicate rows. So each query has
its own Gaussians, fitted to the reference rows under kernel weights centred on the query.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import (
    INT64,
    REASSOCIATE,
    Array,
    Indices,
    compile_function,
    input_array,
    output_array,
)
from gpserve.gp.kernels.exponential import exp_negative
from gpserve.gp.threads import map_chunks
from gpserve.imputation.gaussian_em import Gaussian

Array32 = NDArray[np.float32]

WEIGHTING_COUNT = 3
# In standard deviations. A narrow kernel dominates where a query has a near duplicate.
_BANDWIDTHS = np.array([0.03, 0.15, 0.4, 0.9], np.float32)
# The weight of the global covariance in each local one, as a number of rows.
_PRIOR_ROW_COUNT = 0.3
# Relative to a cell's second moment, and well above the rounding error of the float32 sums.
_JITTER = 1e-5
# Standardised values are clipped to this, so that their squares fit in float32.
_MAX_Z_SCORE = 1e3
# Subtracted from the weights, whose maximum is about 1, so that most reference rows are skipped.
_WEIGHT_CUTOFF = 2e-3
_CHUNK_SIZE = 64


class LocalPrediction(NamedTuple):
    """For q rows, by each of three weightings: likelihood, its square root, and a wide kernel."""

    means: Array
    """Of every cell, shape (q, 3, p)."""
    variances: Array
    """Shape (q, 3, p); 0 where the cell is observed."""
    label_frequencies: Array
    """The weighted frequency of each label, shape (q, labels)."""


@dataclass(frozen=True)
class LocalGaussian:
    means: Array
    """Of each reference row's standardised cells, shape (m, p)."""
    variances: Array
    """Shape (m, p); 0 where the cell is observed."""
    covariance: Array
    """Of the global Gaussian, shape (p, p)."""
    labels: Indices
    """Each reference row's category in the target column; 0 for a number."""

    def predict_rows(self, Z: Array, excluded: Indices, label_count: int = 0) -> LocalPrediction:
        """Predict rows Z (q, p). Row i ignores the reference row excluded[i], unless that is −1."""
        Z, (m, p) = np.ascontiguousarray(Z), self.means.shape
        centres = self.means.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        statistics = np.empty((m, p + p * (p + 1) // 2), np.float32)
        _compute_sufficient_statistics(centres, self.variances, statistics)
        kernels = _build_kernels(centres, self.variances)

        def predict_chunk(rows: slice) -> LocalPrediction:
            q = len(queries := Z[rows])
            weights = np.empty((q, WEIGHTING_COUNT, m), np.float32)
            _compute_weights(queries, excluded[rows], kernels, weights)
            moments = np.empty((q, WEIGHTING_COUNT, statistics.shape[1]))
            effective_counts = np.empty((q, WEIGHTING_COUNT))
            _average_statistics(weights, statistics, moments, effective_counts)
            means, variances = np.zeros((2, q, WEIGHTING_COUNT, p))
            prior_weights = _PRIOR_ROW_COUNT / effective_counts
            _condition_on_observed(
                queries, moments, prior_weights, self.covariance, means, variances
            )
            return LocalPrediction(means, variances, self._count_labels(weights, label_count))

        chunks = map_chunks(predict_chunk, len(Z), _CHUNK_SIZE)
        return LocalPrediction(*map(np.concatenate, zip(*chunks, strict=True)))

    def _count_labels(self, weights: Array32, label_count: int) -> Array:
        """The label frequencies (q, label_count), averaged over the two narrow weightings."""
        if not label_count:
            return np.zeros((len(weights), 0))
        narrow = weights[:, :2].astype(np.float64)
        narrow = (narrow / narrow.sum(axis=2, keepdims=True)).mean(axis=1)
        return np.array([np.bincount(self.labels, row, label_count) for row in narrow])


def fit_local_gaussian(gaussian: Gaussian, Z: Array, labels: Indices) -> LocalGaussian:
    """Use Z (m, p) as reference rows, with their missing cells distributed as `gaussian` gives."""
    means, variances = gaussian.predict_missing(Z)
    return LocalGaussian(means, variances, np.ascontiguousarray(gaussian.covariance), labels)


def _build_kernels(means: Array, variances: Array) -> Array32:
    """Each reference cell's μ, 1/2s and ½ log s, shape (3, bandwidths, p + 1, m).

    s is the cell's variance plus the squared bandwidth. The last column is zero, as padding.
    """
    m, p = means.shape
    kernels = np.zeros((3, len(_BANDWIDTHS), p + 1, m), np.float32)
    s = np.ascontiguousarray(variances.T, np.float32) + _BANDWIDTHS[:, None, None] ** 2
    kernels[0, :, :p], kernels[1, :, :p], kernels[2, :, :p] = means.T, 0.5 / s, 0.5 * np.log(s)
    return kernels


@compile_function(input_array(2), input_array(2), output_array(2, numba.float32))
def _compute_sufficient_statistics(means: Array, variances: Array, out: Array32) -> None:
    """For each reference row, E[z] followed by the lower triangle of E[z zᵀ], row by row."""
    m, p = means.shape
    for i in range(m):
        offset = p
        for a in range(p):
            out[i, a] = means[i, a]
            for b in range(a + 1):
                out[i, offset + b] = means[i, a] * means[i, b]
            out[i, offset + a] += variances[i, a]
            offset += a + 1


@compile_function(input_array(1), input_array(4, numba.float32), output_array(2, numba.float32))
def _compute_log_densities(z: Array, kernels: Array32, out: Array32) -> None:
    """out[b, r] = Σₖ log N(z[k]; μ[k, r], s[b, k, r]) over the observed k, up to a constant."""
    observed, padding = np.flatnonzero(~np.isnan(z)), len(z)
    for b in range(len(out)):
        total, half_precision, log_std = out[b], kernels[1, b], kernels[2, b]
        centre = kernels[0, 0]
        total[:] = 0
        # Two cells per pass halve the loads and stores of `total`.
        for index in range(0, len(observed), 2):
            j = observed[index]
            k = observed[index + 1] if index + 1 < len(observed) else padding
            z_j = np.float32(min(max(z[j], -_MAX_Z_SCORE), _MAX_Z_SCORE))
            z_k = np.float32(min(max(z[k], -_MAX_Z_SCORE), _MAX_Z_SCORE) if k < padding else 0)
            for r in range(len(total)):
                u, v = z_j - centre[j, r], z_k - centre[k, r]
                first = u * u * half_precision[j, r] + log_std[j, r]
                total[r] -= first + (v * v * half_precision[k, r] + log_std[k, r])


@compile_function(output_array(1, numba.float32), numba.float32, fastmath=REASSOCIATE | {"nnan"})
def _exponentiate_relative(values: Array32, exponent: np.float32) -> None:
    """values ← exp(exponent · (values − max values))."""
    maximum = values[0]
    for r in range(len(values)):
        maximum = values[r] if values[r] > maximum else maximum
    for r in range(len(values)):
        values[r] = exp_negative(exponent * (maximum - values[r]))


@compile_function(
    input_array(2),
    input_array(1, INT64),
    input_array(4, numba.float32),
    output_array(3, numba.float32),
)
def _compute_weights(Z: Array, excluded: Indices, kernels: Array32, out: Array32) -> None:
    """The unnormalised weights (q, 3, m) of the reference rows for each query.

    They are the sum of the three narrow densities, the sum of their square roots, and the wide one.
    """
    m, cutoff, zero = out.shape[2], np.float32(_WEIGHT_CUTOFF), np.float32(0)
    densities = np.empty((len(_BANDWIDTHS), m), np.float32)
    a, b, c, wide = densities[0], densities[1], densities[2], densities[3]
    for i in range(len(Z)):
        _compute_log_densities(Z[i], kernels, densities)
        if excluded[i] >= 0:
            densities[:, excluded[i]] = -1e30
        _exponentiate_relative(densities[:3].reshape(-1), np.float32(0.5))
        _exponentiate_relative(wide, np.float32(1.0))
        for r in range(m):
            out[i, 0, r] = max(a[r] * a[r] + b[r] * b[r] + c[r] * c[r] - cutoff, zero)
        for r in range(m):
            out[i, 1, r] = max(a[r] + b[r] + c[r] - cutoff, zero)
        for r in range(m):
            out[i, 2, r] = max(wide[r] - cutoff, zero)


@compile_function(
    input_array(3, numba.float32),
    input_array(2, numba.float32),
    output_array(3),
    output_array(2),
    fastmath=REASSOCIATE,
)
def _average_statistics(
    weights: Array32, statistics: Array32, averages: Array, effective_counts: Array
) -> None:
    """Σ w·statistics / Σ w and (Σ w)² / Σ w², over the reference rows with a positive weight.

    A matrix product would visit every row, and its rounding would depend on the batch.
    """
    q, _, m = weights.shape
    rows, nonzero = np.empty(m + 4, np.uint64), np.empty(m + 4, np.float32)
    total = np.empty(statistics.shape[1], np.float32)
    for i in range(q):
        for weighting in range(WEIGHTING_COUNT):
            count = 0
            for r in range(m):
                rows[count], nonzero[count] = r, weights[i, weighting, r]
                count += weights[i, weighting, r] > 0
            rows[count : count + 4], nonzero[count : count + 4], total[:] = 0, 0, 0
            for start in range(0, count, 4):
                a, b, c, d = rows[start], rows[start + 1], rows[start + 2], rows[start + 3]
                w_a, w_b = nonzero[start], nonzero[start + 1]
                w_c, w_d = nonzero[start + 2], nonzero[start + 3]
                for k in range(len(total)):
                    pair = w_a * statistics[a, k] + w_b * statistics[b, k]
                    total[k] += pair + w_c * statistics[c, k] + w_d * statistics[d, k]
            weight_sum = square_sum = 0.0
            for r in range(count):
                weight_sum += nonzero[r]
                square_sum += nonzero[r] * nonzero[r]
            for k in range(len(total)):
                averages[i, weighting, k] = total[k] / weight_sum
            effective_counts[i, weighting] = weight_sum**2 / square_sum


@compile_function(
    input_array(2),
    input_array(3),
    input_array(2),
    input_array(2),
    output_array(3),
    output_array(3),
    fastmath=REASSOCIATE,
)
def _condition_on_observed(
    Z: Array,
    moments: Array,
    prior_weights: Array,
    prior_covariance: Array,
    means: Array,
    variances: Array,
) -> None:
    """μₘ + Σₘₒ Σₒₒ⁻¹ (zₒ − μₒ) and diag(Σₘₘ − Σₘₒ Σₒₒ⁻¹ Σₒₘ), for each row and weighting.

    μ and Σ come from `moments`, the weighted sufficient statistics, and Σ gains the weighted prior.
    With the observed cells first, Σ = L Lᵀ and u = Lₒₒ⁻¹ (zₒ − μₒ), the mean is μₘ + Lₘₒ u.
    """
    p = Z.shape[1]
    factor, whitened = np.empty((p, p)), np.empty(p)
    for i in range(len(Z)):
        observed = np.flatnonzero(~np.isnan(Z[i]))
        order = np.concatenate((observed, np.flatnonzero(np.isnan(Z[i]))))
        for weighting in range(WEIGHTING_COUNT):
            moment, prior_weight = moments[i, weighting], prior_weights[i, weighting]
            for row, a in enumerate(order):
                mean, second_moment = moment[a], moment[p + a * (a + 3) // 2]
                variance = second_moment - mean * mean + prior_weight * prior_covariance[a, a]
                for column in range(min(row, len(observed))):
                    b = order[column]
                    value = moment[p + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)]
                    value += prior_weight * prior_covariance[a, b] - moment[a] * moment[b]
                    for k in range(column):
                        value -= factor[row, k] * factor[column, k]
                    factor[row, column] = value = value / factor[column, column]
                    mean += value * whitened[column]
                    variance -= value * value
                if row < len(observed):
                    factor[row, row] = np.sqrt(
                        max(variance, 0.0) + _JITTER * (second_moment + 0.01)
                    )
                    whitened[row] = (Z[i, a] - mean) / factor[row, row]
                    means[i, weighting, a] = Z[i, a]
                else:
                    means[i, weighting, a] = mean
                    variances[i, weighting, a] = max(variance, 0.0)
