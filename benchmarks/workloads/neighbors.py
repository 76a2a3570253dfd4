"""Nested selection of k for k-nearest neighbors."""

import numpy as np
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)

NEIGHBOR_COUNTS = list(range(1, 51))


def time_grid_search(case: PeerInput) -> PeerMeasurement:
    """Time the final search and one outer search, scaled to all outer folds, which have equal sizes."""

    def run_search(rows: np.ndarray) -> GridSearchCV:
        folds = PredefinedSplit(case.folds[rows])
        searcher = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": NEIGHBOR_COUNTS}, cv=folds, n_jobs=-1)
        return searcher.fit(case.x[rows], case.y[rows])

    train, test = case.splits[0]
    _, outer_seconds = time_call(lambda: run_search(train).predict(case.x[test]))
    final, final_seconds = time_call(lambda: run_search(np.arange(len(case.y))))
    job_scores = {
        candidate["params"]["n_neighbors"]: candidate["validation"] for candidate in case.result["candidates"]
    }
    max_difference = np.abs(
        final.cv_results_["mean_test_score"] - [job_scores[k] for k in NEIGHBOR_COUNTS]
    ).max()
    n_outer = len(case.splits)
    return PeerMeasurement(
        n_outer * outer_seconds + final_seconds, float(max_difference), sampled=f"2 of {n_outer + 1} searches"
    )


WORKLOADS = [
    Workload(
        key="knn",
        title="kNN, k 1-50, nested 5-fold, 10,000 x 20",
        table=lambda: generate_synthetic_table(10_000, 20, is_classification=True),
        spec={
            "kind": "model_selection",
            # The columns already share one scale, so the peer needs no pipeline.
            "models": [
                {"learner": "knn", "params": {"scale": False}, "grid": {"n_neighbors": NEIGHBOR_COUNTS}}
            ],
            "outer": {"k": 5},
            "metrics": ["accuracy"],
            # A tied vote goes to the positive class here, and to the first class in scikit-learn.
            "positive_label": 0,
        },
        peers=[
            Peer(
                "nested GridSearchCV",
                time_grid_search,
                target_speedup=20,
                compared_quantity="accuracy of every k",
                tolerance=1e-9,
            )
        ],
    )
]
