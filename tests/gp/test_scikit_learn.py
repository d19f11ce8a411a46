"""With fixed hyperparameters, the predictions equal scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
)

from tests.gp.reference_gp import build_term
from tests.model.calls import get_summary, make_sine_data, predict, sample_prior, train

LENGTHSCALES = [0.5, 0.8]
PERIODIC = build_term("periodic", lengthscale=0.9, period=0.7)
LINEAR = {"type": "linear", "variance": 0.8}
# Each has its number of features: in several, scikit-learn's periodic kernel is another one.
PAIRS = {
    "se": (2, build_term("se"), 1.7 * RBF(LENGTHSCALES)),
    "shared lengthscale": (3, build_term("se", lengthscale=0.6), 1.7 * RBF(0.6)),
    "matern12": (2, build_term("matern12"), 1.7 * Matern(LENGTHSCALES, nu=0.5)),
    "matern32": (2, build_term("matern32"), 1.7 * Matern(LENGTHSCALES, nu=1.5)),
    "matern52": (2, build_term("matern52"), 1.7 * Matern(LENGTHSCALES, nu=2.5)),
    "rq": (2, build_term("rq", lengthscale=0.6, alpha=1.3), 1.7 * RationalQuadratic(0.6, 1.3)),
    "periodic": (1, PERIODIC, 1.7 * ExpSineSquared(0.9, 0.7)),
    "linear": (2, LINEAR, 0.8 * DotProduct(1e-30)),
    "sum": (
        2,
        {"type": "sum", "of": [build_term("matern32"), LINEAR]},
        1.7 * Matern(LENGTHSCALES, nu=1.5) + 0.8 * DotProduct(1e-30),
    ),
    "product": (
        1,
        {"type": "product", "of": [build_term("se", lengthscale=2.0, variance=0.5), PERIODIC]},
        0.5 * RBF(2.0) * 1.7 * ExpSineSquared(0.9, 0.7),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_posterior_and_likelihood_match_scikit_learn(name):
    features, kernel, sklearn_kernel = PAIRS[name]
    (X, y), Z = make_sine_data(150, features), 1.4 * make_sine_data(20, features, seed=1)[0] - 0.2
    model = train(X, y, kernel=kernel, noise=0.02, mean="zero")
    oracle = GaussianProcessRegressor(sklearn_kernel, alpha=0.02, optimizer=None).fit(X, y)
    mean, joint = oracle.predict(Z, return_cov=True)

    result = predict(model, Z, "mean", "variance", "latent_variance", "covariance")
    assert_allclose(result["mean"], mean, 0, 1e-8)
    assert_allclose(result["covariance"], joint, 0, 1e-8)
    assert_allclose(result["latent_variance"], joint.diagonal(), 0, 1e-8)
    assert_allclose(result["variance"], joint.diagonal() + 0.02, 0, 1e-8)
    actual = get_summary(model)["log_marginal_likelihood"]
    assert_allclose(actual, oracle.log_marginal_likelihood_value_, 0, 1e-8)


@pytest.mark.parametrize("name", PAIRS)
def test_prior_covariance_matches_scikit_learn(name):
    features, kernel, sklearn_kernel = PAIRS[name]
    X = make_sine_data(12, features)[0]
    actual = sample_prior(X, kernel=kernel, noise=0.3)["covariance"]
    assert_allclose(actual, sklearn_kernel(X) + 0.3 * np.eye(12), 0, 1e-12)


def build_mauna_loa_options(wrap):
    """Rasmussen and Williams, section 5.4.3. `wrap` wraps each value that may be learned."""

    def build_component(type, std, lengthscale, **extra):
        return build_term(type, variance=wrap(std**2), lengthscale=wrap(lengthscale), **extra)

    year = build_term("periodic", variance=1.0, lengthscale=wrap(1.44), period=1.0)
    parts = [
        build_component("se", 34.4, 41.8),
        {"type": "product", "of": [build_component("se", 3.27, 180.0), year]},
        build_component("rq", 0.446, 0.957, alpha=wrap(17.7)),
        build_component("se", 0.197, 0.138),
    ]
    return {"kernel": {"type": "sum", "of": parts}, "noise": wrap(0.0336), "mean": "zero"}


def test_mauna_loa_likelihood_matches_the_published_value(data_directory):
    x, y = np.loadtxt(data_directory / "co2_1959_1997.csv", delimiter=",", skiprows=1).T
    fixed, learned = (
        get_summary(train(x, y - y.mean(), **build_mauna_loa_options(given)))[
            "log_marginal_likelihood"
        ]
        for given in (float, lambda value: {"start": value})
    )
    assert fixed == pytest.approx(-83.214, abs=1e-3)
    assert learned >= fixed
