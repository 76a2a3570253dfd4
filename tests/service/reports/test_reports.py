"""Reports of real jobs, read as HTML and in a browser."""

import json
import re

import numpy as np
import pytest
from markupsafe import Markup

from engine.learners.registry import LEARNERS
from service.reports import render_report
from tests.support.gallery import (
    GALLERY,
    HTML_INJECTION,
    LINEAR,
    LOGISTIC,
    QUOTE_INJECTION,
    build_job_spec,
    generate_patient_rows,
)
from tests.support.reports import extract_numbers, extract_texts, fetch_report


def test_gallery_has_every_kind(server):
    schemas = server.client.get("/openapi.json").json()["components"]["schemas"]
    kinds = {schema.get("properties", {}).get("kind", {}).get("const") for schema in schemas.values()}
    assert kinds - {None} == {spec["kind"] for spec, _ in GALLERY.values()}


@pytest.mark.parametrize("name", GALLERY)
def test_report_has_its_charts_and_findings(get_gallery_report, name):
    result, html = get_gallery_report(name)
    assert set(GALLERY[name][1]) <= set(extract_texts(html, "h3"))
    key_names = {"month", "store"} if "series_charts" in result else set()
    assert {entry["feature"] for entry in result["strongest_features"]} - key_names <= set(
        extract_texts(html, 'th scope="row"')
    )
    for finding in result["findings"]:
        assert finding["message"].replace("`", "") in extract_texts(html, "li")
    assert not re.search(r"\b(None|nan|inf)\b", Markup(html.partition("<main>")[2]).striptags())


@pytest.mark.parametrize("name", ["regression", "two_classes", "degrees", "compare", "score"])
def test_report_opens_with_estimate_interval_and_baseline(get_gallery_report, name):
    result, html = get_gallery_report(name)
    scores = [next(iter(model["metrics"].values())) for model in result.get("models", [result])]
    best = min(scores, key=lambda score: score["estimate"])
    lead = extract_texts(html, 'p class="lead"')[0]
    expected = [best["estimate"], 95, *best["interval"], best["baseline"]]
    assert extract_numbers(lead)[-5:] == pytest.approx(expected, rel=0.006)


def test_spec_in_report_reproduces_metrics(server, get_gallery_report):
    result, html = get_gallery_report("families")
    assert (
        server.run(json.loads(extract_texts(html, 'pre id="spec"')[0]))["result"]["metrics"]
        == result["metrics"]
    )


def test_point_positions_match_axis_ticks(get_gallery_report, page):
    page.set_content(get_gallery_report("fit")[1])
    centers_script = (
        "nodes => nodes.map(n => n.getBoundingClientRect()).map(r => [r.x + r.width / 2, r.y + r.height / 2])"
    )
    dots = np.array(page.eval_on_selector_all(".plot circle", centers_script))
    for axis, (column, anchor) in enumerate([("x", "middle"), ("y", "end")]):
        labels = page.locator(f".plot text[text-anchor={anchor}]")
        values = [extract_numbers(text)[0] for text in labels.all_text_contents()]
        scale = np.polyfit(np.array(labels.evaluate_all(centers_script))[:, axis], values, 1)
        expected_values = [row[column] for row in generate_patient_rows()]
        assert np.polyval(scale, dots[:, axis]) == pytest.approx(
            expected_values, abs=np.ptp(expected_values) / 100
        )


def test_user_names_and_labels_are_escaped(get_gallery_report, page):
    page.set_content(get_gallery_report("markup")[1])
    assert page.locator("img, script").count() == 0
    assert page.inner_text("h1") == HTML_INJECTION
    assert page.locator(".matrix tbody th").all_inner_texts() == [
        f"1 {QUOTE_INJECTION}",
        f"2 {HTML_INJECTION}",
    ]
    assert HTML_INJECTION in page.locator(".axis").all_inner_texts()


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_is_described(server, patients, learner):
    target = "sick" if "classification" in LEARNERS[learner].tasks else "y"
    finished_job = server.run(
        build_job_spec("fit", target, ["x", "z"], dataset_id=patients["id"], model={"learner": learner})
    )
    assert learner in extract_texts(fetch_report(server, finished_job), "td")


DEGENERATE_CASES = {
    "undefined metric": (
        {"y": [0, 1.5, 0, 2.5, 4, 3]},
        build_job_spec("cross_validation", "y", ["x"], model=LINEAR, task="regression", metrics=["mape"]),
    ),
    "exact fit": (
        {"y": [0, 2.5, 5, 7.5, 10, 12.5]},
        build_job_spec("bootstrap", "y", ["x"], model=LINEAR, interval="bca", resamples=50),
    ),
    "one positive": (
        {"y": list("aaaaab")},
        build_job_spec("cross_validation", "y", ["x"], model=LOGISTIC, metrics=["roc_auc"]),
    ),
    "huge and close": (
        {"y": [1e15 + k for k in (0, 3, 1, 8, 2, 9)]},
        build_job_spec("model_selection", "y", ["x"], models=[LINEAR], task="regression"),
    ),
    "no coefficients": (
        {"y": [1.5, 2, 4, 3, 7, 9]},
        build_job_spec("bootstrap", "y", ["x"], model={"learner": "tree"}, metrics=[], resamples=5),
    ),
    "labels and probabilities": (
        {"y": list("ababab"), "said": list("abbbaa"), "p": [0.1, 0.8, 0.3, 0.6, 0.5, 0.4]},
        build_job_spec("score", "y", None, predictions=["said", "p"], positive_label="b", resamples=50),
    ),
    "no row has both columns": (
        {"y": list("ababab"), "a": [1, 2, 3, None, None, None], "b": [None, None, None, 4, 6, 5]},
        build_job_spec("fit", "y", ["a", "b"], model={"learner": "rectangle"}),
    ),
    "undefined test": (
        {"y": [0, 1.5, 0, 2.5, 4, 3]},
        build_job_spec("permutation_test", "y", ["x"], model=LINEAR, metrics=["mape"], permutations=9),
    ),
}


@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_report_renders_with_undefined_values(server, case):
    columns, spec = DEGENERATE_CASES[case]
    dataset = server.upload(
        [{"x": x} | {name: values[x] for name, values in columns.items()} for x in range(6)]
    )
    html = fetch_report(server, server.run(spec | {"dataset_id": dataset["id"]}))
    assert extract_texts(html, 'p class="lead"')[0].endswith(".")
    assert not re.search(r"\b(None|nan|inf)\b", html.partition("<main>")[2])


@pytest.mark.parametrize(
    ("status", "error", "expected_text"),
    [
        ("running", None, "still running"),
        ("cancelled", None, "was cancelled"),
        ("failed", {"code": "timeout", "detail": "It took <too> long."}, "failed. It took <too> long."),
    ],
)
def test_report_states_status_of_job_without_result(server, patients, status, error, expected_text):
    finished_job = server.run(GALLERY["fit"][0] | {"dataset_id": patients["id"]})
    html = render_report(finished_job | {"status": status, "error": error, "result": None}, patients)
    assert expected_text in extract_texts(html, 'p class="lead"')[0]


def test_multiclass_coefficients_have_one_column_per_class(get_gallery_report):
    result, html = get_gallery_report("three_classes")
    row = re.search(r'<th scope="row">z</th>(.*?)</tr>', html)[1]
    expected = [entry["z"] for entry in result["model"]["coefficients"].values()]
    assert extract_numbers(" ".join(extract_texts(row, "td"))) == pytest.approx(expected, rel=0.006)
