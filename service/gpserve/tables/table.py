"""A table as it was sent. Cells are kept unparsed until a column is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpserve.errors import InvalidInput, TooLarge
from gpserve.formatting import format_label, format_value
from gpserve.schemas.base import LARGEST

Floats = NDArray[np.float64]
RowNumbers = NDArray[np.intp]
Form = Literal["flat", "rows", "records", "columns", "file"]
# Validated numbers with NaN for a missing value, JSON values, or a series with stripped text.
Column = Floats | list[Any] | pl.Series

MAX_COLUMNS = 20_000
MISSING_MARKERS = (
    *("NA", "N/A", "n/a", "n.a.", "N.A.", "#N/A", "<NA>", "?"),
    *("NaN", "nan", "NAN", "NaT", "null", "NULL", "\\N"),
)
# Missing among numbers and dates, but possibly a category: a sign, or "None" for no damage.
AMBIGUOUS_MARKERS = ("-", "--", "–", "—", ".", "na", "None", "none")
MAGNITUDE_RULE = (
    f"but numbers must be finite and within ±{LARGEST:g}. Rescale it or leave it empty."
)
_MAX_CACHED_NAME_COUNT = 64


@dataclass(frozen=True, slots=True)
class Origin:
    """The properties of a table's source that determine how its cells are parsed and named."""

    typed: bool = True
    """False for CSV, in which a number cannot be distinguished from a numeric string."""
    decimal: str | None = "."
    """The decimal mark; None if it was not given and the first rows do not determine it."""
    date_format: str | None = None
    ambiguous_markers: tuple[str, ...] = ()
    has_custom_markers: bool = False
    """Whether the option `missing` replaced the default missing-value markers."""
    row_numbers: RowNumbers | None = None
    """For a file, the 1-based number that a spreadsheet shows for each row."""
    sheets: tuple[str, ...] = ()
    """For a workbook, the names of its sheets."""
    has_day_counts: bool = False
    """Whether the protocol defines a number in a date column as days since 1970."""


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    names: tuple[str, ...]
    named: bool
    """False if the names were generated: plain rows, flat lists and files with no header."""
    form: Form
    cells: Floats | tuple[Column, ...]
    """One (n, d) matrix if all cells are numbers, otherwise the columns."""
    field: str = "X"
    origin: Origin = Origin()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells[0] if isinstance(self.cells, tuple) else self.cells)

    def get_column(self, j: int) -> Column:
        """Column j. A nested or binary Parquet column is an error only here, when it is used."""
        column = self.cells[j] if isinstance(self.cells, tuple) else self.cells[:, j]
        if isinstance(column, pl.Series) and not is_scalar_column(column):
            raise InvalidInput(
                f"Column {format_value(self.names[j])} is of the type {column.dtype.base_type()}, "
                "but a cell must be a number, a date or text. Leave it out with `ignore`."
            )
        return column

    def get_text(self, j: int) -> pl.Series:
        """Column j as stripped text, null where it is empty."""
        column = self.get_column(j)
        if isinstance(column, list):
            cells = [
                None if cell is None else format_label(cell).strip() or None for cell in column
            ]
            return pl.Series(cells, dtype=pl.String)
        series = pl.Series(column) if isinstance(column, np.ndarray) else column
        if series.dtype.is_float():
            return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return series if series.dtype == pl.String else series.cast(pl.String)

    def get_numeric_text(self, j: int) -> pl.Series:
        """The text of a column of numbers or dates, in which the ambiguous markers are null."""
        text, markers = self.get_text(j), self.origin.ambiguous_markers
        if markers and (is_marker := text.is_in(markers)).any():
            return text.set(is_marker.fill_null(False), None)
        return text

    def describe_row(self, i: int) -> str:
        """Row i as messages name it: "row 7" as a spreadsheet shows a file, "X[5]" for JSON."""
        if self.origin.row_numbers is None:
            return f"{self.field}[{i}]"
        return f"row {self.origin.row_numbers[i]}"

    def describe_cell(self, i: int, j: int) -> str:
        """Cell (i, j) as messages name it: by row and column for a file, by path for JSON."""
        name = format_value(self.names[j])
        if self.form == "file":
            return f"{self.describe_row(i).capitalize()} of column {name}"
        paths: dict[str, list[int | str]] = {
            "flat": [max(i, j)],
            "rows": [i, j],
            "records": [i, name],
            "columns": [name, i],
        }
        return self.field + "".join(f"[{key}]" for key in paths[self.form])

    def build_cell_error(self, i: int, j: int, rule: str) -> InvalidInput:
        """The error for cell (i, j). `rule` continues the sentence "<cell> is <value>, "."""
        return InvalidInput(
            f"{self.describe_cell(i, j)} is {format_value(self.get_column(j)[i])}, {rule}"
        )


def from_array(values: NDArray[Any], names: Sequence[str] | None = None) -> Table:
    """The table of an (n, d) array, in which NaN is a missing value."""
    matrix = np.ascontiguousarray(values, dtype=np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise InvalidInput(f"X has shape {matrix.shape}, but needs at least a row and a column.")
    width = matrix.shape[1]
    if names is not None and len(names) != width:
        raise InvalidInput(f"X has {width} columns but {len(names)} names. Give each one name.")
    table = Table(tuple(names or generate_names(width)), names is not None, "rows", matrix)
    if (is_too_large := np.abs(matrix) > LARGEST).any():
        i, j = np.argwhere(is_too_large)[0].tolist()
        raise table.build_cell_error(i, j, MAGNITUDE_RULE)
    return table


def is_scalar_column(column: pl.Series) -> bool:
    """Whether the cells are numbers, Booleans, dates or text."""
    dtype = column.dtype
    return dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.String, pl.Boolean)


def contains_text(table: Table, j: int) -> bool:
    """Whether column j was sent as anything other than numbers."""
    column = table.get_column(j)
    if isinstance(column, pl.Series):
        return not column.dtype.is_numeric()
    return isinstance(column, list) and not {str, bool}.isdisjoint(map(type, column))


def check_table_size(row_count: int, column_count: int, max_cells: int) -> None:
    """Raises `TooLarge` for a file of these dimensions, before its cells are loaded."""
    if column_count > MAX_COLUMNS or row_count * column_count > max_cells:
        size = (f"{row_count:,} rows of " if row_count else "") + f"{column_count:,} columns"
        raise TooLarge(
            f"The file has {size}, but the limits are {max_cells:,} cells and {MAX_COLUMNS:,} "
            "columns. Send a part of it."
        )


def generate_names(count: int, prefix: str = "x") -> tuple[str, ...]:
    """x1, x2, … Only short lists are cached, so that requests cannot fill the memory."""
    is_cached = count <= _MAX_CACHED_NAME_COUNT
    return (_build_names if is_cached else _build_names.__wrapped__)(count, prefix)


@cache
def _build_names(count: int, prefix: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{j + 1}" for j in range(count))
