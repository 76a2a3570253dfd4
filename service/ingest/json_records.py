"""Reads JSON and JSON Lines into a grid."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from engine.errors import InputError
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from service.ingest.arrow import Arrow, from_strings
from service.ingest.cells import MAX_EXACT_INTEGER, quote_text, to_unambiguous_cell_text
from service.ingest.grid import Grid, make_single_batch_reader
from service.ingest.limits import IngestLimits
from service.ingest.options import ReadAs, ReadOptions
from service.ingest.sheets import build_sheet_grid

_ROW_KEYS = ("rows", "data", "records", "items", "results")
_WRAPPER_KEYS = ("data", "result", "response")
_MIN_BATCH_ROWS = 100
_START = re.compile(r"\S")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise InputError(f"A row has two values for {quote_text(name)}. Rename one of them.")
    return row


def flatten_row(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `row` with its nested objects expanded to keys such as `address.city`."""
    pairs: list[tuple[str, Any]] = []
    for key, value in row.items():
        pairs += (
            flatten_row(value, f"{prefix}{key}.").items() if type(value) is dict else [(prefix + key, value)]
        )
    return _build_unique_dict(pairs)


def _to_arrow(values: Sequence[Any]) -> Arrow:
    """Return the JSON `values` as a boolean or float64 array if that is lossless, and otherwise as strings."""
    value_types = set(map(type, values))
    has_nulls = type(None) in value_types
    value_types.discard(type(None))
    if value_types == {bool}:
        return pa.array(values, pa.bool_())
    if value_types <= {int, float} and (
        int not in value_types
        or all(abs(value) <= MAX_EXACT_INTEGER for value in values if type(value) is int)
    ):
        return pa.array(values, pa.float64(), from_pandas=True)
    texts = values if value_types == {str} and not has_nulls else map(to_unambiguous_cell_text, values)
    # JSON can encode a lone surrogate, which UTF-8 cannot.
    return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def _concatenate_batches(batches: list[Arrow]) -> Arrow:
    """Return the concatenation of `batches`, as strings if their types differ."""
    value_types = {batch.type for batch in batches if batch.null_count < len(batch)} or {pa.float64()}
    if len(value_types) == 1:
        arrow_type = value_types.pop()
        return pa.concat_arrays(
            [batch if batch.type == arrow_type else pa.nulls(len(batch), arrow_type) for batch in batches]
        )
    return pa.concat_arrays(
        [from_strings(list(map(to_unambiguous_cell_text, batch.to_pylist()))) for batch in batches]
    )


def _validate_rows(rows: list[Any], first_index: int, column_count: int | None) -> Iterator[dict[Any, Any]]:
    """Yield `rows` as flat objects. If `column_count` is set, rows are arrays and their indices become the keys."""
    for index, row in enumerate(rows, first_index):
        if type(row) is dict and column_count is None:
            yield flatten_row(row) if dict in map(type, row.values()) else row
        elif type(row) is not list or column_count is None:
            raise InputError(
                f"Row {index} (counting from 0) is {quote_text(json.dumps(row))}. "
                'Every row must be an object, such as {"x": 1, "y": 2}.'
            )
        elif len(row) != column_count:
            raise InputError(f"Row {index} (counting from 0) has {len(row)} cells, not {column_count}.")
        else:
            yield dict(enumerate(row))


