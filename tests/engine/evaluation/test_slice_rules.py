"""Differences between slices, rules about slices, and the decision curve."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from engine.errors import InputError
from tests.support.engine import plan_job, run_job


def make_decisions(recalls, n=400, seed=0):
    """Return columns in which half of each slice is positive, with those `recalls` and no false positives."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(len(recalls)), n)
    y = np.arange(len(site)) % 2
    predicted = y * (rng.random(len(y)) < np.array(recalls)[site])
    return {"site": [f"s{site_index}" for site_index in site], "y": y, "p": predicted}


def run_score_job(columns, **fields):
    return run_job(columns, kind="score", predictions=["p"], metrics=["recall"], resamples=2, **fields).result


def test_in_each_reports_failing_slice_when_overall_passes():
    rule = {"metric": "recall", "at_least": 0.7}
    result = run_score_job(
        make_decisions([0.9] * 5 + [0.5] + [0.9] * 4), require=[rule, rule | {"in_each": "SITE"}]
    )
    overall, per_slice = result["requirements"]
    assert (overall["verdict"], per_slice["verdict"], per_slice["in_each"]) == ("pass", "fail", "site")
    assert [
        (item["value"], item["verdict"]) for item in per_slice["slices"] if item["verdict"] != "pass"
    ] == [("s5", "fail")]
    assert (
        per_slice["estimate"]
        == per_slice["slices"][0]["estimate"]
        == result["models"][0]["slices"][5]["metrics"]["recall"]["estimate"]
    )


def test_in_each_intervals_use_bonferroni_correction():
    columns, rule = make_decisions([0.8] * 4), {"metric": "accuracy", "at_least": 0, "in_each": "site"}
    [requirement_result] = run_score_job(columns, require=[rule], interval_method="bayle")["requirements"]
    for item in requirement_result["slices"]:
        error = np.sqrt(item["estimate"] * (1 - item["estimate"]) / 400)
        assert item["interval"] == pytest.approx(stats.norm.interval(1 - 0.05 / 4, item["estimate"], error))


def test_slice_difference_matches_two_proportion_interval():
    columns = make_decisions([0.9, 0.6])
    rule = {"metric": "selection_rate", "gap_across": "site", "at_most": 0.02}
    result = run_score_job(columns, require=[rule], interval_method="bayle")
    rates = columns["p"].reshape(2, -1).mean(axis=1)
    expected = stats.norm.interval(0.95, rates[0] - rates[1], np.sqrt(np.sum(rates * (1 - rates) / 400)))
    [requirement_result], [model] = result["requirements"], result["models"]
    assert (requirement_result["interval"], requirement_result["verdict"]) == (
        pytest.approx(expected),
        "fail",
    )
    gap = model["slice_gaps"][1]
    assert (gap["highest"], gap["lowest"], gap["interval"]) == ("s0", "s1", requirement_result["interval"])
    difference = model["slices"][1]["metrics"]["selection_rate"]["difference"]
    assert (difference["minus"], difference["interval"]) == (
        "s0",
        pytest.approx([-expected[1], -expected[0]]),
    )


def test_equal_slices_have_low_false_failure_rate():
    rules = [
        {"metric": "recall", "at_least": 0.8, "in_each": "site"},
        {"metric": "recall", "gap_across": "site", "at_most": 0},
    ]
    verdicts = [
        run_score_job(make_decisions([0.8] * 20, 100, seed), require=rules)["verdict"] for seed in range(20)
    ]
    assert verdicts.count("fail") <= 2


def test_slice_with_undefined_metric_makes_requirements_inconclusive():
    columns = make_decisions([0.9, 0.9, 0.9])
    columns["y"][:400] = 0
    rules = [
        {"metric": "recall", "at_least": 0.5, "in_each": "site"},
        {"metric": "recall", "gap_across": "site", "at_most": 0.5},
    ]
    assert [
        (item["verdict"], "reason" in item) for item in run_score_job(columns, require=rules)["requirements"]
    ] == [("inconclusive", True)] * 2


def test_in_each_compares_fitted_model_with_baseline():
    rng = np.random.default_rng(0)
    x, is_odd = rng.normal(size=600), np.arange(600) % 6 == 0
    columns = {"x": x, "odd": is_odd.tolist(), "y": np.where(is_odd, -x, x) + rng.normal(size=600) / 3}
    rule = {"metric": "rmse", "over": "baseline", "at_most": 0, "in_each": "odd"}
    [requirement_result] = run_job(
        columns, model={"learner": "linear"}, features=["x"], require=[rule]
    ).result["requirements"]
    assert [(item["value"], item["verdict"]) for item in requirement_result["slices"]] == [
        (True, "fail"),
        (False, "pass"),
    ]


def test_invalid_slice_requirements_are_rejected():
    spec, rule = {"kind": "score", "predictions": ["p"]}, {"metric": "recall", "at_most": 1}
    with pytest.raises(InputError, match=r"require\[0\].gap_across: there is no column 'sex'"):
        plan_job(make_decisions([1]), require=[rule | {"gap_across": "sex"}], **spec)
    with pytest.raises(ValidationError, match="neither in_each nor over"):
        plan_job(make_decisions([1]), require=[rule | {"gap_across": "site", "over": "baseline"}], **spec)


def test_net_benefit_follows_its_definition():
    rng = np.random.default_rng(0)
    p, weights = rng.random(300).round(2), rng.uniform(1, 3, 300)
    y = rng.random(300) < p
    curve = run_score_job({"p": p, "y": y * 1, "w": weights}, weight="w")["models"][0]["curves"]["decision"]
    for t, model, treat_all in zip(*curve.values(), strict=True):
        gains = np.where(y, 1, -t / (1 - t))
        assert (model, treat_all) == pytest.approx(
            [np.average(gains * acts, weights=weights) for acts in (p >= t, 1)]
        )
