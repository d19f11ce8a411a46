"""Parsing and formatting of dates, which are represented as days since 1970."""

import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.tables.table import Floats, Table

_SECONDS_PER_DAY = 86_400
_MICROSECONDS_PER_DAY = _SECONDS_PER_DAY * 1e6
# The years 1 to 9999, which ISO 8601 writes with four digits.
_MIN_DAY, _MAX_DAY = -719_162, 2_932_896
_FIRST_DAY_OF_YEAR_100 = -683_003
_SAMPLE_CELL_COUNT = 50
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Tried first, because they cost a tenth of the general parser.
_COMMON_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d"),
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ"),
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_TIME_OF_DAY = (
    r"(?:t|,?\s+(?:at\s+)?)(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))?"
    r"\s*(?<meridiem>[ap]m)?\s*(?:z|utc|gmt)?"
    r"(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?$"
)


class _Syntax(NamedTuple):
    """One way to write a date, after its parts have been joined by hyphens."""

    regex: str
    format: str
    suffix: str = ""
    """Appended before parsing, to supply the day of a month or a week."""


_UNAMBIGUOUS_SYNTAXES = (
    _Syntax(r"\d{4}-\d\d?-\d\d?", "%Y-%m-%d"),
    _Syntax(r"(?:19|20)\d{6}", "%Y%m%d"),
    _Syntax(r"\d{4}-w\d\d", "%G-w%V-%u", "-1"),
    _Syntax(r"\d{4}-w\d\d-\d", "%G-w%V-%u"),
    _Syntax(r"\d{4}-\d\d", "%Y-%m-%d", "-1"),
    _Syntax(r"\d\d?-\d{4}", "%m-%Y-%d", "-1"),
    _Syntax(rf"{_MONTH}-\d{{4}}", "%b-%Y-%d", "-1"),
    _Syntax(rf"{_MONTH}-\d\d", "%b-%y-%d", "-1"),
    _Syntax(rf"\d{{4}}-{_MONTH}", "%Y-%b-%d", "-1"),
    _Syntax(rf"\d{{4}}-{_MONTH}-\d\d?", "%Y-%b-%d"),
    _Syntax(rf"\d\d?-{_MONTH}-\d{{4}}", "%d-%b-%Y"),
    _Syntax(rf"\d\d?-{_MONTH}-\d\d", "%d-%b-%y"),
    _Syntax(rf"{_MONTH}-\d\d?-\d{{4}}", "%b-%d-%Y"),
    _Syntax(rf"{_MONTH}-\d\d?-\d\d", "%b-%d-%y"),
)
_LONG_YEAR, _SHORT_YEAR = r"\d\d?-\d\d?-\d{4}", r"\d\d?-\d\d?-\d\d"
_SYNTAXES_BY_ORDER = {
    "dmy": (_Syntax(_LONG_YEAR, "%d-%m-%Y"), _Syntax(_SHORT_YEAR, "%d-%m-%y")),
    "mdy": (_Syntax(_LONG_YEAR, "%m-%d-%Y"), _Syntax(_SHORT_YEAR, "%m-%d-%y")),
    "ymd": (_Syntax(_SHORT_YEAR, "%y-%m-%d"),),
}
_ALL_SYNTAXES = sum(_SYNTAXES_BY_ORDER.values(), _UNAMBIGUOUS_SYNTAXES)
# A filter that is cheap enough for every text column. A number, such as 2024.12, is no date.
_DATE_LIKE = re.compile(
    rf"(?!\d*\.?\d*$)(?:.*\d[-/. ]+w?\d|.*{_MONTH}.*\d|\d{{4}}[-/. ]*(?:[qm]\d|{_MONTH}))",
    re.IGNORECASE,
)


class ParsedDates(NamedTuple):
    days: Floats
    """Days since 1970, shape (n,); NaN where missing."""
    format: str | None
    """The format or the order of parts that was given or inferred, if one was needed."""
    has_short_year: pl.Series | None = None
    """Marks the cells whose year has two digits; None if there are none."""


def contains_dates(table: Table, j: int) -> bool:
    """Whether most of the first cells of column j are dates, in any order of parts."""
    column = table.get_column(j)
    if isinstance(column, pl.Series) and column.dtype.is_temporal():
        return True
    all_text = table.get_numeric_text(j).drop_nulls()
    text = all_text.head(_SAMPLE_CELL_COUNT)
    if text.is_empty():
        return False
    if table.origin.date_format and _parse_with_format(text, table.origin.date_format).count():
        return True
    if 2 * sum(bool(_DATE_LIKE.match(cell[:60])) for cell in text) < len(text):
        return False
    if any(
        _matches_format(text, common) and 2 * _parse_with_format(text, common).count() > len(text)
        for common in _COMMON_FORMATS
    ):
        return True
    date_text, _ = _split_date_and_time(text)
    if 2 * _parse_with_syntaxes(date_text, _ALL_SYNTAXES).count() < len(text):
        return False
    return not (date_text.str.contains(rf"^{_MONTH}-\d\d?$").all() and _lacks_years(all_text))


