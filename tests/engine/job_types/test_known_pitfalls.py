"""Bugs that users have reported against other tools, each with its correct result."""

import numpy as np
import pytest

from engine.fitting import evaluator
from engine.fitting.candidates import Candidate
from engine.fitting.search import Search
from engine.job_types.bootstrap import errors
from engine.learners.registry import LEARNERS
from engine.metrics.registry import METRICS
from tests.support.engine import run_job

CLASSIFIERS = [
    name for name, learner in LEARNERS.items() if "classification" in learner.tasks and name != "rectangle"
]
QUICK = {"random_forest": {"n_estimators": 3}, "boosting": {"n_estimators": 3}, "mlp": {"max_iter": 3}}


def build_quick_model(learner):
    return {"learner": learner, "params": QUICK.get(learner, {})}


def score_metric(y, p, metric, **spec):
    columns = {"y": y, "p": p} | spec.pop("more", {})
    job = run_job(columns, kind="score", metrics=[metric], resamples=20, **{"predictions": "p"} | spec)
    return job.result["models"][0]["metrics"][metric]


@pytest.mark.parametrize("learner", CLASSIFIERS)
def test_five_folds_with_classes_smaller_than_fold_count(learner):
    columns = {"x": np.arange(10.0) ** 1.5, "y": list("aaaaabbbbc")}
    job = run_job(columns, model=build_quick_model(learner), resampling={"k": 5})
    assert job.predictions()[["p_a", "p_b", "p_c"]].sum(axis=1).tolist() == pytest.approx([1] * 10)
    assert np.isfinite(job.result["metrics"]["log_loss"]["estimate"])
    assert "rare_class" in job.finding_codes


def test_auc_on_one_class_is_null_with_reason():
    columns = {"x": np.arange(12.0), "part": [0] * 8 + [1] * 4, "y": [0, 1] * 4 + [1] * 4}
    resampling = {"method": "predefined", "column": "part", "test_value": 1}
    held_out = run_job(columns, model={"learner": "logistic"}, resampling=resampling).result["metrics"][
        "roc_auc"
    ]
    for metric in (held_out, *(score_metric([label] * 3, [0.2, 0.5, 0.9], "roc_auc") for label in (0, 1))):
        assert metric["estimate"] is None and metric["interval"] is None and "one class" in metric["reason"]


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name != "rectangle"])
def test_category_only_in_test_fold_is_predicted(learner):
    x = np.random.default_rng(0).normal(size=24)
    y = x > 0 if learner in CLASSIFIERS else 5 + x + np.arange(24) % 2
    job = run_job(
        {"x": x, "c": ["p", "q"] * 11 + ["p", "only"], "y": y},
        model=build_quick_model(learner),
        resampling={"k": 3},
    )
    assert len(job.predictions().dropna()) == 24


def test_r2_under_leave_one_out_is_pooled():
    columns = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 6, 8, 10]}
    job = run_job(columns, model={"learner": "linear"}, resampling={"method": "leave_one_out"})
    assert job.result["metrics"]["r2"]["estimate"] == pytest.approx(1)


@pytest.mark.parametrize("metric", ["average_precision", "roc_auc", "f1"])
def test_metrics_with_first_class_as_positive_label(metric):
    spec = {"positive_label": 0, "predictions": {"probabilities": {"1": "p"}}}
    assert score_metric([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], metric, **spec)["estimate"] == 1
    columns = {"x": [*range(6), *range(20, 26)], "y": [0] * 6 + [1] * 6}
    job = run_job(columns, model={"learner": "logistic"}, positive_label=0, resampling={"k": 3})
    assert job.result["metrics"][metric]["estimate"] == 1


@pytest.mark.parametrize("tied", [0, 0.5, 1])
@pytest.mark.parametrize("positive_row", [0, 9])
def test_average_precision_of_tied_scores_equals_prevalence(tied, positive_row):
    y = (np.arange(10) == positive_row) * 1
    assert score_metric(y, [tied] * 10, "average_precision")["estimate"] == pytest.approx(0.1)


@pytest.fixture
def requested_splits(monkeypatch):
    """Return a list that records the training and test rows of every requested fit, inner ones included."""
    recorded_splits, run = [], evaluator.Evaluator.run

    def record_and_run(self, requests, ask):
        for splits in (request.splits for request in requests):
            recorded_splits.extend(
                (splits.get_training_rows(index), splits.get_test_rows(index)) for index in range(len(splits))
            )
        return run(self, requests, ask)

    monkeypatch.setattr(evaluator.Evaluator, "run", record_and_run)
    return recorded_splits


