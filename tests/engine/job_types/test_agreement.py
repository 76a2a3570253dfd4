"""Equivalent specs give equal results, and invalid intervals are not reported."""

import numpy as np
import pytest

from tests.support.engine import run_job

_RNG = np.random.default_rng(0)
COLUMNS = {name: _RNG.normal(size=83) for name in "abc"}
COLUMNS["y"] = COLUMNS["a"] + _RNG.normal(size=83)
TREE = {"learner": "tree", "params": {"max_depth": 3}}


def test_single_value_grid_equals_fixed_parameter():
    in_grid = run_job(COLUMNS, model={"learner": "tree", "grid": {"max_depth": [3]}})
    assert in_grid.result["metrics"] == run_job(COLUMNS, model=TREE).result["metrics"]


@pytest.mark.parametrize("model", [TREE, {"learner": "ridge", "grid": {"alpha": [1, 100]}}])
def test_learning_curve_last_point_equals_cross_validation(model):
    spec = {"model": model, "inner": {"k": 3}, "resampling": {"k": 5, "repeats": 2}}
    last = run_job(COLUMNS, kind="learning_curve", sizes=[20, 1], **spec).result["points"][-1]
    expected = run_job(COLUMNS, **spec).result["metrics"]["rmse"]
    assert [last["validation"], *last["interval"]] == pytest.approx(
        [expected["estimate"], *expected["interval"]]
    )


def test_bootstrap_requirement_uses_632_plus_estimate_and_covers_out_of_bag_score():
    rules = [{"metric": "rmse", "at_most": 1.5}]
    model = {"learner": "knn", "params": {"n_neighbors": 1}}
    result = run_job(COLUMNS, kind="bootstrap", model=model, resamples=100, require=rules).result
    [rule], metric = result["requirements"], result["metrics"]["rmse"]
    assert rule["estimate"] == pytest.approx(metric["estimate"])
    assert rule["interval"][0] < metric["estimate"] < metric["out_of_bag"] < rule["interval"][1]


@pytest.mark.parametrize(
    ("model", "has_intervals"),
    [
        ({"learner": "lasso", "params": {"alpha": 0.1}}, False),
        ({"learner": "ridge", "params": {"top_features": 2}}, False),
        ({"learner": "elastic_net", "params": {"l1_ratio": 0}}, True),
    ],
)
def test_sparse_model_coefficients_have_no_interval(model, has_intervals):
    coefficients = run_job(COLUMNS, kind="bootstrap", model=model, resamples=30).result["coefficients"]
    assert {
        (coefficient["interval"] is not None, "reason" not in coefficient)
        for coefficient in coefficients.values()
    } == {(has_intervals,) * 2}


@pytest.mark.parametrize(("permutations", "is_too_few"), [(10, True), (18, True), (19, False)])
def test_permutation_test_reports_too_few_permutations(permutations, is_too_few):
    job = run_job(COLUMNS, kind="permutation_test", model={"learner": "ridge"}, permutations=permutations)
    assert ("too_few_permutations" in job.finding_codes) == is_too_few


@pytest.mark.parametrize("seed", range(6))
def test_inner_bootstrap_skips_resamples_without_out_of_bag_units(seed):
    columns, inner = COLUMNS | {"g": np.arange(83) % 3}, {"method": "bootstrap", "repeats": 1}
    model = {"learner": "linear", "grid": {"degree": [1, 2]}}
    job = run_job(
        columns, model=model, group="g", inner=inner, rule="one_standard_error", metrics=["mae"], seed=seed
    )
    assert job.result["metrics"]["mae"]["estimate"] < COLUMNS["y"].std()


def test_constant_classifier_bootstrap_has_no_estimates_for_sizes():
    columns = {"y": list("aabab") * 4}
    job = run_job(columns, kind="bootstrap", model={"learner": "constant"}, resamples=5, sizes=[10])
    assert job.result["sizes"] == [{"n_rows": 10, "predictions": []}]
