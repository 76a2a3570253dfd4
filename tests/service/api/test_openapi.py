"""The OpenAPI document is accurate: its examples run, and responses match its schemas."""

import json
import re
import subprocess
import sys

import jsonschema_rs
import pytest

from service.api.examples import DATASET_ID, JOBS, TABLE_AS_JSON


@pytest.fixture(scope="module")
def document(server):
    return server.client.get("/openapi.json").json()


@pytest.fixture(scope="module")
def operations(document):
    paths = document["paths"].items()
    return {op["operationId"]: (method, path, op) for path, item in paths for method, op in item.items()}


@pytest.fixture(scope="module")
def send(server, document, operations):
    """Sends an operation as Swagger UI would, and validates the response against its declared schema."""

    def send_example(operation_id, body=None, media_type="application/json", **ids):
        method, path, operation = operations[operation_id]
        query = {p["name"]: p["example"] for p in operation.get("parameters", ()) if "example" in p}
        if body is not None:
            body = body if isinstance(body, str) else json.dumps(body)
            body = body.replace(DATASET_ID, ids.get("dataset_id", ""))
        response = server.client.request(
            method, path.format(**ids), params=query, content=body, headers={"Content-Type": media_type}
        )
        declared = operation["responses"][str(response.status_code)]
        if response.content:
            response_media_type = response.headers["content-type"].partition(";")[0]
            schema = declared["content"][response_media_type]["schema"] | {
                "components": document["components"]
            }
            if response_media_type.endswith("json"):
                jsonschema_rs.validate(schema, response.json())
        return response

    return send_example


def iter_example_bodies(operation):
    for media_type, content in operation[2].get("requestBody", {}).get("content", {}).items():
        yield from ((example["value"], media_type) for example in content.get("examples", {}).values())
        if "example" in content:
            yield content["example"], media_type


@pytest.fixture(scope="module")
def example_dataset(send, operations):
    uploads = [
        send("create_dataset", *body).json() for body in iter_example_bodies(operations["create_dataset"])
    ]
    assert len(uploads) == 2
    assert uploads[0]["columns"] == uploads[1]["columns"]
    return uploads[0]["id"]


def test_no_two_schemas_have_one_class_name(document):
    """Pydantic would prefix both with their modules, which renames the older and breaks generated clients."""
    assert [name for name in document["components"]["schemas"] if "__" in name] == []


def test_every_kind_has_an_example(document, operations):
    kinds = document["components"]["schemas"]["JobSpec"]["discriminator"]["mapping"]
    assert sorted(body["kind"] for body, _ in iter_example_bodies(operations["create_job"])) == sorted(kinds)


@pytest.mark.parametrize("kind", JOBS)
def test_example_job_succeeds(send, server, example_dataset, kind):
    job_id = send("create_job", JOBS[kind], dataset_id=example_dataset).json()["id"]
    job = server.get_job(job_id, wait=600)
    assert job["status"] == "succeeded", job["error"]
    for operation_id in "get_job", "get_report":
        assert send(operation_id, job_id=job_id).status_code == 200


def test_every_other_operation_succeeds_as_described(send, operations, server):
    dataset_id = send("create_dataset", *next(iter_example_bodies(operations["create_dataset"]))).json()["id"]
    job_id = server.run(JOBS["cross_validation"] | {"dataset_id": dataset_id})["id"]
    months = [
        {"month": f"{2022 + index // 12}-{index % 12 + 1:02}-01", "sales": 100 + index} for index in range(36)
    ]
    spec = {"kind": "fit", "target": "sales", "time": "month", "model": {"learner": "naive"}}
    job_ids = {"forecast": server.run(spec | {"dataset_id": server.upload(months)["id"]})["id"]}
    others = [name for name in operations if not name.startswith(("create_", "delete_"))]
    for name in *others, "delete_job", "delete_dataset":
        for body in list(iter_example_bodies(operations[name])) or [()]:
            response = send(name, *body, dataset_id=dataset_id, job_id=job_ids.get(name, job_id))
            assert response.is_success, (name, response.text)


def test_every_reference_resolves_and_every_operation_is_described(document, operations):
    names = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert names <= set(document["components"]["schemas"])
    assert "HTTPValidationError" not in names
    for name in "Job", "Progress", "Problem", "Predictions", "Dataset":  # Generated clients import these.
        assert document["components"]["schemas"][name]["title"] == name
    assert all(re.fullmatch("[a-z_]+", name) and op["description"] for name, (_, _, op) in operations.items())


def test_docs_page_loads_no_external_resources(server):
    page = server.client.get("/docs").text
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(links) == 4
    assert all("//" not in link and server.client.get(f"/{link}").status_code == 200 for link in links)


def test_docs_page_upload_preserves_file_name(server, page, tmp_path):
    (file := tmp_path / "wards.csv").write_text("ward,beds\neast,12\nwest,9\n")
    page.goto(f"{server.url}/docs")
    upload = page.locator("#operations-Datasets-create_dataset")
    upload.locator(".opblock-summary-control").click()
    file_input = upload.locator("input[type=file]")
    file_input.set_input_files(file)
    assert file_input.bounding_box()["y"] < upload.locator(".parameters-container").bounding_box()["y"]
    with page.expect_response("**/v1/datasets*") as response_info:
        upload.get_by_role("button", name="Execute").click()
    assert (response_info.value.json()["name"], response_info.value.json()["n_rows"]) == ("wards.csv", 2)


def test_schemathesis_finds_no_server_error_and_no_mismatch(start_server, tmp_path):
    server = start_server()
    dataset_id = server.upload(TABLE_AS_JSON)["id"]
    job_id = server.run(JOBS["cross_validation"] | {"dataset_id": dataset_id})["id"]
    # Real ids, so that requests get past the 404. Deleting them is left to the other tests.
    ids = (
        f'parameters = {{ "path.dataset_id" = "{dataset_id}", "path.job_id" = "{job_id}", "query.wait" = 0 }}'
    )
    (tmp_path / "schemathesis.toml").write_text(ids)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = (
        f"--seed 1 --max-examples 15 --phases examples,fuzzing --exclude-method DELETE --checks {checks}"
    )
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.url}/openapi.json",
        *options.split(),
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-2000:]
    assert len(server.read_log_events("request")) > 150


def test_api_process_imports_no_slow_libraries():
    slow_libraries = {"sklearn", "numba", "pandas", "matplotlib", "scipy"}
    program = f"import sys, service.server; print(sorted({slow_libraries} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
