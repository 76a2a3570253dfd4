"""Running the offloaded part of a request on a worker, where it can be killed and its memory is monitored."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from service.ingest import TooLarge
from service.runner.messages import (
    CallFunction,
    FetchRequest,
    Raised,
    Returned,
    TaskFailed,
    TaskResult,
    Update,
)
from service.runner.pool import Worker, WorkerPool
from service.runner.task_context import Content, ContentKind
from service.settings import Settings
from service.store.errors import NotFound, StoreError

_POLL_INTERVAL_SECONDS = 0.5


class WorkerUnavailable(Exception):
    """The request is valid, and may succeed if it is sent again."""


class CallScheduler:
    """Starts calls in arrival order, at most `Settings.max_offloaded_requests` at a time."""

    def __init__(self, pool: WorkerPool, settings: Settings, on_start: Callable[[], None]) -> None:
        self.workers: set[Worker] = set()
        self._pool = pool
        self._settings = settings
        self._on_start = on_start
        self._queue_lock = asyncio.Lock()
        self._worker_released = asyncio.Event()

    def notify_worker_released(self) -> None:
        self._worker_released.set()

    async def run[T](
        self,
        fetch: Callable[[ContentKind, str], Content],
        scratch: Path,
        memory_bytes: int,
        function: Callable[..., T],
        *arguments: Any,
    ) -> T:
        """Return `function(task_context, *arguments)`, or raise its error. Cancelling this kills the worker."""
        worker = await self._acquire_worker(min(memory_bytes, self._settings.max_job_memory_bytes))
        self.workers.add(worker)

        def handle_fetch(request: Update) -> None:
            assert isinstance(request, FetchRequest)
            reply = asyncio.get_running_loop().run_in_executor(None, _build_fetch_reply, fetch, request)
            reply.add_done_callback(lambda _: worker.send(reply.result()))

        try:
            self._on_start()
            command = CallFunction(function, arguments, self._settings.threads, scratch)
            result = await worker.run(command, handle_fetch)
        except asyncio.CancelledError:
            worker.kill()
            raise
        finally:
            self.workers.remove(worker)
            self._pool.release_worker(worker)
        value: T = _unwrap_result(result)
        return value

    async def _acquire_worker(self, memory_bytes: int) -> Worker:
        async with self._queue_lock:
            while not (self._pool.is_broken or self._pool.is_stopping):
                self._worker_released.clear()
                if self._has_capacity(memory_bytes):
                    if worker := self._pool.acquire_worker(memory_bytes, is_urgent=True):
                        return worker
                    self._pool.request_capacity(len(self.workers) + 1)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                        await self._worker_released.wait()
        raise WorkerUnavailable(
            "The server is stopping, or its workers die as they start. Try again shortly."
        )

    def _has_capacity(self, memory_bytes: int) -> bool:
        """Return whether a call of `memory_bytes` may start. One always may, or it could wait for a whole job."""
        total_bytes = memory_bytes + sum(worker.expected_bytes for worker in self._pool.get_workers("busy"))
        has_memory = total_bytes <= self._settings.max_job_memory_bytes
        return not self.workers or (len(self.workers) < self._settings.max_offloaded_requests and has_memory)


def _build_fetch_reply(
    fetch: Callable[[ContentKind, str], Content], request: FetchRequest
) -> Returned | Raised:
    try:
        return Returned(fetch(request.content_kind, request.name))
    except (NotFound, StoreError) as error:
        return Raised.from_exception(error)
    except Exception as error:  # The worker waits for a reply, and will report this as an internal error.
        return Raised.from_exception(RuntimeError(f"{request} failed: {error!r}"))


def _unwrap_result(result: TaskResult) -> Any:
    match result:
        case Returned(value):
            return value
        case Raised():
            raise result.to_exception()
        case TaskFailed(detail=detail, may_retry=True):
            raise WorkerUnavailable(f"{detail} Try again shortly.")
        case TaskFailed(code="out_of_memory", detail=detail):
            raise TooLarge(f"This request is too large. {detail}")
        case _:
            raise RuntimeError(f"A worker could not complete the call: {result}")
