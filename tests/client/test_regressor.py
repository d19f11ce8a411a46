"""The regressor, with scikit-learn's as the oracle."""

import gc
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor as SklearnRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    PairwiseKernel,
    RationalQuadratic,
)
from sklearn.gaussian_process.kernels import ConstantKernel as Constant
from sklearn.gaussian_process.kernels import WhiteKernel as White
from sklearn.utils.estimator_checks import check_estimator

from gpserve import GaussianProcessRegressor
from gpserve.client import owned
from gpserve.client.owned import get_shared_client
from gpserve.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KERNELS = [
    (2, RBF(0.7)),
    (2, 2 * Matern([1, 2], nu=2.5) + White(0.1) + Constant(3)),
    (2, White(0.1, "fixed") + Matern(2, (2, 9), nu=0.5) * Constant(2, "fixed")),
    (2, 2 * RationalQuadratic(0.8, 0.5) + White(0.1)),
    (2, 0.5 * DotProduct(2) + Matern(nu=np.inf) + White(0.1)),
    (2, DotProduct(0, "fixed") * DotProduct(1) + White()),
    (1, 2 * RBF(9) * ExpSineSquared(1, 2.1) + White(0.1)),
]


def generate_data(feature_count, target_shape=()):
    rng = np.random.default_rng(0)
    X = rng.random((50, feature_count)) * [4, 9][:feature_count]
    signal = 3 + np.sin(3 * X[:, 0]) + 0.2 * X[:, -1]
    y = (signal + 0.1 * rng.standard_normal((*target_shape, 50))).T
    return X, y, rng.random((4, feature_count)) * 4


def test_passes_sklearn_estimator_checks():
    results = check_estimator(GaussianProcessRegressor(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(("feature_count", "kernel"), KERNELS)
@pytest.mark.parametrize(
    ("target_shape", "parameters"),
    [
        ((), {"alpha": np.linspace(0.01, 0.2, 50)}),
        ((1,), {"alpha": 0.01, "normalize_y": True}),
        ((2,), {"alpha": 0.01, "normalize_y": True}),
    ],
)
def test_fixed_kernel_matches_sklearn(feature_count, kernel, target_shape, parameters):
    X, y, points = generate_data(feature_count, target_shape)
    regressor, reference = (
        regressor_class(kernel, optimizer=None, **parameters).fit(X, y)
        for regressor_class in (GaussianProcessRegressor, SklearnRegressor)
    )
    assert regressor.log_marginal_likelihood() == pytest.approx(reference.log_marginal_likelihood())
    for flags in ({"return_std": True}, {"return_cov": True}):
        pairs = zip(
            regressor.predict(points, **flags), reference.predict(points, **flags), strict=True
        )
        for actual, expected in pairs:
            assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, strict=True)
    assert regressor.sample_y(points, 3).shape == reference.sample_y(points, 3).shape


@pytest.mark.parametrize(("feature_count", "kernel"), KERNELS)
def test_optimised_kernel_reaches_sklearn_likelihood(feature_count, kernel):
    X, y, points = generate_data(feature_count)
    regressor, reference = (
        regressor_class(kernel, alpha=0.01).fit(X, y)
        for regressor_class in (GaussianProcessRegressor, SklearnRegressor)
    )
    assert (
        regressor.log_marginal_likelihood_value_ > reference.log_marginal_likelihood_value_ - 0.05
    )
    low, high = kernel.bounds.T
    assert np.all(
        (low - 1e-9 <= regressor.kernel_.theta) & (regressor.kernel_.theta <= high + 1e-9)
    )
    reference_at_optimum = SklearnRegressor(regressor.kernel_, alpha=0.01, optimizer=None).fit(X, y)
    assert_allclose(
        regressor.predict(points, True), reference_at_optimum.predict(points, True), rtol=1e-4
    )


def test_restarts_escape_local_optimum():
    X, y, _ = generate_data(1)
    y = y / 10 + np.sin(25 * X[:, 0])
    kernel = Constant() * ExpSineSquared(periodicity=9.0) + White()
    single_start, restarted = (
        GaussianProcessRegressor(kernel, n_restarts_optimizer=n).fit(X, y) for n in (0, 2)
    )
    assert (
        restarted.log_marginal_likelihood_value_ > single_start.log_marginal_likelihood_value_ + 20
    )


@pytest.mark.parametrize("kernel", [None, "matern32", 2 * RBF() + White(0.1)])
def test_samples_have_predicted_moments(kernel):
    X, y, points = generate_data(1)
    fitted = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)
    mean, covariance = fitted.predict(points, return_cov=True)
    draws = fitted.sample_y(points, 5000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.01)
    assert_allclose(np.cov(draws), covariance, atol=0.1 * covariance.max())
    assert_allclose(np.sqrt(covariance.diagonal()), 0.1, rtol=0.5)
    assert_array_equal(fitted.sample_y(points, 5000), draws)


