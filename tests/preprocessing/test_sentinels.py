import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpserve.imputation.table_imputation import impute_table
from gpserve.preprocessing.encoding_inference import infer_encoding
from gpserve.schemas.files import FileOptions
from gpserve.schemas.imputation import ImputeOptions
from gpserve.schemas.training import TrainOptions
from gpserve.tables import CSV, from_json, read_file
from tests.preprocessing.helpers import (
    build_table,
    encode_query,
    infer_json_encoding,
    reload_encoding,
)

RNG = np.random.default_rng(0)
NORMAL, UNIFORM = RNG.standard_normal(40), RNG.random(40)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (NORMAL, [-9999, -9999]),
        (NORMAL, [-999, -9999, 9999]),
        (NORMAL, [float(np.float32(-999.9))]),
        (NORMAL, [float(np.float32(99999.99))]),
        (NORMAL, [9999999.99, -99999999]),
        (315 + 100 * UNIFORM, [-99.99]),
        (360 * UNIFORM - 180, [-999]),
        (np.rint(18 + 70 * UNIFORM), [999]),
        (np.rint(UNIFORM), [-99]),
    ],
)
def test_sentinels_are_missing_in_features_and_targets(values, codes):
    column = [*codes, *values.tolist()]
    _, rows, notes = infer_json_encoding({"a": column}, column[::-1])
    expected = np.r_[np.full(len(codes), np.nan), values]
    assert_array_equal(rows.X[:, 0], expected)
    assert_array_equal(rows.y[::-1, 0], expected)
    assert ["missing value" in note for note in notes] == [True, True]


@pytest.mark.parametrize(
    "values",
    [
        [-999, *(2000 * NORMAL)],
        [-999, *(-900 * UNIFORM)],
        [999, *(700 * UNIFORM)],
        [-5000, *NORMAL],
        [99, *(95 + UNIFORM)],
        [9.99, 14.99, 19.99, 99.99],
        [-99, 1, 101, 201],
        [-999, 0, 999],
        *([sign * 10**exponent, *NORMAL] for sign in (1, -1) for exponent in range(2, 10)),
        [99999998, *NORMAL],
    ],
)
def test_real_values_are_kept(values):
    values = list(map(float, values))
    _, rows, notes = infer_json_encoding({"a": values}, values)
    assert (rows.X[:, 0].tolist(), rows.y[:, 0].tolist(), notes) == (values, values, [])


def test_later_rows_use_stored_sentinels():
    X = {"a": [*NORMAL.tolist(), 999], "b": [*UNIFORM.tolist(), 0], "c": [-2000, 2000] * 20 + [1]}
    encoding = reload_encoding(infer_json_encoding(X, [*NORMAL.tolist(), -99])[0])
    table, notes = build_table([[999, -9999, -999], [99, 999, 5]]), []
    rows = encoding.encode_rows(table, build_table([-99, -9999], "y"), notes)
    assert_array_equal(rows.X, [[np.nan, np.nan, -999], [99, 999, 5]])
    assert np.isnan(rows.y).all()
    assert len(notes) == 3
    assert table.cells[0, 0] == 999


def test_unseen_sentinel_in_query_is_missing():
    encoding = infer_json_encoding(NORMAL.tolist(), UNIFORM.tolist())[0]
    assert_array_equal(encode_query(encoding, [-9999, -1000, -99])[:, 0], [np.nan, -1000, -99])


@pytest.mark.parametrize("options", [{"kernel": "se"}, {"search": {}}])
def test_kernel_or_search_disables_sentinels(options):
    values = [-9999, *NORMAL.tolist()]
    encoding, rows, _ = infer_json_encoding(values, values, **options)
    assert rows.X[0, 0] == rows.y[0, 0] == encode_query(encoding, [-9999])[0, 0] == -9999


def test_missing_option_disables_sentinels():
    text = "x,y\n-9999,-9999\n" + "".join(f"{k},{k % 3}\n" for k in range(9))
    table = read_file(text.encode(), CSV, FileOptions(missing=["NA"]))
    rows = infer_encoding(table, None, TrainOptions(target="y"), [])[1]
    assert rows.X[0, 0] == rows.y[0, 0] == -9999


def test_impute_fills_sentinel_cells():
    a, b = 6 + UNIFORM, 12 + 2 * UNIFORM + 0.01 * NORMAL
    X = {"a": [-9999, None, *a[2:].tolist()], "b": b.tolist()}
    result = impute_table(from_json(X), ImputeOptions())
    np.testing.assert_allclose(result["X"]["a"], a, atol=0.1)
    assert result["variance"]["a"][0] > 0
