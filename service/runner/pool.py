"""The server's workers: restarted when they die, warmed up while idle, and acquired for one job or call at a time."""

import asyncio
import contextvars
import logging
import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

import psutil

from service.logs import log
from service.runner import messages
from service.runner.messages import Command, Ready, Task, TaskFailed, TaskResult, Update
from service.runner.process import WorkerProcess
from service.settings import Settings

_WARM_UP_DELAY_SECONDS = 1.0
_WARM_UP_STEP_TIMEOUT_SECONDS = 1.0  # About the start-up time of a new process.
_WARM_UP_BACKOFF_SECONDS = 30.0
_IDLE_TIMEOUT_SECONDS = 60.0
_RESTART_BACKOFF_SECONDS = 1.0
_MAX_FAILED_STARTS = 5


class Worker:
    def __init__(self, process: WorkerProcess, writer: asyncio.StreamWriter) -> None:
        self.state: Literal["starting", "idle", "warming", "busy", "dead"] = "starting"
        self.is_warm = False
        self.is_retired = False
        self.was_killed = False
        self.idle_since = 0.0
        self.expected_bytes = 0
        """The estimated memory of its current task."""
        self.process = process
        self._writer = writer
        self._core_count = 0
        self._result: asyncio.Future[TaskResult] | None = None
        self._on_update: Callable[[Update], None] | None = None

    def run(
        self, task: Task, on_update: Callable[[Update], None] | None = None
    ) -> asyncio.Future[TaskResult]:
        result = self._result = asyncio.get_running_loop().create_future()
        self._on_update = on_update
        if self.state == "dead":
            self.handle_message(
                TaskFailed("worker_died", "The worker died before the task started.", may_retry=True)
            )
        self.send(task)
        return result

    def set_core_count(self, count: int) -> None:
        if count != self._core_count:
            self._core_count = count
            self.send(messages.SetCoreCount(count))

    def send(self, command: Command) -> None:
        if self.state != "dead" and not self._writer.is_closing():
            self._writer.write(b"".join(messages.encode_message(command)))

    def kill(self) -> None:
        self.state, self.was_killed = "dead", True
        self.process.kill()

    def handle_message(self, message: Update | TaskResult) -> None:
        if self._result is None or self._result.done():
            return
        if isinstance(message, TaskResult):
            self._result.set_result(message)
            self._result = self._on_update = None
        elif self._on_update:
            self._on_update(message)


