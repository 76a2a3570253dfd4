import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from engine.errors import InputError
from tests.support.engine import run_job
from tests.support.shared_data import get_shared_path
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


def make_reference_model(n_classes, **params):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**{"random_state": 0, **params})


def fit_rule_texts(table, params=None, **spec):
    return [
        rule["text"]
        for rule in run_fit_job(pd.DataFrame(table), "tree", params, **spec).result["model"]["rules"]
    ]


@pytest.mark.parametrize(
    ("n_classes", "weighted", "params"),
    [
        (0, False, {"min_samples_leaf": 25}),
        (0, True, {"max_depth": 6, "min_samples_leaf": 20, "min_samples_split": 90}),
        (2, False, {"max_depth": 4, "min_samples_leaf": 30}),
        (2, True, {"min_samples_leaf": 30, "criterion": "entropy"}),
        (5, True, {"min_samples_leaf": 20}),
        (5, False, {"max_depth": 4, "min_samples_leaf": 30, "criterion": "entropy"}),
    ],
)
def test_out_of_fold_predictions_match_scikit_learn(n_classes, weighted, params):
    table = make_mixed_table(1500, n_classes)
    job_run = cross_validate(table, "tree", n_classes, params, weighted)
    expected = predict_out_of_fold(
        make_reference_model(n_classes, **params), table, job_run.splits, n_classes, weighted
    )
    np.testing.assert_allclose(to_output_matrix(job_run.predictions(), n_classes), expected, atol=1e-9)


@pytest.mark.parametrize("preprocessing", [{"impute": "mean"}, {"scale": True}, {"top_features": 1000}])
def test_tree_matches_scikit_learn_under_each_preprocessing(preprocessing):
    table = make_mixed_table(900, 0)
    job_run = cross_validate(table, "tree", 0, {"min_samples_leaf": 25, **preprocessing})
    impute = preprocessing.get("impute", "median")
    expected = predict_out_of_fold(
        make_reference_model(0, min_samples_leaf=25), table, job_run.splits, 0, impute=impute
    )
    np.testing.assert_allclose(to_output_matrix(job_run.predictions(), 0), expected, atol=1e-9)


def test_deep_tree_matches_scikit_learn_on_training_rows():
    table = make_mixed_table(4000, 0)
    x = encode_features(table, weighted=True)
    job_run = run_fit_job(table, "tree", {"max_depth": 13}, weight="w")
    expected = make_reference_model(0, max_depth=13).fit(x, table.y, table.w).predict(x)
    np.testing.assert_allclose(job_run.predict(table).predicted, expected, atol=1e-9)


def test_tree_matches_scikit_learn_when_training_ranks_are_sparse():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.permutation(300_000) * 4.0 for _ in range(2)])
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": rng.normal(size=len(x))})
    model = {"learner": "tree", "params": {"min_samples_leaf": 12}}
    resampling = {"method": "holdout", "test_fraction": 0.99}
    job_run = run_job(
        table,
        kind="cross_validation",
        target="y",
        features=["a", "b"],
        model=model,
        resampling=resampling,
        metrics=["mse"],
    )
    train, predictions = job_run.splits[0][0], job_run.predictions()
    expected = (
        make_reference_model(0, min_samples_leaf=12).fit(x[train], table.y[train]).predict(x[predictions.row])
    )
    np.testing.assert_allclose(predictions.predicted, expected, atol=1e-9)


@pytest.mark.parametrize("max_features", [None, "sqrt"])
def test_unlimited_tree_error_matches_scikit_learn_within_seed_variation(max_features):
    table = make_mixed_table(900, 3)
    job_run = cross_validate(table, "tree", 3, {"max_features": max_features})
    models = [make_reference_model(3, max_features=max_features, random_state=seed) for seed in range(12)]
    reference_errors = [
        compute_squared_error(predict_out_of_fold(model, table, job_run.splits, 3), table, 3)
        for model in models
    ]
    actual_error = compute_squared_error(to_output_matrix(job_run.predictions(), 3), table, 3)
    assert abs(actual_error - np.mean(reference_errors)) < 3.5 * np.std(reference_errors, ddof=1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(8, 60), st.sampled_from([0, 2, 4]), st.integers(1, 5))
