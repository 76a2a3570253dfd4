import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from tests.support.engine import run_job
from tests.support.reference_preprocessing import (
    assert_matches_refits,
    get_output_matrix,
    get_target_matrix,
    make_mixed_table,
    preprocess_table,
)
from tests.support.shared_data import get_shared_path, load_expected

SCHEMES = {
    "kfold": {"k": 5},
    "leave_one_out": {"method": "leave_one_out"},
    "bootstrap": {"method": "bootstrap", "repeats": 3},
    "holdout": {"method": "holdout"},
}


def make_model_spec(**params):
    return {"learner": "naive_bayes", "params": params}


def make_reference_refit(frame, weight=None, alpha=1.0, var_smoothing=1e-9, **preprocessing):
    class_indicators = get_target_matrix(frame)

    def refit(train, test):
        numeric_features, codes, weights = preprocess_table(frame, train, weight, **preprocessing)
        numeric_features = numeric_features[:, np.ptp(numeric_features[train], axis=0) > 0]
        epsilon = var_smoothing * numeric_features[train].var(axis=0).max(initial=0)
        log_joint = np.full((len(test), class_indicators.shape[1]), -np.inf)
        for class_index in np.flatnonzero(class_indicators[train].any(axis=0)):
            class_rows = train[class_indicators[train, class_index] > 0]
            mean = np.average(numeric_features[class_rows], axis=0, weights=weights[class_rows])
            variance = (
                np.average((numeric_features[class_rows] - mean) ** 2, axis=0, weights=weights[class_rows])
                + epsilon
            )
            total = np.log(weights[class_rows].sum()) + norm.logpdf(
                numeric_features[test], mean, variance**0.5
            ).sum(axis=1)
            for column in codes.T:
                counts = np.bincount(column[class_rows], weights[class_rows], column.max() + 1) + alpha
                total += np.where(column[test] < 0, 0, np.log(counts / counts.sum())[column[test]])
            log_joint[:, class_index] = total
        return softmax(log_joint, axis=1)

    return refit


@pytest.mark.parametrize("alpha", [0, 1])
def test_playtennis_posteriors(alpha):
    frame = pd.read_csv(get_shared_path("reference/playtennis.csv"), dtype=str)
    reference = load_expected("reference")["playtennis.csv"]
    job_run = run_job(frame, kind="fit", target="play", model=make_model_spec(alpha=alpha))
    predictions = job_run.predict({name: [value] for name, value in reference["query"].items()})
    assert predictions["p_no"][0] == pytest.approx(reference["naive_bayes_p_no"][f"alpha={alpha}"], abs=1e-12)
    overcast = job_run.result["model"]["level_probabilities"]["outlook"]["no"]["overcast"]
    assert overcast == pytest.approx(alpha / (5 + 3 * alpha), rel=1e-12, abs=0)


@pytest.mark.parametrize("weight", [None, "w"])
def test_numeric_features_match_gaussian_nb(weight):
    frame = make_mixed_table(200, 0).dropna()[["a", "b", "c", "w", "y"]]
    x, y, w = frame[["a", "b", "c"]].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    job_run = run_job(
        frame, model=make_model_spec(var_smoothing=1e-4), weight=weight, features=["a", "b", "c"]
    )

    def predict_reference(train, test):
        fitted = GaussianNB(var_smoothing=1e-4).fit(x[train], y[train], w[train] if weight else None)
        return fitted.predict_proba(x[test])

    assert_matches_refits(job_run, predict_reference)
    all_rows = np.arange(len(frame))
    np.testing.assert_allclose(
        get_output_matrix(job_run.predict(frame)), predict_reference(all_rows, all_rows), atol=1e-9
    )
    assert job_run.refit_count == 0


