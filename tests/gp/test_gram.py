"""Specialised Gram matrices, float32 and stochastic traces, against dense float64 formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpserve.gp.arrays import to_points
from gpserve.gp.dataset import Dataset
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.kernels import Linear, Stationary, Sum
from gpserve.gp.kernels.additive import Additive
from gpserve.gp.kernels.families import FAMILIES
from gpserve.gp.kernels.separable import MATERNS, Separable
from gpserve.gp.kernels.tiles import Gram
from gpserve.gp.means import MeanFunction
from gpserve.gp.parameters import KernelCandidate, ParameterSpace, ParameterSpec
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.exact_marginal_likelihood import ExactMarginalLikelihood
from gpserve.gp.training.noise_smoother import NoiseSmoother

COLUMNS, CATEGORY_COUNTS, NUMBERS = np.arange(3), np.array([0, 0, 5]), np.zeros(3, np.int64)


def build_kernels(lengthscale):
    features, variances = (COLUMNS, CATEGORY_COUNTS), np.array([0.5, 2.0, 0.1])
    kernels = [
        Stationary(name, *features, 1.5, lengthscale, 0.8 if family.alpha_gradient else None)
        for name, family in FAMILIES.items()
    ]
    kernels += [Additive(name, *features, variances, lengthscale) for name in MATERNS]
    kernels += [Linear(COLUMNS[:1], 0.7, variances[:1], np.array([0.4]))]
    return [
        *kernels,
        Sum((kernels[1], kernels[-2], Separable("matern32", *features, 1, variances))),
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
# The short ones pass the limits of the factorised exponential and of scaling before subtracting.
@pytest.mark.parametrize("lengthscale", [0.7, 0.02, 0.003, 1e-6, 1e20])
@pytest.mark.parametrize("row_count", [1, 33, 150])
def test_values_and_contractions_match_the_dense_gradients(
    dtype, tolerance, lengthscale, row_count
):
    rng = np.random.default_rng(row_count)
    X = np.column_stack(
        [rng.uniform([0, 1e9], [1, 1e9 + 1], (row_count, 2)), rng.integers(0, 5, row_count)]
    )
    X[-1, :2] = X[0, :2]
    W, alpha = rng.standard_normal((row_count, row_count)), rng.standard_normal(row_count)
    W, points = W + W.T, to_points(X)
    lower = np.where(np.tri(row_count) > 0, W, np.nan).astype(dtype)
    for kernel in build_kernels(lengthscale * np.array([1.0, 2.0, 3.0])):
        gradients = np.empty((len(kernel.parameters), 1, row_count, row_count))
        expected = 0.25 * kernel.compute_parameter_gradients(points, points, gradients)[0]
        gradients = 0.25 * gradients[:, 0]
        gram, values = Gram(kernel, points, 0.25, dtype), np.full_like(lower, 7.0)
        gram.write_values(values)
        traces, products = gram.contract_gradients(lower, alpha)
        assert_allclose(0.25 * kernel.evaluate_matrix(points, points)[0], expected, 0, 1e-13)
        assert_allclose(np.tril(values), np.tril(expected), 0, tolerance)
        assert_allclose(traces, np.sum(gradients * W, axis=(1, 2)), 0, tolerance * row_count)
        assert_allclose(products, gradients @ alpha, 0, tolerance * 10)


def build_problem(mean="zero", noise=0.02, unit=1.0):
    rng = np.random.default_rng(0)
    X = rng.random((500, 3))
    kernel = Stationary("matern52", COLUMNS, NUMBERS, unit**2, np.array([0.3, 0.5, 1.0]))
    K = kernel.evaluate_matrix(to_points(X), to_points(X))[0] / unit**2 + noise * np.eye(500)
    y = np.linalg.cholesky(K) @ rng.standard_normal(500)
    prior = GPPrior(kernel, MeanFunction.from_data(mean, X, y * unit, NUMBERS), noise * unit**2)
    expected = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(K)))
    marginal_likelihood = ExactMarginalLikelihood(Dataset.from_rows(X, y * unit).aggregated)
    return marginal_likelihood, prior, expected.logpdf(y) - 500 * np.log(unit)


@pytest.mark.parametrize("noise", [1.0, 1e-2, 1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_the_log_likelihood_is_within_the_tolerance_at_any_noise_and_unit(noise, unit):
    marginal_likelihood, prior, expected = build_problem(noise=noise, unit=unit)
    terms = marginal_likelihood(prior, tolerance=0.1)
    assert terms.compute_log_likelihood() == pytest.approx(expected, abs=0.1)


def test_rounding_is_not_mistaken_for_noise_on_many_smooth_rows():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 3))
    y = np.sin(2 * X).sum(axis=1) + rng.normal(0, 0.01, len(X))
    kernel = Stationary("se", COLUMNS, NUMBERS, 1.0, np.ones(3))
    prior = GPPrior(kernel, MeanFunction.from_data("zero", X, y, NUMBERS), 1e-4)
    marginal_likelihood = ExactMarginalLikelihood(Dataset.from_rows(X, y).aggregated)
    exact, rounded = (
        marginal_likelihood(prior, each).compute_log_likelihood() for each in (0, 0.2)
    )
    assert rounded == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("mean", ["zero", "constant", "linear"])
@pytest.mark.parametrize("noise", [1e-2, 1e-6])
def test_optimum_with_stochastic_traces_is_near_the_exact_one(mean, noise):
    marginal_likelihood, prior, _ = build_problem(mean, noise)
    exact, estimated = (
        marginal_likelihood(prior, tolerance).compute_derivatives() for tolerance in (0.0, 0.1)
    )
    error = (
        estimated.log_determinant
        + estimated.quadratic_form
        - (exact.log_determinant + exact.quadratic_form)
    )[:-1] / 2
    loss = error @ np.linalg.solve(exact.information[:-1, :-1], error) / 2
    assert 1e-6 < loss < 0.3
    assert_allclose(estimated.information, exact.information, 1e-2, 1e-2)


def test_a_starting_value_gets_the_exact_gradient():
    marginal_likelihood, prior, expected = build_problem()
    lengthscale = ParameterSpec("lengthscale", np.ones(3), initial=prior.kernel.lengthscale)
    specs = ParameterSpec.from_value("variance", 1.0), lengthscale
    candidate = KernelCandidate("matern52", prior.kernel, specs)
    space = ParameterSpace(candidate, {"noise": ParameterSpec("noise")}, prior.mean, 1.0)
    objective = ConjugateObjective(marginal_likelihood)
    values, step = np.append(prior.kernel.parameters, 0.02), np.exp(1e-5 * np.eye(5)[1])
    result = objective(space, values)
    gradient = result.compute_derivatives()[0]
    above, below = (
        objective(space, point).log_likelihood for point in (values * step, values / step)
    )
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert gradient[1] == pytest.approx((above - below) / 2e-5, rel=1e-5)


def test_the_noise_smoother_matches_refitting_without_each_input():
    rng = np.random.default_rng(0)
    X, noise_scale = rng.random((30, 3)), rng.uniform(0.5, 2, 30)
    data = Dataset.from_rows(X, rng.standard_normal(30), noise_scale).aggregated
    kernel = Stationary("matern52", COLUMNS, NUMBERS, 2.0, np.full(3, 0.4))
    prior = GPPrior(kernel, MeanFunction.from_data("constant", X, data.y, NUMBERS), 1.0)
    # A large constant variance stands for a constant with no penalty.
    K = kernel.evaluate_matrix(data.points, data.points)[0] + 1e6

    def predict_log_noise(index, rows):
        covariance = K[np.ix_(rows, rows)] + np.diag(data.noise_scale[rows])
        return K[index, rows] @ np.linalg.solve(covariance, data.y[rows])

    smoother, rows = NoiseSmoother.from_prior(prior, data), np.arange(30)
    fitted = np.exp([predict_log_noise(i, rows) for i in rows])
    left_out = np.exp([predict_log_noise(i, np.delete(rows, i)) for i in rows])
    assert_allclose(smoother.surface(data.X), fitted, 1e-5)
    assert_allclose(smoother.fitted_noise, fitted, 1e-5)
    assert_allclose(smoother.loo_noise, left_out, 1e-5)
