"""Inference of each training column's type: number, date, category or identifier."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.preprocessing.features import MAX_CATEGORIES, Feature, normalise_label
from gpserve.preprocessing.sentinels import infer_sentinels
from gpserve.tables.dates import (
    apply_century,
    contains_dates,
    infer_century_start,
    read_dates,
    write_dates,
)
from gpserve.tables.names import find_columns
from gpserve.tables.numbers import parse_numbers, read_numbers
from gpserve.tables.table import Floats, Table, contains_text

# Up to this many distinct values can be categories, however few rows there are.
_SMALL_CATEGORY_COUNT = 12
# Text is an identifier above this ratio of distinct values to cells, or if no cell repeats.
_MAX_DISTINCT_FRACTION, _MIN_IDENTIFIER_CELLS = 0.6, 5
# A column is numeric if more than this fraction of its distinct values are numbers.
_MIN_NUMERIC_FRACTION = 0.6
# Numbers have units if this fraction of the first cells does, with at most this many units.
_SCREENED_CELLS, _MIN_UNIT_FRACTION, _MAX_UNITS = 1000, 0.8, 3
_MIN_COMPACT_DATE, _MAX_COMPACT_DATE = 19000101, 21001231
_ROW_LABEL_NAMES = ("column 1", "Unnamed: 0")
_CATEGORICAL_HINT = " If the column holds codes, name it in `categorical`."

EncodedColumn = tuple[Feature, Floats]


def infer_features(
    table: Table,
    selected: Sequence[str] | None,
    ignore: Sequence[str],
    categorical: Sequence[str],
    notes: list[str],
    detect_sentinels: bool = False,
) -> tuple[tuple[Feature, ...], Floats]:
    """The features among the `selected` columns (by default all), and their values, (n, d).

    With `detect_sentinels`, codes such as -9999 become NaN, unless the file lists its own markers.
    """
    ignored = set(find_columns(table, ignore, "named in `ignore`"))
    categorical_indices = set(find_columns(table, categorical, "named in `categorical`"))
    names = table.names if selected is None else selected
    indices = dict.fromkeys(find_columns(table, names, "named in `features`"))
    candidates = [j for j in indices if j not in ignored]
    features: list[Feature] = []
    matrix = np.empty((len(table), len(candidates)))
    for j in candidates:
        if j in categorical_indices:
            encoded: EncodedColumn | None = _infer_categories(table, j, notes, merge=False)
        elif selected is None and j == 0 and table.names[0] in _ROW_LABEL_NAMES:
            notes.append("The first column has no name, so it was left out as a row label.")
            continue
        else:
            encoded = _infer_column(table, j, notes, is_required=selected is not None)
        if encoded is None:
            continue
        feature, values = encoded
        if detect_sentinels and feature.type == "number" and not table.origin.has_custom_markers:
            sentinels = infer_sentinels(values)
            feature = replace(feature, sentinels=sentinels)
            values = sentinels.mask_values(values, feature.name, notes)
        matrix[:, len(features)] = values
        features.append(feature)
    if not features:
        raise InvalidInput(
            f"None of the columns {format_names(table.names)} is left as a feature. Text that "
            "seldom repeats is a feature only if it is named in `categorical`."
        )
    return tuple(features), np.ascontiguousarray(matrix[:, : len(features)])


def count_labels(table: Table, j: int) -> dict[str, int]:
    """The number of cells with each label, without the markers that mean a missing value here."""
    text = table.get_text(j).drop_nulls()
    if (label_count := text.n_unique()) > MAX_CATEGORIES:
        raise InvalidInput(
            f"Column {format_value(table.names[j])} has {label_count:,} categories, over the limit "
            f"of {MAX_CATEGORIES:,}. Merge the rare ones, or leave it out with `ignore`."
        )
    counts: dict[str, int] = dict(text.alias("label").value_counts().iter_rows())
    meaningful = {"None", "none", "-"} if "+" in counts else {"None", "none"}
    for marker in set(table.origin.ambiguous_markers) - meaningful:
        counts.pop(marker, None)
    return counts


def merge_spellings(counts: dict[str, int], name: str, notes: list[str]) -> list[str]:
    """The labels by descending count. Of "Male", "male" and "male." only the commonest remains."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[normalise_label(label)].append(label)
    labels, merged = [], []
    for common, *others in spellings.values():
        # Case is significant in short codes that are all frequent, such as genotypes AA and Aa.
        distinct = [
            other
            for other in others
            if len(common) <= 2
            and other.lower() == common.lower()
            and (10 * counts[other] > counts[common] if counts[other] > 1 else counts[common] <= 2)
        ]
        labels += [common, *distinct]
        merged += [other for other in others if other not in distinct]
    if merged:
        notes.append(
            f"In {format_value(name)}, other spellings of a category were taken as that category: "
            f"{format_names(merged, 5)}. To keep them apart, name the column in `categorical`."
        )
    return labels


