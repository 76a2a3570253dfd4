"""A report's answer states only what was measured."""

import re

import numpy as np
import pytest

from service.reports import render_report
from tests.support.gallery import GALLERY, LINEAR, LOGISTIC, QUADRATIC, build_job_spec
from tests.support.reports import (
    build_rows,
    extract_numbers,
    extract_texts,
    get_lead_text,
    get_remarks_text,
    get_visible_text,
)


def generate_noise(n_rows=120, n_columns=20, seed=0):
    rng = np.random.default_rng(seed)
    return {f"x{index}": rng.normal(size=n_rows) for index in range(n_columns)}, rng.normal(size=n_rows)


def test_comparison_answer_claims_only_significant_differences(run_report):
    html = run_report(
        build_job_spec(
            "compare", "guess", ["y"], models=[LINEAR, {"learner": "ridge"}, {"learner": "constant"}]
        )
    )
    assert re.search(
        r"better than constant\. These rows cannot tell it apart from (ridge|linear)\.", get_lead_text(html)
    )


def test_learning_curve_reports_a_gain_under_heavy_tailed_errors(run_report):
    rng = np.random.default_rng(0)
    x = np.repeat(np.arange(60), 6)
    y = np.exp(rng.normal(size=60))[x] + 1e-4 * rng.permutation(len(x) / np.arange(1, len(x) + 1)) ** 1.3
    spec = build_job_spec("learning_curve", "y", None, model={"learner": "tree"}, sizes=[100, 1])
    text = get_lead_text(run_report(spec, build_rows(x=x, y=y)))
    assert text.startswith("More rows would probably") and "no upper end" in text


@pytest.mark.parametrize(
    ("spec", "expected_text"),
    [
        (
            build_job_spec("compare", "y", models=[LINEAR, QUADRATIC], metrics=["max_error"]),
            "There is no test",
        ),
        (
            build_job_spec(
                "score", "sick", None, predictions=["new", "said"], metrics=["roc_auc", "accuracy"]
            ),
            "not compared with said, whose ROC AUC is undefined",
        ),
    ],
)
def test_comparison_answer_reports_missing_paired_test(run_report, spec, expected_text):
    html = run_report(spec)
    assert expected_text in get_lead_text(html)
    assert "cannot tell it apart" not in html
    assert "unclear" not in extract_texts(html, "td")


def test_selection_answer_uses_user_model_name(run_report):
    html = run_report(
        build_job_spec(
            "model_selection", "y", models=[LINEAR | {"name": "flat"}, QUADRATIC | {"name": "bent"}]
        )
    )
    assert "is bent (polynomial regression, degree 2)" in get_lead_text(html)


@pytest.mark.parametrize(
    ("permutations", "opening"),
    [(19, "The model predicts y better than chance."), (10, "With only 10 shuffles the test cannot tell")],
)
def test_named_job_shows_question_and_permutation_conclusion(run_report, permutations, opening):
    html = run_report(
        build_job_spec("permutation_test", "y", model=LINEAR, permutations=permutations, name="Mine")
    )
    assert extract_texts(html, "h1") == ["Mine"]
    assert extract_texts(html, 'p class="question"') == ["Does the model predict y better than chance?"]
    assert get_lead_text(html).startswith(opening)


def test_multiclass_bootstrap_answer_starts_with_most_probable_class(get_gallery_report):
    result, html = get_gallery_report("bootstrap_classes")
    (probabilities,) = result["predictions"]
    most_probable_class = max(probabilities, key=lambda label: probabilities[label]["estimate"])
    assert most_probable_class != next(iter(probabilities))
    assert f"the probability of {most_probable_class} at x = 0" in get_lead_text(html)


def test_learning_curve_answer_states_whether_more_rows_help(run_report, get_gallery_report):
    assert get_lead_text(get_gallery_report("learning_curve")[1]).startswith("These rows show no clear gain")
    assert get_lead_text(run_report(GALLERY["learning_curve"][0] | {"sizes": [10, 140]})).startswith(
        "More rows would probably"
    )


