"""The files that commands read and write. `-` stands for standard input."""

import sys
from collections.abc import Iterable
from pathlib import Path

from foldwise.errors import FoldwiseError


def resolve_table_source(file: Path) -> Path | bytes:
    return sys.stdin.buffer.read() if str(file) == "-" else file


def check_output(output: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Raise FoldwiseError if `output` has no parent directory or is one of `inputs`, before any work is done."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise FoldwiseError(f"Cannot write {output}: there is no directory {output.parent}.")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise FoldwiseError(f"This would overwrite {output}, which the command reads. Name another file.")


def write_output(output: Path | None, content: bytes) -> None:
    """Write `content` to `output`, or to standard output if that is None."""
    if output is None:
        sys.stdout.buffer.write(content)
        return
    try:
        output.write_bytes(content)
    except OSError as error:
        raise FoldwiseError(f"Cannot write {output}: {error.strerror}.") from None
