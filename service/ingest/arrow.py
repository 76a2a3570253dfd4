"""Operations on Arrow arrays, mostly string arrays, for which PyArrow has no single function."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.runtime.arrays import Array, Bools, Floats, Ints

type Arrow = Any
"""A PyArrow array or chunked array."""

_LARGE_STRING = pa.large_string()
_CONVERSION_BATCH_SIZE = 20_000  # Bounds the time for which the conversion holds the GIL.
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def from_strings(strings: Sequence[str | None]) -> Arrow:
    return pa.array(strings, _LARGE_STRING)


def release_memory() -> None:
    """Return freed memory to the operating system. Arrow's allocator retains it, so NumPy cannot reuse it."""
    pa.default_memory_pool().release_unused()


def to_numpy(array: Arrow, null: Any = None) -> Array:
    """Return the values of `array`, possibly read-only, with nulls replaced by `null` (by default NaN for floats)."""
    filled = array.fill_null(null) if null is not None and array.null_count else array
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def to_seconds(times: Arrow) -> Floats:
    """Return the timestamps or durations in `times` as seconds, with NaN for a null."""
    ticks_per_second = _TICKS_PER_SECOND[times.type.unit]
    seconds, remainder = np.divmod(to_numpy(times.view(pa.int64()), 0), ticks_per_second)
    return np.where(to_numpy(times.is_valid()), seconds + remainder / ticks_per_second, np.nan)


def get_string_offsets(chunk: Arrow) -> Ints:
    """Return the start offset of each string in `chunk`, followed by the end offset of the last."""
    dtype = np.int64 if chunk.type == _LARGE_STRING else np.int32
    return np.frombuffer(chunk.buffers()[1], dtype)[chunk.offset : chunk.offset + len(chunk) + 1]


def get_string_bytes(chunk: Arrow) -> bytes:
    """Return the concatenated UTF-8 bytes of the strings in `chunk`."""
    data = chunk.buffers()[2]
    if not len(chunk) or not data:
        return b""
    offsets = get_string_offsets(chunk)
    return bytes(memoryview(data)[offsets[0] : offsets[-1]])


def from_buffers(data: bytes | memoryview, offsets: Ints, valid: Bools | None = None) -> Arrow:
    """Return a string array that views `data` at `offsets`: the inverse of `get_string_bytes` and its offsets."""
    string_type = _LARGE_STRING if offsets.itemsize == 8 else pa.string()
    validity = None if valid is None else pa.array(valid).buffers()[1]
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(string_type, len(offsets) - 1, buffers)


def from_bytes(data: memoryview) -> Arrow:
    """Return an array whose only string is `data`."""
    return from_buffers(data, np.array([0, len(data)], np.int64))


class LazyStrings(Sequence[str]):
    """A sequence view of an Arrow string array. A million ids take five times the memory as Python strings."""

    def __init__(self, array: Arrow) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index].to_pylist() if isinstance(index, slice) else self.array[index].as_py()

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _CONVERSION_BATCH_SIZE):
            yield from self.array[start : start + _CONVERSION_BATCH_SIZE].to_pylist()


def _is_sorted(strings: Arrow) -> bool:
    return bool(pc.all(pc.less_equal(strings[:-1], strings[1:]), min_count=0).as_py())


def _compute_sort_keys(strings: Arrow) -> Ints:
    """Return a uint64 sort key for each of `strings`: its first eight bytes after the prefix common to all."""
    minimum, maximum = (end.encode() for end in pc.min_max(strings).as_py().values())
    prefix_length = next(
        (index for index, byte in enumerate(minimum) if byte != maximum[index]), len(minimum)
    )
    binary_type, string_type = (
        (pa.large_binary(), _LARGE_STRING) if strings.type == _LARGE_STRING else (pa.binary(), pa.string())
    )
    leading = pc.ascii_rpad(
        pc.binary_slice(strings.view(binary_type), prefix_length, prefix_length + 8).view(string_type),
        8,
        "\0",
    )
    return np.frombuffer(leading.buffers()[2], ">u8", len(strings)).astype(np.uint64)


def sort_strings(strings: Arrow) -> tuple[Arrow, Ints]:
    """Return `strings` in code point order, and their original indices.

    It sorts by integer keys first, since NumPy sorts integers five times as fast as Arrow sorts strings.
    """
    order = np.arange(len(strings), dtype=np.int32)
    if not _is_sorted(strings):
        order = np.argsort(_compute_sort_keys(strings)).astype(np.int32)
        strings = strings.take(pa.array(order))
    if not _is_sorted(strings):
        exact_order = pc.sort_indices(strings)
        strings, order = strings.take(exact_order), order[to_numpy(exact_order)]
    return strings, order


def is_blank(text: Arrow) -> Bools:
    """Return a mask of the elements of `text` that are null, empty or whitespace."""
    return np.asarray(to_numpy(pc.utf8_is_space(text), True) | (np.diff(get_string_offsets(text)) == 0))


def compute_empty_row_mask(columns: Sequence[Arrow]) -> Bools:
    """Return a mask of the rows that are blank in all the string arrays in `columns`."""
    empty = is_blank(columns[0])
    for column in columns[1:]:
        if not empty.any():
            break
        empty &= is_blank(column)
    return empty
