"""A multivariate Gaussian for a standardised table with missing values, fitted by EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpserve.gp.arrays import INT64, Array, Indices, compile_function, input_array
from gpserve.gp.progress import check_cancelled

# Bounds the memory of one batch of conditional covariances.
_MAX_BLOCK_ELEMENTS = 2**21
_MAX_ITERATIONS = 40
# EM stops when no element of the standardised covariance changes by more than this.
_TOLERANCE = 2e-3
# Columns per row. The shrinkage formula needs a ratio well below 1.
_MAX_CONCENTRATION = 0.5


class MissingBlock(NamedTuple):
    """r rows with k missing cells each, and the cells' covariance given the observed ones."""

    rows: Indices  # (r,)
    columns: Indices  # (r, k)
    covariance: Array  # (r, k, k)


@compile_function(input_array(2), input_array(2, INT64))
def _invert_blocks(P: Array, columns: Indices) -> Array:
    """(Pₘₘ)⁻¹, shape (r, k, k), for each row m of `columns` (r, k). P is positive definite.

    Gauss-Jordan elimination needs no pivoting here, and a LAPACK call would cost more than it.
    """
    r, k = columns.shape
    blocks, pivot_row = np.empty((r, k, k)), np.empty(k)
    for i in range(r):
        for a in range(k):
            for b in range(k):
                blocks[i, a, b] = P[columns[i, a], columns[i, b]]
        for pivot in range(k):
            reciprocal, blocks[i, pivot, pivot] = 1 / blocks[i, pivot, pivot], 1.0
            for b in range(k):
                pivot_row[b] = blocks[i, pivot, b] * reciprocal
            for a in range(k):
                factor, blocks[i, a, pivot] = blocks[i, a, pivot], 0.0
                for b in range(k):
                    blocks[i, a, b] -= factor * pivot_row[b]
            for b in range(k):
                blocks[i, pivot, b] = pivot_row[b]
    return blocks


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    covariance: Array

    @cached_property
    def precision(self) -> Array:
        return np.asarray(np.linalg.inv(self.covariance), dtype=np.float64)

    def iterate_missing_blocks(self, Z: Array) -> Iterator[MissingBlock]:
        """With P the precision, the missing cells m of a row of Z have the covariance (Pₘₘ)⁻¹.

        Rows are batched by their missing count, so the cost is independent of the pattern count.
        """
        is_missing = np.isnan(Z)
        missing_counts = is_missing.sum(axis=1)
        for k in np.unique(missing_counts[missing_counts > 0]).tolist():
            group = np.flatnonzero(missing_counts == k)
            batch_size = max(1, _MAX_BLOCK_ELEMENTS // k**2)
            for rows in np.split(group, range(batch_size, len(group), batch_size)):
                check_cancelled()
                columns = np.flatnonzero(is_missing[rows]).reshape(-1, k) % Z.shape[1]
                yield MissingBlock(rows, columns, _invert_blocks(self.precision, columns))

    def predict_missing(self, Z: Array, scatter: Array | None = None) -> tuple[Array, Array]:
        """Each cell's conditional mean μₘ − (Pₘₘ)⁻¹ Pₘₒ (zₒ − μₒ) and variance, (n, p) each.

        The rows' conditional covariances are added to `scatter`, shape (p, p).
        """
        weighted_residuals = np.nan_to_num(Z - self.mean) @ self.precision
        means, variances = Z.copy(), np.zeros(Z.shape)
        for rows, columns, covariance in self.iterate_missing_blocks(Z):
            cells = rows[:, None], columns
            means[cells] = self.mean[columns] - np.matvec(covariance, weighted_residuals[cells])
            variances[cells] = np.diagonal(covariance, axis1=1, axis2=2)
            if scatter is not None:
                np.add.at(scatter, (columns[:, :, None], columns[:, None, :]), covariance)
        return means, variances

    def compute_mahalanobis(self, Z: Array) -> Array:
        """(z − μ)ᵀ P (z − μ) for each row of a complete Z (n, p)."""
        centred = Z - self.mean
        return np.asarray(np.vecdot(centred @ self.precision, centred))


def fit_gaussian(Z: Array) -> Gaussian:
    """The MAP Gaussian for Z (n, p), under a prior equivalent to a few uncorrelated rows."""
    n, p = Z.shape
    # Keeps the covariance of collinear and wide tables invertible, with negligible bias.
    prior_row_count = 1e-4 * n + p**2 / n * 0.25
    gaussian = Gaussian(np.zeros(p), np.eye(p))
    for _ in range(_MAX_ITERATIONS):
        check_cancelled()
        scatter = prior_row_count * np.eye(p)
        completed, _ = gaussian.predict_missing(Z, scatter)
        mean = completed.mean(axis=0)
        covariance = ((completed - mean).T @ (completed - mean) + scatter) / (n + prior_row_count)
        change = np.abs(covariance - gaussian.covariance).max()
        gaussian = Gaussian(mean, covariance)
        if change < _TOLERANCE:
            break
    return gaussian


def fit_shrunk_gaussian(Z: Array) -> Gaussian:
    """`fit_gaussian`, with the sampling noise removed from the eigenvalues of its correlation.

    This is the quadratic-inverse shrinkage of Ledoit and Wolf (2022). It pulls together eigenvalues
    that differ only by chance, and keeps isolated ones: strong factors and exact linear relations.
    """
    gaussian, (n, p) = fit_gaussian(Z), Z.shape
    # A correlation is estimated from the rows in which both cells are observed.
    concentration = min(p / (n * np.mean(~np.isnan(Z)) ** 2), _MAX_CONCENTRATION)
    stds = np.sqrt(gaussian.covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(gaussian.covariance / np.outer(stds, stds))
    inverses = 1 / eigenvalues
    bandwidth = (concentration**2 / p) ** 0.35
    # The smoothed Stieltjes transform of the inverse eigenvalues, at each of them.
    stieltjes = np.mean(inverses / (inverses * (1 + 1j * bandwidth) - inverses[:, None]), axis=1)
    shrunk = eigenvalues / np.abs(1 - concentration + concentration * stieltjes) ** 2
    correlation = (eigenvectors * shrunk) @ eigenvectors.T
    factors = stds / np.sqrt(correlation.diagonal())
    return Gaussian(gaussian.mean, correlation * np.outer(factors, factors))
