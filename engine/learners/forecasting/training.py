"""The windows of one training set, with the values that followed them. Global models learn from these."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.learners.forecasting.panel import Panel
from engine.learners.forecasting.weights import fit_blend_weights
from engine.learners.forecasting.windows import Windows, get_lag_count
from engine.runtime.arrays import Bools, Floats, Ints

_MAX_ORIGIN_COUNT = 40_000
_MAX_ELEMENT_COUNT = 6_000_000
_MIN_AGE = 3
_RECENCY_HORIZONS = 3
"""An origin's sampling weight halves over this many horizons before its series' end."""
_BASE_PRIOR = np.array([0.48, 0.48, 0.04])
_BASE_SHRINKAGE = 0.05


def compute_local_forecasts(windows: Windows, indices: Ints, steps: Ints) -> Floats:
    """Return the forecasts of exponential smoothing, Theta and the seasonal naive rule, along a new last axis."""
    forecasts = [
        windows.exponential_smoothing.forecast(indices, steps),
        windows.theta.forecast(indices, steps),
        windows.forecast_seasonal_naive(indices, steps, windows.panel.naive_lag),
    ]
    return np.stack(forecasts, axis=-1)


@dataclass(frozen=True, eq=False)
class TrainingWindows:
    """A global model learns the scaled error of a base forecast, which is a blend of `compute_local_forecasts`."""

    windows: Windows
    sampling_weights: Floats
    """Of each origin. Recent origins count more, and long series less than in proportion to their length."""
    local_forecasts: Floats
    """(origins, horizon, 3)."""
    base_weights: Floats
    residuals: Floats
    """(origins, horizon): the actual value less the base forecast, over the window's scale."""
    is_observed: Bools
    """(origins, horizon): False where the actual value is missing, or after the training set."""
    is_squared: bool
    """Whether the loss is the squared error, which aims at the mean. The absolute error aims at the median."""
    seed: int

    @classmethod
    def from_panel(cls, panel: Panel, horizon: int, is_squared: bool, seed: int) -> Self:
        """Return a bounded sample of the origins of `panel` that have a later value."""
        origins = panel.observed_positions
        remaining = panel.offsets[panel.series[origins] + 1] - 1 - origins
        min_age = _MIN_AGE + (panel.naive_lag - 1) * (np.median(panel.ages) > panel.naive_lag)
        is_usable = (remaining > 0) & (panel.ages[origins] >= min_age) & (panel.naive_errors[origins] > 0)
        origins, weights = origins[is_usable], 1 / (remaining[is_usable] + _RECENCY_HORIZONS * horizon)
        weights /= np.sqrt(np.bincount(panel.series[origins], weights))[panel.series[origins]]
        size = min(_MAX_ORIGIN_COUNT, _MAX_ELEMENT_COUNT // (get_lag_count(panel.seasons) + 2 * horizon))
        selected, weights = sample_by_weight(weights, size, np.random.default_rng(seed))
        windows, indices = Windows(panel, origins[selected]), np.arange(len(selected))[:, None]
        actual = panel.get_future_values(windows.origins, horizon)
        is_observed = ~np.isnan(actual)
        local_forecasts = compute_local_forecasts(windows, indices, np.arange(1, horizon + 1))
        errors = windows.scale(indices[..., None], actual[..., None] - local_forecasts)
        # Errors count in the series' long-run scale, so that a window whose own scale is tiny does not decide.
        row_weights = weights * (windows.scales / panel.naive_errors[windows.origins]).clip(max=1) ** (
            1 + is_squared
        )
        row_weights = np.broadcast_to(row_weights[:, None], actual.shape)[is_observed]
        base_weights = fit_blend_weights(
            errors[is_observed], row_weights, _BASE_PRIOR, is_squared, _BASE_SHRINKAGE
        )
        return cls(
            windows,
            weights,
            local_forecasts,
            base_weights,
            errors @ base_weights,
            is_observed,
            is_squared,
            seed,
        )

    @property
    def horizon(self) -> int:
        return int(self.residuals.shape[1])

    def compute_step_scales(self) -> Floats:
        """Return the typical absolute residual at each step: the mean, with the largest tenth winsorized."""
        scales = np.ones(self.horizon)
        for step, (residuals, is_observed) in enumerate(
            zip(self.residuals.T, self.is_observed.T, strict=True)
        ):
            sizes = np.abs(residuals[is_observed])
            typical = np.minimum(sizes, np.quantile(sizes, 0.9)).mean() if len(sizes) else 0
            scales[step] = typical or scales[step - 1]
        return scales


def sample_by_weight(weights: Floats, size: int, random: np.random.Generator) -> tuple[Ints, Floats]:
    """Return at most `size` ascending indices into `weights`, and the weights that keep sums over them unbiased.

    This is priority sampling: an item is taken if its weight over a uniform number is among the largest.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - random.random(len(weights)))
    threshold = np.partition(priorities, -size - 1)[-size - 1]
    selected = np.flatnonzero(priorities > threshold)
    return selected, np.maximum(weights[selected], threshold)
