"""The findings of a file's parsing that concern one job."""

from collections import defaultdict
from collections.abc import Iterable

from engine.schema import Finding
from engine.table import Table

_MAX_FINDINGS_PER_CODE = 10


def truncate_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return columns' `findings`, sorted, with a bounded number for each code and a count of the rest."""
    messages_by_code = defaultdict[str, list[str]](list)
    for finding in findings:
        messages_by_code[finding.code].append(finding.message)
    truncated = []
    for code, messages in sorted(messages_by_code.items()):
        shown = sorted(messages)[:_MAX_FINDINGS_PER_CODE]
        if len(messages) > len(shown):
            shown[-1] += f" The same applies to {len(messages) - len(shown):,} more columns."
        truncated += [Finding(code=code, message=message) for message in shown]
    return truncated


def get_parsing_findings(table: Table, column_names: Iterable[str]) -> list[Finding]:
    """Return the findings of `table` itself, and then those of the columns in `column_names`."""
    columns = {table.column(name) for name in column_names}
    return [*table.findings, *truncate_findings(item for column in columns for item in column.findings)]
