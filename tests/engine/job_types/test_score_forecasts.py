"""`score` on forecasts: columns beside their history, and a stored forecasting model."""

import numpy as np
import pandas as pd
import pytest

from engine import jobs
from engine.job_types.score.stored import StoredModel
from tests.support.engine import SPECS, run_job, to_table
from tests.support.panels import compute_scaled_errors, make_panel

SPEC = {"kind": "score", "time": "month", "series": "shop", "predictions": ["predicted"], "resamples": 50}


def add_forecasts(frame, start):
    noise = np.random.default_rng(0).normal(1, 0.01, len(frame))
    return frame.assign(predicted=(frame.y * noise).where(frame.month >= start))


def test_windows_take_scale_and_baselines_from_their_origins():
    frame = add_forecasts(make_panel(5, 48), "2018-01").sample(frac=1, random_state=0)
    job = run_job(frame, horizon=4, **SPEC)
    [model], expected = job.result["models"], {"estimate": [], "last_value": [], "seasonal": []}
    year_before = frame.sort_values("month").groupby("shop").y.shift(12)
    for start in pd.to_datetime(["2018-01", "2018-05", "2018-09"]):
        train = frame[frame.month < start].sort_values("month")
        test = frame[(frame.month >= start) & (frame.month < start + pd.DateOffset(months=4))]
        last = test.shop.map(train.groupby("shop").y.last())
        for name, predicted in zip(expected, (test.predicted, last, year_before), strict=True):
            expected[name].append(compute_scaled_errors(train, test.assign(predicted=predicted), 12))
    assert (job.result["n_rows"], list(model["metrics"])[:2]) == (60, ["mase", "rmsse"])
    for name, errors in expected.items():
        actual = {metric: model["metrics"][metric][name] for metric in ("mase", "rmsse")}
        assert actual == pytest.approx(pd.concat(errors).mean().to_dict())
    assert [(score["step"], score["n_rows"]) for score in model["by_step"]] == [
        (1, 15),
        (2, 15),
        (3, 15),
        (4, 15),
    ]
    assert job.finding_codes == ["forecast_origin"]


@pytest.mark.parametrize("start", ["2015-01", "2018-01"])
def test_scale_without_horizon_comes_from_history_or_else_scored_rows(start):
    frame = add_forecasts(make_panel(3, 48), start)
    job = run_job(frame, metrics=["mase"], **SPEC)
    history, tested = frame[frame.month < start], frame[frame.month >= start]
    expected = compute_scaled_errors(history if len(history) else frame, tested, 12).mase.mean()
    assert job.result["models"][0]["metrics"]["mase"]["estimate"] == pytest.approx(expected)
    assert ("scored rows themselves" in job.result["findings"][0]["message"]) == history.empty


def test_stored_forecaster_and_baselines_start_from_end_of_its_history():
    frame = make_panel(4, 54)
    train, later = frame[frame.month < "2019-01"], frame[frame.month >= "2019-01"]
    source = run_job(
        train, kind="fit", model={"learner": "seasonal_naive"}, time="month", series="shop", horizon=6
    )
    stored = StoredModel(source.model(), "model", None, {}, to_table(train), "y", False, to_table(later))
    spec = SPECS.validate_python(
        {"kind": "score", "dataset_id": "", "target": "y", "predictions": {"job_id": "a"}, "resamples": 50}
    )
    result = jobs.run(spec, to_table(later), models={0: stored}).result
    mase = result.models[0].metrics["mase"]
    forecasts = frame.groupby("shop").y.shift(12), later.shop.map(train.groupby("shop").y.last())
    expected = [
        compute_scaled_errors(train, later.assign(predicted=values), 12).mase.mean() for values in forecasts
    ]
    assert [mase.estimate, mase.last_value] == pytest.approx(expected)
    assert mase.seasonal == pytest.approx(mase.estimate)
    [message] = [finding.message for finding in result.findings if finding.code == "forecast_origin"]
    assert "(2018-12-01), 1 to 6 steps ahead" in message
    assert result.models[0].source.shifted_columns == []
