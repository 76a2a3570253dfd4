"""Rolling-origin splits, which test on later rows than they train on."""

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.sampling_units import SamplingUnits, renumber_labels
from engine.resampling.splits import ExplicitSplits, Partition
from engine.runtime.arrays import Ints

GROUP_FOLD_COUNT = 3
_MIN_RETAINED_FRACTION = 0.8


def build_window_splits(
    times: SamplingUnits, train_starts: Ints, train_ends: Ints, test_starts: Ints, horizon: int
) -> ExplicitSplits:
    """Return one split for each entry of the three arrays, which hold indices of distinct times."""
    block_starts = np.unique(np.concatenate([[0], train_starts, train_ends, test_starts]))
    train = (block_starts >= train_starts[:, None]) & (block_starts < train_ends[:, None])
    test = (block_starts >= test_starts[:, None]) & (block_starts < test_starts[:, None] + horizon)
    return ExplicitSplits(
        times.to_partition(np.searchsorted(block_starts, np.arange(times.count), "right") - 1), train, test
    )


def separate_groups(data: TaskData, by_time: ExplicitSplits, rng: np.random.RandomState) -> ExplicitSplits:
    """Return splits with the test rows of `by_time`, in which no group is in both the training and the test set.

    The groups that a split tests are dropped from its training rows. Where that would drop many rows, the groups are
    assigned to folds, and each window is tested once for each fold. Splits with an empty side are omitted.
    """
    assert data.groups is not None
    rows, periods = by_time.partition.rows, by_time.partition.block_indices
    groups = renumber_labels(data.groups[rows])
    n_groups = int(groups.max()) + 1
    is_tested = np.zeros((n_groups, len(by_time)), dtype=bool)
    retained_fractions = np.empty(len(by_time))
    for index in range(len(by_time)):
        is_tested[groups[by_time.test[index, periods]], index] = True
        retained_fractions[index] = 1 - is_tested[groups[by_time.train[index, periods]], index].mean()
    n_folds = 1 if retained_fractions.min() >= _MIN_RETAINED_FRACTION else GROUP_FOLD_COUNT
    fold_by_group = rng.permutation(n_groups) % n_folds
    # Groups of one fold that are tested in the same windows are equivalent, so they share blocks.
    signatures = np.column_stack([fold_by_group.astype(np.uint8), np.packbits(is_tested, axis=1)])
    signature_indices = np.unique(signatures.view(f"V{signatures.shape[1]}").ravel(), return_inverse=True)[1]
    keys = signature_indices[groups].astype(np.int64) * by_time.partition.n_blocks + periods
    _, first_indices, blocks = np.unique(keys, return_index=True, return_inverse=True)
    group, period = groups[first_indices], periods[first_indices]
    is_held_out = is_tested[group].T[:, None] & (fold_by_group[group] == np.arange(n_folds)[:, None])
    train = (by_time.train[:, None, period] & ~is_held_out).reshape(-1, len(first_indices))
    test = (by_time.test[:, None, period] & is_held_out).reshape(-1, len(first_indices))
    is_usable = train.any(axis=1) & test.any(axis=1)
    return ExplicitSplits(Partition.from_block_indices(blocks, rows), train[is_usable], test[is_usable])
