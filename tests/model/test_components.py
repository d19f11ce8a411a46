"""Curves modelled through their principal components."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from gpserve.model import queries, serialisation
from gpserve.model.components.basis import compute_held_out_residuals, decompose_targets
from gpserve.schemas.queries import ScoreOptions
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.model.calls import (
    add_observations,
    compute_residuals,
    get_notes,
    get_summary,
    predict,
    reload_model,
    sample,
    to_table,
    train,
)

TIMES = np.linspace(0, 1, 60)
X, Z = np.random.default_rng(0).random((40, 3)), np.random.default_rng(1).random((150, 3))


def simulate_curves(X, times=TIMES):
    amplitude, decay, frequency = X.T[:, :, None]
    return (1 + amplitude) * np.exp(-(1 + 2 * decay) * times) * np.cos((6 + 4 * frequency) * times)


Y = simulate_curves(X)
NOISY_Y = Y + 0.05 * np.random.default_rng(2).standard_normal(Y.shape)


@cache
def train_curves(is_noisy=False):
    return train(X, NOISY_Y if is_noisy else Y)


def compute_rmse(model, expected=None):
    expected = simulate_curves(Z) if expected is None else expected
    return np.sqrt(np.mean((predict(model, Z, "mean")["mean"] - expected) ** 2))


def test_auto_uses_components_for_a_curve_and_summarises_every_target():
    description = train_curves().description
    assert description.target_model == "pca"
    assert [target.name for target in description.targets] == [f"y{k + 1}" for k in range(60)]
    assert len(description.components) == len(description.explained_variance) < 15
    assert sum(description.explained_variance) == pytest.approx(1, abs=1e-3)
    assert "principal components" in get_notes(train_curves())
    # The curve starts at 1 + amplitude.
    assert description.targets[0].relevance["x1"] > 0.99
    assert compute_rmse(train_curves()) < 0.01


@pytest.mark.parametrize("options", [{"kernel": "se"}, {"target_model": "independent"}])
def test_a_named_kernel_or_the_option_keeps_targets_independent(options):
    assert train(X, Y[:, :8], **options).description.target_model == "independent"


def test_auto_keeps_unrelated_targets_independent():
    inputs = np.random.default_rng(3).random((40, 8))
    assert train(inputs, np.sin(3 * inputs)).description.target_model == "independent"


def test_all_components_with_one_kernel_match_the_dense_formula():
    y, kernel = NOISY_Y[:, ::15], KERNELS["matern52"] | {"variance": 1e-3}
    # The noise is so small that no component is omitted.
    model = train(
        X[:, :2],
        y + 50 * np.sin(X[:, :1] * [1, 3, 5, 7]),
        target_model="pca",
        kernel=kernel,
        noise=1e-4,
    )
    assert model.components.component_count == 4
    result = predict(model, Z[:6, :2], "mean", "covariance", "variance")
    for k, column in enumerate(model.rows.y.T):
        mean, covariance = ReferenceGP(X[:, :2], column, kernel, 1e-4).predict(Z[:6, :2])
        assert_allclose(result["mean"][:, k], mean, 0, 1e-8)
        assert_allclose(result["covariance"][..., k], covariance, 0, 1e-8)
        assert_allclose(result["variance"][:, k], covariance.diagonal() + 1e-4, 0, 1e-8)


def test_held_out_residuals_are_those_of_a_basis_without_the_fold():
    folds = np.arange(40) % 5
    residuals = compute_held_out_residuals(
        NOISY_Y, decompose_targets(NOISY_Y, np.ones(60)), 3, folds
    )
    for fold in range(5):
        others = NOISY_Y[folds != fold]
        directions = np.linalg.svd(others - others.mean(axis=0))[2][:3]
        centred = NOISY_Y[folds == fold] - others.mean(axis=0)
        assert_allclose(
            residuals[folds == fold], centred - centred @ directions.T @ directions, 0, 1e-10
        )


@pytest.mark.parametrize("pathwise", [False, True])
def test_draws_are_smooth_curves_with_the_predicted_moments(pathwise):
    model = train_curves()
    result = predict(model, Z[:3], "mean", "latent_variance")
    draws = sample(model, Z[:3], 600, pathwise=pathwise)
    errors = (draws - result["mean"]) / np.sqrt(result["latent_variance"])
    assert_allclose(errors.mean(axis=0), 0, 0, 0.2)
    assert_allclose(errors.std(axis=0), 1, 0, 0.3)
    assert np.mean(errors[..., 1:] * errors[..., :-1]) > 0.9 * np.mean(errors**2)


def test_a_seed_determines_one_curve_valued_function():
    all_paths = sample(train_curves(), Z[:4], 3, pathwise=True)
    assert_allclose(sample(train_curves(), Z[2:4], 2, pathwise=True), all_paths[:2, 2:], 0, 1e-8)


def test_the_interval_of_the_curve_mean_has_nominal_coverage():
    expected, coverages = simulate_curves(Z).mean(axis=1), []
    for seed in range(10, 15):
        inputs = np.random.default_rng(seed).random((40, 3))
        means = sample(train(inputs, simulate_curves(inputs)), Z, 400).mean(axis=2)
        lower, upper = np.quantile(means, [0.025, 0.975], axis=0)
        coverages.append(np.mean((lower <= expected) & (expected <= upper)))
    assert np.median(coverages) >= 0.9


def test_white_noise_is_excluded_from_the_latent_variance():
    model = train_curves(is_noisy=True)
    result = predict(model, Z, "mean", "variance", "latent_variance")
    assert np.mean(result["variance"] - result["latent_variance"]) == pytest.approx(
        0.05**2, rel=0.15
    )
    errors = (result["mean"] - simulate_curves(Z)) ** 2 / result["latent_variance"]
    assert np.mean(errors < 1.96**2) > 0.88
    draws = sample(model, Z[:2], 3000, noise=True)
    assert_allclose(draws.var(axis=0), result["variance"][:2], 0.12)


def test_derivatives_are_finite_differences():
    model, step, direction = train_curves(is_noisy=True), 1e-4, np.array([0.6, -1.1, 0.3])

    def differentiate_output(output):
        forward, backward = (
            predict(model, Z[:4] + h * direction, output)[output] for h in (step, -step)
        )
        return (forward - backward) / (2 * step)

    products = queries.compute_hessian_product(model, to_table(Z[:4]), direction)
    for value, gradient in (("mean", "gradient"), ("variance", "variance_gradient")):
        slopes = predict(model, Z[:4], gradient)[gradient] @ direction
        assert_allclose(slopes, differentiate_output(value), 1e-4, 1e-6)
        assert_allclose(products[value], differentiate_output(gradient), 1e-3, 1e-4)


@pytest.mark.parametrize("options", [{}, {"folds": 10}, {"split": "group", "by": "x1"}])
def test_residuals_and_scores_estimate_the_error_on_new_rows(options):
    model, noise = train_curves(is_noisy=True), np.random.default_rng(4).normal(0, 0.05, (150, 60))
    test_y = simulate_curves(Z) + noise
    scores = queries.score(model, to_table(Z), to_table(test_y, "y"), ScoreOptions())["targets"]
    residuals = compute_residuals(model, **options)
    rmse = np.sqrt(np.mean([entry["rmse"] ** 2 for entry in scores]))
    assert rmse == pytest.approx(compute_rmse(model, test_y))
    assert np.sqrt(np.mean(residuals["residual"] ** 2)) == pytest.approx(rmse, rel=0.1)
    assert np.mean(residuals["residual"] ** 2 / residuals["variance"]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("pattern", ["random", "tail"])
def test_missing_cells_increase_the_rmse_only_moderately(pattern):
    y = Y.copy()
    if pattern == "random":
        y[np.random.default_rng(5).random(y.shape) < 0.2] = np.nan
    else:
        y[:6, 30:] = np.nan
    model = train(X, y, target_model="pca")
    assert compute_rmse(model) < 3 * compute_rmse(train_curves())
    assert np.array_equal(np.isnan(compute_residuals(model)["mean"]), np.isnan(y))
    assert_allclose(predict(reload_model(model), Z)["mean"], predict(model, Z)["mean"], 0, 1e-7)


def test_accuracy_is_independent_of_target_units():
    unit = np.where(np.arange(60) < 30, 1e6, 1.0)
    model = train(X, NOISY_Y * unit, target_model="pca")
    errors = predict(model, Z, "mean")["mean"] / unit - simulate_curves(Z)
    assert np.sqrt(np.mean(errors**2)) < 1.5 * compute_rmse(train_curves(is_noisy=True))


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "log"},
        {"noise": 0.0025},
        {"noise": np.linspace(0.002, 0.003, 40)},
        {"mean": "linear", "kernel": "se"},
        {"solver": "vecchia", "neighbours": 20},
    ],
)
def test_options_persist_through_storage_and_appends(options):
    model = train(X, NOISY_Y + 3, target_model="pca", **options)
    model = add_observations(model, Z[:2], simulate_curves(Z[:2]) + 3, refit=False)
    assert compute_rmse(model, simulate_curves(Z) + 3) < 0.06
    restored = reload_model(model)
    assert restored.description == model.description
    for name in ("mean", "variance", "lower"):
        assert_allclose(predict(restored, Z[:5])[name], predict(model, Z[:5])[name], 1e-6)
    assert_allclose(
        sample(restored, Z[:2], 2, pathwise=True), sample(model, Z[:2], 2, pathwise=True), 1e-5
    )
    assert_allclose(compute_residuals(restored)["mean"], compute_residuals(model)["mean"], 1e-5)


def test_an_append_keeps_the_basis_unless_a_row_lies_outside_it():
    model, point = train_curves(), np.array([[1.0, 0.0, 1.0]])
    updated = add_observations(model, point, simulate_curves(point), refit=False)
    assert updated.components.basis is model.components.basis
    before, after = (
        np.abs(predict(m, point)["mean"] - simulate_curves(point)).max() for m in (model, updated)
    )
    assert after < before / 3
    refitted = add_observations(model, Z[:1], simulate_curves(Z[:1]) + 0.1 * (-1) ** np.arange(60))
    assert refitted.fitted_row_count == 41


def test_failed_runs_are_kept_and_rows_can_be_removed():
    y = Y.copy()
    y[:3] = np.nan
    model = add_observations(train(X, y), Z[:1], np.full((1, 60), np.nan))
    assert (model.description.target_model, model.description.rows) == ("pca", 41)
    model = add_observations(model, None, remove=[0, 5], refit=False)
    assert (model.description.target_model, model.description.rows) == ("pca", 39)
    assert compute_rmse(reload_model(model)) < 0.02


def test_a_missing_feature_increases_the_variance_of_the_curve():
    points = np.array([[0.5, 0.5, 0.5], [np.nan, 0.5, 0.5]])
    variance = predict(train_curves(), points)["variance"]
    assert variance[1, 0] > 100 * variance[0, 0]
    assert sample(train_curves(), points, 2000)[:, 1, 0].var() == pytest.approx(
        variance[1, 0], rel=0.5
    )


@pytest.mark.parametrize(
    "y", [Y[:, 5], Y[:, :2], np.ones((40, 3)), np.column_stack([Y[:, :9], np.zeros(40)])]
)
@pytest.mark.parametrize("row_count", [1, 2, 40])
def test_degenerate_targets_give_finite_results(y, row_count):
    model = reload_model(train(X[:row_count], y[:row_count], target_model="pca"))
    result = predict(model, X[:2])
    assert_allclose(result["mean"][0], y[0], 0, 0.5)
    assert np.isfinite(result["variance"]).all() and np.isfinite(get_summary(model)["loo"]["nll"])
    assert sample(model, X[:2], 3).shape == (3, 2, *y.shape[1:])


def test_a_count_likelihood_is_rejected():
    with pytest.raises(InvalidInput, match='needs Gaussian noise, but likelihood is "poisson"'):
        train(X, np.rint(np.abs(Y) * 5), target_model="pca", likelihood="poisson")


@pytest.mark.parametrize("name", ["scores", "directions", "target-moments", "truncation"])
def test_a_record_with_a_damaged_array_is_rejected(name):
    record = serialisation.to_record(train_curves())
    damaged = replace(record, arrays=record.arrays | {name: record.arrays[name][:, 1:]})
    with pytest.raises(InvalidInput, match=name):
        serialisation.from_record(damaged, None)
