"""The Vecchia solver where it approximates. `test_contract` covers the case where it is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from gpserve.gp.solvers import MAX_EXACT_INPUTS
from gpserve.model.queries import compute_hessian_product
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.model.calls import (
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    sample,
    score,
    to_table,
    train,
)


def test_error_and_coverage_are_continuous_at_the_solver_threshold():
    (X, y), test = make_sine_data(MAX_EXACT_INPUTS + 1, 3), make_sine_data(1000, 3, seed=1)
    models = [train(X[:rows], y[:rows], kernel="se") for rows in (-1, None)]
    assert [get_summary(model)["solver"] for model in models] == ["exact", "vecchia"]
    assert {"neighbours", "variance_correction"} <= get_summary(models[1]).keys()
    below, above = (score(model, *test) for model in models)
    assert above["rmse"] < 1.03 * below["rmse"]
    assert above["coverage"] == pytest.approx(below["coverage"], abs=0.015)


def test_a_sparse_region_increases_the_neighbour_count():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    y = np.sin(12 * X).sum(axis=1) + rng.normal(0, 0.02, len(X))
    is_held_out = np.linalg.norm(X - 0.5, axis=1) < 0.2
    fixed = {"kernel": {"type": "matern12", "lengthscale": 1, "variance": 1}, "noise": 4e-4}
    assert get_summary(train(X, y, solver="vecchia", **fixed))["neighbours"] == 60

    def predict_region(**options):
        return predict(train(X[~is_held_out], y[~is_held_out], **fixed, **options), X[is_held_out])[
            "mean"
        ]

    exact = predict_region(solver="exact")
    chosen, few = (
        predict_region(solver="vecchia", **extra) - exact for extra in ({}, {"neighbours": 60})
    )
    assert np.abs(chosen).max() < 0.2 * np.abs(few).max()


def test_joint_draws_are_correlated_as_the_exact_posterior_is():
    (X, y), kernel = make_sine_data(500), KERNELS["matern12"]
    line = np.column_stack([np.linspace(0.4, 0.46, 7), np.full(7, 0.5)])
    model = train(X, y, kernel=kernel, noise=0.01, solver="vecchia", neighbours=30)
    mean, joint = ReferenceGP(X, y, kernel, 0.01).predict(line)
    expected = joint / np.sqrt(np.outer(joint.diagonal(), joint.diagonal()))
    assert expected[0, 1] > 0.4
    assert_allclose(np.corrcoef(sample(model, line, 10_000).T), expected, 0, 0.05)
    assert_allclose(predict(model, line)["mean"], mean, 0, 0.01)


@pytest.mark.parametrize(
    "kernel",
    ["linear", {"type": "sum", "of": [{"type": "se", "features": [x]} for x in ("x1", "x2")]}],
    ids=["linear", "additive"],
)
def test_a_non_local_kernel_is_rejected(kernel):
    with pytest.raises(InvalidInput, match="no neighbour search is valid"):
        train(*make_sine_data(50), kernel=kernel, solver="vecchia")


def test_categories_missing_values_and_a_transform_work_together():
    rng = np.random.default_rng(0)
    size, kind = rng.random(900), rng.choice(["a", "b", "c"], 900)
    y = np.exp(np.sin(4 * size) + (kind == "b") + rng.normal(0, 0.05, 900))
    correlated = np.where(rng.random(900) < 0.1, np.nan, size + rng.normal(0, 0.02, 900))

    def select_rows(index):
        return {"size": size[index], "kind": kind[index], "twin": correlated[index]}, y[index]

    model = train(*select_rows(slice(600)), solver="vecchia", neighbours=30, transform="log")
    actual = score(model, *select_rows(slice(600, None)))
    assert actual["r2"] > 0.98 and 0.9 <= actual["coverage"] <= 0.99


def test_fixed_variances_that_are_far_too_small_still_give_a_model():
    kernel = {"type": "se", "variance": 1e-20}
    model = train(*make_sine_data(30), kernel=kernel, noise=1e-20, solver="vecchia")
    assert get_summary(model)["loo"]["coverage"] == 0


@pytest.fixture(scope="module")
def nonstationary_case():
    """A random walk that is ten times as rough on the right, with every other point held out."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(3000))
    y = np.cumsum(rng.normal(0, np.sqrt(np.diff(x, prepend=0)) * np.where(x > 0.5, 10, 1)))
    return train(x[::2], y[::2], kernel="matern12", noise=1e-8, solver="vecchia"), x[1::2], y[1::2]


def test_intervals_follow_the_local_roughness(nonstationary_case):
    model, x, y = nonstationary_case
    smooth, rough = (predict(reload_model(model), part)["variance"] for part in np.split(x, 2))
    assert np.median(rough) > 10 * np.median(smooth)
    assert score(model, x[x > 0.5], y[x > 0.5])["coverage"] > 0.91
    prior = get_summary(model)["kernel"]["variance"] * get_summary(model)["variance_correction"]
    assert predict(model, [-1e6])["latent_variance"] == pytest.approx([prior])


def test_every_output_uses_the_local_variance(nonstationary_case):
    model, Z, step = nonstationary_case[0], np.array([[-0.3], [0.2], [0.8], [1.3]]), 1e-6
    result = predict(model, Z, "latent_variance", "covariance", "variance_gradient")
    assert_allclose(result["covariance"].diagonal(), result["latent_variance"], 1e-6)
    assert_allclose(sample(model, Z, 4000).var(axis=0), result["latent_variance"], 0.1)
    up, down = (predict(model, Z + s, "variance", "variance_gradient") for s in (step, -step))
    gradient, second_derivative = (
        (up[key] - down[key]) / (2 * step) for key in up if key != "notes"
    )
    assert_allclose(result["variance_gradient"].ravel(), gradient, 1e-4)
    assert_allclose(
        compute_hessian_product(model, to_table(Z), [1.0])["variance"][:, 0],
        second_derivative,
        1e-3,
    )
