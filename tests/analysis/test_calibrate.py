from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from gpserve.analysis.calibration import sampler
from gpserve.errors import InvalidInput, TooLarge
from gpserve.gp.progress import ignore_progress
from gpserve.gp.solvers.fitc import FitcPosterior
from tests.analysis.helpers import (
    RATE_BOUNDS,
    calibrate,
    design_unit_cube,
    evaluate_quadratic,
    evaluate_rate_response,
    predict,
    train,
    train_mixed_model,
    train_quadratic_model,
    train_rate_model,
    train_two_target_model,
)

FIELD_INPUTS = np.linspace(0.1, 0.9, 8)
NOISE = np.random.default_rng(1).standard_normal(8)


def get_interval(result, name="x2"):
    return np.array([result["parameters"][name][end] for end in ("lower", "upper")])


@pytest.fixture(scope="module")
def product_model():
    """An almost exact surrogate of x1·x2."""
    X = design_unit_cube(40, 2)
    return train(X, X.prod(axis=1), kernel="se", noise="constant")


@pytest.mark.parametrize("repeats", [1, 4])
def test_learned_noise_gives_the_interval_of_least_squares(product_model, repeats):
    x = np.repeat(FIELD_INPUTS[::repeats], repeats)
    y = 0.6 * x + 0.02 * NOISE
    (slope,), (squares,) = np.linalg.lstsq(x[:, None], y)[:2]
    error = np.sqrt(squares / 7 / (x @ x))
    result = calibrate(product_model, x, y, parameters=["x2"])
    assert get_interval(result) == pytest.approx(
        stats.t.interval(0.95, 7, slope, error), abs=error / 3
    )
    assert result["noise"]["y"]["median"] == pytest.approx(squares / stats.chi2.median(7), rel=0.1)
    assert (result["converged"], result["notes"]) == (True, [])
    assert len(result["samples"]["x2"]) == 1000


def test_many_field_rows_are_pooled_and_still_give_the_interval_of_least_squares(product_model):
    rng = np.random.default_rng(2)
    x, noise = rng.uniform(0.05, 0.95, 200), rng.uniform(0.01, 0.05, 200) ** 2
    y, precision = rng.normal(0.6 * x, noise**0.5), x @ (x / noise)
    slope, error = y @ (x / noise) / precision, precision**-0.5
    result = calibrate(product_model, x, y, parameters=["x2"], noise=noise.tolist())
    assert get_interval(result) == pytest.approx(
        stats.norm.interval(0.95, slope, error), abs=error / 3
    )
    assert "Pooled" in result["notes"][0]


def test_posterior_far_narrower_than_its_prior_is_sampled(product_model):
    result = calibrate(
        product_model,
        FIELD_INPUTS,
        0.6 * FIELD_INPUTS + 1e-4 * NOISE,
        parameters=["x2"],
        noise=1e-8,
    )
    slope, error = (
        0.6 + 1e-4 * NOISE @ FIELD_INPUTS / (FIELD_INPUTS @ FIELD_INPUTS),
        1e-4 / np.hypot.reduce(FIELD_INPUTS),
    )
    assert get_interval(result) == pytest.approx(
        stats.norm.interval(0.95, slope, error), abs=error / 3
    )


def test_the_posterior_includes_the_covariance_of_the_surrogate():
    X, kernel = design_unit_cube(7, 2), {"type": "se", "lengthscale": 0.8, "variance": 1.0}
    model, y = train(X, X.sum(axis=1), kernel=kernel, noise=1e-6), FIELD_INPUTS + 0.5 + 0.01 * NOISE
    grid, log_likelihoods = np.linspace(0, 1, 301), []
    for value in grid:
        prediction = predict(model, {"x1": FIELD_INPUTS, "x2": [value] * 8}, "mean", "covariance")
        covariance = prediction["covariance"] + 1e-4 * np.eye(8)
        log_likelihoods.append(stats.multivariate_normal.logpdf(y, prediction["mean"], covariance))
    weights = special.softmax(log_likelihoods)
    expected = np.interp([0.025, 0.975], np.cumsum(weights) - weights / 2, grid)
    result = calibrate(model, FIELD_INPUTS, y, parameters=["x2"], noise=1e-4, bounds={"x2": [0, 1]})
    assert get_interval(result) == pytest.approx(expected, abs=np.ptp(expected) / 15)


