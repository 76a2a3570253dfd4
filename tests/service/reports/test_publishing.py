"""What a paper needs from a report: the whole equation, the methods, and every figure."""

import math
import re

import numpy as np
import pytest

from tests.support.gallery import LINEAR, LOGISTIC, build_job_spec
from tests.support.reports import (
    build_rows,
    extract_numbers,
    extract_texts,
    fetch_report,
    get_lead_text,
    get_remarks_text,
    get_visible_text,
)


@pytest.fixture(scope="module")
def cohort_id(server):
    rng = np.random.default_rng(3)
    labs = {f"lab{index}": rng.normal(size=200) for index in range(14)}
    age, site = rng.integers(20, 80, 200).astype(float), rng.choice(["north", "south"], 200)
    signal = age / 40 + labs["lab0"] + (site == "north")
    rows = build_rows(
        **labs,
        age=np.where(rng.random(200) < 0.1, None, age),
        site=site,
        bill=np.exp(signal + rng.normal(size=200) / 4),
        ill=np.where(signal + rng.logistic(size=200) > 2, "yes", "no"),
    )
    return server.upload(rows)["id"]


def evaluate_printed_equation(html, row):
    """Return the prediction for `row` from the equation printed in `html`."""
    values, lines = dict(row), extract_texts(html, 'p class="equation"')
    imputation_text = get_visible_text(html).partition("Where a value is missing, use ")[2].partition(". ")[0]
    for name, imputation_value in re.findall(r"(\w+) = (\S+)", imputation_text):
        values[name] = extract_numbers(imputation_value)[0] if values[name] is None else values[name]
    for name, low, high in re.findall(
        r"(\w+) between (\S+) and (\S+)", get_visible_text(html).partition("Keep ")[2]
    ):
        if name in values:
            values[name] = np.clip(values[name], extract_numbers(low)[0], extract_numbers(high)[0])
    for line in lines:
        formula = (
            line.rpartition(" = ")[2].replace("\N{MINUS SIGN}", "-").replace("\N{MULTIPLICATION SIGN}", "*")
        )
        formula = re.sub(r"\[(\w+)=(\w+)\]", r"(\1 == '\2')", formula)
        values["z"] = eval(formula, {"exp": math.exp}, values)
    return values["z"]


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("bill", LINEAR),
        ("bill", {"learner": "ridge", "params": {"target_transform": "log"}}),
        ("bill", {"learner": "linear", "params": {"clip_margin": 0.1}}),
        ("ill", LOGISTIC),
    ],
)
def test_printed_equation_reproduces_model_predictions(server, cohort_id, target, model):
    finished_job = server.run(
        build_job_spec("fit", target, ["age", "lab0", "site"], model=model, dataset_id=cohort_id)
    )
    rows = [{"age": 99, "lab0": -4.5, "site": "south"}, {"age": None, "lab0": 1.2, "site": "north"}]
    response = server.client.post(f"/v1/jobs/{finished_job['id']}/predict", json={"rows": rows}).json()
    expected = (
        [probabilities["yes"] for probabilities in response["probabilities"]]
        if target == "ill"
        else response["predictions"]
    )
    html = fetch_report(server, finished_job)
    assert [evaluate_printed_equation(html, row) for row in rows] == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def clinical_report(server, cohort_id):
    threshold = {"costs": {"false_positive": 1, "false_negative": 5}}
    spec = build_job_spec(
        "cross_validation",
        "ill",
        None,
        exclude=["bill"],
        model=LOGISTIC,
        threshold=threshold,
        slice_by="site",
    )
    finished_job = server.run(spec | {"dataset_id": cohort_id})
    return finished_job["result"], fetch_report(server, finished_job)


def test_methods_paragraph_lists_features_preprocessing_and_costs(clinical_report):
    (method,) = extract_texts(clinical_report[1], 'p class="method"')
    assert (
        f"The 16 predictors were {', '.join(f'lab{index}' for index in range(14))}, age and site." in method
    )
    for expected_text in (
        "site as a category",
        "Missing values in age were filled with the training median",
        "A false positive cost 1 and a false negative 5",
    ):
        assert expected_text in method


def test_calibration_slope_and_intercept_are_stated(clinical_report):
    result, html = clinical_report
    slope, _, intercept, _ = extract_numbers(re.search(r"The calibration slope is.*?\(0 is ideal\)", html)[0])
    curve = result["curves"]["calibration"]
    assert [slope, intercept] == pytest.approx([curve["slope"], curve["intercept"]], rel=0.006)


def test_answer_states_misclassification_cost(clinical_report):
    result, html = clinical_report
    cost = result["metrics"]["cost"]
    expected = [cost["estimate"], 95, *cost["interval"], cost["baseline"]]
    assert extract_numbers(get_remarks_text(html).partition("mistakes cost")[2]) == pytest.approx(
        expected, rel=0.006
    )


def test_score_report_shows_source_estimate_and_shifted_columns(server):
    def upload_cohort(seed, mean_age):
        rng = np.random.default_rng(seed)
        age, dose = rng.normal(mean_age, 8, 150), rng.normal(size=150)
        return server.upload(build_rows(age=age, dose=dose, y=age**2 / 50 + dose + rng.normal(size=150)))[
            "id"
        ]

    source_job = server.run(
        build_job_spec("cross_validation", "y", None, model=LINEAR, dataset_id=upload_cohort(0, 40))
    )
    models = [{"name": "old", "job_id": source_job["id"]}]
    score_job = server.run(
        build_job_spec("score", "y", None, predictions=models, resamples=100, dataset_id=upload_cohort(1, 60))
    )
    html, source_score = fetch_report(server, score_job), source_job["result"]["metrics"]["rmse"]
    assert get_lead_text(html).startswith("The model old has degraded")
    assert extract_numbers(get_lead_text(html))[1:4] == pytest.approx(
        [source_score["estimate"], *source_score["interval"]], rel=0.006
    )
    assert get_remarks_text(html).endswith("differ from its training rows in age.")
    assert {"Here, and by its own estimate: old", "Columns that shifted: old"} <= set(
        extract_texts(html, "h3")
    )
    assert f"fitted by job {source_job['id']}" in get_visible_text(html)


def test_every_metric_is_shown_for_each_slice(clinical_report):
    result, html = clinical_report
    table = html.partition("<h3>Every metric by site")[2].partition("</figure>")[0]
    for data_slice in result["slices"]:
        cells = "".join(re.findall(rf'<th scope="row">{data_slice["value"]}</th>(.*?)</tr>', table))
        expected = [data_slice["n_rows"], *(score["estimate"] for score in data_slice["metrics"].values())]
        assert [extract_numbers(cell)[0] for cell in extract_texts(cells, "td")] == pytest.approx(
            expected, rel=0.006
        )