def _from_rows(
    rows: Iterable[Any], read_as: ReadAs, options: ReadOptions, limits: IngestLimits, names: Any = None
) -> Grid:
    """Return `rows` as a grid. They are converted in batches, so that JSON Lines are never all Python objects."""
    rows, n_rows, n_cells = iter(rows), 0, 0
    batch = list(islice(rows, 1))
    column_count = len(batch[0]) if batch and type(batch[0]) is list else None
    parts: dict[Any, list[Arrow]] = {}
    while batch:
        if read_as.format == "jsonl":
            limits.check_json_depth(batch)
        flat = list(_validate_rows(batch, n_rows, column_count))
        keys = dict.fromkeys(chain(parts, chain.from_iterable(flat)))
        n_cells += sum(map(len, flat))
        limits.check_shape(n_rows + len(flat), len(keys))
        if (n_rows + len(flat)) * len(keys) > 2 * n_cells:  # Absent keys take no bytes in the file.
            limits.check_cells(n_rows + len(flat), len(keys))
        for key in keys:
            part = _to_arrow([row.get(key) for row in flat])
            parts.setdefault(key, [pa.nulls(n_rows, pa.float64())]).append(part)
        n_rows += len(flat)
        batch = list(islice(rows, max(CACHE_ELEMENT_COUNT // (len(keys) + 1), _MIN_BATCH_ROWS)))
    columns = {key: _concatenate_batches(parts.pop(key)) for key in list(parts)}
    arrays = list(columns.values())
    if column_count is None:
        return Grid(list(columns), make_single_batch_reader(arrays), n_rows, read_as)
    if names is None:
        texts = [from_strings(list(map(to_unambiguous_cell_text, array.to_pylist()))) for array in arrays]
        return build_sheet_grid(texts, [None] * len(texts), read_as, options, 0)
    if not isinstance(names, list) or len(names) != column_count:
        raise InputError(f"columns: give an array of {column_count} names, one for each cell of a row.")
    return Grid(list(map(str, names)), make_single_batch_reader(arrays), n_rows, read_as)


def _is_rows(value: Any) -> bool:
    return type(value) is list and (not value or type(value[0]) in (dict, list))


def _unwrap_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` with each wrapper member, such as `result`, replaced by the row arrays inside it."""
    fields: dict[str, Any] = {}
    for key, value in document.items():
        inner = _unwrap_document(value) if key in _WRAPPER_KEYS and type(value) is dict else {}
        fields |= {f"{key}.{name}": rows for name, rows in inner.items() if _is_rows(rows)} or {key: value}
    return fields


def _from_fields(fields: dict[str, Any], options: ReadOptions, limits: IngestLimits) -> Grid | None:
    """Return the table in `fields`, which wrap an array of rows or are columns, or None if they are one row."""
    read_as = ReadAs(format="json")
    tables = [key for key, value in fields.items() if _is_rows(value)]
    if "rows" in tables and (unknown := fields.keys() - {"name", "rows", "columns"}):
        raise InputError(
            f"{min(unknown)}: unknown field. Beside `rows` there may be a `name`; options go in the query."
        )
    conventional_keys = (key for name in _ROW_KEYS for key in tables if key.rpartition(".")[2] == name)
    if key := next(conventional_keys, tables[0] if len(tables) == 1 else None):
        grid, title = (
            _from_rows(fields[key], read_as, options, limits, fields.get("columns")),
            fields.get("name"),
        )
        if title is not None and not (isinstance(title, str) and len(title) <= 500):
            raise InputError("name: give a string of at most 500 characters.")
        grid.title = title and title.encode(errors="replace").decode()
        return grid
    if tables:
        raise InputError(
            f"The JSON holds several tables ({', '.join(map(quote_text, tables[:5]))}). Send one of them."
        )
    value_types = set(map(type, fields.values()))
    if value_types == {dict} and len({tuple(column) for column in fields.values()}) == 1:
        # The default layout of pandas' `to_json`: each column maps row indices to values.
        if not all(key.isdigit() for key in next(iter(fields.values()))):
            raise InputError(
                "The JSON is an object of objects, which could be rows or columns. Send an array of rows."
            )
        fields = {name: list(column.values()) for name, column in fields.items()}
    elif value_types != {list}:
        if "rows" in fields:
            raise InputError('rows: give an array of row objects, such as [{"x": 1, "y": 2}].')
        return None
    lengths = {len(column) for column in fields.values()}
    if len(lengths) > 1:
        raise InputError(f"The JSON's columns differ in length, from {min(lengths)} to {max(lengths)} cells.")
    limits.check_shape(max(lengths), len(fields))
    return Grid(
        list(fields),
        make_single_batch_reader([_to_arrow(column) for column in fields.values()]),
        max(lengths),
        read_as,
    )


def _iter_documents(text: str, limits: IngestLimits) -> Iterator[Any]:
    """Yield each top-level JSON value in `text`."""
    first_key, run_length = "", 0

    def decode_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Return `pairs` as a dict. Consecutive objects with one first key count as rows, to fail early on size."""
        nonlocal first_key, run_length
        key = pairs[0][0] if pairs else ""
        first_key, run_length = key, run_length + 1 if key == first_key else 1
        if run_length > 2 * limits.max_rows:
            limits.check_shape(run_length)
        return _build_unique_dict(pairs)

    decoder, end = json.JSONDecoder(object_pairs_hook=decode_object), 0
    while start := _START.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document
        if (
            _is_rows(document)
            and document
            and type(document[0]) is dict
            and (start := _START.search(text, end))
        ):
            raise json.JSONDecodeError("Extra data", text, start.start())


def read_json(text: memoryview, options: ReadOptions, limits: IngestLimits) -> Grid:
    try:
        documents = _iter_documents(str(text, "utf-8"), limits)
        first = list(islice(documents, 2))
        if options.format != "jsonl" and len(first) == 1:
            limits.check_json_depth(document := first[0])
            if type(document) is list:
                limits.check_shape(len(document))
                return _from_rows(document, ReadAs(format="json"), options, limits)
            if type(document) is dict and (grid := _from_fields(_unwrap_document(document), options, limits)):
                return grid
        return _from_rows(chain(first, documents), ReadAs(format="jsonl"), options, limits)
    except RecursionError:
        raise limits.build_depth_error() from None
    except json.JSONDecodeError as error:
        excerpt = error.doc[error.pos : error.pos + 20]
        raise InputError(
            f"The JSON is not valid at line {error.lineno}, column {error.colno}: {error.msg}, but found "
            f"{quote_text(excerpt) if excerpt else 'the end'}. JSON allows no comments, "
            "code fences or trailing commas."
        ) from None
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"The JSON holds a value that cannot be read: {error}") from None
