"""The prior mean: zero, constant or linear, estimated by generalised least squares."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from gpserve.gp.arrays import Array, Indices, compute_feature_scales

MeanKind = Literal["zero", "constant", "linear"]


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """m(x) = value + slopes·(x − origin)."""

    kind: MeanKind
    value: float
    slopes: Array
    origin: Array
    inverse_scale: Array
    """1/std of each feature that has a slope, and 0 for the others."""

    @classmethod
    def from_data(cls, kind: MeanKind, X: Array, y: Array, category_counts: Indices) -> Self:
        """The initial mean. Estimates are increments to it, which avoids cancellation."""
        zeros = np.zeros(X.shape[1])
        value = 0.0 if kind == "zero" else float(y[0] + np.mean(y - y[0]))
        if kind != "linear":
            return cls(kind, value, zeros, zeros, zeros)
        has_slope = (category_counts == 0) & (np.ptp(X, axis=0) > 0)
        return cls(
            kind,
            value,
            zeros,
            X.mean(axis=0),
            has_slope / compute_feature_scales(X, category_counts),
        )

    def __call__(self, X: Array) -> Array | float:
        return self.value + (X - self.origin) @ self.slopes if self.kind == "linear" else self.value

    @property
    def is_uncertain(self) -> bool:
        """Whether predictions include the variance of the coefficients. A constant is exact."""
        return self.kind == "linear"

    def evaluate_basis(self, X: Array) -> Array:
        """The q basis functions at X (…, n, d): shape (…, q, n)."""
        ones = np.ones((*X.shape[:-2], int(self.kind != "zero"), X.shape[-2]))
        if self.kind != "linear":
            return ones
        columns = np.flatnonzero(self.inverse_scale)
        scaled = (X[..., columns] - self.origin[columns]) * self.inverse_scale[columns]
        return np.concatenate([ones, scaled.mT], axis=-2)

    def build_columns(self, X: Array, y: Array) -> Array:
        """The basis, and then y − m(X): shape (…, q + 1, n)."""
        return np.concatenate([self.evaluate_basis(X), (y - self(X))[..., None, :]], axis=-2)

    def apply_step(self, step: Array) -> Self:
        """The mean whose residual is step·`build_columns`."""
        if self.kind == "zero":
            return self
        slopes, has_slope = self.slopes.copy(), self.inverse_scale > 0
        slopes[has_slope] -= step[1:-1] * self.inverse_scale[has_slope]
        return replace(self, value=self.value - float(step[0]), slopes=slopes)


def compute_whitening(whitened: Array) -> Array:
    """T (r, q) such that T·whitened has orthonormal rows, for a whitened basis (q, n) of rank r.

    TᵀT is then the covariance of the estimated coefficients.
    """
    if len(whitened) <= 1:
        return np.diag(1 / np.linalg.norm(whitened, axis=1))
    vectors, singular_values, _ = np.linalg.svd(whitened, full_matrices=False)
    kept = singular_values > 1e-10 * singular_values[0]
    return np.asarray(vectors.T[kept] / singular_values[kept, None], np.float64)


def solve_least_squares(whitened: Array) -> Array:
    """c = (−β, 1), shape (q + 1,), that minimises |c·whitened|, for whitened columns (q + 1, n)."""
    if len(whitened) == 1:
        return np.ones(1)
    if len(whitened) == 2:
        return np.array([-(whitened[0] @ whitened[1]) / (whitened[0] @ whitened[0]), 1.0])
    return np.append(-np.linalg.lstsq(whitened[:-1].T, whitened[-1], rcond=1e-10)[0], 1.0)
