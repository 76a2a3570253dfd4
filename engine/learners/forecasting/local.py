"""Forecasters that read only a series' own values, and so have nothing to fit."""

import numpy as np

from engine.learners.forecasting.windows import ForecastRows
from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel

_SIZE_SMOOTHING, _PROBABILITY_SMOOTHING = 0.1, 0.05


def forecast_last_value(rows: ForecastRows) -> Floats:
    """Return the value at each row's origin."""
    return np.asarray(rows.windows.panel.values[rows.origins])


def forecast_seasonal_naive(rows: ForecastRows, season: int | None = None) -> Floats:
    """Return the last known value at each row's phase in `season`. The default is the shortest season."""
    return rows.windows.forecast_seasonal_naive(
        rows.indices, rows.steps, season or rows.windows.panel.naive_lag
    )


def forecast_drift(rows: ForecastRows) -> Floats:
    """Return the line through the series' first value and its value at the origin."""
    values, ages = rows.windows.panel.values, rows.windows.ages[rows.indices]
    last = values[rows.origins]
    return np.asarray(last + rows.steps * (last - values[rows.origins - ages]) / np.maximum(ages, 1))


def forecast_exponential_smoothing(rows: ForecastRows) -> Floats:
    return rows.windows.exponential_smoothing.forecast(rows.indices, rows.steps)


def forecast_theta(rows: ForecastRows) -> Floats:
    return rows.windows.theta.forecast(rows.indices, rows.steps)


@kernel
def _smooth_demand(values: Floats, offsets: Ints) -> Floats:
    """Return (3, positions): the smoothed size of a demand, interval between demands, and probability of one.

    Each is a running mean until it has as many terms as its smoothing parameter implies.
    """
    smoothed = np.empty((3, len(values)))
    for series in range(len(offsets) - 1):
        size, interval, probability = 0.0, 1.0, 0.0
        period_count, demand_count, elapsed = 0, 0, 0
        for position in range(offsets[series], offsets[series + 1]):
            value = values[position]
            if not np.isnan(value):
                period_count += 1
                elapsed += 1
                probability += max(_PROBABILITY_SMOOTHING, 1 / period_count) * ((value != 0) - probability)
                if value != 0:
                    demand_count += 1
                    rate = max(_SIZE_SMOOTHING, 1 / demand_count)
                    size += rate * (value - size)
                    interval += rate * (elapsed - interval)
                    elapsed = 0
            smoothed[0, position], smoothed[1, position], smoothed[2, position] = size, interval, probability
    return smoothed


def forecast_croston(rows: ForecastRows) -> Floats:
    """Return Croston's size over interval, with the bias correction of Syntetos and Boylan."""
    sizes, intervals, _ = _smooth_demand(rows.windows.panel.values, rows.windows.panel.offsets)[
        :, rows.origins
    ]
    return np.asarray((1 - _SIZE_SMOOTHING / 2) * sizes / intervals)


def forecast_tsb(rows: ForecastRows) -> Floats:
    """Return the size times the probability of a demand (Teunter, Syntetos and Babai), which decays without demand."""
    sizes, _, probabilities = _smooth_demand(rows.windows.panel.values, rows.windows.panel.offsets)[
        :, rows.origins
    ]
    return np.asarray(sizes * probabilities)
