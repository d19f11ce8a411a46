"""The principal directions of a table of targets, and the projection of rows on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.progress import check_cancelled

MAX_COMPONENTS = 32
# The held-out bases are computed within this many leading directions, and for this many folds.
_HELD_OUT_DIRECTIONS, _FOLD_COUNT = 4 * MAX_COMPONENTS, 20
# A direction with a smaller fraction of the first one's variance holds only rounding error.
_MIN_VARIANCE_FRACTION = 1e-24
# The imputation of missing cells iterates this often before it adds a direction.
_ITERATIONS_PER_RANK = 4
# A score is treated as missing if missing cells multiply its error variance by more than this.
_MAX_VARIANCE_INFLATION = 10.0
# Targets are standardised if their standard deviations differ by more than this ratio, and that
# divides the geometric mean of their squared reconstruction errors by more than this gain.
_COMPARABLE_SCALE_RATIO, _STANDARDISATION_GAIN = 10.0, 1.5
_BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Basis:
    """y = offset + scale·(scores @ directions) + residual, for t targets and r components."""

    offset: Array
    scale: Array
    directions: Array
    """Orthonormal rows, shape (r, t)."""
    variances: Array
    """Of the scores, in descending order, shape (r,)."""
    residual_variance: float = 0.0
    """Of the scaled residual, summed over the targets."""

    @cached_property
    def loadings(self) -> Array:
        """Shape (r, t), in the targets' units."""
        return self.directions * self.scale

    def truncate_rank(self, count: int) -> Self:
        return replace(
            self,
            directions=self.directions[:count].copy(),
            variances=self.variances[:count],
            residual_variance=self.residual_variance + float(self.variances[count:].sum()),
        )

    def estimate_scores(self, Y: Array) -> tuple[Array, Array]:
        """The scores (n, r) of rows Y (n, t), and the factor by which NaN cells raise their error.

        With the observed columns W of `directions` and the residual variance σ² of one cell, the
        scores of an incomplete row are (W Wᵀ + σ²·diag(1/variances))⁻¹ W y.
        """
        is_observed, W = ~np.isnan(Y), self.directions
        scores = np.where(is_observed, (Y - self.offset) / self.scale, 0.0) @ W.T
        inflation, incomplete = np.ones(scores.shape), np.flatnonzero(~is_observed.all(axis=1))
        ridge = np.diag(self.residual_variance / W.shape[1] / (self.variances + TINY) + 1e-12)
        batch_size = max(1, _BATCH_CELLS // W.size)
        for start in range(0, len(incomplete), batch_size):
            rows = incomplete[start : start + batch_size]
            inverse = np.linalg.inv((W * is_observed[rows, None]) @ W.T + ridge)
            scores[rows] = np.matvec(inverse, scores[rows])
            inflation[rows] = inverse.diagonal(axis1=1, axis2=2)
        return scores, inflation

    def project_rows(self, Y: Array) -> Array:
        """Scores (n, r), with NaN where a row's observed cells do not determine the score."""
        scores, inflation = self.estimate_scores(Y)
        has_target = ~np.isnan(Y).all(axis=1, keepdims=True)
        is_determined = inflation <= _MAX_VARIANCE_INFLATION
        # If most rows are as incomplete, approximate scores are better than none.
        is_determined |= np.sum(is_determined & has_target, axis=0) < has_target.sum() / 2
        return np.where(is_determined & has_target, scores, np.nan)

    def impute_cells(self, Y: Array) -> Array:
        """Y with each NaN replaced by its reconstruction from the other cells of its row."""
        if not (is_missing := np.isnan(Y)).any():
            return Y
        return np.where(is_missing, self.offset + self.estimate_scores(Y)[0] @ self.loadings, Y)


def decompose_targets(Y: Array, scale: Array) -> Basis:
    """Every direction in which the complete rows Y (n, t) vary, and at least one."""
    offset = Y[0] + np.mean(Y - Y[0], axis=0)
    _, singular_values, directions = np.linalg.svd((Y - offset) / scale, full_matrices=False)
    variances = singular_values**2 / len(Y)
    rank = max(1, int(np.sum(variances[: len(Y) - 1] > _MIN_VARIANCE_FRACTION * variances[0])))
    # The sign of a singular vector is arbitrary, and would depend on the order of the rows.
    largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], axis=1)
    return Basis(offset, scale, (directions * np.sign(largest))[:rank], variances[:rank])


