"""Parses a column of text as numbers or dates, and resolves its convention: the decimal mark or the date order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Literal, cast

import numpy as np

from engine.errors import InputError
from engine.runtime.arrays import Bools, Floats, Ints
from engine.table import Column
from service.ingest.cells import CURRENCIES, PLACEHOLDERS, is_code, quote_text
from service.ingest.dates import (
    DEFAULT_LAST_YEAR,
    Date,
    parse_date,
    parse_declared_date,
    parse_formatted_date,
)
from service.ingest.number_parsing import parse_numbers
from service.ingest.options import DateOrder, DecimalMark
from service.ingest.typing_state import TypingState

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")

type ValueType = Literal["number", "datetime", "time", "duration"]
_NOUNS = {"number": "number", "datetime": "date", "time": "clock time", "duration": "duration"}

_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|day)(?![a-z]))|Date$|_at$")
_BIRTH_NAME = re.compile(r"(?i)birth|(?<![a-z])(dob|born|bday)(?![a-z])|geburt|naissance|na[s]?cim|nascita")
_RARE_FRACTION = 0.1
_SECONDS_PER_YEAR = 365 * 86_400
_SECONDS_AT_YEAR_10000 = 253_402_300_800
LOW_CARDINALITY = 25


@dataclass
class DistinctCells:
    """A column's dictionary-encoded text. Row i holds `distinct[codes[i]]`, and an empty string is missing."""

    name: str
    distinct: Sequence[str]
    codes: Ints
    counts: Ints

    def find_first(self, mask: Bools) -> tuple[int, str]:
        """Return the index and the text of the first row whose distinct text is selected by `mask`."""
        row = int(np.argmax(mask[self.codes]))
        return row, self.distinct[self.codes[row]]


@dataclass
class Interpretations:
    """The values of a column's distinct cells under each convention that is valid for all of them."""

    cells: DistinctCells
    type: ValueType
    by_convention: dict[str, Floats]
    thousands_separators: str = ""
    utc_offsets: Floats | None = None

    def to_column(self, convention: str, state: TypingState) -> Column:
        """Return the numbers or datetimes under `convention`, with a value for each row."""
        name, values, codes = self.cells.name, self.by_convention[convention], self.cells.codes
        if self.type == "datetime":
            distinct = build_datetime_column(name, values, self.utc_offsets, state)
        else:
            distinct = build_number_column(name, values, state)
        return replace(distinct.take(codes), n_missing=int(self.cells.counts[distinct.missing].sum()))

    def find_ambiguous_cells(self) -> Bools:
        """Return a mask of the distinct cells whose value depends on the convention."""
        first, *others = self.by_convention.values()
        differs = np.zeros(len(first), bool)
        for other in others:
            differs |= (first != other) & ~np.isnan(first)
        return differs


def _find_missing_cells(cells: DistinctCells, is_parsed: Bools, state: TypingState) -> dict[int, str]:
    """Return the `cells`, by index, that are empty or are placeholders for a missing number or date."""
    placeholders = PLACEHOLDERS if state.options.usual_missing else ()
    unparsed_cells = ((index, cells.distinct[index]) for index in np.flatnonzero(~is_parsed).tolist())
    return {index: cell for index, cell in unparsed_cells if not cell or cell.lower() in placeholders}


def _is_mixed(cells: DistinctCells, is_parsed: Bools, is_word: Bools) -> bool:
    """Return True if the words among `cells` are systematic, as in ticket numbers or 1, 2, 3+, and not typos."""
    n_values, n_words = int(cells.counts[is_parsed].sum()), int(cells.counts[is_word].sum())
    n_levels, distinct_word_count = np.count_nonzero(is_parsed), np.count_nonzero(is_word)
    if n_levels > LOW_CARDINALITY and distinct_word_count <= 3:
        return False
    if n_levels <= LOW_CARDINALITY and cells.counts[is_word].min() >= 3 and n_values >= 3 * n_levels:
        return True
    return n_words >= n_values or n_words > max(2, _RARE_FRACTION * (n_values + n_words))


