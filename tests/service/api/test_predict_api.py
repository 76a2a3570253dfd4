"""The ways of sending new rows to a model, over HTTP."""

import gzip
import json

import pytest

from tests.support.workloads import assert_problem_detail

TRAINING = (
    "code;weight;area;y\n"
    + "".join(
        f"{code};{weight},5 kg;{area};{10 * (code == '1.10') + weight + 100 * (area == 'NA')}\n"
        for code in ("1.1", "1.10")
        for weight in range(4)
        for area in ("NA", "Asia")
    )
    + "1.1;-999;Asia;1,5\n"
)
NEW = "id,code,weight,area\n007,1.10,2.000 kg,NA\n8,1.1,-999,Asia\n"
ROWS = [
    dict(zip(NEW.split("\n")[0].split(","), line.split(","), strict=True)) for line in NEW.splitlines()[1:]
]
EXPECTED = pytest.approx([10 + 1999.5 + 100, 1.5])


@pytest.fixture(scope="module")
def spec(server):
    dataset = server.upload(TRAINING, types="code:category", usual_missing=False, missing="-999,-999 kg")
    return {"dataset_id": dataset["id"], "target": "y", "task": "regression", "model": {"learner": "linear"}}


@pytest.fixture(scope="module")
def path(server, spec):
    return f"/v1/jobs/{server.run(spec | {'kind': 'fit'})['id']}/predict"


@pytest.mark.parametrize(
    "request_options",
    [
        {"json": {"rows": ROWS}},
        {"content": json.dumps({"rows": ROWS}, indent=1)},
        {"json": ROWS},
        {"content": "\n".join(map(json.dumps, ROWS))},
        {"content": NEW, "headers": {"Content-Type": "text/csv"}},
        {"content": gzip.compress(NEW.encode())},
        {"files": {"file": ("new.csv", NEW)}},
    ],
)
def test_rows_and_files_give_same_predictions(server, path, request_options):
    response = server.client.post(path, params={"keep": "id"}, **request_options).json()
    assert response["predictions"] == EXPECTED
    assert response["kept"] == [{"id": "007"}, {"id": "8"}]


def test_dataset_uploaded_without_options_gives_same_predictions(server, path):
    dataset = server.upload(NEW.replace("-999", "-999 kg"))
    assert server.client.post(path, json={"dataset_id": dataset["id"]}).json()["predictions"] == EXPECTED


def test_predict_at_uses_training_parsing_options(server, spec):
    job = server.run(spec | {"kind": "bootstrap", "resamples": 20, "predict_at": ROWS})
    assert [(row["weight"], row["area"]) for row in job["spec"]["predict_at"]] == [
        (2000, "NA"),
        (None, "Asia"),
    ]
    assert [prediction["estimate"] for prediction in job["result"]["predictions"]] == EXPECTED
    in_grams = spec | {"kind": "bootstrap", "predict_at": [ROWS[0], ROWS[0] | {"weight": "5 g"}]}
    assert "predict_at[1]: '5 g' is in 'g'" in assert_problem_detail(
        server.client.post("/v1/jobs", json=in_grams), 422
    )


def test_predict_applies_file_options_and_reports_error_line(server, path):
    response = server.client.post(path, params={"skip_footer": 1, "format": "csv"}, content=NEW)
    assert len(response.text.splitlines()) == 2
    assert "'weight', line 3" in assert_problem_detail(
        server.client.post(path, content=NEW.replace("-999", "5 g")), 422
    )
    assert "no column 'area'" in assert_problem_detail(
        server.client.post(path, content="code,weight\n1,2\n"), 422
    )
