"""What users have stored must open in every later release. scripts/make_stored_store.py adds a store."""

import json
import lzma

import pytest

from tests.support.stored_store import DIRECTORY, collect_responses

RELEASES = [path.name.removesuffix(".db.xz") for path in sorted(DIRECTORY.glob("*.db.xz"))]


def assert_contains(actual, expected, path):
    """Assert that `actual` contains `expected`. A later release may add fields, and round differently."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"message"}:
            assert key in actual, f"{path} lacks {key}"
            assert_contains(actual[key], expected[key], f"{path} {key}")
    elif isinstance(expected, list):
        for actual_item, item in zip(actual, expected, strict=True):
            assert_contains(actual_item, item, path)
    else:
        assert actual == (pytest.approx(expected, abs=1e-9) if isinstance(expected, float) else expected), (
            path
        )


def test_stores_include_first_release():
    assert "0.1.0" in RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_released_store_returns_same_responses_and_resumes_queue(start_server, tmp_path, release):
    (tmp_path / "foldwise.db").write_bytes(lzma.decompress((DIRECTORY / f"{release}.db.xz").read_bytes()))
    stored = json.loads(lzma.decompress((DIRECTORY / f"{release}.json.xz").read_bytes()))
    server = start_server(data_dir=tmp_path)
    assert_contains(collect_responses(server, stored["datasets"], stored["jobs"]), stored["answers"], "")
    assert all(server.client.get(f"/v1/jobs/{job_id}/report").is_success for job_id in stored["jobs"])
    for job in server.client.get(
        "/v1/jobs", params={"kind": "cross_validation", "status": "succeeded"}
    ).json()["items"]:
        headline = job["headline"]
        assert headline["estimate"] == job["result"]["metrics"][headline["metric"]]["estimate"]
    matches = server.client.get("/v1/jobs", params={"search": "HARVEST", "brief": True}).json()["items"]
    assert {job["id"] for job in matches if job["headline"]} & set(stored["jobs"])
    assert server.get_job(stored["queued"], wait=120)["status"] == "succeeded"
