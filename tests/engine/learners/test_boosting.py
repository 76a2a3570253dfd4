import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from engine.errors import InputError
from engine.runtime.parallel import use_resources
from tests.support.engine import plan_job, run_job
from tests.support.trees import (
    compute_squared_error,
    cross_validate,
    encode_features,
    get_task,
    make_mixed_table,
    predict_out_of_fold,
    run_fit_job,
    to_output_matrix,
)


def make_reference_model(n_classes, n_estimators, **params):
    model = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    return model(max_iter=n_estimators, early_stopping=False, **params)


@pytest.mark.parametrize(("n_classes", "weighted"), [(0, False), (0, True), (2, True), (3, False)])
def test_stored_model_matches_scikit_learn_on_training_rows(n_classes, weighted):
    table = make_mixed_table(2000, n_classes)
    params = {
        "n_estimators": 8,
        "max_leaf_nodes": 6,
        "min_samples_leaf": 1,
        "learning_rate": 0.3,
        "l2_regularization": 5,
    }
    roles = {"weight": "w"} if weighted else {"exclude": ["w"]}
    table[list("abcd")] = table[list("abcd")].round(1)
    job_run = run_fit_job(table, "boosting", params, task=get_task(n_classes), **roles)
    x = encode_features(table, weighted=weighted)
    model = make_reference_model(n_classes, **params).fit(
        x, table.y, table.w / table.w.mean() if weighted else None
    )
    expected = model.predict_proba(x) if n_classes else model.predict(x)[:, None]
    np.testing.assert_allclose(to_output_matrix(job_run.predict(table), n_classes), expected, atol=1e-5)


@pytest.mark.parametrize(("n_values", "n_levels"), [(255, 2), (255, 33), (60, 40), (2, 2), (3, 200)])
def test_tree_separates_every_value_and_level(n_values, n_levels):
    rng = np.random.default_rng(0)
    values, levels = (rng.permutation(np.arange(1500) % count) for count in (n_values, n_levels))
    table = pd.DataFrame({"value": values / 2, "level": [f"level{level}" for level in levels]})
    params = {"n_estimators": 1, "learning_rate": 1, "max_leaf_nodes": 1500, "min_samples_leaf": 1}
    for codes in (values, levels):
        y = rng.normal(size=255)[codes]
        job_run = run_fit_job(table.assign(y=y), "boosting", params, task="regression")
        np.testing.assert_allclose(job_run.predict(table).predicted, y, atol=1e-5)


def test_numeric_bins_match_scikit_learn_quantiles():
    table, params = make_mixed_table(1999, 0), {"n_estimators": 10, "max_depth": 3, "max_bins": 50}
    table["c"] = table.c.fillna(table.d)
    x = encode_features(table)
    expected = make_reference_model(0, **params).fit(x, table.y).predict(x)
    job_run = run_fit_job(table, "boosting", params, exclude=["w"])
    np.testing.assert_allclose(job_run.predict(table).predicted, expected, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "weighted"), [(0, True), (2, False), (3, False)])
def test_error_matches_scikit_learn_within_seed_variation(n_classes, weighted):
    table, params = (
        make_mixed_table(600, n_classes),
        {"n_estimators": 20, "max_features": 0.5, "max_leaf_nodes": 6},
    )
    table[list("abcd")] = table[list("abcd")].round(1)
    job_run = cross_validate(table, "boosting", n_classes, params, weighted)
    models = [make_reference_model(n_classes, random_state=seed, **params) for seed in range(8)]
    reference_errors = [
        compute_squared_error(
            predict_out_of_fold(m, table, job_run.splits, n_classes, weighted), table, n_classes
        )
        for m in models
    ]
    actual_error = compute_squared_error(to_output_matrix(job_run.predictions(), n_classes), table, n_classes)
    assert abs(actual_error - np.mean(reference_errors)) < 3.5 * np.std(reference_errors, ddof=1)


@pytest.mark.parametrize(
    "params", [{}, {"max_features": 1}, {"subsample": 0.7, "colsample_bytree": 0.5, "random_splits": True}]
)
def test_stage_errors_are_independent_of_later_rounds(params):
    table = make_mixed_table(150, 3).drop(columns="w")

    def compute_validation_errors(rounds):
        model = {
            "learner": "boosting",
            "params": params,
            "grid": {"n_estimators": rounds},
        }
        job_run = run_job(
            table, kind="model_selection", target="y", task="classification", models=[model], outer={"k": 3}
        )
        return [candidate["validation"] for candidate in job_run.result["candidates"]]

    shared_errors = compute_validation_errors([2, 6, 12])
    assert len(set(shared_errors)) == 3
    assert compute_validation_errors([2, 6]) == pytest.approx(shared_errors[:2], rel=1e-12)


def test_fit_does_not_stop_early():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12_000, 3)), columns=["a", "b", "y"])
    errors = [
        run_fit_job(table, "boosting", {"n_estimators": n}).result["training_metrics"]["rmse"]
        for n in (30, 60)
    ]
    assert errors[1] < errors[0] - 0.005


