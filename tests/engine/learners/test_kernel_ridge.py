"""Checked against scikit-learn's Gaussian process and Nystrom features, at the same length scales."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge

from tests.support.engine import run_job

# The noise variance before any optimization step.
INITIAL_NOISE = 0.301


def make_table(n_rows, n_irrelevant=0, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, 2 + n_irrelevant))).add_prefix("x")
    return x, np.sin(2 * x["x0"]) * x["x1"] + 0.1 * rng.normal(size=n_rows)


def run_fit_job(frame, params, **spec):
    return run_job(frame, kind="fit", model={"learner": "kernel_ridge", "params": params}, **spec)


@pytest.mark.parametrize(("n_landmarks", "rows_per_landmark"), [(200, 1), (30, 1), (200, 3), (30, 3)])
def test_predictions_match_gaussian_process_or_nystrom_reference(n_landmarks, rows_per_landmark):
    (x, y), (x_new, _) = make_table(120), make_table(40, seed=1)
    w = np.linspace(0.5, 1.5, 120)
    job = run_fit_job(
        x.assign(y=y, w=w),
        {
            "scale_steps": 0,
            "scale": False,
            "alpha": 2,
            "n_landmarks": n_landmarks,
            "rows_per_landmark": rows_per_landmark,
        },
        weight="w",
    )
    total_sd, mean = np.sqrt(x.var(ddof=0).sum()), np.average(y, weights=w)
    kernel = Matern(np.sqrt(3) * total_sd, "fixed", nu=1.5)
    if n_landmarks > len(x) and rows_per_landmark == 1:
        expected = (
            GaussianProcessRegressor(kernel, alpha=2 * INITIAL_NOISE / w).fit(x, y - mean).predict(x_new)
        )
    else:
        state = job.model().members[0].fitted.to_state(0)
        points = state["points"] * total_sd + state["centre"]
        whiten = np.linalg.inv(np.linalg.cholesky(kernel(points))).T
        reference = Ridge(2 * INITIAL_NOISE, fit_intercept=False).fit(
            kernel(x, points) @ whiten, y - mean, sample_weight=w
        )
        expected = reference.predict(kernel(x_new, points) @ whiten)
    np.testing.assert_allclose(job.predict(x_new)["predicted"], expected + mean, atol=1e-4)


def test_fitted_scales_downweight_irrelevant_columns():
    (x, y), (x_new, y_new) = make_table(300, n_irrelevant=8), make_table(500, n_irrelevant=8, seed=1)
    fitted_scale_error, equal_scale_error = (
        np.mean((run_fit_job(x.assign(y=y), {"scale_steps": steps}).predict(x_new)["predicted"] - y_new) ** 2)
        for steps in (10, 0)
    )
    assert fitted_scale_error < 0.3 * equal_scale_error


@pytest.mark.parametrize("n_landmarks", [800, 100])
def test_probabilities_are_calibrated(n_landmarks):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(700, 2)), columns=["a", "b"])
    true_probability = 1 / (1 + np.exp(1 - 2 * x["a"]))
    job = run_fit_job(
        x.assign(y=np.where(rng.random(700) < true_probability, "yes", "no")), {"n_landmarks": n_landmarks}
    )
    assert np.abs(job.predict(x)["p_yes"] - true_probability).mean() < 0.05


@pytest.mark.parametrize(
    ("row_count", "n_landmarks", "group_sizes"),
    [(5, 800, [5]), (31, 800, [3] * 9 + [4]), (32, 10, [3] * 9 + [5]), (33, 10, [3] * 10)],
)
def test_aggregated_landmarks_are_means_of_disjoint_groups(row_count, n_landmarks, group_sizes):
    """Each row has an indicator column, so a landmark's coordinates are its weights on the rows."""
    x = pd.DataFrame(np.eye(row_count)).add_prefix("x")
    params = {"scale": False, "scale_steps": 0, "n_landmarks": n_landmarks, "rows_per_landmark": 3}
    job = run_fit_job(x.assign(y=np.sin(np.arange(row_count))), params, features=list(x), metrics=[])
    state = job.model().members[0].fitted.to_state(0)
    weights = (state["points"] / state["scales"] + state["centre"])[: len(group_sizes)]
    is_member = weights > 1e-9
    assert is_member.sum(axis=1).tolist() == group_sizes
    assert is_member.sum(axis=0).max() == 1
    np.testing.assert_allclose(weights, is_member / np.c_[group_sizes], atol=1e-9)


def test_aggregated_landmarks_are_nearly_as_accurate_as_exact_fit():
    (x, y), (x_new, y_new) = make_table(200), make_table(500, seed=1)
    exact, aggregated = (
        np.std(run_fit_job(x.assign(y=y), {"rows_per_landmark": size}).predict(x_new)["predicted"] - y_new)
        for size in (1, 3)
    )
    assert aggregated < 1.15 * exact
