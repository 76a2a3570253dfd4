"""Chooses one tree's splits, level by level, from histograms of a window of the rows.

A row's gradient and Hessian are fixed-point numbers in the two halves of one 64-bit integer, so that one addition
accumulates both. A histogram is laid out as (bins, nodes), so that scoring it is vectorized.
"""

from typing import NamedTuple

import numpy as np

from engine.learners.stochastic_boosting.kernels import descend_level
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import reordering_kernel

_FIXED_POINT_SCALE = 2.0**30
_RECENT_COLUMN_COUNT = 64
NO_CUT = 255
"""No bin exceeds it, so a node with this cut sends all its rows left."""


class TreeSettings(NamedTuple):
    depth: int
    is_symmetric: bool
    window_size: int
    """The size of the row window that chooses a tree's splits."""
    columns_per_level: int
    """The number of columns sampled for each level."""
    reused_column_count: int
    """How many of those columns are sampled from recent splits."""
    n_cuts: int
    l2: float
    learning_rate: float


class SplitWorkspace(NamedTuple):
    packed: Ints
    """Each row's packed gradient and Hessian."""
    histogram: Ints
    totals: Ints
    """Each node's packed sums, repeated for every bin."""
    gains: Array
    best_gains: Array
    """The best gain of each node in a level."""
    column_order: Ints
    """The non-constant columns, shuffled in place as they are sampled."""
    n_bins: Ints
    recent_columns: Ints
    """Columns of recent splits. Each level overwrites one random entry."""


def allocate_workspace(n_rows: int, n_bins: Ints, settings: TreeSettings) -> SplitWorkspace:
    n_nodes = 1 << (settings.depth - 1)
    size = (settings.n_cuts + 2) * n_nodes
    packed, histogram, totals = (np.zeros(length, np.int64) for length in (n_rows, size, size))
    gains, best_gains = np.zeros(size, np.float32), np.zeros(n_nodes, np.float32)
    recent_columns = np.full(_RECENT_COLUMN_COUNT, -1)
    return SplitWorkspace(
        packed, histogram, totals, gains, best_gains, np.flatnonzero(n_bins > 1), n_bins, recent_columns
    )


@reordering_kernel
def _pack_derivatives(gradients: Floats, hessians: Floats, row_ranges: Ints, packed: Ints) -> None:
    gradient_total, hessian_total = 1e-300, 1e-300
    for range_index in range(2):
        range_gradients, range_hessians = (
            gradients[row_ranges[range_index, 0] : row_ranges[range_index, 1]],
            hessians[row_ranges[range_index, 0] : row_ranges[range_index, 1]],
        )
        for row in range(len(range_gradients)):
            gradient_total += abs(range_gradients[row])
            hessian_total += range_hessians[row]
    gradient_scale, hessian_scale = _FIXED_POINT_SCALE / gradient_total, _FIXED_POINT_SCALE / hessian_total
    for range_index in range(2):
        range_gradients, range_hessians = (
            gradients[row_ranges[range_index, 0] : row_ranges[range_index, 1]],
            hessians[row_ranges[range_index, 0] : row_ranges[range_index, 1]],
        )
        out = packed[row_ranges[range_index, 0] :]
        for row in range(len(range_gradients)):
            upper_half = np.int64(np.int32(range_gradients[row] * gradient_scale)) << 32
            out[row] = upper_half + np.int32(range_hessians[row] * hessian_scale)


@reordering_kernel
def _accumulate_histogram(
    bins: Array, positions: Array, packed: Ints, offset: int, shift: int, level: int, out: Ints
) -> None:
    """Add `packed` to the histogram `out`, after adding `offset` to `bins` and merging groups of 2^`shift`."""
    bin_offset, bin_shift, node_bit_count = np.uint64(offset), np.uint64(shift), np.uint64(level)
    for row in range(len(packed)):
        out[
            (((np.uint64(bins[row]) + bin_offset) >> bin_shift) << node_bit_count) + np.uint64(positions[row])
        ] += packed[row]


@reordering_kernel
def _score_cuts(histogram: Ints, totals: Ints, n_nodes: int, l2: float, gains: Array) -> None:
    """Make `histogram` cumulative, and write the Newton gain of each (cut, node), up to a constant, to `gains`."""
    next_bins = histogram[n_nodes:]
    for index in range(len(gains) - n_nodes):
        next_bins[index] += histogram[index]
    penalty = np.float32(l2)
    for index in range(len(gains)):
        left = histogram[index]
        right = totals[index] - left
        left_gradient, right_gradient = np.float32(np.int32(left >> 32)), np.float32(np.int32(right >> 32))
        left_hessian, right_hessian = (
            np.float32(np.int32(left)) + penalty,
            np.float32(np.int32(right)) + penalty,
        )
        gains[index] = (
            left_gradient * left_gradient / left_hessian + right_gradient * right_gradient / right_hessian
        )


