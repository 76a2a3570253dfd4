"""Each learner's scikit-learn equivalent, and a typical scikit-learn script for each job kind."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import check_scoring
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

RESAMPLES, PERMUTATIONS = 10, 3

# Each job kind's fields, and a lower bound on its script's cost, in fits on four fifths of the rows.
JOB_KINDS: dict[str, tuple[dict[str, Any], float]] = {
    "fit": ({}, 1),
    "cross_validation": ({"resampling": {"k": 5}}, 6),
    "model_selection": ({"outer": {"k": 3}}, 3 * (2 * 3 * 0.4 + 0.8) + 9 * 0.8 + 1),
    "bootstrap": ({"resamples": RESAMPLES}, RESAMPLES + 1),
    "compare": ({"resampling": {"k": 3}}, 2 * (3 * 0.8 + 1)),
    "learning_curve": ({"resampling": {"k": 3}, "sizes": [0.25, 0.5, 1.0]}, 3 * 1.75 * 0.8),
    "permutation_test": (
        {"resampling": {"k": 3}, "permutations": PERMUTATIONS},
        3 * (PERMUTATIONS + 1) * 0.8,
    ),
}

_REGRESSION_SCORERS = [
    "neg_root_mean_squared_error",
    "neg_mean_squared_error",
    "neg_mean_absolute_error",
    "r2",
]
_CLASSIFICATION_SCORERS = [
    "neg_brier_score",
    "neg_log_loss",
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
]
_CLASSIFICATION_SCORERS += ["matthews_corrcoef", "roc_auc", "average_precision"]


@dataclass(frozen=True)
class SweepLearner:
    learner: str
    peer: Any
    """None where scikit-learn has no such method."""
    grid: dict[str, list[Any]]
    params: dict[str, Any] = field(default_factory=dict)
    is_classification: bool = False
    needs_scaling: bool = True
    max_row_count: int = 2_000_000


_ALPHAS = {"alpha": [0.01, 0.1, 1]}
_DEPTHS = {"max_depth": [4, 6, 8]}
_FOREST, _BOOSTING = {"n_estimators": 10, "max_depth": 8}, {"n_estimators": 20, "max_depth": 6}
_NETWORK = {"hidden_layer_sizes": [16], "max_iter": 3}

LEARNERS = [
    SweepLearner("constant", DummyRegressor(), {}, needs_scaling=False),
    SweepLearner("linear", LinearRegression(), {}, needs_scaling=False),
    SweepLearner("ridge", Ridge(), _ALPHAS),
    SweepLearner("lasso", Lasso(0.01), _ALPHAS, {"alpha": 0.01}),
    SweepLearner("elastic_net", ElasticNet(0.01), _ALPHAS, {"alpha": 0.01}),
    SweepLearner("logistic", LogisticRegression(), {"C": [0.01, 0.1, 1]}, is_classification=True),
    SweepLearner(
        "naive_bayes",
        GaussianNB(),
        {"var_smoothing": [1e-9, 1e-5, 0.1]},
        is_classification=True,
        needs_scaling=False,
    ),
    SweepLearner("bayes_net", None, _ALPHAS, is_classification=True),
    SweepLearner(
        "knn",
        KNeighborsClassifier(),
        {"n_neighbors": [1, 5, 15]},
        is_classification=True,
        max_row_count=20_000,
    ),
    SweepLearner("locally_weighted", None, {"bandwidth": [1, 2, 4]}, max_row_count=20_000),
    SweepLearner(
        "tree",
        DecisionTreeClassifier(max_depth=8),
        _DEPTHS,
        {"max_depth": 8},
        is_classification=True,
        needs_scaling=False,
    ),
    SweepLearner(
        "random_forest",
        RandomForestClassifier(**_FOREST),
        _DEPTHS,
        _FOREST,
        is_classification=True,
        needs_scaling=False,
    ),
    SweepLearner(
        "extra_trees",
        ExtraTreesClassifier(**_FOREST),
        _DEPTHS,
        _FOREST,
        is_classification=True,
        needs_scaling=False,
    ),
    SweepLearner(
        "boosting",
        HistGradientBoostingClassifier(max_iter=20, max_depth=6, early_stopping=False),
        _DEPTHS,
        _BOOSTING,
        is_classification=True,
        needs_scaling=False,
    ),
    SweepLearner("svm", SVR(epsilon=2), {"C": [0.25, 0.5, 1]}, {"epsilon": 2}, max_row_count=20_000),
    SweepLearner("mlp", MLPRegressor(**_NETWORK), _ALPHAS, _NETWORK, max_row_count=20_000),
    SweepLearner(
        "rectangle", None, {"boundary": ["specific", "general", "max_margin"]}, is_classification=True
    ),
]


class SklearnScript:
    """One method per job kind, named after it. Scores are unweighted and have no intervals, which favors the peer."""

    def __init__(self, entry: SweepLearner, frame: pd.DataFrame) -> None:
        self.entry = entry
        self.y = frame["label" if entry.is_classification else "amount"].to_numpy()
        self.x = frame.filter(regex="^x")
        self.groups = frame["g"].to_numpy() if "g" in frame else None
        scalers = [StandardScaler()] * entry.needs_scaling
        if self.groups is None:
            self.x, preprocessing_steps = np.ascontiguousarray(self.x), [("scale", step) for step in scalers]
        else:
            imputer = make_pipeline(SimpleImputer(strategy="median"), *scalers)
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            preprocessing_steps = [
                ("prepare", make_column_transformer((imputer, list(self.x.columns[:4])), remainder=encoder))
            ]
        self.model = Pipeline([*preprocessing_steps, ("model", entry.peer)])
        is_weighted = "w" in frame and has_fit_parameter(entry.peer, "sample_weight")
        self.weights = {"model__sample_weight": frame["w"].to_numpy()} if is_weighted else {}
        self.scoring = _CLASSIFICATION_SCORERS if entry.is_classification else _REGRESSION_SCORERS

    def _create_splitter(self, k: int) -> Any:
        return selection.KFold(k, shuffle=True) if self.groups is None else selection.GroupKFold(k)

    def _build_cv_options(self, k: int, n_jobs: int) -> dict[str, Any]:
        return {
            "cv": self._create_splitter(k),
            "groups": self.groups,
            "params": self.weights,
            "n_jobs": n_jobs,
        }

    def _fit_and_score(self, train: np.ndarray, *tests: np.ndarray) -> None:
        weights = {name: values[train] for name, values in self.weights.items()}
        model = clone(self.model).fit(self.x.take(train, axis=0), self.y[train], **weights)
        for test in tests:
            check_scoring(model, self.scoring)(model, self.x.take(test, axis=0), self.y[test])

    def run_one_split(self) -> None:
        rows = np.arange(len(self.y))
        self._fit_and_score(rows[rows % 5 > 0], rows[::5])

    def fit(self, n_jobs: int) -> None:
        self._fit_and_score(*[np.arange(len(self.y))] * 2)

    def cross_validation(self, n_jobs: int, k: int = 5) -> None:
        selection.cross_validate(
            self.model, self.x, self.y, scoring=self.scoring, **self._build_cv_options(k, n_jobs)
        )
        self.fit(n_jobs)

    def model_selection(self, n_jobs: int) -> None:
        if not self.entry.grid:
            return self.cross_validation(n_jobs, 3)
        grid = {f"model__{name}": values for name, values in self.entry.grid.items()}
        search = selection.GridSearchCV(self.model, grid, scoring=self.scoring[0], cv=2)
        selection.cross_validate(
            search, self.x, self.y, scoring=self.scoring, **self._build_cv_options(3, n_jobs)
        )
        search.set_params(cv=3, n_jobs=n_jobs).fit(self.x, self.y, **self.weights)
        return None

    def bootstrap(self, n_jobs: int) -> None:
        rows = np.arange(len(self.y))
        resamples = np.random.default_rng(0).choice(rows, (RESAMPLES, len(rows)))
        Parallel(n_jobs)(
            delayed(self._fit_and_score)(resample, resample, rows, np.setdiff1d(rows, resample))
            for resample in resamples
        )
        self.fit(n_jobs)

    def compare(self, n_jobs: int) -> None:
        for _ in range(2):
            self.cross_validation(n_jobs, 3)

    def learning_curve(self, n_jobs: int) -> None:
        sizes = JOB_KINDS["learning_curve"][0]["sizes"]
        selection.learning_curve(
            self.model,
            self.x,
            self.y,
            train_sizes=sizes,
            scoring=self.scoring[0],
            **self._build_cv_options(3, n_jobs),
        )

    def permutation_test(self, n_jobs: int) -> None:
        options = {
            "n_permutations": PERMUTATIONS,
            "scoring": self.scoring[0],
            **self._build_cv_options(3, n_jobs),
        }
        selection.permutation_test_score(self.model, self.x, self.y, **options)
