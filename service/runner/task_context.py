"""The resources available to a request's task, whether it runs in the server's process or on a worker."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import orjson

from engine.table import Table
from service.lru_cache import LruCache
from service.store.errors import NotFound, translate_disk_full
from service.store.table_file import map_table

type Content = bytes | bytearray | Path
"""Small content is held in memory, and large content in a file."""
ContentKind = Literal["artifact", "table", "description"]
ModelCache = LruCache[tuple[Any, ...], Any]
"""Loaded models and prediction intervals, cached between requests. Each key starts with a job's id."""

MODEL_CACHE_BYTES = 256 * 2**20


class WorkerRequired(Exception):
    """The task is too large for the server's process, and must be restarted on a worker."""


def read_content(content: Content) -> bytes | bytearray:
    return content.read_bytes() if isinstance(content, Path) else content


def get_content_size(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def create_temporary_file(directory: Path) -> Path:
    with translate_disk_full(), tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
        return Path(file.name)


def write_temporary_file(directory: Path, chunks: Iterable[bytes]) -> Path:
    with translate_disk_full(), (path := create_temporary_file(directory)).open("wb") as file:
        file.writelines(chunks)
    return path


class TaskContext(ABC):
    cache: ModelCache
    scratch: Path | None
    """A directory that lasts as long as the request. None in the server's process."""

    @abstractmethod
    def load_artifact(self, name: str, max_inline_bytes: int) -> bytes:
        """Return the artifact `name` of the request's job. Above `max_inline_bytes`, this needs a worker."""

    @abstractmethod
    def load_table(self, dataset_id: str) -> Table: ...

    @abstractmethod
    def load_description(self, dataset_id: str) -> dict[str, Any]: ...

    def check_inline_limit(self, fits_inline: bool) -> None:
        """Raise WorkerRequired in the server's process unless `fits_inline`.

        Call this before any step whose time or memory grows with the request.
        """
        if self.scratch is None and not fits_inline:
            raise WorkerRequired

    def collect_chunks(self, chunks: Iterable[bytes]) -> Content:
        """Return `chunks` joined. A worker writes them to a file, so that no process holds them all in memory."""
        return write_temporary_file(self.scratch, chunks) if self.scratch else b"".join(chunks)


@dataclass
class WorkerTaskContext(TaskContext):
    fetch: Callable[[ContentKind, str], Content]
    """Requests content from the server, since a worker cannot reach the database."""
    cache: ModelCache
    scratch: Path

    def load_artifact(self, name: str, max_inline_bytes: int) -> bytes:
        return bytes(read_content(self.fetch("artifact", name)))

    def load_table(self, dataset_id: str) -> Table:
        path = self.fetch("table", dataset_id)
        assert isinstance(path, Path)
        try:
            return map_table(path)
        except FileNotFoundError:
            raise NotFound.from_id("dataset", dataset_id) from None

    def load_description(self, dataset_id: str) -> dict[str, Any]:
        description: dict[str, Any] = orjson.loads(read_content(self.fetch("description", dataset_id)))
        return description
