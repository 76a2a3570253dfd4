"""The array layout of fitted trees, and the traversal that predicts with them. Forests and boosting share it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.learners.base import State
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.compiled import inlined_kernel, kernel, to_contiguous
from engine.runtime.parallel import map_threads

LEAF = -1
_MIDPOINT_TOLERANCE = 2.0**-51
_MIN_CHUNK_ROWS = 1024


class Trees(NamedTuple):
    """Concatenated trees. Users store these arrays, so their meaning must never change.

    A leaf lists only the outputs that it adds to, so a tree's size does not grow with the number of classes.
    """

    node_starts: Ints
    """The offset of each tree's root, followed by the total node count."""
    value_starts: Ints
    """The corresponding offsets into `values` and `outputs`."""
    column: Array
    """The split column, or at a leaf the negated count of its values."""
    threshold: Floats
    child_or_value_index: Array
    """Relative to the tree: a split's left child, which the right child follows, or a leaf's first value."""
    values: Floats
    outputs: Array
    """The output that each value adds to."""
    n_ordered: int
    """A row goes right if its value exceeds the threshold or, in columns from this index on, equals it."""

    @property
    def n_trees(self) -> int:
        return len(self.node_starts) - 1

    @staticmethod
    def allocate_arrays(n_trees: int, n_nodes: int, n_values: int, n_ordered: int) -> Trees:
        """Return uninitialized arrays of the given sizes, for a kernel to fill."""
        starts = np.zeros((2, n_trees + 1), np.int64)
        nodes = np.empty(n_nodes, np.int32), np.empty(n_nodes), np.empty(n_nodes, np.uint32)
        return Trees(
            starts[0], starts[1], *nodes, np.empty(n_values), np.empty(n_values, np.uint32), n_ordered
        )

    @staticmethod
    def concatenate(parts: Sequence[Trees]) -> Trees:
        def concatenate_offsets(offset_arrays: list[Ints]) -> Ints:
            return np.concatenate([[0], *(part[1:] - part[:-1] for part in offset_arrays)]).cumsum()

        return Trees(
            concatenate_offsets([part.node_starts for part in parts]),
            concatenate_offsets([part.value_starts for part in parts]),
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate([part.child_or_value_index for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.outputs for part in parts]),
            parts[0].n_ordered,
        )

    def take_prefix(self, n_trees: int) -> Trees:
        """Return the first `n_trees`, or all if there are fewer."""
        node_starts, value_starts = self.node_starts[: n_trees + 1], self.value_starts[: n_trees + 1]
        nodes, values = slice(node_starts[-1]), slice(value_starts[-1])
        splits = self.column[nodes], self.threshold[nodes], self.child_or_value_index[nodes]
        return Trees(
            node_starts, value_starts, *splits, self.values[values], self.outputs[values], self.n_ordered
        )

    def to_state(self) -> dict[str, Array]:
        """Return the arrays to store. Integers use the narrowest dtype, and leaves have no threshold."""
        return {
            "node_starts": self.node_starts,
            "value_starts": self.value_starts,
            "column": self.column.astype(np.min_scalar_type(-1 - int(abs(self.column).max(initial=0)))),
            "threshold": self.threshold.compress(self.column >= 0),
            "link": self.child_or_value_index.astype(
                np.min_scalar_type(self.child_or_value_index.max(initial=0))
            ),
            "values": self.values,
            "outputs": self.outputs.astype(np.min_scalar_type(self.outputs.max(initial=0))),
            "n_ordered": np.asarray(self.n_ordered),
        }

    @staticmethod
    def from_state(state: State) -> Trees:
        column = state["column"].astype(np.int32)
        threshold = np.zeros(len(column))
        threshold[np.flatnonzero(column >= 0)] = state["threshold"]
        starts = state["node_starts"].astype(np.int64), state["value_starts"].astype(np.int64)
        child_or_value_index, outputs = state["link"].astype(np.uint32), state["outputs"].astype(np.uint32)
        return Trees(
            *starts,
            column,
            threshold,
            child_or_value_index,
            to_contiguous(state["values"]),
            outputs,
            int(state["n_ordered"]),
        )

    def sum_leaf_values(self, x: Floats, tree_counts: Sequence[int], n_outputs: int) -> Floats:
        """Return the (counts, rows, outputs) sums for `x` of the first n trees, for n in ascending `tree_counts`."""
        x = to_contiguous(x)
        sums = np.zeros((len(tree_counts), len(x), n_outputs))

        def add_chunk(chunk: slice) -> None:
            summed_count = 0
            rows = np.arange(len(x[chunk]), dtype=np.uint32)
            for index, tree_count in enumerate(tree_counts):
                if index:
                    sums[index, chunk] = sums[index - 1, chunk]
                self.add_leaf_values(
                    range(summed_count, min(tree_count, self.n_trees)), x[chunk], rows, sums[index, chunk]
                )
                summed_count = tree_count

        map_threads(add_chunk, split_rows(len(x), x.shape[1], _MIN_CHUNK_ROWS))
        return sums

    def add_leaf_values(self, tree_range: range, x: Floats, rows: Array, totals: Floats) -> None:
        """Add the leaf values of the trees in `tree_range` for `x[rows]` to `totals[rows]`."""
        _add_leaf_values(self, tree_range.start, tree_range.stop, x, rows, totals)


