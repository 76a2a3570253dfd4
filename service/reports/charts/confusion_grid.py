"""A confusion matrix, laid out so that every column fits on a page."""

from dataclasses import dataclass
from functools import cached_property

from service.reports.number_formatting import format_count
from service.reports.tables.text_table import group_columns


@dataclass(frozen=True)
class ConfusionGrid:
    title: str
    note: str
    labels: list[str]
    counts: list[list[float]]
    """A row for each actual class, and a column for each predicted one."""

    @cached_property
    def is_numbered(self) -> bool:
        """Whether both axes number the classes, because the labels are too long for column headers."""
        return len(self._group_columns(self.labels)) > 1 and max(map(len, self.labels)) > 2

    @property
    def header(self) -> list[str]:
        return [str(index + 1) for index in range(len(self.labels))] if self.is_numbered else self.labels

    @property
    def column_groups(self) -> list[list[int]]:
        """Class indices, in groups that each fit on a page."""
        return [[index - 1 for index in group] for group in self._group_columns(self.header)]

    def _group_columns(self, header: list[str]) -> list[list[int]]:
        rows = [
            [label, *map(format_count, counts)]
            for label, counts in zip(self.labels, self.counts, strict=True)
        ]
        return group_columns([["Actual", *header], *rows])