@pytest.mark.parametrize(
    ("spec", "expected_text"),
    [
        (build_job_spec("learning_curve", "y", None, model=LINEAR), "no sign that more would help"),
        (build_job_spec("cross_validation", "y", None, model=LINEAR), "which is no better than"),
        (
            build_job_spec("compare", "y", None, models=[LINEAR, {"learner": "ridge"}]),
            "which is no better than",
        ),
        (
            build_job_spec("bootstrap", "y", None, model=LINEAR, resamples=200),
            "none of the 20 coefficients is clear of zero",
        ),
    ],
)
def test_answer_reports_no_signal_on_random_data(run_report, spec, expected_text):
    columns, y = generate_noise()
    assert expected_text in get_lead_text(run_report(spec, build_rows(**columns, y=y)))


def test_truncated_tables_keep_the_significant_coefficient(run_report):
    columns, y = generate_noise(300, 60)
    rows = build_rows(**columns, y=y + columns["x57"])
    html = run_report(build_job_spec("bootstrap", "y", None, model=LINEAR, resamples=200), rows)
    assert re.search(r"1 of the 60 coefficients is clear of zero.*: x57\.", get_lead_text(html))
    assert "x57" in extract_texts(html, "h3")
    for page in html, run_report(build_job_spec("fit", "y", None, model=LINEAR), rows):
        assert "x57" in extract_texts(
            page.partition("<h3>Coefficients")[2].partition("</figure>")[0], 'th scope="row"'
        )


def test_truncated_chart_keeps_the_worst_slice(run_report):
    rng = np.random.default_rng(1)
    store = np.repeat([f"Store {index:02}" for index in range(40)], 20)
    sales = rng.normal(100, 20, 800)
    predictions = sales + rng.normal(size=800) + 40 * (store == "Store 35")
    spec = build_job_spec("score", "sales", None, predictions=["guess"], slice_by="store", resamples=200)
    html = run_report(spec, build_rows(store=store, sales=sales, guess=predictions))
    assert "worst where store is Store 35" in get_remarks_text(html)
    assert "Store 35 (20 rows)" in extract_texts(html, 'span class="label"')


def test_truncated_charts_keep_the_best_model(run_report):
    columns, y = generate_noise(n_columns=10)
    predictions = {name: y + (10 - index) * values for index, (name, values) in enumerate(columns.items())}
    html = run_report(
        build_job_spec("score", "y", None, predictions=list(predictions), resamples=50),
        build_rows(**predictions, y=y),
    )
    assert "Residuals: x9" in extract_texts(html, "h3")
    for tag in 'th scope="row"', 'span class="label"':
        assert sum(text.endswith("\N{MINUS SIGN} x9") for text in extract_texts(html, tag)) == 9


def test_leak_warning_precedes_inconclusive_verdict(run_report):
    columns, y = generate_noise(n_columns=1)
    spec = build_job_spec(
        "cross_validation", "y", None, model=LINEAR, require=[{"metric": "rmse", "at_most": 1.25e6}]
    )
    html = run_report(spec, build_rows(**{"le`ak": 2 * y}, **columns, y=y))
    answer = html.partition('<section class="card answer')[2].partition("</section>")[0]
    assert answer.index("le`ak") < answer.index('class="verdict inconclusive"')
    assert 'class="verdict pass"' not in html
    assert extract_texts(answer, "code") == ["exclude"]
    assert "RMSE: at most 1,250,000" in get_visible_text(html)


def test_failed_requirement_is_listed_and_highlighted(get_gallery_report):
    assert extract_texts(get_gallery_report("two_classes")[1], 'p class="verdict pass"')
    html = get_gallery_report("score")[1]
    assert extract_texts(html, 'p class="verdict fail"')
    assert extract_texts(html, 'p class="rule mark fail"')[0].startswith(
        "Failed: ROC AUC of old minus that of new: at least 0."
    )
    assert extract_texts(html, 'td class="mark fail"') == ["fail"]


