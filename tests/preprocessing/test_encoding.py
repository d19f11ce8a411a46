import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pydantic import ValidationError

from gpserve.errors import InvalidInput
from gpserve.preprocessing.stored_encoding import (
    StoredEncoding,
    from_stored_encoding,
    to_stored_encoding,
)
from tests.preprocessing.helpers import (
    build_table,
    encode_query,
    infer_json_encoding,
    reload_encoding,
)

NAN = np.nan
PUMPS = {
    "rpm": [900, 1200, None, 1500, 1500],
    "Kind": ["b", "a", "b", None, "a"],
    "built": ["1970-01-02", "1970-02-01", "1970-01-01T12:00", None, "1970-01-02"],
    "flow": [1.0, 2.0, 3.0, None, 5.0],
}


@pytest.fixture(scope="module")
def pump_encoding():
    return infer_json_encoding(PUMPS, target="flow")[0]


def test_numbers_categories_and_dates_round_trip():
    encoding, rows, notes = infer_json_encoding(PUMPS, target="flow")
    expected = [[900, 1, 1], [1200, 0, 31], [NAN, 1, 0.5], [1500, NAN, NAN], [1500, 0, 1]]
    assert_array_equal(rows.X, expected)
    assert_array_equal(rows.y[:, 0], [1, 2, 3, NAN, 5])
    assert (encoding.targets, encoding.flat, notes) == (("flow",), True, [])
    assert_array_equal(encode_query(encoding, encoding.decode_matrix(rows.X)), expected)
    rpm, kind, built = encoding.summarise_columns(rows.X)
    assert (rpm.min, rpm.typical, rpm.max, rpm.missing) == (900, 1350, 1500, 1)
    assert (kind.categories, built.max) == (["a", "b"], "1970-02-01T00:00:00")


@pytest.mark.parametrize(
    "query",
    [
        [[7, "b", "1970-01-03"]],
        [7, "b", "1970-01-03"],
        [7, "b", 2],
        [{"built": "3 Jan 1970", "id": "x", "kind": "B", "RPM": 7}],
        "Built;RPM;kind;flow\n1970/01/03;7,0; b ;typo\n",
    ],
)
def test_query_accepts_any_form_order_and_case(pump_encoding, query):
    assert_array_equal(encode_query(pump_encoding, query), [[7, 1, 2]])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ([[1, 2]], r'X\[0\] has 2 values, but the features number 3 \("rpm", "Kind", "built"\)'),
        ([1, 2], "X has 2 values"),
        ([{"kind": "a"}], 'no column "rpm".*also lacks "built".*may be null'),
        ([{"rmp": 1, "Kind": "a", "built": None}], 'no column "rpm".*Did you mean "rmp"'),
        ([["fast", "a", None]], r'X\[0\]\[0\] is "fast", but "rpm" holds numbers'),
        ([1, "a", "soon"], r'X\[2\] is "soon", but "built" holds dates'),
        ("rpm,Kind,built\n1,a,45000\n", "holds dates"),
    ],
)
def test_error_names_invalid_query_cell(pump_encoding, query, message):
    with pytest.raises(InvalidInput, match=message):
        encode_query(pump_encoding, query)


def test_names_that_differ_only_in_case_are_not_confused():
    encoding, _, _ = infer_json_encoding({"t": [1, 2], "T": [3, 4]}, [0, 1])
    assert_array_equal(encode_query(encoding, {"T": [5], "t": [6]}), [[6, 5]])
    with pytest.raises(InvalidInput, match='no column "t"'):
        encode_query(encoding, {"T": [5]})


def test_unseen_category_is_noted_and_can_be_added(pump_encoding):
    notes, query = [], [[1, "z", None], [1, "b", None]]
    assert_array_equal(encode_query(pump_encoding, query, notes)[:, 1], [-1, 1])
    assert '"z"' in notes[0]
    assert_array_equal(
        encode_query(pump_encoding.add_categories(build_table(query)), query)[:, 1], [2, 1]
    )


def test_date_order_is_stored():
    encoding, _, _ = infer_json_encoding("day,y\n13/01/1970,1\n02/01/1970,2\n", target="y")
    encoding = reload_encoding(encoding)
    assert_array_equal(encode_query(encoding, ["01/02/1970", "1970-01-05"]), [[31], [4]])
    with pytest.raises(InvalidInput, match="holds dates"):
        encode_query(encoding, ["01/13/1970"])


def test_a_year_is_not_read_as_a_count_of_days():
    encoding, _, _ = infer_json_encoding("day,y\n1959-01-01,1\n1960-01-01,2\n", target="y")
    with pytest.raises(InvalidInput, match='Write "1961-01-01" or "1975-05-16"'):
        encode_query(encoding, [None, 1961, 1962])
    assert_array_equal(encode_query(encoding, [1961, 19_000]), [[1961], [19_000]])