def test_categories_match_categorical_nb():
    codes = np.random.default_rng(1).integers(0, 4, (300, 4))
    y = np.where(codes[:, 0] + codes[:, 3] > 3, "up", "down")
    columns = {name: [f"v{code}" for code in codes[:, index]] for index, name in enumerate("abc")}
    job_run = run_job(columns | {"y": y}, model=make_model_spec(alpha=0.5))
    x = codes[:, :3]
    assert_matches_refits(job_run, lambda a, b: CategoricalNB(alpha=0.5).fit(x[a], y[a]).predict_proba(x[b]))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("weight", "params"),
    [
        (None, {}),
        ("w", {"alpha": 0.3, "impute": "mean"}),
        ("w", {"scale": True, "var_smoothing": 0.1}),
        (None, {"first_features": 2, "var_smoothing": 0.1}),
    ],
)
def test_fast_path_matches_refits_on_mixed_table(scheme, weight, params):
    frame = make_mixed_table(90, 2)
    frame = frame if weight else frame.drop(columns="w")
    job_run = run_job(frame, model=make_model_spec(**params), resampling=SCHEMES[scheme], weight=weight)
    refit = make_reference_refit(frame, weight, **params)
    assert_matches_refits(job_run, refit)
    assert job_run.refit_count == 0
    all_rows = np.arange(len(frame))
    np.testing.assert_allclose(
        get_output_matrix(job_run.predict(frame)), refit(all_rows, all_rows), atol=1e-9
    )


@pytest.mark.parametrize("scheme", ["kfold", "leave_one_out"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_outliers_and_singletons_refit_only_affected_splits(scheme, weight):
    frame = make_mixed_table(80, 3).assign(lone=0.1, steady=0.1)
    frame.loc[5, "b"], frame.loc[9, "lone"], frame.loc[11, "y"], frame.loc[20, "w"] = 1e11, 7, "rare", 1e9
    frame = frame if weight else frame.drop(columns="w")
    job_run = run_job(
        frame, model=make_model_spec(var_smoothing=1e-3), resampling=SCHEMES[scheme], weight=weight
    )
    assert_matches_refits(job_run, make_reference_refit(frame, weight, var_smoothing=1e-3), atol=1e-7)
    assert job_run.refit_count <= (4 if weight else 3)


def test_large_mean_loses_no_precision():
    frame = make_mixed_table(100, 4)[["a", "b", "y"]].dropna().round(0)
    original, shifted = (
        run_job(table, model=make_model_spec()) for table in (frame, frame.assign(a=frame["a"] + 1e9))
    )
    np.testing.assert_allclose(
        get_output_matrix(shifted.predictions()), get_output_matrix(original.predictions()), atol=1e-6
    )
    assert shifted.refit_count == 0


def test_selected_features_are_refitted():
    job_run = run_job(make_mixed_table(60, 5), model=make_model_spec(top_features=2), resampling={"k": 3})
    assert job_run.refit_count == 3


def test_posterior_is_defined_when_every_class_has_a_zero_count():
    columns = {"a": list("ppqqqq"), "b": list("rrssss"), "y": list("mmnnnn")}
    predictions = run_job(columns, kind="fit", model=make_model_spec(alpha=0)).predict(
        {"a": ["p", "p"], "b": ["s", "r"]}
    )
    assert predictions["p_m"].tolist() == [pytest.approx(0.5), 1.0]


def test_bootstrap_predictions_equal_those_of_refits():
    frame = make_mixed_table(70, 6, n_classes=2)
    query_rows = [{"a": None, "b": 990, "c": 1, "colour": "red", "town": "nowhere"}]
    spec = {"kind": "bootstrap", "resamples": 30, "predict_at": query_rows, "weight": "w"}
    fast_path_run, refitted = (
        run_job(frame, model=make_model_spec(**params), **spec) for params in ({}, {"top_features": 5})
    )
    assert fast_path_run.refit_count == 0 < refitted.refit_count
    a, b = (job_run.result["predictions"][0] for job_run in (fast_path_run, refitted))
    assert a["std_error"] == pytest.approx(b["std_error"], rel=1e-9)


def test_gaussians_are_reported_in_original_units():
    frame = make_mixed_table(100, 7)[["b", "y"]]
    description = run_job(frame, kind="fit", model=make_model_spec(scale=True)).result["model"]
    class_values = frame["b"][frame["y"] == "k1"]
    assert description["gaussians"]["b"]["k1"] == pytest.approx(
        {"mean": class_values.mean(), "sd": class_values.std(ddof=0)}
    )
    assert description["class_priors"]["k1"] == pytest.approx(len(class_values) / 100)
