"""Datasets in the database: a JSON description, and the table file split into chunks."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import sqlalchemy as sa

from engine.table import Table
from service.store.database import Database
from service.store.errors import Conflict, DuplicateKey, NotFound, StoreError
from service.store.ids import is_id
from service.store.schema import CHUNK_BYTES, dataset_chunks, datasets, jobs
from service.store.table_cache import TableCache
from service.store.table_file import CorruptTableFile, write_table

_CHUNK_WRITE_TIMEOUT_SECONDS = 300
_CHUNKS_PER_DELETE = 4

_VISIBLE = datasets.c.hidden_until.is_(None)
_EXISTS = sa.select(datasets.c.serial).where(datasets.c.id == sa.bindparam("id"), _VISIBLE)
_EXISTS_WITH_LOCK = _EXISTS.with_for_update(read=True)


class UploadKey(NamedTuple):
    """Digests of an upload's Idempotency-Key, and of its file and options."""

    idempotency_key: str
    request_digest: str


def require_dataset(connection: sa.Connection, dataset_id: str, lock: bool = False) -> None:
    """Raise NotFound unless `dataset_id` exists. `lock` blocks its deletion until the transaction ends."""
    if (
        not is_id(dataset_id)
        or connection.scalar(_EXISTS_WITH_LOCK if lock else _EXISTS, {"id": dataset_id}) is None
    ):
        raise NotFound.from_id("dataset", dataset_id)