def interpret_cells(
    cells: DistinctCells,
    value_type: ValueType,
    values_by_convention: dict[str, Floats],
    state: TypingState,
    declared: bool,
    required_convention: str | None,
) -> Interpretations | None:
    """Return the entries of `values_by_convention` that are valid for all `cells`, or only `required_convention`.

    Returns None if the column is not of `value_type`. Raises `InputError` if it is, except for a few cells.
    """
    name, noun = cells.name, _NOUNS[value_type]
    valid = {convention: ~np.isnan(values) for convention, values in values_by_convention.items()}
    is_parsed = np.logical_or.reduce(list(valid.values()))
    if not declared and not is_parsed.any():
        return None
    missing_cells, is_missing = _find_missing_cells(cells, is_parsed, state), np.zeros(len(is_parsed), bool)
    is_missing[list(missing_cells)] = True
    is_word = ~is_parsed & ~is_missing
    if not declared and is_word.any() and _is_mixed(cells, is_parsed, is_word):
        if cells.counts[is_parsed].sum() >= _RARE_FRACTION * cells.counts[~is_missing].sum():
            message = (
                f"holds both {noun}s and words, such as {quote_text(cells.find_first(is_word)[1])}, "
                "so it was read as a category. "
                "If the words mean that a value is missing, list them in `missing`."
            )
            state.add_finding("mixed_column", name, message)
        return None
    if is_word.any():
        row, cell = cells.find_first(is_word)
        other_count = np.count_nonzero(is_word) - 1
        units = (
            "; units_row=true if this row holds units, or skip_rows if it holds the names" if row == 0 else ""
        )
        raise state.build_cell_error(
            name,
            row,
            cell,
            f"is not a {noun}"
            + (f", and neither are {other_count:,} other value(s) there" if other_count else ""),
            "Correct it",
            f"set an option: missing={cell[:60]} to read it as a missing value; "
            f"types={name}:category to read the column as labels{units}",
        )
    valid_conventions = [
        candidate
        for candidate in ([required_convention] if required_convention else values_by_convention)
        if (valid[candidate] | is_missing).all()
    ]
    if not valid_conventions:
        best = required_convention or max(
            values_by_convention, key=lambda candidate: cells.counts[valid[candidate]].sum()
        )
        setting = f"{'decimal' if value_type == 'number' else 'date_order'}={best}"
        problem = f"is not a {noun} with {setting}" + (
            "" if required_convention else ", which fits most of the column"
        )
        fix = f"Write every {noun} in one way"
        raise state.build_cell_error(
            name, *cells.find_first(~valid[best] & ~is_missing), problem, fix, f"set types={name}:category"
        )
    if placeholders := list(filter(None, missing_cells.values())):
        state.placeholders.update(placeholders)
        message = f"has {', '.join(map(quote_text, placeholders))} among its {noun}s, read as missing."
        state.add_finding("placeholders", name, message)
    if len(valid_conventions) == 1 and not all(
        np.array_equal(values_by_convention[valid_conventions[0]], candidate, True)
        for candidate in values_by_convention.values()
    ):
        state.observed_conventions.add(valid_conventions[0])
    return Interpretations(
        cells, value_type, {convention: values_by_convention[convention] for convention in valid_conventions}
    )


def build_infinity_error(state: TypingState, name: str, row: int, cell: str) -> InputError:
    return state.build_cell_error(
        name,
        row,
        cell,
        "is infinite, which no model can use",
        "Correct it",
        f"set missing={cell} to read it as missing",
    )


def interpret_numbers(cells: DistinctCells, state: TypingState, declared: bool) -> Interpretations | None:
    """Return `cells` as numbers in their most frequent unit, or None if they are words or codes."""
    parsed_values, cell_units, thousands_separators = parse_numbers(cells.distinct)
    is_unitless = cell_units == ""
    count_by_unit = {
        unit: cells.counts[cell_units == unit].sum()
        for unit in dict.fromkeys(cell_units[~is_unitless].tolist())
    }
    unit = max(count_by_unit, key=count_by_unit.__getitem__, default="")
    if unit:
        is_mostly_unitless = (
            cells.counts[
                is_unitless & (np.fmax(*parsed_values.T) != 0) & ~np.isnan(np.fmax(*parsed_values.T))
            ].sum()
            > count_by_unit[unit]
        )
        if is_mostly_unitless and unit not in CURRENCIES:
            parsed_values[~is_unitless], unit = np.nan, ""
        else:
            is_compatible = is_unitless & ((parsed_values[:, 0] == 0) | (unit in CURRENCIES))
            parsed_values[(cell_units != unit) & ~is_compatible] = np.nan
    if not declared and not unit and all(cell.isdigit() or "." not in cell for cell in cells.distinct):
        code = next(filter(is_code, cells.distinct), None)
        if code and not any("," in cell for cell in cells.distinct):
            message = (
                f"was read as a category, to keep every digit of values such as {quote_text(code)}. "
                f"If they are quantities, set types={cells.name}:number."
            )
            state.add_finding("digits_kept", cells.name, message)
            return None
    infinite = np.isinf(parsed_values[:, 0]) | np.isinf(parsed_values[:, 1])
    if not declared and not np.isfinite(parsed_values).any():
        return None
    values_by_mark = dict(zip(DECIMAL_MARKS, parsed_values.T, strict=True))
    interpretations = interpret_cells(cells, "number", values_by_mark, state, declared, state.options.decimal)
    if interpretations and infinite.any():
        raise build_infinity_error(state, cells.name, *cells.find_first(infinite))
    if interpretations:
        interpretations.thousands_separators = "".join(sorted(thousands_separators))
        if unit:
            state.rules[cells.name].unit = unit
            state.add_finding(
                "units_in_cells", cells.name, f"was read as numbers, without the unit {quote_text(unit)}."
            )
    return interpretations


