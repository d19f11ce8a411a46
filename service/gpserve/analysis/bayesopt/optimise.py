"""Maximising any acquisition function over a domain: random search, then gradient ascent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.optimize import Bounds, minimize
from scipy.spatial.distance import cdist

from gpserve.analysis.bayesopt.acquisition import AcquisitionFunction
from gpserve.analysis.bayesopt.domain import Domain
from gpserve.analysis.polytope import LinearSystem, find_independent_columns
from gpserve.gp.arrays import Array, Indices

_MAX_STARTS, _MIN_START_DISTANCE = 8, 0.1
# A start this far below the best log acquisition has a gradient that stalls the joint ascent.
_MAX_START_DEFICIT = 10.0
# Local candidates are at log-uniform distances, between these powers of 10, from their centres.
_LOCAL_EXPONENTS = (-2.5, -0.3)
# With many features, perturbing all of them at once almost never improves a point.
_PERTURBED_FEATURES = 10
# Global candidates are drawn from a slightly larger cube and clipped, so that some lie on a face.
_FACE_MARGIN = 0.03
# The range of the distance to the nearest centre, which is the unit of length of a start.
_MIN_UNIT, _MAX_UNIT = 0.003, 0.1
_MAX_EVALUATIONS = 40
# SLSQP is cubic in its number of variables.
_MAX_SLSQP_VARIABLES = 120


def rank_candidates(
    acquisition: AcquisitionFunction,
    domain: Domain,
    centres: Array,
    compute_clearance: Callable[[Array], Array],
    candidate_count: int,
    rng: np.random.Generator,
) -> Array:
    """Rows, best first: by clearance, and then by acquisition. Repeats are left out if possible.

    Half of the candidates are near the rows `centres`.
    """
    space, centres = domain.space, domain.space.to_unit(centres)
    X = _sample_candidates(domain, centres, candidate_count, rng)
    scores, clearance = acquisition.evaluate_points(domain.scaling.forward(X)), compute_clearance(X)
    starts = _select_starts(space.to_unit(X), np.lexsort((-scores, -clearance)))
    starts = [j for j in starts if scores[j] >= scores[starts[0]] - _MAX_START_DEFICIT]
    refined = _refine_starts(acquisition, domain, X[starts], centres)
    X = np.vstack([X, refined])
    scores = np.append(scores, acquisition.evaluate_points(domain.scaling.forward(refined)))
    clearance = np.append(clearance, compute_clearance(refined))
    order = np.lexsort((-scores, -clearance))
    return X[order[clearance[order] > 0] if clearance.any() else order]


def _sample_candidates(
    domain: Domain, centres: Array, count: int, rng: np.random.Generator
) -> Array:
    k, half = centres.shape[1], count // 2
    steps = rng.standard_normal((half, k)) * 10 ** rng.uniform(*_LOCAL_EXPONENTS, (half, 1))
    steps *= rng.random((half, k)) < _PERTURBED_FEATURES / k
    local = centres[rng.integers(len(centres), size=half)] + steps
    uniform = rng.uniform(-_FACE_MARGIN, 1 + _FACE_MARGIN, (half, k))
    return np.vstack(
        [
            domain.sample_rows(np.clip(uniform, 0, 1), rng),
            domain.project_points(np.clip(local, 0, 1)),
        ]
    )


def _select_starts(U: Array, order: Indices) -> list[int]:
    """The best points that are not close to a better one, so that they reach different optima."""
    starts: list[int] = []
    while len(order) and len(starts) < _MAX_STARTS:
        starts.append(order[0])
        order = order[np.abs(U[order] - U[order[0]]).max(axis=1) > _MIN_START_DISTANCE]
    return starts


@dataclass(frozen=True, eq=False)
class _JointAscent:
    """One optimisation of all starts, whose variables are unit-cube coordinates over `unit`."""

    acquisition: AcquisitionFunction
    domain: Domain
    starts: Array
    """Scaled rows (s, d)."""
    columns: Indices
    origin: Array
    steps: Array
    """The change of each scaled feature for a unit change of its variable, shape (s, columns)."""

    def to_scaled_rows(self, variables: Array) -> Array:
        Z = self.starts.copy()
        Z[:, self.columns] = self.origin + variables.reshape(self.steps.shape) * self.steps
        return Z

    def compute_loss(self, variables: Array) -> tuple[float, Array]:
        value, gradient = self.acquisition.evaluate_with_gradient(self.to_scaled_rows(variables))
        return -float(value.sum()), -(gradient[:, self.columns] * self.steps).ravel()

    def build_constraint(self, kind: str, weights: Array, offsets: Array) -> dict[str, Any]:
        """SciPy's form of `weights` @ x − `offsets` = 0 or ≥ 0, nonlinear in a log feature."""
        scaling = self.domain.scaling

        def compute_blocks(Z: Array) -> Array:
            """The Jacobian of each start's residuals, shape (s, constraints, columns)."""
            slopes = scaling.compute_derivatives(scaling.inverse(Z))[0][:, self.columns]
            return np.asarray(weights[:, self.columns] * (self.steps / slopes)[:, None])

        # SLSQP's tolerance is absolute, so the residuals are measured in units of the variables.
        norms = np.linalg.norm(compute_blocks(self.starts), axis=2).ravel()

        def compute_residuals(variables: Array) -> Array:
            X = scaling.inverse(self.to_scaled_rows(variables))
            return np.asarray((X @ weights.T - offsets).ravel() / norms)

        def compute_jacobian(variables: Array) -> Any:
            blocks = compute_blocks(self.to_scaled_rows(variables))
            return linalg.block_diag(*blocks) / norms[:, None]

        return {"type": kind, "fun": compute_residuals, "jac": compute_jacobian}

    def list_constraints(self, system: LinearSystem) -> list[dict[str, Any]]:
        is_equality = system.lower == system.upper
        # SLSQP fails on equalities that are linearly dependent.
        rows = find_independent_columns(system.weights[is_equality][:, self.columns].T)
        equalities = system.weights[is_equality][rows], system.lower[is_equality][rows]
        weights = np.vstack([system.weights, -system.weights])
        offsets = np.append(system.lower, -system.upper)
        is_used = np.isfinite(offsets) & ~np.tile(is_equality, 2)
        is_used &= weights[:, self.columns].any(axis=1)
        parts = {"eq": equalities, "ineq": (weights[is_used], offsets[is_used])}
        return [self.build_constraint(kind, *part) for kind, part in parts.items() if len(part[1])]