def test_stump_matches_exhaustive_split_search(seed, n_rows, n_classes, min_leaf):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "few": rng.integers(0, 4, n_rows) / 10,
            "many": rng.normal(size=n_rows).round(1),
            "kind": rng.permutation(np.resize(list("pppqr"), n_rows)),
            "y": rng.permutation(np.arange(n_rows) % (n_classes or 5)),
            "w": rng.uniform(0.1, 5, n_rows),
        }
    )
    actual, w = np.eye(n_classes)[table.y] if n_classes else table[["y"]].to_numpy(), table.w.to_numpy()

    def compute_loss(mask):
        return (w[mask] @ (actual[mask] - np.average(actual[mask], axis=0, weights=w[mask])) ** 2).sum()

    masks = [table[name] <= value for name in ("few", "many") for value in table[name]]
    masks += [table.kind == level for level in "pqr"]
    losses = [
        compute_loss(mask) + compute_loss(~mask)
        for mask in masks
        if min_leaf <= mask.sum() <= n_rows - min_leaf
    ]
    params = {"max_depth": 1, "min_samples_leaf": min_leaf}
    job_run = run_fit_job(table, "tree", params, weight="w", task=get_task(n_classes))
    actual_error = (w @ (to_output_matrix(job_run.predict(table), n_classes) - actual) ** 2).sum()
    assert actual_error == pytest.approx(min([*losses, compute_loss(slice(None))]), abs=1e-9)


@pytest.mark.parametrize("max_features", [None, 3])
def test_truncated_trees_match_separate_fits_despite_ties(max_features):
    table, depths = make_mixed_table(300, 3).round(0).drop(columns="w"), [1, 3, 5, 8, None]
    spec = {"target": "y", "task": "classification", "metrics": ["brier"]}

    def compute_validation_curve(grid):
        model = {"learner": "tree", "params": {"max_features": max_features}, "grid": {"max_depth": grid}}
        job_run = run_job(table, kind="model_selection", models=[model], outer={"k": 4}, **spec)
        return {
            candidate["params"].get("max_depth"): (candidate["train"], candidate["validation"])
            for candidate in job_run.result["candidates"]
        }

    shared_errors = compute_validation_curve(depths)
    assert len(set(shared_errors.values())) == len(depths)
    for depth in depths[1:]:
        assert compute_validation_curve([1, depth])[depth] == pytest.approx(shared_errors[depth], abs=1e-12)


def test_skipping_unreached_branches_changes_no_prediction():
    table = make_mixed_table(80, 0).drop(columns="w")
    spec = {"model": {"learner": "tree"}, "resampling": {"method": "leave_one_out"}}
    predicted = to_output_matrix(run_job(table, kind="cross_validation", target="y", **spec).predictions(), 0)
    for row in range(0, 80, 8):
        assert (
            run_fit_job(table.drop(index=row), "tree").predict(table.iloc[[row]]).predicted[0]
            == predicted[row, 0]
        )


def test_tree_learns_xor_through_zero_gain_split():
    table = pd.DataFrame({"a": [0.0, 0, 1, 1] * 2, "b": [0.0, 1, 0, 1] * 2, "y": list("npp" + "nnppn")})
    assert run_fit_job(table, "tree").predict(table).predicted.tolist() == table.y.tolist()


