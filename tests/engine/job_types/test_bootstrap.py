"""The bootstrap, recomputed independently from the resamples that the job reports."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

from engine.errors import InputError
from tests.support.engine import plan_job, run_job
from tests.support.naive import predict_least_squares

LINEAR = {"learner": "linear"}


def make_table(n_rows=50, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.exponential(size=n_rows), rng.normal(5, 3, n_rows)
    return pd.DataFrame({"a": a, "b": b, "y": 1 + 2 * a - b + a * rng.normal(size=n_rows)})


def run_bootstrap(columns, model=LINEAR, **spec):
    return run_job(columns, kind="bootstrap", model=model, **{"resamples": 200} | spec)


def fit_slope(frame, rows):
    design = np.column_stack([np.ones(len(rows)), frame[["a", "b"]].to_numpy()[rows]])
    return np.linalg.lstsq(design, frame["y"].to_numpy()[rows])[0][1]


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
def test_intervals_match_scipy_on_same_resamples(interval):
    frame = make_table()
    job = run_bootstrap(frame, interval=interval, confidence=0.9, metrics=[])
    scipy_result = stats.bootstrap((np.arange(50),), np.mean, n_resamples=2, method="basic")
    scipy_result.bootstrap_distribution = np.array([fit_slope(frame, train) for train, _ in job.splits])
    options = {
        "n_resamples": 0,
        "bootstrap_result": scipy_result,
        "confidence_level": 0.9,
        "method": interval,
    }
    reference = stats.bootstrap((np.arange(50),), lambda rows: fit_slope(frame, rows), **options)
    actual = job.result["coefficients"]["a"]
    np.testing.assert_allclose(actual["interval"], reference.confidence_interval, rtol=1e-8)
    assert actual["std_error"] == pytest.approx(reference.standard_error)
    assert sum(actual["histogram"]["counts"]) == 200
    assert job.refit_count == 0


def test_absent_level_counts_as_zero_coefficient():
    rows = make_table().assign(site=["rare"] + ["common"] * 49)
    model = {"learner": "lasso", "params": {"alpha": 100}}
    rare = run_job(rows, kind="bootstrap", model=model, resamples=50).result["coefficients"]["site=rare"]
    assert rare["n_resamples"] < 50
    assert rare["kept"] == 0


def test_plan_rejects_bca_with_tuning_on_two_groups():
    columns = {"x": [1, 2, 4, 3], "g": [0, 0, 1, 1], "y": [1.5, 2, 4, 3]}
    with pytest.raises(InputError, match="interval: bca omits one of the two groups"):
        plan_job(
            columns, kind="bootstrap", group="g", interval="bca", model={"learner": "ridge", "grid": "auto"}
        )


def test_kfold_interval_matches_grouped_jackknife():
    frame = make_table()
    job = run_bootstrap(frame, draw="kfold", k=5)
    slopes = np.array([fit_slope(frame, train) for train, _ in job.splits])
    error = np.sqrt(4 / 5 * np.sum((slopes - slopes.mean()) ** 2))
    expected = stats.t.interval(0.95, 4, fit_slope(frame, np.arange(50)), error)
    np.testing.assert_allclose(job.result["coefficients"]["a"]["interval"], expected)


def test_error_estimates_match_efron_and_tibshirani():
    frame = make_table(30)
    job = run_bootstrap(frame, resamples=60, metrics=["mse"])
    x, y = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy()
    losses = np.array(
        [(LinearRegression().fit(x[train], y[train]).predict(x) - y) ** 2 for train, _ in job.splits]
    )
    is_out = np.array([np.isin(np.arange(30), test) for _, test in job.splits])
    fitted = LinearRegression().fit(x, y).predict(x)
    train, no_information = np.mean((fitted - y) ** 2), np.mean((fitted[:, None] - y) ** 2)
    out_of_bag = np.mean((losses * is_out).sum(axis=0) / is_out.sum(axis=0))
    weight = 0.632 / (1 - 0.368 * (out_of_bag - train) / (no_information - train))
    optimism = np.mean(
        [
            row_losses.mean() - row_losses[rows].mean()
            for row_losses, (rows, _) in zip(losses, job.splits, strict=True)
        ]
    )
    assert job.result["metrics"]["mse"].pop("strongest_baseline")["name"] == "baseline"
    assert job.result["metrics"]["mse"] == pytest.approx(
        {
            "train": train,
            "out_of_bag": out_of_bag,
            "no_information": no_information,
            "optimism_corrected": train + optimism,
            "estimate": (1 - weight) * train + weight * out_of_bag,
        }
    )


def test_weighted_out_of_bag_metrics_count_each_row_once():
    rng = np.random.default_rng(2)
    frame = make_table(60).assign(y=lambda value: np.digitize(value["y"], [-4, 0]), w=rng.uniform(1, 3, 60))
    model = {"learner": "naive_bayes"}
    job = run_bootstrap(frame, model, resamples=12, weight="w", metrics=["f1", "average_precision"])
    x, y, w = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    fits = [GaussianNB().fit(x[train], y[train], w[train]) for train, _ in job.splits]
    rows = np.concatenate([test for _, test in job.splits])
    labels = np.concatenate([fit.predict(x[test]) for fit, (_, test) in zip(fits, job.splits, strict=True)])
    f1 = f1_score(y[rows], labels, average="macro", sample_weight=w[rows] / np.bincount(rows)[rows])
    assert job.result["metrics"]["f1"]["out_of_bag"] == pytest.approx(f1)

    def compute_precision(fit, rows):
        return average_precision_score(y[rows], fit.predict_proba(x[rows]), sample_weight=w[rows])

    all_rows = np.arange(60)
    optimisms = [
        compute_precision(f, value) - compute_precision(f, all_rows)
        for f, (value, _) in zip(fits, job.splits, strict=True)
    ]
    actual = job.result["metrics"]["average_precision"]
    assert actual["train"] - actual["optimism_corrected"] == pytest.approx(np.mean(optimisms), abs=1e-6)


def test_binary_bootstrap_reports_positive_label_estimates():
    frame = make_table(80).assign(
        y=lambda base_frame: np.where(base_frame["y"] + base_frame["b"] > 3, "high", "low")
    )
    spec = {
        "metrics": ["roc_auc"],
        "positive_label": "high",
        "predict_at": [{"a": 1, "b": 5}],
        "resamples": 20,
    }
    job = run_bootstrap(frame, {"learner": "logistic", "params": {"scale": False}}, **spec)
    x, y = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy() == "high"
    fits = [
        LogisticRegression(tol=1e-10, solver="newton-cholesky").fit(x[train], y[train])
        for train, _ in job.splits
    ]
    actual = job.result
    np.testing.assert_allclose(
        actual["coefficients"]["a"]["interval"],
        np.quantile([f.coef_[0, 0] for f in fits], [0.025, 0.975]),
        rtol=1e-4,
    )
    probabilities = [f.predict_proba([[1, 5]])[0, 1] for f in fits]
    assert actual["predictions"][0]["std_error"] == pytest.approx(np.std(probabilities, ddof=1), rel=1e-4)
    aucs = [
        roc_auc_score(y[test], f.decision_function(x[test]))
        for f, (_, test) in zip(fits, job.splits, strict=True)
    ]
    assert actual["metrics"]["roc_auc"]["out_of_bag"] == pytest.approx(np.mean(aucs))


@pytest.mark.parametrize(
    ("learner", "params"), [("linear", {"degree": 2}), ("ridge", {"alpha": 2.0, "scale": True})]
)
def test_bootstrap_with_groups_weights_missing_values_and_categories(learner, params):
    rng = np.random.default_rng(1)
    frame = make_table(150).assign(
        c=rng.choice(["p", "q", "r"], 150), w=rng.uniform(1, 3, 150), g=np.arange(150) // 5
    )
    frame.loc[::7, "a"] = np.nan
    rows = [{"A": 0.5, "b": 2, "c": "Q"}, {"a": None, "b": 2, "c": "r"}, {"a": 0, "b": 0, "c": "p"}]
    job = run_bootstrap(
        frame, {"learner": learner, "params": params}, resamples=15, predict_at=rows, group="g", weight="w"
    )
    probes = pd.DataFrame({"a": [0.5, np.nan, 0], "b": [2, 2, 0], "c": ["q", "r", "p"]})
    extended = pd.concat([frame, probes], ignore_index=True)
    expected = np.array(
        [
            predict_least_squares(extended, train, [150, 151, 152], weight="w", **params)
            for train, _ in job.splits
        ]
    )
    np.testing.assert_allclose(
        [p["std_error"] for p in job.result["predictions"]], expected.std(axis=0, ddof=1), rtol=1e-8
    )
    if learner == "linear":
        assert job.result["intercept"]["std_error"] == pytest.approx(expected[:, 2].std(ddof=1))
    assert all(len(set(np.bincount(train, minlength=150)[5:10])) == 1 for train, _ in job.splits)
    assert job.refit_count == 0


def test_lasso_kept_matches_selection_frequency():
    frame = make_table(100).assign(noise=np.random.default_rng(5).normal(size=100))
    job = run_bootstrap(frame, {"learner": "lasso", "params": {"alpha": 0.2, "scale": False}}, resamples=50)
    x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    frequencies = np.mean(
        [Lasso(0.2, tol=1e-12).fit(x[train], y[train]).coef_ != 0 for train, _ in job.splits], axis=0
    )
    assert [coefficient["kept"] for coefficient in job.result["coefficients"].values()] == pytest.approx(
        frequencies
    )
    assert 0 < frequencies[-1] < 1


def test_standard_error_scales_with_sizes():
    result = run_bootstrap(
        make_table(400), {"learner": "constant"}, sizes=[25, 100], resamples=2000, metrics=[]
    ).result
    errors = [entry["intercept"]["std_error"] for entry in (*result["sizes"], result)]
    np.testing.assert_allclose(np.array(errors) / errors[-1], [4, 2, 1], rtol=0.07)


def test_single_feature_curve_has_confidence_band():
    curve = run_bootstrap(make_table(), features=["b"]).result["fitted_curve"]
    assert (np.array(curve["lower"]) < curve["predicted"]).all()
    assert (np.array(curve["upper"]) > curve["predicted"]).all()


def test_undefined_bca_interval_has_reason():
    columns = {"x": np.ones(30), "y": np.arange(30.0)}
    slope = run_bootstrap(columns, {"learner": "ridge"}, interval="bca", metrics=[]).result["coefficients"][
        "x"
    ]
    assert slope["interval"] is None
    assert "undefined" in slope["reason"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"predict_at": [{"a": 1}]}, r"predict_at\[0\] lacks the feature 'b'"),
        ({"predict_at": [{"a": 1, "b": "high"}]}, "'b' must be a number"),
        ({"sizes": [51]}, "at most the data's 50 rows; got 51"),
        ({"resamples": 10**6}, "max_resamples"),
        ({"k": 5}, "only where draw"),
    ],
)
def test_plan_rejects_invalid_spec(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_table(), kind="bootstrap", model=LINEAR, **spec)


def test_baseline_warning_quotes_the_reported_estimate():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=80), "y": rng.normal(size=80)}
    result = run_job(columns, kind="bootstrap", model={"learner": "knn"}, resamples=50).result
    [message] = [item["message"] for item in result["findings"] if item["code"] == "no_better_than_baseline"]
    rmse = result["metrics"]["rmse"]
    assert f"rmse is {rmse['estimate']:.4g} against {rmse['strongest_baseline']['estimate']:.4g}" in message
