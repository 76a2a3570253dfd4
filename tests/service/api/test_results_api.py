import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.support.server import HARVEST
from tests.support.workloads import assert_problem_detail, build_quick_job_spec

TABLE = pd.read_csv(HARVEST)
NEW_ROW = {"temperature": 21, "rainfall": None, "soil": "loam", "harvest": 50}


@pytest.fixture(scope="module")
def linear_job(server, harvest):
    """A straight line on one column, which NumPy can refit."""
    return server.run(
        build_quick_job_spec(harvest, exclude=[], features=["temperature"], model={"learner": "linear"})
    )


@pytest.fixture(scope="module")
def classifier(server, harvest):
    return server.run(build_quick_job_spec(harvest, target="soil", model={"learner": "logistic"}))


def fit_line(rows):
    return np.poly1d(np.polyfit(TABLE.temperature[rows], TABLE.harvest[rows], 1))


def test_predictions_equal_refit_on_returned_splits(server, linear_job):
    path = f"/v1/jobs/{linear_job['id']}"
    first = server.client.get(f"{path}/splits", params={"limit": 6}).json()
    rest = server.client.get(f"{path}/splits", params={"cursor": first["next_cursor"]}).json()
    assert (len(first["splits"]), len(rest["splits"]), rest["next_cursor"]) == (6, 4, None)

    predictions = pd.read_csv(io.BytesIO(server.client.get(f"{path}/predictions").content), index_col="row")
    assert list(predictions.actual) == list(TABLE.harvest)
    for split_index, split in enumerate(first["splits"] + rest["splits"]):
        held_out = predictions.loc[split["test"]]
        assert set(held_out.split) == {split_index}
        np.testing.assert_allclose(
            held_out.predicted, fit_line(split["train"])(TABLE.temperature[split["test"]])
        )


def test_every_format_holds_the_same_predictions_and_kept_columns(server, classifier):
    def download(format):
        query = {"format": format, "keep": "Soil,rainfall"}
        return io.BytesIO(server.client.get(f"/v1/jobs/{classifier['id']}/predictions", params=query).content)

    table = pd.read_csv(download("csv"))
    assert " ".join(table) == "row split actual predicted p_clay p_loam p_sand soil rainfall"
    pd.testing.assert_frame_equal(table[["soil", "rainfall"]], TABLE[["soil", "rainfall"]])
    for other in pd.read_parquet(download("parquet")), pd.DataFrame(json.load(download("json"))["items"]):
        pd.testing.assert_frame_equal(other, table, check_dtype=False)


def test_predict_applies_the_model_fitted_on_all_rows(server, harvest, linear_job):
    path, expected = f"/v1/jobs/{linear_job['id']}/predict", fit_line(TABLE.index)
    response = server.client.post(path, json={"rows": [{"temperature": 21, "other": [1]}]}).json()
    assert response == {"predictions": [pytest.approx(expected(21))], "probabilities": None, "findings": []}
    in_query = server.client.post(f"{path}?format=csv&keep=soil", json={"dataset_id": harvest})
    in_body = server.client.post(path, json={"dataset_id": harvest, "format": "csv", "keep": "soil"})
    assert in_query.text == in_body.text
    table = pd.read_csv(io.StringIO(in_query.text))
    np.testing.assert_allclose(table.predicted, expected(TABLE.temperature))
    assert list(table.soil) == list(TABLE.soil)


def test_predict_returns_probabilities_by_label_and_kept_values_verbatim(server, classifier):
    rows = [NEW_ROW | {"ref": ref} for ref in ("007", 7, True, None, "NA")]
    response = server.client.post(f"/v1/jobs/{classifier['id']}/predict?keep=ref", json={"rows": rows}).json()
    assert json.dumps(response["kept"]) == json.dumps([{"ref": row["ref"]} for row in rows])
    for label, probabilities in zip(response["predictions"], response["probabilities"], strict=True):
        assert list(probabilities) == ["clay", "loam", "sand"]
        assert sum(probabilities.values()) == pytest.approx(1)
        assert label == max(probabilities, key=probabilities.get)


