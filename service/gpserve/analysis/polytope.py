"""The rows of a search space that satisfy linear constraints, which are in the user's units.

Each constraint l ≤ a·x ≤ u becomes a·x − s = 0, with a slack variable l ≤ s ≤ u. As in the simplex
method, these equations determine the basic variables from the others. A move of one non-basic
variable, within the interval that keeps every variable in its bounds, preserves all constraints.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from gpserve.analysis.bounds import check_names
from gpserve.analysis.search_space import INTEGER_TOLERANCE, Dimension, SearchSpace
from gpserve.errors import InvalidInput, TooLarge
from gpserve.formatting import format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.preprocessing.features import Feature
from gpserve.schemas.optimisation import LinearConstraint

MAX_CONSTRAINED_FEATURES = 100
_SAMPLING_SWEEPS, _PROJECTION_SWEEPS = 24, 3
_MIN_PAIR_MOVES = 4
# Relative to the range of a·x over the bounds: rounding error, and the error that an equality may
# have in a row of the user's, whose values may have been rounded to a few digits.
_TOLERANCE, _EQUALITY_TOLERANCE = 1e-9, 1e-3
# An inequality on continuous features is tightened by this, so that rounding cannot violate it.
_INEQUALITY_MARGIN = 1e-12
# A pivot or a coefficient below this fraction of the largest is rounding error.
_RANK_TOLERANCE = 1e-13
# A variable that the constraints confine to this fraction of its bounds is fixed.
_MIN_WIDTH = 1e-7
# A basic variable is not drawn on its own scale, so log features and integers are the last choice.
_LOG_PIVOT_WEIGHT, _INTEGER_PIVOT_WEIGHT = 1e-2, 1e-4
# The search for a feasible point stops at this many nodes, or within this gap of the best margin.
_MAX_SOLVER_NODES, _MARGIN_GAP = 10_000, 0.5

# The index of a variable and its feasible interval in each row, to its new values.
_Proposal = Callable[[int, Array, Array], Array]


def find_independent_columns(matrix: Array) -> Indices:
    """A basis of the column space, in which longer columns are preferred."""
    if not matrix.size:
        return np.arange(0)
    R, pivots = linalg.qr(matrix, mode="r", pivoting=True)
    diagonal = np.abs(R.diagonal())
    return np.asarray(
        pivots[: np.count_nonzero(diagonal > _RANK_TOLERANCE * diagonal[0])], np.int64
    )


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """`lower` ≤ `weights` @ x ≤ `upper`, scaled so that each a·x spans 1 over the bounds."""

    weights: Array
    """Shape (m, d)."""
    lower: Array
    upper: Array

    @classmethod
    def from_constraints(cls, constraints: Sequence[LinearConstraint], space: SearchSpace) -> Self:
        weights = np.zeros((len(constraints), len(space.dimensions)))
        for i, constraint in enumerate(constraints):
            field = f"linear_constraints[{i}].weights"
            check_names(constraint.weights, space.names, field)
            for name, weight in constraint.weights.items():
                column = space.names.index(name)
                if (kind := space.dimensions[column].feature.type) != "number":
                    raise InvalidInput(
                        f"`{field}` has {format_value(name)}, which is a {kind}, but only numbers "
                        "can be weighted. Restrict it with `bounds`."
                    )
                weights[i, column] = weight
        lower, upper = np.transpose([constraint.interval for constraint in constraints])
        span = np.abs(weights) @ [d.upper - d.lower for d in space.dimensions]
        # Over fixed features a·x is a constant, whose magnitude sets the rounding error.
        magnitude = np.abs(weights) @ [abs(d.lower) for d in space.dimensions]
        scale = np.where(span > 0, span, np.where(magnitude > 0, magnitude, 1.0))
        return cls(weights / scale[:, None], lower / scale, upper / scale)

    def contains_rows(self, X: Array) -> NDArray[np.bool_]:
        tolerance = np.where(self.lower == self.upper, _EQUALITY_TOLERANCE, _TOLERANCE)
        values = X @ self.weights.T
        is_within = (values >= self.lower - tolerance) & (values <= self.upper + tolerance)
        return np.asarray(is_within.all(axis=1))


@dataclass(frozen=True, eq=False)
class Polytope:
    system: LinearSystem
    columns: Indices
    """The c features that have a weight. The variables are those, and then the m slacks."""
    variables: tuple[Dimension, ...]
    """With their bounds tightened to what the constraints allow."""
    interior_point: Array
    """Feasible values of the variables."""
    basic: Indices
    non_basic: Indices
    directions: Array
    """The change of the basic variables for a unit change of each non-basic one."""

    @classmethod
    def from_constraints(
        cls, constraints: Sequence[LinearConstraint], space: SearchSpace
    ) -> Self | None:
        """None without constraints. Raises `InvalidInput` if no row satisfies them."""
        if not constraints:
            return None
        system = LinearSystem.from_constraints(constraints, space)
        columns = np.flatnonzero(system.weights.any(axis=0))
        if len(columns) > MAX_CONSTRAINED_FEATURES:
            raise TooLarge(
                f"linear_constraints weight {len(columns):,} features, over the limit of "
                f"{MAX_CONSTRAINED_FEATURES}. Constrain fewer."
            )
        features, A = [space.dimensions[j] for j in columns], system.weights[:, columns]
        equations = np.hstack([A, -np.eye(len(A))])
        variables = _tighten_bounds([*features, *_build_slacks(system, A, features)], equations)
        point = _find_interior_point(variables, equations)
        widths = np.ptp(_get_limits(variables), axis=0)
        preference = [
            _INTEGER_PIVOT_WEIGHT if v.is_discrete else _LOG_PIVOT_WEIGHT if v.scaling else 1.0
            for v in variables
        ]
        basic = find_independent_columns(equations * widths * preference)
        non_basic = np.setdiff1d(np.flatnonzero(widths), basic)
        # The inverse is taken in units of the widths, in which the basis is well conditioned.
        inverse = widths[basic, None] * np.linalg.pinv(equations[:, basic] * widths[basic])
        directions = -(inverse @ equations[:, non_basic]).T
        directions *= np.abs(directions) * widths[non_basic, None] > _RANK_TOLERANCE * widths[basic]
        # The solver satisfies the equations only to its own tolerance.
        point[basic] -= inverse @ (equations @ point)
        return cls(system, columns, variables, point, basic, non_basic, directions)

    def resample_rows(self, X: Array, rng: np.random.Generator) -> Array:
        """X with its constrained features drawn uniformly from the polytope, by Gibbs sampling."""

        def propose_uniform(index: int, lower: Array, upper: Array) -> Array:
            return self.variables[index].interpolate_range(rng.random(len(X)), lower, upper)

        V = np.tile(self.interior_point, (len(X), 1))
        for _ in range(_SAMPLING_SWEEPS):
            self._sweep_variables(V, propose_uniform)
            self._redraw_integer_pairs(V, rng)
        return self._replace_columns(X, V)

    def _redraw_integer_pairs(self, V: Array, rng: np.random.Generator) -> None:
        """Metropolis steps in place: under 2a + 3b + 5c = 17, no single integer can move."""
        integers = np.flatnonzero([self.variables[i].is_discrete for i in self.non_basic])
        if len(integers) < 2:
            return
        for _ in range(max(len(integers), _MIN_PAIR_MOVES)):
            proposed = V.copy()
            for position in rng.choice(integers, 2, replace=False):
                index = self.non_basic[position]
                proposed[:, index] = self.variables[index].from_unit(rng.random(len(V)))
            is_accepted = self._solve_basic_variables(proposed)
            V[is_accepted] = proposed[is_accepted]

    def _solve_basic_variables(self, V: Array) -> NDArray[np.bool_]:
        """Set them in place from the non-basic ones, and return which rows are then feasible."""
        change = (V - self.interior_point)[:, self.non_basic] @ self.directions
        V[:, self.basic] = values = self.interior_point[self.basic] + change
        lower, upper = self._basic_limits
        margin = _INEQUALITY_MARGIN / 2 * (upper - lower)
        is_within = np.all((values >= lower - margin) & (values <= upper + margin), axis=1)
        return np.asarray(is_within & self._is_integral(values))

    @cached_property
    def _basic_limits(self) -> Array:
        return _get_limits(self.variables)[:, self.basic]

    def project_rows(self, X: Array) -> Array:
        """A feasible row near each row of X, and the row itself if it is feasible."""
        requested = np.hstack([X[:, self.columns], X @ self.system.weights.T])
        requested = np.clip(requested, *_get_limits(self.variables))
        is_feasible = self._solve_basic_variables(requested)
        V = np.where(is_feasible[:, None], requested, self.interior_point)

        def propose_nearest_point(index: int, lower: Array, upper: Array) -> Array:
            return np.clip(requested[:, index], lower, upper)

        for _ in range(_PROJECTION_SWEEPS):
            self._sweep_variables(V, propose_nearest_point)
        return self._replace_columns(X, V)

    def _is_integral(self, basic_values: Array) -> NDArray[np.bool_]:
        values = basic_values[:, [self.variables[i].is_discrete for i in self.basic]]
        return np.asarray(np.all(np.abs(values - np.rint(values)) < INTEGER_TOLERANCE, axis=1))

    def _sweep_variables(self, V: Array, propose: _Proposal) -> None:
        """Move each non-basic variable of the feasible rows V in turn, in place."""
        lower, upper = self._basic_limits
        basic_values = V[:, self.basic]
        for index, direction in zip(self.non_basic, self.directions, strict=True):
            variable, current, moves = self.variables[index], V[:, index], direction != 0
            to_lower, to_upper = (
                (limit - basic_values)[:, moves] / direction[moves] for limit in (lower, upper)
            )
            down = np.minimum(to_lower, to_upper).max(axis=1, initial=-np.inf)
            up = np.maximum(to_lower, to_upper).min(axis=1, initial=np.inf)
            # Rounding error must not exclude the current value.
            start = np.maximum(current + np.minimum(down, 0), variable.lower)
            end = np.minimum(current + np.maximum(up, 0), variable.upper)
            if variable.is_discrete:
                start, end = np.ceil(start - INTEGER_TOLERANCE), np.floor(end + INTEGER_TOLERANCE)
            proposed = propose(int(index), start, end)
            moved = basic_values + np.outer(proposed - current, direction)
            is_accepted = self._is_integral(moved)
            basic_values[is_accepted] = moved[is_accepted]
            current[is_accepted] = proposed[is_accepted]
        V[:, self.basic] = basic_values

    def _replace_columns(self, X: Array, V: Array) -> Array:
        X = X.copy()
        for column, variable, values in zip(self.columns, self.variables, V.T, strict=False):
            values = np.rint(values) if variable.is_discrete else values
            X[:, column] = np.clip(values, variable.lower, variable.upper)
        return X


def _get_limits(variables: Sequence[Dimension]) -> Array:
    """Lower and upper bounds, shape (2, len(variables))."""
    return np.array([[v.lower for v in variables], [v.upper for v in variables]], np.float64)


def _build_infeasibility_error(variables: Sequence[Dimension]) -> InvalidInput:
    integers = " with whole numbers for `integers`" * any(v.is_discrete for v in variables)
    return InvalidInput(
        f"Found no run within `bounds` that satisfies all `linear_constraints`{integers}. Widen "
        "the bounds (a model's default is its training range), or relax a constraint."
    )


def _build_slacks(system: LinearSystem, A: Array, features: Sequence[Dimension]) -> list[Dimension]:
    """One variable for each constraint, with finite bounds."""
    terms = A * _get_limits(features)[:, None]
    smallest, largest = terms.min(axis=0).sum(axis=1), terms.max(axis=0).sum(axis=1)
    if np.any((system.lower > largest + _TOLERANCE) | (system.upper < smallest - _TOLERANCE)):
        raise _build_infeasibility_error(features)
    is_continuous = A[:, [not feature.is_discrete for feature in features]].any(axis=1)
    margin = np.minimum(_INEQUALITY_MARGIN * is_continuous, (system.upper - system.lower) / 2)
    lower, upper = np.clip([system.lower + margin, system.upper - margin], smallest, largest)
    return [Dimension(Feature("slack", "number"), *ends) for ends in zip(lower, upper, strict=True)]


def _tighten_bounds(variables: Sequence[Dimension], equations: Array) -> tuple[Dimension, ...]:
    """Each variable's range over the polytope, which reveals those that the constraints fix."""
    lower, upper = _get_limits(variables)
    offset, tightened = -equations @ lower, list(variables)
    constraint = optimize.LinearConstraint(equations * (upper - lower), offset, offset)
    unit_box = optimize.Bounds(0, 1)
    for i in np.flatnonzero(upper > lower).tolist():
        costs = np.outer([1, -1], np.arange(len(variables)) == i)
        results = (optimize.milp(c, constraints=constraint, bounds=unit_box) for c in costs)
        extremes = [result.x[i] for result in results if result.x is not None]
        if len(extremes) < 2:
            raise _build_infeasibility_error(variables)
        start, end = extremes
        end = end if end - start > _MIN_WIDTH else start
        tightened[i] = variables[i].restrict_range(start, end)
        if tightened[i].lower > tightened[i].upper:
            raise _build_infeasibility_error(variables)
    return tuple(tightened)


