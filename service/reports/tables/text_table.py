"""A table of text, and the cell formats that several tables share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from engine.evaluation.intervals.methods import Interval
from engine.evaluation.results import MetricSummary
from service.reports.number_formatting import UNDEFINED, format_interval, format_number
from service.reports.summaries.scores import IntervalEstimate
from service.reports.text_formatting import (
    capitalize_first,
    explain_metric,
    format_list,
    format_metric,
    format_metric_title,
)

MAX_TABLE_ROWS = 40
MAX_WORD_LENGTH = 32
"""Words up to this length are broken across lines only at a separator, such as an underscore."""
_PAGE_WIDTH_IN_CHARACTERS = 84
_COLUMN_PADDING_IN_CHARACTERS = 2


class StyledCell(str):
    """A cell's text, with what HTML can add to it: a verdict's color, or a second line in small type."""

    tone: str
    detail: str

    def __new__(cls, text: str, *, tone: str = "", detail: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.tone, cell.detail = tone, detail
        return cell


@dataclass(frozen=True)
class TextTable:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    highlighted_row: int | None
    omitted_row_count: int
    is_prose: bool
    """Whether its cells are phrases, which are left-aligned."""

    @classmethod
    def from_rows(
        cls,
        title: str,
        note: str,
        header: list[str],
        rows: list[list[str]],
        *,
        highlighted_row: int | None = None,
        max_rows: int = MAX_TABLE_ROWS,
        is_prose: bool = False,
    ) -> Self:
        """Return a table of the first `max_rows` of `rows`, without the columns that are undefined in all of them."""
        rows, omitted_row_count = rows[:max_rows], len(rows[max_rows:])
        indices = [
            index for index in range(len(header)) if index < 2 or any(row[index] != UNDEFINED for row in rows)
        ]
        header, *rows = ([row[index] for index in indices] for row in [header, *rows])
        return cls(title, note, header, rows, highlighted_row, omitted_row_count, is_prose)

    @property
    def column_groups(self) -> list[list[int]]:
        return group_columns([self.header, *self.rows])


def group_columns(rows: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the indices of the columns after the first, in groups that each fit beside it on a printed page."""
    first_width, *widths = (
        max(map(_get_min_width, cells)) + _COLUMN_PADDING_IN_CHARACTERS for cells in zip(*rows, strict=True)
    )
    available_width = _PAGE_WIDTH_IN_CHARACTERS - first_width
    group_count = math.ceil(sum(widths) / available_width)
    groups: list[list[int]] = [[]]
    used_width = 0
    for index, width in enumerate(widths, 1):
        if groups[-1] and (used_width + width > available_width or used_width >= sum(widths) / group_count):
            groups.append([])
            used_width = 0
        groups[-1].append(index)
        used_width += width
    return groups


def _get_min_width(cell: str) -> int:
    words = f"{cell} {cell.detail if isinstance(cell, StyledCell) else ''}".split()
    return min(max(map(len, words), default=0), MAX_WORD_LENGTH)


def sort_if_truncated[ItemT](
    items: Sequence[ItemT], key: Callable[[ItemT], float], max_items: int = MAX_TABLE_ROWS
) -> list[ItemT]:
    """Return `items`, sorted by `key` if there are over `max_items`, so that truncation drops the least important."""
    return list(items) if len(items) <= max_items else sorted(items, key=key)


def format_estimate_cells(estimate: float | None, interval: Interval | None) -> list[str]:
    return [format_number(estimate, interval), format_interval(interval)]


def format_score_cell(score: IntervalEstimate) -> str:
    """Return one cell with the estimate of `score`, and its interval as a second line."""
    estimate, interval = format_estimate_cells(score.estimate, score.interval)
    return StyledCell(estimate, detail=interval) if score.interval else estimate


def format_number_cells(*values: float | None) -> list[str]:
    return [format_number(value) for value in values]


def format_metric_cell(metric_name: str) -> str:
    return StyledCell(format_metric_title(metric_name), detail=explain_metric(metric_name))


def format_reasons(reasons: Mapping[str, str | None]) -> str:
    """Return each distinct reason in `reasons`, which is keyed by metric, after the metrics that it concerns."""
    metrics_by_reason: dict[str, list[str]] = {}
    for metric_name, reason in reasons.items():
        if reason:
            metrics_by_reason.setdefault(reason, []).append(format_metric(metric_name))
    return "".join(
        f" {capitalize_first(format_list(labels))}: {reason}" for reason, labels in metrics_by_reason.items()
    )


def explain_missing_intervals(scores: Mapping[str, MetricSummary]) -> str:
    """Return the reasons of the `scores` whose interval is missing or has an open end."""
    return format_reasons(
        {
            metric_name: score.reason
            for metric_name, score in scores.items()
            if not score.interval or not all(map(math.isfinite, score.interval))
        }
    )
