"""Reports of jobs that forecast from history."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.reports.charts.date_ticks import choose_date_ticks
from tests.support.gallery import (
    HTML_INJECTION,
    MONTHLY_SALES,
    QUOTE_INJECTION,
    build_job_spec,
    generate_sales_rows,
)
from tests.support.reports import build_rows, extract_numbers, extract_texts, get_lead_text, get_visible_text

THETA = {"learner": "theta"}
GET_CENTERS_SCRIPT = "nodes => nodes.map(n => n.getBoundingClientRect()).map(r => r.x + r.width / 2)"


def test_lead_states_horizon_gain_and_assumptions(get_gallery_report):
    result, html = get_gallery_report("forecast")
    score = next(iter(result["metrics"].values()))
    baseline = score["strongest_baseline"]["estimate"]
    reduction = 100 * (1 - score["estimate"] / baseline)
    lead = get_lead_text(html)
    assert lead.startswith(
        f"Forecasting 3 series up to 4 months ahead, the model had {reduction:.0f}% less error"
    )
    assert extract_numbers(lead)[3:] == pytest.approx(
        [score["estimate"], 95, *score["interval"], baseline, 12], rel=0.006
    )


def test_report_describes_rolling_origins_and_omits_sections_for_independent_rows(get_gallery_report):
    text = get_visible_text(get_gallery_report("forecast")[1])
    assert "3 rolling origins" in text
    assert not re.findall(
        "training score|inner split|dropped early|each column was used|Residuals|impute", text
    )


def test_each_family_is_shown_with_its_own_score(get_gallery_report):
    scores = {family["name"]: family["score"] for family in get_gallery_report("forecast")[0]["families"]}
    # The series are seasonal and grow, which neither of the two flat forecasts can follow.
    assert max(scores["lag_boosting"], scores["exponential_smoothing"]) < min(
        scores["naive"], scores["croston"]
    )


def test_worst_series_are_listed_as_text(get_gallery_report, page):
    result, html = get_gallery_report("forecast")
    page.set_content(html)
    table = page.locator("figure", has_text="The worst series")
    names = table.locator("tbody th").all_inner_texts()
    assert names == [score["series"] for score in result["worst_series"]]
    assert {HTML_INJECTION, QUOTE_INJECTION} <= set(names)
    assert extract_numbers(" ".join(table.locator("td").all_inner_texts())) == pytest.approx(
        [score[name] for score in result["worst_series"] for name in ("estimate", "baseline_estimate")],
        rel=0.006,
    )
    assert page.locator("img, script").count() == 0


def test_forecast_line_spans_the_months_after_the_history(get_gallery_report, page):
    page.set_content(get_gallery_report("forecast")[1])
    plot = page.locator("figure", has_text="store = north").locator(".plot")
    labels = plot.locator("text[text-anchor=middle]")
    years = np.polyfit(labels.evaluate_all(GET_CENTERS_SCRIPT), list(map(int, labels.all_text_contents())), 1)
    [center] = plot.locator("path.line.c0").evaluate_all(GET_CENTERS_SCRIPT)
    assert np.polyval(years, center) == pytest.approx(2024 + 1.5 / 12, abs=0.02)  # January to April.


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ("naive", "is no better than the best naive rule"),
        ("theta", "its score includes that rule's"),
    ],
)
def test_forecast_of_random_walk_claims_no_clear_gain(run_report, learner, expected):
    rows = build_rows(t=np.arange(120), y=np.random.default_rng(0).normal(size=120).cumsum())
    spec = build_job_spec("cross_validation", "y", None, time="t", horizon=5, model={"learner": learner})
    assert expected in get_lead_text(run_report(spec, rows))


def test_fit_names_known_features_and_quotes_no_score(run_report):
    spec = build_job_spec("fit", "sales", ["promotion"], model={"learner": "lag_boosting"}, **MONTHLY_SALES)
    html = run_report(spec, generate_sales_rows())
    assert "promotion is known in advance" in get_lead_text(html)
    assert "because they need future values" in get_visible_text(html)
    assert not re.findall("RMSE|MASE|Training", get_visible_text(html))


def test_comparison_plots_each_model_by_step(run_report):
    models = [THETA, {"learner": "ridge"}]
    spec = build_job_spec("compare", "sales", ["month"], models=models, metrics=["mase"], **MONTHLY_SALES)
    html = run_report(spec, generate_sales_rows())
    assert "the best model, theta," in get_lead_text(html)
    assert "ridge regression used the predictors alone" in get_visible_text(html)
    legend = extract_texts(html.partition("Error by step</h3>")[2], 'ul class="legend"')[0]
    assert legend == "thetaridgeLast valueSeason before"


def test_score_opens_with_horizon_and_gain_over_naive_rule(run_report):
    rows = [
        row | {"mine": row["sales"] + 1 if row["month"] >= "2023-09" else None}
        for row in generate_sales_rows()
    ]
    spec = build_job_spec("score", "sales", None, predictions=["mine"], metrics=["mase"], **MONTHLY_SALES)
    html = run_report(spec, rows)
    assert re.match(r"Up to 4 steps ahead, the forecast in mine had 9\d% less error", get_lead_text(html))
    assert {"Error by step", "The worst series: mine"} <= set(extract_texts(html, "h3"))


@given(start=st.integers(-3 * 10**9, 4 * 10**9), exponent=st.floats(1, 10))
def test_date_ticks_are_labeled_with_their_own_time(start, exponent):
    ticks = choose_date_ticks(start, start + 10**exponent, 6)
    assert 1 <= len(ticks) <= 7
    for seconds, label in ticks:
        assert start <= seconds <= start + 10**exponent
        time = datetime.fromtimestamp(seconds, UTC)
        assert label in (
            f"{time:%Y}",
            f"{time:%b %Y}",
            f"{time.day} {time:%b}",
            f"{time:%H:%M}",
            f"{time:%X}",
        )
