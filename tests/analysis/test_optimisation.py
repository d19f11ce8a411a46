"""`suggest` with failed and pending runs, constraints on targets and several objectives."""

import moocore
import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from benchmarks.optimisation_problems import CRASHING_BRANIN, simulate_gardner
from gpserve.errors import InvalidInput, TooLarge
from tests.analysis.helpers import (
    SQUARE,
    create_design,
    design_unit_cube,
    evaluate_quadratic,
    predict,
    suggest,
    train,
    train_mixed_model,
    train_quadratic_model,
    train_two_target_model,
)
from tests.model.calls import add_observations

MINIMISE_BOTH = {"y1": "minimize", "y2": "minimize"}


def to_cells(Y):
    """Columns y1, y2, …, with null for NaN."""
    return {f"y{j + 1}": np.where(np.isnan(y), None, y).tolist() for j, y in enumerate(Y.T)}


def run_optimisation(simulate, X, step_count, training=None, **options):
    """The suggested runs, and the result to the last request."""
    model, runs = train(X, to_cells(simulate(X)), **training or {"kernel": "stationary"}), []
    for _ in range(step_count):
        result = suggest(model, bounds=SQUARE, **options)
        runs.append(result["X"])
        model = add_observations(model, runs[-1], to_cells(simulate(runs[-1])))
    return np.vstack(runs), result


def test_the_search_avoids_a_crash_region_and_finds_the_remaining_optimum():
    simulate = CRASHING_BRANIN.compute_outcomes
    runs, _ = run_optimisation(simulate, design_unit_cube(10, 2), 30)
    y = simulate(runs)[:, 0]
    assert np.isnan(y).mean() < 1 / 3
    assert pdist(runs[np.isnan(y)]).min() > 0.02
    assert np.nanmin(y) < CRASHING_BRANIN.minimum + 0.02


def test_a_random_failure_at_the_optimum_is_not_repeated_and_does_not_exclude_it():
    def simulate_with_failures(X):
        return np.where((X == [0.3, 0.6]).all(axis=1), np.nan, evaluate_quadratic(X))[:, None]

    runs, _ = run_optimisation(
        simulate_with_failures, np.vstack([design_unit_cube(15, 2), [0.3, 0.6]]), 8
    )
    distances = np.linalg.norm(runs - [0.3, 0.6], axis=1)
    assert distances[0] > 0.03
    assert 0 < distances.min() < 0.02


@pytest.mark.parametrize("goal", ["minimize", "explore"])
def test_a_batch_stays_in_the_feasible_region(goal):
    X = design_unit_cube(60, 2)
    model = train(X, to_cells(np.where(X[:, [0]] > 0.6, np.nan, -X[:, [0]] * X[:, [1]])))
    result = suggest(model, goal=goal, n=4, bounds=SQUARE)
    assert result["X"][:, 0].max() < 0.68
    inside = suggest(model, goal=goal, bounds={"x1": [0.85, 0.95]})["feasibility"]
    outside = suggest(model, goal=goal, bounds={"x1": [0.1, 0.3]})["feasibility"]
    assert inside[0] < 0.2
    assert outside[0] > 0.8


def test_a_failing_category_and_integer_are_not_suggested_again():
    X = {"cells": [1, 2, 3, 4, 1, 2, 3, 4, 6], "solver": ["p"] * 4 + ["q"] * 4 + ["p"]}
    model = train(X, [4.0, 3.0, 2.0, 1.0, None, None, None, None, None])
    assert suggest(model, integers=["cells"])["X"] == [[5, "p"]]


@pytest.mark.parametrize("kind", ["plain", "vecchia"])
@pytest.mark.parametrize("goal", ["minimize", "explore"])
def test_suggestions_differ_from_pending_runs(goal, kind):
    model, runs = train_quadratic_model(kind), []
    for _ in range(3):
        runs += suggest(model, goal=goal, pending=runs)["X"].tolist()
    assert pdist(runs).min() > 0.04


def test_a_pending_run_acts_as_an_earlier_run_of_the_batch():
    model = train([0, 0.3, 0.5, 1], [1.0, 0.0, 0.1, 0.8], kernel="matern52", noise=0)
    first, second = suggest(model, n=2)["X"]
    assert suggest(model, pending=[first.tolist()] * 2)["X"][0] == pytest.approx(second, abs=2e-3)


