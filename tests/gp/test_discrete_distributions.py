"""The predictive distributions of classes and counts, against brute-force integration."""

import numpy as np
import pytest
from scipy import special, stats

from gpserve.gp.likelihoods import load_likelihood

GRID = np.linspace(-9, 9, 6001)
GRID_WEIGHTS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()
COUNT_CASES = [
    # The dispersion, the limit of the link, and the mean and the variance of f.
    (0.0, None, -3.0, 0.5),
    (0.0, None, 1.0, 0.0),
    (0.0, None, 1.0, 0.3),
    (0.0, None, 4.0, 0.3),
    (0.0, None, 0.0, 2.0),
    (0.0, 20.0, 3.0, 1.0),
    (0.01, None, 4.0, 0.2),
    (0.5, None, 2.0, 0.1),
    (0.5, None, 1.0, 1.2),
    (4.0, None, 0.0, 0.5),
    (0.5, 20.0, 4.0, 1.0),
]


def build_count_case(dispersion, limit, mean, variance, point_count):
    """The distribution at `point_count` equal points, and SciPy's at each node of `GRID`."""
    name = "negative_binomial" if dispersion else "poisson"
    likelihood = load_likelihood(name, {"dispersion": dispersion, "transform_limit": limit})
    rate = np.exp(f := mean + variance**0.5 * GRID)
    if limit:
        rate = np.where(rate > limit, limit * (1 + f - np.log(limit)), rate)
    reference = (
        stats.nbinom(1 / dispersion, 1 / (1 + dispersion * rate))
        if dispersion
        else stats.poisson(rate)
    )
    ones = np.ones(point_count)
    return likelihood.predict_distribution(mean * ones, variance * ones, 0.0), reference


@pytest.mark.parametrize("case", COUNT_CASES)
def test_count_distribution_equals_the_mixture(case):
    y = np.array([0.0, 1, 3, 10, 60])
    distribution, reference = build_count_case(*case, len(y))
    mean = reference.mean() @ GRID_WEIGHTS
    variance = (reference.var() + (reference.mean() - mean) ** 2) @ GRID_WEIGHTS
    np.testing.assert_allclose(distribution.mean, mean, rtol=1e-5)
    np.testing.assert_allclose(distribution.variance, variance, rtol=1e-5)
    survival = reference.sf(y[:, None]) @ GRID_WEIGHTS
    np.testing.assert_allclose(distribution.compute_exceedance(y + 0.5), survival, atol=1e-3)
    assert (distribution.compute_exceedance(-0.5) == 1).all()
    expected_nll = -special.logsumexp(reference.logpmf(y[:, None]), axis=1, b=GRID_WEIGHTS)
    is_on_grid = expected_nll < 30
    np.testing.assert_allclose(
        distribution.compute_nll(y)[is_on_grid],
        expected_nll[is_on_grid],
        atol=1e-2 if case[1] else 1e-5,
    )
    for level in (0.025, 0.5, 0.9, 0.999):
        quantile = distribution.compute_quantile(special.ndtri(level))[0]
        below, inclusive = reference.cdf([[quantile - 1], [quantile]]) @ GRID_WEIGHTS
        assert quantile == int(quantile) and below - 1e-4 < level <= inclusive + 1e-4


@pytest.mark.parametrize("case", [COUNT_CASES[k] for k in (0, 2, 3, 7)])
def test_count_crps_equals_its_sum(case):
    y, counts = np.array([0.0, 2, 50, 900]), np.arange(1000)[:, None]
    distribution, reference = build_count_case(*case, len(y))
    thinned = reference.dist(*(np.broadcast_to(a, GRID.shape)[::20] for a in reference.args))
    cdf = thinned.cdf(counts) @ GRID_WEIGHTS[::20] / GRID_WEIGHTS[::20].sum()
    expected = np.sum((cdf[:, None] - (counts >= y)) ** 2, axis=0)
    np.testing.assert_allclose(distribution.compute_crps(y), expected, rtol=5e-3)


def test_counts_in_the_millions_are_lognormal():
    distribution = load_likelihood("poisson", {}).predict_distribution(
        np.array([16.0]), np.array([0.04]), 0.0
    )
    expected, y = stats.lognorm(0.2, scale=np.exp(16)), np.array([1e7])
    np.testing.assert_allclose(
        np.ravel(distribution.compute_interval(0.95)), expected.interval(0.95), rtol=1e-5
    )
    np.testing.assert_allclose(distribution.compute_nll(y), -expected.logpdf(y), rtol=1e-6)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_extreme_latent_moments_give_finite_results(name):
    mean, variance = (np.ravel(grid) for grid in np.meshgrid([-800.0, 0, 800], [0.0, 1, 1e5]))
    distribution, y = (
        load_likelihood(name, {}).predict_distribution(mean, variance, 0.0),
        np.full(9, 3.0),
    )
    lower, upper = distribution.compute_interval(0.95)
    results = [distribution.mean, distribution.variance, lower, upper, distribution.compute_nll(y)]
    assert np.isfinite(results).all() and (lower <= upper).all()


@pytest.mark.parametrize("variance", [0.0, 1e-6, 0.5, 1.9, 2.1, 30.0, 1000.0])
def test_class_distribution_equals_the_mixture(variance):
    mean = np.array([-12.0, -2, 0, 0.5, 9])
    distribution = load_likelihood("bernoulli", {}).predict_distribution(
        mean, np.full(5, variance), 0.0
    )
    probabilities = special.expit(mean[:, None] + variance**0.5 * GRID)
    expected = probabilities @ GRID_WEIGHTS
    np.testing.assert_allclose(distribution.mean, expected, atol=5e-9)
    expected_variance = (probabilities - expected[:, None]) ** 2 @ GRID_WEIGHTS
    np.testing.assert_allclose(distribution.latent_variance, expected_variance, atol=1e-7)
    np.testing.assert_allclose(
        distribution.compute_nll(np.zeros(5)), -np.log1p(-expected), rtol=1e-3, atol=1e-8
    )
    np.testing.assert_array_equal(distribution.compute_exceedance(0.5), distribution.mean)
