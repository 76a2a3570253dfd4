"""Detects the header among a file's first rows, with any titles above it and any units row below it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from engine.errors import InputError
from engine.schema import Finding
from service.ingest.cells import parse_number_or_nan
from service.ingest.multirow_header import find_header_span, join_header_rows
from service.ingest.options import ReadOptions
from service.ingest.row_sample import (
    SAMPLE_ROW_COUNT,
    UNIT,
    YEAR,
    Row,
    RowSample,
    count_nonempty_cells,
    format_row,
    is_comment,
)

_SEPARATOR_LINE = re.compile(r":?[-=]{3}[-=+]*:?|:-+:?|-+:")
_INTEGER = re.compile(r"-?\d+")
_MAX_HEADER_ROWS = 4
_MAX_METADATA_ROWS = 20


@dataclass
class TableHeader:
    names: list[str]
    column_count: int
    start_index: int
    """The index of the header's first row, or of the first data row if there is no header."""
    first_data_index: int
    """The index of the first data row."""
    has_names: bool
    joined_row_count: int | None = None
    """The number of header rows, if there are several."""
    units_row: bool = False
    findings: list[Finding] = field(default_factory=list)


def _is_title(sample: RowSample, index: int, used_column_count: int) -> bool:
    """Return True if the row at `index` is a comment or a one-cell title, given the table's `used_column_count`."""
    row, later = sample.rows[index], sample.rows[index + 1 :]
    following = next(filter(any, later), [])
    if is_comment(row):
        # A header may start with #, as NumPy writes it, and so may a row of data.
        n_names = count_nonempty_cells(row) - (row[0] == "#" and len(row) > sample.column_count)
        if n_names != used_column_count or row[0].startswith("```") or len(following) != sample.column_count:
            return True
        is_name = re.fullmatch(r"#\w*( .*)?", row[0]) and not row[0].startswith("# ")
        return not (sample.has_values(following) or (is_name and used_column_count > 1))
    if count_nonempty_cells(row) > 1 or not row[0] or sample.has_values(row):
        return False
    if used_column_count == 1:
        return bool(later) and not any(later[0]) and not sample.has_values(following) and index == 0
    # In a two-column table, one word may also be a header with an unnamed column, or a row with a missing value.
    return used_column_count > 2 or not sample.has_values(following) or not any(later[0])


def _find_header_below_metadata(sample: RowSample) -> int | None:
    """Return the header's index if it follows key-value lines such as `Station,Oslo` and an empty row, or None."""
    rows = sample.rows
    index = next(
        (column_index for column_index, row in enumerate(rows[:-1]) if count_nonempty_cells(row) > 2), 0
    )
    row, rows_below = rows[index], sample.get_rows_below(index)
    if not index or any(rows[index - 1]) or not any(rows[index + 1]) or len(row) != sample.column_count:
        return None
    metadata_rows = list(filter(any, rows[:index]))
    if len(metadata_rows) > min(len(rows_below), _MAX_METADATA_ROWS) or any(
        sample.get_cell_type(metadata_row[0]) != "word" for metadata_row in metadata_rows
    ):
        return None
    columns = sample.find_value_columns(rows_below)
    numeric_indices = [
        column_index for column_index in columns if sample.get_cell_type(row[column_index]) != "word"
    ]
    is_names = (
        _numbers_are_names(row, numeric_indices, rows_below)
        if numeric_indices
        else columns and sample.may_be_names(row)
    )
    return (
        index
        if is_names and count_nonempty_cells(row) >= max(map(count_nonempty_cells, rows_below))
        else None
    )


def _has_repeated_names(sample: RowSample, row: Row) -> bool:
    """Return True if `row` repeats its names, as `q1, q2, q1, q2` does below a row of years."""
    names = (
        [cell for cell in sample.get_cells(row).values() if sample.get_cell_type(cell) == "word"]
        if len(row) == sample.column_count
        else []
    )
    return not sample.has_values(row) and 1 < len(set(names)) < len(names) and not sample.is_units_row(row)


def _find_table_start(sample: RowSample) -> int:
    """Return the index of the first row that belongs to the table."""
    rows, column_count = sample.rows, sample.column_count
    used_column_count = sum(map(any, zip(*sample.get_rows_below(-1)[-SAMPLE_ROW_COUNT:], strict=True)))
    if (header_index := _find_header_below_metadata(sample)) is not None:
        return header_index
    candidates = []
    for index, row in enumerate(rows):
        if any(row) and not _is_title(sample, index, used_column_count):
            candidates.append(index)
            is_full = len(row) == column_count and 2 * count_nonempty_cells(row) > used_column_count
            following = rows[index + 1] if index + 1 < len(rows) else []
            is_data = (
                is_full
                and sample.has_values(row)
                and not (sample.has_only_years(row) and _has_repeated_names(sample, following))
            )
            if is_data or len(candidates) > SAMPLE_ROW_COUNT:
                break
    if not candidates:
        return next(index for index, row in enumerate(rows) if any(row))
    text_row_indices = [
        index
        for index in candidates
        if not sample.has_values(rows[index])
        and count_nonempty_cells(rows[index]) <= column_count <= len(rows[index]) + 1
    ]
    if not sample.has_values(rows[candidates[-1]]) or len(text_row_indices) > _MAX_HEADER_ROWS:
        return next(
            (
                index
                for index in text_row_indices
                if 2 * count_nonempty_cells(rows[index]) > used_column_count
            ),
            candidates[0],
        )
    if not text_row_indices:
        return candidates[0]
    # Of the text rows above the numbers, the one with the most cells holds the names. The others name groups.
    return max(
        (
            index
            for index in text_row_indices
            if index == text_row_indices[0] or sample.may_be_names(rows[index])
        ),
        key=lambda index: count_nonempty_cells(rows[index]),
    )


