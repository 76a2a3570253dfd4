import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import HARVEST, wait_until
from tests.support.workloads import (
    assert_problem_detail,
    build_endless_job_spec,
    build_long_forest_spec,
    build_quick_job_spec,
)


def test_job_ending_within_wait_returns_201_and_is_reproducible(server, harvest):
    response = server.client.post("/v1/jobs?wait=60", content=json.dumps(build_quick_job_spec(harvest)))
    job = response.json()
    assert (response.status_code, job["status"], job["error"]) == (201, "succeeded", None)
    assert job["progress"]["done"] == job["progress"]["total"] > 0
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert "numpy" in job["versions"]
    assert server.client.get(response.headers["location"]).json() == job
    assert server.run(job["spec"])["result"] == job["result"]


def test_job_without_wait_returns_202_and_can_be_awaited(server, harvest):
    response = server.client.post("/v1/jobs", json=build_quick_job_spec(harvest))
    assert (response.status_code, response.json()["result"]) == (202, None)
    assert (
        server.client.get(response.headers["location"], params={"wait": 60}).json()["status"] == "succeeded"
    )


def test_concurrent_requests_with_same_idempotency_key_create_one_job(server, harvest):
    def post(spec):
        return server.client.post("/v1/jobs?wait=60", json=spec, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(post, [build_quick_job_spec(harvest)] * 8))
    assert {response.status_code for response in responses} == {201}
    assert len({response.json()["id"] for response in responses}) == 1
    assert "Idempotency-Key" in assert_problem_detail(post(build_quick_job_spec(harvest, seed=1)), 422)


def test_jobs_are_listed_newest_first_with_filters(server):
    dataset_id = server.upload(HARVEST)["id"]
    jobs = [
        server.run(build_quick_job_spec(dataset_id, kind=kind)) for kind in ("fit", "cross_validation", "fit")
    ]

    def list_jobs(**query):
        return server.client.get("/v1/jobs", params={"dataset_id": dataset_id, **query}).json()

    assert list_jobs() == {"items": jobs[::-1], "next_cursor": None}
    assert list_jobs(kind="fit", status="succeeded")["items"] == [jobs[2], jobs[0]]
    assert list_jobs(status="failed")["items"] == []
    assert list_jobs(cursor=list_jobs(limit=2)["next_cursor"]) == {"items": jobs[:1], "next_cursor": None}
    assert set(jobs[0]) - set(list_jobs(brief=True)["items"][0]) == {"result"}

    assert server.client.delete(f"/v1/jobs/{jobs[1]['id']}").status_code == 204
    assert list_jobs()["items"] == [jobs[2], jobs[0]]
    assert_problem_detail(server.client.delete(f"/v1/jobs/{jobs[1]['id']}"), 404)


