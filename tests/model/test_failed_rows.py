"""A row without any target is stored, and changes nothing that is computed from the others."""

import numpy as np
import pytest

from tests.model.calls import add_observations, compute_residuals, predict, reload_model, train

RNG = np.random.default_rng(0)
X = RNG.random((30, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1] + RNG.normal(0, 0.05, 30)
FAILED = np.array([[3.0, 3.0], [3.0, 3.0], [0.5, -2.0]])
QUERIES = [[0.2, 0.4], [2.0, 2.0], [0.3, None]]


@pytest.mark.parametrize("options", [{}, {"kernel": "se", "solver": "vecchia"}])
def test_failed_rows_change_no_prediction(options):
    expected = predict(train(X, Y, **options), QUERIES)
    trained = train(np.vstack([FAILED, X]), [None] * 3 + Y.tolist(), **options)
    appended = add_observations(train(X, Y, **options), FAILED, [None] * 3)
    for model in (trained, appended, reload_model(trained), reload_model(appended)):
        result = predict(model, QUERIES)
        assert model.description.rows == 33
        assert model.description.notes[0].startswith("Kept 3 rows with no target")
        assert result["notes"] == expected["notes"]
        np.testing.assert_allclose(result["mean"], expected["mean"], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"split": "time", "by": "x1"}])
def test_failed_rows_have_no_residual(options):
    model = train(np.vstack([FAILED, X]), [None] * 3 + Y.tolist(), kernel="se")
    result = compute_residuals(model, **options)
    expected = compute_residuals(train(X, Y, kernel="se"), **options)
    np.testing.assert_array_equal(result["row"], expected["row"] + 3)
    np.testing.assert_allclose(result["residual"], expected["residual"], atol=1e-8)


def test_a_row_without_any_value_is_omitted():
    model = train([*X.tolist(), [None, None]], [*Y, None], kernel="se")
    assert model.description.rows == 30
    assert model.description.notes == ["Left out 1 row with no target and no feature."]


def test_failed_rows_are_appended_to_a_model_of_principal_components():
    curves = np.sin(np.outer(X[:, 0], np.linspace(1, 2, 10))) + X[:, [1]]
    model = train(X, curves, target_model="pca")
    appended = reload_model(add_observations(model, FAILED, [[None] * 10] * 3))
    assert appended.description.rows == 33
    expected = predict(reload_model(model), X)["mean"]
    np.testing.assert_allclose(predict(appended, X)["mean"], expected, atol=1e-6)
