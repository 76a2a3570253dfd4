"""Lasso and logistic regression. The columns already share one scale, so neither side standardizes them."""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit, cross_validate

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)

ALPHAS = np.geomspace(0.6, 0.0006, 100)
WIDE_ALPHAS = np.geomspace(0.6, 0.006, 100)  # Two decades, as glmnet takes on wide data.
CS = np.geomspace(1e-4, 1e4, 20)
WIDE_CS = np.geomspace(0.015, 1.5, 20)
SIX_METRICS = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "f1",
    "roc_auc": "roc_auc",
    "log_loss": "neg_log_loss",
}


def _run_search(create_estimator, x: np.ndarray, y: np.ndarray, folds: np.ndarray, fold: int) -> np.ndarray:
    warnings.simplefilter("ignore")
    train = folds != fold
    model = create_estimator(cv=PredefinedSplit(folds[train])).fit(x[train], y[train])
    return np.empty(0) if train.all() else model.predict(x[~train])


def _time_outer_loop(create_estimator, case: PeerInput, repeats: int) -> tuple[np.ndarray, float]:
    """Return the out-of-fold predictions and the seconds of the outer and final searches, run in parallel."""
    folds = case.folds
    calls = [
        delayed(_run_search)(create_estimator, case.x, case.y, folds, fold)
        for fold in range(-1, folds.max() + 1)
    ]
    parts, seconds = time_call(lambda: Parallel(n_jobs=-1)(calls), repeats)
    predicted = np.empty(len(folds))
    predicted[np.argsort(folds, kind="stable")] = np.concatenate(parts)
    return predicted, seconds


def time_lasso_cv(alphas: np.ndarray, repeats: int, case: PeerInput) -> PeerMeasurement:
    predicted, seconds = _time_outer_loop(partial(LassoCV, alphas=alphas), case, repeats)
    return PeerMeasurement(
        seconds, abs(np.mean((predicted - case.y) ** 2) / case.result["metrics"]["mse"]["estimate"] - 1)
    )


def time_logistic_cv(case: PeerInput, **settings) -> PeerMeasurement:
    create_estimator = partial(
        LogisticRegressionCV, scoring="accuracy", use_legacy_attributes=False, **settings
    )
    predicted, seconds = _time_outer_loop(create_estimator, case, 3)
    return PeerMeasurement(
        seconds, abs(np.mean(predicted == case.y) - case.result["metrics"]["accuracy"]["estimate"])
    )


def time_cv_glmnet(parameter: str, grid: np.ndarray, case: PeerInput) -> PeerMeasurement:
    """glmnet's penalty is per row and C is not, so the paths are compared at each fold's selected value."""
    is_logistic = parameter == "C"
    selected_indices = [
        1 + np.abs(grid - split["params"][parameter]).argmin() for split in case.result["outer_splits"]
    ]
    inputs = {"x": case.x, "y": case.y, "folds": 1 + case.folds, "chosen": selected_indices}
    with tempfile.TemporaryDirectory() as directory:
        for name, values in (inputs | {"penalties": 1 / grid if is_logistic else grid}).items():
            np.asarray(values, dtype=float).tofile(Path(directory, name))
        script = Path(__file__).with_name("nested_glmnet.R")
        subprocess.run(["Rscript", script, directory, "binomial" if is_logistic else "gaussian"], check=True)
        seconds, *predicted = np.fromfile(Path(directory, "answer"))
    job_predictions = case.predictions["p_1"] if is_logistic else case.predictions["predicted"]
    max_difference = np.abs(job_predictions[np.argsort(case.folds, kind="stable")] - predicted).max()
    return PeerMeasurement(seconds, max_difference if is_logistic else max_difference / case.y.std())


def time_six_metrics(case: PeerInput) -> PeerMeasurement:
    """Use one core, which is faster than two at this size."""
    run_workload = partial(
        cross_validate, LogisticRegression(), case.x, case.y, cv=case.splits, scoring=SIX_METRICS
    )
    scores, seconds = time_call(run_workload, repeats=9)
    job_metrics = case.result["metrics"]
    return PeerMeasurement(
        seconds, max(abs(abs(scores[f"test_{m}"].mean()) - job_metrics[m]["split_mean"]) for m in SIX_METRICS)
    )


def _build_nested_spec(learner: str, parameter: str, grid: np.ndarray, **params) -> dict:
    return {
        "kind": "model_selection",
        "models": [
            {"learner": learner, "params": {"scale": False} | params, "grid": {parameter: grid.tolist()}}
        ],
        "outer": {"k": 5},
        "metrics": ["accuracy" if learner == "logistic" else "mse"],
    }


_PREDICTIONS = "predictions, in SDs"
WORKLOADS = [
    Workload(
        "lasso",
        "Lasso, nested 5-fold, 100 alphas, 20,000 x 200",
        partial(generate_synthetic_table, 20_000, 200),
        _build_nested_spec("lasso", "alpha", ALPHAS),
        [Peer("`LassoCV` in an outer loop", partial(time_lasso_cv, ALPHAS, 3), 4, "relative MSE", 0.001)],
    ),
    Workload(
        "logistic",
        "Logistic, nested 5-fold, 20 Cs, 20,000 x 50",
        partial(generate_synthetic_table, 20_000, 50, is_classification=True),
        _build_nested_spec("logistic", "C", CS),
        [
            Peer(
                f"`LogisticRegressionCV` ({solver}) in an outer loop",
                partial(time_logistic_cv, Cs=CS, l1_ratios=(0,), solver=solver),
                3,
                "accuracy",
                0.002,
            )
            for solver in ("lbfgs", "newton-cholesky")
        ],
    ),
    Workload(
        "wide_lasso",
        "Lasso, nested 5-fold, 100 alphas, 400 x 5,000",
        partial(generate_synthetic_table, 400, 5000),
        _build_nested_spec("lasso", "alpha", WIDE_ALPHAS),
        [
            Peer(
                "R's `cv.glmnet` in an outer loop",
                partial(time_cv_glmnet, "alpha", WIDE_ALPHAS),
                2,
                _PREDICTIONS,
                0.01,
            ),
            Peer(
                "`LassoCV` in an outer loop", partial(time_lasso_cv, WIDE_ALPHAS, 1), 2, "relative MSE", 0.01
            ),
        ],
    ),
    Workload(
        "wide_logistic",
        "L1 logistic, nested 5-fold, 20 Cs, 400 x 5,000",
        partial(generate_synthetic_table, 400, 5000, is_classification=True),
        _build_nested_spec("logistic", "C", WIDE_CS, l1_ratio=1),
        [
            Peer(
                "R's `cv.glmnet` in an outer loop",
                partial(time_cv_glmnet, "C", WIDE_CS),
                2,
                "probabilities",
                0.01,
            ),
            Peer(
                "`LogisticRegressionCV` (liblinear) in an outer loop",
                partial(
                    time_logistic_cv, Cs=WIDE_CS, l1_ratios=(1,), solver="liblinear", intercept_scaling=10
                ),
                2,
                "accuracy",
                0.02,
            ),
        ],
    ),
    Workload(
        "small_logistic",
        "Logistic, 10-fold, 500 x 10, six metrics",
        partial(generate_synthetic_table, 500, 10, is_classification=True),
        {
            "kind": "cross_validation",
            "model": {"learner": "logistic", "params": {"scale": False}},
            "metrics": list(SIX_METRICS),
        },
        [Peer("`cross_validate`", time_six_metrics, 5, "metrics", 0.005)],
    ),
]
