"""Parsing options and writing responses, without a server."""

import json
from urllib.parse import parse_qsl

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.api import json_codec
from gpserve.api.query_string import parse_options
from gpserve.api.responses import build_metadata_headers
from gpserve.api.validation import validate_fields
from gpserve.errors import InvalidInput
from gpserve.schemas.training import TrainOptions

quick_settings = settings(max_examples=100, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("target=2024&name=7&seed=7", {"target": "2024", "name": "7", "seed": 7}),
        ("target=a,b&ignore=id", {"target": ["a", "b"], "ignore": ["id"]}),
        ("ignore=a,b&ignore=c", {"ignore": ["a,b", "c"]}),
        ('ignore=["weight, kg"]&target=[m]', {"ignore": ["weight, kg"], "target": "[m]"}),
        ("noise=1e+3", {"noise": 1000.0}),
        ("noise=.1,.2", {"noise": [0.1, 0.2]}),
        ("noise=constant", {"noise": "constant"}),
        ('kernel={"type":"se"}', {"kernel": {"type": "se"}}),
        ("kernel.type=sum&kernel.of=se,rq", {"kernel": {"type": "sum", "of": ["se", "rq"]}}),
        ("search.grid.noise=1&search.folds=5", {"search": {"grid": {"noise": [1]}, "folds": 5}}),
    ],
)
def test_a_query_string_is_parsed_as_json_values(query, options):
    assert parse_options(parse_qsl(query), TrainOptions) == options
    validate_fields(TrainOptions, options)


KEYS = st.lists(
    st.sampled_from(["kernel", "type", "of", "search", "grid", "noise", "min", "seed", ""]),
    min_size=1,
    max_size=3,
).map(".".join)
TEXTS = st.sampled_from(["se", "1", "1,2", "{}", "[", "[1]", '{"type":1}', "nan", ""]) | st.text()


@quick_settings
@given(st.lists(st.tuples(KEYS, TEXTS), max_size=4))
def test_any_query_string_is_read_or_rejected(pairs):
    try:
        assert isinstance(
            validate_fields(TrainOptions, parse_options(pairs, TrainOptions)), TrainOptions
        )
    except InvalidInput as error:
        assert str(error).endswith((".", "?"))


ARRAYS = st.lists(st.integers(0, 6), min_size=1, max_size=3).map(
    lambda shape: np.arange(float(np.prod(shape))).reshape(shape).T
)
VALUES = st.recursive(
    ARRAYS | st.text(max_size=2) | st.none(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=10,
)


@quick_settings
@given(VALUES)
def test_json_written_in_slices_is_the_same_document(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_codec, "SLICE_CELLS", 4)
        text = b"".join(json_codec.dump_in_slices(value))
    assert json.loads(text) == json.loads(json.dumps(value, default=np.ndarray.tolist))


@quick_settings
@given(st.lists(st.text(max_size=40), max_size=4), st.sampled_from([1, 500]))
def test_notes_in_a_header_stay_printable_and_short(notes, copies):
    header = build_metadata_headers(None, None, notes * copies)["gpserve-notes"]
    assert header.isascii() and header.isprintable() and len(header) < 3200
    assert json.loads(header)[: len(notes)] == notes


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("X", "min_row_count"),
    [
        ([1, None, 3], 3),
        ([[1, 2], [3, None], [5, 6]], 3),
        ([{"a": 1, "b": "x,y"}] * 3, 3),
        ({"a": [1, 2, 3], "b": [4, 5, 6]}, 3),
        ([[1, "[[["], [2, "[[["], [3, "[[["]], 1),
        (["a,b,c,d", "e", "f"], 1),
        (None, 0),
    ],
)
def test_rows_are_counted_without_parsing_and_never_too_high(X, min_row_count, indent):
    request = {"X": X, "y": [[1, 2]] * 3, "kernel": {"type": "se"}}
    assert json_codec.count_min_rows(json.dumps(request, indent=indent).encode()) == min_row_count