def read_dates(table: Table, j: int, default_format: str | None = None) -> ParsedDates:
    """Column j as dates. The file's `date_format` takes precedence over `default_format`."""
    column = table.get_column(j)
    date_format = table.origin.date_format or default_format
    if isinstance(column, pl.Series) and column.dtype.is_temporal():
        return ParsedDates(_convert_to_days(column).to_numpy(), date_format)
    if isinstance(column, list) and (iso_days := _parse_iso_dates(column)) is not None:
        return ParsedDates(iso_days, date_format)
    text = table.get_numeric_text(j)
    days = _parse_with_format(text, date_format)
    has_short_year = days.is_not_null() & ("%y" in (date_format or ""))
    for common in _COMMON_FORMATS:
        if days.count() < text.count() and _matches_format(text, common):
            days = days.fill_null(_parse_with_format(text, common))
    if days.count() < text.count():
        date_text, time_of_day = _split_date_and_time(text)
        has_short_year |= days.is_null() & ~date_text.str.contains(r"\d{4}").fill_null(True)
        whole_days, date_format = _parse_any_syntax(date_text, date_format, table, j)
        days = days.fill_null(whole_days + time_of_day)
    if days.count() < text.count():
        in_format = f" in the format {format_value(date_format)}" if date_format else ""
        rule = (
            f"but {format_value(table.names[j])} holds dates{in_format}. "
            "Write it in the form 2024-03-31."
        )
        raise table.build_cell_error((days.is_null() & text.is_not_null()).arg_max() or 0, j, rule)
    return ParsedDates(
        days.to_numpy(), date_format, has_short_year if has_short_year.any() else None
    )


