"""Kernels on a sphere, against dense formulas on positions that the test computes itself."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.gp.arrays import to_points
from gpserve.preprocessing.features import Feature
from gpserve.schemas.training import FitOptions
from gpserve.specification.kernels import KernelBuilder
from tests.gp.finite_differences import assert_input_derivatives, differentiate_in_logs
from tests.gp.reference_gp import CORRELATIONS
from tests.model.calls import get_summary, predict, reload_model, sample, train

NOISE = 0.02
BASE = {"type": "matern52", "lengthscale": [70.0, 40.0, 0.8], "variance": 1.7}
KERNELS = {
    "stationary": BASE,
    "rq": BASE | {"type": "rq", "alpha": 1.3},
    "separable": BASE | {"separable": True},
    "additive": BASE | {"additive": True, "variance": [1.7, 0.4, 0.9]},
    "linear": BASE | {"type": "linear"},
    "longitude alone": BASE | {"separable": True, "features": ["x1"], "lengthscale": [70.0]},
}
KERNELS["sum"] = {"type": "sum", "of": [KERNELS["additive"], KERNELS["separable"]]}
CASES = [(name, "exact") for name in KERNELS] + [("stationary", "vecchia"), ("sum", "vecchia")]
all_cases = pytest.mark.parametrize(("name", "solver"), CASES)


def make_globe_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    latitude = np.degrees(np.arcsin(rng.uniform(-1, 1, row_count)))
    X = np.column_stack([rng.uniform(-180, 180, row_count), latitude, rng.random(row_count)])
    x, y, z = compute_unit_vectors(X).T
    return X, np.sin(2 * x) + y * z + z + X[:, 2] + rng.normal(0, 0.1, row_count)


def compute_unit_vectors(X):
    lon, lat = np.radians(X[:, :2]).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def compute_reference_covariance(kernel, A, B):
    if "of" in kernel:
        return sum(compute_reference_covariance(part, A, B) for part in kernel["of"])
    scale = np.resize(kernel["lengthscale"], 3)[[0, 0, 1, 2]]
    a, b = (np.c_[np.degrees(compute_unit_vectors(X)), X[:, 2]] / scale for X in (A, B))
    if kernel["type"] == "linear":
        return kernel["variance"] * a @ b.T
    squares = (a[:, None] - b) ** 2
    r = np.sqrt(np.dstack([squares[..., :2].sum(axis=-1), squares[..., 2:]]))
    r = r[..., : len(kernel["lengthscale"])]
    correlation = CORRELATIONS[kernel["type"]]
    if kernel.get("additive"):
        return correlation(r, None) @ kernel["variance"]
    if kernel.get("separable"):
        return kernel["variance"] * correlation(r, None).prod(axis=-1)
    return kernel["variance"] * correlation(np.linalg.norm(r, axis=-1), kernel.get("alpha"))


X, Y = make_globe_data(50)
Z = np.vstack([make_globe_data(4, seed=1)[0], [[180, 10, 0.5], [30, 89.9, 0.5], [400, -90, 0.2]]])


@cache
def train_case(name, solver, mean="zero"):
    options = {"noise": NOISE, "mean": mean, "solver": solver, "neighbours": 50}
    return train(X, Y, kernel=KERNELS[name], coordinates=["x1", "x2"], **options)


@all_cases
def test_posterior_matches_the_dense_formula(name, solver):
    model, kernel = train_case(name, solver), KERNELS[name]
    K, k = (compute_reference_covariance(kernel, X, other) for other in (X, Z))
    weights = np.linalg.solve(K + NOISE * np.eye(len(X)), k)
    expected = compute_reference_covariance(kernel, Z, Z) - k.T @ weights
    posted = train(X, Y, kernel=get_summary(model)["kernel"], noise=NOISE, mean="zero")
    for candidate in (model, reload_model(model), posted):
        result = predict(candidate, Z, "mean", "covariance", "latent_variance")
        assert_allclose(result["mean"], weights.T @ Y, 0, 1e-8)
        assert_allclose(result["covariance"], expected, 0, 1e-8)
        assert_allclose(result["latent_variance"], expected.diagonal(), 0, 1e-8)


@all_cases
def test_input_derivatives_match_finite_differences(name, solver):
    model, direction = train_case(name, solver, "linear"), np.array([6.0, -11.0, 0.3])
    assert_input_derivatives(model, Z, direction, step=1e-4, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("name", KERNELS)
def test_parameter_gradients_match_finite_differences(name):
    roles = {"x1": "longitude", "x2": "latitude", "x3": None}
    features = [Feature(key, "number", coordinate=role) for key, role in roles.items()]
    kernel = KernelBuilder(features).build_kernel(FitOptions(kernel=KERNELS[name]).kernel)
    A, B = to_points(X[:7]), to_points(X[3:12])
    gradients = np.empty((len(kernel.parameters), 1, 7, 9))
    value = kernel.compute_parameter_gradients(A, B, gradients)
    assert_allclose(value[0], compute_reference_covariance(KERNELS[name], X[:7], X[3:12]), 1e-12)
    expected = differentiate_in_logs(
        lambda values: kernel.with_parameters(values).evaluate_matrix(A, B), kernel.parameters
    )
    assert_allclose(gradients, expected, 1e-6, 1e-8)


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_paths_have_the_posterior_moments_and_one_value_at_a_pole(solver):
    model, points = train_case("sum", solver), np.vstack([Z[:3], [[0, 90, 0.5], [123, 90, 0.5]]])
    result = predict(model, points, "mean", "latent_variance")
    draws = np.vstack([sample(model, points, 200, seed, pathwise=True) for seed in range(3)])
    scores = (draws - result["mean"]) / np.sqrt(result["latent_variance"])
    assert_allclose(scores.mean(axis=0), 0, 0, 0.2)
    assert_allclose(scores.var(axis=0), 1, 0, 0.25)
    assert_allclose(draws[:, -1], draws[:, -2], 0, 1e-6)
