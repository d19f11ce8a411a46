"""The starting value of a periodic kernel's period.

The likelihood has a peak at every multiple and alias of the period, so a start must be close.
"""

import numpy as np

from gpserve.gp.arrays import TINY, Array

# Uneven samples are put in this many bins each, and the FFT is padded to this multiple of the bins.
_OVERSAMPLING = 8
_MAX_BINNED_VALUES = 2**15
# The periodogram's first frequency, in cycles over the data, times `_OVERSAMPLING`.
_MIN_FREQUENCY = 7
# Fewer distinct values show no period, and up to the second count no quadratic trend is tried.
_MIN_DISTINCT_VALUES, _MAX_LINEAR_TREND_VALUES = 5, 20
# The periods within this many frequencies of a peak are compared on at most this many rows.
_PEAK_RADIUS, _MAX_SCORED_ROWS = 3, 2000


def find_dominant_period(x: Array, y: Array, low: float, high: float) -> float:
    """The period in [`low`, `high`] at the highest peak of the periodogram of y less its trend."""
    span, distinct_count = float(np.ptp(x)), len(np.unique(x))
    if distinct_count < _MIN_DISTINCT_VALUES:
        return float(np.clip(2 * span or 1.0, low, high))
    t = (x - x.min()) / span
    bin_count = _OVERSAMPLING * min(distinct_count, _MAX_BINNED_VALUES)
    bin_index = np.rint(t * (bin_count - 1)).astype(np.int64)
    frequencies = np.arange(_MIN_FREQUENCY, bin_count // 2)
    periods = span * _OVERSAMPLING * bin_count / (bin_count - 1) / frequencies
    is_allowed = (periods >= low) & (periods <= high)
    subset = np.argsort(t)[:: len(t) // _MAX_SCORED_ROWS + 1]

    def compute_bic(degree: int, period: float) -> float:
        """The BIC of a trend of this degree plus a sinusoid."""
        angle = t[subset] * (2 * np.pi * span / period)
        basis = np.column_stack([np.vander(t[subset], degree + 1), np.cos(angle), np.sin(angle)])
        residual = y[subset] - basis @ np.linalg.lstsq(basis, y[subset])[0]
        # A short period is the best of many frequencies, so it gets a larger penalty.
        penalty = degree * np.log(len(subset)) + 2 * np.log(span / period)
        return float(len(subset) * np.log(residual @ residual + TINY) + penalty)

    # Over a single cycle a parabola would absorb the sinusoid, so the degree is chosen too.
    candidates = []
    for degree in range(3 if distinct_count > _MAX_LINEAR_TREND_VALUES else 2):
        detrended = y - np.polynomial.Polynomial.fit(t, y, degree)(t)
        binned = np.bincount(bin_index, detrended, bin_count)
        spectrum = np.abs(np.fft.rfft(binned, _OVERSAMPLING * bin_count))
        peak = int(np.argmax(spectrum[frequencies] * is_allowed))
        nearby = np.clip(periods[max(peak - _PEAK_RADIUS, 0) : peak + _PEAK_RADIUS + 1], low, high)
        candidates += [(compute_bic(degree, period), period) for period in nearby]
    return float(min(candidates)[1])
