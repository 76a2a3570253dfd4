"""A job's rows in order of series and time."""

from dataclasses import dataclass

import numpy as np

from engine.data.task_data import TaskData
from engine.runtime.arrays import Ints


@dataclass(frozen=True, eq=False)
class SeriesOrder:
    """In this order a lag is a shift by whole rows, as users build them."""

    rows: Ints
    ages: Ints
    """The number of earlier rows of the same series."""

    @classmethod
    def from_data(cls, data: TaskData) -> SeriesOrder:
        assert data.times is not None
        series = data.series_or_zeros if data.groups is None or data.series is not None else data.groups
        rows = np.lexsort((data.times, series))
        return cls(rows, np.arange(len(rows)) - series[rows].searchsorted(series[rows]))
