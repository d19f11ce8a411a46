"""Reading Excel workbooks. A sheet is converted to CSV, so both share one layout detection."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

import polars as pl

from gpserve.errors import GPServeError, InvalidInput, TooLarge, did_you_mean
from gpserve.formatting import format_names, format_value
from gpserve.schemas.files import FileOptions
from gpserve.tables.delimited import read_delimited
from gpserve.tables.table import Table, check_table_size

MAX_UNCOMPRESSED_BYTES = 128 * 2**20
MAX_WORKBOOK_CELLS = 5_000_000
# Workbooks of data compress by 5 to 30 times. Small ones are exempt from the limit on the ratio.
MAX_COMPRESSION_RATIO = 100
_RATIO_EXEMPT_BYTES = 8 * 2**20
# In such a number the point could also be read as a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DATE_NAME = re.compile(r"(?<![a-z])(?:date|datetime|datum|timestamp)(?![a-z])", re.IGNORECASE)
# The serial numbers of 1927 to 2099. Smaller numbers are more likely years or counts of days.
_SERIAL_RANGE = (10_000, 73_050)
_SIZE_HINT = "Save the sheet as CSV or Parquet."

Rows = list[list[str]]


def read_workbook(
    data: bytes, options: FileOptions, max_cells: int, categories: Sequence[str]
) -> Table:
    """The table in the sheet `options.sheet`, or in the first sheet that has one."""
    sheet_names, title, rows, epoch = _load_sheet(data, options.sheet, max_cells)
    width, text = max(map(len, rows), default=0), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    csv_options = options.model_copy(update={"separator": ","})
    table = read_delimited(text.getvalue().encode(), csv_options, max_cells, categories)
    table = _convert_serial_dates(table, epoch)
    notes = table.notes
    if options.sheet is None and len(sheet_names) > 1:
        choices = f"Set the option `sheet` to read another of {format_names(sheet_names, 10)}."
        notes = (f"Read the sheet {format_value(title)}. {choices}", *notes)
    return replace(table, notes=notes, origin=replace(table.origin, sheets=sheet_names))


def _load_sheet(
    data: bytes, sheet_name: str | None, max_cells: int
) -> tuple[tuple[str, ...], str, Rows, datetime]:
    """The names of all sheets, the name and rows of the selected one, and the date epoch."""
    # Imported here because it adds 0.2 s to the start of every process.
    import openpyxl

    try:
        _check_uncompressed_size(data)
        workbook = openpyxl.load_workbook(
            io.BytesIO(data), read_only=True, data_only=True, keep_links=False
        )
        with closing(workbook):
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            candidates = _list_candidate_sheets(sheets, sheet_name)
            title, rows = _read_first_table(candidates, min(max_cells, MAX_WORKBOOK_CELLS))
    except GPServeError, MemoryError:
        raise
    except Exception:
        # openpyxl has no error type of its own: it passes on those of zipfile, XML and its casts.
        raise InvalidInput(
            "The file is not an .xlsx workbook, or it is damaged or encrypted. Save it as .xlsx "
            "without a password, or as CSV."
        ) from None
    return tuple(sheets), title, rows, workbook.epoch


def _convert_serial_dates(table: Table, epoch: datetime) -> Table:
    """Converts each column that is named as a date and holds serial numbers, such as 45382."""
    columns, notes = [], table.notes
    for name, column in zip(table.names, map(pl.Series, table.cells), strict=True):
        if _DATE_NAME.search(name):
            serials = column.cast(pl.Float64, strict=False)
            if 0 < serials.count() == column.count() and serials.is_between(*_SERIAL_RANGE).all():
                column = (serials * 86_400_000).round().cast(pl.Duration("ms")) + epoch
                notes += (f"Read the numbers in {format_value(name)} as Excel dates.",)
        columns.append(column)
    return replace(table, cells=tuple(columns), notes=notes)


def _check_uncompressed_size(data: bytes) -> None:
    """Checks the declared sizes, beyond which `zipfile` does not decompress."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limit = min(max(MAX_COMPRESSION_RATIO * len(data), _RATIO_EXEMPT_BYTES), MAX_UNCOMPRESSED_BYTES)
    if size > limit:
        raise TooLarge(
            f"The workbook decompresses to {size:,} bytes, but the limits are "
            f"{MAX_UNCOMPRESSED_BYTES:,} bytes and {MAX_COMPRESSION_RATIO} times its own size. "
            + _SIZE_HINT
        )


def _list_candidate_sheets(sheets: dict[str, Any], sheet_name: str | None) -> list[Any]:
    """The sheet with this name or 1-based position; by default all visible sheets."""
    if sheet_name is None:
        return [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    by_key = {str(position): sheet for position, sheet in enumerate(sheets.values(), 1)}
    by_key |= {title.strip().casefold(): sheet for title, sheet in sheets.items()}
    if (sheet := by_key.get(sheet_name.strip().casefold())) is None:
        raise InvalidInput(
            f"sheet is {format_value(sheet_name)}, but the workbook's sheets are "
            f"{format_names(sheets)}.{did_you_mean(sheet_name, sheets)}"
        )
    return [sheet]


def _read_first_table(sheets: Iterable[Any], max_cells: int) -> tuple[str, Rows]:
    """The first sheet with two rows of several cells, or else the first that is not empty.

    This skips a cover sheet. All the sheets that are read count towards `max_cells`.
    """
    fallback: tuple[str, Rows] = "", []
    for sheet in sheets:
        rows, cell_count = _read_rows(sheet, max_cells)
        if sum(sum(map(bool, row)) > 1 for row in rows) > 1:
            return sheet.title, rows
        if rows and not fallback[1]:
            fallback = sheet.title, rows
        max_cells -= cell_count
    return fallback


def _read_rows(sheet: Any, max_cells: int) -> tuple[Rows, int]:
    """The rows as text without trailing empty cells and rows, and the number of cells visited."""
    # Some programs declare wrong dimensions, which would truncate or pad the rows.
    sheet.reset_dimensions()
    rows: Rows = []
    width = row_count = cell_count = character_count = 0
    for values in sheet.iter_rows(values_only=True):
        row = list(map(_format_cell, values))
        cell_count += max(len(row), 1)
        # A shared string is stored once, so the text can be far larger than the archive.
        character_count += sum(map(len, row))
        if cell_count > max_cells or character_count > MAX_UNCOMPRESSED_BYTES:
            raise TooLarge(
                f"The sheet {format_value(sheet.title)} is over the limit of {max_cells:,} cells "
                f"or {MAX_UNCOMPRESSED_BYTES:,} characters. {_SIZE_HINT}"
            )
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        if row:
            width, row_count = max(width, len(row)), len(rows)
            check_table_size(row_count, width, max_cells)
    return rows[:row_count], cell_count


def _format_cell(value: Any) -> str:
    """The cell as text that parses to the same value under any `decimal` or `date_format`."""
    match value:
        case None:
            return ""
        case str():
            return " ".join(value.splitlines()).strip()
        case float():
            text = repr(value).removesuffix(".0")
            return text + "0" if _AMBIGUOUS_NUMBER.fullmatch(text) else text
        case datetime():
            return value.isoformat().removesuffix("T00:00:00")
        case time():
            return _format_cell(datetime.combine(datetime.min, value) - datetime.min)
        case timedelta():
            return _format_cell(value.total_seconds())
        case bool():
            return str(value).upper()
    return str(value)
