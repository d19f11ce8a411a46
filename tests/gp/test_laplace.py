"""Laplace's approximation, against scikit-learn, dense formulas and finite differences."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.inference.blocks import partition_points, select_training_blocks
from gpserve.gp.inference.laplace import DiscreteData, LaplaceObjective
from gpserve.gp.kernels import Stationary
from gpserve.gp.likelihoods import load_likelihood
from gpserve.gp.means import MeanFunction
from gpserve.gp.parameters import KernelCandidate, ParameterSpace, ParameterSpec
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.laplace_fit import fit_classifier, fit_laplace

NAMES = ("bernoulli", "poisson", "negative_binomial")
NUMERIC = np.zeros(2, np.int64)
DISPERSION = 0.4
REFERENCE_KERNEL = ConstantKernel(2.0) * Matern([0.4, 0.7], nu=2.5)


def compute_field(X):
    return 2 * np.sin(4 * X[:, 0]) + X[:, 1]


def simulate_rows(name, row_count, replicate_count=0, seed=0, field=compute_field):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    X = np.vstack([X, X[rng.integers(row_count, size=replicate_count)]])
    return X, build_reference_distribution(name, field(X)).rvs(random_state=rng).astype(float)


def build_reference_distribution(name, f):
    if name == "bernoulli":
        return stats.bernoulli(special.expit(f))
    if name == "poisson":
        return stats.poisson(np.exp(f))
    return stats.nbinom(1 / DISPERSION, 1 / (1 + DISPERSION * np.exp(f)))


def fit_with_fixed_kernel(name, X, y, mean="zero", **settings):
    kernel = Stationary("matern52", np.arange(2), NUMERIC, 1.0, np.ones(2))
    specs = (
        ParameterSpec.from_value("variance", 2.0),
        ParameterSpec.from_value("lengthscale", np.array([0.4, 0.7])),
    )
    config = FitConfig(
        (KernelCandidate("matern52", kernel, specs),), NUMERIC, mean=mean, **settings
    )
    dispersion = ParameterSpec.from_value("dispersion", DISPERSION)
    return fit_laplace(X, y, load_likelihood(name, {}), config, dispersion=dispersion).result


@pytest.mark.parametrize("replicate_count", [0, 40])
def test_bernoulli_equals_scikit_learn(replicate_count):
    X, y = simulate_rows("bernoulli", 80, replicate_count)
    expected = GaussianProcessClassifier(REFERENCE_KERNEL, optimizer=None).fit(X, y)
    result = fit_with_fixed_kernel("bernoulli", X, y)
    queries = np.vstack([X, 1.5 * np.random.default_rng(1).random((20, 2))])
    np.testing.assert_allclose(
        result.posterior.predict_moments(queries),
        expected.latent_mean_and_variance(queries),
        atol=1e-6,
    )
    assert result.log_likelihood == pytest.approx(expected.log_marginal_likelihood(), abs=1e-6)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("mean", ["zero", "constant"])
def test_counts_equal_the_dense_reference(name, mean):
    X, y = simulate_rows(name, 50, 15)
    result = fit_with_fixed_kernel(name, X, y, mean)
    K, offset = REFERENCE_KERNEL(X), result.posterior.prior.mean.value
    dispersion = DISPERSION * (name == "negative_binomial")

    def compute_gradient(f):
        return (y - np.exp(f)) / (1 + dispersion * np.exp(f))

    f = optimize.root(lambda f: f - offset - K @ compute_gradient(f), np.log1p(y), tol=1e-13).x
    alpha = compute_gradient(f)
    W = np.exp(f) * (1 + dispersion * y) / (1 + dispersion * np.exp(f)) ** 2
    B = np.eye(len(y)) + W[:, None] * K
    expected = build_reference_distribution(name, f).logpmf(y).sum() - alpha @ (f - offset) / 2
    expected -= np.linalg.slogdet(B)[1] / 2
    moments = f, np.diag(K @ np.linalg.inv(B))
    np.testing.assert_allclose(result.posterior.predict_moments(X), moments, atol=1e-6)
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert abs(offset if mean == "zero" else alpha.sum()) < 1e-6


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("mean", "block_count"), [("zero", 1), ("constant", 1), ("linear", 1), ("constant", 3)]
)
def test_gradient_equals_finite_differences(name, mean, block_count):
    X, y = simulate_rows(name, 60, 20)
    likelihood = load_likelihood(name, {})
    parameters = {"dispersion": ParameterSpec("dispersion")} if name == NAMES[2] else {}
    space = ParameterSpace(
        KernelCandidate.from_family("matern52", np.ones(2), NUMERIC),
        parameters,
        MeanFunction.from_data(mean, X, likelihood.to_latent(y), NUMERIC),
        1.0,
    )
    data = DiscreteData.from_rows(X, y, find_unique_rows(X))
    objective = LaplaceObjective(data, block_count, likelihood, tolerance=1e-10)
    values = np.array([1.5, 0.3, 0.8, 0.5])[: space.free_count]
    gradient, information = objective(space, values).compute_derivatives()

    def compute_value(step):
        return objective(space, values * np.exp(step)).log_likelihood

    steps = 1e-4 * np.eye(len(values))
    expected = [(compute_value(step) - compute_value(-step)) / 2e-4 for step in steps]
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    assert np.linalg.eigvalsh(information).min() >= 0


def test_dispersion_is_recovered():
    X, y = simulate_rows("negative_binomial", 100, 1500)
    config = FitConfig((KernelCandidate.from_family("matern52", X.std(axis=0), NUMERIC),), NUMERIC)
    fitted = fit_laplace(X, y, load_likelihood("negative_binomial", {}), config)
    assert fitted.likelihood.dispersion == pytest.approx(DISPERSION, rel=0.2)


def test_classifier_finds_a_deterministic_region():
    X = np.random.default_rng(0).random((80, 2))
    posterior = fit_classifier(X, (X[:, 0] > 0.6).astype(float), NUMERIC)
    mean, variance, _ = posterior.predict_derivatives(
        np.array([[0.2, 0.5], [0.6, 0.5], [0.9, 0.5]])
    )
    probability = (
        load_likelihood("bernoulli", {}).predict_distribution(mean.value, variance.value, 0.0).mean
    )
    assert probability[0] < 0.15 and probability[2] > 0.85
    assert mean.gradient[0, 1] > 10 * abs(mean.gradient[1, 1])


@pytest.mark.parametrize("name", NAMES)
def test_blocks_and_neighbours_approximate_the_dense_posterior(name):
    X, y = simulate_rows(name, 1600, 100)
    queries = np.random.default_rng(1).random((40, 2))
    (expected, variance), (mean, _) = (
        fit_with_fixed_kernel(name, X, y, "constant", solver=solver).posterior.predict_moments(
            queries
        )
        for solver in ("exact", "vecchia")
    )
    assert np.mean((mean - expected) ** 2 / variance) < 0.3


@pytest.mark.parametrize(("point_count", "max_size"), [(1, 5), (100, 100), (1001, 128), (5000, 77)])
def test_partition_covers_every_point(point_count, max_size):
    blocks = partition_points(np.random.default_rng(0).random((point_count, 2)), max_size)
    assert len(np.unique(blocks)) == point_count > blocks.size - len(blocks)
    assert blocks.shape[1] <= max_size


def test_training_blocks_span_several_densities():
    points = np.random.default_rng(0).random((50_000, 2))
    extents = np.ptp(points[select_training_blocks(points)], axis=1).max(axis=1)
    assert extents.min() < 0.2 and extents.max() > 0.95
