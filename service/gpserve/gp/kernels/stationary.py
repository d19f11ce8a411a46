"""k = variance·f(r²), with r² = Σ ((z − x)/lengthscale)². Two categories are 0 or 1 apart."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from gpserve.gp.arrays import INT64, Array, Indices, compile_function, input_array, output_array
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel
from gpserve.gp.kernels.families import FAMILIES
from gpserve.gp.kernels.fourier_features import evaluate_fourier_features, sample_frequencies

_POINTS_AND_METRIC = (
    input_array(3),
    input_array(3),
    input_array(1, INT64),
    input_array(1),
    input_array(1),
)
# More categories get random points, since a neighbour search slows down with each dimension.
_CATEGORY_DIMENSIONS = 8


@compile_function(*_POINTS_AND_METRIC)
def _compute_squared_distances(
    Z: Array, X: Array, columns: Indices, weight: Array, cap: Array
) -> Array:
    """r², shape (B, m, n). Subtracting first keeps full precision far from the origin."""
    r2 = np.zeros((len(Z), Z.shape[2], X.shape[2]))
    for b in range(len(Z)):
        for i in range(Z.shape[2]):
            for k in range(len(columns)):
                c, w, limit = columns[k], weight[k], cap[k]
                z = Z[b, c, i]
                for j in range(X.shape[2]):
                    square = (z - X[b, c, j]) ** 2
                    r2[b, i, j] += w * (square if square < limit else limit)
    return r2


@compile_function(*_POINTS_AND_METRIC, input_array(3), output_array(4))
def _compute_lengthscale_gradients(
    Z: Array, X: Array, columns: Indices, weight: Array, cap: Array, slope: Array, out: Array
) -> None:
    """out[k] ← slope × feature k's term of r²."""
    for k in range(len(columns)):
        c, w, limit = columns[k], weight[k], cap[k]
        for b in range(len(Z)):
            for i in range(Z.shape[2]):
                z = Z[b, c, i]
                for j in range(X.shape[2]):
                    square = (z - X[b, c, j]) ** 2
                    out[k, b, i, j] = slope[b, i, j] * (w * (square if square < limit else limit))


@cache
def _embed_categories(category_count: int) -> Array:
    """A point per category, and a last for the unseen, all about 1 apart in few dimensions."""
    if category_count < _CATEGORY_DIMENSIONS:
        return np.eye(category_count + 1, category_count) / math.sqrt(2)
    points = np.random.default_rng(0).standard_normal((category_count, _CATEGORY_DIMENSIONS))
    points *= 0.5**0.5 / np.linalg.norm(points, axis=1, keepdims=True)
    return np.vstack([points, np.zeros(_CATEGORY_DIMENSIONS)])


@dataclass(frozen=True, eq=False)
class Stationary(Kernel):
    family: str
    columns: Indices
    category_counts: Indices
    """How many categories each of its features has; 0 for a number."""
    variance: float
    lengthscale: Array
    alpha: float | None = None

    @cached_property
    def parameters(self) -> Array:
        shape = [] if self.alpha is None else [self.alpha]
        return np.concatenate([[self.variance], self.lengthscale, shape])

    def with_parameters(self, parameters: Array) -> Self:
        return replace(
            self,
            variance=float(parameters[0]),
            lengthscale=parameters[1 : 1 + len(self.columns)],
            alpha=None if self.alpha is None else float(parameters[-1]),
        )

    @property
    def amplitude(self) -> float:
        return self.variance

    @property
    def smoothness(self) -> int:
        return FAMILIES[self.family].smoothness

    @cached_property
    def _metric(self) -> tuple[Indices, Array, Array]:
        # The cap on a number keeps r² finite however far away a point lies.
        cap = np.where(self.category_counts > 0, 1.0, 1e40 * self.lengthscale**2)
        return self.columns, self.lengthscale**-2.0, cap

    def _apply_profile(self, r2: Array, out: Array) -> Array:
        """out ← k, and r² ← −2 ∂k/∂r²."""
        FAMILIES[self.family].profile(r2.ravel(), out.ravel(), self.variance, self.alpha or 0.0)
        return out

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        r2 = _compute_squared_distances(Z, X, *self._metric)
        return self._apply_profile(r2, np.empty_like(r2))

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        r2 = _compute_squared_distances(Z, X, *self._metric)
        alpha_gradient = FAMILIES[self.family].alpha_gradient
        if alpha_gradient and self.alpha:
            out[-1] = alpha_gradient(r2, self.alpha)
        value = self._apply_profile(r2, out[0])
        if self.alpha:
            out[-1] *= value
        _compute_lengthscale_gradients(Z, X, *self._metric, r2, out[1:])
        return value

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        r2 = _compute_squared_distances(Z, X, *self._metric)
        slope = r2.copy()  # The profile replaces it with −2 ∂k/∂r².
        value = self._apply_profile(slope, np.empty_like(r2))
        result = InputDerivatives.from_constant(value, direction)
        numeric = self.category_counts == 0
        columns, weight = self.columns[numeric], self._metric[1][numeric, None, None, None]
        difference = Z[:, columns, :, None] - X[:, columns, None, :]
        scaled_difference = weight * np.moveaxis(difference, 1, 0)
        result.gradient[columns] = -slope * scaled_difference
        if direction.any():
            family, step = FAMILIES[self.family], direction[columns]
            second_derivative = self.variance * family.second_derivative(r2, self.alpha or 0.0)
            result.hessian_product[columns] = (
                second_derivative * np.tensordot(step, scaled_difference, 1) * scaled_difference
            )
            result.hessian_product[columns] -= slope * weight * step[:, None, None, None]
        return result

    def embed_inputs(self, X: Array) -> Array:
        numeric = self.category_counts == 0
        numbers = X[:, self.columns[numeric]]
        numbers /= self.lengthscale[numeric]
        categories = [
            _embed_categories(int(self.category_counts[k]))[self._get_codes(X, k)]
            / self.lengthscale[k]
            for k in np.flatnonzero(~numeric)
        ]
        return np.hstack([numbers, *categories]) if categories else numbers

    def _get_codes(self, X: Array, k: int | np.int64) -> Indices:
        codes = X[:, self.columns[k]].astype(np.int64)
        return np.where(codes < self.category_counts[k], codes, -1)

    def _list_radial_groups(self, widths: Indices) -> list[int]:
        """The runs of dimensions within which k depends on the distance alone."""
        return [int(widths.sum())]

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        # A feature with L categories is L + 1 indicators of height 1/√2.
        widths = self.category_counts + 1
        starts = np.cumsum(widths) - widths
        frequency, amplitude = sample_frequencies(
            FAMILIES[self.family], self.alpha or 0.0, self._list_radial_groups(widths), count, rng
        )
        frequency /= np.repeat(self.lengthscale, widths)[:, None]
        offset = rng.uniform(0, 2 * np.pi, count)
        numeric = self.category_counts == 0

        def evaluate_features(X: Array) -> Any:
            phase = X[:, self.columns[numeric]] @ frequency[starts[numeric]] + offset
            for k in np.flatnonzero(~numeric):
                phase += frequency[starts[k] + self._get_codes(X, k) % widths[k]] * 0.5**0.5
            return evaluate_fourier_features(phase, amplitude * self.variance**0.5)

        return evaluate_features
