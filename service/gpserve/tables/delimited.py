"""Reading CSV and other delimited text with Polars, after the layout has been detected."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import chardet
import numpy as np
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value, pluralise
from gpserve.schemas.files import FileOptions
from gpserve.tables.layout import Layout, detect_layout, iterate_rows
from gpserve.tables.summary_rows import drop_summary_rows
from gpserve.tables.table import (
    AMBIGUOUS_MARKERS,
    MISSING_MARKERS,
    Origin,
    RowNumbers,
    Table,
    check_table_size,
    generate_names,
)

# A leading zero or a sixteenth digit indicates a code, which must keep its exact text.
_PLAIN_NUMBER = re.compile(r"(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][+-]?\d+)?)?")
# A table has too few words to tell single-byte encodings apart, so only one is a candidate.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# If no byte is above 127, the rest of a file says no more about its encoding than its start.
_ASCII_SAMPLE_BYTES = 2**16


def read_text_file(
    data: bytes, options: FileOptions, max_cells: int, categories: Sequence[str]
) -> Table:
    """The table in delimited text of any supported encoding and line ending."""
    encoding = options.encoding or _detect_encoding(data)
    table = read_delimited(_normalise_text(data, encoding), options, max_cells, categories)
    if encoding == "cp1252" and options.encoding is None:
        note = "Read the file as Windows-1252. If letters are wrong, set the option `encoding`."
        return replace(table, notes=(note, *table.notes))
    return table


def read_delimited(
    data: bytes, options: FileOptions, max_cells: int, categories: Sequence[str]
) -> Table:
    """The table in UTF-8 text whose lines end in line feeds."""
    if options.separator in (" ", "space"):
        data = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", data))
    layout = detect_layout(data, options)
    data = data[: layout.end_offset]
    columns = list(zip_longest(layout.header or (), *layout.sample_rows, fillvalue=""))
    if len(data) * len(columns) > max_cells:
        check_table_size(data.count(b"\n") - layout.skipped_lines, len(columns), max_cells)
    check_table_size(0, len(columns), max_cells)

    can_cast = layout.decimal == "." and not options.missing
    is_numeric = [
        can_cast and any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))
        for _, *cells in columns
    ]
    frame, row_indices = _drop_empty_rows(_read_frame(data, layout, is_numeric))
    if not frame.height:
        raise InvalidInput("The file has no rows of data. Send a header and at least one row.")
    if _may_be_ragged(data, layout, frame):
        _check_row_widths(data, layout)
    has_custom_markers = options.missing is not None
    cells = _replace_markers(frame, MISSING_MARKERS if options.missing is None else options.missing)

    names = [column[0] for column in columns] if layout.header else generate_names(len(columns))
    used = [j for j, name in enumerate(names[: layout.width]) if name or cells[j].count()]
    notes = layout.notes
    if empty_count := int(row_indices[-1]) + 1 - len(row_indices):
        notes += (f"Skipped {pluralise(empty_count, 'empty row')} of the file.",)
    origin = Origin(
        typed=False,
        decimal=layout.decimal,
        date_format=options.date_format,
        ambiguous_markers=() if has_custom_markers else AMBIGUOUS_MARKERS,
        has_custom_markers=has_custom_markers,
        row_numbers=layout.first_row_number + row_indices,
    )
    table = Table(
        names=tuple(names[j] for j in used),
        named=layout.header is not None,
        form="file",
        cells=tuple(cells[j] for j in used),
        origin=origin,
        notes=notes,
    )
    return drop_summary_rows(table, categories)


def _detect_encoding(data: bytes) -> str:
    max_bytes = _ASCII_SAMPLE_BYTES if data.isascii() else len(data) + 1
    encoding = chardet.detect(
        data, include_encodings=_ENCODINGS, max_bytes=max_bytes, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InvalidInput(
            "This is not a text file: it has zero bytes or other binary data. Send CSV, TSV, "
            "Parquet or an .xlsx workbook (not .xls)."
        )
    return encoding


def _normalise_text(data: bytes, encoding: str) -> bytes:
    """The same text in UTF-8, with no byte-order mark and with lines that end in a line feed."""
    hint = "Save it as UTF-8, or set the option `encoding` to its character set."
    try:
        # ASCII is UTF-8 already, and transcoding would hold two more copies of a large file.
        if encoding not in ("ascii", "utf-8") or not data.isascii():
            text = data.decode(encoding)
            if encoding != "utf-8" or text.startswith("\ufeff"):
                data = text.lstrip("\ufeff").encode()
    except UnicodeError as error:
        row_number = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInput(f"Row {row_number} of the file is not {encoding}. {hint}") from None
    if b"\0" in data:
        row_number = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InvalidInput(
            f"Row {row_number} has a zero byte. Remove it or, if the file is not {encoding}, set "
            "the option `encoding`."
        )
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _read_frame(data: bytes, layout: Layout, is_numeric: list[bool]) -> pl.DataFrame:
    """Numbers in the `is_numeric` columns if all their cells cast, otherwise stripped text."""
    schema = {str(j): pl.Float64 if numeric else pl.String for j, numeric in enumerate(is_numeric)}
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=layout.separator,
            skip_lines=layout.skipped_lines,
            schema=schema,
            missing_columns="insert",
        )
    except pl.exceptions.NoDataError:
        return pl.DataFrame(schema=schema)
    except pl.exceptions.PolarsError:
        if any(is_numeric):
            return _read_frame(data, layout, [False] * len(is_numeric))
        _check_row_widths(data, layout)
        raise InvalidInput(
            "The file has an unmatched quote. Put quotes around a cell that holds one, and "
            "double it."
        ) from None
    if all(is_numeric):
        return frame
    text = pl.col(pl.String).str.strip_chars()
    if layout.separator.encode() + b' "' in data:
        text = text.str.replace(r'^"(.*)"$', "$1")
    return frame.with_columns(pl.when(text != "").then(text))


def _drop_empty_rows(frame: pl.DataFrame) -> tuple[pl.DataFrame, RowNumbers]:
    """The rows that have a cell, and their indices."""
    if not all(column.has_nulls() for column in frame):
        return frame, np.arange(frame.height)
    has_cell = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return frame.filter(has_cell), np.flatnonzero(has_cell.to_numpy())


def _replace_markers(frame: pl.DataFrame, markers: Sequence[str]) -> list[pl.Series]:
    """The columns, with null for each missing-value marker."""
    if pl.String in frame.dtypes:
        text = pl.col(pl.String)
        frame = frame.with_columns(
            pl.when(~text.is_in(pl.Series(markers, dtype=pl.String).implode())).then(text)
        )
    return frame.get_columns()


def _may_be_ragged(data: bytes, layout: Layout, frame: pl.DataFrame) -> bool:
    """A cheap test. Polars pads a short row, although any of its cells may be the absent one."""
    last, *extra_columns = frame.get_columns()[layout.width - 1 :]
    if any(column.count() for column in extra_columns):
        return True
    separator_count = (frame.height + (layout.header is not None)) * (frame.width - 1)
    return last.has_nulls() and data.count(layout.separator.encode()) != separator_count


def _check_row_widths(data: bytes, layout: Layout) -> None:
    separator = format_value(layout.separator)
    for row in iterate_rows(data, layout.separator, layout.skipped_lines, layout.first_row_number):
        if len(row.cells) < layout.width or any(row.cells[layout.width :]):
            hint = (
                "Leave a missing cell empty, but keep its separator"
                if len(row.cells) < layout.width
                else f"Name each column, and put quotes around a cell with {separator}"
            )
            raise InvalidInput(
                f"Row {row.number} has {len(row.cells)} cells, but the table has {layout.width} "
                f"columns. {hint}; or set the option `separator` or `skip_rows`."
            )
