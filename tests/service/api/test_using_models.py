"""Prediction intervals, findings about new rows and exports, over HTTP."""

import io
import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import foldwise
from service.cli import app
from tests.support.exported import run_onnx
from tests.support.server import HARVEST
from tests.support.workloads import build_quick_job_spec

TABLE = pd.read_csv(HARVEST)
LINEAR_FIELDS = {"exclude": [], "features": ["temperature"], "model": {"learner": "linear"}}


@pytest.fixture(scope="module")
def linear_job_path(server, harvest):
    return f"/v1/jobs/{server.run(build_quick_job_spec(harvest, **LINEAR_FIELDS))['id']}"


def test_json_and_csv_responses_include_intervals(server, harvest, linear_job_path):
    body = {"dataset_id": harvest, "interval": 0.8}
    predict_response = server.client.post(f"{linear_job_path}/predict", json=body).json()
    download = pd.read_csv(
        io.BytesIO(server.client.post(f"{linear_job_path}/predict?format=csv", json=body).content)
    )
    assert list(download) == ["predicted", "low", "high"]
    assert download[["low", "high"]].to_numpy() == pytest.approx(
        pd.DataFrame(predict_response["intervals"]).to_numpy()
    )
    # These are the training rows, on which a model's errors are slightly smaller.
    assert 0.8 <= TABLE.harvest.between(download.low, download.high).mean() < 0.85
    assert (
        "intervals"
        not in server.client.post(f"{linear_job_path}/predict", json={"dataset_id": harvest}).json()
    )


@pytest.mark.parametrize(
    ("spec", "interval", "expected_message"),
    [
        ({"kind": "fit"}, 0.9, "Run a cross_validation or model_selection job"),
        ({"target": "soil", "model": {"learner": "logistic"}}, 0.9, "applies to regression"),
        ({}, 90, "less than 1"),
    ],
)
def test_unsupported_interval_is_rejected(server, harvest, spec, interval, expected_message):
    job = server.run(build_quick_job_spec(harvest, **LINEAR_FIELDS | spec))
    body = {"rows": [{"temperature": 20}], "interval": interval}
    response = server.client.post(f"/v1/jobs/{job['id']}/predict", json=body)
    assert response.status_code == 422 and expected_message in response.text and "interval" in response.text


def test_predict_reports_out_of_range_value(server, linear_job_path):
    predict_response = server.client.post(
        f"{linear_job_path}/predict", json={"rows": [{"temperature": 293}]}
    ).json()
    assert [finding["code"] for finding in predict_response["findings"]] == ["values_out_of_range"]


def test_onnx_export_matches_predict(server, harvest):
    job = server.run(
        build_quick_job_spec(harvest, target="soil", model={"learner": "tree", "params": {"max_depth": 4}})
    )
    path = f"/v1/jobs/{job['id']}"
    response = server.client.get(f"{path}/model?format=onnx")
    assert response.headers["content-disposition"].endswith('.onnx"')
    onnx_output, metadata = run_onnx(response.content, TABLE)
    predict_response = server.client.post(f"{path}/predict", json={"dataset_id": harvest}).json()
    assert onnx_output == pytest.approx(
        pd.DataFrame(predict_response["probabilities"])[metadata["classes"]].to_numpy()
    )


def test_onnx_export_matches_levels_as_predict_does(server, harvest):
    path = f"/v1/jobs/{server.run(build_quick_job_spec(harvest, **LINEAR_FIELDS | {'features': ['soil']}))['id']}"
    graph = server.client.get(f"{path}/model?format=onnx").content
    for values in ["loam", " loam  ", "LOAM", "Clay", "lo am", "peat", None], [None, " "]:
        predict_response = server.client.post(
            f"{path}/predict", json={"rows": [{"soil": value} for value in values]}
        )
        onnx_output = run_onnx(graph, pd.DataFrame({"soil": values}))[0]
        assert onnx_output[:, 0] == pytest.approx(predict_response.json()["predictions"])


def test_onnx_export_accepts_every_spelling_merged_in_training(server):
    makers = ["McKay"] * 42 + ["mcKay"] * 4 + ["Lund"] * 24 + ["Other"] * 30
    table = pd.DataFrame(
        {"maker": makers, "y": [len(maker) + row % 3 / 7 for row, maker in enumerate(makers)]}
    )
    dataset = server.client.post("/v1/datasets", content=table.to_csv(index=False)).json()
    assert dataset["columns"][0]["n_distinct"] == 3
    job = server.run(
        {"kind": "fit", "dataset_id": dataset["id"], "target": "y", "model": {"learner": "linear"}}
    )
    path = f"/v1/jobs/{job['id']}"
    onnx_output = run_onnx(server.client.get(f"{path}/model?format=onnx").content, table)[0]
    expected = server.client.post(f"{path}/predict", json={"dataset_id": dataset["id"]}).json()
    assert onnx_output[:, 0] == pytest.approx(expected["predictions"])


def test_export_warns_in_header_client_and_command_line_when_it_contains_training_rows(
    server, harvest, linear_job_path
):
    assert "Foldwise-Findings" not in server.client.get(f"{linear_job_path}/model").headers
    job_id = server.run(build_quick_job_spec(harvest, kind="fit", model={"learner": "knn"}))["id"]
    response = server.client.get(f"/v1/jobs/{job_id}/model")
    message = response.json()["training_rows_warning"]
    assert json.loads(response.headers["Foldwise-Findings"]) == [
        {"code": "contains_training_rows", "message": message}
    ]
    with foldwise.connect(server.url) as client, pytest.warns(foldwise.FoldwiseWarning, match="knn"):
        assert client.job(job_id).export() == response.content
    completed = CliRunner().invoke(app, ["export", job_id, "--url", server.url])
    assert (completed.exit_code, completed.stdout_bytes.strip()) == (0, response.content)
    assert "training rows" in completed.stderr


def test_json_is_default_export_and_supports_models_without_onnx_form(server, harvest):
    path = f"/v1/jobs/{server.run(build_quick_job_spec(harvest, kind='fit', model={'learner': 'knn'}))['id']}/model"
    assert server.client.get(path).json()["members"][0]["learner"] == "knn"
    for format, expected_message in ("onnx", "knn cannot be exported to ONNX"), ("pickle", "format"):
        response = server.client.get(path, params={"format": format})
        assert response.status_code == 422 and expected_message in response.json()["detail"]
