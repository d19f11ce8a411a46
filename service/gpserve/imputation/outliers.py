"""Gross outliers: cells far beyond their column's tail that the rest of the row does not predict.

They are treated as missing, both in the training rows and in the inputs of a query.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array
from gpserve.gp.progress import check_cancelled
from gpserve.imputation.gaussian_em import fit_gaussian
from gpserve.imputation.local_gaussian import fit_local_gaussian
from gpserve.imputation.standardisation import Standardiser, fit_standardiser
from gpserve.preprocessing.features import Feature

Mask = NDArray[np.bool_]

_MIN_ROW_COUNT = 20
# A tail's width is this quantile of the deviations from the median on its side. That is the 90th
# percentile of a continuous column, so up to a tenth of the cells may be outliers on each side.
_TAIL_QUANTILE = 0.8
# In tail widths from the median: 6.4 standard deviations of a normal column.
_FENCE_DISTANCE = 5
# Φ⁻¹(0.9) / Φ⁻¹(0.75).
_QUARTILES_PER_WIDTH = 1.9
# √n times the standard error of the log ratio of the two quartile distances.
_LOG_RATIO_STD = 2.7
# The asymmetry is limited to that of a plain lognormal, since a bimodal column can show any.
_MAX_RATIO_RANGE = (2.0, 1e3)
# An extreme cell is genuine if it is predicted to within this fraction of its deviation.
_MAX_RELATIVE_ERROR = 0.5
_MAX_PREDICTOR_COLUMNS = 12
_MAX_REFERENCE_ROWS = 1_000


def find_outliers(X: Array, fences: Array) -> Mask:
    """Which cells of X (n, d) are outside fences (2, d)."""
    return np.asarray((fences[0] > X) | (fences[1] < X))


def create_infinite_fences(feature_count: int) -> Array:
    """Fences (2, d) that exclude no value."""
    return np.tile([[-np.inf], [np.inf]], feature_count)


def mask_outliers(X: Array, fences: Array) -> Array:
    """X (n, d) with NaN in the cells outside fences (2, d)."""
    return np.where(find_outliers(X, fences), np.nan, X)


def fit_outlier_fences(X: Array, features: Sequence[Feature]) -> Array:
    """The lower and upper fence (2, d) of each column of X, infinite where it has no outliers."""
    tail_fences = np.array(list(map(_compute_tail_fences, X.T, features, strict=True))).T
    is_extreme = find_outliers(X, tail_fences)
    fences = create_infinite_fences(len(features))
    if not is_extreme.any():
        return fences
    standardiser = fit_standardiser(mask_outliers(X, tail_fences), features)
    association = standardiser.compute_association(X.clip(*tail_fences))
    for j in np.flatnonzero(is_extreme.any(axis=0)):
        check_cancelled()
        inputs = standardiser.select_inputs(association[j], _MAX_PREDICTOR_COLUMNS)
        predictions = _predict_extreme_cells(
            X[:, inputs],
            is_extreme[:, inputs],
            standardiser.select_features(inputs),
            int(np.searchsorted(inputs, j)),
        )
        median = np.nanmedian(X[:, j])
        deviations = X[is_extreme[:, j], j] - median
        errors = np.abs(predictions - median - deviations)
        is_predicted = errors <= _MAX_RELATIVE_ERROR * np.abs(deviations)
        for side, sign in enumerate((-1, 1)):
            on_side, nearest = sign * deviations > 0, sign * (tail_fences[side, j] - median)
            distance = _select_fence(sign * deviations[on_side], is_predicted[on_side], nearest)
            fences[side, j] = median + sign * distance
    return fences


def _compute_tail_fences(column: Array, feature: Feature) -> tuple[float, float]:
    """The values beyond which a cell is extreme, extrapolated from the column's quantiles.

    If one side is r times as wide as the other, each further width on it is r times the last, as in
    a shifted lognormal distribution.
    """
    check_cancelled()
    observed = column[~np.isnan(column)]
    if feature.categories or len(observed) < _MIN_ROW_COUNT:
        return -np.inf, np.inf
    median = float(np.median(observed))
    # Shape (2 sides, 2): the distances to the quartile and to the tail quantile.
    quartiles, widths = np.transpose(
        [
            np.quantile(side[side > 0], [0.5, _TAIL_QUANTILE], method="lower")
            if side.max() > 0
            else np.zeros(2)
            for side in (median - observed, observed - median)
        ]
    )
    ratios = np.ones(2)
    if quartiles.all():
        # From the quartiles, which outliers hardly move, and reduced by one standard error.
        standard_error = _LOG_RATIO_STD / np.sqrt(len(observed))
        log_ratios = np.log(quartiles) - np.log(quartiles[::-1]) - standard_error
        lognormal_ratio = 1 + widths[1] / median if median > widths[0] else 0.0
        max_ratio = np.clip(lognormal_ratio, *_MAX_RATIO_RANGE)
        ratios = np.exp((_QUARTILES_PER_WIDTH * log_ratios).clip(0.0, np.log(max_ratio)))
    lower, upper = widths * sum(ratios**power for power in range(_FENCE_DISTANCE))
    return median - lower, median + upper


def _predict_extreme_cells(
    X: Array, is_extreme: Mask, standardiser: Standardiser, target: int
) -> Array:
    """The leave-one-out local prediction of each extreme cell of column `target`.

    The global Gaussian is fitted without extreme cells, but the reference rows keep theirs. So a
    cell is predicted if it extends the trend of the others, or if similar rows have similar values.
    """
    extreme = np.flatnonzero(is_extreme[:, target])
    ordinary = np.flatnonzero(~is_extreme[:, target] & ~np.isnan(X[:, target]))
    ordinary = ordinary[:_MAX_REFERENCE_ROWS]
    gaussian = fit_gaussian(standardiser.encode_rows(np.where(is_extreme, np.nan, X)[ordinary]))
    references = standardiser.encode_rows(X[np.r_[extreme, ordinary]])
    local_gaussian = fit_local_gaussian(gaussian, references, np.zeros(len(references), np.int64))
    column = np.searchsorted(standardiser.feature_indices, target)
    queries = references[: len(extreme)].copy()
    queries[:, column] = np.nan
    means = local_gaussian.predict_rows(queries, np.arange(len(extreme))).means[:, 0, column]
    scale = standardiser.scales[target]
    return np.asarray(scale.mean + scale.std * means)


def _select_fence(deviations: Array, is_predicted: Mask, nearest: float) -> float:
    """The distance from the median that best separates predicted extreme cells from the others.

    The candidates are `nearest`, and a margin beyond each predicted cell. Ties go to the furthest.
    """
    candidates = np.r_[nearest, np.sort(deviations[is_predicted]) / _MAX_RELATIVE_ERROR, np.inf]
    order = np.argsort(deviations)
    net_predicted = np.r_[0, np.cumsum(np.where(is_predicted[order], 1, -1))]
    scores = net_predicted[np.searchsorted(deviations[order], candidates, side="right")]
    return float(candidates[scores == scores.max()][-1])
