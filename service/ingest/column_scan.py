"""Scans a grid in one pass: plain numbers are converted immediately, and other text is dictionary-encoded.

The conversion is a fast path. It rejects any column that it might parse differently from `parse_number`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.table import ColumnType
from service.ingest.arrow import (
    Arrow,
    from_buffers,
    from_strings,
    get_string_bytes,
    get_string_offsets,
    release_memory,
    sort_strings,
    to_numpy,
)
from service.ingest.cells import (
    AMBIGUOUS_NUMBER_PATTERN,
    CODE_PATTERN,
    MAX_EXACT_INTEGER,
    clean_text,
    to_cell_text,
)
from service.ingest.grid import Grid
from service.ingest.threads import map_columns

_TEXT_TYPES = (pa.string(), pa.large_string())
_FLOAT = pc.CastOptions(pa.float64())
_PLAIN_START = re.compile(rb"[\d\s.,+\-eE]*")
_INTEGERS = re.compile(rb"[\d-]++")
_AMBIGUOUS_NUMBER = re.compile(AMBIGUOUS_NUMBER_PATTERN.encode())
_MAX_MARKER_COUNT = 20
_SMALL_TABLE_CELLS = 200_000
_SAMPLE_CELL_COUNT = 1024


@dataclass
class EncodedText:
    """Dictionary-encoded text. Row i holds `distinct[codes[i]]`, and the last distinct text is always empty."""

    distinct: Arrow
    codes: Ints

    @classmethod
    def from_batches(cls, encoded: list[Arrow]) -> EncodedText:
        """Return the text of a column's dictionary-encoded batches, of any value type. May empty `encoded`."""
        if len(encoded) == 1:
            distinct = encoded[0].dictionary
            codes = to_numpy(encoded[0].indices, len(distinct))
        else:
            distinct, codes = _merge_dictionaries(encoded)
        if distinct.type not in _TEXT_TYPES:
            distinct = from_strings([to_cell_text(value) for value in distinct.to_pylist()])
        return cls(pa.concat_arrays([distinct.cast(pa.large_string()), from_strings([""])]), codes)


def _merge_dictionaries(encoded: list[Arrow]) -> tuple[Arrow, Ints]:
    """Return one dictionary and the codes into it for the batches in `encoded`, and empty that list."""
    entries = pa.concat_arrays([part.dictionary.cast(pa.large_string()) for part in encoded])
    n_rows = sum(map(len, encoded))
    batches = [(part.indices, len(part.dictionary)) for part in encoded]
    encoded.clear()
    if 2 * len(entries) < n_rows:
        merged = entries.dictionary_encode()
        distinct, code_by_entry = merged.dictionary, to_numpy(merged.indices)
    else:  # Mostly unique. A hash table would take many times their memory, and levels need sorting anyway.
        release_memory()
        entries, order = sort_strings(entries)
        release_memory()
        is_new = np.concatenate([[True], to_numpy(pc.not_equal(entries[1:], entries[:-1]))])
        distinct = entries if is_new.all() else entries.filter(pa.array(is_new))
        code_by_entry = np.empty(len(entries), np.int32)
        code_by_entry[order] = np.cumsum(is_new, dtype=np.int32) - 1
    codes, row, entry = np.empty(n_rows, np.int32), 0, 0
    for indices, n_entries in batches:
        code_by_entry[entry:].take(to_numpy(indices), out=codes[row : row + len(indices)], mode="clip")
        row, entry = row + len(indices), entry + n_entries
    return distinct, codes


