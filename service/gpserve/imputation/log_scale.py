"""Logarithmic scales for right-skewed, non-negative columns, and the choice of when to use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from gpserve.gp.arrays import Array
from gpserve.imputation.gaussian_em import fit_gaussian
from gpserve.imputation.standardisation import Standardiser
from gpserve.preprocessing.features import Feature

_MIN_ROW_COUNT = 20
_MIN_SKEWNESS = 0.7
_SHIFT_COUNT = 10
# The scales are compared on this many rows.
_MAX_SELECTION_ROWS = 500
# A skewed column's few largest values decide its squared error, and the absolute error favours
# log scales that raise the RMSE.
_ERROR_POWER = 1.5
# A predicted median is at most this multiple of the observed maximum.
_MAX_EXTRAPOLATION = 10.0
# A predictive distribution ends at the observed maximum, or at this multiple of its median.
_MIN_LIMIT_RATIO = 2.0
_MAX_LOG_VARIANCE = 400.0


class LogScale(NamedTuple):
    """t = log(x + shift), fitted to a column with the given range."""

    shift: float
    minimum: float
    maximum: float

    def transform_values(self, x: Array) -> Array:
        """A value below half the observed minimum, which may have no logarithm, is raised to it."""
        return np.asarray(np.log(np.maximum(x, self.minimum / 2) + self.shift))

    def compute_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and the variance of x = exp(t) − shift, for t ~ N(mean, variance) and t < u.

        E exp(kt) = exp(k·mean + k²σ²/2) Φ(a − kσ) / Φ(a), with a = (u − mean)/σ. Without the limit
        u, a wide σ would put most of both moments in a tail far beyond the observed values.
        """
        log_maximum = np.log(self.maximum + self.shift)
        mean = np.minimum(mean, log_maximum + np.log(_MAX_EXTRAPOLATION))
        std = np.sqrt(variance.clip(1e-100, _MAX_LOG_VARIANCE))
        a = np.maximum(log_maximum - mean, np.log(_MIN_LIMIT_RATIO)) / std
        zeroth, first, second = (log_ndtr(a - k * std) for k in range(3))
        expected = np.exp(mean + std**2 / 2 + first - zeroth)
        relative_variance = np.expm1(std**2 + second - 2 * first + zeroth)
        return expected - self.shift, expected**2 * relative_variance


@dataclass(frozen=True)
class ColumnTransforms:
    scales: tuple[LogScale | None, ...]
    """For each feature; None for its own scale."""

    def transform_rows(self, X: Array) -> Array:
        X = X.copy()
        for j, scale in enumerate(self.scales):
            if scale:
                X[:, j] = scale.transform_values(X[:, j])
        return X

    def transform_standardiser(self, standardiser: Standardiser, X: Array) -> Standardiser:
        """The standardiser of the transformed rows, given that of X (n, d)."""
        indices = [j for j, scale in enumerate(self.scales) if scale]
        return standardiser.refit_numeric_scales(self.transform_rows(X), indices)


def fit_log_scale(column: Array, feature: Feature) -> LogScale | None:
    """The scale that removes the skew of a non-negative column, or None if it has none.

    The shift is the smallest that leaves no significant skew to the left.
    """
    observed = column[~np.isnan(column)]
    if feature.type != "number" or len(observed) < _MIN_ROW_COUNT or observed.min() < 0:
        return None
    if len(np.unique(observed)) < 3 or _compute_skewness(observed) < _MIN_SKEWNESS:
        return None
    positive = observed[observed > 0]
    has_zeros = len(positive) < len(observed)
    smallest_shift = np.quantile(positive, 0.1) if has_zeros else positive.min() / 10
    standard_error = np.sqrt(6 / len(observed))
    for shift in np.geomspace(smallest_shift, 3 * np.median(positive), _SHIFT_COUNT):
        if _compute_skewness(np.log(observed + shift)) > -2 * standard_error:
            break
    return LogScale(float(shift), float(observed.min()), float(observed.max()))


def select_transforms(
    X: Array, standardiser: Standardiser, target: int, candidates: Sequence[LogScale | None]
) -> ColumnTransforms:
    """Choose the log scale or not for the target, and likewise for all its predictors together.

    The criterion is the error, in the target's own units, of a Gaussian fitted on those scales.
    X (n, d) are rows with the target observed, and `candidates` the results of `fit_log_scale`.
    """
    choices = dict.fromkeys(
        ColumnTransforms(
            tuple(
                scale if (log_target if j == target else log_predictors) else None
                for j, scale in enumerate(candidates)
            )
        )
        for log_target in (False, True)
        for log_predictors in (False, True)
    )
    if len(choices) == 1 or len(X) < _MIN_ROW_COUNT:
        return next(iter(choices))
    return min(choices, key=lambda choice: _score_transforms(choice, X, standardiser, target))


def _score_transforms(
    transforms: ColumnTransforms, X: Array, standardiser: Standardiser, target: int
) -> float:
    """The mean error of the Gaussian's predictions of the target on the first rows of X."""
    standardiser, X = transforms.transform_standardiser(standardiser, X), X[:_MAX_SELECTION_ROWS]
    Z, scale = standardiser.encode_rows(transforms.transform_rows(X)), standardiser.scales[target]
    is_target = standardiser.feature_indices == target
    means, variances = fit_gaussian(Z).predict_missing(np.where(is_target, np.nan, Z))
    if len(scale.codes):
        return float(np.mean((Z - means)[:, is_target] ** 2))
    column = is_target.argmax()
    mean, variance = scale.mean + scale.std * means[:, column], scale.std**2 * variances[:, column]
    if log_scale := transforms.scales[target]:
        mean, variance = log_scale.compute_moments(mean, variance)
    return float(np.mean(np.abs(mean.clip(X[:, target].min()) - X[:, target]) ** _ERROR_POWER))


def _compute_skewness(values: Array) -> float:
    centred = values - values.mean()
    centred = centred / (np.abs(centred).max() or 1.0)
    return float(np.mean(centred**3) / (np.mean(centred**2) or 1.0) ** 1.5)
