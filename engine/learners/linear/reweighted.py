"""Least squares for many targets with different weights, as in a permutation test on weighted rows."""

import numpy as np

from engine.resampling.splits import Splits
from engine.runtime.arrays import Floats
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows


def compute_training_products(z: list[Floats], splits: Splits, targets: Floats, weights: Floats) -> Floats:
    """Return the (splits x targets, basis, basis) weighted cross products over each training set.

    `z` holds each block's basis columns. Each centred target in turn replaces the last of them.
    """
    column_count = z[0].shape[1]
    first, second = np.triu_indices(column_count - 1)
    products = np.zeros((len(z), len(targets), column_count, column_count))
    for block, (block_z, out) in enumerate(zip(z, products, strict=True)):
        rows = splits.partition.get_block_rows(block)
        y, w = targets.take(rows, axis=1), weights.take(rows, axis=1)
        chunks = split_rows(len(rows), len(first), element_count=BATCH_ELEMENT_COUNT)
        pairs = sum(w[:, chunk] @ (block_z[chunk, first] * block_z[chunk, second]) for chunk in chunks)
        out[:, first, second] = out[:, second, first] = pairs
        w *= y
        out[:, -1, :-1] = out[:, :-1, -1] = w @ block_z[:, :-1]
        out[:, -1, -1] = np.einsum("tr,tr->t", w, y)
    return np.asarray(
        splits.sum_over_training(products.reshape(len(z), -1)).reshape(-1, column_count, column_count)
    )