def test_pending_runs_may_be_records_with_categories_and_dates():
    result = suggest(train_mixed_model())
    pending = [dict(zip(result["features"], result["X"][0], strict=True))]
    (run,) = suggest(train_mixed_model(), pending=pending)["X"]
    assert run[1] == "green"
    assert run[2] != pending[0]["day"] or abs(run[0] - pending[0]["size"]) > 0.04


def test_the_suggestion_maximises_the_constrained_expected_improvement():
    x, grid = np.array([0.05, 0.3, 0.55, 0.95]), np.linspace(0, 1, 2001)
    targets = {"cost": 1 - x, "stress": np.sin(3 * x) * x}
    kernel = {"type": "se", "lengthscale": 0.25, "variance": 0.3}
    model = train(x, targets, kernel=kernel, noise=1e-12)
    prediction = predict(model, grid, "mean", "latent_variance")
    cost, stress = prediction["mean"].T
    cost_std, stress_std = np.sqrt(prediction["latent_variance"].T + 1e-15)
    z = (0.7 - cost) / cost_std
    feasibility = np.diff(stats.norm.cdf([[-0.1], [0.25]], stress, stress_std), axis=0)[0]
    utility = cost_std * (z * stats.norm.cdf(z) + stats.norm.pdf(z)) * feasibility
    result = suggest(
        model, constraints={"stress": {"min": -0.1, "max": 0.25}}, bounds={"x1": [0, 1]}
    )
    assert result["X"][0, 0] == pytest.approx(grid[utility.argmax()], abs=1e-3)
    assert result["feasibility"][0] == pytest.approx(feasibility[utility.argmax()], abs=0.01)
    assert result["best_rows"].tolist() == [1]


@pytest.mark.parametrize("transform", ["auto", "none"])
def test_the_first_feasible_run_is_found_and_then_improved(transform):
    X = design_unit_cube(5, 2)
    assert simulate_gardner(X)[:, 1].min() > 0
    options = {"training": {"transform": transform}, "constraints": {"y2": {"max": 0}}}
    runs, result = run_optimisation(simulate_gardner, X, 22, **options)
    cost, violation = simulate_gardner(np.vstack([X, runs[:-1]])).T
    cost[violation > 0] = np.inf
    assert result["best_rows"].tolist() == [cost.argmin()]
    assert cost.min() == pytest.approx(np.arcsin(0.95) - 1, abs=0.01)


@pytest.mark.parametrize("transform", ["log", "sqrt", "log1p"])
@pytest.mark.parametrize("limit", [0, -0.05])
def test_the_search_moves_towards_a_bound_that_the_transform_cannot_reach(transform, limit):
    X = design_unit_cube(15, 2) * 0.6
    targets = {"cost": 1 + X[:, 0], "violation": 1.4 - X.sum(axis=1)}
    model = train(X, targets, kernel="se", transform=transform)
    result = suggest(model, constraints={"violation": {"max": limit}}, bounds=SQUARE)
    assert result["X"].sum() > X.sum(axis=1).max() + 0.1
    assert result["best_rows"].tolist() == []
    assert "No run within the bounds has satisfied" in result["notes"][-1]


@pytest.mark.parametrize("transform", ["log", "sqrt"])
def test_a_bound_that_the_transform_guarantees_changes_nothing(transform):
    model = train_quadratic_model(transform)
    result = suggest(model, constraints={"y": {"min": 0}})
    assert result["X"] == pytest.approx(suggest(model)["X"])
    assert result["feasibility"].tolist() == [1]


def test_a_class_or_a_count_can_be_a_constraint_or_an_objective():
    X, rng = design_unit_cube(80, 2), np.random.default_rng(0)
    defects = rng.poisson(np.exp(6 * X[:, 1] - 3.5))
    model = train(X, {"yield": X.sum(axis=1), "stable": X[:, 0] < 0.5, "defects": defects})
    assert [target.likelihood.is_conjugate for target in model.targets] == [True, False, False]
    constraints = {"stable": {"min": 1, "max": 1}, "defects": {"max": 1}}
    result = suggest(model, goal="maximize", n=2, constraints=constraints)
    assert result["X"][0] == pytest.approx([0.5, 0.65], abs=0.2)
    is_feasible = (X[:, 0] < 0.5) & (defects <= 1)
    assert result["best_rows"].tolist() == [np.argmax(X.sum(axis=1) * is_feasible)]
    assert suggest(model, goal="maximize", target="defects")["X"][0, 1] > 0.9
    run = suggest(model, objectives={"yield": "maximize", "defects": "minimize"})["X"][0]
    assert run[0] > 0.9


