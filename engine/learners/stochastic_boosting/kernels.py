"""Kernels that bin rows and traverse complete trees.

A tree of depth d has 2^d - 1 nodes, and level k starts at node 2^k - 1. Bit k of a row's position is set if its bin
exceeds its node's cut at level k, so its position after the last level is its leaf index.
"""

import numpy as np

from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import kernel

N_BINS = 256
_CHUNK_ROW_COUNT = 4096
_MAX_ROWWISE_ROW_COUNT = 16
"""Up to this many rows are traversed one at a time, because the setup per level would dominate."""


@kernel
def compute_bin_edges(sorted_columns: Floats) -> Floats:
    """Return the bin edges of `sorted_columns`: one bin per distinct value, or else narrower bins in the tails."""
    n_rows = sorted_columns.shape[1]
    edges = np.full((len(sorted_columns), N_BINS - 1), np.inf)
    bin_ends = np.empty(N_BINS)
    for bin_index in range(N_BINS):
        fraction = (bin_index + 1) / N_BINS
        bin_ends[bin_index] = n_rows * (0.25 * fraction + 0.75 * (1 - np.cos(np.pi * fraction)) / 2)
    for column in range(len(sorted_columns)):
        values, change_count = sorted_columns[column], 0
        for row in range(1, n_rows):
            change_count += values[row] > values[row - 1]
        n_edges, next_bin = 0, 0
        for row in range(1, n_rows):
            low, high = values[row - 1], values[row]
            if high > low and (change_count < N_BINS or row >= bin_ends[next_bin]):
                middle = low / 2 + high / 2
                edges[column, n_edges] = middle if low <= middle < high else low
                n_edges += 1
                while next_bin < N_BINS - 1 and bin_ends[next_bin] <= row:
                    next_bin += 1
    return edges


@kernel
def assign_bins(x: Floats, edges: Floats, source_columns: Ints, level_bins: Array) -> Array:
    bins = np.empty((len(edges) + len(source_columns), len(x)), np.uint8)
    for first in range(0, len(x), 64):
        rows = x[first : first + 64]
        for column in range(len(edges)):
            column_edges, out = edges[column], bins[column, first:]
            for row in range(len(rows)):
                value, bin_index = rows[row, column], np.uint64(0)
                for step in (128, 64, 32, 16, 8, 4, 2, 1):  # Branchless binary search.
                    bin_index += np.uint64(step) * np.uint64(
                        column_edges[bin_index + np.uint64(step - 1)] < value
                    )
                out[row] = bin_index
        for ordering in range(len(source_columns)):
            for row in range(len(rows)):
                bins[len(edges) + ordering, first + row] = level_bins[
                    ordering, int(rows[row, source_columns[ordering]]) + 1
                ]
    return bins


@kernel
def sum_by_bin(
    bins: Array, weights: Floats, response: Floats, numeric_features: Floats
) -> tuple[Floats, Floats]:
    """Return each bin's weight, and its weighted sums of `response` and, last, of the column's values.

    A column that is not in `numeric_features` uses the bin index as its value.
    """
    counts = np.zeros((len(bins), N_BINS))
    sums = np.zeros((len(bins), N_BINS, response.shape[1] + 1))
    for column in range(len(bins)):
        for row in range(len(weights)):
            bin_index, weight = bins[column, row], weights[row]
            counts[column, bin_index] += weight
            for output in range(response.shape[1]):
                sums[column, bin_index, output] += weight * response[row, output]
            sums[column, bin_index, -1] += weight * (
                numeric_features[row, column] if column < numeric_features.shape[1] else bin_index
            )
    return counts, sums


@kernel
def add_bin_values(bins: Array, columns: Ints, table: Floats, raw_predictions: Floats) -> None:
    for index in range(len(columns)):
        column_bins = bins[columns[index]]
        for row in range(len(raw_predictions)):
            for output in range(raw_predictions.shape[1]):
                raw_predictions[row, output] += table[index, column_bins[row], output]


@kernel
def descend_level(
    bins: Array, first: int, columns: Array, cuts: Array, level: int, is_symmetric: bool, positions: Array
) -> None:
    """Update `positions`, those of the rows from `first` on, by descending `level` of one tree."""
    node = (1 << level) - 1
    if is_symmetric:
        column_bins, cut, bit = bins[columns[node], first:], cuts[node], np.uint8(1 << level)
        for row in range(len(positions)):
            positions[row] |= bit if column_bins[row] > cut else np.uint8(0)
    else:
        columns, cuts, bins = columns[node:], cuts[node:], bins[:, first:]
        for row in range(len(positions)):
            position = positions[row]
            positions[row] = position | (np.uint8(bins[columns[position], row] > cuts[position]) << level)


@kernel
def add_leaf_values(
    bins: Array, columns: Array, cuts: Array, values: Array, is_symmetric: bool, raw_predictions: Floats
) -> None:
    """Add each row's leaf values in every tree to `raw_predictions`."""
    depth = 0
    while 1 << depth < values.shape[1]:
        depth += 1
    if len(raw_predictions) <= _MAX_ROWWISE_ROW_COUNT:
        for row in range(len(raw_predictions)):
            for tree in range(len(columns)):
                position = 0
                for level in range(depth):
                    node = (1 << level) - 1 + (0 if is_symmetric else position)
                    position |= (bins[columns[tree, node], row] > cuts[tree, node]) << level
                for output in range(raw_predictions.shape[1]):
                    raw_predictions[row, output] += values[tree, position, output]
        return
    for first in range(0, len(raw_predictions), _CHUNK_ROW_COUNT):
        chunk = raw_predictions[first : first + _CHUNK_ROW_COUNT]
        leaves, flat_chunk = np.empty(len(chunk), np.uint8), chunk.reshape(-1)
        for tree in range(len(columns)):
            leaves[:] = 0
            for level in range(depth):
                descend_level(bins, first, columns[tree], cuts[tree], level, is_symmetric, leaves)
            leaf_values = values[tree]
            if chunk.shape[1] == 1:
                flat_leaf_values = leaf_values.reshape(-1)
                for row in range(len(chunk)):
                    flat_chunk[row] += flat_leaf_values[leaves[row]]
            else:
                for row in range(len(chunk)):
                    leaf = leaves[row]
                    for output in range(chunk.shape[1]):
                        chunk[row, output] += leaf_values[leaf, output]
