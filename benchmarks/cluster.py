"""Time one long job on a Dask cluster of one and of two single-core workers. Run `python -m benchmarks.cluster`."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from distributed import Client, get_task_stream

from benchmarks.harness import start_warm_server, time_job, upload_table
from benchmarks.workload import generate_synthetic_table

MODEL = {"learner": "random_forest", "params": {"n_estimators": 60}, "grid": {"max_depth": [8, 16]}}


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())

        def start_dask_process(*arguments: str) -> subprocess.Popen:
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask_process("scheduler", "--host", address)
        client = stack.enter_context(Client(address, timeout=60))
        server = stack.enter_context(start_warm_server(dask_address=address))
        dataset_id = upload_table(
            server, generate_synthetic_table(20_000, 20, is_classification=True, is_nonlinear=True)
        )
        spec = {"kind": "model_selection", "dataset_id": dataset_id, "target": "y", "models": [MODEL]}
        print("| Workers | Seconds | Speed-up | Tasks | Median task | Brier score |\n" + "| --- " * 6 + "|")
        job_seconds = []
        for worker_count, cpu in enumerate(sorted(os.sched_getaffinity(0))[:2], start=1):
            worker = start_dask_process(
                "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"
            )
            os.sched_setaffinity(worker.pid, {cpu})
            client.wait_for_workers(worker_count, timeout=60)
            time_job(server, spec | {"outer": {"k": 4}})  # Loads the kernels on the new worker.
            with get_task_stream(client) as stream:
                job, seconds = time_job(server, spec)
            spans = (
                span for task in stream.data for span in task["startstops"] if span["action"] == "compute"
            )
            task_seconds = [span["stop"] - span["start"] for span in spans]
            job_seconds.append(seconds)
            print(
                f"| {worker_count} | {seconds:.1f} | {job_seconds[0] / seconds:.2f}x | {len(task_seconds)} "
                f"| {statistics.median(task_seconds):.2f} s | {job['result']['metrics']['brier']['estimate']:.12f} |"
            )


if __name__ == "__main__":
    main()
