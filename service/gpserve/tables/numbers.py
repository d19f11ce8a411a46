"""Parsing of formatted numbers: 1.5, 1,5, 1 234,5, $1,234.50, 15%, (3), true."""

import numpy as np
import polars as pl

from gpserve.formatting import format_value
from gpserve.schemas.base import LARGEST
from gpserve.tables.table import MAGNITUDE_RULE, Floats, Table

_NUMBER_LIKE = r"^(?i:[\PLe]*\d\PL*|true|false)$"
_CURRENCY = r"[$€£¥₹]"
# The syntax under each decimal mark. The other mark, a space or an apostrophe groups thousands.
NUMBER_PATTERNS = {
    mark: rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}\s'’]\d{{2}})*[{group}\s'’]\d{{3}})+)"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"
    for mark, group in ((".", ","), (",", "."))
}


def parse_numbers(table: Table, j: int) -> tuple[Floats, int | None]:
    """Column j as numbers with NaN for other cells, and the index of the first non-numeric one."""
    column = table.get_column(j)
    if isinstance(column, np.ndarray):
        return column, None
    if isinstance(column, list) and str not in map(type, column):
        return np.array(column, dtype=np.float64), None
    if isinstance(column, pl.Series) and (column.dtype != pl.String or not column.count()):
        if column.dtype.is_temporal():
            return np.full(len(column), np.nan), column.is_not_null().arg_max()
        values, invalid_index = column.cast(pl.Float64).to_numpy(), None
    else:
        text = table.get_numeric_text(j)
        values = _parse_text(text, table, j).to_numpy()
        is_invalid = np.isnan(values) & text.is_not_null().to_numpy()
        invalid_index = int(is_invalid.argmax()) if is_invalid.any() else None
    if (is_too_large := np.abs(values) > LARGEST).any():
        raise table.build_cell_error(int(is_too_large.argmax()), j, MAGNITUDE_RULE)
    return values, invalid_index


def read_numbers(table: Table, j: int, hint: str = "") -> Floats:
    """Column j as numbers, NaN where missing. Any other cell is an error that ends in `hint`."""
    values, invalid_index = parse_numbers(table, j)
    if invalid_index is not None:
        action = "leave it empty" if table.form == "file" else "send null"
        rule = (
            f"but {format_value(table.names[j])} holds numbers. "
            f"Correct it, or {action} if it is missing."
        )
        raise table.build_cell_error(invalid_index, j, rule + hint)
    return values


def _parse_text(text: pl.Series, table: Table, j: int) -> pl.Series:
    """Null for a non-numeric cell. A plain cast is tried first, since it serves most columns."""
    mark = table.origin.decimal
    has_ambiguous_point = mark != "." and text.str.contains(".", literal=True).any()
    with_points = text.str.replace(",", ".", literal=True) if mark == "," else text
    values = with_points.cast(pl.Float64, strict=False)
    if values.count() == text.count() and not has_ambiguous_point:
        return values
    if not text.drop_nulls().head(1000).str.contains(_NUMBER_LIKE).any():
        return values
    return _parse_formatted(text.str.normalize("NFKC"), table, j)


def _parse_formatted(text: pl.Series, table: Table, j: int) -> pl.Series:
    is_percentage = text.str.ends_with("%").fill_null(False)
    numerals = (
        text.str.replace_many(["−", "–"], ["-", "-"])
        .str.replace(r"^(?i:true)$", "1")
        .str.replace(r"^(?i:false)$", "0")
        .str.replace(rf"\s*{_CURRENCY}\s*|\s*%$", "")
        .str.replace(r"^\((.*)\)$", "-$1")
        .str.replace(r"^(.*\d)-$", "-$1")
    )
    matches = {mark: numerals.str.contains(pattern) for mark, pattern in NUMBER_PATTERNS.items()}
    mark = _infer_decimal_mark(numerals, matches, table, j)
    digits = numerals.str.replace_all(rf"[^\d{mark}eE+-]", "").str.replace(",", ".", literal=True)
    if is_percentage.any():
        digits = (digits + "e-2").zip_with(is_percentage, digits)
    values = digits.cast(pl.Float64, strict=False).set(~matches[mark].fill_null(False), None)
    if values.count() == text.count():
        _check_single_unit(text.set((values == 0).fill_null(False), None), table, j)
    return values


def _check_single_unit(text: pl.Series, table: Table, j: int) -> None:
    """Rejects two currencies, and percentages among other numbers. `text` omits the zeros."""
    units = text.str.extract(rf"({_CURRENCY}|%$)")
    if (units == "%").any():
        # A bare 20 among percentages may mean 20% or 2000%; among prices it is a price.
        units = units.fill_null("").set(text.is_null(), None)
    first_index = units.is_not_null().arg_max() or 0
    if units.count() and (differs := units != units[first_index]).any():
        rule = (
            f"but {table.describe_row(first_index)} has {format_value(text[first_index])}, in "
            "another unit. Write the whole column in one unit."
        )
        raise table.build_cell_error(differs.arg_max() or 0, j, rule)


def _infer_decimal_mark(
    numerals: pl.Series, matches: dict[str, pl.Series], table: Table, j: int
) -> str:
    """The mark that most of the column's cells require or, if none requires one, the file's."""
    point_count = (matches["."] & ~matches[","]).sum()
    comma_count = (matches[","] & ~matches["."]).sum()
    if point_count != comma_count:
        return "." if point_count > comma_count else ","
    is_ambiguous = matches["."] & matches[","] & numerals.str.contains("[.,]")
    if not is_ambiguous.any() or (table.origin.decimal and table.form == "file"):
        return table.origin.decimal or "."
    hint = 'Set the option `decimal` to "." or ",".' if table.form == "file" else "Send a number."
    rule = f"in which the mark may be a decimal mark or a thousands separator. {hint}"
    raise table.build_cell_error(is_ambiguous.arg_max() or 0, j, rule)
