"""The kernel that grows one tree, depth first.

A node's split depends only on its rows and its path from the root. So a tree truncated to a depth equals the tree
grown to that depth, and skipping one branch changes no other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from engine.learners.trees.array_views import to_unowned_views
from engine.learners.trees.splitting import (
    NO_BUCKET,
    NodeSummary,
    SplitWorkspace,
    assign_buckets,
    scan_class_impurity,
    scan_squared_error,
)
from engine.learners.trees.traversal import LEAF, compute_midpoint, is_in_right_child
from engine.resampling.draws import mix_bits
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import inlined_kernel, kernel

_TIE_TOLERANCE = 1e-12
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROW_MASK = 2**32 - 1
STACK_ENTRY_SIZE = 7
MIXED_CLASSES = -1.0


class RankedTrainingSet(NamedTuple):
    """A training set. A feature is what `max_features` counts: a numeric column, or one level of a category."""

    x: Floats
    ranks: Array
    y: Floats
    n_classes: int
    n_ordered: int
    """Columns from this index on contain category codes."""
    feature_offsets: Ints
    """The index of each column's first feature, followed by the feature count."""
    feature_columns: Ints


class SplitSettings(NamedTuple):
    """The settings that two trees must share for one to be a truncation of the other."""

    min_samples_leaf: int
    min_samples_split: int
    max_features: int
    uses_entropy: bool
    shuffles_features: bool
    """Whether features are visited in random order, which breaks ties randomly even if all are candidates."""


class NodeArrays(NamedTuple):
    """A grown tree. A right child's index is its left sibling's plus one."""

    column: Array
    threshold: Floats
    margin: Floats
    """The distance between the training values on either side of the threshold."""
    left_child: Array
    row_offset: Array
    """The offset of the node's rows in `rows`."""
    n_rows: Array
    value: Floats
    """The mean target for regression. For classification, the class of a pure node, or else `MIXED_CLASSES`."""
    rows: Array
    """The training rows, partitioned during growth so that each node's rows are contiguous."""
    weights: Floats
    """One per row of the training set, and zero for rows outside the tree's sample."""


class BuilderWorkspace(NamedTuple):
    """The buffers for growing one tree, other than those of `SplitWorkspace`."""

    stack: Ints
    partition_buffer: Array
    test_rows: Array
    feature_order: Ints
    """A permutation of the features, reset to the identity after each node."""
    swaps: Ints
    last_sampling_node: Ints
    """For each feature, the last node that sampled it."""
    last_evaluation_round: Ints
    """For each column, the last sampling round that evaluated it."""
    node_class_indices: Array
    class_weights: Floats


@inlined_kernel
def _summarize_node(
    data: RankedTrainingSet,
    rows: Array,
    weights: Floats,
    split_workspace: SplitWorkspace,
    workspace: BuilderWorkspace,
    uses_entropy: bool,
) -> tuple[float, float, int, float]:
    """Return the weight, impurity, class count and value of `rows`, and load them into `split_workspace`."""
    y, class_weights, total_weight, n_present = data.y, workspace.class_weights, 0.0, 0
    if data.n_classes:
        for class_index in range(len(class_weights)):
            class_weights[class_index] = 0.0
        for index in range(len(rows)):
            split_workspace.weights[index] = weights[rows[index]]
            split_workspace.classes[index] = y[rows[index]]
            class_weights[split_workspace.classes[index]] += split_workspace.weights[index]
        for class_index in range(len(class_weights)):
            total_weight += class_weights[class_index]
        impurity = 0.0
        for class_index in range(len(class_weights)):
            if class_weights[class_index] > 0:
                probability = class_weights[class_index] / total_weight
                impurity -= (
                    total_weight * probability * (math.log(probability) if uses_entropy else probability - 1)
                )
                workspace.node_class_indices[class_index], split_workspace.class_probabilities[n_present] = (
                    n_present,
                    probability,
                )
                n_present += 1
        if n_present == 1:
            return total_weight, 0.0, 1, y[rows[0]]
        for index in range(len(rows)):
            split_workspace.classes[index] = workspace.node_class_indices[split_workspace.classes[index]]
            split_workspace.residuals[index] = split_workspace.weights[index] * (
                split_workspace.classes[index] - split_workspace.class_probabilities[1]
            )
        return (
            total_weight,
            impurity / 2 if n_present == 2 and not uses_entropy else impurity,
            n_present,
            MIXED_CLASSES,
        )
    # Relative to one of the node's targets, a pure node's impurity is exactly 0 and a large mean loses no precision.
    origin, mean = y[rows[0]], 0.0
    for index in range(len(rows)):
        split_workspace.weights[index] = weights[rows[index]]
        split_workspace.residuals[index] = y[rows[index]] - origin
        total_weight += split_workspace.weights[index]
        mean += split_workspace.weights[index] * split_workspace.residuals[index]
    mean /= total_weight
    impurity = 0.0
    for index in range(len(rows)):
        residual = split_workspace.residuals[index] - mean
        split_workspace.residuals[index] = split_workspace.weights[index] * residual
        impurity += split_workspace.residuals[index] * residual
    return total_weight, impurity, 0, origin + mean


