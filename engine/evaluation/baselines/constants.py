"""The constant that is optimal for a regression metric, fitted to each split's training rows."""

from collections.abc import Callable

import numpy as np

from engine.data.targets import require_regression
from engine.data.task_data import GroundTruth, TaskData, get_weights_or_ones
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import Splits
from engine.runtime.arrays import Floats
from engine.runtime.chunks import BATCH_ELEMENT_COUNT

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 1000, 20_000
"""Bounds on the size of the evenly spaced sample that a constant is fitted to. More splits use fewer rows."""


def _compute_quantile(y: Floats, weights: Floats, level: float) -> Floats:
    """Return the quantile at `level` of the ascending `y`, for each split of `weights` (splits, rows)."""
    cumulative_weights = weights.cumsum(axis=1)
    target_weights = level * cumulative_weights[:, -1:]
    # Where the level falls between two rows, as for the median of an even count, the two are averaged.
    low, high = (
        (cumulative_weights >= target_weights * (1 + tolerance)).argmax(axis=1)
        for tolerance in (-1e-12, 1e-12)
    )
    return np.asarray((y[low] + y[np.maximum(low, high)]) / 2)


def _compute_midrange(truth: GroundTruth, weights: Floats) -> Floats:
    return np.asarray(
        (_compute_quantile(truth.y, weights, 1e-9) + _compute_quantile(truth.y, weights, 1 - 1e-9)) / 2
    )


def _compute_scaled_median(truth: GroundTruth, weights: Floats) -> Floats:
    assert truth.scales is not None
    return _compute_quantile(truth.y, weights / np.nan_to_num(truth.scales.mean_absolute, nan=np.inf), 0.5)


OPTIMAL_CONSTANT_FUNCTIONS: dict[str, Callable[[GroundTruth, Floats], Floats]] = {
    "mae": lambda truth, weights: _compute_quantile(truth.y, weights, 0.5),
    "median_absolute_error": lambda truth, weights: _compute_quantile(truth.y, weights, 0.5),
    "mase": _compute_scaled_median,
    "mape": lambda truth, weights: _compute_quantile(
        truth.y, weights / np.where(truth.y, np.abs(truth.y), np.inf), 0.5
    ),
    "pinball_loss": lambda truth, weights: _compute_quantile(
        truth.y, weights, require_regression(truth.target).quantile
    ),
    "rmsle": lambda truth, weights: np.expm1(weights @ np.log1p(truth.y) / weights.sum(axis=1)),
    "max_error": _compute_midrange,
}
"""Functions of ascending targets and their (splits, rows) weights. For any other metric the mean is used."""


def fit_optimal_constants(metric_name: str, data: TaskData, scheme: RepeatedSplits) -> Floats:
    """Return, for each split of `scheme`, the constant that is optimal for `metric_name` on its training rows."""

    def fit_batch(splits: Splits) -> Floats:
        size = int(np.clip(BATCH_ELEMENT_COUNT // len(scheme), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        rows = np.linspace(0, data.n_rows - 1, min(size, data.n_rows)).astype(np.intp)
        rows = rows[np.argsort(data.y[rows])]
        truth = data.truth.take(rows)
        weights = get_weights_or_ones(truth.weights, len(rows))
        if (
            len(splits) * _MIN_SAMPLE_SIZE > BATCH_ELEMENT_COUNT
        ):  # With this many splits, each trains on nearly all rows.
            return OPTIMAL_CONSTANT_FUNCTIONS[metric_name](truth, weights[None]).repeat(len(splits))
        counts = splits.get_training_counts(splits.partition.block_indices[rows])
        # A training set without a sampled row gets the constant of the whole sample.
        return OPTIMAL_CONSTANT_FUNCTIONS[metric_name](
            truth, np.where(counts.any(axis=1, keepdims=True), counts, 1) * weights
        )

    return np.concatenate([fit_batch(batch) for batch in scheme.batches])