def _parse_dates(
    cells: DistinctCells, parse: Callable[[str, int], Date], last_year: int
) -> tuple[dict[str, Floats], Floats]:
    """Return the seconds of each distinct value under each date order, and the UTC offsets."""
    dates = (parse(cell, last_year) for cell in cells.distinct)
    *seconds, offsets = np.fromiter(chain.from_iterable(dates), float).reshape(-1, len(Date._fields)).T
    return dict(zip(DATE_ORDERS, seconds, strict=True)), offsets


def interpret_dates(cells: DistinctCells, state: TypingState, declared: bool) -> Interpretations | None:
    """Return `cells` as dates, or None. Infers the century of two-digit years unless the column's rule sets it."""
    rule, now = state.rules[cells.name], datetime.now(UTC)
    parse: Callable[[str, int], Date] = parse_declared_date if declared else parse_date
    if rule.date_format:
        parse = partial(parse_formatted_date, rule.date_format)
    is_birth = _BIRTH_NAME.search(cells.name)
    last_year = rule.last_year or (now.year if is_birth else DEFAULT_LAST_YEAR)
    values_by_convention, offsets = _parse_dates(cells, parse, last_year)
    interpretations = interpret_cells(
        cells, "datetime", values_by_convention, state, declared, state.options.date_order
    )
    if interpretations is None:
        return None
    interpretations.utc_offsets = offsets
    if rule.last_year or not state.takes_options:
        return interpretations
    order, dates = next(iter(interpretations.by_convention.items()))
    if is_birth:
        rule.last_year = last_year
    elif np.fmax.reduce(dates) > now.timestamp():
        past_dates, _ = _parse_dates(cells, parse, now.year)
        if (is_shifted := past_dates[order] < dates).any():
            # Choose the century that gives the column the shorter date range.
            if _compute_range(past_dates[order]) < _compute_range(dates) - _SECONDS_PER_YEAR:
                rule.last_year = now.year
                interpretations.by_convention = {
                    convention: past_dates[convention] for convention in interpretations.by_convention
                }
            row, cell = cells.find_first(is_shifted)
            message = (
                f"has two-digit years, and {quote_text(cell)} was read as "
                f"{format_value(interpretations, order, cells.codes[row])}. "
                "If the century is wrong, write years with four digits."
            )
            state.add_finding("century_assumed", cells.name, message)
    return interpretations


def _compute_range(values: Floats) -> float:
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))


def _report_date_order(
    interpretations: Interpretations, order: str, is_ambiguous: Bools, reason: str, state: TypingState
) -> None:
    row, cell = interpretations.cells.find_first(is_ambiguous)
    message = (
        f"has dates such as {quote_text(cell)}, read as "
        f"{format_value(interpretations, order, interpretations.cells.codes[row])}, {reason}. "
        "If that is wrong, set `date_order`."
    )
    state.add_finding("date_order_assumed", interpretations.cells.name, message)


def drop_unconventional_date_orders(interpretations: Interpretations, state: TypingState) -> None:
    """Remove unconventional date orders: a two-digit year comes first only with dashes, and dots imply dmy."""
    if interpretations.type != "datetime" or len(interpretations.by_convention) == 1:
        return
    differs = interpretations.find_ambiguous_cells()
    day = interpretations.cells.find_first(differs)[1].lower().split()[0] if differs.any() else ""
    separators = set(re.findall(r"[-/.]|[a-z]", day))
    if separators != {"-"}:
        interpretations.by_convention.pop("ymd", None)
    if separators == {"."} and "dmy" in interpretations.by_convention:
        if (is_ambiguous := interpretations.find_ambiguous_cells()).any():
            _report_date_order(interpretations, "dmy", is_ambiguous, "as is usual with dots", state)
        interpretations.by_convention.pop("mdy", None)
    if len(interpretations.by_convention) == 1 and differs.any():
        state.observed_conventions.update(interpretations.by_convention)


