"""Times on a zone's local clock, which skips an hour when summer time begins and repeats one when it ends."""

from datetime import datetime, timedelta, tzinfo

import numpy as np

from engine.data.timeline import find_duplicate_periods
from engine.runtime.arrays import Floats, Ints

_EPOCH = datetime.fromisoformat("1970-01-01")
MAX_CLOCK_TIME = (datetime.fromisoformat("9999-12-31") - _EPOCH).total_seconds()


def compute_clock_offsets(clock_times: Floats, zone: tzinfo) -> tuple[Floats, Floats]:
    """Return the UTC offsets of `zone` at `clock_times`, with `fold` 0 and with `fold` 1 (PEP 495).

    The first is larger at a time that the clock repeats, and smaller at one that it skips.
    """
    distinct, inverse = np.unique(clock_times, return_inverse=True)
    times = [_EPOCH + timedelta(seconds=seconds) for seconds in distinct.tolist()]
    first, second = (
        np.array([(zone.utcoffset(time.replace(fold=fold)) or timedelta()).total_seconds() for time in times])
        for fold in (0, 1)
    )
    return first[inverse], second[inverse]


def find_duplicate_rows(
    series: Ints, periods: Ints, clock_times: Floats, zone: tzinfo | None
) -> tuple[int, int] | None:
    """Return `find_duplicate_periods`, ignoring the `clock_times` that occur twice in `zone`."""
    if (pair := find_duplicate_periods(series, periods)) is None or zone is None:
        return pair
    rows = np.flatnonzero(np.less_equal(*compute_clock_offsets(clock_times, zone)))
    pair = find_duplicate_periods(series[rows], periods[rows])
    return pair and (int(rows[pair[0]]), int(rows[pair[1]]))
