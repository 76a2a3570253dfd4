"""Results do not depend on where the tasks run."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest

from engine import jobs
from engine.runtime import parallel
from engine.runtime.cluster import ClusterUnavailable
from engine.runtime.progress import ProgressMeter
from tests.support.engine import plan_job, to_table
from tests.support.server import wait_until

MODELS = [
    {"learner": "random_forest", "params": {"n_estimators": 10}, "grid": {"max_depth": [2, 6]}},
    {"learner": "ridge", "grid": {"alpha": [1, 100]}},
    {"learner": "mlp", "params": {"max_iter": 5, "hidden_layer_sizes": [4]}},
]


@pytest.fixture(scope="module")
def run():
    random = np.random.default_rng(0)
    x = random.normal(size=(4, 600))
    table = to_table({"a": x[0], "b": x[1], "c": x[2], "y": np.abs(x[0]) + x[1] + x[3]})
    spec = plan_job(table, kind="model_selection", models=MODELS, outer={"k": 6}).spec

    def run(progress=None):
        # These small fits would otherwise stay below the thresholds for dispatch.
        with (
            mock.patch.multiple(
                parallel, _SECONDS_FOR_THREADS=0, _SECONDS_FOR_PROCESSES=0, _SECONDS_FOR_CLUSTER=0
            ),
            mock.patch("engine.fitting.evaluator._SECONDS_PER_TASK", 0),
        ):
            result = jobs.run(spec, table, progress).result
        return [result.metrics["rmse"].estimate, *(candidate.validation for candidate in result.candidates)]

    return run


@pytest.fixture(scope="module")
def serial_scores(run):
    with parallel.use_resources(1):
        return run()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_threads_and_processes_match_single_thread_result(run, serial_scores):
    steps = []
    with parallel.use_resources(2):
        assert run(lambda done, total: steps.append((done, total))) == pytest.approx(serial_scores, rel=1e-12)
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1]
    assert 2 / 3 < steps[-2][0] / steps[-2][1] < 1  # The plan's estimate assumes every fit on all rows.


def test_cluster_survives_worker_loss_and_rejects_version_mismatch(run, serial_scores, tmp_path):
    distributed = pytest.importorskip("distributed")
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--host", address)
        options = ("--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        workers = [start_dask("worker", address, *options) for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)

        def kill_worker(done, total):
            if done > total / 3 and workers[0].poll() is None:
                workers[0].send_signal(signal.SIGKILL)
                workers[0].wait()

        with parallel.use_resources(2, address):
            assert run(kill_worker) == pytest.approx(serial_scores, rel=1e-12)
        assert workers[0].returncode == -signal.SIGKILL
        (executed,) = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        assert executed > 10
        wait_until(lambda: not client.who_has())

        with (
            mock.patch("engine.runtime.cluster.versions", lambda: {"foldwise": "0.0"}),
            pytest.raises(ClusterUnavailable, match=r"of foldwise, and the server has 0\.0"),
            parallel.use_resources(2, address),
        ):
            run()


def test_unreachable_scheduler_raises_on_first_remote_task():
    pytest.importorskip("distributed")
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with (
        mock.patch("engine.runtime.cluster.CONNECT_SECONDS", 0.2),
        pytest.raises(ClusterUnavailable, match=f"{address} could not be reached"),
        parallel.use_resources(1, address),
    ):
        assert list(parallel.run_tasks(pow, 2, [1, 2], seconds=0.1)) == [2, 4]
        list(parallel.run_tasks(pow, 2, [1, 2], seconds=10))


def test_blas_imported_inside_job_uses_one_thread():
    program = """
import threadpoolctl
from engine.runtime import parallel, progress
with parallel.track_job(progress.ProgressMeter(0)):
    import scipy.linalg
    print({library["num_threads"] for library in threadpoolctl.threadpool_info()})
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "{1}\n"


@pytest.mark.parametrize("failure_site", ["task", "consumer", "map_threads"])
def test_failed_job_leaves_no_task_running_or_pending(failure_site):
    started, finished = [], []

    def run_task(_, index):
        started.append(index)
        time.sleep(0.1 if index else 0.02)
        finished.append(index)
        if index == 0 and failure_site != "consumer":
            raise ValueError

    def run_job():
        if failure_site == "map_threads":
            parallel.map_threads(lambda index: run_task(None, index), range(50))
        results = parallel.run_tasks(run_task, None, range(50), seconds=5)
        next(results)
        raise ValueError

    # `failure` keeps the traceback, and so the job's generators, alive.
    with (
        pytest.raises(ValueError) as failure,
        parallel.use_resources(2),
        parallel.track_job(ProgressMeter(5)),
    ):
        run_job()
    started_at_failure = sorted(started)
    assert sorted(finished) == started_at_failure
    time.sleep(0.15)
    assert sorted(started) == started_at_failure != list(range(50))
    del failure
