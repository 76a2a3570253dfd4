"""Parses a column of text such as `09:30` or `25:30:00` as times of day or as durations."""

from collections.abc import Callable, Sequence

import numpy as np

from engine.runtime.arrays import Floats
from engine.table import Column
from service.ingest.cells import PLACEHOLDERS
from service.ingest.dates import parse_duration, parse_time_of_day
from service.ingest.interpretations import LOW_CARDINALITY, DistinctCells, interpret_cells
from service.ingest.typing_state import TypingState


def _parse_each(parse: Callable[[str], float], texts: Sequence[str]) -> Floats:
    return np.fromiter(map(parse, texts), np.float64, len(texts))


def read_times_of_day(cells: DistinctCells, state: TypingState) -> Column:
    """Return `cells` as times of day. Raise `InputError` if a value is not one."""
    seconds = _parse_each(parse_time_of_day, cells.distinct)
    interpret_cells(cells, "time", {"": seconds}, state, declared=True, required_convention=None)
    return Column.from_numbers(cells.name, seconds.take(cells.codes), "time")


def detect_clock_times(
    cells: DistinctCells, state: TypingState, is_typed_text: bool, is_declared_number: bool
) -> Column | None:
    """Return `cells` as times of day, or else as durations in seconds, or None if they are neither.

    A column with few distinct values of which some do not parse, such as the ratios 1:10 and 1:100, gives None.
    """
    texts = list(cells.distinct)
    seconds = _parse_each(parse_duration, texts)
    times = _parse_each(parse_time_of_day, texts)
    is_time = not is_declared_number and np.isnan(times).sum() <= np.isnan(seconds).sum()
    seconds = times if is_time else seconds
    unparsed = {texts[index].lower() for index in np.flatnonzero(np.isnan(seconds)).tolist()} - {""}
    has_words = bool(unparsed if is_typed_text else unparsed - PLACEHOLDERS)
    if has_words and (is_typed_text or len(texts) - len(unparsed) <= LOW_CARDINALITY):
        return None
    if not interpret_cells(
        cells, "time" if is_time else "duration", {"": seconds}, state, is_declared_number, None
    ):
        return None
    if not is_time:
        state.rules[cells.name].unit = "duration"
    return Column.from_numbers(cells.name, seconds.take(cells.codes), "time" if is_time else "number")
