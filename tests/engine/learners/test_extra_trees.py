import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from engine.runtime.parallel import use_resources
from tests.support.trees import (
    compute_squared_error,
    cross_validate,
    get_task,
    make_mixed_table,
    predict_out_of_fold,
    run_fit_job,
    to_output_matrix,
)


@pytest.mark.parametrize(
    ("n_classes", "weighted", "params"),
    [
        (0, False, {}),
        (0, True, {"max_features": 0.3, "min_samples_leaf": 4}),
        (2, False, {"max_depth": 4}),
        (7, True, {"max_features": 1.0, "min_samples_split": 12}),
    ],
)
def test_error_matches_scikit_learn_within_seed_variation(n_classes, weighted, params):
    table, params = make_mixed_table(450, n_classes), {"n_estimators": 15, **params}
    job_run = cross_validate(table, "extra_trees", n_classes, params, weighted)
    model = ExtraTreesClassifier if n_classes else ExtraTreesRegressor
    reference_errors = [
        compute_squared_error(
            predict_out_of_fold(
                model(random_state=seed, **params), table, job_run.splits, n_classes, weighted
            ),
            table,
            n_classes,
        )
        for seed in range(8)
    ]
    actual_error = compute_squared_error(to_output_matrix(job_run.predictions(), n_classes), table, n_classes)
    assert abs(actual_error - np.mean(reference_errors)) < 3.5 * np.std(reference_errors, ddof=1)


def test_uniform_thresholds_interpolate_linearly():
    table = pd.DataFrame({"a": [0.5, 1.5, 5.5], "y": [1.5, 3.5, -4.5]})
    query_points = np.linspace(0.5, 5.5, 21)
    job_run = run_fit_job(table, "extra_trees", {"n_estimators": 4000}, task="regression", features=["a"])
    predicted = job_run.predict(pd.DataFrame({"a": query_points})).predicted
    np.testing.assert_allclose(predicted, np.interp(query_points, table.a, table.y), atol=0.25)


def test_tied_columns_are_selected_equally_often():
    table = pd.DataFrame({name: [0.5, 1.5] * 10 for name in "abc"} | {"y": [0.5, 1.5] * 10})
    job_run = run_fit_job(
        table, "extra_trees", {"n_estimators": 2000}, task="regression", features=list("abc")
    )
    query_rows = pd.DataFrame(0.5 + np.eye(3), columns=list("abc"))
    np.testing.assert_allclose(job_run.predict(query_rows).predicted, 0.5 + 1 / 3, atol=0.05)


@pytest.mark.parametrize("n_classes", [0, 2, 40])
def test_unlimited_trees_fit_training_rows_with_extreme_and_constant_columns(n_classes):
    table = make_mixed_table(200, n_classes).assign(**{f"flat{index}": 0.5 for index in range(30)})
    table["a"] *= 1e300
    features = [name for name in table if name not in ("y", "w")]
    params = {"n_estimators": 3, "max_features": 2}
    job_run = run_fit_job(table, "extra_trees", params, task=get_task(n_classes), features=features)
    assert (
        compute_squared_error(to_output_matrix(job_run.predict(table), n_classes), table, n_classes) < 1e-25
    )


@pytest.mark.parametrize("max_samples", [0.25, 50])
def test_max_samples_sets_row_count_per_tree(max_samples):
    table = make_mixed_table(200, 0)
    job_run = run_fit_job(table, "extra_trees", {"n_estimators": 1, "max_samples": max_samples})
    assert np.isclose(job_run.predict(table).predicted, table.y, rtol=1e-12).sum() == 50


def test_predictions_depend_on_seed_and_not_on_thread_count():
    table, new_rows = make_mixed_table(600, 0), make_mixed_table(20, 0, seed=1)

    def fit_predict(threads, seed):
        with use_resources(threads):
            return run_fit_job(table, "extra_trees", seed=seed).predict(new_rows).predicted

    assert fit_predict(1, 0).equals(fit_predict(2, 0))
    assert not fit_predict(1, 0).equals(fit_predict(1, 1))
