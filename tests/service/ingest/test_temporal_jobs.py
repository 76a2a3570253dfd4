"""Jobs on uploaded datetimes, times of day and free text."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest

from engine.errors import InputError
from engine.fitting.export import export_model
from service.ingest import read_rows
from tests.support.engine import plan_job, run_job
from tests.support.exported import run_onnx
from tests.support.tables import parse_file

RIDGE = {"learner": "ridge"}


def parse_frame(frame, **options):
    return parse_file(frame.to_csv(index=False), **options)


def get_rmse(job):
    return job.result["metrics"]["rmse"]["estimate"]


def generate_noise(row_count):
    return np.random.default_rng(0).normal(0, 0.1, row_count)


@pytest.fixture(scope="module")
def mondays():
    days = pd.date_range("2022-01-01", periods=400, tz="Europe/London")
    return pd.DataFrame({"day": days, "y": 10.0 * (days.day_of_week == 0) + generate_noise(400)})


def test_summer_time_does_not_split_a_weekday(mondays):
    without_offsets = run_job(parse_frame(mondays.assign(day=mondays.day.dt.date)).table, model=RIDGE)
    assert get_rmse(without_offsets) < 0.15
    for parsed in parse_frame(mondays), parse_file(mondays.to_parquet()):
        assert get_rmse(run_job(parsed.table, model=RIDGE)) == pytest.approx(get_rmse(without_offsets))


def test_seasonal_baseline_follows_local_weekdays(mondays):
    job = run_job(parse_frame(mondays).table, model=RIDGE, time="day")
    baseline = job.result["metrics"]["rmse"]["strongest_baseline"]
    assert baseline["name"] == "seasonal"
    assert baseline["estimate"] < 0.2


def test_rows_are_ordered_by_instant_when_clock_goes_back():
    times = pd.date_range("2022-10-30 00:00", periods=18, freq="10min", tz="UTC").tz_convert("Europe/London")
    frame = pd.DataFrame({"at": times, "y": generate_noise(18)})
    job = run_job(parse_frame(frame).table, model=RIDGE, time="at")
    assert all(train.max() < test.min() for train, test in job.splits)


def test_time_of_day_is_a_number_on_a_daily_cycle():
    minutes = np.random.default_rng(1).integers(0, 1440, 300)
    texts = [f"{minute // 60}:{minute % 60:02}" for minute in minutes]
    for signal in minutes / 60, np.cos(2 * np.pi * minutes / 1440):
        parsed = parse_frame(pd.DataFrame({"at": texts, "y": signal + generate_noise(300)}))
        assert get_rmse(run_job(parsed.table, model={"learner": "linear"})) < 0.13
    with pytest.raises(InputError, match="'at' holds times of day"):
        plan_job(parsed.table, target="at", model=RIDGE)


def test_tree_rule_shows_time_of_day():
    frame = pd.DataFrame({"at": [f"{hour}:00" for hour in range(24)] * 2, "y": ([0.5] * 9 + [9.5] * 15) * 2})
    job = run_job(parse_frame(frame).table, kind="fit", model={"learner": "tree", "params": {"max_depth": 1}})
    assert "at <= 08:30:00" in json.dumps(job.result)


@pytest.mark.parametrize("learner", ["ridge", "tree"])
def test_onnx_on_local_clock_matches_predict(mondays, learner):
    minutes = np.random.default_rng(1).integers(0, 1440, 400)
    times = [dt.time(minute // 60, minute % 60) for minute in minutes]
    frame = mondays.assign(at=times, y=mondays.y + np.cos(2 * np.pi * minutes / 1440))
    parsed = parse_frame(frame)
    job = run_job(parsed.table, kind="fit", model={"learner": learner})
    rows = frame[["day", "at"]].astype(str).to_dict("records")
    expected = job.predict(read_rows(rows, job.model().inputs, parsed.read_as).table).predicted
    inputs = pd.DataFrame({"day": frame.day.dt.tz_localize(None), "at": minutes / 1440})
    np.testing.assert_allclose(
        run_onnx(export_model(job.model(), "onnx"), inputs)[0][:, 0], expected, atol=1e-8
    )
    assert [
        model_input["type"] for model_input in json.loads(export_model(job.model(), "json"))["inputs"]
    ] == [
        "datetime",
        "time",
    ]


def find_sentinel_messages(parsed):
    findings = run_job(parsed.table, model={"learner": "linear"}).result["findings"]
    return [finding["message"] for finding in findings if finding["code"] == "missing_value_code"]


@pytest.mark.parametrize(
    ("sentinel", "row_count", "marker"),
    [
        ("9999-12-31", 1, "9999-12-31"),
        ("9999-12-31 23:59:59.999999", 5, "9999-12-31T23:59:59"),
        ("0001-01-01", 5, "0001-01-01"),
        ("1900-01-01", 5, "1900-01-01"),
        ("1970-01-01", 5, "1970-01-01"),
        ("2222-02-22", 5, "2222-02-22"),
    ],
)
def test_sentinel_date_is_reported_with_a_marker_that_removes_it(sentinel, row_count, marker):
    days = pd.date_range("2000-01-01", periods=60, freq="100D").astype(str).tolist()
    frame = pd.DataFrame({"ends": days + [sentinel] * row_count, "y": generate_noise(60 + row_count)})
    [message] = find_sentinel_messages(parse_frame(frame))
    assert f"'ends' is {marker} in {row_count} rows" in message
    assert f"missing={marker}." in message
    assert parse_frame(frame, missing=marker).table.column("ends").n_missing == row_count


def test_series_that_starts_at_an_epoch_has_no_sentinel():
    frame = pd.DataFrame({"year": pd.date_range("1960", periods=60, freq="YS"), "y": generate_noise(60)})
    assert find_sentinel_messages(parse_frame(frame)) == []


def test_free_text_is_detected_despite_frequent_default_value():
    rng = np.random.default_rng(2)
    vocabulary = ["late", "rude", "cold", "noisy", "clean", "quick", "kind", "room", "staff", "meal", "bed"]
    notes = [" ".join(rng.choice(vocabulary, 5, replace=False)) for _ in range(120)]
    frame = pd.DataFrame({"note": notes + ["no comment"] * 280 + ["none"] * 100})
    frame["y"] = 5.0 * frame.note.str.contains("rude") + generate_noise(500)
    job = run_job(parse_frame(frame).table, model=RIDGE)
    assert job.model().features[0].is_text
    assert get_rmse(job) < frame.y.std() / 2
