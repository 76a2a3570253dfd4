"""What is inferred about labels, columns and names when a spec omits them."""

import numpy as np
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job, to_table

RIDGE = {"learner": "ridge"}
X = np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        *(
            (yes, no, yes)
            for yes, no in [("positive", "negative"), ("Y", "N"), ("T", "F"), ("spam", "not spam")]
        ),
        ("tested_positive", "tested_negative", "tested_positive"),
        ("M", "F", "F"),
        ("y", "x", "x"),
        (1, 2, 2),
        (2, 1, 1),
        (1, 0, 1),
        (1, -1, 1),
    ],
)
def test_positive_label_defaults_to_affirmative_then_rarer_class(common, rare, positive):
    columns = {"x": X, "y": [common] * 40 + [rare] * 20}
    assert plan_job(columns, model={"learner": "logistic"}).spec.positive_label == positive


@pytest.mark.parametrize("actual", [(0, 1), (False, True), ("no", "yes")])
@pytest.mark.parametrize("predicted", [(False, True), ("False", "True"), ("No", "Yes")])
def test_score_matches_different_spellings_of_boolean_labels(actual, predicted):
    columns = {"y": [actual[i] for i in (1, 1, 1, 0, 0)], "p": [predicted[i] for i in (1, 1, 0, 0, 0)]}
    [model] = run_job(columns, kind="score", predictions=["p"], resamples=2).result["models"]
    assert (model["metrics"]["accuracy"]["estimate"], model["metrics"]["recall"]["estimate"]) == (0.8, 2 / 3)


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("X", np.arange(1, 61), False),
        ("序号", np.random.default_rng(0).permutation(60), False),
        ("case", np.delete(np.arange(1001, 1063), [5, 9]), False),
        ("year", np.arange(1950, 2010), True),
        ("dose", np.arange(60) * 5, True),
    ],
)
def test_row_counter_is_detected_from_values(name, values, is_feature):
    assert (name in plan_job({name: values, "x": X, "y": X**2}, model=RIDGE).spec.features) == is_feature
    assert plan_job({name: values, "y": X**2}, model=RIDGE).spec.features == [name]


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(
    ("rest", "code", "is_code"),
    [
        (X + 5, -200, True),
        (np.abs(X) * 500, -200, True),
        (X * 1000, 9999, True),
        (np.arange(60) % 5, 99, True),
        (X + 500, 0, False),
        (np.abs(X) * 100, -1, False),
        (X, 3, False),
    ],
)
def test_repeated_outlier_is_reported_as_sentinel_value(column, rest, code, is_code):
    columns = {"x": np.sin(X * 9), "y": np.cos(X * 7)} | {column: np.where(np.arange(60) % 9, rest, code)}
    findings = [
        finding
        for finding in run_job(columns, kind="fit", model=RIDGE).result["findings"]
        if "missing" in finding["code"]
    ]
    assert len(findings) == is_code
    assert all(
        f"missing={code}" in finding["message"] and finding["undermines_answer"] for finding in findings
    )


def test_plan_rejects_constant_target():
    with pytest.raises(InputError, match="every row of 'y' is 0"):
        plan_job({"x": X, "y": np.zeros(60)}, kind="model_selection")


def test_boolean_and_unset_parameters_give_readable_names():
    models = [{"learner": "extra_trees", "params": {"splines": 3}}, {"learner": "extra_trees"}]
    models += [RIDGE | {"params": {"ranks": True}}, RIDGE]
    spec = plan_job({"x": X, "y": X**2}, kind="compare", models=models).spec
    names = ["extra_trees_splines_3", "extra_trees", "ridge_with_ranks", "ridge_without_ranks"]
    assert [model.name for model in spec.models] == names


def test_default_model_names_include_distinguishing_parameters():
    models = [
        {"learner": "linear", "params": {"degree": 5}},
        {"learner": "linear"},
        RIDGE,
        RIDGE | {"grid": "auto"},
    ]
    spec = plan_job(
        {"x": X, "y": X**2}, kind="compare", models=[*models, {"learner": "knn"}, {"learner": "knn"}]
    ).spec
    assert [model.name for model in spec.models] == [
        "linear_degree_5",
        "linear_degree_1",
        "ridge",
        "ridge_tuned",
        "knn",
        "knn_2",
    ]


@pytest.mark.parametrize("first_time", [1960, 1.7e18])
def test_numeric_time_is_a_trend(first_time):
    steps = np.arange(70)
    times, y = first_time * (1 + steps / 1960), 2.0 * steps
    job = run_job({"t": times[:60], "y": y[:60] + X}, model={"learner": "linear"}, time="t")
    assert job.spec["features"] == ["t"] and job.result["metrics"]["rmse"]["estimate"] < 1.5
    assert job.predict({"t": times[60:]})["predicted"].to_numpy() == pytest.approx(y[60:], abs=1)


def test_later_numeric_times_are_not_reported_as_a_shift():
    model = run_job({"t": np.arange(60), "y": X}, kind="fit", model=RIDGE, time="t").model()
    later = to_table({"t": np.repeat(np.arange(60, 70), 6)})
    assert model.predict(later).findings == []