def _is_monotonic(cells: Sequence[str]) -> bool:
    steps = [later - earlier for earlier, later in pairwise(map(parse_number_or_nan, cells))]
    return bool(steps) and (all(step > 0 for step in steps) or all(step < 0 for step in steps))


def _numbers_are_names(row: Row, numeric_indices: Sequence[int], rows_below: Sequence[Row]) -> bool:
    """Return True if `row` has years, wavelengths or 0, 1, 2 at `numeric_indices`, and `rows_below` do not."""
    names = [row[column_index] for column_index in numeric_indices]
    rows = [
        [other[column_index] for column_index in numeric_indices] for other in rows_below[:SAMPLE_ROW_COUNT]
    ]
    if len(names) == 1 < len(row) and YEAR.fullmatch(names[0]):
        return not any(len(cell) == 4 and cell.isdigit() for (cell,) in rows)
    if not _is_monotonic(names):
        return False
    if all(map(YEAR.fullmatch, names)):
        return 2 * sum(all(map(YEAR.fullmatch, cells)) for cells in rows) < len(rows)
    counts_up = any(names[:30] == list(map(str, range(start, start + len(names[:30])))) for start in (0, 1))
    if counts_up and any(not any(map(_INTEGER.fullmatch, column)) for column in zip(*rows, strict=True)):
        return True
    return len(names) >= (5 if counts_up else 10) and 2 * sum(map(_is_monotonic, rows)) <= len(rows)


def _resize_row(row: Row, column_count: int, rows_below: Sequence[Row]) -> Row:
    """Return `row` padded or truncated to `column_count` if only empty trailing columns differ, else unchanged."""
    if any(row[column_count:]) or any(cell for other in rows_below for cell in other[len(row) :]):
        return row
    return (row + [""] * column_count)[:column_count]


def _has_header(
    sample: RowSample, header_index: int, findings: list[Finding], skipped_row_count: int
) -> bool:
    """Return True if the row at `header_index` holds names. Appends to `findings`, and raises if it is ambiguous."""
    row, rows_below = sample.rows[header_index], sample.get_rows_below(header_index)
    row = _resize_row(row, sample.column_count, rows_below)
    cells = sample.get_cells(row)
    if len(row) != sample.column_count or not rows_below:
        return not sample.has_values(row)
    columns = sample.find_value_columns(rows_below)
    named_indices = [
        column_index
        for column_index, cell_type in columns.items()
        if sample.get_cell_type(cells[column_index]) not in (cell_type, "missing")
    ]
    numeric_indices = [
        column_index
        for column_index, cell_type in columns.items()
        if sample.get_cell_type(cells[column_index]) == cell_type
    ]
    word_indices = [
        column_index for column_index in cells if column_index not in columns and cells[column_index]
    ]
    recurring_count = sum(
        any(other[column_index] == cells[column_index] for other in rows_below if other != row)
        for column_index in word_indices
    )
    if len(named_indices) >= max(len(numeric_indices), 1):
        return True
    if not numeric_indices:
        # Only a leading numeric column may be unnamed. In any other, an empty cell is a missing value in a data row.
        if 2 * recurring_count <= len(word_indices) and set(columns) <= {0}:
            if recurring_count:
                message = (
                    f"The first row ({format_row(row)}) was read as column names, though one of them is also a "
                    "value in its column. If it is data, set header=false."
                )
                findings.append(Finding(code="doubtful_header", message=message))
            return True
    elif not recurring_count and _numbers_are_names(row, numeric_indices, rows_below):
        message = (
            f"The first row ({format_row(row)}) was read as column names. If it is data, set header=false."
        )
        findings.append(Finding(code="numeric_header", message=message))
        return True
    elif named_indices:
        raise InputError(
            f"Row {skipped_row_count + header_index + 1} of the file ({format_row(row)}) has both words "
            "and numbers over columns of "
            "numbers, so it could be column names or data. Set the option `header` to true or false."
        )
    message = (
        f"The first row ({format_row(row)}) was read as data, not as column names. "
        "If it holds names, set header=true; to give names, use `columns`."
    )
    findings.append(Finding(code="no_header", message=message))
    return False


