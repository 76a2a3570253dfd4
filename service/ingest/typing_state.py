"""State shared by a table's columns during type inference: options, findings and the file's conventions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from engine.errors import InputError
from engine.planning.parsing_findings import truncate_findings
from engine.schema import Finding
from service.ingest.arrow import Arrow, from_strings
from service.ingest.cells import DEFAULT_MISSING_MARKERS, clean_text, parse_number_or_nan, quote_text
from service.ingest.dates import parse_declared_date
from service.ingest.options import ColumnRule, ReadOptions


@dataclass
class TypingState:
    options: ReadOptions
    locate: Callable[[int], str]
    delimiter: str | None = None
    takes_options: bool = True
    """False for rows sent to a model, where errors must not advise setting an upload option."""
    compact: bool = False
    """Whether numbers may use a narrower dtype than float64, where that is exact."""
    markers: set[str] = field(default_factory=set)
    """The missing-value markers that occur in the table."""
    placeholders: set[str] = field(default_factory=set)
    """The texts, such as `-`, that were read as missing in number or date columns, and are labels in others."""
    observed_conventions: set[str] = field(default_factory=set)
    """The decimal marks and date orders that are the only valid ones for some column."""
    rules: defaultdict[str, ColumnRule] = field(default_factory=lambda: defaultdict(ColumnRule))
    """The parsing rules, by column name."""
    column_findings: dict[str, list[Finding]] = field(default_factory=dict)
    """The findings, by column name."""

    @cached_property
    def user_missing(self) -> frozenset[str]:
        return frozenset({"", *map(clean_text, self.options.missing)})

    @cached_property
    def missing(self) -> frozenset[str]:
        return (
            self.user_missing | DEFAULT_MISSING_MARKERS if self.options.usual_missing else self.user_missing
        )

    @cached_property
    def missing_array(self) -> Arrow:
        return from_strings(list(self.missing))

    @cached_property
    def missing_numbers(self) -> dict[float, str]:
        """The user's missing-value markers by numeric value, so that missing=-999 also matches -999.0."""
        values = {parse_number_or_nan(clean_text(marker)): marker for marker in self.options.missing}
        return {value: marker for value, marker in values.items() if value == value}

    @cached_property
    def missing_dates(self) -> list[float]:
        """The user's missing-value markers as seconds since 1970, so that missing=1900-01-01 matches any format."""
        dates = (parse_declared_date(marker) for marker in self.user_missing if not marker.isdigit())
        return [date.dmy for date in dates if date.dmy == date.mdy]

    def add_finding(self, code: str, name: str, message: str) -> None:
        finding = Finding(code=code, message=f"Column {quote_text(name)} {message}")
        self.column_findings.setdefault(name, []).append(finding)

    def merge_findings(self, other: TypingState) -> None:
        for name, findings in other.column_findings.items():
            self.column_findings.setdefault(name, []).extend(findings)

    def build_cell_error(
        self, name: str, row: int, cell: str, problem: str, fix: str, option_advice: str
    ) -> InputError:
        """Return an error about `cell` that advises `fix`, and also `option_advice` if options can be set."""
        advice = f"{fix}, or {option_advice}." if self.takes_options else f"{fix}."
        return InputError(
            f"Column {quote_text(name)}, {self.locate(row)}: {quote_text(cell)} {problem}. {advice}"
        )

    def collect_findings(self) -> list[Finding]:
        return truncate_findings(chain.from_iterable(self.column_findings.values()))
