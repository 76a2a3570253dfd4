"""Bins the training rows from the job's shared ranks, so that the solver sorts no column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.task_data import get_weights_or_ones
from engine.learners.base import TrainingSet
from engine.learners.trees.ranks import compute_training_ranks, count_ordered_columns
from engine.learners.trees.traversal import compute_midpoint
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.runtime.compiled import kernel, to_contiguous
from engine.runtime.parallel import map_threads


@kernel
def _bin_columns(
    x: Floats, ranks: Array, weights: Floats, first: int, stop: int, bins: Array, edges: Floats
) -> None:
    """Fill `bins` and `edges` for columns `first` to `stop`: one bin per distinct value, or weighted quantiles."""
    max_bins, total_weight = edges.shape[1] + 1, weights.sum()
    for column in range(first, stop):
        max_rank = 0
        for rank in ranks[column]:
            max_rank = max(max_rank, rank)
        rank_weights, rank_rows = np.zeros(max_rank + 1), np.zeros(max_rank + 1, np.uint32)
        n_distinct = 0
        for row in range(len(x)):
            rank = ranks[column, row]
            n_distinct += rank_rows[rank] == 0
            rank_weights[rank] += weights[row]
            rank_rows[rank] = row + 1
        rank_bins = np.zeros(max_rank + 1, np.uint8)
        current_bin, next_quantile, cumulative_weight, last_row = 0, 1, 0.0, -1
        for rank in range(max_rank + 1):
            if rank_rows[rank] == 0:
                continue
            row, reached_quantile = (
                rank_rows[rank] - 1,
                min(int(cumulative_weight * max_bins / total_weight), max_bins - 1),
            )
            if last_row >= 0 and (n_distinct <= max_bins or reached_quantile >= next_quantile):
                edges[column, current_bin] = compute_midpoint(x[last_row, column], x[row, column])
                current_bin, next_quantile = current_bin + 1, reached_quantile + 1
            rank_bins[rank], cumulative_weight, last_row = (
                current_bin,
                cumulative_weight + rank_weights[rank],
                row,
            )
        for row in range(len(x)):
            bins[column, row] = rank_bins[ranks[column, row]]


@dataclass(frozen=True, eq=False)
class BinnedFeatures:
    bins: Array
    """(columns, rows). A category's bins are its codes."""
    edges: Floats
    """For each ordered column, the inclusive upper bound of each bin but the last."""
    n_bins: Ints

    @property
    def n_ordered(self) -> int:
        return len(self.edges)

    @classmethod
    def from_training_set(cls, train: TrainingSet, max_bins: int) -> Self:
        x, ranks, n_ordered = (
            to_contiguous(train.x),
            compute_training_ranks(train),
            count_ordered_columns(train),
        )
        weights = to_contiguous(get_weights_or_ones(train.weights, len(x)))
        bins, edges = np.empty(ranks.shape, np.uint8), np.full((n_ordered, max_bins - 1), np.inf)
        bins[n_ordered:] = ranks[n_ordered:]
        columns_per_task = max(CACHE_ELEMENT_COUNT // len(x), 1)
        map_threads(
            lambda first: _bin_columns(
                x, ranks, weights, first, min(first + columns_per_task, n_ordered), bins, edges
            ),
            range(0, n_ordered, columns_per_task),
        )
        return cls(bins, edges, bins.max(axis=1).astype(np.int64) + 1)
