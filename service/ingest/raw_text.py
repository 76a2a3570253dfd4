"""Handles cell text that a column's values cannot reproduce: stores it, or treats the column as a category."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.table import Column, RawCellText
from service.ingest.arrow import LazyStrings, to_numpy
from service.ingest.cells import CODE_PATTERN, quote_text
from service.ingest.column_scan import EncodedText
from service.ingest.interpretations import LOW_CARDINALITY, Interpretations
from service.ingest.typing_state import TypingState

_CANONICAL_TEXT_PATTERNS = {
    "number": r"^(|0|-?[1-9]\d{0,14}|-?([1-9]\d{0,6}\.|0\.0{0,3}[1-9])\d{0,7}[1-9]|-?0\.[1-9])$",
    "datetime": r"^(\d{4}-\d\d-\d\d)?$",
    "time": r"^(([01]\d|2[0-3]):\d\d:[0-5]\d)?$",
}
"""Matches the cells whose text `Column.labels` reproduces exactly, by column type."""
_CODE = re.compile(CODE_PATTERN)
_FRACTION = re.compile(r"\d+\.\d*[1-9]\d*")
_MAX_COMPARED_PAIRS = 1000


def extract_raw_text(column: Column, raw_text: EncodedText, decimal: str | None) -> RawCellText:
    """Return the cells of `raw_text` that the values of `column`, parsed with `decimal`, do not reproduce."""
    distinct = raw_text.distinct
    if column.is_categorical and column.n_distinct == len(distinct) - 1:
        return RawCellText()
    if column.is_categorical:
        levels = (
            column.levels.array if isinstance(column.levels, LazyStrings) else list(map(str, column.levels))
        )
        is_canonical = pc.or_(pc.is_in(distinct, pa.array(levels, distinct.type)), pc.equal(distinct, ""))
    elif decimal == ",":
        is_canonical = pc.match_substring_regex(distinct, r"^(|0|-?[1-9]\d{0,14})$")
    else:
        is_canonical = pc.match_substring_regex(distinct, _CANONICAL_TEXT_PATTERNS[column.type])
    differs = ~to_numpy(is_canonical)
    if not differs.any():
        return RawCellText()
    code_by_text = (np.cumsum(differs) * differs).astype(np.min_scalar_type(np.count_nonzero(differs)))
    return RawCellText(LazyStrings(distinct.filter(pa.array(differs))), code_by_text.take(raw_text.codes))


def are_codes(interpretations: Interpretations, state: TypingState) -> bool:
    """Return True if distinct cells with equal values, such as 042.1 and 42.1, should be distinct labels."""
    cells, values = interpretations.cells, next(iter(interpretations.by_convention.values()))
    order = np.argsort(values)
    ties = np.flatnonzero(values[order[1:]] == values[order[:-1]])[:_MAX_COMPARED_PAIRS].tolist()
    pairs = [sorted(cells.distinct[int(index)] for index in order[tie : tie + 2]) for tie in ties]
    # 1 and 1.0 are not codes, only two formats of one number.
    code_pair = next((pair for pair in pairs if any(map(_CODE.fullmatch, pair))), None)
    pair = code_pair or next((pair for pair in pairs if all(map(_FRACTION.fullmatch, pair))), None)
    if pair is None:
        return False
    distinct_count, pair_text = len(cells.distinct) - 1, " and ".join(map(quote_text, pair))
    if code_pair or (distinct_count <= LOW_CARDINALITY and len(cells.codes) >= 2 * distinct_count):
        message = (
            f"was read as a category, to keep {pair_text} apart. "
            f"If they are one quantity, set types={cells.name}:number."
        )
        state.add_finding("digits_kept", cells.name, message)
        return True
    message = (
        f"has {pair_text}, which were read as one number. If they are codes, set types={cells.name}:category."
    )
    state.add_finding("spellings_merged", cells.name, message)
    return False
