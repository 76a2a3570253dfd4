"""Compact splits: rows are partitioned into blocks, and a split trains and tests on whole blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from engine.runtime.arrays import Array, Bools, Ints
from engine.runtime.memo import Memo


@dataclass(frozen=True, eq=False)
class Partition:
    """An assignment of rows to blocks. All splits of the partition share the summary of each block."""

    rows: Ints
    """Ascending. Inside a bootstrap resample a row may occur several times, always in one block."""
    block_indices: Ints
    n_blocks: int
    memo: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def from_block_indices(cls, block_indices: Ints, rows: Ints | None = None) -> Self:
        return cls(
            np.arange(len(block_indices)) if rows is None else rows,
            block_indices,
            int(block_indices.max()) + 1,
        )

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.block_indices, minlength=self.n_blocks)

    @cached_property
    def starts(self) -> Ints:
        """The start of each block in `rows_by_block`, followed by the end of the last."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def rows_by_block(self) -> Ints:
        narrow = self.block_indices.astype(
            np.min_scalar_type(self.n_blocks)
        )  # Lets NumPy use its radix sort.
        return self.rows[np.argsort(narrow, kind="stable")]

    @cached_property
    def is_single_rows(self) -> bool:
        return len(self.rows) == self.n_blocks and bool((self.sizes == 1).all())

    def get_memo(self, owner: object) -> Memo:
        """Return a cache that lives only while both this partition and `owner` do."""
        return self.memo.get("by owner", WeakKeyDictionary[object, Memo]).setdefault(owner, Memo())

    def get_block_rows(self, block: int) -> Ints:
        return self.rows_by_block[self.starts[block] : self.starts[block + 1]]

    def gather_block_rows(self, blocks: Ints) -> Ints:
        """Return the rows of `blocks`, concatenated in that order."""
        if self.is_single_rows:
            return self.rows_by_block[blocks]
        if len(blocks) == 1:
            return self.get_block_rows(int(blocks[0]))
        sizes = self.sizes[blocks]
        offsets = np.repeat(self.starts[blocks] - (np.cumsum(sizes) - sizes), sizes)
        return np.asarray(self.rows_by_block[offsets + np.arange(len(offsets))])


@dataclass(frozen=True, eq=False)
class SplitEntries:
    """Every (split, test row) of some splits, by split and then by block."""

    splits: Ints
    blocks: Ints
    rows: Ints

    def take(self, indices: Array | slice) -> SplitEntries:
        return SplitEntries(self.splits[indices], self.blocks[indices], self.rows[indices])

    @staticmethod
    def concatenate(parts: Sequence[SplitEntries]) -> SplitEntries:
        if len(parts) == 1:
            return parts[0]
        return SplitEntries(
            *map(np.concatenate, zip(*((p.splits, p.blocks, p.rows) for p in parts), strict=True))
        )


@dataclass(frozen=True, eq=False)
class Splits(ABC):
    """A batch of splits over one partition."""

    partition: Partition

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Ints | slice) -> Splits: ...

    @abstractmethod
    def get_training_counts(self, blocks: Ints | slice = slice(None)) -> Array:
        """Return the (splits, blocks) multiplicity of each of `blocks` in each training set."""

    @abstractmethod
    def get_test_blocks(self) -> tuple[Ints, Ints]:
        """Return the split and block indices of every tested block, ordered by split."""

    @cached_property
    def max_test_row_count(self) -> int:
        """An upper bound on the test rows of any split."""
        return len(self.partition.rows)

    def sum_over_training(self, per_block: Array, total: Array | None = None) -> Array:
        """Return the sum of the (blocks, columns) `per_block` over each training set. `total` is its sum, if known."""
        return np.asarray(self.get_training_counts() @ per_block)

    def get_test_entries(self, indices: Ints | None = None) -> SplitEntries:
        """Return the entries of the splits with the ascending `indices`, or of all splits."""
        if indices is None or len(indices) == len(self):
            splits, blocks = self.get_test_blocks()
        else:
            positions, blocks = self.take(indices).get_test_blocks()
            splits = indices[positions]
        rows = self.partition.gather_block_rows(blocks)
        if not self.partition.is_single_rows:
            sizes = self.partition.sizes[blocks]
            splits, blocks = np.repeat(splits, sizes), np.repeat(blocks, sizes)
        return SplitEntries(splits, blocks, rows)

    def take_one(self, index: int) -> Splits:
        return self.take(slice(index, index + 1))

    def get_training_rows(self, index: int) -> Ints:
        """Return the training rows of split `index`, ascending, each repeated as often as it was drawn."""
        counts = self.take_one(index).get_training_counts()[0]
        if counts.max() <= 1:
            return np.compress(counts.astype(bool).take(self.partition.block_indices), self.partition.rows)
        return np.repeat(self.partition.rows, counts.astype(np.intp)[self.partition.block_indices])

    def with_training_rows_tested(self) -> ExplicitSplits:
        counts = self.get_training_counts()
        return ExplicitSplits(self.partition, counts, counts > 0)

    def get_test_rows(self, index: int) -> Ints:
        return self.partition.gather_block_rows(self.take_one(index).get_test_blocks()[1])


