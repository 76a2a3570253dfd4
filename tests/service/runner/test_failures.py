"""Worker and server crashes, full disks and backups, on real processes.

A worker that is sent SIGSTOP holds its job in `running` for as long as a test needs.
"""

import io
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from service import commands
from service.settings import SetupError
from tests.support.server import HARVEST, Server, is_alive, wait_until
from tests.support.workloads import (
    assert_problem_detail,
    build_endless_job_spec,
    build_long_forest_spec,
    build_quick_job_spec,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Sets another process's resource limits.")


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("failures"), max_attempts=2) as server:
        server.harvest_id = server.upload(HARVEST)["id"]
        server.expected_result = server.run(build_quick_job_spec(server.harvest_id))["result"]
        yield server


@pytest.fixture
def ready_server(module_server):
    module_server.wait_for_workers()
    return module_server


def start_job(server, spec):
    """Submit `spec`. Return the job's id and its worker, once it has reported progress."""
    job_id = server.submit(spec)["id"]
    wait_until(lambda: server.get_job(job_id)["progress"]["done"], 120)
    return job_id, find_busy_worker(server)


def find_busy_worker(server):
    return wait_until(
        lambda: [worker for worker in server.get_workers() if worker.cpu_percent(interval=0.1) > 0]
    )[0]


def make_noise_parquet(row_count):
    file = io.BytesIO()
    pd.DataFrame(
        np.random.default_rng(0).normal(size=(row_count, 10)), columns=list("abcdefghiy")
    ).to_parquet(file)
    return file.getvalue()


def measure_stored_bytes(server):
    return sum(path.stat().st_size for path in server.data_dir.rglob("*") if path.is_file())


def test_small_job_overtakes_long_jobs_and_cancel_kills_worker(ready_server):
    running_id, worker = start_job(ready_server, build_endless_job_spec(ready_server.harvest_id))
    queued_id = ready_server.submit(build_endless_job_spec(ready_server.harvest_id))["id"]
    assert (
        ready_server.run(build_quick_job_spec(ready_server.harvest_id))["result"]
        == ready_server.expected_result
    )
    assert [ready_server.get_job(job_id)["status"] for job_id in (running_id, queued_id)] == [
        "running",
        "queued",
    ]
    for job_id in queued_id, running_id:
        assert ready_server.client.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: not is_alive(worker), 2)
    assert ready_server.get_job(queued_id)["started_at"] is None


def test_timeout_fails_job_and_kills_worker(ready_server):
    workers = ready_server.get_workers()
    job = ready_server.submit(build_endless_job_spec(ready_server.harvest_id, timeout_seconds=0.2), wait=60)
    assert (job["status"], job["error"]["code"]) == ("failed", "timeout")
    assert sum(map(is_alive, workers)) == len(workers) - 1
    assert 'foldwise_job_failures_total{code="timeout"} 1.0' in ready_server.client.get("/metrics").text


def test_job_is_retried_and_workers_are_replaced_after_crash(ready_server):
    workers = ready_server.get_workers()
    for worker in workers:
        worker.suspend()
    job_id = ready_server.submit(build_quick_job_spec(ready_server.harvest_id))["id"]
    wait_until(lambda: ready_server.get_job(job_id)["status"] == "running")
    ready_server.process.send_signal(signal.SIGSTOP)  # So that it sees both deaths at once.
    for worker in workers:
        worker.kill()
    wait_until(lambda: not any(map(is_alive, workers)))
    ready_server.process.send_signal(signal.SIGCONT)
    job = ready_server.get_job(job_id, wait=60)
    assert (job["attempts"], job["result"]) == (2, ready_server.expected_result)


def test_job_fails_with_exit_signal_after_max_attempts(ready_server):
    job_id, worker = start_job(ready_server, build_endless_job_spec(ready_server.harvest_id))
    worker.kill()
    wait_until(lambda: ready_server.get_job(job_id)["attempts"] == 2)
    ready_server.wait_for_workers()
    find_busy_worker(ready_server).terminate()
    job = ready_server.get_job(job_id, wait=60)
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 2, "worker_died")
    assert "signal 15" in job["error"]["detail"]


@linux_only
def test_out_of_memory_fails_only_the_affected_job(ready_server):
    dataset_id = ready_server.upload(make_noise_parquet(20_000))["id"]
    workers = ready_server.get_workers()
    for _ in workers:  # Whichever worker takes the job has loaded its libraries already.
        ready_server.run(build_quick_job_spec(ready_server.harvest_id))
    for worker in workers:
        worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + 2**27, resource.RLIM_INFINITY))
    wide_model = {"learner": "ridge", "params": {"degree": 6}}
    job = ready_server.submit(
        {"kind": "fit", "dataset_id": dataset_id, "target": "y", "model": wide_model}, wait=120
    )
    assert (job["status"], job["attempts"]) == ("failed", 2)
    assert job["error"]["code"] in ("out_of_memory", "worker_died")
    for worker in filter(is_alive, workers):
        worker.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert (
        ready_server.run(build_quick_job_spec(ready_server.harvest_id))["result"]
        == ready_server.expected_result
    )


def test_worker_exceeding_memory_budget_is_killed(start_server):
    # No valid spec reliably exceeds its estimate, so the job is submitted under a larger budget.
    server = start_server(max_job_memory_bytes=2**33)
    harvest, dataset_id = server.upload(HARVEST)["id"], server.upload(make_noise_parquet(20_000))["id"]
    for worker in server.get_workers():
        worker.suspend()
    wide_model = {"learner": "ridge", "params": {"degree": 6}}
    job_id = server.submit({"kind": "fit", "dataset_id": dataset_id, "target": "y", "model": wide_model})[
        "id"
    ]
    server.stop()
    server.settings["max_job_memory_bytes"] = 2**26
    error = server.start().get_job(job_id, wait=120)["error"]
    assert (error["code"], "max_job_memory_bytes" in error["detail"]) == ("out_of_memory", True)
    assert len(server.read_log_events("worker_over_memory")) == 1
    server.run(build_quick_job_spec(harvest))


