"""Sums over training sets, computed from sums over blocks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from engine.resampling.splits import LeaveOutSplits, Partition, Splits
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT
from engine.runtime.parallel import map_threads

_LARGE_BLOCK_ROW_COUNT = 16
_MIN_SPLITS_FOR_BLOCK_SUMS = 8
"""For fewer splits, summing their rows directly is faster than computing every block's sums."""


class BlockSums:
    """Sums over rows of `column_count` values.

    `compute_rows` returns the values of the given rows. `sum_rows`, if given, returns their sum faster.
    """

    def __init__(
        self,
        partition: Partition,
        column_count: int,
        compute_rows: Callable[[Ints], Floats],
        sum_rows: Callable[[Ints], Floats] | None = None,
    ) -> None:
        self._partition, self._column_count, self._compute_rows = partition, column_count, compute_rows
        self._sum_rows = sum_rows or (lambda rows: compute_rows(rows).sum(axis=0))
        self._chunk_size = max(BATCH_ELEMENT_COUNT // 4 // max(column_count, 1), 64)
        self._cached_sums: Floats | None = None
        if partition.n_blocks * column_count <= MAX_RETAINED_ELEMENT_COUNT:
            self._cached_sums = self._compute_block_sums(np.arange(partition.n_blocks))

    def _compute_block_sums(self, blocks: Ints) -> Floats:
        partition = self._partition
        sizes = partition.sizes[blocks]
        if sizes.mean() >= _LARGE_BLOCK_ROW_COUNT:
            block_rows = [partition.get_block_rows(block) for block in blocks]
            is_large = sizes.sum() * self._column_count > 10 * BATCH_ELEMENT_COUNT // 4
            return np.array(
                map_threads(self._sum_rows, block_rows)
                if is_large
                else [self._sum_rows(rows) for rows in block_rows]
            )
        sums = np.empty((len(blocks), self._column_count))
        for start in range(0, len(blocks), self._chunk_size):
            chunk = slice(start, start + self._chunk_size)
            row_values = self._compute_rows(partition.gather_block_rows(blocks[chunk]))
            block_starts = np.cumsum(sizes[chunk]) - sizes[chunk]
            sums[chunk] = (
                row_values if partition.is_single_rows else np.add.reduceat(row_values, block_starts)
            )
        return sums

    def get_block_sums(self, blocks: Ints | slice) -> Floats:
        if self._cached_sums is not None:
            return self._cached_sums[blocks]
        return self._compute_block_sums(
            np.arange(self._partition.n_blocks)[blocks] if isinstance(blocks, slice) else blocks
        )

    @cached_property
    def grand_total(self) -> Floats:
        return (
            self._sum_rows(self._partition.rows)
            if self._cached_sums is None
            else self._cached_sums.sum(axis=0)
        )

    def compute_training_sums(self, splits: Splits) -> Floats:
        """Return the (splits, columns) training sums. If `uses_subtraction(splits)`, they have the total's rounding."""
        if isinstance(splits, LeaveOutSplits) and uses_subtraction(splits):
            sums = self.grand_total - self.get_block_sums(splits.held_out_blocks[:, 0])
            for blocks in splits.held_out_blocks.T[1:]:
                sums -= self.get_block_sums(blocks)
            return sums
        has_small_blocks = len(self._partition.rows) < _LARGE_BLOCK_ROW_COUNT * self._partition.n_blocks
        if self._cached_sums is None and has_small_blocks and len(splits) < _MIN_SPLITS_FOR_BLOCK_SUMS:
            return np.array([self._sum_rows(splits.get_training_rows(split)) for split in range(len(splits))])
        sums = np.zeros((len(splits), self._column_count))
        chunk_size = min(self._chunk_size, 2048)
        for start in range(0, self._partition.n_blocks, chunk_size):
            chunk = slice(start, start + chunk_size)
            sums += splits.get_training_counts(chunk).astype(np.float64) @ self.get_block_sums(chunk)
        return sums


def uses_subtraction(splits: Splits) -> bool:
    return isinstance(splits, LeaveOutSplits) and splits.uses_subtraction
