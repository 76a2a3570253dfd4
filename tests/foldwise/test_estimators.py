"""Local estimators, compared with Foldwise's learners and with scikit-learn's cross-validation."""

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import foldwise
from tests.support.server import HARVEST

FEATURES = ["x", "z"]


def flatten_document(value, path=()):
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flatten_document(item, (*path, name)).items()}


def cross_validate(fw, frame, model, target="y", **spec):
    return fw.run(frame, kind="cross_validation", target=target, model=model, **{"features": FEATURES} | spec)


@pytest.mark.parametrize(
    "spec",
    [
        {"slice_by": ["ward"], "require": [{"metric": "rmse", "at_most": 2}]},
        {"weight": "w", "group": "patient", "resampling": {"k": 4, "repeats": 2}},
        {"time": "day", "weight": "w"},
        {"resampling": {"method": "bootstrap", "repeats": 8}},
        {"resampling": {"method": "leave_one_out"}, "group": "patient"},
    ],
)
def test_linear_regression_result_equals_linear_learner_result(fw, patients, spec):
    patients.iloc[[2, 50], patients.columns.get_loc("y")] = np.nan
    local = cross_validate(
        fw,
        patients,
        {"name": "linear", "estimator": make_pipeline(StandardScaler(), LinearRegression())},
        **spec,
    ).result
    builtin = cross_validate(fw, patients, "linear", **spec).result
    excluded_fields = {"model", "sample", "fitted_curve"}
    expected = {
        path: pytest.approx(leaf, rel=1e-6) if isinstance(leaf, float) else leaf
        for path, leaf in flatten_document(builtin.model_dump(exclude=excluded_fields)).items()
    }
    assert flatten_document(local.model_dump(exclude=excluded_fields)) == expected


def test_local_estimator_on_a_file_gets_the_findings_of_the_equivalent_learner(fw):
    spec = {"target": "harvest", "features": ["temperature"]}
    local, builtin = (cross_validate(fw, HARVEST, model, **spec) for model in (LinearRegression(), "linear"))
    assert local.result.findings == builtin.result.findings
    assert "underfitting" in [finding.code for finding in local.result.findings]
    assert "LinearRegression(), was fitted elsewhere" in local.report()
    assert np.allclose(local.predict(HARVEST), builtin.predict(HARVEST))


def test_compare_accepts_a_local_classifier_and_predicts_locally(fw, patients):
    frame = pl.from_pandas(patients[[*FEATURES, "sick"]])
    models = [{"learner": "logistic"}, {"name": "mine", "estimator": LogisticRegression(), "exclude": ["z"]}]
    job = fw.run(frame, kind="compare", target="sick", models=models, threshold=0.3)
    assert [model.name for model in job.result.models] == ["logistic", "mine"]
    assert (job.result.pairs[0].a, job.result.pairs[0].b) == ("logistic", "mine")
    x, y = patients[["x"]], patients["sick"]
    expected = cross_val_predict(LogisticRegression(), x, y, cv=job.splits(), method="predict_proba")[:, 1]
    held_out = job.predictions(model="mine")
    assert np.allclose(held_out["p_yes"], expected)
    assert (held_out["predicted"] == "yes").to_list() == (expected >= 0.3).tolist()

    predictions = job.predict(frame, model="mine")
    assert predictions.columns == job.predict(frame, model="logistic").columns
    assert np.allclose(predictions["p_yes"], LogisticRegression().fit(x, y).predict_proba(x)[:, 1])
    assert (predictions["predicted"] == "yes").equals(predictions["p_yes"] >= 0.3)
    with pytest.raises(foldwise.Refused, match="has several"):
        job.predict(frame)
    with pytest.raises(foldwise.Refused, match="'mine' is external"):
        fw.job(job.id).predict(frame, model="mine")
    with pytest.raises(foldwise.Refused, match="'mine' is external"):
        fw.run(frame, kind="score", target="sick", predictions=[{"job_id": job.id, "model": "mine"}])


def test_compare_accepts_a_local_estimator_beside_the_default_search(fw, patients):
    models = [Ridge(), {"learner": "auto", "params": {"effort": "quick"}}]
    job = fw.run(patients, kind="compare", target="y", features=FEATURES, models=models, resampling={"k": 2})
    assert (job.result.pairs[0].a, job.result.pairs[0].b) == ("Ridge", "auto")
    expected = Ridge().fit(patients[FEATURES], patients["y"]).predict(patients[FEATURES])
    assert np.allclose(job.predict(patients, model="Ridge")["predicted"], expected)


