"""Nested selection against scikit-learn's nested search, and each selection rule."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.engine import run_job

CS = [0.003, 0.03, 0.3, 30.0]
LOGISTIC = {"learner": "logistic", "grid": {"C": CS}}


def make_table(n_rows=120, n_columns=12, classes=False, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_columns))
    y = x[:, :3].sum(axis=1) + 2 * rng.normal(size=n_rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=(y > 0.8) * 1 if classes else y)


def make_cubic_table(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 100)
    return {"x": x, "y": x + x**2 + x**3 + 0.5 * rng.normal(size=100)}


def get_arrays_and_folds(frame, job):
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy(), job.predictions()["split"].to_numpy()


def build_logistic_pipeline(c=1.0):
    return make_pipeline(StandardScaler(), LogisticRegression(C=c, tol=1e-10, solver="newton-cholesky"))


def run_selection(columns, models, **spec):
    return run_job(columns, kind="model_selection", models=models, **spec)


@pytest.mark.parametrize(("metric", "scoring"), [("log_loss", "neg_log_loss"), ("roc_auc", "roc_auc")])
def test_nested_selection_matches_grid_search_cv(metric, scoring):
    frame = make_table(classes=True)
    job = run_selection(frame, [LOGISTIC], outer={"k": 4}, metrics=[metric])
    x, y, folds = get_arrays_and_folds(frame, job)
    for (train, test), split in zip(job.splits, job.result["outer_splits"], strict=True):
        search = GridSearchCV(
            build_logistic_pipeline(),
            {"logisticregression__C": CS},
            scoring=scoring,
            cv=PredefinedSplit(folds[train]),
        )
        search.fit(x[train], y[train])
        assert split["params"]["C"] == search.best_params_["logisticregression__C"]
        np.testing.assert_allclose(
            job.predictions()["p_1"][test], search.predict_proba(x[test])[:, 1], atol=1e-5
        )


def test_remaining_folds_share_fits_between_outer_folds():
    job = run_selection(make_table(classes=True), [LOGISTIC])
    assert job.spec["inner"] == {"method": "remaining_folds"}
    assert job.refit_count == 45 + 10 + 1  # Pairs, outer folds, and the candidates' training scores.


def test_average_precision_is_pooled_over_the_inner_folds():
    frame = make_table(classes=True)
    job = run_selection(frame, [LOGISTIC], outer={"k": 4}, metrics=["average_precision"])
    x, y, folds = get_arrays_and_folds(frame, job)
    for c, candidate in zip(CS, job.result["candidates"], strict=True):
        scores = cross_val_predict(
            build_logistic_pipeline(c), x, y, cv=PredefinedSplit(folds), method="predict_proba"
        )[:, 1]
        assert candidate["validation"] == pytest.approx(average_precision_score(y, scores))
        assert candidate["train"] == pytest.approx(
            average_precision_score(y, build_logistic_pipeline(c).fit(x, y).decision_function(x))
        )


def test_threshold_is_tuned_on_inner_folds_only():
    frame = make_table(classes=True)
    job = run_selection(frame, [{"learner": "logistic"}], outer={"k": 4}, threshold={"metric": "f1"})
    x, y, folds = get_arrays_and_folds(frame, job)
    predictions = job.predictions()
    for (train, test), split in zip(job.splits, job.result["outer_splits"], strict=True):
        inner = cross_val_predict(
            build_logistic_pipeline(),
            x[train],
            y[train],
            cv=PredefinedSplit(folds[train]),
            method="predict_proba",
        )[:, 1]
        best = max(f1_score(y[train], inner >= threshold) for threshold in inner[inner < 0.8][::3])
        assert f1_score(y[train], inner >= split["threshold"]) >= best - 1e-12
        assert list(predictions["predicted"][test]) == list(predictions["p_1"][test] >= split["threshold"])
    final_predictions = job.predict(frame)
    assert list(final_predictions["predicted"]) == list(
        final_predictions["p_1"] >= job.result["model"]["threshold"]
    )
    assert job.result["model"]["threshold"] != 0.5


def test_one_standard_error_rule_matches_reference():
    frame, alphas = make_table(), np.geomspace(1, 1000, 13).tolist()
    spec = {"outer": {"k": 5}, "metrics": ["mse"], "rule": "one_standard_error"}
    job = run_selection(frame, [{"learner": "ridge", "grid": {"alpha": alphas}}], **spec)
    x, y, folds = get_arrays_and_folds(frame, job)

    def select_reference(rows):
        models = [make_pipeline(StandardScaler(), Ridge(alpha)) for alpha in alphas]
        cv = PredefinedSplit(folds[rows])
        errors = -np.array(
            [cross_val_score(m, x[rows], y[rows], cv=cv, scoring="neg_mean_squared_error") for m in models]
        )
        means, standard_errors = errors.mean(axis=1), errors.std(axis=1, ddof=1) / np.sqrt(errors.shape[1])
        within = np.flatnonzero(means <= means.min() + standard_errors[means.argmin()])
        assert within[-1] > means.argmin()
        return alphas[within[-1]], standard_errors

    alpha, standard_errors = select_reference(np.arange(len(y)))
    assert job.result["model"]["params"]["alpha"] == alpha
    np.testing.assert_allclose(
        [candidate["std_error"] for candidate in job.result["candidates"]], standard_errors, rtol=1e-6
    )
    assert job.result["outer_splits"][0]["params"]["alpha"] == select_reference(job.splits[0][0])[0]


def test_tie_selects_simplest_candidate():
    x = np.arange(12.0)
    job = run_selection({"x": x, "y": 2 * x + 0.5}, [{"learner": "linear", "grid": {"degree": [4, 2, 1, 3]}}])
    assert {split["params"]["degree"] for split in job.result["outer_splits"]} == {1}
    assert job.result["stability"]["same_candidate"] == 1


@pytest.mark.parametrize("on", ["train", "validation"])
def test_stop_when_converged_stops_at_plateau(on):
    models = [{"learner": "linear", "grid": {"degree": list(range(1, 10))}}]
    job = run_selection(make_cubic_table(), models, stop_when_converged={"on": on, "tolerance": 0.1})
    assert [candidate["params"]["degree"] for candidate in job.result["candidates"]] == [1, 2, 3, 4]
    assert max(split["params"]["degree"] for split in job.result["outer_splits"]) <= 4
    best = min(job.result["candidates"], key=lambda candidate: candidate["validation"])
    assert best["selected"]


def test_each_final_rule_selects_expected_candidate():
    models = [{"learner": "ridge", "grid": {"alpha": np.geomspace(1, 300, 20).tolist()}}]
    results = {
        final: run_selection(make_table(40), models, final=final).result
        for final in ("refit", "most_frequent", "best_outer_split")
    }
    alphas = {final: result["model"]["params"]["alpha"] for final, result in results.items()}
    splits = results["refit"]["outer_splits"]
    selected_alphas = [split["params"]["alpha"] for split in splits]
    assert (
        alphas["refit"]
        == min(results["refit"]["candidates"], key=lambda c: c["validation"])["params"]["alpha"]
    )
    assert alphas["most_frequent"] == max(
        selected_alphas, key=lambda alpha: (selected_alphas.count(alpha), alpha)
    )
    assert alphas["best_outer_split"] == min(splits, key=lambda split: split["score"])["params"]["alpha"]
    assert len(set(alphas.values())) > 1


def test_failed_candidate_is_not_selected():
    columns = make_cubic_table()
    job = run_selection(
        {"x": columns["x"] * 1e60, "y": columns["y"]}, [{"learner": "ridge", "grid": {"degree": [1, 6]}}]
    )
    assert job.result["model"]["params"]["degree"] == 1
    assert job.result["candidates"][1]["validation"] is None
    assert "candidates_without_score" in job.finding_codes


def test_nested_holdouts_select_true_degree():
    holdouts = {"outer": {"method": "holdout"}, "inner": {"method": "holdout", "test_fraction": 1 / 3}}
    job = run_selection(
        make_cubic_table(), [{"learner": "linear", "grid": {"degree": [1, 2, 3]}}], **holdouts
    )
    assert [(len(train), len(test)) for train, test in job.splits] == [(75, 25)]
    assert job.result["outer_splits"][0]["params"] == {"degree": 3}


def test_selection_across_learners_and_feature_counts():
    models = [
        {"learner": "constant"},
        {"learner": "linear", "grid": {"forward_features": [1, 3, 12]}},
        {"learner": "tree"},
    ]
    result = run_selection(make_table(400), models).result
    assert [candidate["name"] for candidate in result["candidates"]] == ["constant", *["linear"] * 3, "tree"]
    assert result["model"]["selected_features"] == ["x0", "x1", "x2"]


@pytest.mark.parametrize("classes", [False, True])
def test_resolved_default_spec_reproduces_result(classes):
    frame = make_table(60, 3, classes)
    job = run_job(frame, kind="model_selection", outer={"k": 3})
    assert len(job.spec["models"]) >= 5
    rerun = run_job(frame, **job.spec)
    assert rerun.spec == job.spec
    assert rerun.result == job.result