@inlined_kernel
def _sample_features(
    workspace: BuilderWorkspace, first: int, stop: int, n_features: int, state: np.uint64
) -> np.uint64:
    """Run steps `first` to `stop` of a Fisher-Yates shuffle, recording the swaps, and return the new `state`."""
    feature_order = workspace.feature_order
    for index in range(first, stop):
        state += _SPLITMIX_INCREMENT
        swap_index = index + ((np.int64(mix_bits(state) >> np.uint64(33)) * (n_features - index)) >> 31)
        feature_order[index], feature_order[swap_index] = feature_order[swap_index], feature_order[index]
        workspace.swaps[index] = swap_index
    return state


@inlined_kernel
def _find_best_split(
    data: RankedTrainingSet,
    settings: SplitSettings,
    rows: Array,
    node: NodeSummary,
    split_workspace: SplitWorkspace,
    workspace: BuilderWorkspace,
    state: np.uint64,
) -> tuple[int, int]:
    """Return the best column for `rows`, and the highest rank that goes left or the level that goes right.

    As in scikit-learn, sampling continues beyond `max_features` until some feature varies in the node.
    """
    node_index, impurity, n_classes = node.node_index, node.impurity, node.n_classes
    uses_all_features = settings.max_features == len(data.feature_columns)
    candidate_count = len(data.ranks) if uses_all_features else len(data.feature_columns)
    best_column, best_rank, min_gain = LEAF, 0, -1.0
    first, sampled_count, has_variation = 0, min(settings.max_features, candidate_count), False
    while True:
        if settings.shuffles_features:
            state = _sample_features(workspace, first, sampled_count, candidate_count, state)
        for index in range(first, sampled_count):
            workspace.last_sampling_node[workspace.feature_order[index]] = node_index
        sampling_round = node_index * candidate_count + first
        for index in range(first, sampled_count):
            column = (
                workspace.feature_order[index]
                if uses_all_features
                else data.feature_columns[workspace.feature_order[index]]
            )
            if workspace.last_evaluation_round[column] == sampling_round:
                continue
            workspace.last_evaluation_round[column] = sampling_round
            bucket_count = assign_buckets(data.ranks[column], rows, split_workspace)
            if bucket_count == 1:
                continue
            is_categorical = column >= data.n_ordered
            has_variation |= not is_categorical
            if is_categorical:
                for bucket in range(bucket_count):
                    split_workspace.is_allowed[bucket] = uses_all_features
                if not uses_all_features:
                    last_sampling_node = workspace.last_sampling_node[data.feature_offsets[column] :]
                    for row in range(len(rows)):
                        is_sampled = last_sampling_node[split_workspace.ranks[row]] == node_index
                        split_workspace.is_allowed[split_workspace.buckets[row]] = is_sampled
                        has_variation |= is_sampled
            if n_classes > 2 or settings.uses_entropy:
                bucket, min_gain = scan_class_impurity(
                    split_workspace,
                    node,
                    bucket_count,
                    is_categorical,
                    min_gain,
                    n_classes,
                    settings.uses_entropy,
                )
            else:
                bucket, min_gain = scan_squared_error(
                    split_workspace, node, bucket_count, is_categorical, min_gain
                )
            if bucket != NO_BUCKET:
                best_column, best_rank = column, 0
                for row in range(len(rows)):
                    best_rank = max(
                        best_rank, split_workspace.ranks[row] * (split_workspace.buckets[row] <= bucket)
                    )
                if min_gain >= impurity:
                    break
        if has_variation or sampled_count == candidate_count:
            break
        first, sampled_count = sampled_count, sampled_count + 1
    if settings.shuffles_features:
        for index in range(sampled_count):
            workspace.feature_order[workspace.swaps[index]], workspace.feature_order[index] = (
                workspace.swaps[index],
                index,
            )
    return best_column, best_rank


