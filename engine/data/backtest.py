"""What scoring a forecast needs beyond its target: each row's origin, and the scale of its series' errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.runtime.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class NaiveScales:
    """For each row, the error of the seasonal naive forecast on its series' training rows. NaN where it has none."""

    units: Ints
    """Rows of one split with the same value are one series' forecast. A scaled metric is a mean over those."""
    mean_absolute: Floats
    root_mean_squared: Floats

    def take(self, rows: Array | slice) -> NaiveScales:
        return NaiveScales(self.units[rows], self.mean_absolute[rows], self.root_mean_squared[rows])


@dataclass(frozen=True, eq=False)
class Backtest:
    """The test windows of a job with a `horizon`. A window is the rows that are forecast from one origin."""

    windows: Ints
    """Of each row, ascending with time. Arbitrary for a row that is not tested."""
    steps: Ints
    """The number of periods from each tested row's origin to the row."""
    overlap: float = 1.0
    """How many windows' forecasts one period's shock reaches: (horizon + gap) / horizon."""

    def take(self, rows: Ints) -> Backtest:
        return Backtest(self.windows[rows], self.steps[rows], self.overlap)


@dataclass(frozen=True, eq=False)
class SeriesHistory:
    """Observed values in order of series and then of period."""

    series: Ints
    periods: Ints
    y: Floats

    @classmethod
    def from_rows(cls, series: Ints, periods: Ints, y: Floats) -> Self:
        order = np.lexsort((periods, series))
        return cls(series[order], periods[order], y[order])

    def find_ends(self, series: Ints, periods: Ints) -> Ints:
        """Return the index after the last value of each of `series` up to its entry of `periods`."""
        low, high = int(self.periods.min()) - 1, int(self.periods.max())
        stride = np.int64(high - low + 1)
        keys = self.series * stride + (self.periods - low)
        return np.asarray(keys.searchsorted(series * stride + (periods.clip(low, high) - low), "right"))

    def find_latest(self, series: Ints, periods: Ints) -> Ints:
        """Return the index of the last value of each of `series` up to its entry of `periods`, or -1 if none."""
        indices = self.find_ends(series, periods) - 1
        return np.where(self.series[indices] == series, indices, -1)

    def compute_lag_errors(self, lag: int) -> Floats:
        """Return each value less its series' value `lag` periods earlier, or NaN if that period has none."""
        earlier = self.find_latest(self.series, self.periods - lag)
        is_paired = (earlier >= 0) & (self.periods[earlier] == self.periods - lag)
        return np.where(is_paired, self.y - self.y[earlier], np.nan)

    def compute_scales(self, series: Ints, firsts: Ints, lasts: Ints, lag: int) -> tuple[Floats, Floats]:
        """Return the mean absolute and the root mean squared error of the naive forecast with `lag`.

        Each entry is for one of `series`, over its periods from `firsts` to `lasts`. NaN stands for no error to
        average, or for zero.
        """
        starts, ends = self.find_ends(series, firsts + lag - 1), self.find_ends(series, lasts)
        stride = np.int64(len(self.y) + 1)
        ranges, range_indices = np.unique(starts * stride + ends, return_inverse=True)
        bounds = np.column_stack(np.divmod(ranges, stride))
        errors = np.append(self.compute_lag_errors(lag), np.nan)
        sizes = np.nan_to_num(np.abs(errors))
        # Differences of one cumulative sum would lose a small series' digits to the large series before it.
        counts, absolute, squared = (
            np.add.reduceat(values, bounds.ravel(), dtype=np.float64)[::2]
            for values in (~np.isnan(errors), sizes, np.square(sizes))
        )
        counts[(bounds[:, 0] >= bounds[:, 1]) | (squared == 0)] = np.nan
        return (absolute / counts)[range_indices], np.sqrt(squared / counts)[range_indices]

    def forecast_naive(self, series: Ints, periods: Ints, origins: Ints, season: int) -> Floats:
        """Return the last value up to `origins` at the phase in `season` of each of `periods`, or NaN if none."""
        by_phase = self.from_rows(
            self.series * np.int64(season) + self.periods % season, self.periods, self.y
        )
        indices = by_phase.find_latest(series * np.int64(season) + periods % season, origins)
        return np.where(indices >= 0, by_phase.y[indices], np.nan)
