"""The stationary kernels, each one function f of the squared scaled distance r².

To add one, write its `Family`, list it in `FAMILIES` and name it in `schemas.kernels.KernelType`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from gpserve.gp.arrays import ANY_FLOAT, FLOAT64, Array, FloatArray, compile_function, output_array
from gpserve.gp.kernels.exponential import exp_negative


@dataclass(frozen=True)
class Family:
    name: str
    profile: Callable[[FloatArray, FloatArray, float, float], None]
    """(r², out, variance, alpha), on flat arrays of float32 or float64: out ← variance·f, and
    r² ← −2·variance·f′."""
    second_derivative: Callable[[Array, float], Array]
    """(r², alpha) → 4 f″. It is always multiplied by a squared difference, so its value
    at 0 is arbitrary."""
    sample_radius: Callable[[Array, int, float, np.random.Generator], Array]
    """(u, d, alpha, rng) → norms of frequencies in d dimensions, at tail probabilities u."""
    alpha_gradient: Callable[[Array, float], Array] | None = None
    """(r², alpha) → ∂log f/∂log alpha, for a family that has this parameter."""
    smoothness: int = 2


_compile_profile = compile_function(
    output_array(1, ANY_FLOAT), output_array(1, ANY_FLOAT), FLOAT64, FLOAT64
)


@_compile_profile
def _evaluate_se(r2: FloatArray, out: FloatArray, variance: float, alpha: float) -> None:
    real = r2.dtype.type
    for i in range(len(r2)):
        out[i] = r2[i] = real(variance) * exp_negative(real(0.5) * r2[i])


@_compile_profile
def _evaluate_matern12(r2: FloatArray, out: FloatArray, variance: float, alpha: float) -> None:
    real = r2.dtype.type
    for i in range(len(r2)):
        r = math.sqrt(r2[i])
        out[i] = value = real(variance) * exp_negative(r)
        r2[i] = value / r if r > real(0) else real(0)


@_compile_profile
def _evaluate_matern32(r2: FloatArray, out: FloatArray, variance: float, alpha: float) -> None:
    real = r2.dtype.type
    for i in range(len(r2)):
        s = math.sqrt(real(3) * r2[i])
        exponential = real(variance) * exp_negative(s)
        out[i], r2[i] = (real(1) + s) * exponential, real(3) * exponential


@_compile_profile
def _evaluate_matern52(r2: FloatArray, out: FloatArray, variance: float, alpha: float) -> None:
    real = r2.dtype.type
    for i in range(len(r2)):
        s = math.sqrt(real(5) * r2[i])
        exponential = real(variance) * exp_negative(s)
        out[i] = (real(1) + s + s * s * real(1 / 3)) * exponential
        r2[i] = real(5 / 3) * (real(1) + s) * exponential


def _evaluate_rq(r2: FloatArray, out: FloatArray, variance: float, alpha: float) -> None:
    r2 *= 0.5 / alpha
    np.log1p(r2, out=out)
    out *= -alpha
    np.exp(out, out=out)
    out *= variance
    r2 += 1
    np.divide(out, r2, out=r2)


def _differentiate_matern12_twice(r2: Array, alpha: float) -> Array:
    r: Array = np.sqrt(np.where(r2 > 0, r2, 1.0))
    return np.exp(-r) * (1 + r) / r**3


def _differentiate_matern32_twice(r2: Array, alpha: float) -> Array:
    s: Array = np.sqrt(np.where(r2 > 0, 3 * r2, 1.0))
    return 9 / s * np.exp(-s)


def _sample_normal_radius(u: Array, d: int, alpha: float, rng: np.random.Generator) -> Array:
    return np.sqrt(special.chdtri(d, u))


def _sample_student_radius(
    nu: float, u: Array, d: int, alpha: float, rng: np.random.Generator
) -> Array:
    """A Matérn spectrum is Student's t with 2ν degrees of freedom."""
    quantile = special.betaincinv(nu, d / 2, u)
    return np.sqrt(2 * nu * (1 - quantile) / quantile)


def _sample_rq_radius(u: Array, d: int, alpha: float, rng: np.random.Generator) -> Array:
    """`rq` is a gamma mixture of `se` kernels."""
    return _sample_normal_radius(u, d, alpha, rng) * np.sqrt(rng.gamma(alpha, 1 / alpha, len(u)))


FAMILIES = {
    family.name: family
    for family in (
        Family("se", _evaluate_se, lambda r2, _: np.exp(-r2 / 2), _sample_normal_radius),
        Family(
            "matern12",
            _evaluate_matern12,
            _differentiate_matern12_twice,
            partial(_sample_student_radius, 0.5),
            smoothness=0,
        ),
        Family(
            "matern32",
            _evaluate_matern32,
            _differentiate_matern32_twice,
            partial(_sample_student_radius, 1.5),
            smoothness=1,
        ),
        Family(
            "matern52",
            _evaluate_matern52,
            lambda r2, _: 25 / 3 * np.exp(-np.sqrt(5 * r2)),
            partial(_sample_student_radius, 2.5),
        ),
        Family(
            "rq",
            _evaluate_rq,
            lambda r2, alpha: (1 + 1 / alpha) * (1 + r2 / (2 * alpha)) ** (-alpha - 2),
            _sample_rq_radius,
            lambda r2, alpha: r2 / (2 + r2 / alpha) - alpha * np.log1p(r2 / (2 * alpha)),
        ),
    )
}
