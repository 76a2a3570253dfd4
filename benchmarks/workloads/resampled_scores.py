"""Bootstrap intervals for externally computed predictions, and the permutation test."""

import numpy as np
from joblib import Parallel, cpu_count, delayed
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import cross_val_predict, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)

RESAMPLE_COUNT, TIMED_RESAMPLE_COUNT = 2000, 400
PERMUTATION_COUNT = 999


def _generate_scores() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(100_000)
    probabilities = 1 / (1 + np.exp(1 - 1.5 * rng.normal(size=100_000)))
    return {"chance": probabilities, "y": (rng.random(len(probabilities)) < probabilities).astype(int)}


def _compute_curve_areas(y: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    return roc_auc_score(y, probabilities), average_precision_score(y, probabilities)


def _draw_bootstrap_distribution(
    y: np.ndarray, probabilities: np.ndarray, count: int, seed: int
) -> np.ndarray:
    options = {"paired": True, "vectorized": False, "method": "percentile", "batch": 20}
    return stats.bootstrap(
        (y, probabilities), _compute_curve_areas, n_resamples=count, rng=seed, **options
    ).bootstrap_distribution


def time_scipy_bootstrap(case: PeerInput) -> PeerMeasurement:
    """Time one call per core, with both metrics from each resample. The resamples differ from the job's."""
    core_count, probabilities = cpu_count(), case.table["chance"]
    with Parallel(n_jobs=core_count) as parallel:

        def run_workload(count: int) -> np.ndarray:
            return np.hstack(
                parallel(
                    delayed(_draw_bootstrap_distribution)(case.y, probabilities, count, seed)
                    for seed in range(core_count)
                )
            )

        run_workload(2)  # Starts the processes.
        distribution, seconds = time_call(lambda: run_workload(TIMED_RESAMPLE_COUNT // core_count))
    peer_intervals = np.quantile(distribution, [0.025, 0.975], axis=1).T
    job_intervals = np.array([metric["interval"] for metric in case.result["models"][0]["metrics"].values()])
    max_difference = float((np.abs(job_intervals - peer_intervals) / np.diff(peer_intervals)).max())
    return PeerMeasurement(
        seconds * RESAMPLE_COUNT / distribution.shape[1],
        max_difference,
        f"{distribution.shape[1]} of {RESAMPLE_COUNT:,} draws",
    )


def time_permutation_test_score(case: PeerInput) -> PeerMeasurement:
    """The permutations differ from the job's, so the mean null scores agree only within Monte Carlo error."""
    model = make_pipeline(StandardScaler(), Ridge())

    def run_workload(count: int) -> np.ndarray:
        options = {"cv": case.splits, "scoring": "neg_mean_squared_error", "n_jobs": -1}
        return permutation_test_score(model, case.x, case.y, n_permutations=count, **options)[1]

    run_workload(4)  # Starts the processes.
    permuted, seconds = time_call(lambda: run_workload(PERMUTATION_COUNT))
    observed = np.mean((cross_val_predict(model, case.x, case.y, cv=case.splits) - case.y) ** 2)
    differences = case.result["observed"] / observed - 1, case.result["chance"] / -permuted.mean() - 1
    return PeerMeasurement(seconds, float(np.abs(differences).max()))


WORKLOADS = [
    Workload(
        "score",
        "`score`: AUC and average precision, 2,000 draws, 100,000 rows",
        _generate_scores,
        {
            "kind": "score",
            "predictions": ["chance"],
            "metrics": ["roc_auc", "average_precision"],
            "resamples": RESAMPLE_COUNT,
        },
        [Peer("`scipy.stats.bootstrap`", time_scipy_bootstrap, 80, "interval's end, in widths", 0.15)],
    ),
    Workload(
        "permutation",
        "Permutation test, 999 x 5-fold ridge, 5,000 x 50",
        lambda: generate_synthetic_table(5000, 50),
        {
            "kind": "permutation_test",
            "model": {"learner": "ridge"},
            "resampling": {"k": 5},
            "metrics": ["mse"],
            "permutations": PERMUTATION_COUNT,
        },
        [
            Peer(
                "`permutation_test_score`",
                time_permutation_test_score,
                60,
                "observed and chance MSE, relative",
                1e-3,
            )
        ],
    ),
]
