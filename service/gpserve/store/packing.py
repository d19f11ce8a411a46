"""A JSON document and float64 arrays as checksummed bytes, for stored files and exports.

    magic (8) | header length (8) | JSON header, padded to 8 | the arrays | SHA-256 of the rest

Nothing is pickled or compressed, so decoding executes no code and needs no more memory
than the file.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, ValidationError

from gpserve.model.record import Record
from gpserve.schemas.serialisation import dump_json
from gpserve.store.backends.base import Buffers

MAGIC = b"GPSERVE\n"
CHECKSUM_BYTES = 32
_HEADER_START = 16
_MAX_DIMENSIONS = 64  # NumPy's limit. It also bounds the cost of multiplying out a shape.
_FLOAT = np.dtype("<f8")


class DecodeError(Exception):
    """The bytes are not a valid record. The message is a predicate, to follow "the file"."""


class _Header(BaseModel):
    document: dict[str, Any]
    shapes: dict[str, tuple[NonNegativeInt, ...]]


def view_as_bytes(array: NDArray[Any]) -> memoryview:
    """Return the array's bytes as little-endian float64 in C order."""
    return np.ascontiguousarray(array, _FLOAT).reshape(-1).view(np.uint8).data


def pack_record(document: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Buffers:
    """The last buffer is the checksum."""
    shapes = {name: array.shape for name, array in arrays.items()}
    header = dump_json({"document": document, "shapes": shapes})
    header += b" " * (-len(header) % _FLOAT.itemsize)
    buffers: list[bytes | memoryview] = [MAGIC + len(header).to_bytes(8, "little") + header]
    buffers += map(view_as_bytes, arrays.values())
    checksum = hashlib.sha256()
    for buffer in buffers:
        checksum.update(buffer)
    return [*buffers, checksum.digest()]


def unpack_record(data: bytes | None) -> Record:
    """The arrays are read-only views of `data`."""
    if data is None:
        raise DecodeError("is missing")
    if not data.startswith(MAGIC):
        raise DecodeError("is not in gpserve's format")
    body = memoryview(data)[:-CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != data[-CHECKSUM_BYTES:]:
        raise DecodeError("fails its checksum: it is truncated or modified")
    offset = _HEADER_START + int.from_bytes(body[len(MAGIC) : _HEADER_START], "little")
    try:
        header = _Header.model_validate(orjson.loads(body[_HEADER_START:offset]))
    except orjson.JSONDecodeError, ValidationError:
        raise DecodeError("has an invalid header") from None
    arrays = {}
    try:
        for name, shape in header.shapes.items():
            end = offset + math.prod(shape[:_MAX_DIMENSIONS]) * _FLOAT.itemsize
            arrays[name] = np.frombuffer(body[offset:end], _FLOAT).reshape(shape)
            offset = end
    except ValueError:
        offset = -1
    if offset != len(body):
        raise DecodeError("does not contain the arrays that its header lists")
    return Record(header.document, arrays)
