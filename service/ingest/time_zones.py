"""Parses UTC offsets, records those of a training column, and converts new rows to that column's time zone."""

import re
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.errors import InputError
from engine.runtime.arrays import Bools, Floats
from engine.schema import Finding
from engine.table import Column, format_utc_offset
from service.ingest.arrow import Arrow, to_numpy, to_seconds
from service.ingest.cells import NAN, quote_text
from service.ingest.dates import parse_utc_offset
from service.ingest.options import ColumnRule

LOCAL = "local"
"""The `time_zone` of a column in which no value has a UTC offset."""

_SUMMER_TIME_SECONDS = 3600
_PROBE_COUNT = 200
_TWO_YEARS_OF_WEEKS = 7 * 86_400 * np.arange(105)
_BEFORE_OFFSET = re.compile(r".*(?=[+\-Z])")


def parse_iso_datetimes(texts: Arrow) -> tuple[Floats, Floats | None] | None:
    """Return the seconds since 1970 and the UTC offsets of ISO 8601 `texts`, if all have an offset or none has."""
    for time_zone in None, "UTC":
        try:
            texts[:1].cast(pa.timestamp("us", time_zone))
            seconds = to_seconds(texts.cast(pa.timestamp("us", time_zone)))
        except pa.ArrowInvalid:
            continue
        return seconds, _parse_offset_suffixes(texts) if time_zone else None
    return None


def _parse_offset_suffixes(texts: Arrow) -> Floats:
    suffixes = pc.utf8_slice_codeunits(texts, -len("+00:00"))
    encoded = pc.if_else(pc.ends_with(suffixes, "Z"), "Z", suffixes).dictionary_encode()
    offsets = [parse_utc_offset(_BEFORE_OFFSET.sub("", text, 1)) for text in encoded.dictionary.to_pylist()]
    return np.array([*offsets, NAN]).take(to_numpy(encoded.indices, len(offsets)))


def compute_utc_offsets(name: str, seconds: Floats, time_zone: str) -> Floats:
    """Return the UTC offset that `time_zone` has at each of `seconds` since 1970. `name` is the column's."""
    integer_seconds = np.floor(np.nan_to_num(seconds)).astype(np.int64)
    try:
        clock_times = pc.local_timestamp(pa.array(integer_seconds, pa.timestamp("s", time_zone)))
    except pa.ArrowInvalid:
        raise InputError(
            f"Column {quote_text(name)}: unknown time zone {quote_text(time_zone)}. Use an IANA name or a UTC offset."
        ) from None
    return to_seconds(clock_times) - integer_seconds


def record_time_zone(column: Column, rule: ColumnRule) -> None:
    """Set `rule.time_zone` or `rule.utc_offsets` from the datetime `column`, unless the file named a zone."""
    if column.utc_offsets is None:
        rule.time_zone = LOCAL
    elif not rule.time_zone:
        rule.utc_offsets = list(filter(None, map(format_utc_offset, np.unique(column.utc_offsets).tolist())))
        if 0 < np.nanmax(column.utc_offsets) - np.nanmin(column.utc_offsets) <= _SUMMER_TIME_SECONDS:
            has_offset = ~np.isnan(column.utc_offsets)
            rule.time_zone = _infer_time_zone(column.values[has_offset], column.utc_offsets[has_offset])


@cache
def _list_time_zones() -> list[str]:
    return sorted(name for name in zoneinfo.available_timezones() if "/" in name)


