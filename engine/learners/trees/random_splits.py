"""The kernel that grows extremely randomized trees (Geurts, Ernst and Wehenkel, 2006).

A node draws one threshold per column and selects the best, so nothing is sorted. The row loops are unrolled by
four, and the compiler vectorizes the inner loops over columns. A node's random numbers depend only on its path from
the root, so skipping one branch changes no other.
"""

from typing import NamedTuple, Self

import numpy as np

from engine.learners.trees.array_views import to_unowned_views
from engine.learners.trees.nodes import STACK_ENTRY_SIZE, push_node
from engine.learners.trees.traversal import LEAF, Trees, write_class_probabilities
from engine.resampling.draws import mix_bits
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import inlined_kernel, kernel

_VECTOR_WIDTH = 16
"""The compiler processes two vectors of eight doubles per iteration, and uses scalar code for shorter rows."""
_INDEX_MASK = 2**24 - 1
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_GAIN_JITTER = 1e-6
"""The relative jitter of gains, which makes equal gains equally likely to be selected."""
_MIN_WEIGHT_FRACTION = 1e-14
"""A fraction of the node's weight. A child with less is indistinguishable from rounding error in the sums."""


class PaddedTrainingSet(NamedTuple):
    """A training set, sorted by class for classification."""

    x: Floats
    """Padded with constant columns to a multiple of `_VECTOR_WIDTH`."""
    y: Floats
    weights: Floats
    n_columns: int
    n_classes: int
    uniforms: Floats
    """Uniform random numbers in [0, 1). Each node reads a slice of them from a random offset."""


class RandomSplitSettings(NamedTuple):
    min_samples_leaf: int
    min_samples_split: int
    max_depth: int
    max_features: int
    sample_size: int
    """The number of rows sampled for each tree."""


# Row indices of the scratch matrix, which has one column per candidate split. Sums are over the left child.
_LOW, _HIGH, _THRESHOLD, _GAIN, _COUNT, _WEIGHT, _SUM, _CLASS_WEIGHT, _LEFT_SQUARES, _RIGHT_SQUARES = range(
    10
)


class RandomSplitWorkspace(NamedTuple):
    """The buffers with which one thread grows trees."""

    rows: Array
    test_rows: Array
    partition_buffer: Array
    consecutive_indices: Array
    """The sequence 0, 1, 2, ..."""
    column_order: Array
    sampled_values: Floats
    """A node's values in its sampled columns. Empty if all columns are candidates."""
    scratch: Floats
    class_weights: Floats
    stack: Ints

    @classmethod
    def allocate_buffers(
        cls, data: PaddedTrainingSet, settings: RandomSplitSettings, test_row_count: int
    ) -> Self:
        n_rows, padded_column_count = settings.sample_size, pad_column_count(settings.max_features)
        return cls(
            rows=np.empty(n_rows, np.uint32),
            test_rows=np.arange(test_row_count, dtype=np.uint32),
            partition_buffer=np.empty(max(n_rows, test_row_count), np.uint32),
            consecutive_indices=np.arange(n_rows, dtype=np.uint32),
            column_order=np.empty(2 * data.n_columns, np.uint32),
            sampled_values=np.zeros(
                (n_rows if settings.max_features < data.n_columns else 0, padded_column_count)
            ),
            scratch=np.empty((_RIGHT_SQUARES + 1, padded_column_count)),
            class_weights=np.zeros(data.n_classes),
            stack=np.empty((min(settings.max_depth, n_rows) + 2, STACK_ENTRY_SIZE), np.int64),
        )


