"""Local copies of stored tables, one file each. Any of them may be deleted at any time."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from engine.table import Table
from service.lru_cache import LruCache
from service.store.errors import StorageFull, translate_disk_full
from service.store.ids import generate_id
from service.store.table_file import map_table

_MAX_OPEN_TABLES = 32
_FREE_MARGIN_BYTES = 4 * 2**20
_ABANDONED_AFTER_SECONDS = 600


class TableCache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._open_tables = LruCache[str, Table](_MAX_OPEN_TABLES)

    def get_path(self, dataset_id: str) -> Path:
        return self.directory / f"{dataset_id}.table"

    def open(self, dataset_id: str) -> Table:
        """Return the cached table. Raise FileNotFoundError or CorruptTableFile if the file must be rewritten."""
        os.utime(self.get_path(dataset_id))  # Marks it as recently used.
        return self._open_tables.get(dataset_id) or self._open_tables.put(
            dataset_id, map_table(self.get_path(dataset_id))
        )

    def require_free_space(self, n_bytes: int) -> None:
        """Raise StorageFull unless `n_bytes` are free, plus a margin for jobs and deletes."""
        if shutil.disk_usage(self.directory.parent).free < n_bytes + _FREE_MARGIN_BYTES:
            raise StorageFull

    @contextmanager
    def create(self, dataset_id: str, source: Path | None = None) -> Iterator[BinaryIO]:
        """Yield a file that is published atomically and durably on exit. It starts with `source`, if given."""
        temporary_path = self.directory / f"{generate_id()}.partial"
        try:
            with translate_disk_full():
                self.directory.mkdir(parents=True, exist_ok=True)
                if source:
                    shutil.move(source, temporary_path)
                with temporary_path.open("ab") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                temporary_path.replace(self.get_path(dataset_id))
        finally:
            temporary_path.unlink(missing_ok=True)

    def remove(self, dataset_id: str) -> None:
        self.get_path(dataset_id).unlink(missing_ok=True)
        self.close_removed()

    def close_removed(self) -> None:
        """A deleted file keeps its disk space for as long as any process maps it."""
        self._open_tables.drop(lambda dataset_id: not self.get_path(dataset_id).exists())

    def list_dataset_ids(self) -> set[str]:
        return {path.stem for path in self.directory.glob("*.table")}

    def trim(self, max_bytes: int) -> None:
        """Remove abandoned writes, and least recently used tables beyond `max_bytes`, except the newest."""
        files = []
        for path in self.directory.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix == ".table":
                    files.append((status.st_mtime, status.st_size, path))
                elif path.suffix == ".partial" and status.st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    path.unlink()
        total = sum(size for _, size, _ in files)
        for _, size, path in sorted(files)[:-1]:
            if total > max_bytes:
                path.unlink(missing_ok=True)
                total -= size
        self.close_removed()