def _infer_column(
    table: Table, j: int, notes: list[str], is_required: bool
) -> EncodedColumn | None:
    """None for a column of identifiers, unless it `is_required`."""
    is_text = contains_text(table, j)
    if is_text and contains_dates(table, j):
        return _infer_dates(table, j, notes)
    values, invalid_index = parse_numbers(table, j)
    is_number = ~np.isnan(values)
    if invalid_index is None:
        if not is_number.any():
            raise _build_empty_column_error(table, j)
        if _are_compact_dates(table, j, values):
            return _infer_dates(table, j, notes)
        if is_text and _are_quoted_codes(table, j):
            return _infer_categories(table, j, notes)
        return Feature(table.names[j], "number"), values
    text = table.get_numeric_text(j)
    cell_count, distinct_count = table.get_text(j).count(), text.n_unique() - text.has_nulls()
    # Measurements remain numbers even if most cells are one remark, such as "<0.1" or "unknown".
    is_mostly_numeric = 2 * is_number.sum() >= text.count()
    if (
        is_mostly_numeric
        or len(np.unique(values[is_number])) > _MIN_NUMERIC_FRACTION * distinct_count
    ):
        read_numbers(table, j, _CATEGORICAL_HINT)
    if distinct_count > _SMALL_CATEGORY_COUNT / 2:
        _check_no_units(table, j, text.head(_SCREENED_CELLS))
    max_categories = min(
        max(_MAX_DISTINCT_FRACTION * cell_count, _SMALL_CATEGORY_COUNT), MAX_CATEGORIES
    )
    is_unique = distinct_count == cell_count >= _MIN_IDENTIFIER_CELLS
    if not is_required and (is_unique or distinct_count > max_categories):
        notes.append(
            f"{format_value(table.names[j])} was left out: its text seldom repeats, like "
            "identifiers. To use it, name it in `categorical`."
        )
        return None
    return _infer_categories(table, j, notes)


def _infer_dates(table: Table, j: int, notes: list[str]) -> EncodedColumn:
    name, dates = table.names[j], read_dates(table, j)
    if np.isnan(dates.days).all():
        raise _build_empty_column_error(table, j)
    century_start = infer_century_start(dates)
    days = apply_century(dates, century_start)
    if century_start is not None:
        first, last = write_dates(np.floor([np.nanmin(days), np.nanmax(days)]))
        notes.append(
            f"{format_value(name)} has two-digit years, and was read as {first} to {last}. If "
            "that is wrong, write the years with four digits."
        )
    return Feature(name, "date", date_format=dates.format, century_start=century_start), days


def _infer_categories(table: Table, j: int, notes: list[str], merge: bool = True) -> EncodedColumn:
    if not (counts := count_labels(table, j)):
        raise _build_empty_column_error(table, j)
    name, coded = table.names[j], not contains_text(table, j)
    labels = merge_spellings(counts, name, notes) if merge else list(counts)
    ordered = sorted(labels, key=float) if coded else sorted(labels)
    feature = Feature(name, "category", tuple(ordered), coded=coded)
    return feature, feature.look_up_categories(table, j)[0]


def _are_compact_dates(table: Table, j: int, values: Floats) -> bool:
    """Whether every number is a date in the form 20240331."""
    if values[0] < _MIN_COMPACT_DATE:  # Excludes most columns without a reduction.
        return False
    if np.nanmin(values) < _MIN_COMPACT_DATE or np.nanmax(values) > _MAX_COMPACT_DATE:
        return False
    text = table.get_text(j)
    return text.str.to_date("%Y%m%d", strict=False).count() == text.count()


def _are_quoted_codes(table: Table, j: int) -> bool:
    """Whether a typed source sent a few distinct integers as strings, which makes them labels."""
    column = table.get_column(j)
    if not table.origin.typed or (
        isinstance(column, list) and {int, float} & set(map(type, column))
    ):
        return False
    text = table.get_text(j)
    return text.n_unique() <= _SMALL_CATEGORY_COUNT and text.str.contains(r"^\d+$").all()


def _check_no_units(table: Table, j: int, text: pl.Series) -> None:
    """Rejects cells such as "5.1 kg" and "5.2 kg", which as categories would be unrelated."""
    units = text.str.extract(r"^[+-]?\d(?:[\d.,]*\d)?(\s+[^\s\d]\S*|[a-z°µ]\S*)$")
    unit_count = units.drop_nulls().n_unique()
    if units.count() > _MIN_UNIT_FRACTION * text.count() and unit_count <= _MAX_UNITS:
        rule = "a number with a unit. Keep the column in one unit, and move that to its name."
        first_index = units.is_not_null().arg_max() or 0
        raise table.build_cell_error(first_index, j, rule + _CATEGORICAL_HINT)


def _build_empty_column_error(table: Table, j: int) -> InvalidInput:
    return InvalidInput(
        f"Column {format_value(table.names[j])} has no values. Fill in some, or leave it out "
        "with `ignore`."
    )
