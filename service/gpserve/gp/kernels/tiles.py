"""Whole matrices and contractions of any kernel, one cache-sized tile at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gpserve.gp.arrays import Array, FloatArray
from gpserve.gp.kernels.additive import Additive
from gpserve.gp.kernels.additive_gram import AdditiveGram
from gpserve.gp.kernels.base import Kernel
from gpserve.gp.kernels.combinations import Sum
from gpserve.gp.kernels.contraction import GramTerm, contract_band, iterate_bands
from gpserve.gp.kernels.linear import Linear
from gpserve.gp.kernels.linear_gram import LinearGram
from gpserve.gp.kernels.stationary import Stationary
from gpserve.gp.kernels.stationary_gram import StationaryGram

# The cells in one tile of values, and in one tile of all parameters' gradients: 256 kB and 1 MB.
TILE, GRADIENT_TILE = 2**15, 2**17
# Up to this many points, the whole matrix takes less time than its lower triangle in tiles.
_MAX_UNTILED_POINTS = 64

# Faster than `_TiledGram`, by exact type, since a subclass has another formula.
_SPECIALISED_TERMS: dict[type[Kernel], Callable[..., GramTerm | None]] = {
    Stationary: StationaryGram.from_kernel,
    Linear: LinearGram.from_kernel,
    Additive: AdditiveGram.from_kernel,
}


def _iterate_tiles(X: Array, cells: int) -> Iterator[tuple[int, int, Array, Array]]:
    """Bands of rows start:end of the lower triangle, with their points and the points :end."""
    n, start = X.shape[2], 0
    while start < n:
        # The root of B·(end − start)·end = cells.
        end = min(n, max(start + 1, int((start + (start**2 + 4 * cells / len(X)) ** 0.5) / 2)))
        rows, columns = map(np.ascontiguousarray, (X[..., start:end], X[..., :end]))
        yield start, end, rows, columns
        start = end


@dataclass(frozen=True, eq=False)
class _TiledGram:
    """The `GramTerm` of any kernel, which is evaluated in float64."""

    kernel: Kernel
    X: Array
    scale: float

    def _iterate_nonzero_tiles(self, cells: int) -> Iterator[tuple[int, int, Array, Array]]:
        # A covariance with a zero diagonal is 0, and so are its gradients.
        if np.any(self.kernel.evaluate_diagonal(self.X)):
            yield from _iterate_tiles(self.X, cells)

    def add_values(self, out: FloatArray) -> None:
        for start, end, rows, columns in self._iterate_nonzero_tiles(TILE):
            values = self.kernel.evaluate_matrix(rows, columns)[0]
            values *= self.scale
            out[start:end, :end] += values

    def contract_gradients(self, W: FloatArray, alpha: FloatArray) -> tuple[Array, FloatArray]:
        p = len(self.kernel.parameters)
        traces, U = np.zeros(p), np.zeros((p, len(alpha)), W.dtype)
        for start, end, rows, columns in self._iterate_nonzero_tiles(GRADIENT_TILE // p):
            gradients = np.empty((p, 1, end - start, end))
            self.kernel.compute_parameter_gradients(rows, columns, gradients)
            band = gradients[:, 0]
            if self.scale != 1 or W.dtype != band.dtype:
                band = np.multiply(band, self.scale, out=np.empty(band.shape, W.dtype))
            contract_band(band, start, W, alpha, traces, U)
        return traces, U


def _list_terms(kernel: Kernel, X: Array, scale: float, dtype: DTypeLike) -> list[GramTerm]:
    if type(kernel) is Sum:
        return [term for part in kernel.parts for term in _list_terms(part, X, scale, dtype)]
    build_term = _SPECIALISED_TERMS.get(type(kernel))
    term = build_term(kernel, X, scale, dtype) if build_term else None
    return [term or _TiledGram(kernel, X, scale)]


class Gram:
    """scale × k(X, X) for one batch of points X (1, d, n), computed in the precision `dtype`."""

    def __init__(
        self, kernel: Kernel, X: Array, scale: float = 1.0, dtype: DTypeLike = np.float64
    ) -> None:
        self._terms = _list_terms(kernel, X, scale, dtype)

    def write_values(self, out: FloatArray, offset: float = 0.0) -> None:
        """out ← K + offset, in the lower triangle of `out` (n, n)."""
        for start, end in iterate_bands(len(out)):
            out[start:end, :end] = offset
        for term in self._terms:
            term.add_values(out)

    def contract_gradients(self, W: FloatArray, alpha: Array) -> tuple[Array, Array]:
        """tr(W·∂Kₖ), shape (p,), and ∂Kₖ·α, shape (p, n), from the lower triangle of W (n, n)."""
        rounded = alpha.astype(W.dtype)
        traces, U = zip(*(term.contract_gradients(W, rounded) for term in self._terms), strict=True)
        return np.concatenate(traces), np.concatenate(U, dtype=np.float64)


def compute_gram(kernel: Kernel, X: Array, out: Array | None = None) -> Array:
    """k(X, X), shape (B, n, n). Only the lower triangle counts."""
    n = X.shape[2]
    if out is None:
        if n <= _MAX_UNTILED_POINTS:
            return kernel.evaluate_matrix(X, X)
        out = np.zeros((len(X), n, n))
    if len(X) == 1:
        Gram(kernel, X).write_values(out[0])
        return out
    for start, end, rows, columns in _iterate_tiles(X, TILE):
        out[:, start:end, :end] = kernel.evaluate_matrix(rows, columns)
    return out


def compute_cross_covariance(kernel: Kernel, Z: Array, X: Array) -> Array:
    """k(Z, X), shape (B, m, n)."""
    m, rows = Z.shape[2], max(1, TILE // (len(X) * X.shape[2]))
    if m <= rows:
        return kernel.evaluate_matrix(Z, X)
    out = np.empty((len(X), m, X.shape[2]))
    for i in range(0, m, rows):
        out[:, i : i + rows] = kernel.evaluate_matrix(np.ascontiguousarray(Z[..., i : i + rows]), X)
    return out
