"""Reads a file in any supported format into a typed table, and records how it was read."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from engine.errors import InputError
from engine.schema import Finding
from engine.table import Column, ColumnType, Table
from service.ingest import totals, unpack
from service.ingest.arff import read_arff
from service.ingest.arrow import is_blank, release_memory
from service.ingest.cells import clean_text, quote_text
from service.ingest.column_scan import PlainNumbers, ScannedColumn, scan_columns
from service.ingest.delimited import read_delimited
from service.ingest.grid import Grid
from service.ingest.json_records import read_json
from service.ingest.limits import IngestLimits
from service.ingest.options import ColumnRule, ReadAs, ReadOptions
from service.ingest.parquet import read_parquet
from service.ingest.statistical import STATISTICAL_FORMATS, read_statistical
from service.ingest.time_zones import find_rows_without_offset, record_time_zone
from service.ingest.type_inference import infer_columns
from service.ingest.typing_state import TypingState
from service.ingest.workbook import read_workbook

# These findings of a file change neither its rows nor the values of a column that was read.
_CODES_WITHOUT_EFFECT_ON_JOBS = {
    "columns_left_out",
    "encoding_assumed",
    "joined_header",
    "other_sheets",
    "row_names",
}


@dataclass(frozen=True)
class ParsedFile:
    table: Table
    read_as: ReadAs
    findings: list[Finding]
    name: str | None = None
    """The dataset name that the file contains, if any."""


def _read_grid(
    content: unpack.Bytes, options: ReadOptions, limits: IngestLimits, legacy_encoding: str | None
) -> Grid:
    view = memoryview(content)
    format = options.format or unpack.detect_binary_format(view)
    if format == "parquet":
        return read_parquet(view, options, limits)
    if format == "xlsx":
        return read_workbook(view, options, limits)
    if format is not None and format in STATISTICAL_FORMATS:
        return read_statistical(view, format, options, limits)
    text, encoding = unpack.to_utf8(content, options.encoding, legacy_encoding)
    format = format or ("csv" if options.delimiter else unpack.detect_text_format(text))
    if format == "arff":
        grid = read_arff(text, limits)
    elif format in ("json", "jsonl"):
        grid = read_json(text, options, limits)
    else:
        grid = read_delimited(text, options, limits)
    grid.read_as.encoding = encoding
    if encoding == "cp1252" and not options.encoding:
        grid.findings += unpack.report_assumed_encoding(text)
    return grid


def _deduplicate_names(names: list[str], state: TypingState) -> list[str]:
    """Return `names` made unique. An empty name becomes its position from 1, and a duplicate gets a suffix."""
    used_names, name_counts, distinct = set(names), Counter[str](), []
    for position, original_name in enumerate(names, 1):
        name = base = original_name or str(position)
        if original_name in name_counts or (not original_name and name in used_names):
            while name in used_names:
                name_counts[base] += 1
                name = f"{base}_{max(name_counts[base], 2)}"
            if original_name:
                state.add_finding(
                    "repeated_name",
                    original_name,
                    f"appears more than once; column {position} is named {quote_text(name)}.",
                )
        name_counts[base] = max(name_counts[base], 1)
        used_names.add(name)
        distinct.append(name)
    return distinct


def _get_trimmed_names(grid: Grid, options: ReadOptions) -> list[str]:
    """Return the trimmed names from `options.columns`, or else from `grid`. They may be empty or duplicated."""
    names = options.columns or grid.names
    n_padding = len(grid.names) - len(names)
    if n_padding < 0 or (n_padding and (n_padding > 1 or grid.names[-1])):
        raise InputError(
            f"columns: {len(names)} names were given, but the table has {len(grid.names)} columns."
        )
    raw_names = [name.encode(errors="replace").decode() for name in names]
    trimmed = {raw_name: " ".join(clean_text(raw_name).splitlines()) for raw_name in raw_names}
    # Names that differ only in outer spaces keep them. With numeric suffixes, they would be matched by position.
    trimmed_counts = Counter(trimmed.values())
    ambiguous = {name for name, count in trimmed_counts.items() if name and count > 1}
    return [*(name if trimmed[name] in ambiguous else trimmed[name] for name in raw_names), *[""] * n_padding]


def _get_declared_types(grid: Grid, names: list[str], options: ReadOptions) -> dict[int, ColumnType]:
    """Return the types that the file or `options.types` declares, by column index. The options take precedence."""
    if not options.types:
        return grid.declared_types
    header = Table.from_names(names)
    index_by_name = {name: index for index, name in enumerate(names)}
    requested_types = {
        index_by_name[header.column(name, "types").name]: column_type
        for name, column_type in options.column_types.items()
    }
    return grid.declared_types | requested_types


def _is_empty(cells: ScannedColumn) -> bool:
    if isinstance(cells, PlainNumbers):
        return not cells.markers and bool(np.isnan(cells.values[0]) and np.isnan(cells.values).all())
    if isinstance(cells, list):
        return all(is_blank(part.dictionary.cast(pa.large_string())).all() for part in cells)
    return isinstance(cells, pa.Array) and cells.null_count == len(cells)


def _record_read_as(read_as: ReadAs, names: list[str], state: TypingState) -> None:
    """Record the file-wide conventions in `read_as`, and each column's differences in `read_as.column_rules`."""
    options, rules = state.options, {name: state.rules[name] for name in names if name in state.rules}
    marks = {rule.decimal for rule in rules.values()} - {None}
    if read_as.delimiter or marks or options.decimal:
        read_as.decimal = options.decimal or ("," if "," in marks else ".")
    read_as.thousands = next((rule.thousands for rule in rules.values() if rule.thousands), None)
    orders = (rule.date_order for rule in rules.values() if rule.date_order)
    read_as.date_order = options.date_order or next(orders, None)
    read_as.usual_missing, read_as.columns = options.usual_missing, options.columns or None
    read_as.missing = sorted((state.markers | state.user_missing) - {""})
    read_as.placeholders = sorted(state.placeholders)
    file_conventions = read_as.model_dump(include={"decimal", "thousands", "date_order"})
    overrides_by_name = {
        name: {
            field: value
            for field, value in vars(rule).items()
            if value and value != file_conventions.get(field)
        }
        for name, rule in rules.items()
    }
    read_as.column_rules = {
        name: ColumnRule(**fields) for name, fields in overrides_by_name.items() if fields
    } or None


