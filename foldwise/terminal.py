"""Prints results to standard output, and other messages to standard error."""

import re
import sys
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from foldwise.documents import ReportSummary, SummaryTable

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_VERDICT_COLOURS = {"pass": "green", "inconclusive": "yellow", "fail": "red"}
_PIPE_WIDTH = 120
_UNLIMITED_WIDTH = 10_000


def sanitize_text(text: str) -> str:
    """Return `text` without control characters. A column's name must not move the cursor or rewrite a verdict."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def _to_rich_text(text: str, style: str = "") -> Text:
    return Text(sanitize_text(text), style)


def _create_console(pipe_width: int = _PIPE_WIDTH) -> Console:
    return Console(width=None if sys.stdout.isatty() else pipe_width, force_jupyter=False)


def print_message(message: str) -> None:
    print(sanitize_text(message), file=sys.stderr)


def print_summary(summary: ReportSummary) -> None:
    console = _create_console()
    print_line = partial(console.print, soft_wrap=not console.is_terminal)
    for warning in summary.warnings:
        print_line(Text("Warning: ", "bold yellow") + _to_rich_text(warning), end="\n\n")
    for line, style in (summary.answer, "bold"), (summary.remarks, ""), (summary.meaning, "dim"):
        if line:
            print_line(_to_rich_text(line, style))
    for table in summary.tables:
        console.print("", _to_rich_text(table.title, "italic"), _render_table(table), sep="\n")
    console.print()
    if summary.strongest:
        console.print(_to_rich_text(summary.strongest))
    for note in summary.notes:
        print_line(Text("Note: ", "yellow") + _to_rich_text(note))
    for verdict in summary.verdicts:
        weight = "bold" if verdict is summary.verdicts[-1] else ""
        print_line(_to_rich_text(verdict.text, f"{weight} {_VERDICT_COLOURS[verdict.tone]}"))


def print_list(header: list[str], rows: list[list[str]]) -> None:
    """The first column is an id, which is never wrapped. In a pipe each row is one line."""
    rich_table = _render_table(
        SummaryTable(title="", header=header, rows=rows, marked=None, omitted=0, is_prose=True)
    )
    rich_table.columns[0].no_wrap = True
    _create_console(_UNLIMITED_WIDTH).print(rich_table)


def _render_table(table: SummaryTable) -> Table:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        rich_table.add_column(
            _to_rich_text(name), justify="right" if index and not table.is_prose else "left", overflow="fold"
        )
    for index, row in enumerate(table.rows):
        rich_table.add_row(*map(_to_rich_text, row), style="bold" if index == table.marked else None)
    if table.omitted:
        rich_table.add_row(f"and {table.omitted:,} more")
    return rich_table
