"""The `exposure` role over HTTP."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

from tests.support.reports import fetch_report, get_visible_text


def generate_policies(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=300), "years": rng.uniform(0.1, 3, 300)}).round(3)
    return frame.assign(claims=rng.poisson(frame.years * np.exp(0.5 * frame.x)))


@pytest.fixture(scope="module")
def job(server):
    dataset = server.upload(generate_policies(0).to_csv(index=False))
    roles = {"dataset_id": dataset["id"], "target": "claims", "exposure": "years"}
    return server.run(roles | {"kind": "cross_validation", "model": {"learner": "glm"}})


def test_predict_scales_with_exposure_and_rejects_zero(server, job):
    url = f"/v1/jobs/{job['id']}/predict"
    rows = [{"x": 0, "years": 1}, {"x": 0, "years": 3}]
    body = server.client.post(url, json={"rows": rows, "interval": 0.9}).json()
    assert body["predictions"][1] == pytest.approx(3 * body["predictions"][0])
    assert body["intervals"][0][1] < body["intervals"][1][1] < 3 * body["intervals"][0][1]
    response = server.client.post(url, json={"rows": [*rows, {"x": 0, "years": 0}]})
    assert response.status_code == 422
    assert "'years' is 0 in row 2" in response.text


def test_score_takes_exposure_from_the_stored_model(server, job):
    frame = generate_policies(1)
    dataset_id = server.upload(frame.to_csv(index=False))["id"]
    predicted = server.client.post(f"/v1/jobs/{job['id']}/predict", json={"dataset_id": dataset_id}).json()
    spec = {"kind": "score", "dataset_id": dataset_id, "target": "claims", "resamples": 50}
    scored = server.run(spec | {"predictions": [{"job_id": job["id"]}]})
    expected = mean_poisson_deviance(frame.claims, predicted["predictions"]) / frame.years.mean()
    assert scored["spec"]["exposure"] == "years"
    assert scored["result"]["models"][0]["metrics"]["poisson_deviance"]["estimate"] == pytest.approx(expected)


def test_report_has_lift_chart_and_log_link_equation(server, job):
    text = get_visible_text(fetch_report(server, job))
    assert "Cumulative fraction of exposure" in text
    assert "exp(z)" in text
