"""Moments of a function of a normal variable, by Gauss–Hermite quadrature."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from gpserve.gp.arrays import TINY, Array

_NODE_COUNT = 32
_MEHLER_TERMS = 32


@cache
def get_hermite_rule(node_count: int = _NODE_COUNT) -> tuple[Array, Array]:
    """Nodes and weights for E g(z), with z ~ N(0, 1)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return nodes, weights / weights.sum()


def integrate_moments(function: Callable[[Any], Any], mean: Any, variance: Any) -> tuple[Any, Any]:
    """The mean and the variance of function(f), f ~ N(mean, variance). The nodes are axis 0."""
    nodes, weights = get_hermite_rule()
    values = function(mean + np.multiply.outer(nodes, np.sqrt(variance + np.zeros_like(mean))))
    first = np.tensordot(weights, values, 1)
    return first, np.tensordot(weights, (values - first) ** 2, 1)


def integrate_correlation(
    function: Callable[[Array], Array], mean: Array, covariance: Array
) -> Array:
    """The correlation matrix of function(f), f ~ N(mean, covariance). The nodes are axis 0.

    Mehler's series is Σ cₖ(i)·cₖ(j)·ρᵏ, with cₖ the Hermite coefficients at each point.
    """
    std = np.sqrt(np.maximum(covariance.diagonal(), TINY))
    correlation = np.clip(covariance / std / std[:, None], -1, 1)
    nodes, weights = get_hermite_rule(4 * _MEHLER_TERMS)
    basis = np.polynomial.hermite_e.hermevander(nodes, _MEHLER_TERMS)[:, 1:]
    basis /= np.sqrt(special.factorial(np.arange(1, _MEHLER_TERMS + 1)))
    values = function(mean + np.outer(nodes, std)) - function(mean)
    coefficients = (basis.T * weights) @ values
    # Unit norms give a unit diagonal, which keeps the matrix positive semi-definite.
    coefficients /= np.maximum(np.linalg.norm(coefficients, axis=0), TINY)
    result = np.zeros_like(correlation)
    last = np.flatnonzero(np.abs(coefficients).max(axis=1) > 1e-8).max(initial=0)
    for coefficient in coefficients[last::-1]:
        result += np.outer(coefficient, coefficient)
        result *= correlation
    np.fill_diagonal(result, 1.0)
    return result
