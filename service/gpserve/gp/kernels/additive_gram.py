"""The Gram matrix of an `Additive` kernel and its gradients, without an exponential per pair.

In one dimension, exp(−|z − x|) = min(eᶻ·e⁻ˣ, e⁻ᶻ·eˣ), which takes two exponentials per point.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpserve.gp.arrays import (
    ANY_FLOAT,
    FLOAT64,
    REASSOCIATE,
    Array,
    FloatArray,
    compile_function,
    inline_function,
    input_array,
    output_array,
)
from gpserve.gp.kernels.additive import Additive
from gpserve.gp.kernels.contraction import BAND_ROWS, contract_row, copy_lower_row, mask_row
from gpserve.gp.kernels.exponential import MAX_EXPONENTS, exp_negative
from gpserve.gp.kernels.separable import (
    build_matern_factors,
    compute_gradient_polynomial,
    compute_value_polynomial,
)
from gpserve.gp.kernels.stationary_gram import MAX_EXTENT, scale_points

_FEATURES = input_array(3, ANY_FLOAT), input_array(1, ANY_FLOAT), FLOAT64, FLOAT64


@inline_function
def _fill_exponentials(
    feature: FloatArray, i: int, cap: float, distance: FloatArray, exponential: FloatArray
) -> None:
    """distance ← s = min(|xᵢ − x|, cap), and exponential ← e⁻ˢ, from the rows x, eˣ and e⁻ˣ."""
    x, rising, falling = feature[0], feature[1], feature[2]
    z, rising_z, falling_z, floor = x[i], rising[i], falling[i], exp_negative(cap)
    for j in range(len(distance)):
        s = abs(z - x[j])
        distance[j] = s if s < cap else cap
    if rising_z > 0:
        for j in range(len(distance)):
            left, right = falling_z * rising[j], rising_z * falling[j]
            smaller = left if left < right else right
            exponential[j] = smaller if smaller > floor else floor
    else:
        for j in range(len(distance)):
            exponential[j] = exp_negative(distance[j])


@compile_function(*_FEATURES, input_array(1, ANY_FLOAT), output_array(2, ANY_FLOAT))
def _add_terms(
    features: FloatArray, cap: FloatArray, a: float, b: float, variance: FloatArray, out: FloatArray
) -> None:
    real, n = out.dtype.type, len(out)
    scratch, linear, quadratic = np.empty((2, n), out.dtype), real(a), real(b)
    for i in range(n):
        end = min(n, (i // BAND_ROWS + 1) * BAND_ROWS)
        row, s, exponential = out[i], scratch[0, :end], scratch[1, :end]
        for k in range(len(features)):
            _fill_exponentials(features[k], i, cap[k], s, exponential)
            weight = variance[k]
            for j in range(end):
                polynomial = compute_value_polynomial(s[j], linear, quadratic)
                row[j] += weight * (polynomial * exponential[j])


@compile_function(
    *_FEATURES,
    input_array(2, ANY_FLOAT),
    input_array(1, ANY_FLOAT),
    output_array(1),
    output_array(2, ANY_FLOAT),
    fastmath=REASSOCIATE,
)
def _contract_terms(
    features: FloatArray, cap: FloatArray, a: float, b: float,
    W: FloatArray, alpha: FloatArray, traces: Array, U: FloatArray,
) -> None:  # fmt: skip
    """For terms of variance 1: index k is term k, and d + k its gradient in log lengthscale."""
    real, n, d = W.dtype.type, len(W), len(features)
    scratch, linear, quadratic = np.empty((3, n), W.dtype), real(a), real(b)
    for i in range(n):
        end = min(n, (i // BAND_ROWS + 1) * BAND_ROWS)
        value, gradient, w = scratch[0, :end], scratch[1, :end], scratch[2, :end]
        copy_lower_row(W[i], i, w)
        for k in range(d):
            _fill_exponentials(features[k], i, cap[k], gradient, value)
            mask_row(value, i)
            for j in range(end):
                s, exponential = gradient[j], value[j]
                value[j] = compute_value_polynomial(s, linear, quadratic) * exponential
                gradient[j] = compute_gradient_polynomial(s, linear, quadratic) * exponential
            traces[k] += contract_row(value, i, w, alpha, U[k])
            traces[d + k] += contract_row(gradient, i, w, alpha, U[d + k])


@dataclass(frozen=True, eq=False)
class AdditiveGram:
    variance: FloatArray
    features: FloatArray
    """Shape (d, 3, n): the scaled x, eˣ and e⁻ˣ. eˣ is 0 for a feature where it could overflow."""
    cap: FloatArray
    coefficients: tuple[float, float]

    @classmethod
    def from_kernel(cls, kernel: Additive, X: Array, scale: float, dtype: DTypeLike) -> Self | None:
        """None if the points extend beyond `MAX_EXTENT`."""
        rate, cap, a, b = build_matern_factors(
            kernel.family, kernel.lengthscale, kernel.category_counts
        )
        points = scale_points(X, kernel.columns, rate)
        extent = np.abs(points).max(axis=1)
        if not extent.max() < MAX_EXTENT:
            return None
        features = np.zeros((len(points), 3, points.shape[1]), dtype)
        # The product of two exponentials must be a normal number.
        fits = extent < -np.log(np.finfo(features.dtype).tiny) / 2
        features[:, 0], rising = points, np.exp(points[fits])
        features[fits, 1], features[fits, 2] = rising, 1 / rising
        cap = np.minimum(cap, MAX_EXPONENTS[features.itemsize] - 1)
        return cls((kernel.variance * scale).astype(dtype), features, cap.astype(dtype), (a, b))

    def add_values(self, out: FloatArray) -> None:
        _add_terms(self.features, self.cap, *self.coefficients, self.variance, out)

    def contract_gradients(self, W: FloatArray, alpha: FloatArray) -> tuple[Array, FloatArray]:
        variance = np.concatenate([self.variance, self.variance])
        traces, U = np.zeros(len(variance)), np.zeros((len(variance), len(W)), W.dtype)
        _contract_terms(self.features, self.cap, *self.coefficients, W, alpha, traces, U)
        return traces * variance, U * variance[:, None]
