"""Serializing a table as CSV, JSON or Parquet."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows
from engine.schema import Label
from engine.table import Column, Table, format_utc_offset, to_number_label
from service.ingest.arrow import Arrow, from_strings, get_string_bytes

ExportFormat = Literal["csv", "json", "parquet"]

_CELLS_PER_CHUNK = 500_000
_MAX_UNVECTORIZED_CELL_COUNT = 500
_MIN_ROWS_PER_CHUNK = 200
_FORMULA = re.compile(r"[\t\r]|\s*[=@\uff1d\uff20]|\s*[+\-\uff0b\uff0d](?!(\d*\.?\d+([eE][+-]?\d+)?)?\Z)")
# Semicolons and tabs too: in some locales a spreadsheet splits cells on them.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def export_table(table: Table, format: ExportFormat) -> tuple[Iterator[bytes], str]:
    """Return the chunks of `table` in `format`, and its media type."""
    if format == "parquet":
        return _write_parquet(table), "application/vnd.apache.parquet"
    if format == "json":
        return _write_json(table), "application/json"
    return _write_csv(table), "text/csv; charset=utf-8"


def to_rows(table: Table, start: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
    names = [column.name for column in table.columns]
    by_column = [to_json_values(column, slice(start, stop)) for column in table.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*by_column, strict=True)]


def to_json_values(column: Column, rows: slice = slice(None)) -> list[Any]:
    """Return `rows` of `column` as JSON values: original labels, ISO 8601 times, and None where missing."""
    values = column.values[rows]
    if column.is_categorical:
        levels = column.levels
        return [levels[code] if code >= 0 else None for code in values.tolist()]
    if column.type in ("datetime", "time"):
        return list(_format_temporal(column, rows, _choose_time_unit(column)).to_pylist())
    return [to_number_label(value) if value == value else None for value in values.tolist()]


def _to_microseconds(seconds: Floats) -> Ints:
    integer_part, fraction = np.divmod(np.nan_to_num(seconds), 1)
    return np.asarray(integer_part.astype(np.int64) * 10**6 + np.round(fraction * 1e6).astype(np.int64))


def _choose_time_unit(column: Column) -> Literal["D", "s", "us"]:
    """Return the coarsest unit that shows every datetime of `column` exactly."""
    seconds = np.nan_to_num(column.values)
    has_offsets = column.utc_offsets is not None and np.nan_to_num(column.utc_offsets).any()
    return "us" if (seconds % 1).any() else "s" if has_offsets or (seconds % 86_400).any() else "D"


def _format_temporal(column: Column, rows: slice, unit: Literal["D", "s", "us"]) -> Arrow:
    """Return `rows` of a datetime or time `column` in ISO 8601, with their UTC offsets, and null where missing."""
    values = column.values[rows]
    if column.type == "time":
        times = pa.array(_to_microseconds(values), pa.time64("us"), mask=np.isnan(values))
        return (times if unit == "us" else times.cast(pa.time32("s"))).cast(pa.large_string())
    offsets = np.full(len(values), np.nan) if column.utc_offsets is None else column.utc_offsets[rows]
    clock_times, codes = np.unique(_to_microseconds(values + np.nan_to_num(offsets)), return_inverse=True)
    texts = from_strings(np.datetime_as_string(clock_times.view("datetime64[us]"), unit).tolist())
    texts = texts.take(pa.array(codes, mask=np.isnan(values)))
    if unit == "D":
        return texts
    distinct_offsets, codes = np.unique(offsets, return_inverse=True)
    suffixes = from_strings(list(map(format_utc_offset, distinct_offsets.tolist()))).take(codes)
    return pc.binary_join_element_wise(texts, suffixes, from_strings([""])[0])


def _make_number_converter(values: Floats) -> Callable[[slice], Arrow]:
    """Return a function from a row slice to its `values`, as integers if all of `values` are integral."""
    chunks = (values[rows] for rows in split_rows(len(values), 1))
    is_integral = all(
        (np.isnan(chunk) | ((np.abs(chunk) <= 2**53) & (chunk == np.trunc(chunk)))).all() for chunk in chunks
    )

    def convert_numbers(rows: slice) -> Arrow:
        chunk = values[rows]
        return pa.array(np.nan_to_num(chunk).astype(np.int64) if is_integral else chunk, mask=np.isnan(chunk))

    return convert_numbers


def _format_csv_value(label: Label) -> str:
    if not isinstance(label, str):
        return _format_json_value(label)
    text = "'" + label if _FORMULA.match(label) else label
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _format_json_value(label: Label) -> str:
    return orjson.dumps(label, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _make_formatter(column: Column, format_label: Callable[[Label], str]) -> Callable[[slice], Arrow]:
    """Return a function from a row slice to the text of its values in `column`, null where missing."""
    values = column.values
    if column.is_categorical:
        levels = from_strings([format_label(level) for level in column.levels])
        return lambda rows: levels.take(pa.array(values[rows], mask=values[rows] < 0))
    if column.type == "number":
        convert_numbers = _make_number_converter(values)
        return lambda rows: convert_numbers(rows).cast(pa.large_string())
    unit = _choose_time_unit(column)

    def format_times(rows: slice) -> Arrow:
        encoded = _format_temporal(column, rows, unit).dictionary_encode()
        return from_strings(list(map(format_label, encoded.dictionary.to_pylist()))).take(encoded.indices)

    return format_times


def _write_lines(
    table: Table, format_label: Callable[[Label], str], separators: Sequence[str], null: str
) -> Iterator[bytes]:
    """Yield the rows of `table` as text, in chunks. `separators` precede each value and follow the last."""
    formatters = [_make_formatter(column, format_label) for column in table.columns]
    *prefixes, suffix, empty_text = from_strings([*separators, ""])
    chunk_row_count = max(_CELLS_PER_CHUNK // len(formatters), _MIN_ROWS_PER_CHUNK)
    for start in range(0, table.n_rows, chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        parts = [
            part
            for text, format_values in zip(prefixes, formatters, strict=True)
            for part in (text, format_values(rows))
        ]
        lines = pc.binary_join_element_wise(
            *parts, suffix, empty_text, null_handling="replace", null_replacement=null
        )
        yield get_string_bytes(lines)


def _write_csv(table: Table) -> Iterator[bytes]:
    yield (",".join(_format_csv_value(column.name) for column in table.columns) + "\n").encode()
    commas = [","] * (len(table.columns) - 1)
    # A single missing value is quoted, or its row would be an empty line, which readers skip.
    yield from _write_lines(table, _format_csv_value, ["", *commas, "\n"], null="" if commas else '""')


def write_json_rows(table: Table) -> Iterator[bytes]:
    """Yield `table` as a JSON array of row objects."""
    if table.n_rows * len(table.columns) <= _MAX_UNVECTORIZED_CELL_COUNT:
        yield orjson.dumps(to_rows(table), option=orjson.OPT_SERIALIZE_NUMPY)
        return
    first, *others = (_format_json_value(column.name) for column in table.columns)
    separators = [f",{{{first}:", *(f",{key}:" for key in others), "}"]
    for index, chunk in enumerate(_write_lines(table, _format_json_value, separators, null="null")):
        yield chunk if index else b"[" + chunk[1:]
    yield b"]"


def _write_json(table: Table) -> Iterator[bytes]:
    yield b'{"items":'
    yield from write_json_rows(table)
    yield b',"next_cursor":null}'


def _make_arrow_converter(column: Column) -> Callable[[slice], Arrow]:
    values = column.values
    if column.type == "number":
        return _make_number_converter(values)
    if column.type in ("datetime", "time"):
        time_zone = None if column.utc_offsets is None else "UTC"
        time = pa.time64("us") if column.type == "time" else pa.timestamp("us", time_zone)
        return lambda rows: pa.array(_to_microseconds(values[rows]), mask=np.isnan(values[rows])).cast(time)
    levels = list(column.levels)
    if not levels or any(isinstance(level, str) for level in levels):
        typed_levels = from_strings([str(level) for level in levels]).cast(pa.string())
    else:
        typed_levels = pa.array(np.array(levels))
    return lambda rows: typed_levels.take(pa.array(values[rows], mask=values[rows] < 0))


class _ChunkSink(io.RawIOBase):
    """A write-only file that buffers the bytes written since the last `drain`."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._parts.append(bytes(content))
        return len(self._parts[-1])

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _write_parquet(table: Table) -> Iterator[bytes]:
    """Yield `table` as Parquet, one row group at a time."""
    from pyarrow import parquet

    converters, sink = {column.name: _make_arrow_converter(column) for column in table.columns}, _ChunkSink()

    def build_row_group(rows: slice) -> Any:
        return pa.Table.from_arrays([convert(rows) for convert in converters.values()], list(converters))

    with parquet.ParquetWriter(sink, build_row_group(slice(0)).schema) as writer:
        for rows in split_rows(table.n_rows, len(converters), _MIN_ROWS_PER_CHUNK, BATCH_ELEMENT_COUNT):
            writer.write_table(build_row_group(rows))
            yield sink.drain()
    yield sink.drain()
