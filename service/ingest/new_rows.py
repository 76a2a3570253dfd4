"""Reads rows for a fitted model from JSON objects, a file or a stored dataset, all through one parser."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from engine.errors import InputError
from engine.schema import Finding, Label
from engine.table import Column, ColumnType, Table, normalize_text
from service.ingest import totals, unpack
from service.ingest.cells import DEFAULT_MISSING_MARKERS, quote_text, to_cell_text
from service.ingest.column_scan import (
    EncodedText,
    PlainNumbers,
    ScannedColumn,
    scan_columns,
    scan_text_columns,
)
from service.ingest.empty_rows import insert_empty_rows, report_empty_rows
from service.ingest.grid import Grid, format_row_location
from service.ingest.inference_parsing import NewRowParser, get_column_rule
from service.ingest.interpretations import DistinctCells
from service.ingest.json_records import flatten_row
from service.ingest.limits import IngestLimits, TooLarge
from service.ingest.options import ColumnRule, FileOptions, ReadAs, ReadOptions
from service.ingest.reader import get_column_names, open_grid
from service.ingest.type_inference import ColumnDraft, build_native_column, has_ambiguous_mark
from service.ingest.typing_state import TypingState

type ModelInputs = Sequence[tuple[str, ColumnType]]

_DEFAULT_OPTIONS = FileOptions()
_UNIT_FINDING = re.compile(r"Column (.*) was read as numbers, without the unit '(.*)'\.")


@dataclass(frozen=True)
class NewRows:
    table: Table
    """The model's inputs, in its order. A boolean has the levels (False, True)."""
    findings: list[Finding]
    passthrough_columns: list[Column] = field(default_factory=list)
    """The file's columns to return alongside the predictions."""


def load_read_as(dataset: Mapping[str, Any]) -> ReadAs:
    """Return the `ReadAs` of the stored `dataset` document. The first release recorded units only in findings."""
    read_as = ReadAs(**dataset["read_as"])
    matches = (_UNIT_FINDING.match(finding["message"]) for finding in dataset["findings"])
    if read_as.column_rules is None and (units := {match[1]: match[2] for match in matches if match}):
        names = (column["name"] for column in dataset["columns"])
        read_as.column_rules = {
            name: ColumnRule(unit=units[quote_text(name)]) for name in names if quote_text(name) in units
        }
    return read_as


def _select_values(row: dict[str, Any], location: str, names: Sequence[str]) -> list[Any]:
    """Return the values of `row` for `names`. A key without an exact match is matched in normalised form."""
    try:
        return [row[name] for name in names]
    except KeyError:
        row = flatten_row(row)
    keys_by_normalized_name: dict[str, list[str]] = {}
    for key in row:
        keys_by_normalized_name.setdefault(normalize_text(key), []).append(key)
    exact_names = set(names)
    keys_by_name = {
        name: [name]
        if name in row
        else [key for key in keys_by_normalized_name.get(normalize_text(name), []) if key not in exact_names]
        for name in names
    }
    if absent := [name for name in names if not keys_by_name[name]]:
        listed = ", ".join(map(quote_text, absent[:20])) + (", ..." if len(absent) > 20 else "")
        raise InputError(f"{location} lacks {listed}, which the model needs. Send null for a missing value.")
    for name, matching_keys in keys_by_name.items():
        if len(matching_keys) > 1:
            raise InputError(
                f"{location} has both {' and '.join(map(quote_text, matching_keys))} for {quote_text(name)}. Send one."
            )
    return [row[keys_by_name[name][0]] for name in names]


def _encode_cells(name: str, texts: Sequence[str]) -> DistinctCells:
    code_by_text = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    codes = np.array([code_by_text[text] for text in texts], np.int32)
    return DistinctCells(name, list(code_by_text), codes, np.bincount(codes))


def _is_json_number(value: Any) -> bool:
    return (type(value) is float or type(value) is int) and -1e308 < value < 1e308


def read_rows(
    rows: Sequence[dict[str, Any]],
    inputs: ModelInputs,
    training_read_as: ReadAs,
    options: FileOptions = _DEFAULT_OPTIONS,
    locate: Callable[[int], str] = "rows[{}]".format,
) -> NewRows:
    """Return `rows` parsed by `training_read_as`, the rules of the model's dataset. Extra keys are ignored."""
    if not rows:
        raise InputError("rows: send at least one row.")
    parser = NewRowParser(training_read_as, locate, options)
    names = [name for name, _ in inputs]
    selected_rows = (_select_values(row, locate(index), names) for index, row in enumerate(rows))
    drafts: list[ColumnDraft] = []
    numbers_among_text = {}
    for (name, column_type), values in zip(inputs, zip(*selected_rows, strict=True), strict=True):
        if column_type == "number":
            markers = parser.get_missing_numbers(name)
            # A JSON number needs no rule, and is no evidence of the convention of the strings in its column.
            numbers = [value if _is_json_number(value) and value not in markers else None for value in values]
            if (n_missing := numbers.count(None)) == values.count(None):
                n_distinct = len(set(numbers)) - bool(n_missing)
                drafts.append(Column(name, column_type, np.array(numbers, np.float64), n_missing, n_distinct))
                continue
            numbers_among_text[name] = np.array(numbers, np.float64)
            values = tuple(None if _is_json_number(value) else value for value in values)
        drafts.append(parser.read_text(_encode_cells(name, list(map(to_cell_text, values))), column_type))
    columns = [
        Column.from_numbers(column.name, np.fmax(column.values, numbers_among_text[column.name]))
        if column.name in numbers_among_text
        else column
        for column in parser.resolve_drafts(drafts)
    ]
    return NewRows(Table(columns, len(rows)), parser.findings)


