"""How workers are shared between warm-up, long jobs and small ones."""

import os
import statistics
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.server import HARVEST, is_alive, wait_until
from tests.support.workloads import build_endless_job_spec, build_long_forest_spec, build_quick_job_spec


def test_small_job_is_not_blocked_by_warm_up_or_underestimated_job(start_server):
    server = start_server(warm_up=True, small_job_seconds=0.5)
    harvest_id = server.upload(HARVEST)["id"]
    wait_until(lambda: 'foldwise_workers{state="warming"} 1.0' in server.client.get("/metrics").text)
    long_job_id = server.submit(build_endless_job_spec(harvest_id))["id"]
    expected = server.run(build_quick_job_spec(harvest_id))["result"]
    server.wait_for_workers()
    assert 'foldwise_workers{state="warming"} 0.0' in server.client.get("/metrics").text

    [idle_worker] = wait_until(
        lambda: [worker for worker in server.get_workers() if worker.cpu_percent(interval=0.5) == 0]
    )
    idle_worker.suspend()
    overdue_id = server.submit(build_quick_job_spec(harvest_id))["id"]
    assert server.run(build_quick_job_spec(harvest_id))["result"] == expected
    assert [server.get_job(job_id)["status"] for job_id in (long_job_id, overdue_id)] == ["running", "queued"]
    server.client.delete(f"/v1/jobs/{long_job_id}")
    assert server.get_job(overdue_id, wait=60)["result"] == expected


def test_timeout_excludes_library_load_time(start_server):
    server = start_server()
    boosting = {"learner": "boosting", "params": {"n_estimators": 2}}
    job = build_quick_job_spec(server.upload(HARVEST)["id"], kind="fit", model=boosting, timeout_seconds=0.5)
    assert server.run(job)["attempts"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Reads the state of each thread.")
def test_cores_are_reallocated_when_a_job_ends(start_server):
    server = start_server(workers=2, threads=2)
    harvest_id = server.upload(HARVEST)["id"]
    first_id, second_id = (
        server.submit(build_long_forest_spec(harvest_id, n_estimators=5000))["id"] for _ in range(2)
    )
    wait_until(lambda: server.get_job(second_id)["progress"]["done"] > 50, 120)

    def measure_running_threads():
        """Return the median, over 21 samples, of the largest count of runnable threads in any worker."""
        counts = []
        for _ in range(21):
            time.sleep(0.01)
            thread_states = [
                [psutil.Process(thread.id).status() for thread in worker.threads()]
                for worker in server.get_workers()
            ]
            counts.append(max(states.count(psutil.STATUS_RUNNING) for states in thread_states))
        return statistics.median(counts)

    wait_until(lambda: measure_running_threads() == 1)
    server.client.delete(f"/v1/jobs/{first_id}")
    server.wait_for_workers()
    wait_until(lambda: measure_running_threads() == 2)


def test_worker_child_process_is_killed_when_server_exits():
    liveness_pipe, server_end = os.pipe()
    program = (
        "import subprocess; from service.runner.process import exit_with_server;"
        f"exit_with_server({liveness_pipe}); child = subprocess.Popen(['sleep', '60']);"
        "print(child.pid, flush=True); child.wait()"
    )
    command = [sys.executable, "-c", program]
    with subprocess.Popen(
        command, pass_fds=[liveness_pipe], start_new_session=True, stdout=subprocess.PIPE
    ) as worker:
        os.close(liveness_pipe)
        child = psutil.Process(int(worker.stdout.readline()))
        os.close(server_end)
        wait_until(lambda: not is_alive(child), 5)