def _refine_starts(
    acquisition: AcquisitionFunction, domain: Domain, X: Array, centres: Array
) -> Array:
    """Gradient ascent from the rows X over the ordered features. Integers are then rounded."""
    space, polytope = domain.space, domain.polytope
    is_moved = np.array([not dimension.is_categorical for dimension in space.free_dimensions])
    if polytope and is_moved.sum() > _MAX_SLSQP_VARIABLES:
        is_moved &= np.isin(space.free_columns, polytope.columns)
    if not (count := int(is_moved.sum())):
        return X
    X = X[: _MAX_SLSQP_VARIABLES // count] if polytope else X
    U, columns = space.to_unit(X), space.free_columns[is_moved]
    origin, end = np.transpose([space.dimensions[column].scaled_edges for column in columns])
    # Optima are narrow near the best runs. In these units all have about the same curvature.
    unit = np.clip(cdist(U, centres).min(axis=1, keepdims=True), _MIN_UNIT, _MAX_UNIT)
    Z = domain.scaling.forward(X)
    ascent = _JointAscent(acquisition, domain, Z, columns, origin, unit * (end - origin))
    max_evaluations = min(8 + 2 * count, _MAX_EVALUATIONS)
    arguments: Any = {"method": "L-BFGS-B", "options": {"maxfun": max_evaluations, "ftol": 1e-5}}
    if polytope:
        arguments = {
            "method": "SLSQP",
            "options": {"maxiter": _MAX_EVALUATIONS},
            "constraints": ascent.list_constraints(polytope.system),
        }
    start = (U[:, is_moved] / unit).ravel()
    bounds = Bounds(np.zeros(len(start)), np.repeat(1 / unit, count))
    result = minimize(ascent.compute_loss, start, jac=True, bounds=bounds, **arguments)
    if np.isfinite(result.x).all():
        # Dividing by the upper bound maps a point that has reached it to exactly 1.
        U[:, is_moved] = result.x.reshape(len(U), -1) / (1 / unit)
    return domain.project_points(U)
