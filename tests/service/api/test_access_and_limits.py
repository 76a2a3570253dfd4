"""Access control and resource limits."""

import gzip
import os
import re
import socket
from unittest import mock

import httpx
import pytest

from tests.support.server import HARVEST, Server, wait_until
from tests.support.workloads import assert_problem_detail, build_endless_job_spec, build_quick_job_spec

KEYS = "first-secret", "second-secret"
LIMITS = {
    "max_upload_bytes": 50_000,
    "max_json_bytes": 5_000,
    "max_rows": 300,
    "max_columns": 10,
    "max_queued_jobs": 1,
    "max_candidates": 50,
    "max_expanded_columns": 100,
    "max_resamples": 3_000,
}


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    others = dict.fromkeys(["PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "SOME_TOKEN"], "other-secret")
    with mock.patch.dict(os.environ, others):
        server = Server(tmp_path_factory.mktemp("strict"), api_keys=",".join(KEYS), **LIMITS).start()
    try:
        server.harvest = server.upload(HARVEST)["id"]
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:8000"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Forwarded": "for=192.0.2.1"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"X-Real-IP": "192.0.2.1", "X-Forwarded-Host": "localhost"}, 403),
    ],
)
def test_server_without_keys_rejects_foreign_host_origin_and_proxy(server, headers, status):
    assert server.client.get("/v1/jobs?limit=1", headers=headers).status_code == status


def test_every_route_except_health_and_docs_requires_key(limited_server):
    with httpx.Client(base_url=limited_server.url, trust_env=False) as anonymous_client:
        for path in "/healthz", "/docs", "/docs/swagger-ui.css":
            assert anonymous_client.get(path).status_code == 200
        for path, operations in anonymous_client.get("/openapi.json").json()["paths"].items():
            for method in operations if path != "/healthz" else ():
                for authorization in "", "Bearer first", f"Basic {KEYS[0]}", f"Bearer {','.join(KEYS)}":
                    response = anonymous_client.request(
                        method, path, headers={"Authorization": authorization}
                    )
                    assert "Authorization: Bearer" in assert_problem_detail(response, 401)
                    assert response.headers["www-authenticate"] == "Bearer"
        page = anonymous_client.get("/", headers={"Accept": "text/html"})
        assert (page.status_code, page.text) == (401, limited_server.client.get("/").text)
        for key in KEYS:
            assert (
                anonymous_client.get("/v1/jobs", headers={"Authorization": f"bearer {key}"}).status_code
                == 200
            )
        anonymous_client.get(f"/v1/jobs?key={KEYS[0]}")
    assert "secret" not in limited_server.log
    assert ["secret" in str(worker.environ()) for worker in limited_server.get_workers()] == [False, False]


def test_non_loopback_server_generates_and_persists_key(start_server):
    server = start_server(host="0.0.0.0")
    key = re.search(r"API key: (\S{32,})", server.printed)[1]
    server.stop()
    server.start()
    assert_problem_detail(server.client.get("/v1/jobs"), 401)
    headers = {"Authorization": f"Bearer {key}", "Host": "foldwise.example"}
    assert server.client.get("/v1/jobs", headers=headers).status_code == 200
    assert key not in server.log + server.printed
    assert (server.data_dir / "api-key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("request_options", "limit"),
    [
        ({"content": b"a\n" + b"1" * 50_000}, "max_upload_bytes"),
        ({"content": [b"1" * 10_000] * 6}, "max_upload_bytes"),
        ({"files": {"file": b"1" * 50_001}}, "max_upload_bytes"),
        ({"files": {"file": b"1" * 200_000}}, "max_upload_bytes"),
        ({"content": gzip.compress(b"a\n" + b"1" * 1_000_000)}, "max_upload_bytes"),
        ({"content": b"a\n" + b"1\n" * 301}, "max_rows"),
        ({"json": [dict.fromkeys("abcdefghijk", 1)]}, "max_columns"),
    ],
)
def test_upload_over_limit_returns_413_naming_the_limit(limited_server, request_options, limit):
    assert limit in assert_problem_detail(limited_server.client.post("/v1/datasets", **request_options), 413)


def test_excessive_content_length_is_rejected_before_body_is_sent(limited_server):
    head = (
        "POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {KEYS[0]}\r\nContent-Length: {10**12}\r\n\r\n"
    )
    with socket.create_connection(
        ("127.0.0.1", httpx.URL(limited_server.url).port), timeout=30
    ) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("change", "status", "limit"),
    [
        ({"model": {"learner": "ridge", "grid": {"alpha": list(range(1, 52))}}}, 422, "max_candidates"),
        ({"model": {"learner": "ridge", "params": {"degree": 15}}}, 422, "max_expanded_columns"),
        ({"kind": "bootstrap", "resamples": 3_001}, 422, "max_resamples"),
        ({"name": "x" * 5_000}, 413, "max_json_bytes"),
    ],
)
def test_job_over_limit_is_rejected_naming_the_limit(limited_server, change, status, limit):
    assert limit in assert_problem_detail(
        limited_server.client.post("/v1/jobs", json=build_quick_job_spec(limited_server.harvest) | change),
        status,
    )


def test_submit_job_returns_retry_after_when_queue_is_full(limited_server):
    running = limited_server.submit(build_endless_job_spec(limited_server.harvest))
    wait_until(lambda: limited_server.get_job(running["id"])["status"] == "running")
    limited_server.submit(build_endless_job_spec(limited_server.harvest))
    response = limited_server.client.post("/v1/jobs", json=build_endless_job_spec(limited_server.harvest))
    assert "max_queued_jobs" in assert_problem_detail(response, 429)
    assert int(response.headers["retry-after"]) > 0
    assert "foldwise_queue_depth 1.0" in limited_server.client.get("/metrics").text
