"""Coarse and fine versions of one simulator."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.analysis.bounds import build_search_space
from gpserve.errors import InvalidInput
from tests.model.calls import (
    add_observations,
    compute_residuals,
    get_notes,
    get_summary,
    predict,
    reload_model,
    score,
    train,
)

Z = np.random.default_rng(9).random((200, 2))


def simulate_level(X, level, rho=1.5):
    """Each level is rho times the one below, plus an offset and a slope."""
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])
    for step in range(level):
        y = rho * y + 20 + 0.4 * X[:, step]
    return y


def make_runs(counts=(50, 8), rho=1.5, is_nested=False):
    rng = np.random.default_rng(0)
    designs = [rng.random((count, 2)) for count in counts]
    designs = [designs[0][:count] for count in counts] if is_nested else designs
    X = np.column_stack([np.vstack(designs), np.repeat(np.arange(len(counts)), counts)])
    return X, np.concatenate([simulate_level(x, level, rho) for level, x in enumerate(designs)])


X, Y = make_runs()


@cache
def train_two_levels():
    return train(X, Y, features=["a", "b", "level"], fidelity="level")


def compute_rmse(model, expected):
    return np.sqrt(np.mean((predict(model, Z)["mean"] - expected) ** 2))


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("counts", "rho"), [((50, 8), 1.5), ((50, 8), -40.0), ((50, 14, 7), -0.8)])
def test_coarse_runs_improve_predictions_of_the_highest_level(counts, rho, is_nested):
    model = train(*make_runs(counts, rho, is_nested), fidelity="x3")
    expected, result = simulate_level(Z, len(counts) - 1, rho), predict(model, Z)
    assert compute_rmse(model, expected) < 0.05 * expected.std()
    assert np.mean((result["lower"] <= expected) & (expected <= result["upper"])) > 0.85
    assert_allclose(get_summary(model)["kernel"]["rho"], rho, 0.05)


def test_a_multiplicative_target_is_modelled_on_a_log_scale():
    model = train(X, np.exp(3 * X[:, 0] * X[:, 1] + X[:, 2]), fidelity="x3")
    assert get_summary(model)["transform"] == "log"
    assert compute_rmse(model, np.exp(3 * Z[:, 0] * Z[:, 1] + 1)) < 0.01


def test_an_uncorrelated_coarse_level_does_not_degrade_accuracy():
    y = np.where(X[:, 2] == 1, X[:, 0] + X[:, 1] ** 2, Y)
    assert compute_rmse(train(X, y, fidelity="x3"), Z[:, 0] + Z[:, 1] ** 2) < 0.1


@pytest.mark.parametrize(
    "query",
    [
        [[0.3, 0.6]],
        [0.3, 0.6],
        [[0.3, 0.6, None]],
        [{"b": 0.6, "a": 0.3}],
        {"a": [0.3], "b": [0.6]},
        [{"a": 0.3, "b": 0.6}, {"a": 0.3, "b": 0.6, "level": 0}],
    ],
)
def test_a_query_without_the_level_means_the_highest(query):
    model = train_two_levels()
    result, expected = predict(model, query), predict(model, [[0.3, 0.6, 1]])
    assert_allclose(result["mean"][0], expected["mean"][0], 1e-9)
    assert "Filled" not in " ".join(result["notes"])


def test_a_flat_list_holds_the_values_of_a_single_input():
    model = train(X[:, [0, 2]], np.sin(6 * X[:, 0]) + X[:, 2], fidelity="x2")
    assert_allclose(predict(model, [0.2, 0.7])["mean"], np.sin([1.2, 4.2]) + 1, 0, 0.01)
    assert_allclose(predict(model, [0.2, 0])["mean"], np.sin([1.2]), 0, 0.01)


def test_the_summary_scores_the_true_simulator_alone():
    model = train_two_levels()
    residuals = compute_residuals(model)["residual"][X[:, 2] == 1]
    assert model.description.fidelity == "level"
    assert get_summary(model)["loo"]["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_the_record_and_the_reported_kernel_give_the_same_model():
    model = train(X, Y + np.random.default_rng(1).normal(0, 0.02, len(Y)), fidelity="x3")
    summary = get_summary(model)
    options = {"kernel": summary["kernel"], "noise": summary["noise"]["variance"]}
    for other in (reload_model(model), train(X, model.rows.y[:, 0], fidelity="x3", **options)):
        for name in ("mean", "variance"):
            assert_allclose(predict(other, Z)[name], predict(model, Z)[name], 1e-4)


@pytest.mark.parametrize("refit", [False, True])
def test_new_rows_without_the_level_are_runs_of_the_true_simulator(refit):
    model = add_observations(train_two_levels(), Z[:3], simulate_level(Z[:3], 1), refit=refit)
    assert model.rows.X[-3:, 2].tolist() == [1, 1, 1]
    assert score(model, Z, simulate_level(Z, 1))["rmse"] < 0.03


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "matern52"},
        {"noise": 0},
        {"mean": "linear"},
        {"select": True},
        {"solver": "vecchia"},
    ],
)
def test_options_apply_to_every_level(options):
    assert compute_rmse(train(X, Y, fidelity="x3", **options), simulate_level(Z, 1)) < 0.1


@pytest.mark.parametrize("counts", [(1, 1), (50, 1), (50, 2), (2, 30)])
def test_few_runs_of_a_level_still_interpolate(counts):
    inputs, y = make_runs(counts)
    result = predict(train(inputs, y, fidelity="x3"), inputs[-1:, :2])
    assert abs(result["mean"][0] - y[-1]) < 3 * result["variance"][0] ** 0.5 + 1e-3


def test_curves_can_have_levels():
    curve = np.linspace(1, 2, 12)
    model = train(X, np.outer(Y, curve), fidelity="x3", target_model="pca")
    assert compute_rmse(reload_model(model), np.outer(simulate_level(Z, 1), curve)) < 0.05


def test_many_levels_are_a_continuous_feature():
    inputs = np.random.default_rng(2).random((40, 3))
    model = train(inputs, inputs.sum(axis=1), fidelity="x3")
    assert "continuous" in get_notes(model)
    assert compute_rmse(model, Z.sum(axis=1) + inputs[:, 2].max()) < 0.01


def test_analyses_hold_the_level_fixed():
    dimension = build_search_space(train_two_levels(), {}, []).dimensions[2]
    assert dimension.lower == dimension.upper == 1
    with pytest.raises(InvalidInput, match="held at one of its levels"):
        build_search_space(train_two_levels(), {"level": [0.0, 1.0]}, [])


def test_an_unknown_level_is_rejected():
    with pytest.raises(InvalidInput, match=r"is 0.5 in X\[1\], but it must be one of 0, 1"):
        predict(train_two_levels(), [[0.3, 0.6, 1], [0.3, 0.6, 0.5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fidelity": "x4"}, "not a feature"),
        ({"categorical": ["x3"]}, "which is a category"),
        ({"log_features": ["x3"]}, "also in log_features"),
        ({"search": {}}, "Leave search out"),
    ],
)
def test_an_unusable_fidelity_is_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        train(X, Y, **{"fidelity": "x3"} | options)
