"""The GP is that of the transformed target, and the results are in the user's units."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from gpserve.errors import InvalidInput
from gpserve.model.queries import compute_hessian_product
from tests.gp.reference_gp import ReferenceGP, build_term
from tests.model.calls import make_sine_data, predict, sample, score, to_table, train

KERNEL, NOISE = build_term("se", variance=0.3), 0.04
X, SINE = make_sine_data(25)
# Positive, and for some rows so close to 0 that the lower bound matters.
Y = np.exp(2 * SINE - 2)
Z = np.vstack([make_sine_data(5, seed=1)[0], [[1.0, 1.0], [1.5, 1.2], [1.6, 1.3]]])
PAIRS = {
    "none": (lambda y: y, lambda z: z),
    "log": (np.log, np.exp),
    "log1p": (np.log1p, lambda z: np.expm1(np.maximum(z, 0))),
    "sqrt": (np.sqrt, lambda z: np.maximum(z, 0) ** 2),
    "cbrt": (np.cbrt, lambda z: np.maximum(z, 0) ** 3),
    "nonnegative": (lambda y: y, lambda z: np.maximum(z, 0)),
}
pytestmark = pytest.mark.parametrize("name", PAIRS)


@cache
def fit_with_reference(name):
    """The model, and the oracle's mean and covariance of the transformed function at Z."""
    model = train(X, Y, kernel=KERNEL, noise=NOISE, transform=name)
    return model, *ReferenceGP(X, PAIRS[name][0](Y), KERNEL, NOISE).predict(Z)


def compute_moments(name, mean, variance):
    """By quadrature."""
    scores = np.linspace(-10, 10, 40_001)
    values, weights = PAIRS[name][1](mean + np.outer(scores, variance**0.5)), stats.norm.pdf(scores)
    first = np.average(values, 0, weights)
    return first, np.average((values - first) ** 2, 0, weights)


def compute_expectation(name, f):
    """E[y | f], by quadrature over the noise, interpolated from a fine grid of f."""
    grid = np.linspace(f.min(), f.max(), 4001)
    scores = np.linspace(-8, 8, 4001)
    values = PAIRS[name][1](grid + NOISE**0.5 * scores[:, None])
    return np.interp(f, grid, np.average(values, 0, stats.norm.pdf(scores)))


def test_moments_match_quadrature(name):
    model, mean, joint = fit_with_reference(name)
    result = predict(model, Z)
    first, second = compute_moments(name, mean, joint.diagonal() + NOISE)
    assert_allclose(result["mean"], first, 1e-6, 1e-8)
    assert_allclose(predict(model, Z, "mean")["mean"], first, 1e-6, 1e-8)
    assert_allclose(result["variance"], second, 1e-6, 1e-8)
    scores = np.linspace(-9, 9, 2001)
    expectations = compute_expectation(name, mean + np.outer(scores, joint.diagonal() ** 0.5))
    latent = np.average((expectations - first) ** 2, 0, stats.norm.pdf(scores))
    assert_allclose(result["latent_variance"], latent, 1e-3, 1e-8)


def test_quantiles_and_intervals_are_back_transformed(name):
    model, mean, joint = fit_with_reference(name)
    levels = np.array([0.001, 0.1, 0.5, 0.9])
    normal = stats.norm(mean, np.sqrt(joint.diagonal() + NOISE))
    expected = PAIRS[name][1](normal.ppf(levels[:, None]))
    result = predict(model, Z, "lower", "median", "upper", level=0.8, quantiles=levels)
    assert_allclose(result["quantiles"], expected, 0, 1e-8)
    assert_allclose([result[key] for key in ("lower", "median", "upper")], expected[1:], 0, 1e-8)


def test_covariance_and_draws_are_those_of_the_expected_observation(name):
    model, mean, joint = fit_with_reference(name)
    f = np.random.default_rng(0).multivariate_normal(mean, joint, 200_000)
    mapped = compute_expectation(name, f)
    size = mapped.std(axis=0) + 1e-3
    draws = sample(model, Z, 300_000)
    assert_allclose(draws.mean(axis=0) / size, mapped.mean(axis=0) / size, 0, 0.03)
    assert_allclose(draws.mean(axis=0) / size, predict(model, Z)["mean"] / size, 0, 0.03)
    for actual in (predict(model, Z, "covariance")["covariance"], np.cov(draws.T)):
        assert_allclose(actual / np.outer(size, size), np.cov((mapped / size).T), 0, 0.07)
    assert name == "none" or sample(model, Z, 1000, noise=True).min() >= 0


def test_derivatives_match_finite_differences(name):
    model, direction = fit_with_reference(name)[0], np.array([0.6, -1.1])
    products = compute_hessian_product(model, to_table(Z), direction)
    outputs = ("mean", "variance", "gradient", "variance_gradient")
    forward, centre, backward = (
        predict(model, Z + h * direction, *outputs) for h in (1e-5, 0, -1e-5)
    )
    differences = {output: (forward[output] - backward[output]) / 2e-5 for output in outputs}
    for value, gradient in zip(outputs[:2], outputs[2:], strict=True):
        assert_allclose(centre[gradient] @ direction, differences[value], 1e-5, 1e-7)
        assert_allclose(products[value][:, 0], differences[gradient], 1e-4, 1e-6)


def test_scores_follow_their_definitions(name):
    (model, mean, joint), (forward, _) = fit_with_reference(name), PAIRS[name]
    y = np.array([0.3, 0.05, 6.0, 0.7, 1.1, 0.02, 0.5, 0.2])
    variance = joint.diagonal() + NOISE

    def compute_cdf(values):
        return stats.norm.cdf(forward(values), mean, variance**0.5)

    grid = np.linspace(-5 if name == "none" else 1e-9, 30, 70_001)[:, None]
    errors = y - compute_moments(name, mean, variance)[0]
    expected = {
        "rmse": np.mean(errors**2) ** 0.5,
        "mae": np.abs(errors).mean(),
        "r2": 1 - np.mean(errors**2) / y.var(),
        "nll": -np.mean(
            stats.norm.logpdf(forward(y), mean, variance**0.5)
            + np.log((forward(y + 1e-7) - forward(y)) / 1e-7)
        ),
        "crps": integrate.trapezoid((compute_cdf(grid) - (grid >= y)) ** 2, grid, axis=0).mean(),
        "coverage": np.mean(np.abs(compute_cdf(y) - 0.5) < 0.4),
    }
    actual = score(model, Z, y, level=0.8)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("threshold", [-1.0, 0.0, 0.3, 4.0])
def test_exceedance_is_the_fraction_of_draws_above_the_threshold(name, threshold):
    model = fit_with_reference(name)[0]
    expected = np.mean(sample(model, Z, 40_000, noise=True) > threshold, axis=0)
    assert_allclose(predict(model, Z, threshold=threshold)["exceedance"], expected, 0, 0.01)


def test_a_target_outside_the_range_is_rejected_by_row(name):
    y = np.where(np.arange(25) == 7, -2.0, Y)
    if name == "none":
        assert predict(train(X, y, noise=0), X[7])["mean"] == pytest.approx([-2.0], abs=1e-4)
        return
    with pytest.raises(InvalidInput, match=f'"y" is -2 in row 7, but transform "{name}"'):
        train(X, y, transform=name)
