"""Schedules jobs on workers, and renews this replica's leases."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from engine.errors import InputError
from engine.jobs import JobSpec
from service import telemetry
from service.logs import log
from service.runner import checkpoint, memory
from service.runner.attempt import JobAttempt
from service.runner.calls import CallScheduler
from service.runner.messages import RunJob, TaskFailed, TaskResult
from service.runner.pool import Worker, WorkerPool
from service.runner.process import WorkerProcess
from service.runner.referenced_models import ReferencedModel
from service.runner.references import fetch_models, fetch_predictions
from service.runner.watchers import Watchers
from service.settings import Settings
from service.store.errors import NotFound, StorageFull, StoreError, StoreUnavailable
from service.store.jobs import UNFINISHED, JobRecord
from service.store.queue import start_next_attempt
from service.store.store import Store

_CLEANUP_INTERVAL_SECONDS = 60.0
_OVERDUE_FACTOR = 3
_USABLE_LEASE_FRACTION = 0.8


class Runner:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.pool = WorkerPool(settings, self._handle_worker_released)
        self.calls = CallScheduler(self.pool, settings, self._allocate_cores)
        self.watchers = Watchers(store.jobs)
        self.is_database_reachable = True
        self._store = store
        self._settings = settings
        self._spec_adapter: TypeAdapter[JobSpec] = TypeAdapter(JobSpec)
        self._attempts: dict[str, JobAttempt] = {}
        self._executions: set[asyncio.Task[None]] = set()
        # A dedicated executor, so that a burst of requests cannot delay a lease renewal or a result.
        self._executor = ThreadPoolExecutor(8, "runner")
        self._dispatch_requested = asyncio.Event()
        self._heartbeat_requested = asyncio.Event()
        self._has_backlog = True
        self._is_stopping = False

    def start(self, processes: Iterable[WorkerProcess]) -> None:
        self.pool.start(processes)
        heartbeat_seconds = min(1.0, self._settings.lease_seconds / 5)
        self._dispatcher = asyncio.create_task(
            self._run_periodically(self._dispatch_jobs, None, self._dispatch_requested)
        )
        memory_monitor = memory.MemoryMonitor(self.pool, self._settings.max_job_memory_bytes)
        background_loops = [
            self._run_periodically(memory_monitor.check_usage, memory.CHECK_INTERVAL_SECONDS),
            self._run_periodically(self._send_heartbeat, heartbeat_seconds, self._heartbeat_requested),
            self._run_periodically(self._clean_up, _CLEANUP_INTERVAL_SECONDS),
        ]
        if self._store.database.is_sqlite:
            background_loops.append(self._run_periodically(self._checkpoint_database, heartbeat_seconds))
        else:
            background_loops.append(self._run_periodically(self._listen_for_changes, heartbeat_seconds))
        self._background_tasks = [asyncio.create_task(coroutine) for coroutine in background_loops]

    async def stop(self) -> None:
        """Requeue the running jobs, and wake the waiting requests."""
        self._is_stopping = True
        self._dispatch_requested.set()
        for background_task in self._background_tasks:
            background_task.cancel()
        await self._dispatcher
        for attempt in self._attempts.values():
            attempt.stop()
        await asyncio.gather(*self._executions)
        await self.pool.stop()
        self.watchers.close()

    async def submit(self, job: JobRecord) -> JobRecord:
        """Store `job` and return it. With an empty queue, a small job starts while its row is being inserted."""
        can_start_now = job.is_small and not self._has_backlog and not self._is_stopping
        worker = self.pool.acquire_worker(job.memory_bytes, is_urgent=True) if can_start_now else None
        if worker is None:
            await self._run_in_executor(self._store.queue.add, job)
            self._request_dispatch()
            return job
        job = start_next_attempt(job)
        insert_future = self._run_in_executor(self._store.queue.add, job)
        self._start_attempt(job, worker, insert_future)
        await asyncio.shield(insert_future)
        return job

    def abort_job(self, job_id: str) -> None:
        """Stop the attempt of `job_id`, which has been cancelled or deleted in the database."""
        if attempt := self._attempts.get(job_id):
            attempt.stop()
        self.watchers.notify_change(job_id)

    def merge_live_progress(self, job: JobRecord) -> JobRecord:
        """Return `job` with its current progress, which the database receives only once per heartbeat."""
        attempt = self._attempts.get(job.id) if job.status == "running" else None
        if attempt is None:
            return job
        return replace(job, done=attempt.job.done, total=attempt.job.total, leaders=attempt.job.leaders)

    def _request_dispatch(self) -> None:
        self._has_backlog = True
        self._dispatch_requested.set()

    def _allocate_cores(self) -> None:
        """Divide the cores among long jobs and calls. Small jobs end too soon to justify a reallocation."""
        workers = [
            *self.calls.workers,
            *(attempt.worker for attempt in self._get_running_attempts(is_small=False)),
        ]
        for index, worker in enumerate(workers):
            worker.set_core_count(max(1, (self._settings.threads + index) // len(workers)))

    def _handle_worker_released(self) -> None:
        self._allocate_cores()
        self.calls.notify_worker_released()
        if self._has_backlog:
            self._dispatch_requested.set()

    def _get_running_attempts(self, is_small: bool) -> list[JobAttempt]:
        return [
            attempt
            for attempt in self._attempts.values()
            if attempt.holds_worker and attempt.is_small == is_small
        ]

    def _may_start(self, job: JobRecord) -> bool:
        long_attempts = self._get_running_attempts(is_small=False)
        busy_workers = [*self.calls.workers, *(attempt.worker for attempt in long_attempts)]
        total_bytes = job.memory_bytes + sum(worker.expected_bytes for worker in busy_workers)
        has_capacity = (
            len(long_attempts) < self._settings.workers and total_bytes <= self._settings.max_job_memory_bytes
        )
        return job.is_small or not long_attempts or has_capacity

    async def _dispatch_jobs(self) -> None:
        """Start queued jobs, oldest first. Only small jobs may overtake a job that has to wait."""
        while not self._is_stopping:
            if not self.pool.get_workers("idle") and self._get_running_attempts(is_small=True):
                self._has_backlog = True  # Dispatch again when that worker is released, which will be soon.
                return
            job = await self._run_in_executor(self._store.queue.find_oldest)
            self._has_backlog = job is not None or self._dispatch_requested.is_set()
            if job and not self._may_start(job):
                job = await self._run_in_executor(self._store.queue.find_oldest, True)
            if job is None:
                return
            worker = self.pool.acquire_worker(job.memory_bytes, is_urgent=job.is_small)
            if worker is None:
                self._request_capacity(job)
                return
            claimed_job, request_time = None, asyncio.get_running_loop().time()
            try:
                claimed_job = await self._run_in_executor(self._store.queue.claim, job)
            finally:
                if claimed_job:
                    self._set_lease_deadline(self._start_attempt(claimed_job, worker), request_time)
                    self.watchers.notify_change(claimed_job.id, claimed_job)
                else:
                    self.pool.release_worker(worker)

    def _request_capacity(self, waiting_job: JobRecord) -> None:
        if self._get_running_attempts(is_small=True) or self.pool.get_workers("starting", "dead"):
            return
        long_attempts = self._get_running_attempts(is_small=False)
        if waiting_job.is_small and len(long_attempts) > self._settings.workers:
            # A job that was wrongly estimated as small holds the last worker. It is requeued as a long job.
            max(long_attempts, key=lambda attempt: attempt.start_time).stop()
        self.pool.request_capacity(len(self.calls.workers))

    def _start_attempt(
        self, job: JobRecord, worker: Worker, insert_future: Awaitable[None] | None = None
    ) -> JobAttempt:
        if previous_attempt := self._attempts.get(job.id):
            previous_attempt.stop()
        attempt = self._attempts[job.id] = JobAttempt(job, worker, self.watchers.notify_progress)
        attempt.is_stored = insert_future is None
        # A new context, or the job's log lines would carry the id of the preceding request.
        execution = asyncio.create_task(
            self._run_attempt(attempt, insert_future), context=contextvars.Context()
        )
        self._executions.add(execution)
        execution.add_done_callback(self._executions.discard)
        return attempt

    def _set_lease_deadline(self, attempt: JobAttempt, request_time: float) -> None:
        """Stop `attempt` before its lease expires, so that a disconnected replica never overlaps with its successor."""
        if not self._store.database.is_sqlite:
            attempt.stop_at(request_time + _USABLE_LEASE_FRACTION * self._settings.lease_seconds)

    async def _run_attempt(self, attempt: JobAttempt, insert_future: Awaitable[None] | None) -> None:
        job_id = attempt.job.id
        try:
            result_future = asyncio.ensure_future(self._compute_result(attempt))
            if insert_future and not await self._wait_for_insert(attempt, insert_future):
                await result_future
                return
            if job := await self._run_in_executor(
                attempt.record_result, self._store.queue, await result_future
            ):
                self._report_state_change(job)
            if not attempt.job.is_small and (job is None or job.has_ended):
                await asyncio.to_thread(self._remove_stale_checkpoints)
        except Exception as error:  # Its lease expires, and the job is retried.
            log("job_not_recorded", logging.ERROR, error, job_id=job_id)
        finally:
            if self._attempts.get(job_id) is attempt:
                del self._attempts[job_id]

    async def _wait_for_insert(self, attempt: JobAttempt, insert_future: Awaitable[None]) -> bool:
        try:
            await insert_future
        except Exception:  # The request that submitted the job reports it.
            attempt.stop()
            return False
        attempt.is_stored = True
        self._set_lease_deadline(attempt, attempt.start_time)
        return True

    async def _compute_result(self, attempt: JobAttempt) -> TaskResult | None:
        job = attempt.job
        try:
            # A job that came through the queue may have no table in the cache.
            models, predictions_ids = await asyncio.to_thread(self._fetch_inputs, job, attempt.is_stored)
            command = replace(
                self._build_command(attempt), referenced_models=models, predictions_ids=predictions_ids
            )
            return await attempt.run_on_worker(command)
        except ValidationError as error:  # An earlier release queued it.
            return TaskFailed("invalid_input", f"The stored spec is not valid in this release: {error}")
        except InputError as error:  # A model or predictions that it scores were deleted while it waited.
            return TaskFailed("invalid_input", str(error))
        except NotFound:
            return None
        except StorageFull as error:
            return TaskFailed("storage_full", str(error))
        except (StoreUnavailable, OSError) as error:
            return TaskFailed("storage", f"The dataset could not be loaded: {error}", may_retry=True)
        finally:
            attempt.holds_worker = False
            self.pool.release_worker(attempt.worker)

    def _fetch_inputs(self, job: JobRecord, fetch_table: bool) -> tuple[list[ReferencedModel], list[str]]:
        """Return the models and the ids of the prediction tables that `job` references, and cache their tables."""
        if fetch_table:
            self._store.datasets.load_table(job.dataset_id)
        spec = self._spec_adapter.validate_json(job.spec)
        return fetch_models(self._store, spec), list(fetch_predictions(self._store, spec))

    def _build_command(self, attempt: JobAttempt) -> RunJob:
        job, settings = attempt.job, self._settings
        threads, checkpoint_path = settings.threads, settings.cache_dir / f"{job.id}{checkpoint.SUFFIX}"
        if attempt.is_small:
            threads = max(1, threads // max(1, len(self.pool.get_workers("busy"))))
            attempt.worker.set_core_count(threads)
        else:
            self._allocate_cores()
        has_timeout = job.timeout_seconds is not None
        return RunJob(
            job.spec,
            job.dataset_id,
            threads,
            settings.dask_address,
            None if job.is_small else checkpoint_path,
            has_timeout,
        )

    def _remove_stale_checkpoints(self) -> None:
        """Remove the checkpoint files of jobs that have ended or been deleted, on any replica."""
        paths = {path.stem: path for path in self._settings.cache_dir.glob(f"*{checkpoint.SUFFIX}")}
        states = self._store.jobs.get_states(list(paths)) if paths else {}
        for job_id, path in paths.items():
            if job_id not in states or states[job_id][0] not in UNFINISHED:
                path.unlink(missing_ok=True)

    def _report_state_change(self, job: JobRecord) -> None:
        self.watchers.notify_change(job.id, job)
        if job.has_ended:
            telemetry.record_job_end(job)
        else:
            telemetry.job_retries.inc()
            log("job_requeued", job_id=job.id, attempt=job.attempts)
            self._request_dispatch()

    async def _send_heartbeat(self) -> None:
        now = asyncio.get_running_loop().time()
        self.pool.start_warm_up_step()
        for attempt in self._get_running_attempts(is_small=True):
            attempt.is_small = now - attempt.start_time < _OVERDUE_FACTOR * self._settings.small_job_seconds
        try:
            # If a full disk prevents renewal, recovery must not requeue this replica's own running jobs.
            with suppress(StorageFull):
                if leased_attempts := [attempt for attempt in self._attempts.values() if attempt.is_stored]:
                    await self._renew_leases(leased_attempts, now)
                for job in await self._run_in_executor(self._store.queue.recover):
                    self._report_state_change(job)
        except StoreUnavailable:
            self.is_database_reachable = False
            raise
        self.is_database_reachable = True
        self._dispatch_requested.set()
        await self.watchers.poll_changes()

    async def _renew_leases(self, leased_attempts: list[JobAttempt], request_time: float) -> None:
        lost_job_ids = await self._run_in_executor(
            self._store.queue.renew, [attempt.job for attempt in leased_attempts]
        )
        for attempt in leased_attempts:
            if attempt.job.id in lost_job_ids:
                attempt.stop()
            else:
                self._set_lease_deadline(attempt, request_time)

    async def _listen_for_changes(self) -> None:
        async for job_id in self._store.database.listen_for_job_changes():
            self.watchers.notify_change(job_id)
            (self._heartbeat_requested if job_id in self._attempts else self._dispatch_requested).set()

    async def _checkpoint_database(self) -> None:
        await self._run_in_executor(self._store.database.checkpoint)

    async def _clean_up(self) -> None:
        await asyncio.to_thread(self._store.datasets.sweep)
        await asyncio.to_thread(self._remove_stale_checkpoints)
        self.pool.retire_extra_workers()
        self.pool.close_removed_tables()

    async def _run_periodically(
        self,
        step: Callable[[], Coroutine[Any, Any, None]],
        interval_seconds: float | None,
        wake_event: asyncio.Event | None = None,
    ) -> None:
        """Run `step` every `interval_seconds`, and whenever `wake_event` is set, until the runner stops."""
        wake_event = wake_event or asyncio.Event()
        while not self._is_stopping:
            wake_event.clear()
            try:
                await step()
            except StoreError as error:
                log("store_failed", logging.WARNING, step=step.__name__, cause=str(error.__cause__)[:300])
            except Exception as error:
                log("runner_fault", logging.ERROR, error)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_seconds):
                    await wake_event.wait()

    def _run_in_executor[T](self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
