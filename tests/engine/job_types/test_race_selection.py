"""What a race prunes and selects, and that its estimate describes the stored model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from engine.data.predictions import Predictions
from engine.fitting.racing.comparison import ValidationSample
from engine.metrics.registry import METRICS
from tests.support.engine import plan_job, run_job

FOLDS = {"method": "predefined", "column": "fold"}


def run_selection(frame, **spec):
    return run_job(frame, kind="model_selection", **spec)


def get_finished(result):
    return {family["name"]: family["finished"] for family in result["families"]}


@pytest.mark.parametrize("calibrate", [None, "sigmoid"])
def test_raced_svm_predicts_same_labels_and_probabilities_as_plain_fit(calibrate):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 150))
    frame = pd.DataFrame(
        {"a": a, "b": b, "y": a + 0.5 * rng.normal(size=150) > 1, "fold": np.arange(150) % 3}
    )
    svm = {"learner": "svm", "params": {"C": 0.02, "calibrate": calibrate}}
    metrics = ["log_loss", "recall", "roc_auc"]
    raced = run_selection(
        frame, models=[svm, {"learner": "constant"}], race=True, outer=FOLDS, metrics=metrics
    )
    cross_validated = run_job(frame, model=svm, resampling=FOLDS, metrics=metrics)
    pd.testing.assert_frame_equal(raced.predictions(), cross_validated.predictions())
    pd.testing.assert_frame_equal(raced.predict(frame), cross_validated.predict(frame))
    assert (raced.result["metrics"]["recall"]["estimate"] == 0) == (calibrate is None)


def test_outer_split_predicts_as_final_model_of_its_training_rows():
    learners = {learner for seed in range(3) for learner in assert_splits_equal_refits(seed)}
    assert learners >= {"blend", "ridge"}


def assert_splits_equal_refits(seed):
    """Return the learner of each outer split, after checking it against a job on that split's training rows."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 100))
    y = a + b + 0.2 * seed * a * b + rng.normal(size=100)
    frame = pd.DataFrame({"a": a, "b": b, "y": y, "fold": np.arange(100) % 5})
    models = [{"learner": "ridge"}, {"learner": "linear", "params": {"degree": 2}}]
    spec = {"models": models, "blend": True, "outer": FOLDS}
    nested = run_selection(frame, **spec)
    out_of_fold = nested.predictions()["predicted"]
    for fold in range(5):
        is_test = frame["fold"] == fold
        refitted = run_selection(frame[~is_test], **spec)
        np.testing.assert_allclose(out_of_fold[is_test], refitted.predict(frame[is_test])["predicted"])
    return [split["learner"] for split in nested.result["outer_splits"]]


def test_pruning_follows_primary_metric():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=600)})
    quantile = {"learner": "boosting", "params": {"loss": "quantile", "quantile": 0.95, "n_estimators": 5}}
    spec = {"models": [{"learner": "linear"}, quantile], "race": True, "outer": {"k": 3}}
    by_pinball = run_selection(frame, metrics=["pinball_loss"], quantile=0.95, **spec).result
    assert get_finished(by_pinball) == {"boosting": 1, "linear": 0}
    assert get_finished(run_selection(frame, **spec).result) == {"boosting": 0, "linear": 1}


@pytest.mark.parametrize(("role", "unit_count"), [(None, 360), ("group", 6), ("time", 2)])
def test_comparison_equals_paired_t_test_on_sampling_units(role, unit_count):
    rng = np.random.default_rng(1)
    unit, y = np.arange(360) // 60, rng.normal(size=360)
    columns = {"x": rng.normal(size=360), "y": y, "unit": unit}
    data = plan_job(columns, kind="fit", model={"learner": "linear"}, **({role: "unit"} if role else {})).data
    reference, worse = y + 1, y + 1 + 0.1 * unit
    differences = (np.square(worse - y) - 1).reshape(unit_count, -1).mean(axis=1)
    z_score = stats.norm.isf(stats.ttest_1samp(differences, 0, alternative="greater").pvalue)
    sample = ValidationSample(data, np.arange(360), np.zeros(360, dtype=np.intp))

    def is_worse(threshold):
        predictions = Predictions.from_predicted_values(worse), Predictions.from_predicted_values(reference)
        return sample.is_worse(METRICS["mse"], *predictions, threshold, sample.ground_truth)

    assert is_worse(min(0.99 * z_score, 5))
    assert is_worse(5) if role is None else not is_worse(1.01 * z_score)


def test_race_runs_more_rounds_when_positives_are_rare():
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    spec = {"models": [{"learner": "naive_bayes"}], "race": True, "outer": {"k": 5}}
    spec["models"].append({"learner": "naive_bayes", "name": "copy"})
    score = x + rng.normal(size=8000)
    balanced, rare = (run_selection({"x": x, "y": score > threshold}, **spec) for threshold in (0, 3.3))
    # Of each model: three fits that give every search one fold, or all ten pairs of folds; then five outer fits.
    assert balanced.refit_count <= 2 * (3 + 5) < 2 * 10 < rare.refit_count


@pytest.mark.parametrize(("seed", "row_count", "noise_sd"), [(1, 1300, 0.5), (3, 5300, 1), (7, 5300, 1)])
def test_quick_search_beats_constant_despite_extreme_target(seed, row_count, noise_sd):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    y = np.exp(1 + x[:, 0] + 0.5 * x[:, 1]) * rng.lognormal(0, noise_sd, row_count)
    y[y[:300].argmax()] *= 8
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    training, test = frame[:300], frame[300:]
    predicted = run_selection(training, effort="quick").predict(test)["predicted"].to_numpy()
    assert np.mean((predicted - test["y"]) ** 2) < np.mean((training["y"].mean() - test["y"]) ** 2)


def test_default_search_extrapolates_linear_truth_from_few_rows():
    rng = np.random.default_rng(0)
    coefficients, x, new_x = [3, 1, -2], rng.uniform(0, 10, (40, 3)), rng.uniform(10, 13, (200, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=20 + x @ coefficients + rng.normal(size=40))
    predicted = run_selection(frame).predict(pd.DataFrame(new_x, columns=list("abc")))["predicted"]
    assert np.sqrt(np.mean((predicted - 20 - new_x @ coefficients) ** 2)) < 1


def test_default_search_extrapolates_line_when_blend_leads_by_chance():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 150)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=150), "y": 36 - 3 * x + 0.3 * rng.normal(size=150)})
    predicted = run_selection(frame, effort="quick").predict(pd.DataFrame({"x": [20, -10], "z": [0, 0]}))
    assert predicted["predicted"].tolist() == pytest.approx([-24, 66], abs=0.5)
