"""Preprocessing statistics of many training sets at once, computed from per-block summaries."""

from functools import partial

import numpy as np

from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.imputation import compute_imputation_values, compute_weighted_median, find_median_band
from engine.resampling.block_sums import BlockSums, uses_subtraction
from engine.resampling.splits import Partition, Splits
from engine.runtime.arrays import Floats, Ints


def count_training_levels(data: TaskData, splits: Splits) -> Floats:
    """Return the (splits, global level codes) count of training rows that have each level."""
    inputs = data.inputs
    level_count = int(inputs.level_starts[-1])
    if not level_count:
        return np.zeros((len(splits), 0))

    def count_per_row(rows: Ints) -> Floats:
        counts = np.zeros((len(rows), level_count))
        np.put_along_axis(counts, inputs.codes[rows], 1, axis=1)
        return counts

    def count_total(rows: Ints) -> Floats:
        return np.bincount(inputs.codes[rows].ravel(), minlength=level_count).astype(np.float64)

    partition = splits.partition
    return partition.memo.get(
        (inputs, "levels"), lambda: BlockSums(partition, level_count, count_per_row, count_total)
    ).compute_training_sums(splits)


def compute_training_imputation_values(data: TaskData, splits: Splits, impute: str) -> Floats:
    """Return the imputation values of each training set, shaped (splits, numeric features with missing values)."""
    columns = np.flatnonzero(data.inputs.has_missing_values)
    imputation_values = np.zeros((len(splits), len(columns)))
    partition = splits.partition
    window_radius = 32 + int(4 * np.sqrt(len(partition.rows)))
    if uses_subtraction(splits) and partition.is_single_rows:
        window_radius = 16
    # A permutation test pairs the same features with other weights, and so other imputation values.
    memo = partition.get_memo(data.inputs if data.weights is None else data)
    for index, column in enumerate(columns.tolist()):
        summarize = partial(_ImputationSummary, data, partition, column, impute, window_radius)
        imputation_values[:, index] = memo.get((column, impute, window_radius), summarize).compute_values(
            splits
        )
    for split, index in zip(*np.nonzero(np.isnan(imputation_values)), strict=True):
        rows = splits.get_training_rows(int(split))
        imputation_values[split, index] = compute_imputation_values(data, rows, columns[[index]], impute)[0]
    return imputation_values


class _ImputationSummary:
    """Computes one column's mean or median in any training set, or NaN where the summary cannot determine it.

    A training set's median is near the whole column's, so only `window_radius` sorted values per side are retained.
    """

    def __init__(
        self, data: TaskData, partition: Partition, column: int, impute: str, window_radius: int
    ) -> None:
        row_blocks = np.zeros(data.n_rows, dtype=np.intp)
        row_blocks[partition.rows] = partition.block_indices
        weights = np.bincount(partition.rows, minlength=data.n_rows) * get_weights_or_ones(
            data.weights, data.n_rows
        )
        values = data.inputs.get_numeric_column(column)
        weights[np.isnan(values)] = 0
        is_below, band = find_median_band(data, column, weights)
        band = band[weights[band] > 0]
        median_index = int(np.searchsorted(weights @ is_below + np.cumsum(weights[band]), weights.sum() / 2))
        start = max(median_index - window_radius, 0)
        window, is_below[band[:start]] = band[start : median_index + window_radius], True
        self._is_mean = impute == "mean"
        self._values, self._blocks, self._weights = values[window], row_blocks[window], weights[window]
        self._center = values[band[median_index]] if len(band) else 0.0
        self._min_weight = 1e-4 * weights.sum()
        totals = [weights, weights * is_below]
        if self._is_mean:
            deviations = np.where(weights > 0, weights * (values - self._center), 0)
            totals = [weights, deviations, np.abs(deviations)]
        per_block = [np.bincount(row_blocks, row_values, partition.n_blocks) for row_values in totals]
        self._per_block = np.column_stack(per_block).astype(np.float64)
        self._total = self._per_block.sum(axis=0)

    def compute_values(self, splits: Splits) -> Floats:
        total, partial_sums, *absolute_deviations = splits.sum_over_training(self._per_block, self._total).T
        # A training weight that is a tiny fraction of the total may be the rounding error of a subtraction.
        is_determined = total > self._min_weight
        if not is_determined.any():
            return np.full(len(splits), np.nan)
        if self._is_mean:
            return np.where(
                is_determined & (absolute_deviations[0] >= 1e-4 * self._total[2]),
                self._center + partial_sums / total,
                np.nan,
            )
        cumulative = partial_sums[:, None] + np.cumsum(
            splits.get_training_counts(self._blocks) * self._weights, axis=1
        )
        is_determined &= (partial_sums < total * 0.4999999) & (cumulative[:, -1] > total * 0.5000001)
        return np.where(is_determined, compute_weighted_median(self._values, cumulative, total), np.nan)
