"""A progress bar on standard error or in a notebook's cell. It is erased when it ends."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from foldwise.terminal import sanitize_text

type ProgressCallback = Callable[[str, float | None], None]
"""Takes the stage's name, and its completed fraction if that is known."""


def is_in_notebook() -> bool:
    return Console().is_jupyter


@contextmanager
def progress_bar(is_enabled: bool = True) -> Iterator[ProgressCallback]:
    if is_enabled and is_in_notebook():
        yield from _show_in_cell()
    elif is_enabled and sys.stderr.isatty():
        yield from _show_on_terminal()
    else:
        yield lambda stage, fraction: None


def _show_on_terminal() -> Iterator[ProgressCallback]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, fraction: bar.update(
            task,
            description=sanitize_text(stage),
            completed=fraction or 0,
            total=None if fraction is None else 1,
        )


def _show_in_cell() -> Iterator[ProgressCallback]:
    """Plain HTML, since the bars of rich need ipywidgets."""
    from IPython.display import display

    handle, displayed_html = display({"text/plain": ""}, raw=True, display_id=True), ""

    def update(stage: str, fraction: float | None) -> None:
        nonlocal displayed_html
        value = "" if fraction is None else f' value="{fraction:.2f}"'
        if (bar := f"<progress{value}></progress> {html.escape(stage)}") != displayed_html:
            displayed_html = bar
            handle.update({"text/html": bar}, raw=True)

    try:
        yield update
    finally:
        handle.update({"text/plain": ""}, raw=True)
