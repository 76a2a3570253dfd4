import hashlib

import pytest

from tests.support.server import HARVEST
from tests.support.workloads import assert_problem_detail, build_quick_job_spec

CSV = b"size,colour\n1.5,red\n,blue\n3,red\n"
ROWS = [{"size": 1.5, "colour": "red"}, {"size": None, "colour": "blue"}, {"size": 3, "colour": "red"}]


@pytest.mark.parametrize(
    ("request_options", "name"),
    [
        ({"content": CSV, "headers": {"Content-Type": "application/x-www-form-urlencoded"}}, None),
        ({"content": [CSV[:9], CSV[9:]], "params": {"name": "chunked"}}, "chunked"),
        ({"files": {"file": ("paint.csv", CSV)}}, "paint.csv"),
        ({"files": {"file": ("paint.csv", CSV)}, "data": {"name": "from the form"}}, "from the form"),
        ({"json": ROWS}, None),
        ({"json": {"name": "a\0b", "rows": ROWS}}, "a\0b"),
    ],
)
def test_every_upload_encoding_stores_same_table(server, request_options, name):
    response = server.client.post("/v1/datasets", **request_options)
    assert response.status_code == 201, response.text
    dataset, location = response.json(), response.headers["location"]
    assert (dataset["name"], dataset["n_rows"]) == (name, 3)
    assert dataset["columns"] == [
        {"name": "size", "type": "number", "n_missing": 1, "n_distinct": 2},
        {"name": "colour", "type": "category", "n_missing": 0, "n_distinct": 2},
    ]
    assert server.client.get(location).json() == dataset
    assert server.client.get(f"{location}/rows").json() == {"items": ROWS, "next_cursor": None}


def test_upload_applies_read_options_and_returns_file_digest(server):
    dataset = server.upload(CSV, types="size:category", missing="blue")
    assert [(c["type"], c["n_missing"]) for c in dataset["columns"]] == [("category", 1), ("category", 1)]
    assert dataset["sha256"] == hashlib.sha256(CSV).hexdigest()


def test_upload_uses_declared_charset(server):
    def get_first_column_name(**request_options):
        return server.client.post("/v1/datasets", **request_options).json()["columns"][0]["name"]

    text, declared = "城市,y\n北京,1\n", "text/csv; charset=GBK"
    assert get_first_column_name(content=text.encode("gbk"), headers={"Content-Type": declared}) == "城市"
    assert get_first_column_name(files={"file": ("a.csv", text.encode("gbk"), declared)}) == "城市"
    assert (
        get_first_column_name(content=text.encode(), headers={"Content-Type": "text/csv; charset=ISO-8859-1"})
        == "城市"
    )
    unknown = server.client.post("/v1/datasets", content=CSV, headers={"Content-Type": "text/csv; charset=x"})
    assert "Content-Type" in assert_problem_detail(unknown, 422)


def test_rows_and_datasets_are_paginated(server):
    ids = [server.upload(CSV)["id"] for _ in range(3)]
    first = server.client.get("/v1/datasets", params={"limit": 2}).json()
    second = server.client.get("/v1/datasets", params={"limit": 1, "cursor": first["next_cursor"]}).json()
    assert [dataset["id"] for dataset in first["items"] + second["items"]] == ids[::-1]

    rows = f"/v1/datasets/{ids[0]}/rows"
    assert server.client.get(rows, params={"limit": 2}).json() == {"items": ROWS[:2], "next_cursor": "2"}
    assert server.client.get(rows, params={"cursor": "2"}).json() == {"items": ROWS[2:], "next_cursor": None}
    assert server.client.get(rows, params={"cursor": "9" * 18}).json()["items"] == []


@pytest.mark.parametrize(
    ("request_options", "expected_detail"),
    [
        ({"content": b""}, "empty"),
        ({"content": CSV, "params": {"delimeter": ";"}}, "Did you mean 'delimiter'"),
        ({"content": CSV, "params": {"types": "size:colour"}}, "types"),
        ({"files": {"table": ("paint.csv", CSV)}}, "file"),
        ({"files": {"file": (None, "paint.csv")}}, "@"),
        ({"files": {"file": ("paint.csv", CSV)}, "data": {"colour": "red"}}, "colour: unknown field"),
        ({"content": CSV, "headers": {"Content-Type": "multipart/form-data"}}, "multipart"),
        ({"content": CSV, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, "multipart"),
    ],
)
def test_invalid_upload_is_rejected_and_stores_nothing(server, request_options, expected_detail):
    before = server.client.get("/v1/datasets?limit=1").json()
    assert expected_detail in assert_problem_detail(
        server.client.post("/v1/datasets", **request_options), 422
    )
    assert server.client.get("/v1/datasets?limit=1").json() == before


def test_deleting_dataset_in_use_requires_cascade(server):
    dataset_id = server.upload(HARVEST)["id"]
    job = server.run(build_quick_job_spec(dataset_id))
    assert "cascade=true" in assert_problem_detail(server.client.delete(f"/v1/datasets/{dataset_id}"), 409)
    assert server.client.delete(f"/v1/datasets/{dataset_id}?cascade=true").status_code == 204
    for path in f"/v1/datasets/{dataset_id}", f"/v1/datasets/{dataset_id}/rows", f"/v1/jobs/{job['id']}":
        assert_problem_detail(server.client.get(path), 404)
    assert "dataset_id" in assert_problem_detail(
        server.client.post("/v1/jobs", json=build_quick_job_spec(dataset_id)), 422
    )