class WorkerPool:
    def __init__(self, settings: Settings, on_idle: Callable[[], None]) -> None:
        self.workers: list[Worker] = []
        self._settings = settings
        self._on_idle = on_idle
        self._supervisors: set[asyncio.Task[None]] = set()
        self._reapers = ThreadPoolExecutor(
            settings.worker_process_count + settings.max_offloaded_requests, "reaper"
        )
        self._warm_up_step_start_time = 0.0
        self._next_warm_up_time = 0.0
        self._failed_start_count = 0
        self.is_stopping = False

    def start(self, processes: Iterable[WorkerProcess | None]) -> None:
        for process in processes:
            supervisor = asyncio.create_task(self._supervise_worker(process), context=contextvars.Context())
            self._supervisors.add(supervisor)
            supervisor.add_done_callback(self._supervisors.discard)

    async def stop(self) -> None:
        self.is_stopping = True
        for worker in self.workers:
            worker.kill()
        await asyncio.gather(*self._supervisors)
        self._reapers.shutdown()

    @property
    def size(self) -> int:
        return len(self._supervisors)

    @property
    def is_broken(self) -> bool:
        """Whether workers keep dying before they are ready."""
        return self._failed_start_count >= _MAX_FAILED_STARTS

    def get_workers(self, *states: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.state in states]

    def acquire_worker(self, expected_bytes: int, is_urgent: bool) -> Worker | None:
        """Return the idle worker most likely to have the libraries and the dataset loaded, or None if none is idle."""
        for worker in self.get_workers("idle"):
            if _is_exiting(worker.process.pid):
                worker.state = "dead"
        idle_workers = sorted(
            self.get_workers("idle"), key=lambda worker: (worker.is_warm, worker.idle_since)
        )
        if not idle_workers:
            return None
        if (
            not is_urgent
            and len(idle_workers) > 1
            and idle_workers[-1].is_warm
            and not idle_workers[-2].is_warm
        ):
            idle_workers.pop()  # Load time matters less to a long job, so the warm worker stays idle.
        idle_workers[-1].state, idle_workers[-1].expected_bytes = "busy", expected_bytes
        return idle_workers[-1]

    def release_worker(self, worker: Worker) -> None:
        if worker.state != "dead":
            worker.state, worker.idle_since = "idle", time.monotonic()
        self._on_idle()

    def request_capacity(self, call_count: int) -> None:
        """A task is waiting: add a worker if there are too few for `call_count` calls, or else kill a slow warm-up."""
        if self.size < self._settings.worker_process_count + call_count and not self.is_stopping:
            self.start([None])
        elif time.monotonic() - self._warm_up_step_start_time > _WARM_UP_STEP_TIMEOUT_SECONDS:
            for worker in self.get_workers("warming"):
                worker.kill()
                self._next_warm_up_time = time.monotonic() + _WARM_UP_BACKOFF_SECONDS

    def retire_extra_workers(self) -> None:
        """Kill the workers that `request_capacity` added, once they have been idle past the timeout."""
        expired_workers = [
            worker
            for worker in self.get_workers("idle")
            if time.monotonic() - worker.idle_since > _IDLE_TIMEOUT_SECONDS
        ]
        extra_count = self.size - self._settings.worker_process_count
        for worker in sorted(expired_workers, key=lambda worker: worker.is_warm)[:extra_count]:
            worker.is_retired = True
            worker.kill()

    def close_removed_tables(self) -> None:
        for worker in self.workers:
            worker.send(messages.CloseRemovedTables())

    def start_warm_up_step(self) -> None:
        """Start one step of one worker's warm-up, but only while nothing else needs a worker or a core."""
        now, idle_workers = time.monotonic(), self.get_workers("idle")
        if not self._settings.warm_up or now < self._next_warm_up_time or self.get_workers("busy", "warming"):
            return
        cold_workers = [
            worker
            for worker in idle_workers
            if not worker.is_warm and now - worker.idle_since >= _WARM_UP_DELAY_SECONDS
        ]
        if cold_workers and len(idle_workers) > 1:
            worker = min(cold_workers, key=lambda worker: worker.idle_since)
            worker.state, self._warm_up_step_start_time = "warming", now
            worker.send(messages.WarmUp())

    async def _supervise_worker(self, process: WorkerProcess | None) -> None:
        while process or not self.is_stopping:
            worker = None
            try:
                worker = await self._read_messages(process or WorkerProcess(self._settings.cache_dir))
            except OSError as error:
                log("worker_not_started", logging.ERROR, error)
            process = None
            if worker and worker.is_retired:
                return
            if not (worker and worker.idle_since) and not self.is_stopping:
                self._failed_start_count += 1
                await asyncio.sleep(_RESTART_BACKOFF_SECONDS)

    async def _read_messages(self, process: WorkerProcess) -> Worker:
        """Handle the messages of `process` until it exits, and return its dead worker."""
        exit_future = asyncio.get_running_loop().run_in_executor(self._reapers, process.wait)
        reader, writer = await asyncio.open_unix_connection(sock=process.socket.dup(), limit=2**24)
        worker = Worker(process, writer)
        self.workers.append(worker)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not self.is_stopping:
                length = int.from_bytes(await reader.readexactly(messages.LENGTH_BYTES))
                self._dispatch_message(worker, messages.decode_message(await reader.readexactly(length)))
        if worker.state == "warming":
            self._next_warm_up_time = time.monotonic() + _WARM_UP_BACKOFF_SECONDS
        worker.state = "dead"
        if self.is_stopping:
            worker.kill()
        exit_code = await exit_future
        writer.close()
        process.close()
        self.workers.remove(worker)
        if not worker.was_killed:
            log("worker_died", logging.WARNING, pid=process.pid, exit_code=exit_code)
        worker.handle_message(TaskFailed("worker_died", _describe_exit_code(exit_code), may_retry=True))
        return worker

    def _dispatch_message(self, worker: Worker, message: messages.Message) -> None:
        if isinstance(message, Update | TaskResult):
            worker.handle_message(message)
        elif isinstance(message, Ready) and worker.state != "dead":
            self._failed_start_count = 0
            worker.state, worker.is_warm = "idle", message.is_warm
            worker.idle_since = worker.idle_since or time.monotonic()
            self._on_idle()
            self.start_warm_up_step()


def _is_exiting(pid: int) -> bool:
    """Return whether `pid` is exiting. Its socket outlives its main thread, and a job sent there loses an attempt."""
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    return True


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "The worker was killed (SIGKILL), most likely for running out of memory."
    if exit_code < 0:
        return f"The worker died (signal {-exit_code}, {signal.strsignal(-exit_code)})."
    return f"The worker died (exit code {exit_code})."
