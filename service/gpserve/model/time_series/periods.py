"""Candidate periods: those of the calendar, and the significant peaks of the periodogram."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize

from gpserve.gp.arrays import Array

# A day, a week and a year, in days.
_CALENDAR_PERIODS = (1.0, 7.0, 365.25)
# A calendar period is known in advance, so it needs fewer cycles than one that is estimated.
_MIN_CALENDAR_CYCLES, _MIN_ESTIMATED_CYCLES = 1.4, 2.8
_MAX_ESTIMATED_PERIODS = 2
# The probability that noise has a peak above the threshold, at any frequency.
_FALSE_ALARM_RATE = 0.05
# The periodogram has this many frequencies for each independent one, up to this many of those.
_OVERSAMPLING, _MAX_FREQUENCIES = 4, 2**17
# Uneven times are rounded to this fraction of the sampling interval.
_BINS_PER_INTERVAL = 4
# The background at a frequency is the median over this many independent frequencies.
_BACKGROUND_WINDOW = 31
# A period that has fewer cycles than this has harmonics near every frequency, so only count these.
_MAX_HARMONIC = 12
# Peaks this close to a harmonic, in cycles over the span or relative to it, are its side lobes.
_PEAK_WIDTH, _RELATIVE_PEAK_WIDTH = 1.5, 0.01


class Period(NamedTuple):
    length: float
    is_calendar: bool


def compute_sampling_interval(times: Array) -> float:
    """The median step between distinct times, of which there must be two."""
    return float(np.median(np.diff(np.unique(times))))


def list_calendar_periods(days: Array) -> list[Period]:
    """Those that the dates sample at least twice per cycle, for long enough. Shortest first."""
    distinct = np.unique(days)
    # Irregular dates resolve a period through their closest pairs.
    short_step, span = np.quantile(np.diff(distinct), 0.1), np.ptp(distinct)
    return [
        Period(length, True)
        for length in _CALENDAR_PERIODS
        if 2 * short_step <= length <= span / _MIN_CALENDAR_CYCLES
    ]


def _compute_periodogram(times: Array, values: Array) -> tuple[Array, Array, Array]:
    """Frequencies in cycles over the span, the power of the values, and that of the sampling."""
    position = (times - times.min()) / np.ptp(times)
    step_count = min(np.ptp(times) / compute_sampling_interval(times), 2 * _MAX_FREQUENCIES)
    residuals = values - np.polynomial.Polynomial.fit(position, values, 2)(position)
    # The taper keeps the power of a trend from leaking into every frequency.
    taper = np.sin(np.pi * np.minimum(2 * np.minimum(position, 1 - position), 0.5)) ** 2
    bin_count = _BINS_PER_INTERVAL * round(step_count)
    bins = np.rint(position * bin_count).astype(np.int64)
    binned = np.stack([np.bincount(bins, taper * residuals), np.bincount(bins, taper)])
    length = fft.next_fast_len(_OVERSAMPLING * bin_count, real=True)
    cycles = np.arange(length // 2 + 1) * bin_count / length
    below_nyquist = cycles <= step_count / 2 + 0.5
    power, window = np.abs(fft.rfft(binned, length)[:, below_nyquist]) ** 2
    return cycles[below_nyquist], power, window / window[0]


def _compute_alias_power(cycles: Array, power: Array, window: Array) -> Array:
    """Uneven sampling copies the power of a trend to around each peak of its own spectrum."""
    width = round(2 * _MIN_ESTIMATED_CYCLES * _OVERSAMPLING)
    peaks = ndimage.maximum_filter1d(window * (cycles > 2 * _MIN_ESTIMATED_CYCLES), 2 * width + 1)
    return np.asarray(peaks * power[cycles < _MIN_ESTIMATED_CYCLES].max())


def _compute_threshold(frequency_count: int) -> float:
    """The multiple t of the background that noise exceeds at the false alarm rate.

    The power of noise is exponential. It exceeds t times the median of N others with the
    probability Π m/(m + t), over the integers m from N/2 to N.
    """
    m = np.arange(_BACKGROUND_WINDOW // 2 + 1, _BACKGROUND_WINDOW + 1)
    # Peaks also lie between the independent frequencies, which about doubles their number.
    log_rate = np.log(_FALSE_ALARM_RATE / (2 * frequency_count))
    return float(optimize.brentq(lambda t: np.log1p(t / m).sum() + log_rate, 0, 1e3))


def _find_peaks(times: Array, values: Array) -> Array:
    """The frequencies whose power is significant over the local background, strongest first."""
    cycles, power, window = _compute_periodogram(times, values)
    independent = power[::_OVERSAMPLING]
    background = ndimage.median_filter(independent, _BACKGROUND_WINDOW, mode="mirror")
    # A window that stays centred follows the steep spectrum of a trend at the lowest frequencies.
    for k in range(min(_BACKGROUND_WINDOW // 2, len(independent))):
        background[k] = np.median(independent[: 2 * k + 1])
    background = np.repeat(background, _OVERSAMPLING)[: len(power)]
    threshold = _compute_threshold(len(independent))
    is_maximum = power == ndimage.maximum_filter1d(power, 4 * _OVERSAMPLING + 1)
    is_peak = is_maximum & (power > threshold * background) & (cycles >= _MIN_ESTIMATED_CYCLES)
    is_peak &= power > 2 * _compute_alias_power(cycles, power, window)
    # Rounding the times to bins makes faint peaks of its own.
    peaks = np.flatnonzero(is_peak & (power > 1e-4 * power.max()))
    return cycles[peaks[np.argsort(-power[peaks])]]


def _is_harmonic(cycles: Array, fundamental: Array | float) -> NDArray[np.bool_]:
    order = np.maximum(np.rint(cycles / fundamental), 1)
    width = np.maximum(_PEAK_WIDTH, _RELATIVE_PEAK_WIDTH * cycles)
    is_near = np.abs(cycles - order * fundamental) < np.minimum(width, fundamental / 3)
    return np.asarray(is_near & ((order <= _MAX_HARMONIC) | (fundamental > 2 * _MAX_HARMONIC)))


def find_periods(times: Array, values: Array, known: list[Period]) -> list[Period]:
    """Periods of `values` that are no harmonics of the `known` ones, strongest first."""
    span, peaks, periods = float(np.ptp(times)), _find_peaks(times, values), list[Period]()
    for period in known:
        peaks = peaks[~_is_harmonic(peaks, span / period.length)]
    while len(peaks) and len(periods) < _MAX_ESTIMATED_PERIODS:
        # The strongest peak may be a harmonic of a weaker one, and locates that more precisely.
        lowest = peaks[_is_harmonic(peaks[:1], peaks)].min()
        fundamental = peaks[0] / np.rint(peaks[0] / lowest)
        periods.append(Period(span / fundamental, False))
        peaks = peaks[~_is_harmonic(peaks, fundamental)]
    return periods
