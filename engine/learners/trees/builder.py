"""Grows trees on one training set, and truncates them to a depth."""

from dataclasses import dataclass

import numpy as np

from engine.data.targets import count_kernel_classes
from engine.learners.base import TrainingSet
from engine.learners.trees.array_views import to_unowned_views
from engine.learners.trees.nodes import (
    MIXED_CLASSES,
    STACK_ENTRY_SIZE,
    BuilderWorkspace,
    NodeArrays,
    RankedTrainingSet,
    SplitSettings,
    grow_nodes,
)
from engine.learners.trees.params import CartParams, resolve_max_features
from engine.learners.trees.ranks import compute_training_ranks, count_ordered_columns
from engine.learners.trees.splitting import SplitWorkspace
from engine.learners.trees.traversal import LEAF, Trees, write_class_probabilities
from engine.runtime.arrays import Floats
from engine.runtime.compiled import kernel, to_contiguous


@kernel
def _truncate_tree(nodes: NodeArrays, max_depth: int, y: Floats, n_classes: int, out: Trees) -> None:
    """Copy `nodes` down to `max_depth` into `out`, breadth first. The pure leaves of a class share one value."""
    nodes, y, out = to_unowned_views(nodes), to_unowned_views(y), to_unowned_views(out)
    for class_index in range(n_classes):
        out.values[class_index], out.outputs[class_index] = 1.0, class_index
    source_nodes, totals = np.empty(len(out.column), np.uint32), np.zeros(n_classes)
    source_nodes[0] = 0
    out_node, n_nodes, n_values, depth, level_stop = 0, 1, n_classes, 0, 1
    while out_node < n_nodes:
        if out_node == level_stop:
            depth, level_stop = depth + 1, n_nodes
        node = source_nodes[out_node]
        if nodes.column[node] != LEAF and depth < max_depth:
            out.column[out_node], out.threshold[out_node] = nodes.column[node], nodes.threshold[node]
            out.child_or_value_index[out_node] = n_nodes
            source_nodes[n_nodes], source_nodes[n_nodes + 1] = (
                nodes.left_child[node],
                nodes.left_child[node] + 1,
            )
            n_nodes += 2
        elif n_classes and nodes.value[node] != MIXED_CLASSES:
            out.column[out_node], out.child_or_value_index[out_node] = LEAF, nodes.value[node]
        else:
            rows, value_count = nodes.rows[nodes.row_offset[node] :][: nodes.n_rows[node]], 1
            out.values[n_values], out.outputs[n_values] = nodes.value[node], 0
            if n_classes:
                value_count = write_class_probabilities(rows, y, nodes.weights, totals, out, n_values)
            out.column[out_node], out.child_or_value_index[out_node] = -value_count, n_values
            n_values += value_count
        out_node += 1
    out.node_starts[1], out.value_starts[1] = n_nodes, n_values


@dataclass(frozen=True, eq=False)
class GrownTree:
    """A tree that retains the rows of every node, so that it can be truncated to any depth."""

    nodes: NodeArrays
    n_nodes: int
    depth: int
    data: RankedTrainingSet

    def truncate(self, max_depth: int) -> Trees:
        n_nodes, n_classes = min(self.n_nodes, 2 ** min(max_depth + 1, 40)), self.data.n_classes
        n_values = n_classes + min((n_nodes // 2 + 1) * (n_classes or 1), len(self.nodes.rows))
        tree = Trees.allocate_arrays(1, n_nodes, n_values, self.data.n_ordered)
        _truncate_tree(self.nodes, max_depth, self.data.y, n_classes, tree)
        return tree.take_prefix(1)

    def compute_node_values(self, node: int) -> Floats:
        """Return the weighted mean target of the rows of `node`, or their class probabilities."""
        nodes, n_classes = self.nodes, self.data.n_classes
        if not n_classes:
            return nodes.value[node : node + 1]
        rows = nodes.rows[nodes.row_offset[node] :][: nodes.n_rows[node]]
        totals = np.bincount(self.data.y[rows].astype(np.intp), nodes.weights[rows], n_classes)
        return np.asarray(totals / totals.sum())


class TreeBuilder:
    """Grows trees on one training set. It is thread-safe."""

    def __init__(self, train: TrainingSet) -> None:
        x, ranks = to_contiguous(train.x), compute_training_ranks(train)
        n_ordered = count_ordered_columns(train)
        max_ranks = ranks.max(axis=1).astype(np.int64)
        feature_counts = np.where(np.arange(len(ranks)) < n_ordered, 1, max_ranks + 1)
        feature_offsets = np.concatenate([[0], feature_counts.cumsum()])
        feature_columns = np.repeat(np.arange(len(ranks)), feature_counts)
        y, n_classes = train.y.astype(np.float64), count_kernel_classes(train.target)
        self.data = RankedTrainingSet(x, ranks, y, n_classes, n_ordered, feature_offsets, feature_columns)
        self._max_rank = int(max_ranks.max())
        self._x_test = x[:0] if train.x_test is None else to_contiguous(train.x_test)

    def get_split_settings(self, params: CartParams, shuffles_features: bool) -> SplitSettings:
        n_features, is_classification = len(self.data.feature_columns), self.data.n_classes > 0
        max_features = resolve_max_features(params.max_features, n_features, is_classification)
        uses_entropy = is_classification and params.criterion == "entropy"
        return SplitSettings(
            params.min_samples_leaf,
            params.effective_min_samples_split,
            max_features,
            uses_entropy,
            shuffles_features or max_features < n_features,
        )

    def grow_tree(self, settings: SplitSettings, max_depth: int, seed: int, weights: Floats) -> GrownTree:
        """Return a tree grown on the rows whose `weights` are positive."""
        data, rows = self.data, (weights > 0).nonzero()[0].astype(np.uint32)
        n_rows, n_features, n_classes = len(rows), len(data.feature_columns), data.n_classes
        node_capacity = 2 * min(n_rows // settings.min_samples_leaf + 1, 2 ** min(max_depth, 40))
        nodes = NodeArrays(
            column=np.empty(node_capacity, np.int32),
            threshold=np.empty(node_capacity),
            margin=np.empty(node_capacity),
            left_child=np.empty(node_capacity, np.uint32),
            row_offset=np.empty(node_capacity, np.uint32),
            n_rows=np.empty(node_capacity, np.uint32),
            value=np.empty(node_capacity),
            rows=rows,
            weights=weights,
        )
        workspace = BuilderWorkspace(
            stack=np.empty((min(max_depth, n_rows) + 2, STACK_ENTRY_SIZE), np.int64),
            partition_buffer=np.empty(n_rows, np.uint32),
            test_rows=np.arange(len(self._x_test), dtype=np.uint32),
            feature_order=np.arange(n_features),
            swaps=np.empty(n_features, np.int64),
            last_sampling_node=np.full(n_features, -1),
            last_evaluation_round=np.full(len(data.ranks), -1),
            node_class_indices=np.empty(n_classes, np.uint32),
            class_weights=np.empty(n_classes),
        )
        split_workspace = SplitWorkspace.allocate_buffers(n_rows, self._max_rank, n_classes)
        n_nodes, depth = grow_nodes(
            data, settings, max_depth, seed, self._x_test, nodes, split_workspace, workspace
        )
        return GrownTree(nodes, n_nodes, depth, data)
