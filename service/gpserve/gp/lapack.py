"""SciPy's LAPACK, called in place on stacks of matrices and without the GIL.

A matrix is C-ordered and only its lower triangle counts; LAPACK sees the Fortran-ordered upper.
"""

from typing import Any, cast

import numpy as np
from llvmlite import binding
from numba import extending
from numba.core import types

from gpserve.gp.arrays import (
    ANY_FLOAT,
    BOOLEAN,
    FLOAT64,
    INT64,
    Array,
    FloatArray,
    compile_function,
    inline_function,
    input_array,
    output_array,
)


def _link_routine(library: str, name: str, argument_count: int) -> Any:
    """A routine that is linked by name, so that code which calls it can be cached on disk."""
    get_address = cast(Any, extending).get_cython_function_address
    binding.add_symbol(f"gpserve_{name}", get_address(f"scipy.linalg.cython_{library}", name))
    signature = types.void(*[types.voidptr] * argument_count)
    return cast(Any, types).ExternalFunction(f"gpserve_{name}", signature)


def _link_both_precisions(library: str, name: str, argument_count: int) -> Any:
    """call(matrix, arguments), which runs the routine for the precision of `matrix`."""
    single, double = (_link_routine(library, prefix + name, argument_count) for prefix in "sd")

    @inline_function
    def call_routine(matrix: FloatArray, arguments: tuple[Any, ...]) -> None:
        if matrix.itemsize == 4:
            single(*arguments)
        else:
            double(*arguments)

    return call_routine


_trsv = _link_both_precisions("blas", "trsv", 8)
_trsm = _link_both_precisions("blas", "trsm", 11)
_trmm = _link_both_precisions("blas", "trmm", 11)
_syrk = _link_both_precisions("blas", "syrk", 10)
_potrf = _link_both_precisions("lapack", "potrf", 5)
_lauum = _link_both_precisions("lapack", "lauum", 5)
_pstrf = _link_routine("lapack", "dpstrf", 9)

_MIN_INVERSE_BAND_ROWS = 64
UPPER, LEFT, NO_TRANSPOSE, TRANSPOSED = (
    np.frombuffer(c, np.uint8) for c in (b"U", b"L", b"N", b"T")
)


@compile_function(output_array(3, ANY_FLOAT))
def factorise_in_place(K: FloatArray) -> bool:
    """K ← L, where K = L Lᵀ, shape (B, n, n). False if any K is not positive definite."""
    n, info = np.full(1, K.shape[1], np.int32), np.zeros(1, np.int32)
    for block in K:
        _potrf(K, (UPPER.ctypes, n.ctypes, block.ctypes, n.ctypes, info.ctypes))
        if info[0] != 0 or not np.isfinite(block[-1, -1]):
            return False
    return True


@compile_function(input_array(3, ANY_FLOAT), output_array(3, ANY_FLOAT), BOOLEAN)
def solve_in_place(L: FloatArray, rows: FloatArray, transposed: bool) -> None:
    """Each row v of `rows` (B, m, n) ← L⁻¹ v, or L⁻ᵀ v, for the first n rows of L (B, N, N)."""
    sizes = np.array([rows.shape[2], rows.shape[1], 1, L.shape[1]], np.int32)
    n, m, step, stride = sizes.ctypes, sizes[1:].ctypes, sizes[2:].ctypes, sizes[3:].ctypes
    upper, non_unit, one = UPPER.ctypes, NO_TRANSPOSE.ctypes, np.ones(1, L.dtype).ctypes
    mode = (NO_TRANSPOSE if transposed else TRANSPOSED).ctypes
    for b in range(len(L)):
        A = L[b].ctypes
        if rows.shape[1] <= 2:
            for row in rows[b]:
                _trsv(L, (upper, mode, non_unit, n, A, stride, row.ctypes, step))
        else:
            _trsm(L, (LEFT.ctypes, upper, mode, non_unit, n, m, one, A, stride, rows[b].ctypes, n))


