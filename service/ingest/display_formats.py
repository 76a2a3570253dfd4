"""Stata, SPSS and SAS store dates, times and durations as numbers. A variable's display format gives the unit."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from engine.errors import InputError
from engine.runtime.arrays import Floats
from service.ingest.arrow import Arrow
from service.ingest.cells import quote_text, to_cell_text
from service.ingest.grid import format_row_location
from service.ingest.options import Format

_DAY = 86_400


def _to_unix_seconds(*dates: str) -> Floats:
    return np.array(dates, "datetime64[s]").astype(np.float64)


_SAS_EPOCH, _SPSS_EPOCH, _YEAR_1, _YEAR_10000 = _to_unix_seconds(
    "1960-01-01", "1582-10-14", "0001-01-01", "10000-01-01"
)
_LEAP_SECOND_ENDS = np.sort(
    _to_unix_seconds(
        *(f"{year}-01-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)),
        *(f"{year}-07-01" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)),
    )
)


def _convert_days(days: Floats) -> Floats:
    return np.asarray(days * _DAY + _SAS_EPOCH)


def _convert_months(months: Floats) -> Floats:
    bounded = np.floor(np.clip(months, -1e6, 1e6)).astype(np.int64)
    return (np.datetime64("1960-01") + bounded).astype("datetime64[s]").astype(np.float64)


def _convert_weeks(weeks: Floats) -> Floats:
    """Stata's year has 52 weeks, of which the first starts on 1 January."""
    years, weeks = np.divmod(np.floor(weeks), 52)
    return np.asarray(_convert_months(12 * years) + 7 * _DAY * weeks)


def _convert_with_leap_seconds(milliseconds: Floats) -> Floats:
    seconds = milliseconds / 1000 + _SAS_EPOCH
    leap_second_starts = _LEAP_SECOND_ENDS + np.arange(len(_LEAP_SECOND_ENDS))
    return np.asarray(seconds - leap_second_starts.searchsorted(seconds, "right"))


class FormatFamily(NamedTuple):
    pattern: str
    """Matches the family's display formats. SPSS and SAS formats are matched without their width."""
    meaning: Literal["datetime", "clock", "duration"]
    """`clock` is a time of day if every value is within one day, and otherwise a duration."""
    to_seconds: Callable[[Floats], Floats] = np.asarray
    """Converts stored numbers to seconds: since 1970 for a datetime."""


_SAS_FAMILIES = (
    FormatFamily(
        r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[NTXZ]|LX)|NLDATM.*|EURDFDT",
        "datetime",
        lambda seconds: seconds + _SAS_EPOCH,
    ),
    FormatFamily(
        r"DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEK(DATE|DATX|DAY|[UVW])"
        r"|WORDDAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|YYWEEK[UVW]|(E|B|IS)8601DA|NLDATE.*"
        r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|HDATE|HEBDATE",
        "datetime",
        _convert_days,
    ),
    FormatFamily(r"TIME|TIMEAMPM|TOD|HHMM|(E|B|IS)8601(T[MXZ]|LZ)|NLTIME|NLTIMAP", "clock"),
    FormatFamily(r"HOUR|MMSS", "duration"),
)
_FAMILIES = {
    "sas7bdat": _SAS_FAMILIES,
    "xpt": _SAS_FAMILIES,
    "sav": (
        FormatFamily(
            r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS", "datetime", lambda seconds: seconds + _SPSS_EPOCH
        ),
        FormatFamily(r"TIME", "clock"),
        FormatFamily(r"[DM]TIME", "duration"),
    ),
    "dta": (
        FormatFamily(
            r"%-?t[cC]([Hh][Hh]|[Mm][Mm]|S?S|s+|[ap]\.?m\.?|[AP]\.?M\.?|[:._])+",
            "clock",
            lambda ms: ms / 1000,
        ),
        FormatFamily(r"%-?tc.*", "datetime", lambda ms: ms / 1000 + _SAS_EPOCH),
        FormatFamily(r"%-?tC.*", "datetime", _convert_with_leap_seconds),
        FormatFamily(r"%-?t?d.*", "datetime", _convert_days),
        FormatFamily(r"%-?tw.*", "datetime", _convert_weeks),
        FormatFamily(r"%-?tm.*", "datetime", _convert_months),
        FormatFamily(r"%-?tq.*", "datetime", lambda quarters: _convert_months(3 * np.floor(quarters))),
        FormatFamily(r"%-?th.*", "datetime", lambda halves: _convert_months(6 * np.floor(halves))),
    ),
}


def find_format_family(file_format: Format, display_format: str) -> FormatFamily | None:
    """Return the family of `display_format`, or None if it shows no date, time or duration."""
    name = display_format if file_format == "dta" else display_format.upper().rstrip("0123456789.")
    return next((family for family in _FAMILIES[file_format] if re.fullmatch(family.pattern, name)), None)


def convert_temporal(name: str, stored: Floats, family: FormatFamily, display_format: str) -> Arrow:
    """Return `stored` as timestamps, as the text of times of day, or as durations in float64 seconds.

    Raise `InputError`, naming the column `name`, for a datetime outside the years 1 to 9999.
    """
    is_missing = np.isnan(stored)
    with np.errstate(over="ignore", invalid="ignore"):
        seconds = np.where(is_missing, 0, family.to_seconds(np.nan_to_num(stored)))
    meaning = family.meaning
    if (
        meaning == "clock"
        and display_format.startswith(("%", "TOD"))
        and (np.abs(seconds) > 366 * _DAY).any()
    ):
        meaning, seconds = "datetime", seconds + _SAS_EPOCH  # These formats also show a datetime's time.
    if meaning == "datetime":
        if (is_invalid := ~((seconds >= _YEAR_1) & (seconds <= _YEAR_10000))).any():
            row = int(is_invalid.argmax())
            value = to_cell_text(float(stored[row]))
            raise InputError(
                f"Column {quote_text(name)}, {format_row_location(row)}: {value} with the format "
                f"{display_format} is not a date "
                f"in the years 1 to 9999. Correct it, or set an option: missing={value} to read it as a missing "
                f"value; types={name}:number to read the stored numbers."
            )
        return pa.array(np.round(seconds * 1e6).astype(np.int64), pa.timestamp("us"), mask=is_missing)
    if meaning == "clock" and ((seconds >= 0) & (seconds < _DAY)).all():
        times = pa.array(np.round(seconds * 1e6).astype(np.int64), pa.time64("us"), mask=is_missing)
        return times.cast(pa.large_string())
    return pa.array(seconds, mask=is_missing)
