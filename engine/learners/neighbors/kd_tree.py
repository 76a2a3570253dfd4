"""A k-d tree that is fast to build, since every split builds one. Its leaf scans are vectorized.

To build on 20,000 to 50,000 rows and search for a quarter as many, SciPy's tree was measured at 1.7 to 2.4 times
as long in 2 to 8 columns, and at 5 times with one-hot columns. It also cannot limit the number of node visits.
"""

import sys

import numpy as np

from engine.learners.neighbors.kernels import insert_neighbor
from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel, reordering_kernel

_LEAF_SIZE = 64
_SPLIT_SAMPLE_SIZE = 12
_START, _STOP, _FIRST_CHILD = range(3)


class KdTree:
    def __init__(self, points: Floats) -> None:
        n_points, n_columns = points.shape
        # A leaf is always read at full length, so the last one needs padding.
        self._columns = np.zeros((n_columns, n_points + _LEAF_SIZE))
        self._columns[:, :n_points] = points.T
        self.order: Ints = np.arange(n_points)
        """The point indices in leaf order."""
        nodes = np.empty((2 * n_points, 3), np.intp)
        n_nodes, self._depth = _build_nodes(
            self._columns, self.order, nodes, np.empty((2, n_points), np.uint32)
        )
        self._nodes, self._boxes = nodes[:n_nodes].copy(), np.empty((n_nodes, 2, n_columns))
        _compute_bounding_boxes(self._columns, self._nodes, self._boxes)

    def find_nearest(self, queries: Floats, neighbor_count: int) -> tuple[Ints, Floats]:
        neighbor_indices, squared_distances, _ = self._search(queries, neighbor_count, sys.maxsize)
        return self.order[neighbor_indices], squared_distances

    def is_within_visit_limit(self, queries: Floats, neighbor_count: int, max_visit_count: int) -> bool:
        """Return whether `queries` visit at most `max_visit_count` nodes in total."""
        return self._search(queries, neighbor_count, max_visit_count)[2] >= 0

    def _search(self, queries: Floats, neighbor_count: int, visit_budget: int) -> tuple[Ints, Floats, int]:
        neighbor_indices, squared_distances = (
            np.zeros((len(queries), neighbor_count), np.intp),
            np.full((len(queries), neighbor_count), np.inf),
        )
        remaining_visits = _search_tree(
            self._columns,
            self._nodes,
            self._boxes,
            self._depth,
            visit_budget,
            queries,
            neighbor_indices,
            squared_distances,
        )
        return neighbor_indices, squared_distances, remaining_visits


@kernel
def _build_nodes(columns: Floats, order: Ints, nodes: Ints, misplaced: Ints) -> tuple[int, int]:
    """Split each node at the mean of its widest column, estimated on a sample. Return the node count and depth."""
    nodes[0, _START], nodes[0, _STOP] = 0, len(order)
    node, n_nodes, depth, level_end = 0, 1, 0, 0
    while node < n_nodes:
        if node == level_end:
            depth, level_end = depth + 1, n_nodes
        start, stop = nodes[node, _START], nodes[node, _STOP]
        nodes[node, _FIRST_CHILD] = 0 if stop - start <= _LEAF_SIZE else n_nodes
        node += 1
        if stop - start <= _LEAF_SIZE:
            continue
        max_spread, split_column, threshold, step = 0.0, 0, 0.0, (stop - start) // _SPLIT_SAMPLE_SIZE
        for column in range(len(columns)):
            low, high, total = np.inf, -np.inf, 0.0
            for sample in range(_SPLIT_SAMPLE_SIZE):
                value = columns[column, np.uint64(start + sample * step)]
                low, high, total = min(low, value), max(high, value), total + value / _SPLIT_SAMPLE_SIZE
            # A one-hot column has priority: its two sides are separated by its whole range.
            spread = 8.0 if low == 0 and high == 1 else high - low
            if spread > max_spread:
                max_spread, split_column, threshold = spread, column, total if low <= total < high else low
        middle = (start + stop) // 2
        if max_spread > 0:
            middle, n_left, n_right = start, 0, 0
            for index in range(start, stop):
                middle += columns[split_column, np.uint64(index)] <= threshold
            for index in range(start, middle):
                misplaced[0, np.uint64(n_left)] = index
                n_left += not columns[split_column, np.uint64(index)] <= threshold
            for index in range(middle, stop):
                misplaced[1, np.uint64(n_right)] = index
                n_right += columns[split_column, np.uint64(index)] <= threshold
            for column in range(len(columns)):
                for pair in range(n_left):
                    a, b = misplaced[0, pair], misplaced[1, pair]
                    columns[column, a], columns[column, b] = columns[column, b], columns[column, a]
            for pair in range(n_left):
                a, b = misplaced[0, pair], misplaced[1, pair]
                order[a], order[b] = order[b], order[a]
        nodes[n_nodes, _START], nodes[n_nodes, _STOP] = start, middle
        nodes[n_nodes + 1, _START], nodes[n_nodes + 1, _STOP] = middle, stop
        n_nodes += 2
    return n_nodes, depth


