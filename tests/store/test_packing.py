import hashlib

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gpserve.store.packing import MAGIC, DecodeError, pack_record, unpack_record


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(max_size=3), arrays(float, array_shapes(min_side=0)), max_size=3))
def test_arrays_round_trip_bit_for_bit(input_arrays):
    record = unpack_record(b"".join(pack_record({"a": [1, "é"]}, input_arrays)))
    assert record.document == {"a": [1, "é"]}
    assert {k: (a.shape, a.tobytes()) for k, a in record.arrays.items()} == {
        k: (a.shape, a.tobytes()) for k, a in input_arrays.items()
    }


def test_every_bit_flip_and_truncation_is_detected():
    data = b"".join(pack_record({"a": 1}, {"X": np.eye(2)}))
    for i in range(len(data)):
        for damaged in (data[:i], data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :]):
            with pytest.raises(DecodeError):
                unpack_record(damaged)


@pytest.mark.parametrize(
    "shape", [[10**9, 10**9], [0, 2**63], [-1], [3], [1] * 100, [1.5], "1", [2**62] * 100_000]
)
def test_shape_that_does_not_match_the_data_is_rejected(shape):
    header = orjson.dumps({"document": {}, "shapes": {"X": shape}})
    body = MAGIC + len(header).to_bytes(8, "little") + header + bytes(8)
    with pytest.raises(DecodeError):
        unpack_record(body + hashlib.sha256(body).digest())
