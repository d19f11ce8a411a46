"""Appending rows. `tests/gp/test_contract.py` covers every kernel and solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from gpserve.gp.solvers import MAX_EXACT_INPUTS
from gpserve.model import observations
from gpserve.schemas.training import ObservationOptions
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.model.calls import (
    add_observations,
    get_notes,
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    to_table,
    train,
)

(X, SINE), Z = make_sine_data(120), make_sine_data(8, seed=1)[0]
Y = SINE + 3
FIXED = {"kernel": KERNELS["matern52"], "noise": 0.02}
REFIT_NOTE = "Learned the hyperparameters again."


def assert_same_model(model, expected, points=Z):
    for actual in (predict(model, points), predict(reload_model(model), points)):
        for name in ("mean", "variance"):
            assert_allclose(actual[name], predict(expected, points)[name], 0, 1e-8)
    for name in ("log_marginal_likelihood", "noise"):
        assert get_summary(model)[name] == pytest.approx(get_summary(expected)[name], abs=1e-8)
    assert model.description.columns == expected.description.columns


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "log"},
        {"mean": "linear"},
        {"noise": 0},
        {"solver": "vecchia", "neighbours": 9},
    ],
    ids=str,
)
def test_appending_single_rows_matches_training_on_all_rows(options):
    options = FIXED | {"kernel": KERNELS["matern32"]} | options
    model = train(X[:100], Y[:100], **options)
    for i in range(100, 120):
        model = add_observations(model, X[i], Y[i : i + 1])
    assert_same_model(model, train(X, Y, **options))
    assert REFIT_NOTE not in get_notes(model)


def test_appending_replicates_matches_retraining():
    model = add_observations(train(X, Y, **FIXED), X[:5], Y[:5] + 0.1)
    assert_same_model(model, train(np.vstack([X, X[:5]]), np.append(Y, Y[:5] + 0.1), **FIXED))


def test_appending_with_known_noise_matches_retraining():
    noise = np.linspace(0.01, 0.1, 120)
    model = train(X[:100], Y[:100], kernel=FIXED["kernel"], noise=noise[:100])
    expected = train(X, Y, kernel=FIXED["kernel"], noise=noise)
    assert_same_model(add_observations(model, X[100:], Y[100:], noise=noise[100:]), expected)
    assert "they got the typical" in get_notes(add_observations(model, X[100:], Y[100:]))


def test_appending_with_missing_targets_matches_retraining():
    both = np.column_stack([Y, -Y])
    both[::7, 0] = both[110:, 1] = np.nan
    model = add_observations(train(X[:100], both[:100], **FIXED), X[100:], both[100:])
    assert_same_model(model, train(X, both, **FIXED))


def test_appending_a_new_category_matches_retraining():
    columns = {"size": X[:, 0], "kind": np.repeat(["a", "b", "c"], [50, 50, 20])}
    old, new = (
        {k: v[index] for k, v in columns.items()} for index in (slice(100), slice(100, None))
    )
    model = add_observations(train(old, Y[:100], **FIXED), new, Y[100:])
    points = {"size": [0.3, 0.3], "kind": ["a", "c"]}
    assert_same_model(model, train(columns, Y, **FIXED), points)


@pytest.fixture(scope="module")
def learned_model():
    return train(X[:90], Y[:90], noise="constant")


@pytest.mark.parametrize(
    ("rows", "shift", "refit", "expected"),
    [
        (2, 0, "auto", False),
        (30, 0, "auto", True),
        (2, 5, "auto", True),
        (30, 5, False, False),
        (2, 0, True, True),
    ],
)
def test_refit_option_controls_hyperparameter_learning(learned_model, rows, shift, refit, expected):
    model = add_observations(
        learned_model, X[90 : 90 + rows], Y[90 : 90 + rows] + shift, refit=refit
    )
    assert model.description.rows == 90 + rows
    assert (REFIT_NOTE in get_notes(model)) == expected
    assert (get_summary(model)["kernel"] != get_summary(learned_model)["kernel"]) == expected


def test_hyperparameters_are_kept_on_request_when_the_solver_has_to_change(learned_model):
    model = add_observations(
        learned_model, *make_sine_data(2 * MAX_EXACT_INPUTS, seed=2), refit=False
    )
    assert get_summary(model)["solver"] == "vecchia"
    for name in ("kernel", "noise"):
        assert get_summary(model)[name] == get_summary(learned_model)[name]


def test_a_vecchia_append_is_incremental_and_conditions_on_the_new_rows():
    """Near the new rows, the result is the dense formula on the nearest of all the rows."""
    model = train(
        X[:100], Y[:100], kernel="matern32", noise="constant", solver="vecchia", neighbours=9
    )
    options = ObservationOptions(refit=False)
    appended = observations.try_append(model, to_table(X[100:]), to_table(Y[100:], "y"), options)
    before, after = get_summary(model), get_summary(appended)
    assert (after["kernel"], after["mean"]) == (before["kernel"], before["mean"])
    points, lengthscale = X[100:105] + 0.01, np.array(before["kernel"]["lengthscale"])
    for point, mean in zip(points, predict(appended, points)["mean"], strict=True):
        nearest = np.argsort(np.linalg.norm((X - point) / lengthscale, axis=1))[:9]
        offset, noise = before["mean"]["value"], before["noise"]["variance"]
        reference = ReferenceGP(X[nearest], Y[nearest] - offset, before["kernel"], noise, "zero")
        assert nearest.max() >= 100
        assert mean == pytest.approx(offset + reference.predict(point[None])[0][0], abs=1e-8)
    assert_allclose(
        predict(reload_model(appended), points)["mean"], predict(appended, points)["mean"]
    )


def test_a_vecchia_model_of_a_few_rows_gains_neighbours():
    model = add_observations(train(X[:5], Y[:5], solver="vecchia"), X[5:], Y[5:], refit=False)
    assert get_summary(model)["neighbours"] > 30


def test_rows_that_cannot_be_added_are_rejected(learned_model):
    with pytest.raises(InvalidInput, match="same features but different targets"):
        add_observations(train(X, Y, kernel=FIXED["kernel"], noise=0), X[3], [0.0])
    with pytest.raises(InvalidInput, match="trained with a known noise"):
        add_observations(learned_model, X[:1], Y[:1], noise=[0.1])


def test_spellings_of_a_new_category_are_merged():
    model = train({"x": [0, 1, 2, 3], "kind": ["old", "used", "old", "used"]}, [0, 1, 2, 4])
    appended = add_observations(model, {"x": [4, 5], "kind": ["New", "new"]}, [3, 5], refit=False)
    assert appended.encoding.features[1].categories == ("old", "used", "New")


@pytest.mark.parametrize("feature_count", [2, 6])
def test_an_append_to_a_large_table_keeps_its_tree_and_its_answers_on_loading(feature_count):
    inputs, y = make_sine_data(1003, feature_count)
    kernel = {"type": "matern32", "lengthscale": 1, "variance": 1}
    first = train(inputs[:1000], y[:1000], kernel=kernel, solver="vecchia", neighbours=9)
    model = first
    for i in range(1000, 1003):
        model = add_observations(model, inputs[i], y[i : i + 1], refit=False)
    before, after = (each.targets[0].posterior for each in (first, model))
    assert after.index.main_tree is before.index.main_tree
    points = np.vstack([inputs[1000:] + 0.001, make_sine_data(200, feature_count, seed=1)[0]])
    assert_allclose(predict(reload_model(model), points)["mean"], predict(model, points)["mean"])
    nearest = after.find_neighbours(points, 9)
    assert nearest[:3, 0].tolist() == [1000, 1001, 1002]
    if feature_count == 2:
        distances = np.linalg.norm(points[:, None] - after.dataset.aggregated.X, axis=2)
        assert nearest.tolist() == np.argsort(distances)[:, :9].tolist()
