"""The scale on which each feature is modelled: linear or logarithmic."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels import InputDerivatives
from gpserve.model.coordinates import Coordinates

# The logarithm continues linearly below this fraction of the smallest shifted training value.
_KNEE_FRACTION = 0.1
# A feature with zeros is shifted by this quantile of its positive values.
_OFFSET_QUANTILE = 0.1


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """z = log(x + offset) in `columns`, and linear below x + offset = knee, so every x has a z."""

    columns: Indices = field(default_factory=lambda: np.arange(0))
    offsets: Array = field(default_factory=lambda: np.empty(0))
    knees: Array = field(default_factory=lambda: np.empty(0))
    coordinates: Coordinates | None = None
    """Their longitude is shifted by whole turns, so that each position has one value."""

    @classmethod
    def from_data(cls, X: Array, columns: Sequence[int]) -> Self:
        """For these columns of X, each of which is non-negative and somewhere positive."""
        values = X[:, list(columns)].T
        offsets = [0.0 if x.min() > 0 else np.quantile(x[x > 0], _OFFSET_QUANTILE) for x in values]
        knees = _KNEE_FRACTION * (values.min(axis=1, initial=np.inf) + offsets)
        return cls(np.array(columns, np.int64), np.array(offsets, np.float64), knees)

    def __bool__(self) -> bool:
        return len(self.columns) > 0 or self.coordinates is not None

    def forward(self, X: Array) -> Array:
        """Rows (…, d) in the user's units, to the GPs' inputs."""
        return self.take_logs(self.coordinates.to_contiguous(X) if self.coordinates else X)

    def take_logs(self, X: Array) -> Array:
        """The part of `forward` that increases in each feature, and so maps bounds to bounds."""
        if not len(self.columns):
            return X
        Z, shifted = X.copy(), X[..., self.columns] + self.offsets
        above = np.maximum(shifted, self.knees)
        Z[..., self.columns] = np.log(above) + (shifted - above) / self.knees
        return Z

    def inverse(self, Z: Array) -> Array:
        Z = self.coordinates.to_input_convention(Z) if self.coordinates else Z
        if not len(self.columns):
            return Z
        X, scaled = Z.copy(), Z[..., self.columns]
        above = np.maximum(scaled, np.log(self.knees))
        X[..., self.columns] = np.exp(above) * (1 + scaled - above) - self.offsets
        return X

    def compute_derivatives(self, X: Array) -> tuple[Array, Array]:
        """dz/dx and d²z/dx² at the rows X (q, d), each of that shape."""
        first, second = np.ones(X.shape), np.zeros(X.shape)
        shifted = X[:, self.columns] + self.offsets
        first[:, self.columns] = slope = 1 / np.maximum(shifted, self.knees)
        second[:, self.columns] = np.where(shifted > self.knees, -(slope**2), 0.0)
        return first, second

    def pull_back(self, scaled: InputDerivatives, X: Array, direction: Array) -> InputDerivatives:
        """Derivatives in z along dz/dx·direction, as derivatives in x along `direction`."""
        first, second = (slope.T for slope in self.compute_derivatives(X))
        product = first * scaled.hessian_product + second * direction[:, None] * scaled.gradient
        return InputDerivatives(scaled.value, first * scaled.gradient, product, direction)