def pad_column_count(n_columns: int) -> int:
    """Return `n_columns` rounded up to a multiple of `_VECTOR_WIDTH`."""
    return -(-n_columns // _VECTOR_WIDTH) * _VECTOR_WIDTH


@inlined_kernel
def _draw_integer(state: np.uint64, limit: int) -> np.uint64:
    """Return a random integer in [0, `limit`), derived from `state`."""
    return ((mix_bits(state) >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)


@inlined_kernel
def _get_four_rows(rows: Array, first: int, stop: int) -> tuple[int, int, int, int]:
    """Return `rows[first : first + 4]`, with `rows[stop - 1]` for any index at or beyond `stop`."""
    last = np.uint64(stop - 1)
    return (
        rows[np.uint64(first)],
        rows[min(np.uint64(first + 1), last)],
        rows[min(np.uint64(first + 2), last)],
        rows[min(np.uint64(first + 3), last)],
    )


@inlined_kernel
def _draw_thresholds(x: Floats, rows: Array, uniforms: Floats, scratch: Floats) -> None:
    """Draw each column's threshold uniformly between its minimum and maximum over `rows`."""
    for j in range(x.shape[1]):
        scratch[_LOW, j] = scratch[_HIGH, j] = x[rows[0], j]
    for first in range(1, len(rows), 4):
        a, b, c, d = _get_four_rows(rows, first, len(rows))
        for j in range(x.shape[1]):
            p, q, r, s = x[a, j], x[b, j], x[c, j], x[d, j]
            scratch[_LOW, j] = min(scratch[_LOW, j], min(min(p, q), min(r, s)))
            scratch[_HIGH, j] = max(scratch[_HIGH, j], max(max(p, q), max(r, s)))
    for j in range(x.shape[1]):
        low, high = scratch[_LOW, j], scratch[_HIGH, j]
        threshold = low * (1 - uniforms[j]) + high * uniforms[j]
        scratch[_THRESHOLD, j] = threshold if (low < threshold) & (threshold < high) else low
        scratch[_COUNT, j] = scratch[_WEIGHT, j] = scratch[_SUM, j] = 0.0


@inlined_kernel
def _score_squared_error(
    x: Floats, x_rows: Array, rows: Array, data: PaddedTrainingSet, scratch: Floats
) -> float:
    """Write each threshold's decrease in squared error, up to a factor, and return the total weight of `rows`.

    This also serves binary classification: the Gini impurity is twice the squared error of a 0/1 target.
    """
    y, weights, n = data.y, data.weights, len(rows)
    origin, weight, total = y[rows[0]], 0.0, 0.0  # Centering keeps large targets precise.
    for first in range(0, n, 4):
        nb, nc, nd = np.float64(first + 1 < n), np.float64(first + 2 < n), np.float64(first + 3 < n)
        a, b, c, d = _get_four_rows(rows, first, n)
        wa, wb, wc, wd = weights[a], nb * weights[b], nc * weights[c], nd * weights[d]
        ya, yb, yc, yd = (
            wa * (y[a] - origin),
            wb * (y[b] - origin),
            wc * (y[c] - origin),
            wd * (y[d] - origin),
        )
        weight += (wa + wb) + (wc + wd)
        total += (ya + yb) + (yc + yd)
        a, b, c, d = _get_four_rows(x_rows, first, n)
        for j in range(x.shape[1]):
            t = scratch[_THRESHOLD, j]
            p, q, r, s = (
                np.float64(x[a, j] <= t),
                np.float64(x[b, j] <= t),
                np.float64(x[c, j] <= t),
                np.float64(x[d, j] <= t),
            )
            scratch[_COUNT, j] += (p + q * nb) + (r * nc + s * nd)
            scratch[_WEIGHT, j] += (p * wa + q * wb) + (r * wc + s * wd)
            scratch[_SUM, j] += (p * ya + q * yb) + (r * yc + s * yd)
    mean = total / weight
    for j in range(x.shape[1]):
        left = scratch[_WEIGHT, j]
        scratch[_GAIN, j] = (scratch[_SUM, j] - mean * left) ** 2 / (left * (weight - left))
    return weight


@inlined_kernel
def _score_gini(x: Floats, x_rows: Array, rows: Array, data: PaddedTrainingSet, scratch: Floats) -> float:
    """Like `_score_squared_error`, for Gini impurity. It iterates over the classes present in `rows` only."""
    y, weights, weight, start = data.y, data.weights, 0.0, 0
    for j in range(x.shape[1]):
        scratch[_CLASS_WEIGHT, j] = scratch[_LEFT_SQUARES, j] = scratch[_RIGHT_SQUARES, j] = 0.0
    while start < len(rows):
        stop, class_weight = start + 1, 0.0
        while stop < len(rows) and y[rows[np.uint64(stop)]] == y[rows[np.uint64(start)]]:
            stop += 1
        for first in range(start, stop, 4):
            nb, nc, nd = (
                np.float64(first + 1 < stop),
                np.float64(first + 2 < stop),
                np.float64(first + 3 < stop),
            )
            a, b, c, d = _get_four_rows(rows, first, stop)
            wa, wb, wc, wd = weights[a], nb * weights[b], nc * weights[c], nd * weights[d]
            class_weight += (wa + wb) + (wc + wd)
            a, b, c, d = _get_four_rows(x_rows, first, stop)
            for j in range(x.shape[1]):
                t = scratch[_THRESHOLD, j]
                p, q, r, s = (
                    np.float64(x[a, j] <= t),
                    np.float64(x[b, j] <= t),
                    np.float64(x[c, j] <= t),
                    np.float64(x[d, j] <= t),
                )
                scratch[_COUNT, j] += (p + q * nb) + (r * nc + s * nd)
                scratch[_CLASS_WEIGHT, j] += (p * wa + q * wb) + (r * wc + s * wd)
        for j in range(x.shape[1]):
            left, scratch[_CLASS_WEIGHT, j] = scratch[_CLASS_WEIGHT, j], 0.0
            scratch[_WEIGHT, j] += left
            scratch[_LEFT_SQUARES, j] += left * left
            scratch[_RIGHT_SQUARES, j] += (class_weight - left) ** 2
        weight, start = weight + class_weight, stop
    for j in range(x.shape[1]):
        left = scratch[_WEIGHT, j]
        scratch[_GAIN, j] = scratch[_LEFT_SQUARES, j] / left + scratch[_RIGHT_SQUARES, j] / (weight - left)
    return weight


@inlined_kernel
def _select_best_threshold(
    scratch: Floats, n_rows: int, weight: float, min_samples_leaf: int, uniforms: Floats
) -> int:
    """Return the index of the best threshold that leaves `min_samples_leaf` rows in both children, or `LEAF`."""
    # A gain's low bits are replaced by its index, so that one integer maximum finds both.
    best_key = -1
    for j in range(scratch.shape[1]):
        is_allowed = (
            (scratch[_COUNT, j] >= min_samples_leaf)
            & (scratch[_COUNT, j] <= n_rows - min_samples_leaf)
            & (weight - scratch[_WEIGHT, j] > _MIN_WEIGHT_FRACTION * weight)
        )
        gain_bits = np.float64(scratch[_GAIN, j] * (1 + _GAIN_JITTER * uniforms[j])).view(np.int64)
        best_key = max(best_key, int((gain_bits & ~_INDEX_MASK) | j) if is_allowed else -1)
    return best_key & _INDEX_MASK if best_key >= 0 else LEAF


@inlined_kernel
def _partition_rows(x: Floats, column: int, threshold: float, rows: Array, buffer: Array) -> int:
    """Stably move the `rows` that go left to the front, and return their count."""
    n_left = n_right = np.uint64(0)
    for index in range(len(rows)):
        row = rows[n_left] = buffer[n_right] = rows[index]
        goes_right = np.uint64(x[row, np.uint64(column)] > threshold)
        n_left, n_right = n_left + np.uint64(1) - goes_right, n_right + goes_right
    for index in range(np.int64(n_right)):
        rows[n_left + np.uint64(index)] = buffer[index]
    return int(np.int64(n_left))


@inlined_kernel
def _is_pure(y: Floats, rows: Array) -> bool:
    index = len(rows) - 1
    while index and y[rows[index]] == y[rows[0]]:
        index -= 1
    return index == 0


@inlined_kernel
def _compute_mean_target(data: PaddedTrainingSet, rows: Array) -> float:
    origin, weight, total = data.y[rows[0]], 0.0, 0.0
    for row in rows:
        weight += data.weights[row]
        total += data.weights[row] * (data.y[row] - origin)
    return float(origin + total / weight)


@inlined_kernel
def _sample_rows(population_size: int, state: np.uint64, rows: Array) -> None:
    """Fill `rows` with an ascending sample without replacement (Knuth's selection sampling)."""
    row = sampled_count = 0
    while sampled_count < len(rows):
        state += _SPLITMIX_INCREMENT
        rows[sampled_count] = row
        sampled_count += int(
            len(rows) == population_size
            or _draw_integer(state, population_size - row) < np.uint64(len(rows) - sampled_count)
        )
        row += 1


@inlined_kernel
def _shuffle_columns(state: np.uint64, column_order: Array) -> None:
    """Fill `column_order` with two copies of a random permutation, so that a slice can start at any column."""
    n_columns = len(column_order) // 2
    for column in range(n_columns):
        state += _SPLITMIX_INCREMENT
        swap_index = _draw_integer(state, column + 1)
        column_order[column] = column_order[swap_index]
        column_order[swap_index] = column
    for column in range(n_columns):
        column_order[n_columns + column] = column_order[column]


@inlined_kernel
def _has_varying_column(scratch: Floats) -> bool:
    has_variation = False
    for j in range(scratch.shape[1]):
        has_variation |= scratch[_LOW, j] < scratch[_HIGH, j]
    return has_variation


@inlined_kernel
def _find_best_split(
    data: PaddedTrainingSet,
    settings: RandomSplitSettings,
    rows: Array,
    state: np.uint64,
    workspace: RandomSplitWorkspace,
) -> tuple[int, float]:
    """Return the column and threshold of the best split of `rows`. The column is `LEAF` if there is none.

    The candidates are a slice of the tree's shuffled columns, then further slices until some column varies.
    """
    scratch, n_columns, max_features = workspace.scratch, data.n_columns, settings.max_features
    uses_all_features, padded_column_count = max_features == n_columns, scratch.shape[1]
    x, x_rows = (
        (data.x, rows)
        if uses_all_features
        else (workspace.sampled_values, workspace.consecutive_indices[: len(rows)])
    )
    uniforms = data.uniforms[_draw_integer(state, len(data.uniforms) - 2 * padded_column_count) :]
    first, visited_count = np.int64(_draw_integer(state + _SPLITMIX_INCREMENT, n_columns)), 0
    while visited_count < n_columns:
        columns = workspace.column_order[first:]
        if not uses_all_features:
            for index in range(len(rows)):
                row = rows[index]
                for j in range(max_features):
                    x[index, j] = data.x[row, columns[j]]
        _draw_thresholds(x, x_rows, uniforms, scratch)
        if data.n_classes > 2:
            weight = _score_gini(x, x_rows, rows, data, scratch)
        else:
            weight = _score_squared_error(x, x_rows, rows, data, scratch)
        best_index = _select_best_threshold(
            scratch, len(rows), weight, settings.min_samples_leaf, uniforms[padded_column_count:]
        )
        if best_index != LEAF:
            return best_index if uses_all_features else int(np.int64(columns[best_index])), scratch[
                _THRESHOLD, best_index
            ]
        if _has_varying_column(scratch):
            break
        first, visited_count = (first + max_features) % n_columns, visited_count + max_features
    return LEAF, 0.0


@inlined_kernel
def _grow_tree(
    data: PaddedTrainingSet,
    settings: RandomSplitSettings,
    seed: int,
    x_test: Floats,
    workspace: RandomSplitWorkspace,
    out: Trees,
    tree: int,
) -> None:
    root, first_value, state = out.node_starts[tree], out.value_starts[tree], mix_bits(np.uint64(seed))
    _sample_rows(len(data.y), mix_bits(state), workspace.rows)
    _shuffle_columns(mix_bits(~state), workspace.column_order)
    for class_index in range(data.n_classes):  # The pure leaves of a class share one value.
        out.values[first_value + class_index], out.outputs[first_value + class_index] = 1.0, class_index
    n_nodes, n_values = 1, data.n_classes
    stack_size = push_node(
        workspace.stack, 0, (0, 0, np.int64(state), 0, settings.sample_size, 0, len(x_test))
    )
    while stack_size:
        stack_size -= 1
        entry = workspace.stack[stack_size]
        node, depth, state = root + entry[0], entry[1], np.uint64(entry[2])
        start, stop, test_start, test_stop = entry[3], entry[4], entry[5], entry[6]
        rows, column, threshold = workspace.rows[start:stop], LEAF, 0.0
        is_pure = _is_pure(data.y, rows)
        if not is_pure and depth < settings.max_depth and len(rows) >= settings.min_samples_split:
            column, threshold = _find_best_split(data, settings, rows, state, workspace)
        if column == LEAF:
            value_index = first_value + n_values
            if not data.n_classes:
                out.column[node], out.child_or_value_index[node] = LEAF, n_values
                out.values[value_index], out.outputs[value_index] = _compute_mean_target(data, rows), 0
                n_values += 1
            elif is_pure:
                out.column[node], out.child_or_value_index[node] = LEAF, data.y[rows[0]]
            else:
                value_count = write_class_probabilities(
                    rows, data.y, data.weights, workspace.class_weights, out, value_index
                )
                out.column[node], out.child_or_value_index[node] = -value_count, n_values
                n_values += value_count
            continue
        out.column[node], out.threshold[node], out.child_or_value_index[node] = column, threshold, n_nodes
        middle = start + _partition_rows(data.x, column, threshold, rows, workspace.partition_buffer)
        test_rows = workspace.test_rows[test_start:test_stop]
        test_middle = test_start + _partition_rows(
            x_test, column, threshold, test_rows, workspace.partition_buffer
        )
        left = (
            n_nodes,
            depth + 1,
            np.int64(mix_bits(state ^ _SPLITMIX_INCREMENT)),
            start,
            middle,
            test_start,
            test_middle,
        )
        right = n_nodes + 1, depth + 1, np.int64(mix_bits(~state)), middle, stop, test_middle, test_stop
        for child in (right, left):
            out.column[root + child[0]], out.child_or_value_index[root + child[0]] = LEAF, 0
            if child[5] < child[6] or not len(x_test):
                stack_size = push_node(workspace.stack, stack_size, child)
        n_nodes += 2
    out.node_starts[tree + 1], out.value_starts[tree + 1] = root + n_nodes, first_value + n_values


@kernel
def grow_random_trees(
    data: PaddedTrainingSet,
    settings: RandomSplitSettings,
    first_seed: int,
    x_test: Floats,
    workspace: RandomSplitWorkspace,
    out: Trees,
) -> None:
    """Fill `out` with trees of consecutive seeds. If `x_test` has rows, only the branches they reach are grown."""
    data, x_test, workspace, out = (
        to_unowned_views(data),
        to_unowned_views(x_test),
        to_unowned_views(workspace),
        to_unowned_views(out),
    )
    for tree in range(len(out.node_starts) - 1):
        _grow_tree(data, settings, first_seed + tree, x_test, workspace, out, tree)