def test_signal_that_was_fitted_as_noise_is_not_averaged_out():
    def simulate_response(X):
        return X[:, 1] + 0.05 * np.sin(9 * X[:, 0]) ** 2 * np.sin(25 * X[:, 1])

    # This lengthscale fits the oscillation as noise. At the true x2 its sign is constant.
    X, x, true_values = design_unit_cube(40, 2), np.linspace(0, 1, 12), 4.5 * np.pi / 25
    model = train(
        X, simulate_response(X), kernel={"type": "se", "lengthscale": 5.0}, noise="constant"
    )
    y = simulate_response(np.column_stack([x, np.full(12, true_values)]))
    lower, upper = get_interval(calibrate(model, x, y, parameters=["x2"]))
    assert true_values - 0.1 < lower < true_values < upper < true_values + 0.1


@pytest.mark.parametrize("kind", ["vecchia", "heteroskedastic", "log"])
def test_both_solutions_are_found_on_other_kinds_of_model(kind):
    y = evaluate_quadratic(np.column_stack([FIELD_INPUTS, np.full(8, 0.9)]))
    result = calibrate(train_quadratic_model(kind), FIELD_INPUTS, y, parameters=["x2"], noise=1e-4)
    draws = np.array(result["samples"]["x2"])
    assert np.abs(draws - 0.6) == pytest.approx(0.3, abs=0.03)
    assert 0.3 < np.mean(draws > 0.6) < 0.7


def test_modes_of_different_widths_are_sampled_in_proportion_to_their_mass():
    def compute_log_density(U):
        narrow = stats.norm.logpdf(U, 0.2, 0.004).sum(axis=1) + np.log(0.3)
        wide = stats.norm.logpdf(U, 0.7, [0.05, 0.01]).sum(axis=1) + np.log(0.7)
        return np.logaddexp(narrow, wide)

    rng = np.random.default_rng(0)
    chains = sampler.sample_until_converged(
        compute_log_density,
        sampler.temper_ensemble(compute_log_density, 2, rng, ignore_progress),
        2,
        500,
        rng,
        ignore_progress,
    )
    assert np.mean(chains.points[..., 0] < 0.4) == pytest.approx(0.3, abs=0.03)
    assert chains.r_hat.max() < 1.05


@pytest.mark.parametrize("min_efficiency", [sampler._MIN_IMPORTANCE_EFFICIENCY, 1.0])
def test_importance_sampling_and_mcmc_both_recover_a_truncated_normal(min_efficiency, monkeypatch):
    monkeypatch.setattr(sampler, "_MIN_IMPORTANCE_EFFICIENCY", min_efficiency)
    rng, expected = np.random.default_rng(0), stats.truncnorm(-0.5, np.inf, 0.01, 0.02)
    particles = expected.rvs((128, 2), rng)
    chains = sampler.sample_until_converged(
        lambda U: -np.sum((U - 0.01) ** 2, axis=1) / (2 * 0.02**2),
        particles,
        2,
        500,
        rng,
        ignore_progress,
    )
    assert stats.kstest(chains.points[..., 0].ravel(), expected.cdf).statistic < 0.045
    assert chains.effective_sample_size.min() > 1000


def test_chains_that_disagree_are_reported(product_model, monkeypatch):
    offsets = np.random.default_rng(0).normal(0.5, [[[0.1]]], (1, 128, 1))
    points = offsets + np.random.default_rng(1).normal(0, 0.01, (80, 128, 1))
    monkeypatch.setattr(sampler, "sample_until_converged", lambda *_: sampler.Chains(points))
    result = calibrate(product_model, FIELD_INPUTS, FIELD_INPUTS / 2, parameters=["x2"], noise=0.01)
    assert not result["converged"]
    assert result["effective_samples"] < 140
    assert "not converged" in result["notes"][0]


def test_a_discrepancy_restores_coverage_for_a_biased_simulator(product_model):
    x = np.linspace(0.05, 0.95, 16)
    y = 0.5 * x + 0.06 * np.sin(5 * x + 2)
    plain = get_interval(calibrate(product_model, x, y, parameters=["x2"], noise=1e-5))
    result = calibrate(product_model, x, y, parameters=["x2"], noise=1e-5, discrepancy=True)
    assert not plain[0] < 0.5 < plain[1]
    assert get_interval(result)[0] < 0.5 < get_interval(result)[1]
    assert result["discrepancy"]["y"]["lower"] > 1e-4


def test_targets_inform_the_parameters_together_with_no_other_features():
    y, noise = {"difference": [-300.0], "sum": [1.5]}, {"sum": 1e-4, "difference": 100}
    result = calibrate(train_two_target_model(), None, y, parameters=["x2", "x1"], noise=noise)
    means = [result["parameters"][name]["mean"] for name in ("x1", "x2")]
    assert means == pytest.approx([0.3, 0.6], abs=0.002)


