"""A feature: the conversion of one column's cells to numbers and back."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from gpserve.errors import InvalidInput, did_you_mean
from gpserve.formatting import format_label, format_names, format_value
from gpserve.preprocessing.sentinels import Sentinels
from gpserve.schemas.summary import ColumnSummary
from gpserve.tables.dates import apply_century, read_dates, write_dates
from gpserve.tables.numbers import parse_numbers, read_numbers
from gpserve.tables.table import Floats, Table, contains_text

MAX_CATEGORIES = 10_000
UNSEEN = -1.0
_DECIMAL_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")
# A larger number in a date column is a compact date such as 20240331, not a count of days.
_MAX_DAY_COUNT = 1e6
# Whole numbers in this range are more probably years than days of 1974 to 1976.
_MIN_YEAR, _MAX_YEAR = 1700, 2200


@dataclass(frozen=True)
class Feature:
    name: str
    type: Literal["number", "category", "date"]
    categories: tuple[str, ...] = ()
    date_format: str | None = None
    """The format or the order of parts that training inferred for dates such as 03/04/2024."""
    coded: bool = False
    """Whether the categories were sent as numbers."""
    century_start: int | None = None
    """The first of the 100 years that a two-digit year refers to, if training inferred it."""
    sentinels: Sentinels | None = None
    """The numbers that `Encoding` treats as missing. `encode` keeps them, as it reads bounds."""
    coordinate: str | None = None
    """Its role, "longitude" or "latitude", while kernels are built on a sphere. Not stored."""

    def encode_column(self, table: Table, j: int, notes: list[str]) -> Floats:
        """Column j as values of this feature, shape (n,)."""
        if self.type == "number":
            return read_numbers(table, j)
        if self.type == "date":
            return self._encode_dates(table, j)
        codes, unseen = self.look_up_categories(table, j)
        if unseen:
            notes.append(
                f"{format_value(self.name)} has categories that the model has not seen, so its "
                f"uncertainty is larger there: {format_names(unseen, 5)}."
            )
        return codes

    def decode_values(self, values: Floats) -> list[Any]:
        """The values as JSON cells; None for a missing value or an unseen category."""
        if self.type == "date":
            return write_dates(values)
        if self.type == "number":
            return [None if value != value else value for value in values.tolist()]
        labels = [*map(_parse_code if self.coded else str, self.categories), None]
        return [labels[k] for k in np.nan_to_num(values, nan=UNSEEN).astype(int).tolist()]

    def summarise_column(self, values: Floats) -> ColumnSummary:
        observed = values[~np.isnan(values)]
        fields: dict[str, Any] = {}
        if self.type == "category":
            counts = np.bincount(observed[observed >= 0].astype(int), minlength=1)
            fields = {"typical": self.categories[counts.argmax()], "categories": self.categories}
        elif len(observed):
            observed.partition(middle := len(observed) // 2)
            median = observed[middle]
            if self.type == "number" and len(observed) % 2 == 0:
                median = (median + observed[:middle].max()) / 2
            statistics = self.decode_values(np.array([observed.min(), observed.max(), median]))
            fields = dict(zip(("min", "max", "typical"), statistics, strict=True))
        missing_count = len(values) - len(observed)
        return ColumnSummary(name=self.name, type=self.type, missing=missing_count, **fields)

    def look_up_categories(self, table: Table, j: int) -> tuple[Floats, list[str]]:
        """The index of each cell's category, and the labels that match no category."""
        column, exact = table.get_column(j), self._code_by_label
        if isinstance(column, list) and all(cell in exact for cell in column):
            return np.array([exact[cell] for cell in column]), []
        text = table.get_text(j)
        labels = text.drop_nulls().unique(maintain_order=True).to_list()
        normalised = self._code_by_normalised_label
        markers = dict.fromkeys(table.origin.ambiguous_markers, np.nan)
        codes = [
            exact[label]
            if label in exact
            else normalised.get(normalise_label(label), markers.get(label, UNSEEN))
            for label in labels
        ]
        indices = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1)
        unseen = [label for label, code in zip(labels, codes, strict=True) if code == UNSEEN]
        return np.array([*codes, np.nan])[indices.to_numpy()], unseen

    @cached_property
    def _code_by_label(self) -> dict[str | None, float]:
        return {None: np.nan} | {label: float(k) for k, label in enumerate(self.categories)}

    @cached_property
    def _code_by_normalised_label(self) -> dict[str, float]:
        """`UNSEEN` for a normalised label that several categories share."""
        codes: dict[str, float] = {}
        for k, label in enumerate(map(normalise_label, self.categories)):
            codes[label] = UNSEEN if label in codes else float(k)
        return codes

    def _encode_dates(self, table: Table, j: int) -> Floats:
        # Clients that only have numbers, such as optimisers, send days since 1970.
        if table.origin.typed and not contains_text(table, j):
            days, invalid_index = parse_numbers(table, j)
            if invalid_index is None and not (np.abs(days) > _MAX_DAY_COUNT).any():
                if not table.origin.has_day_counts:
                    _reject_years(days, table, j)
                return days
        return apply_century(read_dates(table, j, self.date_format), self.century_start)


def find_feature(features: Sequence[Feature], name: str, subject: str) -> int:
    """The index of the feature `name`. An error begins with `subject`, such as 'time is "t"'."""
    names = [feature.name for feature in features]
    if name not in names:
        raise InvalidInput(f"{subject}, which is not a feature.{did_you_mean(name, names)}")
    return names.index(name)


def normalise_label(label: str) -> str:
    """A key that ignores case, spacing, a final full stop and the formatting of a number."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if _DECIMAL_NUMBER.fullmatch(folded):
        return format_label(float(folded))
    return folded.removeprefix("'").removesuffix(".")


def _reject_years(days: Floats, table: Table, j: int) -> None:
    """Raise if all the numbers of column j, which were read as `days` (n,), could be years."""
    is_year = (days >= _MIN_YEAR) & (days <= _MAX_YEAR)
    if is_year.any() and (is_year | np.isnan(days)).all():
        i = int(is_year.argmax())
        rule = (
            f'which may be a year, or a count of days since 1970. Write "{int(days[i])}-01-01" or '
            f"{format_value(write_dates(days[i : i + 1])[0])}."
        )
        raise table.build_cell_error(i, j, rule)


def _parse_code(label: str) -> float | str:
    try:
        return int(label) if label.lstrip("-").isdecimal() else float(label)
    except ValueError:
        return label
