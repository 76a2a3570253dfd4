"""Sampling units, which a split never divides: a group, a time, or a row with its bootstrap copies."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.splits import Partition
from engine.runtime.arrays import Ints


def renumber_labels(labels: Ints) -> Ints:
    """Return `labels` as consecutive integers from zero, in the same order."""
    present = np.zeros(int(labels.max()) + 1, dtype=bool)
    present[labels] = True
    return labels if present.all() else (np.cumsum(present) - 1)[labels]


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    rows: Ints
    unit_indices: Ints
    count: int
    unit_name: str

    @classmethod
    def from_labels(cls, labels: Ints | None, rows: Ints, unit_name: str) -> Self:
        unit_indices = renumber_labels(rows if labels is None else labels[rows])
        return cls(rows, unit_indices, int(unit_indices.max()) + 1, unit_name)

    @classmethod
    def from_times(cls, data: TaskData, rows: Ints) -> Self:
        return cls.from_labels(data.times, rows, "distinct times")

    @classmethod
    def for_splitting(cls, data: TaskData, rows: Ints) -> Self:
        if data.groups is not None:
            return cls.from_labels(data.groups, rows, "groups")
        return cls.from_labels(None, rows, "rows") if data.times is None else cls.from_times(data, rows)

    @classmethod
    def for_resampling(cls, data: TaskData, rows: Ints) -> Self:
        """Return the units to resample. Times form blocks, whose length grows as the cube root of their count."""
        units = cls.for_splitting(data, rows)
        if data.times is None or data.groups is not None:
            return units
        block_count = min(max(round(units.count ** (2 / 3) / 1.5), 2), units.count)
        return cls(
            rows,
            units.unit_indices.astype(np.int64) * block_count // units.count,
            block_count,
            "runs of time",
        )

    @classmethod
    def for_bootstrap(cls, data: TaskData) -> Self:
        """Return the units of a bootstrap: series if they outnumber the time blocks, as in a short panel."""
        units = cls.for_resampling(data, np.arange(data.n_rows))
        if data.groups is None and data.series is not None and data.series.max() >= units.count:
            return cls.from_labels(data.series, units.rows, "series")
        return units

    def to_partition(self, block_by_unit: Ints | None = None) -> Partition:
        return Partition.from_block_indices(
            self.unit_indices if block_by_unit is None else block_by_unit[self.unit_indices], self.rows
        )

    def get_strata(self, data: TaskData) -> Ints | None:
        """Return each unit's stratum (the rarest, if it has several), or None if the target has no strata."""
        if (row_strata := data.target.get_strata(data.y)) is None:
            return None
        y = row_strata[self.rows]
        if self.count == len(y):
            strata = np.empty(self.count, dtype=y.dtype)
            strata[self.unit_indices] = y
            return strata
        by_rarity = np.argsort(np.bincount(y), kind="stable")
        rarest = np.full(self.count, len(by_rarity))
        np.minimum.at(rarest, self.unit_indices, np.argsort(by_rarity)[y])
        return np.asarray(by_rarity[rarest])
