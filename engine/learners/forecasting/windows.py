"""What is known at some origins. Every forecaster reads the history through this class, so they share its work."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from engine.learners.forecasting.panel import Panel
from engine.learners.forecasting.smoothing import EXPONENTIAL_SMOOTHING, THETA, SmoothedOrigins, smooth_panel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.memo import Memo

_MIN_LAG_COUNT, _MAX_LAG_COUNT = 12, 200
_MIN_RELATIVE_SCALE = 1e-6
_MIN_LONG_RUN_FRACTION = 0.1


def get_lag_count(seasons: tuple[int, ...]) -> int:
    """Return the length of a window: four of the shortest of `seasons`, or the longest that fits and one more."""
    if not seasons:
        return _MIN_LAG_COUNT
    counts = [2 * seasons[0] + 8, 4 * seasons[0] + 4, *(length + seasons[0] for length in seasons)]
    return max((count for count in counts if count <= _MAX_LAG_COUNT), default=_MAX_LAG_COUNT)


class Windows:
    """The recent values before each of the ascending, observed `origins` of `panel`."""

    def __init__(self, panel: Panel, origins: Ints) -> None:
        self.panel, self.origins, self._memo = panel, origins, Memo()

    @property
    def exponential_smoothing(self) -> SmoothedOrigins:
        return self._memo.get("ets", lambda: smooth_panel(self.panel, self.origins, EXPONENTIAL_SMOOTHING))

    @property
    def theta(self) -> SmoothedOrigins:
        return self._memo.get("theta", lambda: smooth_panel(self.panel, self.origins, THETA))

    @cached_property
    def ages(self) -> Ints:
        return np.asarray(self.panel.ages[self.origins])

    @cached_property
    def lags(self) -> Floats:
        """(origins, lags), the latest first. NaN before the start of a series."""
        return self.panel.get_lags(self.origins[:, None], np.arange(get_lag_count(self.panel.seasons)))

    @cached_property
    def levels(self) -> Floats:
        """The mean of the last season."""
        return compute_row_means(self.lags[:, : self.panel.naive_lag])

    @cached_property
    def scales(self) -> Floats:
        """The seasonal naive forecast's recent mean absolute error. Zero only if the series has been all zeros."""
        lag, long_run = self.panel.naive_lag, self.panel.naive_errors[self.origins]
        earlier = self.panel.get_lags(self.origins[:, None], lag + np.arange(self.lags.shape[1]))
        recent = compute_row_means(np.abs(self.lags - earlier))
        floors = np.maximum(_MIN_LONG_RUN_FRACTION * long_run, _MIN_RELATIVE_SCALE * np.abs(self.levels))
        return np.asarray(np.maximum(np.where(recent > 0, recent, long_run), floors))

    @cached_property
    def scaled_lags(self) -> Floats:
        """`lags` less `levels`, over `scales`. Zero before the start of a series."""
        return self.scale(np.arange(len(self.origins))[:, None], self.lags - self.levels[:, None])

    def scale(self, indices: Ints, differences: Floats) -> Floats:
        """Return `differences` over the scales of the origins at `indices`, and zero where that is undefined."""
        scales = self.scales[indices]
        ratios = differences / np.where(scales > 0, scales, np.inf)
        return np.where(np.isnan(ratios), 0, ratios)

    def get_seasonal_lags(self, indices: Ints, steps: Ints, season: int, cycle: int = 0) -> Floats:
        """Return the last known values at the phase of `steps` in `season`, or those `cycle` seasons before them."""
        return self.panel.get_lags(self.origins[indices], -steps % season + cycle * season)

    def forecast_seasonal_naive(self, indices: Ints, steps: Ints, season: int) -> Floats:
        """Return `get_seasonal_lags`, or the last value where a series is shorter than `season`."""
        values = self.get_seasonal_lags(indices, steps, season)
        return np.where(np.isnan(values), self.panel.values[self.origins[indices]], values)


@dataclass(frozen=True, eq=False)
class ForecastRows:
    """Rows to forecast, each some steps after one origin."""

    windows: Windows
    indices: Ints
    """Into `windows.origins`."""
    steps: Ints
    """From 1."""
    known_covariates: Floats
    """(rows, `Panel.known_count`), at the rows' own periods."""

    @classmethod
    def from_origins(cls, panel: Panel, origins: Ints, periods: Ints, known_covariates: Floats) -> Self:
        """Return the rows at `periods`, each forecast from its entry of `origins`."""
        distinct, indices = np.unique(origins, return_inverse=True)
        return cls(Windows(panel, distinct), indices, periods - panel.periods[origins], known_covariates)

    @property
    def origins(self) -> Ints:
        return np.asarray(self.windows.origins[self.indices])


def compute_row_means(values: Floats) -> Floats:
    """Return the mean of the values in each row that are not NaN, or zero if there is none."""
    is_known = ~np.isnan(values)
    return np.asarray(np.where(is_known, values, 0).sum(axis=-1) / np.maximum(is_known.sum(axis=-1), 1))