def _annotate_column(column: Column, state: TypingState) -> Column:
    """Return `column` with the findings and the value labels that `state` holds for it."""
    rule, findings = state.rules.get(column.name), state.column_findings.get(column.name, ())
    value_labels = rule.value_labels if rule else None
    return (
        replace(column, value_labels=value_labels, findings=findings) if value_labels or findings else column
    )


def _describe_column(column: Column, state: TypingState) -> None:
    """Record in `state` the findings and the time zone that follow from the typed `column`."""
    rule = state.rules.get(column.name)
    if column.type == "number" and rule and rule.unit == "duration":
        state.add_finding("durations", column.name, "holds durations, which were read as seconds.")
    if column.type == "datetime":
        record_time_zone(column, state.rules[column.name])
    if column.utc_offsets is not None and (row_count := int(find_rows_without_offset(column).sum())):
        message = (
            f"has UTC offsets, except in {row_count:,} row(s). Those keep their clock time, and are ordered as if "
            "it were UTC."
        )
        state.add_finding("time_zone_assumed", column.name, message)
    if column.n_missing == len(column.values):
        state.add_finding("empty_column", column.name, "has no values.")


def _is_binary(column: Column) -> bool:
    if column.type != "number" or not 0 < column.n_distinct <= 2:
        return False
    return {np.fmin.reduce(column.values), np.fmax.reduce(column.values)} <= {0, 1}


def open_grid(
    content: unpack.Bytes,
    options: ReadOptions,
    limits: IngestLimits,
    filename: str | None = None,
    legacy_encoding: str | None = None,
) -> Grid:
    """Return the untyped cells of `content`. Text that is not Unicode is decoded with `legacy_encoding`, if set."""
    limits.check_bytes(len(content))
    unpacked, compression = unpack.decompress(content, limits)
    if not unpacked:
        raise InputError(f"The file{f' {quote_text(filename)}' if filename else ''} is empty. Send a table.")
    grid = _read_grid(unpacked, options, limits, legacy_encoding)
    grid.read_as.compression = compression
    return grid


def get_column_names(grid: Grid, state: TypingState) -> list[str]:
    return _deduplicate_names(_get_trimmed_names(grid, state.options), state)


def read_table(
    content: unpack.Bytes,
    options: ReadOptions,
    limits: IngestLimits,
    filename: str | None = None,
    compact: bool = False,
) -> ParsedFile:
    """Return the typed table in `content`. Raises `InputError` or `TooLarge`.

    The format is detected from `content`, since file extensions are often wrong. A `compact` table is suitable only
    for storage: to save memory, some of its number columns are uint8 or float32.
    """
    grid = open_grid(content, options, limits, filename)
    grid.read_as.stated = [field for field in ("decimal", "date_order") if getattr(options, field)] or None
    options = options.model_copy(update={"decimal": grid.read_as.decimal or options.decimal})
    state = TypingState(options, grid.locate, grid.read_as.delimiter, compact=compact)
    original_names = _get_trimmed_names(grid, options)
    names = _deduplicate_names(original_names, state)
    state.rules.update({names[index]: rule for index, rule in grid.rules.items()})
    types = _get_declared_types(grid, names, options)
    scanned_columns, n_rows = (
        scan_columns(grid, range(len(names)), types, state.missing) if names else ({}, 0)
    )
    limits.check_shape(n_rows, len(names))
    selected_names = {
        index: name
        for index, name in enumerate(names)
        if n_rows and (original_names[index] or not _is_empty(scanned_columns[index]))
    }
    if not selected_names:
        hint = " If its one row is data, set header=false." if grid.read_as.header else ""
        raise InputError(f"The table has no rows of data.{hint}")
    columns = infer_columns(grid, scanned_columns, n_rows, selected_names, types, state)
    if grid.totals is not None and options.skip_footer is None:
        totals.check_excluded_totals(grid.totals, dict(zip(selected_names, columns, strict=True)))
        totals.check_remaining_totals(columns, state)
    for column in columns:
        _describe_column(column, state)
    grid.read_as.binary_columns = [column.name for column in columns if _is_binary(column)] or None
    _record_read_as(grid.read_as, list(selected_names.values()), state)
    release_memory()
    table = Table(
        [_annotate_column(column, state) for column in columns],
        n_rows,
        [finding for finding in grid.findings if finding.code not in _CODES_WITHOUT_EFFECT_ON_JOBS],
    )
    return ParsedFile(table, grid.read_as, grid.findings + state.collect_findings(), grid.title)
