"""Naive forecasts: each series' last known value, or its last value at the same phase of a season."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.resampling.sampling_units import renumber_labels
from engine.runtime.arrays import Floats, Ints

_SECONDS_PER_DAY = 86_400
SEASON_STEP_COUNTS = 4, 7, 12, 24, 52
_MIN_SEASON_COUNT = 2


def find_seasons(data: TaskData) -> dict[str, Ints]:
    """Return the phase of each distinct time, by season name.

    The seasons are the timeline's, or else the usual ones that `data` spans at least twice.
    """
    assert data.times is not None
    if data.timeline:
        periods = np.empty(int(data.times.max()) + 1, np.int64)
        periods[data.times] = data.timeline.periods
        return {f"{n} periods": periods % n for n in data.timeline.setup.seasons if np.ptp(periods) >= n}
    if data.dates is None:
        steps = np.arange(int(data.times.max()) + 1)
        return {f"{n} steps": steps % n for n in SEASON_STEP_COUNTS if len(steps) >= _MIN_SEASON_COUNT * n}
    if len(data.dates) < 2:
        return {}
    step, span = float(np.median(np.diff(data.dates))), float(np.ptp(data.dates))
    tick = 7 * _SECONDS_PER_DAY if step >= 7 * _SECONDS_PER_DAY else min(max(step, 60), _SECONDS_PER_DAY)
    ticks = (data.dates // tick).astype(np.int64)
    phases_by_season = {
        name: ticks % round(days * _SECONDS_PER_DAY / tick)
        for name, days in (("a day", 1), ("a week", 7), ("52 weeks", 364))
        if step < min(days, 28) * _SECONDS_PER_DAY
        and span + step >= _MIN_SEASON_COUNT * days * _SECONDS_PER_DAY
    }
    if (
        28 * _SECONDS_PER_DAY <= step < 360 * _SECONDS_PER_DAY
        and span + step >= _MIN_SEASON_COUNT * 364 * _SECONDS_PER_DAY
    ):
        phases_by_season["a year"] = (
            data.dates.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
        )
    return phases_by_season


@dataclass(frozen=True, eq=False)
class History:
    """The rows from which some entries are forecast. An entry may use the rows whose time is <= its origin.

    The distinct origins divide time into periods. Only a series' last time in each period can be its latest.
    """

    data: TaskData
    rows: Ints
    times: Ints
    row_periods: Ints
    entries: slice
    entry_periods: Ints

    @classmethod
    def from_origins(cls, data: TaskData, rows: Ints, entries: slice, origins: Ints) -> Self:
        assert data.times is not None
        is_origin = np.bincount(origins + 1, minlength=int(data.times.max()) + 2) > 0  # From time -1.
        periods: Ints = np.cumsum(is_origin) - is_origin
        times = data.times[rows]
        return cls(data, rows, times, periods[times + 1], entries, periods[origins + 1])

    def write_forecasts(self, values: Floats, series_indices: Ints, entry_rows: Ints) -> None:
        """Write into `values`, at `self.entries`, the latest value of each entry's series, where there is one.

        `series_indices` assigns every row of the job to a series, which may be any set of rows. `entry_rows` is the row
        of every entry of the job.
        """
        key_offsets = series_indices * (np.int64(self.entry_periods.max()) + 2)
        keys, latest = self._compute_latest_values(key_offsets[self.rows] + self.row_periods)
        starts = key_offsets[entry_rows[self.entries]]
        key_indices = np.searchsorted(keys, starts + self.entry_periods, "right") - 1
        is_known = (key_indices >= 0) & (keys[key_indices] >= starts)
        np.copyto(values[self.entries], latest.take(key_indices, axis=0), where=is_known[:, None])

    def _compute_latest_values(self, row_keys: Ints) -> tuple[Ints, Floats]:
        """Return the distinct `row_keys` ascending, and the mean target or class fractions at each key's last time."""
        data, is_dense = self.data, row_keys.max() < 8 * len(row_keys)
        key_indices = renumber_labels(row_keys) if is_dense else np.unique(row_keys, return_inverse=True)[1]
        last_times = np.zeros(int(key_indices.max()) + 1, dtype=self.times.dtype)
        np.maximum.at(last_times, key_indices, self.times)
        latest_indices = np.flatnonzero(self.times == last_times[key_indices])
        rows, key_indices, keys = (
            self.rows[latest_indices],
            key_indices[latest_indices],
            np.empty(len(last_times), dtype=np.int64),
        )
        keys[key_indices] = row_keys[latest_indices]
        y, weights = data.y[rows], get_weights_or_ones(data.weights, data.n_rows)[rows]
        match data.target:
            case RegressionTarget():
                totals = np.bincount(key_indices, y * weights)
            case ClassificationTarget(class_count=class_count):
                totals = np.bincount(key_indices * class_count + y, weights, len(keys) * class_count)
        return keys, totals.reshape(len(keys), -1) / np.bincount(key_indices, weights)[:, None]
