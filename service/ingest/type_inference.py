"""Infers the type of each column of a grid and converts its cells."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.errors import InputError
from engine.table import MISSING_CODE, Column, ColumnType, RawCellText
from service.ingest.arrow import Arrow, LazyStrings, from_strings, to_numpy, to_seconds
from service.ingest.cells import NAN, parse_number_or_nan, quote_text, to_cell_text
from service.ingest.clock_times import detect_clock_times, read_times_of_day
from service.ingest.column_scan import (
    EncodedText,
    PlainNumbers,
    ScannedColumn,
    is_exact_in_float32,
    scan_text_columns,
)
from service.ingest.dates import parse_date, parse_duration, parse_month, parse_time_of_day
from service.ingest.grid import Grid
from service.ingest.interpretations import (
    DECIMAL_MARKS,
    LOW_CARDINALITY,
    DistinctCells,
    Interpretations,
    build_datetime_column,
    build_infinity_error,
    build_number_column,
    drop_unconventional_date_orders,
    interpret_dates,
    interpret_numbers,
    resolve_convention,
)
from service.ingest.labels import (
    build_label_column,
    clean_encoded_text,
    has_na_among_codes,
    remove_missing_markers,
    resolve_na_label,
)
from service.ingest.options import DecimalMark
from service.ingest.raw_text import are_codes, extract_raw_text
from service.ingest.threads import map_columns
from service.ingest.time_zones import compute_utc_offsets, parse_iso_datetimes
from service.ingest.typing_state import TypingState

type ColumnDraft = Column | Interpretations
"""A typed column, or its values under each candidate convention until the other columns determine one."""

_SAMPLE_SIZE = 64
_MAX_DATES_WITH_RAW_TEXT = 2**16 - 1


def interpret_plain_numbers(
    cells: DistinctCells, distinct: Arrow, state: TypingState
) -> Interpretations | None:
    """Return the interpretations of `cells` if all are plain numbers, or None. This is a vectorised fast path.

    `distinct` is `cells.distinct` as an Arrow array.
    """
    numbers = PlainNumbers(len(distinct), state.missing)
    if not numbers.try_append(distinct):
        return None
    values, mark = numbers.values.astype(np.float64), numbers.mark
    if not mark:
        return Interpretations(cells, "number", dict.fromkeys(DECIMAL_MARKS, values))
    if not numbers.mark_is_decimal and not state.options.decimal:
        values_as_thousands = np.where(
            to_numpy(pc.match_substring(distinct, mark)), np.round(1000 * values), values
        )
        return Interpretations(
            cells,
            "number",
            {
                decimal_mark: values if decimal_mark == mark else values_as_thousands
                for decimal_mark in DECIMAL_MARKS
            },
            mark,
        )
    if state.options.decimal not in (None, mark):
        return None
    state.observed_conventions.add(mark)
    return Interpretations(cells, "number", {mark: values})


def _sample_cells(cells: DistinctCells) -> list[str]:
    """Return the most frequent of `cells` and an evenly spaced sample of the other distinct ones."""
    n_distinct = len(cells.distinct) - 1
    sample_indices = range(0, n_distinct, -(-n_distinct // _SAMPLE_SIZE))
    return [
        cells.distinct[index] for index in {*sample_indices, n_distinct - 1, int(cells.counts[:-1].argmax())}
    ]


def _is_worth_parsing(values: Sequence[float], cells: DistinctCells) -> bool:
    """Return True if enough of the sampled `values` parsed (are not NaN) to justify parsing all of `cells`."""
    parsed_count = int(np.count_nonzero(~np.isnan(values)))
    return parsed_count > 0 and (len(cells.distinct) < 20 * _SAMPLE_SIZE or 8 * parsed_count > len(values))


def _try_parse_numbers(
    cells: DistinctCells, distinct: Arrow, state: TypingState, declared: bool
) -> Interpretations | None:
    """Return the interpretations of `cells` as numbers, or None if they are words or codes."""
    interpretations = interpret_plain_numbers(cells, distinct, state)
    if interpretations is None and (
        declared or _is_worth_parsing(list(map(parse_number_or_nan, _sample_cells(cells))), cells)
    ):
        interpretations = interpret_numbers(cells, state, declared)
    return (
        None
        if interpretations is None or (not declared and are_codes(interpretations, state))
        else interpretations
    )


def _try_parse_dates(
    cells: DistinctCells, distinct: Arrow, state: TypingState, declared: bool
) -> ColumnDraft | None:
    """Return `cells` as datetimes, or None if they are not dates and the type is not `declared`."""
    sample, draft = _sample_cells(cells), None
    if declared or _is_worth_parsing([np.fmax.reduce(parse_date(cell)[:3]) for cell in sample], cells):
        if not state.rules[cells.name].date_format and (parsed := parse_iso_datetimes(distinct[:-1])):
            seconds, offsets = parsed
            offsets = None if offsets is None else np.append(offsets, NAN).take(cells.codes)
            return build_datetime_column(
                cells.name, np.append(seconds, NAN).take(cells.codes), offsets, state
            )
        if draft := interpret_dates(replace(cells, distinct=distinct.to_pylist()), state, declared):
            drop_unconventional_date_orders(draft, state)
    if draft is None and not any(np.isnan(parse_month(cell).ymd) for cell in sample):
        months = np.array([parse_month(cell).ymd for cell in cells.distinct])
        if not np.isnan(months[:-1]).any():
            return build_datetime_column(cells.name, months.take(cells.codes), None, state)
    return draft


def _has_clock_times(cells: DistinctCells) -> bool:
    return _is_worth_parsing(
        [np.fmax(parse_time_of_day(text), parse_duration(text)) for text in _sample_cells(cells)], cells
    )


def _try_parse_typed_text_as_dates(
    cells: DistinctCells, distinct: Arrow, state: TypingState
) -> ColumnDraft | None:
    """Return the strings of a typed format as datetimes if every one is an unambiguous date, or None."""
    scratch_state = TypingState(state.options, state.locate)
    try:
        draft = _try_parse_dates(cells, distinct, scratch_state, declared=False)
    except InputError:
        draft = None
    if isinstance(draft, Interpretations) and (
        draft.find_ambiguous_cells().any() or scratch_state.placeholders
    ):
        draft = None
    if draft is not None:
        state.rules[cells.name] = scratch_state.rules[cells.name]
        state.merge_findings(scratch_state)
    elif np.count_nonzero(~np.isnan(list(map(parse_number_or_nan, _sample_cells(cells))))) > LOW_CARDINALITY:
        message = (
            f"is text in the file, so cells such as {quote_text(_sample_cells(cells)[0])} are labels. "
            f"If they are quantities, set types={cells.name}:number."
        )
        state.add_finding("numbers_as_text", cells.name, message)
    return draft


def _parse_text_column(
    name: str,
    raw_text: EncodedText,
    state: TypingState,
    declared: ColumnType | None,
    is_typed: bool = False,
    has_declared_levels: bool = False,
) -> ColumnDraft:
    """Return `raw_text` as a column of the `declared` type, or else of the inferred type.

    `is_typed` is True if the file stores the cells as strings, and `has_declared_levels` if it lists their levels.
    """
    texts = remove_missing_markers(name, raw_text, state, is_typed and declared in (None, "category"))
    counts = np.bincount(texts.codes, minlength=len(texts.distinct))
    cells = DistinctCells(name, LazyStrings(texts.distinct), texts.codes, counts)
    draft: ColumnDraft | None = None
    if declared in ("category", "boolean"):
        pass
    elif len(texts.distinct) == 1:
        draft = Column.from_numbers(name, np.full(len(texts.codes), NAN), declared or "number")
    elif declared == "datetime":
        draft = _try_parse_dates(cells, texts.distinct, state, declared=True)
    elif declared == "time":
        draft = read_times_of_day(cells, state)
    elif _has_clock_times(cells) and (draft := detect_clock_times(cells, state, is_typed, bool(declared))):
        pass
    elif is_typed and not declared:
        draft = _try_parse_typed_text_as_dates(cells, texts.distinct, state)
    else:
        draft = _try_parse_numbers(cells, texts.distinct, state, bool(declared))
        draft = draft or _try_parse_dates(cells, texts.distinct, state, declared=False)
    keep_case = state.options.keep_case or has_declared_levels
    return draft or build_label_column(name, texts, counts, state, declared, keep_case)


def build_native_column(name: str, cells: Arrow, state: TypingState) -> Column:
    """Return a column of `cells`, which the file stores natively as numbers, booleans or timestamps."""
    if pa.types.is_timestamp(cells.type):
        seconds = to_seconds(cells)
        offsets = compute_utc_offsets(name, seconds, cells.type.tz) if cells.type.tz else None
        return build_datetime_column(name, seconds, offsets, state)
    if pa.types.is_boolean(cells.type):
        return Column.from_codes(
            name, to_numpy(cells.cast(pa.int32()), MISSING_CODE), (False, True), "boolean"
        )
    column = build_number_column(name, to_numpy(cells), state)
    if (infinite := np.isinf(column.values)).any():
        row = int(infinite.argmax())
        if np.inf not in state.missing_numbers:
            raise build_infinity_error(state, name, row, to_cell_text(float(column.values[row])))
        return Column.from_numbers(name, np.where(infinite, NAN, column.values))
    return column


def _parse_native_column(
    name: str, cells: Arrow, state: TypingState, declared: ColumnType | None
) -> ColumnDraft:
    """Return the natively typed `cells` as a column, parsed from their text if `declared` is another type."""
    if declared == "number" and pa.types.is_boolean(cells.type):
        cells, state.rules[name].unit = cells.cast(pa.float64()), "boolean"
    column = build_native_column(name, cells, state)
    if declared in (None, column.type):
        return column
    texts = to_distinct_cells(column)
    encoded = pa.DictionaryArray.from_arrays(texts.codes, from_strings(texts.distinct))
    return _parse_text_column(
        name, clean_encoded_text(name, EncodedText.from_batches([encoded]), state), state, declared
    )


def to_distinct_cells(column: Column) -> DistinctCells:
    """Return the text of `column`: the original text where it was stored, and otherwise the formatted value."""
    if column.is_categorical:
        texts, codes = [*map(to_cell_text, column.levels), ""], column.values % (len(column.levels) + 1)
    else:
        distinct, codes = np.unique(column.values, return_inverse=True)
        texts = [*map(to_cell_text, column.to_labels(distinct[~np.isnan(distinct)])), ""]
    if column.spellings and column.spellings.texts:
        raw_text_codes = column.spellings.codes
        codes = np.where(raw_text_codes, raw_text_codes.astype(np.int64) + (len(texts) - 1), codes)
        texts += column.spellings.texts
    counts = np.bincount(codes, minlength=len(texts))
    is_used = counts > 0
    codes = (np.cumsum(is_used, dtype=np.int32) - 1).take(codes)
    return DistinctCells(column.name, list(compress(texts, is_used)), codes, counts[is_used])


def _finalize_column(draft: ColumnDraft, raw_text: EncodedText | None, state: TypingState) -> Column:
    """Return `draft` as a column, with the parts of `raw_text` that its values cannot reproduce."""
    column = draft if isinstance(draft, Column) else resolve_convention(draft, state)
    if state.compact and column.type == "number" and is_exact_in_float32(column.values):
        column = replace(column, values=column.values.astype(np.float32))
    # Dates this numerous that need no convention are ISO timestamps, whose text adds nothing to their values.
    if raw_text is None or (
        draft is column and column.type == "datetime" and column.n_distinct > _MAX_DATES_WITH_RAW_TEXT
    ):
        return column
    return replace(column, spellings=extract_raw_text(column, raw_text, state.rules[column.name].decimal))


def infer_columns(
    grid: Grid,
    scanned_columns: dict[int, ScannedColumn],
    n_rows: int,
    names: dict[int, str],
    types: dict[int, ColumnType],
    state: TypingState,
) -> list[Column]:
    """Return a typed column for each index in `names`. Removes the entries of `scanned_columns` as it goes.

    Each column is first parsed alone. Ambiguous ones are then resolved from the conventions of the others.
    """
    ambiguous_columns: dict[int, tuple[Interpretations, EncodedText | None]] = {}
    columns_with_na: dict[int, EncodedText] = {}

    def parse_column(index: int) -> Column | None:
        name, cells, raw_text = names[index], scanned_columns.pop(index), None
        if isinstance(cells, PlainNumbers):
            return _build_plain_number_column(name, cells, state)
        if isinstance(cells, list):
            raw_text = clean_encoded_text(name, EncodedText.from_batches(cells), state)
            if not grid.has_typed_text and has_na_among_codes(raw_text, state):
                columns_with_na[index] = raw_text
                return None
            is_declared = grid.declared_types.get(index) == "category"
            draft = _parse_text_column(
                name, raw_text, state, types.get(index), grid.has_typed_text, is_declared
            )
        else:
            draft = _parse_native_column(name, cells, state, types.get(index))
        if isinstance(draft, Interpretations) and draft.find_ambiguous_cells().any():
            ambiguous_columns[index] = draft, raw_text
            return None
        return _finalize_column(draft, raw_text, state)

    rescan_indices = [index for index in names if has_ambiguous_mark(scanned_columns[index], state)]
    scanned_columns.update(zip(rescan_indices, scan_text_columns(grid, rescan_indices), strict=True))
    columns = dict(zip(names, map_columns(parse_column, list(names), n_rows), strict=True))
    is_marker_elsewhere = "NA" in state.markers
    for index, raw_text in columns_with_na.items():
        resolve_na_label(names[index], raw_text, state, is_marker_elsewhere)
        columns[index] = _finalize_column(
            _parse_text_column(names[index], raw_text, state, types.get(index)), raw_text, state
        )
    return [columns[index] or _finalize_column(*ambiguous_columns.pop(index), state) for index in names]


def has_ambiguous_mark(cells: ScannedColumn, state: TypingState) -> bool:
    """Return True if `cells` are plain numbers whose mark may separate thousands, so that their text is needed."""
    if not isinstance(cells, PlainNumbers) or not cells.mark:
        return False
    return state.options.decimal != cells.mark if state.options.decimal else not cells.mark_is_decimal


def _build_plain_number_column(name: str, numbers: PlainNumbers, state: TypingState) -> Column:
    state.markers |= numbers.markers
    column = build_number_column(name, numbers.values.astype(np.float64, copy=False), state)
    if state.compact and numbers.values.dtype != np.float64:
        column = replace(
            column, values=column.values.astype(np.float32) if state.missing_numbers else numbers.values
        )
    if numbers.mark:
        state.observed_conventions.add(numbers.mark)
        state.rules[name].decimal = cast(DecimalMark, numbers.mark)
    return column if numbers.mark or numbers.markers else replace(column, spellings=RawCellText())