def _infer_time_zone(seconds: Floats, offsets: Floats) -> str | None:
    """Return a time zone that has `offsets` at `seconds`, or None.

    Of several, it returns one whose offsets in the next two years are the most common among them.
    """
    order = np.argsort(seconds)
    changes = np.flatnonzero(np.diff(offsets[order]))[:_PROBE_COUNT]
    evenly_spaced = np.linspace(0, len(order) - 1, _PROBE_COUNT).astype(np.intp)
    probes = order[np.unique(np.concatenate([changes, changes + 1, evenly_spaced]))]
    instants = np.concatenate([seconds[probes], seconds.max() + _TWO_YEARS_OF_WEEKS])
    zones_by_future: dict[bytes, list[str]] = {}
    for time_zone in _list_time_zones():
        with suppress(InputError):
            past, future = np.split(compute_utc_offsets("", instants, time_zone), [len(probes)])
            if np.array_equal(past, offsets[probes]):
                zones_by_future.setdefault(future.tobytes(), []).append(time_zone)
    return max(zones_by_future.values(), key=len)[0] if zones_by_future else None


def has_time_zone_record(rule: ColumnRule) -> bool:
    return bool(rule.time_zone or rule.utc_offsets)


def find_rows_without_offset(column: Column) -> Bools:
    """Return a mask of the rows of `column` that hold a datetime without a UTC offset."""
    return ~column.missing & (column.utc_offsets is None or np.isnan(column.utc_offsets))


def to_training_clock(
    column: Column, rule: ColumnRule, locate: Callable[[int], str]
) -> tuple[Column, list[Finding]]:
    """Return `column` without offsets, on the clock of the training column that `rule` describes, and findings.

    A value without an offset keeps its clock time. A rule that records no zone describes a column stored in UTC.
    """
    if not has_time_zone_record(rule):
        return Column.from_numbers(column.name, column.values, "datetime"), []
    offsets = np.full(len(column.values), NAN) if column.utc_offsets is None else column.utc_offsets
    has_offset, findings = ~np.isnan(offsets) & ~column.missing, []
    training_zone = ", ".join(rule.utc_offsets or ()) or rule.time_zone

    def describe_first(mask: Bools) -> str:
        row = int(mask.argmax())
        text = f"{np.datetime64(int(column.local_values[row]), 's')}{format_utc_offset(float(offsets[row]))}"
        return f"Column {quote_text(column.name)}, {locate(row)}: {text}"

    def report(mask: Bools, problem: str, reading: str = "read by their clock time as written") -> None:
        if mask.any():
            message = f"{describe_first(mask)} {problem}. Such values ({mask.sum():,}) were {reading}."
            findings.append(Finding(code="time_zone_assumed", message=message))

    if rule.time_zone == LOCAL:
        report(has_offset, "has a UTC offset, but the training column had none")
        return Column.from_numbers(column.name, column.local_values, "datetime"), findings
    report(
        find_rows_without_offset(column), f"has no UTC offset, but the training column was in {training_zone}"
    )
    training_offsets = list(map(parse_utc_offset, rule.utc_offsets or ()))
    is_utc, is_unseen = has_offset & (offsets == 0), has_offset & ~np.isin(offsets, training_offsets)
    target_offsets: Floats | float
    if rule.time_zone:
        target_offsets = compute_utc_offsets(column.name, column.values, rule.time_zone)
        is_converted = (is_unseen | is_utc) & (offsets != target_offsets)
        is_unseen = is_converted
    elif len(training_offsets) == 1:
        target_offsets = training_offsets[0]
        is_summer_time = ~is_utc & (np.abs(offsets - target_offsets) == _SUMMER_TIME_SECONDS)
        is_converted = is_unseen & ~(is_summer_time & (target_offsets != 0))
    elif (is_unseen & is_utc).any():
        raise InputError(
            f"{describe_first(is_unseen & is_utc)} is in UTC, which does not give its local clock time: the "
            f"training column had several offsets ({training_zone}). Send it with its local offset."
        )
    else:
        target_offsets, is_converted = NAN, np.zeros_like(is_unseen)
    if training_offsets:  # A conversion to a zone that the file named assumes nothing.
        problem = f"has another UTC offset than the training column ({training_zone})"
        report(is_converted, problem, f"converted to {rule.time_zone or training_zone}")
        report(is_unseen & ~is_converted, problem)
    clock_times = np.where(is_converted, column.values + target_offsets, column.local_values)
    return Column.from_numbers(column.name, clock_times, "datetime"), findings
