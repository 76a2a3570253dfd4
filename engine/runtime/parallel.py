"""Running a job's tasks: inline, on threads, in processes, or on a Dask cluster."""

import hashlib
import importlib
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from engine.runtime.cluster import Cluster
from engine.runtime.cores import CoreSemaphore
from engine.runtime.progress import Leader, ProgressMeter, RunningTask

# Below these estimated durations, the dispatch overhead exceeds the gain.
_SECONDS_FOR_THREADS = 0.02
_SECONDS_FOR_PROCESSES = 2.0
_SECONDS_FOR_CLUSTER = 1.0
_SECONDS_FOR_THREADED_BLAS = 0.25

BYTES_PER_THREAD = 2**29
"""Tasks that need more memory than this run on fewer threads."""

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CheckpointStore(Protocol):
    """Stores the results of one job's tasks, so that the job can resume after an interruption."""

    def load(self, batch: str) -> dict[int, Any]: ...

    def save(self, batch: str, index: int, result: Any) -> None: ...


@dataclass(frozen=True)
class _Resources:
    threads: int
    cores: CoreSemaphore | None = None
    cluster: Cluster | None = None
    checkpoint: CheckpointStore | None = None
    meter: ProgressMeter | None = None
    task: RunningTask | None = None
    bytes_per_thread: int = BYTES_PER_THREAD
    batch_counts: Counter[str] = field(default_factory=Counter)
    open_batches: list[_CompletedTasks] | None = None
    """The job's batches whose results have not all been consumed, oldest first."""

    @property
    def free_threads(self) -> int:
        return min(self.threads, self.cores.count) if self.cores else self.threads


_ONE_THREAD = _Resources(threads=1)
_ALL_CPUS = _Resources(threads=CPU_COUNT)
_resources = ContextVar("resources", default=_ALL_CPUS)


@contextmanager
def _use_context(resources: _Resources) -> Iterator[None]:
    token = _resources.set(resources)
    try:
        with np.errstate(all="ignore"):  # Undefined values become NaN, and are reported as such.
            yield
    finally:
        _resources.reset(token)


@contextmanager
def use_resources(
    threads: int,
    dask_address: str | None = None,
    cores: CoreSemaphore | None = None,
    checkpoint: CheckpointStore | None = None,
) -> Iterator[None]:
    """Run the block's jobs on `threads` threads, with long tasks sent to `dask_address`. The default is every core.

    Work is always divided for `threads`. `cores` only bounds how many of them run at a time.
    """
    with (
        closing(Cluster(dask_address)) if dask_address else nullcontext() as cluster,
        _use_context(_Resources(threads, cores, cluster, checkpoint)),
    ):
        yield


@contextmanager
def track_job(meter: ProgressMeter) -> Iterator[None]:
    """Run the block as one job that reports to `meter`. Tasks use the cores, so native libraries get one thread."""
    # SciPy bundles a separate BLAS. Loaded during the job, it would escape the limit and round differently.
    importlib.import_module("scipy.linalg")
    open_batches: list[_CompletedTasks] = []
    with (
        _use_context(replace(_resources.get(), meter=meter, open_batches=open_batches)),
        _limit_native_threads(1),
        meter.report_periodically(),
    ):
        try:
            yield
        finally:
            # A traceback keeps a failed job's generators alive, and their tasks would run on into the next job.
            for batch in open_batches[::-1]:
                batch.close()


@contextmanager
def _close_with_job(resources: _Resources, batch: _CompletedTasks) -> Iterator[_CompletedTasks]:
    """Close `batch` at the end of the block, or at the end of the job if that comes first."""
    open_batches = [] if resources.open_batches is None else resources.open_batches
    open_batches.append(batch)
    try:
        yield batch
    finally:
        open_batches.remove(batch)
        batch.close()


def _cancel_and_wait(futures: Collection[Future[Any]]) -> None:
    """Return once none of `futures` is running or can start."""
    wait([future for future in futures if not future.cancel()])


def suspend_progress() -> AbstractContextManager[None]:
    """Return a context whose tasks do not count as progress, for work outside the job's estimate."""
    return _use_context(replace(_resources.get(), meter=None))


