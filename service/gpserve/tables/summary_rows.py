"""Detection of a spreadsheet's totals, subtotals and means, which are not observations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import pluralise
from gpserve.tables.numbers import parse_numbers
from gpserve.tables.table import Floats, Table

_TOTAL = r"(?:grand |sub[- ]?)?(?:totals?|totale|totaal|sums?|summe|somme|gesamt)"
_MEAN = r"(?:averages?|avg|means?|mittelwert|moyenne)"
_OTHER_STATISTICS: dict[str, Callable[[Floats], float]] = {
    "median": np.median,
    "count": len,
    **dict.fromkeys(("min", "minimum"), np.min),
    **dict.fromkeys(("max", "maximum"), np.max),
    **dict.fromkeys(("sd", "std", "stdev"), partial(np.std, ddof=1)),
}
_STATISTIC = f"(?:{_TOTAL}|{_MEAN}|{'|'.join(_OTHER_STATISTICS)})"
# The statistic alone, or beside the name of a group: "Mean", "North Total", "Total (kg)".
SUMMARY_LABEL = rf"(?i)^{_STATISTIC}[:.]?$|^(?:{_TOTAL}|{_MEAN}):? | (?:{_TOTAL}|{_MEAN}):?$"
_MAX_DECIMALS = 9
_MAX_LISTED_ROWS = 5

Mask = NDArray[np.bool_]


def drop_summary_rows(table: Table, categories: Sequence[str]) -> Table:
    """The table of a text file without its summary rows, and with a note if it had any.

    A label among `categories`, such as the grade "Average", never marks a summary.
    """
    is_summary = _SummaryDetector(table, categories).find_rows()
    if not is_summary.any():
        return table
    indices = np.flatnonzero(is_summary)
    listed = ", ".join(table.describe_row(i) for i in indices[:_MAX_LISTED_ROWS].tolist())
    note = (
        f"Left out {pluralise(len(indices), 'summary row')} (totals or means of other rows): "
        f"{listed}{', …' if len(indices) > _MAX_LISTED_ROWS else '.'}"
    )
    assert table.origin.row_numbers is not None
    return replace(
        table,
        cells=tuple(pl.Series(column).filter(~is_summary) for column in table.cells),
        origin=replace(table.origin, row_numbers=table.origin.row_numbers[~is_summary]),
        notes=(*table.notes, note),
    )


class _SummaryDetector:
    """A label such as "Total" may also be a category, so each needs further evidence."""

    def __init__(self, table: Table, categories: Sequence[str]) -> None:
        self.table = table
        self.categories = categories
        self.columns = [column for column in table.cells if isinstance(column, pl.Series)]

    def find_rows(self) -> Mask:
        is_summary = np.zeros(len(self.table), bool)
        # A summary needs two rows above it.
        if len(self.table) < 3:
            return is_summary
        for j, column in enumerate(self.columns):
            if column.dtype == pl.String and (matches := column.str.contains(SUMMARY_LABEL)).any():
                known = pl.Series(self.categories, dtype=pl.String).str.to_lowercase()
                matches &= ~column.str.to_lowercase().is_in(known.implode())
                if matches.any():
                    is_summary |= self._find_labelled_rows(j, matches.fill_null(False).to_numpy())
        is_summary[-1] = is_summary[-1] or self._ends_with_unlabelled_total(~is_summary)
        return is_summary

    def _find_labelled_rows(self, j: int, has_label: Mask) -> Mask:
        """The rows whose label in column j marks a summary wherever that label occurs."""
        column, is_summary = self.columns[j], np.zeros_like(has_label)
        other_cells = column.filter(~has_label).drop_nulls()
        if len(other_cells) < 2:
            return is_summary
        rows_by_label = defaultdict(list)
        for i, label in zip(np.flatnonzero(has_label), column.filter(has_label), strict=True):
            rows_by_label[label].append(i)
        is_aggregate = self._find_aggregates(column, has_label)
        # A stale summary no longer adds up. It needs two other indications instead.
        is_among_numbers = other_cells.str.contains(r"^\PL*\d").all()
        is_plain_total = column.str.contains(f"(?i)^{_TOTAL}:?$").fill_null(False).to_numpy()
        is_incomplete = self._find_incomplete_rows(~has_label)
        last_data_index = np.flatnonzero(~has_label)[-1]
        for label, rows in rows_by_label.items():
            is_last = len(rows) == 1 and rows[0] > last_data_index
            indications = is_plain_total[rows[0]], is_among_numbers, is_incomplete[rows].all()
            is_stale = rows[0] >= 2 and sum(map(int, (is_last, *indications))) >= 2
            # Among text, "Max" or "SD" is as likely a name, so its numbers must confirm it.
            statistic = _OTHER_STATISTICS.get(label.lower().rstrip(":."))
            if is_stale and statistic and not is_among_numbers:
                is_stale = self._matches_statistic(int(rows[0]), statistic, ~has_label)
            is_summary[rows] = is_aggregate[rows].all() or is_stale
        # "Min" and "Max" in the block of a confirmed total or mean belong to it.
        if is_summary[last_data_index:].any():
            for rows in rows_by_label.values():
                is_summary[rows] |= rows[0] > last_data_index
        return is_summary

    def _find_aggregates(self, labels: pl.Series, has_label: Mask) -> Mask:
        """The labelled rows in which most numbers are the sum or mean of the rows above.

        Those rows are either all of the data so far, or the data since the last labelled row.
        """
        indices = np.flatnonzero(has_label)
        is_total, is_mean = (
            labels.gather(indices).str.contains(f"(?i){pattern}").to_numpy()
            for pattern in (_TOTAL, _MEAN)
        )
        group_starts = np.append(0, indices[:-1])
        # Adjacent labelled rows, such as a total and a mean, summarise the same group.
        group_starts[1:][np.diff(indices) == 1] = 0
        group_starts = np.maximum.accumulate(group_starts)
        match_counts, number_counts = np.zeros((2, len(indices)), int)
        for values in self._numeric_columns:
            is_data = ~has_label & ~np.isnan(values)
            sums = np.append(0, np.cumsum(np.where(is_data, values, 0)))
            counts = np.append(0, np.cumsum(is_data))
            cells, matches = values[indices], np.zeros(len(indices), bool)
            for starts in (group_starts, np.zeros_like(indices)):
                total, count = sums[indices] - sums[starts], counts[indices] - counts[starts]
                expected = np.where(is_total, total, total / np.maximum(count, 1))
                matches |= (count > 0) & _equals_after_rounding(cells, expected)
            match_counts += matches & (counts[indices] >= 2)
            number_counts += ~np.isnan(cells)
        is_aggregate = np.zeros_like(has_label)
        is_aggregate[indices] = (is_total | is_mean) & (2 * match_counts > number_counts)
        return is_aggregate

    def _matches_statistic(
        self, i: int, statistic: Callable[[Floats], float], is_data: Mask
    ) -> bool:
        """Whether most numbers of row i are that statistic of their column's `is_data` rows."""
        matches = []
        for values in self._numeric_columns:
            data = values[is_data & ~np.isnan(values)]
            if len(data) >= 2 and not np.isnan(values[i]):
                matches.append(_equals_after_rounding(values[i : i + 1], statistic(data))[0])
        return 2 * sum(map(int, matches)) > len(matches)

    def _find_incomplete_rows(self, is_data: Mask) -> Mask:
        """The rows that lack a cell in a column that all of the `is_data` rows have."""
        is_incomplete = np.zeros_like(is_data)
        for column in self.columns:
            if column.has_nulls() and not (is_null := column.is_null().to_numpy())[is_data].any():
                is_incomplete |= is_null
        return is_incomplete

    def _ends_with_unlabelled_total(self, is_data: Mask) -> bool:
        """Whether the last row is incomplete, and each of its cells is the sum of its column."""
        cell_count = sum(column[-1] is not None for column in self.columns)
        if not 0 < cell_count < len(self.columns):
            return False
        is_data = np.append(is_data[:-1], False)
        if not self._find_incomplete_rows(is_data)[-1]:
            return False
        totals = [
            (values[-1:], np.nan_to_num(values[is_data]))
            for values in self._numeric_columns
            if not np.isnan(values[-1])
        ]
        return (
            len(totals) == cell_count
            and all(_equals_after_rounding(cell, terms.sum())[0] for cell, terms in totals)
            # A sum within the column's range, or of two terms, may be a coincidence.
            and any(
                np.count_nonzero(terms) > 2 and abs(cell[0]) > np.abs(terms).max()
                for cell, terms in totals
            )
        )

    @cached_property
    def _numeric_columns(self) -> list[Floats]:
        """Each column that parses, with NaN for text."""
        columns = []
        for j in range(len(self.columns)):
            try:
                columns.append(parse_numbers(self.table, j)[0])
            except InvalidInput:
                # The error is raised again if the column is used.
                continue
        return columns


def _equals_after_rounding(displayed: Floats, exact: Floats | float) -> Mask:
    """Whether `displayed` is `exact` rounded to the decimals that `displayed` has."""
    tolerance = np.zeros_like(displayed)
    for decimals in range(_MAX_DECIMALS, -1, -1):
        tolerance[np.round(displayed, decimals) == displayed] = 0.5 * 10.0**-decimals
    return np.asarray(np.abs(displayed - exact) <= tolerance + 1e-9 * np.abs(exact))
