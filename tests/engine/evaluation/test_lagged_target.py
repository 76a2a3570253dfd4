"""Features that are built from the target's recent values, and ordinary forecasting jobs that must raise no alarm."""

import numpy as np
import pytest

from tests.support.engine import plan_job, run_job
from tests.support.panels import make_panel

SPEC = {"time": "month", "series": "shop", "horizon": 6, "model": {"learner": "seasonal_naive"}}


def list_critical_findings(frame, **spec):
    return [finding for finding in plan_job(frame, **SPEC | spec).data_findings if finding.undermines_answer]


def add_feature(frame, build):
    return frame.assign(x=frame.groupby("shop").y.transform(build)).sample(frac=1, random_state=0)


@pytest.mark.parametrize("series_count", [1, 20])
@pytest.mark.parametrize(
    ("build", "lag"),
    [
        (lambda y: y.shift(1), 1),
        (lambda y: y.shift(5).fillna(0), 5),
        (lambda y: np.log1p(y.shift(2)), 2),
        (lambda y: y.shift(1).rolling(12).mean().round(2), 1),
        (lambda y: y.shift(5).rolling(3).sum(), 5),
        (lambda y: y.shift(1).diff(), 1),
        (lambda y: y.shift(2).diff(12), 2),
        (lambda y: y.shift(1).ewm(alpha=0.3, adjust=False).mean(), 1),
        (lambda y: y.rolling(3).mean(), 0),
        (lambda y: y.diff(), 0),
    ],
)
def test_lag_below_horizon_undermines_answer(build, lag, series_count):
    findings = list_critical_findings(add_feature(make_panel(series_count, 96), build))
    [message] = [finding.message for finding in findings if finding.code == "lag_within_horizon"]
    assert f"'x' (lag {lag})" in message and "`past_features`" in message


@pytest.mark.parametrize("series_count", [1, 40])
@pytest.mark.parametrize(
    "build",
    [
        lambda y: y.shift(6),
        lambda y: y.shift(12),
        lambda y: y.shift(6).rolling(4).mean().round(2),
        lambda y: y.shift(6).diff(),
        lambda y: y.iloc[:12].mean(),
        lambda y: np.arange(len(y)) % 12,
        lambda y: np.sin(np.arange(len(y)) * np.pi / 6),
        lambda y: 1.0 * (np.arange(len(y)) == 70),
    ],
)
def test_feature_known_at_origin_raises_no_alarm(build, series_count):
    frame = make_panel(series_count, 96)
    frame["y"] *= 3.0 ** frame.groupby("shop").ngroup().mod(10)
    assert list_critical_findings(add_feature(frame, build)) == []


@pytest.mark.parametrize("seed", range(10))
def test_feature_that_drives_the_target_is_not_taken_for_a_lag(seed):
    frame, rng = make_panel(1 + seed % 3, 48, seed), np.random.default_rng(seed)
    frame["x"] = rng.normal(size=len(frame))
    frame["y"] = (
        100 + 10 * frame.x + 5 * frame.x.shift(1, fill_value=0) * (seed % 2) + rng.normal(size=len(frame))
    )
    assert "lag_within_horizon" not in [finding.code for finding in list_critical_findings(frame)]


def test_lag_is_valid_one_step_ahead_or_as_past_feature():
    frame = add_feature(make_panel(3, 60), lambda y: y.shift(1))
    assert (
        list_critical_findings(frame, horizon=1) == list_critical_findings(frame, past_features=["x"]) == []
    )
    assert len(list_critical_findings(frame, horizon=1, resampling={"gap": 1})) == 1


def test_lag_blocks_the_gate_of_a_tabular_learner_until_accepted():
    walks = 100 + np.random.default_rng(0).normal(size=(5, 96)).cumsum(axis=1)
    frame = add_feature(make_panel(5, 96).assign(y=walks.ravel()), lambda y: y.shift(1))
    spec = {
        "time": "month",
        "series": "shop",
        "model": {"learner": "ridge"},
        "features": ["x"],
        "resampling": {"horizon": 6},
    }
    spec |= {"require": [{"metric": "rmse", "at_most": 1000}]}
    assert run_job(frame, **spec).result["verdict"] == "inconclusive"
    assert run_job(frame, accept_findings=["lag_within_horizon"], **spec).result["verdict"] == "pass"


def test_copy_of_target_is_still_a_leak_in_a_panel():
    frame = add_feature(make_panel(20, 60), lambda y: 2 * y)
    assert [finding.code for finding in list_critical_findings(frame)] == ["target_leak"]
