"""The table file format, which is memory-mapped and used without copying.

Version 1: the eight bytes `FWTABLE1`; the header's length as a little-endian uint64; the header, in JSON;
then each column's values (little-endian float64, or int32 codes) and its levels (a JSON array), and where it
has them its spellings (unsigned codes and a JSON array) and UTC offsets (float32). Every part starts at a multiple
of 64 bytes, and the header's byte offsets count from the first of them. A datetime column without the key
`utc_offsets` is in UTC.
"""

import mmap
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from engine.runtime.arrays import Array
from engine.schema import Finding, Label
from engine.table import Column, RawCellText, Table

_MAGIC = b"FWTABLE1"
_PREFIX_BYTES = 16
_ALIGNMENT = 64
_LEVEL_BATCH_SIZE = 10_000


class CorruptTableFile(Exception):
    pass


def write_table(table: Table, file: BinaryIO) -> None:
    parts: list[tuple[Array, str]] = []
    column_entries = []
    size = 0

    def append_part(part: Array, dtype: str) -> tuple[int, int]:
        nonlocal size
        parts.append((part, dtype))
        n_bytes = len(part) * np.dtype(dtype).itemsize
        start, size = size, size + _align_size(n_bytes)
        return start, start + n_bytes

    def append_values(values: Array, dtype: str, levels: Sequence[Label] | None) -> dict[str, Any]:
        entry = {"dtype": dtype, "values": append_part(values, dtype)}
        if levels is None:
            return entry
        return entry | {
            "n_levels": len(levels),
            "levels": append_part(np.frombuffer(_serialize_levels(levels), "u1"), "u1"),
        }

    for column in table.columns:
        entry = {
            "name": column.name,
            "type": column.type,
            "n_missing": column.n_missing,
            "n_distinct": column.n_distinct,
            **append_values(
                column.values,
                "<i4" if column.is_categorical else "<f8",
                column.levels if column.is_categorical else None,
            ),
        }
        if spellings := column.spellings:
            entry["spellings"] = (
                append_values(spellings.codes, spellings.codes.dtype.str, spellings.texts)
                if spellings.texts
                else {}
            )
        if column.value_labels:
            entry["value_labels"] = column.value_labels
        if column.type == "datetime":
            offsets = column.utc_offsets
            entry["utc_offsets"] = None if offsets is None else append_values(offsets, "<f4", None)
        column_entries.append(entry | _dump_findings(column.findings))

    header = orjson.dumps(
        {"n_rows": table.n_rows, "size": size, "columns": column_entries} | _dump_findings(table.findings)
    )
    converted = (np.ascontiguousarray(*part).data for part in parts)  # One at a time, since they may widen.
    for part in chain([memoryview(_MAGIC + len(header).to_bytes(8, "little") + header)], converted):
        file.write(part)
        file.write(bytes(_align_size(part.nbytes) - part.nbytes))


def _dump_findings(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"findings": [finding.model_dump() for finding in findings]} if findings else {}


def _load_findings(entry: dict[str, Any]) -> Sequence[Finding]:
    return tuple(Finding(**fields) for fields in entry.get("findings", ()))


def _serialize_levels(levels: Sequence[Label]) -> bytes:
    """Return `levels` as JSON, serialized in slices so that they are never all Python objects at once."""
    slices = (
        list(levels[start : start + _LEVEL_BATCH_SIZE]) for start in range(0, len(levels), _LEVEL_BATCH_SIZE)
    )
    return b"[%b]" % b",".join(orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] for part in slices)


def map_table(path: Path) -> Table:
    """Return the table in `path`, reading only the header. Processes that map the same file share its pages."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise CorruptTableFile(path)
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    header_end = _PREFIX_BYTES + int.from_bytes(content[len(_MAGIC) : _PREFIX_BYTES], "little")
    try:
        header = orjson.loads(content[_PREFIX_BYTES:header_end])
    except orjson.JSONDecodeError:
        raise CorruptTableFile(path) from None
    body = content[_align_size(header_end) :]
    if len(body) != header["size"]:
        raise CorruptTableFile(path)
    return Table(
        [_load_column(entry, body) for entry in header["columns"]], header["n_rows"], _load_findings(header)
    )


def _load_column(entry: dict[str, Any], body: memoryview) -> Column:
    spellings = None
    if (spellings_entry := entry.get("spellings")) is not None:
        spellings = (
            RawCellText(_load_levels(spellings_entry, body), _load_values(spellings_entry, body))
            if spellings_entry
            else RawCellText()
        )
    values, counts = _load_values(entry, body), (entry["n_missing"], entry["n_distinct"])
    utc_offsets = _load_values(entry["utc_offsets"], body) if entry.get("utc_offsets") else None
    if entry["type"] == "datetime" and "utc_offsets" not in entry:
        utc_offsets = np.broadcast_to(np.float32(0), len(values))
    return Column(
        entry["name"],
        entry["type"],
        values,
        *counts,
        _load_levels(entry, body),
        spellings,
        value_labels=entry.get("value_labels"),
        findings=_load_findings(entry),
        utc_offsets=utc_offsets,
    )


def _load_values(entry: dict[str, Any], body: memoryview) -> Array:
    return np.frombuffer(body[slice(*entry["values"])], entry["dtype"])


def _load_levels(entry: dict[str, Any], body: memoryview) -> Sequence[Any]:
    if "levels" not in entry:
        return ()
    text, count = body[slice(*entry["levels"])], entry["n_levels"]
    return _LazyLevels(text, count) if count > _LEVEL_BATCH_SIZE else list(orjson.loads(text))


def _align_size(n_bytes: int) -> int:
    return n_bytes + -n_bytes % _ALIGNMENT


class _LazyLevels(Sequence[Label]):
    """Parsed on first use: most jobs never read the million labels of an identifier column."""

    def __init__(self, text: memoryview, count: int) -> None:
        self._text = text
        self._count = count

    @cached_property
    def _labels(self) -> list[Label]:
        labels: list[Label] = orjson.loads(self._text)
        return labels

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._labels[index]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._labels,)
