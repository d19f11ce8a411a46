"""Kennedy and O'Hagan's (2000) model of a simulator's levels of fidelity, as one kernel.

f₀ = δ₀ and fₐ = ρₐ·fₐ₋₁ + bₐ + δₐ, for independent GPs δₐ and normal offsets bₐ. So

    k((z, a), (x, b)) = Σⱼ cⱼ(a)·cⱼ(b)·(kⱼ(z, x) + Var bⱼ),

where cⱼ(a) = ρⱼ₊₁⋯ρₐ for j ≤ a, and 0 for j > a.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel, Sphere

# In lengthscales between adjacent levels, so that a point's neighbours come from its level first.
_LEVEL_DISTANCE = 100.0


@dataclass(frozen=True, eq=False)
class Autoregressive(Kernel):
    """The parameters are those of `parts`, then |ρ|, then `offset_variance`. Signs are fixed."""

    parts: tuple[Kernel, ...]
    """kⱼ for each of the L levels. They do not read `column`."""
    column: int
    levels: Array
    """The values of `column`, ascending. Any other value counts as the next level above it."""
    rho: Array
    """Shape (L − 1,), as is `offset_variance`."""
    offset_variance: Array

    @cached_property
    def columns(self) -> Indices:  # type: ignore[override]
        return np.unique(np.concatenate([[self.column], *(part.columns for part in self.parts)]))

    @cached_property
    def parameters(self) -> Array:
        own = np.abs(self.rho), self.offset_variance
        return np.concatenate([*(part.parameters for part in self.parts), *own])

    def _split_parameters(self, values: Array) -> list[Array]:
        """Along the first axis: a slice for each part, one for |ρ| and one for the offsets."""
        sizes = [*(len(part.parameters) for part in self.parts), len(self.rho)]
        return np.split(values, np.cumsum(sizes))

    def with_parameters(self, parameters: Array) -> Self:
        *by_part, magnitude, offset_variance = self._split_parameters(parameters)
        pairs = zip(self.parts, by_part, strict=True)
        parts = tuple(part.with_parameters(values) for part, values in pairs)
        rho = np.copysign(magnitude, self.rho)
        return replace(self, parts=parts, rho=rho, offset_variance=offset_variance)

    @cached_property
    def _coefficients(self) -> Array:
        """cⱼ(a) at [j, a], shape (L, L)."""
        coefficients = np.eye(len(self.levels))
        for a, rho in enumerate(self.rho, 1):
            coefficients[:a, a] = rho * coefficients[:a, a - 1]
        return coefficients

    @cached_property
    def _offsets(self) -> Array:
        """Var bⱼ, shape (L,). The lowest level's offset is the GP's mean."""
        return np.append(0.0, self.offset_variance)

    @cached_property
    def amplitude(self) -> float:
        variances = self._offsets + [part.amplitude for part in self.parts]
        return float(np.max(variances @ self._coefficients**2))

    @property
    def smoothness(self) -> int:
        return min(part.smoothness for part in self.parts)

    def find_sphere(self) -> Sphere | None:
        return self.parts[0].find_sphere()

    def _find_levels(self, values: Array) -> Indices:
        return np.searchsorted(self.levels[:-1], values)

    def _compute_weights(self, Z: Array, X: Array) -> Array:
        """cⱼ(a)·cⱼ(b), shape (L, B, m, n)."""
        left, right = (self._coefficients[:, self._find_levels(P[:, self.column])] for P in (Z, X))
        return np.asarray(left[..., None] * right[..., None, :])

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        terms = zip(self.parts, self._offsets, self._compute_weights(Z, X), strict=True)
        return np.asarray(
            reduce(
                add,
                ((part.evaluate_matrix(Z, X) + offset) * weight for part, offset, weight in terms),
            )
        )

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        *by_part, by_rho, by_offset = self._split_parameters(out)
        weights = self._compute_weights(Z, X)
        left, right = (self._find_levels(points[:, self.column]) for points in (Z, X))
        total = np.zeros(out.shape[1:])
        for j, (part, gradients, weight) in enumerate(
            zip(self.parts, by_part, weights, strict=True)
        ):
            if j:
                # ρⱼ multiplies every earlier term, once for each point at level j or above.
                exponent = (left >= j)[..., None].astype(np.float64) + (right >= j)[:, None]
                by_rho[j - 1], by_offset[j - 1] = exponent * total, self._offsets[j] * weight
            total += (part.compute_parameter_gradients(Z, X, gradients) + self._offsets[j]) * weight
            gradients *= weight
        return total

    def _combine_derivatives(
        self, parts: list[InputDerivatives], weights: Array
    ) -> InputDerivatives:
        terms = (
            replace(part, value=part.value + offset).multiply_by(weight)
            for part, offset, weight in zip(parts, self._offsets, weights, strict=True)
        )
        return reduce(add, terms)

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        parts = [part.differentiate_matrix(Z, X, direction) for part in self.parts]
        return self._combine_derivatives(parts, self._compute_weights(Z, X))

    def _compute_diagonal_weights(self, Z: Array) -> Array:
        return self._coefficients[:, self._find_levels(Z[:, self.column])] ** 2

    def evaluate_diagonal(self, Z: Array) -> Array:
        terms = zip(self.parts, self._offsets, self._compute_diagonal_weights(Z), strict=True)
        return np.asarray(
            reduce(add, ((part.evaluate_diagonal(Z) + b) * weight for part, b, weight in terms))
        )

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        parts = [part.differentiate_diagonal(Z, direction) for part in self.parts]
        return self._combine_derivatives(parts, self._compute_diagonal_weights(Z))

    @property
    def is_local(self) -> bool:
        return self.parts[0].is_local

    def embed_inputs(self, X: Array) -> Array:
        height = _LEVEL_DISTANCE * self._find_levels(X[:, self.column])
        return np.column_stack([self.parts[0].embed_inputs(X), height])

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        drawn = [part.sample_features(rng, count) for part in self.parts]
        phases = np.exp(2j * np.pi * rng.random((len(drawn), count)))
        constants = np.sqrt(self._offsets)[:, None] * phases

        def evaluate_features(X: Array) -> Any:
            weights = self._coefficients[:, self._find_levels(X[:, self.column]), None]
            terms = zip(drawn, constants, weights, strict=True)
            return sum((features(X) + constant) * weight for features, constant, weight in terms)

        return evaluate_features
