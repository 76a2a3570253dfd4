"""Prediction intervals, tested against known error distributions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.data.raw_features import RawFeatures
from engine.errors import InputError
from engine.fitting.artifacts import load_errors
from engine.fitting.prediction_intervals import HeldOutErrors, PredictionIntervals
from tests.support.engine import run_job, to_frame, to_table

NOISE = {
    "even": lambda rows, random: random.normal(size=len(rows)),
    "grows with the prediction": lambda rows, random: rows["x"] / 3 * random.normal(size=len(rows)),
    "skewed": lambda rows, random: random.exponential(size=len(rows)),
    "set by a numeric feature": lambda rows, random: np.exp(2 * rows["z"]) * random.normal(size=len(rows)),
    "set by a category": lambda rows, random: (
        np.where(rows["site"] == "a", 3, 1) * random.normal(size=len(rows))
    ),
}


def simulate_rows(noise, n, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"x": random.uniform(1, 10, n), "z": random.random(n), "site": random.choice(list("abc"), n)}
    )
    return rows.assign(y=5 * rows["x"] - 20 + NOISE[noise](rows, random))


def predict_with_intervals(table, new, level=0.9, **spec):
    job = run_job(table, model={"learner": "linear"}, metrics=["mse"], **spec)
    model = job.model()
    errors = load_errors(job.artifacts["predictions/linear"], model, to_table(table), spec.get("weight"))
    predictions = to_frame(model.predict(to_table(new), model.learn_intervals(errors, level)).table)
    return predictions.assign(
        is_covered=new["y"].between(predictions["low"], predictions["high"]),
        width=predictions["high"] - predictions["low"],
    )


@pytest.mark.parametrize("noise", NOISE)
def test_intervals_have_nominal_coverage_in_every_slice(noise):
    new = simulate_rows(noise, 20_000, 1)
    predictions = predict_with_intervals(simulate_rows(noise, 4000, 0), new)
    assert predictions["is_covered"].mean() == pytest.approx(0.9, abs=0.015)
    for parts in pd.qcut(predictions["predicted"], 5), pd.qcut(new["z"], 5), new["site"]:
        assert predictions.groupby(parts, observed=True)["is_covered"].mean().between(0.86, 0.94).all()
    assert predictions["width"].mean() < 1.03 * 2 * np.quantile(
        np.abs(new["y"] - predictions["predicted"]), 0.9
    )


@pytest.mark.parametrize(("level", "z"), [(0.5, 0.6745), (0.8, 1.2816), (0.99, 2.5758)])
def test_normal_errors_give_the_normal_width(level, z):
    predictions = predict_with_intervals(simulate_rows("even", 8000, 0), simulate_rows("even", 500, 1), level)
    assert predictions["width"].mean() == pytest.approx(2 * z, rel=0.05)


def test_intervals_weight_errors_by_row_weight():
    table = simulate_rows("set by a category", 4000, 0)
    table["w"] = np.where(table["site"] == "a", 1000.0, 1.0)
    predictions = predict_with_intervals(table, table[:500], weight="w", features=["x"])
    assert predictions["width"].mean() == pytest.approx(3 * 2 * 1.645, rel=0.07)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([9, 10, 40, 1200]), st.sampled_from([0, 1, 3]), st.floats(0, 1))
def test_degenerate_errors_give_finite_intervals_around_prediction(seed, n, decimals, exact):
    random = np.random.default_rng(seed)
    x = np.where(random.random(n) < 0.3, np.nan, random.normal(size=n).round(decimals))
    table = to_table({"x": x, "blank": np.full(n, np.nan), "kind": random.choice(["a", "b", None], n)})
    inputs, predicted = RawFeatures.from_columns(table.columns, n), np.nan_to_num(x) * random.integers(2)
    actual = predicted + random.standard_cauchy(n) * (random.random(n) > exact)
    held_out = HeldOutErrors(
        inputs, predicted, actual, np.ones(n), random.integers(random.integers(1, 9), size=n)
    )
    intervals = PredictionIntervals.learn(held_out, 0.9)
    low, high = intervals.predict_bounds(predicted, inputs, predict=None)
    possible = intervals.valid_range.clip(predicted)
    assert np.isfinite([low, high]).all() and (low <= possible).all() and (possible <= high).all()
    assert np.mean((low - 1e-9 <= actual) & (actual <= high + 1e-9)) >= 0.8


def test_intervals_of_impossible_predictions_stay_in_valid_range_and_keep_coverage():
    def make_rows(row_count, seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=row_count)
        return pd.DataFrame({"x": x, "y": np.exp(1.5 * x + 0.5 * random.normal(size=row_count))})

    predictions = predict_with_intervals(make_rows(1000, 0), make_rows(4000, 1))
    assert (predictions["predicted"] < 0).mean() > 0.1
    assert (predictions["low"] >= 0).all() and (predictions["high"] > 0).all()
    assert predictions["is_covered"].mean() == pytest.approx(0.9, abs=0.03)


def make_linear_rows(x, seed):
    return pd.DataFrame({"x": x, "y": 40 - 3 * x + np.random.default_rng(seed).normal(size=len(x))})


def test_intervals_follow_a_trend_through_zero():
    table, new = make_linear_rows(np.linspace(0, 10, 200), 0), make_linear_rows(np.linspace(13, 20, 200), 1)
    assert table["y"].min() > 0 and new["y"].mean() < -5
    predictions = predict_with_intervals(table, new)
    assert predictions["is_covered"].mean() >= 0.9 and predictions["width"].max() < 12


def test_intervals_of_a_flat_extrapolation_cover_the_continued_trend():
    table = make_linear_rows(np.linspace(0, 10, 200), 0)
    job = run_job(table, model={"learner": "knn"}, metrics=["mse"])
    model = job.model()
    intervals = model.learn_intervals(
        load_errors(job.artifacts["predictions/knn"], model, to_table(table), None), 0.9
    )
    new = make_linear_rows(np.linspace(-3, -1, 200), 1)
    predictions = to_frame(model.predict(to_table(new), intervals).table)
    assert (new["y"] - predictions["predicted"]).mean() > 5
    assert new["y"].between(predictions["low"], predictions["high"]).mean() >= 0.9


@pytest.mark.parametrize(("learner", "max_width"), [("linear", 8), ("tree", 100)])
def test_intervals_for_later_dates_widen_by_the_trend_that_the_model_omits(learner, max_width):
    days = np.arange(1100)
    rows = pd.DataFrame({"day": np.datetime64("2020-01-01", "s") + days.astype("timedelta64[D]")})
    rows["y"] = 200 + 0.1 * days + np.random.default_rng(0).normal(size=len(days))
    table, new = rows[:800], rows[800:].reset_index(drop=True)
    job = run_job(table, model={"learner": learner}, metrics=["mse"], time="day")
    model = job.model()
    errors = load_errors(job.artifacts[f"predictions/{learner}"], model, to_table(table), None)
    predictions = to_frame(model.predict(to_table(new), model.learn_intervals(errors, 0.9)).table)
    assert new["y"].between(predictions["low"], predictions["high"]).mean() >= 0.88
    assert (predictions["high"] - predictions["low"]).max() < max_width


def test_intervals_reject_level_too_high_for_error_count():
    with pytest.raises(
        InputError, match=r"interval: 0\.99 needs 99 out-of-fold errors, and this model has 50"
    ):
        predict_with_intervals(simulate_rows("even", 50, 0), simulate_rows("even", 5, 1), 0.99)