@kernel
def _compute_bounding_boxes(columns: Floats, nodes: Ints, boxes: Floats) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, _FIRST_CHILD]
        for column in range(len(columns)):
            low, high = np.inf, -np.inf
            if child:
                low = min(boxes[child, 0, column], boxes[child + 1, 0, column])
                high = max(boxes[child, 1, column], boxes[child + 1, 1, column])
            else:
                for index in range(nodes[node, _START], nodes[node, _STOP]):
                    value = columns[column, np.uint64(index)]
                    low, high = min(low, value), max(high, value)
            boxes[node, 0, column], boxes[node, 1, column] = low, high


@reordering_kernel
def _search_tree(
    columns: Floats, nodes: Ints, boxes: Floats, depth: int, visit_budget: int, queries: Floats, neighbor_indices: Ints,
    squared_distances: Floats,
) -> int:  # fmt: skip
    """Search depth-first, nearer child first, pruning boxes beyond the last neighbor. Return the visits left."""
    node_stack, lower_bounds, leaf_distances = (
        np.empty(depth + 2, np.uint64),
        np.empty(depth + 2),
        np.empty(_LEAF_SIZE),
    )
    candidate_indices, neighbor_count, one = (
        np.empty(_LEAF_SIZE, np.intp),
        neighbor_indices.shape[1],
        np.uint64(1),
    )
    for query in range(len(queries)):
        top, n_neighbors, limit = 1, 0, np.inf
        node_stack[0], lower_bounds[0] = 0, 0.0
        while top > 0 and visit_budget >= 0:
            top -= 1
            if lower_bounds[top] >= limit:
                continue
            node, visit_budget = node_stack[top], visit_budget - 1
            child = np.uint64(nodes[node, _FIRST_CHILD])
            if child:
                left, right = 0.0, 0.0
                for column in range(len(columns)):
                    value = queries[query, column]
                    left += (value - min(max(value, boxes[child, 0, column]), boxes[child, 1, column])) ** 2
                    low, high = boxes[child + one, 0, column], boxes[child + one, 1, column]
                    right += (value - min(max(value, low), high)) ** 2
                node_stack[top], lower_bounds[top] = child + np.uint64(left <= right), max(left, right)
                node_stack[top + 1], lower_bounds[top + 1] = child + np.uint64(left > right), min(left, right)
                top += 2
                continue
            start = nodes[node, _START]
            for index in range(_LEAF_SIZE):
                leaf_distances[index] = 0
            for column in range(len(columns)):
                value = queries[query, column]
                for index in range(len(leaf_distances)):
                    leaf_distances[index] += (columns[column, np.uint64(start + index)] - value) ** 2
            n_candidates = 0
            for index in range(nodes[node, _STOP] - start):
                candidate_indices[np.uint64(n_candidates)] = index
                n_candidates += leaf_distances[index] < limit
            for entry in range(n_candidates):
                index = candidate_indices[entry]
                if leaf_distances[index] < limit:
                    n_neighbors = min(n_neighbors + 1, neighbor_count)
                    insert_neighbor(
                        neighbor_indices,
                        squared_distances,
                        query,
                        n_neighbors - 1,
                        start + index,
                        leaf_distances[index],
                    )
                    limit = squared_distances[query, neighbor_count - 1]
    return visit_budget
