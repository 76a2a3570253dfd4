"""A sample of a file's first rows, with the cell types that header and footer detection use."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from service.ingest.cells import (
    CURRENCY_PATTERN,
    DEFAULT_MISSING_MARKERS,
    PLACEHOLDERS,
    UNIT_PATTERN,
    parse_number_or_nan,
    quote_text,
)
from service.ingest.dates import parse_date
from service.ingest.options import ReadOptions

type Row = list[str]
"""Cleaned cells."""
CellType = Literal["missing", "number", "date", "word"]

HEAD_ROW_COUNT = 120
TAIL_ROW_COUNT = 30

_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|//|```")
UNIT = re.compile(
    rf"(in )?({UNIT_PATTERN}|{CURRENCY_PATTERN}|[%-]|units?|count|[CFK])|[\[(].*[\])]|\S+/\S+", re.IGNORECASE
)
YEAR = re.compile(r"(1[89]|20)\d\d")
_EDGE_COLUMN_COUNT = 40
SAMPLE_ROW_COUNT = 25


def is_comment(row: Row) -> bool:
    return bool(row) and bool(_COMMENT.match(row[0]))


def get_modal_column_count(rows: Sequence[Row]) -> int:
    """Return the most common cell count of `rows`. Ties go to the larger, since title rows are short."""
    nonempty_rows = [row for row in rows if any(row)]
    row_count_by_length = Counter(len(row) for row in nonempty_rows if not is_comment(row)) or Counter(
        map(len, nonempty_rows)
    )
    candidates = {
        column_count: count
        for column_count, count in row_count_by_length.items()
        if column_count > 1 and count > 1
    } or row_count_by_length
    return max(candidates, key=lambda column_count: (candidates[column_count], column_count), default=0)


def count_nonempty_cells(row: Row) -> int:
    return len(row) - row.count("")


def format_row(row: Row) -> str:
    """Return the first non-empty cells of `row`, quoted for a message."""
    return quote_text(", ".join(filter(None, row[:20])))


class RowSample:
    """The first rows of a file. In a wide table, only the first and last columns are inspected."""

    def __init__(self, rows: Sequence[Row], column_count: int, options: ReadOptions) -> None:
        self.rows, self.column_count = rows, column_count
        self._missing = {"", *options.missing, *DEFAULT_MISSING_MARKERS}
        self._cell_types: dict[str, CellType] = {}
        self.column_indices = [
            index
            for index in range(column_count)
            if index < _EDGE_COLUMN_COUNT or index >= column_count - _EDGE_COLUMN_COUNT
        ]

    def get_cell_type(self, cell: str) -> CellType:
        if cell not in self._cell_types:
            if cell in self._missing or cell.lower() in PLACEHOLDERS:
                self._cell_types[cell] = "missing"
            elif (value := parse_number_or_nan(cell)) == value:
                self._cell_types[cell] = "number"
            else:
                self._cell_types[cell] = (
                    "date" if any(time == time for time in parse_date(cell)[:3]) else "word"
                )
        return self._cell_types[cell]

    def get_cells(self, row: Row) -> dict[int, str]:
        """Return the inspected cells of `row`, by column index."""
        return {index: row[index] for index in self.column_indices if index < len(row)}

    def has_values(self, row: Row) -> bool:
        """Return True if `row` has a number or a date."""
        return any(self.get_cell_type(cell) in ("number", "date") for cell in self.get_cells(row).values())

    def get_rows_below(self, index: int) -> list[Row]:
        """Return the non-empty rows after `index` that have the table's cell count."""
        return [row for row in self.rows[index + 1 :] if len(row) == self.column_count and any(row)]

    def find_value_columns(self, rows: Sequence[Row]) -> dict[int, CellType]:
        """Return the type of each column that holds mostly numbers or dates in `rows`, by column index."""
        type_by_index: dict[int, CellType] = {}
        for index in self.column_indices:
            type_counts = Counter(self.get_cell_type(row[index]) for row in rows[:SAMPLE_ROW_COUNT])
            cell_type: CellType = "number" if type_counts["number"] >= type_counts["date"] else "date"
            if type_counts[cell_type] and type_counts[cell_type] >= type_counts["word"]:
                type_by_index[index] = cell_type
        return type_by_index

    def may_be_names(self, row: Row) -> bool:
        has_markers = any(
            cell and self.get_cell_type(cell) == "missing" for cell in self.get_cells(row).values()
        )
        return not has_markers and not self.is_units_row(row)

    def is_units_row(self, row: Row) -> bool:
        cells = [cell for cell in self.get_cells(row).values() if cell and cell not in self._missing]
        return bool(cells) and 2 * sum(bool(UNIT.fullmatch(cell)) for cell in cells) > len(cells)

    def has_only_years(self, row: Row) -> bool:
        """Return True if every number or date in `row` is a year, and so could name a group of columns."""
        values = (
            cell for cell in self.get_cells(row).values() if self.get_cell_type(cell) in ("number", "date")
        )
        return all(map(YEAR.fullmatch, values))