def test_a_date_is_calibrated_from_a_table_with_categories_and_missing_values():
    X = {"size": [0.4, 0.9, None], "colour": ["red", "green", "red"], "y": [1.5, 1.5, 9.0]}
    result = calibrate(train_mixed_model(), X, None, parameters=["day"], noise=1e-4)
    assert result["parameters"]["day"]["median"] == "2024-01-15"
    assert result["notes"] == ["Left out 1 field row with a missing value."]


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_the_posterior_includes_the_variance_of_a_linear_mean(solver):
    X, kernel = design_unit_cube(8, 2), {"type": "se", "lengthscale": 0.3, "variance": 1e-4}
    model = train(X, X @ [1, 2], kernel=kernel, noise=0.01, mean="linear", solver=solver)
    grid = np.linspace(0, 5, 2001)
    prediction = predict(model, np.c_[np.full(2001, 0.5), grid], "mean", "latent_variance")
    cdf = np.cumsum(stats.norm.pdf(6.5, prediction["mean"], prediction["latent_variance"] ** 0.5))
    expected = np.interp([0.025, 0.975], cdf / cdf[-1], grid)
    result = calibrate(model, [0.5], [6.5], parameters=["x2"], noise=1e-6, bounds={"x2": [0, 5]})
    assert get_interval(result) == pytest.approx(expected, abs=np.ptp(expected) / 8)


@pytest.mark.parametrize("noise", [1e-4, None])
def test_true_value_outside_the_bounds_is_noted(product_model, noise):
    options = {"parameters": ["x2"], "noise": noise, "bounds": {"x2": [0.1, 0.5]}}
    result = calibrate(product_model, FIELD_INPUTS, 0.7 * FIELD_INPUTS, **options)
    assert "concentrated at a bound" in result["notes"][0]


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_the_sparse_surrogate_approximates_the_exact_posterior(noise):
    X, kernel = design_unit_cube(900, 2), {"type": "matern52", "lengthscale": 0.7, "variance": 1.0}
    y = np.sin(4 * X).sum(axis=1) + np.random.default_rng(0).normal(0, noise**0.5, 900)
    posterior = train(X, y, kernel=kernel, noise=noise).targets[0].posterior
    points = np.column_stack([FIELD_INPUTS, np.full(8, 0.4)])
    (mean,), (covariance,) = FitcPosterior.from_posterior(posterior, points, 200).predict_joint(
        points[None]
    )
    exact, variance = posterior.predict_moments(points)
    assert np.abs((mean - exact) / variance**0.5).max() < 0.7
    # FITC takes the residuals of the other runs as independent, so it errs in both directions.
    assert covariance.diagonal() / variance == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (None, [1.0], {"parameters": ["sise"]}, 'Did you mean "size"'),
        (None, [1.0], {"parameters": ["colour"]}, "is a category"),
        (None, [1.0], {"parameters": ["size"]}, 'X is missing. Send the values of "colour"'),
        (
            None,
            [1.0],
            {"parameters": ["size"], "bounds": {"size": [1, 1]}},
            "equal lower and upper",
        ),
        (["red"], [1.0, 2.0], {"parameters": ["size", "day"]}, "1 rows but y has 2"),
        (["red"] * 2, [1.0, 2.0], {"parameters": ["size", "day"], "noise": 0}, "rows 0 and 1"),
        (["red"], [None], {"parameters": ["size", "day"]}, "Every field row lacks"),
        (["red"], [1.0], {"parameters": ["size", "day"], "noise": [1, 2]}, "noise has 2 values"),
        (["red"], [1.0], {"parameters": ["size", "day"], "noise": {}}, '`noise` lacks "y"'),
    ],
)
def test_invalid_requests_are_rejected(X, y, options, message):
    with pytest.raises(InvalidInput, match=message):
        calibrate(train_mixed_model(), X, y, **options)


def test_too_many_distinct_inputs_are_rejected(product_model):
    x = np.linspace(0, 1, 10_001)
    with pytest.raises(TooLarge, match="limit of 10,000"):
        calibrate(product_model, x, x, parameters=["x2"])


