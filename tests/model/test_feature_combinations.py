"""Features of the default model in combination, through every query, update and reload."""

import numpy as np
import pytest
from scipy import stats

from gpserve.errors import InvalidInput
from tests.model.calls import (
    add_observations,
    compute_residuals,
    get_summary,
    predict,
    reload_model,
    sample,
    score,
    train,
)

OUTPUTS = ("mean", "variance", "latent_variance", "lower", "upper", "median", "covariance")
OUTPUTS += ("gradient", "variance_gradient")
EXTRA_ROWS = 6

# Each maps the row indices and u in [0, 1) to columns.
FEATURES = {
    "uniform": lambda index, u: {"u": u},
    "skewed": lambda index, u: {"skewed": 10 ** (4 * u)},
    "flag": lambda index, u: {"flag": u.round()},
    "constant": lambda index, u: {"constant": 0 * u + 3},
    "category": lambda index, u: {"category": np.array(list("abc"))[index % 3]},
    "date": lambda index, u: {"date": (np.datetime64("2020-01-01") + index).astype(str)},
    "position": lambda index, u: {"lon": (300 * u + 90) % 360 - 180, "lat": 80 * u[::-1]},
    "level": lambda index, u: {"level": (index % 3 == 0) * 1.0},
    "tiny": lambda index, u: {"tiny": 1e-20 * u},
    "incomplete": lambda index, u: {"incomplete": np.where(index % 5 == 4, np.nan, u)},
}
TARGETS = {
    "signed": lambda f, rng: f - 1,
    "outliers": lambda f, rng: f + 15 * (np.arange(len(f)) % 17 == 1),
    "positive": lambda f, rng: np.exp(3 * f),
    "huge": lambda f, rng: 1e30 * np.exp(f),
    "classes": lambda f, rng: (f > np.median(f)) * 1.0,
    "counts": lambda f, rng: rng.poisson(np.exp(f - 0.5)) * 1.0,
    "constant": lambda f, rng: 0 * f + 2.5,
}
CASES = [
    (1, "uniform category", "positive", {}),
    (2, "date flag", "signed counts", {}),
    (5, "position constant", "classes", {"likelihood": "bernoulli"}),
    (19, "category uniform level", "constant " * 3, {"fidelity": "level", "target_model": "pca"}),
    (25, "skewed flag incomplete", "positive classes", {}),
    (25, "position date", "counts", {}),
    (25, "tiny flag constant", "huge", {"select": True}),
    (25, "skewed level", "classes", {"fidelity": "level"}),
    (30, "skewed flag incomplete", "positive " * 3, {"target_model": "pca", "transform": "log"}),
    (40, "date flag", "outliers", {"solver": "vecchia", "neighbours": 8}),
]


def select_rows(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def assert_reloads_unchanged(model, X):
    result, reloaded = predict(model, X, *OUTPUTS), predict(reload_model(model), X, *OUTPUTS)
    assert all(np.isfinite(result[name]).all() for name in OUTPUTS)
    assert (result["lower"] <= result["upper"]).all()
    std = np.sqrt(result["variance"])
    tolerance = 1e-3 * std + 1e-7 * np.abs(result["mean"])
    assert (np.abs(reloaded["mean"] - result["mean"]) <= tolerance).all()
    assert (np.abs(np.sqrt(reloaded["variance"]) - std) <= tolerance).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("row_count", "features", "targets", "options"), CASES)