def test_events_stream_progress_until_job_is_cancelled(server, harvest):
    job_id = server.submit(build_endless_job_spec(harvest))["id"]
    assert "?wait=" in assert_problem_detail(server.client.get(f"/v1/jobs/{job_id}/predictions"), 409)
    events = []
    with server.client.stream("GET", f"/v1/jobs/{job_id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in response.iter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
                if len({event["progress"]["done"] for event in events}) > 2:
                    assert server.client.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    done = [event["progress"]["done"] for event in events if event["status"] == "running"]
    assert done == sorted(done)
    assert events[-1] == server.get_job(job_id)
    assert "cancelled" in assert_problem_detail(server.client.get(f"/v1/jobs/{job_id}/splits"), 409)


def test_cancelling_an_ended_job_changes_nothing(server, harvest):
    job = server.run(build_quick_job_spec(harvest))
    assert server.client.post(f"/v1/jobs/{job['id']}/cancel").json() == job


def test_concurrent_clients_each_receive_their_result(server, harvest):
    def run_client(index):
        job = server.run(build_quick_job_spec(server.upload(HARVEST)["id"], seed=index % 2, name=str(index)))
        assert job["spec"]["name"] == str(index)
        assert server.client.get("/v1/jobs?limit=5").status_code == 200
        assert server.client.delete(f"/v1/datasets/{job['dataset_id']}?cascade=true").status_code == 204
        return job["result"]

    with ThreadPoolExecutor(64) as threads:
        results = list(threads.map(run_client, range(64)))
    assert results == [server.run(build_quick_job_spec(harvest, seed=seed))["result"] for seed in (0, 1)] * 32


def test_logs_and_metrics_record_job(server, harvest):
    def get_success_counts():
        families = text_string_to_metric_families(server.client.get("/metrics").text)
        samples = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
        assert ("foldwise_queue_depth",) in samples
        names = ("foldwise_jobs_total", "fit", "succeeded"), ("foldwise_job_duration_seconds_count", "fit")
        assert ("foldwise_job_failures_total", "interrupted") in samples
        return [samples.get(name, 0) for name in names]

    before = get_success_counts()
    headers = {"X-Request-ID": "traced-1"}
    response = server.client.post(
        "/v1/jobs?wait=60", json=build_quick_job_spec(harvest, kind="fit"), headers=headers
    )
    assert response.headers["x-request-id"] == "traced-1"
    assert get_success_counts() == [count + 1 for count in before]
    [accepted] = [line for line in server.read_log_events("job_accepted") if line["request_id"] == "traced-1"]
    assert accepted["job_id"] == response.json()["id"]
    wait_until(
        lambda: [line for line in server.read_log_events("job_ended") if line["job_id"] == accepted["job_id"]]
    )


@pytest.mark.parametrize(
    ("change", "expected_detail"),
    [
        (
            {"kind": "cross_valdation"},
            "kind: 'cross_valdation' is not known. Did you mean 'cross_validation'?",
        ),
        ({"resamplng": {}}, "resamplng: unknown field. Did you mean 'resampling'?"),
        ({"resampling": {"method": "kfold", "folds": 5}}, "resampling.folds: unknown field."),
        ({"resampling": {"method": "kfold", "k": 1}}, "resampling.k"),
        ({"resampling": {"method": "jackknife"}}, "leave_one_out"),
        ({"model": {"learner": "ridg"}}, "ridge"),
        ({"model": {"learner": "ridge", "params": {"alfa": 1}}}, "alpha"),
        ({"model": []}, "model"),
        ({"target": "harvst"}, "Did you mean 'harvest'?"),
        ({"target": "a\0b"}, "target"),
        ({"dataset_id": "a\0b"}, "dataset_id"),
        ({"dataset_id": "../foldwise.db"}, "dataset_id"),
        ({"exclude": ["forecast", 5]}, "exclude[1]"),
        ({"seed": 10**40}, "seed"),
        ({"timeout_seconds": -1}, "timeout_seconds"),
        ({"name": "\ud800"}, "not valid JSON"),
        ({"confidence": float("nan")}, "not valid JSON"),
    ],
)
def test_invalid_spec_is_rejected_naming_the_field(server, harvest, change, expected_detail):
    response = server.client.post("/v1/jobs", content=json.dumps(build_quick_job_spec(harvest) | change))
    assert expected_detail in assert_problem_detail(response, 422)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "expected_detail"),
    [
        ("POST", "/v1/jobs", b"", 422, "empty"),
        ("POST", "/v1/jobs", b"[]", 422, "object"),
        ("POST", "/v1/jobs", b"{}", 422, "kind: this field is required. Use one of: "),
        ("POST", "/v1/jobs", b'{"kind": "fit"}', 422, "target: this field is required."),
        ("POST", "/v1/jobs", b'{\n"kind": \xff}', 422, "JSON"),
        ("POST", "/v1/jobs", b'{"a":' * 20 + b"1" + b"}" * 20, 413, "max_json_depth"),
        ("POST", "/v1/jobs", b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 413, "max_json_depth"),
        ("POST", "/v1/jobs?wait=601", b"{}", 422, "wait"),
        ("POST", "/v1/jobs?wait=nan", b"{}", 422, "wait"),
        ("GET", "/v1/jobs?status=done", None, 422, "succeeded"),
        ("GET", "/v1/jobs?dataset_id=%00", None, 422, "dataset_id"),
        ("GET", "/v1/jobs?cursor=" + "9" * 30, None, 422, "cursor"),
        ("GET", "/v1/jobs?limt=3", None, 422, "Did you mean 'limit'?"),
        ("GET", "/v1/jobs/%00%ff?wait=5", None, 404, "no job"),
        ("GET", "/v1/jobs/none/events", None, 404, "no job"),
        ("POST", "/v1/jobs/none/cancel", None, 404, "no job"),
        ("GET", "/v1/pac-bound?epsilon=0.1", None, 422, "delta"),
        ("PUT", "/v1/jobs", None, 405, "PUT"),
        ("GET", "/v2", None, 404, "/docs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_is_rejected_naming_the_cause(server, method, path, body, status, expected_detail):
    assert expected_detail in assert_problem_detail(server.client.request(method, path, content=body), status)


def test_job_over_time_limit_is_rejected_with_valid_suggestion(server, harvest):
    spec = build_long_forest_spec(harvest, n_estimators=5000) | {
        "kind": "permutation_test",
        "permutations": 100_000,
    }
    detail = assert_problem_detail(server.client.post("/v1/jobs", json=spec), 422)
    assert "over the limit of 24 hours (max_job_seconds)" in detail
    change = json.loads("{" + re.search(r"With (.*?) it would", detail)[1] + "}")
    job = server.submit(spec | change)
    server.client.delete(f"/v1/jobs/{job['id']}")
    assert 3_600 < job["estimated_seconds"] <= 86_400


def test_405_lists_every_allowed_method(server):
    assert server.client.put("/v1/jobs").headers["allow"] == "GET, POST"
    assert server.client.put("/v1/jobs/any").headers["allow"] == "DELETE, GET, PATCH"


@pytest.mark.parametrize("text", ["x" * 1_000_000, "x " * 500_000], ids=["one word", "many words"])
def test_error_truncates_long_value(server, harvest, text):
    for change in {"target": text}, {"model": {"learner": text}}, {"metrics": [text]}, {text: 1}:
        response = server.client.post("/v1/jobs", json=build_quick_job_spec(harvest) | change)
        assert assert_problem_detail(response, 422) and len(response.content) < 10_000


def test_pac_bound_returns_integer_over_64_bits(server):
    bound = server.client.get("/v1/pac-bound?epsilon=1e-12&delta=5e-324&vc_dimension=1000000000").json()
    assert bound["n_rows"] == pytest.approx(8e21 * math.log2(13e12))
