"""Support vector machines and the multilayer perceptron."""

import warnings
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)

SVM_GRID = {"C": [0.1, 0.3, 1, 3, 10], "gamma": [0.003, 0.01, 0.03, 0.1]}
MLP_GRID = {"alpha": [1e-4, 1e-2, 0.1, 1]}


def time_nested_grid_search(
    estimator, grid: dict, sampled_split_count: int, case: PeerInput
) -> PeerMeasurement:
    """Time the final search and the first `sampled_split_count` outer searches, and compare accuracy on those."""
    model = Pipeline([("scale", StandardScaler()), ("model", estimator)])
    grid = {f"model__{name}": values for name, values in grid.items()}

    def run_search(rows: np.ndarray) -> GridSearchCV:
        with warnings.catch_warnings(action="ignore"):
            folds = PredefinedSplit(case.folds[rows])
            return GridSearchCV(model, grid, cv=folds, n_jobs=-1).fit(case.x[rows], case.y[rows])

    sample = case.splits[:sampled_split_count]
    predicted, outer_seconds = time_call(
        lambda: [run_search(train).predict(case.x[test]) for train, test in sample]
    )
    _, final_seconds = time_call(lambda: run_search(np.arange(len(case.y))))
    rows = np.concatenate([test for _, test in sample])
    is_peer_correct, is_job_correct = (
        np.concatenate(predicted) == case.y[rows],
        case.predictions["predicted"][rows] == case.y[rows],
    )
    sampled = f"{1 + len(sample)} of {1 + len(case.splits)} searches"
    return PeerMeasurement(
        final_seconds + outer_seconds * len(case.splits) / len(sample),
        abs(is_peer_correct.mean() - is_job_correct.mean()),
        sampled,
    )


def _build_nested_spec(learner: str, grid: dict, k: int) -> dict:
    models = [{"learner": learner, "grid": grid}]
    return {"kind": "model_selection", "models": models, "outer": {"k": k}, "metrics": ["accuracy"]}


WORKLOADS = [
    Workload(
        "svm",
        "RBF SVM, 5 Cs x 4 gammas, nested 5-fold, 4,000 x 20",
        partial(generate_synthetic_table, 4000, 20, is_classification=True, is_nonlinear=True),
        _build_nested_spec("svm", SVM_GRID, 5),
        [
            Peer(
                "nested `GridSearchCV`",
                partial(time_nested_grid_search, SVC(), SVM_GRID, 2),
                3,
                "accuracy",
                0.003,
            )
        ],
    ),
    Workload(
        "mlp",
        "MLP, 4 alphas, nested 10-fold, 2,000 x 20",
        partial(generate_synthetic_table, 2000, 20, is_classification=True, is_nonlinear=True),
        _build_nested_spec("mlp", MLP_GRID, 10),
        [
            # The networks start from different random weights, so the accuracies agree only within their noise.
            Peer(
                "nested `GridSearchCV`",
                partial(time_nested_grid_search, MLPClassifier(random_state=0), MLP_GRID, 2),
                2,
                "accuracy",
                0.04,
            )
        ],
    ),
]
