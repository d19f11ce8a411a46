"""Reading Parquet files."""

import io
import os
import re

import numpy as np
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.schemas.files import FileOptions
from gpserve.tables.table import Origin, Table, check_table_size

# pandas stores an unnamed index under this name. A named index is an ordinary column.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

# Polars panics on a fixed offset that has no IANA name, such as +05:30, and has no parameter for
# this setting. Timestamps are stored in UTC, so the zone is never needed.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def read_parquet(data: bytes, options: FileOptions, max_cells: int) -> Table:
    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        row_count = scan.select(pl.len()).collect().item()
        check_table_size(row_count, len(scan.collect_schema()), max_cells)
        frame = scan.collect()
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise InvalidInput(
            "The file is not Parquet, or is truncated. Send it whole, or send CSV as text/csv."
        ) from None
    columns = [column for column in frame if not _PANDAS_INDEX.fullmatch(column.name)]
    if not row_count or not columns:
        raise InvalidInput("The file has no rows of data. Send at least one row.")
    return Table(
        names=tuple(column.name.strip() for column in columns),
        named=True,
        form="file",
        cells=tuple(
            _replace_markers(_normalise_type(column), options.missing) for column in columns
        ),
        origin=Origin(
            decimal=options.decimal or ".",
            date_format=options.date_format,
            has_custom_markers=options.missing is not None,
            row_numbers=np.arange(1, row_count + 1),
        ),
        notes=("Left out the pandas index.",) if len(columns) < frame.width else (),
    )


def _normalise_type(column: pl.Series) -> pl.Series:
    """Durations and times as seconds, timestamps in UTC, and categories as stripped text."""
    dtype = column.dtype
    if dtype in (pl.Duration, pl.Time):
        return column.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    if isinstance(dtype, pl.Datetime):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit))
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String).str.strip_chars().replace("", None)
    return column


def _replace_markers(column: pl.Series, markers: list[str] | None) -> pl.Series:
    """The column with null for each cell that equals one of `markers`, as text or as a number."""
    if not markers or not (column.dtype == pl.String or column.dtype.is_numeric()):
        return column
    values = pl.Series(markers).cast(column.dtype, strict=False).drop_nulls()
    return column.set(column.is_in(values.implode()).fill_null(False), None)
