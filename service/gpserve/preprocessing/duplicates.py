"""Rows with equal inputs: true replicates, accidental copies, or contradictions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import special

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows

Mask = NDArray[np.bool_]
# Larger than any accepted number, so that missing values equal each other and nothing else.
_MISSING_PLACEHOLDER = 2e100
# A scale's resolution is the smallest spacing within this many distinct values, if it recurs there.
_RESOLUTION_WINDOW = 4
# The p-value below which identical rows are copies.
_SIGNIFICANCE_LEVEL = 0.01
# If this fraction of the pairs with equal inputs also have equal targets, hardly any differ.
_NEARLY_ALL_FRACTION = 0.95
# Otherwise the ties are copies if they are this many times as frequent as expected.
_MIN_EXCESS_RATIO = 10
# A spacing within this factor of the resolution is one step.
_STEP_TOLERANCE = 1.1
_MAX_LISTED_ROWS = 10


def find_duplicate_rows(
    X: Array, y: Array, is_exact: Mask, policy: str, row_numbers: Indices
) -> Mask:
    """Marks the rows to leave out, each a copy of an earlier one.

    `is_exact` marks the rows without noise, whose targets must agree at equal inputs. An error
    names the rows by `row_numbers`.
    """
    no_rows = np.zeros(len(X), bool)
    # Sorting one column takes a twentieth of the time that grouping whole rows does.
    if (np.diff(np.sort(X[:, 0])) > 0).all() or (input_ids := _group_rows(X)).max() + 1 == len(X):
        return no_rows
    _check_exact_targets(input_ids, y, is_exact, row_numbers)
    y = np.nan_to_num(y, nan=_MISSING_PLACEHOLDER)
    row_ids = _group_rows(np.column_stack([input_ids, y, is_exact]))
    is_repeat = ~no_rows
    is_repeat[np.unique(row_ids, return_index=True)[1]] = False
    if policy == "drop" or not is_repeat.any():
        return is_repeat
    is_copy = _find_improbable_repeats(input_ids, y, is_repeat) if policy == "auto" else no_rows
    return is_repeat & is_exact | is_copy


def may_repeat_input(X: Array, stored_count: int) -> bool:
    """False if no row after the first `stored_count` has the input of another row.

    It narrows the stored rows one column at a time, which is faster than grouping all of them.
    """
    stored, new = X[:stored_count], X[stored_count:]
    for column in range(X.shape[1]):
        stored = stored[np.isin(stored[:, column], new[:, column]) | np.isnan(stored[:, column])]
    return bool(len(stored) or (len(new) and _group_rows(new).max() + 1 < len(new)))


def _group_rows(values: Array) -> Indices:
    """An identifier for each row, which equal rows share."""
    return find_unique_rows(np.nan_to_num(values, nan=_MISSING_PLACEHOLDER))[0]


def _count_equal_pairs(ids: Indices) -> float:
    counts = np.unique(ids, return_counts=True)[1]
    return float(counts @ (counts - 1)) / 2


def _estimate_rounding_ties(input_ids: Indices, value_ids: Indices, values: Array) -> float:
    """The number of ties that rounding explains, from the replicates at adjacent `values`."""
    stride = len(values) + 1
    keys, counts = np.unique(input_ids * stride + value_ids, return_counts=True)
    adjacent_pairs, ranks = (counts[1:] * counts[:-1]) * (np.diff(keys) == 1), keys % stride
    # Replicates are equal half as often as they are one resolution step apart.
    spacings = np.append(np.abs(np.diff(values, axis=0)).max(axis=1), np.inf)
    padded = np.pad(spacings, _RESOLUTION_WINDOW, constant_values=np.inf)
    smallest = np.sort(sliding_window_view(padded, 2 * _RESOLUTION_WINDOW + 1))
    is_one_step = np.maximum(spacings, smallest[:, 1]) <= _STEP_TOLERANCE * smallest[:, 0]
    # On an uneven scale, such as the logs of counts, rows with different inputs give the ratio.
    input_counts = np.bincount(ranks)
    ratio = (input_counts @ (input_counts - 1) / 2) / (input_counts[1:] @ input_counts[:-1] + 1)
    on_even_scale = adjacent_pairs @ is_one_step[ranks[:-1]] / 2
    return float(max(on_even_scale, adjacent_pairs.sum() * min(ratio, 0.5)))


def _find_improbable_repeats(input_ids: Indices, y: Array, is_repeat: Mask) -> Mask:
    """The repeated rows, if there are more than ties between true replicates can explain."""
    values, value_ids = np.unique(y, axis=0, return_inverse=True)
    value_ids, no_rows = value_ids.ravel(), np.zeros_like(is_repeat)
    pair_count = _count_equal_pairs(input_ids)
    tie_count = _count_equal_pairs(input_ids * len(values) + value_ids)
    # The probability that two rows with different inputs have the same target.
    other_pair_count = max(len(y) * (len(y) - 1) / 2 - pair_count, 1)
    tie_probability = (_count_equal_pairs(value_ids) - tie_count) / other_pair_count
    if tie_count >= _NEARLY_ALL_FRACTION * pair_count:
        # True replicates of a count or a score would sometimes differ.
        replicate_count = len(y) - input_ids.max() - 1
        p_value = special.bdtrc(is_repeat.sum() - 1, replicate_count, tie_probability)
        return is_repeat if p_value < _SIGNIFICANCE_LEVEL else no_rows
    rounding_ties = _estimate_rounding_ties(input_ids, value_ids, values)
    expected = max(pair_count * tie_probability, rounding_ties)
    is_excessive = tie_count > _MIN_EXCESS_RATIO * expected
    if is_excessive and special.pdtrc(tie_count - 1, expected) < _SIGNIFICANCE_LEVEL:
        # Zeros are exempt, because a measurement that is censored at zero does repeat.
        return np.asarray(is_repeat & y.any(axis=1))
    return no_rows


def _check_exact_targets(
    input_ids: Indices, y: Array, is_exact: Mask, row_numbers: Indices
) -> None:
    for column in y.T:
        rows = np.flatnonzero(is_exact & ~np.isnan(column))
        _, first, group = np.unique(input_ids[rows], return_index=True, return_inverse=True)
        if (differs := column[rows] != column[rows[first]][group]).any():
            conflict = rows[group == group[differs.argmax()]][:_MAX_LISTED_ROWS]
            numbers = ", ".join(map(str, row_numbers[conflict]))
            targets = ", ".join(f"{value:.10g}" for value in column[conflict])
            raise InvalidInput(
                f"Rows {numbers} have the same features but different targets ({targets}), so no "
                "function passes through them with noise 0. Allow some noise, or keep one of them."
            )
