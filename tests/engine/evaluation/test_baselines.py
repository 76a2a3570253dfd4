"""Baselines against pandas and scikit-learn, and the findings that depend on them."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor

from engine.errors import InputError
from tests.support.engine import plan_job, run_job

RIDGE = {"learner": "ridge"}


def make_monthly_sales(n_cities=12, n_months=48):
    rng = np.random.default_rng(0)
    months = pd.date_range("2010-01-31", periods=n_months, freq="ME")
    frame = pd.MultiIndex.from_product([[f"c{i}" for i in range(n_cities)], months], names=["city", "month"])
    frame = frame.to_frame(index=False)
    level = np.repeat(rng.uniform(50, 500, n_cities), n_months)
    frame["x"] = rng.normal(size=len(frame))
    frame["y"] = level + 30 * np.sin(frame.month.dt.month) + rng.normal(size=len(frame))
    return frame.sample(frac=0.9, random_state=0).reset_index(drop=True)


def compute_rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


@pytest.mark.parametrize("series", [{"series": "city"}, {}])
def test_naive_forecasts_use_only_values_known_at_origin(series):
    frame = make_monthly_sales()
    job = run_job(frame, model=RIDGE, features=["x"], time="month", resampling={"k": 3, "gap": 2}, **series)
    last, seasonal = [], []
    for train, test in job.splits:
        known = frame.iloc[train].sort_values("month")
        for row in frame.iloc[test].itertuples():
            city_rows = known[known.city == row.city]
            same_month = city_rows[city_rows.month.dt.month == row.month.month]
            last.append(city_rows.y.iloc[-1] - row.y)
            seasonal += list(same_month.y.iloc[-1:] - row.y)
    summary = job.result["metrics"]["rmse"]
    assert (summary["last_value"], summary["seasonal"]) == pytest.approx(
        (compute_rmse(last), compute_rmse(seasonal))
    )
    assert summary["strongest_baseline"].pop("model_estimate") == pytest.approx(summary["estimate"], rel=0.1)
    assert summary["strongest_baseline"] == {
        "n_rows": len(seasonal),
        "name": "seasonal",
        "estimate": summary["seasonal"],
        "description": "the value of each 'city' a year before",
    }
    assert ("series_assumed" in job.finding_codes) == (not series)


def test_series_column_stays_feature_when_named_like_identifier():
    frame = (
        make_monthly_sales()
        .assign(city=lambda sales: sales.city.str[1:].astype(int))
        .rename(columns={"city": "city_id"})
    )
    assert "city_id" in plan_job(frame, model=RIDGE, time="month", series="city_id").spec.features


@pytest.mark.parametrize("over", ["last_value", "seasonal", "strongest_baseline"])
def test_forecast_requirement_is_rejected_when_times_repeat_without_series(over):
    rule = {"metric": "rmse", "over": over, "at_most": 0}
    with pytest.raises(InputError, match=r"require\[0\].over: times repeat.*`series`"):
        plan_job(make_monthly_sales().drop(columns="city"), model=RIDGE, time="month", require=[rule])


def make_random_walks():
    """Return ten series of very different levels. The last starts late. The error of `guess` is three times a step."""
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([range(10), range(30)], names=["store", "t"]).to_frame(index=False)
    frame["y"] = 1000.0 * frame.store + rng.normal(size=(10, 30)).cumsum(axis=1).ravel()
    frame["guess"] = frame.y + 3 * rng.normal(size=len(frame))
    return frame[(frame.store < 9) | (frame.t >= 25)].reset_index(drop=True)


@pytest.mark.parametrize("role", ["series", "group"])
def test_score_compares_last_value_only_on_rows_with_a_past(role):
    frame = make_random_walks()
    rule = {"metric": "rmse", "over": "strongest_baseline", "at_most": 0}
    rules = [rule, rule | {"in_each": "store"}]
    job = run_job(
        frame, kind="score", predictions=["guess"], time="t", require=rules, resamples=20, **{role: "store"}
    )
    steps = frame.groupby("store").y.diff().dropna()
    expected = compute_rmse(steps), compute_rmse((frame.guess - frame.y)[steps.index]), len(steps)
    strongest = job.result["models"][0]["metrics"]["rmse"]["strongest_baseline"]
    assert (strongest["estimate"], strongest["model_estimate"], strongest["n_rows"]) == pytest.approx(
        expected
    )
    overall, by_store = job.result["requirements"]
    assert (overall["verdict"], overall["estimate"]) == ("fail", pytest.approx(expected[1] - expected[0]))
    assert min(part["estimate"] for part in by_store["slices"]) > 0
    assert "no_better_than_baseline" in job.finding_codes


def test_backtest_excludes_a_late_series_from_last_value_until_it_has_a_past():
    frame = make_random_walks()
    spec = {"features": ["guess"], "time": "t", "series": "store", "resampling": {"k": 5, "horizon": 2}}
    job = run_job(frame, model={"learner": "linear"}, **spec)
    errors = [
        (frame.y[test] - frame.store[test].map(frame.iloc[train].groupby("store").y.last())).dropna()
        for train, test in job.splits
    ]
    assert job.result["metrics"]["rmse"]["last_value"] == pytest.approx(compute_rmse(pd.concat(errors)))
    assert "no_better_than_baseline" in job.finding_codes


def make_daily_ridership():
    """Business days and weekends differ, the level rises, and `x` follows only the level."""
    rng, days = np.random.default_rng(1), pd.date_range("2020-01-01", periods=420)
    level = np.linspace(0, 4, len(days))
    y = level + 10 * (days.day_of_week < 5) + rng.normal(size=len(days))
    return pd.DataFrame({"day": days, "x": level, "y": y, "guess": level + 7})


@pytest.mark.parametrize(
    "spec",
    [
        {"model": RIDGE},
        {"kind": "learning_curve", "model": RIDGE, "sizes": [1]},
        {"kind": "score", "predictions": ["guess"], "resamples": 20},
    ],
)
def test_model_worse_than_seasonal_baseline_gets_critical_finding(spec):
    job = run_job(make_daily_ridership(), time="day", features=["x"], **spec)
    [finding] = [
        finding for finding in job.result["findings"] if finding["code"] == "no_better_than_baseline"
    ]
    assert "a week before" in finding["message"] and finding["undermines_answer"]


def test_requirement_accepts_strongest_baseline():
    frame, rules = (
        make_daily_ridership(),
        [{"metric": "rmse", "over": over, "at_most": 0} for over in ("baseline", "strongest_baseline")],
    )
    result = run_job(
        frame, kind="score", predictions=["guess"], time="day", require=rules, resamples=50
    ).result
    expected = compute_rmse((frame.guess - frame.y)[7:]) - compute_rmse(frame.y.diff(7)[7:])
    assert result["requirements"][1]["estimate"] == pytest.approx(expected)
    assert result["requirements"][0]["verdict"] != "fail" == result["verdict"]


@pytest.mark.parametrize(
    ("name", "dummy", "score"),
    [
        ("mae", DummyRegressor(strategy="median"), metrics.mean_absolute_error),
        ("mse", DummyRegressor(), metrics.mean_squared_error),
    ],
)
def test_constant_baseline_matches_dummy_regressor(name, dummy, score):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(103, 1)), rng.lognormal(size=103)
    job = run_job({"x": x[:, 0], "y": y}, model=RIDGE, metrics=[name])
    predicted = np.empty(len(y))
    for train, test in job.splits:
        predicted[test] = dummy.fit(x[train], y[train]).predict(x[test])
    assert job.result["metrics"][name]["baseline"] == pytest.approx(score(y, predicted))


@pytest.mark.parametrize("name", ["mape", "pinball_loss", "rmsle", "max_error"])
def test_constant_baseline_minimizes_metric_on_training_rows(name):
    y = np.random.default_rng(3).lognormal(size=(60, 1))
    constants = np.append(y, np.linspace(y.min(), y.max(), 2001))
    errors = constants - y
    losses = {
        "mape": np.abs(errors / y).mean(axis=0),
        "pinball_loss": np.maximum(0.1 * errors, -0.9 * errors).mean(axis=0),
        "rmsle": np.sqrt(np.square(np.log1p(constants) - np.log1p(y)).mean(axis=0)),
        "max_error": np.abs(errors).max(axis=0),
    }
    job = run_job(
        {"p": 2 * y[:, 0], "y": y[:, 0]},
        kind="score",
        predictions=["p"],
        metrics=[name],
        quantile=0.9,
        resamples=2,
    )
    assert job.result["models"][0]["metrics"][name]["baseline"] == pytest.approx(losses[name].min(), rel=1e-4)


def make_noise_columns(n=200):
    rng = np.random.default_rng(4)
    columns = {f"x{index}": rng.normal(size=n) for index in range(10)}
    return columns | {"amount": rng.normal(size=n), "y": (rng.random(n) < 0.3).astype(int)}


def test_constant_label_is_optimal_for_metric_or_costs():
    columns, costs = make_noise_columns(), {"false_positive": 1, "false_negative": 5}
    names = ["f1", "accuracy", "average_precision", "calibration_slope"]
    summaries = run_job(
        columns, model={"learner": "logistic"}, metrics=names, threshold={"costs": costs}
    ).result["metrics"]
    y = columns["y"]
    assert {name: summary["baseline"] for name, summary in summaries.items()} == pytest.approx(
        {
            "f1": metrics.f1_score(y, np.ones_like(y)),
            "accuracy": 1 - y.mean(),
            "cost": 1 - y.mean(),
            "average_precision": y.mean(),
            "calibration_slope": None,
        }
    )


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "learning_curve", "model": RIDGE, "target": "amount"},
        {"kind": "bootstrap", "model": RIDGE, "target": "amount", "resamples": 50},
        {"model": {"learner": "logistic"}, "metrics": ["f1"], "threshold": {"metric": "f1"}},
        {"model": {"learner": "logistic"}, "metrics": ["recall"]},
    ],
)
def test_no_better_than_baseline_is_reported_only_without_signal(spec):
    columns = make_noise_columns()
    assert "no_better_than_baseline" in run_job(columns, **spec).finding_codes
    columns["x0"] = columns["x0"] + 2 * columns[spec.get("target", "y")]
    assert "no_better_than_baseline" not in run_job(columns, **spec).finding_codes


def test_weak_model_finding_is_critical_only_when_requirement_names_it():
    columns = make_noise_columns()
    columns["good"] = columns["amount"] + columns["x1"] / 3

    def is_critical(**fields):
        spec = {"kind": "score", "target": "amount", "predictions": ["good", "x0"], "resamples": 20}
        [finding] = run_job(columns, **spec, **fields).result["findings"]
        return finding.get("undermines_answer", False)

    assert not is_critical()
    assert is_critical(require=[{"model": "x0", "metric": "rmse", "at_most": 5}])


def test_weak_model_with_requirement_stays_critical_when_another_shares_its_finding():
    columns = make_noise_columns()
    columns |= {"good": columns["amount"] + columns["x1"] / 3, "copy": columns["x0"]}
    spec = {"kind": "score", "target": "amount", "predictions": ["good", "x0", "copy"], "resamples": 20}
    result = run_job(columns, require=[{"model": "copy", "metric": "rmse", "at_most": 5}], **spec).result
    [critical] = [finding for finding in result["findings"] if finding.get("undermines_answer")]
    assert critical["code"] == "no_better_than_baseline" and critical["message"].startswith("copy: ")
    assert result["verdict"] == "inconclusive"


def test_identical_predictions_are_rejected_or_reported():
    columns = make_noise_columns() | {"copy": make_noise_columns()["x0"]}
    spec = {"kind": "score", "target": "amount", "resamples": 20}
    with pytest.raises(InputError, match="both the column 'x0'"):
        plan_job(
            columns, predictions=[{"name": "new", "column": "x0"}, {"name": "old", "column": "X0"}], **spec
        )
    assert "identical_predictions" in run_job(columns, predictions=["x0", "copy"], **spec).finding_codes


def test_threshold_that_predicts_one_class_is_reported():
    rng = np.random.default_rng(5)
    probabilities = rng.uniform(0, 0.3, 400)
    columns = {"p": probabilities, "y": (rng.random(400) < probabilities).astype(int)}
    spec = {"kind": "score", "predictions": ["p"], "resamples": 20}
    assert "one_class_predicted" in run_job(columns, **spec).finding_codes
    assert "one_class_predicted" not in run_job(columns, threshold=0.15, **spec).finding_codes
    infeasible_threshold = {"metric": "recall", "subject_to": {"metric": "precision", "at_least": 0.99}}
    assert (
        "threshold_condition_missed" in run_job(columns, threshold=infeasible_threshold, **spec).finding_codes
    )