@inlined_kernel
def _partition_rows(
    data: RankedTrainingSet, column: int, rank: int, rows: Array, buffer: Array
) -> tuple[int, float, float]:
    """Move the `rows` that go left to the front. Return their count, the threshold and its margin."""
    ranks, is_categorical = data.ranks[column], column >= data.n_ordered
    n_left = n_right = np.uint64(0)
    # A rank and its row are packed into one integer, so that one max or min finds the row nearest the threshold.
    max_left_key, min_right_key = 0, 2**63 - 1
    for index in range(len(rows)):
        row = rows[index]
        is_right = (ranks[row] == rank) if is_categorical else (ranks[row] > rank)
        key, mask = (np.int64(ranks[row]) << 32) | row, -np.int64(is_right)
        max_left_key, min_right_key = (
            max(max_left_key, key & ~mask),
            min(min_right_key, key | (~mask & (2**63 - 1))),
        )
        rows[n_left] = buffer[n_right] = row
        n_left += np.uint64(not is_right)
        n_right += np.uint64(is_right)
    for index in range(np.int64(n_right)):
        rows[n_left + np.uint64(index)] = buffer[index]
    if is_categorical:
        return int(np.int64(n_left)), float(rank), 0.0
    low, high = data.x[max_left_key & _ROW_MASK, column], data.x[min_right_key & _ROW_MASK, column]
    return int(np.int64(n_left)), compute_midpoint(low, high), high - low


@inlined_kernel
def push_node(stack: Ints, stack_size: int, entry: tuple[Any, ...]) -> int:
    """Push a pending node onto `stack`, and return the new stack size.

    `entry` is the node's index, depth and random state, then the start and stop of its training and test rows.
    """
    for index in range(STACK_ENTRY_SIZE):
        stack[stack_size, index] = entry[index]
    return stack_size + 1


@kernel
def grow_nodes(
    data: RankedTrainingSet,
    settings: SplitSettings,
    max_depth: int,
    seed: int,
    x_test: Floats,
    nodes: NodeArrays,
    split_workspace: SplitWorkspace,
    workspace: BuilderWorkspace,
) -> tuple[int, int]:
    """Grow a tree on `nodes.rows`, and return its node count and depth.

    If `x_test` is not empty, only the branches that its rows reach are grown.
    """
    data, nodes, split_workspace, workspace = (
        to_unowned_views(data),
        to_unowned_views(nodes),
        to_unowned_views(split_workspace),
        to_unowned_views(workspace),
    )
    x_test, test_rows = to_unowned_views(x_test), workspace.test_rows
    rows, weights = nodes.rows, nodes.weights
    push_node(workspace.stack, 0, (0, 0, seed, 0, len(rows), 0, len(test_rows)))
    stack_size, n_nodes, tree_depth = 1, 1, 0
    while stack_size:
        stack_size -= 1
        entry = workspace.stack[stack_size]
        node_index, depth, state = entry[0], entry[1], np.uint64(entry[2])
        start, stop, test_start, test_stop = entry[3], entry[4], entry[5], entry[6]
        node_rows, tree_depth = rows[start:stop], max(tree_depth, depth)
        nodes.column[node_index], nodes.row_offset[node_index], nodes.n_rows[node_index] = (
            LEAF,
            start,
            len(node_rows),
        )
        weight, impurity, n_classes, nodes.value[node_index] = _summarize_node(
            data, node_rows, weights, split_workspace, workspace, settings.uses_entropy
        )
        is_reached = test_start < test_stop or not len(test_rows)
        if not (
            is_reached and depth < max_depth and len(node_rows) >= settings.min_samples_split and impurity > 0
        ):
            continue
        node = NodeSummary(
            node_index,
            len(node_rows),
            weight,
            impurity,
            n_classes,
            _TIE_TOLERANCE * impurity,
            settings.min_samples_leaf,
        )
        column, rank = _find_best_split(data, settings, node_rows, node, split_workspace, workspace, state)
        if column == LEAF:
            continue
        n_left, threshold, nodes.margin[node_index] = _partition_rows(
            data, column, rank, node_rows, workspace.partition_buffer
        )
        nodes.column[node_index], nodes.threshold[node_index], nodes.left_child[node_index] = (
            column,
            threshold,
            n_nodes,
        )
        node_test_rows, left_test_count = test_rows[test_start:test_stop], 0
        for index in range(len(node_test_rows)):
            row = node_test_rows[index]
            node_test_rows[index], node_test_rows[left_test_count] = node_test_rows[left_test_count], row
            left_test_count += not is_in_right_child(x_test[row, column], threshold, column, data.n_ordered)
        middle, test_middle = start + n_left, test_start + left_test_count
        left_state, right_state = (
            int(np.int64(mix_bits(state ^ _SPLITMIX_INCREMENT))),
            int(np.int64(mix_bits(~state))),
        )
        push_node(
            workspace.stack,
            stack_size,
            (n_nodes + 1, depth + 1, right_state, middle, stop, test_middle, test_stop),
        )
        push_node(
            workspace.stack,
            stack_size + 1,
            (n_nodes, depth + 1, left_state, start, middle, test_start, test_middle),
        )
        stack_size, n_nodes = stack_size + 2, n_nodes + 2
    return n_nodes, tree_depth