def test_an_unseen_category_is_reported_in_every_format(server, harvest):
    path = f"/v1/jobs/{server.run(build_quick_job_spec(harvest))['id']}/predict"
    body = {"rows": [NEW_ROW | {"soil": "tourbe séchée"}]}
    assert "tourbe séchée" in server.client.post(path, json=body).json()["findings"][0]["message"]
    header = server.client.post(f"{path}?format=csv", json=body).headers["foldwise-findings"]
    assert "tourbe séchée" in json.loads(header)[0]["message"]


def test_compare_job_outputs_require_model_name(server, harvest):
    models = [{"name": "a/b, c", "learner": "constant"}, {"name": "line", "learner": "linear"}]
    job = server.run({"kind": "compare", "dataset_id": harvest, "target": "harvest", "models": models})
    path = f"/v1/jobs/{job['id']}"
    assert "'a/b, c', 'line'" in assert_problem_detail(server.client.get(f"{path}/predictions"), 422)
    response = server.client.post(f"{path}/predict", json={"rows": [NEW_ROW], "model": "a/b, c"}).json()
    assert response["predictions"] == [pytest.approx(TABLE.harvest.mean())]


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        ({}, "rows"),
        ({"rows": [NEW_ROW], "dataset_id": "x"}, "either"),
        ({"dataset_id": "x"}, "dataset_id"),
        ({"rows": NEW_ROW}, "array of objects"),
        ({"rows": [[21]]}, "array of objects"),
        ({"rows": [{"rainfall": 1}]}, "temperature"),
        ({"rows": [{"temperature": "warm"}]}, "warm"),
        ({"rows": [NEW_ROW], "keep": ["soyl"]}, "keep"),
        ({"rows": [NEW_ROW | {"a": {}}], "keep": ["a"]}, "keep"),
        ({"rows": [NEW_ROW], "model": "other"}, "model"),
        ({"rows": [NEW_ROW], "format": "xml"}, "parquet"),
        ({"row": NEW_ROW}, "Did you mean 'rows'?"),
    ],
)
def test_invalid_predict_request_is_rejected_naming_the_cause(server, linear_job, body, expected_detail):
    assert expected_detail in assert_problem_detail(
        server.client.post(f"/v1/jobs/{linear_job['id']}/predict", json=body), 422
    )


def test_predict_returns_404_for_deleted_job(server, harvest):
    path = f"/v1/jobs/{server.run(build_quick_job_spec(harvest, kind='fit'))['id']}"
    assert "fit job has no" in assert_problem_detail(server.client.get(f"{path}/predictions"), 404)
    assert server.client.post(f"{path}/predict", json={"rows": [NEW_ROW]}).status_code == 200
    server.client.delete(path)
    assert_problem_detail(server.client.post(f"{path}/predict", json={"rows": [NEW_ROW]}), 404)


def test_predict_uses_training_parsing_options(server):
    lines = [f"{day + 12}/03/2024;{day},5;{'NA' if day % 2 else 'ZA'};{day**2}" for day in range(1, 15)]
    dataset = server.upload("\n".join(["day;size;country;y", *lines]), missing="-999", usual_missing=False)
    job = server.run(
        {"kind": "fit", "dataset_id": dataset["id"], "target": "y", "model": {"learner": "ridge"}}
    )
    rows = [
        {"day": "03/04/2024", "size": "1,250", "country": "NA"},
        {"day": "2024-04-03", "size": 1.25, "country": "NA"},
        {"day": "2024-04-03", "size": 1.25, "country": None},
        {"day": "2024-04-03", "size": -999, "country": "ZA"},
        {"day": "2024-04-03", "size": None, "country": "ZA"},
    ]
    path = f"/v1/jobs/{job['id']}/predict"
    predictions = [server.client.post(path, json={"rows": [row]}).json()["predictions"][0] for row in rows]
    assert predictions[0] == predictions[1] != predictions[2]
    assert predictions[3] == predictions[4]