@inlined_kernel
def write_class_probabilities(
    rows: Array, y: Floats, weights: Floats, totals: Floats, out: Trees, first: int
) -> int:
    """Write the nonzero class probabilities of `rows` to `out.values[first:]`, and return their count.

    `totals` is a buffer with one entry per class. It must be all zeros, and is all zeros on return.
    """
    weight, stop = 0.0, first
    for row in rows:
        class_index = np.uint32(y[row])
        if totals[class_index] == 0:
            out.outputs[stop] = class_index
            stop += 1
        totals[class_index] += weights[row]
        weight += weights[row]
    for value_index in range(first, stop):
        out.values[value_index] = totals[out.outputs[value_index]] / weight
        totals[out.outputs[value_index]] = 0.0
    return stop - first


@inlined_kernel
def compute_midpoint(low: float, high: float) -> float:
    """Return a threshold in [`low`, `high`) that sends their midpoint left, even after decimal rounding."""
    threshold = low / 2 + high / 2 + _MIDPOINT_TOLERANCE * max(abs(low), abs(high))
    return threshold if threshold < high else low


@inlined_kernel
def is_in_right_child(value: float, threshold: float, column: int, n_ordered: int) -> bool:
    return ((value > threshold) & (column < n_ordered)) | ((value == threshold) & (column >= n_ordered))


@kernel
def _add_leaf_values(trees: Trees, first: int, stop: int, x: Floats, rows: Array, totals: Floats) -> None:
    """Add the leaf values to `totals`. All rows descend one level at a time, so that memory loads overlap."""
    current_nodes, active_indices = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32)
    for tree in range(first, stop):
        root = trees.node_starts[tree]
        column, threshold, child_or_value_index = (
            trees.column[root:],
            trees.threshold[root:],
            trees.child_or_value_index[root:],
        )
        for index in range(len(rows)):
            current_nodes[index], active_indices[index] = 0, index
        active_count = 0 if column[0] < 0 else len(rows)
        while active_count:
            next_active_count = np.uint64(0)
            for position in range(active_count):
                index = active_indices[position]
                node = current_nodes[index]
                value = x[rows[index], np.uint32(column[node])]
                child = child_or_value_index[node] + np.uint32(
                    is_in_right_child(value, threshold[node], column[node], trees.n_ordered)
                )
                current_nodes[index], active_indices[next_active_count] = child, index
                next_active_count += np.uint64(column[child] >= 0)
            active_count = int(np.int64(next_active_count))
        values, outputs = trees.values[trees.value_starts[tree] :], trees.outputs[trees.value_starts[tree] :]
        for index in range(len(rows)):
            value_index = np.uint64(child_or_value_index[current_nodes[index]])
            totals[rows[index], outputs[value_index]] += values[value_index]
            for _ in range(-1 - column[current_nodes[index]]):
                value_index += np.uint64(1)
                totals[rows[index], outputs[value_index]] += values[value_index]
