"""Sentinel values: conventional codes such as -9999 that stand for a missing number."""

from dataclasses import dataclass

import numpy as np

from gpserve.formatting import format_value, pluralise
from gpserve.tables.table import Floats

# ±99, ±999, …, each also with the decimals .9 and .99, and -9.9 and -9.99.
_MAGNITUDES = [float("9" * n + decimals) for n in range(2, 10) for decimals in ("", ".9", ".99")]
_CODES = np.sort([*_MAGNITUDES, *np.negative(_MAGNITUDES), -9.9, -9.99])
# A code with decimals may have been rounded to float32. That is allowed for only where it cannot
# reach a whole number: 9999999.99 rounds to 10,000,000, which is an ordinary value.
_FLOAT32_SPACINGS = np.spacing(np.abs(_CODES).astype(np.float32)).astype(np.float64)
_TOLERANCES = np.where(np.abs(_CODES - np.rint(_CODES)) > _FLOAT32_SPACINGS, _FLOAT32_SPACINGS, 0)
# 4 finds -999 among longitudes and 999 among ages, and keeps 999 among values up to 250.
_DISTANCE_FACTOR = 4
# A code that training did not contain must be at most this. Queries do extrapolate to 99 or 999.
MAX_UNSEEN_CODE = -999.0


@dataclass(frozen=True)
class Sentinels:
    """The values of one numeric column that are missing."""

    codes: tuple[float, ...]
    """The codes that the training data contained."""
    lower_limit: float
    """A code below this, and at most `MAX_UNSEEN_CODE`, is missing in later rows too."""

    def mask_values(self, values: Floats, name: str, notes: list[str]) -> Floats:
        """`values` with NaN for each sentinel. The input is not modified."""
        if not self.codes and not (values <= MAX_UNSEEN_CODE).any():
            return values
        codes = _match_codes(values)
        is_unseen_code = (codes <= MAX_UNSEEN_CODE) & (codes < self.lower_limit)
        is_sentinel = np.isin(codes, self.codes) | is_unseen_code
        if not is_sentinel.any():
            return values
        listed = " and ".join(map(format_value, np.unique(codes[is_sentinel]).tolist()))
        notes.append(
            f"In {format_value(name)}, {listed} was taken as a missing value "
            f"({pluralise(is_sentinel.sum(), 'cell')}): it lies far outside the other values."
        )
        return np.where(is_sentinel, np.nan, values)


def infer_sentinels(values: Floats) -> Sentinels:
    """The repeated-nines codes that lie far outside the rest of a training column.

    A code is far outside if it is `_DISTANCE_FACTOR` times as far from 0 as any other value of
    its sign, and that many typical steps beyond the nearest value.
    """
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if np.isnan(_match_codes(extremes)).all():
        return Sentinels((), _DISTANCE_FACTOR * float(np.fmin(extremes[0], 0)))
    distinct = np.unique(values[~np.isnan(values)])
    codes = _match_codes(distinct)
    others = distinct[np.isnan(codes)]
    if len(others) < 2 or _are_prices(others):
        return Sentinels((), _DISTANCE_FACTOR * min(float(distinct[0]), 0))
    margin = _DISTANCE_FACTOR * np.median(np.diff(others))
    lower = min(_DISTANCE_FACTOR * min(others[0], 0), others[0] - margin)
    upper = max(_DISTANCE_FACTOR * max(others[-1], 0), others[-1] + margin)
    outside = np.unique(codes[(codes < lower) | (codes > upper)])
    return Sentinels(tuple(outside.tolist()), float(lower))


def _match_codes(values: Floats) -> Floats:
    """The code that each value equals, or NaN."""
    indices = np.searchsorted((_CODES[1:] + _CODES[:-1]) / 2, values)
    nearest = _CODES[indices]
    return np.where(np.abs(values - nearest) <= _TOLERANCES[indices], nearest, np.nan)


def _are_prices(distinct: Floats) -> bool:
    """Whether most values end in 9, as in 49, 199 or 19.99, among which 999 is no code."""
    sample = distinct[:100].tolist()
    return 2 * sum(f"{value:.7g}".endswith("9") for value in sample) > len(sample)
