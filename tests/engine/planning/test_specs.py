"""Defaults that are inferred from the table, and specs that are rejected during planning."""

import numpy as np
import pandas as pd
import pytest

from engine.errors import InputError
from engine.limits import Limits
from tests.support.engine import plan_job, run_job

RIDGE, TREE = {"learner": "ridge"}, {"learner": "tree"}


def make_table():
    random = np.random.default_rng(0)
    columns = {"1": np.arange(40), "Height": random.normal(size=40), "age": random.permutation(40) + 20}
    columns |= {
        "patientID": np.arange(40) // 2,
        "name": [f"n{i}" for i in range(40)],
        "stars": np.arange(40) % 5,
    }
    return pd.DataFrame(
        columns | {"flag": np.arange(40) % 2, "answer": ["No", "YES"] * 20, "y": random.normal(size=40)}
    )


def test_plan_rejects_inner_folds_missing_from_a_training_set():
    columns = {"x": [1, 2, 3, 5], "y": [1.5, 2, 4, 3], "fold": ["a", "a", "a", "b"]}
    with pytest.raises(InputError, match="inner: the column 'fold' must leave rows on both sides"):
        plan_job(
            columns,
            model=RIDGE | {"grid": "auto"},
            resampling={"method": "leave_one_out"},
            inner={"method": "predefined", "column": "fold"},
        )


def test_identifiers_are_excluded_unless_named():
    job = run_job(make_table(), model=RIDGE, exclude=["FLAG "])
    assert job.spec["features"] == ["Height", "age", "stars", "answer"]
    assert "'1', 'patientID', 'name'" in job.result["findings"][0]["message"]
    assert plan_job(make_table(), model=RIDGE, features=["patientid"], group="patientID").spec.features == [
        "patientID"
    ]


@pytest.mark.parametrize(
    ("target", "learner", "task"),
    [
        ("flag", "tree", "classification"),
        ("flag", "ridge", "regression"),
        ("stars", "ridge", "regression"),
        ("stars", "logistic", "classification"),
        ("age", "tree", "regression"),
        ("answer", "tree", "classification"),
    ],
)
def test_task_is_inferred_from_target_and_learner(target, learner, task):
    assert plan_job(make_table(), target=target, model={"learner": learner}).spec.task == task


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["YES", "YES", "No"], "YES"),
        ([1, 1, 0], 1),
        ([True, True, False], True),
        (["a", "b", "b"], "a"),
        ([2, 2, 5], 5),
    ],
)
def test_positive_label_preserves_spelling_and_type(labels, positive):
    job = run_job({"y": labels * 4}, model={"learner": "constant"})
    assert (job.spec["positive_label"], type(job.result["positive_label"])) == (positive, type(positive))


def test_zero_weight_rows_are_excluded_and_reported():
    job = run_job(make_table(), model=RIDGE, weight="stars")
    assert job.result["n_rows"] == 32
    assert "rows_without_weight" in job.finding_codes


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"target": "hieght"}, "Did you mean 'Height'"),
        ({"target": "stars", "model": TREE}, "Set `task`"),
        ({"target": "answer"}, "ridge cannot do classification.*logistic"),
        ({"target": "name", "model": TREE}, "too many to be classes"),
        ({"features": ["y"]}, "is the target"),
        ({"features": []}, "no column is left"),
        ({"weight": "Height"}, "'Height' is negative in row 1 "),
        ({"time": "answer"}, "'answer' holds text"),
        ({"metrics": ["accuracy"]}, "not a metric for regression. Use any of mse"),
        ({"metrics": []}, "name at least one"),
        ({"threshold": 0.3}, "two classes"),
        ({"target": "answer", "model": TREE, "positive_label": "maybe"}, "'No', 'YES'"),
        (
            {"model": RIDGE | {"params": {"C": 1}}},
            "model.params.C: ridge has no such parameter. It takes.*alpha",
        ),
        (
            {"model": RIDGE | {"grid": {"alpha": [1, -1]}}},
            "model.grid.alpha: -1 is not allowed.*or equal to 0",
        ),
        ({"model": RIDGE | {"params": {"alpha": 1}, "grid": {"alpha": [1]}}}, "both params and grid"),
        ({"model": RIDGE | {"params": {"first_features": 9}}}, "may be 1 to 5"),
        (
            {"model": RIDGE | {"params": {"degree": 30}}, "limits": Limits(max_expanded_columns=99)},
            "max_expanded_columns",
        ),
        ({"model": RIDGE | {"grid": {"alpha": list(range(2000)), "degree": [1] * 6}}}, "max_candidates"),
        ({"limits": Limits(max_job_memory_bytes=1000)}, "max_job_memory_bytes"),
        ({"limits": Limits(max_fits=5)}, "max_fits"),
    ],
)
def test_validation_errors_name_field_and_allowed_values(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_table(), **{"model": RIDGE} | spec)


def test_missing_group_error_names_row():
    frame = make_table().assign(site=["a", "b", None, "c"] * 10)
    with pytest.raises(InputError, match="'site' is empty in row 2 and 9 more"):
        plan_job(frame, model=RIDGE, group="site")
