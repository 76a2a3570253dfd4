"""The default search: racing and blending inside the nesting."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from engine import jobs
from engine.errors import InputError
from engine.fitting.racing.blending import compute_blend_weights
from engine.runtime import parallel
from tests.support.engine import plan_job, run_job, to_table

FOLDS = {"method": "predefined", "column": "fold"}
WORDS = np.array(
    ["good", "bad", "fine", "slow", "quick", "late", "the", "box", "was", "and", "very", "cheap"]
)


def make_mixed_table(n_rows=250, seed=0):
    """Return a table whose target has linear, smooth, step and categorical terms, which suit different learners."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows))
    shop = rng.integers(80, size=n_rows)
    y = (
        5
        + a
        + np.sin(2 * b) * c
        + 1.5 * (a > 0.5) * (c > 0)
        + 0.5 * (shop % 2)
        + 0.3 * rng.normal(size=n_rows)
    )
    notes = [" ".join(rng.choice(WORDS, 8)) for _ in range(n_rows)]
    frame = pd.DataFrame(
        {"a": a, "b": b, "c": c, "shop": [f"s{index}" for index in shop], "note": notes, "y": y}
    )
    frame.loc[::11, "b"] = np.nan
    return frame.assign(fold=np.arange(n_rows) % 4)


def run_selection(frame, **spec):
    return run_job(frame, **{"kind": "model_selection", "effort": "quick"} | spec)


@pytest.mark.parametrize(
    ("task", "spec"),
    [
        ("regression", {"outer": FOLDS, "effort": "standard"}),
        ("regression", {"outer": FOLDS, "inner": {"k": 3}}),
        ("classification", {"outer": FOLDS, "metrics": ["f1"], "threshold": {"metric": "f1"}}),
        ("classification", {"outer": FOLDS, "group": "patient", "features": ["a", "b", "c", "shop"]}),
        ("regression", {"outer": {"k": 2, "horizon": 10}, "time": "t", "features": ["a", "b", "c", "shop"]}),
    ],
)
def test_out_of_fold_predictions_are_independent_of_test_fold_targets(task, spec):
    frame = make_mixed_table(160)
    is_changed = frame["fold"] == 2
    if "group" in spec:
        frame["patient"] = np.arange(160) % 40
    if "time" in spec:
        frame["t"] = np.arange(160) // 4
        is_changed = frame["t"].between(20, 29)  # The first test window, which the second split trains on.
    if task == "classification":
        frame["y"] = np.where(frame["y"] > 5.5, "yes", "no")
        changed = frame.assign(y=frame["y"].where(~is_changed, frame["y"].map({"yes": "no", "no": "yes"})))
    else:
        changed = frame.assign(y=frame["y"].where(~is_changed, -3 * frame["y"]))
    before, after = (
        run_selection(table, **spec).predictions().drop(columns="actual") for table in (frame, changed)
    )
    in_test_fold = is_changed.to_numpy()[before["row"]]
    assert in_test_fold.sum() == 40
    pd.testing.assert_frame_equal(before[in_test_fold], after[in_test_fold], check_exact=True)
    assert not before[~in_test_fold].equals(after[~in_test_fold])


def test_noise_target_has_chance_level_auc():
    aucs = []
    for seed in range(6):
        frame = make_mixed_table(200, seed).assign(
            y=np.random.default_rng(100 + seed).choice(["p", "q"], 200)
        )
        job = run_selection(frame.drop(columns="fold"))
        aucs.append(job.result["metrics"]["roc_auc"]["estimate"])
        assert "no_better_than_baseline" in job.finding_codes
    # One run's SD is about 0.05.
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


