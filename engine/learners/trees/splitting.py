"""Finds the best split of one node's rows on one column.

There is no comparison sort. Each row is assigned to a bucket in the order of its rank, and one scan of the buckets
scores every threshold. A category's buckets are scored one against the rest.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from engine.runtime.arrays import Array, Floats
from engine.runtime.compiled import inlined_kernel, reordering_inlined_kernel

NO_BUCKET = -1
_MAX_PAIRWISE_ROW_COUNT = 16
_BUCKETS_PER_ROW = 2
_WORDS_PER_ROW = 2
_MIN_WEIGHT_FRACTION = 1e-14
"""A fraction of the node's weight. A child with less is indistinguishable from rounding error in the sums."""


class NodeSummary(NamedTuple):
    node_index: int
    n_rows: int
    weight: float
    impurity: float
    n_classes: int
    tie_tolerance: float
    """Gains that differ by less than this are tied, and the first one found is selected."""
    min_samples_leaf: int


class SplitWorkspace(NamedTuple):
    """The buffers for scanning one node's columns."""

    ranks: Array
    buckets: Array
    weights: Floats
    residuals: Floats
    """Each row's weighted deviation from the node's mean."""
    classes: Array
    counts: Array
    order: Array
    sums: Floats
    """Each bucket's weight and residual sum, interleaved. All zero between scans."""
    bitmap: Array
    prefix_bit_counts: Array
    is_allowed: Array
    """For each bucket of a category, whether its level was sampled."""
    class_probabilities: Floats
    left_class_weights: Floats

    @classmethod
    def allocate_buffers(cls, n_rows: int, max_rank: int, n_classes: int) -> Self:
        bucket_count, n_words = _BUCKETS_PER_ROW * n_rows + 2, max_rank // 64 + 2
        return cls(
            ranks=np.empty(n_rows, np.uint32),
            buckets=np.empty(n_rows, np.uint32),
            weights=np.empty(n_rows),
            residuals=np.empty(n_rows),
            classes=np.empty(n_rows, np.uint32),
            counts=np.empty(bucket_count, np.uint32),
            order=np.empty(n_rows, np.uint32),
            sums=np.zeros(2 * bucket_count),
            bitmap=np.empty(n_words, np.uint64),
            prefix_bit_counts=np.empty(n_words, np.uint32),
            is_allowed=np.empty(bucket_count, np.bool_),
            class_probabilities=np.empty(n_classes),
            left_class_weights=np.empty(n_classes),
        )


