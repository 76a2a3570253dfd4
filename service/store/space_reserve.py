"""Disk space that is set aside, so that a full disk cannot prevent recording a failure or deleting data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RESERVE_BYTES = 2**20


class SpaceReserve:
    """A placeholder file beside a SQLite database. Callers hold the database's write lock."""

    def __init__(self, database_path: Path) -> None:
        self._path = database_path.with_name(f"{database_path.name}-reserve")

    def allocate(self) -> None:
        """Grow the file to its full size, or as far as the free space allows."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            # Random bytes, because a compressing file system allocates no blocks for zeros.
            file.write(os.urandom(max(_RESERVE_BYTES - file.tell(), 0)))

    @contextmanager
    def release(self) -> Iterator[None]:
        """Free the space for the block, then reclaim what is left before any other write can use it."""
        with suppress(OSError):
            os.truncate(self._path, 0)
        try:
            yield
        finally:
            self.allocate()
