"""`mase` and `rmsse`, and a backtest's scores by step and by series, against pandas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.validity.forecasts import ForecastScenario, replicate_backtest
from engine.data.backtest import NaiveScales
from engine.data.predictions import Predictions
from engine.data.targets import RegressionTarget
from engine.data.task_data import GroundTruth
from engine.errors import InputError
from engine.metrics.registry import METRICS
from tests.support.engine import run_job
from tests.support.panels import compute_scaled_errors, make_panel

ROLES = {"time": "month", "series": "shop"}
NAIVE = {"learner": "naive"}


def list_tested_rows(frame, job, model=None):
    """Return each split's (training rows, test rows with `predicted`)."""
    predictions = job.predictions(model)
    return [
        (frame.iloc[train], frame.iloc[tested.row].assign(predicted=tested.predicted.to_numpy()))
        for (train, _), (_, tested) in zip(job.splits, predictions.groupby("split"), strict=True)
    ]


def make_ragged_panel():
    """Return shuffled series with missing months, one that never changes, and one that starts late."""
    frame = make_panel(6, 60)
    frame.loc[frame.shop == "s0", "y"] = 5.0
    frame.loc[frame.shop == "s2", "y"] *= 1e9
    frame = frame[(frame.shop != "s1") | (frame.month >= "2019-02")]
    return frame.sample(frac=0.93, random_state=0).reset_index(drop=True)


@pytest.mark.parametrize(
    "spec",
    [
        {"model": NAIVE, "horizon": 6},
        {"model": NAIVE, "horizon": 4, "resampling": {"gap": 2, "window": 30}},
        {"model": {"learner": "ridge", "grid": {"alpha": [0.1, 10]}}, "resampling": {"k": 3, "horizon": 6}},
    ],
)
def test_scaled_metrics_match_definitions_on_each_training_set(spec):
    frame = make_ragged_panel()
    job = run_job(frame, metrics=["mase", "rmsse"], **ROLES, **spec)
    expected = [compute_scaled_errors(train, test, 12) for train, test in list_tested_rows(frame, job)]
    for name in "mase", "rmsse":
        metric = job.result["metrics"][name]
        assert metric["per_split"] == pytest.approx([errors[name].mean() for errors in expected])
        assert metric["estimate"] == pytest.approx(np.mean(metric["per_split"]))
        assert metric["interval"][0] < metric["estimate"] < metric["interval"][1]
        assert metric["n_series_without_scale"] == 2


def test_seasons_set_the_lag_for_a_tabular_learner():
    frame = make_panel(2, 40)
    job = run_job(frame, model={"learner": "ridge"}, metrics=["mase"], seasons=[3], horizon=4, **ROLES)
    expected = [
        compute_scaled_errors(train, test, 3).mase.mean() for train, test in list_tested_rows(frame, job)
    ]
    assert job.result["metrics"]["mase"]["per_split"] == pytest.approx(expected)


def test_scale_uses_lag_one_when_no_series_spans_a_season():
    frame = make_panel(2, 14)
    job = run_job(frame, model=NAIVE, horizon=3, resampling={"k": 1}, **ROLES)
    [(train, test)] = list_tested_rows(frame, job)
    assert job.result["metrics"]["mase"]["estimate"] == pytest.approx(
        compute_scaled_errors(train, test, 1).mase.mean()
    )


def test_later_rows_do_not_change_an_earlier_split():
    frame = make_panel(3, 48)
    changed = frame.assign(y=frame.y.where(frame.month < "2018-07", frame.y * 50))
    spec = {
        "model": {"learner": "knn", "grid": {"n_neighbors": [1, 3, 9]}},
        "metrics": ["mase"],
        "horizon": 6,
    }
    before, after = (run_job(table, **spec, **ROLES).result["metrics"]["mase"] for table in (frame, changed))
    assert before["per_split"][:-1] == after["per_split"][:-1]
    assert before["per_split"][-1] < after["per_split"][-1]


def test_default_metrics_lead_with_rmsse_only_for_intermittent_demand():
    frame = make_panel(3, 40)
    assert list(run_job(frame, model=NAIVE, **ROLES).result["metrics"])[:3] == ["mase", "rmsse", "rmse"]
    frame["y"] = np.random.default_rng(0).poisson(0.5, len(frame)) * 1.5
    assert list(run_job(frame, model=NAIVE, **ROLES).result["metrics"])[:3] == ["rmsse", "mase", "rmse"]


@pytest.mark.parametrize(
    ("roles", "message"),
    [({}, "mase needs `time`"), ({"time": "month", "group": "shop"}, "Name that column in `series`")],
)
def test_scaled_metric_without_series_history_is_rejected(roles, message):
    with pytest.raises(InputError, match=message):
        run_job(make_panel(6, 20), model={"learner": "ridge"}, metrics=["mase"], **roles)


@pytest.mark.parametrize("name", ["mase", "rmsse"])
def test_influence_matches_numerical_derivative(name):
    rng, metric = np.random.default_rng(0), METRICS[name]
    units = rng.integers(5, size=40)
    scale = np.array([1, 2, np.nan, 4, 0.5])[units]
    truth = GroundTruth(
        RegressionTarget(),
        rng.normal(size=40),
        rng.uniform(0.5, 2, 40),
        scales=NaiveScales(units, scale, 2 * scale),
    )
    predictions = Predictions.from_predicted_values(rng.normal(size=40))

    def score(weights):
        return metric.score(replace(truth, weights=weights), predictions)

    expected = [
        (score(truth.weights * (1 + 1e-6 * unit)) - score(truth.weights)) / 1e-6 for unit in np.eye(40)
    ]
    assert metric.compute_influence(truth, predictions, np.zeros(40, int), 1) == pytest.approx(
        expected, abs=1e-6
    )


