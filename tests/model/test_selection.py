"""Relevance, and the removal of irrelevant features."""

import numpy as np
import pytest

from gpserve.errors import InvalidInput
from gpserve.gp.dataset import find_unique_rows
from tests.model.calls import get_notes, get_summary, predict, train

RNG = np.random.default_rng(1)
X, ERRORS = RNG.random((300, 5)), RNG.standard_normal(300)


def test_relevance_is_the_fraction_of_the_variance():
    actual = get_summary(train(X[:, :3], 2 * X[:, 0] + X[:, 1] + 0.01 * ERRORS))["relevance"]
    assert actual == pytest.approx({"x1": 0.8, "x2": 0.2, "x3": 0}, abs=0.07)


def test_irrelevant_features_are_removed_and_a_weak_feature_is_kept():
    model = train(X, np.sin(6 * X[:, 1]) + 0.3 * X[:, 3] + 0.05 * ERRORS, select=True)
    assert model.description.features == ["x2", "x4"]
    assert '"x1", "x3", "x5"' in get_notes(model)
    assert predict(model, X[:2])["mean"] == pytest.approx(predict(model, X[:2, [1, 3]])["mean"])


def test_a_feature_that_affects_only_the_noise_is_kept():
    model = train(X[:, :3], np.sin(6 * X[:, 1]) + (0.02 + 0.4 * X[:, 0]) * ERRORS, select=True)
    assert model.description.features == ["x1", "x2"]


def test_a_feature_is_kept_if_any_target_needs_it():
    y = np.sin(6 * X[:, [0, 2]]) + 0.05 * ERRORS[:, None]
    assert train(X[:, :3], y, select=True).description.features == ["x1", "x3"]


def test_a_kernel_that_names_features_is_rejected():
    with pytest.raises(InvalidInput, match="kernel is tied to them"):
        train(X[:20], ERRORS[:20], kernel={"type": "se", "features": ["x1"]}, select=True)


def test_a_large_table_scores_its_transforms_on_rows_outside_the_subset(monkeypatch):
    monkeypatch.setattr("gpserve.model.selection.trials.MAX_EXACT_INPUTS", 100)
    for module in ("trials", "scale_search"):
        monkeypatch.setattr(f"gpserve.model.selection.{module}.SCALE_INPUTS", 100)
    y = np.exp(2 * X[:, 0] + 0.4 * ERRORS)

    def get_transform(y):
        return get_summary(train(X[:, :1], y, outliers="keep", noise="constant"))["transform"]

    assert get_transform(y) == "log"
    # A log makes a tiny value improbable, and only rows outside the subset have one.
    is_tiny = find_unique_rows(X[:, :1])[0] >= 290
    assert get_transform(np.where(is_tiny, 1e-6, y)) != "log"
