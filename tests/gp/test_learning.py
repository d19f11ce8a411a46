"""Learned hyperparameters: near the optimum, within their bounds, and free of units and order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from gpserve.errors import InvalidInput
from tests.gp.reference_gp import CORRELATIONS, ReferenceGP, build_term, compute_covariance
from tests.model.calls import get_notes, get_summary, make_sine_data, predict, score, train

X, Y = make_sine_data(80)
Z = make_sine_data(10, seed=1)[0]
seeded = settings(max_examples=20, deadline=None, derandomize=True, database=None)


def sample_gp_data(kernel, row_count=100, noise=0.01):
    rng = np.random.default_rng(0)
    X = rng.random((row_count, 2))
    K = compute_covariance(kernel, X, X) + noise * np.eye(row_count)
    return X, np.linalg.cholesky(K) @ rng.standard_normal(row_count)


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
@pytest.mark.parametrize("family", CORRELATIONS)
def test_the_fit_reaches_the_optimum_of_a_general_optimiser(family, solver):
    shape = {"alpha": 1.3} if family == "rq" else {}
    X, y = sample_gp_data(build_term(family, lengthscale=[0.2, 0.4], **shape))
    actual = get_summary(
        train(X, y, kernel={"type": family, **shape}, noise="constant", solver=solver)
    )

    def compute_loss(logs):
        *lengthscale, variance, noise = np.exp(logs)
        kernel = build_term(family, lengthscale=lengthscale, variance=variance, **shape)
        return -ReferenceGP(X, y, kernel, noise).log_likelihood

    start = np.log([0.2, 0.4, 1.7, 0.01])
    best = optimize.minimize(compute_loss, start, bounds=[(-9, 4)] * 4, tol=1e-4)
    reached = ReferenceGP(X, y, actual["kernel"], actual["noise"]["variance"]).log_likelihood
    # The weak priors, and Vecchia's approximation, cost a little.
    assert reached > -best.fun - 1
    if solver == "exact":
        assert actual["log_marginal_likelihood"] == pytest.approx(reached, abs=1e-5)


@pytest.mark.parametrize(
    ("true_kernel", "accepted"),
    [("se", {"se", "matern52"}), ("matern12", {"matern12", "matern32"})],
)
def test_stationary_selects_the_smoothness_and_lists_its_candidates(true_kernel, accepted):
    actual = get_summary(
        train(
            *sample_gp_data(build_term(true_kernel, lengthscale=0.3), 300, 1e-4),
            kernel="stationary",
            noise="constant",
        )
    )
    assert actual["kernel"]["type"] in accepted
    candidates = actual["candidates"]
    assert {c["kernel"] for c in candidates} >= {"se", "matern12", "matern32", "matern52"}
    assert [c["kernel"] for c in candidates if c["chosen"]] == [actual["kernel"]["type"]]


def test_a_period_is_learned_and_extrapolated():
    rng = np.random.default_rng(0)
    x, future = rng.uniform(0, 100, 150), np.linspace(100, 120, 50)

    def evaluate_function(x):
        return np.exp(np.sin(2 * np.pi * x / 7.3)) + 0.02 * x

    kernel = {"type": "sum", "of": ["periodic", "linear"]}
    model = train(x, evaluate_function(x) + rng.normal(0, 0.1, 150), kernel=kernel)
    assert get_summary(model)["kernel"]["of"][0]["period"] == [pytest.approx(7.3, rel=0.01)]
    assert score(model, future, evaluate_function(future))["rmse"] < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_single_cycle_is_not_fitted_as_a_trend(seed):
    rng, year = np.random.default_rng(seed), np.arange(365.0)
    days, season = rng.choice(365, 50, replace=False), -10 * np.cos(2 * np.pi * year / 365)
    model = train(days, season[days] + rng.normal(0, 3, 50), kernel="periodic")
    assert score(model, year, season)["rmse"] < 2


@pytest.mark.parametrize(("features", "test_range"), [(8, 1), (1, 5)])
def test_intervals_include_the_variance_of_a_linear_mean(features, test_range):
    def compute_coverage(rng):
        X = np.vstack([rng.random((30, features)), test_range * rng.random((300, features))])
        y = X.sum(axis=1) + rng.normal(0, 0.3, 330)
        model = train(X[:30], y[:30], kernel={"type": "se", "ard": False}, mean="linear")
        return score(model, X[30:], y[30:])["coverage"]

    assert np.mean([compute_coverage(rng) for rng in np.random.default_rng(0).spawn(10)]) > 0.88


def test_fixed_values_and_bounds_are_respected():
    kernel = {"type": "se", "variance": 2.5, "lengthscale": {"min": [0.01, 2.0], "max": [0.1, 9]}}
    model = train(X, Y, kernel=kernel, noise={"min": 1.5, "max": 2.0})
    actual = get_summary(model)
    assert actual["kernel"]["variance"] == 2.5
    first, second = actual["kernel"]["lengthscale"]
    assert 0.01 <= first <= 0.1 and 2.0 <= second <= 9
    assert actual["noise"] == {"type": "constant", "variance": pytest.approx(1.5)}
    assert "The noise reached its bound `min`" in get_notes(model)


def test_a_minimum_of_zero_is_no_bound():
    unbounded = get_summary(train(X, Y, noise="constant"))
    assert get_summary(train(X, Y, noise={"min": 0}))["noise"] == unbounded["noise"]


def test_a_shared_lengthscale_is_shared_on_standardised_features():
    scaled = X * [1, 1000]
    actual = get_summary(train(scaled, Y, kernel={"type": "se", "ard": False}))["kernel"][
        "lengthscale"
    ]
    assert_allclose(actual[1] / actual[0], scaled[:, 1].std() / scaled[:, 0].std())


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (build_term("se", lengthscale=[1.0, 2.0, 3.0]), "kernel.lengthscale has 3 values"),
        (build_term("se", variance={"min": 2.0, "max": 1.0}), "must rise in that order"),
        (build_term("se", features=["x1", "x1"]), "twice"),
        ({"type": "sum", "of": ["se", {"type": "se", "features": ["x3"]}]}, r"of\[1\].features"),
    ],
)
def test_a_kernel_that_does_not_fit_the_table_is_rejected(kernel, message):
    with pytest.raises(InvalidInput, match=message):
        train(X, Y, kernel=kernel)


OPTIONS = st.sampled_from(
    [
        {},
        {"kernel": "rq", "mean": "linear"},
        {"kernel": {"type": "matern32", "ard": False}},
        {"kernel": {"type": "sum", "of": ["se", "linear"]}},
        {"kernel": {"type": "product", "of": ["se", {"type": "periodic", "features": ["x1"]}]}},
        {"kernel": "se", "noise": "heteroskedastic"},
        {"kernel": "se", "solver": "vecchia", "neighbours": 15},
        {"kernel": "se", "search": {}},
        {"kernel": "se", "search": {"score": "cv_rmse"}},
    ]
)
POWERS = st.integers(-12, 12).map(lambda power: 10.0**power)


def assert_same_prediction(result, expected, scale=1.0, shift=0.0):
    assert_allclose((result["mean"] - shift) / scale, expected["mean"], 0, 1e-4)
    assert_allclose(result["variance"] / scale**2, expected["variance"], 1e-3)


@seeded
@given(OPTIONS, st.tuples(POWERS, POWERS), POWERS, st.integers(-1000, 1000))
def test_predictions_are_invariant_to_units(options, units, scale, shift):
    transformed = train((X + shift) * units, (Y + shift) * scale, **options)
    expected = predict(train(X, Y, **options), Z)
    assert_same_prediction(
        predict(transformed, (Z + shift) * units), expected, scale, shift * scale
    )


@seeded
@given(OPTIONS, st.integers(0, 1000))
def test_predictions_are_invariant_to_row_order(options, seed):
    order = np.random.default_rng(seed).permutation(len(X))
    expected = predict(train(X, Y, **options), Z)
    assert_same_prediction(predict(train(X[order], Y[order], **options), Z), expected)
