"""k = Σⱼ varianceⱼ·f(|zⱼ − xⱼ|/lengthscaleⱼ): a Matérn on each feature, summed.

It has no interactions between features, so it learns from few rows in many dimensions. Factors are
written as in `separable`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import (
    FLOAT64,
    INT64,
    Array,
    Indices,
    compile_function,
    inline_function,
    input_array,
    output_array,
)
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel
from gpserve.gp.kernels.combinations import Sum
from gpserve.gp.kernels.exponential import exp_negative
from gpserve.gp.kernels.families import FAMILIES
from gpserve.gp.kernels.separable import (
    build_matern_factors,
    compute_gradient_polynomial,
    compute_value_polynomial,
)
from gpserve.gp.kernels.stationary import Stationary

_ARGUMENTS = (
    input_array(3),
    input_array(3),
    input_array(1, INT64),
    input_array(1),
    input_array(1),
    FLOAT64,
    FLOAT64,
    input_array(1),
)
# For fewer rows of Z, one exponential per pair is cheaper than the factors of every x.
_MIN_SHARING_ROWS = 4
# Up to this exponent, a product of two exponentials is accurate to 1e-14.
_MAX_FACTOR_EXPONENT = 40.0


@inline_function
def _fill_factors(x: Array, origin: float, rate: float, rising: Array, falling: Array) -> bool:
    """rising ← eᵗ and falling ← e⁻ᵗ, for t = rate·(x − origin). False if any |t| is too large."""
    excess_count = 0
    for j in range(len(x)):
        t = rate * (x[j] - origin)
        small = exp_negative(abs(t))
        large = 1 / small
        rising[j], falling[j] = (large, small) if t > 0 else (small, large)
        excess_count += not abs(t) < _MAX_FACTOR_EXPONENT
    return excess_count == 0


@compile_function(*_ARGUMENTS)
def _evaluate_sum(
    Z: Array, X: Array, columns: Indices, rate: Array, cap: Array, a: float, b: float,
    variance: Array,
) -> Array:  # fmt: skip
    m, n = Z.shape[2], X.shape[2]
    out, rising, falling = np.zeros((len(Z), m, n)), np.empty(n), np.empty(n)
    for batch in range(len(Z)):
        for k in range(len(columns)):
            x, w, limit, v = X[batch, columns[k]], rate[k], cap[k], variance[k]
            # exp(−|z − x|) = min(eᶻ·e⁻ˣ, e⁻ᶻ·eˣ), so several rows share the exponentials of x.
            origin, floor = x[0] if n else 0.0, math.exp(-limit)
            is_factorised = m >= _MIN_SHARING_ROWS and _fill_factors(x, origin, w, rising, falling)
            for i in range(m):
                z, row = Z[batch, columns[k], i], out[batch, i]
                if is_factorised and w * abs(z - origin) < _MAX_FACTOR_EXPONENT:
                    rising_z = math.exp(w * (z - origin))
                    falling_z = 1 / rising_z
                    for j in range(n):
                        s = w * abs(z - x[j])
                        s = s if s < limit else limit
                        left, right = falling_z * rising[j], rising_z * falling[j]
                        smaller = left if left < right else right
                        exponential = smaller if smaller > floor else floor
                        row[j] += v * compute_value_polynomial(s, a, b) * exponential
                else:
                    for j in range(n):
                        s = w * abs(z - x[j])
                        s = s if s < limit else limit
                        row[j] += v * compute_value_polynomial(s, a, b) * exp_negative(s)
    return out


@compile_function(*_ARGUMENTS, output_array(4))
def _compute_term_gradients(
    Z: Array, X: Array, columns: Indices, rate: Array, cap: Array, a: float, b: float,
    variance: Array, out: Array,
) -> None:  # fmt: skip
    """out[k] ← term k, and out[d + k] ← its derivative in the log of its lengthscale."""
    d = len(columns)
    for k in range(d):
        w, limit, v = rate[k], cap[k], variance[k]
        for batch in range(len(Z)):
            x = X[batch, columns[k]]
            for i in range(Z.shape[2]):
                z, value, gradient = Z[batch, columns[k], i], out[k, batch, i], out[d + k, batch, i]
                for j in range(len(x)):
                    s = w * abs(z - x[j])
                    s = s if s < limit else limit
                    exponential = v * exp_negative(s)
                    value[j] = compute_value_polynomial(s, a, b) * exponential
                    gradient[j] = compute_gradient_polynomial(s, a, b) * exponential


@dataclass(frozen=True, eq=False)
class Additive(Kernel):
    family: str
    columns: Indices
    category_counts: Indices
    variance: Array
    lengthscale: Array

    @cached_property
    def parameters(self) -> Array:
        return np.concatenate([self.variance, self.lengthscale])

    def with_parameters(self, parameters: Array) -> Self:
        variance, lengthscale = parameters.reshape(2, -1)
        return replace(self, variance=variance, lengthscale=lengthscale)

    @cached_property
    def amplitude(self) -> float:
        return float(self.variance.sum())

    @property
    def smoothness(self) -> int:
        return FAMILIES[self.family].smoothness

    @property
    def is_local(self) -> bool:
        return len(self.columns) == 1

    @cached_property
    def _factors(self) -> tuple[Array, Array, float, float]:
        return build_matern_factors(self.family, self.lengthscale, self.category_counts)

    @cached_property
    def _as_sum(self) -> Sum:
        """The same kernel, for the operations whose speed matters less."""
        terms = zip(
            self.columns, self.category_counts, self.variance, self.lengthscale, strict=True
        )
        return Sum(
            tuple(
                Stationary(
                    self.family, np.array([j]), np.array([count]), variance, np.array([scale])
                )
                for j, count, variance, scale in terms
            )
        )

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        return _evaluate_sum(Z, X, self.columns, *self._factors, self.variance)

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        _compute_term_gradients(Z, X, self.columns, *self._factors, self.variance, out)
        return np.asarray(out[: len(self.columns)].sum(axis=0))

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        return self._as_sum.differentiate_matrix(Z, X, direction)

    def embed_inputs(self, X: Array) -> Array:
        return self._as_sum.embed_inputs(X)

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        return self._as_sum.sample_features(rng, count)