def test_classifier_without_probabilities_gets_label_and_rank_metrics(fw, patients):
    job = cross_validate(fw, patients, LinearSVC(), "sick")
    assert "brier" not in job.result.metrics
    x, y = patients[FEATURES], patients["sick"]
    for metric in "accuracy", "roc_auc":
        expected = cross_val_score(LinearSVC(), x, y, cv=job.splits(), scoring=metric)
        assert job.result.metrics[metric].per_split == pytest.approx(expected)
    assert "LinearSVC" in job.report()
    labels_only = OutputCodeClassifier(LinearSVC(), random_state=0)
    assert "roc_auc" not in cross_validate(fw, patients, labels_only, "ward").result.metrics
    with pytest.raises(foldwise.Refused, match="brier needs probabilities"):
        cross_validate(fw, patients, LinearSVC(), "sick", metrics=["brier"])
    assert roc_auc_score(y, job.predict(patients)["score_yes"]) > 0.8


def test_class_absent_from_a_training_set_has_zero_probability(fw, patients):
    patients["grade"] = [3.0] + [1.0, 2.0, np.nan] * 39 + [1.0, 2.0]
    held_out = cross_validate(fw, patients, LogisticRegression(), "grade", resampling={"k": 3}).predictions()
    assert held_out.iloc[0]["p_3"] == 0 < held_out["p_3"].max()


def test_grid_search_receives_groups_and_weights_and_is_marked_tuned(fw, patients):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 30]}, cv=GroupKFold(2)
    )
    job = cross_validate(fw, patients, search, group="patient", weight="w", resampling={"k": 2})
    weights = patients["w"] / patients["w"].mean()
    search.fit(patients[FEATURES], patients["y"], groups=patients["patient"], ridge__sample_weight=weights)
    assert np.allclose(job.predict(patients)["predicted"], search.predict(patients[FEATURES]))
    assert job.spec["model"]["params"]["tuned"]
    with pytest.warns(foldwise.FoldwiseWarning, match="takes no sample_weight"):
        cross_validate(fw, patients, KNeighborsRegressor(), weight="w", resampling={"k": 2})


def test_time_column_is_a_feature_only_if_features_names_it(fw, patients):
    frame = patients[["x", "y", "day"]]
    single_job = fw.run(frame, kind="cross_validation", target="y", time="day", model=Ridge())
    assert single_job.spec["features"] == list(single_job.estimators["Ridge"].feature_names_in_) == ["x"]
    dated = {"name": "dated", "estimator": DummyRegressor(), "features": ["X", "day"]}
    job = fw.run(frame, kind="compare", target="y", time="day", models=[Ridge(), dated, "linear"])
    assert [model.get("exclude") for model in job.spec["models"]] == [["day"], None, None]
    assert list(job.estimators["dated"].feature_names_in_) == ["x", "day"]


def test_result_is_independent_of_n_jobs(fw, patients):
    forest = RandomForestRegressor(5, random_state=0)
    serial, parallel = (
        cross_validate(fw, patients, forest, n_jobs=count, resampling={"k": 3}) for count in (1, 2)
    )
    assert serial.result == parallel.result
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"kind": "fit"}, 'kind="cross_validation"'),
        ({"model": {"estimator": Ridge}}, "such as Ridge()"),
        ({"model": {"estimator": Ridge(), "learner": "ridge"}}, "has both"),
        ({"importance": True}, "importance"),
        ({"model": LogisticRegression(), "target": "sick", "threshold": {"metric": "f1"}}, "TunedThreshold"),
    ],
)
def test_unsupported_spec_raises_an_error_that_names_the_cause(fw, patients, spec, cause):
    with pytest.raises(foldwise.FoldwiseError) as error:
        fw.run(patients, **{"kind": "cross_validation", "target": "y", "model": Ridge()} | spec)
    assert cause in str(error.value)


def test_estimator_error_is_wrapped_with_the_feature_names(fw, patients):
    with pytest.raises(foldwise.FoldwiseError, match="could not convert") as error:
        cross_validate(fw, patients, Ridge(), features=["x", "sick"])
    assert "['x', 'sick']" in str(error.value)
    assert isinstance(error.value.__cause__, ValueError)
