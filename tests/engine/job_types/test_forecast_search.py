"""The default search on regular series: leaks, calendars, ragged panels and its fallbacks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.errors import InputError
from engine.fitting.forecasting.next_steps import build_next_steps
from engine.table import Table
from tests.support.engine import plan_job, run_job, to_frame

ROLES = {"kind": "model_selection", "time": "t", "series": "s"}


def generate_panel(series_count=6, length=48, seed=0):
    rng, shape = np.random.default_rng(seed), (series_count, length)
    price, visits = rng.normal(size=(2, *shape))
    season = np.sin(2 * np.pi * (np.arange(length) / 12 + rng.random((series_count, 1))))
    y = 30 + 6 * season + rng.normal(0, 0.5, shape).cumsum(axis=1) - 3 * price + rng.normal(0, 0.5, shape)
    return pd.DataFrame(
        {
            "s": np.repeat([f"store {index}" for index in range(series_count)], length),
            "t": np.tile(pd.date_range("2019-01-01", periods=length, freq="MS"), series_count),
            "price": price.ravel(),
            "visits": visits.ravel(),
            "y": (y * rng.uniform(1, 50, (series_count, 1))).ravel(),
        }
    )


def forecast_next_steps(job, horizon, level=None):
    model = job.model()
    steps = build_next_steps(model, np.arange(model.describe().forecast.n_series), horizon, None, None)
    keys = [column for column in (steps.series, steps.times, steps.steps) if column is not None]
    return to_frame(Table([*keys, *model.predict_table(steps.inputs, level).columns], steps.inputs.n_rows))


@pytest.mark.parametrize("outer", [{"k": 3}, {"k": 3, "gap": 2}])
def test_forecasts_are_independent_of_all_values_after_their_origin(outer):
    frame = generate_panel()
    spec = ROLES | {"horizon": 4, "outer": outer, "past_features": ["visits"]}
    job = run_job(frame, **spec)
    origin = frame.t[job.splits[1][0]].max()
    changed, is_later = frame.copy(), frame.t > origin
    changed.loc[is_later, ["y", "visits"]] = np.random.default_rng(1).normal(0, 1e4, (is_later.sum(), 2))
    # The default metric could follow the target's values, so the rerun names the first run's.
    before, after = job.predictions(), run_job(changed, **spec, metrics=job.spec["metrics"]).predictions()
    assert before.predicted[before.split <= 1].tolist() == after.predicted[after.split <= 1].tolist()
    assert not np.allclose(before.predicted[before.split == 2], after.predicted[after.split == 2])


def test_default_search_uses_history_and_known_features_together():
    frame = generate_panel(series_count=1, length=120).drop(columns=["s", "visits"])
    job = run_job(frame, kind="model_selection", time="t", horizon=3, effort="quick")
    theta = run_job(frame, time="t", horizon=3, model={"learner": "theta"})
    without_history = run_job(
        frame, kind="model_selection", time="t", horizon=3, effort="quick", use_history=False
    )
    rmse, theta_rmse, calendar_rmse = (
        other.result["metrics"]["rmse"]["estimate"] for other in (job, theta, without_history)
    )
    assert rmse < 0.5 * theta_rmse
    assert rmse < calendar_rmse
    assert "forecast" not in without_history.result["model"]


def test_past_features_enter_as_lags():
    rng = np.random.default_rng(0)
    lead = rng.normal(size=203).cumsum()
    table = {"t": np.arange(200), "lead": lead[3:], "y": 50 + 5 * lead[:-3] + rng.normal(0, 0.2, 200)}
    spec = {"kind": "model_selection", "time": "t", "horizon": 2, "effort": "quick"}
    job, univariate = run_job(table, **spec, past_features=["lead"]), run_job(table, **spec, exclude=["lead"])
    assert job.result["metrics"]["rmse"]["estimate"] < 0.4 * univariate.result["metrics"]["rmse"]["estimate"]
    assert len(job.predict({"t": [200, 201]})) == 2


def test_auto_learner_equals_the_default_job_and_resubmits_to_the_same_result():
    frame, spec = generate_panel(), {"time": "t", "series": "s", "horizon": 6}
    default = run_job(frame, kind="model_selection", effort="quick", **spec)
    auto = run_job(frame, model={"learner": "auto", "params": {"effort": "quick"}}, **spec)
    assert auto.predictions().predicted.tolist() == default.predictions().predicted.tolist()
    assert run_job(frame, **default.spec).result == default.result


@pytest.mark.parametrize(
    ("frequency", "seasons"),
    [
        ("YS", []),
        ("YE-JUN", []),
        ("QE", [4]),
        ("MS", [12]),
        ("ME", [12]),
        ("BME", [12]),
        ("BMS", [12]),
        ("W-THU", [52]),
        ("4W", [13]),
        ("D", [7, 364]),
        ("B", [5, 260]),
        ("h", [24, 168]),
        ("bh", [8, 40]),
        ("15min", [96, 672]),
    ],
)
def test_next_steps_continue_the_calendar(frequency, seasons):
    times = pd.date_range("1850-01-07", periods=150, freq=frequency)
    frame = pd.DataFrame({"t": times[:140], "y": np.arange(140.0)})
    job = run_job(frame, time="t", horizon=10, model={"learner": "drift"})
    forecast = forecast_next_steps(job, 10)
    assert job.result["model"]["forecast"]["seasons"] == seasons
    assert pd.to_datetime(forecast.t, unit="s").tolist() == times[140:].tolist()
    assert forecast.predicted.tolist() == pytest.approx(np.arange(140, 150))


@pytest.mark.parametrize(
    "times",
    [
        np.round(1949 + np.arange(63) / 12, 3),
        201501 + np.arange(63) // 12 * 100 + np.arange(63) % 12,
        np.arange(63) * 5,
    ],
    ids=["fractional years", "yyyymm", "bare numbers"],
)
def test_numeric_times_give_a_season_of_twelve(times):
    y = np.resize(np.random.default_rng(0).normal(size=12), 63)
    noisy = y[:60] + np.random.default_rng(1).normal(0, 0.05, 60)
    job = run_job({"t": times[:60], "y": noisy}, time="t", horizon=3, model={"learner": "seasonal_naive"})
    forecast = forecast_next_steps(job, 3)
    assert forecast.t.tolist() == pytest.approx(times[60:], abs=2e-3)
    assert forecast.predicted.tolist() == pytest.approx(y[60:], abs=0.2)


def test_random_walks_rarely_get_a_season():
    walks = np.random.default_rng(0).normal(size=(40, 200)).cumsum(axis=1)
    plans = [plan_job({"t": np.arange(200), "y": y}, time="t", model={"learner": "naive"}) for y in walks]
    assert sum(bool(plan.spec.seasons) for plan in plans) <= 4


def test_late_ended_short_and_incomplete_series_continue_from_their_own_last_value():
    frame = generate_panel().drop(columns=["price", "visits"])
    position = frame.groupby("s").cumcount()
    is_dropped = {
        "store 0": position < 30,
        "store 1": position > 35,
        "store 2": position < 46,
        "store 3": position % 5 == 0,
    }
    frame = frame[~np.any([(frame.s == name) & mask for name, mask in is_dropped.items()], axis=0)]
    forecast = forecast_next_steps(run_job(frame, **ROLES, horizon=3), 3, 0.9)
    last, first_steps = frame.groupby("s").last(), forecast[forecast.step == 1].set_index("s")
    assert pd.to_datetime(first_steps.t, unit="s").tolist() == (last.t + pd.DateOffset(months=1)).tolist()
    assert first_steps.predicted.tolist() == pytest.approx(last.y, rel=0.5)
    assert ((forecast.low < forecast.predicted) & (forecast.predicted < forecast.high)).all()


def test_intervals_cover_widen_with_the_step_and_scale_with_the_series():
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-1, 4, (300, 1))
    y = scales * (100 + rng.normal(size=(300, 46)).cumsum(axis=1))
    table = {"s": np.repeat(np.arange(300), 40), "t": np.tile(np.arange(40), 300), "y": y[:, :40].ravel()}
    forecast = forecast_next_steps(
        run_job(table, time="t", series="s", horizon=6, model={"learner": "naive"}), 6, 0.9
    )
    low, high = forecast.low.to_numpy().reshape(300, 6), forecast.high.to_numpy().reshape(300, 6)
    assert np.mean((low <= y[:, 40:]) & (y[:, 40:] <= high)) == pytest.approx(0.9, abs=0.035)
    assert np.median((high - low) / scales, axis=0) == pytest.approx(
        2 * 1.645 * np.sqrt(np.arange(1, 7)), rel=0.15
    )


def test_default_search_on_noise_is_near_the_constant():
    table = {
        "s": np.repeat(np.arange(10), 60),
        "t": np.tile(np.arange(60), 10),
        "y": np.random.default_rng(0).normal(size=600),
    }
    rmse = run_job(table, **ROLES, horizon=5, effort="quick").result["metrics"]["rmse"]
    assert 0.97 < rmse["estimate"] / rmse["baseline"] < 1.08


def test_transactions_keep_the_search_without_history():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"t": np.sort(rng.integers(0, 60, 300)), "x": rng.normal(size=300), "y": rng.normal(size=300)}
    )
    for times in frame.t, rng.exponential(size=300).cumsum():
        assert plan_job(frame.assign(t=times), kind="model_selection", time="t").data.timeline is None
    with pytest.raises(
        InputError, match=r"model\.learner: theta forecasts from history, but row \d+ has the same 't'"
    ):
        plan_job(frame, time="t", model={"learner": "theta"})


def test_duplicate_time_in_a_series_is_rejected_with_its_row():
    frame = generate_panel()
    with pytest.raises(
        InputError, match=r"row 288 has the same 't' as row 50 \(2019-03-01\) in the same series"
    ):
        plan_job(pd.concat([frame, frame.iloc[[50]]]), **ROLES)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=4).filter(lambda lengths: max(lengths) > 2),
    magnitude=st.sampled_from([1e-30, 1, 1e30]),
    zero_fraction=st.sampled_from([0, 0.8]),
    horizon=st.sampled_from([None, 1, 5]),
    seed=st.integers(0, 100),
)
def test_awkward_panels_give_finite_forecasts_or_an_input_error(
    lengths, magnitude, zero_fraction, horizon, seed
):
    rng = np.random.default_rng(seed)
    months = np.concatenate([rng.integers(0, 8) + np.arange(length) for length in lengths])
    y = magnitude * rng.exponential(size=len(months)) * (rng.random(len(months)) >= zero_fraction)
    table = {
        "s": np.repeat(list("abcd")[: len(lengths)], lengths),
        "t": months.astype("datetime64[M]").astype("datetime64[s]"),
        "y": y,
    }
    try:
        job = run_job(table, **ROLES, task="regression", horizon=horizon, use_history=True)
    except InputError:
        return
    forecast = forecast_next_steps(job, 3, 0.8)
    assert np.isfinite(job.predictions().predicted).all()
    assert ((forecast.low <= forecast.predicted) & (forecast.predicted <= forecast.high)).all()
    assert np.abs(forecast.predicted).max() <= 100 * y.max()
