"""Detects trailing rows that are not data: totals, other summary statistics and notes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from engine.schema import Finding
from service.ingest.options import ReadOptions
from service.ingest.row_sample import Row, RowSample, count_nonempty_cells, format_row

TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?"
    r"(totals?|totale|totaal|totaux|sum|summe|gesamt|insgesamt|suma|somme|合计|合計|итого)"
    r"( général| general| ?\(.*\))? ?:?",
    re.IGNORECASE,
)
_SUMMARY = re.compile(rf"{TOTAL.pattern}|(average|mean|avg|median|moyenne|mittelwert) ?:?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"(min(imum)?|max(imum)?|count|n|var(iance)?|s\.?d\.?|st(an)?d(ard)?\.? ?(dev(iation)?)?\.?|stdev|sem?) ?:?",
    re.IGNORECASE,
)
"""Matches labels that need a neighbouring summary row, since alone they may be a name (Max) or a state (SD)."""
_NOTE = re.compile(
    r"[#*©]|```|//|\(\d+ rows?\b|(sources?|notes?|quelle|copyright|exported|generated|end of)\b",
    re.IGNORECASE,
)


@dataclass
class Footer:
    row_count: int = 0
    """The number of rows to remove from the end, including empty ones."""
    nonempty_row_count: int = 0
    totals: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def detect_footer(
    tail: Sequence[Row], head: Sequence[Row], column_count: int, options: ReadOptions
) -> Footer:
    """Return the footer at the end of `tail`. `head` and `tail` are the first and last rows below the header."""
    footer, sample = Footer(), RowSample(head, column_count, options)
    body, has_average = sample.get_rows_below(-1), False
    reaches_end = list(filter(any, head))[-1:] == list(filter(any, tail))[-1:]
    for row_count, row in enumerate(reversed(tail), 1):
        if not any(row):
            continue
        if options.skip_footer is not None:
            if footer.nonempty_row_count == options.skip_footer:
                break
        else:
            index, label = next((index, cell) for index, cell in enumerate(row) if cell)
            is_label = index < column_count and sum(other[index] == label for other in body) > (
                reaches_end and row in body
            )
            if is_label or (column_count == 1 and not label.startswith("```")) or row_count == len(tail):
                break
            if _SUMMARY.fullmatch(label) and sample.has_values(row):
                footer.totals.append(row)
                has_average = not TOTAL.fullmatch(label)
                reason = "as totals"
            elif _STATISTIC.fullmatch(label) and (has_average or _follows_summary(tail[:-row_count])):
                reason = "as totals"
            elif _is_note(sample, row, tail[: len(tail) - row_count]):
                reason = "as a note"
            else:
                break
            message = (
                f"A row at the end ({format_row(row)}) was left out {reason}. To keep it, set skip_footer=0."
            )
            code = "totals_row" if reason == "as totals" else "footer_note"
            footer.findings.insert(0, Finding(code=code, message=message))
        footer.row_count, footer.nonempty_row_count = row_count, footer.nonempty_row_count + 1
    return footer


def _follows_summary(preceding_rows: Sequence[Row]) -> bool:
    """Return True if `preceding_rows` end in a block of summary rows that includes a total or an average."""
    labels = (next(filter(None, row)) for row in reversed(preceding_rows) if any(row))
    label = next((label for label in labels if not _STATISTIC.fullmatch(label)), "")
    return bool(_SUMMARY.fullmatch(label))


def _is_note(sample: RowSample, row: Row, preceding_rows: Sequence[Row]) -> bool:
    if len(row) != sample.column_count and _NOTE.match(" ".join(row)):
        return True
    if count_nonempty_cells(row) > 1 or sample.get_cell_type(row[0]) != "word":
        return False
    previous = next((other for other in reversed(preceding_rows) if count_nonempty_cells(other) != 1), [""])
    is_prose = " " in row[0] or len(row) != sample.column_count
    return bool(_NOTE.match(row[0])) or (is_prose and not any(previous))