def test_compact_dates_require_all_values_valid():
    encoding, rows, _ = infer_json_encoding(
        {"day": [19700102, None], "id": [19700102, 19700199]}, [1, 2]
    )
    assert_array_equal(rows.X, [[1, 19700102], [NAN, 19700199]])
    assert_array_equal(encode_query(encoding, [[19700103, 1]]), [[2, 1]])


def test_codes_are_the_same_in_json_and_in_files():
    encoding, rows, _ = infer_json_encoding(
        "zone,y\n10,1\n2,2\n10.0,3\n", target="y", categorical=["zone"]
    )
    assert encoding.decode_matrix(rows.X) == {"zone": [10, 2, 10]}
    assert_array_equal(encode_query(encoding, [2, 10.0, "10", "02"])[:, 0], [0, 1, 1, 0])


def test_quoted_numbers_are_labels_only_if_few_and_whole():
    X = {"grade": ["1", "2", "1"], "size": ["1.5", "2", "3"], "on": [True, False, None]}
    types = [feature.type for feature in infer_json_encoding(X, [1, 2, 3])[0].features]
    assert types == ["category", "number", "number"]


def test_spellings_of_a_category_are_merged_but_short_codes_are_not():
    X = {"sex": ["male", "Male", "male", "female"], "gene": ["AA", "Aa", "aa", "aa"]}
    encoding, _, notes = infer_json_encoding(X, [1, 2, 3, 4])
    assert [f.categories for f in encoding.features] == [("female", "male"), ("AA", "Aa", "aa")]
    assert '"Male"' in notes[0]


def test_identifiers_are_omitted_unless_categorical():
    X = {"id": [f"run-{i}" for i in range(30)], "x": list(range(30))}
    encoding, _, notes = infer_json_encoding(X, X["x"])
    assert encoding.names == ("x",)
    assert '"id" was left out' in notes[0]
    assert infer_json_encoding(X, X["x"], categorical=["id"])[0].names == ("id", "x")


def test_options_select_columns():
    X = {"a": [1, 2], "b": [3, 4], "v": [0.1, 0.2], "p": [5, 6], "q": [7, 8]}
    encoding, rows, _ = infer_json_encoding(X, target=["q", "P"], ignore=["a"], noise_column="v")
    assert (encoding.names, encoding.targets, encoding.flat) == (("b",), ("q", "p"), False)
    reencoded = encoding.encode_rows(build_table(X), None, [])
    for encoded in (rows, reencoded):
        assert_array_equal(encoded.y, [[7, 5], [8, 6]])
        assert_array_equal(encoded.noise, [0.1, 0.2])
    assert infer_json_encoding(X, target="q", features=["b", "a"])[0].names == ("b", "a")


def test_copy_of_target_is_not_feature():
    assert infer_json_encoding({"a": [1, 2], "q": [7, 8]}, {"q": [7, 8]})[0].names == ("a",)


def test_plain_rows_may_be_as_wide_as_in_training():
    options = {"features": ["id", "x", "y"], "target": "y", "ignore": ["id"]}
    encoding, _, _ = infer_json_encoding([[1, 2, 3], [4, 5, 6]], **options)
    for query in ([[8]], [[7, 8]], [[7, 8, 9]]):
        assert_array_equal(encode_query(encoding, query), [[8]])
    assert_array_equal(encoding.encode_rows(build_table([[7, 8, 9]]), None, []).y, [[9]])


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (PUMPS, None, {}, 'set `target` to one of the columns "rpm", "Kind", "built", "flow"'),
        (PUMPS, None, {"target": "flwo"}, 'Did you mean "flow"'),
        (PUMPS, None, {"target": "flow", "ignore": ["rmp"]}, '`ignore`. Did you mean "rpm"'),
        (PUMPS, None, {"target": "built"}, "more than two classes are not supported"),
        (PUMPS, None, {"target": "rpm", "noise_column": "flow"}, r'X\["flow"\]\[3\] is null'),
        ({"a": [1, 2, "3,O"]}, [1, 2, 3], {}, r'X\["a"\]\[2\] is "3,O".*`categorical`'),
        ({"a": [1, 2], "b": [None, None]}, [1, 2], {}, 'Column "b" has no values'),
        ([f"{i}.5 kg" for i in range(9)] * 3, [1] * 27, {}, "a number with a unit"),
        ([1, 2], [1], {}, "X has 2 rows but y has 1"),
        ([[1, 2]], [1], {"features": ["a"]}, "2 values, but the names in `features` number 1"),
        ([[1, 2]], [1], {"features": ["a", "a"]}, '"a" 2 times'),
        ({"a": [1]}, None, {"target": "a"}, "is left as a feature"),
    ],
)
def test_error_names_invalid_training_input(X, y, options, message):
    with pytest.raises(InvalidInput, match=message):
        infer_json_encoding(X, y, **options)


