"""Encoding of a request's tables and options: JSON for a small table, Parquet for a large one."""

import io
import json
import math
from collections.abc import Callable, Mapping
from io import IOBase
from os import PathLike
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpserve.client.tables import Columns, Data, File, to_columns, to_json_value
from gpserve.errors import InvalidInput

JSON = "application/json"
PARQUET = "application/vnd.apache.parquet"
# From about this cell count on, Parquet is faster than JSON.
MIN_PARQUET_CELLS = 4000
# Proxies reject URLs over about 8 kB, and percent-encoding can triple the length.
_MAX_QUERY_LENGTH = 2500


class RequestBody(NamedTuple):
    content: bytes = b""
    media_type: str = "application/octet-stream"
    query: Mapping[str, str | list[str]] = {}


class ColumnNames(NamedTuple):
    """The names to give to unnamed columns, because Parquet requires a name for each."""

    features: list[str]
    targets: list[str]
    options: Mapping[str, Any] = {}
    """The request options that must change when the columns are named."""


type NameResolver = Callable[[Columns, Columns | None], ColumnNames | None]


def encode_query(options: Mapping[str, Any], content: bytes = b"") -> RequestBody:
    """Encode `options` in the query string, leaving the body for `content`."""
    query = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in _serialise_options(options).items()
    }
    return RequestBody(content, query=query)


def encode_json(options: Mapping[str, Any], **tables: Any) -> RequestBody:
    return RequestBody(json.dumps(_serialise_options(options) | tables).encode(), JSON)


def encode_tables(
    X: Data, y: Data, options: Mapping[str, Any], resolve_names: NameResolver
) -> RequestBody:
    """`resolve_names` is called only for a large table, and returns None to force JSON."""
    if isinstance(y, str):
        raise InvalidInput(f'y is the string "{y}". Pass its values, or train with target="{y}".')
    if isinstance(X, str | PathLike | IOBase):
        X = File(X)
    if isinstance(X, File):
        return _encode_file(X, y, options)
    inputs, targets = to_columns(X), to_columns(y)
    if inputs and inputs.cell_count >= MIN_PARQUET_CELLS and (targets or y is None):
        names = resolve_names(inputs, targets)
        if names and (body := _encode_parquet(inputs, targets, names, options)):
            return body
    tables = {
        field: columns.to_json() if columns else to_json_value(table)
        for field, table, columns in (("X", X, inputs), ("y", y, targets))
        if table is not None
    }
    return encode_json(options, **tables)


def _encode_file(file: File, y: Data, options: Mapping[str, Any]) -> RequestBody:
    if y is not None:
        raise InvalidInput("X is a file, which must contain the targets too. Omit y.")
    merged = _serialise_options(options)
    for name, value in _serialise_options(file.options).items():
        if merged.setdefault(name, value) != value:
            raise InvalidInput(
                f"`{name}` is {value!r} in the File but {merged[name]!r} in the call. Pass it once."
            )
    return encode_query(merged, file.content)


def _encode_parquet(
    X: Columns, y: Columns | None, names: ColumnNames, options: Mapping[str, Any]
) -> RequestBody | None:
    """Return None unless one Parquet file would get the same result, or error, as JSON."""
    import polars as pl  # slow to import, and not needed for small tables

    labels, arrays = X.names or names.features, X.arrays
    if len(labels) != len(arrays):
        return None
    if y:
        labels, arrays = [*labels, *(y.names or names.targets)], [*arrays, *y.arrays]
    query = encode_query({**options, **names.options}).query
    if (
        not len(labels) == len(set(labels)) == len(arrays)
        or len(arrays[0]) != len(arrays[-1])
        or sum(map(len, query.values())) > _MAX_QUERY_LENGTH
    ):
        return None
    try:
        series = [pl.Series(_to_polars_values(array)) for array in arrays]
    except TypeError, OverflowError:  # a column of mixed types
        return None
    buffer = io.BytesIO()
    frame = pl.DataFrame(dict(zip(labels, series, strict=True)))
    frame.write_parquet(buffer, compression="uncompressed", statistics=False)
    return RequestBody(buffer.getvalue(), PARQUET, query)


def _to_polars_values(array: NDArray[Any]) -> Any:
    if array.dtype.kind == "M":
        return array.astype("M8[us]")
    return array if array.dtype.kind in "biuf" else to_json_value(array)


def _serialise_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Omit None, which selects the default. Keep NaN for the service to reject: null is valid."""
    return {
        name: to_json_value(value, nan_value=math.nan)
        for name, value in options.items()
        if value is not None
    }
