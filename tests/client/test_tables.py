"""A table has the same meaning in any container and in either request encoding."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from gpserve import File, errors
from gpserve.client import request_body
from gpserve.client.request_body import PARQUET
from gpserve.client.results import NPZ

FIXED_HYPERPARAMETERS = {
    "kernel": {"type": "se", "lengthscale": 2.0, "variance": 1.0},
    "noise": 0.1,
}
MIXED_TABLE = {
    "size": [1.5, None, 3.0, 4.5, 2.0, 0.5],
    "count": [1, 2, None, 4, 5, 6],
    "kind": ["a", "b", None, "a", "b", "a"],
    "code": ["1", "2", "1", "2", "1", "2"],
    "day": [date(2024, 1, 1) + timedelta(days) for days in range(5)] + [None],
    "wait": [timedelta(seconds=s) for s in range(6)],
    "on": [True, False, True, True, False, False],
}
Y = [1.0, 2.0, 0.5, 1.5, 3.0, 2.5]


@pytest.fixture(params=["json", "parquet"])
def encoding(request, monkeypatch):
    if request.param == "parquet":
        monkeypatch.setattr(request_body, "MIN_PARQUET_CELLS", 0)
    return request.param


@pytest.mark.parametrize(
    "container",
    [
        dict,
        lambda table: pl.DataFrame(table).to_dicts(),
        pl.DataFrame,
        pd.DataFrame,
        lambda table: pd.DataFrame(table).astype({"day": "M8[ns]"}).convert_dtypes(),
        lambda table: pd.DataFrame(table).astype({"kind": "category"}),
    ],
)
def test_all_containers_store_same_rows(client, transport, encoding, container):
    model = client.train(container(MIXED_TABLE), Y, **FIXED_HYPERPARAMETERS)
    assert encoding in transport.get_last_post_media_types()[0]
    expected = MIXED_TABLE | {
        "day": [day and day.isoformat() for day in MIXED_TABLE["day"]],
        "wait": list(range(6)),
    }
    stored = {
        name: [None if cell != cell else cell for cell in cells]
        for name, cells in model.data().X.items()
    }
    assert stored == expected


@pytest.mark.parametrize(
    ("reshape", "options", "features", "targets", "shape"),
    [
        (lambda X, y: (X, y), {}, ["x1", "x2"], ["y"], (40,)),
        (lambda X, y: (X.tolist(), y[:, None]), {}, ["x1", "x2"], ["y"], (40, 1)),
        (
            lambda X, y: (X, np.c_[y, y]),
            {"features": ("a", "b")},
            ["a", "b"],
            ["y1", "y2"],
            (40, 2),
        ),
        (lambda X, y: (X[:, 0], y), {"target": "t, s"}, ["x1"], ["t, s"], (40,)),
        (lambda X, y: (pd.DataFrame(X), pd.Series(y, name="t")), {}, ["x1", "x2"], ["t"], (40,)),
        (lambda X, y: (pl.Series("a", X[:, 0]), pl.Series(y)), {}, ["a"], ["y"], (40,)),
        (lambda X, y: ({"x": X[:, 0], "y": X[:, 1]}, y), {}, ["x", "y"], ["y"], (40,)),
        (lambda X, y: ({"a": X[:, 0], "t": y}, None), {"target": "t"}, ["a"], ["t"], (40,)),
        (lambda X, y: ({"a": X[:, 0], "t": y}, None), {"target": ["t"]}, ["a"], ["t"], (40, 1)),
        (lambda X, y: (np.c_[X, y], None), {"target": "x3"}, ["x1", "x2"], ["x3"], (40,)),
    ],
)
def test_names_and_shapes_do_not_depend_on_encoding(
    client, training_data, encoding, reshape, options, features, targets, shape
):
    X, y = reshape(*training_data)
    model = client.train(X, y, **options, **FIXED_HYPERPARAMETERS)
    assert (model.features, [t.name for t in model.summary.targets]) == (features, targets)
    mean = model.predict(X).mean
    assert mean.shape == shape
    error = np.sqrt(np.mean((mean.reshape(40, -1)[:, 0] - training_data[1]) ** 2))
    assert model.score(X, y).targets[0].rmse == pytest.approx(error)


def test_large_table_uses_parquet_and_npz(client, transport, training_data):
    model = client.train(*training_data, **FIXED_HYPERPARAMETERS)
    points = np.random.default_rng(1).random((5000, 2)).astype(np.float32)
    mean = model.predict(points).mean
    assert transport.get_last_post_media_types() == (PARQUET, NPZ)
    assert_allclose(mean[:5], model.predict(points[:5]).mean)
    assert mean.flags.writeable


def test_imputed_matrix_is_returned_as_matrix(client, training_data, encoding):
    X = np.ma.masked_greater(np.c_[training_data[0], training_data[1]], 1.9)
    imputation = client.impute(X, n_samples=2, kernel="se")
    assert_array_equal(imputation.X[~X.mask], X.compressed())
    assert_array_equal(imputation.variance > 0, X.mask)
    assert X.mask.any() and imputation.samples.shape == (2, 40, 3)


def test_frame_row_and_categorical_dtype_are_preserved(client, training_data):
    frame = pd.DataFrame({"a": training_data[0][:, 0], "b": np.arange(40) % 3})
    model = client.train(frame.astype({"b": "category"}), training_data[1], **FIXED_HYPERPARAMETERS)
    assert model.summary.columns[1].type == "category"
    assert_allclose(model.predict(frame.iloc[4][::-1]).mean, model.predict(frame).mean[4:5])


def test_imputed_records_are_returned_as_records(client, encoding):
    records = [{"a": k, "b": None if k == 2 else 2.0 * k, "c": "xy"[k % 2]} for k in range(12)]
    imputation = client.impute(records, n_samples=2, kernel="se")
    assert imputation.X[2] == {"a": 2, "b": pytest.approx(4, abs=0.5), "c": "x"}
    assert imputation.X[3:] == imputation.samples[1][3:] == records[3:]
    assert [row["b"] > 0 for row in imputation.variance] == [k == 2 for k in range(12)]


def test_series_with_string_index_is_row_or_column(client, training_data):
    frame = pd.DataFrame(training_data[0], [f"run {k}" for k in range(40)], ["a", "b"])
    ratio = frame.a / (1 + frame.b)  # a series with no name
    model = client.train(frame, ratio, **FIXED_HYPERPARAMETERS)
    assert_array_equal(model.data().y, ratio)
    assert_allclose(model.predict(frame.loc["run 4"][::-1]).mean, model.predict(frame).mean[4:5])
    assert client.train(ratio, frame.a, **FIXED_HYPERPARAMETERS).predict(ratio).mean.shape == (40,)


def test_single_point_is_accepted_as_scalars(client, training_data):
    model = client.train(*training_data, **FIXED_HYPERPARAMETERS).observe(
        {"x2": 0.2, "x1": 0.1}, np.float64(0.5)
    )
    rows = model.data()
    assert (rows.X["x1"][-1], rows.X["x2"][-1], rows.y[-1]) == (0.1, 0.2, 0.5)


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_open_file_is_sent(client, tmp_path, mode):
    (tmp_path / "a.csv").write_text("x,y\n1.5,2\n2.5,3\n")
    with (tmp_path / "a.csv").open(mode) as file:
        model = client.train(file, target="y", **FIXED_HYPERPARAMETERS)
    assert model.data().X["x"].tolist() == [1.5, 2.5]


def test_file_options_are_sent_to_service(client, tmp_path):
    (tmp_path / "a.csv").write_bytes("größe;y\n1,5;2\n2,5;3\n".encode("cp1252"))
    model = client.train(
        File(tmp_path / "a.csv", encoding="cp1252"), target="y", **FIXED_HYPERPARAMETERS
    )
    assert model.data().X["größe"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1.0], [np.inf]], [1, 2], "Infinity"),
        ([[1, 2], [3]], [1, 2], r"X\[1\] has 1 values"),
        ([[1], [2]], [1, 2, 3], "X has 2 rows but y has 3"),
        (np.zeros((0, 2)), [], "at least one row"),
        (np.zeros((2, 2, 2)), [1, 2], "a cell must be"),
        ({"a": [1, 2], "b": [1, 2]}, "b", 'train with target="b"'),
        ([[1j], [2j]], [1, 2], "complex cannot be sent"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], 'two columns named "a"'),
        ({1: [1, 2], "1": [3, 4]}, [1, 2], 'two columns named "1"'),
    ],
)
def test_invalid_table_raises_descriptive_error(client, encoding, X, y, message):
    with pytest.raises(errors.InvalidInput, match=message):
        client.train(X, y)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(arrays(st.sampled_from(["f8", "f4", "f2", "i8"]), array_shapes(max_dims=2)))
def test_json_encoding_is_lossless(array):
    sent = json.loads(request_body.encode_tables(array, None, {}, lambda *_: None).content)["X"]
    assert "NaN" not in json.dumps(sent)
    assert_array_equal(np.array(sent, array.dtype), array, strict=True)


@pytest.mark.parametrize(
    ("wrap_column", "options"),
    [
        (lambda codes: codes, {}),
        (lambda codes: codes.rename("code"), {}),
        (lambda codes: {"code": codes}, {}),
        (pd.DataFrame, {}),
        (pd.DataFrame, {"features": ["code"]}),
        (lambda codes: pd.DataFrame({7: codes}), {}),
    ],
)
def test_categorical_dtype_is_used_in_any_container(client, encoding, wrap_column, options):
    X = wrap_column(pd.Series([10, 20, 30] * 2, dtype="category"))
    model = client.train(X, Y, **options, **FIXED_HYPERPARAMETERS)
    (trained,), (reported,) = model.summary.columns, client.columns(X).columns
    assert trained.categories == reported.categories == ["10", "20", "30"]


def test_option_in_both_file_and_call_is_rejected(client):
    with pytest.raises(errors.InvalidInput, match="`separator` is ';' in the File but ','"):
        client.train(File(b"a;y\n1;2\n", separator=";"), target="y", separator=",")


def test_data_frame_option_keeps_column_names(client):
    runs = client.design(pd.DataFrame({"b": [10, 11], "a": [0, 1]}), n=4)
    assert runs.features == ["b", "a"] and runs.X[:, 0].min() >= 10


def test_target_named_like_feature_keeps_feature(client, training_data, encoding):
    frame = pd.DataFrame(training_data[0], columns=["a", "b"])
    y = np.sin(frame.a)  # pandas names the result "a"
    model = client.train(frame[:30], y[:30], kernel="se").observe(frame[30:], y[30:])
    assert model.features == ["a", "b"]
    assert_array_equal(model.data().X["a"], frame.a)
    assert_array_equal(model.data().y, y)
    assert_allclose(model.predict({"a": 0.5, "b": 0.5}).mean, np.sin(0.5), atol=1e-3)
    assert model.score(frame, y).targets[0].rmse < 1e-3
    single = client.train(frame.a, y, kernel="se")
    assert_allclose(single.predict([0.5]).mean, np.sin(0.5), atol=1e-3)


def test_target_that_is_also_in_frame_does_not_predict_itself(client, training_data, encoding):
    frame = pd.DataFrame(training_data[0], columns=["a", "b"])
    assert client.train(frame, frame.a, **FIXED_HYPERPARAMETERS).features == ["b"]


def test_workbook_sheet_is_selected(client, tmp_path):
    path = tmp_path / "runs.xlsx"
    with pd.ExcelWriter(path) as writer:
        for sheet in ("2023", "2024"):
            table = pd.DataFrame({"x": [1.0, 2.5, 4.0], "y": [int(sheet), 0, 1]})
            table.to_excel(writer, sheet_name=sheet, index=False)
    for source, expected in ((path, 2023), (File(path, sheet="2024"), 2024)):
        assert client.train(source, target="y", **FIXED_HYPERPARAMETERS).data().y[0] == expected