def test_blend_predictions_match_sklearn_members():
    frame = make_mixed_table().assign(b=lambda item: item["b"].fillna(0))
    x, y = frame[["a", "b", "c"]], frame["y"]
    models = [
        {"learner": "ridge", "params": {"scale": False}, "grid": {"alpha": [1, 100]}},
        {"learner": "knn", "params": {"scale": False}, "grid": {"n_neighbors": [3, 9]}},
    ]
    estimator_types = {"ridge": Ridge, "knn": KNeighborsRegressor}

    def predict_blend(members, train, new):
        return sum(
            item.get("share", item.get("weight"))
            * estimator_types[item["learner"]](
                **{k: v for k, v in item["params"].items() if k in ("alpha", "n_neighbors")}
            )
            .fit(x[train], y[train])
            .predict(new)
            for item in members
        )

    job = run_selection(frame, models=models, features=list(x), outer=FOLDS, blend=True)
    for fold, split in enumerate(job.result["outer_splits"]):
        is_test = frame["fold"] == fold
        np.testing.assert_allclose(
            job.predictions()["predicted"][is_test], predict_blend(split["members"], ~is_test, x[is_test])
        )
    model = job.result["model"]
    assert model["learner"] == "blend"
    np.testing.assert_allclose(
        job.predict(x + 0.1)["predicted"], predict_blend(model["members"], y.notna(), x + 0.1)
    )

    unblended = run_selection(frame, models=models, features=list(x), outer=FOLDS).result
    best = job.result["best_single"]
    assert best["estimate"] == pytest.approx(unblended["metrics"]["rmse"]["estimate"])
    assert (best["learner"], "best_single" in unblended) == (unblended["model"]["learner"], False)
    gain = best["estimate"] - job.result["metrics"]["rmse"]["estimate"]
    assert job.result["blend_gain"]["estimate"] == pytest.approx(gain)
    for raced, tuned in zip(job.result["candidates"], unblended["candidates"], strict=True):
        assert (raced["validation"], raced["std_error"]) == pytest.approx(
            (tuned["validation"], tuned["std_error"])
        )


@pytest.mark.parametrize("seed", range(4))
def test_blend_weights_minimize_penalized_squared_error(seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(4, 600, 1)) * rng.uniform(0.7, 1.2, (4, 1, 1)) + rng.normal(size=(600, 1))
    errors[3] = 3 * errors[0]
    weights = rng.uniform(0.5, 1.5, 600)
    member_errors = np.square(errors[..., 0]) @ weights

    def compute_loss(blend_weights):
        return (
            np.square(blend_weights @ errors[..., 0]) @ weights + 30 / 600 * member_errors @ blend_weights**2
        ) / 600

    on_simplex = {
        "bounds": [(0, 1)] * 4,
        "constraints": {"type": "eq", "fun": lambda blend_weights: blend_weights.sum() - 1},
    }
    expected = minimize(compute_loss, np.full(4, 0.25), tol=1e-12, **on_simplex).x
    np.testing.assert_allclose(compute_blend_weights(errors, weights), expected, atol=1e-4)


def test_default_job_blends_and_interval_covers_test_error():
    frame, new = make_mixed_table(400).drop(columns="fold"), make_mixed_table(2000, seed=1)
    job = run_selection(frame, effort="standard", importance=True)
    result = job.result
    assert (job.spec["blend"], job.spec["race"], result["n_splits"]) == (True, True, 5)
    assert result["model"]["learner"] == "blend"
    assert sum(member["weight"] for member in result["model"]["members"]) == pytest.approx(1)
    assert {family["name"] for family in result["families"]} == {
        model["name"] for model in job.spec["models"]
    }
    scores = [family["score"] for family in result["families"]]
    assert scores == sorted(scores)
    assert min(family["finished"] for family in result["families"]) < 1
    importance = {entry["feature"]: entry["estimate"] for entry in result["importance"]}
    assert min(importance["a"], importance["b"], importance["c"]) > 3 * abs(importance["note"])
    error = np.sqrt(np.mean((job.predict(new)["predicted"] - new["y"]) ** 2))
    low, high = result["metrics"]["rmse"]["interval"]
    assert low < error < high < 0.6 * new["y"].std()


def test_linear_target_selects_single_ridge_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    frame = pd.DataFrame(x, columns=list("abcde")).assign(y=x @ [1, 2, 3, 4, 5] + 0.1 * rng.normal(size=600))
    job = run_selection(frame)
    model = job.result["model"]
    assert model["learner"] == "ridge"
    assert list(model["coefficients"].values()) == pytest.approx([1, 2, 3, 4, 5], abs=0.02)
    far, mistyped = job.predict({"a": [20, 1e9]} | {name: [0, 0] for name in "bcde"})["predicted"]
    assert far == pytest.approx(20, abs=0.3)
    assert mistyped < 100


