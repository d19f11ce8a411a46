"""Reading CSV, TSV, Parquet and Excel files, and writing CSV, TSV and Parquet."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.formatting import format_label, format_value
from gpserve.schemas.files import FileOptions
from gpserve.tables.delimited import read_text_file
from gpserve.tables.parquet import read_parquet
from gpserve.tables.table import Table
from gpserve.tables.workbook import read_workbook

CSV = "text/csv"
TSV = "text/tab-separated-values"
PARQUET = "application/vnd.apache.parquet"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# The media types that `write_file` supports.
MEDIA_TYPES = (CSV, TSV, PARQUET)
MAX_CELLS = 250_000_000

_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1\x15"
# A spreadsheet evaluates text with such a prefix, unless the whole cell is a number.
_FORMULA_PREFIX = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?[\d.,]+(?:[eE][+-]?\d+)?$"


def read_file(
    data: bytes,
    media_type: str,
    options: FileOptions,
    max_cells: int = MAX_CELLS,
    categories: Sequence[str] = (),
) -> Table:
    """The table in a file. A workbook or Parquet is recognised under any `media_type`.

    `categories` are labels that are known to be data, although they may resemble a summary row's.
    """
    if media_type == XLSX or data.startswith(_ZIP_SIGNATURE):
        table = read_workbook(data, options, max_cells, categories)
    elif options.sheet is not None:
        raise InvalidInput(
            f"sheet is {format_value(options.sheet)}, but the file is not an .xlsx workbook. "
            "Leave the option out."
        )
    elif "parquet" in media_type or data.startswith(_PARQUET_SIGNATURE):
        table = read_parquet(data, options, max_cells)
    else:
        table = read_text_file(data, options, max_cells, categories)
    for name, count in Counter(table.names).items():
        if name and count > 1:
            raise InvalidInput(f"The file has two columns named {format_value(name)}. Rename one.")
    names = tuple(name or f"column {j + 1}" for j, name in enumerate(table.names))
    return replace(table, names=names)


def write_file(columns: Mapping[str, Any], media_type: str) -> bytes:
    """A file of these columns, each a list, an array or a series. NaN is written as missing."""
    series, file = list(map(_build_series, columns.values())), io.BytesIO()
    if "parquet" in media_type:
        pl.DataFrame(dict(zip(columns, series, strict=True))).write_parquet(file)
        return file.getvalue()
    separator, header = "\t" if media_type.startswith(TSV) else ",", io.StringIO()
    # Escaped names may collide, so they cannot be those of the frame.
    names = _escape_formulas(pl.Series(list(columns), dtype=pl.String))
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names.to_list())
    file.write(header.getvalue().encode())
    frame = pl.DataFrame({str(j): _escape_formulas(column) for j, column in enumerate(series)})
    frame.write_csv(file, include_header=False, separator=separator)
    return file.getvalue()


def _build_series(values: Any) -> pl.Series:
    """With null for NaN."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return pl.Series(values, nan_to_null=True)
    # Polars infers a list's type from its first cells, and would truncate a later 2.5 to 2.
    types = set(map(type, values)) if isinstance(values, list) else set()
    if str in types:
        return pl.Series(
            [cell if cell is None else format_label(cell) for cell in values], dtype=pl.String
        )
    series = pl.Series(values, dtype=pl.Float64 if float in types else None, strict=False)
    return series.fill_nan(None) if series.dtype.is_float() else series


def _escape_formulas(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String or not (has_prefix := cells.str.contains(_FORMULA_PREFIX)).any():
        return cells
    return ("'" + cells).zip_with(has_prefix & ~cells.str.contains(_NUMBER), cells)
