"""Training rows with imputed features get extra noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.model.calls import (
    add_observations,
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    score,
    train,
)

Z = make_sine_data(20, seed=1)[0]


def make_incomplete_data(row_count, noise=0.05):
    """A fifth of the rows lack a feature that is independent of the other."""
    X, y = make_sine_data(row_count, noise=noise)
    X[::5, 1] = np.nan
    return X, y


@pytest.mark.parametrize("options", [{}, {"solver": "vecchia", "neighbours": 30}], ids=str)
def test_imputation_error_is_not_fitted_as_noise(options):
    model = train(*make_incomplete_data(250), **options)
    assert get_summary(model)["noise"]["variance"] == pytest.approx(0.05**2, rel=0.5)
    actual = score(model, *make_sine_data(1000, noise=0.05, seed=1))
    assert actual["rmse"] < 0.06 and 0.9 <= actual["coverage"] <= 0.985
    assert_allclose(
        predict(reload_model(model), Z)["variance"], predict(model, Z)["variance"], 1e-6
    )


def test_heteroskedastic_noise_is_learned_with_incomplete_rows():
    model = train(*make_incomplete_data(400, lambda X: 0.02 + 0.2 * X[:, 0]))
    result = predict(model, [[0.1, 0.5], [0.9, 0.5]])
    assert_allclose(np.sqrt(result["variance"] - result["latent_variance"]), [0.04, 0.2], 0.4)


def test_appending_incomplete_rows_preserves_accuracy():
    (X, y), test = make_incomplete_data(500), make_sine_data(1000, noise=0.05, seed=1)
    model = train(*make_sine_data(100, noise=0.05, seed=2), noise="constant")
    appended = add_observations(model, X[::5], y[::5], refit=False)
    assert score(appended, *test)["rmse"] < 1.1 * score(model, *test)["rmse"]
    assert_allclose(
        predict(reload_model(appended), Z)["mean"], predict(appended, Z)["mean"], 0, 1e-7
    )


@pytest.mark.parametrize("design", ["replicates", "factorial"])
def test_identically_imputed_rows_do_not_bias_the_fit(design):
    rng = np.random.default_rng(0)
    if design == "replicates":
        X = np.repeat(rng.random((40, 2)), 20, axis=0)
        sent = np.where((np.arange(800) < 80)[:, None] & [True, False], np.nan, X)
    else:
        X = rng.integers(0, 6, (600, 2)) / 5
        sent = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    y = np.sin(4 * X).sum(axis=1) + rng.normal(0, 0.05, len(X))
    test = make_sine_data(1000, 2, 0.05, 1)
    is_complete = ~np.isnan(sent).any(axis=1)
    model, baseline = train(sent, y), score(train(X[is_complete], y[is_complete]), *test)
    assert score(model, *test)["rmse"] < 1.1 * baseline["rmse"]
    assert_allclose(predict(reload_model(model), Z)["mean"], predict(model, Z)["mean"], 0, 1e-7)


@pytest.mark.parametrize("noise", [0.05**2, [0.05**2] * 250], ids=["fixed", "known"])
def test_given_noise_applies_to_complete_rows(noise):
    model = train(*make_incomplete_data(250), noise=noise)
    assert get_summary(model)["noise"]["variance"] == pytest.approx(0.05**2)
    actual = score(reload_model(model), *make_sine_data(1000, noise=0.05, seed=1))
    assert actual["rmse"] < 0.06 and actual["coverage"] > 0.9
