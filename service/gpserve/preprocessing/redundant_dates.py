"""Detection of date columns that only restate another one, such as the ISO week beside the day."""

from collections.abc import Collection, Sequence

import numpy as np

from gpserve.preprocessing.features import Feature
from gpserve.tables.table import Floats

# With fewer distinct values, two unrelated dates can be nested by chance.
_MIN_DISTINCT_DATES = 8


def _is_restatement(coarse: Floats, fine: Floats) -> bool:
    """Whether `coarse` equals `fine`, or is the start of the calendar period that contains it.

    The date of the latest event, such as a repair, is no restatement: `fine` cannot predict it.
    """
    if len(np.unique(coarse)) < _MIN_DISTINCT_DATES or np.isnan([coarse, fine]).any():
        return False
    days = np.floor(fine)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    # A week may start on any weekday.
    week_starts = days - (days - coarse[0]) % 7
    month_starts = (
        (months - months % month_count).astype("datetime64[M]").astype("datetime64[D]")
        for month_count in (1, 3, 12)
    )
    candidates = fine, days, week_starts, *(starts.astype(np.int64) for starts in month_starts)
    return any(np.array_equal(coarse, candidate) for candidate in candidates)


def find_redundant_dates(
    features: Sequence[Feature], X: Floats, protected: Collection[str | None]
) -> dict[int, int]:
    """For each redundant column of X (n, d), the column that it restates. The first copy stays."""
    dates, redundant = [k for k, f in enumerate(features) if f.type == "date"], dict[int, int]()
    for k in reversed(dates):
        others = (j for j in dates if j != k and j not in redundant)
        source = next((j for j in others if _is_restatement(X[:, k], X[:, j])), None)
        if source is not None and features[k].name not in protected:
            redundant[k] = source
    return redundant
