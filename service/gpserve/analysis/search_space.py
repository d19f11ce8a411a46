"""The inputs that `bounds` allow, as the image of a unit cube."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.preprocessing.features import Feature

_MAX_EXACT_INTEGER = 2**53
# A value this close to a whole number differs from it by rounding error.
INTEGER_TOLERANCE = 1e-6
# The runs of a batch keep this distance in each dimension of the unit cube, or if it is smaller,
# this fraction of the spacing of a grid with as many points.
_MIN_SPACING, _GRID_SPACING_FRACTION = 0.03, 0.3


@dataclass(frozen=True, eq=False)
class Dimension:
    """The values that one feature may take: encoded, in the user's units."""

    feature: Feature
    lower: float
    upper: float
    is_discrete: bool = False
    category_codes: Array | None = None
    """The allowed codes of a category, sorted. `lower` and `upper` are then indices into them."""
    scaling: FeatureScaling = field(default_factory=FeatureScaling)
    """Of this feature alone. The unit interval is uniform on that scale."""

    @classmethod
    def from_categories(cls, feature: Feature, codes: Array) -> Self:
        return cls(feature, 0, len(codes) - 1, True, codes)

    @classmethod
    def from_range(cls, feature: Feature, lower: float, upper: float, is_integer: bool) -> Self:
        if not is_integer:
            return cls(feature, lower, upper)
        if math.ceil(lower) > upper:
            raise InvalidInput(
                f"{format_value(feature.name)} is in `integers`, but no whole number lies between "
                f"{lower:g} and {upper:g}. Widen its bounds."
            )
        return cls(feature, float(math.ceil(lower)), float(math.floor(upper)), True)

    @property
    def is_categorical(self) -> bool:
        return self.category_codes is not None

    def restrict_to_days(self) -> Self:
        """Dates without a time of day, if neither bound has one."""
        return replace(self, is_discrete=not (self.lower % 1 or self.upper % 1))

    def restrict_range(self, start: float, end: float) -> Self:
        """The values from the fraction `start` of the range to `end`, in the user's units."""
        width = self.upper - self.lower
        lower, upper = (
            self.upper if u >= 1 else self.lower + max(u, 0) * width for u in (start, end)
        )
        if self.is_discrete:
            lower, upper = np.ceil(lower - INTEGER_TOLERANCE), np.floor(upper + INTEGER_TOLERANCE)
        return replace(self, lower=float(lower), upper=float(upper))

    def _scale_edges(self, lower: Array | float, upper: Array | float) -> Array:
        """Each integer has the interval that rounds to it."""
        margin = self.is_discrete / 2
        return self.scaling.forward(np.array([lower - margin, upper + margin])[..., None])[..., 0]

    @cached_property
    def scaled_edges(self) -> Array:
        """The scaled values at the coordinates 0 and 1."""
        return self._scale_edges(self.lower, self.upper)

    def interpolate_range(self, u: Array, lower: Array | float, upper: Array | float) -> Array:
        """Uniform u in [0, 1], to values in [`lower`, `upper`] that are uniform on its scale."""
        start, end = self._scale_edges(lower, upper)
        values = self.scaling.inverse((start + u * (end - start))[:, None])[:, 0]
        if self.is_discrete:
            values = np.floor(values + 0.5)
        # The endpoints are exact in spite of rounding.
        return np.clip(np.where(u <= 0, lower, np.where(u >= 1, upper, values)), lower, upper)

    def from_unit(self, u: Array) -> Array:
        """Coordinates in [0, 1] to allowed values."""
        values = self.interpolate_range(u, self.lower, self.upper)
        codes = self.category_codes
        return values if codes is None else codes[values.astype(np.int64)]

    def to_unit(self, values: Array) -> Array:
        """The coordinates of the nearest allowed values. It requires `lower` < `upper`."""
        if self.category_codes is not None:
            values = np.searchsorted(self.category_codes, values).astype(np.float64)
        start, end = self.scaled_edges
        scaled = self.scaling.forward(np.clip(values, self.lower, self.upper)[:, None])[:, 0]
        return np.asarray((scaled - start) / (end - start))

    def contains_values(self, values: Array) -> NDArray[np.bool_]:
        if self.category_codes is not None:
            return np.isin(values, self.category_codes)
        return (values >= self.lower) & (values <= self.upper)

    def decode_values(self, values: Array) -> list[Any]:
        """As JSON cells."""
        is_integer = self.feature.type == "number" and self.is_discrete
        if is_integer and max(-self.lower, self.upper) < _MAX_EXACT_INTEGER:
            return list(values.astype(np.int64).tolist())
        return self.feature.decode_values(values)


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """A dimension for each of d features, of which k are free and span the unit cube.

    Rows X (q, d) are in the user's units: a posterior takes `model.scaling.forward(X)`.
    """

    dimensions: tuple[Dimension, ...]

    def apply_scaling(self, scaling: FeatureScaling) -> Self:
        """The same inputs, with a unit cube that is uniform in `scaling.forward(X)`."""
        dimensions = list(self.dimensions)
        for i, column in enumerate(scaling.columns):
            single = FeatureScaling(np.arange(1), scaling.offsets[[i]], scaling.knees[[i]])
            dimensions[column] = replace(dimensions[column], scaling=single)
        return replace(self, dimensions=tuple(dimensions))

    @cached_property
    def names(self) -> list[str]:
        return [dimension.feature.name for dimension in self.dimensions]

    @cached_property
    def free_columns(self) -> Indices:
        """The features that have more than one value, shape (k,)."""
        return np.flatnonzero([dimension.lower < dimension.upper for dimension in self.dimensions])

    @cached_property
    def free_dimensions(self) -> list[Dimension]:
        return [self.dimensions[column] for column in self.free_columns]

    @cached_property
    def _lower_corner(self) -> Array:
        return np.concatenate([dimension.from_unit(np.zeros(1)) for dimension in self.dimensions])

    def from_unit(self, U: Array) -> Array:
        """Points of the unit cube (q, k) to rows (q, d)."""
        X = np.tile(self._lower_corner, (len(U), 1))
        for column, dimension, u in zip(self.free_columns, self.free_dimensions, U.T, strict=True):
            X[:, column] = dimension.from_unit(u)
        return X

    def to_unit(self, X: Array) -> Array:
        """Rows (q, d) to the nearest points of the unit cube (q, k)."""
        U = np.empty((len(X), len(self.free_columns)))
        for column, dimension, u in zip(self.free_columns, self.free_dimensions, U.T, strict=True):
            u[:] = dimension.to_unit(X[:, column])
        return U

    def contains_rows(self, X: Array) -> NDArray[np.bool_]:
        pairs = zip(self.dimensions, X.T, strict=True)
        return np.asarray(np.all([dimension.contains_values(x) for dimension, x in pairs], axis=0))

    def compute_separation(self, X: Array, others: Array, batch_size: int) -> Array:
        """The distance in the unit cube from each row of X to the nearest of `others`, (q,).

        It is a fraction, at most 1, of the spacing that a batch of `batch_size` runs should keep.
        """
        if not len(others):
            return np.ones(len(X))
        k = len(self.free_columns)
        spacing = min(_MIN_SPACING * k**0.5, _GRID_SPACING_FRACTION * batch_size ** (-1 / k))
        # In these units, two categories are at least 1 apart.
        units = [d.upper + 1 if d.is_categorical else 1.0 for d in self.free_dimensions]
        distances = cdist(self.to_unit(X) * units, self.to_unit(others) * units)
        return np.asarray(np.minimum(distances.min(axis=1) / spacing, 1.0))

    def format_runs(self, X: Array, notes: list[str]) -> dict[str, Any]:
        """The result that lists the rows X, with categories, dates and integers decoded."""
        rows: Any = X
        if any(d.is_discrete or d.feature.type != "number" for d in self.dimensions):
            columns = (d.decode_values(x) for d, x in zip(self.dimensions, X.T, strict=True))
            rows = list(map(list, zip(*columns, strict=True)))
        return {"X": rows, "features": self.names, "notes": notes}
