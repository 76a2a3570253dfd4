"""The typed table that is the input of every job."""

import difflib
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from engine.errors import InputError
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.schema import Finding, Label

ColumnType = Literal["number", "category", "boolean", "datetime", "time"]

MISSING_CODE = -1


def normalize_text(text: str) -> str:
    """Return `text` normalized for case, surrounding whitespace and Unicode composition."""
    return unicodedata.normalize("NFC", text).strip().casefold()


def to_number_label(value: float) -> int | float:
    """Return `value` as an int if it is integral and exact, so that it prints as 3, not 3.0."""
    return int(value) if float(value).is_integer() and abs(value) <= 2**53 else float(value)


def format_time_of_day(seconds: float) -> str:
    """Return `seconds` since midnight as HH:MM:SS, followed by the microseconds if there are any."""
    whole_seconds, microseconds = divmod(round(seconds * 1e6), 10**6)
    text = f"{whole_seconds // 3600:02}:{whole_seconds // 60 % 60:02}:{whole_seconds % 60:02}"
    return f"{text}.{microseconds:06}" if microseconds else text


def format_utc_offset(seconds: float) -> str:
    """Return the ISO 8601 suffix for `seconds` east of UTC: `Z`, `+09:00`, or the empty string for NaN."""
    if math.isnan(seconds):
        return ""
    if not seconds:
        return "Z"
    hours_minutes_seconds = format_time_of_day(abs(seconds))
    return ("-" if seconds < 0 else "+") + hours_minutes_seconds.removesuffix(":00")


def describe_rows(rows: Ints) -> str:
    return f"row {rows[0]}" + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")


def to_label_key(label: Label) -> str | float:
    """Return a key that is equal for equivalent labels: `Yes` and `yes`, true and `TRUE`, 3 and `3.0`."""
    text = normalize_text(str(label))
    try:
        return float(text) if len(text) < 16 and math.isfinite(float(text)) else text
    except ValueError:
        return text


def find_label(labels: Sequence[Label], requested_label: Label, field: str) -> int:
    """Return the index of `requested_label` in `labels`, or raise an `InputError` that names `field`."""
    exact = [i for i, label in enumerate(labels) if label == requested_label]
    matches = exact or [
        i for i, label in enumerate(labels) if to_label_key(label) == to_label_key(requested_label)
    ]
    if len(matches) != 1:
        listed_labels = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise InputError(
            f"{field}: {requested_label!r} is not one of the column's values, which are {listed_labels}."
        )
    return matches[0]


@dataclass(frozen=True, eq=False)
class RawCellText:
    """The source text of values that do not print as they were written, such as `1.10`, `NA` or `36 months`.

    Row i was written as `texts[codes[i] - 1]`, or as its value if the code is 0. `codes` is empty if `texts` is.
    """

    texts: Sequence[str] = ()
    codes: Array = field(default_factory=lambda: np.empty(0, np.uint8))