def limit_thread_memory(bytes_per_thread: int) -> AbstractContextManager[None]:
    """Return a context with a memory limit of `bytes_per_thread`, for work that trades memory for parallelism."""
    return _use_context(replace(_resources.get(), bytes_per_thread=bytes_per_thread))


def report_progress(fraction: float) -> None:
    """Report, from inside a long task, the `fraction` of it that is done."""
    if task := _resources.get().task:
        task.reported_fraction = fraction


def set_remaining_seconds(seconds: float) -> None:
    """Set, between tasks, the estimate of the remaining work to `seconds` on one core."""
    if meter := _resources.get().meter:
        meter.set_remaining_seconds(seconds)


def publish_leaders(leaders: Sequence[Leader]) -> None:
    """Publish, between tasks, the leaderboard `leaders`, best first."""
    if meter := _resources.get().meter:
        meter.publish_leaders(leaders)


def get_thread_count() -> int:
    return _resources.get().threads


@lru_cache(maxsize=1)
def _get_threadpool_controller(n_modules: int) -> Any:
    """Return a controller, cached by `n_modules`: discovery is slow, and only an import adds native libraries."""
    return ThreadpoolController()


def _limit_native_threads(limit: int, user_api: str | None = None) -> Any:
    return _get_threadpool_controller(len(sys.modules)).limit(limits=limit, user_api=user_api)


@cache
def _get_thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="foldwise")


def _call_single_threaded[Result](
    task: RunningTask | None, function: Callable[..., Result], *arguments: Any
) -> Result:
    # OpenMP's limit is per thread.
    with (
        _use_context(replace(_ONE_THREAD, task=task) if task else _ONE_THREAD),
        _limit_native_threads(1, "openmp"),
    ):
        return function(*arguments)