@reordering_kernel
def _split_level(
    bins: Array,
    positions: Array,
    row_ranges: Ints,
    level: int,
    settings: TreeSettings,
    workspace: SplitWorkspace,
    uniforms: Floats,
    splits: tuple[Array, Array],
) -> None:
    """Write the columns and cuts of `level` to `splits`. `uniforms` has two numbers per sampled column."""
    packed, histogram, totals, gains, best_gains, column_order, n_bins, recent_columns = workspace
    columns, cuts = splits
    n_nodes, l2 = 1 << level, settings.l2 * _FIXED_POINT_SCALE / settings.window_size
    best_gains[:] = -1
    for sample_index in range(settings.columns_per_level):
        swap_index = sample_index + int(uniforms[2 * sample_index] * (len(column_order) - sample_index))
        column_order[sample_index], column_order[swap_index] = (
            column_order[swap_index],
            column_order[sample_index],
        )
        column, shift = column_order[sample_index], 0
        if (
            sample_index < settings.reused_column_count
            and recent_columns[int(uniforms[2 * sample_index] * _RECENT_COLUMN_COUNT)] >= 0
        ):
            column = recent_columns[int(uniforms[2 * sample_index] * _RECENT_COLUMN_COUNT)]
        while (n_bins[column] - 1) >> shift >= settings.n_cuts + (shift == 0):
            shift += 1
        offset = int(uniforms[2 * sample_index + 1] * (1 << shift))
        n_cuts = (n_bins[column] - 1 + offset) >> shift
        histogram[: (n_cuts + 1) * n_nodes] = 0
        for range_index in range(2):
            first, stop = row_ranges[range_index, 0], row_ranges[range_index, 1]
            _accumulate_histogram(
                bins[column, first:], positions[first:], packed[first:stop], offset, shift, level, histogram
            )
        if sample_index == 0:
            totals[:n_nodes] = 0
            for index in range((n_cuts + 1) * n_nodes):
                totals[index & (n_nodes - 1)] += histogram[index]
            for index in range(settings.n_cuts * n_nodes):
                totals[index + n_nodes] = totals[index]
        _score_cuts(histogram, totals, n_nodes, l2, gains[: n_cuts * n_nodes])
        for cut in range(n_cuts):
            start, bin_index = np.uint64(cut * n_nodes), ((cut + 1) << shift) - offset - 1
            if settings.is_symmetric:
                gain = np.float32(0)
                for node in range(n_nodes):
                    gain += gains[start + np.uint64(node)]
                if gain > best_gains[0]:
                    best_gains[0], columns[0], cuts[0] = gain, column, bin_index
            else:
                for node in range(n_nodes):
                    gain = gains[start + np.uint64(node)]
                    if gain > best_gains[node]:
                        best_gains[node], columns[node], cuts[node] = gain, column, bin_index
    if settings.is_symmetric:
        columns[:n_nodes], cuts[:n_nodes] = columns[0], cuts[0]
    if settings.reused_column_count:
        # Taking the node of a random row samples nodes in proportion to their size.
        recent_columns[int(uniforms[1] * _RECENT_COLUMN_COUNT)] = columns[positions[row_ranges[0, 0]]]


@reordering_kernel
def split_tree(
    bins: Array,
    derivatives: tuple[Floats, Floats],
    row_ranges: Ints,
    settings: TreeSettings,
    workspace: SplitWorkspace,
    uniforms: Floats,
    splits: tuple[Array, Array],
    leaves: Array,
) -> None:
    """Write one tree's `splits`, chosen on the rows in `row_ranges`, and every row's leaf index to `leaves`."""
    columns, cuts = splits
    _pack_derivatives(derivatives[0], derivatives[1], row_ranges, workspace.packed)
    leaves[:] = 0
    for level in range(settings.depth):
        node, level_uniforms = (1 << level) - 1, uniforms[2 * settings.columns_per_level * level :]
        _split_level(
            bins,
            leaves,
            row_ranges,
            level,
            settings,
            workspace,
            level_uniforms,
            (columns[node:], cuts[node:]),
        )
        descend_level(bins, 0, columns, cuts, level, settings.is_symmetric, leaves)
