"""Jobs on dates, high-cardinality categories and free text."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from engine.learners.linear.family import LeastSquares
from engine.learners.registry import LEARNERS
from tests.support.encodable import make_encodable_table, make_sentences
from tests.support.engine import run_job, to_table

HOLDOUT = {"method": "holdout"}
BOOSTING = {"learner": "boosting", "params": {"n_estimators": 60, "max_leaf_nodes": 6}}
MODELS = pytest.mark.parametrize(
    "model", [{"learner": "ridge"}, {"learner": "additive"}, BOOSTING], ids=lambda model: model["learner"]
)


def estimate_metric(frame, model, metric, **spec):
    job = run_job(frame, **{"model": model, "metrics": [metric], "resampling": HOLDOUT} | spec)
    return job.result["metrics"][metric]["estimate"]


@MODELS
@pytest.mark.parametrize("role", [None, "day"])
def test_weekday_and_season_are_learned(model, role):
    day = pd.Series(pd.date_range("2019-01-01", periods=1400))
    signal = 8 * (day.dt.day_of_week > 4) + 7 * np.sin(day.dt.day_of_year / 58.1)
    frame = pd.DataFrame({"day": day, "y": signal + np.random.default_rng(0).normal(size=1400)})
    assert estimate_metric(frame, model, "rmse", time=role) < 1.35


@MODELS
def test_high_cardinality_levels_are_learned(model):
    """The best possible R2 is about 0.4: half the variance is between levels, each with about four rows."""
    rng = np.random.default_rng(0)
    level = rng.integers(1500, size=8000)
    y = rng.normal(size=1500)[level] + rng.normal(size=8000)
    assert estimate_metric(pd.DataFrame({"shop": [f"s{code}" for code in level], "y": y}), model, "r2") > 0.33


@pytest.mark.parametrize("model", [{"learner": "logistic"}, {"learner": "additive"}, BOOSTING])
def test_high_cardinality_noise_scores_at_chance(model):
    rng = np.random.default_rng(0)
    level = np.append(np.arange(100_000), rng.integers(100_000, size=30_000))
    frame = pd.DataFrame(
        {"user": np.char.add("u", level.astype(str)), "y": rng.choice(["p", "q"], len(level))}
    )
    assert estimate_metric(frame, model, "roc_auc") == pytest.approx(0.5, abs=0.012)


@pytest.mark.parametrize("learner", ["logistic", "additive", "random_forest", "naive_bayes"])
@pytest.mark.parametrize(
    ("positive_word", "negative_word", "separator"), [("lovely", "awful", " "), ("很好", "糟糕", "")]
)
def test_text_model_predicts_new_text_and_stores_no_document(
    learner, positive_word, negative_word, separator
):
    rng = np.random.default_rng(0)
    is_positive = rng.random(300) < 0.5
    filler = ["".join(map(chr, 0x5E00 + rng.integers(90, size=6))) for _ in range(300)]
    notes = (make_sentences(rng, 300, 6) if separator else np.array(filler, object)) + separator
    frame = pd.DataFrame(
        {
            "note": notes + np.where(is_positive, positive_word, negative_word),
            "y": np.where(is_positive, "yes", "no"),
        }
    )
    job = run_job(frame, model={"learner": learner}, metrics=["roc_auc"], resampling=HOLDOUT)
    assert job.result["metrics"]["roc_auc"]["estimate"] > 0.98
    predicted = job.model().predict(
        to_table({"note": [f"Quite {positive_word.upper()}!", f"{negative_word}, sadly", None, "?"]})
    )
    assert predicted.table.column("predicted").values[:2].tolist() == [1, 0]
    assert not predicted.findings
    assert np.isfinite(job.predict({"note": [np.nan, 7]})["p_yes"]).all()
    assert notes[0].encode() not in b"".join(job.artifacts.values())


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_sparse_ridge_and_logistic_match_scikit_learn(n_classes):
    frame = make_encodable_table(700).drop(columns="day").dropna().reset_index(drop=True)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(frame))
    if n_classes:
        frame["y"] = pd.qcut(frame["y"], n_classes, labels=list("abc")[:n_classes]).astype(str)
    model = {
        "learner": "logistic" if n_classes else "ridge",
        "params": {"C" if n_classes else "alpha": 3, "max_levels": 30},
    }
    job = run_job(frame[:500].assign(w=weights[:500]), kind="fit", model=model, weight="w")
    weights = weights[:500] / weights[:500].mean()
    scaler = StandardScaler().fit(frame[["x"]][:500], sample_weight=weights)
    scaled = frame.assign(x=scaler.transform(frame[["x"]]))
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop", "soil"]),
        (TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), "note"),
        ("passthrough", ["x"]),
        sparse_threshold=0,
    ).fit(scaled[:500])
    reference = LogisticRegression(C=3, solver="newton-cg", tol=1e-10) if n_classes else Ridge(3)
    reference.fit(columns.transform(scaled[:500]), frame["y"][:500], sample_weight=weights)
    expected = (reference.predict_proba if n_classes else reference.predict)(columns.transform(scaled[500:]))
    predicted = job.predict(frame[500:])
    np.testing.assert_allclose(
        predicted.filter(regex="^p_") if n_classes else predicted["predicted"], expected, atol=1e-5
    )


def test_feature_uses_lists_each_features_encodings():
    frame = make_encodable_table(1500)

    def get_uses(job):
        return {use["feature"]: use["used_as"] for use in job.result["model"]["feature_uses"]}

    trees = run_job(frame, model=BOOSTING, resampling={"k": 2}, importance=True)
    assert get_uses(trees) == {
        "day": ["number", "calendar"],
        "shop": ["target_means"],
        "note": ["text_scores"],
        "x": ["number"],
        "soil": ["levels"],
    }
    assert trees.result["model"]["feature_uses"][0]["calendar_parts"] == [
        "weekday",
        "day_of_month",
        "day_of_year",
    ]
    ridge = run_job(
        frame, model={"learner": "ridge", "params": {"splines": 4}}, resampling={"k": 2}, importance=True
    )
    assert [get_uses(ridge)[name] for name in ("shop", "note", "x")] == [
        ["sparse_levels"],
        ["tf_idf"],
        ["splines"],
    ]
    assert {"day.weekday=Sun", "soil=clay"} < ridge.result["model"]["coefficients"].keys()
    largest = ridge.result["model"]["sparse_coefficients"]
    assert largest["note:lovely"] > 0 > largest["note:awful"]
    for job in (trees, ridge):
        important_features = {
            importance["feature"] for importance in job.result["importance"] if importance["estimate"] > 0.1
        }
        assert important_features == {"day", "shop", "note", "x"}
    first = run_job(frame, kind="fit", model={"learner": "ridge", "params": {"first_features": 2}})
    assert [name for name, encodings in get_uses(first).items() if encodings] == ["day", "shop"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_accepts_every_column_type(learner):
    """A split's predictions are those of a stored fit on its training rows."""
    frame = make_encodable_table(160).assign(side=["train"] * 120 + ["test"] * 40)
    if "regression" not in LEARNERS[learner].tasks:
        frame["y"] = np.where(frame["y"] > 4, "yes", "no")
    if learner == "glm":  # It rejects negative targets.
        frame["y"] = frame["y"].abs()
    quick = {"n_estimators": 5, "max_iter": 500 if learner == "svm" else 5}
    params = {name: value for name, value in quick.items() if name in LEARNERS[learner].params.model_fields}
    spec = {"model": {"learner": learner, "params": params | {"max_levels": 20}}, "exclude": ["side"]}
    split = run_job(
        frame, resampling={"method": "predefined", "column": "side", "test_value": "test"}, **spec
    )
    stored = run_job(frame[:120], kind="fit", **spec).predict(frame[120:])
    for name in stored.columns.intersection(split.predictions().select_dtypes(float).columns):
        np.testing.assert_allclose(split.predictions()[name], stored[name], atol=2e-5)
    assert "candidate_failed" not in split.finding_codes


