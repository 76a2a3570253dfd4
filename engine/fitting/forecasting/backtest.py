"""Forecasts of every candidate from one cutoff: for a test window, and from later origins for validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.fitting.forecasting.calibration import estimate_error_scales
from engine.fitting.forecasting.members import ForecastMembers
from engine.runtime.arrays import Bools, Floats, Ints

_TARGET_FORECAST_COUNT, _MAX_FORECAST_COUNT = 20_000, 60_000
_MAX_ELEMENT_COUNT = 2_000_000


@dataclass(frozen=True, eq=False)
class Forecasts:
    """Each entry forecasts one of a job's rows from one origin."""

    rows: Ints
    steps: Ints
    """Zero for a row whose series has no history."""
    values: Floats
    """(entries, candidates)."""
    error_scales: Floats
    naive_errors: Floats
    """The mean absolute error of the series' seasonal naive forecast up to the origin."""

    @classmethod
    def concatenate(cls, parts: Sequence[Forecasts]) -> Self:
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.steps for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.error_scales for part in parts]),
            np.concatenate([part.naive_errors for part in parts]),
        )

    def take(self, entries: Bools | Ints) -> Self:
        arrays = self.rows, self.steps, self.values, self.error_scales, self.naive_errors
        return type(self)(*(array[entries] for array in arrays))

    def compute_weights(self, data: TaskData) -> Floats:
        """Return each entry's row weight, scaled so that all steps count equally."""
        return np.asarray(
            get_weights_or_ones(data.weights, data.n_rows)[self.rows] / np.bincount(self.steps)[self.steps]
        )

    def estimate_sample_size(self, data: TaskData, horizon: int, max_series_count: float) -> float:
        """Return about how many independent errors the entries hold: one for each series and half a horizon.

        Series share shocks, so at most `max_series_count` of them count.
        """
        assert data.timeline is not None
        period_count, series_count = (
            len(np.unique(values[self.rows])) for values in (data.timeline.periods, data.series_or_zeros)
        )
        return period_count / max(horizon / 2, 1) * min(series_count, max_series_count)


def forecast_rows(
    members: ForecastMembers, data: TaskData, rows: Ints, origins: Ints | None = None
) -> Forecasts:
    """Return the forecasts of `rows` of `data` from `origins`. The default is each row's latest earlier position."""
    assert data.timeline is not None
    periods = data.timeline.periods[rows]
    origins = members.panel.find_origins(data.series_or_zeros[rows], periods) if origins is None else origins
    return forecast_inputs(members, data.inputs.take(rows), origins, periods, rows)


def forecast_inputs(
    members: ForecastMembers, inputs: RawFeatures, origins: Ints, periods: Ints, rows: Ints
) -> Forecasts:
    """Return the forecasts of `inputs` at `periods`, numbered `rows`. An origin of -1 marks a new series."""
    values, steps = np.empty((len(rows), len(members.fits))), np.zeros(len(rows), np.int64)
    error_scales, naive_errors = np.zeros((2, len(rows)))
    if len(new := np.flatnonzero(origins < 0)):
        values[new] = members.forecast_new_series(inputs.take(new))
        error_scales[new] = members.history.y[members.history.last_rows].std() or members.history.y.std()
    continued = np.flatnonzero(origins >= 0)
    continued = continued[np.argsort(origins[continued], kind="stable")]
    # Memory grows with the origins times the horizon, and with the rows times the features.
    origin_limit = _MAX_ELEMENT_COUNT // (members.setup.horizon + members.setup.gap + 100)
    chunk_ids = np.cumsum(np.diff(origins[continued], prepend=-1) > 0) // origin_limit
    chunk_ids += np.arange(len(continued)) // _MAX_FORECAST_COUNT
    for chunk in np.split(continued, np.flatnonzero(np.diff(chunk_ids)) + 1) if len(continued) else ():
        chunk_inputs = inputs.take(chunk)
        request = members.build_rows(chunk_inputs, origins[chunk], periods[chunk])
        values[chunk], steps[chunk] = members.forecast(request, chunk_inputs), request.steps
        error_scales[chunk], naive_errors[chunk] = (
            estimate_error_scales(request),
            members.panel.naive_errors[origins[chunk]],
        )
    return Forecasts(rows, steps, values, error_scales, naive_errors)


def forecast_validation_rows(
    members: ForecastMembers, data: TaskData, later_rows: Ints, end_period: int
) -> Forecasts:
    """Return forecasts of `later_rows` from origins between the end of the history of `members` and `end_period`.

    The fits are not repeated at each origin. A few series use every origin, and many series only the first.
    """
    assert data.timeline is not None
    series, periods = data.series_or_zeros[later_rows], data.timeline.periods[later_rows]
    horizon, cutoff = members.setup.horizon + members.setup.gap, int(members.history.periods.max())
    series_count = int(np.count_nonzero(members.history.periods == cutoff))
    origin_count = np.clip(_TARGET_FORECAST_COUNT // (series_count * horizon), 1, max(end_period - cutoff, 1))
    origin_periods = cutoff + np.arange(origin_count) * (end_period - cutoff) // origin_count
    is_sampled = series % (series_count * horizon // _MAX_FORECAST_COUNT + 1) == 0
    entries = [
        np.flatnonzero(is_sampled & (periods > origin) & (periods <= origin + horizon))
        for origin in origin_periods
    ]
    indices = np.concatenate(entries)
    extended = (
        members.with_rows(data, later_rows[periods <= origin_periods[-1]]) if origin_count > 1 else members
    )
    origins = extended.panel.find_origins(
        series[indices], np.repeat(origin_periods, list(map(len, entries))) + 1
    )
    return forecast_rows(extended, data, later_rows[indices[origins >= 0]], origins[origins >= 0])
