from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from gpserve import Client
from gpserve.analysis.input_distributions import build_input_space
from gpserve.errors import InvalidInput, TooLarge
from gpserve.schemas.analysis import PropagateOptions
from tests.analysis.helpers import (
    SQUARE,
    compute_sensitivity,
    design_unit_cube,
    evaluate_quadratic,
    evaluate_rate_response,
    propagate,
    train,
    train_mixed_model,
    train_quadratic_model,
    train_rate_model,
    train_two_target_model,
)
from tests.documentation import run_python_examples

NORMAL = {"type": "normal", "mean": 0.5, "std": 0.1}
NORMALS = {"x1": NORMAL, "x2": NORMAL}
LEVELS = (np.arange(200_000) + 0.5) / 200_000


def assert_estimate(estimate, expected, rel):
    np.testing.assert_allclose(estimate["value"], expected, rtol=rel)
    assert np.all(np.less_equal(estimate["lower"], expected))
    assert np.all(np.greater_equal(estimate["upper"], expected))


def compute_input_quantiles(model, feature, spec, **options):
    options = PropagateOptions(distributions={feature: spec}, **options)
    space = build_input_space(model, options, notes := [])
    return space.dimensions[space.names.index(feature)].from_unit(LEVELS), notes


@cache
def train_sum_model():
    X = design_unit_cube(40, 2)
    return train(X, X @ [1, 2], kernel="se", noise="constant")


@pytest.mark.parametrize(
    ("spec", "mean", "std"),
    [
        ({"type": "uniform", "low": 1, "high": 4}, 2.5, 0.75**0.5),
        ({"type": "loguniform", "low": 1, "high": np.e}, np.e - 1, 0.491971),
        ({"type": "triangular", "low": 0, "mode": 0, "high": 3}, 1, 0.5**0.5),
        ({"type": "beta", "low": 1, "high": 5, "mean": 2, "std": 0.7}, 2, 0.7),
        ({"type": "normal", "mean": -2, "std": 0.7}, -2, 0.7),
        ({"type": "normal", "mean": 0, "std": 1, "low": 0}, 0.797885, 0.602810),
        ({"type": "normal", "mean": 0, "std": 1, "low": 10}, 10.09809, 0.097187),
        ({"type": "lognormal", "mean": 2, "std": 0.7}, 2, 0.7),
        ({"type": "lognormal", "log_mean": 0, "log_std": 0.5}, 1.133148, 0.603901),
        ({"type": "gamma", "mean": 2, "std": 0.7}, 2, 0.7),
        ({"type": "gumbel", "mean": 2, "std": 0.7}, 2, 0.7),
        ({"type": "weibull", "shape": 1, "scale": 3}, 3, 3),
        ({"type": "categorical", "probabilities": {"4": 0.25, "0": 0.75}}, 1, 3**0.5),
        ({"type": "fixed", "value": 0}, 0, 0),
    ],
)
def test_each_distribution_has_its_closed_form_moments(spec, mean, std):
    values = compute_input_quantiles(train_sum_model(), "x1", spec)[0]
    assert (values.mean(), values.std()) == pytest.approx((mean, std), rel=1e-3)


def test_bounds_truncate_a_distribution_with_a_note():
    values, notes = compute_input_quantiles(
        train_sum_model(), "x1", NORMAL, bounds={"x1": [0.5, 9]}
    )
    assert values.mean() == pytest.approx(0.5 + 0.1 * (2 / np.pi) ** 0.5, rel=1e-4)
    assert "cut off 50%" in notes[-1]


def test_integers_have_the_probability_of_the_interval_that_rounds_to_them():
    spec = {"type": "normal", "mean": 1, "std": 1, "low": 0, "high": 3}
    values, notes = compute_input_quantiles(train_sum_model(), "x1", spec, integers=["x1"])
    masses = np.diff(special.ndtr(np.arange(-1.5, 3)))
    frequencies = [np.mean(values == value) for value in range(4)]
    assert frequencies == pytest.approx(masses / masses.sum(), abs=1e-4)
    assert "outside the training range" in notes[0]


@pytest.mark.parametrize("probability", [1e-3, 1e-6])
def test_a_sum_of_normals_has_its_closed_form_statistics(probability):
    exact = stats.norm(1.5, 0.05**0.5)
    options = {"quantiles": [0.001, 0.5], "threshold": exact.isf(probability), "n_samples": None}
    result = propagate(train_sum_model(), distributions=NORMALS, level=0.99, **options)
    assert_estimate(result["mean"], 1.5, 1e-4)
    assert_estimate(result["variance"], 0.05, 1e-3)
    assert_estimate(result["quantiles"], exact.ppf([0.001, 0.5]), 1e-3)
    assert_estimate(result["exceedance"], probability, 0.05)
    assert result["exceedance"]["upper"] < 1.2 * probability
    assert result["notes"] == []