def test_predictions_are_equivariant_to_target_shift_and_scale():
    table = make_mixed_table(300, 0)
    expected = run_fit_job(table, "boosting", {"n_estimators": 10}).predict(table).predicted
    for shift, scale in [(1e9, 1), (0, 1e-30), (0, 1e60)]:
        transformed_run = run_fit_job(
            table.assign(y=table.y * scale + shift), "boosting", {"n_estimators": 10}
        )
        np.testing.assert_allclose(
            (transformed_run.predict(table).predicted - shift) / scale, expected, atol=1e-5
        )


@pytest.mark.parametrize("column", [[0.5] * 10, np.arange(10) / 4], ids=["constant", "too few rows"])
@pytest.mark.parametrize("counts", [[7, 3], [5, 3, 2]])
def test_predict_returns_class_frequencies_when_no_split_is_possible(column, counts):
    table = pd.DataFrame({"a": column, "y": np.repeat(np.arange(len(counts)), counts)})
    job_run = run_fit_job(table, "boosting", {"n_estimators": 5}, task="classification", features=["a"])
    np.testing.assert_allclose(
        to_output_matrix(job_run.predict(table), len(counts)), [np.array(counts) / 10] * 10, atol=1e-6
    )


def test_predictions_are_independent_of_thread_count():
    table, predicted = make_mixed_table(40_000, 0), []
    for threads in (1, 2):
        with use_resources(threads):
            predicted.append(
                run_fit_job(table, "boosting", {"n_estimators": 3}).predict(table[:500]).predicted
            )
    np.testing.assert_allclose(*predicted, rtol=1e-9)


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5},
        {"colsample_bytree": 0.4},
        {"random_splits": True},
    ],
    ids=lambda params: next(iter(params)),
)
def test_seed_determines_each_source_of_randomness(params):
    table = make_mixed_table(300, 0)

    def fit_predict(params, seed):
        return (
            run_fit_job(table, "boosting", {"n_estimators": 5} | params, seed=seed).predict(table).predicted
        )

    assert fit_predict({}, 0).equals(fit_predict({}, 1))
    assert fit_predict(params, 0).equals(fit_predict(params, 0))
    assert not fit_predict(params, 0).equals(fit_predict(params, 1))


def test_fit_succeeds_with_tiny_subsample_of_small_table():
    table = make_mixed_table(40, 0)
    job_run = run_fit_job(table, "boosting", {"subsample": 1e-6, "min_samples_leaf": 2})
    assert np.corrcoef(job_run.predict(table).predicted, table.y)[0, 1] > 0.9


def test_poisson_loss_matches_scikit_learn():
    table = make_mixed_table(1500, 0)
    table[list("abcd")] = table[list("abcd")].round(1)
    table["y"] = np.random.default_rng(0).poisson(5 * np.exp(table.y.clip(-3, 3) / 4))
    params = {"n_estimators": 10, "max_leaf_nodes": 4, "min_samples_leaf": 1, "loss": "poisson"}
    x = encode_features(table, weighted=True)
    expected = make_reference_model(0, **params).fit(x, table.y, table.w / table.w.mean()).predict(x)
    job_run = run_fit_job(table, "boosting", params, weight="w", task="regression")
    np.testing.assert_allclose(job_run.predict(table).predicted, expected, rtol=1e-5)


@pytest.mark.parametrize(("params", "spec"), [({"quantile": 0.9}, {}), ({}, {"quantile": 0.9})])
def test_quantile_loss_recovers_true_quantile(params, spec):
    rng = np.random.default_rng(0)
    scale = rng.choice([1.5, 4.5], 6000)
    table = pd.DataFrame({"scale": scale, "y": rng.exponential(scale)})
    job_run = run_fit_job(table, "boosting", {"loss": "quantile"} | params, **spec)
    np.testing.assert_allclose(job_run.predict(table).predicted, scale * np.log(10), rtol=0.06)


@pytest.mark.parametrize(
    ("n_classes", "params", "message"),
    [
        (2, {"loss": "poisson"}, "for regression"),
        (0, {"loss": "poisson"}, "non-negative"),
        (0, {"loss": "quantile", "target_transform": "log"}, "target_transform"),
        (0, {"quantile": 0.9}, "unless loss is 'quantile'"),
    ],
)
def test_plan_rejects_loss_incompatible_with_target(n_classes, params, message):
    model = {"learner": "boosting", "params": params}
    with pytest.raises(InputError, match=message):
        plan_job(
            make_mixed_table(60, n_classes), kind="fit", target="y", task=get_task(n_classes), model=model
        )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads what GNU OpenMP prints")
def test_import_disables_openmp_spin_waiting():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    script = "import engine.learners.boosting.solver"
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    counts = re.findall(r"GOMP_SPINCOUNT = '(\d+)'", process.stderr)
    assert set(counts) == {"0"}
