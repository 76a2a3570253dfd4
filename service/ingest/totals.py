"""Checks that a typed table contains no totals row, and that the rows excluded as totals really are totals."""

from collections.abc import Sequence

import numpy as np

from engine.errors import InputError
from engine.runtime.arrays import Floats
from engine.table import Column
from service.ingest.cells import parse_number, quote_text
from service.ingest.footer import TOTAL
from service.ingest.row_sample import Row
from service.ingest.typing_state import TypingState

_MAX_CHECKED_COLUMNS = 20
_MAX_CHECKED_LEVELS = 5000


def _matches_summary(cell: str, values: Floats) -> bool:
    """Return True if `cell` equals the sum, mean or median of `values`, within its rounding."""
    present_values = values[~np.isnan(values)].astype(np.float64)
    if not len(present_values):
        return False
    decimals = len(cell.replace(",", ".").rpartition(".")[2]) if "." in cell or "," in cell else 0
    rounding = 0.51 * 10.0**-decimals
    return any(
        abs(cell_value - summary) <= rounding + 1e-3 * abs(summary)
        for cell_value in parse_number(cell)[:2]
        for summary in (present_values.sum(), present_values.mean(), np.median(present_values))
    )


def check_excluded_totals(totals: Sequence[Row], columns: dict[int, Column]) -> None:
    """Raise `InputError` if no number in a row of `totals` summarises `columns`: Total may be a company's name."""
    numbers = {index: column for index, column in columns.items() if column.type == "number"}
    for row in totals:
        if not any(
            _matches_summary(row[index], column.values)
            for index, column in numbers.items()
            if index < len(row)
        ):
            raise InputError(
                f"A row at the end is labelled {quote_text(next(filter(None, row)))}, "
                "but its numbers are not the sums "
                "or averages of the rows above. Set skip_footer to the number of rows to leave out, "
                "or to 0 to keep all."
            )


def _has_total_marker(column: Column, row: int) -> bool:
    """Return True if `column` has its only missing value, or a label such as `Total sales`, at `row`."""
    if column.missing[row]:
        return column.n_missing == 1
    words = str(column.levels[column.values[row]]).split() if column.type == "category" else ()
    return any(TOTAL.fullmatch(word) or word.lower() in ("all", "overall") for word in words)


def _is_sum_of_others(columns: Sequence[Column], row: int) -> bool:
    numbers = [
        column.values for column in columns if column.type == "number" and not np.isnan(column.values[row])
    ]
    numbers = [values for values in numbers[:_MAX_CHECKED_COLUMNS] if values[row]]
    # A total has the largest magnitude in its column, which the first 100 rows usually rule out.
    if not any(np.count_nonzero(np.abs(values[1:-1][:100]) >= abs(values[row])) == 0 for values in numbers):
        return False
    with np.errstate(all="ignore"):
        matches = sum(
            abs(np.nansum(values, dtype=np.float64) - 2 * values[row]) <= 1e-6 * abs(values[row])
            and np.count_nonzero(np.abs(values) >= abs(values[row])) == 1
            and np.count_nonzero(np.abs(values) > 0) > 4
            for values in numbers
        )
    if matches == len(numbers) == 1:
        return any(_has_total_marker(column, row) for column in columns)
    return bool(matches >= 2 and 2 * matches > len(numbers))


def check_remaining_totals(columns: Sequence[Column], state: TypingState) -> None:
    """Raise `InputError` if the first or last row sums the others. Add a finding for other rows labelled so."""
    last = len(columns[0].values) - 1
    if _is_sum_of_others(columns, last):
        raise InputError(
            f"The last row ({state.locate(last)}) is the sum of the rows above it, so it looks like totals. "
            "Set skip_footer=1 to leave it out, or skip_footer=0 to keep it."
        )
    if _is_sum_of_others(columns, 0):
        raise InputError(
            f"The first row ({state.locate(0)}) is the sum of the rows below it, so it looks like totals. "
            "Remove it, or set skip_footer=0 to keep every row."
        )
    for column in columns:
        if column.type == "category" and len(column.levels) <= _MAX_CHECKED_LEVELS:
            labels = (str(level) for level in column.levels)
            if label := next(
                (
                    level_text
                    for level_text in labels
                    if TOTAL.fullmatch(level_text) or level_text.endswith(" Total")
                ),
                None,
            ):
                message = (
                    f"has rows labelled {quote_text(label)}, which were kept. If they sum other rows, "
                    "remove them."
                )
                state.add_finding("totals_among_rows", column.name, message)
