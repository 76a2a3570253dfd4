"""The frequency of some series: a mapping between times and consecutive integer periods.

Dates are seconds since 1970. Any other time is a number in the user's unit.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.runtime.arrays import Floats, Ints

_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400
_MONTH = 365.25 / 12 * _DAY
_FIRST_MONDAY = 4 * _DAY
_MIN_REGULAR_FRACTION = 0.9
"""Of the times that must lie on a grid, and of the dates that must follow a month's anchor."""
_TOLERANCE = 0.3
"""In steps. A weekly figure that a holiday moves by two days is still on its grid."""
_MAX_ROUNDING_ERROR = 0.05
"""In steps. A month that is written with two decimals, as 1949.08, is 0.04 steps off."""
_MIN_WEEK_COUNT = 3
"""A slot of the week that is empty for this many weeks, such as a Sunday, is not a period."""
_MONTH_NAMES = {1: "monthly", 3: "quarterly", 6: "half-yearly", 12: "yearly"}
_FIXED_NAMES: dict[float, str] = {_HOUR: "hourly", _DAY: "daily", _WEEK: "weekly"}

MonthAnchor = Literal["day", "end", "first_weekday", "last_weekday", "yyyymm"]


@dataclass(frozen=True)
class FixedGrid:
    """Times at multiples of `step` from `start`."""

    start: float
    step: float
    is_date: bool
    active_slots: tuple[int, ...] = ()
    """The steps after Monday 00:00 that are periods, as for trading days or opening hours. Empty means all."""

    def to_periods(self, times: Floats) -> Ints:
        """Return the period nearest to each of `times`. An inactive slot maps to the next active one."""
        slots = np.rint((times - self.start) / self.step).astype(np.int64)
        if not self.active_slots:
            return slots
        weeks, slots = np.divmod(slots, round(_WEEK / self.step))
        return np.asarray(weeks * len(self.active_slots) + np.searchsorted(self.active_slots, slots))

    def to_times(self, periods: Ints) -> Floats:
        """Return the time of each of `periods`."""
        if not self.active_slots:
            return np.asarray(self.start + periods * self.step)
        weeks, indices = np.divmod(periods, len(self.active_slots))
        return np.asarray(self.start + weeks * _WEEK + np.array(self.active_slots)[indices] * self.step)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The lengths in periods of the calendar's cycles, ascending."""
        if not self.is_date:
            # Fractional years, as R writes them.
            return tuple(length for length in (4, 12, 52) if abs(self.step * length - 1) < 0.01)
        per_week = len(self.active_slots) or _WEEK / self.step
        active_day_count = len({slot * self.step // _DAY for slot in self.active_slots}) or 7
        lengths = [per_week / active_day_count, per_week] + [52 * per_week] * (self.step >= _DAY)
        return tuple(round(length) for length in lengths if length > 1 and abs(length - round(length)) < 1e-6)

    @property
    def frequency(self) -> str:
        if not self.is_date:
            return f"every {self.step:.6g}"
        units = (_DAY, "days"), (_HOUR, "hours"), (60, "minutes")
        size, unit = next(((size, unit) for size, unit in units if self.step % size == 0), (1, "seconds"))
        name = _FIXED_NAMES.get(self.step, f"every {self.step / size:g} {unit}")
        return f"{name}, {len(self.active_slots)} periods a week" if self.active_slots else name


@dataclass(frozen=True)
class MonthGrid:
    """Times every `step` calendar months."""

    first_month: int
    """Months since January 1970."""
    step: int
    anchor: MonthAnchor
    seconds: float = 0.0
    """From the start of the month for the anchor `day`, and from the start of the anchor's day otherwise."""

    def to_periods(self, times: Floats) -> Ints:
        """Return the period nearest to each of `times`."""
        if self.anchor == "yyyymm":
            months = _parse_yyyymm(times)
        else:
            # A date that a weekend moves into a neighboring month stays in its own period.
            first_time = self.to_times(np.zeros(1, np.int64))
            months = self.first_month + (times - first_time) / _MONTH
        return np.asarray(np.rint((months - self.first_month) / self.step), np.int64)

    def to_times(self, periods: Ints) -> Floats:
        """Return the time of each of `periods`."""
        months = self.first_month + periods * self.step
        if self.anchor == "yyyymm":
            return np.asarray((1970 + months // 12) * 100.0 + months % 12 + 1)
        first, last = _get_first_days(months), _get_first_days(months + 1) - np.timedelta64(1, "D")
        days, seconds = divmod(self.seconds, _DAY)
        match self.anchor:
            case "day":
                dates = np.minimum(first + np.timedelta64(int(days), "D"), last)
            case "end":
                dates = last
            case "first_weekday":
                dates = np.busday_offset(first, 0, "forward")
            case "last_weekday":
                dates = np.busday_offset(last, 0, "backward")
        return np.asarray(dates.astype(np.int64) * _DAY + seconds)

    @property
    def seasons(self) -> tuple[int, ...]:
        return (12 // self.step,) if self.step < 12 and 12 % self.step == 0 else ()

    @property
    def frequency(self) -> str:
        return _MONTH_NAMES.get(self.step, f"every {self.step} months")


type TimeGrid = FixedGrid | MonthGrid


def infer_time_grid(times: Floats, series: Ints, is_date: bool) -> TimeGrid | None:
    """Return the grid on which nearly all `times` of each of `series` lie, or None if they are irregular."""
    order = np.lexsort((times, series))
    differences = np.diff(times[order])[np.diff(series[order]) == 0]
    differences = differences[differences > 0]
    if not len(differences):
        return None
    step, distinct = _get_mode(differences), np.unique(times)
    if not is_date and _is_yyyymm(distinct):
        months = _parse_yyyymm(distinct)
        return MonthGrid(int(months[0]), int(_get_mode(np.diff(months))), "yyyymm")
    grid: TimeGrid
    month_count = round(float(np.median(differences)) / _MONTH)
    is_calendar_step = np.mean(differences % step == 0) < _MIN_REGULAR_FRACTION or step % _WEEK
    if is_date and month_count and abs(step / _MONTH - month_count) < 0.1 and is_calendar_step:
        grid, step = _build_month_grid(times, month_count), month_count * _MONTH
    else:
        grid = _build_fixed_grid(distinct, step, is_date)
    # Series may differ in phase, as when each store has its own weekday, so only differences are compared.
    drift = np.diff((times - grid.to_times(grid.to_periods(times)))[order])[np.diff(series[order]) == 0]
    is_regular = np.mean(np.abs(drift) <= _TOLERANCE * step) >= _MIN_REGULAR_FRACTION
    return grid if is_regular else None


def _build_fixed_grid(distinct: Floats, step: float, is_date: bool) -> FixedGrid:
    span = float(distinct[-1] - distinct[0])
    if not is_date:
        # Rounded times, such as 1949.083 for a month, give a rounded step. The span gives its other digits.
        counts = np.rint(np.diff(distinct) / step).sum()
        start, step = float(distinct[0]), span / counts if step % 1 and counts else step
        for length in FixedGrid(start, step, False).seasons:
            # Fractional years that are rounded multiples of 1 / length continue as exact ones.
            if np.abs(distinct * length - np.rint(distinct * length)).max() < _MAX_ROUNDING_ERROR:
                start, step = round(start * length) / length, 1 / length
        return FixedGrid(start, step, False)
    start = _FIRST_MONDAY + _get_mode((distinct - _FIRST_MONDAY) % step)
    grid = FixedGrid(start, step, True)
    if step > _DAY or _DAY % step or span < _MIN_WEEK_COUNT * _WEEK:
        return grid
    slot_count = round(_WEEK / step)
    slots = np.unique(grid.to_periods(distinct) % slot_count)
    return grid if len(slots) == slot_count else FixedGrid(start, step, True, tuple(slots.tolist()))


def _build_month_grid(times: Floats, step: int) -> MonthGrid:
    months = times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    first_month, time_of_day = int(_get_mode(months % step)), _get_mode(times % _DAY)
    into_month = times - _get_first_days(months).astype(np.int64) * _DAY
    grids = [MonthGrid(first_month, step, "day", _get_mode(into_month))]
    grids += [
        MonthGrid(first_month, step, anchor, time_of_day)
        for anchor in ("end", "first_weekday", "last_weekday")
    ]
    # Of anchors that fit equally, the month's end is preferred to a late day, which may be only its usual date.
    return max(
        grids,
        key=lambda grid: (np.mean(grid.to_times(grid.to_periods(times)) == times), grid.anchor == "end"),
    )


def _get_first_days(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[D]")


def _get_mode(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _is_yyyymm(distinct: Floats) -> bool:
    """Return whether the ascending numbers read as 202301 for January 2023, over more than one year."""
    is_month = np.isin(distinct % 100, np.arange(1, 13)).all()
    return bool(is_month and 180_000 < distinct[0] < distinct[-1] - 12 < 220_000)


def _parse_yyyymm(times: Floats) -> Ints:
    years, months = np.divmod(times.astype(np.int64), 100)
    return np.asarray((years - 1970) * 12 + months - 1)


def get_naive_lag(seasons: tuple[int, ...]) -> int:
    """Return the lag of the seasonal naive forecast: the shortest of `seasons`, or 1.

    A year of weeks is not a whole number of periods, so weekly series use 1, as the M4 competition does.
    """
    return seasons[0] if seasons and seasons != (52,) else 1