def test_selected_polynomial_is_constant_beyond_limits():
    x = np.linspace(0, 8, 60)
    job = run_selection({"x": x, "y": 100 - x**3 + 0.01 * np.random.default_rng(0).normal(size=60)})
    assert job.result["model"]["limits"] == {"x": [-2, 10]}
    predicted = job.predict({"x": np.array([-1e6, -2, 4, 9, 10, 1e6])})["predicted"]
    assert predicted.tolist() == pytest.approx([108, 108, 36, -629, -900, -900], abs=1)


def test_race_prunes_dominated_model_and_keeps_best():
    models = [{"learner": "constant"}, {"learner": "stochastic_boosting", "grid": "auto"}]
    spec = {"models": models, "features": ["a", "b", "c"], "outer": FOLDS, "effort": "standard"}
    raced, full = (run_selection(make_mixed_table(), race=race, **spec).result for race in (True, False))
    assert [(family["name"], family["finished"]) for family in raced["families"]] == [
        ("stochastic_boosting", 1),
        ("constant", 0),
    ]
    assert len(raced["candidates"]) < len(full["candidates"])
    assert raced["metrics"]["rmse"]["estimate"] == pytest.approx(
        full["metrics"]["rmse"]["estimate"], rel=0.03
    )
    assert "blend_gain" not in raced


def test_result_is_independent_of_thread_count_and_resolved_spec():
    frame = make_mixed_table(120).drop(columns="fold")
    leaders = []
    with parallel.use_resources(1):
        job_plan = plan_job(frame, kind="model_selection", effort="quick", models=None)
        first = jobs.run(
            job_plan.spec.model_copy(update={"models": None}), to_table(frame), leaders=leaders.append
        )
    with parallel.use_resources(3):
        second = jobs.run(job_plan.spec, to_table(frame))
    assert first.result.model_dump_json() == second.result.model_dump_json()
    assert leaders[0][0].name in {model.name for model in job_plan.spec.models}


@pytest.mark.parametrize(
    "spec",
    [
        {"time": "t"},
        {"group": "shop", "weight": "w"},
        {"time": "t", "group": "shop", "metrics": ["mae"]},
        {"outer": {"method": "holdout"}},
        {"outer": {"method": "bootstrap", "repeats": 2}},
        {"outer": {"k": 3, "repeats": 2}},
    ],
)
def test_default_search_beats_baseline_with_each_resampling(spec):
    frame = make_mixed_table(200).assign(t=np.arange(200) // 4, w=np.linspace(1, 2, 200))
    metric = next(iter(run_selection(frame, features=["a", "b", "c"], **spec).result["metrics"].values()))
    assert metric["estimate"] < 0.8 * metric["baseline"]


def test_large_problem_keeps_learners_and_reports_simplifications():
    frame = make_mixed_table(330).assign(y=lambda base_frame: pd.qcut(base_frame["y"], 11).astype(str))
    result = run_selection(frame, features=["a", "c"]).result
    assert "11 classes" in result["left_out"][0]
    long = pd.DataFrame({"x": np.arange(300_000) % 97 * 0.5, "y": np.arange(300_000) % 89 * 0.5})
    learners = {model.learner for model in plan_job(long, kind="model_selection").spec.models}
    assert {"stochastic_boosting", "additive", "tabular_mlp", "extra_trees", "kernel_ridge"} <= learners


def test_other_selection_rule_disables_or_rejects_blending():
    resolved_spec = plan_job(make_mixed_table(), kind="model_selection", rule="one_standard_error").spec
    assert (resolved_spec.blend, resolved_spec.race) == (False, False)
    with pytest.raises(ValueError, match="blend cannot be combined with this final"):
        plan_job(make_mixed_table(), kind="model_selection", blend=True, final="most_frequent")
    with pytest.raises(InputError, match="no column is left"):
        plan_job({"t": range(50), "y": np.arange(50) % 7 * 0.5}, kind="model_selection", exclude=["t"])
