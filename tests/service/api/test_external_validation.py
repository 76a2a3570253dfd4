"""`score` with other jobs' models, over HTTP."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics


def generate_cohort(seed, row_count=300, drift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"dose": rng.normal(drift, size=row_count).round(3), "ward": rng.choice(["a", "b"], row_count)}
    )
    frame["level"] = (2 * frame.dose + drift * frame.dose**2 + rng.normal(size=row_count)).round(3)
    frame["ill"] = np.where(frame.level > 0.5, "ill", "well")
    return frame.assign(guess=frame.dose)


def upload_frame(server, frame):
    return server.upload(frame.to_csv(index=False))["id"]


def fit(server, dataset_id, target, learner, **fields):
    spec = {
        "kind": "cross_validation",
        "target": target,
        "features": ["dose", "ward"],
        "model": {"learner": learner},
    }
    return server.run(spec | {"dataset_id": dataset_id} | fields)


def build_score_spec(dataset_id, target, *predictions, **fields):
    return {
        "kind": "score",
        "dataset_id": dataset_id,
        "target": target,
        "predictions": predictions,
        "resamples": 50,
    } | fields


def predict(server, job, dataset_id):
    return server.client.post(f"/v1/jobs/{job['id']}/predict", json={"dataset_id": dataset_id}).json()


def get_finding_codes(job):
    return [finding["code"] for finding in job["result"]["findings"]]


@pytest.fixture(scope="module")
def training_setup(server):
    dataset_id = upload_frame(server, generate_cohort(0))
    return dataset_id, fit(server, dataset_id, "level", "linear", name="in use")


def test_referenced_model_score_matches_predict_and_survives_deletion(server, training_setup):
    source, new_cohort = fit(server, training_setup[0], "level", "ridge"), generate_cohort(1, drift=1.5)
    new_cohort.loc[::10, "level"] = np.nan
    dataset_id = upload_frame(server, new_cohort)
    job = server.run(build_score_spec(dataset_id, "level", {"job_id": source["id"]}, "guess"))
    model = job["result"]["models"][0]
    errors = (predict(server, source, dataset_id)["predictions"] - new_cohort.level).dropna()
    assert model["metrics"]["rmse"]["estimate"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    source_score = source["result"]["metrics"]["rmse"]
    assert model["source"]["metrics"]["rmse"] == {
        "estimate": source_score["estimate"],
        "interval": source_score["interval"],
    }
    assert [column["feature"] for column in model["source"]["shifted_columns"]] == ["dose"]
    assert "worse_than_own_estimate" in get_finding_codes(job) and model["source"]["n_rows_seen"] == 0
    assert (job["result"]["pairs"][0]["a"], job["result"]["pairs"][0]["b"]) == ("ridge", "guess")
    assert server.client.delete(f"/v1/jobs/{source['id']}").status_code == 204
    assert server.get_job(job["id"])["result"] == job["result"]
    for part in "report", "predictions?model=ridge":
        assert server.client.get(f"/v1/jobs/{job['id']}/{part}").status_code == 200


@pytest.mark.parametrize("training_row_count", [0, 40])
def test_score_detects_training_rows_in_another_file(server, training_setup, training_row_count):
    rows = pd.concat([generate_cohort(2), generate_cohort(0)[:training_row_count]]).iloc[::-1, ::-1]
    job = server.run(
        build_score_spec(upload_frame(server, rows), "level", {"job_id": training_setup[1]["id"]})
    )
    [model] = job["result"]["models"]
    assert (model["name"], model["source"]["n_rows_seen"]) == ("in use", training_row_count)
    assert get_finding_codes(job) == ["rows_seen_in_training"] * bool(training_row_count)


def test_rows_seen_does_not_exceed_the_training_row_count(server, training_setup):
    rows = pd.concat([generate_cohort(0), generate_cohort(0)[:25], generate_cohort(2)])
    job = server.run(
        build_score_spec(upload_frame(server, rows), "level", {"job_id": training_setup[1]["id"]})
    )
    assert job["result"]["models"][0]["source"]["n_rows_seen"] == 300


def test_score_uses_each_models_threshold_and_first_models_positive_label(server, training_setup):
    source = fit(server, training_setup[0], "ill", "logistic", threshold=0.2, positive_label="well")
    new_cohort = generate_cohort(3).assign(ill=lambda frame: frame.ill.str.upper())
    dataset_id = upload_frame(server, new_cohort)
    entries = {"job_id": source["id"]}, {"job_id": source["id"], "name": "strict", "threshold": 0.8}
    result = server.run(build_score_spec(dataset_id, "ill", *entries))["result"]
    response = predict(server, source, dataset_id)
    probabilities = np.array([row["well"] for row in response["probabilities"]])
    assert result["positive_label"] == "WELL"
    for model, threshold in zip(result["models"], (0.2, 0.8), strict=True):
        expected = metrics.f1_score(new_cohort.ill == "WELL", probabilities >= threshold)
        assert (model["threshold"], model["metrics"]["f1"]["estimate"]) == (
            threshold,
            pytest.approx(expected),
        )
    [flipped] = server.run(build_score_spec(dataset_id, "ill", entries[0], positive_label="ILL"))["result"][
        "models"
    ]
    assert (
        flipped["metrics"]["accuracy"]["estimate"] == result["models"][0]["metrics"]["accuracy"]["estimate"]
    )


def test_invalid_model_reference_is_rejected_naming_the_field(server, training_setup):
    dataset_id, source = training_setup[0], {"job_id": training_setup[1]["id"]}
    scored = server.run(build_score_spec(dataset_id, "level", source))
    assert scored["result"]["models"][0]["source"]["n_rows_seen"] == 300
    classifier = {"job_id": fit(server, dataset_id, "ill", "logistic")["id"]}
    for spec, detail in [
        (build_score_spec(dataset_id, "level", {"job_id": "nope"}), "predictions[0].job_id: "),
        (
            build_score_spec(dataset_id, "level", "guess", {"job_id": scored["id"]}),
            "predictions[1].job_id: a score job fits no model",
        ),
        (
            build_score_spec(dataset_id, "level", source | {"model": "tree"}),
            "predictions[0].model: the job has none named 'tree'",
        ),
        (
            build_score_spec(dataset_id, "level", source | {"name": "a"}, source | {"name": "b"}),
            "are both the model 'linear'",
        ),
        (
            build_score_spec(dataset_id, "level", source, classifier),
            "predictions[1].job_id: that model does classification",
        ),
        (
            build_score_spec(dataset_id, "level", source | {"threshold": 0.3}),
            "predictions[0].threshold applies",
        ),
        (build_score_spec(dataset_id, "ward", classifier), "predictions[0].job_id: the target holds 'a'"),
        (
            build_score_spec(upload_frame(server, generate_cohort(4).drop(columns="dose")), "level", source),
            "there is no column 'dose'",
        ),
    ]:
        response = server.client.post("/v1/jobs", json=spec)
        assert (response.status_code, detail in response.json()["detail"]) == (422, True), response.text
