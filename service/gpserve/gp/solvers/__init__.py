"""Solvers. To add one, write a module that defines `SOLVER`, and name it in `SolverName`."""

from importlib import import_module

from gpserve.gp.solvers.base import Solver
from gpserve.gp.solvers.exact import ExactSolver
from gpserve.gp.solvers.posterior import Posterior
from gpserve.gp.solvers.promotion import MAX_PROMOTED_INPUTS
from gpserve.gp.solvers.vecchia import VecchiaSolver

__all__ = ["MAX_EXACT_INPUTS", "Posterior", "Solver", "can_keep_solver", "select_solver"]

# The most unique inputs for which "auto" selects the exact solver.
MAX_EXACT_INPUTS = 3000


def select_solver(name: str, input_count: int) -> type[Solver]:
    """The solver in the module `name`, or for "auto" the one that suits `input_count`."""
    if name == "auto":
        return ExactSolver if input_count <= MAX_EXACT_INPUTS else VecchiaSolver
    solver: type[Solver] = import_module(f"{__name__}.{name}").SOLVER
    return solver


def can_keep_solver(posterior: Posterior, name: str, input_count: int) -> bool:
    """Whether a posterior that grows to `input_count` may stay with its solver, under `name`.

    An exact factor may grow to twice the limit of "auto", and a promoted one to its own limit.
    """
    if posterior.solver_name == select_solver(name, input_count).name:
        return True
    is_promoted = len(posterior.dataset.aggregated) > 2 * MAX_EXACT_INPUTS
    limit = MAX_PROMOTED_INPUTS if is_promoted else 2 * MAX_EXACT_INPUTS
    return name == "auto" and posterior.solver_name == ExactSolver.name and input_count <= limit
