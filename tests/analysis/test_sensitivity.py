from functools import cache

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from benchmarks.simulators import ISHIGAMI_BOUNDS, ISHIGAMI_INDICES, simulate_ishigami
from tests.analysis.helpers import (
    RATE_BOUNDS,
    SQUARE,
    compute_sensitivity,
    create_design,
    design_unit_cube,
    train,
    train_mixed_model,
    train_quadratic_model,
    train_rate_model,
    train_two_target_model,
)


def get_indices(result, suffix=""):
    return np.array([result["first_order" + suffix], result["total" + suffix]])


@cache
def train_ishigami_model():
    X = create_design(ISHIGAMI_BOUNDS, n=300)
    return train(X, simulate_ishigami(X))


def test_ishigami_indices_are_recovered_from_300_runs():
    result = compute_sensitivity(train_ishigami_model(), bounds=ISHIGAMI_BOUNDS)
    np.testing.assert_allclose(get_indices(result), ISHIGAMI_INDICES, atol=0.005)
    assert np.all(get_indices(result, "_lower") <= ISHIGAMI_INDICES + 1e-4)
    assert np.all(get_indices(result, "_upper") >= ISHIGAMI_INDICES)
    assert np.all(get_indices(result, "_upper") - get_indices(result, "_lower") < 0.02)
    assert result["notes"] == []


def test_few_samples_widen_the_intervals():
    result = compute_sensitivity(train_ishigami_model(), bounds=ISHIGAMI_BOUNDS, n_samples=128)
    lower, upper = get_indices(result, "_lower"), get_indices(result, "_upper")
    assert np.max(upper - lower) > 0.1
    assert np.sum((lower <= ISHIGAMI_INDICES) & (upper >= ISHIGAMI_INDICES)) >= 5
    assert result["notes"] == []


def test_with_few_runs_the_intervals_are_those_of_exact_posterior_draws():
    X, axis = design_unit_cube(10, 2), (np.arange(24) + 0.5) / 24
    y = np.sin(5 * X[:, 0]) + X.prod(axis=1) - X[:, 1] ** 2
    oracle = GaussianProcessRegressor(RBF(0.3), alpha=1e-6, optimizer=None).fit(X, y)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    F = oracle.sample_y(grid, 2000).reshape(24, 24, -1)
    first = np.array([F.mean(axis=1).var(axis=0), F.mean(axis=0).var(axis=0)]) / F.var(axis=(0, 1))
    lower, upper = np.quantile([first, 1 - first[::-1]], [0.025, 0.975], axis=-1)

    kernel = {"type": "se", "lengthscale": 0.3, "variance": 1.0}
    result = compute_sensitivity(train(X, y, kernel=kernel, noise=1e-6, mean="zero"), bounds=SQUARE)
    assert np.max(upper - lower) > 0.2
    np.testing.assert_allclose(get_indices(result, "_lower"), lower, atol=0.04)
    np.testing.assert_allclose(get_indices(result, "_upper"), upper, atol=0.04)
    assert "uncertain" in result["notes"][0]


@pytest.mark.parametrize("kind", ["vecchia", "heteroskedastic", "sqrt"])
def test_indices_of_a_sum_are_recovered_for_each_model_type(kind):
    u = (np.arange(10_000) + 0.5) / 10_000
    variances = np.array([np.var(4 * (u - 0.3) ** 2), np.var(2 * (u - 0.6) ** 2)])
    result = compute_sensitivity(train_quadratic_model(kind), bounds=SQUARE, n_samples=4096)
    np.testing.assert_allclose(get_indices(result), [variances / variances.sum()] * 2, atol=0.01)


def test_indices_are_of_the_target_and_not_of_its_logarithm():
    X, rates = design_unit_cube(30, 2), np.array([3.0, 2.0])
    result = compute_sensitivity(train(X, np.exp(X @ rates), transform="log"), bounds=SQUARE)
    # For a product of independent factors, with c their squared coefficients of variation.
    c = np.expm1(2 * rates) / (2 * rates) / (np.expm1(rates) / rates) ** 2 - 1
    expected = np.array([c, c + c.prod()]) / (c.sum() + c.prod())
    np.testing.assert_allclose(get_indices(result), expected, atol=0.003)


def test_indices_support_categories_dates_and_fixed_features():
    result = compute_sensitivity(train_mixed_model(), bounds={"size": [0.5, 0.5]}, n_samples=4096)
    variances = np.array([0, np.var([0, 0.5, 1]), np.var(np.arange(31) / 30)])
    np.testing.assert_allclose(result["total"], variances / variances.sum(), atol=0.01)


def test_the_result_has_one_row_per_target():
    result = compute_sensitivity(train_two_target_model(), bounds=SQUARE, n_samples=4096)
    np.testing.assert_allclose(result["first_order"], [[0.2, 0.8], [0.5, 0.5]], atol=0.005)


def test_a_constant_has_no_indices():
    result = compute_sensitivity(train(design_unit_cube(5, 2), [0.1] * 5), n_samples=128)
    assert not get_indices(result).any()
    assert "constant" in result["notes"][-1]


def test_a_log_feature_is_uniform_in_the_users_units():
    u = (np.arange(10**6) + 0.5) / 10**6
    variances = np.array([np.var((np.log10(100 * u) + 3) ** 2 / 4), np.var(4 * (u - 0.5) ** 2)])
    result = compute_sensitivity(train_rate_model(), bounds=RATE_BOUNDS, n_samples=8192)
    np.testing.assert_allclose(get_indices(result), [variances / variances.sum()] * 2, atol=0.005)