def test_pairs_rules_and_slices_use_scaled_metric():
    frame = make_panel(4, 60)
    rule = {"metric": "mase", "model": "seasonal_naive", "over": "last_value", "at_most": 0}
    models = [NAIVE, {"learner": "seasonal_naive"}]
    job = run_job(frame, kind="compare", models=models, horizon=6, slice_by="shop", require=[rule], **ROLES)
    naive, seasonal = (model["metrics"]["mase"] for model in job.result["models"])
    assert (naive["last_value"], naive["seasonal"]) == pytest.approx(
        (naive["estimate"], seasonal["estimate"])
    )
    pair = job.result["pairs"][0]
    assert (pair["metric"], pair["better"], job.result["requirements"][0]["verdict"]) == (
        "mase",
        "seasonal_naive",
        "pass",
    )
    errors = pd.concat(compute_scaled_errors(*rows, 12) for rows in list_tested_rows(frame, job, "naive"))
    actual = {
        item["value"]: item["metrics"]["mase"]["estimate"] for item in job.result["models"][0]["slices"]
    }
    assert actual == pytest.approx(errors.groupby("shop").mase.mean().to_dict())


def test_scores_by_step_and_series_match_definitions():
    frame = make_panel(12, 60)
    job = run_job(frame, model=NAIVE, horizon=4, resampling={"gap": 1}, **ROLES)
    splits, by_step = list_tested_rows(frame, job), job.result["by_step"]
    assert [score["step"] for score in by_step] == [2, 3, 4, 5]
    for score in by_step:
        expected = [
            compute_scaled_errors(
                train, test[test.month == train.month.max() + pd.DateOffset(months=score["step"])], 12
            )
            for train, test in splits
        ]
        assert score["estimate"] == pytest.approx(pd.concat(expected).mase.mean()) == score["last_value"]
        assert score["strongest_baseline"]["estimate"] == min(
            score[name] for name in ("baseline", "last_value", "seasonal")
        )
    year_before = frame.groupby("shop").y.shift(12)
    model, naive = (
        pd.concat(compute_scaled_errors(train, test.assign(**columns), 12) for train, test in splits)
        .groupby("shop")
        .mase.mean()
        for columns in ({}, {"predicted": year_before})
    )
    worst = (model - naive).nlargest(10).index
    assert [score["series"] for score in job.result["worst_series"]] == list(worst)
    assert [score["baseline_estimate"] for score in job.result["worst_series"]] == pytest.approx(
        list(naive[worst])
    )
    assert job.result["fraction_of_series_better"] == pytest.approx((model < naive).mean())


def test_series_charts_hold_history_backtest_and_next_forecast():
    frame = make_panel(7, 60)
    charts = run_job(frame, model=NAIVE, horizon=3, resampling={"k": 2}, **ROLES).result["series_charts"]
    assert (charts[0]["role"], charts[0]["series"]) == ("largest", frame.groupby("shop").y.sum().idxmax())
    for chart in charts:
        y = frame[frame.shop == chart["series"]].set_index("month").y
        assert chart["actual"] == list(y[pd.to_datetime(chart["times"])])
        assert [path["predicted"] for path in chart["backtest"]] == [[y.iloc[-7]] * 3, [y.iloc[-4]] * 3]
        forecast = chart["forecast"]
        assert forecast["times"] == ["2020-01-01", "2020-02-01", "2020-03-01"]
        assert forecast["low"][0] < forecast["predicted"][0] == y.iloc[-1] < forecast["high"][0]
    frame["price"] = np.random.default_rng(0).random(len(frame))
    assert "forecast" not in run_job(frame, kind="fit", model=NAIVE, **ROLES).result["series_charts"][0]


def test_fit_scores_a_forecaster_one_step_ahead():
    frame = make_panel(3, 40)
    metrics = run_job(frame, kind="fit", model=NAIVE, seasons=[], **ROLES).result["training_metrics"]
    assert (metrics["mase"], metrics["rmsse"]) == pytest.approx((1, 1))
    assert metrics["mae"] == pytest.approx(frame.groupby("shop").y.diff().abs().mean())


def test_normal_interval_counts_each_window_once():
    spec = {"model": NAIVE, "horizon": 6, "resampling": {"k": 4}, "interval_method": "bayle"}
    frame = make_panel(1, 60).assign(y=np.random.default_rng(0).normal(size=60).cumsum())
    mase = run_job(frame, **spec, **ROLES).result["metrics"]["mase"]
    expected = stats.norm.interval(0.95, mase["estimate"], np.std(mase["per_split"]) / 2)
    assert mase["interval"] == pytest.approx(expected)


def test_interval_covers_next_error_under_shared_shocks():
    scenario = ForecastScenario("Shared shocks", 20, 3, shared_fraction=0.8, length=36)
    risks, estimates, lows, highs = np.array(
        [replicate_backtest(scenario, seed)[0, 0] for seed in range(40)]
    ).T
    assert np.mean((lows <= risks) & (risks <= highs)) >= 0.9
    assert np.median(highs - lows) < 4 * 3.92 * np.std(estimates - risks)
