"""scikit-learn's meta-estimators as local estimators, compared with `cross_val_predict` on the same splits."""

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, compose, ensemble, feature_selection, model_selection, multiclass
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RANSACRegressor, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import foldwise

FEATURES = ["a", "b"]
TREE = DecisionTreeRegressor(max_depth=2, random_state=0)
SCALED_RIDGE = make_pipeline(StandardScaler(), Ridge())
META_ESTIMATORS = [
    multiclass.OneVsRestClassifier(LogisticRegression()),
    multiclass.OneVsOneClassifier(LogisticRegression()),
    multiclass.OutputCodeClassifier(LogisticRegression(), random_state=0),
    feature_selection.RFE(Ridge()),
    feature_selection.RFECV(Ridge(), cv=2, scoring="neg_mean_absolute_error"),
    ensemble.VotingRegressor([("ridge", SCALED_RIDGE), ("tree", TREE)]),
    ensemble.StackingRegressor([("ridge", SCALED_RIDGE), ("tuned", RidgeCV())], Ridge(), cv=2),
    ensemble.BaggingRegressor(KNeighborsRegressor(), n_estimators=2, random_state=0),
    ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=1), n_estimators=2, random_state=0),
    calibration.CalibratedClassifierCV(make_pipeline(StandardScaler(), LogisticRegression()), cv=2),
    compose.TransformedTargetRegressor(SCALED_RIDGE, transformer=StandardScaler()),
    model_selection.GridSearchCV(SCALED_RIDGE, {"ridge": [Ridge(), TREE]}, cv=2, scoring="r2"),
    model_selection.FixedThresholdClassifier(LogisticRegression(), threshold=0.4),
    model_selection.TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=5),
    RANSACRegressor(Ridge(), min_samples=0.5, max_trials=3, random_state=0),
    SelfTrainingClassifier(LogisticRegression()),
]


@pytest.fixture(scope="module")
def frame():
    """Rows with a high weight follow `a`, and the others follow `b`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 2)), columns=FEATURES)
    frame["w"] = np.where(np.arange(120) % 3, 1.0, 200.0)
    frame["y"] = np.where(frame["w"] > 1, frame["a"], frame["b"]) + rng.normal(0, 0.1, 120)
    frame["label"] = (frame["y"] > 0).astype(int)
    frame["grade"] = np.digitize(frame["a"], [-0.6, 0, 0.6])
    return frame


def cross_validate(fw, table, estimator, **spec):
    defaults = {
        "target": "label" if is_classifier(estimator) else "y",
        "features": FEATURES,
        "resampling": {"k": 2},
    }
    return fw.run(table, kind="cross_validation", model=estimator, n_jobs=1, **defaults | spec)


@pytest.mark.filterwarnings("ignore:y contains no unlabeled samples", "ignore:When fitting Bagging")
@pytest.mark.parametrize("estimator", META_ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_meta_estimator_matches_cross_val_predict_and_applies_weights(fw, frame, estimator):
    job = cross_validate(fw, frame, estimator)
    y = frame[job.spec["target"]]
    expected = model_selection.cross_val_predict(estimator, frame[FEATURES], y, cv=job.splits())
    assert np.allclose(job.predictions()["predicted"], expected)

    weighted = cross_validate(fw, frame, estimator, weight="w").predictions()["predicted"]
    weighted_error, error = (
        np.average((values - y) ** 2, weights=frame["w"]) for values in (weighted, expected)
    )
    assert weighted_error < 0.7 * error


def test_stacking_with_the_default_final_estimator_matches_cross_val_score(fw, frame):
    estimator = ensemble.StackingRegressor([("ridge", Ridge())])
    job = cross_validate(fw, frame, estimator)
    expected = model_selection.cross_val_score(
        estimator, frame[FEATURES], frame["y"], cv=job.splits(), scoring="neg_mean_absolute_error"
    )
    assert job.result.metrics["mae"].per_split == pytest.approx(-expected)


def test_one_vs_rest_with_weights_matches_a_weighted_fit(fw, frame):
    job = cross_validate(fw, frame, META_ESTIMATORS[0], weight="w")
    expected = LogisticRegression().fit(frame[FEATURES], frame["label"], frame["w"] / frame["w"].mean())
    assert np.allclose(job.predict(frame)["p_1"], expected.predict_proba(frame[FEATURES])[:, 1])


def test_ensemble_member_without_weights_is_named_in_a_warning(fw, frame):
    estimator = ensemble.VotingRegressor([("ridge", Ridge()), ("knn", KNeighborsRegressor())])
    with pytest.warns(foldwise.FoldwiseWarning, match="KNeighborsRegressor takes no sample_weight"):
        cross_validate(fw, frame, estimator, weight="w")


@pytest.mark.parametrize("max_grade", [2, 3])
def test_one_vs_one_scores_give_the_auc_of_one_vs_rest_scores(fw, frame, max_grade):
    table = frame.assign(label=frame["grade"].clip(upper=max_grade))
    pairs, classes = (
        cross_validate(fw, table, SVC(decision_function_shape=shape)) for shape in ("ovo", "ovr")
    )
    assert pairs.result.metrics["roc_auc"].estimate == classes.result.metrics["roc_auc"].estimate > 0.9
    search = model_selection.GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2)
    assert "roc_auc" not in cross_validate(fw, table, search).result.metrics


class PretrainedRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, features, y):
        return self

    def predict(self, features):
        return self.function(features)


def test_estimator_that_is_never_refitted_is_refused(fw, frame):
    fitted = DecisionTreeRegressor().fit(frame[FEATURES], frame["y"])
    for estimator in (
        FrozenEstimator(fitted),
        make_pipeline("passthrough", FrozenEstimator(fitted)),
        ensemble.VotingRegressor([("frozen", FrozenEstimator(fitted)), ("ridge", Ridge())]),
        ensemble.StackingRegressor([("tree", fitted)], cv="prefit"),
        PretrainedRegressor(fitted.predict),
    ):
        with pytest.raises(foldwise.FoldwiseError, match="would report its training error"):
            cross_validate(fw, frame, estimator)


def test_frozen_transformer_and_perfect_classifier_are_accepted(fw, frame):
    estimator = make_pipeline(
        FrozenEstimator(StandardScaler().fit(frame[FEATURES])), DecisionTreeClassifier()
    )
    job = cross_validate(fw, frame.assign(a=frame["label"] * 1.0), estimator)
    assert job.result.metrics["accuracy"].estimate == 1
