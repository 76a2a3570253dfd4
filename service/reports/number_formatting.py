"""Formats numbers for reading, with no more digits than are significant."""

import math
from typing import TypeGuard

from engine.evaluation.intervals.methods import Interval

UNDEFINED = "\N{EN DASH}"
_MIN_DIGITS = 3
_MAX_DIGITS = 12
_FIXED_POINT_EXPONENTS = range(-6, 12)
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def format_number(value: float | None, interval: Interval | None = None) -> str:
    """Return `value` with three significant digits, or as many as distinguish the ends of `interval`."""
    if not is_finite(value):
        return UNDEFINED
    digits = _MIN_DIGITS
    if value and interval:
        width = interval[1] - interval[0]
        if abs(value) * 10**-_MAX_DIGITS < width < math.inf:
            digits = min(max(digits, _get_exponent(value) - _get_exponent(width) + 2), _MAX_DIGITS)
    return "".join(_format_significant(value, digits))


def format_prose_number(value: float | None, interval: Interval | None = None) -> str:
    """Return `format_number(value, interval)`, with "undefined" in place of a dash."""
    return format_number(value, interval) if is_finite(value) else "undefined"


def format_trimmed(value: float, digits: int = _MAX_DIGITS) -> str:
    """Return `value` with up to `digits` significant digits and no trailing zeros, as suits a user's setting."""
    if not math.isfinite(value):
        return UNDEFINED
    mantissa, power = _format_significant(value, digits)
    return (mantissa.rstrip("0").removesuffix(".") if "." in mantissa else mantissa) + power


def format_interval(interval: Interval | None) -> str:
    if not interval:
        return UNDEFINED
    low, high = (format_number(end, interval) for end in interval)
    if not math.isfinite(interval[1]):
        return f"{low} or more"
    return f"{low} to {high}" if math.isfinite(interval[0]) else f"{high} or less"


def format_count(count: float) -> str:
    """Return `count` with thousands separators. It may be fractional, since sums of weights replace counts."""
    return f"{count:,.0f}" if count % 1 == 0 else format_number(count)


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    return f"{format_trimmed(100 * fraction, 4)}%"


def format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return UNDEFINED
    return "<\N{NO-BREAK SPACE}0.0001" if p_value < 0.0001 else f"{p_value:.2g}"


def format_param_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return format_trimmed(value, _MIN_DIGITS)
    if isinstance(value, list):
        return "\N{MULTIPLICATION SIGN}".join(map(format_param_value, value))
    return "none" if value is None else str(value)


def _format_significant(value: float, digits: int) -> tuple[str, str]:
    """Return `value` as a mantissa and a power of ten, which is "" where fixed-point notation is used."""
    if value == 0:
        return "0", ""
    # The exponent is read after rounding, which can carry into another digit, as from 0.9996 to 1.00.
    mantissa, exponent_text = f"{value:.{digits - 1}e}".split("e")
    if (exponent := int(exponent_text)) in _FIXED_POINT_EXPONENTS:
        mantissa, power = f"{value:,.{max(digits - exponent - 1, 0)}f}", ""
    else:
        power = "\N{MULTIPLICATION SIGN}10" + str(exponent).translate(_SUPERSCRIPTS)
    return mantissa.replace("-", "\N{MINUS SIGN}"), power


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
