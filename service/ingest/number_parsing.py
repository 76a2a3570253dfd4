"""Vectorised `parse_number`. Cells are grouped by digit pattern, such as $1,101.10, and each pattern parsed once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from engine.runtime.arrays import Array, Floats
from service.ingest.arrow import (
    LazyStrings,
    from_buffers,
    from_strings,
    get_string_bytes,
    get_string_offsets,
    to_numpy,
)
from service.ingest.cells import NAN, Number, parse_number

_MIN_VECTORIZED_CELLS = 1000
_TO_DIGIT_PATTERN = bytes.maketrans(b"23456789", b"1" * 8)
_COMMA_TO_POINT = bytes.maketrans(b",", b".")
_DROPPED_BYTES_BY_MARK = {mark: bytes(set(range(256)) - set(f"0123456789{mark}".encode())) for mark in ".,"}


class ParsedNumbers(NamedTuple):
    values: Floats
    """Shape (cell_count, 2): the values with a decimal point and with a decimal comma. NaN where invalid."""
    units: Array
    thousands_separators: set[str]
    """The thousands separators that occur."""


def _stack_numbers(numbers: Sequence[Number]) -> ParsedNumbers:
    values = np.array([number[:2] for number in numbers]).reshape(-1, 2)
    return ParsedNumbers(
        values,
        np.array([number.unit for number in numbers], object),
        {n.thousands_separator for n in numbers},
    )


def _digits_equal_magnitude(digits: bytes, value: float) -> bool:
    """Return True if `digits` alone give the magnitude of `value`, which they do not with an exponent."""
    return digits.count(b".") < 2 and bool(digits.strip(b".")) and float(digits) == abs(value)


def parse_numbers(cells: Sequence[str]) -> ParsedNumbers:
    if len(cells) < _MIN_VECTORIZED_CELLS:
        return _stack_numbers(list(map(parse_number, cells)))
    array = cells.array if isinstance(cells, LazyStrings) else from_strings(cells)
    text = get_string_bytes(array)
    encoded = from_buffers(text.translate(_TO_DIGIT_PATTERN), get_string_offsets(array)).dictionary_encode()
    patterns, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
    parsed = _stack_numbers(list(map(parse_number, patterns)))
    values, is_parsed = np.full((len(cells), 2), NAN), ~np.isnan(parsed.values).all(axis=1)
    for column, dropped in enumerate(_DROPPED_BYTES_BY_MARK.values()):
        digits = [pattern.encode().translate(_COMMA_TO_POINT, dropped) for pattern in patterns]
        is_plain = np.array(list(map(_digits_equal_magnitude, digits, parsed.values[:, column], strict=True)))
        is_parsed &= is_plain | np.isnan(parsed.values[:, column])
        offsets = np.concatenate([[0], np.cumsum(np.array(list(map(len, digits))).take(codes))])
        magnitudes = from_buffers(
            text.translate(_COMMA_TO_POINT, dropped), offsets, is_plain.take(codes)
        ).cast(pa.float64())
        values[:, column] = np.copysign(to_numpy(magnitudes), parsed.values[:, column].take(codes))
    units, fallback_indices = parsed.units.take(codes), np.flatnonzero(~is_parsed.take(codes))
    fallback = _stack_numbers(list(map(parse_number, LazyStrings(array.take(fallback_indices)))))
    values[fallback_indices], units[fallback_indices] = fallback.values, fallback.units
    return ParsedNumbers(values, units, parsed.thousands_separators | fallback.thousands_separators)
