"""The contract of every kernel with every solver. A new kernel is added to `reference_gp`."""

from functools import cache
from itertools import product
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.schemas.kernels import KernelType
from tests.gp.finite_differences import assert_input_derivatives
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.model.calls import (
    add_observations,
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    sample,
    train,
)

(X, Y), Z, NOISE = make_sine_data(60), make_sine_data(7, seed=1)[0], 0.02
SOLVERS = {
    "exact": {"solver": "exact"},
    "all neighbours": {"solver": "vecchia", "neighbours": 60},
    "few neighbours": {"solver": "vecchia", "neighbours": 12},
}
# No neighbour search is valid for these kernels alone.
CASES = [
    (k, s)
    for k, s in product(KERNELS, SOLVERS)
    if k not in ("linear", "additive", "curvature") or s == "exact"
]
all_cases = pytest.mark.parametrize(("kernel", "solver"), CASES)
dense_cases = pytest.mark.parametrize(("kernel", "solver"), [c for c in CASES if "few" not in c[1]])


@cache
def train_case(kernel, solver, mean="constant"):
    return train(X, Y, kernel=KERNELS[kernel], noise=NOISE, mean=mean, **SOLVERS[solver])


def test_every_kernel_type_is_tested():
    assert set(get_args(KernelType)) <= set(KERNELS)


@dense_cases
@pytest.mark.parametrize("mean", ["zero", "constant", "linear"])
def test_posterior_matches_the_dense_formula(kernel, solver, mean):
    model = train_case(kernel, solver, mean)
    oracle = ReferenceGP(X, Y, KERNELS[kernel], NOISE, mean)
    result = predict(model, Z, "mean", "latent_variance", "covariance")
    expected, joint = oracle.predict(Z)
    assert_allclose(result["mean"], expected, 0, 1e-8)
    assert_allclose(result["covariance"], joint, 0, 1e-8)
    assert_allclose(result["latent_variance"], joint.diagonal(), 0, 1e-8)
    summary = get_summary(model)
    assert_allclose(summary["log_marginal_likelihood"], oracle.log_likelihood, 0, 1e-8)
    coefficients = [summary["mean"]["value"], *summary["mean"].get("slopes", {}).values()]
    assert_allclose(coefficients, oracle.coefficients if oracle.basis_size else 0, 0, 1e-8)


@all_cases
def test_covariance_is_positive_semidefinite_and_matches_the_variances(kernel, solver):
    points = np.vstack([make_sine_data(40, seed=2)[0], X[:5], X[:5]])
    result = predict(train_case(kernel, solver), points, "covariance", "latent_variance")
    joint = result["covariance"]
    assert_allclose(joint, joint.T, 0, 1e-12)
    assert np.linalg.eigvalsh(joint).min() > -1e-10
    assert_allclose(joint.diagonal(), result["latent_variance"], 0, 1e-10)


@all_cases
def test_prediction_does_not_depend_on_its_batch(kernel, solver):
    model, outputs = train_case(kernel, solver), ("mean", "variance", "gradient")
    batched = predict(model, np.vstack([Z, make_sine_data(300, seed=2)[0]]), *outputs)
    for i, point in enumerate(Z[:3]):
        single = predict(model, point, *outputs)
        for name in outputs:
            assert_allclose(single[name][0], batched[name][i], 0, 1e-10)


@all_cases
def test_derivatives_match_finite_differences(kernel, solver):
    model = train_case(kernel, solver, "linear")
    assert_input_derivatives(model, Z, np.array([0.6, -1.1]), step=1e-5, rtol=1e-5, atol=1e-6)


@all_cases
def test_draws_have_the_posterior_moments(kernel, solver):
    model, points = train_case(kernel, solver), np.vstack([Z, Z[:2] + 0.02, [[1.5, 1.5]]])
    result = predict(model, points, "mean", "covariance")
    std = np.sqrt(result["covariance"].diagonal())
    draws = (sample(model, points, 20_000) - result["mean"]) / std
    assert_allclose(draws.mean(axis=0), 0, 0, 0.03)
    assert_allclose(np.cov(draws.T), result["covariance"] / np.outer(std, std), 0, 0.05)


@all_cases
def test_a_seed_determines_one_path_across_calls(kernel, solver):
    model = train_case(kernel, solver)
    expected = sample(model, Z, 3, seed=5, pathwise=True)
    assert_allclose(sample(model, Z[:3:-1], 2, seed=5, pathwise=True), expected[:2, :3:-1], 0, 1e-9)
    assert np.abs(sample(model, Z, 3, seed=6, pathwise=True) - expected).min() > 0


@pytest.mark.parametrize(
    ("kernel", "solver"), [*product(KERNELS, ["exact"]), ("matern52", "few neighbours")]
)
def test_paths_have_the_posterior_moments(kernel, solver):
    model = train_case(kernel, solver, "linear")
    points = np.vstack([Z[:4], [[1.5, 1.5], [1.6, 1.5]]])
    result = predict(model, points, "mean", "covariance")
    std = np.sqrt(result["covariance"].diagonal())
    draws = np.vstack([sample(model, points, 250, seed, pathwise=True) for seed in range(4)])
    draws = (draws - result["mean"]) / std
    assert_allclose(draws.mean(axis=0), 0, 0, 0.15)
    assert_allclose(np.cov(draws.T), result["covariance"] / np.outer(std, std), 0, 0.2)


@dense_cases
def test_appending_matches_retraining(kernel, solver):
    model = train(X[:50], Y[:50], kernel=KERNELS[kernel], noise=NOISE, **SOLVERS[solver])
    model = add_observations(add_observations(model, X[50:51], Y[50:51]), X[51:], Y[51:])
    expected = train_case(kernel, solver)
    for name in ("mean", "variance"):
        assert_allclose(predict(model, Z)[name], predict(expected, Z)[name], 0, 1e-8)
    for name in ("log_marginal_likelihood", "loo", "mean"):
        assert get_summary(model)[name] == pytest.approx(get_summary(expected)[name], abs=1e-8)


@all_cases
def test_the_record_and_the_reported_kernel_give_the_same_model(kernel, solver):
    model = train_case(kernel, solver)
    posted = train(X, Y, kernel=get_summary(model)["kernel"], noise=NOISE, **SOLVERS[solver])
    for other, name in product((reload_model(model), posted), ("mean", "variance")):
        assert_allclose(predict(other, Z)[name], predict(model, Z)[name], 0, 1e-10)