def infer_century_start(dates: ParsedDates) -> int | None:
    """The first year of the 100-year window for two-digit years; None if there are none.

    The window is centred on the column's four-digit years. Without any, it is centred on the
    shortest range that covers the two-digit years and does not start in the future.
    """
    if dates.has_short_year is None:
        return None
    years = _convert_to_datetimes(dates.days).dt.year()
    if len(full_years := years.filter(~dates.has_short_year).drop_nulls().to_numpy()):
        return int(full_years.min() + full_years.max()) // 2 - 50
    short_years = np.unique(years.drop_nulls().to_numpy() % 100)
    intervals = np.diff(short_years, prepend=short_years[-1] - 100)
    current_year = datetime.now(UTC).year
    first_year = current_year - (current_year - short_years[intervals.argmax()]) % 100
    return int(first_year - intervals.max() // 2)


def apply_century(dates: ParsedDates, century_start: int | None) -> Floats:
    """The days, with each two-digit year moved into the 100 years from `century_start`."""
    if dates.has_short_year is None or century_start is None:
        return dates.days
    datetimes = _convert_to_datetimes(dates.days)
    years = datetimes.dt.year()
    offsets = ((years - century_start) % 100 + century_start - years) * dates.has_short_year
    return _convert_to_days(datetimes.dt.offset_by(offsets.cast(pl.String) + "y")).to_numpy()


def write_dates(days: Floats) -> list[str | None]:
    """ISO 8601 dates, with the time of day if any has one; None for NaN."""
    is_known = np.isfinite(days)
    seconds = np.clip(days[is_known], _MIN_DAY, _MAX_DAY) * _SECONDS_PER_DAY
    milliseconds = np.rint(seconds * 1000).astype(np.int64)
    unit: Any = next(
        name
        for name, size in (("D", _SECONDS_PER_DAY * 1000), ("s", 1000), ("ms", 1))
        if not any(milliseconds % size)
    )
    text = np.full(len(days), None, dtype=object)
    text[is_known] = np.datetime_as_string(milliseconds.astype("datetime64[ms]"), unit=unit)
    return list(text.tolist())


def _lacks_years(text: pl.Series) -> bool:
    """Whether cells such as "Jan-24" are days: the number mostly changes within one month."""
    cells = text.unique(maintain_order=True).head(1000).to_list()
    if not all(1 <= int(number) <= 31 for number in re.findall(r"\d{1,4}", " ".join(cells))):
        return False
    same_month_count = sum(first[:3] == second[:3] for first, second in pairwise(cells))
    return 2 * same_month_count >= len(cells)


def _parse_iso_dates(cells: list[Any]) -> Floats | None:
    """None unless all cells are ISO 8601. Avoids Polars, whose overhead dominates small queries."""
    try:
        if not all(map(_ISO_DATE.match, cells)):
            return None
        datetimes = map(datetime.fromisoformat, cells)
        seconds = [value.replace(tzinfo=value.tzinfo or UTC).timestamp() for value in datetimes]
    except TypeError, ValueError:
        return None
    return np.array(seconds, np.float64) / _SECONDS_PER_DAY


def _matches_format(text: pl.Series, date_format: str) -> bool:
    """Whether the first cell has this strftime format."""
    try:
        return bool(datetime.strptime(text.drop_nulls()[0], date_format))
    except ValueError:
        return False


def _convert_to_days(datetimes: pl.Series) -> pl.Series:
    return datetimes.dt.epoch("us") / _MICROSECONDS_PER_DAY


def _convert_to_datetimes(days: Floats) -> pl.Series:
    microseconds = pl.Series(np.rint(days * _MICROSECONDS_PER_DAY), nan_to_null=True)
    return microseconds.cast(pl.Int64).cast(pl.Datetime("us"))


def _parse_with_format(text: pl.Series, date_format: str | None) -> pl.Series:
    """Days, null where a cell does not match. All null unless `date_format` is for strftime."""
    if date_format is None or date_format in _SYNTAXES_BY_ORDER:
        return pl.Series(dtype=pl.Float64).clear(len(text))
    try:
        if "%" not in date_format:
            raise ValueError(date_format)
        days = _convert_to_days(text.str.to_datetime(date_format, strict=False, time_unit="us"))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError:
        raise InvalidInput(
            f'date_format is {format_value(date_format)}, but must be "dmy", "mdy", "ymd" or a '
            'strftime pattern for a whole date, such as "%d/%m/%Y".'
        ) from None
    # %Y parses "24" as the year 24. Such cells are left to the syntaxes with two-digit years.
    return days.set((days < _FIRST_DAY_OF_YEAR_100).fill_null(False), None)


def _split_date_and_time(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The date with its parts joined by hyphens, and the time of day in UTC, in days."""
    lowercase = text.str.to_lowercase()
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    meridiem = pl.col("meridiem")
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    offset = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * zone_hour + zone_minute)
    seconds = pl.when(hour <= 24).then(60 * (60 * hours + minute - offset) + second)
    time_parts = lowercase.str.extract_groups(_TIME_OF_DAY).struct.unnest()
    date_text = (
        lowercase.str.replace(_TIME_OF_DAY, "")
        .str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b(?: of)?", "${1}")
        .str.replace(r"^q([1-4])\W+(\d{4})$", "${2}q${1}")
        .str.replace(r"^((?:1[89]|2[01])\d\d)\W*(?:q([1-4])|m(\d\d))$", "${1}-${3}<${2}>")
        .str.replace_many(["<1>", "<2>", "<3>", "<4>", "<>"], ["01", "04", "07", "10", ""])
        .str.replace(rf"({_MONTH})(?:tember|ember|ober|r?uary|ust|ch|il|[eyt])?", "-${1}-")
        .str.replace_all(r"[-/.,\s]+", "-")
        .str.strip_chars("-")
    )
    return date_text, time_parts.select(seconds / _SECONDS_PER_DAY).to_series()


def _parse_with_syntaxes(date_text: pl.Series, syntaxes: tuple[_Syntax, ...]) -> pl.Series:
    days = _parse_with_format(date_text, None)
    for regex, date_format, suffix in syntaxes:
        if (matches := date_text.str.contains(f"^{regex}$").fill_null(False)).any():
            completed = date_text.set(~matches, None) + suffix
            days = days.fill_null(_parse_with_format(completed, date_format))
            if days.count() == date_text.count():
                break
    return days


def _compute_span(days: pl.Series) -> float:
    return float(np.ptp(days.drop_nulls().to_numpy())) if days.count() else 0.0


def _parse_any_syntax(
    date_text: pl.Series, date_format: str | None, table: Table, j: int
) -> tuple[pl.Series, str | None]:
    """Dates in any mix of syntaxes, with one order of day and month for the whole column."""
    unambiguous = _parse_with_syntaxes(date_text, _UNAMBIGUOUS_SYNTAXES)
    if unambiguous.count() == date_text.count():
        return unambiguous, date_format
    given_order = "".join(re.findall("%-?([dmyY])", date_format or "")).lower() or date_format
    orders = [order for order in _SYNTAXES_BY_ORDER if order == given_order] or _SYNTAXES_BY_ORDER
    candidates = {
        order: unambiguous.fill_null(_parse_with_syntaxes(date_text, _SYNTAXES_BY_ORDER[order]))
        for order in orders
    }
    max_count = max(days.count() for days in candidates.values())
    candidates = {order: days for order, days in candidates.items() if days.count() == max_count}
    # 31/01/12 is also a day of 2031, so "ymd" is a candidate only if it gives a shorter span.
    spans = {order: _compute_span(days) for order, days in candidates.items()}
    if any(spans.get("ymd", -1) >= span for order, span in spans.items() if order != "ymd"):
        del candidates["ymd"]
    (order, days), *alternatives = candidates.items()
    for other_order, other_days in alternatives:
        if (differs := days != other_days).any():
            i = differs.arg_max() or 0
            first, second = write_dates(np.array([days[i], other_days[i]]))
            hint = f'Set the option `date_format` to "{order}" or "{other_order}", or write'
            rule = f"which may be {first} or {second}. {hint if table.form == 'file' else 'Write'}"
            raise table.build_cell_error(i, j, f"{rule} dates as year-month-day.")
    return days, date_format or (None if alternatives else order)