@dataclass(frozen=True, eq=False)
class LeaveOutSplits(Splits):
    """Each split tests on a few blocks and trains on all the others."""

    held_out_blocks: Ints
    """(splits, one or two)."""

    @classmethod
    def from_partition(cls, partition: Partition) -> Self:
        return cls(partition, np.arange(partition.n_blocks)[:, None])

    def __len__(self) -> int:
        return len(self.held_out_blocks)

    def take(self, indices: Ints | slice) -> LeaveOutSplits:
        return LeaveOutSplits(self.partition, self.held_out_blocks[indices])

    def get_training_counts(self, blocks: Ints | slice = slice(None)) -> Array:
        block_indices = np.arange(self.partition.n_blocks)[blocks] if isinstance(blocks, slice) else blocks
        return np.asarray((self.held_out_blocks.T[:, :, None] != block_indices).all(axis=0))

    def get_test_blocks(self) -> tuple[Ints, Ints]:
        return np.repeat(np.arange(len(self)), self.held_out_blocks.shape[1]), self.held_out_blocks.ravel()

    def sum_over_training(self, per_block: Array, total: Array | None = None) -> Array:
        """With many blocks this subtracts from `total`, so it can be less precise than a direct sum."""
        if not self.uses_subtraction:
            return super().sum_over_training(per_block)
        total = per_block.sum(axis=0) if total is None else total
        return np.asarray(total - per_block[self.held_out_blocks].sum(axis=1))

    @cached_property
    def max_test_row_count(self) -> int:
        return int(self.partition.sizes[self.held_out_blocks].max()) * int(self.held_out_blocks.shape[1])

    @property
    def uses_subtraction(self) -> bool:
        return self.partition.n_blocks > 32


@dataclass(frozen=True, eq=False)
class ExplicitSplits(Splits):
    """Each split lists its training blocks and its test blocks."""

    train: Array
    test: Bools

    def __len__(self) -> int:
        return len(self.train)

    def take(self, indices: Ints | slice) -> ExplicitSplits:
        return ExplicitSplits(self.partition, self.train[indices], self.test[indices])

    def get_training_counts(self, blocks: Ints | slice = slice(None)) -> Array:
        return self.train[:, blocks]

    def get_test_blocks(self) -> tuple[Ints, Ints]:
        splits, blocks = np.nonzero(self.test)
        return splits, blocks

    @cached_property
    def max_test_row_count(self) -> int:
        return int((self.test @ self.partition.sizes).max())


@dataclass(frozen=True, eq=False)
class BootstrapSplits(Splits):
    """Each split draws blocks with replacement, and tests on the out-of-bag blocks. Only the seeds are stored."""

    seeds: Ints
    n_drawn: int
    tests_all_blocks: bool = False
    """Test on every block, drawn or not."""

    def __len__(self) -> int:
        return len(self.seeds)

    def take(self, indices: Ints | slice) -> BootstrapSplits:
        return replace(self, seeds=self.seeds[indices])

    @cached_property
    def _counts(self) -> Array:
        from engine.resampling.draws import compute_draw_counts

        return compute_draw_counts(self.seeds, self.partition.n_blocks, self.n_drawn)

    def get_training_counts(self, blocks: Ints | slice = slice(None)) -> Array:
        return self._counts[:, blocks]

    def get_test_blocks(self) -> tuple[Ints, Ints]:
        if self.tests_all_blocks:
            n_blocks = self.partition.n_blocks
            return np.repeat(np.arange(len(self)), n_blocks), np.tile(np.arange(n_blocks), len(self))
        splits, blocks = np.nonzero(self._counts == 0)
        return splits, blocks


def build_full_split(partition: Partition) -> ExplicitSplits:
    """Return the single split that trains and tests on every block of `partition`."""
    all_blocks = np.ones((1, partition.n_blocks), dtype=bool)
    return ExplicitSplits(partition, all_blocks, all_blocks)
