"""Trees as ONNX's TreeEnsemble, which compares and adds in double precision."""

import numpy as np
from onnx import numpy_helper

from engine.fitting.export.graph import ML, Tensor
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import split_rows

_BRANCH_LEQ, _BRANCH_EQ = 0, 4
_BYTES_PER_NODE = 24
_MAX_VALUES_PER_ROW = 512
"""The maximum number of values for each row in one intermediate tensor."""
_UNUSED_LEAF_COUNT = 2
"""onnxruntime 1.21 to 1.23 mistakes a root for a leaf if its two children have equal ids (its issue 24679). With
this offset, a tree's leaf ids exceed the id of a split that is its root's child."""


def sum_trees(x: Tensor, trees: Trees, n_outputs: int) -> Tensor:
    """Return the (rows, outputs) sum of `trees` for `x`.

    An ONNX leaf adds to one output. So each tree is copied once for each value of its largest leaf, and each copy
    holds one value of every leaf.
    """
    sizes, first_nodes = np.diff(trees.node_starts), trees.node_starts[:-1]
    if not len(sizes):
        return x.select_columns([0] * n_outputs) * 0.0
    n_copies = np.maximum.reduceat(-trees.column, first_nodes)
    x.graph.reserve_bytes(_BYTES_PER_NODE * int(sizes @ n_copies))
    tree_of_copy = np.repeat(np.arange(len(sizes)), n_copies)
    copy, index_in_tree = (
        np.repeat(np.arange(len(tree_of_copy)), sizes[tree_of_copy]),
        _concatenate_ranges(sizes[tree_of_copy]),
    )
    nodes = first_nodes[tree_of_copy[copy]] + index_in_tree
    column, link = trees.column[nodes], trees.child_or_value_index[nodes].astype(np.int64)
    is_leaf = column < 0

    value_index = _concatenate_ranges(n_copies)[copy[is_leaf]]
    has_value = value_index < -column[is_leaf]
    entries = trees.value_starts[tree_of_copy[copy[is_leaf]]] + link[is_leaf] + value_index * has_value

    # ONNX indexes splits and leaves separately. A tree of one leaf becomes a split with two copies of that leaf.
    is_split = ~is_leaf | (index_in_tree == 0)
    leaf_counts = is_leaf * (1 + is_split)
    split_ids, leaf_ids = np.cumsum(is_split) - 1, np.cumsum(leaf_counts) - leaf_counts + _UNUSED_LEAF_COUNT
    written = np.repeat(np.arange(len(entries)), leaf_counts[is_leaf])
    entries, has_value = entries[written], has_value[written]
    splits = np.flatnonzero(is_split)
    is_real, is_level = ~is_leaf[splits], column[splits] >= trees.n_ordered
    left = np.where(is_real, splits - index_in_tree[splits] + link[splits], splits)
    if_true, if_false = left + (is_real & is_level), left + (is_real & ~is_level)
    ids = np.where(is_leaf, leaf_ids, split_ids)
    return x.apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_outputs,
        tree_roots=split_ids[index_in_tree == 0],
        nodes_featureids=np.maximum(column[splits], 0),
        nodes_splits=numpy_helper.from_array(trees.threshold[nodes[splits]]),
        nodes_modes=numpy_helper.from_array(np.where(is_level, _BRANCH_EQ, _BRANCH_LEQ).astype(np.uint8)),
        nodes_truenodeids=ids[if_true],
        nodes_trueleafs=is_leaf[if_true].astype(np.int8),
        nodes_falsenodeids=ids[if_false] + ~is_real,
        nodes_falseleafs=is_leaf[if_false].astype(np.int8),
        leaf_targetids=np.pad(trees.outputs[entries], (_UNUSED_LEAF_COUNT, 0)),
        leaf_weights=numpy_helper.from_array(
            np.pad(trees.values[entries] * has_value, (_UNUSED_LEAF_COUNT, 0))
        ),
    )


def sum_complete_trees(bins: Tensor, columns: Ints, cuts: Ints, values: Floats, symmetric: bool) -> Tensor:
    """Return the (rows, scores) sum of complete trees, in the layout that `stochastic_boosting` stores.

    Every leaf adds to every score. So with several scores the trees output leaf indices, which index `values`.
    """
    n_trees, n_leaves, n_scores = values.shape
    if n_scores == 1:
        return sum_trees(bins, _to_trees(columns, cuts, values[..., 0], np.zeros(n_trees, int), symmetric), 1)
    total = None
    for chunk in split_rows(n_trees, n_scores, min_row_count=1, element_count=_MAX_VALUES_PER_ROW):
        count = len(values[chunk])
        leaf_indices = np.arange(count * n_leaves).reshape(count, n_leaves)
        leaves = sum_trees(
            bins, _to_trees(columns[chunk], cuts[chunk], leaf_indices, np.arange(count), symmetric), count
        )
        looked_up = leaves.to_int64().look_up(values[chunk].reshape(-1, n_scores))
        part = looked_up.to_float64().sum().reshape(n_scores)
        total = part if total is None else total + part
    assert total is not None
    return total


def _to_trees(columns: Ints, cuts: Ints, values: Floats, outputs: Ints, symmetric: bool) -> Trees:
    """Return complete trees reordered so that siblings are adjacent. Each adds to its element of `outputs`."""
    n_trees, n_leaves = values.shape
    positions, stored = np.zeros(1, int), []
    while len(positions) < n_leaves:
        stored.append(len(positions) - 1 + positions * (not symmetric))
        positions = np.column_stack([positions, positions + len(positions)]).ravel()
    nodes, at_leaves = np.concatenate(stored), np.zeros((n_trees, n_leaves), int)
    return Trees(
        node_starts=np.arange(n_trees + 1) * (2 * n_leaves - 1),
        value_starts=np.arange(n_trees + 1) * n_leaves,
        column=np.hstack([columns[:, nodes].astype(int), at_leaves - 1]).ravel(),
        threshold=np.hstack([cuts[:, nodes], at_leaves]).astype(float).ravel(),
        child_or_value_index=np.tile(
            np.append(2 * np.arange(n_leaves - 1) + 1, np.arange(n_leaves)), n_trees
        ),
        values=values[:, positions].astype(float).ravel(),
        outputs=outputs.repeat(n_leaves),
        n_ordered=int(columns.max()) + 1,
    )


def _concatenate_ranges(lengths: Ints) -> Ints:
    """Return the concatenation of `arange(length)` for each of `lengths`."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))
