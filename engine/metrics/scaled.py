"""Errors relative to those of the seasonal naive forecast, averaged over series."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth, get_weights_or_ones
from engine.metrics.base import (
    HARD_CAP,
    IntervalRule,
    NonAdditiveMetric,
    Pooling,
    average_defined,
    divide_or_nan,
    make_single_part,
    sum_by_part,
)
from engine.metrics.losses import compute_absolute_errors
from engine.runtime.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class _Forecasts:
    """The rows of each series in each part, which are one forecast."""

    indices: Ints
    """The forecast of each row."""
    parts: Ints
    sizes: Ints
    row_weights: Floats
    """Zero for a row without a scale."""

    def sum_rows(self, values: Floats) -> Floats:
        return sum_by_part(values, self.indices, len(self.parts))


@dataclass(frozen=True, eq=False)
class ScaledError(NonAdditiveMetric):
    """The mean over series of (mean of |error / scale| ** exponent) ** (1 / exponent).

    Within a series the mean is weighted. A series counts by the mean weight of its rows, whatever their number.
    """

    task, prediction_type = "regression", "numbers"
    pooling: ClassVar[Pooling] = "per_split"
    interval_rule = IntervalRule("loss", HARD_CAP)
    needs_scales = True

    exponent: int

    def get_validation_error(self, truth: GroundTruth) -> str | None:
        return "needs `time`, the name of the column that orders the rows." if truth.scales is None else None

    def _compute_losses(self, truth: GroundTruth, predictions: Predictions) -> Floats:
        assert truth.scales is not None
        scales = truth.scales.mean_absolute if self.exponent == 1 else truth.scales.root_mean_squared
        scaled = compute_absolute_errors(truth, predictions) / np.nan_to_num(scales, nan=np.inf)
        return np.asarray(scaled**self.exponent)

    def _group_rows(self, truth: GroundTruth, parts: Ints) -> _Forecasts:
        assert truth.scales is not None
        has_scale, stride = ~np.isnan(truth.scales.mean_absolute), np.int64(truth.scales.units.max()) + 1
        keys, indices = np.unique(parts * stride + truth.scales.units, return_inverse=True)
        sizes = np.maximum(np.bincount(indices[has_scale], minlength=len(keys)), 1)
        return _Forecasts(
            indices, keys // stride, sizes, get_weights_or_ones(truth.weights, len(parts)) * has_scale
        )

    def _average_forecasts(
        self, forecasts: _Forecasts, losses: Floats, weights: Floats, n_parts: int
    ) -> Floats:
        """Return (..., parts) scores. The leading axes of `losses` and of the row `weights` broadcast."""
        totals = forecasts.sum_rows(weights)
        values = (forecasts.sum_rows(losses * weights) / np.where(totals > 0, totals, 1)) ** (
            1 / self.exponent
        )
        mean_weights = totals / forecasts.sizes
        return divide_or_nan(
            sum_by_part(values * mean_weights, forecasts.parts, n_parts),
            sum_by_part(mean_weights, forecasts.parts, n_parts),
        )

    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        forecasts, losses = self._group_rows(truth, parts), self._compute_losses(truth, predictions)
        return self._average_forecasts(forecasts, losses, forecasts.row_weights, n_parts).reshape(-1, n_parts)

    def score_draws(self, truth: GroundTruth, predictions: Predictions, counts: Array) -> Floats:
        forecasts = self._group_rows(truth, make_single_part(len(truth.y)))
        losses = self._compute_losses(truth, predictions)
        return self._average_forecasts(forecasts, losses, counts * forecasts.row_weights, 1)[:, 0]

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        """Deviations are from the mean over `parts`, so that they include the variation between splits."""
        forecasts, losses = self._group_rows(truth, parts), self._compute_losses(truth, predictions)
        weights, indices = forecasts.row_weights, forecasts.indices
        scores, totals = (
            self._average_forecasts(forecasts, losses, weights, n_parts),
            forecasts.sum_rows(weights),
        )
        means = forecasts.sum_rows(losses * weights) / np.where(totals > 0, totals, 1)
        values = means ** (1 / self.exponent)
        slopes = values / (self.exponent * np.where(means > 0, means, 1))
        deviations = (
            values[indices]
            - np.nan_to_num(average_defined(scores))
            + slopes[indices] * (losses - means[indices])
        )
        shares = weights / forecasts.sizes[indices]
        part_totals = np.bincount(parts, shares, n_parts)
        shares /= np.where(part_totals > 0, part_totals, 1)[parts] * max(np.count_nonzero(part_totals), 1)
        return np.asarray(deviations * shares)
