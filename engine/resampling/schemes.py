"""Building the splits that a resampling spec describes."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.resampling.sampling_units import SamplingUnits, renumber_labels
from engine.resampling.spec import Resampling
from engine.resampling.splits import BootstrapSplits, ExplicitSplits, LeaveOutSplits, Partition, Splits
from engine.resampling.time_series import build_window_splits, separate_groups
from engine.runtime.arrays import Ints

_MAX_TIME_SPLIT_COUNT = 2000
_FALLBACK_FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class RepeatedSplits:
    """All the splits of a job, numbered consecutively. A repeat is one batch, or one bootstrap resample."""

    batches: Sequence[Splits]

    @cached_property
    def starts(self) -> list[int]:
        return np.cumsum([0, *map(len, self.batches)]).tolist()  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[tuple[Splits, slice]]:
        """Yield each batch, with the slice of its splits' indices."""
        for batch, start in zip(self.batches, self.starts, strict=False):
            yield batch, slice(start, start + len(batch))

    @property
    def repeat_by_split(self) -> Ints:
        if isinstance(self.batches[0], BootstrapSplits):
            return np.arange(len(self))
        return np.repeat(np.arange(len(self.batches)), np.diff(self.starts))

    def get_split_rows(self, index: int) -> tuple[Ints, Ints]:
        """Return the training rows and the test rows of split `index`."""
        batch = int(np.searchsorted(self.starts, index, side="right")) - 1
        splits = self.batches[batch].take_one(index - self.starts[batch])
        return splits.get_training_rows(0), np.sort(splits.get_test_rows(0))


