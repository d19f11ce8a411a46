"""Lower triangles of Gram matrices, and contractions of their gradients, in either precision.

Rows are taken `BAND_ROWS` at a time, each with the columns up to the end of its band, so that
vectorised loops have no remainder. A gradient G is contracted as T + Tᵀ, where T is its lower
triangle with half of its diagonal.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from gpserve.gp.arrays import (
    ANY_FLOAT,
    INT64,
    REASSOCIATE,
    Array,
    FloatArray,
    compile_function,
    inline_function,
    input_array,
    output_array,
)

BAND_ROWS = 32


class GramTerm(Protocol):
    """A kernel, times a scale, at n fixed points."""

    def add_values(self, out: FloatArray) -> None:
        """out ← out + K, in the lower triangle of `out` (n, n)."""

    def contract_gradients(self, W: FloatArray, alpha: FloatArray) -> tuple[Array, FloatArray]:
        """tr(W·∂Kₖ), shape (p,), and ∂Kₖ·α, shape (p, n), from the lower triangle of W (n, n)."""


def iterate_bands(row_count: int) -> Iterator[tuple[int, int]]:
    for start in range(0, row_count, BAND_ROWS):
        yield start, min(start + BAND_ROWS, row_count)


@inline_function
def copy_lower_row(source: FloatArray, i: int, target: FloatArray) -> None:
    """target ← source[:i + 1], and 0 after that."""
    for j in range(i + 1):
        target[j] = source[j]
    for j in range(i + 1, len(target)):
        target[j] = 0


@inline_function
def mask_row(row: FloatArray, i: int) -> None:
    """Row i of G ← row i of T."""
    row[i] /= 2
    for j in range(i + 1, len(row)):
        row[j] = 0


@inline_function
def contract_row(row: FloatArray, i: int, w: FloatArray, alpha: FloatArray, u: FloatArray) -> float:
    """For row i of T and row i of W: adds its part of G·α to u, and returns its part of tr(W·G)."""
    alpha_i = alpha[i]
    trace = dot = row.dtype.type(0)
    for j in range(len(row)):
        value = row[j]
        trace += value * w[j]
        dot += value * alpha[j]
        u[j] += value * alpha_i
    u[i] += dot
    return 2 * float(trace)


@compile_function(
    output_array(3, ANY_FLOAT),
    INT64,
    input_array(2, ANY_FLOAT),
    input_array(1, ANY_FLOAT),
    output_array(1),
    output_array(2, ANY_FLOAT),
    fastmath=REASSOCIATE,
)
def contract_band(
    gradients: FloatArray,
    start: int,
    W: FloatArray,
    alpha: FloatArray,
    traces: Array,
    U: FloatArray,
) -> None:
    """Adds the rows start:end of p gradients (p, end − start, end), which it overwrites."""
    w = np.empty(gradients.shape[2], W.dtype)
    for row in range(gradients.shape[1]):
        i = start + row
        copy_lower_row(W[i], i, w)
        for k in range(len(gradients)):
            mask_row(gradients[k, row], i)
            traces[k] += contract_row(gradients[k, row], i, w, alpha, U[k])
