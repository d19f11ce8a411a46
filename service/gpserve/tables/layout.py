"""Detection of a text file's separator, title, header, footer and decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

from gpserve.errors import InvalidInput, TooLarge
from gpserve.formatting import format_value
from gpserve.schemas.files import FileOptions
from gpserve.tables.numbers import NUMBER_PATTERNS
from gpserve.tables.summary_rows import SUMMARY_LABEL
from gpserve.tables.table import AMBIGUOUS_MARKERS, MISSING_MARKERS

# The rows that are inspected at the start and at the end of the table.
_SAMPLE_ROW_COUNT = 40
# The rows that are searched for the header if the first ones are not all part of the table.
_MAX_TITLE_ROWS = 300
_MAX_LINE_BYTES = 2**20
_SEPARATOR_SEARCH_BYTES = 2**17
_SEPARATORS = ("\t", ";", "|", ",")
_POINT_NUMBER, _COMMA_NUMBER = re.compile(NUMBER_PATTERNS["."]), re.compile(NUMBER_PATTERNS[","])
_SUMMARY_LABEL = re.compile(SUMMARY_LABEL)
_COMMENT_BLOCK = re.compile(rb'(?:[\s,;]*+"?#[^\n]*+\n)*+')
_EMPTY_CELLS = {"", *MISSING_MARKERS, *AMBIGUOUS_MARKERS}


class Row(NamedTuple):
    cells: list[str]
    number: int
    """As a spreadsheet shows it: a quoted line break starts no new row."""
    start_line: int
    """The number of lines before the row."""
    end_line: int
    """The number of lines up to the row's end."""


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    width: int
    """The number of cells in a row, without the empty ones after the last name."""
    sample_rows: list[list[str]]
    """The first rows of data."""
    skipped_lines: int
    """The number of lines above the data."""
    first_row_number: int
    """The number of the row that follows `skipped_lines`."""
    end_offset: int
    """The offset in bytes at which the data ends."""
    decimal: str | None
    notes: tuple[str, ...]


def detect_layout(data: bytes, options: FileOptions) -> Layout:
    """The layout of UTF-8 text whose lines end in line feeds."""
    title_lines = _count_comment_lines(data) if options.skip_rows is None else options.skip_rows
    separator, rows = _detect_separator(data, options.separator, title_lines, _SAMPLE_ROW_COUNT)
    if len(rows) == _SAMPLE_ROW_COUNT and not _is_uniform_table(rows):
        separator, rows = _detect_separator(data, options.separator, title_lines, _MAX_TITLE_ROWS)
    notes = []
    if options.skip_rows is None and ((start := _find_table_start(rows)) or title_lines):
        rows = rows[start:]
        notes.append(f"Skipped the title above row {rows[0].number}.")
    first = rows[0]
    width, header = len(first.cells), None
    skipped_lines, first_row_number = first.start_line, first.number
    if _starts_with_header(rows) if options.header is None else options.header:
        header, width = first.cells, max(j + 1 for j, name in enumerate(first.cells) if name)
        last_skipped, *rows = rows
        if _starts_with_units(rows):
            last_skipped, *rows = rows
            notes.append(f"Skipped row {last_skipped.number}, which holds units.")
        skipped_lines, first_row_number = last_skipped.end_line, last_skipped.number + 1
    elif options.header is None:
        notes.append("The first row looks like data, so the columns are named x1, x2, …")
    end_offset, footer_text = _find_footer(data, separator, width)
    if footer_text:
        notes.append(f"Skipped the footer that starts with {format_value(footer_text)}.")
    sample_rows = [row.cells for row in rows[:_SAMPLE_ROW_COUNT]]
    return Layout(
        separator=separator,
        header=header,
        width=width,
        sample_rows=sample_rows,
        skipped_lines=skipped_lines,
        first_row_number=first_row_number,
        end_offset=end_offset,
        decimal=options.decimal or _detect_decimal_mark(sample_rows, separator),
        notes=tuple(notes),
    )