def run_without_fast_path(frame, **spec):
    with mock.patch.object(LeastSquares, LeastSquares.build_fast_path.__name__, lambda *_: None):
        return run_job(frame, **spec)


QUADRATIC_MODEL = {"learner": "linear", "params": {"degree": 2}}
TUNED_MODEL = {"learner": "ridge", "grid": {"alpha": [0, 30], "calendar": [False, True]}}


@pytest.mark.parametrize(
    ("model", "n_rows", "resampling"),
    [
        (QUADRATIC_MODEL, 250, {"method": "leave_one_out"}),
        (QUADRATIC_MODEL, 84, {"k": 10}),
        (TUNED_MODEL, 300, {"k": 4}),
    ],
)
def test_fast_path_matches_refits_with_calendars_and_unseen_levels(model, n_rows, resampling):
    frame = make_encodable_table(n_rows)[["x", "day", "soil", "y"]].assign(w=np.linspace(1, 2, n_rows))
    frame.loc[[5, 6], "soil"] = ["chalk", "peat"]
    # Only one row makes the hour vary, so the training sets without it choose other columns.
    frame.loc[7, "day"] += pd.Timedelta(hours=5)
    spec = {"model": model, "weight": "w", "resampling": resampling}
    if "grid" in model:
        spec = {
            "kind": "model_selection",
            "models": [model],
            "weight": "w",
            "outer": {"k": 3},
            "inner": resampling,
        }
    job, refitted_job = run_job(frame, **spec), run_without_fast_path(frame, **spec)
    np.testing.assert_allclose(
        job.predictions()["predicted"], refitted_job.predictions()["predicted"], atol=1e-8
    )
    assert n_rows < 100 or job.refit_count < 0.6 * refitted_job.refit_count


