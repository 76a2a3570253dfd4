"""Compares with scikit-learn where the methods coincide, and with each loss's optimum."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from tests.support.engine import run_job, to_table

NO_SAMPLING_PARAMS = {"subsample": 1, "colsample_bylevel": 1, "n_cuts": 255, "l2_regularization": 0.01}


def run_fit_job(frame, params, **spec):
    return run_job(frame, kind="fit", model={"learner": "stochastic_boosting", "params": params}, **spec)


@pytest.mark.parametrize("seed", range(3))
def test_fit_without_sampling_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.integers(12, size=(3000, 3)) * 0.5, columns=list("abc"))
    y, w = np.sin(x["a"]) * x["b"] + x["c"] + rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    common_params = {"n_estimators": 4, "max_depth": 2, "learning_rate": 0.5}
    job_run = run_fit_job(
        x.assign(y=y, w=w), NO_SAMPLING_PARAMS | common_params | {"symmetric": False}, weight="w"
    )
    reference_model = GradientBoostingRegressor(**common_params).fit(x, y, sample_weight=w)
    np.testing.assert_allclose(
        job_run.predict(x + 0.1)["predicted"], reference_model.predict(x + 0.1), atol=2e-3
    )


@pytest.mark.parametrize("start", ["constant", "additive"])
@pytest.mark.parametrize(
    ("loss", "shift"), [("squared_error", 1e9), ("poisson", 0), ("gamma", 0), ("gamma", -7)]
)
def test_every_loss_recovers_group_means(loss, shift, start):
    rng = np.random.default_rng(0)
    level = rng.choice(list("pqrs"), 400)
    frame = pd.DataFrame({"level": level, "y": shift + rng.poisson(np.where(level < "r", 2, 9)) * 1.5})
    job_run = run_fit_job(
        frame, {"loss": loss, "start": start, "n_estimators": 200, "learning_rate": 0.3}, task="regression"
    )
    np.testing.assert_allclose(
        job_run.predict(frame)["predicted"], frame.groupby("level")["y"].transform("mean"), atol=1e-3
    )


@pytest.mark.parametrize("n_classes", [2, 7])
def test_log_loss_is_lower_than_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(3000, 4)), columns=list("abcd"))
    score = x["a"] * x["b"] + np.abs(x["c"]) + 0.3 * rng.normal(size=3000)
    y = pd.qcut(score, n_classes, labels=False).astype(str)
    probabilities = (
        run_fit_job(x.assign(y=y)[:1000], {"n_estimators": 200}).predict(x[1000:]).filter(regex="^p_")
    )
    reference_probabilities = (
        HistGradientBoostingClassifier(max_iter=40, max_depth=4)
        .fit(x[:1000], y[:1000])
        .predict_proba(x[1000:])
    )
    assert log_loss(y[1000:], probabilities) < log_loss(y[1000:], reference_probabilities)


def test_additive_start_fits_linear_trend_in_one_round():
    x = np.random.default_rng(0).lognormal(size=(300, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x @ [3, -2]})
    r2_scores = [
        run_fit_job(frame, {"n_estimators": 1, "start": start}).result["training_metrics"]["r2"]
        for start in ("additive", "constant")
    ]
    assert r2_scores[0] > 0.9 > 0.2 > r2_scores[1]


def test_additive_start_selects_relevant_column_of_wide_table_in_bounded_memory():
    x = np.random.default_rng(0).normal(size=(3000, 100))
    table = to_table({f"x{index}": column for index, column in enumerate(x)} | {"y": x[2718]})
    params = {"start": "additive", "n_estimators": 1}
    run_fit_job(table, params, features=["x0", "x1"])  # Compiling allocates too.
    tracemalloc.start()
    job_run = run_fit_job(table, params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes
    assert 2718 in job_run.model().members[0].fitted.to_state(0)["columns"]


@pytest.mark.parametrize("start", ["constant", "additive"])
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_log_link_predicts_no_negative_value_for_a_target_with_zeros(loss, start):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=400), "y": (x > 0) * rng.gamma(2, 20, 400)})
    predicted = run_fit_job(frame, {"loss": loss, "start": start}).predict(frame)["predicted"]
    assert predicted.min() >= 0
    assert predicted.mean() == pytest.approx(frame["y"].mean(), rel=0.02)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_levels_with_equal_class_counts_get_the_same_bins_in_any_row_order(n_classes):
    """The row order changes the rounding error of sums, as another CPU does."""
    levels = np.repeat(np.arange(2 * n_classes), 21)
    y = (levels + (np.arange(len(levels)) % 7 < 2)) % n_classes
    frame = pd.DataFrame({"level": [f"level{level}" for level in levels], "y": y})
    level_bins = [
        run_fit_job(frame.sample(frac=1, random_state=seed), {"n_estimators": 1}, task="classification")
        .model()
        .members[0]
        .fitted.to_state(0)["level_bins"]
        for seed in range(4)
    ]
    np.testing.assert_array_equal(level_bins[1:], [level_bins[0]] * 3)


def test_fit_learns_interaction_of_categories_whose_levels_have_equal_class_counts():
    frame = pd.DataFrame({"a": list("ppqq") * 25, "b": list("rsrs") * 25, "y": list("nyyn") * 25})
    predicted = run_fit_job(frame, {"n_estimators": 50}).predict(frame)["predicted"]
    assert predicted.tolist() == frame["y"].tolist()
