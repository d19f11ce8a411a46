"""Linear constraints on the inputs, in designs and in suggestions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats
from scipy.spatial.distance import pdist

from gpserve.analysis.bayesopt.improvement import ExpectedImprovement
from gpserve.errors import InvalidInput, TooLarge
from tests.analysis.helpers import (
    RATE_BOUNDS,
    create_design,
    evaluate_rate_response,
    suggest,
    train,
)

MIXTURE = {name: [0, 1] for name in "abcd"}
SUM_TO_ONE = [{"weights": dict.fromkeys(MIXTURE, 1), "min": 1, "max": 1}]


def test_a_large_mixture_design_is_uniform_on_the_simplex():
    X = create_design(MIXTURE, n=3000, linear_constraints=SUM_TO_ONE)
    np.testing.assert_allclose(X.sum(axis=1), 1, atol=1e-12)
    for fractions in X.T:
        assert stats.kstest(fractions, stats.beta(1, 3).cdf).pvalue > 0.001


def test_a_small_mixture_design_fills_space_better_than_random_mixtures():
    X = create_design(MIXTURE, n=30, linear_constraints=SUM_TO_ONE)
    others = np.random.default_rng(0).dirichlet(np.ones(4), (50, 30))
    assert pdist(X).min() > max(pdist(other).min() for other in others)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(3, 7), st.integers(0, 2), st.integers(0, 3))
def test_a_design_satisfies_any_feasible_system(seed, d, equality_count, inequality_count):
    rng = np.random.default_rng(seed)
    widths = 10 ** rng.uniform(-4, 4, d)
    lower = widths * rng.uniform(0.01, 5, d)
    names, feasible = [f"x{j}" for j in range(d)], lower + widths * rng.uniform(0.2, 0.8, d)
    weights = rng.normal(size=(equality_count + inequality_count, d)) / widths
    margins = np.append(np.zeros(equality_count), 10 ** rng.uniform(-4, 0, inequality_count))
    constraints = [
        {"weights": dict(zip(names, row, strict=True)), "min": total - gap, "max": total + gap}
        for row, total, gap in zip(weights, weights @ feasible, margins, strict=True)
    ]
    bounds = dict(zip(names, np.column_stack([lower, lower + widths]).tolist(), strict=True))
    X = create_design(bounds, n=12, log_features=["x0"], linear_constraints=constraints)
    assert np.all((lower <= X) & (lower + widths >= X))
    assert np.all(np.abs((X - feasible) @ weights.T) <= margins + 1e-9)
    assert pdist(X / widths).min() > margins[margins > 0].min(initial=1) / 1000


@pytest.mark.parametrize(
    ("weights", "lower", "upper"), [((1, 1, 1), 4, 4), ((2, 3, 5), 17, 17), ((1, 2, -1), 9, 10)]
)
def test_a_design_of_integers_reaches_every_solution(weights, lower, upper):
    grid = itertools.product(range(5), repeat=3)
    expected = {point for point in grid if lower <= np.dot(point, weights) <= upper}
    constraint = {"weights": dict(zip("abc", weights, strict=True)), "min": lower, "max": upper}
    bounds = {name: [0, 4] for name in "abc"}
    runs = create_design(bounds, n=40, integers=list(bounds), linear_constraints=[constraint])
    assert set(map(tuple, runs)) == expected


def test_other_features_keep_their_strata_and_log_features_their_scale():
    bounds = {"kind": ["p", "q"], "rate": [1e-6, 1], "load": [0, 1], "fixed": [0.5, 0.5]}
    constraints = [{"weights": {"rate": 1, "load": 1, "fixed": 1}, "max": 1.5}]
    runs = create_design(bounds, n=60, log_features=["rate"], linear_constraints=constraints)
    kinds, rates, loads, _ = zip(*runs, strict=True)
    assert kinds.count("p") == 30
    assert max(np.add(rates, loads)) <= 1
    assert np.median(np.log10(rates)) == pytest.approx(-3, abs=0.7)


def test_redundant_and_implied_equalities_are_accepted():
    implied = [{"weights": {"a": 1, "b": -1}, "min": 0}, {"weights": {"a": 1, "b": -1}, "max": 0}]
    X = create_design(MIXTURE, n=20, linear_constraints=[*SUM_TO_ONE, *SUM_TO_ONE, *implied])
    np.testing.assert_allclose(X @ [[1, 1], [1, -1], [1, 0], [1, 0]], [[1, 0]] * 20, atol=1e-9)
    assert pdist(X).min() > 0.05


@pytest.mark.parametrize("goal", ["minimize", "explore"])
def test_suggestions_for_a_mixture_sum_to_one(goal):
    X = create_design(MIXTURE, n=30, linear_constraints=SUM_TO_ONE)
    y = np.sum((X - [0.5, 0.3, 0.2, 0]) ** 2, axis=1)
    model = train(X, y, features=list(MIXTURE), kernel="se")
    result = suggest(model, goal=goal, n=3, bounds=MIXTURE, linear_constraints=SUM_TO_ONE * 2)
    np.testing.assert_allclose(result["X"].sum(axis=1), 1, atol=1e-12)
    assert result["X"].min() >= 0
    assert pdist(result["X"]).min() > 0.05
    if goal == "minimize":
        assert result["X"][0] == pytest.approx([0.5, 0.3, 0.2, 0], abs=0.03)
        assert result["best_rows"].tolist() == [y.argmin()]


def test_the_acquisition_is_maximised_along_a_constraint_on_a_log_feature():
    runs = create_design(RATE_BOUNDS, n=40, log_features=["rate"])
    # A fixed, rough kernel keeps the variance, and so the acquisition, free of rounding error.
    kernel = {"type": "matern52", "lengthscale": [20.0, 2.0], "variance": 100.0}
    options = {"features": list(RATE_BOUNDS), "log_features": ["rate"], "noise": 1e-8}
    model = train(runs, evaluate_rate_response(runs), kernel=kernel, **options)
    constraints = [{"weights": {"rate": 100, "load": 1}, "min": 0.9}]
    posterior = model.targets[0].posterior
    incumbent = -posterior.predict_mean(model.scaling.forward(runs[runs @ [100, 1] >= 0.9])).min()
    rates = np.linspace(1e-4, 0.009, 5000)
    boundary = np.column_stack([rates, 0.9 - 100 * rates])
    scores = ExpectedImprovement([posterior], -1, incumbent).evaluate_points(
        model.scaling.forward(boundary)
    )
    (run,) = suggest(model, bounds=RATE_BOUNDS, linear_constraints=constraints)["X"]
    assert run @ [100, 1] >= 0.9
    assert run == pytest.approx(boundary[scores.argmax()], rel=0.002)


def test_suggested_integers_satisfy_an_equality():
    bounds = {name: [0, 20] for name in "abc"}
    X = np.array(create_design(bounds, n=40, integers=list(bounds)))
    model = train(X, np.sum((X - [12, 9, 6]) ** 2, axis=1), features=list(bounds), kernel="se")
    constraints = [{"weights": dict.fromkeys(bounds, 1), "min": 18, "max": 18}]
    options = {"bounds": bounds, "integers": list(bounds), "linear_constraints": constraints}
    runs = suggest(model, n=4, **options)["X"]
    assert [sum(run) for run in runs] == [18] * 4
    assert [9, 6, 3] in runs


@pytest.mark.parametrize(
    ("constraints", "options", "message"),
    [
        ([{"weights": {"sped": 1}, "max": 1}], {}, 'Did you mean "speed"'),
        ([{"weights": {"fuel": 1}, "max": 1}], {}, "only numbers"),
        ([{"weights": {"speed": 1}, "min": 5}], {}, "Found no run"),
        ([{"weights": {"speed": 0}, "min": 1}], {}, "Found no run"),
        ([{"weights": {"speed": 1}, "min": 3}, {"weights": {"speed": 1}, "max": 2}], {}, "no run"),
        (
            [{"weights": {"speed": 2, "load": 2}, "min": 5, "max": 5}],
            {"integers": ["speed", "load"]},
            "whole numbers",
        ),
        ([{"weights": {"speed": 1}}], {}, "needs `min`, `max` or both"),
        ([{"weights": {"speed": 1}, "min": 2, "max": 1}], {}, "Swap them"),
    ],
)
def test_invalid_constraints_are_rejected(constraints, options, message):
    bounds = {"speed": [0, 4], "load": [0, 4], "fuel": ["petrol", "diesel"]}
    with pytest.raises((InvalidInput, ValidationError), match=message):
        create_design(bounds, linear_constraints=constraints, **options)


def test_too_many_constrained_features_are_rejected():
    bounds = {f"x{j}": [0, 1] for j in range(101)}
    with pytest.raises(TooLarge, match="limit of 100"):
        create_design(bounds, linear_constraints=[{"weights": dict.fromkeys(bounds, 1), "max": 1}])
