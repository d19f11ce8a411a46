"""The `extrapolation` output: true off the joint support of the inputs, and rarely on it."""

import numpy as np
import pytest

from tests.model.calls import add_observations, predict, train

FIXED = {"kernel": {"type": "se", "lengthscale": 1, "variance": 1}, "noise": 0.1}


def find_extrapolations(model, X):
    return predict(model, X, "extrapolation")["extrapolation"].tolist()


def sample_ring(rng, count):
    angle = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.03, (count, 2))


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_a_point_inside_every_range_but_off_the_manifold_is_flagged(solver):
    rng = np.random.default_rng(0)
    x = rng.random(200)
    diagonal, ring = np.column_stack([x, x + rng.normal(0, 0.02, 200)]), sample_ring(rng, 200)
    for X, off, on in ((diagonal, [0.3, 0.6], [0.5, 0.5]), (ring, [0, 0], [0, 1])):
        # The target ignores the second feature, and so does the fitted kernel.
        model = train(X, np.sin(X[:, 0]), kernel="se", noise=1e-4, solver=solver)
        assert find_extrapolations(model, [off, on, [1e90, 0]]) == [True, False, True]
        assert not any(find_extrapolations(model, X))


@pytest.mark.parametrize("distribution", ["uniform", "normal", "lognormal"])
@pytest.mark.parametrize(("row_count", "feature_count"), [(200, 1), (200, 3), (60, 10), (400, 30)])
def test_points_from_the_training_distribution_are_rarely_flagged(
    distribution, row_count, feature_count
):
    rates = []
    for rng in np.random.default_rng(0).spawn(4):
        X = getattr(rng, distribution)(size=(row_count + 500, feature_count))
        model = train(X[:row_count], X[:row_count, 0], **FIXED)
        rates.append(np.mean(find_extrapolations(model, X[row_count:])))
    assert np.mean(rates) < 0.01 + 2 / row_count


def test_unseen_categories_and_combinations_are_flagged():
    size = np.r_[np.linspace(0, 1, 30), np.linspace(2, 3, 30)]
    model = train({"size": size, "kind": ["a"] * 30 + ["b"] * 30}, size, **FIXED)
    points = {"size": [0.5, 2.5, 2.5, 0.5], "kind": ["a", "b", "a", "c"]}
    assert find_extrapolations(model, points) == [False, False, True, True]


def test_appended_rows_extend_the_support():
    x = np.linspace(0, 1, 300)
    model = train(x, x, **FIXED)
    assert find_extrapolations(model, [1.5]) == [True]
    assert find_extrapolations(add_observations(model, [1.5], [1.5]), [1.5, 1.25]) == [False, True]


def test_a_single_row_supports_only_itself():
    assert find_extrapolations(train([[1, 2]], [3], **FIXED), [[1, 2], [1, 3]]) == [False, True]


@pytest.mark.parametrize("target_model", ["independent", "pca"])
def test_several_targets_share_one_flag_per_point(target_model):
    x = np.linspace(0, 1, 30)
    model = train(x, np.sin(np.outer(x, np.arange(1, 7))), kernel="se", target_model=target_model)
    assert find_extrapolations(model, [0.5, 3]) == [False, True]
