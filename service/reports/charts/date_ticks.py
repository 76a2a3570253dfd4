"""Ticks at round dates and times, for an axis in seconds since 1970."""

import math
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_MONTH = 365.25 / 12 * _DAY
_FIRST_MONDAY = 4 * _DAY
_SECOND_STEPS = [
    count * unit
    for unit, counts in (
        (1, (1, 5, 15, 30)),
        (_MINUTE, (1, 5, 15, 30)),
        (_HOUR, (1, 3, 6, 12)),
        (_DAY, (1, 2, 4, 7, 14)),
    )
    for count in counts
]
_MONTH_STEPS = [1, 2, 3, 6, *(12 * years for years in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000))]
_MIN_SECONDS, _MAX_SECONDS = (
    (limit.replace(tzinfo=UTC, microsecond=0) - _EPOCH).total_seconds()
    for limit in (datetime.min, datetime.max)
)


def choose_date_ticks(low: float, high: float, max_count: int) -> list[tuple[float, str]]:
    """Return about `max_count` or fewer round times in [`low`, `high`], each with its label."""
    low, high = max(low, _MIN_SECONDS), min(high, _MAX_SECONDS)
    min_step = (high - low) / max_count
    if step := next((step for step in _SECOND_STEPS if step >= min_step), None):
        first, last = math.ceil((low - _FIRST_MONDAY) / step), math.floor((high - _FIRST_MONDAY) / step)
        times = [_to_datetime(_FIRST_MONDAY + multiple * step) for multiple in range(first, last + 1)]
        labels = [_format_time(time, step) for time in times]
    else:
        step = next(step for step in _MONTH_STEPS if step * _MONTH >= min_step)
        start, end = _to_datetime(low), _to_datetime(high)
        months = range(12 * start.year + start.month, 12 * end.year + end.month)
        times = [
            datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months if month % step == 0
        ]
        labels = [f"{time:%b} {time.year}" if step < 12 else str(time.year) for time in times]
    return [(time.timestamp(), label) for time, label in zip(times, labels, strict=True)]


def _to_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def _format_time(time: datetime, step_seconds: int) -> str:
    """Return the day of `time` if it is midnight, and else its time of day."""
    if time.timestamp() % _DAY == 0:
        return f"{time.day} {time:%b}"
    return f"{time:%H:%M}" if step_seconds >= _MINUTE else f"{time:%H:%M:%S}"
