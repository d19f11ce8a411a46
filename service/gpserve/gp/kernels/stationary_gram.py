"""The Gram matrix of a `Stationary` kernel, and its gradients without an array per lengthscale."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpserve.gp.arrays import (
    ANY_FLOAT,
    INT64,
    REASSOCIATE,
    Array,
    FloatArray,
    Indices,
    compile_function,
    input_array,
    output_array,
)
from gpserve.gp.kernels.contraction import (
    BAND_ROWS,
    contract_band,
    copy_lower_row,
    iterate_bands,
    mask_row,
)
from gpserve.gp.kernels.families import FAMILIES
from gpserve.gp.kernels.stationary import Stationary

# In lengthscales from the mean. Farther out, scaling before subtracting would lose too many digits.
MAX_EXTENT = 1e3

_POINTS_AND_BAND = input_array(2, ANY_FLOAT), input_array(1, ANY_FLOAT), INT64


def scale_points(X: Array, columns: Indices, rate: Array) -> Array:
    """rate × (x − mean) for these columns of one batch of points, shape (d, n)."""
    points: Array = X[0, columns]
    points -= points.sum(axis=1, keepdims=True) / X.shape[2]
    points *= rate[:, None]
    return points


@compile_function(*_POINTS_AND_BAND, output_array(2, ANY_FLOAT))
def _compute_band_distances(
    points: FloatArray, cap: FloatArray, start: int, r2: FloatArray
) -> None:
    """r2 ← r² of the rows start:end, shape (end − start, end)."""
    end = r2.shape[1]
    for i in range(start, end):
        row = r2[i - start]
        for j in range(end):
            row[j] = 0
        for k in range(len(points)):
            x, z, limit = points[k], points[k, i], cap[k]
            for j in range(end):
                square = (z - x[j]) * (z - x[j])
                row[j] += square if square < limit else limit


@compile_function(input_array(2, ANY_FLOAT), INT64, output_array(2, ANY_FLOAT))
def _add_band(values: FloatArray, start: int, out: FloatArray) -> None:
    for i in range(len(values)):
        source, target = values[i], out[start + i]
        for j in range(len(source)):
            target[j] += source[j]


@compile_function(
    *_POINTS_AND_BAND,
    output_array(2, ANY_FLOAT),
    input_array(2, ANY_FLOAT),
    input_array(1, ANY_FLOAT),
    output_array(1),
    output_array(2, ANY_FLOAT),
    fastmath=REASSOCIATE,
)
def _contract_lengthscales(
    points: FloatArray, cap: FloatArray, start: int, slope: FloatArray,
    W: FloatArray, alpha: FloatArray, traces: Array, U: FloatArray,
) -> None:  # fmt: skip
    """`contract_band` for the gradients slope × feature k's term of r², which are never stored."""
    end = slope.shape[1]
    w = np.empty(end, W.dtype)
    for i in range(start, end):
        row, alpha_i = slope[i - start], alpha[i]
        mask_row(row, i)
        copy_lower_row(W[i], i, w)
        for k in range(len(points)):
            x, z, limit, u = points[k], points[k, i], cap[k], U[k]
            trace = dot = W.dtype.type(0)
            for j in range(end):
                square = (z - x[j]) * (z - x[j])
                value = row[j] * (square if square < limit else limit)
                trace += value * w[j]
                dot += value * alpha[j]
                u[j] += value * alpha_i
            u[i] += dot
            traces[k] += 2 * trace


@dataclass(frozen=True, eq=False)
class StationaryGram:
    kernel: Stationary
    variance: float
    points: FloatArray
    """In lengthscales, shape (d, n)."""
    cap: FloatArray
    """The largest term of r² for each feature."""

    @classmethod
    def from_kernel(
        cls, kernel: Stationary, X: Array, scale: float, dtype: DTypeLike
    ) -> Self | None:
        """None if the points extend beyond `MAX_EXTENT`."""
        rate = 1 / kernel.lengthscale
        points = scale_points(X, kernel.columns, rate)
        if not np.abs(points).max() < MAX_EXTENT:
            return None
        cap = np.minimum(np.where(kernel.category_counts > 0, rate, np.inf), 2 * MAX_EXTENT) ** 2
        return cls(kernel, kernel.variance * scale, points.astype(dtype), cap.astype(dtype))

    def _iterate_distances(self) -> Iterator[tuple[int, FloatArray, FloatArray]]:
        """Each band's first row, its r², and an array of the same shape for the values."""
        n = self.points.shape[1]
        workspace = np.empty((2, BAND_ROWS * n), self.points.dtype)
        for start, end in iterate_bands(n):
            band = workspace[:, : (end - start) * end].reshape(2, -1, end)
            _compute_band_distances(self.points, self.cap, start, band[0])
            yield start, band[0], band[1]

    def _apply_profile(self, r2: FloatArray, out: FloatArray) -> None:
        profile = FAMILIES[self.kernel.family].profile
        profile(r2.ravel(), out.ravel(), self.variance, self.kernel.alpha or 0.0)

    def add_values(self, out: FloatArray) -> None:
        for start, r2, values in self._iterate_distances():
            self._apply_profile(r2, values)
            _add_band(values, start, out)

    def contract_gradients(self, W: FloatArray, alpha: FloatArray) -> tuple[Array, FloatArray]:
        p, shape = len(self.kernel.parameters), self.kernel.alpha
        traces, U = np.zeros(p), np.zeros((p, len(W)), W.dtype)
        alpha_gradient = FAMILIES[self.kernel.family].alpha_gradient
        for start, r2, values in self._iterate_distances():
            log_gradient = alpha_gradient(r2, shape) if alpha_gradient and shape else None
            self._apply_profile(r2, values)
            if log_gradient is not None:
                contract_band((values * log_gradient)[None], start, W, alpha, traces[-1:], U[-1:])
            contract_band(values[None], start, W, alpha, traces, U)
            _contract_lengthscales(self.points, self.cap, start, r2, W, alpha, traces[1:], U[1:])
        return traces, U
