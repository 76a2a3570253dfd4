"""The contract that every learner satisfies."""

import numpy as np
import pandas as pd
import pytest

from engine.learners.registry import LEARNERS
from tests.support.engine import plan_job, run_job

TARGETS = {"amount": "regression", "two": "classification", "three": "classification"}
QUICK_PARAMS = {
    "random_forest": {"n_estimators": 8},
    "extra_trees": {"n_estimators": 8},
    "boosting": {"n_estimators": 8},
    "stochastic_boosting": {"n_estimators": 8, "learning_rate": 0.2},
    "mlp": {"max_iter": 15, "hidden_layer_sizes": [6]},
    "tabular_mlp": {"n_steps": 30},
}
SOLVER_TOLERANCE = 2e-5
HOLDOUT = {"method": "predefined", "column": "side", "test_value": "test"}

parametrize_learners = pytest.mark.parametrize(
    ("learner", "target"),
    [
        (name, target)
        for name, learner in LEARNERS.items()
        for target, task in TARGETS.items()
        if task in learner.tasks
    ],
)


def make_table(n_rows=90):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, n_rows))
    soil = rng.choice(["clay", "loam", "sand", None], n_rows)
    amount = 2 * a + b + (soil == "clay") + 0.5 * rng.normal(size=n_rows)
    b[::9] = np.nan
    frame = pd.DataFrame(
        {"a": a, "b": 50 * b, "soil": soil, "w": rng.uniform(0.5, 2, n_rows), "amount": amount}
    )
    frame["two"], frame["three"] = (
        np.where(amount > 0.5, "yes", "no"),
        np.array(list("xyz"))[np.digitize(amount, [-1, 1])],
    )
    return frame.assign(g=np.arange(n_rows) // 3, side=np.where(np.arange(n_rows) % 4, "train", "test"))


def run_learner(frame, learner, target, params=None, grid=None, run=run_job, **spec):
    quick = {
        name: value
        for name, value in QUICK_PARAMS.get(learner, {}).items()
        if name not in (grid if isinstance(grid, dict) else ())
    }
    if learner == "glm":  # It rejects negative targets.
        frame = frame.assign(amount=frame["amount"] + 10)
    model = {"learner": learner, "params": quick | (params or {}), "grid": grid}
    models = {"model_selection": [model], "compare": [model, {"learner": "constant", "name": "other"}]}.get(
        spec.get("kind")
    )
    models = {"models": models} if models else {"model": model}
    return run(frame, **{"target": target, "features": ["a", "b", "soil"], "weight": "w"} | models | spec)


def get_output_matrix(predictions):
    return predictions.filter(
        regex="^p_" if predictions.columns.str.startswith("p_").any() else "^predicted"
    ).to_numpy()


@parametrize_learners
def test_grid_candidates_match_separate_fits(learner, target):
    frame = make_table()
    default = run_learner(frame, learner, target, grid="auto", run=plan_job).spec.model.grid or {
        "impute": ["mean", "median"]
    }
    grid = {name: values[:: max(len(values) - 1, 1)] for name, values in default.items()}
    grid |= {"n_estimators": [3, 8]} if "n_estimators" in QUICK_PARAMS.get(learner, {}) else {}
    job = run_learner(frame, learner, target, grid=grid, kind="model_selection", outer={"k": 3})
    metric = job.spec["metrics"][0]
    for candidate in job.result["candidates"][-3:] + job.result["candidates"][:1]:
        separate_metric = run_learner(
            frame, learner, target, candidate["params"], resampling={"k": 3}
        ).result["metrics"][metric]
        assert (candidate["validation"], candidate["train"]) == pytest.approx(
            (separate_metric["estimate"], separate_metric["train"]), abs=SOLVER_TOLERANCE
        )


@parametrize_learners
def test_split_predictions_match_stored_fit_on_training_rows(learner, target):
    """Held-out rows cannot have influenced the model, since the stored fit had no access to them."""
    frame = make_table().sort_values("side", ascending=False, kind="stable").reset_index(drop=True)
    is_test = frame["side"] == "test"
    frame.loc[frame.index[-1], ["a", "soil", "w"]] = 40.0, "peat", 30.0
    positive = {"positive_label": "yes"} if target == "two" else {}
    held_out = run_learner(frame, learner, target, resampling=HOLDOUT, **positive).predictions()
    stored = run_learner(frame[~is_test], learner, target, kind="fit", **positive).predict(frame[is_test])
    np.testing.assert_allclose(get_output_matrix(held_out), get_output_matrix(stored), atol=SOLVER_TOLERANCE)
    if target != "amount":
        np.testing.assert_allclose(get_output_matrix(stored).sum(axis=1), 1)
        assert list(held_out["predicted"]) == list(stored["predicted"])


@parametrize_learners
@pytest.mark.parametrize(
    "spec",
    [
        {
            "kind": "bootstrap",
            "resamples": 3,
            "predict_at": [{"a": 0, "b": None, "soil": "peat"}],
            "group": "g",
        },
        {"kind": "compare", "resampling": {"k": 2}, "time": "g"},
        {"kind": "learning_curve", "resampling": {"k": 2}, "sizes": [30, 45]},
        {"kind": "permutation_test", "resampling": {"k": 2}, "permutations": 2},
        {"resampling": {"method": "leave_one_out"}, "group": "side", "importance": True},
    ],
    ids=lambda spec: spec.get("kind", "importance"),
)
def test_learner_runs_in_every_job_type(learner, target, spec):
    job = run_learner(
        make_table(), learner, target, **spec | {"metrics": ["mae" if target == "amount" else "brier"]}
    )
    result = job.result
    score = {
        "compare": lambda: result["pairs"][0]["difference"],
        "learning_curve": lambda: result["points"][0]["validation"],
        "permutation_test": lambda: result["observed"],
    }.get(result["kind"], lambda: next(iter(result["metrics"].values()))["estimate"])()
    assert np.isfinite(score)
    assert "candidate_failed" not in job.finding_codes


@parametrize_learners
def test_learner_handles_constant_target_and_constant_features(learner, target):
    frame = make_table(40).assign(b=0.1, soil="clay")
    is_test = frame["side"] == "test"
    frame.loc[~is_test, target] = frame[target][1]
    predictions = run_learner(frame, learner, target, resampling=HOLDOUT).predictions()
    assert np.isfinite(get_output_matrix(predictions)).all()
    if target != "amount" and learner not in ("rectangle", "mlp"):
        assert set(predictions["predicted"]) == {frame[target][1]}


@parametrize_learners
def test_learner_beats_baseline(learner, target):
    params = {
        "lasso": {"alpha": 0.1},
        "mlp": {"max_iter": 300, "hidden_layer_sizes": [50]},
        "boosting": {"n_estimators": 30},
    }
    metric = "rmse" if target == "amount" else "error_rate"
    scores = run_learner(
        make_table(200), learner, target, params.get(learner), resampling={"k": 2}, metrics=[metric]
    ).result["metrics"][metric]
    assert (
        scores["estimate"] == pytest.approx(scores["baseline"], rel=1e-12)
        if learner == "constant"
        else scores["estimate"] < 0.8 * scores["baseline"]
    )
