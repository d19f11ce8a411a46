"""Decoding of responses. Results keep the API's names and shapes, with NumPy arrays for lists."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self, get_type_hints

import httpx
import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

NPZ = "application/x-npz"

type Array = NDArray[Any]
"""Its dtype is `object` if it contains strings."""
type OptionalArray = Array | Any
"""None unless requested. `Any` spares a caller who did request it a check for None."""
type ArrayColumns = dict[str, Array]
type ArrayTable = Array | ArrayColumns | Any
"""A matrix, an array per named column, or records."""
_ARRAY_TYPES = (Array, OptionalArray, ArrayColumns, ArrayTable)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    version: int | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_response(cls, response: httpx.Response) -> Self:
        """Ignore unknown keys, which a newer service may send."""
        document = decode_response(response)
        result_type: type = cls
        converters = _build_converters(result_type).items()
        return cls(
            **{key: convert(document[key]) for key, convert in converters if key in document}
        )


def decode_response(response: httpx.Response) -> dict[str, Any]:
    """Decode a JSON object, or an NPZ archive whose `json` entry holds the non-array values."""
    if response.headers.get("content-type") != NPZ:
        return dict(orjson.loads(response.content))
    with np.load(io.BytesIO(response.content)) as archive:
        arrays = dict(archive)
    return {**orjson.loads(arrays.pop("json").tobytes()), **arrays}


def parse_response[M: BaseModel](schema: type[M], response: httpx.Response) -> M:
    """Validate a JSON response, ignoring unknown keys, which a newer service may send."""
    return schema.model_validate_json(response.content, extra="ignore")


@cache
def _build_converters(result_type: type) -> dict[str, Callable[[Any], Any]]:
    """Map each field of the dataclass to a function that converts JSON to its annotated type."""
    return {
        name: _convert_lists_to_arrays
        if annotation in _ARRAY_TYPES
        else partial(TypeAdapter(annotation).validate_python, extra="ignore")
        for name, annotation in get_type_hints(result_type).items()
    }


def _convert_lists_to_arrays(value: Any) -> Any:
    """Convert recursively. In a numeric array null becomes NaN; with strings it stays None."""
    if isinstance(value, dict):
        return {key: _convert_lists_to_arrays(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], dict):
        return list(map(_convert_lists_to_arrays, value))
    array = np.array(value)
    if array.dtype.kind in "biuf":
        return array
    cells = np.array(value, dtype=object)
    return cells if any(isinstance(cell, str) for cell in cells.flat) else cells.astype(float)
