"""Models that are fitted elsewhere, over plain HTTP, with their predictions as CSV."""

import numpy as np
import pandas as pd
import pytest

TABLE = pd.DataFrame({"x": np.arange(30) % 7, "y": np.arange(30) % 7 + np.arange(30) % 4 / 2})
TABLE["sick"] = np.where(TABLE["y"] > 4, "yes", "no")


@pytest.fixture(scope="module")
def spec(server):
    dataset_id = server.upload(TABLE.to_csv(index=False))["id"]
    return {"kind": "cross_validation", "dataset_id": dataset_id, "features": ["x"], "resampling": {"k": 3}}


def submit_external_model(server, spec, modify=lambda table: table):
    """Submit an external model that predicts the training mean, or the training fraction of "yes"."""
    planned = server.client.post("/v1/splits", json=spec | {"model": {"learner": "external"}}).json()
    fits = [*enumerate(planned["splits"]), (None, {"train": planned["rows"], "test": planned["rows"]})]
    name, y = ("predicted", TABLE["y"]) if spec["target"] == "y" else ("p_yes", TABLE["sick"] == "yes")
    records = [
        {"split": split_index, "row": row, name: y[split["train"]].mean()}
        for split_index, split in fits
        for row in split["test"]
    ]
    predictions_dataset = server.upload(modify(pd.DataFrame(records)).to_csv(index=False, na_rep="NA"))
    model = {"learner": "external", "params": {"predictions_id": predictions_dataset["id"]}}
    return server.client.post("/v1/jobs?wait=600", json=spec | {"model": model})


@pytest.mark.parametrize(("target", "metric"), [("y", "rmse"), ("sick", "brier")])
def test_external_constant_model_matches_baseline(server, spec, target, metric):
    job = submit_external_model(
        server, spec | {"target": target}, lambda table: table.sample(frac=1, random_state=0)
    ).json()
    score = job["result"]["metrics"][metric]
    assert score["estimate"] == pytest.approx(score["baseline"])
    assert server.run(job["spec"])["result"] == job["result"]
    assert server.client.get(f"/v1/jobs/{job['id']}/model").status_code == 404


def test_paginated_planned_splits_equal_job_splits(server, spec):
    spec = spec | {"target": "y", "model": {"learner": "linear"}}
    first = server.client.post("/v1/splits?limit=2", json=spec).json()
    rest = server.client.post("/v1/splits", params={"cursor": first["next_cursor"]}, json=spec).json()
    job = server.run(spec)
    assert (
        first["splits"] + rest["splits"] == server.client.get(f"/v1/jobs/{job['id']}/splits").json()["splits"]
    )
    assert first["spec"] == job["spec"]


@pytest.mark.parametrize(
    ("target", "change", "cause"),
    [
        ("y", lambda t: t[1:], "no prediction for row"),
        ("y", lambda t: t.dropna(), "no prediction for row 0 in the fit on all rows"),
        ("y", lambda t: pd.concat([t, t[:1]]), "several predictions"),
        ("y", lambda t: t.assign(row=t["row"] + 1), "numbered from 0"),
        ("y", lambda t: t.assign(split=(t["split"] + 1) % 3), "does not test there"),
        ("y", lambda t: t.assign(row=t["row"] - 0.5), "numbered from 0"),
        ("y", lambda t: t.drop(columns="split"), "no column 'split'"),
        ("y", lambda t: t.assign(predicted=t["predicted"].where(t.index != 4)), "in their row 4"),
        ("y", lambda t: t.assign(predicted="high"), "'high'"),
        ("sick", lambda t: t.assign(p_yes=1.5), "between 0 and 1"),
        ("sick", lambda t: t.assign(p_no=0.01), "add up to"),
        ("sick", lambda t: t.rename(columns={"p_yes": "p_maybe"}), "'maybe' is not one of"),
        ("sick", lambda t: t.assign(predicted="maybe"), "never has"),
        ("sick", lambda t: t.drop(columns="p_yes"), "'p_yes'"),
        ("sick", lambda t: t.drop(columns="p_yes").assign(predicted="no", score_maybe=2), "score_LABEL"),
    ],
)
def test_invalid_predictions_are_rejected_with_cause(server, spec, target, change, cause):
    response = submit_external_model(server, spec | {"target": target}, change)
    assert response.status_code == 422
    assert response.json()["detail"].startswith("model.params.predictions_id: ")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": {"learner": "external"}}, "POST /v1/splits"),
        ({"model": {"learner": "external", "params": {"predictions_id": "absent"}}}, "predictions_id"),
        ({"model": {"learner": "external", "params": {"alpha": 1}}}, "no such parameter"),
        ({"model": {"learner": "external", "grid": "auto"}}, "tuned where it is fitted"),
        ({"kind": "learning_curve", "model": {"learner": "external"}}, "cross_validation or compare"),
    ],
)
def test_invalid_external_model_is_rejected(server, spec, fields, cause):
    response = server.client.post("/v1/jobs", json=spec | {"target": "y"} | fields)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)