@inlined_kernel
def _count_bits(word: np.uint64) -> int:
    """Return the number of set bits in `word`. The compiler replaces this idiom with a popcount instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@inlined_kernel
def _compact_buckets(
    buckets: Array, n_rows: int, n_words: int, bitmap: Array, prefix_bit_counts: Array
) -> int:
    """Renumber `buckets` so that none is empty, by their rank in a bitmap, and return the bucket count."""
    for word in range(n_words):
        bitmap[word] = 0
    for row in range(n_rows):
        bitmap[buckets[row] >> 6] |= np.uint64(1) << np.uint64(buckets[row] & 63)
    bucket_count = 0
    for word in range(n_words):
        prefix_bit_counts[word] = bucket_count
        bucket_count += _count_bits(bitmap[word])
    for row in range(n_rows):
        bucket = buckets[row]
        lower_bits_mask = (np.uint64(1) << np.uint64(bucket & 63)) - np.uint64(1)
        buckets[row] = prefix_bit_counts[bucket >> 6] + _count_bits(bitmap[bucket >> 6] & lower_bits_mask)
    return bucket_count


@inlined_kernel
def assign_buckets(column: Array, rows: Array, workspace: SplitWorkspace) -> int:
    """Assign `rows` to buckets and return the bucket count. Any bucket but the first and last may be empty."""
    ranks, buckets, n_rows = workspace.ranks, workspace.buckets, len(rows)
    min_rank = max_rank = column[rows[0]]
    for row in range(n_rows):
        rank = column[rows[row]]
        ranks[row] = rank
        min_rank, max_rank = min(min_rank, rank), max(max_rank, rank)
    low = np.int64(min_rank)
    span = np.int64(max_rank) - low
    if span <= _BUCKETS_PER_ROW * n_rows:
        for row in range(n_rows):
            buckets[row] = ranks[row] - low
        return int(span + 1)
    if n_rows <= _MAX_PAIRWISE_ROW_COUNT:
        last_bucket = 0
        for row in range(n_rows):
            smaller_count = 0
            for other_row in range(n_rows):
                smaller_count += ranks[other_row] < ranks[row]
            buckets[row] = smaller_count
            last_bucket = max(last_bucket, smaller_count)
        return last_bucket + 1
    # If a bitmap of all ranks would be mostly empty, start from their high bits and add six bits per pass.
    shift = 0
    while span >> (shift + 6) > _WORDS_PER_ROW * n_rows:
        shift += 6
    for row in range(n_rows):
        buckets[row] = (ranks[row] - low) >> shift
    n_words = int(span >> (shift + 6)) + 1
    while True:
        n_words = _compact_buckets(buckets, n_rows, n_words, workspace.bitmap, workspace.prefix_bit_counts)
        if shift == 0:
            return n_words
        shift -= 6
        for row in range(n_rows):
            buckets[row] = (np.int64(buckets[row]) << 6) | (((ranks[row] - low) >> shift) & 63)


@inlined_kernel
def _count_bucket_rows(workspace: SplitWorkspace, n_rows: int, bucket_count: int) -> None:
    for bucket in range(bucket_count):
        workspace.counts[bucket] = 0
    for row in range(n_rows):
        workspace.counts[workspace.buckets[row]] += 1


@inlined_kernel
def scan_squared_error(
    workspace: SplitWorkspace, node: NodeSummary, bucket_count: int, is_categorical: bool, min_gain: float
) -> tuple[int, float]:
    """Return the bucket whose split most reduces the squared error, and the updated `min_gain`.

    The bucket is `NO_BUCKET` if no gain exceeds `min_gain`. This also serves binary classification: the Gini
    impurity is twice the squared error of a 0/1 target.
    """
    sums, counts = workspace.sums, workspace.counts
    for row in range(node.n_rows):
        sum_index = np.uint64(2) * workspace.buckets[row]
        sums[sum_index] += workspace.weights[row]
        sums[sum_index + np.uint64(1)] += workspace.residuals[row]
    first, stop = 0, bucket_count - 1
    if node.min_samples_leaf > 1:
        _count_bucket_rows(workspace, node.n_rows, bucket_count)
        if is_categorical:
            for bucket in range(bucket_count):
                workspace.is_allowed[bucket] &= (
                    node.min_samples_leaf <= counts[bucket] <= node.n_rows - node.min_samples_leaf
                )
        else:
            n_left, n_right = np.int64(counts[first]), np.int64(counts[stop])
            while n_left < node.min_samples_leaf:
                first += 1
                n_left += counts[first]
            while n_right < node.min_samples_leaf:
                stop -= 1
                n_right += counts[stop]
    best_bucket, weight, residual = NO_BUCKET, 0.0, 0.0
    for bucket in range(bucket_count):
        sum_index = np.uint64(2 * bucket)
        if is_categorical:
            weight, residual = 0.0, 0.0
        weight += sums[sum_index]
        residual += sums[sum_index + np.uint64(1)]
        sums[sum_index] = sums[sum_index + np.uint64(1)] = 0.0
        right_weight = node.weight - weight
        if residual * residual * node.weight > min_gain * weight * right_weight:
            is_allowed = workspace.is_allowed[bucket] if is_categorical else first <= bucket < stop
            if is_allowed and weight > 0 and right_weight > _MIN_WEIGHT_FRACTION * node.weight:
                best_bucket, min_gain = (
                    bucket,
                    residual * residual * node.weight / (weight * right_weight) + node.tie_tolerance,
                )
    return best_bucket, min_gain


@reordering_inlined_kernel
def _compute_classification_gain(
    left_class_weights: Floats,
    class_probabilities: Floats,
    weight: float,
    right_weight: float,
    uses_entropy: bool,
) -> float:
    gain = 0.0
    if uses_entropy:
        for class_index in range(len(left_class_weights)):
            right = (
                class_probabilities[class_index] * (weight + right_weight) - left_class_weights[class_index]
            )
            if left_class_weights[class_index] > 0:
                gain += left_class_weights[class_index] * math.log(
                    left_class_weights[class_index] / (class_probabilities[class_index] * weight)
                )
            if right > 0:
                gain += right * math.log(right / (class_probabilities[class_index] * right_weight))
        return gain
    for class_index in range(len(left_class_weights)):
        excess = left_class_weights[class_index] - class_probabilities[class_index] * weight
        gain += excess * excess
    return gain * (weight + right_weight) / (weight * right_weight)


@inlined_kernel
def scan_class_impurity(
    workspace: SplitWorkspace,
    node: NodeSummary,
    bucket_count: int,
    is_categorical: bool,
    min_gain: float,
    n_classes: int,
    uses_entropy: bool,
) -> tuple[int, float]:
    """Like `scan_squared_error`, for the Gini impurity or entropy of the node's classes."""
    buckets, starts, order = workspace.buckets, workspace.counts, workspace.order
    left_class_weights, class_probabilities = (
        workspace.left_class_weights[:n_classes],
        workspace.class_probabilities,
    )
    _count_bucket_rows(workspace, node.n_rows, bucket_count)
    start = 0
    for bucket in range(bucket_count):
        starts[bucket], start = start, start + starts[bucket]
    for row in range(node.n_rows):
        order[starts[buckets[row]]] = row
        starts[buckets[row]] += 1
    best_bucket, weight, n_left = NO_BUCKET, 0.0, 0
    for position in range(node.n_rows):
        if n_left == 0:
            weight = 0.0
            for class_index in range(n_classes):
                left_class_weights[class_index] = 0.0
        row = order[position]
        bucket = buckets[row]
        left_class_weights[workspace.classes[row]] += workspace.weights[row]
        weight += workspace.weights[row]
        n_left += 1
        if position + 1 < starts[bucket]:
            continue
        right_weight = node.weight - weight
        has_valid_children = (
            node.min_samples_leaf <= n_left <= node.n_rows - node.min_samples_leaf
            and right_weight > _MIN_WEIGHT_FRACTION * node.weight
        )
        if has_valid_children and (not is_categorical or workspace.is_allowed[bucket]):
            gain = _compute_classification_gain(
                left_class_weights, class_probabilities, weight, right_weight, uses_entropy
            )
            if gain > min_gain:
                best_bucket, min_gain = int(np.int64(bucket)), gain + node.tie_tolerance
        if is_categorical:
            n_left = 0
    return best_bucket, min_gain
