"""What makes a job's rows regular series that can be forecast from their own history."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.data.raw_features import SECONDS_PER_DAY, Feature, RawFeatures
from engine.data.time_grid import TimeGrid
from engine.runtime.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class ForecastSetup:
    """The assumptions of a forecasting job. Its model stores them."""

    grid: TimeGrid
    seasons: tuple[int, ...]
    """The lengths of the seasons in periods, ascending."""
    horizon: int
    """The number of steps that a forecast covers."""
    gap: int
    """The number of periods between a backtest's origin and its first test period."""
    time_name: str
    series_name: str | None
    """None for a single series."""
    known_names: tuple[str, ...]
    """The features, other than the time, whose values are known in advance."""
    static_names: tuple[str, ...]
    """The series column, and then the features that have one value in each series."""
    optional_names: tuple[str, ...]
    """The known features that have missing values in the training rows, and so may have them in future rows."""
    past_features: tuple[Feature, ...]
    """The columns that are known only up to an origin. They are not among the job's features."""

    def get_times(self, inputs: RawFeatures) -> Floats:
        """Return the time of each row of `inputs`, in the unit of `grid`."""
        is_date = any(
            feature.name == self.time_name and feature.type == "datetime" for feature in inputs.features
        )
        return to_grid_times(inputs.get_column(self.time_name), is_date)

    def get_periods(self, inputs: RawFeatures) -> Ints:
        """Return the period of each row of `inputs`, none of whose times is missing."""
        return self.grid.to_periods(self.get_times(inputs))


@dataclass(frozen=True, eq=False)
class Timeline:
    setup: ForecastSetup
    periods: Ints
    """Of each row."""
    past_inputs: RawFeatures
    """The values of `setup.past_features` in each row."""

    def take(self, rows: Ints) -> Self:
        return replace(self, periods=self.periods[rows], past_inputs=self.past_inputs.take(rows))


def to_grid_times(feature_values: Floats, is_date: bool) -> Floats:
    """Return a time feature's values in the unit of a `TimeGrid`: dates go from days to seconds."""
    return np.round(feature_values * SECONDS_PER_DAY, 3) if is_date else feature_values


def find_duplicate_periods(series: Ints, periods: Ints) -> tuple[int, int] | None:
    """Return the indices of the first two rows with the same entries of `series` and `periods`, if there are any."""
    order = np.lexsort((periods, series))
    repeats = np.flatnonzero((np.diff(series[order]) == 0) & (np.diff(periods[order]) == 0))
    if not len(repeats):
        return None
    first = repeats[order[repeats + 1].argmin()]
    return int(order[first]), int(order[first + 1])


def find_period_bounds(series: Ints, periods: Ints) -> tuple[Ints, Ints]:
    """Return each series' first and last period. For a series without rows, the last is before the first."""
    firsts, lasts = np.full(series.max() + 1, periods.max() + 1), np.full(series.max() + 1, periods.min() - 1)
    np.minimum.at(firsts, series, periods)
    np.maximum.at(lasts, series, periods)
    return firsts, lasts


def count_periods(series: Ints, periods: Ints) -> int:
    """Return the total length of all `series`, missing periods included."""
    firsts, lasts = find_period_bounds(series, periods)
    return int(np.maximum(lasts - firsts + 1, 0).sum())