def test_slice_requirement_names_the_failing_slice(get_gallery_report):
    result, html = get_gallery_report("slice_gates")
    slice_requirement, gap_requirement = result["requirements"]
    sentences = extract_texts(html, 'p class="rule mark fail"')
    assert (
        f"Where site is {slice_requirement['slices'][0]['value']}, it is {slice_requirement['estimate']:.3f}"
        in sentences[0]
    )
    assert f"its gap across size: at most 0.1. It is {gap_requirement['estimate']:.3f}" in sentences[1]


def test_blend_answer_lists_members_best_single_model_and_gain(get_gallery_report):
    result, html = get_gallery_report("blend")
    weights = {family["name"]: family["weight"] for family in result["families"]}
    assert f"flat ({weights['flat']:.0%})" in get_lead_text(html)
    assert "flat" in extract_texts(html.partition("<h3>The blend")[2], 'th scope="row"')
    single, gain = result["best_single"], result["blend_gain"]
    expected = [single["estimate"], 95, *single["interval"], gain["estimate"], 95, *gain["interval"]]
    assert extract_numbers(get_remarks_text(html)) == pytest.approx(expected, rel=0.006)


def test_score_states_its_interval_method_and_its_tuned_threshold(server, patients):
    spec = build_job_spec(
        "score", "sick", None, predictions=["new"], interval_method="bayle", threshold={"metric": "f1"}
    )
    finished_job = server.run(spec | {"dataset_id": patients["id"]})
    html = render_report(finished_job, patients)
    assert "Bayle" in get_visible_text(html)
    assert "bootstrap draws" not in get_visible_text(html)
    threshold = extract_numbers(get_remarks_text(html).partition("tuned threshold")[2])[0]
    assert threshold == pytest.approx(finished_job["result"]["models"][0]["threshold"], rel=0.006)


def test_prose_has_no_identifiers_and_no_exponents(run_report):
    columns, y = generate_noise(n_columns=1)
    rules = [{"metric": "rmse", "over": "last_value", "at_most": -2.5e6}]
    spec = build_job_spec("cross_validation", "y", ["x0"], model=LINEAR, time="day", require=rules)
    text = get_visible_text(run_report(spec, build_rows(**columns, y=3e6 * y, day=np.arange(len(y)))))
    assert "minus that of the last value: at most \N{MINUS SIGN}2,500,000" in text
    assert "typical size of an error" in text
    assert not re.search(r"last_value|\de[+-]\d\d\b", text.partition(" Job ")[0])


def test_answer_compares_model_with_strongest_baseline(run_report):
    columns, y = generate_noise(200, 1)
    days = np.datetime64("2024-01-01") + np.arange(200)
    rows = build_rows(**columns, y=y + 20 * (np.arange(200) % 7 == 0), day=days.astype(str))
    text = get_lead_text(
        run_report(build_job_spec("cross_validation", "y", ["x0"], model=LINEAR, time="day"), rows)
    )
    assert re.search(r"no better than 1\.\d+ for predicting the value a week before", text)


def test_notes_about_unused_columns_come_last(run_report):
    columns, y = generate_noise(n_columns=2)
    rows = build_rows(
        **columns,
        y=np.sign(y + columns["x0"]),
        customer_id=np.array([f"c{index}" for index in range(len(y))]),
    )
    html = run_report(build_job_spec("cross_validation", "y", None, model=LOGISTIC), rows)
    assert html.index("customer_id") > html.index("<h2>Check for leaks")


def test_unbounded_interval_is_described_and_drawn_open(server, patients):
    finished_job = server.run(GALLERY["compare"][0] | {"dataset_id": patients["id"]})
    for model in finished_job["result"]["models"]:
        model["metrics"]["rmse"]["interval"][1] = None
    html = render_report(finished_job, patients)
    assert re.search(r"interval [\d.]+ or more, with no upper end", get_lead_text(html))
    assert html.count('class="span open"') == 3