def test_unfitted_regressor_samples_from_prior():
    points = [[0.0], [1.0]]
    assert_array_equal(
        GaussianProcessRegressor(RBF()).sample_y(points, 2),
        SklearnRegressor(RBF()).sample_y(points, 2),
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": PairwiseKernel()}, "cannot be translated"),
        ({"kernel": RBF() ** 2}, "cannot be translated"),
        ({"kernel": RBF() * White()}, "one WhiteKernel as a top-level summand"),
        ({"kernel": White()}, "only noise"),
        ({"kernel": Matern(nu=1)}, "nu=1"),
        ({"kernel": ExpSineSquared()}, "only on one feature"),
        ({"kernel": RBF([1, 2, 3])}, "3 values"),
        ({"kernel": RBF() + White(), "alpha": np.ones(50)}, "alpha for each row"),
        ({"options": {"solvr": "exact"}}, 'Did you mean "solver"'),
        ({"kernel": "se", "options": {"kernel": "rq"}}, "both set"),
        ({"alpha": 0.1, "options": {"noise": 0.2}}, "override alpha"),
        ({"kernel": RBF() + White(), "options": {"noise": 0.2}}, "WhiteKernel"),
        ({"kernel": "se", "optimizer": minimize}, "callable optimizer"),
    ],
)
def test_unsupported_parameters_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        GaussianProcessRegressor(**parameters).fit(*generate_data(2)[:2])


def test_pickle_loads_after_model_is_garbage_collected():
    X, y, points = generate_data(2)
    fitted = GaussianProcessRegressor("se").fit(X, y)
    names = {fitted.model_.name, fitted.fit(X, -y).model_.name}
    expected, pickled = fitted.predict(points, True), pickle.dumps(fitted)
    del fitted
    gc.collect()
    assert names.isdisjoint(entry.name for entry in get_shared_client().models())
    assert_allclose(pickle.loads(pickled).predict(points, True), expected)


def test_accepts_every_sklearn_parameter():
    expected = inspect.signature(SklearnRegressor).parameters
    actual = inspect.signature(GaussianProcessRegressor).parameters
    for name, parameter in expected.items():
        assert (actual[name].kind, actual[name].default) == (parameter.kind, parameter.default)
    regressor = GaussianProcessRegressor(RBF(), alpha=0.01, n_restarts_optimizer=1, n_jobs=2)
    assert regressor.fit(*generate_data(1)[:2]).get_params()["n_jobs"] == 2


def test_callable_optimizer_is_used():
    def search_grid(objective, initial_theta, bounds):
        candidates = np.log([[0.3], [0.9], [2.7]])
        losses = [objective(theta, eval_gradient=False) for theta in candidates]
        return candidates[np.argmin(losses)], min(losses)

    X, y, points = generate_data(1)
    regressor, reference = (
        regressor_class(RBF(), alpha=0.01, optimizer=search_grid, normalize_y=True).fit(X, y)
        for regressor_class in (GaussianProcessRegressor, SklearnRegressor)
    )
    assert regressor.kernel_.length_scale == pytest.approx(reference.kernel_.length_scale)
    assert_allclose(regressor.predict(points, True), reference.predict(points, True), rtol=1e-6)


def test_default_service_limit_does_not_apply():
    X = np.random.default_rng(0).random((8, Settings().max_features + 1))
    regressor, reference = (
        regressor_class(RBF(20.0), alpha=0.01, optimizer=None).fit(X, X[:, 0])
        for regressor_class in (GaussianProcessRegressor, SklearnRegressor)
    )
    assert_allclose(regressor.predict(X / 2), reference.predict(X / 2), rtol=1e-6)


def test_limits_in_environment_do_not_apply(monkeypatch):
    monkeypatch.setattr(owned, "_services", {})
    for name in ("MAX_ROWS", "MAX_BODY_BYTES", "MAX_COVARIANCE_POINTS", "MEMORY_BYTES"):
        monkeypatch.setenv(f"GPSERVE_{name}", "2")
    X, y, points = generate_data(1)
    with get_shared_client():
        assert GaussianProcessRegressor("se").fit(X, y).sample_y(points, 3).shape == (4, 3)


def generate_uncleaned_data():
    """A sorted lognormal target with an outlier, a row counter, and a column with -9999 codes."""
    rng = np.random.default_rng(0)
    signal = np.sort(rng.random(60))
    coded = np.where(np.arange(60) % 12, rng.random(60), -9999)
    y = np.exp(4 * signal + 0.1 * rng.standard_normal(60))
    y[30] += 100
    return np.c_[signal, np.arange(1.0, 61), coded, 10 ** rng.uniform(0, 6, 60)], y


@pytest.mark.parametrize("kernel", [None, "auto"])
def test_default_kernel_is_stationary_on_unmodified_data(kernel):
    X, y = generate_uncleaned_data()
    regressor = GaussianProcessRegressor(kernel).fit(X, y)
    assert_array_equal(np.column_stack(list(regressor.model_.data().X.values())), X)
    assert regressor.summary_.targets[0].transform == "none"
    expected = get_shared_client().train(X, y, kernel="stationary").predict(X).mean
    assert_allclose(regressor.predict(X), expected)


def test_options_enable_automatic_choices():
    regressor = GaussianProcessRegressor(options={"kernel": "auto"}).fit(*generate_uncleaned_data())
    assert sum(column.missing for column in regressor.summary_.columns) == 5