def normalize_rows(
    rows: Sequence[dict[str, Any]], table: Table, training_read_as: ReadAs, field: str
) -> list[dict[str, Any]]:
    """Return `rows`, from the job spec's `field`, with each value parsed by the rule of its column in `table`."""
    names = {normalize_text(column.name) for column in table.columns}

    def normalize_row(index: int, row: dict[str, Any]) -> dict[str, Any]:
        columns = {key: table.column(key, field) for key in row if normalize_text(key) in names}
        inputs = [(column.name, column.type) for column in columns.values()]
        parsed_columns = read_rows(
            [row], inputs, training_read_as, locate=lambda _: f"{field}[{index}]"
        ).table.columns
        return row | dict(zip(columns, map(_get_single_value, parsed_columns), strict=True))

    return [normalize_row(index, row) for index, row in enumerate(rows)]


def _get_single_value(column: Column) -> Label | None:
    return None if column.n_missing else column.to_labels(column.values)[0]


def _find_columns(table: Table, names: Sequence[str], field: str) -> list[Column]:
    """Return the column of `table` for each of `names`. Raises InputError if two names match one column."""
    name_by_column: dict[Column, str] = {}
    for name in names:
        column = table.column(name, field)
        if (other_name := name_by_column.setdefault(column, name)) != name:
            raise InputError(
                f"{field}: the model needs both {other_name!r} and {name!r}, but only the column "
                f"{column.name!r} matches them."
            )
    return list(name_by_column)


def read_dataset_rows(
    table: Table,
    read_as: ReadAs,
    inputs: ModelInputs,
    training_read_as: ReadAs,
    options: FileOptions = _DEFAULT_OPTIONS,
    field: str = "dataset_id",
) -> NewRows:
    """Return the `inputs` of a stored `table` that was parsed by `read_as`. Its upload options still apply."""
    overrides: dict[str, Any] = {
        option_name: getattr(options, option_name) or getattr(read_as, option_name)
        for option_name in read_as.stated or ()
    }
    overrides["missing"] = [*options.missing, *(set(read_as.missing) - DEFAULT_MISSING_MARKERS)]
    parser, drafts = (
        NewRowParser(training_read_as, format_row_location, options.model_copy(update=overrides)),
        [],
    )
    columns = _find_columns(table, [name for name, _ in inputs], field)
    for (name, column_type), column in zip(inputs, columns, strict=True):
        drafts.append(
            parser.read_stored(
                replace(column, name=name), column_type, get_column_rule(read_as, column.name), read_as
            )
        )
    return NewRows(Table(parser.resolve_drafts(drafts), table.n_rows), parser.findings)


def _open_columns(
    content: unpack.Bytes,
    options: ReadOptions,
    limits: IngestLimits,
    names: Sequence[str],
    training_read_as: ReadAs,
) -> tuple[Grid, Table, list[int]]:
    """Return the file's grid, a table of only its column names, and the column index of each of `names`."""
    is_legacy = training_read_as.encoding and not training_read_as.encoding.startswith("utf")
    grid = open_grid(
        content, options, limits, legacy_encoding=training_read_as.encoding if is_legacy else None
    )
    header = Table.from_names(get_column_names(grid, TypingState(options, grid.locate)))
    index_by_column = {column: index for index, column in enumerate(header.columns)}
    return grid, header, [index_by_column[column] for column in _find_columns(header, names, "file")]


def _open_with_training_layout(
    content: unpack.Bytes,
    options: FileOptions,
    limits: IngestLimits,
    inputs: ModelInputs,
    training_read_as: ReadAs,
) -> tuple[Grid, Table, list[int]]:
    """Return the result of `_open_columns`, retrying with the training file's layout if detection fails."""
    read_options = ReadOptions.model_construct(
        **{name: getattr(options, name) for name in FileOptions.model_fields}
    )
    read_options.types = [f"{name}:number" for name, column_type in inputs if column_type == "number"]
    names = [name for name, _ in inputs]
    try:
        return _open_columns(content, read_options, limits, names, training_read_as)
    except TooLarge:
        raise
    except InputError:
        layout: dict[str, Any] = {"delimiter": training_read_as.delimiter, "header": training_read_as.header}
        layout |= (
            {"columns": training_read_as.columns}
            if training_read_as.columns and not training_read_as.header
            else {}
        )
        # In a single column, a header above an empty row looks like a title.
        layout |= {"skip_rows": 0} if len(names) == 1 and not training_read_as.skip_rows else {}
        unset = {name: value for name, value in layout.items() if getattr(read_options, name) in (None, [])}
        with suppress(InputError):
            return _open_columns(
                content, read_options.model_copy(update=unset), limits, names, training_read_as
            )
        raise


