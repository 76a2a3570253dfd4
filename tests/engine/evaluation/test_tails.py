"""Intervals where a few rows carry most of the error."""

import numpy as np
import pytest
from scipy import stats

from engine.data.predictions import Predictions
from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import infer_metric
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.metrics.registry import METRICS
from tests.support.engine import run_job

LINEAR = {"learner": "linear"}


def compute_mse_interval(errors, method="adaptive"):
    n = len(errors)
    data = TaskData(RegressionTarget(), None, errors, np.arange(n))
    design = SamplingDesign(data, np.arange(n), np.zeros(n, int), np.zeros(1, int), np.inf, n)
    return infer_metric(
        ScoredPredictions(design, Predictions.from_predicted_values(np.zeros(n))),
        METRICS["mse"],
        method,
        0.95,
    ).interval


def test_power_law_tail_is_covered_by_finite_bounds():
    distribution = stats.lomax(2.6)
    samples = distribution.rvs((400, 300), np.random.default_rng(0))
    high = np.array([compute_mse_interval(errors)[1] for errors in samples])
    bayle_high = np.array([compute_mse_interval(errors, "bayle")[1] for errors in samples])
    assert (
        np.mean(high >= distribution.moment(2)) >= 0.9 > 0.6 > np.mean(bayle_high >= distribution.moment(2))
    )
    assert np.mean(np.isinf(high)) < 0.15


def test_normal_errors_get_about_the_exact_width():
    samples = np.random.default_rng(0).normal(size=(200, 500))
    widths = np.diff([compute_mse_interval(errors) for errors in samples])
    [exact] = -np.diff(500 / np.array(stats.chi2.interval(0.95, 500)))
    assert np.median(widths) < 1.05 * exact and widths.mean() < 1.08 * exact


def test_few_equal_errors_are_not_treated_as_heavy_tail():
    errors = np.where(np.arange(300) < 5, 1.0, np.random.default_rng(0).normal(0, 1e-9, 300))
    assert stats.binomtest(5, 300).proportion_ci().high <= compute_mse_interval(errors)[1] < 0.1


def test_infinite_variance_errors_give_unbounded_interval():
    rng = np.random.default_rng(0)
    rules = [
        {"metric": "rmse", "at_most": 1e30},
        {"metric": "rmse", "at_most": 0.1},
        {"metric": "rmse", "at_least": 0.1},
    ]
    table = {"x": rng.normal(size=2000), "y": rng.standard_cauchy(2000).clip(-300, 300)}
    result = run_job(table, model=LINEAR, require=rules).result
    rmse = result["metrics"]["rmse"]
    assert (
        0 < rmse["interval"][0] < rmse["estimate"]
        and rmse["interval"][1] is None
        and "no limit" in rmse["reason"]
    )
    assert [rule["verdict"] for rule in result["requirements"]] == ["inconclusive", "fail", "pass"]
    assert "no limit" in result["requirements"][0]["reason"]
    assert "unreliable_interval" in [finding["code"] for finding in result["findings"]]
    assert None not in result["metrics"]["r2"]["interval"]


@pytest.mark.parametrize(("learner", "is_open"), [("linear", True), ("knn", False)])
def test_skewed_feature_gives_unbounded_interval_only_when_model_extrapolates(learner, is_open):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, (8, 500))
    table = {f"x{j}": column for j, column in enumerate(x)} | {"y": np.log(x[0]) + rng.normal(size=500)}
    metrics = run_job(table, model={"learner": learner}).result["metrics"]
    assert (metrics["rmse"]["interval"][1] is None) == (metrics["r2"]["interval"][0] is None) == is_open


def test_exponential_errors_on_few_rows_get_a_moderate_width():
    samples = np.random.default_rng(0).exponential(size=(400, 70)) - 1
    low, high = np.array([compute_mse_interval(errors) for errors in samples]).T
    assert np.mean((low <= 1) & (high >= 1)) >= 0.95 and np.median(high - low) < 2


def test_normal_errors_over_time_get_a_closed_interval_where_the_final_fit_moves_one_run():
    rng, rows = np.random.default_rng(0), np.arange(720)
    errors, shifts = rng.normal(size=720), rng.normal(0, 0.2, 720)
    shifts[:24] = np.linspace(0.5, 5, 24)

    def compute_upper_end(times):
        data = TaskData(RegressionTarget(), None, errors, rows, times=times)
        design = SamplingDesign(data, rows, rows // 144, np.zeros(5, int), 576, 144)
        scored = ScoredPredictions(
            design,
            Predictions.from_predicted_values(np.zeros(720)),
            Predictions.from_predicted_values(shifts),
        )
        return infer_metric(scored, METRICS["mse"], "adaptive", 0.95).interval[1]

    assert 1 < compute_upper_end(rows // 12) < 2 and compute_upper_end(None) == np.inf