def test_bootstrap_of_calendar_coefficients_matches_refits():
    frame, spec = (
        make_encodable_table(300)[["day", "x", "y"]],
        {"kind": "bootstrap", "model": {"learner": "linear"}},
    )
    job, refitted_job = (run(frame, resamples=20, **spec) for run in (run_job, run_without_fast_path))
    assert job.refit_count == 0
    for name, coefficient in job.result["coefficients"].items():
        assert coefficient["interval"] == pytest.approx(refitted_job.result["coefficients"][name]["interval"])


@pytest.mark.parametrize("params", [{}, {"top_features": 2}])
def test_unpenalized_fit_predicts_average_for_unseen_level(params):
    soil = np.repeat(["clay", "loam", "sand"], [10, 20, 70])
    frame = pd.DataFrame({"soil": soil, "y": np.repeat([0.0, 10, 30], [10, 20, 70])})
    job = run_job(frame, kind="fit", model={"learner": "linear", "params": params})
    np.testing.assert_allclose(
        job.predict({"soil": ["clay", "peat", None]})["predicted"], [0, 23, 23], atol=1e-9
    )


def test_imputation_values_use_permuted_weights():
    frame = make_encodable_table(60)[["x", "y"]].assign(w=np.random.default_rng(0).lognormal(0, 1.5, 60))
    frame.loc[::3, "x"] = np.nan
    spec = {"kind": "permutation_test", "model": {"learner": "linear"}, "weight": "w", "permutations": 8}
    job, refitted_job = run_job(frame, **spec), run_without_fast_path(frame, **spec)
    assert job.refit_count < refitted_job.refit_count
    assert job.result["chance"] == pytest.approx(refitted_job.result["chance"], rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_tiny_training_sets_with_empty_vocabulary_give_finite_scores(seed):
    rng = np.random.default_rng(seed)
    frame = make_encodable_table(40, seed).assign(
        g=rng.integers(4, size=40), t=np.arange(40), w=rng.lognormal(0, 3, 40)
    )
    frame.loc[rng.random(40) < 0.3, ["note", "day"]] = None
    if seed % 3:
        frame["y"] = np.array(list("abcdefghijkl"))[rng.integers(2 if seed % 3 == 1 else 12, size=40)]
    roles = [{"group": "g"}, {"time": "t"}, {"weight": "w"}, {}][seed % 4]
    for learner in ("additive", "tree"):
        model = {"learner": learner, "params": {"max_levels": 1}}
        spec = {"kind": "learning_curve", "sizes": [2, 5, 12], "resampling": {"k": 2}, "model": model}
        job = run_job(frame, features=["day", "shop", "note", "x", "soil"], **spec | roles)
        assert "candidate_failed" not in job.finding_codes
        assert all(np.isfinite(point["validation"]) for point in job.result["points"])
