"""Requests that wait for a job to change."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from service.store.ids import is_id
from service.store.jobs import JobRecord, Jobs


class Watch:
    """Opened before the job is first read, so that no change is missed in between."""

    def __init__(self, watchers: Watchers, job_id: str, includes_progress: bool) -> None:
        self.includes_progress = includes_progress
        self._watchers = watchers
        self._job_id = job_id
        self._changed = asyncio.Event()
        self._latest_job: JobRecord | None = None

    def wake(self, job: JobRecord | None) -> None:
        # A late progress update must not replace a final state, nor a pending reread (None).
        if not self._changed.is_set() or (self._latest_job and not self._latest_job.has_ended):
            self._latest_job = job
        self._changed.set()

    async def read_job(self) -> JobRecord:
        return await asyncio.to_thread(self._watchers.jobs.get, self._job_id)

    async def wait_for_change(self, timeout_seconds: float) -> JobRecord | None:
        """Return the job after its next change, or None on timeout or if the server stops first."""
        if not self._watchers.is_closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._changed.wait()
        if not self._changed.is_set():
            return None
        self._changed.clear()
        job, self._latest_job = self._latest_job, None
        return job or await self.read_job()

    async def wait_until_ended(self, job: JobRecord, timeout_seconds: float) -> JobRecord:
        """Return `job` once it has ended, or its current state on timeout."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout_seconds
        while not job.has_ended and clock() < deadline:
            changed_job = await self.wait_for_change(deadline - clock())
            if changed_job is None:
                return await self.read_job()
            job = changed_job
        return job


class Watchers:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.is_closed = False
        self._watches: dict[str, set[Watch]] = {}
        self._last_states: dict[str, object] = {}

    @contextmanager
    def watch(self, job_id: str, progress: bool = False) -> Iterator[Watch]:
        watch = Watch(self, job_id, progress)
        self._watches.setdefault(job_id, set()).add(watch)
        try:
            yield watch
        finally:
            self._watches[job_id].remove(watch)
            if not self._watches[job_id]:
                del self._watches[job_id]

    def notify_change(self, job_id: str, job: JobRecord | None = None) -> None:
        """Wake the requests that wait for this job. Without `job`, they read it from the database."""
        for watch in self._watches.get(job_id, ()):
            watch.wake(job)

    def notify_progress(self, job: JobRecord) -> None:
        for watch in self._watches.get(job.id, ()):
            if watch.includes_progress:
                watch.wake(job)

    async def poll_changes(self) -> None:
        """Find, in one query, the changes that other replicas do not announce, such as progress."""
        if watched_ids := [job_id for job_id in self._watches if is_id(job_id)]:
            states = await asyncio.to_thread(self.jobs.get_states, watched_ids)
            for job_id in watched_ids:
                if job_id not in states or states[job_id] != self._last_states.get(job_id):
                    self.notify_change(job_id)
            self._last_states = dict(states)

    def close(self) -> None:
        self.is_closed = True
        for job_id in self._watches:
            self.notify_change(job_id)
