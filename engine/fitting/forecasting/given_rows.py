"""Rows that a forecast request supplies: newer history, or future values of known features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.timeline import ForecastSetup
from engine.errors import InputError
from engine.fitting.forecasting.local_clock import find_duplicate_rows
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Finding
from engine.table import Column, Table, describe_rows

_MAX_PERIOD = 2**31
_GRID_TOLERANCE = 0.01
"""In periods. It is less than a day of a quarter."""


@dataclass(frozen=True, eq=False)
class GivenRows:
    field: str
    """The request's field that errors name."""
    table: Table
    row_numbers: Ints
    """The index of each row of `table` among the rows that the user sent."""

    @classmethod
    def from_table(cls, field: str, table: Table) -> Self:
        return cls(field, table, np.arange(table.n_rows))

    def take(self, rows: Ints) -> Self:
        columns = [column.take(rows) for column in self.table.columns]
        columns = [replace(column, n_missing=int(column.missing.sum())) for column in columns]
        return replace(self, table=Table(columns, len(rows)), row_numbers=self.row_numbers[rows])

    def filter(self, mask: Bools) -> Self:
        return self.take(np.flatnonzero(mask))

    def get_keys(self, setup: ForecastSetup) -> list[Column]:
        """Return the series column, if `setup` has one, and the time column."""
        names = filter(None, (setup.series_name, setup.time_name))
        return [self.table.column(name, self.field) for name in names]

    def validate_keys(self, setup: ForecastSetup) -> None:
        """Raise `InputError` if a row has no series, no time, or a time whose period would overflow."""
        for column in (keys := self.get_keys(setup)):
            if column.n_missing:
                rows = describe_rows(self.row_numbers[column.missing])
                raise InputError(
                    f"{self.field}: {column.name!r} is empty in {rows}. A forecast needs it in every row."
                )
        earliest, latest = setup.grid.to_times(np.array([-_MAX_PERIOD, _MAX_PERIOD]))
        if (is_far := (keys[-1].values < earliest) | (keys[-1].values > latest)).any():
            raise self.build_distant_time_error(setup, int(is_far.argmax()))

    def build_distant_time_error(self, setup: ForecastSetup, row: int) -> InputError:
        return InputError(
            f"{self.field}: {setup.time_name!r} in row {self.row_numbers[row]} is too far from the known times. "
            "Check it."
        )

    def check_grid_times(self, setup: ForecastSetup, inputs: RawFeatures, offsets: Floats) -> list[Finding]:
        """Return a finding if a time of `inputs`, less its entry of `offsets`, is not one of the grid's."""
        periods = setup.get_periods(inputs)
        grid_times = setup.grid.to_times(periods) + offsets
        period_lengths = setup.grid.to_times(periods + 1) + offsets - grid_times
        is_off_grid = np.abs(setup.get_times(inputs) - grid_times) > _GRID_TOLERANCE * period_lengths
        if not is_off_grid.any():
            return []
        row, time = int(is_off_grid.argmax()), self.get_keys(setup)[-1]
        grid_time = Column.from_numbers(time.name, grid_times[[row]], time.type)
        message = (
            f"The times of {describe_rows(self.row_numbers[is_off_grid])} in `{self.field}` fall between the model's "
            f"periods ({setup.grid.frequency}): {describe_key([time], row)} was taken as "
            f"{describe_key([grid_time], 0)}."
        )
        return [Finding(code="time_between_periods", message=message)]

    def validate_periods(
        self, setup: ForecastSetup, series: Ints, inputs: RawFeatures, zone: tzinfo | None
    ) -> None:
        """Raise `InputError` if two rows, whose features are `inputs`, share their entry of `series` and a period."""
        if pair := find_duplicate_rows(series, setup.get_periods(inputs), setup.get_times(inputs), zone):
            first, second = self.row_numbers[list(pair)]
            raise InputError(
                f"{self.field}: row {second} ({describe_key(self.get_keys(setup), pair[1])}) is in the same period "
                f"as row {first}, and the frequency is {setup.grid.frequency}. Keep one row for each series and period."
            )


def describe_key(keys: Sequence[Column], row: int) -> str:
    """Return text such as "store 'York', day '2025-05-26'" for `row` of the `keys` columns."""
    return ", ".join(f"{key.name} {key.to_labels(key.values[[row]])[0]!r}" for key in keys)