TUNED = {"learner": "ridge", "grid": {"alpha": [0.1, 10]}}


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"resampling": {"k": 2}},
        {"resampling": {"k": 5}, "inner": {"k": 3}},
        {"resampling": {"method": "leave_one_out"}, "inner": {"method": "leave_one_out"}},
        {"resampling": {"method": "holdout"}, "inner": {"method": "subsample"}},
        {"resampling": {"method": "bootstrap", "repeats": 5}},
        {"kind": "permutation_test", "permutations": 2},
    ],
)
def test_no_group_is_on_both_sides_of_any_split(spec, requested_splits):
    rng = np.random.default_rng(0)
    ids = rng.permutation(20) // 2
    job = run_job(
        {"id": ids, "x": rng.normal(size=20), "y": rng.normal(size=20)}, group="id", model=TUNED, **spec
    )
    assert len(requested_splits) > 2 * len(job.splits)
    assert not any(set(ids[train]) & set(ids[test]) for train, test in requested_splits)


def test_metrics_use_sample_weights():
    assert score_metric([1, 0], [1, 1], "accuracy", weight="w", more={"w": [9, 1]})[
        "estimate"
    ] == pytest.approx(0.9)
    columns = {"y": [1, 1, 0, 1, 0], "w": [1, 1, 1, 9, 1], "part": [0, 0, 0, 1, 1]}
    resampling = {"method": "predefined", "column": "part", "test_value": 1}
    job = run_job(columns, model={"learner": "constant"}, weight="w", resampling=resampling)
    assert job.result["metrics"]["accuracy"]["estimate"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("days", "model"), [([1, 1, 1, 2, 2, 2, 3, 3], {"learner": "ridge"}), (np.arange(60)[::-1] // 3, TUNED)]
)
def test_training_dates_are_strictly_earlier(days, model, requested_splits):
    rng, days = np.random.default_rng(0), np.array(days)
    columns = {"date": np.datetime64("2024-01-01") + days, "x": rng.normal(size=len(days))}
    run_job(columns | {"y": rng.normal(size=len(days))}, time="date", model=model)
    assert requested_splits and all(days[train].max() < days[test].min() for train, test in requested_splits)


def test_feature_selection_on_noise_has_chance_level_auc():
    aucs = []
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(5000, 100))
        columns = {f"x{index}": values for index, values in enumerate(x)} | {"y": np.arange(100) % 2}
        model = {"learner": "logistic", "params": {"top_features": 20}}
        aucs.append(
            run_job(columns, model=model, resampling={"k": 5}).result["metrics"]["roc_auc"]["estimate"]
        )
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.1)  # Selecting on all the rows gives over 0.9.


def test_632_plus_when_training_error_is_above_the_no_information_rate():
    assert errors.compute_632_plus(2, 1, 1.5) == pytest.approx(1.368)


def test_one_standard_error_rule_selects_strongest_penalty():
    search = Search(
        [Candidate(LEARNERS["ridge"], LEARNERS["ridge"].params(alpha=a)) for a in (0.01, 0.1, 1)],
        METRICS["mse"],
    )
    losses, is_eligible = np.array([[0.21, 0.20, 0.21]]), np.ones((1, 3), dtype=bool)
    assert search.select_candidates(losses, np.full((1, 3), 0.02), is_eligible, 0).tolist() == [2]
    assert search.select_candidates(losses, None, is_eligible, 0).tolist() == [1]


def test_r2_is_not_a_squared_correlation():
    assert score_metric([1, 2, 3], [3, 2, 1], "r2")["estimate"] == pytest.approx(-3)


def test_group_level_labels_with_perfect_feature_give_minimum_p_value():
    patient = np.repeat(np.arange(20), 3)
    columns = {
        "patient": patient,
        "x": patient % 2 + np.random.default_rng(0).normal(0, 0.01, 60),
        "y": patient % 2,
    }
    spec = {
        "kind": "permutation_test",
        "group": "patient",
        "model": {"learner": "naive_bayes"},
        "permutations": 99,
    }
    result = run_job(columns, **spec).result
    assert (result["permuted"], result["p_value"]) == ("whole groups", 0.01)
