"""Killing a worker before the memory runs out. On Kubernetes the kernel would kill the whole container."""

import asyncio
import logging
from contextlib import suppress

import psutil

from service.logs import log
from service.resources import get_usable_memory_bytes
from service.runner.messages import TaskFailed
from service.runner.pool import Worker, WorkerPool

CHECK_INTERVAL_SECONDS = 0.1

_CHECKS_PER_CHILD_SCAN = 20  # Finding a worker's children means reading the whole process table.
_LIBRARY_BYTES = 256 * 2**20
_MAX_MACHINE_FRACTION = 0.9


class MemoryMonitor:
    def __init__(self, pool: WorkerPool, budget_bytes: int) -> None:
        self._pool = pool
        self._budget_bytes = budget_bytes
        self._max_total_bytes = _MAX_MACHINE_FRACTION * get_usable_memory_bytes()
        self._server = psutil.Process()
        self._process_trees: dict[Worker, list[psutil.Process]] = {}
        self._check_count = 0

    async def check_usage(self) -> None:
        """If busy workers together exceed the budget, kill the one that exceeds its estimate the most."""
        if not self._pool.get_workers("busy"):
            return
        self._check_count += 1
        if self._check_count % _CHECKS_PER_CHILD_SCAN == 0:
            workers = list(self._pool.workers)
            self._process_trees = await asyncio.to_thread(
                lambda: {worker: _get_process_tree(worker, include_children=True) for worker in workers}
            )
        if self._pool.get_workers("dead"):
            return  # Its memory is about to be freed.
        private_bytes = {
            worker: _measure_private_bytes(self._process_trees.get(worker) or _get_process_tree(worker))
            for worker in self._pool.workers
        }
        task_bytes = {
            worker: max(private_bytes[worker] - _LIBRARY_BYTES, 0)
            for worker in self._pool.get_workers("busy")
        }
        total_bytes = sum(private_bytes.values()) + _measure_private_bytes([self._server])
        if any(task_bytes.values()) and (
            sum(task_bytes.values()) > self._budget_bytes or total_bytes > self._max_total_bytes
        ):
            worker = max(
                (worker for worker in task_bytes if task_bytes[worker]),
                key=lambda worker: task_bytes[worker] - worker.expected_bytes,
            )
            self._kill_worker(worker, task_bytes[worker])

    def _kill_worker(self, worker: Worker, task_bytes: int) -> None:
        exceeds_budget_alone = task_bytes > self._budget_bytes
        reason = (
            f"over the limit of {self._budget_bytes / 2**30:,.1f} GiB (max_job_memory_bytes)"
            if exceeds_budget_alone
            else "because the server's tasks together exceeded the available memory"
        )
        log("worker_over_memory", logging.WARNING, pid=worker.process.pid, bytes=task_bytes)
        worker.kill()
        detail = (
            f"It was stopped at {task_bytes / 2**30:,.1f} GiB of memory, {reason}. "
            "Use less data, or a smaller model."
        )
        worker.handle_message(TaskFailed("out_of_memory", detail, may_retry=not exceeds_budget_alone))


def _get_process_tree(worker: Worker, include_children: bool = False) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(worker.process.pid)
        return [process, *(process.children(recursive=True) if include_children else ())]
    return []


def _measure_private_bytes(processes: list[psutil.Process]) -> int:
    """Return the resident bytes of `processes`. On Linux this excludes mapped files, which the kernel can evict."""
    total_bytes = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            total_bytes += memory.rss - getattr(memory, "shared", 0)
    return total_bytes
