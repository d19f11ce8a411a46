"""Rendering of tables. Every cell is a `Text`, so that Rich does not parse it as markup."""

import io
import math
import shutil
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpserve.cli.text import escape_to_one_line
from gpserve.cli.views import TableView

_MAX_TERMINAL_ROWS = 200
_UNLIMITED_WIDTH = 10**7
_COLUMN_SPACING = 3
# A text column may be wrapped down to this width. A numeric column is never wrapped.
_MIN_TEXT_WIDTH = 20


def render_tables(views: Sequence[TableView], is_terminal: bool) -> str:
    """On a terminal, omit the rows and columns that do not fit, and report their count."""
    width = shutil.get_terminal_size().columns if is_terminal else _UNLIMITED_WIDTH
    console = Console(file=(buffer := io.StringIO()), width=width, force_terminal=is_terminal)
    for index, view in enumerate(views):
        if index:
            console.line()
        if view.title:
            console.print(Text(escape_to_one_line(view.title), "bold"))
        row_count = len(next(iter(view.columns.values())))
        visible_rows = min(row_count, _MAX_TERMINAL_ROWS) if is_terminal else row_count
        table = _build_table(view, visible_rows, width)
        console.print(table)
        hidden = {"row": row_count - visible_rows, "column": len(view.columns) - len(table.columns)}
        counts = (f"{n:,} more {noun}{'s' * (n > 1)}" for noun, n in hidden.items() if n)
        if omitted := " and ".join(counts):
            console.print(Text(f"… {omitted}: use --format csv or json for all.", "dim"))
    return buffer.getvalue()


def _build_table(view: TableView, row_count: int, available_width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    columns: list[list[Text]] = []
    for name, column in view.columns.items():
        values = list(column[:row_count])
        is_numeric = not any(isinstance(value, str) for value in values)
        format_spec = _select_format_spec([value for value in values if isinstance(value, float)])
        heading, *cells = (Text(_format_cell(value, format_spec)) for value in (name, *values))
        column_width = max(text.cell_len for text in (heading, *cells))
        no_wrap = is_numeric or column_width <= _MIN_TEXT_WIDTH
        available_width -= column_width if no_wrap else _MIN_TEXT_WIDTH
        if available_width < 0 and columns:
            break
        available_width -= _COLUMN_SPACING
        justify: Any = "right" if is_numeric else "left"
        table.add_column(heading, justify=justify, no_wrap=no_wrap, overflow="fold")
        columns.append(cells)
    for row in zip(*columns, strict=True):
        table.add_row(*row)
    return table


def _select_format_spec(numbers: list[float]) -> str:
    """Use five significant digits for a column, or more if its values differ only beyond those."""
    magnitudes = [abs(number) for number in numbers if number and math.isfinite(number)]
    if not magnitudes:
        return "g"
    largest, value_range = max(magnitudes), max(numbers) - min(numbers)
    decimals = max(0, 4 - math.floor(math.log10(min(largest, 10 * value_range or math.inf))))
    if largest >= 1e15 or decimals > 8 or min(magnitudes) < 10.0**-decimals:
        return f".{min(max(5, decimals + math.ceil(math.log10(largest))), 15)}g"
    fractions = (f"{value:.{decimals}f}".partition(".")[2].rstrip("0") for value in magnitudes)
    return f".{max(map(len, fractions))}f"


def _format_cell(value: Any, format_spec: str) -> str:
    if isinstance(value, float):
        return format(value, format_spec)
    return "" if value is None else escape_to_one_line(str(value))
