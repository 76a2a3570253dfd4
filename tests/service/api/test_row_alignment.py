"""Predictions line up with the rows and columns of the file that was sent."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest


def fit_linear(server, frame, query=""):
    response = server.client.post(f"/v1/datasets?{query}", content=frame.to_parquet())
    spec = {"kind": "fit", "dataset_id": response.json()["id"], "target": "y", "model": {"learner": "linear"}}
    spec["features"] = list(frame.columns.drop("y"))
    job = server.client.post("/v1/jobs?wait=300", json=spec).json()
    assert job["status"] == "succeeded", job
    return f"/v1/jobs/{job['id']}"


def write_workbook(rows):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(file)
    return file.getvalue()


@pytest.fixture(scope="module")
def job_paths(server):
    """By the feature names. Each model predicts `a`, whose median is 0."""
    frame = pd.DataFrame({"a": np.arange(-10.0, 11), "b": np.arange(21) % 4, "y": np.arange(-10.0, 11)})
    return {names: fit_linear(server, frame[[*names, "y"]]) for names in ("a", "ab")}


@pytest.mark.parametrize(
    ("features", "content", "expected"),
    [
        ("ab", b"a,b\n1,1\n,\n3,1\n", [1, 0, 3]),
        ("ab", b"a,b\n,\n1,1\n\n \n3,1\n\n\n", [0, 1, 0, 0, 3]),
        ("ab", b"a,b\r\n1,1\r\n3,1\r\n,\r\n\r\n", [1, 3, 0]),
        ("ab", b"a,b\r\r\n1,1\r\r\n3,1\r\r\n", [1, 3]),
        ("ab", b'a,b,c\n1,1,"x\n\ny"\n# comment\na,b,c\n,,\n3,1,z', [1, 0, 3]),
        ("ab", b"a,b\n1,1\n,\n3,1\n\nSource: a survey\n", [1, 0, 3]),
        ("ab", b"a\tb\n1\t1\n\t\n3\t1\n", [1, 0, 3]),
        ("ab", b'[{"a": 1, "b": 1}, {}, {"a": 3, "b": 1}]', [1, 0, 3]),
        ("ab", b'[["a", "b"], [1, 1], [null, null], [3, 1], [null, null]]', [1, 0, 3, 0]),
        ("ab", write_workbook([["a", "b"], [1, 1], [], [], [3, 1], []]), [1, 0, 0, 3]),
        ("a", b"a\n1\n\n3\n\n", [1, 0, 3]),
        ("a", b"a\n\n1\n3", [0, 1, 3]),
        ("a", b'a\n1\n""\n\n3\n""\n', [1, 0, 0, 3, 0]),
        ("a", write_workbook([["a"], [1], [], [3]]), [1, 0, 3]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_predict_returns_one_prediction_for_each_row_of_the_file(
    server, job_paths, features, content, expected
):
    path = f"{job_paths[features]}/predict?keep=a"
    document = server.client.post(path, content=content).json()
    assert document["predictions"] == pytest.approx(expected, abs=1e-9)
    assert [row["a"] or 0 for row in document["kept"]] == expected
    download = pd.read_csv(io.BytesIO(server.client.post(f"{path}&format=csv", content=content).content))
    assert list(download["predicted"]) == pytest.approx(expected, abs=1e-9)


def test_predict_reports_empty_rows(server, job_paths):
    response = server.client.post(f"{job_paths['ab']}/predict?format=csv", content=b"a,b\n1,1\n,\n3,1\n")
    messages = {
        finding["code"]: finding["message"] for finding in json.loads(response.headers["Foldwise-Findings"])
    }
    assert "row 1," in messages["empty_rows"]


def test_predict_matches_names_that_differ_in_outer_spaces_by_spelling(server):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["dose", "dose "])
    frame["y"] = 2 * frame["dose"] - frame["dose "]
    path, swapped = f"{fit_linear(server, frame)}/predict", frame[["dose ", "dose"]]
    workbook = write_workbook([list(swapped), *swapped.to_numpy().tolist()])
    for content in (
        swapped.to_parquet(),
        swapped.to_csv(index=False),
        swapped.to_json(orient="records"),
        workbook,
    ):
        assert server.client.post(path, content=content).json()["predictions"] == pytest.approx(
            list(frame["y"])
        )
    assert "needs both" in server.client.post(path, content=frame[["dose "]].to_parquet()).json()["detail"]


def test_features_are_read_by_the_rules_of_the_training_table(server):
    frame = pd.DataFrame({"a": np.arange(20.0), "soil": ["Clay", "Loam"] * 10, "y": np.arange(20.0) % 7})
    path = f"{fit_linear(server, frame, 'missing=-999')}/features"
    assert server.client.post(path, content=b"SOIL,a\nloam,-999\nsand,2\n").json()["items"] == [
        {"a": None, "soil": "Loam"},
        {"a": 2, "soil": "sand"},
    ]
    assert server.client.post(f"{path}?model=other", content=b"soil,a\nloam,1\n").status_code == 422
