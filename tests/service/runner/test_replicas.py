"""Two servers, with separate data directories, on one PostgreSQL database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import HARVEST, Server, is_alive, wait_until
from tests.support.workloads import assert_problem_detail, build_endless_job_spec, build_quick_job_spec


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory):
    url = postgres.create_database()
    # Launched together, so that they also race to create the schema.
    servers = [
        Server(tmp_path_factory.mktemp("replica"), database_url=url, lease_seconds=3).launch() for _ in "ab"
    ]
    try:
        for replica in servers:
            replica.wait_until_serving().wait_for_workers()
        yield *servers, servers[0].upload(HARVEST)["id"]
    finally:
        for replica in servers:
            replica.kill()


def test_replicas_share_data_and_queue_and_finish_each_job_once(replicas):
    first, second, harvest_id = replicas
    with ThreadPoolExecutor(16) as executor:
        jobs = list(executor.map(first.run, [build_quick_job_spec(harvest_id, name="a\0b")] * 48))
    assert all(job["result"] == jobs[0]["result"] and job["attempts"] == 1 for job in jobs)

    def get_ended_job_ids(replica):
        return [line["job_id"] for line in replica.read_log_events("job_ended")]

    wait_until(lambda: len(get_ended_job_ids(first) + get_ended_job_ids(second)) >= len(jobs))
    assert sorted(get_ended_job_ids(first) + get_ended_job_ids(second)) == sorted(job["id"] for job in jobs)
    assert get_ended_job_ids(first) and get_ended_job_ids(second)
    assert first.read_log_events("store_failed") == first.read_log_events("runner_fault") == []
    path, body = f"/v1/jobs/{jobs[0]['id']}/predict", {"dataset_id": harvest_id}
    assert (
        second.client.post(path, json=body).json()["predictions"]
        == first.client.post(path, json=body).json()["predictions"]
    )


def test_replica_can_watch_and_cancel_job_of_another_replica(replicas):
    first, second, harvest_id = replicas
    workers = first.get_workers() + second.get_workers()
    job_ids = [
        first.submit(build_endless_job_spec(harvest_id))["id"] for _ in "ab"
    ]  # One fits on each replica.
    for job_id in job_ids:
        wait_until(lambda job_id=job_id: second.get_job(job_id)["progress"]["done"], 120)
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(first.get_job, job_id, wait=60) for job_id in job_ids]
        for job_id in job_ids:
            second.client.post(f"/v1/jobs/{job_id}/cancel")
        assert [future.result()["status"] for future in futures] == ["cancelled"] * 2
    wait_until(lambda: sum(map(is_alive, workers)) == len(workers) - 2, 2)


def test_replicas_stop_jobs_during_database_outage_and_resume(replicas, postgres):
    first, second, harvest_id = replicas
    for replica in first, second:
        replica.wait_for_workers()
    workers = first.get_workers() + second.get_workers()
    job_id = first.submit(build_endless_job_spec(harvest_id))["id"]
    wait_until(lambda: first.get_job(job_id)["status"] == "running")
    postgres.stop()
    try:
        assert "database" in assert_problem_detail(first.client.get("/v1/jobs"), 503)
        wait_until(lambda: first.client.get("/healthz").status_code == 503)
        wait_until(lambda: not all(map(is_alive, workers)), 4)
    finally:
        postgres.start()
    wait_until(lambda: second.get_job(job_id)["attempts"] == 2)
    assert first.client.delete(f"/v1/jobs/{job_id}").status_code == 204


def test_replica_recovers_job_of_killed_replica(replicas):
    first, second, harvest_id = replicas
    expected = second.run(build_quick_job_spec(harvest_id))["result"]
    first.wait_for_workers()
    for worker in first.get_workers():
        worker.suspend()
    job = wait_until(
        lambda: (job := first.submit(build_quick_job_spec(harvest_id)))["status"] == "running" and job
    )
    first.kill()
    job = second.get_job(job["id"], wait=60)
    assert (job["attempts"], job["result"]) == (2, expected)
