import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.preprocessing.helpers import encode_query, infer_json_encoding, reload_encoding

RNG = np.random.default_rng(0)
INPUTS = RNG.random((60, 2))
TARGET = np.sin(4 * INPUTS[:, 0]) + INPUTS[:, 1] ** 2
ORDER, COUNTER = np.argsort(TARGET), np.arange(1, 61)
A, B = INPUTS[ORDER].T.tolist()
SORTED = TARGET[ORDER]


@pytest.mark.parametrize(
    ("name", "counter", "y"),
    [
        ("id", COUNTER, SORTED),
        ("id", COUNTER, SORTED > 1),
        ("house", COUNTER - 1, SORTED[::-1]),
        ("sampleID", 1000 + 2 * COUNTER, SORTED),
    ],
)
def test_row_counter_is_omitted(name, counter, y):
    encoding, rows, notes = infer_json_encoding(
        {name: counter.tolist(), "a": A, "b": B}, y.tolist()
    )
    assert encoding.names == ("a", "b")
    assert_array_equal(rows.X, INPUTS[ORDER])
    assert f'"{name}" was left out' in notes[0]


@pytest.mark.parametrize("is_named", [True, False])
def test_queries_may_include_row_counter(is_named):
    columns = {"x1": COUNTER.tolist(), "x2": A, "x3": B}
    X = columns if is_named else list(map(list, zip(*columns.values(), strict=True)))
    encoding = reload_encoding(infer_json_encoding(X, SORTED.tolist())[0])
    for query in ([[7, 8, 9]], [7, 8, 9], [[8, 9]], [8, 9], [{"x1": 7, "x2": 8, "x3": 9}]):
        assert_array_equal(encode_query(encoding, query), [[8, 9]])


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("id", TARGET, {}),
        ("day", np.cumsum(RNG.poisson(5, 60)), {}),
        ("x", COUNTER + 0.1 * RNG.standard_normal(60), {}),
        ("x", np.tanh((COUNTER - 30) / 9), {}),
        ("x", 3.0**COUNTER, {}),
        ("x", COUNTER > 20, {}),
        ("id", SORTED, {"features": ["id", "a"]}),
        ("id", SORTED, {"kernel": "se"}),
        ("id", SORTED, {"search": {}}),
        ("id", SORTED, {"ignore": ["a"]}),
    ],
)
def test_informative_or_requested_counter_is_kept(name, y, options):
    encoding, _, notes = infer_json_encoding(
        {name: COUNTER.tolist(), "a": A}, y.tolist(), **options
    )
    assert (encoding.names[0], notes) == (name, [])
