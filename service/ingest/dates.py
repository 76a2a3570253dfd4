"""Parses the text of one cell as a date, a time of day or a duration."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from service.ingest.cells import NAN

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_DAY = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. 年]) ?"
    r"(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:\2 ?|[.,]? |月)(\d{1,4})日?,? *",
    re.ASCII,
)
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>.*)",
    re.ASCII,
)
_UTC_OFFSET = re.compile(r"(?:z|utc|gmt)?(?:([+-])(\d\d|\d(?!\d)):?(\d\d)?(?::(\d\d))?)?", re.ASCII)
_CLOCK_DURATION = re.compile(
    r"(?:(?P<days>-?\d{1,6}) days?,? \+?|(?P<sign>-))?"
    r"(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?",
    re.ASCII,
)
_ISO_DURATION = re.compile(
    r"(?P<sign>-)?p(?:(?P<days>-?\d{1,6})d)?"
    r"t(?=\d)(?:(?P<hours>\d{1,9})h)?(?:(?P<minutes>\d{1,9})m)?(?:(?P<seconds>\d{1,12}(?:[.,]\d+)?)s)?",
    re.ASCII,
)
_SECONDS_BY_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_BEFORE_TIME = re.compile(r"[t ](?=\d\d?:)")
_MONTH_ONLY = re.compile(r"((?:19|20)\d\d)-(\d\d)|([a-z]{3,9}|\d\d?(?=/(?:19|20)))[ /-](\d{4})", re.ASCII)
_SAS_DAY = re.compile(r"^(\d\d)([a-z]{3})(\d{4})")
_MAX_DATE_LENGTH = 60
_UNIX_EPOCH_SERIAL = 25_569
DEFAULT_LAST_YEAR = 2068
"""The latest year that a two-digit year can mean. As in POSIX, 68 is 2068 and 69 is 1969."""


class Date(NamedTuple):
    """Seconds since 1970 under each order of day, month and year. NaN for an order that gives no valid date."""

    dmy: float
    mdy: float
    ymd: float
    utc_offset: float = NAN
    """Seconds east of UTC. If it is NaN, the other fields are on the local clock, and otherwise in UTC."""


NOT_A_DATE = Date(NAN, NAN, NAN)


def _to_midnight_seconds(year: str, month: str, day: str, last_year: int = DEFAULT_LAST_YEAR) -> float:
    """Return the seconds since 1970 at the start of the day, or NaN. A two-digit `year` is at most `last_year`."""
    if len(year) not in (2, 4) or len(day) > 2:
        return NAN
    try:
        full_year = int(year) if len(year) == 4 else last_year - (last_year - int(year)) % 100
        return datetime(full_year, _MONTHS.get(month) or int(month), int(day), tzinfo=UTC).timestamp()
    except ValueError:
        return NAN


def parse_utc_offset(text: str) -> float:
    """Return the seconds east of UTC in `text`, such as `Z`, `+09:00` or `GMT-5`, or NaN."""
    if not text or not (match := _UTC_OFFSET.fullmatch(text.lower())):
        return NAN
    sign, hours, minutes, seconds = match.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes) + int(seconds))


@lru_cache(4096)
def _parse_clock_time(text: str) -> tuple[float, float]:
    """Return the seconds since midnight in `text`, less any UTC offset, and that offset or NaN."""
    if not (match := _TIME.fullmatch(text)):
        return NAN, NAN
    hour, minute = int(match["hour"]), int(match["minute"])
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if match["half"] else 24) or minute > 59 or second >= 61:
        return NAN, NAN
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    offset = parse_utc_offset(match["zone"])
    return 3600 * hour + 60 * minute + second - (offset if match["zone"] else 0), offset


@lru_cache(4096)
def _parse_day(text: str, last_year: int) -> Date:
    """Return the date in the lower-case `text`, which has no time part, or `NOT_A_DATE`."""
    if not (match := _DAY.fullmatch(_SAS_DAY.sub(r"\1 \2 \3", text))):
        return NOT_A_DATE
    first, separator, second, third = match.groups()
    if first.isalpha():
        return Date(*[_to_midnight_seconds(third, first, second, last_year)] * 3)
    if second.isdigit() and separator == " ":
        return NOT_A_DATE
    year_first = _to_midnight_seconds(first, second, third, last_year)
    if len(first) == 4:
        return Date(year_first, year_first, year_first)
    day_first = _to_midnight_seconds(third, second, first, last_year)
    if second.isalpha():
        return Date(day_first, day_first, year_first if len(third) == 2 else day_first)
    if (
        len(third) == 2 and separator != "/" and len(first + second) < 4
    ):  # A version or a code, such as 1.2.10.
        return NOT_A_DATE
    return Date(day_first, _to_midnight_seconds(third, first, second, last_year), year_first)


def parse_date(text: str, last_year: int = DEFAULT_LAST_YEAR) -> Date:
    """Return the date and optional time in `text`, or `NOT_A_DATE`. A two-digit year is at most `last_year`."""
    if len(text) > _MAX_DATE_LENGTH:
        return NOT_A_DATE
    day, *time = _BEFORE_TIME.split(text.lower(), 1)
    dmy, mdy, ymd, _ = _parse_day(day, last_year)
    seconds, offset = _parse_clock_time(*time) if time else (0, NAN)
    return Date(dmy + seconds, mdy + seconds, ymd + seconds, offset)


def parse_time_of_day(text: str) -> float:
    """Return the seconds since midnight in `text`, or NaN. `10:00-11:00` is a range, so no offset is accepted."""
    seconds, offset = _parse_clock_time(text.lower())
    return seconds % 86_400 if math.isnan(offset) and seconds <= 86_400 else NAN


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, such as `25:30`, `-0:30:00`, `1 days 01:30:00` or `PT1H30M`, or NaN."""
    text = text.lower()
    match = _CLOCK_DURATION.fullmatch(text) or _ISO_DURATION.fullmatch(text)
    if not match:
        return NAN
    seconds = sum(
        float((match[unit] or "0").replace(",", ".")) * size for unit, size in _SECONDS_BY_UNIT.items()
    )
    return -seconds if match["sign"] else seconds


