"""Axes: the position of a value along one, and its ticks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from service.reports.charts.date_ticks import choose_date_ticks

type Tick = tuple[float, str]
"""A position, and its label."""

_MARGIN_FRACTION = 0.04
_MAX_TICKS = 6
_MIN_AXIS_WIDTH_IN_CHARACTERS = 29
"""The width of a horizontal axis on a screen of 360 pixels."""
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-200, 1e300


@dataclass(frozen=True)
class Axis:
    label: str
    is_logarithmic: bool = False
    limits: tuple[float, float] | None = None
    is_integer: bool = False
    categories: Sequence[str] = ()
    """Labels for the values 0, 1, 2 and so on, in place of numbers."""
    is_date: bool = False
    """Whether the values are seconds since 1970."""


class Scale:
    def __init__(self, axis: Axis, values: Iterable[float], starts_at_zero: bool = False) -> None:
        domain = list(axis.limits or values) or [0.0, 1.0]
        self._axis = axis
        self._is_logarithmic = axis.is_logarithmic and _MIN_MAGNITUDE < min(domain) < max(domain) / 2
        low, high = self._transform(min(domain)), self._transform(max(domain))
        if high - low <= max(1e-10 * abs(high), _MIN_MAGNITUDE):
            half_width = abs(high) / 10 if abs(high) > _MIN_MAGNITUDE else 1.0
            low, high = low - half_width, high + half_width
        margin = (high - low) * (_MARGIN_FRACTION / 4 if axis.limits else _MARGIN_FRACTION)
        self._low, self._high = 0.0 if starts_at_zero else low - margin, high + margin

    def to_percent(self, value: float) -> float:
        return round(100 * (self._transform(value) - self._low) / (self._high - self._low), 2)

    def compute_ticks(self) -> list[Tick]:
        """Return the ticks, with positions in percent."""
        return [(self.to_percent(value), label) for value, label in self._choose_tick_values()]

    def compute_horizontal_ticks(self) -> list[Tick]:
        """Return every n-th tick, for the smallest n at which no labels overlap on a phone."""
        ticks = self.compute_ticks()
        subsets = (ticks[::stride] for stride in range(1, len(ticks)))
        return next(filter(_are_labels_separated, subsets), ticks[len(ticks) // 2 :][:1])

    def _transform(self, value: float) -> float:
        return math.log10(value) if self._is_logarithmic else min(max(value, -_MAX_MAGNITUDE), _MAX_MAGNITUDE)

    def _choose_tick_values(self) -> list[Tick]:
        if self._axis.categories:
            ticks = [(float(index), category) for index, category in enumerate(self._axis.categories)]
            return ticks[:: math.ceil(len(ticks) / _MAX_TICKS)]
        if self._axis.is_date:
            return choose_date_ticks(self._low, self._high, _MAX_TICKS)
        if not self._is_logarithmic:
            return _choose_linear_ticks(self._low, self._high, self._axis.is_integer)
        if self._high - self._low < 1:
            return _choose_linear_ticks(10**self._low, 10**self._high, self._axis.is_integer)
        mantissas = (1, 3) if self._high - self._low < 2.5 else (1,)
        exponents = range(math.floor(self._low), math.ceil(self._high))
        values = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        values = [value for value in values if self._low <= math.log10(value) <= self._high]
        return [
            (value, _format_tick(value, value)) for value in values[:: math.ceil(len(values) / _MAX_TICKS)]
        ]


def _are_labels_separated(ticks: list[Tick]) -> bool:
    """Return True if the centered labels of adjacent `ticks` are at least half a character apart."""
    return all(
        (right - left) / 100 * _MIN_AXIS_WIDTH_IN_CHARACTERS >= (len(left_label) + len(right_label) + 1) / 2
        for (left, left_label), (right, right_label) in pairwise(ticks)
    )


def _choose_linear_ticks(low: float, high: float, is_integer: bool) -> list[Tick]:
    """Return the multiples in [`low`, `high`] of a step that is 1, 2 or 5 times a power of ten."""
    min_step = max((high - low) / _MAX_TICKS, 1 if is_integer else 0)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(mantissa * power for mantissa in (1, 2, 5, 10) if mantissa * power >= min_step)
    values = [multiple * step for multiple in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(value, _format_tick(value, step)) for value in values]


def _format_tick(value: float, step: float) -> str:
    """Return the shortest label that distinguishes `value` from `value` ± `step`."""
    if value == 0:
        return "0"
    digits = max(math.floor(math.log10(abs(value)) + 1e-9) - math.floor(math.log10(step) + 1e-9), 0)
    if not 1e-4 <= abs(value) < 1e12:
        mantissa, exponent = f"{value:.{digits}e}".split("e")
        text = f"{mantissa}e{int(exponent)}"
    else:
        unit, suffix = next(
            ((unit, suffix) for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if step >= unit / 2),
            (1.0, ""),
        )
        text = f"{value / unit:.13g}{suffix}"
    return text.replace("-", "\N{MINUS SIGN}")