@dataclass(frozen=True, eq=False)
class Column:
    """One column. `values` may be read-only, and is never written to.

    A number is float64, a time is float64 seconds since midnight, and a datetime is float64 seconds since 1970:
    in UTC where the value has a UTC offset, and otherwise on its local clock. All are NaN where missing and
    never infinite. A category or boolean is int32 codes into `levels`, -1 where missing. Levels are
    sorted, and a boolean's false comes before its true.
    """

    name: str
    type: ColumnType
    values: Array
    n_missing: int
    n_distinct: int
    levels: Sequence[Label] = ()
    spellings: RawCellText | None = None
    """None if the values were not parsed from text, or their text was not retained."""
    value_labels: Mapping[str, str] | None = None
    """The level for each code of a Stata or SPSS variable."""
    findings: Sequence[Finding] = ()
    """What was merged, assumed or treated as missing when this column was parsed."""
    utc_offsets: Array | None = None
    """For each datetime, float32 seconds east of UTC, or NaN if it has no offset. None if no value has one."""

    @classmethod
    def from_numbers(cls, name: str, values: Floats, type: ColumnType = "number") -> Self:
        values = np.ascontiguousarray(values, dtype=np.float64)
        sorted_values = np.sort(values)
        present = sorted_values[: np.searchsorted(sorted_values, np.nan)]
        n_distinct = int(np.count_nonzero(present[1:] != present[:-1])) + bool(len(present))
        return cls(name, type, values, len(values) - len(present), n_distinct)

    @classmethod
    def from_codes(
        cls, name: str, codes: Ints, levels: Sequence[Label], type: ColumnType = "category"
    ) -> Self:
        codes = np.ascontiguousarray(codes, dtype=np.int32)
        counts = np.bincount(codes + 1, minlength=1)
        return cls(name, type, codes, int(counts[0]), int(np.count_nonzero(counts[1:])), levels)

    @classmethod
    def from_values(cls, name: str, values: Iterable[Any]) -> Self:
        """Return a column from a Python or NumPy sequence, in which None or NaN is a missing value."""
        array = np.asarray(values)
        if array.dtype.kind in "iuf":
            return cls.from_numbers(name, array)
        if array.dtype.kind == "M":
            return cls.from_numbers(
                name, (array - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "datetime"
            )
        items = [None if value != value else value for value in np.asarray(values, dtype=object).tolist()]
        present = {value for value in items if value is not None}
        if all(isinstance(value, int | float) and not isinstance(value, bool) for value in present):
            return cls.from_numbers(name, np.array(items, dtype=np.float64))
        levels = sorted(present, key=str)
        code_by_level = {level: code for code, level in enumerate(levels)}
        codes = np.array([code_by_level.get(value, MISSING_CODE) for value in items])
        is_boolean = all(isinstance(level, bool) for level in levels)
        return cls.from_codes(name, codes, levels, "boolean" if is_boolean else "category")

    @property
    def is_categorical(self) -> bool:
        return self.type in ("category", "boolean")

    def to_labels(self, values: Array) -> list[Label]:
        """Return the labels of `values`, which are non-missing values of this column."""
        if self.type == "datetime":
            return self._format_datetimes(values)
        if self.type == "time":
            return list(map(format_time_of_day, values.tolist()))
        return [
            self.levels[value] if self.is_categorical else to_number_label(value) for value in values.tolist()
        ]

    def _format_datetimes(self, values: Floats) -> list[Label]:
        offsets = self.find_utc_offsets(values)
        clock_times = np.floor(values + offsets).astype(np.int64).view("datetime64[s]")
        return [
            f"{clock_time}{format_utc_offset(offset)}"
            if offset
            else str(clock_time).removesuffix("T00:00:00")
            for clock_time, offset in zip(clock_times, offsets.tolist(), strict=True)
        ]

    def find_utc_offsets(self, values: Floats) -> Floats:
        """Return the UTC offset of the first row that holds each of `values`, or 0 where it has none."""
        if self.utc_offsets is None:
            return np.zeros(len(values))
        distinct, first_rows = np.unique(self.values, return_index=True)
        return np.nan_to_num(self.utc_offsets[first_rows[distinct.searchsorted(values)]]).astype(np.float64)

    @property
    def local_values(self) -> Array:
        """`values`, with each datetime on its own local clock."""
        return self.values if self.utc_offsets is None else self.values + np.nan_to_num(self.utc_offsets)

    def take(self, rows: Ints) -> Self:
        """Return the column's `rows`. `n_missing` and `n_distinct` still describe the whole column."""
        offsets = None if self.utc_offsets is None else self.utc_offsets[rows]
        return replace(self, values=self.values[rows], spellings=None, utc_offsets=offsets)

    @property
    def missing(self) -> Bools:
        return np.asarray(self.values == MISSING_CODE if self.is_categorical else np.isnan(self.values))


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length, with unique names."""

    columns: Sequence[Column]
    n_rows: int
    findings: Sequence[Finding] = ()
    """Parsing decisions that affect every column, such as dropped rows."""

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[Any]]) -> Self:
        """Return a table from a mapping of names to sequences, such as a dict of lists or a data frame."""
        table_columns = [Column.from_values(str(name), columns[name]) for name in columns]
        return cls(table_columns, len(table_columns[0].values))

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        """Return a table without rows, for resolving column `names`."""
        return cls([Column(name, "number", np.empty(0), 0, 0) for name in names], 0)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def _by_normalized_name(self) -> dict[str, list[Column]]:
        columns_by_name: dict[str, list[Column]] = {}
        for column in self.columns:
            columns_by_name.setdefault(normalize_text(column.name), []).append(column)
        return columns_by_name

    def column(self, name: str, field: str = "column") -> Column:
        """Return the column called `name`, ignoring case and surrounding whitespace if that is unambiguous."""
        if name in self._by_name:
            return self._by_name[name]
        matches = self._by_normalized_name.get(normalize_text(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            spellings = " or ".join(repr(column.name) for column in matches)
            raise InputError(f"{field}: {name!r} could be {spellings}. Spell it exactly.")
        names = list(self._by_name)
        close_matches = difflib.get_close_matches(name[:100], names[:2000], n=1)
        listed_names = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
        hint = f"Did you mean {close_matches[0]!r}? " if close_matches else ""
        raise InputError(f"{field}: there is no column {name!r}. {hint}The columns are {listed_names}.")
