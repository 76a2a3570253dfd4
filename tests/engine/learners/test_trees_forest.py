import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from engine.features.encoder_union import select_by_prefix
from engine.fitting.upgrades import upgrade_model
from engine.learners.registry import LEARNERS
from engine.learners.trees import forest
from engine.runtime.parallel import use_resources
from tests.support.engine import run_job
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


def make_reference_models(n_classes, **params):
    model = RandomForestClassifier if n_classes else RandomForestRegressor
    return [model(random_state=seed, **params) for seed in range(8)]


def assert_within_seed_variation(actual, reference_values):
    assert abs(actual - np.mean(reference_values)) < 3.5 * np.std(reference_values, ddof=1)


@pytest.mark.parametrize(
    ("n_classes", "weighted", "params"),
    [
        (0, False, {}),
        (0, True, {"max_features": 0.3, "min_samples_leaf": 4}),
        (2, False, {}),
        (3, True, {"max_features": 1}),
    ],
)
def test_error_matches_scikit_learn_within_seed_variation(n_classes, weighted, params):
    table, params = make_mixed_table(450, n_classes), {"n_estimators": 15, **params}
    job_run = cross_validate(table, "random_forest", n_classes, params, weighted)
    reference_predictions = [
        predict_out_of_fold(model, table, job_run.splits, n_classes, weighted)
        for model in make_reference_models(n_classes, **params)
    ]
    actual_error = compute_squared_error(to_output_matrix(job_run.predictions(), n_classes), table, n_classes)
    assert_within_seed_variation(
        actual_error,
        [compute_squared_error(predicted, table, n_classes) for predicted in reference_predictions],
    )


@pytest.mark.parametrize("n_classes", [0, 3])
def test_out_of_bag_score_matches_scikit_learn_within_seed_variation(n_classes):
    table = make_mixed_table(400, n_classes)
    job_run = run_fit_job(
        table, "random_forest", {"n_estimators": 40}, task=get_task(n_classes), exclude=["w"]
    )
    x, out_of_bag = encode_features(table), job_run.result["model"]["out_of_bag"]
    assert (out_of_bag["metric"], out_of_bag["n_rows"]) == ("accuracy" if n_classes else "r2", 400)
    models = make_reference_models(n_classes, n_estimators=40, oob_score=True)
    assert_within_seed_variation(out_of_bag["score"], [model.fit(x, table.y).oob_score_ for model in models])


@pytest.mark.parametrize(
    ("spec", "params", "cause"),
    [
        ({"group": "unit"}, {}, "its group"),
        ({"time": "unit"}, {}, "later rows"),
        ({}, {"top_features": 2}, "selected"),
    ],
)
def test_out_of_bag_score_is_null_when_optimistically_biased(spec, params, cause):
    table = make_mixed_table(100, 0).assign(unit=np.arange(100) // 5)
    out_of_bag = run_fit_job(table, "random_forest", {"n_estimators": 5, **params}, **spec).result["model"][
        "out_of_bag"
    ]
    assert out_of_bag["score"] is None and cause in out_of_bag["reason"]


def test_prefixes_and_truncations_match_separate_fits(monkeypatch):
    table = make_mixed_table(200, 0).drop(columns="w")

    def compute_errors(grid):
        models = [{"learner": "random_forest", "params": {"max_features": 2}, "grid": grid}]
        job_run = run_job(table, kind="model_selection", target="y", models=models, outer={"k": 3})
        return {
            (candidate["params"]["n_estimators"], candidate["params"].get("max_depth")): (
                candidate["train"],
                candidate["validation"],
            )
            for candidate in job_run.result["candidates"]
        }

    separate_errors = {}
    for tree_counts, depths in [([3, 4], [2]), ([9, 14], [5]), ([3, 14], [None])]:
        separate_errors |= compute_errors({"n_estimators": tree_counts, "max_depth": depths})
    monkeypatch.setattr(
        forest, "BATCH_ELEMENT_COUNT", 1
    )  # Forces small batches of trees, as on millions of rows.
    shared_errors = compute_errors({"n_estimators": [3, 4, 9, 14], "max_depth": [2, 5, None]})
    assert len(set(shared_errors.values())) == 12
    for key, expected in separate_errors.items():
        assert shared_errors[key] == pytest.approx(expected, rel=1e-12)


def test_predictions_depend_on_seed_and_not_on_thread_count():
    table = make_mixed_table(300, 0)

    def fit_predict(threads, seed):
        with use_resources(threads):
            return (
                run_fit_job(table, "random_forest", {"n_estimators": 60}, seed=seed).predict(table).predicted
            )

    assert fit_predict(1, 0).equals(fit_predict(2, 0))
    assert not fit_predict(1, 0).equals(fit_predict(1, 1))


def test_split_samples_features_until_one_varies():
    table = pd.DataFrame({f"flat{index}": 0.5 for index in range(30)} | {"a": np.arange(60) % 2 + 0.5})
    table["y"] = np.where(table.a > 1, "yes", "no")
    job_run = run_fit_job(
        table, "random_forest", {"max_features": 1, "n_estimators": 20}, features=list(table.columns[:-1])
    )
    np.testing.assert_array_equal(job_run.predict(table).p_yes, table.a > 1)


def test_trees_stored_by_release_0_1_give_unchanged_predictions():
    """In that format a leaf refers to a full row of values. Each state here is a stump and a single-leaf tree."""
    trees = {
        "node_starts": [0, 3, 4],
        "column": [0, -1, -1, -1],
        "threshold": [0.5],
        "n_ordered": 1,
    }

    def restore_and_predict(name, **state):
        header = {"format": 1, "learner": name, "params": {}, "features": [], "threshold": None}
        arrays = {f"fit.{key}": np.array(value) for key, value in (trees | state).items()}
        state = select_by_prefix("0.fit.", upgrade_model(header, arrays)[1])
        return LEARNERS[name].restore(None, state).predict(np.array([[0.0], [1.0]])).values[0]

    values = [*np.eye(3), [0.25, 0, 0.75], *np.eye(3)]
    forest = restore_and_predict(
        "random_forest", value_starts=[0, 4, 7], link=[1, 3, 1, 2], values=values, n_classes=3
    )
    np.testing.assert_array_equal(forest, [[0.125, 0, 0.875], [0, 0.5, 0.5]])
    boosting_state = {"value_starts": [0, 2, 3], "link": [1, 0, 1, 0], "values": [[0.0], [1.0], [2.0]]}
    boosted = restore_and_predict("boosting", **boosting_state, baseline=[0.0] * 3, is_present=[True] * 3)
    np.testing.assert_allclose(boosted, softmax([[0, 2, 0], [1, 2, 0]], axis=1))


@pytest.mark.parametrize("learner", ["random_forest", "extra_trees"])
@pytest.mark.parametrize("min_samples_leaf", [1, 5])
def test_stored_forest_size_does_not_scale_with_rows_times_classes(learner, min_samples_leaf):
    params = {"n_estimators": 4, "min_samples_leaf": min_samples_leaf}
    job_run = run_fit_job(
        make_mixed_table(1000, 250), learner, params, task="classification", metrics=["accuracy"]
    )
    assert (
        sum(len(blob) for key, blob in job_run.artifacts.items() if key.startswith("model")) < 4 * 1000 * 30
    )
