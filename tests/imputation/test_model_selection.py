"""What the imputer chooses by default: components, log scales and outliers."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import IterativeImputer

from gpserve.gp.progress import set_cancellation_check
from gpserve.imputation import stacking
from tests.imputation.helpers import (
    NAN,
    create_imputer,
    generate_nonlinear_table,
    impute_request,
    mask_at_random,
    mask_columns,
    score_imputer,
)


def generate_factor_table(rng, n, d, factor_count=3):
    return rng.normal(size=(n, factor_count)) @ rng.normal(
        size=(factor_count, d)
    ) + 0.5 * rng.normal(size=(n, d))


def generate_regression_table(rng, n, d):
    X = rng.uniform(-2, 2, size=(n, d - 1))
    return np.c_[X, X @ rng.normal(size=d - 1) / 2 + 0.05 * X[:, 0] ** 2 + 0.3 * rng.normal(size=n)]


def generate_equicorrelated_table(rng, n, d):
    return 0.6 * rng.normal(size=(n, 1)) + rng.normal(size=(n, d))


def generate_lognormal_table(rng, n):
    return np.exp(rng.normal(size=(n, 1)) * [1.0, -0.8, 1.2, 0.7] + 0.2 * rng.normal(size=(n, 4)))


def to_rows(X):
    return np.where(np.isnan(X), None, X).tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "generate_table",
    [generate_factor_table, generate_regression_table, generate_equicorrelated_table],
)
def test_rmse_on_small_linear_tables_is_below_iterative_imputer(rng, generate_table):
    ratios = []
    for _ in range(4):
        X = mask_at_random(expected := generate_table(rng, 200, 11), rng)
        peer_errors = (IterativeImputer().fit_transform(X) - expected)[np.isnan(X)]
        rmse, coverage = score_imputer(create_imputer(X), X, expected)
        assert coverage >= 0.9
        ratios.append(rmse / np.sqrt(np.mean(peer_errors**2)))
    assert np.mean(ratios) < 1


def test_half_of_a_wide_row_is_imputed_with_few_gp_fits(rng, monkeypatch):
    fit_spy = Mock(wraps=stacking.fit_column_gp)
    monkeypatch.setattr(stacking, "fit_column_gp", fit_spy)
    table = generate_factor_table(rng, 1020, 100)
    imputer, expected = create_imputer(table[:1000]), table[1000:]
    X = mask_columns(expected, slice(None, None, 2))
    single_row_result = imputer.impute_rows(X[:1])
    rmse, coverage = score_imputer(imputer, X, expected)
    assert rmse < 0.6
    assert 0.92 <= coverage <= 0.98
    assert_allclose(
        single_row_result, np.array(imputer.impute_rows(X))[:, :1], rtol=1e-7, atol=1e-9
    )
    assert fit_spy.call_count <= 15


def test_variance_of_a_linear_column_grows_with_extrapolation(rng):
    x = rng.normal(size=200)
    imputer = create_imputer(np.c_[x, x + rng.normal(size=200)])
    near, far = imputer.impute_rows(np.array([[0.0, NAN], [30.0, NAN]]))[1][:, 1]
    assert far > 3 * near


def test_cancelled_imputation_stops_and_can_be_repeated(rng):
    X = mask_at_random(generate_nonlinear_table(rng, 100), rng)
    imputer, check = create_imputer(X), Mock(side_effect=[None] * 30 + [TimeoutError] * 10)
    with set_cancellation_check(check), pytest.raises(TimeoutError):
        imputer.impute_rows(X)
    assert_allclose(imputer.impute_rows(X), create_imputer(X).impute_rows(X))


def test_progress_is_monotonic_across_parallel_columns(rng):
    X, fractions = mask_at_random(generate_nonlinear_table(rng, 100), rng), []
    create_imputer(X).impute_rows(X, lambda stage, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert 0.5 < fractions[-1] <= 1


def test_log_scale_improves_lognormal_columns(rng):
    training, expected = generate_lognormal_table(rng, 150), generate_lognormal_table(rng, 500)
    X = mask_columns(expected, [2])
    (values, variances), (raw_values, _) = (
        create_imputer(training, kernel=kernel).impute_rows(X) for kernel in ("auto", "matern52")
    )
    errors, raw_errors = (np.abs(v / expected - 1)[:, 2] for v in (values, raw_values))
    assert errors.mean() < 0.9 * raw_errors.mean()
    assert 0.9 <= np.mean(((values - expected) ** 2 <= 1.96**2 * variances)[:, 2]) <= 0.99


def test_log_scale_is_not_used_for_a_sum_of_skewed_columns(rng):
    terms = rng.lognormal(size=(300, 3))
    table = np.c_[terms, terms.sum(axis=1)]
    imputer, expected = create_imputer(table[:200]), table[200:]
    assert score_imputer(imputer, mask_columns(expected, [3]), expected)[0] < 0.1


@pytest.mark.filterwarnings("error")
def test_log_scaled_results_are_finite_and_non_negative_far_from_the_data(rng):
    imputer = create_imputer(generate_lognormal_table(rng, 100))
    X = np.array([[value, value, NAN, NAN] for value in (-5.0, 0.0, 1e-90, 1e6, 1e90, NAN)])
    values, variances = imputer.impute_rows(X)
    draws = imputer.sample_completions(X, rng.normal(size=(50, *X.shape)))
    for result in (values, variances, draws):
        assert np.isfinite(result[..., 2:]).all()
        assert (result[..., 2:] >= 0).all()


def test_log_scaled_samples_match_the_imputed_moments(rng):
    imputer, row = create_imputer(generate_lognormal_table(rng, 200)), np.array([[NAN] * 3 + [1.0]])
    (mean,), (variance,) = imputer.impute_rows(row)
    draws = imputer.sample_completions(row, rng.normal(size=(40_000, 1, 4)))[:, 0]
    assert draws.min() > 0
    assert_allclose(draws.mean(axis=0), mean, rtol=0.02)
    assert_allclose(draws.var(axis=0), variance, rtol=0.1)


@pytest.mark.parametrize(
    "corrupt", [lambda x: x + 40, lambda x: x * 1000, lambda x: -1e60], ids=["add", "scale", "huge"]
)
def test_gross_outliers_do_not_bias_the_imputed_values(rng, corrupt):
    expected = 10 + generate_factor_table(rng, 300, 5, factor_count=1)
    clean = mask_at_random(expected, rng)
    X = np.where(mask_at_random(expected, rng, 0.03) == expected, clean, corrupt(clean))
    X[np.isnan(clean)] = NAN
    rmse, coverage = score_imputer(create_imputer(X), X, expected)
    assert rmse < 1.1 * score_imputer(create_imputer(clean), clean, expected)[0]
    assert 0.9 <= coverage <= 0.99


def test_outlier_is_named_and_returned_unchanged(rng):
    a = rng.normal(size=60)
    X = np.c_[a, 2 * a + 0.1 * rng.normal(size=60)]
    X[7, 1], X[8, 1] = 500, NAN
    result = impute_request(to_rows(X))
    assert result["X"][7][1] == 500
    assert result["X"][8][1] == pytest.approx(2 * a[8], abs=0.3)
    assert '"x2" at row index 7' in result["notes"][0]
    assert impute_request(to_rows(X), kernel="se")["notes"] == []


def test_extreme_values_that_other_columns_predict_are_not_outliers(rng):
    x, is_rare = rng.normal(size=300), np.arange(300) % 30 == 0
    trend = np.c_[x, 2 * x] + 0.1 * rng.normal(size=(300, 2))
    trend[0] = 25, 50
    cluster = np.c_[is_rare, x + 50 * is_rare]
    zero_inflated = np.c_[x, rng.exponential(size=300) * (rng.random(300) < 0.15)]
    for X in (trend, cluster, zero_inflated):
        assert not create_imputer(X).find_outliers(X).any()


def test_sentinels_are_imputed_over_http(rng, http):
    expected = 6 + generate_factor_table(rng, 200, 4, factor_count=1)
    is_sentinel = rng.random(expected.shape) < 0.05
    result = http.post(
        "/v1/impute", json={"X": np.where(is_sentinel, -9999, expected).tolist()}
    ).json()
    assert np.abs(result["X"] - expected).max() < 4
    assert_array_equal(np.array(result["variance"]) > 0, is_sentinel)
    assert any("9999" in note for note in result["notes"])
