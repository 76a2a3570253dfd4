import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from engine.errors import InputError
from tests.support.engine import plan_job, run_job
from tests.support.reference_preprocessing import (
    assert_matches_refits,
    encode_one_hot,
    get_output_matrix,
    get_target_matrix,
    make_mixed_table,
    preprocess_table,
)


def make_model(**params):
    return {"learner": "locally_weighted", "params": params}


def make_reference(frame, weight, bandwidth, order, scale=True):
    y = get_target_matrix(frame)

    def refit(train, test):
        numeric_values, codes, row_weights = preprocess_table(frame, train, weight, scale=scale)
        x = encode_one_hot(numeric_values, codes)
        squared_distances = cdist(x[test], x[train], "sqeuclidean")
        kernel = (
            np.exp((squared_distances.min(axis=1, keepdims=True) - squared_distances) / (2 * bandwidth**2))
            * row_weights[train]
        )
        predictions = []
        for query, sqrt_weights in zip(x[test], kernel[:, :, None] ** 0.5, strict=True):
            design = np.column_stack([np.ones(len(train)), *([x[train] - query] * order)])
            predictions.append(np.linalg.lstsq(sqrt_weights * design, sqrt_weights * y[train])[0][0])
        if y.shape[1] == 1:
            return np.array(predictions)
        return np.clip(predictions, 0, None) / np.clip(predictions, 0, None).sum(axis=1, keepdims=True)

    return refit


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("bandwidth", [0.3, 2.0])
def test_local_mean_matches_reference_on_mixed_table(n_classes, bandwidth):
    frame = make_mixed_table(120, 0, n_classes)
    job = run_job(frame, model=make_model(bandwidth=bandwidth), weight="w", resampling={"k": 3})
    assert_matches_refits(job, make_reference(frame, "w", bandwidth, 0))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_local_linear_fit_matches_weighted_least_squares(n_classes):
    frame = make_mixed_table(400, 1, n_classes)[["a", "b", "c", "w", "y"]]
    job = run_job(frame, model=make_model(bandwidth=1.0, order=1), weight="w", resampling={"k": 2})
    assert_matches_refits(job, make_reference(frame, "w", 1.0, 1), atol=1e-7)


@pytest.mark.parametrize("order", [0, 1])
def test_sorted_rows_across_several_tiles_match_reference(order):
    x = np.linspace(0, 10, 2500)
    frame = pd.DataFrame({"x": x, "y": np.sin(x)})
    spec = {
        "model": make_model(bandwidth=0.05, order=order),
        "resampling": {"method": "holdout", "test_fraction": 0.1},
    }
    assert_matches_refits(run_job(frame, **spec), make_reference(frame, None, 0.05, order), atol=1e-7)


def test_local_linear_fit_reproduces_linear_data_with_collinear_columns():
    frame = make_mixed_table(200, 2).dropna()[["a", "b", "colour"]]
    frame = frame.assign(twice=2 * frame["a"], steady=0.1)
    frame["y"] = 1e6 + 3 * frame["a"] - frame["b"] / 50 + 2 * (frame["colour"] == "red")
    predictions = run_job(frame, model=make_model(order=1)).predictions()
    np.testing.assert_allclose(predictions["predicted"], predictions["actual"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("bandwidth", [0.01, 1e-100])
def test_distant_query_gets_nearest_target(order, bandwidth):
    columns = {"x": [0.0, 1.0, 2.0, 3.0], "y": [0.5, 7.0, 2.0, 4.5]}
    job = run_job(columns, kind="fit", model=make_model(bandwidth=bandwidth, order=order))
    assert job.predict({"x": [-50.0, 1.2]})["predicted"].tolist() == pytest.approx([0.5, 7.0], abs=1e-3)


def test_distant_clusters_lose_no_precision():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=90) + np.repeat([0, 1e8, 2e8], 30), "y": rng.normal(size=90)})
    job = run_job(frame, model=make_model(bandwidth=0.5, scale=False), resampling={"k": 3})
    assert_matches_refits(job, make_reference(frame, None, 0.5, 0, scale=False))


@pytest.mark.parametrize("order", [0, 1])
def test_auto_bandwidth_fits_curve_and_is_reported(order):
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 1000, 400)
    columns, x_new = {"x": x, "y": np.sin(x / 100) + rng.normal(0, 0.2, 400)}, np.linspace(50, 950, 40)
    job = run_job(columns, kind="fit", model=make_model(order=order, scale=False))
    assert np.abs(job.predict({"x": x_new})["predicted"] - np.sin(x_new / 100)).mean() < 0.1
    fixed = make_model(order=order, scale=False, bandwidth=job.result["model"]["bandwidth"])
    fixed_job = run_job(columns, kind="fit", model=fixed)
    np.testing.assert_allclose(
        get_output_matrix(fixed_job.predict({"x": x_new})), get_output_matrix(job.predict({"x": x_new}))
    )


def test_plan_rejects_order_one_with_too_many_columns():
    frame = pd.DataFrame(np.random.default_rng(5).normal(size=(20, 302))).rename(columns={0: "y"})
    with pytest.raises(InputError, match="up to 300"):
        plan_job(frame, model=make_model(order=1))
