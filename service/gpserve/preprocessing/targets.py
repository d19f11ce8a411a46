"""Target columns: numbers, or two class labels that are encoded as 0 and 1."""

import numpy as np
import polars as pl

from gpserve.formatting import format_label, format_names, format_value
from gpserve.preprocessing.features import MAX_CATEGORIES, UNSEEN, Feature, normalise_label
from gpserve.preprocessing.type_inference import count_labels, merge_spellings
from gpserve.tables.numbers import parse_numbers, read_numbers
from gpserve.tables.table import Floats, Table, contains_text

Label = str | bool
# The negative class, which is encoded as 0, and the positive class, which is encoded as 1.
Classes = tuple[Label, Label]

_NEGATIVE_BY_POSITIVE = {
    "true": "false",
    "t": "f",
    "yes": "no",
    "y": "n",
    "ja": "nein",
    "oui": "non",
    "pass": "fail",
    "passed": "failed",
    "success": "failure",
    "succeeded": "failed",
    "successful": "unsuccessful",
    "ok": "error",
    "good": "bad",
    "valid": "invalid",
    "positive": "negative",
    "pos": "neg",
    "+": "-",
    "on": "off",
    "present": "absent",
    "accepted": "rejected",
    "approved": "denied",
    "feasible": "infeasible",
    "win": "loss",
    "converged": "diverged",
    "stable": "unstable",
    "alive": "dead",
    "survived": "died",
}
_POSITIVE_BY_NEGATIVE = {no: yes for yes, no in reversed(_NEGATIVE_BY_POSITIVE.items())}
_BOOLEAN = r"^(?i:true|false)$"
_TARGET_HINT = " A target must be numeric, or have two labels."


def infer_classes(table: Table, j: int, notes: list[str]) -> Classes | None:
    """The classes of a text or Boolean target; None for one that is mostly numeric."""
    column = table.get_column(j)
    if not contains_text(table, j) or (
        isinstance(column, pl.Series) and column.dtype.is_temporal()
    ):
        return None
    text = table.get_numeric_text(j)
    is_boolean = text.str.contains(_BOOLEAN).fill_null(False).to_numpy()
    values, invalid_index = parse_numbers(table, j)
    number_count = np.count_nonzero(~np.isnan(values) & ~is_boolean)
    if invalid_index is None:
        if number_count or not is_boolean.any():
            return None
        if not table.origin.typed or not any(isinstance(cell, str) for cell in column[:100]):
            return False, True
    elif 2 * number_count >= text.count() or text.n_unique() > MAX_CATEGORIES:
        return None
    counts = count_labels(table, j)
    labels = merge_spellings(counts, table.names[j], notes)
    # Beside two other labels, "None" is a missing value.
    labels.sort(key=lambda label: label in table.origin.ambiguous_markers)
    if len(labels) == 1:
        labels.append(_derive_opposite(labels[0]))
    negative, positive = sorted(labels[:2], key=lambda label: (_get_polarity(label), label))
    return negative, positive


def encode_target(table: Table, j: int, classes: Classes | None) -> Floats:
    """Column j as numbers, shape (n,). With `classes`, a cell is a label, or its code 0 or 1."""
    if classes is None:
        return read_numbers(table, j, _TARGET_HINT)
    feature = Feature(table.names[j], "category", tuple(map(format_label, classes)))
    codes, unseen = feature.look_up_categories(table, j)
    if not unseen:
        return codes
    numbers, invalid_index = parse_numbers(table, j)
    is_invalid = codes == UNSEEN
    # Codes among text labels are accepted only if the whole column consists of them.
    if invalid_index is None:
        codes = np.where(is_invalid, numbers, codes)
        is_invalid &= ~np.isin(numbers, (0, 1))
    if is_invalid.any():
        rule = (
            f"but the target {format_value(table.names[j])} has the classes "
            f"{format_names(feature.categories)}, and more than two classes are not supported. "
            "Correct the label, or merge the labels into two."
        )
        raise table.build_cell_error(int(is_invalid.argmax()), j, rule)
    return codes


def _get_polarity(label: str) -> int:
    """1 for a word such as "yes" or "pass", -1 for one such as "no" or "not sold", otherwise 0."""
    word = normalise_label(label)
    is_negative = word in _POSITIVE_BY_NEGATIVE or word.startswith(("no ", "not ", "non"))
    return (word in _NEGATIVE_BY_POSITIVE) - is_negative


def _derive_opposite(label: str) -> str:
    """A name for the second class of a target that has only one label."""
    word = normalise_label(label)
    if opposite := (_NEGATIVE_BY_POSITIVE | _POSITIVE_BY_NEGATIVE).get(word):
        return opposite
    return label[4:] if word.startswith("not ") else f"not {label}"