@compile_function(input_array(2, ANY_FLOAT), output_array(2, ANY_FLOAT))
def multiply_in_place(L: FloatArray, rows: FloatArray) -> None:
    """Each row v of `rows` (m, n) ← L v, for triangular L (n, n)."""
    sizes, one = np.array([len(L), len(rows)], np.int32), np.ones(1, L.dtype).ctypes
    n, m, non_unit = sizes.ctypes, sizes[1:].ctypes, NO_TRANSPOSE.ctypes
    left, upper, mode = LEFT.ctypes, UPPER.ctypes, TRANSPOSED.ctypes
    _trmm(L, (left, upper, mode, non_unit, n, m, one, L.ctypes, n, rows.ctypes, n))


@compile_function(input_array(3, ANY_FLOAT), INT64, INT64)
def compute_inverse_rows(L: FloatArray, start: int, end: int) -> FloatArray:
    """L⁻¹[start:end, :end], for L of shape (1, n, n)."""
    rows = np.zeros((1, end - start, end), L.dtype)
    for i in range(start, end):
        rows[0, i - start, i] = 1
    solve_in_place(L, rows, True)
    return rows.reshape(end - start, end)


@compile_function(input_array(3, ANY_FLOAT), output_array(2, ANY_FLOAT))
def invert_cholesky(L: FloatArray, out: FloatArray) -> None:
    """out (n, n) ← K⁻¹ = L⁻ᵀ L⁻¹, for L of shape (1, n, n)."""
    n, info = np.full(1, len(out), np.int32).ctypes, np.zeros(1, np.int32).ctypes
    band_rows = max(_MIN_INVERSE_BAND_ROWS, len(out) // 16)
    # On a few hundred rows, solving for bands of I is twice as fast as OpenBLAS's trtri.
    for start in range(0, len(out), band_rows):
        end = min(len(out), start + band_rows)
        band = compute_inverse_rows(L, start, end)
        for i in range(start, end):
            source, target = band[i - start], out[i]
            for j in range(end):
                target[j] = source[j]
    _lauum(L, (UPPER.ctypes, n, out.ctypes, n, info))


@compile_function(output_array(2, ANY_FLOAT), input_array(2, ANY_FLOAT), FLOAT64, FLOAT64)
def update_symmetric(C: FloatArray, rows: FloatArray, weight: float, retained: float) -> None:
    """C ← retained·C + weight·rowsᵀ rows, for C (n, n) and `rows` (m, n)."""
    sizes, factors = np.array([len(C), len(rows)], np.int32), np.array([weight, retained], C.dtype)
    n, m, alpha, beta = sizes.ctypes, sizes[1:].ctypes, factors.ctypes, factors[1:].ctypes
    _syrk(C, (UPPER.ctypes, NO_TRANSPOSE.ctypes, n, m, alpha, rows.ctypes, n, beta, C.ctypes, n))


@compile_function(output_array(2), FLOAT64)
def factorise_with_pivoting(C: Array, tolerance: float) -> Array:
    """R (n, rank) with R Rᵀ = C, for C that may be singular: pivoted Cholesky. Destroys C."""
    n, info = np.full(1, len(C), np.int32), np.zeros(1, np.int32)
    pivots, rank = np.zeros(len(C), np.int32), np.zeros(1, np.int32)
    limit, work = np.full(1, tolerance), np.empty(2 * len(C))
    _pstrf(
        UPPER.ctypes, n.ctypes, C.ctypes, n.ctypes,
        pivots.ctypes, rank.ctypes, limit.ctypes, work.ctypes, info.ctypes,
    )  # fmt: skip
    root = np.zeros((len(C), rank[0]))
    for i in range(len(C)):
        for j in range(min(i + 1, rank[0])):
            root[pivots[i] - 1, j] = C[i, j]
    return root


def solve_triangular(L: Array, rows: Array, transposed: bool = False) -> Array:
    """`solve_in_place`, into a new array."""
    result = np.array(rows, order="C")
    solve_in_place(L, result, transposed)
    return result


def solve_cholesky(L: Array, rows: Array) -> Array:
    """(L Lᵀ)⁻¹ v for each row v of `rows` (B, m, n), as a new array."""
    result = solve_triangular(L, rows)
    solve_in_place(L, result, True)
    return result


def view_diagonal(K: Array) -> Array:
    """A view (B, n) of the diagonals of K (B, n, n), writable if K is."""
    return K.reshape(len(K), -1)[:, :: K.shape[1] + 1]
