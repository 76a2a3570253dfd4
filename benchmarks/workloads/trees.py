"""Selection of tree depth, forest size and the number of boosting rounds."""

from functools import partial

import lightgbm
import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit, StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
)

DEPTHS = list(range(1, 21))
FOREST_SIZES = [25, 50, 100, 150, 200]
ROUNDS = [25, 50, 100, 200, 400]


def _compute_max_difference(
    case: PeerInput, parameter: str, values: list[int], accuracies: np.ndarray
) -> float:
    job_scores = {
        candidate["params"][parameter]: candidate["validation"] for candidate in case.result["candidates"]
    }
    return float(np.abs(accuracies - np.array([job_scores[value] for value in values])).max())


def time_nested_grid_search(case: PeerInput) -> PeerMeasurement:
    """Time the final search and one outer search, scaled to all outer folds, which have equal sizes."""

    def run_search(rows: np.ndarray) -> GridSearchCV:
        folds = PredefinedSplit(case.folds[rows])
        searcher = GridSearchCV(
            DecisionTreeClassifier(random_state=0), {"max_depth": DEPTHS}, cv=folds, n_jobs=-1
        )
        return searcher.fit(case.x[rows], case.y[rows])

    train, test = case.splits[0]
    _, outer_seconds = time_call(lambda: run_search(train).predict(case.x[test]))
    final, final_seconds = time_call(lambda: run_search(np.arange(len(case.y))))
    max_difference = _compute_max_difference(case, "max_depth", DEPTHS, final.cv_results_["mean_test_score"])
    n_outer = len(case.splits)
    return PeerMeasurement(
        n_outer * outer_seconds + final_seconds, max_difference, sampled=f"2 of {n_outer + 1} searches"
    )


def time_warm_started_forests(case: PeerInput) -> PeerMeasurement:
    """Time every forest size on every fold, predicting once per tree, then the job's selected size on all rows."""

    def compute_accuracies(train: np.ndarray, test: np.ndarray) -> list[float]:
        forest = RandomForestClassifier(warm_start=True, random_state=0, n_jobs=-1)
        x, x_test = case.x[train].astype(np.float32), case.x[test].astype(np.float32)
        votes, scores = np.zeros((len(test), 2)), []
        for previous_size, size in zip([0, *FOREST_SIZES], FOREST_SIZES, strict=False):
            forest.set_params(n_estimators=size).fit(x, case.y[train])
            votes += sum(
                tree.predict_proba(x_test, check_input=False) for tree in forest.estimators_[previous_size:]
            )
            scores.append(np.mean(votes.argmax(axis=1) == case.y[test]))
        return scores

    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(case.x, case.y)
    _, search_seconds = time_call(lambda: [compute_accuracies(train, test) for train, test in folds])
    job_model = case.result["model"]
    final = RandomForestClassifier(
        job_model["params"]["n_estimators"], oob_score=True, random_state=0, n_jobs=-1
    )
    _, final_seconds = time_call(lambda: final.fit(case.x, case.y))
    return PeerMeasurement(
        search_seconds + final_seconds, abs(final.oob_score_ - job_model["out_of_bag"]["score"])
    )


def time_extra_trees_cv(case: PeerInput) -> PeerMeasurement:
    """Time the cross-validation and the final fit on all rows."""
    model = ExtraTreesRegressor(random_state=0, n_jobs=-1)
    scores, seconds = time_call(lambda: cross_val_score(model, case.x, case.y, cv=case.splits))
    _, final_seconds = time_call(lambda: model.fit(case.x, case.y))
    return PeerMeasurement(
        seconds + final_seconds, abs(scores.mean() - case.result["metrics"]["r2"]["estimate"])
    )


def time_lightgbm_cv(case: PeerInput) -> PeerMeasurement:
    """Run one search per core, which is faster than LightGBM's threads at this size."""
    settings = {"objective": "binary", "metric": "binary_error", "num_threads": 1, "verbosity": -1}

    def run_search(rows: np.ndarray, test: np.ndarray) -> np.ndarray:
        data = lightgbm.Dataset(case.x[rows], case.y[rows])
        curve = lightgbm.cv(settings, data, max(ROUNDS), folds=PredefinedSplit(case.folds[rows]).split())
        errors = np.array(curve["valid binary_error-mean"])[np.array(ROUNDS) - 1]
        lightgbm.train(settings, data, ROUNDS[errors.argmin()]).predict(case.x[test], num_threads=1)
        return 1 - errors

    all_rows = np.arange(len(case.y))
    searches = [(all_rows, all_rows), *case.splits]
    scores, seconds = time_call(
        lambda: Parallel(-1, batch_size=1)(delayed(run_search)(*rows) for rows in searches)
    )
    return PeerMeasurement(seconds, _compute_max_difference(case, "n_estimators", ROUNDS, scores[0]))


def _build_nested_spec(learner: str, grid: dict, k: int) -> dict:
    models = [{"learner": learner, "grid": grid}]
    return {"kind": "model_selection", "models": models, "outer": {"k": k}, "metrics": ["accuracy"]}


# Tie-breaking, random draws and binning differ between the libraries, so accuracies agree only within that noise.
WORKLOADS = [
    Workload(
        "tree",
        "Tree, depth 1-20, nested 5-fold, 20,000 x 20",
        partial(generate_synthetic_table, 20_000, 20, is_classification=True, is_nonlinear=True),
        _build_nested_spec("tree", {"max_depth": DEPTHS}, 5),
        [Peer("nested `GridSearchCV`", time_nested_grid_search, 60, "accuracy of every depth", 0.007)],
    ),
    Workload(
        "forest",
        "Forest, 25-200 trees, 5-fold, 10,000 x 20",
        partial(generate_synthetic_table, 10_000, 20, is_classification=True, is_nonlinear=True),
        {
            "kind": "fit",
            "model": {"learner": "random_forest", "grid": {"n_estimators": FOREST_SIZES}},
            "inner": {"k": 5},
            "metrics": ["accuracy"],
        },
        [Peer("scikit-learn with `warm_start`", time_warm_started_forests, 4, "out-of-bag accuracy", 0.012)],
    ),
    Workload(
        "extra_trees",
        "Extra trees, 100 trees, 5-fold, 5,000 x 20",
        partial(generate_synthetic_table, 5000, 20, is_nonlinear=True),
        {
            "kind": "cross_validation",
            "model": {"learner": "extra_trees"},
            "resampling": {"k": 5},
            "metrics": ["r2"],
        },
        [Peer("`cross_val_score`", time_extra_trees_cv, 4, "R2", 0.01)],
    ),
    Workload(
        "boosting",
        "Boosting, 25-400 rounds, nested 10-fold, 10,000 x 20",
        partial(generate_synthetic_table, 10_000, 20, is_classification=True, is_nonlinear=True),
        _build_nested_spec("boosting", {"n_estimators": ROUNDS}, 10),
        [
            Peer(
                "`lightgbm.cv` in an outer loop",
                time_lightgbm_cv,
                2,
                "accuracy of every round count",
                0.008,
            )
        ],
    ),
]
