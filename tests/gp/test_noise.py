"""Noise that is zero, known for each row, or dependent on the input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.model.calls import (
    add_observations,
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    sample,
    score,
    train,
)

POINTS = np.linspace(0.05, 0.95, 10)


def compute_true_std(X):
    return 0.05 + 0.5 * X[:, 0]


def predict_noise_std(model, X):
    result = predict(model, X)
    return np.sqrt(result["variance"] - result["latent_variance"])


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_zero_noise_interpolates(solver):
    X, y = make_sine_data(60, noise=0)
    result = predict(train(X, y, noise=0, solver=solver), X)
    assert_allclose(result["mean"], y, 0, 1e-4)
    assert np.all((result["variance"] >= 0) & (result["variance"] < 1e-7))


def test_known_noise_is_in_the_units_of_the_target():
    X, y = make_sine_data(300, noise=compute_true_std)
    variances = (1000 * compute_true_std(X)) ** 2
    model = train(X, 1000 * y, noise=variances)
    actual = get_summary(model)
    assert actual["noise"] == pytest.approx(
        {"type": "known", "variance": np.median(variances)}
        | {"min": variances.min(), "max": variances.max()}
    )
    mean, joint = ReferenceGP(X, 1000 * y, actual["kernel"], variances).predict(X[:3])
    result = predict(model, X[:3], noise=[1.0, 2e4, 0.0])
    assert_allclose(result["mean"], mean, 1e-6)
    assert_allclose(result["variance"], joint.diagonal() + np.array([1.0, 2e4, 0.0]), 1e-6)
    assert_allclose(predict_noise_std(model, X[:3]) ** 2, np.median(variances))


def test_noiseless_rows_are_interpolated_among_noisy_rows():
    (X, y), noise = make_sine_data(30), np.where(np.arange(30) < 4, 0.0, 0.05)
    model = train(X, y, kernel=KERNELS["matern32"], noise=noise)
    assert_allclose(predict(model, X[:4])["mean"], y[:4], 0, 1e-9)
    expected = ReferenceGP(X, y, KERNELS["matern32"], noise).log_likelihood
    assert get_summary(model)["log_marginal_likelihood"] == pytest.approx(expected)


def test_known_noise_needs_a_value_for_each_row():
    with pytest.raises(InvalidInput, match="noise has 2 values, but X has 30 rows"):
        train(*make_sine_data(30), noise=[0.1, 0.2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "vecchia", "neighbours": 30},
        {"noise": "heteroskedastic", "kernel": {"type": "se", "lengthscale": 0.4}},
        {"noise": "heteroskedastic", "kernel": {"type": "se", "lengthscale": 0.4, "variance": 1.5}},
    ],
    ids=["auto", "vecchia", "one value fixed", "all fixed"],
)
def test_heteroskedastic_noise_is_learned(options):
    model = train(*make_sine_data(600, 1, compute_true_std), **options)
    actual = get_summary(model)
    assert actual["noise"]["type"] == "heteroskedastic"
    assert_allclose(predict_noise_std(model, POINTS), compute_true_std(POINTS[:, None]), 0.3)
    assert_allclose(
        predict_noise_std(reload_model(model), POINTS), predict_noise_std(model, POINTS), 1e-9
    )
    assert (
        0.92 <= score(model, *make_sine_data(2000, 1, compute_true_std, seed=1))["coverage"] <= 0.98
    )
    for name, value in options.get("kernel", {}).items():
        assert actual["kernel"][name] in (value, [value])


def test_heteroskedastic_noise_is_learned_from_replicates():
    X = np.repeat(np.linspace(0, 1, 15), 40)[:, None]
    y = np.sin(4 * X[:, 0]) + np.random.default_rng(0).normal(0, compute_true_std(X))
    assert_allclose(predict_noise_std(train(X, y), POINTS), compute_true_std(POINTS[:, None]), 0.3)


def test_constant_noise_is_reported_as_constant():
    models = [train(*make_sine_data(150, 1 + seed % 3, seed=seed)) for seed in range(20)]
    assert sum(get_summary(model)["noise"]["type"] == "constant" for model in models) >= 18


@pytest.fixture(scope="module")
def heteroskedastic_model():
    return train(*make_sine_data(200, 1, compute_true_std), kernel="se", noise="heteroskedastic")


def test_noisy_samples_have_the_heteroskedastic_variance(heteroskedastic_model):
    draws = sample(heteroskedastic_model, POINTS, 20_000, noise=True)
    assert_allclose(draws.var(axis=0), predict(heteroskedastic_model, POINTS)["variance"], 0.05)


def test_the_gradient_of_the_variance_includes_the_noise(heteroskedastic_model):
    forward, backward = (
        predict(heteroskedastic_model, POINTS + h)["variance"] for h in (1e-5, -1e-5)
    )
    actual = predict(heteroskedastic_model, POINTS, "variance_gradient")["variance_gradient"]
    assert_allclose(actual[:, 0], (forward - backward) / 2e-5, 1e-4, 1e-7)


@pytest.mark.parametrize("x", [0.05, 0.95])
def test_an_appended_row_is_weighted_by_the_noise_at_its_input(heteroskedastic_model, x):
    before = predict(heteroskedastic_model, [x])
    after = predict(add_observations(heteroskedastic_model, [x], before["mean"], refit=False), [x])
    added_precision = 1 / after["latent_variance"] - 1 / before["latent_variance"]
    assert_allclose(added_precision**-0.5, predict_noise_std(heteroskedastic_model, [x]), 0.3)