def _call_in_worker[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    with _limit_native_threads(1):
        return _call_single_threaded(None, function, *arguments)


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each of `items`, computed on the job's threads, or inline inside a task."""
    items, threads = list(items), _resources.get().free_threads
    if get_thread_count() == 1 or len(items) < 2:
        return [function(item) for item in items]
    with _limit_native_threads(1):
        futures = [
            _get_thread_pool(threads).submit(_call_single_threaded, None, function, item) for item in items
        ]
        try:
            return [future.result() for future in futures]
        finally:
            _cancel_and_wait(futures)


def run_tasks[Shared, Item, Result](
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Sequence[Item],
    *,
    seconds: float | Sequence[float],
    bytes_per_task: float = 0,
    releases_gil: bool = True,
    portable: bool = True,
    resumable: bool = False,
) -> Iterator[Result]:
    """Yield `function(shared, item)` for each item in order, and count each towards the job's progress.

    `seconds` estimates the time on one core, of each item or of all together. The longest start first.
    A `portable` task can be pickled and has no side effects, so it may run on a cluster, and its result may be
    checkpointed. `resumable` allows checkpointing for a task that is not portable.
    """
    resources = _resources.get()
    if not isinstance(seconds, Sequence):
        seconds = [seconds / max(len(items), 1)] * len(items)
    checkpoint = resources.checkpoint if portable or resumable else None
    name = _compute_batch_key(resources, function, seconds) if checkpoint else ""
    results: dict[int, Result] = checkpoint.load(name) if checkpoint else {}
    batch = _Batch(resources, function, shared, items, seconds)
    if resources.meter:
        resources.meter.set_remaining_seconds(sum(seconds), at_least=True)
    with batch.track_progress(*results):
        pending_indices = [index for index in range(len(items)) if index not in results]
    with _close_with_job(
        resources, batch.run(pending_indices, bytes_per_task, releases_gil, portable)
    ) as finished:
        for next_index in range(len(items)):
            while next_index not in results:
                index, result = next(finished)
                results[index] = result
                if checkpoint:
                    checkpoint.save(name, index, result)
            yield results.pop(next_index)


def _compute_batch_key(resources: _Resources, function: object, seconds: Sequence[float]) -> str:
    """Return the batch's checkpoint key. A job is deterministic, so equal keys mean equal tasks in every run."""
    signature = (
        getattr(function, "__qualname__", ""),
        resources.threads,
        [float(task_seconds) for task_seconds in seconds],
    )
    digest = hashlib.sha256(repr(signature).encode()).hexdigest()
    resources.batch_counts[digest] += 1
    return f"{digest}-{resources.batch_counts[digest]}"


_CompletedTasks = Generator[tuple[int, Any]]


@dataclass(frozen=True)
class _Batch:
    """A list of tasks. Each execution method yields their indices and results as they finish."""

    resources: _Resources
    function: Callable[[Any, Any], Any]
    shared: Any
    items: Sequence[Any]
    seconds: Sequence[float]

    def track_progress(self, *indices: int) -> AbstractContextManager[RunningTask | None]:
        meter = self.resources.meter
        return meter.track_task(sum(self.seconds[index] for index in indices)) if meter else nullcontext()

    def run(
        self, indices: list[int], bytes_per_task: float, releases_gil: bool, portable: bool
    ) -> _CompletedTasks:
        """Run the tasks with `indices`. The method depends on the full batch, so a resumed run uses the same one."""
        resources, seconds, count = self.resources, sum(self.seconds), len(self.items)
        threads = min(
            resources.threads,
            int(resources.bytes_per_thread * resources.threads // max(bytes_per_task, 1)) or 1,
        )
        longest_first = sorted(indices, key=lambda index: -self.seconds[index])
        if portable and resources.cluster and seconds >= _SECONDS_FOR_CLUSTER and count > 1:
            return self._run_remotely(longest_first, resources.cluster.map)
        if threads == 1 or count < 2 or seconds < _SECONDS_FOR_THREADS:
            has_long_tasks = resources.threads > 1 and seconds >= _SECONDS_FOR_THREADED_BLAS * count
            return self._run_inline(indices, threaded_blas=has_long_tasks)
        if releases_gil or not portable:
            return self._run_on_threads(longest_first, threads)
        processes = min(threads, resources.free_threads)
        if seconds < _SECONDS_FOR_PROCESSES or processes == 1:
            return self._run_inline(indices, threaded_blas=False)
        return self._run_remotely(longest_first, partial(_map_processes, processes))

    def _run_inline(self, indices: list[int], threaded_blas: bool) -> _CompletedTasks:
        for index in indices:
            with (
                self.track_progress(index) as task,
                _use_context(replace(self.resources, meter=None, checkpoint=None, task=task)),
                _limit_native_threads(self.resources.free_threads) if threaded_blas else nullcontext(),
            ):
                result = self.function(self.shared, self.items[index])
            yield index, result

    def _run_on_threads(self, indices: list[int], threads: int) -> _CompletedTasks:
        is_closed = threading.Event()

        def run(index: int) -> Any:
            with self.resources.cores or nullcontext(), self.track_progress(index) as task:
                if is_closed.is_set():  # A task that was waiting for a core can no longer be cancelled.
                    return None
                return _call_single_threaded(task, self.function, self.shared, self.items[index])

        with _limit_native_threads(1):
            pending = {_get_thread_pool(threads).submit(run, index): index for index in indices}
            try:
                for future in as_completed(pending):
                    yield pending.pop(future), future.result()
            finally:
                is_closed.set()
                _cancel_and_wait(pending)

    def _run_remotely(self, indices: list[int], map_tasks: Callable[..., Iterator[Any]]) -> _CompletedTasks:
        results = map_tasks(
            partial(_call_in_worker, self.function), self.shared, [self.items[i] for i in indices]
        )
        for index in indices:
            with self.track_progress(index):
                result = next(results)
            if index == indices[-1]:
                next(results, None)  # joblib kills its processes if its generator is dropped before the end.
            yield index, result


def _map_processes(
    processes: int, function: Callable[[Any, Any], Any], shared: object, items: Sequence[Any]
) -> Iterator[Any]:
    from joblib import Parallel, delayed

    calls = (delayed(function)(shared, item) for item in items)
    yield from Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)(calls)
