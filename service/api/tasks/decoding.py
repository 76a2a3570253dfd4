"""Parsing an uploaded file into a table and its description."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine.table import Table
from service.ingest import IngestLimits, ReadOptions, TooLarge, read_table
from service.runner.task_context import (
    Content,
    TaskContext,
    WorkerRequired,
    create_temporary_file,
    read_content,
)
from service.store.errors import translate_disk_full
from service.store.table_file import write_table

_MAX_INLINE_DECOMPRESSED_BYTES = 8 * 2**20


@dataclass(frozen=True)
class DecodedUpload:
    table: Table | Path
    """A worker returns the path of the serialized table."""
    name: str | None
    description: dict[str, Any]


@contextmanager
def apply_inline_limits(task_context: TaskContext, limits: IngestLimits) -> Iterator[IngestLimits]:
    """Yield `limits`, tightened in the API process because a small file can decompress to a huge table."""
    if task_context.scratch or limits.max_bytes <= _MAX_INLINE_DECOMPRESSED_BYTES:
        yield limits
        return
    try:
        yield replace(limits, max_bytes=_MAX_INLINE_DECOMPRESSED_BYTES)
    except TooLarge:
        raise WorkerRequired from None


def decode_upload(
    task_context: TaskContext,
    content: Content,
    options: ReadOptions,
    limits: IngestLimits,
    filename: str | None,
) -> DecodedUpload:
    with apply_inline_limits(task_context, limits) as limits:
        parsed = read_table(
            read_content(content), options, limits, filename, compact=task_context.scratch is not None
        )
    table, name = parsed.table, options.name or parsed.name or filename
    description = {
        "n_rows": table.n_rows,
        "n_columns": len(table.columns),
        "columns": [
            {"name": c.name, "type": c.type, "n_missing": c.n_missing, "n_distinct": c.n_distinct}
            for c in table.columns
        ],
        "read_as": parsed.read_as.model_dump(),
        "findings": [finding.model_dump() for finding in parsed.findings],
    }
    if task_context.scratch is None:
        return DecodedUpload(table, name, description)
    if isinstance(content, Path):
        content.unlink()  # Frees disk space for the table file.
    with translate_disk_full(), (path := create_temporary_file(task_context.scratch)).open("wb") as file:
        write_table(table, file)
    return DecodedUpload(path, name, description)