def test_interrupted_job_resumes_from_checkpoint_with_identical_result(ready_server):
    spec = build_long_forest_spec(ready_server.harvest_id, n_estimators=200)
    job_id, worker = start_job(ready_server, spec)
    checkpoint_path = ready_server.data_dir / "cache" / f"{job_id}.checkpoint"
    worker.suspend()
    time.sleep(2)  # Nothing is saved in a job's first seconds.
    worker.resume()
    wait_until(checkpoint_path.exists, 120)
    worker.kill()
    resumed = ready_server.get_job(job_id, wait=600)
    assert (resumed["attempts"], resumed["result"]) == (2, ready_server.run(spec)["result"])
    wait_until(lambda: not checkpoint_path.exists())


def test_delete_dataset_frees_disk_space_and_memory_maps(ready_server):
    initial_bytes = measure_stored_bytes(ready_server)
    dataset_id = ready_server.upload(make_noise_parquet(200_000))["id"]
    ready_server.run({"kind": "fit", "dataset_id": dataset_id, "target": "y", "model": {"learner": "linear"}})
    assert measure_stored_bytes(ready_server) > initial_bytes + 16e6
    ready_server.client.delete(f"/v1/datasets/{dataset_id}?cascade=true")
    assert measure_stored_bytes(ready_server) < initial_bytes + 1e6
    if sys.platform == "linux":
        wait_until(
            lambda: (
                not any(
                    dataset_id in mapping.path
                    for worker in ready_server.get_workers()
                    for mapping in worker.memory_maps()
                )
            )
        )


@linux_only
@pytest.mark.parametrize("row_count", [200_000, 60_000], ids=["in the cache", "in the database"])
def test_upload_returns_507_without_corruption_when_disk_is_full(ready_server, row_count):
    initial_page = ready_server.client.get("/v1/datasets").json()
    resource.prlimit(ready_server.process.pid, resource.RLIMIT_FSIZE, (4_802_000, resource.RLIM_INFINITY))
    try:
        responses = [
            ready_server.client.post("/v1/datasets", content=make_noise_parquet(row_count)) for _ in range(2)
        ]
    finally:
        resource.prlimit(ready_server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert "disk is full" in assert_problem_detail(responses[-1], 507)
    accepted = [response.json() for response in responses if response.status_code == 201]
    assert ready_server.client.get("/v1/datasets").json()["items"] == accepted + initial_page["items"]
    assert (
        ready_server.run(build_quick_job_spec(ready_server.harvest_id))["result"]
        == ready_server.expected_result
    )


def test_sigkill_leaves_no_workers_and_restart_finishes_all_jobs(ready_server):
    finished_job = ready_server.run(build_quick_job_spec(ready_server.harvest_id))
    workers = ready_server.get_workers()
    for worker in workers:
        worker.suspend()
    job_ids = [ready_server.submit(build_quick_job_spec(ready_server.harvest_id))["id"] for _ in range(4)]
    ready_server.kill()
    wait_until(lambda: not any(map(is_alive, workers)), 2)
    ready_server.start()
    jobs = [ready_server.get_job(job_id, wait=60) for job_id in job_ids]
    assert [(job["attempts"], job["result"]) for job in jobs] == [
        (n, ready_server.expected_result) for n in (2, 2, 1, 1)
    ]
    assert ready_server.get_job(finished_job["id"]) == finished_job


def test_sigterm_responds_to_waiting_clients_and_live_backup_restores(ready_server, start_server, tmp_path):
    finished_job = ready_server.run(build_quick_job_spec(ready_server.harvest_id))
    job_id, _ = start_job(ready_server, build_endless_job_spec(ready_server.harvest_id))
    workers = ready_server.get_workers()
    backup_path = commands.backup(f"{tmp_path}/monday/", ready_server.data_dir)
    with pytest.raises(SetupError, match="exists already"):
        commands.backup(str(backup_path), ready_server.data_dir)
    with (
        ready_server.client.stream("GET", f"/v1/jobs/{job_id}/events") as events,
        ThreadPoolExecutor(1) as executor,
    ):
        exit_code = executor.submit(ready_server.stop)
        assert b'"status":"queued"' in events.read()
    assert exit_code.result() == 0
    assert not any(map(is_alive, workers))

    restored = start_server(data_dir=shutil.copytree(tmp_path / "monday", tmp_path / "restored"))
    assert restored.get_job(finished_job["id"]) == finished_job
    assert (
        restored.run(build_quick_job_spec(ready_server.harvest_id))["result"] == ready_server.expected_result
    )


def test_unreachable_dask_scheduler_fails_only_distributed_jobs(start_server):
    pytest.importorskip("distributed")
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        server = start_server(dask_address=address, max_attempts=2)
        harvest = server.upload(HARVEST)["id"]
        server.run(build_quick_job_spec(harvest))
        job = server.submit(build_long_forest_spec(harvest), wait=120)
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 2, "cluster_unavailable")
    assert address in job["error"]["detail"]


def test_server_exits_when_startup_fails(tmp_path):
    command = [sys.executable, "-m", "service", "serve", "--port", "0", "--data-dir", tmp_path]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    server.stdout.close()  # So that announcing its address fails.
    try:
        assert server.wait(30) != 0
    finally:
        server.kill()
