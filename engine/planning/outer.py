"""The splits on which a job's models are evaluated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.schemes import RepeatedSplits, Resampler
from engine.resampling.splits import BootstrapSplits, Splits
from engine.runtime.arrays import Ints
from engine.schema import Finding


@dataclass(frozen=True, eq=False)
class ForwardSplits:
    """Splits that each train on earlier times than they test. Times are ranks."""

    split_of_row: Ints
    """Zero for a row that is not tested, since it precedes the first test set."""
    first_times: Ints
    last_times: Ints
    """Of each split's training rows."""


@dataclass(frozen=True, eq=False)
class OuterSplits:
    first_repeat: Splits
    """The first repeat, which is the only one that planning uses."""
    resampler: Resampler | None
    """None if `first` holds all the splits."""
    smallest_training_rows: Ints | None
    """The rows of the smallest training set. None for bootstrap samples."""

    @classmethod
    def from_first_repeat(cls, first_repeat: Splits, resampler: Resampler | None = None) -> Self:
        if isinstance(first_repeat, BootstrapSplits):
            return cls(first_repeat, resampler, None)
        sizes = first_repeat.sum_over_training(first_repeat.partition.sizes[:, None])
        return cls(first_repeat, resampler, first_repeat.get_training_rows(int(sizes.argmin())))

    @property
    def n_splits(self) -> int:
        return len(self.first_repeat) * (self.resampler.repeats if self.resampler else 1)

    def build_scheme(self, data: TaskData, seed: int) -> RepeatedSplits:
        if self.resampler is None or self.resampler.repeats == 1:
            return RepeatedSplits([self.first_repeat])
        return self.resampler.build_splits(data, seed)

    def find_forward_splits(self, times: Ints) -> ForwardSplits | None:
        """Return the splits by the rows' `times`, or None unless each trains on earlier times than it tests."""
        splits = self.first_repeat
        if isinstance(splits, BootstrapSplits) or self.n_splits > len(splits):
            return None
        split_of_row, bounds = np.zeros(len(times), np.intp), np.empty((2, len(splits)), np.intp)
        for index in range(len(splits)):
            training_times, test_rows = times[splits.get_training_rows(index)], splits.get_test_rows(index)
            if training_times.max() >= times[test_rows].min():
                return None
            split_of_row[test_rows], bounds[:, index] = index, (training_times.min(), training_times.max())
        return ForwardSplits(split_of_row, *bounds)

    def check_time_order(self, data: TaskData) -> list[Finding]:
        if data.times is None or self.resampler is None:
            return []
        spec, times = self.resampler.spec, data.times
        if spec.method in ("time_series", "holdout") or (
            spec.test_value is not None
            and times[self.first_repeat.get_training_rows(0)].max()
            < times[self.first_repeat.get_test_rows(0)].min()
        ):
            return []
        message = (
            f"The method {spec.method} trains on rows that are later than its test rows, so it says "
            "how well the model interpolates, not how well it forecasts. For forecasts, use time_series."
        )
        return [Finding(code="trains_on_the_future", message=message)]
