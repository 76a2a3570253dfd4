"""The series that a forecasting model knows, and what stays the same in all rows of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.data.new_rows import LevelIndex
from engine.data.raw_features import Feature, RawFeatures
from engine.data.timeline import ForecastSetup
from engine.runtime.arrays import Floats, Ints
from engine.schema import Label
from engine.table import Table


@dataclass(frozen=True, eq=False)
class SeriesIndex:
    setup: ForecastSetup
    static_values: Floats
    """(series, `setup.static_names`): numbers and level codes. The series column, if there is one, is first."""
    time_offsets: Floats
    """How far each series' times lie from the grid's, as when each store reports on its own weekday."""
    new_labels: Sequence[Label] = ()
    """Levels of the series column that came with newer history, numbered after those of the training table."""

    @classmethod
    def from_inputs(cls, setup: ForecastSetup, inputs: RawFeatures, series: Ints) -> Self:
        """Return the index of `series`, which are numbered from zero with none unused."""
        first_rows, times = np.unique(series, return_index=True)[1], setup.get_times(inputs)
        offsets = times - setup.grid.to_times(setup.grid.to_periods(times))
        is_shifted = np.bincount(series, offsets != offsets[first_rows][series]) == 0
        columns = [
            np.empty((len(first_rows), 0)),
            *(inputs.get_column(name)[first_rows] for name in setup.static_names),
        ]
        return cls(setup, np.column_stack(columns), np.where(is_shifted, offsets[first_rows], 0))

    def find_series(self, inputs: RawFeatures) -> Ints:
        """Return the series of each row of `inputs`, or -1 if it is unknown."""
        if self.setup.series_name is None:
            return np.zeros(inputs.n_rows, np.intp)
        keys, values = self.static_values[:, 0], inputs.get_column(self.setup.series_name)
        order = np.argsort(keys)
        series = order[np.searchsorted(keys, values, sorter=order).clip(max=len(keys) - 1)]
        return np.where(keys[series] == values, series, -1)

    def extend_features(self, features: Sequence[Feature]) -> list[Feature]:
        """Return `features`, with `new_labels` among the levels of the series column."""
        return [
            replace(feature, levels=[*feature.levels, *self.new_labels])
            if feature.name == self.setup.series_name
            else feature
            for feature in features
        ]

    def with_labels(self, table: Table, features: Sequence[Feature]) -> Self:
        """Return this index with the series labels of `table` that neither it nor `features` has."""
        for feature in self.extend_features(features):
            if feature.name == self.setup.series_name and feature.is_categorical:
                column, levels = (
                    table.column(feature.name, "history"),
                    LevelIndex([feature]).get_lookup(feature),
                )
                labels = column.to_labels(np.unique(column.values[~column.missing]))
                new_labels = [label for label in labels if levels.find_code(label) == len(feature.levels)]
                return replace(self, new_labels=[*self.new_labels, *new_labels])
        return self

    def with_rows(self, inputs: RawFeatures) -> Self:
        """Return this index with the series of `inputs` that it lacks."""
        if self.setup.series_name is None or not len(rows := np.flatnonzero(self.find_series(inputs) < 0)):
            return self
        series = np.unique(inputs.get_column(self.setup.series_name)[rows], return_inverse=True)[1]
        added = self.from_inputs(self.setup, inputs.take(rows), series)
        return replace(
            self,
            static_values=np.concatenate([self.static_values, added.static_values]),
            time_offsets=np.concatenate([self.time_offsets, added.time_offsets]),
        )


def restrict_levels(inputs: RawFeatures, features: Sequence[Feature]) -> RawFeatures:
    """Return `inputs` as rows of the training `features`, to which every later level is an unseen one."""
    columns = [
        inputs.texts.get(index, np.minimum(column, len(feature.levels)) if feature.is_categorical else column)
        for index, (feature, column) in enumerate(zip(features, inputs.columns, strict=True))
    ]
    return RawFeatures(features, columns, inputs.n_rows)
