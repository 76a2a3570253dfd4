"""Preprocessing against scikit-learn pipelines, and coefficients in the original units."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from engine.errors import InputError
from tests.support.engine import run_job, to_table


def make_table(n_rows=90, n_columns=8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(2, 3, size=(n_rows, n_columns)) + 2 * rng.normal(size=(n_rows, 1))
    return (
        pd.DataFrame(x).add_prefix("x").assign(y=x @ rng.normal(size=n_columns) + 4 * rng.normal(size=n_rows))
    )


def run_fit_job(columns, learner="linear", **params):
    return run_job(columns, kind="fit", model={"learner": learner, "params": params})


def test_preprocessing_matches_scikit_learn_pipeline():
    frame = make_table()
    frame.iloc[::5, 1] = frame.iloc[::4, 3] = np.nan
    params = {"first_features": 6, "impute": "mean", "top_features": 3, "degree": 2, "alpha": 2}
    job = run_job(frame, model={"learner": "ridge", "params": params})
    stages = (
        SimpleImputer(),
        SelectKBest(f_regression, k=3),
        PolynomialFeatures(include_bias=False),
        StandardScaler(),
    )
    expected = cross_val_predict(
        make_pipeline(*stages, Ridge(2)), frame.iloc[:, :6], frame["y"], cv=job.splits
    )
    np.testing.assert_allclose(job.predictions()["predicted"], expected, rtol=1e-9)


@pytest.mark.parametrize("learner", ["logistic", "naive_bayes"])
def test_top_features_matches_f_classif(learner):
    frame = make_table().assign(
        y=lambda rows: pd.qcut(rows["y"], [0, 0.2, 0.5, 1], labels=list("abc")).astype(str)
    )
    x = frame.drop(columns="y")
    expected = x.columns[SelectKBest(f_classif, k=4).fit(x, frame["y"]).get_support()]
    assert run_fit_job(frame, learner, top_features=4).result["model"]["selected_features"] == list(expected)


def test_forward_features_matches_greedy_least_squares():
    frame, selected = make_table(), []
    for count in range(1, 6):
        remaining = [name for name in frame.columns[:-1] if name not in selected]
        fits = {name: LinearRegression().fit(frame[[*selected, name]], frame["y"]) for name in remaining}
        selected.append(
            max(remaining, key=lambda name: fits[name].score(frame[[*selected, name]], frame["y"]))
        )
        assert run_fit_job(frame, forward_features=count).result["model"]["selected_features"] == sorted(
            selected
        )


@pytest.mark.parametrize("learner", ["linear", "ridge"])
def test_reported_coefficients_reproduce_predictions(learner):
    frame = make_table(n_columns=2).assign(soil=np.resize(["clay", "loam", "sand"], 90))
    job = run_fit_job(frame, learner, degree=2)
    a, b = frame["x0"], frame["x1"]
    terms = {"x0": a, "x1": b, "x0^2": a * a, "x0*x1": a * b, "x1^2": b * b}
    terms |= {
        f"soil={level}": frame["soil"] == level for level in ["clay", "loam", "sand"][learner == "linear" :]
    }
    model = job.result["model"]
    assert list(model["coefficients"]) == list(terms)
    expected = model["intercept"] + sum(
        model["coefficients"][name] * values for name, values in terms.items()
    )
    np.testing.assert_allclose(job.predict(frame)["predicted"], expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("frame", "degree"),
    [
        (make_table(n_columns=3).assign(copy=lambda rows: 1000 * rows["x0"] - rows["x1"]), 1),
        (make_table(10, 30), 1),
        (make_table(n_columns=1).assign(flag=np.arange(90) % 2 * 3.0), 2),
        (make_table(4, 1), 5),
    ],
    ids=["dependent columns", "wide", "square of a flag", "degree above the rows"],
)
def test_singular_fit_returns_minimum_norm_solution_and_finding(frame, degree):
    job = run_fit_job(frame, degree=degree)
    x = PolynomialFeatures(degree, include_bias=False).fit_transform(frame.drop(columns="y"))
    expected = np.linalg.pinv(x - x.mean(axis=0), rcond=1e-11) @ (frame["y"] - frame["y"].mean())
    np.testing.assert_allclose(
        list(job.result["model"]["coefficients"].values()), expected, rtol=1e-6, atol=1e-9
    )
    assert "singular_design" in job.finding_codes


def test_predict_handles_missing_values_case_differences_and_unseen_levels():
    frame = make_table(n_columns=1).assign(soil=np.resize(["clay", "loam", "3"], 90))
    job = run_fit_job(frame, "ridge")
    new_rows = {
        "SOIL": ["Loam ", "loam", "peat"],
        "extra": [1, 2, 3],
        "x0": [np.nan, frame["x0"].median(), 0],
    }
    predicted = job.model().predict(to_table(new_rows))
    first, second, third = predicted.table.columns[0].values
    assert first == pytest.approx(second)
    assert third == pytest.approx(job.result["model"]["intercept"])
    assert "'peat'" in predicted.findings[0].message
    assert job.predict({"x0": [1], "soil": [3]}).equals(job.predict({"x0": [1], "soil": ["3"]}))
    with pytest.raises(InputError, match="no column 'soil'"):
        job.predict({"x0": [1.0]})
    with pytest.raises(InputError, match="'x0' as a number"):
        job.predict({"x0": ["high"], "soil": ["clay"]})


def test_predictions_are_invariant_to_weight_scale():
    frame = make_table().assign(w=np.arange(1.0, 91))
    results = [
        run_job(frame.assign(w=frame["w"] * factor), model={"learner": "ridge"}, weight="w")
        for factor in (1, 1e6)
    ]
    np.testing.assert_allclose(*(job.predictions()["predicted"] for job in results), rtol=1e-10)
