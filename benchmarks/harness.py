"""Shared helpers: start a warm server, upload a table, and time a job from POST to result."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
from pyarrow import parquet

from tests.support.server import Server

_COMPILATION_TIMEOUT_SECONDS = 900


@contextmanager
def start_warm_server(**settings: Any) -> Iterator[Server]:
    """Yield a server with default settings and an empty store, after every worker has loaded every learner."""
    defaults = {"workers": None, "warm_up": True}
    with tempfile.TemporaryDirectory() as directory, Server(directory, **defaults | settings) as server:
        if server.settings["warm_up"]:
            server.wait_for_workers("warm", _COMPILATION_TIMEOUT_SECONDS)
        else:
            server.wait_for_workers()
        yield server


def upload_table(server: Server, columns: Any, **options: Any) -> str:
    """Upload `columns`, a data frame or a mapping of names to arrays, and return the dataset's id."""
    table = pa.table({str(name): pa.array(columns[name], from_pandas=True) for name in columns})
    file = io.BytesIO()
    parquet.write_table(table, file, compression="none", use_dictionary=False)
    dataset_id: str = server.upload(file.getvalue(), **options)["id"]
    return dataset_id


def time_job(server: Server, spec: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """Return the finished job for `spec`, and the seconds from its submission to its parsed result."""
    start_time = time.perf_counter()
    job = server.submit(spec, wait=600)
    while job["status"] in ("queued", "running"):
        job = server.get_job(job["id"], wait=600)
    seconds = time.perf_counter() - start_time
    if job["status"] != "succeeded":
        raise RuntimeError(f"The job failed: {job['error']}")
    return job, seconds


def reset_peak_memory(server: Server) -> None:
    """Reset each worker's peak resident set size. Linux only, like `read_peak_worker_bytes`."""
    for worker in server.get_workers():
        Path(f"/proc/{worker.pid}/clear_refs").write_text("5")


def read_peak_worker_bytes(server: Server) -> int:
    """Return the largest peak resident set size of any worker since the last reset, including mapped datasets."""
    statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in server.get_workers())
    return max(1024 * int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)


def read_cpu_seconds(server: Server) -> float:
    """Return the total CPU seconds used so far by `server` and its workers."""
    return sum(
        sum(process.cpu_times()[:4])
        for process in [psutil.Process(server.process.pid), *server.get_workers()]
    )
