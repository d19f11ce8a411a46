"""The interface between the optimiser and what it maximises."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gpserve.gp.arrays import Array
from gpserve.gp.parameters import ParameterSpace

# In nats per input: a smaller change of the log likelihood does not change held-out scores.
TOLERANCE_PER_INPUT = 2e-4


class ObjectiveValue(NamedTuple):
    values: Array
    """The hyperparameters (P,), after any that the objective maximises in closed form."""
    log_likelihood: float
    compute_derivatives: Callable[[], tuple[Array, Array]]
    """The gradient (P,) in the unconstrained coordinates, and an estimate (P, P) of minus the
    Hessian that is positive semi-definite. Call it before the next evaluation."""


class Objective(Protocol):
    @property
    def size(self) -> int:
        """How many inputs the log likelihood sums over."""

    def __call__(self, space: ParameterSpace, values: Array) -> ObjectiveValue | None:
        """None where the covariance matrix is not positive definite."""