def test_tie_selects_first_column_and_midpoint_goes_left():
    table = pd.DataFrame({"b": [0.1, 0.1, 0.7, 0.7], "a": [1.0, 1, 2, 2], "y": list("llrr")})
    assert fit_rule_texts(table) == ["if b <= 0.4 then l", "if b > 0.4 then r"]
    assert run_fit_job(table, "tree").predict({"b": [0.4, 0.400001], "a": [2.0, 1.0]}).predicted.tolist() == [
        "l",
        "r",
    ]


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12)])
def test_predictions_are_equivariant_to_shift_and_scale(shift, scale):
    table = make_mixed_table(300, 0).drop(columns="w").round(3)
    transformed_table = table.assign(y=table.y * scale + shift, a=table.a * scale + shift)
    expected, transformed_predictions = (
        run_fit_job(t, "tree", {"max_depth": 4}).predict(t).predicted for t in (table, transformed_table)
    )
    np.testing.assert_allclose((transformed_predictions - shift) / scale, expected, atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"scale": True}, {"top_features": 6}, {"degree": 2}])
def test_rules_reproduce_model_predictions(params):
    table = make_mixed_table(600, 0).drop(columns="w")
    job_run = run_fit_job(table, "tree", {"max_depth": 5, **params})
    imputed_table = table.fillna({"c": table.c.median()})

    def evaluate_condition(condition):
        if match := re.fullmatch(r"(\w+) (=|!=|not in) \{?(.*?)\}?", condition):
            return table[match[1]].isin(match[3].split(", ")) == (match[2] == "=")
        if match := re.fullmatch(r"\((.*) or missing\)", condition):
            return table.eval(match[1]) | table.c.isna()
        condition = condition.replace("^", "**")
        return (imputed_table if "*" in condition else table).eval(condition)

    rule_predictions = np.full(len(table), np.nan)
    for rule in job_run.result["model"]["rules"]:
        rows = np.all([evaluate_condition(condition) for condition in rule["conditions"]], axis=0)
        assert rows.sum() == rule["n_rows"] and np.isnan(rule_predictions[rows]).all()
        rule_predictions[rows] = rule["prediction"]
    np.testing.assert_array_equal(rule_predictions, job_run.predict(table).predicted)


def test_large_tree_is_summarized_in_max_rule_count():
    model = run_fit_job(make_mixed_table(2000, 0).drop(columns="w"), "tree").result["model"]
    assert model["n_leaves"] == 2000 and len(model["rules"]) == 64
    assert sum(rule["n_rows"] for rule in model["rules"]) == 2000
    assert all(rule["is_leaf"] == (rule["n_rows"] == 1) for rule in model["rules"])


def test_rules_format_date_thresholds_as_dates():
    days = pd.to_datetime(["2024-02-26", "2024-02-28", "2024-03-01", "2024-03-09"])
    assert fit_rule_texts({"day": days, "y": list("aabb")}) == [
        "if day <= 2024-02-29 then a",
        "if day > 2024-02-29 then b",
    ]


def test_tree_has_one_rule_when_no_split_is_possible():
    assert fit_rule_texts({"a": [0.5] * 4, "y": [0.5, 1.5, 2.5, 3.5]}, features=["a"]) == ["always 2"]


def test_playtennis_root_splits_on_overcast_outlook():
    table = pd.read_csv(get_shared_path("reference/playtennis.csv")).rename(columns={"play": "y"})
    assert fit_rule_texts(table, {"criterion": "entropy"})[-1] == "if outlook = overcast then yes"


def test_fit_rejects_entropy_for_regression():
    with pytest.raises(InputError, match="criterion"):
        run_fit_job(make_mixed_table(50, 0), "tree", {"criterion": "entropy"})


@pytest.mark.parametrize("learner", ["tree", "random_forest", "boosting"])
def test_scaling_overflow_error_names_the_column(learner):
    table = pd.DataFrame({"a": [1.7e308, 1.6e308, -1.7e308, 1.5e308] * 3, "y": list("ppnp") * 3})
    with pytest.raises(InputError, match=r"'a'.*too large"):
        run_fit_job(table, learner, {"scale": True})
