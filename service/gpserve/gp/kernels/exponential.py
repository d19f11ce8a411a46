"""An exponential that vectorises in compiled loops, as math.exp does not."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import extending

# By bytes per number: exp(−x) is 0 from this x on. That is far below rounding, and long before
# underflow, because subnormal numbers slow LAPACK down many times.
MAX_EXPONENTS = {4: 30.0, 8: 100.0}
# By bytes per number: the degree at which the Taylor series reaches rounding for |t| < 0.35.
_DEGREES = {4: 7, 8: 13}
# log 2 = high + low, where k·high is exact in either precision.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


def exp_negative(x: float) -> float:
    """exp(−x) for x ≥ 0. Compiled code computes it in the precision of x."""
    return math.exp(-x)


@cast(Any, extending).overload(  # type: ignore[untyped-decorator]
    exp_negative, jit_options={"fastmath": {"contract"}, "forceinline": True}, strict=False
)
def _build_exp_negative(x_type: Any) -> Callable[[Any], Any]:
    size = x_type.bitwidth // 8
    real, integer = np.dtype(f"f{size}").type, np.dtype(f"i{size}").type
    mantissa_bits, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    rounding, log2_e = real(1.5 * 2.0**mantissa_bits), real(1 / math.log(2))
    high, low, limit, zero = map(real, (_LOG2_HIGH, _LOG2_LOW, MAX_EXPONENTS[size], 0))
    pairs = tuple(
        (real(1 / math.factorial(k - 1)), real(1 / math.factorial(k)))
        for k in range(_DEGREES[size], 0, -2)
    )

    def compute_exponential(x: Any) -> Any:
        """2ᵏ·exp(t), with |t| < 0.35."""
        # Adding `rounding` leaves the integer k in the lowest bits of the sum.
        shifted = rounding - x * log2_e
        k = shifted - rounding
        t = (-x - k * high) - k * low
        # Horner's rule in t² halves the chain of dependent operations.
        series, square = zero, t * t
        for even, odd in pairs:
            series = series * square + (even + odd * t)
        power = integer((real(shifted).view(integer) + bias) << mantissa_bits).view(real)
        return series * power if x < limit else zero

    return compute_exponential