def test_stored_encoding_is_validated(pump_encoding):
    assert reload_encoding(pump_encoding) == pump_encoding
    document = to_stored_encoding(pump_encoding).model_dump()
    for change, message in (
        ({"features": []}, "features must be one or more"),
        ({"flat": "maybe"}, "valid boolean"),
        ({"features": [{"name": "a", "type": "category"}]}, "has categories if and only if"),
    ):
        with pytest.raises(ValidationError, match=message):
            StoredEncoding.model_validate(document | change)


@pytest.mark.parametrize(
    "name", ["penguins", "auto_mpg", "airquality", "meuse", "seattle_weather", "ticks"]
)
def test_real_files_read_as_pandas_reads_them(name, data_directory):
    path = data_directory / f"{name}.csv"
    frame = pd.read_csv(path, na_values="?")
    encoding, rows, notes = infer_json_encoding(
        path.read_text(), target=frame.columns[-1], kernel="se"
    )
    assert (encoding.names, notes) == (tuple(frame.columns[:-1]), [])
    assert_array_equal(rows.y[:, 0], frame.iloc[:, -1])
    for feature, values in zip(
        encoding.features, encoding.decode_matrix(rows.X).values(), strict=True
    ):
        expected = frame[feature.name]
        if feature.type == "date":
            weekly = feature.name == "iso_week"
            expected = pd.to_datetime(frame["datetime"] if weekly else expected).astype(str)
        assert values == [None if pd.isna(cell) else cell for cell in expected]


@pytest.mark.parametrize("cell", [1, "z"])
def test_column_observed_only_without_target_is_rejected(cell):
    with pytest.raises(InvalidInput, match='"b" has no values in the rows that have a target'):
        infer_json_encoding({"a": [1, 2, 3], "b": [None, None, cell]}, [1, 2, None])


def test_category_observed_only_without_target_is_unseen():
    encoding, rows, notes = infer_json_encoding({"kind": ["q", "a", "p", "q"]}, [1, None, 2, 3])
    assert encoding.decode_matrix(rows.X) == {"kind": ["q", None, "p", "q"]}
    assert encode_query(encoding, {"kind": ["a"]}, notes) == -1
    assert "has not seen" in notes[0]


def test_numbers_among_many_text_cells_are_not_categories():
    lead = ["<0.1"] * 6 + ["0.5", "0.7", "1.2"]
    with pytest.raises(InvalidInput, match=r'is "<0.1", but "lead" holds numbers'):
        infer_json_encoding({"lead": lead}, list(range(9)))


@pytest.mark.parametrize("misspelling", ["AH", "Ah.", "Ａｈ"])
def test_single_misspelling_of_short_code_is_merged(misspelling):
    encoding, _, notes = infer_json_encoding(
        {"use": ["Ah", "Ah", "Ah", "W", "W", misspelling]}, list(range(6))
    )
    assert encoding.features[0].categories == ("Ah", "W")
    assert "other spellings" in notes[0]


@pytest.mark.parametrize("name", ["a", "A"])
def test_feature_named_like_target_is_kept(name):
    X, y = {"a": [1, 2, 3], "b": [4, 6, 5]}, {name: [0.8, 0.9, 0.1]}
    encoding, rows, _ = infer_json_encoding(X, y)
    assert (encoding.names, encoding.targets) == (("a", "b"), (name,))
    reencoded = encoding.encode_rows(build_table(X), build_table(y, "y"), [])
    assert_array_equal(reencoded.X, rows.X)
    assert_array_equal(reencoded.y[:, 0], y[name])
    with pytest.raises(InvalidInput, match="Send the targets as y"):
        encoding.encode_rows(build_table(X), None, [])


@pytest.mark.parametrize(
    ("column", "y"),
    [
        ([0.1, 0.2, 0.7], np.float32([0.1, 0.2, 0.7]).tolist()),
        ([1, 2, 3], [1, None, 3]),
        (["no", "yes", "no"], ["no", "yes", "no"]),
    ],
)
def test_inexact_and_unnamed_copies_of_target_are_not_features(column, y):
    assert infer_json_encoding({"x": [5, 7, 6], "y": column}, y)[0].names == ("x",)


def test_format_1_encoding_is_restored():
    feature = {"name": "a", "type": "number", "categories": [], "date_format": None, "coded": False}
    document = {"features": [feature], "targets": ["y"], "flat": True}
    encoding = from_stored_encoding(StoredEncoding(**document, noise_column=None, layout=[]))
    assert encoding.target_classes == (None,)
    assert_array_equal(encode_query(encoding, [-9999]), [[-9999]])
    assert (
        feature.items() <= to_stored_encoding(encoding).features[0].model_dump(mode="json").items()
    )


def test_rows_have_spreadsheet_numbers():
    text = "Survey\n\nx,y\n1,2\n\n2,3\nTotal,5\n4,4\n"
    assert infer_json_encoding(text, target="y")[1].file_rows.tolist() == [4, 6, 8]
    assert build_table(text).describe_row(1) == "row 6"
    assert build_table([[1], [2]]).describe_row(1) == "X[1]"