def compute_target_scales(Y: Array) -> Array:
    """The standard deviation of each target (t,), or 1 if it is constant."""
    return np.where(np.nanmax(Y, axis=0) > np.nanmin(Y, axis=0), np.nanstd(Y, axis=0), 1.0)


def impute_targets(Y: Array) -> Array:
    """Y (n, t) without NaN, by alternating between a basis and the reconstruction from it."""
    if not (is_missing := np.isnan(Y)).any():
        return Y
    scale, complete = compute_target_scales(Y), np.where(is_missing, np.nanmean(Y, axis=0), Y)
    max_rank = int(np.clip(min(Y.shape) // 2, 1, MAX_COMPONENTS))
    subspace = decompose_targets(complete, scale).directions[:max_rank]
    for rank in np.repeat(np.arange(1, len(subspace) + 1), _ITERATIONS_PER_RANK).tolist():
        check_cancelled()
        # One step of subspace iteration costs O(n·t·rank), where an SVD costs O(n·t·min(n, t)).
        offset = complete.mean(axis=0)
        centred = (complete - offset) / scale
        left = np.linalg.qr(centred @ subspace.T)[0]
        _, singular_values, subspace = np.linalg.svd(left.T @ centred, full_matrices=False)
        kept = subspace[:rank]
        residual_variance = float(np.sum((centred - centred @ kept.T @ kept) ** 2)) / len(Y)
        variances = singular_values[:rank] ** 2 / len(Y)
        complete = Basis(offset, scale, kept, variances, residual_variance).impute_cells(Y)
    return complete


def compute_held_out_residuals(Y: Array, basis: Basis, count: int, inputs: Indices) -> Array:
    """Each complete row of Y minus its projection on `count` components of the other folds.

    `basis` is `decompose_targets(Y, …)`. The rows with one value of `inputs` are in one fold.
    """
    directions, residuals = basis.directions[:_HELD_OUT_DIRECTIONS], Y - basis.offset
    scores = (residuals / basis.scale) @ directions.T
    gram, folds, explained = scores.T @ scores, inputs % _FOLD_COUNT, np.zeros(scores.shape)
    for fold in np.unique(folds) if folds.any() else ():
        members = scores[folds == fold]
        other_count = len(Y) - len(members)
        mean = -members.sum(axis=0) / other_count
        scatter = gram - members.T @ members - other_count * np.outer(mean, mean)
        vectors = np.linalg.eigh(scatter)[1][:, -count:]
        explained[folds == fold] = mean + (members - mean) @ vectors @ vectors.T
    return np.asarray(residuals - explained @ directions * basis.scale)


def select_basis(Y: Array, inputs: Indices) -> Basis:
    """`decompose_targets` in the targets' own units, unless those differ too much to compare."""
    scale = compute_target_scales(Y)
    varying, unscaled = scale[np.ptp(Y, axis=0) > 0], decompose_targets(Y, np.ones(len(scale)))
    if varying.max(initial=0.0) < _COMPARABLE_SCALE_RATIO * varying.min(initial=np.inf):
        return unscaled
    bases = unscaled, decompose_targets(Y, scale)
    count = max(1, min(MAX_COMPONENTS, *(len(basis.variances) for basis in bases)) // 4)
    plain, standardised = (
        np.log(
            np.mean((compute_held_out_residuals(Y, basis, count, inputs) / scale) ** 2, 0) + 1e-20
        )
        for basis in bases
    )
    return bases[int(np.mean(plain - standardised) > np.log(_STANDARDISATION_GAIN))]


def compute_noise_threshold(basis: Basis, row_count: int) -> float:
    """The variance below which a direction may be white noise: Gavish and Donoho (2014), (5)."""
    sizes = row_count, len(basis.offset)
    ratio = min(sizes) / max(sizes)
    variances = np.pad(basis.variances, (0, min(sizes) - len(basis.variances)))
    return float(np.polyval([0.56, -0.95, 1.82, 1.43], ratio) ** 2 * np.median(variances))
