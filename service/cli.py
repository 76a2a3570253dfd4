"""The `foldwise` command: the client's commands, and the two that need the service itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from foldwise.cli.app import app

DataDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where datasets and jobs are stored. [default: foldwise-data]"),
]


@app.command()
def serve(
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="The address to listen on. [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(metavar="N", help="The port to listen on. [default: 8000]")] = None,
    data_dir: DataDir = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Compute processes. [default: one for each usable CPU]")
    ] = None,
) -> None:
    """Start the service.

    Every option is also a variable: --data-dir is FOLDWISE_DATA_DIR.
    """
    from service import commands

    with _report_setup_errors():
        commands.serve(host=host, port=port, data_dir=data_dir, workers=workers)


@app.command()
def backup(
    destination: Annotated[str, Argument(help="A file, or a directory such as monday/ for the copy.")],
    data_dir: DataDir = None,
) -> None:
    """Copy a SQLite store consistently, even while it is in use."""
    from service import commands

    with _report_setup_errors():
        typer.echo(f"Wrote {commands.backup(destination, data_dir=data_dir)}")


@contextmanager
def _report_setup_errors() -> Iterator[None]:
    from service.settings import SetupError

    try:
        yield
    except SetupError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    app(prog_name="foldwise")
