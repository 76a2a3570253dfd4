"""`slice_by`, `importance` and `require` across job types."""

import numpy as np
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job

OPTIONS = {
    "model": {"learner": "ridge", "grid": {"alpha": [0.1, 10]}},
    "slice_by": "site",
    "importance": True,
    "require": [{"metric": "r2", "at_least": 0.5}],
    "interval_method": "bayle",
}


def make_table():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    return {"x": x, "site": ["a", "b"] * 30, "y": x + 0.2 * noise}


def test_learning_curve_optional_results_equal_cross_validation():
    curve, cross_validated = (
        run_job(make_table(), kind="learning_curve", sizes=[20, 40], **OPTIONS),
        run_job(make_table(), **OPTIONS),
    )
    assert curve.result["verdict"] == "pass"
    assert curve.result["requirements"] == cross_validated.result["requirements"]
    assert curve.result["importance"] == cross_validated.result["importance"]
    assert curve.result["slices"][0]["metrics"]["r2"] == cross_validated.result["slices"][0]["metrics"]["r2"]


@pytest.mark.parametrize("draw", ["with_replacement", "kfold"])
def test_bootstrap_optional_results_use_out_of_bag_rows(draw):
    result = run_job(make_table(), kind="bootstrap", resamples=120, draw=draw, **OPTIONS).result
    assert result["verdict"] == "pass"
    assert result["requirements"][0]["estimate"] == pytest.approx(
        result["metrics"]["r2"]["out_of_bag"], abs=0.01
    )
    assert [entry["feature"] for entry in result["importance"]] == ["x", "site"]
    assert [(entry["value"], entry["n_rows"]) for entry in result["slices"]] == [("a", 30), ("b", 30)]


@pytest.mark.parametrize(
    "spec",
    [
        {"model": {"learner": "ridge"}},
        {"kind": "learning_curve", "model": {"learner": "ridge"}},
        {"kind": "score", "predictions": ["x"]},
    ],
)
@pytest.mark.parametrize("metrics", [None, ["rmse"]])
def test_requirement_metric_is_added_to_metrics(spec, metrics):
    job = run_job(
        make_table(), metrics=metrics, require=[{"metric": "median_absolute_error", "at_most": 1}], **spec
    )
    assert (job.spec["metrics"][0], job.spec["metrics"][-1]) == ("rmse", "median_absolute_error")
    assert job.result["verdict"] == "pass"


def test_plan_rejects_bootstrap_slices_without_metrics():
    with pytest.raises(InputError, match="metrics: name at least one"):
        plan_job(make_table(), kind="bootstrap", metrics=[], **OPTIONS | {"require": []})
