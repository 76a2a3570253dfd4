"""Job names, tags, search and headlines, and idempotent uploads."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.api.examples import JOBS, TABLE_AS_CSV


def search_job_ids(server, **query):
    response = server.client.get("/v1/jobs", params=query | {"brief": True})
    assert response.status_code == 200, response.text
    return [job["id"] for job in response.json()["items"]]


def test_list_jobs_filters_by_tag_and_search_words(server):
    dataset_id = server.upload(TABLE_AS_CSV, name="Äcker 2031.csv")["id"]
    labels = [("100% sure", ["q3", "a\0b"]), ("1000 rows", ["q30", 'x"q3']), (None, ["Q3", "final"])]
    a, b, c = (
        server.run(JOBS["fit"] | {"dataset_id": dataset_id, "name": name, "tags": tags})["id"]
        for name, tags in labels
    )
    for query, expected in [
        ({"tag": "q3"}, [c, a]),
        ({"tag": ["q3", "final"]}, [c]),
        ({"tag": "a\0b"}, [a]),
        ({"tag": "harvest"}, []),
        ({"search": "100%"}, [a]),
        ({"search": "1_0"}, []),
        ({"search": "ROWS äcker harv"}, [b]),
        ({"search": "fin", "tag": "q3"}, [c]),
    ]:
        assert search_job_ids(server, dataset_id=dataset_id, **query) == expected, query


def test_patch_changes_only_given_fields(server, harvest):
    job = server.run(
        JOBS["fit"] | {"dataset_id": harvest, "name": "draft", "tags": ["old"], "seed": 2**63 - 1}
    )
    path = f"/v1/jobs/{job['id']}"
    renamed = server.client.patch(path, json={"name": "Endgültig"}).json()
    assert renamed == server.get_job(job["id"]) == job | {"spec": job["spec"] | {"name": "Endgültig"}}
    assert server.client.patch(path, json={"tags": ["new"]}).json()["spec"]["name"] == "Endgültig"
    assert job["id"] in search_job_ids(server, search="ENDGÜLTIG", tag="new")
    assert job["id"] not in search_job_ids(server, tag="old") + search_job_ids(server, search="draft")

    for body, field in ({"target": "soil"}, "target"), ({"tags": [""]}, "tags"), ({"tags": None}, "tags"):
        error_response = server.client.patch(path, json=body)
        assert error_response.status_code == 422
        assert field in error_response.json()["detail"]
    assert server.client.patch("/v1/jobs/nothing", json={}).status_code == 404


@pytest.mark.parametrize(
    ("kind", "model", "score"),
    [
        ("cross_validation", "linear", lambda result: result["metrics"]["rmse"]),
        ("model_selection", "linear", lambda result: result["metrics"]["rmse"]),
        ("compare", "curve", lambda result: result["models"][0]["metrics"]["rmse"]),
        ("score", "forecast", lambda result: result["models"][0]["metrics"]["rmse"]),
        ("learning_curve", "ridge", lambda result: {"estimate": result["points"][-1]["validation"]}),
        ("permutation_test", "linear", lambda result: {"estimate": result["observed"]}),
        ("fit", "linear", lambda result: {"estimate": None, "interval": None}),
    ],
)
def test_brief_listing_includes_headline(server, harvest, kind, model, score):
    tag = uuid.uuid4().hex
    job = server.run(JOBS[kind] | {"dataset_id": harvest, "tags": [tag]})
    (listed_job,) = server.client.get("/v1/jobs", params={"tag": tag, "brief": True}).json()["items"]
    headline, expected = listed_job["headline"], score(job["result"])
    assert headline == job["headline"]
    assert (headline["metric"], headline["model"]) == ("rmse", model)
    assert all(headline[field] == expected[field] for field in expected.keys() & {"estimate", "interval"})


def test_uploads_with_same_idempotency_key_store_one_dataset(server):
    def upload(content=TABLE_AS_CSV, **options):
        return server.client.post("/v1/datasets", content=content, params=options, headers=headers)

    headers = {"Idempotency-Key": uuid.uuid4().hex}
    with ThreadPoolExecutor(4) as pool:
        responses = [*pool.map(lambda _: upload(), range(4)), upload()]
    assert {response.status_code for response in responses} == {201}
    (dataset_id,) = {response.json()["id"] for response in responses}

    for error_response in upload("x\n1\n"), upload(missing="-1"):
        assert error_response.status_code == 422
        assert dataset_id in error_response.json()["detail"]
    server.client.delete(f"/v1/datasets/{dataset_id}")
    assert upload().json()["id"] != dataset_id