class PlainNumbers:
    """Accumulates a column of plain numbers: digits with at most one kind of decimal mark, or missing values."""

    def __init__(self, max_row_count: int, missing: frozenset[str]) -> None:
        self._values: Array = np.empty(0, np.uint8)
        self._size, self._max_row_count, self._missing = 0, max_row_count, missing
        self._has_missing_values = False
        self.mark = ""
        self.mark_is_decimal = False
        """True if some cell proves that `mark` is not a thousands separator."""
        self.markers: set[str] = set()

    @property
    def values(self) -> Array:
        """The values, in the narrowest of uint8, float32 and float64 that is exact, to save memory."""
        return self._values[: self._size]

    def try_append(self, cells: Arrow) -> bool:
        """Append `cells` and return True, or append none and return False if any is not a plain number."""
        data = get_string_bytes(cells)
        if b" " in data:
            cells = pc.ascii_trim_whitespace(cells)
            data = get_string_bytes(cells)
        offsets = get_string_offsets(cells)
        offsets = offsets - offsets[0] if offsets[0] else offsets
        if (
            len(data) == len(cells)
            and data.isdigit()
            and not cells.null_count
            and (np.diff(offsets) == 1).all()
        ):
            self._append(np.frombuffer(data, np.uint8) - np.uint8(ord("0")), np.uint8)
            return True
        values = None
        if not self._has_missing_values and not cells.null_count and _PLAIN_START.fullmatch(data, 0, 100):
            values = self._convert(data, offsets, None)
        if values is None:
            self._has_missing_values = True
            is_present = self._find_present_cells(cells, data, offsets)
            values = None if is_present is None else self._convert(data, offsets, is_present)
        if values is None:
            return False
        self._append(values, np.float32 if not self.mark and is_exact_in_float32(values) else np.float64)
        return True

    def _append(self, values: Array, dtype: type) -> None:
        """Append `values`, widening the buffer if necessary to `dtype`, which represents them exactly."""
        if not self._size or np.dtype(dtype).itemsize > self._values.itemsize:
            earlier, self._values = self.values, np.empty(self._max_row_count, dtype)
            self._values[: self._size] = earlier
        self._values[self._size : self._size + len(values)] = values
        self._size += len(values)

    def _find_present_cells(self, cells: Arrow, data: bytes, offsets: Ints) -> Bools | None:
        """Return a mask of the `cells` that are not missing, or None if some are other words."""
        is_present = offsets[1:] > offsets[:-1]
        if cells.null_count:
            is_present &= to_numpy(cells.is_valid())
        if not data:
            return is_present
        last_bytes = np.frombuffer(data, np.uint8)[offsets[1:] - 1]
        is_word = is_present & (last_bytes - np.uint8(ord("0")) > 9) & (last_bytes != ord("."))
        if is_word.any():
            words = cells.filter(pa.array(is_word))
            if (
                clean_text(words[0].as_py()) not in self._missing
                or len(words := words.unique()) > _MAX_MARKER_COUNT
            ):
                return None
            markers = set(map(clean_text, words.to_pylist()))
            if not markers <= self._missing:
                return None
            self.markers |= markers
        return np.asarray(is_present & ~is_word)

    def _convert(self, data: bytes, offsets: Ints, is_present: Bools | None) -> Floats | None:
        """Return the cells in `data` as float64, with NaN where not `is_present`, or None if any is not plain."""
        mark = "," if b"," in data else "." if b"." in data else ""
        if mark and (self.mark not in ("", mark) or (mark == "," and b"." in data)):
            return None
        cells = from_buffers(data.replace(b",", b".") if mark == "," else data, offsets, is_present)
        try:
            if not self._size and len(cells) > _SAMPLE_CELL_COUNT:
                # Arrow is slow to fail on a column of words, so a few cells are tried first.
                pc.call_function("cast", [cells[:_MAX_MARKER_COUNT]], _FLOAT)
            converted = pc.call_function("cast", [cells], _FLOAT)
        except pa.ArrowInvalid:
            return None
        values = np.frombuffer(converted.buffers()[1], np.float64, len(cells))
        present_values = values if is_present is None else np.where(is_present, values, 0)
        if not np.abs(present_values).max() < (np.inf if mark else MAX_EXACT_INTEGER):
            return None
        if not mark and not self.mark and _has_leading_zero(data, offsets):
            return None
        self.mark = mark or self.mark
        if mark and not self.mark_is_decimal:
            self.mark_is_decimal = _has_unambiguous_decimal(cells, data, offsets, mark)
        return values if is_present is None else np.where(is_present, values, np.nan)


def is_exact_in_float32(values: Floats) -> bool:
    """Return True if float32 represents all `values` exactly."""
    with np.errstate(over="ignore"):
        return not np.any(np.abs(values.astype(np.float32) - values) > 0)


def _has_leading_zero(data: bytes, offsets: Ints) -> bool:
    if not data:
        return False
    starts_with_zero = np.frombuffer(data, np.uint8).take(offsets[:-1], mode="clip") == ord("0")
    return bool(np.any(starts_with_zero & (offsets[1:] - offsets[:-1] > 1)))


