"""Optimisation problems on the unit cube: plain, crashing, constrained and multi-objective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.data import Array
from benchmarks.simulators import simulate_branin, simulate_currin, simulate_hartmann6


class Problem(NamedTuple):
    """`simulate` returns the objectives, to be minimised, and then the constraints c ≤ 0."""

    name: str
    simulate: Callable[[Array], Array]
    feature_count: int
    initial_count: int
    step_count: int
    reference_point: tuple[float, ...]
    """For one objective, its maximum, which is the value of a search without a feasible run."""
    minimum: float = 0.0
    """Of a single objective."""

    def compute_outcomes(self, X: Array) -> Array:
        """Shape (n, m), with one column for each objective and constraint."""
        return self.simulate(X).reshape(len(X), -1)

    @property
    def bounds(self) -> dict[str, list[int]]:
        return {f"x{j + 1}": [0, 1] for j in range(self.feature_count)}

    @property
    def objective_count(self) -> int:
        return len(self.reference_point)


class Trajectory(NamedTuple):
    """All runs of one optimisation, the initial design first."""

    X: Array
    Y: Array
    step_seconds: float
    """The mean time to add an observation, refit and choose the next point."""


def simulate_crashing_branin(X: Array) -> Array:
    """No result where x₂ < 0.45 and x₁ > 0.3: 31% of the square, with two of the three minima."""
    return np.where((X[:, 1] < 0.45) & (X[:, 0] > 0.3), np.nan, simulate_branin(X))


def simulate_gramacy(X: Array) -> Array:
    """A linear objective under a sinusoidal and a quadratic constraint, with three local minima."""
    a, b = X.T
    sinusoid = 1.5 - a - 2 * b - np.sin(2 * np.pi * (a**2 - 2 * b)) / 2
    return np.column_stack([a + b, sinusoid, a**2 + b**2 - 1.5])


def simulate_gardner(X: Array) -> Array:
    """Two small feasible regions, which cover 2% of the square."""
    a, b = 6 * X.T
    return np.column_stack([np.sin(a) + b, np.sin(a) * np.sin(b) + 0.95])


def simulate_branin_currin(X: Array) -> Array:
    return np.column_stack([simulate_branin(X), simulate_currin(X)])


def simulate_dtlz2(X: Array) -> Array:
    """Three objectives, whose Pareto front is an octant of the unit sphere."""
    radius = 1 + np.sum((X[:, 2:] - 0.5) ** 2, axis=1, keepdims=True)
    a, b = np.pi / 2 * X[:, :2].T
    return radius * np.column_stack([np.cos(a) * np.cos(b), np.cos(a) * np.sin(b), np.sin(a)])


BRANIN = Problem("Branin", simulate_branin, 2, 6, 34, (308.13,), 5 / (4 * np.pi))
UNCONSTRAINED_PROBLEMS = (
    BRANIN,
    Problem("Hartmann-6", simulate_hartmann6, 6, 14, 66, (0.0,), -3.32236801141551),
)
CRASHING_BRANIN = BRANIN._replace(
    name="Branin with a crash region",
    simulate=simulate_crashing_branin,
    initial_count=10,
    step_count=30,
)
CONSTRAINED_PROBLEMS = (
    Problem("Gramacy", simulate_gramacy, 2, 6, 24, (2.0,), 0.599788052),
    Problem("Gardner", simulate_gardner, 2, 6, 24, (7.0,), float(np.arcsin(0.95)) - 1),
)
MULTI_OBJECTIVE_PROBLEMS = (
    Problem("Branin-Currin", simulate_branin_currin, 2, 6, 20, (18.0, 6.0)),
    Problem("DTLZ2", simulate_dtlz2, 4, 10, 16, (1.1, 1.1, 1.1)),
)
