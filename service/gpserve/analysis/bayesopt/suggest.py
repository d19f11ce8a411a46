"""From a `suggest` request to its runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpserve.analysis.bayesopt import outcomes
from gpserve.analysis.bayesopt.domain import Domain
from gpserve.analysis.bayesopt.exploration import select_exploratory_runs
from gpserve.analysis.bayesopt.failures import FailureModel
from gpserve.analysis.bayesopt.optimise import rank_candidates
from gpserve.analysis.bayesopt.problem import (
    Problem,
    build_discount,
    build_feasibility,
    find_best_rows,
)
from gpserve.analysis.bounds import build_search_space
from gpserve.analysis.budget import count_affordable
from gpserve.analysis.polytope import Polytope
from gpserve.errors import InvalidInput, TooLarge
from gpserve.formatting import format_value, pluralise
from gpserve.gp.arrays import Array
from gpserve.gp.progress import Progress, ignore_progress
from gpserve.model.model import Model
from gpserve.schemas.optimisation import MAX_PENDING_RUNS, SuggestOptions
from gpserve.tables import from_json

_SCREENING_OPERATIONS = 2e9
_CANDIDATES_PER_FEATURE, _MIN_CANDIDATES, _MAX_CANDIDATES = 256, 256, 2048
# The incumbent is chosen among the best runs: one for every this many candidates.
_CANDIDATES_PER_INCUMBENT = 4


def suggest_runs(
    model: Model, options: SuggestOptions, progress: Progress = ignore_progress
) -> dict[str, Any]:
    notes: list[str] = []
    is_exploring = options.goal == "explore"
    constraints = outcomes.read_constraints(model, options)
    objectives = () if is_exploring else outcomes.read_objectives(model, options)
    explored = outcomes.read_explored_outcomes(model, options) if is_exploring else ()
    pending = _read_pending_runs(model, options, notes)
    has_failed = _find_failed_rows(explored or (*objectives, *constraints), is_exploring)
    domain = _build_domain(model, options, has_failed, notes)
    # A loop that keeps one seed must not get the same candidates in every step.
    rng = np.random.default_rng([options.seed, len(model.imputed_inputs)])
    if not len(domain.space.free_columns):
        X = domain.space.from_unit(np.empty((options.n, 0)))
        notes.append("Every feature has equal lower and upper bounds. Widen `bounds`.")
    elif is_exploring:
        posteriors = [outcome.target.posterior for outcome in explored]
        discount = build_discount(constraints, domain)
        X = select_exploratory_runs(posteriors, discount, domain, pending, options.n, rng, progress)
    else:
        count = _count_candidates((*objectives, *constraints), len(domain.space.free_columns))
        max_runs = count // _CANDIDATES_PER_INCUMBENT
        inputs = model.imputed_inputs
        problem = Problem.from_rows(objectives, constraints, domain, inputs, max_runs, rng)
        X = _select_batch(problem, inputs, pending, options.n, count, rng, progress)
    if options.n > 1 and (distinct_count := len(np.unique(X, axis=0))) < options.n:
        notes.append(f"Found only {pluralise(distinct_count, 'distinct run')} within the bounds.")
    best_rows = np.arange(0)
    if objectives:
        is_inside = domain.contains_rows(model.imputed_inputs)
        best_rows = find_best_rows(objectives, constraints, is_inside)
        if constraints and not len(best_rows):
            notes.append("No run within the bounds has satisfied all constraints yet.")
    feasibility = build_feasibility(constraints, domain)
    return domain.space.format_runs(X, notes) | {
        "feasibility": np.exp(feasibility.evaluate_points(model.scaling.forward(X))),
        "best_rows": best_rows,
    }


def _read_pending_runs(model: Model, options: SuggestOptions, notes: list[str]) -> Array:
    if options.pending in (None, [], {}):
        return model.imputed_inputs[:0]
    X = model.encoding.encode_table(from_json(options.pending, "pending"), notes)
    if len(X) > MAX_PENDING_RUNS:
        raise TooLarge(
            f"pending has {len(X):,} rows, over the limit of {MAX_PENDING_RUNS:,}. Send the "
            "results of those that have finished as observations."
        )
    if (is_missing := np.isnan(X)).any():
        row, column = np.argwhere(is_missing)[0]
        raise InvalidInput(
            f"pending lacks {format_value(model.encoding.names[column])} in row {row}, but a "
            "pending run needs every feature. Send the rows as `suggest` returned them."
        )
    return X


def _find_failed_rows(used: Sequence[outcomes.Outcome], is_exploring: bool) -> NDArray[np.bool_]:
    """The rows that lack a target which the optimisation needs; for exploration, all targets."""
    is_missing = np.isnan([outcome.observed for outcome in used])
    lacks_any = np.asarray(is_missing.any(axis=0))
    # If no row has every target, they are measured in separate runs.
    return np.asarray(is_missing.all(axis=0)) if is_exploring or lacks_any.all() else lacks_any


def _build_domain(
    model: Model, options: SuggestOptions, has_failed: NDArray[np.bool_], notes: list[str]
) -> Domain:
    # The default bounds include the failed runs, which are part of the user's design.
    run_bounds = model.imputed_inputs.min(axis=0), model.imputed_inputs.max(axis=0)
    space = build_search_space(model, options.bounds, notes, options.integers, run_bounds)
    space = space.apply_scaling(model.scaling)
    polytope = Polytope.from_constraints(options.linear_constraints, space)
    failures = FailureModel.from_rows(model, has_failed, options.seed)
    return Domain(space, model.scaling, polytope, failures)


def _count_candidates(used: Sequence[outcomes.Outcome], free_count: int) -> int:
    operations = sum(outcome.target.posterior.count_operations(True) for outcome in used)
    max_count = min(_CANDIDATES_PER_FEATURE * max(free_count, 2), _MAX_CANDIDATES)
    return count_affordable(_SCREENING_OPERATIONS, operations, _MIN_CANDIDATES, max_count)


def _select_batch(
    problem: Problem,
    inputs: Array,
    pending: Array,
    run_count: int,
    candidate_count: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Array:
    """Each run is chosen as if the pending and the earlier ones had returned their means."""
    domain, new_runs = problem.domain, pending
    batch = pending[domain.space.contains_rows(pending)]
    batch_size = len(batch) + run_count
    datasets = (objective.target.posterior.dataset.aggregated for objective in problem.objectives)
    # Repeating a run of a deterministic simulator changes nothing, so it would be suggested again.
    excluded = inputs[:0] if any(data.sum_squares.any() for data in datasets) else inputs
    for i in range(run_count):
        progress("suggesting", i / run_count)
        problem = problem.fantasise_runs(new_runs)
        ranked = rank_candidates(
            problem.build_acquisition(),
            domain,
            problem.select_centres(),
            partial(domain.compute_clearance, batch=batch, batch_size=batch_size),
            candidate_count,
            rng,
        )
        untried = (row for row in ranked if not (row == excluded).all(axis=1).any())
        new_runs = next(untried, ranked[0])[None]
        batch = np.vstack([batch, new_runs])
    return batch[-run_count:]
