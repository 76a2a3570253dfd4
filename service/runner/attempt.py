"""One run of one job on one worker, and the write that records its result."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from engine.runtime.progress import STEP_COUNT
from service.logs import log
from service.runner import messages
from service.runner.messages import JobSucceeded, RunJob, TaskFailed, TaskResult, Update
from service.runner.pool import Worker
from service.store.errors import StorageFull
from service.store.jobs import JobRecord
from service.store.queue import Queue

StopReason = Literal["timeout", "aborted"]

# Loading one native library can hold the GIL, and so delay the worker's next `LoadTimeUpdate`.
_LOAD_UPDATE_GRACE_SECONDS = 0.5


class JobAttempt:
    def __init__(self, job: JobRecord, worker: Worker, on_progress: Callable[[JobRecord], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.job = job
        self.worker = worker
        self.start_time = self._loop.time()
        self.is_small = job.is_small
        self.is_stored = True
        self.holds_worker = True
        self.stop_reason: StopReason | None = None
        self._on_progress = on_progress
        self._is_computing = False
        self._timers: dict[StopReason, asyncio.TimerHandle] = {}
        self._timeout_deadline = 0.0
        self._artifacts: dict[str, bytearray] = {}

    def stop(self, reason: StopReason = "aborted") -> None:
        self.stop_reason = self.stop_reason or reason
        if self._is_computing:
            self.worker.kill()

    def stop_at(self, deadline: float, reason: StopReason = "aborted") -> None:
        """Stop the attempt at `deadline`, which replaces any earlier deadline for `reason`."""
        if reason in self._timers:
            self._timers[reason].cancel()
        self._timers[reason] = self._loop.call_at(deadline, self.stop, reason)

    async def run_on_worker(self, command: RunJob) -> TaskResult | None:
        """Return the worker's result for `command`, or None if the attempt was stopped."""
        if self.stop_reason:
            return None
        if self.job.timeout_seconds is not None:
            self._timeout_deadline = self._loop.time() + self.job.timeout_seconds
            self.stop_at(self._timeout_deadline, "timeout")
        self._is_computing = True
        try:
            result = await self.worker.run(command, self._handle_update)
        finally:
            self._is_computing = False
            for timer in self._timers.values():
                timer.cancel()
        return None if self.stop_reason else result

    def _handle_update(self, update: Update) -> None:
        match update:
            case messages.ProgressUpdate(done, total):
                self.job = replace(self.job, done=done, total=total)
                self._on_progress(self.job)
            case messages.LeaderboardUpdate(leaders):
                self.job = replace(self.job, leaders=leaders)
                self._on_progress(self.job)
            case messages.LoadTimeUpdate(seconds):
                self._timeout_deadline += seconds
                self.stop_at(
                    max(self._timeout_deadline, self._loop.time() + _LOAD_UPDATE_GRACE_SECONDS), "timeout"
                )
            case messages.ArtifactPart(name, content):
                self._artifacts.setdefault(name, bytearray()).extend(content)
            case messages.FetchRequest():
                pass  # Only a call sends one.

    def record_result(self, queue: Queue, result: TaskResult | None) -> JobRecord | None:
        """Store `result` and return the updated job, or None if this attempt has lost it. Blocks on the database."""
        job = self.job
        match result:
            case JobSucceeded(result_json, versions, headline):
                try:
                    return queue.succeed(
                        replace(job, total=STEP_COUNT), result_json, versions, self._artifacts, headline
                    )
                except StorageFull as error:
                    return queue.fail(job, "storage_full", str(error))
            case TaskFailed(code, detail, may_retry, traceback):
                if traceback:
                    log("job_fault", logging.ERROR, job_id=job.id, worker_traceback=traceback)
                return queue.retry(job, code, detail) if may_retry else queue.fail(job, code, detail)
            case _:
                pass
        if self.stop_reason == "timeout":
            detail = f"The job exceeded its timeout_seconds of {job.timeout_seconds:g}, and was stopped."
            return queue.fail(job, "timeout", detail)
        return queue.release(job, is_small=self.is_small)