def iterate_rows(
    data: bytes, separator: str, skipped_lines: int = 0, first_row_number: int = 1
) -> Iterator[Row]:
    """The non-empty rows after the first `skipped_lines` lines."""
    lines = islice(_iterate_lines(data), skipped_lines, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start_line, number = skipped_lines, first_row_number
    try:
        for raw_cells in reader:
            end_line = skipped_lines + reader.line_num
            if any(cells := list(map(str.strip, raw_cells))):
                yield Row(cells, number, start_line, end_line)
            start_line, number = end_line, number + 1
    except csv.Error:
        raise InvalidInput(
            f"Row {number} has a cell of over 128 kB. Close its quote, or shorten it."
        ) from None


def _iterate_lines(data: bytes) -> Iterator[str]:
    file = io.BytesIO(data)
    while line := file.readline(_MAX_LINE_BYTES):
        if len(line) == _MAX_LINE_BYTES:
            raise TooLarge("A line of the file is over the limit of 1 MB. Send fewer columns.")
        yield line.decode()


def _count_comment_lines(data: bytes) -> int:
    """The leading lines that start with "#", except the last, which may be the header."""
    match = _COMMENT_BLOCK.match(data)
    end = match.end() if match else 0
    # If every line starts with "#", it is part of the first cell, as in "#ff0000".
    if data[end : end + 100].lstrip()[:1] in (b"", b"#"):
        return 0
    return max(data.count(b"\n", 0, end) - 1, 0)


def _detect_separator(
    data: bytes, given_separator: str | None, skipped_lines: int, row_count: int
) -> tuple[str, list[Row]]:
    """The separator under which most of the first rows have one width, and those rows."""
    prefix = data[:_SEPARATOR_SEARCH_BYTES]
    candidates = [mark for mark in _SEPARATORS if mark == "," or mark.encode() in prefix]
    if given_separator:
        candidates = [{"tab": "\t", "space": " "}.get(given_separator, given_separator)]
    rows_by_separator = {
        mark: list(islice(iterate_rows(data, mark, skipped_lines, skipped_lines + 1), row_count))
        for mark in candidates
    }

    def count_equal_widths(separator: str) -> int:
        widths = (len(row.cells) for row in rows_by_separator[separator] if len(row.cells) > 1)
        return max(Counter(widths).values(), default=0)

    if not all(rows_by_separator.values()):
        raise InvalidInput("The file is empty. Send a header and at least one row.")
    separator = max(candidates, key=count_equal_widths)
    return separator, rows_by_separator[separator]


def _is_uniform_table(rows: list[Row]) -> bool:
    """Whether the rows have one width, of several cells, which the first row fills."""
    widths = {len(row.cells) for row in rows}
    return widths != {1} and len(widths) == 1 and all(rows[0].cells[1:])


def _find_table_start(rows: list[Row]) -> int:
    """The index of the header, or of the first row of data if there is none."""
    # The first cell always counts, because a column of row labels often has no name.
    cell_counts = [1 + sum(map(bool, row.cells[1:])) for row in rows]
    is_comment = [row.cells[0].startswith("#") for row in rows]
    # Comments and narrower rows, such as "key,value", are a title if a full header follows them.
    max_count = max(cell_counts)
    k = next((k for k, n in enumerate(cell_counts) if n == max_count and not is_comment[k]), 0)
    if k and not any(map(_is_number, rows[k].cells)) and _has_text_above_numbers(rows[k:]):
        return k
    # Otherwise the table starts at the first row that is over half as full as most rows.
    usual_count = max(Counter(cell_counts).most_common(), key=lambda pair: pair[::-1])[0]
    for k, count in enumerate(cell_counts):
        if 2 * count > usual_count and (count >= usual_count or not is_comment[k]):
            # In a file with no header, a first row that is mostly empty is data.
            is_title = _starts_with_header(rows[k:]) or not any(map(_is_number, rows[0].cells))
            return k if is_title else 0
    return 0


def _is_number(cell: str) -> bool:
    return bool(_POINT_NUMBER.match(cell) or _COMMA_NUMBER.match(cell))


def _has_text_above_numbers(rows: list[Row]) -> bool:
    """Whether the first row has text in a column where one of the next rows has a number."""
    return any(
        top not in _EMPTY_CELLS and _is_number(cell) and not _is_number(top)
        for row in rows[1:6]
        for top, cell in zip(rows[0].cells, row.cells, strict=False)
    )


def _starts_with_header(rows: list[Row]) -> bool:
    cells = rows[0].cells
    is_pandas_default = len(cells) > 2 and cells == [str(j) for j in range(len(cells))]
    return is_pandas_default or not any(map(_is_number, cells)) or _has_text_above_numbers(rows)


def _starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row has only dashes and words, such as "kg", that stand above numbers."""
    if len(rows) < 3 or len(rows[0].cells) < 2:
        return False
    if set(rows[0].cells) <= {"", "-", "–", "—"}:
        return True
    columns = zip_longest(*(row.cells for row in rows[:6]), fillvalue="")
    return all(
        top in _EMPTY_CELLS
        or top[0] in "(["
        or (any(map(_is_number, cells)) and not top[0].isdigit() and not _is_number(top))
        for top, *cells in columns
    ) and _has_text_above_numbers(rows)


def _find_footer(data: bytes, separator: str, width: int) -> tuple[int, str]:
    """The offset and the first cell of the remarks and short summary rows below the table."""
    footer_offset, footer_text, line_end = len(data), "", len(data)
    # Remarks that a spreadsheet padded to full width could be data, unless an empty row precedes.
    padded_remark: tuple[int, str] | None = None
    for _ in range(_SAMPLE_ROW_COUNT):
        line_start = data.rfind(b"\n", 0, max(line_end - 1, 0)) + 1
        line, line_end = data[line_start:line_end], line_start
        if not line_start or line.count(b'"') % 2:
            break
        if (row := next(iterate_rows(line, separator), None)) is None:
            footer_offset, footer_text = padded_remark or (footer_offset, footer_text)
            continue
        label, *other_cells = filter(None, row.cells)
        is_short = len(row.cells) < width
        if is_short and (
            label.startswith("#")
            or _SUMMARY_LABEL.search(label)
            or (len(row.cells) == 1 and not _is_number(label))
        ):
            footer_offset, footer_text, padded_remark = line_start, label, None
        elif width > 1 and not other_cells and re.search(r"[^\W\d]\S* \w", label):
            padded_remark = line_start, label
        else:
            break
    return footer_offset, footer_text


def _detect_decimal_mark(sample_rows: list[list[str]], separator: str) -> str | None:
    """The one mark that some number requires, or else the one that the separator implies."""
    cells = [cell.strip("$€£%() ") for row in sample_rows for cell in row]
    comma_numbers = [cell for cell in cells if "," in cell and _COMMA_NUMBER.match(cell)]
    requires_comma = not all(map(_POINT_NUMBER.match, comma_numbers))
    requires_point = any(
        "." in cell and _POINT_NUMBER.match(cell) and not _COMMA_NUMBER.match(cell)
        for cell in cells
    )
    if requires_point and requires_comma:
        return None
    if requires_point or requires_comma:
        return "." if requires_point else ","
    return None if separator == ";" or (comma_numbers and separator != ",") else "."
