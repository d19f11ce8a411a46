"""Shared cells, float32 variances and promotion to an exact factor, against the dense formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.solvers import vecchia_tuning
from gpserve.gp.solvers.promotion import estimate_promotion_bytes, set_promotion_budget
from tests.gp.reference_gp import ReferenceGP, build_term
from tests.model.calls import get_summary, make_sine_data, predict, reload_model, score, train


def predict_densely(model, X, y, points):
    summary = get_summary(model)
    offset, noise = summary["mean"]["value"], summary["noise"]["variance"]
    mean, covariance = ReferenceGP(X, y - offset, summary["kernel"], noise, "zero").predict(points)
    return offset + mean, covariance.diagonal()


@pytest.fixture(scope="module")
def map_with_hole():
    X, y = make_sine_data(2000)
    outside = np.linalg.norm(X - 0.5, axis=1) > 0.25
    X, y = X[outside], y[outside]
    kernel = build_term("matern12", variance=0.3)
    model = train(X, y, kernel=kernel, noise=0.01, solver="vecchia")
    assert model.targets[0].posterior.cells.skips_surrounded
    return model, X, y


def test_shared_cells_are_close_to_the_dense_formula(map_with_hole):
    model, X, y = map_with_hole
    points = make_sine_data(300, seed=1)[0]
    mean, variance = predict_densely(model, X, y, points)
    assert get_summary(model)["neighbours"] == 800
    assert np.abs((predict(model, points)["mean"] - mean) / variance**0.5).max() < 0.3


def test_a_point_in_a_shared_cell_has_one_result(map_with_hole):
    model, points = map_with_hole[0], np.vstack([make_sine_data(300, seed=1)[0], [[1e9, -1e9]]])
    together = predict(model, points)
    radius = np.linalg.norm(points[:300] - 0.5, axis=1)
    remote, near = radius.argmin(), np.abs(radius - 0.38).argmin()
    joint = predict(model, points[[remote, near]], "covariance", "gradient")
    for position, i in enumerate((remote, near)):
        assert_allclose(
            joint["covariance"][position, position], together["latent_variance"][i], 1e-7
        )
        assert_allclose(
            joint["gradient"][position], predict(model, points[i], "gradient")["gradient"][0]
        )
    for i in (remote, near, 300):
        alone = predict(reload_model(model), points[i], "mean", "latent_variance", "covariance")
        assert_allclose(alone["mean"], together["mean"][i], 1e-10)
        assert_allclose(alone["latent_variance"], together["latent_variance"][i], 1e-9)
        assert_allclose(alone["covariance"][0], together["latent_variance"][i], 1e-7)


@pytest.mark.parametrize(("noise", "unit"), [(0.3, 1.0), (0.3, 1e-30), (1e-4, 1.0)])
def test_the_variances_of_a_large_batch_are_within_the_stated_error(noise, unit):
    X, y = make_sine_data(520, 5, noise)
    model = train(X, y * unit, kernel="matern32", noise="constant")
    points = make_sine_data(2200, 5, seed=1)[0]
    result, (mean, variance) = predict(model, points), predict_densely(model, X, y * unit, points)
    assert_allclose(result["latent_variance"], variance, 1e-3)
    assert_allclose(result["mean"], mean, 1e-6, 1e-6 * unit)


def make_smooth_table(row_count, seed=0):
    rng, weights = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 2.5, (6, 3))
    X = rng.random((row_count, 6))
    return X, np.sin(X @ weights).sum(axis=1) + rng.normal(0, 0.02, len(X))


@pytest.fixture
def few_neighbours(monkeypatch):
    monkeypatch.setattr(vecchia_tuning, "_NEIGHBOUR_COUNTS", (10, 20, 30, 60))


@pytest.fixture
def exact_limit(monkeypatch, few_neighbours):
    for module in ("solvers", "training.fit", "training.subset_learning"):
        monkeypatch.setattr(f"gpserve.gp.{module}.MAX_EXACT_INPUTS", 450)
    return 450


def test_a_smooth_large_table_gets_an_exact_factor_only_within_its_budget(exact_limit):
    (X, y), options = make_smooth_table(exact_limit + 50), {"kernel": "se", "noise": "constant"}
    with set_promotion_budget(estimate_promotion_bytes(len(X)) - 1):
        assert get_summary(train(X, y, **options))["solver"] == "vecchia"
    with set_promotion_budget(estimate_promotion_bytes(len(X))):
        model = train(X, y, **options)
    assert get_summary(model)["solver"] == "exact"
    points = X[:5] + 0.05
    assert_allclose(
        predict(model, points)["mean"], predict_densely(model, X, y, points)[0], 0, 1e-6
    )


@pytest.mark.parametrize("noise", ["constant", 4e-4])
def test_a_promoted_model_widens_its_variances_to_its_held_out_errors(exact_limit, noise):
    X, y = make_smooth_table(exact_limit + 250)
    # The subset that sets the hyperparameters lacks the rows that are far noisier.
    y[find_unique_rows(X)[1][exact_limit:]] += np.random.default_rng(1).normal(0, 0.05, 250)
    with set_promotion_budget(estimate_promotion_bytes(len(X))):
        model = train(X, y, kernel="se", noise=noise, outliers="keep")
    summary, points = get_summary(model), X[:5] + 0.05
    assert summary["solver"] == "exact"
    if noise == "constant":
        assert summary["loo"]["coverage"] == pytest.approx(0.95, abs=0.025)
    else:
        assert summary["noise"]["variance"] == noise
    for each in (model, reload_model(model)):
        result = predict(each, points)
        expected = predict_densely(model, X, y, points)
        assert_allclose([result["mean"], result["latent_variance"]], expected, 1e-5, 1e-8)


def test_an_additive_table_keeps_its_kernel_and_its_noise_past_the_exact_limit(exact_limit):
    def make_table(row_count, seed):
        return make_sine_data(row_count, 8, lambda X: 0.03 + 0.2 * X[:, 0], seed)

    X, y = make_table(exact_limit + 1, 0)
    with set_promotion_budget(estimate_promotion_bytes(len(X))):
        models = [train(X[:rows], y[:rows]) for rows in (-1, None)]
    assert [get_summary(model)["noise"]["type"] for model in models] == ["heteroskedastic"] * 2
    below, above = (score(model, *make_table(1000, 1)) for model in models)
    assert above["rmse"] < 1.02 * below["rmse"]
    assert above["coverage"] == pytest.approx(below["coverage"], abs=0.02)


def test_a_smooth_table_past_the_promotion_limit_gets_more_neighbours(monkeypatch, few_neighbours):
    monkeypatch.setattr(vecchia_tuning, "MAX_PROMOTED_INPUTS", 200)
    monkeypatch.setattr(vecchia_tuning, "MAX_TRANSITION_INPUTS", 500)
    model = train(*make_smooth_table(250), kernel="se", noise="constant", solver="vecchia")
    posterior = vecchia_tuning.add_transition_neighbours(model.targets[0].posterior)
    assert (get_summary(model)["neighbours"], posterior.neighbour_count) == (60, 120)


def test_the_service_grants_that_budget_unless_the_solver_is_named(http):
    X, y = make_smooth_table(3100)
    request = {"X": X.tolist(), "y": y.tolist(), "kernel": "se", "noise": "constant"}
    for solver, expected in (("auto", "exact"), ("vecchia", "vecchia")):
        summary = http.post("/v1/models", json=request | {"solver": solver}).json()
        assert summary["targets"][0]["solver"] == expected
