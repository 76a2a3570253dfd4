"""The program that a worker process runs: one job or call at a time, until its server exits."""

import gc
import importlib
import json
import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import cast

from pydantic import TypeAdapter

from engine import jobs
from engine.errors import InputError
from engine.runtime import parallel
from engine.runtime.cluster import ClusterUnavailable
from engine.runtime.cores import CoreSemaphore
from engine.runtime.progress import Leader
from service.headline import build_headline
from service.logs import configure_logs, log
from service.runner import messages
from service.runner.checkpoint import CheckpointFile
from service.runner.load_timing import measure_load_time
from service.runner.messages import (
    CallFunction,
    Message,
    Raised,
    Ready,
    Returned,
    RunJob,
    TaskFailed,
    TaskResult,
    WarmUp,
)
from service.runner.referenced_models import load_models
from service.runner.task_context import MODEL_CACHE_BYTES, Content, ContentKind, ModelCache, WorkerTaskContext
from service.store.errors import NotFound, StorageFull, StoreError, translate_disk_full
from service.store.table_cache import TableCache
from service.store.table_file import CorruptTableFile

_PROGRESS_INTERVAL_SECONDS = 0.1
_CHUNK_BYTES = 2**20


class _WorkerProgram:
    def __init__(self, channel: socket.socket, cache: TableCache) -> None:
        self._reader = channel.makefile("rb")
        self._writer = channel.makefile("wb", _CHUNK_BYTES)
        self._send_lock = threading.Lock()
        self._commands: SimpleQueue[Message] = SimpleQueue()
        self._cache = cache
        self._cores = CoreSemaphore(1)
        self._model_cache = ModelCache(MODEL_CACHE_BYTES)
        self._spec_adapter: TypeAdapter[jobs.JobSpec] = TypeAdapter(jobs.JobSpec)
        self._versions = json.dumps(jobs.versions())
        self._next_progress_time = 0.0

    def run_command_loop(self) -> None:
        gc.freeze()
        threading.Thread(target=self._read_commands, name="foldwise-commands", daemon=True).start()
        self._send(Ready(is_warm=False))
        warm_up_steps = _run_warm_up_steps()
        while True:
            command = self._commands.get()
            if isinstance(command, WarmUp):
                self._send(Ready(is_warm=next(warm_up_steps, True)))
            elif isinstance(command, RunJob | CallFunction):
                self._send(self._run_task(command))
            del command  # It may hold a request's data.

    def _read_commands(self) -> None:
        try:
            with suppress(ConnectionError):
                while length := self._reader.read(messages.LENGTH_BYTES):
                    self._handle_command(messages.decode_message(self._reader.read(int.from_bytes(length))))
        except Exception as error:
            log("worker_fault", logging.ERROR, error)
        os.killpg(0, signal.SIGKILL)  # The server has exited, or sent an undecodable message.

    def _handle_command(self, command: Message) -> None:
        if isinstance(command, messages.SetCoreCount):
            self._cores.resize(command.count)
        elif isinstance(command, messages.CloseRemovedTables):
            self._cache.close_removed()
        else:
            self._commands.put(command)

    def _run_task(self, task: messages.Task) -> TaskResult:
        try:
            with translate_disk_full():  # numba writes its cache during a job.
                return self._run_job(task) if isinstance(task, RunJob) else self._run_call(task)
        except StorageFull as error:
            return (
                TaskFailed("storage_full", str(error))
                if isinstance(task, RunJob)
                else Raised.from_exception(error)
            )
        except MemoryError as error:
            cause = (
                str(error) if type(error) is MemoryError and error.args else "The worker ran out of memory."
            )
            return TaskFailed(
                "out_of_memory", f"{cause} Use fewer rows, features or candidates.", may_retry=True
            )
        except Exception as error:
            detail = f"Internal error in Foldwise: {type(error).__name__}: {str(error)[:500]}"
            return TaskFailed("internal", detail, traceback=traceback.format_exc())

    def _run_call(self, call: CallFunction) -> TaskResult:
        from service.ingest.arrow import release_memory

        try:
            with parallel.use_resources(call.threads, cores=self._cores):
                return Returned(
                    call.function(
                        WorkerTaskContext(self._fetch_content, self._model_cache, call.scratch),
                        *call.arguments,
                    )
                )
        except (InputError, NotFound, StoreError) as error:
            return Raised.from_exception(error)
        finally:
            release_memory()  # The call's tables are unreferenced only now.

    def _fetch_content(self, content_kind: ContentKind, name: str) -> Content:
        self._send(messages.FetchRequest(content_kind, name))
        reply = self._commands.get()
        if isinstance(reply, Raised):
            raise reply.to_exception()
        assert isinstance(reply, Returned)
        content: Content = reply.value
        return content

    def _run_job(self, job: RunJob) -> TaskResult:
        dataset_ids = {
            job.dataset_id,
            *job.predictions_ids,
            *(model.dataset_id for model in job.referenced_models),
        }
        try:
            tables = {dataset_id: self._cache.open(dataset_id) for dataset_id in dataset_ids}
        except FileNotFoundError, CorruptTableFile:
            return TaskFailed(
                "storage", "The dataset's file was evicted from the cache as the job started.", may_retry=True
            )
        self._next_progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        checkpoint = CheckpointFile(job.checkpoint_path) if job.checkpoint_path else None
        if checkpoint:
            self._model_cache.drop(lambda _: True)  # A long job may need that memory.
        try:
            with (
                measure_load_time(self._report_load_time) if job.has_timeout else nullcontext(),
                parallel.use_resources(job.threads, job.dask_address, self._cores, checkpoint),
            ):
                spec = self._spec_adapter.validate_json(job.spec)
                models = load_models(job.referenced_models, job.dataset_id, tables.__getitem__)
                outcome = jobs.run(
                    spec, tables[job.dataset_id], self._report_progress, self._report_leaders, models, tables
                )
        except InputError as error:
            return TaskFailed("invalid_input", str(error))
        except ClusterUnavailable as error:
            return TaskFailed("cluster_unavailable", str(error), may_retry=True)
        result = cast(jobs.JobResult, outcome.result)
        for name, content in outcome.artifacts.items():
            for start in range(0, len(content) or 1, _CHUNK_BYTES):
                self._send(messages.ArtifactPart(name, content[start : start + _CHUNK_BYTES]), flush=False)
        return messages.JobSucceeded(result.model_dump_json(), self._versions, build_headline(spec, result))

    def _report_progress(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._next_progress_time:
            self._next_progress_time = now + _PROGRESS_INTERVAL_SECONDS
            self._send(messages.ProgressUpdate(done, total))

    def _report_load_time(self, seconds: float) -> None:
        self._send(messages.LoadTimeUpdate(seconds))

    def _report_leaders(self, leaders: Sequence[Leader]) -> None:
        self._send(
            messages.LeaderboardUpdate(f"[{','.join(leader.model_dump_json() for leader in leaders)}]")
        )

    def _send(self, message: Message, flush: bool = True) -> None:
        """Without `flush`, `message` may stay buffered until the next one, so that the server wakes once for both."""
        with self._send_lock:
            self._writer.writelines(messages.encode_message(message))
            if flush:
                self._writer.flush()


def _run_warm_up_steps() -> Iterator[bool]:
    """Yield False after each step, so that the server can give the worker a job between any two."""
    try:
        importlib.import_module("service.ingest")  # For large uploads and predictions.
        for _ in jobs.iter_warm_up_steps():
            yield False
    except Exception as error:  # Jobs that need the failed step report the error. Others can still run.
        log("warm_up_failed", logging.ERROR, error)
    gc.collect()
    gc.freeze()  # Later collections need not walk the libraries' million objects.


def run_worker(channel: int, cache_dir: Path) -> None:
    os.set_inheritable(channel, False)
    configure_logs("warning")
    with suppress(ConnectionError):
        _WorkerProgram(socket.socket(fileno=channel), TableCache(cache_dir)).run_command_loop()
    os.killpg(0, signal.SIGKILL)  # The server has exited.
