"""Inferring the column that identifies each series, when times repeat and the spec names none."""

from collections.abc import Collection

import numpy as np

from engine.runtime.arrays import Ints
from engine.table import Column, Table

_MIN_PANEL_DENSITY = 0.25
"""The minimum fraction of (series, time) pairs that must have a row for an integer column to be a series id."""


def find_series_column(table: Table, rows: Ints, times: Ints, excluded: Collection[Column]) -> Column | None:
    """Return the column with the fewest distinct values among those that never repeat a value at one time."""
    sizes = np.bincount(times)
    largest_time_rows = rows[times == sizes.argmax()]
    for column in sorted(table.columns, key=lambda column: column.n_distinct):
        if (
            column in excluded
            or column.type in ("datetime", "time")
            or not len(largest_time_rows) <= column.n_distinct <= table.n_rows / 2
        ):
            continue
        if not column.is_categorical and len(rows) < _MIN_PANEL_DENSITY * column.n_distinct * len(sizes):
            continue
        if (
            len(np.unique(column.values[largest_time_rows])) < len(largest_time_rows)
            or column.missing[rows].any()
        ):
            continue
        values = column.values[rows]
        if not column.is_categorical and np.any(values % 1):
            continue
        codes = values if column.is_categorical else np.unique(values, return_inverse=True)[1]
        if np.diff(np.sort(codes.astype(np.int64) * len(sizes) + times)).all():
            return column
    return None
