"""The seasons of series whose times are bare numbers, which no calendar explains."""

import numpy as np

from engine.runtime.arrays import Floats, Ints

_MAX_LAG, _MAX_ROW_COUNT = 60, 100_000
_COMMON_SEASONS = 4, 5, 7, 12, 24, 48, 52
_MIN_CORRELATION = 0.05
_COMMON_Z, _OTHER_Z = 2.5, 4.5
"""How many standard errors the autocorrelation must reach at a common season's length, and at any other."""
_MIN_FRACTION_OF_PEAK = 0.6
_WEEKLY_MULTIPLES = {24: 168, 48: 336}


def detect_seasons(series: Ints, periods: Ints, y: Floats) -> tuple[int, ...]:
    """Return the lengths of the seasons of `y`, from peaks in the pooled autocorrelation of its first differences."""
    order = np.lexsort((periods, series))[-_MAX_ROW_COUNT:]
    series, periods, y = series[order], periods[order], y[order]
    is_consecutive = (np.diff(series) == 0) & (np.diff(periods) == 1)
    changes, series, periods = (
        np.diff(y)[is_consecutive],
        series[1:][is_consecutive],
        periods[1:][is_consecutive],
    )
    if not len(changes):
        return ()
    counts = np.maximum(np.bincount(series), 1)
    changes = changes - (np.bincount(series, changes) / counts)[series]
    scales = (np.bincount(series, np.abs(changes)) / counts)[series]
    changes = np.clip(changes / np.where(scales > 0, scales, np.inf), -4, 4)
    correlations, z_scores = np.zeros((2, _MAX_LAG + 2))
    for lag in range(1, min(_MAX_LAG + 2, len(changes))):
        is_pair = (series[lag:] == series[:-lag]) & (periods[lag:] - periods[:-lag] == lag)
        later, earlier = changes[lag:][is_pair], changes[:-lag][is_pair]
        if len(later) > lag / 2 and (norms := np.sqrt((later @ later) * (earlier @ earlier))):
            correlations[lag] = later @ earlier / norms
            z_scores[lag] = correlations[lag] * np.sqrt(len(later))
    peaks = [
        lag
        for lag in range(2, _MAX_LAG + 1)
        if correlations[lag] > max(correlations[lag - 1], correlations[lag + 1], _MIN_CORRELATION)
        and z_scores[lag] > (_COMMON_Z if lag in _COMMON_SEASONS else _OTHER_Z)
    ]
    if not peaks:
        return ()
    # Every multiple of a season is a peak too, so the shortest that is nearly as high as the highest is taken.
    highest = max(peaks, key=lambda lag: z_scores[lag])
    season = next(
        lag
        for lag in peaks
        if highest % lag == 0 and correlations[lag] >= _MIN_FRACTION_OF_PEAK * correlations[highest]
    )
    week = _WEEKLY_MULTIPLES.get(season)
    return (season, week) if week and np.median(counts[series]) >= 2 * week else (season,)