def simulate_two_distances(X):
    """The Pareto set is the segment from (0.2, 0.5) to (0.8, 0.5)."""
    return cdist(X, [[0.2, 0.5], [0.8, 0.5]], "sqeuclidean") * [1, 1000] + [0.1, 100]


@pytest.mark.parametrize("transform", ["none", "log"])
def test_several_objectives_fill_the_pareto_set(transform):
    X, training = design_unit_cube(12, 2), {"kernel": "se", "transform": transform}
    runs, result = run_optimisation(
        simulate_two_distances, X, 4, training, n=3, objectives=MINIMISE_BOTH
    )
    front = simulate_two_distances(np.column_stack([np.linspace(0.2, 0.8, 200), [0.5] * 200]))
    hypervolume = moocore.Hypervolume([0.5, 500])
    assert hypervolume(simulate_two_distances(runs)) > 0.94 * hypervolume(front)
    Y = simulate_two_distances(np.vstack([X, runs[:-3]]))
    is_dominated = [((y >= Y).all(axis=1) & (y > Y).any(axis=1)).any() for y in Y]
    assert result["best_rows"].tolist() == np.flatnonzero(np.logical_not(is_dominated)).tolist()


def test_a_reference_point_or_a_constraint_selects_a_part_of_the_pareto_set():
    X = design_unit_cube(25, 2)
    model = train(X, to_cells(simulate_two_distances(X)), kernel="se")
    for options in ({"reference_point": {"y1": 0.14}}, {"constraints": {"y1": {"max": 0.14}}}):
        runs = suggest(model, n=3, objectives=MINIMISE_BOTH, **options)["X"]
        assert simulate_two_distances(runs)[:, 0].max() < 0.141
        assert runs[:, 1] == pytest.approx(0.5, abs=0.05)


def test_all_options_work_together_on_mixed_features_with_noise():
    bounds = {"rate": [1e-3, 10], "cells": [1, 9], "load": [0, 1], "solver": ["p", "q"]}
    runs = create_design(bounds, n=60, integers=["cells"], log_features=["rate"])
    rate, cells, load, solver = map(np.array, zip(*runs, strict=True))
    error = (np.log10(rate) + 1) ** 2 + 9 / cells + 3 * (solver == "p")
    Y = np.column_stack([error, cells - load, load]) + np.random.default_rng(0).normal(
        0, 0.02, (60, 3)
    )
    Y[rate > 3] = np.nan
    X = {"rate": rate, "cells": cells, "load": load, "solver": solver}
    result = suggest(
        train(X, to_cells(Y), kernel="matern52", log_features=["rate"]),
        n=3,
        bounds=bounds,
        integers=["cells"],
        objectives=MINIMISE_BOTH,
        constraints={"y3": {"max": 0.6}},
        linear_constraints=[{"weights": {"cells": 1, "load": 4}, "max": 8}],
        pending=[[0.1, 3, 0.55, "q"]],
    )
    for rate, cells, load, solver in result["X"]:
        assert (isinstance(cells, int), solver) == (True, "q")
        assert 0.03 < rate < 0.3
        assert load < 0.62
        assert cells + 4 * load <= 8
    assert result["feasibility"].min() > 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objectives": {"summ": "minimize"}}, 'Did you mean "sum"'),
        ({"objectives": {"sum": "minimize"}, "goal": "explore"}, "replaces `goal` and `target`"),
        ({"target": "sum", "reference_point": {"sum": 1}}, "two or more"),
        ({"target": "sum", "constraints": {"x1": {"max": 1}}}, '`constraints` has "x1"'),
        ({"constraints": {"sum": {"min": 1, "max": 1}}}, "Allow a tolerance"),
        ({"target": "sum", "pending": [[0.5, None]]}, 'pending lacks "x2" in row 0'),
        ({"target": "sum", "pending": [[1, 2, 3]]}, "pending"),
        ({"target": "sum", "pending": [[0.5, 0.5]] * 1001}, "limit of 1,000"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises((InvalidInput, TooLarge, ValidationError), match=message):
        suggest(train_two_target_model(), **options)
