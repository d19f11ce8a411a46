"""Tables in JSON: a flat list, rows, records or columns."""

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np
import orjson
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.schemas.base import LARGEST
from gpserve.tables.dates import read_dates, write_dates
from gpserve.tables.numbers import read_numbers
from gpserve.tables.table import (
    MAGNITUDE_RULE,
    Column,
    Floats,
    Form,
    Table,
    generate_names,
    is_scalar_column,
)

_MAX_EXACT_INTEGER = 2.0**53
# Up to this many rows, Python's own lists are the faster way to hold a column.
_MAX_LIST_ROWS = 200
# Comparing the spellings of keys is quadratic in their number.
_MAX_COMPARED_KEYS = 200
# Text that would lose its exact form as a number: a leading zero, 16 digits, or a Boolean.
_CODE = r"^(?:0\d+|\d{16,}|(?i:true|false))$"
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMS_HINT = "Send a list of rows, a list of records, an object of columns or a flat list."


def from_json(value: Any, field: str = "X") -> Table:
    """The table that a parsed JSON value holds. `field` is its name in messages."""
    if not isinstance(value, list | dict):
        raise InvalidInput(f"{field} is {format_value(value)}, which is not a table. {_FORMS_HINT}")
    if not value:
        raise InvalidInput(f"{field} is empty. Send at least one row.")
    if isinstance(value, dict):
        _check_equal_lengths(list(value.values()), field, list(value))
        return _read_columns(tuple(value), "columns", list(value.values()), field)
    if isinstance(value[0], dict):
        return _read_records(value, field)
    if not isinstance(value[0], list):
        return _read_columns(generate_names(1), "flat", [value], field)
    _check_equal_lengths(value, field, range(len(value)))
    return _read_rows(generate_names(len(value[0])), "rows", value, field)


def to_original_layout(table: Table, columns: Sequence[list[Any]]) -> Any:
    """These columns, one for each of the table's, in the JSON form that it was sent in."""
    if table.form == "flat":
        return list(chain.from_iterable(columns))
    if table.form == "rows":
        return list(map(list, zip(*columns, strict=True)))
    if table.form == "records":
        return [dict(zip(table.names, row, strict=True)) for row in zip(*columns, strict=True)]
    return dict(zip(table.names, columns, strict=True))


def get_original_cells(table: Table, j: int) -> list[Any]:
    """Column j as JSON values. Numeric strings of a CSV file become numbers, except codes."""
    if isinstance(table.cells, tuple):
        series = table.cells[j]
        if isinstance(series, pl.Series) and not is_scalar_column(series):
            return list(map(_format_non_scalar, series.to_list()))
    column = table.get_column(j)
    if isinstance(column, list):
        return column
    if isinstance(column, pl.Series):
        if column.dtype.is_temporal():
            return write_dates(read_dates(table, j).days)
        is_text = column.dtype == pl.String
        if is_text and (table.origin.typed or column.str.contains(_CODE).any()):
            return column.to_list()
        if not (is_text or column.dtype.is_float() or column.dtype.is_decimal()):
            return column.to_list()
    try:
        numbers = pl.Series(read_numbers(table, j), nan_to_null=True)
    except InvalidInput:
        return table.get_text(j).to_list()
    is_integral = ((numbers % 1 == 0) & (numbers.abs() < _MAX_EXACT_INTEGER)).all()
    return (numbers.cast(pl.Int64) if is_integral else numbers).to_list()


def _format_non_scalar(cell: Any) -> str | None:
    """A binary Parquet cell in hexadecimal, and a list or a struct as JSON text."""
    if cell is None:
        return None
    return cell.hex() if isinstance(cell, bytes) else orjson.dumps(cell, default=str).decode()


def _check_equal_lengths(parts: list[Any], field: str, keys: Sequence[Any]) -> None:
    if set(map(type, parts)) == {list} and len(set(map(len, parts))) == 1 and parts[0]:
        return
    for key, part in zip(keys, parts, strict=True):
        path = f"{field}[{format_value(key)}]"
        if not isinstance(part, list):
            raise InvalidInput(
                f"{path} is {format_value(part)}, but must be a list of values. {_FORMS_HINT}"
            )
        if not part:
            raise InvalidInput(f"{path} is empty. Send its values, with null for a missing one.")
        if len(part) != len(parts[0]):
            raise InvalidInput(
                f"{path} has {len(part)} values, but {field}[{format_value(keys[0])}] has "
                f"{len(parts[0])}. All need the same number: send null for a missing one."
            )


