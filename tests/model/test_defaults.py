"""What `auto` chooses on tables whose true scales, outliers and structure are known."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from gpserve.errors import InvalidInput
from gpserve.gp.likelihoods.transforms import Log, Logit
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.queries import compute_hessian_product
from tests.model.calls import (
    add_observations,
    get_notes,
    get_summary,
    predict,
    reload_model,
    sample,
    to_table,
    train,
)

TEST_POINTS = np.random.default_rng(99).random((400, 2))


def evaluate_surface(X):
    return np.sin(4 * X[:, 0]) + X[:, 1] ** 2


def make_surface_data(row_count=100, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    return X, evaluate_surface(X) + noise * rng.standard_normal(row_count)


def compute_rmse(model, X=TEST_POINTS, expected=None):
    expected = evaluate_surface(TEST_POINTS) if expected is None else expected
    return np.sqrt(np.mean((predict(model, X, "mean")["mean"] - expected) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_gaussian_data_selects_no_transform_log_feature_or_outlier(seed):
    X, y = make_surface_data(seed=seed)
    model = train(X, y + 10)
    assert (get_summary(model)["transform"], get_summary(model)["outliers"]) == ("none", [])
    assert [column.transform for column in model.description.columns] == ["none", "none"]


@pytest.mark.parametrize(("seed", "offset"), [(0, 0), (1, 0), (2, 0), (3, 2), (4, 2)])
def test_outliers_are_reported_and_do_not_bias_the_mean(seed, offset):
    X, y = make_surface_data(seed=seed)
    expected = evaluate_surface(TEST_POINTS) + offset
    model = train(X, y + offset + 20 * np.isin(np.arange(100), [5, 40, 77]))
    assert get_summary(model)["outliers"] == [5, 40, 77]
    assert "3 outliers" in get_notes(model)
    clean_rmse = compute_rmse(train(X, y + offset), expected=expected)
    assert compute_rmse(reload_model(model), expected=expected) < 1.3 * clean_rmse


def test_outliers_are_found_in_a_large_table():
    X, y = make_surface_data(4000)
    rows = np.arange(7, 4000, 200)
    y[rows] -= 30
    model = train(X, y)
    assert get_summary(model)["outliers"] == rows.tolist()
    assert compute_rmse(model, X[rows], evaluate_surface(X[rows])) < 0.03


@pytest.mark.parametrize("options", [{"outliers": "keep"}, {"kernel": "stationary"}], ids=str)
def test_outliers_are_kept_on_request(options):
    X, y = make_surface_data()
    y[5] += 20
    assert get_summary(train(X, y, **options))["outliers"] == []


@pytest.mark.parametrize("refit", ["auto", False])
def test_an_appended_outlier_is_reported_and_does_not_bias_the_mean(refit):
    model = add_observations(train(*make_surface_data()), [[0.5, 0.5]], [21.0], refit=refit)
    assert get_summary(model)["outliers"] == [100]
    assert compute_rmse(reload_model(model)) < 0.03


@pytest.mark.parametrize("width", [0.003, 0.01, 0.02])
def test_the_narrow_peak_of_a_noiseless_simulator_is_kept(width):
    x = np.linspace(0, 1, 101)
    y = np.sin(4 * x) + 5 * np.exp(-(((x - 0.6) / width) ** 2))
    model = train(x, y)
    assert get_summary(model)["outliers"] == []
    if width >= 0.01:  # A narrower peak lies on a single input, and may be fitted as noise.
        assert predict(model, [0.6])["upper"][0] > 0.9 * y.max()


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_that_recurs_is_kept(seed):
    X, y = make_surface_data(400, seed, noise=0.0)
    y += 0.1 * np.random.default_rng(seed).standard_t(3, 400)
    assert len(get_summary(train(X, y))["outliers"]) <= 1


def test_a_noisy_region_and_a_step_are_no_outliers():
    X, y = make_surface_data(300, noise=0.01)
    noisy = y + (X[:, 0] > 0.9) * np.random.default_rng(1).standard_normal(300)
    assert get_summary(train(X, noisy))["outliers"] == []
    assert get_summary(train(X, y + 5 * (X[:, 0] > 0.5)))["outliers"] == []


def test_a_lognormal_target_is_modelled_on_its_logarithm():
    X, y = make_surface_data(80, noise=0.2)
    model, points = train(X, np.exp(2 * y)), np.vstack([TEST_POINTS[:5], [[1e3, -1e3]]])
    assert get_summary(model)["transform"] == "log"
    result, draws = predict(model, points), sample(model, points[:5], 20_000)
    assert_allclose(draws.mean(axis=0), result["mean"][:5], 0.01)
    assert 0 < result["mean"][-1] < 1e6 * np.exp(2 * y).max()


def test_a_proportion_stays_between_0_and_1():
    X, y = make_surface_data(noise=0.1)
    model = train(X, 1 / (1 + np.exp(-4 * (y - 0.7))))
    result = predict(model, 3 * TEST_POINTS - 1)
    assert get_summary(model)["transform"] == "logit"
    assert result["lower"].min() >= 0 and result["upper"].max() <= 1


def test_predictions_of_a_nonnegative_target_are_nonnegative():
    X, y = make_surface_data(50)
    result = predict(train(X, np.maximum(10 * y - 11, 0).round(1)), TEST_POINTS)
    assert result["lower"].min() == 0 and result["mean"].min() >= 0


def test_a_negative_observation_replaces_an_automatic_transform():
    X, y = make_surface_data()
    model = add_observations(train(X, np.exp(2 * y)), [[0.5, 0.5]], [-0.1], refit=False)
    assert get_summary(model)["transform"] == "none"


def test_a_negative_observation_removes_the_floor_and_keeps_the_hyperparameters():
    X, y = make_surface_data()
    model = train(X, y - y.min() + 0.01)
    appended = add_observations(model, X[[y.argmin()]] + 0.001, [-0.02], refit=False)
    before, after = get_summary(model), get_summary(reload_model(appended))
    assert (before["transform"], after["transform"]) == ("nonnegative", "none")
    assert after["kernel"] == before["kernel"]


def test_a_fixed_noise_disables_the_automatic_transform():
    X, y = make_surface_data()
    assert get_summary(train(X, np.exp(2 * y), noise=0.01))["transform"] == "none"


def exponentiate_first_feature(X):
    return np.column_stack([10 ** (6 * X[:, 0]), X[:, 1]])


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_a_feature_over_six_decades_is_modelled_on_its_logarithm(solver):
    X, y = make_surface_data(60)
    model = reload_model(train(exponentiate_first_feature(X), y, solver=solver))
    assert [column.transform for column in model.description.columns] == ["log", "none"]
    assert compute_rmse(model, exponentiate_first_feature(TEST_POINTS)) < 1.3 * compute_rmse(
        train(X, y)
    )
    assert np.isfinite(predict(model, [[0.0, 0.5], [-1e6, 0.5]])["variance"]).all()


def test_a_skewed_feature_with_a_linear_effect_is_not_transformed():
    X, _ = make_surface_data()
    X[:, 0] = np.exp(4 * X[:, 0])
    y = X[:, 0] - 20 * X[:, 1] + np.random.default_rng(0).normal(0, 0.3, 100)
    assert train(X, y).description.columns[0].transform == "none"


def test_derivatives_in_a_log_feature_are_finite_differences():
    X, y = make_surface_data(40)
    model = train(X + 0.01, np.exp(y), kernel="se", log_features=["x1"], transform="log")
    points, direction = np.vstack([TEST_POINTS[:4] + 0.1, [[-0.001, 0.5]]]), np.array([0.6, -1.1])
    outputs = ("mean", "variance", "gradient", "variance_gradient")
    forward, centre, backward = (
        predict(model, points + h * direction, *outputs) for h in (1e-7, 0, -1e-7)
    )
    products = compute_hessian_product(model, to_table(points), direction)
    for value, gradient in zip(outputs[:2], outputs[2:], strict=True):
        slope, change = ((forward[key] - backward[key]) / 2e-7 for key in (value, gradient))
        assert_allclose(centre[gradient] @ direction, slope, 1e-4, 1e-6)
        assert_allclose(products[value][:, 0], change, 1e-3, 1e-4)


@pytest.mark.parametrize(("name", "message"), [("x3", "not a feature"), ("x1", "has the value -")])
def test_an_invalid_log_feature_is_rejected(name, message):
    X, y = make_surface_data(30)
    with pytest.raises(InvalidInput, match=message):
        train(X - 0.5, y, log_features=[name])


@pytest.mark.parametrize("centre", [0.3, 0.4, 0.5])
def test_intervals_between_two_levels_cover_a_quadratic(centre):
    corners = np.array(list(product((0.0, 1.0), repeat=6)))
    inside = np.random.default_rng(0).random((200, 6))
    y, expected = (np.sum((X - centre) ** 2, axis=1) for X in (corners, inside))
    result = predict(reload_model(train(corners, y)), inside)
    assert np.mean((result["lower"] <= expected) & (expected <= result["upper"])) >= 0.9


def test_the_curvature_term_leaves_predictions_at_both_levels_unchanged():
    X, y = make_surface_data()
    flag = np.arange(100) % 2
    X, y = np.column_stack([X, flag]), y + flag
    model = train(X, y, noise="constant")
    summary = get_summary(model)
    *parts, curvature = summary["kernel"]["of"]
    assert (curvature["type"], curvature["features"]) == ("curvature", ["x3"])
    without = train(X, y, kernel={"type": "sum", "of": parts}, noise=summary["noise"]["variance"])
    for name in ("mean", "variance"):
        assert_allclose(predict(model, X[:9])[name], predict(without, X[:9])[name], 1e-6)
    # A missing flag is 0 or 1, which are one apart, and never in between.
    assert predict(model, [[0.5, 0.5, None]])["variance"][0] < 0.3


def test_an_additive_function_of_many_features_gets_additive_terms():
    rng = np.random.default_rng(0)
    X, X_test = rng.random((2, 150, 8))
    y, expected = (np.sin(5 * Z + np.arange(8)).sum(axis=1) for Z in (X, X_test))
    y += rng.normal(0, 0.1, 150)
    model = train(X, y)
    assert {"choice": "structure", "option": "additive", "chosen": True}.items() <= next(
        comparison for comparison in get_summary(model)["selection"] if comparison["chosen"]
    ).items()
    baseline = train(X, y, kernel="stationary")
    assert compute_rmse(model, X_test, expected) < 0.8 * compute_rmse(baseline, X_test, expected)


def test_the_choices_can_be_posted_back():
    X, y = make_surface_data(noise=0.1)
    X, y, points = (
        exponentiate_first_feature(X),
        np.exp(2 * y),
        exponentiate_first_feature(TEST_POINTS[:9]),
    )
    model = train(X, y, noise="constant")
    summary = get_summary(model)
    choices = {name: summary[name] for name in ("kernel", "transform", "transform_limit")}
    posted = train(X, y, noise=summary["noise"]["variance"], log_features=["x1"], **choices)
    for name in ("mean", "variance", "latent_variance"):
        assert_allclose(predict(posted, points)[name], predict(model, points)[name], 1e-6)


@pytest.mark.parametrize(
    "transform", [Log(limit=3.0), Logit()], ids=lambda transform: transform.name
)
@pytest.mark.parametrize(("mean", "variance"), [(-3.0, 0.01), (0.5, 0.3), (2.0, 4.0)])
def test_transformed_moments_are_those_of_quadrature(transform, mean, variance):
    z = mean + np.linspace(-12, 12, 200_001) * variance**0.5
    y, density = transform.inverse(z), stats.norm.pdf(z, mean, variance**0.5)
    first = integrate.trapezoid(y * density, z)
    second = integrate.trapezoid((y - first) ** 2 * density, z)
    actual = transform.compute_moments(np.array([mean]), np.array([variance]))
    assert_allclose(np.ravel(actual), [first, second], 1e-4)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.floats(0, 1e9).filter(lambda x: x == 0 or x > 1e-9), min_size=2).filter(any),
    st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=2, unique=True),
)
def test_feature_scaling_is_finite_monotone_and_invertible(training_values, queries):
    scaling = FeatureScaling.from_data(np.array(training_values)[:, None], [0])
    X = np.sort(queries)[:, None]
    scaled = scaling.forward(X)
    assert np.isfinite(scaled).all() and scaled[0] <= scaled[1]
    assert_allclose(scaling.inverse(scaled), X, 1e-9, 1e-9 * max(training_values))


@pytest.mark.parametrize("error", [25, 400])
def test_an_outlier_does_not_decide_the_transform(error):
    rng = np.random.default_rng(0)
    X = rng.uniform([1, 0], [2.4, 8], (80, 2))
    expected = 8 * X[:, 0] ** 2 - X[:, 1] + 1
    y = np.abs(expected + rng.normal(0, 0.5, 80))
    y[17] += error
    model = train(X, y)
    assert get_summary(model)["outliers"] == [17]
    assert compute_rmse(model, X, expected) < 0.4
