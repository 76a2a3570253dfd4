"""Metrics that are quantiles of the absolute errors."""

from typing import ClassVar

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth, get_weights_or_ones
from engine.metrics.base import HARD_CAP, IntervalRule, NonAdditiveMetric, apply_weights, make_single_part
from engine.metrics.losses import compute_absolute_errors
from engine.runtime.arrays import Floats, Ints

_RELATIVE_TOLERANCE = 1e-13


def compute_quantiles_by_part(
    values: Floats, weights: Floats | None, level: float, parts: Ints, n_parts: int
) -> Floats:
    """Return (candidates, parts): the weighted quantile of `values` at `level`, averaging the two values at a tie."""
    if weights is not None and not weights.all():
        has_weight = weights > 0
        values, weights, parts = values[:, has_weight], weights[has_weight], parts[has_weight]
    sizes = np.bincount(parts, minlength=n_parts)
    nonempty_parts = sizes.nonzero()[0]
    last_indices = sizes.cumsum()[nonempty_parts] - 1
    first_indices = last_indices + 1 - sizes[nonempty_parts]
    compact_parts = parts.astype(np.min_scalar_type(n_parts))  # Lets NumPy use its radix sort.
    row_weights, quantiles = get_weights_or_ones(weights, len(parts)), np.full((len(values), n_parts), np.nan)
    for candidate_quantiles, candidate_values in zip(quantiles, values, strict=True):
        rows = np.argsort(candidate_values)
        rows = rows if n_parts == 1 else rows[np.argsort(compact_parts[rows], kind="stable")]
        cumulative_weights = np.concatenate([[0.0], row_weights[rows].cumsum()])
        target_weights = cumulative_weights[first_indices] + level * (
            cumulative_weights[last_indices + 1] - cumulative_weights[first_indices]
        )
        tolerance = _RELATIVE_TOLERANCE * target_weights
        low = (cumulative_weights.searchsorted(target_weights - tolerance) - 1).clip(
            first_indices, last_indices
        )
        high = (cumulative_weights.searchsorted(target_weights + tolerance, "right") - 1).clip(
            first_indices, last_indices
        )
        candidate_quantiles[nonempty_parts] = (candidate_values[rows[low]] + candidate_values[rows[high]]) / 2
    return quantiles


class MedianError(NonAdditiveMetric):
    task, prediction_type = "regression", "numbers"
    interval_rule: ClassVar[IntervalRule | None] = IntervalRule("median", HARD_CAP)
    quantile_level = 0.5

    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        errors = compute_absolute_errors(truth, predictions).reshape(-1, len(parts))
        return compute_quantiles_by_part(errors, truth.weights, self.quantile_level, parts, n_parts)

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        """A quantile is a step function of the weights, so its derivative is a difference across a band of ranks."""
        errors, single_part = compute_absolute_errors(truth, predictions), make_single_part(len(parts))
        half_width = min(len(errors) ** -0.5, 0.5)
        low, middle, high = (
            compute_quantiles_by_part(errors[None], truth.weights, level, single_part, 1)[0, 0]
            for level in (
                self.quantile_level - half_width,
                self.quantile_level,
                self.quantile_level + half_width,
            )
        )
        exceedances = (errors > middle).astype(np.float64)
        exceedances -= np.average(exceedances, weights=truth.weights)
        weight = len(errors) if truth.weights is None else truth.weights.sum()
        return apply_weights(exceedances * ((high - low) / (2 * half_width * weight)), truth)


class MaxError(MedianError):
    interval_rule = None
    quantile_level = 1.0