def _resolve_decimal_mark(cells: DistinctCells, mark: str, state: TypingState) -> str | None:
    """Return the decimal mark for ambiguous `cells` such as 1,234, or None if the file gives no evidence."""
    observed_marks = state.observed_conventions.intersection(DECIMAL_MARKS)
    if mark == "." and not observed_marks:
        # A writer that pads 4.100 with a decimal point also writes 567.000, not 567. Without such padding, only a
        # comma delimiter is evidence for a decimal point.
        is_padded = any("." in cell and cell.endswith("0") for cell in cells.distinct)
        has_integers = any(cell.lstrip("+-").isdigit() and cell != "0" for cell in cells.distinct)
        is_grouped = has_integers and (is_padded or state.delimiter != ",")
        return None if is_grouped or state.delimiter == ";" else "."
    if len(observed_marks) != 1 or (mark == "." and "," in observed_marks and state.delimiter == ","):
        return None
    return observed_marks.pop()


def format_value(interpretations: Interpretations, convention: str, index: int) -> str:
    """Return the value at `index` under `convention`, formatted for a message."""
    value = interpretations.by_convention[convention][index]
    if interpretations.type == "number":
        return f"{value:.15g}"
    return f"{datetime.fromtimestamp(value, UTC):%d %B %Y}".lstrip("0")


def resolve_convention(interpretations: Interpretations, state: TypingState) -> Column:
    """Return `interpretations` as a column, under the only convention that it or the other columns allow."""
    cells, conventions = interpretations.cells, list(interpretations.by_convention)
    convention, differs = conventions[0], interpretations.find_ambiguous_cells()
    if differs.any():
        row, cell = cells.find_first(differs)
        if interpretations.type == "number":
            resolved = _resolve_decimal_mark(cells, "," if "," in cell else ".", state)
            advice = "Write numbers without thousands separators", "set decimal=point or decimal=comma"
        else:
            observed_orders = state.observed_conventions.intersection(conventions)
            resolved = observed_orders.pop() if len(observed_orders) == 1 else None
            advice = (
                "Write dates as YYYY-MM-DD",
                "set " + " or ".join(f"date_order={candidate}" for candidate in conventions),
            )
        if resolved is None:
            formatted_values = dict.fromkeys(
                format_value(interpretations, candidate, cells.codes[row]) for candidate in conventions
            )
            raise state.build_cell_error(
                cells.name, row, cell, f"is ambiguous: it could be {' or '.join(formatted_values)}", *advice
            )
        convention = resolved
        if interpretations.type == "number" and convention not in cell:
            message = (
                f"has values such as {quote_text(cell)}, "
                f"read as {format_value(interpretations, convention, cells.codes[row])} since "
                f"other columns have {convention!r} as their decimal mark. If that is wrong, set `decimal`."
            )
            state.add_finding("decimal_assumed", cells.name, message)
        elif interpretations.type != "number":
            _report_date_order(interpretations, convention, differs, "as in other columns", state)
    rule = state.rules[cells.name]
    if interpretations.type == "number":
        rule.thousands = next(
            (mark for mark in interpretations.thousands_separators if mark != convention), None
        )
    if (differs.any() or len(conventions) == 1) and interpretations.type == "number":
        rule.decimal = cast(DecimalMark, convention)
    elif differs.any() or len(conventions) == 1:
        rule.date_order = cast(DateOrder, convention)
    return interpretations.to_column(convention, state)


def build_datetime_column(
    name: str, seconds: Floats, utc_offsets: Floats | None, state: TypingState
) -> Column:
    """Return a datetime column. A value is missing if its instant or clock time is a marker, to the second."""
    # float64 rounds the last microsecond of year 9999, a common sentinel value, up to year 10000.
    seconds = np.where(seconds == _SECONDS_AT_YEAR_10000, _SECONDS_AT_YEAR_10000 - 1, seconds)
    if state.missing_dates:
        clock_times = seconds if utc_offsets is None else seconds + np.nan_to_num(utc_offsets)
        is_marker = np.isin(np.floor([seconds, clock_times]), np.floor(state.missing_dates)).any(axis=0)
        seconds = np.where(is_marker, np.nan, seconds)
    column = Column.from_numbers(name, seconds, "datetime")
    if utc_offsets is None:
        return column
    offsets = np.where(column.missing, np.nan, utc_offsets).astype(np.float32)
    return column if np.isnan(offsets).all() else replace(column, utc_offsets=offsets)


def build_number_column(name: str, values: Floats, state: TypingState) -> Column:
    """Return a number column, in which the user's markers are missing."""
    for value, marker in state.missing_numbers.items():
        if (marked := values == value).any():
            values = np.where(marked, np.nan, values)
            state.markers.add(marker)
    if _DATE_NAME.search(name) and np.fmin.reduce(values) >= 20_000 and np.fmax.reduce(values) <= 60_000:
        message = f"was read as numbers. If they are a spreadsheet's dates, set types={name}:datetime."
        state.add_finding("serial_dates", name, message)
    return Column.from_numbers(name, values)
