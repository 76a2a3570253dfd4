"""The job table as a queue that replicas share.

A claim increments the job's `attempts` and takes a lease. Every later write is conditional on that attempt, and has
no effect once the job has been cancelled, deleted or claimed again. So a job ends exactly once.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson
import sqlalchemy as sa

from service.headline import Headline
from service.settings import Settings
from service.store.database import Database
from service.store.datasets import require_dataset
from service.store.errors import DuplicateKey, QueueFull, truncate_message
from service.store.jobs import SELECT_BRIEF, ErrorCode, JobRecord, build_job_keywords, fetch_first_job
from service.store.schema import CHUNK_BYTES, artifact_chunks, jobs

_QUEUED = jobs.c.status == "queued"
_RUNNING = jobs.c.status == "running"
_SELECT_QUEUE_LENGTH = sa.select(sa.func.count()).where(_QUEUED)
_SELECT_OLDEST = SELECT_BRIEF.where(_QUEUED).order_by(jobs.c.serial).limit(1)
_SELECT_OLDEST_SHORT = _SELECT_OLDEST.where(jobs.c.is_small)
_UPDATE_ATTEMPT = jobs.update().where(
    jobs.c.id == sa.bindparam("job"),
    jobs.c.attempts == sa.bindparam("attempt"),
    jobs.c.status == sa.bindparam("was"),
)
_SELECT_SPEC = sa.select(jobs.c.spec).where(jobs.c.id == sa.bindparam("job"))
_REQUEUED: dict[str, Any] = {"status": "queued", "started_at": None, "done": 0, "leaders": None}
_INSERT_CHUNK = artifact_chunks.insert()


def start_next_attempt(job: JobRecord) -> JobRecord:
    return replace(job, status="running", attempts=job.attempts + 1, started_at=time.time())


def build_failure_columns(code: ErrorCode, detail: str) -> dict[str, Any]:
    """Return the column values of a job that failed with `code` and `detail`."""
    error = orjson.dumps(
        {"code": code, "detail": truncate_message(detail).encode(errors="replace").decode()}
    ).decode()
    return {"status": "failed", "error": error, "finished_at": time.time()}


class Queue:
    def __init__(self, database: Database, replica: str, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        lease = {"replica": replica, "leased_until": database.now + settings.lease_seconds}
        self._insert = jobs.insert().values(lease)
        self._lease = _UPDATE_ATTEMPT.values(lease)

    def add(self, job: JobRecord) -> None:
        """Store a new `job`, which is queued or has already been started by this replica."""
        try:
            with self._database.write() as connection:
                require_dataset(connection, job.dataset_id, lock=True)
                if job.status == "queued":
                    self._check_capacity(connection)
                    self._database.notify_job_change(connection, job.id)
                keywords = build_job_keywords(connection, job.dataset_id, orjson.loads(job.spec))
                connection.execute(self._insert, vars(job) | {"keywords": keywords})
        except sa.exc.IntegrityError:
            raise DuplicateKey from None

    def _check_capacity(self, connection: sa.Connection) -> None:
        limit = self._settings.max_queued_jobs
        if connection.execute(_SELECT_QUEUE_LENGTH).scalar_one() >= limit:
            raise QueueFull(
                f"The queue is at its limit of {limit:,} jobs (max_queued_jobs). Try again later."
            )

    def find_oldest(self, short_only: bool = False) -> JobRecord | None:
        with self._database.read() as connection:
            return fetch_first_job(connection, _SELECT_OLDEST_SHORT if short_only else _SELECT_OLDEST)

    def claim(self, job: JobRecord) -> JobRecord | None:
        """Start the queued `job` on this replica. Return None if it was already claimed or cancelled."""
        claimed = start_next_attempt(job)
        columns = {"status": claimed.status, "attempts": claimed.attempts, "started_at": claimed.started_at}
        return self._update_job(self._lease, job, columns)

    def renew(self, running_jobs: Sequence[JobRecord]) -> list[str]:
        """Extend the leases and record the progress of `running_jobs`. Return the ids whose lease was lost."""
        lost_ids = []
        with self._database.write(sync=False) as connection:
            for job in running_jobs:
                progress = {"done": job.done, "total": job.total, "leaders": job.leaders}
                if not connection.execute(self._lease, _get_attempt_parameters(job) | progress).rowcount:
                    lost_ids.append(job.id)
        return lost_ids

    def succeed(
        self,
        job: JobRecord,
        result: str,
        versions: str,
        artifacts: Mapping[str, bytes | bytearray],
        headline: Headline | None = None,
    ) -> JobRecord | None:
        def insert_artifacts(connection: sa.Connection) -> None:
            chunks = [
                {
                    "job_id": job.id,
                    "artifact": index,
                    "position": start // CHUNK_BYTES,
                    "data": memoryview(content)[start : start + CHUNK_BYTES],
                }
                for index, content in enumerate(artifacts.values())
                for start in range(0, len(content) or 1, CHUNK_BYTES)
            ]
            if chunks:
                connection.execute(_INSERT_CHUNK, chunks)

        columns = {
            "status": "succeeded",
            "result": result,
            "headline": headline.model_dump_json() if headline else None,
            "versions": versions,
            "artifact_names": orjson.dumps(list(artifacts)).decode(),
            "done": job.total,
            "total": job.total,
            "finished_at": time.time(),
        }
        return self._update_job(_UPDATE_ATTEMPT, job, columns, insert_artifacts)

    def fail(self, job: JobRecord, code: ErrorCode, detail: str) -> JobRecord | None:
        return self._update_job(_UPDATE_ATTEMPT, job, build_failure_columns(code, detail))

    def release(self, job: JobRecord, **columns: Any) -> JobRecord | None:
        """Requeue the running `job` at its original position."""
        return self._update_job(_UPDATE_ATTEMPT, job, _REQUEUED | columns)

    def retry(self, job: JobRecord, code: ErrorCode, cause: str) -> JobRecord | None:
        """Requeue `job` after a crashed attempt, or fail it once it reaches `max_attempts`."""
        crashes = job.crashes + 1
        if crashes >= self._settings.max_attempts:
            return self.fail(job, code, f"{cause} The job was tried {crashes} times (max_attempts).")
        if code == "out_of_memory":  # The estimate was too low, so the retry reserves the entire budget.
            return self.release(
                job, crashes=crashes, is_small=False, memory_bytes=self._settings.max_job_memory_bytes
            )
        return self.release(job, crashes=crashes)

    def recover(self, dead_replica: str | None = None) -> list[JobRecord]:
        """Requeue and return the jobs whose lease has expired, or that `dead_replica` was running."""
        orphaned = jobs.c.leased_until < self._database.now
        if dead_replica:
            orphaned |= jobs.c.replica == dead_replica
        with self._database.read() as connection:
            orphans = [
                JobRecord(**row)
                for row in connection.execute(SELECT_BRIEF.where(_RUNNING, orphaned)).mappings()
            ]
        recovered = []
        for job in orphans:
            interruption_count = job.interruptions + 1
            columns = _REQUEUED | {"interruptions": interruption_count}
            if interruption_count >= self._settings.max_interruptions:
                columns = build_failure_columns(
                    "interrupted",
                    f"The server crashed {interruption_count} times while running this job (max_interruptions). "
                    "The job may need more memory than the server has.",
                )
            recovered.append(self._update_job(_UPDATE_ATTEMPT.where(orphaned), job, columns))
        return [job for job in recovered if job]

    def _update_job(
        self,
        update: sa.Update,
        job: JobRecord,
        columns: dict[str, Any],
        after_update: Callable[[sa.Connection], None] | None = None,
    ) -> JobRecord | None:
        """Return `job` with `columns` applied, or None if its stored attempt or status has changed."""
        status = columns["status"]
        # A claim needs no fsync: if a power failure undoes it, the job is queued, as it would be after recovery.
        with self._database.write(
            sync=status != "running", use_reserve=status in ("failed", "queued")
        ) as connection:
            if not connection.execute(update, _get_attempt_parameters(job) | columns).rowcount:
                return None
            if after_update:
                after_update(connection)
            self._database.notify_job_change(connection, job.id)
            # The job may have been relabeled concurrently.
            spec = connection.execute(_SELECT_SPEC, {"job": job.id}).scalar_one()
        return replace(job, spec=spec, **columns)


def _get_attempt_parameters(job: JobRecord) -> dict[str, Any]:
    return {"job": job.id, "attempt": job.attempts, "was": job.status}
