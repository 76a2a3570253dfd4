"""The `exposure` role.

Inside the engine the target is the rate, total / exposure, and each row's weight is multiplied by its exposure.
That has the same Poisson likelihood as the total with log(exposure) as an offset, so learners, encoders, baselines
and checks need no offset. Totals are converted where predictions enter or leave the engine.
"""

from dataclasses import dataclass

import numpy as np

from engine.errors import InputError
from engine.runtime.arrays import Floats, Ints
from engine.table import Column, describe_rows

_MIN_EXPOSURE, _MAX_EXPOSURE = 1e-30, 1e30


@dataclass(frozen=True, eq=False)
class Exposure:
    values: Floats
    totals: Floats
    """The target as the table has it. A rate times its exposure would differ from that by rounding."""

    def take(self, rows: Ints) -> Exposure:
        return Exposure(self.values[rows], self.totals[rows])


def read_exposures(column: Column, rows: Ints) -> Floats:
    """Return the `rows` of `column`. Raise an `InputError` that names the first row without a positive number."""
    if (is_missing := column.missing[rows]).any():
        raise InputError(
            f"exposure: {column.name!r} is empty in {describe_rows(rows[is_missing])}. Fill it in, or remove "
            "those rows."
        )
    if column.type != "number":
        raise InputError(f"exposure: {column.name!r} must hold numbers; got a {column.type} column.")
    values = column.values[rows]
    for is_invalid, requirement in (
        (values <= 0, "above 0. Correct it, or remove those rows"),
        (
            (values < _MIN_EXPOSURE) | (values > _MAX_EXPOSURE),
            f"between {_MIN_EXPOSURE:g} and {_MAX_EXPOSURE:g}. Rescale it",
        ),
    ):
        if is_invalid.any():
            raise InputError(
                f"exposure: {column.name!r} is {values[is_invalid][0]:g} in {describe_rows(rows[is_invalid])}, "
                f"and must be {requirement}."
            )
    return np.asarray(values, dtype=np.float64)
