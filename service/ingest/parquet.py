"""Reads Parquet into a grid."""

import base64
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from engine.errors import InputError
from engine.schema import Finding
from engine.table import normalize_text
from service.ingest.arrow import Arrow, to_numpy, to_seconds
from service.ingest.cells import MAX_EXACT_INTEGER, quote_text
from service.ingest.grid import Grid, make_single_batch_reader
from service.ingest.limits import IngestLimits
from service.ingest.options import ColumnRule, ReadAs, ReadOptions
from service.ingest.periods import compute_period_starts

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def normalize_array(column: Arrow) -> Arrow:
    """Return the chunked `column` as one float64, boolean, timestamp, string or dictionary array."""
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        column = column.unify_dictionaries().combine_chunks()
        if column.dictionary.type == pa.binary():
            return column.cast(pa.dictionary(pa.int32(), pa.string()))
        return column.cast(pa.dictionary(pa.int32(), arrow_type.value_type))
    column = column.combine_chunks()
    if pa.types.is_integer(arrow_type):
        if any(abs(bound or 0) > MAX_EXACT_INTEGER for bound in pc.min_max(column).as_py().values()):
            return column.cast(pa.string())
        return column.cast(pa.float64())
    if pa.types.is_decimal(arrow_type):
        text = column.cast(pa.string())  # The direct cast is not correctly rounded.
        numbers = text.cast(pa.float64())
        return (
            numbers
            if arrow_type.scale or (pc.max(pc.abs(numbers)).as_py() or 0) < MAX_EXACT_INTEGER
            else text
        )
    if pa.types.is_floating(arrow_type) or pa.types.is_null(arrow_type):
        return column.cast(pa.float64())
    if pa.types.is_date(arrow_type):
        return column.cast(pa.timestamp("ms"))
    if pa.types.is_duration(arrow_type):
        return pa.array(to_seconds(column))
    return (
        column
        if pa.types.is_boolean(arrow_type) or pa.types.is_timestamp(arrow_type)
        else column.cast(pa.large_string())
    )


def _find_categorical_columns(file: Any) -> set[str]:
    """Return the dictionary-typed columns in the stored schema of `file`. Arrow restores only those of strings."""
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else file.schema_arrow
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _convert_pandas_types(table: Any, metadata: dict[str, Any], number_columns: set[str]) -> Any:
    """Return `table` with extension types as their storage, and periods outside `number_columns` as start times."""
    pandas_type_by_name = {
        column.get("field_name"): column.get("numpy_type") for column in metadata.get("columns", ())
    }
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.cast(column.type.storage_type)
        if column.type == pa.int64() and normalize_text(name) not in number_columns:
            starts = compute_period_starts(to_numpy(column, 0), pandas_type_by_name.get(name) or "")
            column = column if starts is None else pa.array(starts, mask=to_numpy(column.is_null()))
        columns.append(column)
    return pa.Table.from_arrays(columns, table.column_names)


def read_parquet(content: memoryview, options: ReadOptions, limits: IngestLimits) -> Grid:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        metadata = file.metadata
        limits.check_cells(metadata.num_rows, metadata.num_columns)
        uncompressed_size = sum(
            metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)
        )
        limits.check_bytes(uncompressed_size, "Decompressed, the file")
        categories = _find_categorical_columns(file)
        # Strings are read as dictionaries, so that a long string repeated in every row is allocated once.
        string_paths = [leaf.path for leaf in file.schema if leaf.physical_type == "BYTE_ARRAY"]
        scalar_paths = [leaf.path for leaf in file.schema if not leaf.max_repetition_level]
        excluded_names = {leaf.path.partition(".")[0] for leaf in file.schema if leaf.max_repetition_level}
        table = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=string_paths).read(
            scalar_paths, use_threads=False
        )
        table.validate(full=True)
        table = _convert_pandas_types(table, file.schema_arrow.pandas_metadata or {}, options.number_columns)
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The Parquet file cannot be read: {error}") from None
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(("" if _PANDAS_INDEX.fullmatch(name) else name, normalize_array(column)))
        except pa.ArrowException:
            excluded_names.add(name)
    columns.sort(key=lambda column: bool(column[0]))
    names = [name for name, _ in columns]
    grid = Grid(
        names,
        make_single_batch_reader([array for _, array in columns]),
        table.num_rows,
        ReadAs(format="parquet"),
    )
    stored_types = {field.name: field.type for field in table.schema}
    for index, (name, array) in enumerate(columns):
        stored_type = stored_types.get(name, array.type)
        if name in categories:
            grid.declared_types[index] = "category"
        elif pa.types.is_duration(stored_type):
            grid.rules[index] = ColumnRule(unit="duration")
        elif pa.types.is_timestamp(stored_type):
            grid.rules[index] = ColumnRule(time_zone=stored_type.tz)
    grid.has_typed_text = True
    if excluded_names:
        listed = ", ".join(map(quote_text, sorted(excluded_names)[:20]))
        message = f"Columns of lists, maps or raw bytes cannot be features, and were left out: {listed}."
        grid.findings.append(Finding(code="columns_left_out", message=message))
    return grid
