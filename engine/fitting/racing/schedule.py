"""The inner splits of a race, and their assignment to racing rounds. Neither depends on a score."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import combinations

import numpy as np

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.fitting.racing.candidate_groups import InnerSplit
from engine.fitting.search import Search
from engine.resampling.splits import BootstrapSplits, LeaveOutSplits, Partition, Splits
from engine.runtime.arrays import Ints
from engine.runtime.chunks import CACHE_ELEMENT_COUNT

MAX_CONCURRENT_SEARCHES = 10
_MIN_VALIDATION_ROWS = 500
_ROWS_PER_EVENT = 10


def sample_validation_rows(data: TaskData, rows: Ints) -> Ints:
    """Return an evenly spaced sample of `rows`, small enough to retain every step's predictions for it."""
    max_count = max(CACHE_ELEMENT_COUNT // 2 // data.n_outputs, _MIN_VALIDATION_ROWS)
    return rows if len(rows) <= max_count else rows[np.linspace(0, len(rows) - 1, max_count).astype(np.intp)]


def compute_effective_size(data: TaskData, rows: Ints) -> int:
    """Return the count of `rows`, capped at ten per group and at ten per row outside the majority class."""
    size = len(rows)
    if (strata := data.target.get_strata(data.y[rows])) is not None:
        size = min(size, _ROWS_PER_EVENT * (len(rows) - int(np.bincount(strata).max())))
    if data.groups is not None:
        size = min(size, _ROWS_PER_EVENT * len(np.unique(data.groups[rows])))
    return size


def uses_remaining_folds(search: Search) -> bool:
    """Return True if the inner folds of each outer training set are the other outer folds."""
    return search.inner is not None and search.inner.spec.method == "remaining_folds"


def generate_inner_splits(
    data: TaskData, search: Search, seed: int, outer: Splits
) -> Iterator[tuple[range, list[InnerSplit]]]:
    """Yield the indices of the `outer` splits whose searches run concurrently, with their inner splits."""
    if uses_remaining_folds(search):
        yield range(len(outer)), _pair_folds(data, outer.partition)
        return
    for start in range(0, len(outer), MAX_CONCURRENT_SEARCHES):
        indices = range(start, min(start + MAX_CONCURRENT_SEARCHES, len(outer)))
        yield (
            indices,
            [
                inner_split
                for index in indices
                for inner_split in split_training_rows(data, search, seed, outer.take_one(index), index)
            ],
        )


def _pair_folds(data: TaskData, partition: Partition) -> list[InnerSplit]:
    """Return a split for each pair of folds. The fit without i and j serves search i on j, and search j on i."""
    count = partition.n_blocks
    rows = [sample_validation_rows(data, partition.get_block_rows(block)) for block in range(count)]
    # Cyclically adjacent pairs come first, and among them those that share no fold.
    pairs = sorted(
        combinations(range(count), 2),
        key=lambda pair: (min(pair[1] - pair[0], count - pair[1] + pair[0]), pair[0] % 2),
    )
    return [
        InnerSplit(LeaveOutSplits(partition, np.array([[i, j]])), {i: rows[j], j: rows[i]}) for i, j in pairs
    ]


def split_training_rows(
    data: TaskData, search: Search, seed: int, outer: Splits | None, search_index: int
) -> list[InnerSplit]:
    """Return the inner splits of the training rows of `outer`, or of all rows. In time, the latest is first."""
    assert search.inner is not None
    rows = None if outer is None else outer.get_training_rows(0)
    # A bootstrap sample may be too small to split. Then nothing is scored, and the simplest candidate is selected.
    with suppress(InputError) if isinstance(outer, BootstrapSplits) else nullcontext():
        batches = search.inner.build_splits(data, seed, rows).batches
        splits = [batch.take_one(index) for batch in batches for index in range(len(batch))]
        return [
            InnerSplit(split, {search_index: sample_validation_rows(data, test_rows)})
            for split in reversed(splits)
            if len(test_rows := split.get_test_rows(0))
        ]
    return []


def schedule_rounds(inner_splits: Sequence[InnerSplit], prunes: bool) -> Iterator[list[InnerSplit]]:
    """Yield `inner_splits` in rounds that double each search's split count, or in one round unless `prunes`.

    The schedule ignores which searches have finished. That depends on their targets, which are test targets of
    the searches that share their fits.
    """
    pending, split_counts, quota = list(inner_splits), Counter[int](), 1 if prunes else len(inner_splits)
    while pending:
        racing_round: list[InnerSplit] = []
        # Splits that serve two searches below the quota precede those that serve one.
        for min_search_count in (2, 1):
            for split in pending:
                if sum(split_counts[search] < quota for search in split.validation_rows) >= min_search_count:
                    racing_round.append(split)
                    split_counts.update(split.validation_rows.keys())
            scheduled = set(racing_round)
            pending = [split for split in pending if split not in scheduled]
        if racing_round:
            yield racing_round
        quota *= 2


def estimate_training_sets(
    data: TaskData, search: Search, first: Splits | None, split_count: int
) -> tuple[int, int]:
    """Return the expected number of training sets, and their mean row count, of a race on `split_count` outer
    splits like `first` and then on all rows."""
    assert search.race is not None
    is_shared = uses_remaining_folds(search)
    typical = None if first is None else first.take_one(len(first) // 2)
    if first is not None and is_shared:
        inner_splits, batch_count = _pair_folds(data, first.partition), split_count // len(first)
    else:
        inner_splits, batch_count = split_training_rows(data, search, 0, typical, 0), split_count + 1
    size_per_row = compute_effective_size(data, np.arange(data.n_rows)) / data.n_rows
    executed: list[InnerSplit] = []
    row_counts, finished = Counter[int](), set[int]()
    for racing_round in schedule_rounds(inner_splits, search.race.prunes):
        for split in racing_round:
            executed += [split] if split.validation_rows.keys() - finished else []
            row_counts.update({index: len(rows) for index, rows in split.validation_rows.items()})
        finished = {
            index
            for index, count in row_counts.items()
            if count * size_per_row >= search.race.min_sample_size
        }
    inner_count = len(executed) * batch_count
    inner_rows = np.mean([split.training_row_count for split in executed[:20]] or [0])
    outer_rows = 0 if typical is None else InnerSplit(typical, {}).training_row_count
    total_count = inner_count + split_count + 1
    return total_count, int((inner_count * inner_rows + split_count * outer_rows + data.n_rows) / total_count)