@dataclass(frozen=True, eq=False)
class Resampler:
    """A resampling with its defaults filled in, ready to split any set of rows."""

    spec: Resampling
    field: str
    labels: Ints | None = None
    """For `predefined`: each row's value, numbered in sorted order."""
    test_label: int | None = None

    @property
    def repeats(self) -> int:
        return self.spec.repeats or 1

    def build_splits(
        self, data: TaskData, seed: int, rows: Ints | None = None, repeats: int | None = None
    ) -> RepeatedSplits:
        """Return the splits of `rows`, or of all rows. They depend only on `seed` and `rows`."""
        spec, repeats = self.spec, repeats or self.repeats
        is_inner = rows is not None
        rng = create_rng(seed, 0 if rows is None else zlib.crc32(rows.astype("<i8").tobytes()))
        rows = np.arange(data.n_rows) if rows is None else rows
        if spec.method == "predefined":
            return RepeatedSplits([self._split_predefined(rows)])
        if spec.method == "time_series" or (spec.method == "holdout" and data.times is not None):
            return RepeatedSplits([self._split_forward(data, rows, rng, is_inner)])
        is_drawn = spec.method in ("bootstrap", "subsample")
        units = self._require_two_units(
            SamplingUnits.for_resampling(data, rows) if is_drawn else SamplingUnits.for_splitting(data, rows)
        )
        if spec.method == "leave_one_out":
            return RepeatedSplits([LeaveOutSplits.from_partition(units.to_partition())])
        if spec.method == "bootstrap":
            return RepeatedSplits([draw_bootstrap_splits(units, rng, repeats)])
        strata = units.get_strata(data) if spec.stratify else None
        split = self._split_kfold if spec.method == "kfold" else self._split_holdout
        return RepeatedSplits(
            [
                split(units, _order_units(units, strata, rng if spec.shuffle else None), strata)
                for _ in range(repeats)
            ]
        )

    def _require_two_units(self, units: SamplingUnits) -> SamplingUnits:
        if units.count < 2:
            raise InputError(
                f"{self.field}: a set of {len(units.rows)} rows cannot be split: it needs at least two "
                f"{units.unit_name}."
            )
        return units

    def _split_forward(
        self, data: TaskData, rows: Ints, rng: np.random.RandomState, is_inner: bool
    ) -> Splits:
        """Return rolling-origin splits or, for an inner set with too few times, folds of its groups or rows."""
        times, splits = SamplingUnits.from_times(data, rows), None
        if not is_inner or self.spec.horizon or times.count >= 2 + (self.spec.gap or 0):
            splits = self._split_time_series(self._require_two_units(times))
            if data.groups is not None:
                splits = separate_groups(data, splits, rng)
        if splits:
            return splits
        if not is_inner:
            raise InputError(
                f"group: no split can train on earlier rows of some groups of {data.role_names['group']!r} and test "
                "on later rows of others. To forecast groups that the model has seen, name the column in `series`."
            )
        units = self._require_two_units(
            SamplingUnits.from_labels(data.groups, rows, "rows" if data.groups is None else "groups")
        )
        return LeaveOutSplits.from_partition(
            units.to_partition(rng.permutation(units.count) % _FALLBACK_FOLD_COUNT)
        )

    def _count_test_units(self, units: SamplingUnits) -> int:
        return min(max(math.ceil((self.spec.test_fraction or 0) * units.count - 1e-9), 1), units.count - 1)

    def _split_kfold(self, units: SamplingUnits, order: Ints, strata: Ints | None) -> Splits:
        k = min(self.spec.k or 0, units.count)
        fold_indices = np.arange(units.count) % k
        if not self.spec.shuffle:  # The same class counts, but each fold is contiguous within each class.
            stratum_ranks = (
                np.zeros(units.count, int)
                if strata is None
                else np.cumsum(np.diff(strata[order], prepend=0) != 0)
            )
            fold_indices = np.sort(stratum_ranks * k + fold_indices) % k
        fold_by_unit = np.empty(units.count, dtype=np.intp)
        fold_by_unit[order] = fold_indices
        return LeaveOutSplits.from_partition(units.to_partition(fold_by_unit))

    def _split_holdout(self, units: SamplingUnits, order: Ints, strata: Ints | None) -> Splits:
        n_test = self._count_test_units(units)
        is_test = np.zeros(units.count, dtype=np.intp)
        if strata is None:
            is_test[order[-n_test:]] = 1
        else:
            ends = np.append(np.flatnonzero(np.diff(strata[order])) + 1, units.count)
            for end, test_count in zip(
                ends, np.diff((ends * n_test + units.count // 2) // units.count, prepend=0), strict=True
            ):
                is_test[order[end - test_count : end]] = 1
        return LeaveOutSplits(units.to_partition(is_test), np.array([[1]]))

    def _split_time_series(self, units: SamplingUnits) -> ExplicitSplits:
        spec, gap = self.spec, self.spec.gap or 0
        horizon = self._count_test_units(units) if spec.method == "holdout" else spec.horizon
        k = min(spec.k or 1, (units.count - gap - 1) // (horizon or 1))
        if k < 1 or k > _MAX_TIME_SPLIT_COUNT:
            raise InputError(
                f"{self.field}: k may be at most {_MAX_TIME_SPLIT_COUNT} for time_series."
                if k > 0
                else f"{self.field}: {units.count} distinct times leave none to train on. Lower gap or horizon."
            )
        horizon = horizon or max(min(units.count // (k + 1), (units.count - gap - 1) // k), 1)
        test_starts = units.count - horizon * np.arange(k, 0, -1)
        train_ends = test_starts - gap
        train_starts = np.maximum(train_ends - (spec.window or units.count), 0)
        return build_window_splits(units, train_starts, train_ends, test_starts, horizon)

    def _split_predefined(self, rows: Ints) -> Splits:
        assert self.labels is not None
        labels = self.labels[rows]
        partition = Partition.from_block_indices(
            renumber_labels(labels if self.test_label is None else (labels == self.test_label) * 1), rows
        )
        if partition.n_blocks < 2:
            raise InputError(
                f"{self.field}: the column {self.spec.column!r} must leave rows on both sides of each split, "
                f"and does not within a set of {len(rows)} rows."
            )
        return (
            LeaveOutSplits.from_partition(partition)
            if self.test_label is None
            else LeaveOutSplits(partition, np.array([[1]]))
        )


def create_rng(seed: int, key: int) -> np.random.RandomState:
    """Return the generator for `seed` and `key`. NumPy keeps RandomState's output fixed, so splits are stable."""
    return np.random.RandomState(zlib.crc32(f"{seed} {key}".encode()))


def draw_bootstrap_splits(units: SamplingUnits, rng: np.random.RandomState, count: int) -> BootstrapSplits:
    return BootstrapSplits(units.to_partition(), rng.randint(0, 2**62, count, dtype=np.int64), units.count)


def _order_units(units: SamplingUnits, strata: Ints | None, rng: np.random.RandomState | None) -> Ints:
    """Return the unit indices, shuffled by `rng` if given, and grouped by stratum.

    Without `rng`, the strata are in order of first appearance.
    """
    order = np.arange(units.count) if rng is None else rng.permutation(units.count)
    if strata is None:
        return order
    keys = strata[order].astype(np.min_scalar_type(strata.max()))
    if rng is None:
        keys = np.unique(keys, return_index=True)[1][renumber_labels(keys)]
    return order[np.argsort(keys, kind="stable")]
