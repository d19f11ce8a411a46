"""k = variance·Π f(|z − x|/lengthscale): a Matérn on each feature, multiplied.

It suits functions whose kinks are parallel to the axes, as where one input limits a process
independently of the others.
With s = rate·|z − x|/lengthscale, each factor is (1 + a·s + b·s²)·exp(−s).
"""

from functools import cached_property
from typing import Any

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
from gpserve.gp.kernels.base import InputDerivatives
from gpserve.gp.kernels.exponential import MAX_EXPONENTS, exp_negative
from gpserve.gp.kernels.stationary import Stationary

# Each family's rate, a and b.
MATERNS = {
    "matern12": (1.0, 0.0, 0.0),
    "matern32": (3**0.5, 1.0, 0.0),
    "matern52": (5**0.5, 1.0, 1 / 3),
}

# s is capped where exp(−s) is taken as 0.
_MAX_DISTANCE = MAX_EXPONENTS[8]
# This many features share an exponential: more could overflow the product of their polynomials.
_GROUP_SIZE = 8
# A smaller correlation is set to 0, since subnormal numbers slow LAPACK down.
_MIN_CORRELATION = 1e-44

_POINTS_AND_FACTORS = (
    input_array(3),
    input_array(3),
    input_array(1, INT64),
    input_array(1),
    input_array(1),
    FLOAT64,
    FLOAT64,
)


@inline_function
def compute_value_polynomial(s: Any, a: float, b: float) -> Any:
    """f·eˢ. A float32 constant keeps the precision of the arguments."""
    return np.float32(1) + s * (a + b * s)


@inline_function
def compute_gradient_polynomial(s: Any, a: float, b: float) -> Any:
    """∂f/∂log lengthscale·eˢ."""
    return s * (np.float32(1) - a + s * (a - (b + b) + b * s))


@compile_function(*_POINTS_AND_FACTORS, FLOAT64, output_array(3))
def _evaluate_product(
    Z: Array, X: Array, columns: Indices, rate: Array, cap: Array, a: float, b: float,
    variance: float, out: Array,
) -> None:  # fmt: skip
    n = X.shape[2]
    total, polynomial = np.empty(n), np.empty(n)
    for batch in range(len(Z)):
        for i in range(Z.shape[2]):
            row = out[batch, i]
            row[:] = variance
            for first in range(0, len(columns), _GROUP_SIZE):
                total[:], polynomial[:] = 0.0, 1.0
                for k in range(first, min(first + _GROUP_SIZE, len(columns))):
                    z, x, w, limit = Z[batch, columns[k], i], X[batch, columns[k]], rate[k], cap[k]
                    for j in range(n):
                        s = w * abs(z - x[j])
                        s = s if s < limit else limit
                        total[j] += s
                        polynomial[j] *= compute_value_polynomial(s, a, b)
                for j in range(n):
                    value = row[j] * polynomial[j] * exp_negative(total[j])
                    row[j] = value if value > _MIN_CORRELATION * variance else 0.0


@compile_function(*_POINTS_AND_FACTORS, output_array(4))
def _compute_lengthscale_gradients(
    Z: Array, X: Array, columns: Indices, rate: Array, cap: Array, a: float, b: float, out: Array
) -> None:
    """out[1 + k] ← out[0] × ∂log f/∂log lengthscale of feature k."""
    for k in range(len(columns)):
        w, limit = rate[k], cap[k]
        for batch in range(len(Z)):
            x = X[batch, columns[k]]
            for i in range(Z.shape[2]):
                z, value, gradient = Z[batch, columns[k], i], out[0, batch, i], out[1 + k, batch, i]
                for j in range(len(x)):
                    s = w * abs(z - x[j])
                    s = s if s < limit else limit
                    numerator = value[j] * compute_gradient_polynomial(s, a, b)
                    gradient[j] = numerator / compute_value_polynomial(s, a, b)


def build_matern_factors(
    family: str, lengthscale: Array, category_counts: Indices
) -> tuple[Array, Array, float, float]:
    """Each feature's rate/lengthscale and largest s, and the family's a and b."""
    rate, a, b = MATERNS[family]
    rates = rate / lengthscale
    return rates, np.minimum(np.where(category_counts > 0, rates, np.inf), _MAX_DISTANCE), a, b


class Separable(Stationary):
    @cached_property
    def _factors(self) -> tuple[Indices, Array, Array, float, float]:
        factors = build_matern_factors(self.family, self.lengthscale, self.category_counts)
        return self.columns, *factors

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        out = np.empty((len(Z), Z.shape[2], X.shape[2]))
        _evaluate_product(Z, X, *self._factors, self.variance, out)
        return out

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        value: Array = out[0]
        _evaluate_product(Z, X, *self._factors, self.variance, value)
        _compute_lengthscale_gradients(Z, X, *self._factors, out)
        return value

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        result = InputDerivatives.from_constant(self.evaluate_matrix(Z, X), direction)
        numeric = self.category_counts == 0
        _, rates, _, a, b = self._factors
        columns, rate = self.columns[numeric], rates[numeric, None, None, None]
        signed = rate * np.moveaxis(Z[:, columns, :, None] - X[:, columns, None, :], 1, 0)
        s = np.minimum(np.abs(signed), _MAX_DISTANCE)
        polynomial = 1 + s * (a + b * s)
        log_slope = (a + 2 * b * s) / polynomial
        # The first and second derivatives of each factor's log.
        first = rate * np.sign(signed) * (log_slope - 1)
        result.gradient[columns] = result.value * first
        if direction.any():
            step, second = direction[columns], rate**2 * (2 * b / polynomial - log_slope**2)
            second_order = first * np.tensordot(step, first, 1) + second * step[:, None, None, None]
            result.hessian_product[columns] = result.value * second_order
        return result

    def _list_radial_groups(self, widths: Indices) -> list[int]:
        return [int(width) for width in widths]
