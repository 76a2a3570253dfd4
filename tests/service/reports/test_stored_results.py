"""Reports of stored results: degradation of a stored model, and values that need upgrading on reading."""

from copy import deepcopy

import numpy as np
import pytest

from service.reports import build_summary, render_report
from tests.support.gallery import GALLERY, LINEAR, build_job_spec
from tests.support.reports import build_rows, extract_texts, get_lead_text, get_visible_text


@pytest.fixture(scope="module")
def scored_documents(server):
    """The documents of a `score` job, and of its dataset, whose rows are shifted from the model's training rows."""
    rng = np.random.default_rng(0)
    training_dataset, new_dataset = (
        server.upload(build_rows(x=x, y=2 * x + rng.normal(size=len(x))))
        for x in rng.normal([[0], [0.7]], [[1], [0.3]], size=(2, 150))
    )
    source_job = server.run(
        build_job_spec("cross_validation", "y", ["x"], model=LINEAR, dataset_id=training_dataset["id"])
    )
    predictions = [{"name": "old", "job_id": source_job["id"]}]
    spec = build_job_spec(
        "score", "y", None, predictions=predictions, resamples=50, dataset_id=new_dataset["id"]
    )
    return server.run(spec), new_dataset


@pytest.fixture
def documents(scored_documents):
    return deepcopy(scored_documents)


@pytest.mark.parametrize(
    ("metric", "source_interval", "expected_opening"),
    [
        ("rmse", [0.1, 0.3], "The model old has degraded"),
        ("rmse", [0.1, 0.45], "The model old may have degraded"),
        ("rmse", [0.1, 0.55], "The model old still holds"),
        ("rmse", [0.7, None], "The model old still holds"),
        ("r2", [0.7, 0.9], "The model old has degraded"),
        ("r2", [0.55, 0.9], "The model old may have degraded"),
        ("r2", [0.1, 0.3], "The model old still holds"),
        ("rmse", None, "Whether the model old has degraded is unknown"),
    ],
)
def test_answer_opens_with_degradation_status(documents, metric, source_interval, expected_opening):
    [model] = documents[0]["result"]["models"]
    model["metrics"][metric] |= {"estimate": 0.5, "interval": [0.4, 0.6]}
    model["source"]["metrics"] = {
        metric: {"estimate": (source_interval or [0.5])[0], "interval": source_interval}
    }
    assert get_lead_text(render_report(*documents)).startswith(expected_opening)
    assert build_summary(*documents)["answer"].startswith(expected_opening)


def test_answer_does_not_claim_model_holds_on_training_rows(documents):
    documents[0]["result"]["models"][0]["source"]["n_rows_seen"] = 40
    assert get_lead_text(render_report(*documents)).startswith(
        "These rows cannot show whether the model old still holds"
    )


def test_degradation_status_is_on_first_screen_of_phone(documents, page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.set_content(render_report(*documents))
    box = page.locator(".lead").bounding_box()
    assert page.inner_text(".lead").startswith("The model old still holds")
    assert box["y"] + box["height"] < 640


def test_score_report_does_not_advise_running_score_job(documents):
    assert "shifted_columns" in [finding["code"] for finding in documents[0]["result"]["findings"]]
    assert "score job" not in get_visible_text(render_report(*documents))


def test_baseline_r2_of_mean_is_exactly_zero(documents):
    score = documents[0]["result"]["models"][0]["metrics"]["r2"]
    assert score["baseline"] == 0
    html = render_report(*documents)
    score["baseline"] = score["strongest_baseline"][
        "estimate"
    ] = -2.220446049250313e-16  # As releases stored it.
    assert render_report(*documents) == html


def test_inconclusive_requirement_is_reported_as_not_proven(documents):
    requirement = {"metric": "rmse", "model": "old", "at_most": 1, "estimate": 1, "interval": [0.9, 1.1]}
    documents[0]["result"] |= {
        "requirements": [requirement | {"verdict": "inconclusive"}],
        "verdict": "inconclusive",
    }
    [sentence] = extract_texts(render_report(*documents), 'p class="rule mark inconclusive"')
    assert sentence.startswith("Not proven: RMSE: at most 1.")


def test_result_without_strongest_baseline_or_critical_flag_is_upgraded(documents):
    result = documents[0]["result"]
    result["findings"] = [{"code": "target_leak", "message": "A leak."}]
    for score in result["models"][0]["metrics"].values():
        del score["strongest_baseline"]
    documents[0]["spec"]["metrics"] = ["mae"]
    summary = build_summary(*documents)
    assert summary["warnings"] == ["A leak."]
    assert "for always guessing the mean" in summary["answer"]


@pytest.mark.parametrize("name", ["fit", "bootstrap"])
def test_non_finite_floats_stored_as_null_are_shown_as_undefined(server, patients, name):
    document = server.run(GALLERY[name][0] | {"dataset_id": patients["id"]})
    result = document["result"]
    result["model"]["coefficients"]["x"] = result["fitted_curve"]["x"][0] = None
    if name == "bootstrap":
        result["coefficients"]["x"] |= {"estimate": None, "interval": [None, None]}
    html = render_report(document, patients)
    assert "\N{EN DASH}" in get_visible_text(html)
    assert "nan" not in html.partition("<main>")[2].split()
