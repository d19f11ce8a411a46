"""Conversion of lists, arrays and data frames to columns. The service interprets the cells."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from io import IOBase
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import format_label

if TYPE_CHECKING:
    from gpserve.client.generated.options import FileOptions

# Rows, records, columns, a flat list, an array, a pandas or Polars frame or series, or a file.
type Data = Any
type FileSource = str | PathLike[str] | bytes | IOBase


class File:
    """A CSV, TSV, Parquet or .xlsx file, as a path, bytes or an open file, to send as it is."""

    def __init__(self, source: FileSource, **options: Unpack[FileOptions]) -> None:
        self.content = read_source(source)
        self.options = options


@dataclass(frozen=True)
class Columns:
    """A rectangular table, as one array of shape (n,) per column."""

    arrays: list[NDArray[Any]]
    names: list[str] | None = None
    flat: bool = False
    """Whether the source was a one-dimensional sequence."""

    @property
    def cell_count(self) -> int:
        return sum(map(len, self.arrays))

    def to_json(self) -> Any:
        lists = [to_json_value(array) for array in self.arrays]
        if self.names is not None:
            return dict(zip(self.names, lists, strict=True))
        return lists[0] if self.flat else list(zip(*lists, strict=True))

    def cast_to_strings(self, indices: Iterable[int]) -> Self:
        """Return a copy in which the columns at `indices` hold strings, or None where missing."""
        arrays = list(self.arrays)
        for index in indices:
            cells = to_json_value(arrays[index])
            labels = [None if cell is None else format_label(cell) for cell in cells]
            arrays[index] = np.array(labels, dtype=object)
        return replace(self, arrays=arrays)


def read_source(source: FileSource) -> bytes:
    if isinstance(source, IOBase):
        content: str | bytes = source.read()
        return content.encode() if isinstance(content, str) else content
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def to_columns(table: Data) -> Columns | None:
    """Return None for a file, and for a ragged table, which the service rejects with details."""
    if isinstance(table, Columns):
        return table
    if isinstance(table, File | str | PathLike | IOBase | None):
        return None
    if is_data_frame(table):
        names = get_column_names(table)
        return _build_columns([_to_array(table[label]) for label in table.columns], names)
    if is_records(table):
        if not all(isinstance(row, Mapping) and row.keys() == table[0].keys() for row in table):
            return None
        table = {name: [row[name] for row in table] for name in table[0]}
    if isinstance(table, np.ndarray) and table.dtype.names:
        table = {name: table[name] for name in table.dtype.names}
    if isinstance(table, Mapping):
        arrays = [_to_array(cells) for cells in table.values()]
        if not any(array.ndim for array in arrays):  # a single record
            arrays = [_to_array([cell]) for cell in table.values()]
        return _build_columns(arrays, get_column_names(table))
    array = _to_array([table] if np.isscalar(table) else table)
    if array.ndim == 2:
        return _build_columns(list(array.T), None)
    return Columns([array], flat=True) if array.ndim == 1 else None


def is_data_frame(table: Data) -> bool:
    return hasattr(table, "columns")


def is_records(table: Data) -> bool:
    return isinstance(table, list | tuple) and bool(table) and isinstance(table[0], Mapping)


def is_labelled_series(table: Data) -> bool:
    """Whether `table` is a pandas series with a string index, such as a row of a data frame."""
    return hasattr(table, "iloc") and table.ndim == 1 and table.index.inferred_type == "string"


def get_series_name(table: Data) -> str | None:
    name = getattr(table, "name", None) if hasattr(table, "dtype") else None
    return name if isinstance(name, str) and name else None


def get_column_names(table: Data) -> list[str] | None:
    """Return the column names of a data frame or mapping; None if the columns are unnamed."""
    if isinstance(table, Mapping):
        return to_unique_names(table)
    if not is_data_frame(table):
        return None
    labels = list(table.columns)
    # pandas labels the columns 0, 1, … when a frame is created from an array.
    return None if labels == list(range(len(labels))) else to_unique_names(labels)


def to_unique_names(labels: Iterable[Any]) -> list[str]:
    """Convert `labels` to strings, and reject a duplicate, which would overwrite a column."""
    names = list(map(str, labels))
    if len(set(names)) < len(names):
        ((duplicate, _),) = Counter(names).most_common(1)
        raise InvalidInput(f'The table has two columns named "{duplicate}". Rename one.')
    return names


def find_categorical_indices(table: Data) -> list[int]:
    """Return the indices of the columns that have a categorical dtype in pandas or Polars."""
    if is_data_frame(table):
        dtypes = list(table.dtypes)
    else:
        columns = table.values() if isinstance(table, Mapping) else [table]
        dtypes = [getattr(column, "dtype", None) for column in columns]
    return [
        index
        for index, dtype in enumerate(dtypes)
        if type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")
    ]


def to_json_value(value: Any, nan_value: float | None = None) -> Any:
    """Convert `value` to JSON types, with `nan_value` for NaN. The service rejects infinity."""
    if isinstance(value, float):
        return nan_value if math.isnan(value) else value
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, np.ma.MaskedArray):
        value = _to_array(value)
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        if kind in "biuf" and not np.isnan(value).any():
            return value.tolist()
        # `tolist` would convert a datetime or timedelta in nanoseconds to an integer.
        items = (value.astype(f"{kind}8[us]") if kind in "Mm" else value).tolist()
        return to_json_value(items, nan_value)
    if isinstance(value, list | tuple | range):
        return [to_json_value(item, nan_value) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item, nan_value) for key, item in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):
        return nan_value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return to_json_value(float(value), nan_value)
    if is_data_frame(value) and (columns := to_columns(value)):
        return columns.to_json()
    if hasattr(value, "model_dump"):  # a pydantic model, such as a fitted kernel
        return value.model_dump(exclude_none=True)
    if hasattr(value, "__array__"):
        return to_json_value(_to_array(value), nan_value)
    raise InvalidInput(
        f"A {type(value).__name__} cannot be sent. Use numbers, strings, dates or None, in lists, "
        "arrays or data frames."
    )


def _build_columns(arrays: list[NDArray[Any]], names: list[str] | None) -> Columns | None:
    """Return None unless all `arrays` are one-dimensional and of equal length."""
    shapes = {array.shape for array in arrays}
    return Columns(arrays, names) if len(shapes) == 1 and arrays[0].ndim == 1 else None


def _to_array(cells: Any) -> NDArray[Any]:
    if isinstance(cells, np.ma.MaskedArray):
        missing_value: Any = np.nan if cells.dtype.kind in "iuf" else None
        return np.where(cells.mask, missing_value, cells.data)
    try:
        array = np.asarray(cells)
    except ValueError:  # ragged rows
        return np.empty((), object)
    if array.dtype.kind == "U":  # NumPy casts the numbers in a mixed list to strings
        return np.asarray(cells, dtype=object)
    return array.astype(float) if array.dtype.type in (np.float16, np.longdouble) else array