def _has_unambiguous_decimal(cells: Arrow, data: bytes, offsets: Ints, mark: str) -> bool:
    """Return True if one of `cells` uses `mark` where it cannot be a thousands separator."""
    first = data[: offsets[1]]
    if mark.encode() in first and first[-1:].isdigit() and not _AMBIGUOUS_NUMBER.match(first):
        return True
    return bool(
        pc.any(
            pc.and_not(
                pc.match_substring(cells, "."), pc.match_substring_regex(cells, AMBIGUOUS_NUMBER_PATTERN)
            )
        ).as_py()
    )


type ScannedColumn = PlainNumbers | list[Arrow] | Arrow
"""Plain numbers, text as dictionary-encoded batches, or a natively typed float64, boolean or timestamp array."""


def _encode(cells: Arrow) -> Arrow:
    return cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()


def scan_text_columns(grid: Grid, column_indices: Sequence[int]) -> list[list[Arrow]]:
    """Return the dictionary-encoded batches of each column of `grid` at `column_indices`."""
    batches = (
        [[_encode(cells) for cells in batch] for batch in grid.iter_batches(column_indices)]
        if column_indices
        else []
    )
    return list(map(list, zip(*batches, strict=True)))


def _should_keep_text(cells: Arrow, n_cells: int) -> bool:
    """Return True to keep the text of a column that starts with `cells`, even if it holds plain numbers.

    Only the text distinguishes the codes 1.1 and 1.10. It is kept if the table (`n_cells` cells) is small, if values
    repeat, or if some look like codes.
    """
    if n_cells > _SMALL_TABLE_CELLS and len(cells) < _SAMPLE_CELL_COUNT:
        return False
    if _INTEGERS.fullmatch(get_string_bytes(cells)):
        return False
    if n_cells <= _SMALL_TABLE_CELLS:
        return True
    sample = cells[:_SAMPLE_CELL_COUNT].unique()
    return (
        4 * len(sample) <= _SAMPLE_CELL_COUNT
        or pc.any(pc.match_substring_regex(sample, f"^({CODE_PATTERN})$")).as_py()
    )


def scan_columns(
    grid: Grid, column_indices: Sequence[int], types: dict[int, ColumnType], missing: frozenset[str]
) -> tuple[dict[int, ScannedColumn], int]:
    """Return the scanned column of `grid` for each of `column_indices`, and the row count."""
    columns: dict[int, ScannedColumn] = dict.fromkeys(column_indices)
    n_rows = 0

    def start_column(index: int, cells: Arrow) -> ScannedColumn:
        if cells.type not in _TEXT_TYPES:
            return [cells] if pa.types.is_dictionary(cells.type) else cells
        may_be_numbers = types.get(index, "category" if grid.has_typed_text else "number") == "number"
        if may_be_numbers and not _should_keep_text(cells, grid.max_row_count * len(grid.names)):
            numbers = PlainNumbers(grid.max_row_count, missing)
            if numbers.try_append(cells) and (numbers.mark_is_decimal or not numbers.mark):
                return numbers
        return [_encode(cells)]

    def append_batch(index_and_cells: tuple[int, Arrow]) -> None:
        index, cells = index_and_cells
        column = columns[index]
        if not n_rows:
            columns[index] = start_column(index, cells)
        elif isinstance(column, list):
            column.append(_encode(cells))
        elif isinstance(column, PlainNumbers) and not column.try_append(cells):
            columns[index] = None  # The text of its earlier batches was discarded, so it is rescanned below.

    batches = (batch for batch in grid.iter_batches(column_indices) if len(batch[0]))
    batch = next(batches, None)
    while batch:
        batch_row_count = len(batch[0])
        pending_appends = map_columns(
            append_batch, list(zip(column_indices, batch, strict=True)), batch_row_count
        )
        batch = next(batches, None)
        list(pending_appends)
        n_rows += batch_row_count
    release_memory()
    rescan_indices = [index for index in column_indices if n_rows and columns[index] is None]
    for index, parts in zip(rescan_indices, scan_text_columns(grid, rescan_indices), strict=True):
        columns[index] = parts
    return columns, n_rows