def test_with_few_runs_the_intervals_are_those_of_exact_posterior_draws():
    X, grid = design_unit_cube(6, 1), (np.arange(400)[:, None] + 0.5) / 400
    y = np.sin(5 * X[:, 0])
    F = (
        GaussianProcessRegressor(RBF(0.13), alpha=1e-6, optimizer=None)
        .fit(X, y)
        .sample_y(grid, 4000)
    )
    expected = {
        "mean": F.mean(axis=0),
        "variance": F.var(axis=0),
        "exceedance": np.mean(F > 0.7, axis=0),
        "quantiles": np.quantile(F, 0.9, axis=0),
    }
    kernel = {"type": "se", "lengthscale": 0.13, "variance": 1.0}
    model = train(X, y, kernel=kernel, noise=1e-6, mean="zero")
    result = propagate(model, bounds={"x1": [0, 1]}, threshold=0.7, quantiles=[0.9])
    for key, draws in expected.items():
        interval = np.quantile(draws, [0.025, 0.975])
        actual = np.ravel([result[key]["lower"], result[key]["upper"]])
        assert actual == pytest.approx(interval, abs=np.ptp(interval) / 6)


@pytest.mark.parametrize("kind", ["vecchia", "heteroskedastic", "log", "sqrt"])
def test_other_model_types_give_the_statistics_of_the_simulator(kind):
    y = evaluate_quadratic(np.random.default_rng(0).normal(0.5, 0.1, (10**6, 2)))
    result = propagate(train_quadratic_model(kind), distributions=NORMALS, threshold=1.6)
    assert result["mean"]["value"] == pytest.approx(y.mean(), rel=0.005)
    assert result["variance"]["value"] == pytest.approx(y.var(), rel=0.05)
    assert result["exceedance"]["value"] == pytest.approx(np.mean(y > 1.6), rel=0.1)


def test_a_log_feature_has_its_distribution_in_the_users_units():
    rate = {"type": "loguniform", "low": 1e-3, "high": 10}
    distributions = {"rate": rate, "load": {"type": "fixed", "value": 0.5}}
    y = evaluate_rate_response(np.column_stack([10 ** (4 * LEVELS - 3), 0 * LEVELS + 0.5]))
    result = propagate(train_rate_model(), distributions=distributions)
    assert result["mean"]["value"] == pytest.approx(y.mean(), rel=0.002)


def test_categories_and_dates_have_their_probabilities():
    distributions = {
        "size": {"type": "fixed", "value": 0.4},
        "colour": {"type": "categorical", "probabilities": {"red": 0.2, "green": 0.8}},
        "day": {"type": "normal", "mean": "2024-01-15", "std": 3},
    }
    result = propagate(train_mixed_model(), distributions=distributions, threshold=1.0)
    assert result["mean"]["value"] == pytest.approx(0.7, abs=0.005)
    assert result["variance"]["value"] == pytest.approx(0.16 + 0.01, abs=0.005)
    assert result["exceedance"]["value"] == pytest.approx(0.2, abs=0.002)


def test_noise_is_added_on_request_and_noted_otherwise():
    X = design_unit_cube(40, 2)
    model, exact = train(X, X @ [1, 2], kernel="linear", noise=0.04), stats.norm(1.5, 0.3)
    result = propagate(model, distributions=NORMALS, noise=True, threshold=exact.isf(0.01))
    assert_estimate(result["variance"], 0.09, 0.05)
    assert_estimate(result["exceedance"], 0.01, 0.15)
    assert "noise" in propagate(model, distributions=NORMALS)["notes"][0]


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_a_discrete_target_propagates_its_probability_or_rate(likelihood):
    X, rng = design_unit_cube(200, 1), np.random.default_rng(0)
    y = rng.binomial(1, X[:, 0]) if likelihood == "bernoulli" else rng.poisson(8 * X[:, 0])
    model = train(X, y, likelihood=likelihood, kernel="se")
    result = propagate(model, bounds={"x1": [0, 1]})
    assert_estimate(result["mean"], 0.5 if likelihood == "bernoulli" else 4, 0.15)
    with pytest.raises(InvalidInput, match=f'has likelihood "{likelihood}"'):
        propagate(model, noise=True)


