"""Jobs as clients see them: read, list, cancel and delete. The runner's side is in queue.py."""

import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import orjson
import sqlalchemy as sa

from service.store.database import Database
from service.store.errors import NotFound
from service.store.ids import is_id
from service.store.keywords import SpecLabels, build_keywords, format_tag_line, normalize_keyword
from service.store.schema import CHUNK_BYTES, artifact_chunks, datasets, jobs

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ErrorCode = Literal[
    "invalid_input",
    "timeout",
    "out_of_memory",
    "worker_died",
    "interrupted",
    "cluster_unavailable",
    "storage_full",
    "storage",
    "internal",
]

UNFINISHED = ("queued", "running")


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """A job's row. `spec`, `result`, `headline`, `error`, `versions` and `artifact_names` are JSON."""

    id: str
    dataset_id: str
    kind: str
    spec: str
    is_small: bool
    memory_bytes: int
    timeout_seconds: float | None
    created_at: float
    estimated_seconds: float | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None
    status: Status = "queued"
    attempts: int = 0
    crashes: int = 0
    interruptions: int = 0
    done: int = 0
    total: int = 1
    leaders: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    artifact_names: str | None = None
    versions: str | None = None
    error: str | None = None
    result: str | None = None
    headline: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def artifacts(self) -> list[str]:
        names: list[str] = orjson.loads(self.artifact_names or "[]")
        return names


_SELECT_FULL = sa.select(*(jobs.c[field.name] for field in fields(JobRecord)))
SELECT_BRIEF = sa.select(*(column for column in _SELECT_FULL.selected_columns if column.name != "result"))
_SELECT_FULL_BY_ID = _SELECT_FULL.where(jobs.c.id == sa.bindparam("id"))
_SELECT_BRIEF_BY_ID = SELECT_BRIEF.where(jobs.c.id == sa.bindparam("id"))
_SELECT_DATASET_BY_ID = sa.select(datasets.c.document).where(datasets.c.id == sa.bindparam("id"))


def fetch_first_job(
    connection: sa.Connection, query: sa.Executable, parameters: dict[str, str] | None = None
) -> JobRecord | None:
    row = connection.execute(query, parameters).mappings().first()
    return None if row is None else JobRecord(**row)


def build_job_keywords(connection: sa.Connection, dataset_id: str, spec: SpecLabels) -> str:
    dataset = connection.execute(_SELECT_DATASET_BY_ID, {"id": dataset_id}).scalar_one()
    return build_keywords(spec, orjson.loads(dataset)["name"])


def _match_artifact_chunks(job: JobRecord, name: str) -> sa.ColumnElement[bool]:
    return (artifact_chunks.c.job_id == job.id) & (artifact_chunks.c.artifact == job.artifacts.index(name))


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, job_id: str, brief: bool = False) -> JobRecord:
        """Return the job with `job_id`, without its result if `brief`."""
        query = _SELECT_BRIEF_BY_ID if brief else _SELECT_FULL_BY_ID
        with self._database.read() as connection:
            job = fetch_first_job(connection, query, {"id": job_id}) if is_id(job_id) else None
        if job is None:
            raise NotFound.from_id("job", job_id)
        return job

    def find_by_idempotency_key(self, key: str) -> JobRecord | None:
        with self._database.read() as connection:
            return fetch_first_job(connection, _SELECT_FULL.where(jobs.c.idempotency_key == key))

    def list_newest(
        self,
        limit: int,
        before_serial: int | None,
        brief: bool = False,
        tags: Sequence[str] = (),
        search: str = "",
        **column_filters: str | None,
    ) -> list[tuple[int, JobRecord]]:
        """Return (serial, job) pairs, newest first, that match all `tags`, `search` words and `column_filters`."""
        query = (SELECT_BRIEF if brief else _SELECT_FULL).add_columns(jobs.c.serial)
        query = query.where(
            *(jobs.c[name] == value for name, value in column_filters.items() if value is not None)
        )
        substrings = [*map(format_tag_line, tags), *map(normalize_keyword, search.split())]
        query = query.where(*(jobs.c.keywords.contains(text, autoescape=True) for text in substrings))
        if before_serial is not None:
            query = query.where(jobs.c.serial < before_serial)
        with self._database.read() as connection:
            result = connection.execute(query.order_by(jobs.c.serial.desc()).limit(limit))
            rows = [dict(row) for row in result.mappings()]
        return [(row.pop("serial"), JobRecord(**row)) for row in rows]

    def get_states(self, job_ids: Collection[str]) -> dict[str, tuple[Status, int, int]]:
        """Return (status, done, total) by id, for those of `job_ids` that still exist."""
        query = sa.select(jobs.c.id, jobs.c.status, jobs.c.done, jobs.c.total).where(jobs.c.id.in_(job_ids))
        with self._database.read() as connection:
            return {row.id: (row.status, row.done, row.total) for row in connection.execute(query)}

    def count(self, status: Status) -> int:
        with self._database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(jobs.c.status == status)) or 0

    def get_artifact_size(self, job: JobRecord, name: str) -> int:
        query = sa.select(sa.func.sum(sa.func.length(artifact_chunks.c.data))).where(
            _match_artifact_chunks(job, name)
        )
        with self._database.read() as connection:
            return int(connection.scalar(query) or 0)

    def read_artifact(self, job: JobRecord, name: str) -> Iterator[bytes]:
        """Yield the chunks of `job`'s artifact `name`."""
        query = sa.select(artifact_chunks.c.data).where(_match_artifact_chunks(job, name))
        for position in itertools.count():
            with self._database.read() as connection:
                chunk = connection.scalar(query.where(artifact_chunks.c.position == position))
            if chunk is None:
                self.get(job.id, brief=True)  # Raises NotFound if a concurrent delete removed the rest.
                return
            yield chunk
            if len(chunk) < CHUNK_BYTES:
                return

    def relabel(self, job_id: str, changes: Mapping[str, Any]) -> None:
        """Apply `changes` of `name` or `tags` to the spec of `job_id`."""
        with self._database.write() as connection:
            query = _SELECT_BRIEF_BY_ID.with_for_update()
            job = fetch_first_job(connection, query, {"id": job_id}) if is_id(job_id) else None
            if job is None:
                raise NotFound.from_id("job", job_id)
            spec = orjson.loads(job.spec) | changes
            connection.execute(
                jobs.update()
                .where(jobs.c.id == job_id)
                .values(
                    spec=orjson.dumps(spec).decode(),
                    keywords=build_job_keywords(connection, job.dataset_id, spec),
                )
            )

    def cancel(self, job_id: str) -> bool:
        """Cancel `job_id`. Return False if it had already ended."""
        self.get(job_id, brief=True)
        unfinished = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED))
        with self._database.write(use_reserve=True) as connection:
            result = connection.execute(unfinished.values(status="cancelled", finished_at=time.time()))
            self._database.notify_job_change(connection, job_id)
            return bool(result.rowcount)

    def delete(self, job_id: str) -> None:
        self.get(job_id, brief=True)
        with self._database.write(use_reserve=True) as connection:
            connection.execute(jobs.delete().where(jobs.c.id == job_id))
            self._database.notify_job_change(connection, job_id)
        self._database.release_space()
