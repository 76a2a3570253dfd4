"""Locates the table in a rectangular range of cells, such as a worksheet or a JSON array of arrays."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.errors import InputError
from service.ingest.arrow import Arrow, compute_empty_row_mask, from_strings, is_blank, to_numpy
from service.ingest.cells import clean_text, to_unambiguous_cell_text
from service.ingest.footer import detect_footer
from service.ingest.grid import Grid, make_single_batch_reader, restore_padding
from service.ingest.header import detect_header
from service.ingest.options import ColumnRule, ReadAs, ReadOptions
from service.ingest.repeated_headers import REPEATED_HEADER, find_repeated_headers
from service.ingest.row_sample import HEAD_ROW_COUNT, TAIL_ROW_COUNT, Row

_MAX_SAMPLE_CELLS = 100_000


def _get_rows(columns: Sequence[Arrow], start: int, stop: int) -> list[Row]:
    cells = (column[start:stop].to_pylist() for column in columns)
    return [[clean_text(cell or "") for cell in row] for row in zip(*cells, strict=True)]


def _restore_exact_numbers(texts: Arrow, numbers: Arrow | None) -> Arrow:
    """Return `numbers` if they cover every non-blank cell, else `texts` with its rounded numbers made exact."""
    if numbers is None:
        return texts
    is_number = to_numpy(numbers.is_valid())
    values = to_numpy(numbers)
    if not is_number.any():
        return texts
    if (is_number | is_blank(texts)).all():
        return numbers
    exact_texts = from_strings([to_unambiguous_cell_text(value) for value in values[is_number].tolist()])
    return pc.replace_with_mask(texts.cast(exact_texts.type), pa.array(is_number), exact_texts)


def build_sheet_grid(
    texts: Sequence[Arrow],
    numbers: Sequence[Arrow | None],
    read_as: ReadAs,
    options: ReadOptions,
    first_row: int = 1,
    units: Sequence[str | None] = (),
) -> Grid:
    """Return the table in the columns `texts`. `numbers` holds the values of the cells stored as numbers."""
    used_columns = [index for index, column in enumerate(texts) if not is_blank(column).all()]
    if not used_columns:
        raise InputError("The file holds no table.")
    texts, numbers = (
        texts[used_columns[0] : used_columns[-1] + 1],
        numbers[used_columns[0] : used_columns[-1] + 1],
    )
    nonempty_rows = np.flatnonzero(~compute_empty_row_mask(texts))
    skipped, end = max(options.skip_rows or 0, int(nonempty_rows[0])), int(nonempty_rows[-1]) + 1
    max_sample_rows = max(_MAX_SAMPLE_CELLS // len(texts), 8)
    head = _get_rows(texts, skipped, skipped + min(HEAD_ROW_COUNT, max_sample_rows))
    header = detect_header(head, options, len(texts), skipped)
    start = skipped + header.first_data_index
    n_tail = min(TAIL_ROW_COUNT, max_sample_rows) + (options.skip_footer or 0)
    tail = _get_rows(texts, max(start, int(nonempty_rows[-n_tail:][0])), end)
    footer = detect_footer(tail, head[header.first_data_index :], len(texts), options)
    data_rows = nonempty_rows[(nonempty_rows >= start) & (nonempty_rows < end - footer.row_count)]
    if (repeats := find_repeated_headers(texts, header.names)[data_rows]).any():
        data_rows = data_rows[~repeats]
        header.findings.append(REPEATED_HEADER)
    rows = pa.array(data_rows)
    arrays = [
        _restore_exact_numbers(text.take(rows), None if number is None else number.take(rows))
        for text, number in zip(texts, numbers, strict=True)
    ]
    read_as.header, read_as.units_row = header.has_names, header.units_row
    read_as.header_rows = header.joined_row_count
    read_as.skip_rows, read_as.skip_footer = skipped + header.start_index, footer.nonempty_row_count
    # A worksheet has no explicit last row, whereas each array of a JSON document is a row.
    stop = len(texts[0]) if read_as.format != "xlsx" and not footer.row_count else data_rows.max(initial=0)
    first = start if header.has_names or header.start_index else options.skip_rows or 0
    empty = np.setdiff1d(np.arange(first, stop), nonempty_rows)
    header_cells = [column[skipped + header.start_index].as_py() or "" for column in texts]
    return Grid(
        restore_padding(header.names, header_cells),
        make_single_batch_reader(arrays),
        len(data_rows),
        read_as,
        header.findings + footer.findings,
        locate=lambda row: f"row {data_rows[row] + first_row}",
        totals=footer.totals,
        find_empty_rows=lambda _: (np.searchsorted(data_rows, empty) + np.arange(len(empty))).tolist(),
        rules={
            index: ColumnRule(unit=unit)
            for index, unit in enumerate(units[used_columns[0] : used_columns[-1] + 1])
            if unit
        },
    )
