"""Log targets and calibration, tested against scikit-learn and against known distributions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression

from engine.errors import InputError
from engine.fitting import refit
from engine.fitting.calibration import IsotonicCalibrator
from engine.fitting.log_target import Retransformation, learn_shift
from engine.learners.registry import LEARNERS
from tests.support.engine import plan_job, run_job

LOG = {"target_transform": "log"}
FAST_PARAMS = {
    "random_forest": {"n_estimators": 10},
    "extra_trees": {"n_estimators": 10},
    "mlp": {"max_iter": 5},
}


def make_lognormal_table(n, seed=0, zeros=0.0):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, n)
    y = np.exp(3 + x + 0.8 * random.normal(size=n)) * (random.random(n) >= zeros)
    return pd.DataFrame({"x": x, "y": y})


def make_redundant_table(n, seed=0, n_classes=2):
    """Return a table whose five copies of one column make naive Bayes overconfident, and the true probabilities."""
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n)
    x = y + random.normal(size=n)
    true_probabilities = np.exp(-0.5 * (x[:, None] - np.arange(n_classes)) ** 2)
    table = pd.DataFrame({f"x{copy}": x for copy in range(5)} | {"y": np.array(list("abc"))[y]})
    return table, true_probabilities / true_probabilities.sum(axis=1, keepdims=True)


def test_log_linear_model_equals_least_squares_on_log_target_times_factor():
    table = make_lognormal_table(3000)
    job = run_job(table, kind="fit", model={"learner": "linear", "params": LOG})
    reference = LinearRegression().fit(table[["x"]], np.log(table["y"]))
    model = job.result["model"]
    assert model["coefficients"]["x"] == pytest.approx(reference.coef_[0])
    assert model["log_target"]["shift"] == 0
    assert model["log_target"]["factor"] == pytest.approx(np.exp(0.8**2 / 2), rel=0.03)
    expected = model["log_target"]["factor"] * np.exp(reference.predict(table[["x"]]))
    assert job.predict(table)["predicted"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("zeros", [0, 0.001, 0.6])
@pytest.mark.parametrize("learner", ["ridge", "random_forest"])
def test_log_target_is_unbiased_on_new_rows_when_model_interpolates(learner, zeros):
    table = make_lognormal_table(4000, zeros=zeros)
    job = run_job(table, kind="fit", model={"learner": learner, "params": LOG | FAST_PARAMS.get(learner, {})})
    predicted = job.predict(make_lognormal_table(20_000, seed=1))["predicted"]
    assert predicted.min() >= 0
    assert predicted.mean() == pytest.approx(table["y"].mean(), rel=0.04)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0, 1), st.sampled_from([1e-6, 1, 1e9]))
def test_retransformed_predictions_have_the_weighted_mean_of_their_targets(seed, n, zeros, unit):
    random = np.random.default_rng(seed)
    y = unit * np.exp(random.normal(size=n)) * (random.random(n) >= zeros)
    shift, weights = learn_shift(y), random.uniform(0.1, 2, n)
    logs = np.minimum(np.log(y + shift) + random.normal(size=n), np.log(y.max() + shift))
    predicted = Retransformation.learn(shift, np.inf, logs, y, weights).apply(logs)
    assert weights @ predicted == pytest.approx(weights @ y, rel=1e-9, abs=1e-12)


def test_ceiling_bounds_outlier_predictions_and_allows_growth_over_time():
    table = pd.DataFrame({"x": np.arange(100.0), "t": np.arange(100), "y": 1.05 ** np.arange(100)})
    spec, new = (
        {"kind": "fit", "model": {"learner": "linear", "params": LOG}, "features": ["x"]},
        {"x": [110, 1e5]},
    )
    assert list(run_job(table, **spec).predict(new)["predicted"]) == pytest.approx(
        1.05 ** np.array([110, 99 * 1.25])
    )
    later = run_job(table, time="t", **spec).predict({"x": [180]})
    assert later["predicted"][0] == pytest.approx(1.05**180)


def test_tree_rules_are_in_target_units():
    table = make_lognormal_table(300)
    job = run_job(table, kind="fit", model={"learner": "tree", "params": LOG | {"max_depth": 1}})
    rules = job.result["model"]["rules"]
    assert [rule["prediction"] for rule in rules] == pytest.approx(np.unique(job.predict(table)["predicted"]))
    assert rules[0]["text"] == f"if {rules[0]['conditions'][0]} then {rules[0]['prediction']:.6g}"


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_reduces_probability_error(method, n_classes):
    table, (new, true_probabilities) = (
        make_redundant_table(4000, 0, n_classes)[0],
        make_redundant_table(2000, 1, n_classes),
    )
    errors = []
    for params in {}, {"calibrate": method}:
        actual = run_job(table, kind="fit", model={"learner": "naive_bayes", "params": params}).predict(new)
        probabilities = actual.filter(like="p_").to_numpy()
        assert probabilities.sum(axis=1) == pytest.approx(1)
        assert (actual["predicted"] == np.array(list("abc"))[probabilities.argmax(axis=1)]).all()
        errors.append(np.abs(probabilities - true_probabilities).mean())
    assert errors[1] < errors[0] / 3


def test_isotonic_calibration_matches_scikit_learn_on_platt_targets():
    random = np.random.default_rng(0)
    p, weights, new = random.random(300).round(2), random.uniform(0.2, 2, 300), random.uniform(0, 1, 100)
    y = (random.random(300) < p**2) * 1
    targets = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / (300 - y.sum() + 2))
    expected = IsotonicRegression(out_of_bounds="clip").fit(p, targets, weights).predict(new)
    curve = IsotonicCalibrator.learn(np.column_stack([1 - p, p]), y, weights)
    assert curve.apply(np.column_stack([1 - new, new]))[:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("role", ["group", "time"])
def test_calibration_rows_are_from_other_groups_or_later_times(monkeypatch, role):
    table = make_redundant_table(120)[0].assign(unit=np.arange(120) % 20)
    folds, holdouts = [], refit.iter_holdouts
    monkeypatch.setattr(
        refit, holdouts.__name__, lambda *given: (folds.append(f) or f for f in holdouts(*given))
    )
    run_job(
        table, kind="fit", model={"learner": "tree", "params": {"calibrate": "sigmoid"}}, **{role: "unit"}
    )
    assert len(folds) == 5
    for train, held_out in folds:
        assert not set(train % 20) & set(held_out % 20)
        assert role == "group" or max(train % 20) < min(held_out % 20)


@pytest.mark.parametrize(
    ("learner", "task"),
    [(name, task) for name, learner in LEARNERS.items() for task in learner.tasks if name != "glm"],
)
def test_postprocessed_predictions_are_independent_of_test_targets(learner, task):
    table = (
        make_lognormal_table(60, zeros=0.2)
        if task == "regression"
        else make_redundant_table(60)[0][["x0", "y"]]
    )
    params = FAST_PARAMS.get(learner, {}) | (LOG if task == "regression" else {"calibrate": "isotonic"})
    spec = {"model": {"learner": learner, "params": params}, "task": task}
    spec["resampling"] = {"method": "holdout", "stratify": False}
    job = run_job(table, **spec)
    changed = table.copy()
    changed.loc[job.splits[0][1], "y"] = table["y"].iloc[0]
    predictions = [
        compared.predictions().drop(columns="actual") for compared in (job, run_job(changed, **spec))
    ]
    pd.testing.assert_frame_equal(*predictions)
    assert predictions[0].notna().all(axis=None) and job.predict(table).notna().all(axis=None)


def test_search_selects_log_target():
    table = make_lognormal_table(400).assign(y=lambda frame: frame["y"] ** 0.2 * np.exp(3 * frame["x"]))
    job = run_job(table, model={"learner": "ridge", "grid": {"target_transform": [None, "log"]}})
    assert job.result["model"]["params"]["target_transform"] == "log"


def test_single_training_group_reports_too_few_to_hold_out():
    table = make_lognormal_table(40).assign(g=np.arange(40) % 2)
    job = run_job(table, group="g", model={"learner": "knn", "params": LOG})
    assert "too_few_to_hold_out" in job.finding_codes
    assert job.predictions()["predicted"].notna().all()


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        (np.arange(40.0) - 1.5, LOG, r"model.params.target_transform: .*'y' is negative in rows? 0"),
        (np.tile(["a", "b"], 20), LOG, "target_transform: it applies to regression"),
        (np.arange(40.0), {"calibrate": "sigmoid"}, "calibrate: it applies to classes"),
    ],
)
def test_plan_rejects_postprocessing_that_is_invalid_for_target(y, params, message):
    with pytest.raises(InputError, match=message):
        plan_job(
            {"x": np.sin(np.arange(40)), "y": y}, model={"learner": "knn", "params": params, "grid": "auto"}
        )