def _read_records(records: list[Any], field: str) -> Table:
    for i, record in enumerate(records):
        if not isinstance(record, dict):
            raise InvalidInput(
                f"{field}[{i}] is {format_value(record)}, but {field}[0] is a record."
            )
    names = tuple(dict.fromkeys(chain.from_iterable(records)))
    if not names:
        raise InvalidInput(f"The records of {field} are empty. Give each its named values.")
    absent_count = len(names) * len(records) - sum(map(len, records))
    if not absent_count and len(names) > 1:
        return _read_rows(names, "records", list(map(itemgetter(*names), records)), field)
    if absent_count > 10 * sum(map(len, records)) + 10_000:
        raise InvalidInput(f"The records of {field} share few keys. Give them all the same ones.")
    _check_key_spellings(records, names, field)
    table = _read_columns(names, "records", [[r.get(n) for r in records] for n in names], field)
    note = f"{absent_count} keys that records of {field} lack were taken as missing values."
    return replace(table, notes=(note,)) if absent_count else table


def _check_key_spellings(records: list[Any], names: tuple[str, ...], field: str) -> None:
    """Rejects two similar keys that never occur in the same record, as a probable typo."""
    key_sets = {frozenset(record): i for i, record in reversed(list(enumerate(records)))}
    optional_keys = [name for name in names if not all(name in key_set for key_set in key_sets)]
    for k, name in enumerate(optional_keys[:_MAX_COMPARED_KEYS]):
        for other in get_close_matches(name[:100], optional_keys[:k], cutoff=0.8):
            if not any(name in key_set and other in key_set for key_set in key_sets):
                row = min(i for key_set, i in key_sets.items() if name in key_set)
                raise InvalidInput(
                    f"{field}[{row}] has {format_value(name)} where other records have "
                    f"{format_value(other)}. Use one spelling or, if they are different columns, "
                    "send null for the one that is missing."
                )


def _read_rows(names: tuple[str, ...], form: Form, rows: list[Any], field: str) -> Table:
    matrix = _pack_matrix(rows, rows[0])
    if matrix is None:
        return _build_validated_table(names, form, list(map(list, zip(*rows, strict=True))), field)
    return Table(names, form == "records", form, matrix, field)


def _read_columns(names: tuple[str, ...], form: Form, columns: list[Any], field: str) -> Table:
    matrix = _pack_matrix(columns, [column[0] for column in columns])
    if matrix is None:
        return _build_validated_table(names, form, columns, field)
    return Table(names, form != "flat", form, matrix.T, field)


def _pack_matrix(lists: list[Any], first_row: Sequence[Any]) -> Floats | None:
    """The lists as the rows of a matrix, or None unless every cell converts exactly."""
    if bool in map(type, first_row):
        return None
    matrix = np.empty((len(lists), len(lists[0])))
    try:
        # Unlike NumPy, struct rejects text, null and lists, and it is twice as fast.
        struct.pack_into(f"{matrix.size}d", matrix.data, 0, *chain.from_iterable(lists))
    except struct.error, OverflowError:
        return None
    return matrix if np.abs(matrix).max() < _MAX_EXACT_INTEGER else None


def _build_validated_table(
    names: tuple[str, ...], form: Form, columns: list[Any], field: str
) -> Table:
    table = Table(names, form in ("records", "columns"), form, tuple(columns), field)
    cells: list[Column] = list(columns)
    for j, column in enumerate(columns):
        types = set(map(type, column)) - {NoneType}
        if len(column) > _MAX_LIST_ROWS and (packed := _pack_column(column, types)) is not None:
            cells[j] = packed
        elif types != {str} or not "".join(filter(None, column)).isascii():
            _check_cells(table, j)
    return table if len(table) <= _MAX_LIST_ROWS else replace(table, cells=tuple(cells))


def _pack_column(column: list[Any], types: set[type]) -> Column | None:
    """The column as an array or a series, or None unless every cell is valid and exact."""
    try:
        if types == {str}:
            text = pl.Series(column, dtype=pl.String)
            return text if ((text == text.str.strip_chars()) & (text != "")).all() else None
        if types <= {int, float}:
            values = np.array(column, dtype=np.float64)
            exact_count = np.count_nonzero(np.abs(values) < _MAX_EXACT_INTEGER)
            return values if exact_count + column.count(None) == len(column) else None
    except OverflowError, UnicodeError:
        pass
    return None


def _check_cells(table: Table, j: int) -> None:
    for i, cell in enumerate(table.get_column(j)):
        if isinstance(cell, str):
            if _SURROGATE.search(cell):
                raise table.build_cell_error(
                    i, j, "which is not valid Unicode. Send the text as UTF-8."
                )
        elif not isinstance(cell, int | float | None):
            raise table.build_cell_error(i, j, "but a cell must be a number, text or null.")
        elif cell != cell:
            raise table.build_cell_error(
                i, j, "which is not a number. Send null for a missing value."
            )
        elif cell is not None and abs(cell) > LARGEST:
            raise table.build_cell_error(i, j, MAGNITUDE_RULE)