def test_results_are_finite_and_unchanged_by_reloading(row_count, features, targets, options):
    rng, index = np.random.default_rng(row_count), np.arange(row_count + EXTRA_ROWS)
    X, f = {}, 0.05 * rng.standard_normal(len(index))
    for name in features.split():
        u = rng.random(len(index))
        X, f = X | FEATURES[name](index, u), f + np.sin(3 * u)
    y = {f"y{k}": TARGETS[name](f * (1 + k / 10), rng) for k, name in enumerate(targets.split())}
    for values in y.values():
        values[7::20] = np.nan  # Failed runs.
    training, new, test = np.split(index, [row_count, row_count + EXTRA_ROWS // 2])
    query = select_rows(X, test)

    model = train(select_rows(X, training), select_rows(y, training), **options)
    assert_reloads_unchanged(model, query)
    assert np.isfinite(sample(model, query, 3, noise=True)).all()
    assert np.isfinite(sample(model, query, 2, pathwise=True)).all()
    assert np.isfinite(score(model, query, select_rows(y, test))["nll"])
    assert np.isfinite(compute_residuals(model)["variance"]).all()

    model = add_observations(model, select_rows(X, new), select_rows(y, new), refit=False)
    assert_reloads_unchanged(model, query)
    assert_reloads_unchanged(add_observations(model, None, remove=[0], refit=False), query)


def test_series_keeps_its_outliers_when_rows_change_without_a_refit():
    rng, t = np.random.default_rng(0), np.arange(147.0)
    signal = 10 * (t % 7 == 5) + 0.02 * t
    y = signal + 0.1 * rng.standard_normal(len(t)) + 6 * np.isin(t, [60, 128])
    model = train({"t": t[:140]}, y[:140], time="t")
    removed = add_observations(model, None, remove=[0], refit=False)
    appended = add_observations(model, {"t": [140]}, [signal[140] + 6], refit=False)
    assert get_summary(removed)["outliers"] == [59, 127]
    assert get_summary(appended)["outliers"] == [60, 128, 140]
    for updated in (removed, appended):
        assert predict(updated, {"t": t[140:]})["mean"] == pytest.approx(signal[140:], abs=0.3)


def test_short_series_keeps_large_outliers_after_a_removal():
    t = np.arange(40.0)
    y = np.sin(0.75 * (t % 6)) + 0.05 * np.random.default_rng(0).standard_normal(40)
    model = train({"t": t}, y + 15 * np.isin(t, [1, 20]), time="t")
    assert get_summary(model)["outliers"] == [1, 20]
    removed = add_observations(model, None, remove=[4], refit=False)
    assert get_summary(removed)["outliers"] == [1, 19]


def test_failed_run_changes_no_prediction():
    rng = np.random.default_rng(0)
    X = np.column_stack([10 ** (3 * rng.random(40)), rng.integers(2, size=40)])
    y = np.log(X[:, 0]) + 0.1 * X[:, 1] + 0.05 * rng.standard_normal(40)
    query = [[2, 0], [500, 1], [30, None]]
    expected = predict(train(X, y), query)
    result = predict(train(np.vstack([X, [-1, 0.5]]), np.append(y, np.nan)), query)
    assert result["mean"] == pytest.approx(expected["mean"])
    assert result["variance"] == pytest.approx(expected["variance"])


@pytest.mark.parametrize(
    ("options", "row", "message"),
    [
        ({"log_features": ["a"]}, [-0.5, 1], '"a" is -0.5 in a new row'),
        ({"coordinates": ["a", "b"]}, [10, 120], "latitude, with the value 120"),
    ],
)
def test_append_rejects_a_row_that_a_refit_would_reject(options, row, message):
    X = 1 + 60 * np.random.default_rng(0).random((15, 2))
    model = train(X, np.sin(X[:, 0] / 20), features=["a", "b"], kernel="matern52", **options)
    with pytest.raises(InvalidInput, match=message):
        add_observations(model, [row], [0.0], refit=False)


@pytest.mark.filterwarnings("error")
def test_score_accepts_a_value_outside_the_support_of_the_automatic_transform():
    rng = np.random.default_rng(0)
    X = rng.random((40, 2))
    model = train(X, np.exp(5 * X[:, 0] + 0.1 * rng.standard_normal(40)))
    assert get_summary(model)["transform"] == "log"
    query, y = [[0, 0.5], [0.1, 0.5], [0.2, 0.2]], [-1.0, 0.0, 2.5]
    result = predict(model, query)
    normal_nll = -stats.norm.logpdf(y, result["mean"], np.sqrt(result["variance"]))
    total = normal_nll[:2].sum() + score(model, query[2:], y[2:])["nll"]
    assert score(model, query, y)["nll"] == pytest.approx(total / 3)
