"""Running a request's task inline in the API process if it is small, and otherwise on a worker."""

import asyncio
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import orjson
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from engine.runtime import parallel
from engine.table import Table
from service.api.context import get_context
from service.api.tasks.responses import Download, FinishedJob
from service.runner.task_context import (
    Content,
    ContentKind,
    TaskContext,
    WorkerRequired,
    get_content_size,
    write_temporary_file,
)
from service.store.errors import Conflict, translate_disk_full
from service.store.ids import generate_id
from service.store.jobs import JobRecord

_MEMORY_PER_BODY_BYTE = 8  # Reading takes 4 to 13 times a file's size, by its format.
_MIN_MEMORY_BYTES = 256 * 2**20
_RESPONSE_CHUNK_BYTES = 2**20
_MAX_WAIT_SECONDS = 3600


class RequestTaskContext(TaskContext):
    """One request's task context in the API process. Exiting it deletes the request's temporary files."""

    scratch = None

    def __init__(self, request: Request, job_id: str | None = None) -> None:
        self.request = request
        self.context = get_context(request)
        self.cache = self.context.model_cache
        self._store = self.context.store
        self._job_id = job_id
        self._job: JobRecord | None = None
        self._directory: Path | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._directory:
            await asyncio.to_thread(shutil.rmtree, self._directory, ignore_errors=True)

    def prepare_directory(self, n_bytes: int = 0) -> Path:
        """Return the request's temporary directory. Raise StorageFull unless `n_bytes` are free."""
        self._store.datasets.cache.require_free_space(n_bytes)
        if self._directory is None:
            self._directory = self._store.scratch / generate_id()
            with translate_disk_full():
                self._directory.mkdir(parents=True)
        return self._directory

    async def run[T](self, task: Callable[..., T], *arguments: Any) -> T:
        """Return `task(task_context, *arguments)`. A request about a job passes the job before `arguments`."""
        with suppress(WorkerRequired):
            return await run_in_threadpool(self._run_inline, task, arguments)
        body_bytes = sum(get_content_size(argument) for argument in arguments if isinstance(argument, Path))
        memory_bytes = _MIN_MEMORY_BYTES + _MEMORY_PER_BODY_BYTE * body_bytes
        calls, directory = self.context.runner.calls, self.prepare_directory()
        call = asyncio.create_task(
            calls.run(
                self._fetch_content, directory, memory_bytes, task, *self._get_job_arguments(), *arguments
            )
        )
        interruptions = [
            asyncio.create_task(self._wait_for_disconnect()),
            asyncio.create_task(self._wait_for_job_deletion()),
        ]
        try:
            done, _ = await asyncio.wait([call, *interruptions], return_when=asyncio.FIRST_COMPLETED)
            if call not in done:
                done.pop().result()
            return await call
        finally:
            for pending_task in call, *interruptions:
                pending_task.cancel()
            await asyncio.gather(call, *interruptions, return_exceptions=True)

    async def respond(self, task: Callable[..., Download], *arguments: Any) -> Response:
        download = await self.run(task, *arguments)
        if not isinstance(download.content, Path):
            return Response(download.content, headers=download.headers, media_type=download.media_type)
        headers = download.headers | {"Content-Length": str(get_content_size(download.content))}
        # The open file stays readable after it is unlinked, which happens when the route returns.
        return StreamingResponse(_read_chunks(download.content.open("rb")), 200, headers, download.media_type)

    def _run_inline[T](self, task: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        if self._job_id is not None:
            self._job = require_succeeded(self._store.jobs.get(self._job_id, brief=True))
        self.check_inline_limit(not any(isinstance(argument, Path) for argument in arguments))
        with parallel.use_resources(self.context.settings.threads):
            return task(self, *self._get_job_arguments(), *arguments)

    def _get_job_arguments(self) -> list[FinishedJob]:
        job = self._job
        return [FinishedJob(job.id, job.kind, job.dataset_id, job.spec, job.artifacts)] if job else []

    async def _wait_for_disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def _wait_for_job_deletion(self) -> None:
        """Raise NotFound once the job is deleted. Return only at shutdown, which also ends the worker call."""
        if self._job_id is None:
            await asyncio.Event().wait()
            return
        watchers = self.context.runner.watchers
        with watchers.watch(self._job_id) as watch:
            while not watchers.is_closed:
                await watch.wait_for_change(_MAX_WAIT_SECONDS)

    def load_artifact(self, name: str, max_inline_bytes: int) -> bytes:
        assert self._job
        self.check_inline_limit(self._store.jobs.get_artifact_size(self._job, name) <= max_inline_bytes)
        return b"".join(self._store.jobs.read_artifact(self._job, name))

    def load_table(self, dataset_id: str) -> Table:
        return self._store.datasets.load_table(dataset_id)

    def load_description(self, dataset_id: str) -> dict[str, Any]:
        description: dict[str, Any] = orjson.loads(self._store.datasets.get_document(dataset_id))
        return description

    def _fetch_content(self, content_kind: ContentKind, name: str) -> Content:
        """Return the content that a worker requests."""
        if content_kind == "description":
            return self._store.datasets.get_document(name).encode()
        if content_kind == "table":
            self.load_table(name)
            return self._store.datasets.cache.get_path(name)
        assert self._job
        return write_temporary_file(self.prepare_directory(), self._store.jobs.read_artifact(self._job, name))


def require_succeeded(job: JobRecord) -> JobRecord:
    if not job.has_ended:
        raise Conflict(f"The job is still {job.status}. GET /v1/jobs/{job.id}?wait=600 waits for it to end.")
    if job.status != "succeeded":
        raise Conflict(f"The job has no results: its status is {job.status}. See GET /v1/jobs/{job.id}.")
    return job


def _read_chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_RESPONSE_CHUNK_BYTES):
            yield chunk
