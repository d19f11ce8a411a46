"""The interface between kernels and solvers.

Points come in batches and by feature: Z is (B, d, m) and X is (B, d, n), both C-ordered. The exact
solver has one large batch and the Vecchia solver many small ones. Either asks for one cache-sized
tile at a time, so a kernel never allocates a whole n × n × p array.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices

# Rows (n, d) to random features φ (n, count), each with E[φ(x) φ(x′)*] = k(x, x′).
FeatureMap = Callable[[Array], NDArray[np.complex128]]


class Sphere(NamedTuple):
    """The columns of the two angles, in degrees, of a position on a sphere."""

    longitude: int
    latitude: int


@dataclass(frozen=True)
class InputDerivatives:
    """A function of z with its derivatives, which have the features as a first axis."""

    value: Array
    gradient: Array
    hessian_product: Array
    """The Hessian times `direction`."""
    direction: Array

    def __add__(self, other: InputDerivatives) -> InputDerivatives:
        return InputDerivatives(
            self.value + other.value,
            self.gradient + other.gradient,
            self.hessian_product + other.hessian_product,
            self.direction,
        )

    def __mul__(self, other: InputDerivatives) -> InputDerivatives:
        return InputDerivatives(
            self.value * other.value,
            self.gradient * other.value + other.gradient * self.value,
            self.hessian_product * other.value
            + other.hessian_product * self.value
            + self.gradient * other.project_gradient()
            + other.gradient * self.project_gradient(),
            self.direction,
        )

    def compute_reciprocal(self) -> InputDerivatives:
        value = 1 / self.value
        second_order = 2 * value * self.gradient * self.project_gradient() - self.hessian_product
        return InputDerivatives(
            value, -self.gradient * value**2, second_order * value**2, self.direction
        )

    def multiply_by(self, factor: Array | float) -> InputDerivatives:
        return InputDerivatives(
            self.value * factor,
            self.gradient * factor,
            self.hessian_product * factor,
            self.direction,
        )

    def dot(self, weights: Array) -> InputDerivatives:
        """The weighted sum over the last axis."""
        return InputDerivatives(
            np.vecdot(self.value, weights),
            np.vecdot(self.gradient, weights),
            np.vecdot(self.hessian_product, weights),
            self.direction,
        )

    @classmethod
    def from_parts(cls, parts: Sequence[InputDerivatives]) -> Self:
        """All points of `parts`, along one axis."""
        d = len(parts[0].direction)
        return cls(
            np.concatenate([part.value.ravel() for part in parts]),
            np.hstack([part.gradient.reshape(d, -1) for part in parts]),
            np.hstack([part.hessian_product.reshape(d, -1) for part in parts]),
            parts[0].direction,
        )

    def project_gradient(self) -> Array:
        """The derivative along `direction`."""
        return np.tensordot(self.direction, self.gradient, 1)

    @classmethod
    def from_constant(cls, value: Array, direction: Array) -> Self:
        """A value with zero derivatives, which the caller may overwrite."""
        shape = (len(direction), *value.shape)
        return cls(value, np.zeros(shape), np.zeros(shape), direction)


class Kernel(ABC):
    """An immutable covariance function with p positive parameters."""

    columns: Indices
    """The features that it reads."""

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """Shape (p,)."""

    @abstractmethod
    def with_parameters(self, parameters: Array) -> Self:
        """The same kernel with other parameters."""

    @property
    @abstractmethod
    def amplitude(self) -> float:
        """The typical value of k(x, x)."""

    @abstractmethod
    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        """k(z, x), shape (B, m, n), as a new array."""

    @abstractmethod
    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        """out[k] ← ∂K/∂log θₖ, shape (p, B, m, n). Returns K, perhaps as a view of `out`."""

    @abstractmethod
    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        """k(z, x), shape (B, m, n), with its derivatives in z."""

    def evaluate_diagonal(self, Z: Array) -> Array | float:
        """k(z, z), which broadcasts to (B, m)."""
        return self.amplitude

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        """k(z, z), shape (B, m), with its derivatives."""
        return InputDerivatives.from_constant(
            np.full((len(Z), Z.shape[2]), self.amplitude), direction
        )

    @property
    def smoothness(self) -> int:
        """How many times, up to 2, a posterior mean can be differentiated everywhere."""
        return 2

    @property
    def is_local(self) -> bool:
        """Whether the nearest neighbours under `embed_inputs` are the most informative inputs."""
        return True

    def find_sphere(self) -> Sphere | None:
        """The features that any of its terms reads as a position on a sphere."""
        return None

    @abstractmethod
    def embed_inputs(self, X: Array) -> Array:
        """Rows (n, d) as points (n, e) whose covariance falls with Euclidean distance."""

    @abstractmethod
    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        """Draw `count` random features."""


@dataclass(frozen=True, eq=False)
class OffsetKernel(Kernel):
    """A kernel of (x − offset)/lengthscale. The offset is not learned."""

    columns: Indices
    variance: float
    lengthscale: Array
    offset: Array

    @cached_property
    def parameters(self) -> Array:
        return np.concatenate([[self.variance], self.lengthscale])

    def with_parameters(self, parameters: Array) -> Self:
        return replace(self, variance=float(parameters[0]), lengthscale=parameters[1:])

    @property
    def is_local(self) -> bool:
        return False

    def embed_inputs(self, X: Array) -> Array:
        return (X[:, self.columns] - self.offset) / self.lengthscale
