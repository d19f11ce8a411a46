"""The interface of a likelihood of whole numbers, which Laplace's approximation fits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods.base import Likelihood


class LatentDerivatives(NamedTuple):
    """Of log p(y | f) in f, each of the shape of y."""

    gradient: Array
    curvature: Array
    """W = −∂²log p/∂f², which is positive."""
    curvature_slope: Array
    """∂W/∂f."""


class ParameterDerivatives(NamedTuple):
    """Of log p(y | f), its gradient in f and W, in the log of one parameter of the likelihood."""

    log_probability: Array
    gradient: Array
    curvature: Array


class DiscreteLikelihood(Likelihood, ABC):
    """p(y | f) is log-concave in f. It includes all the noise, so `noise` arguments are ignored."""

    is_conjugate = False

    @abstractmethod
    def compute_log_probability(self, y: Array, f: Array) -> Array:
        """log p(y | f). The arguments broadcast, and y need not be whole."""

    @abstractmethod
    def differentiate_latent(self, y: Array, f: Array) -> LatentDerivatives: ...

    @abstractmethod
    def add_pseudo_counts(self, y: Array, weight: float) -> Array:
        """y moved away from the limits of its support, at which the best f is infinite."""

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """With these values of the parameters that are learned together with the kernel's."""
        return self

    def differentiate_parameters(self, y: Array, f: Array) -> dict[str, ParameterDerivatives]:
        return {}

    def to_state(self) -> dict[str, Any]:
        return {}


def compute_softplus(f: Array) -> Array:
    """log(1 + exp f)."""
    return np.maximum(f, 0.0) + np.log1p(np.exp(-np.abs(f)))