def test_several_targets_have_a_column_and_a_threshold_each():
    model, threshold = train_two_target_model(), {"sum": 1.5, "difference": 100 * 2**0.5}
    result = propagate(model, distributions=NORMALS, threshold=threshold, quantiles=[0.5])
    assert result["exceedance"]["value"] == pytest.approx([0.5, special.ndtr(-1)], rel=0.02)
    np.testing.assert_allclose(result["quantiles"]["value"], [[1.5, 0]], atol=2)
    one = propagate(model, distributions=NORMALS, targets=["difference"], quantiles=[])
    assert one["variance"]["value"] == pytest.approx(20_000, rel=0.01)


def test_the_probability_of_an_unsampled_event_has_an_upper_bound():
    result = propagate(train_sum_model(), bounds=SQUARE, threshold=3.5)
    assert result["exceedance"] == {
        "value": 0,
        "lower": 0,
        "upper": pytest.approx(4.5e-4, rel=0.01),
    }
    assert "only bounded" in result["notes"][0]


def test_fixed_inputs_give_the_prediction():
    result = propagate(train_sum_model(), bounds={"x1": [0.2, 0.2], "x2": [0.4, 0.4]}, threshold=0)
    assert_estimate(result["mean"], 1.0, 1e-3)
    assert result["exceedance"]["value"] == 1


def test_sobol_indices_follow_the_distributions():
    distributions = {"x1": NORMAL, "x2": {"type": "lognormal", "mean": 0.4, "std": 0.025}}
    result = compute_sensitivity(train_sum_model(), distributions=distributions, n_samples=4096)
    assert result["total"] == pytest.approx([0.8, 0.2], abs=0.01)


@pytest.mark.parametrize(
    ("feature", "spec", "message"),
    [
        ("sise", NORMAL, 'Did you mean "size"'),
        ("colour", NORMAL, "is a category"),
        ("colour", {"type": "fixed", "value": "gren"}, 'Did you mean "green"'),
        ("colour", {"type": "categorical", "probabilities": {"red": 0.5}}, "sum to 0.5"),
        ("size", {"type": "normal", "mean": 1}, "takes mean, std"),
        ("size", {"type": "normal", "mean": "big", "std": 1}, "mean"),
        ("size", NORMAL | {"low": 50}, "no probability"),
        ("size", {"type": "uniform", "low": 1, "high": 0}, "low must be less than high"),
        ("size", {"type": "lognormal", "mean": -1, "std": 1}, "log_mean"),
        ("size", {"type": "loguniform", "low": 0, "high": 1}, "low must be positive"),
        ("size", {"type": "triangular", "low": 0, "mode": 2, "high": 1}, "mode must lie"),
        ("size", {"type": "beta", "low": 0, "high": 1, "mean": 0.5, "std": 0.5}, "Reduce std"),
    ],
)
def test_invalid_distributions_are_rejected(feature, spec, message):
    with pytest.raises((InvalidInput, ValidationError), match=message):
        propagate(train_mixed_model(), distributions={feature: spec})


def test_a_missing_threshold_and_an_oversized_sample_are_rejected():
    with pytest.raises(InvalidInput, match='`threshold` lacks "difference"'):
        propagate(train_two_target_model(), threshold={"sum": 1})
    X = design_unit_cube(8, 5)
    with pytest.raises(TooLarge, match="limit of 2,097,152 for 5 features"):
        propagate(train(X, X[:, 0], kernel="se"), n_samples=2**22)


def test_the_client_and_csv_give_the_same_statistics(server, http):
    X, options = design_unit_cube(20, 2), {"distributions": NORMALS, "threshold": 1.5}
    with Client(server.url) as client:
        result = client.train(X, X @ [1, 2], name="propagated").propagate(n_samples=4096, **options)
    assert result.exceedance.value == pytest.approx(0.5, abs=0.01)
    header, *rows = http.post(
        "/v1/models/propagated/propagate",
        json=options | {"n_samples": 4096},
        headers={"accept": "text/csv"},
    ).text.split()
    assert header == "statistic,target,value,lower,upper"
    assert rows[-1].startswith("quantile_0.95,y,")
    assert float(rows[0].split(",")[2]) == pytest.approx(result.mean.value)


def test_the_uncertainty_manual_runs(server):
    variables = run_python_examples("uncertainty.md", server)
    assert 0 < variables["output"].exceedance.value < 0.05