def test_the_prior_of_a_log_feature_is_uniform_in_the_users_units():
    load = np.linspace(0.1, 0.9, 4)
    y = evaluate_rate_response(np.column_stack([np.full(4, 1.0), load]))
    rates = np.linspace(1e-4, 1e2, 200_001)
    # At every load, the residual is the same function of the rate.
    residual = (np.log10(rates) + 3) ** 2 / 4 - 9 / 4
    cdf = np.cumsum(np.exp(-4 * residual**2 / (2 * 2.0)))
    expected = np.interp([0.025, 0.5, 0.975], cdf / cdf[-1], rates)
    options = {"parameters": ["rate"], "noise": 2.0, "bounds": RATE_BOUNDS}
    rate = calibrate(train_rate_model(), load, y, **options)["parameters"]["rate"]
    assert [rate["lower"], rate["median"], rate["upper"]] == pytest.approx(expected, rel=0.2)


def test_field_inputs_of_a_log_feature_are_in_the_users_units():
    rates = np.logspace(-3.5, 1.5, 6)
    y = evaluate_rate_response(np.column_stack([rates, np.full(6, 0.8)]))
    options = {"parameters": ["load"], "noise": 1e-4, "bounds": {"load": [0.5, 1]}}
    result = calibrate(train_rate_model(), rates, y, **options)
    assert result["parameters"]["load"]["mean"] == pytest.approx(0.8, abs=0.002)
    assert result["notes"] == []


def test_a_normal_prior_gives_the_conjugate_posterior(product_model):
    prior = {"x2": {"type": "normal", "mean": 0.5, "std": 0.05}}
    result = calibrate(
        product_model, [0.5], [0.3], parameters=["x2"], noise=0.025**2, distributions=prior
    )
    assert get_interval(result) == pytest.approx(
        stats.norm.interval(0.95, 0.55, 0.05 / 2**0.5), abs=0.012
    )
    assert result["notes"] == []


def test_noise_is_in_the_users_units_under_an_automatic_transform():
    X = design_unit_cube(40, 2)
    model = train(X, np.exp(2 * X.sum(axis=1)), kernel="se", transform="log")
    model = replace(model, options=model.options.model_copy(update={"transform": "auto"}))
    x, y, grid = np.array([0.1, 0.9]), np.array([-0.5, 16.0]), np.linspace(0, 1, 2001)
    cdf = np.cumsum(stats.norm.pdf(y, np.exp(2 * (x + grid[:, None])), 2).prod(axis=1))
    result = calibrate(model, x, y, parameters=["x2"], noise=4.0)
    assert get_interval(result) == pytest.approx(
        np.interp([0.025, 0.975], cdf / cdf[-1], grid), abs=0.03
    )


def test_a_count_target_needs_the_variance_of_its_measured_rate():
    X = design_unit_cube(100, 1)
    y = np.random.default_rng(0).poisson(np.exp(1 + 3 * X[:, 0]))
    model = train(X, y, likelihood="poisson", kernel="se")
    with pytest.raises(InvalidInput, match='likelihood "poisson"'):
        calibrate(model, None, [12], parameters=["x1"])
    lower, upper = get_interval(
        calibrate(model, None, [np.exp(2.5)], parameters=["x1"], noise=0.5), "x1"
    )
    assert 0.4 < lower < 0.5 < upper < 0.6


@pytest.mark.parametrize(("row_count", "noise"), [(1, None), (2, 1e-4), (12, None)])
def test_a_curve_gives_the_interval_of_least_squares(row_count, noise):
    t, X, rng = np.linspace(0, 1, 60), design_unit_cube(30, 2), np.random.default_rng(0)
    shapes = np.array([np.sin(3 * t), t**2])
    model = train(X, X @ shapes, target_model="pca", kernel="se")
    x = rng.uniform(0.1, 0.9, row_count)
    y = np.column_stack([x, np.full(row_count, 0.6)]) @ shapes + rng.normal(
        0, 0.01, (row_count, 60)
    )
    precision = row_count * shapes[1] @ shapes[1]
    estimate = np.sum((y - np.outer(x, shapes[0])) @ shapes[1]) / precision
    error = 0.01 / precision**0.5
    result = calibrate(model, x[:, None], y, parameters=["x2"], noise=noise)
    assert result["converged"]
    assert get_interval(result) == pytest.approx(
        stats.norm.interval(0.95, estimate, error), abs=0.6 * error
    )
    assert noise or result["noise"]["y1"]["median"] == pytest.approx(1e-4, rel=0.4)


def test_field_data_have_the_largest_fidelity():
    x = np.r_[np.linspace(0, 1, 12), np.linspace(0, 1, 6)]
    level = np.repeat([0, 1], [12, 6])
    model = train({"x": x, "level": level}, x + 0.3 * level, fidelity="level")
    result = calibrate(model, None, [0.8], parameters=["x"], noise=1e-4)
    assert result["parameters"]["x"]["median"] == pytest.approx(0.5, abs=0.02)
