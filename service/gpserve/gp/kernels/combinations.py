"""Sums and products of kernels."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel, Sphere
from gpserve.gp.kernels.periodic import Periodic


@dataclass(frozen=True, eq=False)
class _Combination(Kernel):
    """Values, derivatives in x and random features all combine by the one operator."""

    parts: tuple[Kernel, ...]
    operation: ClassVar[Any]

    def _combine_values[Value](self, values: Iterable[Value]) -> Value:
        return reduce(self.operation, values)

    @cached_property
    def columns(self) -> Indices:  # type: ignore[override]
        return np.unique(np.concatenate([part.columns for part in self.parts]))

    @cached_property
    def parameters(self) -> Array:
        return np.concatenate([part.parameters for part in self.parts])

    def _split_by_part(self, values: Array) -> Iterable[tuple[Kernel, Array]]:
        """Each part, with its slice of an array that has the parameters as its first axis."""
        start = 0
        for part in self.parts:
            yield part, values[start : (start := start + len(part.parameters))]

    def with_parameters(self, parameters: Array) -> Self:
        return type(self)(
            tuple(
                part.with_parameters(part_values)
                for part, part_values in self._split_by_part(parameters)
            )
        )

    @property
    def amplitude(self) -> float:
        return self._combine_values(part.amplitude for part in self.parts)

    @property
    def smoothness(self) -> int:
        return min(part.smoothness for part in self.parts)

    def find_sphere(self) -> Sphere | None:
        return next(filter(None, (part.find_sphere() for part in self.parts)), None)

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        return self._combine_values(part.evaluate_matrix(Z, X) for part in self.parts)

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        return self._combine_values(
            part.differentiate_matrix(Z, X, direction) for part in self.parts
        )

    def evaluate_diagonal(self, Z: Array) -> Array | float:
        return self._combine_values(part.evaluate_diagonal(Z) for part in self.parts)

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        return self._combine_values(
            part.differentiate_diagonal(Z, direction) for part in self.parts
        )

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        feature_maps = [part.sample_features(rng, count) for part in self.parts]
        return lambda X: self._combine_values(features(X) for features in feature_maps)


class Sum(_Combination):
    operation = staticmethod(operator.add)

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        return self._combine_values(
            part.compute_parameter_gradients(Z, X, part_values)
            for part, part_values in self._split_by_part(out)
        )

    @property
    def is_local(self) -> bool:
        # Terms on different features have different nearest neighbours, so one must read them all.
        return any(part.is_local and len(part.columns) == len(self.columns) for part in self.parts)

    def embed_inputs(self, X: Array) -> Array:
        # Over a short step, each term loses covariance in proportion to its amplitude × r².
        return np.hstack(
            [
                part.embed_inputs(X) * (part.amplitude / self.amplitude) ** 0.5
                for part in self.parts
                if part.is_local or not self.is_local
            ]
        )


class Product(_Combination):
    operation = staticmethod(operator.mul)

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        values = [
            part.compute_parameter_gradients(Z, X, part_values).copy()
            for part, part_values in self._split_by_part(out)
        ]
        for i, (_, part_values) in enumerate(self._split_by_part(out)):
            for other in values[:i] + values[i + 1 :]:
                part_values *= other
        return self._combine_values(values)

    @property
    def is_local(self) -> bool:
        return any(part.is_local for part in self.parts) and all(
            part.is_local or not isinstance(part, Sum) for part in self.parts
        )

    def embed_inputs(self, X: Array) -> Array:
        return np.hstack([part.embed_inputs(X) for part in self.parts])


def list_periods(kernel: Kernel) -> list[tuple[int, float]]:
    """The column and the period of every periodic factor in `kernel`."""
    if isinstance(kernel, _Combination):
        return [pair for part in kernel.parts for pair in list_periods(part)]
    if isinstance(kernel, Periodic):
        return list(zip(kernel.columns.tolist(), kernel.period.tolist(), strict=True))
    return []
