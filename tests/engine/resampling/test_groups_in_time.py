"""Splits with both `group` and `time`, and on tables with few distinct times."""

import numpy as np
import pandas as pd
import pytest

from engine.errors import InputError
from engine.resampling.defaults import build_resampler
from engine.resampling.spec import Resampling
from tests.support.engine import plan_job, run_job, to_table

TUNED = {"learner": "ridge", "grid": {"alpha": [0.1, 10]}}


def make_visits_table(n_visits, n_patients=30, stagger=0):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(n_patients), n_visits)
    marker, level = rng.normal(size=(2, n_patients))[:, patient]
    time = np.tile(np.arange(n_visits), n_patients) + stagger * patient
    noise = rng.normal(size=(2, len(patient))) / 100
    return pd.DataFrame({"patient": patient, "t": time, "x": marker + noise[0], "y": level + noise[1]})


@pytest.mark.parametrize("stagger", [0, 1, 5])
@pytest.mark.parametrize(
    "method", ["time_series", "holdout", "kfold", "leave_one_out", "subsample", "bootstrap"]
)
def test_no_group_is_on_both_sides_of_an_outer_or_an_inner_split(method, stagger):
    frame = make_visits_table(6, stagger=stagger)
    plan = plan_job(frame, model=TUNED, group="patient", time="t", resampling={"method": method})
    inner = build_resampler(Resampling(), "inner", plan.data, to_table(frame))
    for train, test in map(plan.scheme.get_split_rows, range(min(len(plan.scheme), 10))):
        inner_splits = inner.build_splits(plan.data, 0, train)
        for a, b in [(train, test), *map(inner_splits.get_split_rows, range(len(inner_splits)))]:
            assert len(a) and len(b) and not set(frame.patient[a]) & set(frame.patient[b])
        if method in ("time_series", "holdout"):
            assert frame.t[train].max() < frame.t[test].min()


def test_group_with_time_tests_later_rows_once_and_prevents_memorization():
    frame, spec = (
        make_visits_table(8),
        {"model": {"learner": "knn", "params": {"n_neighbors": 1}}, "time": "t", "features": ["x"]},
    )
    new, known = run_job(frame, group="patient", **spec), run_job(frame, series="patient", **spec)
    assert new.predictions().row.tolist() == frame.index[frame.t >= 2].tolist()
    assert (
        new.result["metrics"]["rmse"]["estimate"]
        > frame.y.std()
        > 1.5 * known.result["metrics"]["rmse"]["estimate"]
    )


@pytest.mark.parametrize("n_visits", [2, 3, 6])
@pytest.mark.parametrize("role", [{"group": "patient"}, {"series": "patient"}, {}])
def test_tuning_with_few_distinct_times(n_visits, role):
    job = run_job(make_visits_table(n_visits), kind="model_selection", models=[TUNED], time="t", **role)
    assert all(candidate["validation"] > 0 for candidate in job.result["candidates"])
    assert job.result["metrics"]["rmse"]["interval"] is not None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"series": "patient"}, "series needs `time`"),
        ({"series": "patient", "group": "patient", "time": "t"}, "another role"),
        ({"group": "site", "time": "t"}, "name the column in `series`"),
        (
            {"group": "patient", "time": "t", "resampling": {"method": "predefined", "column": "t"}},
            "both sides",
        ),
    ],
)
def test_plan_rejects_incompatible_roles(fields, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_visits_table(6).assign(site="only"), model=TUNED, **fields)
