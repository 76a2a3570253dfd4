"""The service behind nginx, under a path prefix."""

import httpx
import pytest

from tests.support.nginx import start_nginx
from tests.support.server import HARVEST, Server
from tests.support.workloads import assert_problem_detail, build_quick_job_spec


@pytest.fixture(scope="module")
def backend_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("behind"), allowed_hosts="models.example") as server:
        yield server


@pytest.fixture(scope="module")
def proxy(backend_server):
    headers = {"Host": "models.example"}
    with (
        start_nginx(backend_server) as url,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client,
    ):
        yield client


def test_location_headers_and_openapi_include_path_prefix(proxy):
    [root] = [entry["url"] for entry in proxy.get("/tools/foldwise/openapi.json").json()["servers"]]
    upload = proxy.post(f"{root}/v1/datasets", content=HARVEST.read_bytes())
    job = proxy.post(f"{root}/v1/jobs?wait=60", json=build_quick_job_spec(upload.json()["id"]))
    for created in upload, job:
        assert proxy.get(created.headers["location"]).json()["id"] == created.json()["id"]
    assert proxy.get(f"{root}/v1/jobs/?limit=1").headers["location"] == f"{root}/v1/jobs?limit=1"


def test_server_without_keys_accepts_only_allowed_host_and_same_origin(proxy, backend_server):
    path = "/tools/foldwise/v1/jobs"
    assert proxy.get(path, headers={"Origin": "https://models.example"}).status_code == 200
    assert "another site" in assert_problem_detail(
        proxy.get(path, headers={"Origin": "https://other.example"}), 403
    )
    for host in "localhost", "other.example":
        assert "FOLDWISE_API_KEYS" in assert_problem_detail(proxy.get(path, headers={"Host": host}), 403)
    standard = {"Forwarded": 'for=192.0.2.1;host="models.example:8443"'}
    assert backend_server.client.get("/v1/jobs", headers=standard).status_code == 200


@pytest.mark.parametrize("prefix", ["//other.example", "https://other.example", "/a b"])
def test_forwarded_prefix_is_ignored_unless_it_is_a_path(backend_server, prefix):
    headers = {"X-Forwarded-Prefix": prefix, "Host": "models.example"}
    assert backend_server.client.get("/v1/jobs/", headers=headers).headers["location"] == "/v1/jobs"
