"""Duplicate rows stay on one side of every split, and count as one unit."""

import numpy as np
import pytest

from engine.fitting.artifacts import load_errors
from engine.fitting.prediction_intervals import PredictionIntervals
from tests.support.engine import plan_job, run_job, to_table

NEAREST = {"learner": "knn", "params": {"n_neighbors": 1}}
TUNED = {"learner": "knn", "grid": {"n_neighbors": [1, 60]}}
RIDGE = {"learner": "ridge"}
SOURCE_COUNT = 150
SOURCES = np.random.default_rng(0).permutation(np.arange(3 * SOURCE_COUNT) % SOURCE_COUNT)


def make_noise(row_count, seed=1):
    return dict(
        zip(["a", "b", "c", "y"], np.random.default_rng(seed).normal(size=(4, row_count)), strict=True)
    )


DISTINCT = make_noise(SOURCE_COUNT)
COPIED = {name: values[SOURCES] for name, values in DISTINCT.items()}


def get_finding(result):
    [finding] = [finding for finding in result["findings"] if finding["code"] == "duplicate_rows"]
    return finding


def separates_duplicates(splits):
    return any(np.isin(SOURCES[test], SOURCES[train]).any() for train, test in splits)


@pytest.mark.parametrize(
    "resampling",
    [
        {},
        {"k": 4, "repeats": 2},
        {"k": 4, "shuffle": False},
        {"method": "holdout"},
        {"method": "leave_one_out"},
        {"method": "subsample", "repeats": 3},
        {"method": "bootstrap", "repeats": 3},
    ],
    ids=str,
)
def test_no_resampling_separates_duplicates(resampling):
    job = run_job(COPIED, model=RIDGE, resampling=resampling)
    assert not separates_duplicates(job.splits)
    assert "undermines_answer" not in get_finding(job.result)
    assert f"{SOURCE_COUNT} groups" in get_finding(job.result)["message"]


@pytest.mark.parametrize(
    "spec",
    [
        {"model": TUNED},
        {"model": TUNED, "inner": {"k": 3}},
        {"kind": "model_selection", "models": [TUNED], "race": True},
    ],
    ids=["remaining_folds", "inner_kfold", "race"],
)
def test_tuning_on_duplicated_noise_gives_rmse_of_noise(spec):
    result = run_job(COPIED, **spec).result
    assert result["metrics"]["rmse"]["estimate"] == pytest.approx(DISTINCT["y"].std(), rel=0.06)
    assert result["model"]["params"]["n_neighbors"] == 60


def test_fit_tunes_without_separating_duplicates():
    assert run_job(COPIED, kind="fit", model=TUNED).result["model"]["params"]["n_neighbors"] == 60


def test_bootstrap_learning_curve_and_permutation_test_find_no_signal_in_duplicated_noise():
    bootstrap = run_job(COPIED, kind="bootstrap", model=NEAREST, resamples=10).result
    assert "no_better_than_baseline" in [finding["code"] for finding in bootstrap["findings"]]
    curve = run_job(COPIED, kind="learning_curve", model=NEAREST).result
    assert min(point["validation"] for point in curve["points"]) > 1
    permutation = run_job(COPIED, kind="permutation_test", model=NEAREST, permutations=19).result
    assert permutation["permuted"] == "whole groups" and permutation["p_value"] > 0.05


@pytest.mark.parametrize(
    "spec", [{"model": RIDGE}, {"kind": "score", "predictions": "a", "features": ["b"], "resamples": 200}]
)
def test_interval_is_as_wide_as_without_duplicates(spec):
    results = [run_job(columns, **spec).result for columns in (COPIED, DISTINCT)]
    copied, distinct = (
        np.ptp(result.get("models", [result])[0]["metrics"]["rmse"]["interval"]) for result in results
    )
    assert copied == pytest.approx(distinct, rel=0.25)


def test_prediction_intervals_count_each_source_row_once_and_cover_new_rows():
    job = run_job(COPIED, model=NEAREST)
    errors = load_errors(job.artifacts["predictions/knn"], job.model(), to_table(COPIED), None)
    assert sorted(errors.actual) == sorted(DISTINCT["y"])
    new_rows = make_noise(2000, seed=2)
    predictions = job.model().predict(to_table(new_rows), PredictionIntervals.learn(errors, 0.9)).table
    low, high = (column.values for column in predictions.columns[-2:])
    assert np.mean((low <= new_rows["y"]) & (new_rows["y"] <= high)) == pytest.approx(0.9, abs=0.06)


def test_returned_spec_resubmits_to_same_result():
    job = run_job(COPIED, model=TUNED)
    assert job.spec["group"] is None
    assert run_job(COPIED, **job.spec).result == job.result


def test_declared_groups_that_share_duplicates_are_merged():
    visits = np.empty(len(SOURCES), dtype=int)
    visits[np.argsort(SOURCES, kind="stable")] = np.tile([0, 1, 2], SOURCE_COUNT)
    patients = SOURCES // 5 * 3 + visits
    job = run_job(COPIED | {"patient": patients}, model=RIDGE, group="patient")
    assert not separates_duplicates(job.splits)
    assert not any(np.isin(patients[test], patients[train]).any() for train, test in job.splits)
    assert "were merged, so splits and intervals rest on 30 groups" in get_finding(job.result)["message"]


@pytest.mark.parametrize(
    "spec",
    [
        {"group": "part"},
        {"time": "part", "features": ["a", "b", "c"]},
        {"resampling": {"method": "predefined", "column": "part"}},
        {"resampling": {"method": "predefined", "column": "part", "test_value": 2}},
    ],
    ids=["group", "time", "predefined", "test_value"],
)
def test_declared_splits_that_separate_duplicates_are_kept_and_undermine_answer(spec):
    parts = np.arange(len(SOURCES)) % 4
    job = run_job(COPIED | {"part": parts}, model=RIDGE, **spec)
    assert all(len(set(parts[test])) == 1 for _, test in job.splits)
    assert get_finding(job.result)["undermines_answer"]


def test_predefined_folds_that_keep_duplicates_together_do_not_undermine_answer():
    resampling = {"method": "predefined", "column": "part"}
    job = run_job(COPIED | {"part": SOURCES % 4}, model=TUNED, resampling=resampling, inner={"k": 3})
    assert "undermines_answer" not in get_finding(job.result)
    assert job.result["model"]["params"]["n_neighbors"] == 60


def test_many_copies_do_not_make_noise_look_like_a_leak():
    plan = plan_job({name: np.repeat(values[:40], 20) for name, values in DISTINCT.items()}, model=RIDGE)
    assert plan.strengths.explained.max() < 0.3
