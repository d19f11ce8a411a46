"""Detection of row counters, which leak the target in a table that is sorted by it."""

import re

import numpy as np

from gpserve.tables.table import Floats

# With fewer rows, or fewer distinct targets, a monotonic target is too often a coincidence.
_MIN_ROW_COUNT = 8
# Σ|Δ²y| / Σ|Δy| is about 1 for a sorted sample, whose spacings are exponential, and near 0 for a
# smooth function of the column.
_MIN_ROUGHNESS = 0.5
_IDENTIFIER_NAME = re.compile(r"(?:.* )?(?:id|idx|index|no|nr|#)|row ?(?:names?|number)?|obs|rank")
_TIME_NAME = re.compile(
    r"\b(?:t|time\w*|date|(?:sec|second|min|minute|hour|day|week|month|quarter|year|period|step|"
    r"epoch|iter|iteration|cycle|frame|generation|round|tick)s?|age|zeit|tag|jahr)\b"
)


def _split_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", name).lower().strip()


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.search(_split_words(name)))


def is_row_counter(name: str, values: Floats, targets: Floats) -> bool:
    """Whether a column, shape (n,), numbers the rows of a table sorted by one of the targets.

    A column named as an identifier only has to be increasing integers. Any other must count
    from 0 or 1, and the target must be as irregular along it as a sorted sample is.
    """
    if len(values) < _MIN_ROW_COUNT or not values[0] < values[1] < values[2]:
        return False
    steps = np.diff(values)
    if not (steps > 0).all() or (values % 1).any() or is_time_name(name):
        return False
    sorted_targets = [y for column in targets.T if _is_sorted(y := column[~np.isnan(column)])]
    if _IDENTIFIER_NAME.fullmatch(_split_words(name)):
        return bool(sorted_targets)
    counts_rows = values[0] in (0, 1) and (steps == 1).all()
    return bool(counts_rows and any(map(_resembles_sorted_sample, sorted_targets)))


def _is_monotonic(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_sorted(y: Floats) -> bool:
    return len(y) >= _MIN_ROW_COUNT and y[0] != y[-1] and _is_monotonic(y)


def _resembles_sorted_sample(y: Floats) -> bool:
    spacings = np.abs(np.diff(y))
    roughness = np.abs(np.diff(spacings)).sum() / spacings.sum()
    has_enough_values = np.count_nonzero(spacings) + 1 >= _MIN_ROW_COUNT
    return bool(has_enough_values and roughness > _MIN_ROUGHNESS and not _is_monotonic(spacings))
