"""The Gram matrix ΦᵀΦ of a `Linear` kernel, whose gradients each have rank 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpserve.gp import lapack
from gpserve.gp.arrays import (
    ANY_FLOAT,
    REASSOCIATE,
    Array,
    FloatArray,
    compile_function,
    input_array,
)
from gpserve.gp.kernels.linear import Linear


@compile_function(input_array(2, ANY_FLOAT), input_array(2, ANY_FLOAT), fastmath=REASSOCIATE)
def _compute_quadratic_forms(W: FloatArray, rows: FloatArray) -> Array:
    """vᵀ W v for each row v of `rows` (d, n), from the lower triangle of W (n, n)."""
    forms = np.zeros(len(rows))
    for i in range(len(W)):
        w = W[i]
        for k in range(len(rows)):
            row, dot = rows[k], W.dtype.type(0)
            for j in range(i):
                dot += w[j] * row[j]
            forms[k] += (2 * dot + w[i] * row[i]) * row[i]
    return forms


@dataclass(frozen=True, eq=False)
class LinearGram:
    features: FloatArray
    """Φ, shape (d, n)."""

    @classmethod
    def from_kernel(cls, kernel: Linear, X: Array, scale: float, dtype: DTypeLike) -> Self:
        features = kernel.embed_inputs(X[0].T).T * (kernel.variance * scale) ** 0.5
        return cls(np.ascontiguousarray(features, dtype))

    def add_values(self, out: FloatArray) -> None:
        lapack.update_symmetric(out, self.features, 1.0, 1.0)

    def contract_gradients(self, W: FloatArray, alpha: FloatArray) -> tuple[Array, FloatArray]:
        forms = _compute_quadratic_forms(W, self.features)
        products = self.features * (self.features @ alpha)[:, None]
        return (
            np.concatenate([[forms.sum()], -2 * forms]),
            np.concatenate([products.sum(axis=0, keepdims=True), -2 * products]),
        )
