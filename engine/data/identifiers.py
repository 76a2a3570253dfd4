"""Detection of identifier columns, which must not be used as features."""

import re
from collections.abc import Sequence

import numpy as np

from engine.data.words import is_text
from engine.table import Column, Table

KEY_WORDS = {"id", "uuid", "guid"}
PERIOD_WORDS = {"t", "time", "year", "quarter", "month", "week", "day", "hour", "period", "step", "epoch"}
_COUNTER_WORDS = {
    *("key", "index", "idx", "row", "rownum", "rowname", "rownames"),
    *("no", "nr", "num", "number", "obs", "serial", "unnamed"),
}
_UNNAMED_COLUMN_NAME = "1"
_MIN_COUNTER_ROW_COUNT = 10


def split_name(name: str) -> list[str]:
    """Return the lowercase words of `name`: `patientID`, `Patient Id` and `patient_id` all give patient, id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_named_or_distinct(column: Column, is_first: bool) -> bool:
    n_present = len(column.values) - column.n_missing
    is_distinct = column.n_distinct == n_present > 2
    if column.type == "category":
        return is_distinct and not is_text(column)
    if column.type != "number" or column.n_distinct <= 2:
        return False
    name_words = split_name(column.name)
    is_key = bool(name_words) and (name_words[-1] in KEY_WORDS or name_words[0] in KEY_WORDS)
    is_counter = bool(name_words) and (
        name_words[-1] in _COUNTER_WORDS or (re.fullmatch(r"[a-z]+id", name_words[-1]) and is_first)
    )
    if not (is_key or (is_distinct and (is_counter or (is_first and column.name == _UNNAMED_COLUMN_NAME)))):
        return False
    return not np.any(column.values % 1 > 0)


def _is_row_counter(column: Column, is_first: bool) -> bool:
    """Return whether `column` enumerates rows from 0 or 1 in any order, or is first and rises by a median of 1."""
    values = column.values
    if (
        column.type != "number"
        or not _MIN_COUNTER_ROW_COUNT <= len(values) == column.n_distinct
        or np.any(values[:100] % 1)
    ):
        return False
    if not PERIOD_WORDS.isdisjoint(split_name(column.name)):
        return False
    if values.min() in (0, 1) and np.ptp(values) == len(values) - 1:
        return not np.any(values % 1)
    steps = np.diff(values)
    return bool(is_first and steps.min() >= 1 and np.median(steps) == 1)


def find_identifiers(columns: Sequence[Column], table: Table) -> list[Column]:
    """Return the identifier columns among `columns`.

    A row counter that is the only remaining column, and is not named as a counter, is treated as a measurement.
    """
    first_column = table.columns[0]
    # A fractional first value excludes most measurements, which avoids the tests below in a wide table.
    candidates = [column for column in columns if not column.values[0] % 1 > 0]
    named_identifiers = {
        column for column in candidates if _is_named_or_distinct(column, column is first_column)
    }
    has_other_features = len(columns) > len(named_identifiers) + 1
    return [
        column
        for column in candidates
        if column in named_identifiers
        or (has_other_features and _is_row_counter(column, column is first_column))
    ]
