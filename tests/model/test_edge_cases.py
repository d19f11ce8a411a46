"""Inputs that break GP software, sent to a running server on default settings."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.model import queries
from gpserve.schemas.queries import PredictOptions
from gpserve.tables import from_array
from tests.model import calls
from tests.model.calls import make_sine_data, to_json


class RemoteModel:
    def __init__(self, http, X, y, **options):
        self.http = http
        self.summary = self.post_json("/v1/models", X=X, y=y, **options)
        self.target, self.notes = self.summary["targets"][0], " ".join(self.summary["notes"])

    def post_json(self, path, **body):
        result = self.http.post(path, json=to_json(body))
        assert result.is_success, result.text
        return result.json()

    def send_query(self, route, X, **options):
        result = self.post_json(f"/v1/models/{self.summary['name']}/{route}", X=X, **options)
        return {key: np.array(value) for key, value in result.items()}

    def score(self, X, y):
        return self.send_query("score", X, y=y)["targets"][0]


@pytest.fixture
def train(http):
    return lambda X, y, **options: RemoteModel(http, X, y, **options)


@pytest.fixture
def get_error_detail(http):
    def get_detail(X, y, **options):
        result = http.post("/v1/models", json=to_json({"X": X, "y": y, **options}))
        assert result.status_code == 422
        return result.json()["detail"]

    return get_detail


def test_conflicting_replicates_require_noise(train, get_error_detail):
    x, y = [1, 1, 1, 2, 3], [0.9, 1.0, 1.2, 2.0, 2.9]
    assert train(x, y).send_query("predict", [1])["mean"] == pytest.approx([1.03], abs=0.1)
    assert "Rows 0, 1, 2 have the same features" in get_error_detail(x, y, noise=0)


def test_a_noiseless_cubic_is_interpolated(train):
    x = np.linspace(-2, 2, 70)
    result = train(x, x**3).send_query("predict", x)
    assert_allclose(result["mean"], x**3, 0, 1e-3)
    assert min(result["variance"].min(), result["latent_variance"].min()) >= 0


@pytest.mark.parametrize("rows", [90, 91, 150])
def test_a_high_frequency_sine_is_not_fitted_as_noise(train, rows):
    x, z = np.linspace(0, 1, rows), np.linspace(0, 1, 500)
    assert train(x, np.sin(44 * x)).score(z, np.sin(44 * z))["rmse"] < 0.05


@pytest.mark.parametrize(("rows", "features", "active"), [(15, 4, 4), (250, 60, 2)])
def test_few_rows_per_feature_give_an_accurate_fit(train, rows, features, active):
    X = np.random.default_rng(0).random((rows + 300, features))
    y = np.sin(1.5 * X[:, :active]).sum(axis=1) + X[:, 0] * X[:, 1]
    assert train(X[:rows], y[:rows]).score(X[rows:], y[rows:])["r2"] > 0.9


@pytest.mark.parametrize(
    ("origin", "step", "scale"), [(0, 1e5, 1e-6), (1.8e12, 250, 1), (0, 1e-30, 1e40)]
)
def test_extreme_units_give_the_same_predictions(train, origin, step, scale):
    x, z = np.arange(60.0), np.array([3.5, 40.25, 62])
    y = np.sin(x / 5) + np.random.default_rng(0).normal(0, 0.1, 60)
    expected = train(x, y).send_query("predict", z)
    actual = train(origin + step * x, scale * y).send_query("predict", origin + step * z)
    assert_allclose(actual["mean"] / scale, expected["mean"], 1e-6)
    assert_allclose(actual["variance"] / scale**2, expected["variance"], 1e-6)


@pytest.mark.parametrize(
    ("scale", "message"), [(1e90, "reaches 3e+90"), (1e-95, "spans only 2e-95")]
)
def test_a_target_scale_out_of_range_is_rejected(get_error_detail, scale, message):
    assert message in get_error_detail([1, 2, 3], [scale, 2 * scale, 3 * scale])


def test_a_log_transform_accepts_a_target_of_any_scale(train):
    X, y = make_sine_data(30)
    small, large = (
        train(X, c * np.exp(y), transform="log").send_query("predict", X) for c in (1, 1e90)
    )
    assert_allclose(large["variance"] / 1e180, small["variance"], 1e-5)


def test_an_excessive_fold_count_is_rejected(get_error_detail):
    assert "search.folds" in get_error_detail([1, 2, 3], [1, 2, 4], search={"folds": 10**30})


@pytest.mark.parametrize("rows", [1, 2, 30])
@pytest.mark.parametrize("value", [0.0, -7.5])
def test_a_constant_target_is_predicted_exactly(train, rows, value):
    result = train(np.arange(rows), np.full(rows, value)).send_query("predict", [0, 0.5, 100])
    assert_allclose(result["mean"], value, 0, 1e-12)
    assert np.all((result["variance"] > 0) & (result["variance"] < 1e4))


def test_a_constant_feature_is_reported_in_a_note(train):
    x, y = make_sine_data(40, 1)
    model = train({"x": x[:, 0], "flat": np.full(40, 3.0)}, y)
    assert 'nothing is learned about: "flat"' in model.notes
    actual = model.send_query("predict", {"x": [0.4], "flat": [3]})["mean"]
    assert_allclose(actual, np.sin(1.6), 0, 0.1)


@pytest.mark.parametrize("kernel", ["auto", "matern12"])
def test_duplicate_rows_do_not_reduce_the_noise_estimate(train, kernel):
    X, y = make_sine_data(300, 4, noise=0.4)
    with_duplicates = np.r_[:300, :60]
    model = train(X[with_duplicates], y[with_duplicates], kernel=kernel)
    assert "Left out 60 duplicate rows" in model.notes
    assert 0.9 <= model.score(*make_sine_data(1000, 4, noise=0.4, seed=1))["coverage"] <= 0.98


@pytest.mark.parametrize(("duplicates", "rows"), [("auto", 200), ("keep", 200), ("drop", None)])
def test_repeated_counts_are_replicates(train, duplicates, rows):
    x = np.repeat(np.arange(10), 20)
    y = np.random.default_rng(0).poisson(1 + x / 3)
    distinct = len(set(zip(x, y, strict=True)))
    assert train(x, y, duplicates=duplicates).summary["rows"] == (rows or distinct)


def test_many_replicates_use_the_exact_solver(train):
    x = np.repeat(np.linspace(0, 1, 80), 400)
    model = train(x, np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.3, len(x)))
    assert (model.target["solver"], model.summary["rows"]) == ("exact", 32_000)
    assert model.target["noise"]["variance"] == pytest.approx(0.09, rel=0.03)


def test_several_targets_each_have_their_own_variance(train):
    (X, precise), noisy = make_sine_data(80, noise=0.02), 100 * make_sine_data(80, noise=0.5)[1]
    result = train(X, np.column_stack([precise, noisy])).send_query("predict", X[:5])
    for k, y in enumerate((precise, noisy)):
        single = train(X, y).send_query("predict", X[:5])
        for name in ("mean", "variance"):
            assert_allclose(result[name][:, k], single[name], 1e-6)


def test_samples_at_thousands_of_points_are_equal_at_equal_points(train):
    z = np.append(np.linspace(0, 1, 3999), 0.0)
    model = train(*make_sine_data(30, 1))
    draws = model.send_query("sample", z, n_samples=2, seed=1)["samples"]
    assert_allclose(draws[:, 0], draws[:, -1], 0, 1e-12)
    assert 0 < np.abs(draws - model.send_query("predict", z)["mean"]).max() < 1


def test_memory_does_not_scale_with_rows_times_points():
    model = calls.train(*make_sine_data(300), kernel="se", noise="constant")
    points = from_array(make_sine_data(200_000, seed=1)[0])
    tracemalloc.start()
    try:
        assert len(queries.predict(model, points, PredictOptions())["variance"]) == 200_000
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
