"""Array types, for Python and for compiled code."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import types
from numpy.typing import NDArray

Array = NDArray[np.float64]
# Of float32 or float64.
FloatArray = NDArray[Any]
Indices = NDArray[np.int64]

# Added to a divisor, or to the argument of a logarithm, that may be 0.
TINY = 1e-300

FLOAT64, INT64, BOOLEAN, UINT64 = types.float64, types.int64, types.boolean, types.uint64
# As the dtype of array arguments, it compiles a function for both float32 and float64.
ANY_FLOAT = cast(Any, types).Dummy("any_float")
# Reordering sums lets loops vectorise; NaN and infinity keep their meaning.
REASSOCIATE = frozenset({"contract", "reassoc", "nsz"})


def input_array(dimensions: int, dtype: Any = FLOAT64) -> Any:
    """A C-ordered argument that compiled code only reads, so it may be memory-mapped."""
    return cast(Any, types.Array)(dtype, dimensions, "C", readonly=True)


def output_array(dimensions: int, dtype: Any = FLOAT64) -> Any:
    return cast(Any, types.Array)(dtype, dimensions, "C")


def compile_function[Function: Callable[..., Any]](
    *arguments: Any, fastmath: frozenset[str] = frozenset({"contract"})
) -> Callable[[Function], Function]:
    """Compile a serial loop that releases the GIL.

    The argument types are fixed, so the code is compiled or loaded on import, never in a request.
    """
    options = {"nogil": True, "cache": True, "error_model": "numpy", "fastmath": set(fastmath)}
    signatures = dict.fromkeys(
        tuple(
            each.copy(dtype=dtype) if getattr(each, "dtype", None) is ANY_FLOAT else each
            for each in arguments
        )
        for dtype in (FLOAT64, types.float32)
    )
    return cast(Any, numba.njit)(list(signatures), **options)  # type: ignore[no-any-return]


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into each of its compiled callers, with their types and options."""
    return cast(Any, numba.njit)(inline="always")(function)  # type: ignore[no-any-return]


def to_points(X: Array) -> Array:
    """Rows (n, d) as one batch of points (1, d, n), the layout that kernels read."""
    return np.ascontiguousarray(X.T)[None]


def compute_feature_scales(X: Array, category_counts: Indices) -> Array:
    """Each feature's standard deviation (d,); its magnitude if constant; 1 for a category."""
    std = (X - X[0]).std(axis=0)
    magnitude = np.abs(X[0])
    scales = np.where(std > 1e-90, std, np.where(magnitude > 1e-90, magnitude, 1.0))
    return np.where(category_counts > 0, 1.0, scales)
