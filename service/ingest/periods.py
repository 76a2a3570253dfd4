"""Converts pandas periods, which Parquet stores as ordinals, to their start times."""

import re

import numpy as np

from engine.runtime.arrays import Array, Ints

# A multiple, as in `10min`, changes a period's length but not the unit of its ordinal.
_PERIOD_TYPE = re.compile(r"period\[\d*(?P<unit>[A-Za-z]+)(?:-(?P<anchor>[A-Z]{3}))?\]")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_BY_UNIT = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_NUMPY_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_PANDAS_1_UNITS = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def compute_period_starts(ordinals: Ints, pandas_type: str) -> Array | None:
    """Return the start of each of `ordinals` as datetime64, or None if `pandas_type` is not a period type."""
    if not (match := _PERIOD_TYPE.fullmatch(pandas_type)):
        return None
    unit, anchor = _PANDAS_1_UNITS.get(match["unit"], match["unit"]), match["anchor"]
    if unit in _MONTHS_BY_UNIT:  # A fiscal year is numbered by the calendar year in which it ends.
        ordinals = ordinals * _MONTHS_BY_UNIT[unit] + _MONTHS.index(anchor or "DEC") - 11
        numpy_unit = "M"
    elif unit == "W":  # Week 1 that ends on a Sunday starts on 1969-12-29, day -3.
        ordinals, numpy_unit = 7 * ordinals + _WEEKDAYS.index(anchor or "SUN") - 10, "D"
    elif unit == "B":
        ordinals, numpy_unit = np.busday_offset(np.zeros(1, "datetime64[D]"), ordinals).view(np.int64), "D"
    elif unit in _NUMPY_UNITS:
        numpy_unit = _NUMPY_UNITS[unit]
    else:
        return None
    return ordinals.view(f"datetime64[{numpy_unit}]").astype("datetime64[us]")
