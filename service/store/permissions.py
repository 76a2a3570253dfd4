"""Restricting stored files to the server's user."""

import stat
from contextlib import suppress
from pathlib import Path


def restrict_to_owner(*paths: Path) -> None:
    """Remove the group's and others' permissions from those of `paths` that exist and belong to this user."""
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & ~stat.S_IRWXU:
                path.chmod(mode & stat.S_IRWXU)