def _find_interior_point(variables: Sequence[Dimension], equations: Array) -> Array:
    """A feasible point that maximises the margin t of the continuous variables to their bounds."""
    lower, upper = _get_limits(variables)
    is_integer = np.array([variable.is_discrete for variable in variables])
    # The solver's variables are t, an integer's offset, and the others' fractions of their range.
    unit = np.where(is_integer, 1.0, upper - lower)
    identity = np.eye(len(variables))[~is_integer]
    ones, offset = np.ones((len(identity), 1)), -equations @ lower
    result = optimize.milp(
        np.append(-1.0, np.zeros(len(variables))),
        constraints=[
            optimize.LinearConstraint(np.pad(equations * unit, ((0, 0), (1, 0))), offset, offset),
            optimize.LinearConstraint(np.hstack([-ones, identity]), lb=0),
            optimize.LinearConstraint(np.hstack([ones, identity]), ub=1),
        ],
        integrality=np.append(False, is_integer),
        bounds=optimize.Bounds(0, np.append(1, np.where(is_integer, upper - lower, 1))),
        options={"node_limit": _MAX_SOLVER_NODES, "mip_rel_gap": _MARGIN_GAP},
    )
    if result.x is None:
        raise _build_infeasibility_error(variables)
    return np.asarray(lower + unit * np.where(is_integer, np.rint(result.x[1:]), result.x[1:]))
