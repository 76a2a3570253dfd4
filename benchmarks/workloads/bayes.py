"""Repeated cross-validation of naive Bayes."""

from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)


def time_gaussian_nb(case: PeerInput) -> PeerMeasurement:
    scores, seconds = time_call(
        lambda: cross_val_score(GaussianNB(), case.x, case.y, cv=case.splits, n_jobs=-1)
    )
    return PeerMeasurement(seconds, abs(scores.mean() - case.result["metrics"]["accuracy"]["split_mean"]))


WORKLOADS = [
    Workload(
        key="naive_bayes",
        title="Naive Bayes, 10 x 10-fold, 200,000 x 50",
        table=lambda: generate_synthetic_table(200_000, 50, is_classification=True),
        spec={
            "kind": "cross_validation",
            "model": {"learner": "naive_bayes"},
            "resampling": {"k": 10, "repeats": 10},
            "metrics": ["accuracy"],
        },
        peers=[
            Peer(
                "cross_val_score",
                time_gaussian_nb,
                target_speedup=8,
                compared_quantity="mean accuracy",
                tolerance=1e-9,
            )
        ],
    )
]
