"""Splits, and the separation of their training and test sets."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

from engine.errors import InputError
from engine.learners.linear.ridge import Ridge
from tests.support.engine import plan_job, run_job

CONSTANT = {"learner": "constant"}
METHODS = [
    {"k": 3},
    {"method": "kfold", "k": 3},
    {"method": "leave_one_out"},
    {"method": "holdout"},
    {"method": "subsample", "repeats": 3, "test_fraction": 0.3},
    {"method": "bootstrap", "repeats": 3},
]


def make_table(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "y": rng.normal(size=n_rows),
            "label": rng.choice(["a", "b", "c"], n_rows, p=[0.6, 0.3, 0.1]),
            "g": rng.permutation(np.arange(n_rows) % 12),
            "t": rng.permutation(np.arange(n_rows) % 15),
        }
    )


def to_lists(splits):
    return [(list(train), list(test)) for train, test in splits]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6),
    st.integers(30, 90),
    st.sampled_from(METHODS),
    st.sampled_from(["g", "t", None]),
    st.booleans(),
)
def test_no_unit_is_on_both_sides(seed, n_rows, resampling, column, classes):
    frame = make_table(n_rows, seed)
    role = {"g": {"group": "g"}, "t": {"time": "t"}, None: {}}[column]
    job = run_job(
        frame, target="label" if classes else "y", model=CONSTANT, resampling=resampling, seed=seed, **role
    )
    units = frame[column].to_numpy() if column else np.arange(n_rows)
    for train, test in job.splits:
        assert len(train)
        assert not set(units[train]) & set(units[test])
    predictions = job.predictions()
    for split, rows in predictions.groupby("split")["row"]:
        assert list(rows) == list(job.splits[split][1])


@pytest.mark.parametrize("role", [{"group": "g"}, {"time": "t"}, {}], ids=["group", "time", "rows"])
@pytest.mark.parametrize(
    "spec",
    [
        {"resampling": {"k": 3}},
        {"resampling": {"method": "holdout"}},
        {"resampling": {"k": 3}, "inner": {"method": "leave_one_out"}},
        {"kind": "bootstrap", "resamples": 3, "metrics": []},
        {"kind": "fit"},
    ],
    ids=["folds", "holdout", "inner each unit", "bootstrap", "fit"],
)
def test_inner_splits_respect_group_and_time(role, spec):
    frame, recorded_splits = make_table(), []
    original_fit = Ridge.fit

    def spying_fit(self, train, candidates):
        if train.x_test is not None:
            test_rows = np.abs(train.x_test - frame["x"].to_numpy()).argmin(axis=1)
            recorded_splits.append((train.rows, test_rows))
        return original_fit(self, train, candidates)

    model = {"learner": "ridge", "params": {"scale": False}, "grid": {"alpha": [1, 10]}}
    with mock.patch.multiple(Ridge, build_fast_path=lambda *_: None, fit=spying_fit, uses_test_rows=True):
        run_job(frame, features=["x"], model=model, **spec, **role)
    units = frame[next(iter(role.values()))].to_numpy() if role else np.arange(len(frame))
    assert len(recorded_splits) >= 3
    for train, test in recorded_splits:
        assert not set(units[train]) & set(units[test])
        if "time" in role and "inner" not in spec:
            assert units[train].max() < units[test].min()


def test_unshuffled_folds_match_sklearn():
    frame = make_table(47)
    job = run_job(frame, model=CONSTANT, resampling={"k": 4, "shuffle": False})
    assert to_lists(job.splits) == to_lists(KFold(4).split(frame))
    job = run_job(frame, target="label", model=CONSTANT, resampling={"k": 3, "shuffle": False})
    assert to_lists(job.splits) == to_lists(StratifiedKFold(3).split(frame, frame["label"]))


@pytest.mark.parametrize("options", [{}, {"gap": 2}, {"horizon": 3, "window": 10}])
def test_time_series_splits_match_sklearn(options):
    frame = make_table(50).assign(t=np.arange(50))
    job = run_job(frame, model=CONSTANT, time="t", resampling={"k": 4} | options)
    reference = TimeSeriesSplit(
        4, gap=options.get("gap", 0), test_size=options.get("horizon"), max_train_size=options.get("window")
    )
    assert to_lists(job.splits) == to_lists(reference.split(frame))


@pytest.mark.parametrize(
    "resampling", [{"k": 5, "repeats": 3}, {"method": "subsample", "test_fraction": 0.2}]
)
def test_stratified_splits_keep_proportions_and_repeats_differ(resampling):
    frame = make_table(200)
    job = run_job(frame, target="label", model=CONSTANT, resampling=resampling)
    for _, test in job.splits:
        assert (frame["label"][test].value_counts() - frame["label"].value_counts() / 5).abs().max() <= 1
    assert len({tuple(test) for _, test in job.splits}) == len(job.splits) >= 10


def test_splits_use_dataset_row_indices_when_targets_are_missing():
    frame = make_table(30)
    frame.loc[[0, 7], "y"] = np.nan
    job = run_job(frame, model=CONSTANT)
    assert sorted(np.concatenate([test for _, test in job.splits])) == sorted(set(range(30)) - {0, 7})
    np.testing.assert_array_equal(job.predictions()["actual"], frame["y"].dropna())
    assert "rows_without_target" in job.finding_codes


def test_predefined_leaves_out_each_value_in_sorted_order():
    frame = make_table()
    job = run_job(frame, model=CONSTANT, resampling={"method": "predefined", "column": "LABEL"})
    assert [set(frame["label"][test]) for _, test in job.splits] == [{"a"}, {"b"}, {"c"}]
    assert "label" not in job.spec["features"]


def test_last_value_baseline_is_per_series():
    frame = pd.DataFrame({"t": [1, 1, 2, 2, 3, 3], "g": list("ababab"), "y": [1.5, 10, 2.5, 13, 4.5, 17]})
    result = run_job(frame, model=CONSTANT, time="t", series="g", metrics=["mae"]).result
    assert result["metrics"]["mae"]["last_value"] == pytest.approx((1 + 3 + 2 + 4) / 4)


def test_kfold_with_time_reports_trains_on_the_future():
    assert (
        "trains_on_the_future"
        in run_job(make_table(), model=CONSTANT, time="t", resampling={"method": "kfold"}).finding_codes
    )
    assert "trains_on_the_future" not in run_job(make_table(), model=CONSTANT, time="t").finding_codes


def test_default_k_is_capped_at_row_count():
    assert plan_job(make_table(6), model=CONSTANT).spec.resampling.k == 6


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"resampling": {"k": 13}, "group": "g"}, "only 12 groups in the column 'g'"),
        ({"resampling": {"k": 1}}, "at least 2"),
        ({"resampling": {"method": "time_series"}}, "needs `time`"),
        ({"resampling": {"method": "leave_one_out", "k": 3}}, "resampling.k does not apply"),
        ({"resampling": {"gap": 20}, "time": "t"}, "Lower gap"),
        ({"resampling": {"stratify": True}}, "needs classes"),
        ({"resampling": {"method": "predefined"}}, "column is required"),
        ({"resampling": {"method": "predefined", "column": "label", "test_value": "z"}}, "'a', 'b', 'c'"),
        ({"resampling": {"method": "predefined", "column": "label"}, "group": "g"}, "both sides"),
        ({"resampling": {"method": "remaining_folds"}}, "only for inner"),
    ],
)
def test_plan_rejects_invalid_resampling(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_table(), model=CONSTANT, **spec)
