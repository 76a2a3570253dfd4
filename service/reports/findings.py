"""Assigns each finding to a part of the report, and splits its message for formatting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from engine.evaluation.spec import PerformanceSpec
from engine.job_types.score.planning import ScoreSpec
from engine.jobs import JobSpec
from service.reports.number_formatting import format_trimmed
from service.reports.stored_job import StoredDataset, StoredJob
from service.reports.text_formatting import format_quoted_names

_UNUSED_COLUMN_CODES = {"identifiers_excluded", "columns_left_out"}
_MESSAGE_TOKEN_PATTERN = re.compile(
    r"""(?<![\w`])(?:
        (?P<quote>['"])(?:\\.|[^\\])*?(?P=quote)
        | `(?P<code>[a-z_][\w.=: ]*)`
        | (?<![=.])(?P<number>\d(?:\.\d+)?e[+-]\d\d)
    )(?![\w`])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class FindingGroups:
    """Messages of findings, by where they are shown."""

    warnings: list[str] = field(default_factory=list)
    """Those that undermine the answer, and so are shown in it."""
    notes: list[str] = field(default_factory=list)
    unused_column_notes: list[str] = field(default_factory=list)


def group_findings(job: StoredJob, dataset: StoredDataset) -> FindingGroups:
    """Return the distinct messages of the findings of `job`, followed by those about parsing `dataset`."""
    groups, result_findings = FindingGroups(), job.result.findings if job.result else []
    findings_by_message = {finding.message: finding for finding in [*result_findings, *dataset.findings]}
    used_columns = _get_used_columns(job.spec)
    for message, finding in findings_by_message.items():
        if finding.code in _UNUSED_COLUMN_CODES or (
            finding in dataset.findings and _mentions_only_unused_columns(message, dataset, used_columns)
        ):
            groups.unused_column_notes.append(message)
        elif finding.accepted:
            groups.notes.append(f"Accepted in `accept_findings`: {message}")
        else:
            (groups.warnings if finding.undermines_answer else groups.notes).append(message)
    return groups


def _get_used_columns(spec: JobSpec) -> set[str]:
    names = [
        spec.target,
        *(spec.features or ()),
        spec.group,
        spec.time,
        spec.series,
        spec.weight,
        spec.exposure,
    ]
    if isinstance(spec, PerformanceSpec):
        names += spec.slice_columns
    if isinstance(spec, ScoreSpec):
        names += [name for source in spec.sources for name in source.columns]
    return {name for name in names if name is not None}


def _mentions_only_unused_columns(message: str, dataset: StoredDataset, used_columns: set[str]) -> bool:
    mentioned_columns = {column.name for column in dataset.columns if repr(column.name) in message}
    return bool(mentioned_columns) and mentioned_columns.isdisjoint(used_columns)


def split_message(message: str) -> Iterator[tuple[str, bool]]:
    """Yield the parts of `message`, each with whether it is an option's name. Quoted text is not reformatted."""
    start = 0
    for token in _MESSAGE_TOKEN_PATTERN.finditer(message):
        yield message[start : token.start()], False
        if token["quote"]:
            yield format_quoted_names(token[0]), False
        else:
            yield token["code"] or format_trimmed(float(token["number"])), bool(token["code"])
        start = token.end()
    yield message[start:], False
