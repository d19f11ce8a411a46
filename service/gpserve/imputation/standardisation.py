"""Standardises encoded rows, with an indicator column for each frequent category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.preprocessing.features import Feature

# The standardised columns of one regression, whose cost grows with the square of their count.
MAX_INPUT_COLUMNS = 32
_MAX_INDICATORS = 11
# Squares are capped at this z-score, so that a few extreme cells do not decide a correlation.
_MAX_Z_SCORE = 3.0
# The ranges of fractions, percentages, and quantities of one sign.
_CONVENTIONAL_RANGES = ((0.0, 1.0), (0.0, 100.0), (0.0, np.inf), (-np.inf, 0.0))


class ColumnScale(NamedTuple):
    """The map from one feature to its standardised columns, and the feature's range."""

    codes: Array
    """The categories that have an indicator, the most frequent first. Empty for a number."""
    mean: Array
    std: float
    observed_range: tuple[float, float]
    bounds: tuple[float, float]
    """The inferred support, to which imputed values are clipped."""
    reference_code: int = 0
    """The most frequent category that has no indicator."""


@dataclass(frozen=True)
class Standardiser:
    features: tuple[Feature, ...]
    scales: tuple[ColumnScale, ...]

    def select_features(self, indices: Indices) -> Standardiser:
        features = tuple(self.features[j] for j in indices)
        return Standardiser(features, tuple(self.scales[j] for j in indices))

    def refit_numeric_scales(self, X: Array, indices: Sequence[int]) -> Standardiser:
        """The standardiser with the given numeric features' scales fitted to X (n, d)."""
        scales = list(self.scales)
        for j in indices:
            if not np.isnan(X[:, j]).all():
                scales[j] = _fit_numeric_scale(X[:, j])
        return Standardiser(self.features, tuple(scales))

    def select_inputs(self, association: Array, max_columns: int) -> Indices:
        """The features with the largest `association` (d,) that fit in `max_columns`, sorted."""
        ranked = np.argsort(-association, kind="stable")
        widths = np.bincount(self.feature_indices)
        return np.sort(ranked[np.cumsum(widths[ranked]) <= max_columns])

    @cached_property
    def feature_indices(self) -> Indices:
        """The feature of each standardised column, shape (p,)."""
        return np.repeat(np.arange(len(self.scales)), [len(scale.mean) for scale in self.scales])

    @cached_property
    def _column_parameters(self) -> tuple[Array, Array, Array]:
        """Each standardised column's category (NaN for a number), mean and std, shape (p,)."""
        codes = [scale.codes if len(scale.codes) else [np.nan] for scale in self.scales]
        means = np.concatenate([scale.mean for scale in self.scales])
        stds = np.array([scale.std for scale in self.scales])[self.feature_indices]
        return np.concatenate(codes), means, stds

    @property
    def bounds(self) -> Array:
        """Shape (2, d)."""
        return np.array([scale.bounds for scale in self.scales]).T

    def encode_rows(self, X: Array, unseen_value: float = np.nan) -> Array:
        """(n, d) to (n, p). By default an unseen category is encoded as missing."""
        codes, means, stds = self._column_parameters
        Z, is_indicator = X.take(self.feature_indices, axis=1), ~np.isnan(codes)
        if is_indicator.any():
            cells = Z[:, is_indicator]
            indicators = np.where(cells >= 0, cells == codes[is_indicator], unseen_value)
            Z[:, is_indicator] = np.where(np.isnan(cells), np.nan, indicators)
        return (Z - means) / stds

    def fill_missing(self, X: Array, Z: Array) -> Array:
        """X (n, d) with its missing cells decoded from Z (n, p); for a category, the mode."""
        X = X.copy()
        for k in np.flatnonzero(np.isnan(X).any(axis=0)):
            scale, is_missing = self.scales[k], np.isnan(X[:, k])
            values = Z[np.ix_(is_missing, self.feature_indices == k)] * scale.std + scale.mean
            if len(scale.codes):
                modes = np.c_[values, 1 - values.sum(axis=1)].argmax(axis=1)
                values = np.append(scale.codes, scale.reference_code)[modes, None]
            X[is_missing, k] = values[:, 0]
        return X

    def compute_association(self, X: Array) -> Array:
        """At [j, k], the larger absolute correlation of feature j with k and with k², (d, d)."""
        Z = self.encode_rows(X)
        linear, squared = map(_normalise_columns, (Z, np.minimum(Z**2, _MAX_Z_SCORE**2)))
        association = np.maximum(np.abs(linear.T @ linear), np.abs(linear.T @ squared))
        starts = np.flatnonzero(np.diff(self.feature_indices, prepend=-1))
        association = np.maximum.reduceat(np.maximum.reduceat(association, starts), starts, axis=1)
        np.fill_diagonal(association, np.inf)
        return association


def fit_standardiser(X: Array, features: Sequence[Feature]) -> Standardiser:
    categorical_count = sum(bool(feature.categories) for feature in features)
    available_columns = MAX_INPUT_COLUMNS - len(features) + categorical_count
    max_indicators = int(
        np.clip(available_columns // max(categorical_count, 1), 2, _MAX_INDICATORS)
    )
    scales = (
        _fit_category_scale(column, len(feature.categories), max_indicators)
        if feature.categories
        else _fit_numeric_scale(column)
        for column, feature in zip(X.T, features, strict=True)
    )
    return Standardiser(tuple(features), tuple(scales))


def _normalise_columns(values: Array) -> Array:
    """Each column centred and scaled to unit norm, with 0 for a missing cell."""
    is_observed = ~np.isnan(values)
    means = np.nansum(values, axis=0) / is_observed.sum(axis=0).clip(1)
    centred = is_observed * (np.nan_to_num(values) - means)
    return np.asarray(centred / np.linalg.norm(centred, axis=0).clip(1e-12))


def _fit_category_scale(column: Array, category_count: int, max_indicators: int) -> ColumnScale:
    counts = np.bincount(column[column >= 0].astype(int), minlength=category_count)
    order = np.argsort(-counts, kind="stable")[: max_indicators + 1]
    codes, unbounded = order[: max(len(order) - 1, 1)], (-np.inf, np.inf)
    fractions = counts[codes] / counts.sum()
    return ColumnScale(codes.astype(np.float64), fractions, 0.5, unbounded, unbounded, order[-1])


def _fit_numeric_scale(column: Array) -> ColumnScale:
    observed = column[~np.isnan(column)]
    low, high = float(observed.min()), float(observed.max())
    std = float(observed.std()) if high > low else 1.0
    mean = np.array([observed.mean()])
    return ColumnScale(observed[:0], mean, std or 1.0, (low, high), _infer_bounds(observed))


def _infer_bounds(observed: Array) -> tuple[float, float]:
    """The narrowest conventional range that fits, or an extreme that many values equal."""
    low, high = float(observed.min()), float(observed.max())
    lower, upper = next(
        ((a, b) for a, b in _CONVENTIONAL_RANGES if a <= low and _is_upper_bound(b, high)),
        (-np.inf, np.inf),
    )
    # Ties are frequent at the end of a measurement scale, and rare at a sample extreme.
    min_tie_count = max(3, 0.01 * len(observed))
    return (
        low if np.count_nonzero(observed == low) >= min_tie_count else lower,
        high if np.count_nonzero(observed == high) >= min_tie_count else upper,
    )


def _is_upper_bound(bound: float, maximum: float) -> bool:
    """Whether `maximum` is at most `bound` and, for a bound of 1 or 100, within 10% of it."""
    return maximum <= bound and (bound in (0.0, np.inf) or maximum >= 0.9 * bound)