def parse_month(text: str) -> Date:
    """Return the first day of the month in `text`, such as 2024-03, 03/2024 or Mar 2024, or `NOT_A_DATE`."""
    match = _MONTH_ONLY.fullmatch(text.lower())
    return (
        Date(*[_to_midnight_seconds(match[1] or match[4], match[2] or match[3], "1")] * 3)
        if match
        else NOT_A_DATE
    )


def parse_declared_date(text: str, last_year: int = DEFAULT_LAST_YEAR) -> Date:
    """Return the date in `text`, from a column that is declared to hold dates.

    Unlike `parse_date`, it accepts a month, and digits that are a year, a spreadsheet serial, YYYYMMDD or Unix time.
    """
    match = re.fullmatch(r"(\d{4,13})(\.\d+)?", text, re.ASCII)
    if not match:
        return parse_month(text) if _MONTH_ONLY.fullmatch(text.lower()) else parse_date(text, last_year)
    digit_count, seconds, offset = len(match[1]), NAN, NAN
    if digit_count in (4, 8) and not match[2]:
        seconds = _to_midnight_seconds(text[:4], text[4:6] or "1", text[6:] or "1")
    elif digit_count == 5:
        seconds = round((float(text) - _UNIX_EPOCH_SERIAL) * 86_400, 3)
    elif digit_count in (9, 10, 12, 13):
        seconds, offset = float(text) / (1000 if digit_count > 10 else 1), 0
    return Date(seconds, seconds, seconds, offset)


def parse_formatted_date(pattern: str, text: str, last_year: int = DEFAULT_LAST_YEAR) -> Date:
    """Return the date in `text` by the `strptime` `pattern`, falling back to `parse_declared_date`."""
    try:
        parsed = datetime.strptime(text, pattern)
        if "%y" in pattern:
            parsed = parsed.replace(year=last_year - (last_year - parsed.year) % 100)
    except ValueError, re.error:
        return parse_declared_date(text, last_year)
    seconds, offset = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp(), parsed.utcoffset()
    return Date(seconds, seconds, seconds, NAN if offset is None else offset.total_seconds())