def _decode_text_batches(name: str, parts: list[Any]) -> DistinctCells:
    texts = EncodedText.from_batches(parts)
    counts = np.bincount(texts.codes, minlength=len(texts.distinct))
    # Levels that the file declares but no row uses must not cause errors.
    used_texts = [
        text if count else "" for text, count in zip(texts.distinct.to_pylist(), counts, strict=True)
    ]
    return DistinctCells(name, used_texts, texts.codes, counts)


def _build_passthrough_column(cells: DistinctCells) -> Column:
    """Return `cells` as a number column if all their texts round-trip through float, and otherwise as text."""
    with suppress(ValueError, OverflowError):
        numbers = [float(text) if text else None for text in cells.distinct]
        if list(map(to_cell_text, numbers)) == cells.distinct and not {"nan", "inf", "-inf"}.intersection(
            cells.distinct
        ):
            return Column.from_numbers(cells.name, np.array(numbers, np.float64).take(cells.codes))
    code_by_text = np.array([code if text else -1 for code, text in enumerate(cells.distinct)])
    return Column.from_codes(cells.name, code_by_text.take(cells.codes), cells.distinct)


def read_new_file(
    content: unpack.Bytes,
    limits: IngestLimits,
    inputs: ModelInputs,
    training_read_as: ReadAs,
    options: FileOptions = _DEFAULT_OPTIONS,
    select_passthrough: Callable[[Table], Sequence[Column]] = lambda _: (),
) -> NewRows:
    """Return the `inputs` in the file `content`, parsed as `read_rows` parses them.

    `select_passthrough` receives a table of the file's column names, and returns the columns to pass through.
    """
    grid, header, column_indices = _open_with_training_layout(
        content, options, limits, inputs, training_read_as
    )
    passthrough_names = {header.columns.index(column): column.name for column in select_passthrough(header)}
    parser = NewRowParser(
        training_read_as,
        grid.locate,
        options.model_copy(update={"decimal": grid.read_as.decimal or options.decimal}),
    )
    types: dict[int, ColumnType] = {
        index: column_type for index, (_, column_type) in zip(column_indices, inputs, strict=True)
    }
    types |= dict.fromkeys(passthrough_names, "category")
    scanned_columns, n_rows = (
        scan_columns(grid, list(types) or [0], types, parser.state.missing) if grid.names else ({}, 0)
    )
    if not n_rows:
        raise InputError("The file has no rows of data.")
    limits.check_shape(n_rows)
    # A decimal mark other than the rule's takes the slow path, which checks it against the other columns.
    rescan_indices = [
        index
        for index, (name, _) in zip(column_indices, inputs, strict=True)
        if isinstance(cells := scanned_columns[index], PlainNumbers)
        and (
            has_ambiguous_mark(cells, parser.state)
            or cells.mark not in ("", get_column_rule(training_read_as, name).decimal or ".")
        )
    ]
    scanned_columns.update(zip(rescan_indices, scan_text_columns(grid, rescan_indices), strict=True))
    cells_by_index = {
        index: _convert_scanned_column(header.columns[index].name, scanned_columns.pop(index), parser.state)
        for index in types
    }
    drafts = []
    for index, (name, column_type) in zip(column_indices, inputs, strict=True):
        cells, source_rule = replace(cells_by_index[index], name=name), grid.rules.get(index, ColumnRule())
        if isinstance(cells, Column):
            drafts.append(parser.read_values(cells, column_type, source_rule))
        else:
            drafts.append(parser.read_text(cells, column_type, source_rule))
    columns = parser.resolve_drafts(drafts)
    column_by_index = dict(zip(column_indices, columns, strict=True))
    if grid.totals and options.skip_footer is None and any(column.type == "number" for column in columns):
        totals.check_excluded_totals(grid.totals, column_by_index)
    passthrough_columns = [
        cells if isinstance(cells := cells_by_index[index], Column) else _build_passthrough_column(cells)
        for index in passthrough_names
    ]
    empty_rows = np.array(grid.find_empty_rows(n_rows), np.int64)
    limits.check_shape(n_rows + len(empty_rows))
    return NewRows(
        Table([insert_empty_rows(column, empty_rows) for column in columns], n_rows + len(empty_rows)),
        parser.findings + grid.findings + report_empty_rows(empty_rows),
        [insert_empty_rows(column, empty_rows) for column in passthrough_columns],
    )


def _convert_scanned_column(name: str, scanned: ScannedColumn, state: TypingState) -> Column | DistinctCells:
    if isinstance(scanned, PlainNumbers):
        return Column.from_numbers(name, scanned.values)
    return (
        _decode_text_batches(name, scanned)
        if isinstance(scanned, list)
        else build_native_column(name, scanned, state)
    )
