"""The new rows in a request's body: a file, JSON objects or a stored dataset."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import SkipValidation

from engine.errors import InputError
from engine.schema import Label
from engine.table import Column, ColumnType, Table
from service.api.json_bodies import check_json_size, parse_json_object
from service.api.tasks.decoding import apply_inline_limits
from service.api.tasks.responses import KeepOptions, select_kept_columns
from service.api.validation import validate_document
from service.exports import ExportFormat
from service.ingest import (
    FileOptions,
    IngestLimits,
    NewRows,
    ReadAs,
    load_read_as,
    read_dataset_rows,
    read_new_file,
    read_rows,
)
from service.runner.task_context import TaskContext
from service.store.errors import NotFound

_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:\Z|\{(?![^\r\n]*+(?<=\})\s+\{))")
"""Matches an empty body, or a brace that does not start JSON Lines."""
_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[")


class NewRowsOptions(KeepOptions):
    format: ExportFormat = "json"
    """The format of the response."""


class NewRowsQuery(NewRowsOptions, FileOptions):
    pass


class NewRowsRequest(NewRowsOptions):
    """Give `rows` or `dataset_id`. The other fields may be set in the query instead."""

    rows: SkipValidation[list[dict[str, Label | None]] | None] = None
    """Extra columns are ignored. Null is a missing value."""
    dataset_id: str | None = None


def parse_request[R: NewRowsRequest](
    body: bytes | bytearray,
    media_type: str,
    query: NewRowsQuery,
    request_type: type[R],
    limits: IngestLimits,
    max_json_bytes: int,
) -> R | None:
    """Return `body` as a `request_type` whose defaults come from `query`, or None if `body` is a file."""
    if is_file(body, media_type):
        return None
    document = parse_document(body, limits, max_json_bytes)
    if isinstance(document.get("keep"), str):
        document["keep"] = [document["keep"]]
    request: R = validate_document(
        request_type, query.model_dump(include=set(request_type.model_fields)) | document
    )
    if (request.rows is None) == (request.dataset_id is None):
        raise InputError('Give either "rows": [{COLUMN: VALUE}] or "dataset_id".')
    return request


def parse_document(body: bytes | bytearray, limits: IngestLimits, max_json_bytes: int) -> dict[str, Any]:
    check_json_size(len(body), max_json_bytes, limits)
    return parse_json_object(body, limits)


def load_dataset(task_context: TaskContext, dataset_id: str, field: str) -> tuple[Table, ReadAs]:
    """Return the dataset that the request's `field` names, and how it was parsed."""
    try:
        return task_context.load_table(dataset_id), load_read_as(task_context.load_description(dataset_id))
    except NotFound as error:
        raise InputError(f"{field}: {error}") from None


def read_new_rows(
    task_context: TaskContext,
    source: NewRowsRequest | bytes | bytearray,
    query: NewRowsQuery,
    inputs: Sequence[tuple[str, ColumnType]],
    read_as: ReadAs,
    limits: IngestLimits,
    check_size: Callable[[int, int], None],
) -> NewRows:
    """Return the columns `inputs` of `source`, read by the rules in `read_as`, and the columns that `keep` names.

    `check_size` is called with the row count and the number of kept columns.
    """
    if not isinstance(source, NewRowsRequest):
        with apply_inline_limits(task_context, limits) as limits:
            new_rows = read_new_file(
                source, limits, inputs, read_as, query, partial(select_kept_columns, keep=query.keep)
            )
    elif source.dataset_id is None:
        rows = validate_rows(source.rows, limits, "rows")
        new_rows = replace(
            read_rows(rows, inputs, read_as, query), passthrough_columns=_get_kept_columns(rows, source.keep)
        )
    else:
        dataset, dataset_read_as = load_dataset(task_context, source.dataset_id, "dataset_id")
        kept_columns = select_kept_columns(dataset, source.keep)
        check_size(dataset.n_rows, len(kept_columns))
        new_rows = replace(
            read_dataset_rows(dataset, dataset_read_as, inputs, read_as, query),
            passthrough_columns=kept_columns,
        )
    check_size(new_rows.table.n_rows, len(new_rows.passthrough_columns))
    return new_rows


def is_file(body: bytes | bytearray, media_type: str) -> bool:
    if media_type == "application/json":
        return bool(_ARRAY_START.match(body))
    return media_type.endswith(("form-data", "ndjson", "jsonl")) or not _OBJECT_START.match(body)


def validate_rows(rows: Any, limits: IngestLimits, field: str) -> list[dict[str, Any]]:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f'{field}: expected an array of objects, such as [{{"temperature": 21}}].')
    limits.check_shape(n_rows=len(rows))
    return rows


def _get_kept_columns(rows: list[dict[str, Any]], keep: Sequence[str]) -> list[Column]:
    """Return the `keep` columns of `rows`. Each distinct value is a level, so that it round-trips exactly."""
    if not keep:
        return []
    names = dict.fromkeys(name for row in rows for name in row)
    header = Table.from_names(names)
    kept_columns = []
    for name in (column.name for column in select_kept_columns(header, keep)):
        values = [row.get(name) for row in rows]
        if any(isinstance(value, list | dict) for value in values):
            raise InputError(f"keep: {name!r} holds an array or an object. Keep only text and numbers.")
        codes_by_value: dict[tuple[type, Label], int] = {}
        codes = [
            -1 if value is None else codes_by_value.setdefault((type(value), value), len(codes_by_value))
            for value in values
        ]
        kept_columns.append(Column.from_codes(name, np.array(codes), [value for _, value in codes_by_value]))
    return kept_columns