def _has_units(sample: RowSample, index: int) -> bool:
    row, rows_below = sample.rows[index], sample.get_rows_below(index)
    if len(row) != sample.column_count or sample.has_values(row) or not rows_below:
        return False
    columns = sample.find_value_columns(rows_below)
    value_column_cells = [
        row[column_index] for column_index in columns if sample.get_cell_type(row[column_index]) == "word"
    ]
    other_cells = [
        cell for column_index, cell in sample.get_cells(row).items() if cell and column_index not in columns
    ]
    if not all(map(UNIT.fullmatch, other_cells)):
        return len(value_column_cells) > 1 and sample.is_units_row(value_column_cells)
    return bool(columns) and (sample.is_units_row(row) or len(set(value_column_cells)) > 1)


def _extract_names(
    sample: RowSample, header_index: int, findings: list[Finding], skipped_row_count: int
) -> list[str]:
    """Return one name for each column from the row at `header_index`. Appends to `findings`."""
    names, column_count, rows_below = (
        list(sample.rows[header_index]),
        sample.column_count,
        sample.get_rows_below(header_index),
    )
    if names[0] == "#" and len(names) > column_count:
        del names[0]
    names[0] = names[0].removeprefix("# ") if names[0][2:].isidentifier() else names[0]
    if len(resized := _resize_row(names, column_count, rows_below)) == column_count:
        return resized
    if len(names) == column_count - 1 and len({row[0] for row in rows_below}) == len(rows_below):
        message = (
            "The header has one name fewer than the rows have cells, so the first column, '1', is row names."
        )
        findings.append(Finding(code="row_names", message=message))
        return ["", *names]
    raise InputError(
        f"The header on line {skipped_row_count + header_index + 1} ({format_row(names)}) has {len(names)} names, "
        f"but the rows have {column_count} cells. "
        "Correct it, or set `delimiter`, or `skip_rows` if it is a title."
    )


def detect_header(
    rows: Sequence[Row], options: ReadOptions, column_count: int, skipped_row_count: int, n_comments: int = 0
) -> TableHeader:
    """Return the header among `rows`, which follow the file's first `skipped_row_count` rows.

    `n_comments` of the skipped rows were detected as comments, and are reported as title rows.
    """
    if not any(map(any, rows)):
        raise InputError("The file holds no table." + (" Check `skip_rows`." if options.skip_rows else ""))
    sample, findings = RowSample(rows, column_count, options), list[Finding]()
    first_nonempty_index = next(index for index, row in enumerate(rows) if any(row))
    header_index = _find_table_start(sample) if options.skip_rows is None else first_nonempty_index
    header_option = True if options.header_rows and options.header is None else options.header
    has_header = (
        _has_header(sample, header_index, findings, skipped_row_count)
        if header_option is None
        else header_option
    )
    previous_row = rows[header_index - 1] if header_index else []
    if (
        not has_header
        and len(previous_row) == column_count
        and any(previous_row)
        and not is_comment(previous_row)
    ):
        # A title precedes a header. Directly above the data, it is a row with missing values or the header itself.
        header_index, findings = header_index - 1, []
        has_header = (
            _has_header(sample, header_index, findings, skipped_row_count)
            if header_option is None
            else header_option
        )
    end = header_index + 1
    if has_header:
        header_index, end = find_header_span(sample, header_index, options.header_rows)
    if title_rows := [row for row in rows[:header_index] if any(row)]:
        message = (
            f"{n_comments + len(title_rows)} line(s) above the table were left out, such as "
            f"{format_row(title_rows[0])}. "
            "To choose where the table starts, set `skip_rows`."
        )
        findings.insert(0, Finding(code="title_rows", message=message))
    if not has_header:
        return TableHeader(
            [""] * column_count, column_count, header_index, header_index, has_header, findings=findings
        )
    if end > header_index + 1:
        if any(len(row) != column_count for row in rows[header_index:end]) or end > len(rows):
            raise InputError(
                f"header_rows: the table does not start with {end - header_index} rows of {column_count} cells."
            )
        names = join_header_rows(rows[header_index:end])
        message = (
            f"The names were joined from {end - header_index} rows ({format_row(names)}). "
            "To choose how many, set `header_rows`."
        )
        findings.append(Finding(code="joined_header", message=message))
    else:
        names = _extract_names(sample, header_index, findings, skipped_row_count)
    table_header = TableHeader(
        names,
        column_count,
        header_index,
        end,
        has_header,
        end - header_index if end > header_index + 1 else None,
        findings=findings,
    )
    if end < len(rows) and any(rows[end]) and all(map(_SEPARATOR_LINE.fullmatch, filter(None, rows[end]))):
        table_header.first_data_index += 1
    units_index = next(
        (index for index in range(table_header.first_data_index, len(rows)) if any(rows[index])), None
    )
    if units_index and (_has_units(sample, units_index) if options.units_row is None else options.units_row):
        table_header.units_row, table_header.first_data_index = True, units_index + 1
        message = (
            f"The row under the header ({format_row(rows[units_index])}) was left out as units. To keep it, "
            "set units_row=false."
        )
        findings.append(Finding(code="units_row", message=message))
    return table_header
