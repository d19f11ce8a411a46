"""The client's results equal the API's responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpserve import errors
from gpserve.schemas import queries


def test_prediction_equals_api_response(client, http, training_data):
    X, y = training_data
    model = client.train(X, np.c_[y, -y], kernel="se")
    options = {
        "outputs": list(queries.Output.__args__),
        "quantiles": [0.1, 0.5],
        "level": 0.8,
        "threshold": 0.5,
    }
    for points in (X[:2], np.r_[X, X + 0.01]):  # a JSON response and an NPZ response
        expected = http.post(
            f"/v1/models/{model.name}/predict", json={"X": points.tolist(), **options}
        ).json()
        prediction = model.predict(points, **options)
        assert (prediction.version, prediction.notes) == (
            expected.pop("version"),
            expected.pop("notes"),
        )
        for key, values in expected.items():
            assert_array_equal(getattr(prediction, key), np.array(values), strict=True)


def test_model_queries_return_arrays(client, training_data):
    X, y = training_data
    model = client.train(X, y, features=["a", "b"], kernel="se")
    result = model.sample(X[:3], n_samples=4)
    assert result.samples.shape == (4, 3)
    assert_array_equal(model.sample(X[:3], n_samples=4, seed=result.seed).samples, result.samples)
    error = np.sqrt(np.mean((model.predict(X).mean - y) ** 2))
    assert model.score(X, y).targets[0].rmse == pytest.approx(error)
    residuals = model.residuals()
    assert_allclose(residuals.mean + residuals.residual, y)
    assert_array_equal(model.data().X["b"], X[:, 1])
    imputation = model.impute([[0.5, np.nan]], n_samples=3)
    assert (
        imputation.X[0, 0] == 0.5
        and imputation.variance[0, 1] > 0
        and imputation.samples.shape == (3, 1, 2)
    )


def test_simulator_operations_match_linear_function(client):
    runs = client.design({"a": (0, 1), "b": np.array([0, 1])}, n=20)
    assert runs.features == ["a", "b"]
    model = client.train(runs.X, runs.X @ [2, 1], features=runs.features, kernel="se")
    assert_allclose(model.suggest(goal="maximize").X, [[1, 1]], atol=0.1)
    assert_allclose(model.sensitivity(n_samples=1024).total, [0.8, 0.2], atol=0.03)
    calibration = model.calibrate({"a": [0.2, 0.6]}, [0.7, 1.5], parameters=["b"], noise=1e-4)
    assert calibration.parameters["b"].mean == pytest.approx(0.3, abs=0.02)
    assert calibration.samples["b"].shape == (1000,)


def test_operations_run_without_model(client):
    prior = client.prior([0.0, 1.0], kernel={"type": "se", "lengthscale": np.float32(1)})
    assert prior.covariance[0, 1] == pytest.approx(np.exp(-0.5))
    table = {"a": range(8), "b": [0, 2, 4, None, 8, 10, 12, 14], "c": list("xyxyxyxy")}
    imputation = client.impute(table).X
    assert imputation["b"][3] == pytest.approx(6, abs=0.3) and list(imputation["c"]) == table["c"]
    assert [column.missing for column in client.columns(table).columns] == [0, 1, 0]


def test_model_handle_selects_expected_version(client, training_data):
    X, y = training_data
    first = client.train(X, y, name="client-versions", kernel="se")
    newest, pinned = client.model(first.name), client.model(first.name, 1)
    second = client.train(X, -y, name=first.name, kernel=first.summary.targets[0].kernel)
    assert [model.predict(X).version for model in (first, second, newest, pinned)] == [1, 2, 2, 1]
    pinned.delete()
    assert [entry.version for entry in second.versions()] == [2]
    second.delete()
    with pytest.raises(errors.NotFound):
        client.model(first.name)


@pytest.mark.parametrize("suffix", [None, "", "@1"])
def test_observations_accumulate_on_same_handle(client, training_data, suffix):
    X, y = training_data
    model = client.train(X[:30], y[:30], kernel="se")
    if suffix is not None:
        model = client.model(model.name + suffix)
    model.observe(X[30:35], y[30:35])
    model = model.observe(X[35:], y[35:])
    assert (model.version, model.summary.rows, model.predict(X).version) == (3, 40, 3)


def test_imported_model_matches_and_is_listed(client, training_data, tmp_path, monkeypatch):
    X, y = training_data
    model = client.train(X, y, kernel="se")
    model.export(tmp_path / "m.gpserve")
    copy = client.import_model(tmp_path / "m.gpserve", "client-copy")
    assert_allclose(copy.predict(X).mean, model.predict(X).mean)
    names = [entry.name for entry in client.models()]
    monkeypatch.setattr("gpserve.client.connection.PAGE_SIZE", 1)
    assert {model.name, copy.name} <= set(names)
    assert [entry.name for entry in client.models()] == names


@pytest.mark.parametrize("name", ["", "..", "a/../b", "a?version=1", "a/versions"])
def test_model_name_cannot_select_another_route(client, training_data, name):
    client.train(*training_data, name="a", kernel="se")
    with pytest.raises((errors.NotFound, errors.InvalidInput)):
        client.model(name)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"kernel": {"type": "se", "lengthscale": np.nan}}, "lengthscale"),
        ({"kernel": {"type": "sum", "of": [{"type": "se", "variance": np.nan}]}}, "variance"),
        ({"neighbours": np.float32("nan")}, "neighbours"),
    ],
)
def test_nan_option_is_rejected_instead_of_omitted(client, training_data, options, field):
    with pytest.raises(errors.InvalidInput, match=f"{field}|NaN"):
        client.train(*training_data, **options)
