import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from gpserve.imputation.gaussian_em import Gaussian, fit_gaussian, fit_shrunk_gaussian
from gpserve.imputation.lack_of_fit import detect_structure
from gpserve.imputation.local_gaussian import fit_local_gaussian
from tests.imputation.helpers import (
    NAN,
    mask_at_random,
)


def test_gaussian_conditional_matches_the_dense_formula(rng):
    root = rng.normal(size=(5, 5))
    gaussian = Gaussian(rng.normal(size=5), root @ root.T + np.eye(5))
    Z = mask_at_random(rng.normal(size=(40, 5)), rng, 0.5)
    for z, mean, variance in zip(Z, *gaussian.predict_missing(Z), strict=True):
        m, C = np.isnan(z), gaussian.covariance
        coefficients = C[m][:, ~m] @ np.linalg.inv(C[~m][:, ~m])
        assert_allclose(mean[m], gaussian.mean[m] + coefficients @ (z - gaussian.mean)[~m])
        assert_allclose(variance[m], np.diag(C[m][:, m] - coefficients @ C[~m][:, m]))


def test_em_is_unbiased_for_values_missing_at_random(rng):
    covariance = np.array([[1.0, 0.8], [0.8, 1.0]])
    Z = rng.multivariate_normal([0, 0], covariance, 5000)
    Z[Z[:, 0] > 0.3, 1] = NAN
    gaussian = fit_gaussian(Z)
    assert_allclose(gaussian.mean, 0, atol=0.06)
    assert_allclose(gaussian.covariance, covariance, atol=0.06)


def test_shrinkage_removes_chance_correlations_and_keeps_an_exact_relation(rng):
    Z = rng.normal(size=(100, 12))
    Z[:, 1] = Z[:, 0]
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    expected = np.eye(12)
    expected[:2, :2] = 1
    plain, shrunk = fit_gaussian(Z).covariance, fit_shrunk_gaussian(Z).covariance
    assert np.linalg.norm(shrunk - expected) < 0.7 * np.linalg.norm(plain - expected)
    assert shrunk[0, 1] > 0.98


@pytest.mark.parametrize("column_count", [2, 3, 9])
def test_local_gaussian_matches_the_dense_formula(rng, column_count):
    Z = mask_at_random(rng.normal(size=(61, column_count)), rng, 0.3)
    gaussian, labels = fit_gaussian(Z), rng.integers(3, size=len(Z))
    local = fit_local_gaussian(gaussian, Z, labels)
    prediction = local.predict_rows(Z, np.arange(len(Z)), 3)
    for i, z in enumerate(Z):
        o, m = ~np.isnan(z), np.isnan(z)
        stds = np.sqrt(local.variances[:, o] + np.square([[[0.03]], [[0.15]], [[0.4]], [[0.9]]]))
        densities = np.exp(norm.logpdf(z[o], local.means[:, o], stds).sum(axis=2))
        densities[:, i] = 0
        narrow, wide = densities[:3] / densities[:3].max(), densities[3] / densities[3].max()
        weights = (np.stack([narrow.sum(0), np.sqrt(narrow).sum(0), wide]) - 2e-3).clip(0)
        weights /= weights.sum(axis=1, keepdims=True)
        assert_allclose(
            prediction.label_frequencies[i], weights[:2].mean(0) @ np.eye(3)[labels], atol=1e-4
        )
        for k, w in enumerate(weights):
            mean = w @ local.means
            C = ((local.means - mean).T * w) @ (local.means - mean) + np.diag(w @ local.variances)
            C += 0.3 * (w @ w) * gaussian.covariance
            coefficients = C[m][:, o] @ np.linalg.inv(C[o][:, o])
            expected_mean = mean[m] + coefficients @ (z - mean)[o]
            expected_variance = np.diag(C[m][:, m] - coefficients @ C[o][:, m])
            assert_allclose(prediction.means[i, k, m], expected_mean, atol=5e-3)
            assert_allclose(prediction.variances[i, k, m], expected_variance, atol=5e-3)


@pytest.mark.parametrize(
    "signal",
    [lambda Z: np.sin(6 * Z[:, 3]), lambda Z: Z[:, 1] * Z[:, 7], lambda Z: np.abs(Z[:, 0])],
    ids=["periodic", "interaction", "even"],
)
def test_lack_of_fit_test_detects_one_term_among_many_columns(rng, signal):
    Z = rng.normal(size=(500, 30))
    assert detect_structure(Z, signal(Z) + rng.normal(size=500))


def test_lack_of_fit_test_has_about_its_nominal_false_positive_rate(rng):
    Z = rng.normal(size=(200, 10))
    assert np.mean([detect_structure(Z, rng.normal(size=200)) for _ in range(100)]) <= 0.1
