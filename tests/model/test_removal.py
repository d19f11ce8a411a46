"""Removing rows gives the model that training without them gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from tests.model.calls import add_observations, compute_residuals, get_summary, predict, train
from tests.model.test_observations import FIXED, X, Y, Z, assert_same_model


@pytest.mark.parametrize("options", [{}, {"solver": "vecchia", "neighbours": 9}], ids=str)
def test_removing_and_adding_rows_matches_retraining(options):
    model, kept = train(X[:100], Y[:100], **FIXED, **options), np.r_[1:50, 51:99]
    removed = add_observations(model, None, remove=[99, 0, 50, 50])
    assert_same_model(removed, train(X[kept], Y[kept], **FIXED, **options))
    replaced, kept = add_observations(model, X[100:], Y[100:], remove=[0]), np.r_[1:120]
    assert_same_model(replaced, train(X[kept], Y[kept], **FIXED, **options))


def test_known_noise_and_missing_targets_keep_their_rows():
    noise, both = np.linspace(0.01, 0.1, 120), np.column_stack([Y, -Y])
    both[::7, 0] = np.nan
    model, kept = train(X, both, kernel=FIXED["kernel"], noise=noise), np.r_[:7, 9:120]
    expected = train(X[kept], both[kept], kernel=FIXED["kernel"], noise=noise[kept])
    assert_same_model(add_observations(model, None, remove=[7, 8]), expected)


def test_removing_an_erroneous_row_restores_the_hyperparameters():
    model = train(X, np.r_[Y[:-1], 1000 * Y[-1]], kernel="se")
    corrected = add_observations(model, None, remove=[119])
    expected = train(X[:-1], Y[:-1], kernel="se")
    assert_allclose(predict(corrected, Z)["mean"], predict(expected, Z)["mean"], 0, 1e-8)
    unchanged = add_observations(model, None, remove=[119], refit=False)
    assert get_summary(unchanged)["kernel"] == get_summary(model)["kernel"]


def test_a_category_without_rows_is_removed():
    kind = np.array(["a", "typo"] + ["b", "a"] * 59)
    model, kept = train({"size": X[:, 0], "kind": kind}, Y, **FIXED), np.r_[0, 2:120]
    expected = train({"size": X[kept, 0], "kind": kind[kept]}, Y[kept], **FIXED)
    points = {"size": [0.3] * 3, "kind": ["a", "b", "typo"]}
    assert_same_model(add_observations(model, None, remove=[1]), expected, points)


@pytest.mark.parametrize(
    ("remove", "message"),
    [([120], "numbered from 0 to 119"), (list(range(120)), "leaves no rows"), ([], "X is missing")],
)
def test_an_invalid_removal_is_rejected(remove, message):
    with pytest.raises(InvalidInput, match=message):
        add_observations(train(X, Y, **FIXED), None, remove=remove)


def test_indices_count_the_rows_without_a_target():
    y = np.where(np.arange(120) % 40 == 3, np.nan, Y)
    model, kept = train(X, y, **FIXED), np.r_[:3, 5:120]
    assert_same_model(
        add_observations(model, None, remove=[3, 4]), train(X[kept], y[kept], **FIXED)
    )


@pytest.mark.parametrize("refit", ["auto", False])
def test_outliers_are_renumbered(refit):
    model = train(X, Y + 20 * np.isin(np.arange(120), [10, 50]))
    assert get_summary(model)["outliers"] == [10, 50]
    removed = add_observations(model, None, remove=[0, 10], refit=refit)
    assert get_summary(removed)["outliers"] == [48]


@pytest.mark.parametrize("refit", ["auto", False])
def test_rows_are_removed_from_a_model_with_principal_components(refit):
    curves = np.sin(X[:60, :1] * np.linspace(0, 3, 12)) + X[:60, 1:]
    model = train(X[:60], curves, kernel="se", target_model="pca")
    removed = add_observations(model, None, remove=[0, 59], refit=refit)
    result = compute_residuals(removed, split="space", by=["x1", "x2"])
    assert_allclose(result["y"], curves[1:59])
    assert np.abs(result["residual"]).mean() < 0.01


@pytest.mark.parametrize("seed", [0, 1, 3, 5, 11])
def test_dominant_outlier_of_small_table_is_still_reported_after_a_removal(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 40))
    y = np.sin(4 * a) + b**2 + 0.05 * rng.standard_normal(40) + 20 * (np.arange(40) == 3)
    model = train(np.column_stack([a, b]), y)
    assert get_summary(model)["outliers"] == [3]
    removed = add_observations(model, None, remove=[1], refit=False)
    assert get_summary(removed)["outliers"] == [2]
    assert_allclose(predict(removed, [[0.5, 0.5]])["mean"], np.sin(2) + 0.25, atol=0.15)
