import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.errors import InvalidInput
from gpserve.tables import from_array, from_json
from gpserve.tables.documents import to_original_layout
from gpserve.tables.numbers import read_numbers

NAN, INF = float("nan"), float("inf")


def read_matrix(table):
    return np.column_stack([read_numbers(table, j) for j in range(len(table.names))])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(
            st.none() | st.floats(-1e100, 1e100) | st.integers(-99, 99), min_size=2, max_size=2
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([1, 300]),
)
def test_all_json_forms_give_same_matrix(rows, repeats):
    rows = rows * repeats
    columns = [[row[0] for row in rows], [row[1] for row in rows]]
    records = [{"a": a, "b": b} for a, b in rows]
    for value in (rows, records, dict(zip("ab", columns, strict=True))):
        table = pickle.loads(pickle.dumps(from_json(value)))
        np.testing.assert_array_equal(read_matrix(table), np.array(rows, dtype=float))
        assert to_original_layout(table, columns) == value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1, 2], [3, NAN]], r"X\[1\]\[1\] is NaN.*null"),
        ([[1, None]] * 300 + [[3, NAN]], r"X\[300\]\[1\] is NaN.*null"),
        ([1, INF], r"X\[1\] is Infinity.*finite"),
        ([{"a": 1, "b": -INF}], r'X\[0\]\["b"\] is -Infinity'),
        ({"a": [1, 1e101]}, r'X\["a"\]\[1\] is 1e\+101.*1e\+100'),
        ([[10**400]], r"X\[0\]\[0\] is .*finite"),
        ([[1, [2]]], r"X\[0\]\[1\] is \[2\].*number, text or null"),
        ([1, {"a": 1}], r"X\[1\] is .*number, text or null"),
        ([[1, 2], [3]], r"X\[1\] has 1 values, but X\[0\] has 2"),
        ([[1], 2], r"X\[1\] is 2, but must be a list"),
        ([{"a": 1}, [2]], r"X\[1\] is \[2\]"),
        ({"a": [1, 2], "b": [1]}, r'X\["b"\] has 1 values, but X\["a"\] has 2'),
        ({"a": 1}, r'X\["a"\] is 1, but must be a list'),
        ([{"width": 1, "b": 2}, {"widht": 1, "b": 2}], r'X\[1\] has "widht" where .* "width"'),
        ([{str(i): 1} for i in range(500)], "share few keys"),
        (["\ud800"], "not valid Unicode"),
        ([], "empty"),
        ([[]], "empty"),
        ([{}], "empty"),
        ("text", "not a table"),
        (None, "not a table"),
    ],
)
def test_error_names_invalid_cell(value, message):
    with pytest.raises(InvalidInput, match=message):
        from_json(value)


def test_absent_record_key_is_missing_value():
    table = from_json([{"a": 1, "b": 2}, {"b": 3}])
    np.testing.assert_array_equal(read_matrix(table), [[1, 2], [NAN, 3]])
    assert "taken as missing" in table.notes[0]


def test_long_columns_are_packed():
    table = from_json([[1.5, None, "a"], [2, 3, None]] * 200)
    assert not any(isinstance(table.get_column(j), list) for j in range(3))


def test_array_accepts_nan_and_rejects_infinity():
    assert len(from_array(np.array([[NAN, 1.0]]), ["a", "b"])) == 1
    with pytest.raises(InvalidInput, match=r"X\[0\]\[1\] is Infinity"):
        from_array(np.array([[NAN, INF]]))
