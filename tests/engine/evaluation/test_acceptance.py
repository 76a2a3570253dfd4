"""The verdict under a finding that undermines the answer, and `accept_findings`."""

import ast
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from engine.evaluation.acceptance import CriticalFindingCode
from tests.support.engine import run_job

ROOT = Path(__file__).resolve().parents[3]
X, NOISE = np.random.default_rng(0).normal(size=(2, 100))
LEAKING = {"x": X, "leak": 2 * (X + NOISE), "forecast": X + 0.9 * NOISE, "y": X + NOISE}
LINEAR, RIDGE = {"learner": "linear"}, {"learner": "ridge"}
SPECS = [
    {"kind": "cross_validation", "model": LINEAR},
    {"kind": "model_selection", "models": [LINEAR, RIDGE]},
    {"kind": "compare", "models": [LINEAR, RIDGE]},
    {"kind": "bootstrap", "model": LINEAR, "resamples": 50},
    {"kind": "score", "predictions": "forecast", "features": ["x", "leak"], "resamples": 50},
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec["kind"])
def test_verdict_is_inconclusive_until_leak_is_accepted(spec):
    rule = {"metric": "rmse", "at_most": 0.5} | ({"model": "linear"} if spec["kind"] == "compare" else {})
    blocked = run_job(LEAKING, **spec, require=[rule], accept_findings=["undeclared_time"]).result
    assert (blocked["verdict"], blocked["requirements"][0]["verdict"]) == ("inconclusive", "pass")

    accepted = run_job(LEAKING, **spec, require=[rule], accept_findings=["target_leak"]).result
    [finding] = [finding for finding in accepted["findings"] if finding["code"] == "target_leak"]
    assert accepted["verdict"] == "pass"
    assert finding["accepted"] and "undermines_answer" not in finding


def test_critical_finding_keeps_failed_verdict_and_adds_none_without_requirements():
    failed = run_job(LEAKING, model=LINEAR, require=[{"metric": "rmse", "at_least": 9}])
    assert failed.result["verdict"] == "fail"
    assert "verdict" not in run_job(LEAKING, model=LINEAR).result


def test_every_finding_that_can_undermine_answer_can_be_accepted():
    keyword_sets = [
        {keyword.arg: keyword.value for keyword in node.keywords}
        for path in (ROOT / "engine").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Finding"
    ]
    raised = {
        keywords["code"].value
        for keywords in keyword_sets
        if "undermines_answer" in keywords and isinstance(keywords["code"], ast.Constant)
    }
    documentation = (ROOT / "docs" / "checks.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^\| `(\w+)` \| ⚠", documentation, re.MULTILINE))
    assert raised | documented <= set(get_args(CriticalFindingCode))
    assert raised <= documented