class Datasets:
    def __init__(self, database: Database, cache: TableCache, cache_bytes: int) -> None:
        self._database = database
        self._cache_bytes = cache_bytes
        self._fetch_locks = [threading.Lock() for _ in range(16)]
        self.cache = cache

    def add(self, dataset_id: str, document: str, table: Table | Path, key: UploadKey | None = None) -> None:
        """Store a dataset. `table` may be the path of a table file, which is moved into the cache."""
        is_written = isinstance(table, Path)
        size = (
            table.stat().st_size if isinstance(table, Path) else sum(c.values.nbytes for c in table.columns)
        )
        self.cache.require_free_space((0 if is_written else size) + self._database.estimate_local_bytes(size))
        try:
            with self.cache.create(dataset_id, table if isinstance(table, Path) else None) as file:
                if isinstance(table, Table):
                    write_table(table, file)
                    file.flush()
                with open(file.name, "rb") as written:
                    self._insert(dataset_id, document, written, key)
        except BaseException as error:
            with suppress(StoreError):
                self.purge(dataset_id)
            if key and isinstance(error, sa.exc.IntegrityError):
                raise DuplicateKey from None
            raise

    def _insert(self, dataset_id: str, document: str, file: BinaryIO, key: UploadKey | None) -> None:
        """Write each chunk in its own transaction, so that a large upload does not block other writers."""
        update = datasets.update().where(datasets.c.id == dataset_id)
        chunk, position = file.read(CHUNK_BYTES), 0
        while chunk:
            next_chunk = file.read(CHUNK_BYTES)
            hidden_until = self._database.now + _CHUNK_WRITE_TIMEOUT_SECONDS if next_chunk else None
            with self._database.write(sync=not next_chunk) as connection:
                if position == 0:
                    row = {"id": dataset_id, "document": document, "hidden_until": hidden_until}
                    connection.execute(datasets.insert().values(row))
                elif not connection.execute(
                    update.where(datasets.c.hidden_until > 0).values(hidden_until=hidden_until)
                ).rowcount:
                    raise Conflict("The upload timed out and was deleted. Send it again.")
                chunk_row = {"dataset_id": dataset_id, "position": position, "data": chunk}
                connection.execute(dataset_chunks.insert(), chunk_row)
                if key and not next_chunk:
                    digests = {"idempotency_key": key.idempotency_key, "request_digest": key.request_digest}
                    connection.execute(update.values(digests))
            chunk, position = next_chunk, position + 1

    def get_document(self, dataset_id: str) -> str:
        query = sa.select(datasets.c.document).where(datasets.c.id == dataset_id, _VISIBLE)
        with self._database.read() as connection:
            document: str | None = connection.scalar(query) if is_id(dataset_id) else None
        if document is None:
            raise NotFound.from_id("dataset", dataset_id)
        return document

    def find_by_idempotency_key(self, key: str) -> tuple[str, str, str] | None:
        """Return the id, document and request digest of the dataset that was uploaded with `key`."""
        query = sa.select(datasets.c.id, datasets.c.document, datasets.c.request_digest)
        with self._database.read() as connection:
            return connection.execute(query.where(datasets.c.idempotency_key == key)).tuples().first()

    def list_newest(self, limit: int, before_serial: int | None) -> list[tuple[int, str]]:
        """Return the serial numbers and documents of a page of datasets."""
        query = sa.select(datasets.c.serial, datasets.c.document).where(_VISIBLE)
        if before_serial is not None:
            query = query.where(datasets.c.serial < before_serial)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(datasets.c.serial.desc()).limit(limit))
            return [(row.serial, row.document) for row in rows]

    def load_table(self, dataset_id: str) -> Table:
        """Return the table of `dataset_id`, memory-mapped from its cache file, which exists on return."""
        with self._database.read() as connection:
            require_dataset(connection, dataset_id)
        with suppress(FileNotFoundError, CorruptTableFile):
            return self.cache.open(dataset_id)
        with self._fetch_locks[hash(dataset_id) % len(self._fetch_locks)]:
            with suppress(FileNotFoundError, CorruptTableFile):
                return self.cache.open(dataset_id)
            self._fetch_into_cache(dataset_id)
            try:
                return self.cache.open(dataset_id)
            except FileNotFoundError:
                raise NotFound.from_id("dataset", dataset_id) from None

    def _fetch_into_cache(self, dataset_id: str) -> None:
        query = sa.select(dataset_chunks.c.data).where(dataset_chunks.c.dataset_id == dataset_id)
        with self.cache.create(dataset_id) as file, self._database.read() as connection:
            position = 0
            while chunk := connection.scalar(query.where(dataset_chunks.c.position == position)):
                file.write(chunk)
                position += 1
            require_dataset(connection, dataset_id)  # A concurrent delete may have removed chunks.

    def delete(self, dataset_id: str, cascade: bool) -> list[str]:
        """Hide `dataset_id` until `purge`, and delete its jobs. Return the ids of the unfinished ones."""
        uses_dataset = jobs.c.dataset_id == dataset_id
        with self._database.read() as connection:
            require_dataset(connection, dataset_id)
            if not cascade:
                _require_unused(connection, dataset_id)
        self.cache.remove(dataset_id)  # First, because on a full disk even a delete needs free space.
        with self._database.write(use_reserve=True) as connection:
            update = datasets.update().where(datasets.c.id == dataset_id)
            connection.execute(update.values(hidden_until=0, idempotency_key=None))
            if not cascade:
                _require_unused(connection, dataset_id)
            unfinished_ids = list(
                connection.scalars(sa.select(jobs.c.id).where(uses_dataset, jobs.c.finished_at.is_(None)))
            )
            connection.execute(jobs.delete().where(uses_dataset))
            for job_id in unfinished_ids:
                self._database.notify_job_change(connection, job_id)
        return unfinished_ids

    def purge(self, dataset_id: str) -> None:
        """Remove the rows and cache file of `dataset_id`, a few chunks per transaction."""
        self.cache.remove(dataset_id)
        self._database.release_space()
        is_dataset = datasets.c.id == dataset_id
        is_dataset_chunk = dataset_chunks.c.dataset_id == dataset_id
        with self._database.write(use_reserve=True) as connection:
            connection.execute(datasets.update().where(is_dataset).values(hidden_until=0))
            last_position = connection.scalar(
                sa.select(sa.func.max(dataset_chunks.c.position)).where(is_dataset_chunk)
            )
        for position in range(last_position or 0, 0, -_CHUNKS_PER_DELETE):
            with self._database.write(sync=False, use_reserve=True) as connection:
                connection.execute(
                    dataset_chunks.delete().where(is_dataset_chunk, dataset_chunks.c.position >= position)
                )
        with self._database.write(use_reserve=True) as connection:
            connection.execute(datasets.delete().where(is_dataset))
        self._database.release_space()

    def sweep(self) -> None:
        """Remove datasets that a crash left partly written or deleted, and trim the cache to its size limit."""
        cached_ids = self.cache.list_dataset_ids()
        with self._database.read() as connection:
            stored_ids = set(connection.scalars(sa.select(datasets.c.id)))
            abandoned_ids = list(
                connection.scalars(
                    sa.select(datasets.c.id).where(datasets.c.hidden_until < self._database.now)
                )
            )
        for dataset_id in cached_ids - stored_ids:
            self.cache.remove(dataset_id)
        self.cache.trim(self._cache_bytes)
        for dataset_id in abandoned_ids:
            self.purge(dataset_id)


def _require_unused(connection: sa.Connection, dataset_id: str) -> None:
    if count := connection.scalar(sa.select(sa.func.count()).where(jobs.c.dataset_id == dataset_id)):
        raise Conflict(
            f"{count:,} {'job uses' if count == 1 else 'jobs use'} this dataset. "
            "Delete the jobs first, or add ?cascade=true to delete them with it."
        )
