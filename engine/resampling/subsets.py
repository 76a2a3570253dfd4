"""Nested subsets of each split's training set, built from the blocks of one partition."""

from collections.abc import Sequence

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.sampling_units import SamplingUnits
from engine.resampling.splits import ExplicitSplits, Partition, Splits
from engine.runtime.arrays import Ints


def _interleave_strata(strata: Ints | None, count: int, rng: np.random.RandomState) -> Ints:
    """Return a random order of `count` units that starts with one of each stratum and keeps their proportions."""
    order = rng.permutation(count)
    if strata is None:
        return order
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.bincount(strata)
    rank = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order[np.argsort(rank / np.repeat(sizes, sizes), kind="stable")]


def _order_units_cyclically(
    data: TaskData,
    units: SamplingUnits,
    outer: Splits,
    block_by_unit: Ints,
    is_random: bool,
    rng: np.random.RandomState,
) -> tuple[Ints, Ints]:
    """Return the units in cyclic order, and the position at which each split starts to take training units."""
    if data.times is not None:  # The latest times first, as a forecaster with less history would have.
        return np.arange(units.count)[::-1], np.zeros(len(outer), dtype=np.intp)
    strata = units.get_strata(data)
    if is_random and len(outer) == outer.partition.n_blocks <= units.count // 2:
        # Each split starts at the next fold. Small subsets then share no row, and the folds need few cuts.
        folds = [np.flatnonzero(block_by_unit == fold) for fold in range(len(outer))]
        cycle = [
            fold_units[
                _interleave_strata(None if strata is None else strata[fold_units], len(fold_units), rng)
            ]
            for fold_units in folds
        ]
        return np.concatenate(cycle), np.cumsum([len(fold_units) for fold_units in folds]) % units.count
    return _interleave_strata(strata, units.count, rng), np.arange(len(outer)) * units.count // len(outer)


def build_subset_splits(
    data: TaskData, outer: Splits, sizes: Sequence[int], is_random: bool, rng: np.random.RandomState
) -> ExplicitSplits:
    """Return, for each of `sizes` and then each split of `outer`, that many training rows and all the test rows.

    A subset has whole groups or times, at least two and as near the size as they allow, and it contains every
    smaller subset. `is_random` is whether the outer folds are random samples of the rows.
    """
    units = SamplingUnits.for_splitting(data, outer.partition.rows)
    if data.times is not None:  # Predefined folds, or folds of groups, may divide a time.
        units = SamplingUnits.from_times(data, units.rows)
        keys = units.unit_indices.astype(np.int64) * outer.partition.n_blocks + outer.partition.block_indices
        units = SamplingUnits.from_labels(
            np.unique(keys, return_inverse=True)[1], units.rows, units.unit_name
        )
    block_by_unit = np.empty(units.count, dtype=np.intp)
    block_by_unit[units.unit_indices] = outer.partition.block_indices
    cycle, starts = _order_units_cyclically(data, units, outer, block_by_unit, is_random, rng)
    blocks, n_rows = block_by_unit[cycle], np.bincount(units.unit_indices)[cycle]
    is_training = outer.get_training_counts() > 0
    lengths = np.empty((len(sizes), len(outer)), dtype=np.intp)
    for split, start in enumerate(starts.tolist()):
        training_row_counts = np.roll(n_rows * is_training[split][blocks], -start)
        positions = np.flatnonzero(training_row_counts)
        cumulative_counts = np.cumsum(training_row_counts[positions])
        nearest = np.searchsorted((cumulative_counts[:-1] + cumulative_counts[1:]) / 2, sizes, side="right")
        lengths[:, split] = positions[np.maximum(nearest, min(len(positions) - 1, 1))] + 1
    is_boundary = np.zeros(units.count, dtype=bool)
    is_boundary[starts] = is_boundary[(starts + lengths) % units.count] = True
    segments = np.unique(np.cumsum(is_boundary) * outer.partition.n_blocks + blocks, return_inverse=True)[1]
    position_by_segment = np.empty(int(segments.max()) + 1, dtype=np.intp)
    position_by_segment[segments] = np.arange(units.count)
    is_reached = (position_by_segment - starts[:, None]) % units.count < lengths[:, :, None]
    is_test = np.zeros(is_training.shape, dtype=bool)
    is_test[outer.get_test_blocks()] = True
    segment_by_unit = np.empty(units.count, dtype=np.intp)
    segment_by_unit[cycle] = segments
    return ExplicitSplits(
        Partition.from_block_indices(segment_by_unit[units.unit_indices], outer.partition.rows),
        (is_reached & is_training[:, blocks[position_by_segment]]).reshape(-1, len(position_by_segment)),
        np.tile(is_test[:, blocks[position_by_segment]], (len(sizes), 1)),
    )
