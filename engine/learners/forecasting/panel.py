"""Regular series stored one after another, with one position for each period."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from engine.data.time_grid import get_naive_lag
from engine.data.timeline import find_period_bounds
from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel


@kernel
def _fill_missing_periods(values: Floats, offsets: Ints, season: int) -> Floats:
    filled = values.copy()
    for series in range(len(offsets) - 1):
        for position in range(offsets[series] + 1, offsets[series + 1]):
            if np.isnan(filled[position]):
                filled[position] = filled[position - (season if position - season >= offsets[series] else 1)]
    return filled


@kernel
def _compute_running_errors(values: Floats, offsets: Ints, lag: int) -> Floats:
    errors = np.zeros(len(values))
    for series in range(len(offsets) - 1):
        total, count = 0.0, 0
        for position in range(offsets[series] + lag, offsets[series + 1]):
            error = abs(values[position] - values[position - lag])
            if not np.isnan(error):
                total, count = total + error, count + 1
            errors[position] = total / max(count, 1)
    return errors


@dataclass(frozen=True, eq=False)
class Panel:
    """Each series runs from its first observed period to its last. Every derived array is causal: its value at a
    position depends only on that series up to that position."""

    values: Floats
    """(positions,), NaN for a missing period."""
    covariates: Floats
    """(positions, covariates), NaN where missing."""
    known_count: int
    """The first `known_count` covariates are known in advance. The others are known only up to an origin."""
    offsets: Ints
    """(series + 1,): where each series begins, and where the last ends. A series may be empty."""
    first_periods: Ints
    seasons: tuple[int, ...]
    """The lengths of the seasons in periods, ascending."""

    @classmethod
    def from_rows(
        cls,
        series: Ints,
        periods: Ints,
        y: Floats,
        covariates: Floats,
        known_count: int,
        seasons: tuple[int, ...],
    ) -> Self:
        """Return the panel of rows in any order. Of two with the same series and period, the later counts."""
        first_periods, last_periods = find_period_bounds(series, periods)
        offsets = np.concatenate([[0], np.maximum(last_periods - first_periods + 1, 0).cumsum()])
        positions = offsets[series] + periods - first_periods[series]
        values, gridded = np.full(offsets[-1], np.nan), np.full((offsets[-1], covariates.shape[1]), np.nan)
        values[positions], gridded[positions] = y, covariates
        return cls(values, gridded, known_count, offsets, first_periods, seasons)

    @property
    def naive_lag(self) -> int:
        return get_naive_lag(self.seasons)

    @cached_property
    def series(self) -> Ints:
        """The series of each position."""
        return np.repeat(np.arange(len(self.first_periods)), np.diff(self.offsets))

    @cached_property
    def ages(self) -> Ints:
        """The number of periods between each position and the start of its series."""
        return np.asarray(np.arange(len(self.values)) - self.offsets[self.series])

    @cached_property
    def periods(self) -> Ints:
        return np.asarray(self.first_periods[self.series] + self.ages)

    @cached_property
    def observed_positions(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def filled_values(self) -> Floats:
        """`values`, with the seasonal naive forecast in each missing period."""
        return _fill_missing_periods(self.values, self.offsets, self.naive_lag)

    @cached_property
    def naive_errors(self) -> Floats:
        """The mean absolute error of the seasonal naive forecast up to each position, or else of the last value."""
        seasonal = _compute_running_errors(self.values, self.offsets, self.naive_lag)
        return np.where(seasonal > 0, seasonal, _compute_running_errors(self.filled_values, self.offsets, 1))

    def find_origins(self, series: Ints, periods: Ints) -> Ints:
        """Return the last observed position of each of `series` before its entry of `periods`, or -1 if none."""
        is_known = (series >= 0) & (series < len(self.first_periods))
        series = np.where(is_known, series, 0)
        starts, observed = self.offsets[series], self.observed_positions
        ends = np.clip(starts + periods - self.first_periods[series], starts, self.offsets[series + 1])
        origins = observed[np.maximum(np.searchsorted(observed, ends) - 1, 0)]
        return np.where(is_known & (ends > starts), origins, -1)

    def get_lags(self, origins: Ints, lags: Ints) -> Floats:
        """Return the filled values `lags` periods before `origins`, NaN before a series' start. The two broadcast."""
        exists = lags <= self.ages[origins]
        return np.where(exists, self.filled_values[np.where(exists, origins - lags, 0)], np.nan)

    def get_future_values(self, origins: Ints, horizon: int) -> Floats:
        """Return the (origins, horizon) values after `origins`, NaN where missing or past the series' end."""
        positions = origins[:, None] + np.arange(1, horizon + 1)
        exists = positions < self.offsets[self.series[origins] + 1, None]
        return np.where(exists, self.values[np.where(exists, positions, 0)], np.nan)
