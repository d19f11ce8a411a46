"""An optimisation problem in its current state, from which the acquisition function follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpserve.analysis.bayesopt.acquisition import AcquisitionFunction, ProductAcquisition
from gpserve.analysis.bayesopt.domain import Domain
from gpserve.analysis.bayesopt.hypervolume import ExpectedHypervolumeImprovement
from gpserve.analysis.bayesopt.improvement import ExpectedImprovement
from gpserve.analysis.bayesopt.outcomes import Constraint, Objective
from gpserve.gp.arrays import TINY, Array, Indices

# A run whose observations satisfy the constraints is an incumbent unless the model contradicts it.
# At a noiseless run on the boundary the probability is near 0.5, so the limit is below that.
_MIN_OBSERVED_FEASIBILITY = 0.25
# A run without observations is an incumbent if it is more likely feasible than not.
_MIN_PREDICTED_FEASIBILITY = 0.5
# Local candidates are drawn around at least this many of the best runs.
_CENTRE_COUNT = 5


def find_pareto_set(values: Array) -> Indices:
    """The rows of `values` (n, t) that no other exceeds. For t = 1, the first maximum."""
    if not len(values) or values.shape[1] == 1:
        return np.argsort(-values[:, 0], kind="stable")[:1]
    import moocore

    return np.flatnonzero(moocore.is_nondominated(values, maximise=True, keep_weakly=True))


def _rank_rows(values: Array) -> Indices:
    """The rows of `values` (n, t), with the non-dominated first, and then by total score."""
    scores = ((values - values.mean(axis=0)) / (values.std(axis=0) + TINY)).sum(axis=1)
    scores[find_pareto_set(values)] = np.inf
    return np.argsort(-scores, kind="stable")


def _stack_observations(objectives: Sequence[Objective]) -> Array:
    return np.column_stack([objective.sign * objective.observed for objective in objectives])


def find_best_rows(
    objectives: Sequence[Objective], constraints: Sequence[Constraint], is_inside: NDArray[np.bool_]
) -> Indices:
    """The best row or the Pareto set, among the rows that were observed to be feasible."""
    is_feasible = is_inside.copy()
    for outcome in (*objectives, *constraints):
        is_feasible &= ~np.isnan(outcome.observed)
    for constraint in constraints:
        is_feasible &= ~constraint.find_violations()
    rows = np.flatnonzero(is_feasible)
    return rows[find_pareto_set(_stack_observations(objectives)[rows])]


def build_feasibility(constraints: Sequence[Constraint], domain: Domain) -> AcquisitionFunction:
    """The probability that a run returns a result and satisfies every constraint."""
    success = [domain.failures.success_probability] if domain.failures else []
    return ProductAcquisition(
        [*(constraint.build_probability() for constraint in constraints), *success]
    )


def build_discount(constraints: Sequence[Constraint], domain: Domain) -> AcquisitionFunction:
    """The factor on the utility of a run: its feasibility, made sharper where runs fail."""
    boundary = [domain.failures.boundary_probability] if domain.failures else []
    return ProductAcquisition([build_feasibility(constraints, domain), *boundary])


@dataclass(frozen=True, eq=False)
class Problem:
    objectives: tuple[Objective, ...]
    constraints: tuple[Constraint, ...]
    domain: Domain
    runs: Array
    """The most promising rows that have been run or fantasised, in the user's units."""
    is_feasible: NDArray[np.bool_]
    """For each of `runs`."""

    @classmethod
    def from_rows(
        cls,
        objectives: tuple[Objective, ...],
        constraints: tuple[Constraint, ...],
        domain: Domain,
        X: Array,
        max_runs: int,
        rng: np.random.Generator,
    ) -> Self:
        """X are the inputs of the model's rows. At most `max_runs` of them are predicted."""
        empty = cls(objectives, constraints, domain, X[:0], np.zeros(0, bool))
        observed = _stack_observations(objectives)
        rows = np.flatnonzero(~np.isnan(observed).any(axis=1))
        if len(inside := rows[domain.contains_rows(X[rows])]):
            violation_counts = sum((c.find_violations() for c in constraints), np.zeros(len(X)))
            inside = inside[violation_counts[inside] == violation_counts[inside].min()]
            inside = inside[_rank_rows(observed[inside])[:max_runs]]
            is_satisfied = violation_counts[inside] == 0
            return empty._add_runs(X[inside], is_satisfied, is_observed=True)
        # Values outside the domain may be unattainable in it, so predictions replace the runs.
        best = rows[_rank_rows(observed[rows])[:max_runs]] if len(rows) else rows
        U = rng.random((max_runs, len(domain.space.free_columns)))
        points = [domain.sample_rows(U, rng), domain.project_points(domain.space.to_unit(X[best]))]
        return empty._add_runs(np.vstack(points), True, is_observed=False)

    def _compute_log_feasibility(self, X: Array) -> Array:
        probabilities = [constraint.build_probability() for constraint in self.constraints]
        return ProductAcquisition(probabilities).evaluate_points(self.domain.scaling.forward(X))

    def _add_runs(self, X: Array, is_eligible: NDArray[np.bool_] | bool, is_observed: bool) -> Self:
        min_probability = _MIN_OBSERVED_FEASIBILITY if is_observed else _MIN_PREDICTED_FEASIBILITY
        Z, is_feasible = self.domain.scaling.forward(X), np.full(len(X), is_eligible)
        for constraint in self.constraints:
            # An observed class or count is itself the constrained quantity.
            if constraint.target.likelihood.is_conjugate or not is_observed:
                log_probability = constraint.build_probability().evaluate_points(Z)
                is_feasible &= log_probability >= np.log(min_probability)
        return replace(
            self,
            runs=np.vstack([self.runs, X]),
            is_feasible=np.append(self.is_feasible, is_feasible),
        )

    def fantasise_runs(self, X: Array) -> Self:
        """The problem after the runs X have returned their posterior means."""
        if not len(X):
            return self
        Z = self.domain.scaling.forward(X)
        problem = self._add_runs(X, self.domain.contains_rows(X), is_observed=False)
        return replace(
            problem,
            objectives=tuple(objective.fantasise_runs(Z) for objective in self.objectives),
            constraints=tuple(constraint.fantasise_runs(Z) for constraint in self.constraints),
        )

    @cached_property
    def _feasible_means(self) -> Array:
        """The signed posterior means at the feasible runs, shape (runs, objectives)."""
        Z = self.domain.scaling.forward(self.runs[self.is_feasible])
        return np.column_stack([objective.predict_signed_mean(Z) for objective in self.objectives])

    def select_centres(self) -> Array:
        """The rows near which the acquisition function is likely to have narrow optima."""
        if not self.is_feasible.any():
            return self.runs[np.argsort(-self._compute_log_feasibility(self.runs))[:_CENTRE_COUNT]]
        count = max(_CENTRE_COUNT, len(find_pareto_set(self._feasible_means)))
        return self.runs[self.is_feasible][_rank_rows(self._feasible_means)[:count]]

    def build_acquisition(self) -> AcquisitionFunction:
        """Expected improvement times feasibility; until a run is feasible, feasibility alone."""
        discount = build_discount(self.constraints, self.domain)
        if not self.is_feasible.any():
            return discount
        front = self._feasible_means[find_pareto_set(self._feasible_means)]
        improvement: AcquisitionFunction
        if len(self.objectives) > 1:
            improvement = ExpectedHypervolumeImprovement.from_front(self.objectives, front)
        else:
            (objective,) = self.objectives
            improvement = ExpectedImprovement(
                [objective.target.posterior], objective.sign, float(front[0, 0])
            )
        return ProductAcquisition([improvement, discount])
