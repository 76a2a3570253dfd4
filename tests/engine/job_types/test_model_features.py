"""Per-model `features` and `exclude` within one job."""

import numpy as np
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job

_RNG = np.random.default_rng(0)
COLUMNS = {name: _RNG.normal(size=90) for name in "abc"} | {"colour": _RNG.choice(["red", "blue"], 90)}
COLUMNS["y"] = COLUMNS["a"] + 2 * COLUMNS["b"] + (COLUMNS["colour"] == "red") + _RNG.normal(size=90) / 3
COLUMNS["a"][::9] = np.nan


@pytest.mark.parametrize(
    "model",
    [
        {"learner": "ridge", "grid": {"alpha": [1, 50]}},
        {"learner": "knn", "params": {"first_features": 2}},
        {"learner": "tree", "params": {"max_depth": 2, "first_features": 2}},
    ],
)
def test_compared_model_with_features_equals_separate_job(model):
    feature_options = [{"features": ["colour", "A", "c"]}, {"exclude": ["a"]}, {}]
    job = run_job(
        COLUMNS,
        kind="compare",
        features=["a", "b"],
        models=[model | options for options in feature_options[::2]]
        + [{"learner": "linear"} | feature_options[1]],
    )
    for compared, learner, features in zip(
        job.result["models"],
        [model, model, {"learner": "linear"}],
        [["colour", "a", "c"], ["a", "b"], ["b"]],
        strict=True,
    ):
        separate, rows = (
            run_job(COLUMNS, model=learner, features=features),
            {name: COLUMNS[name] for name in features},
        )
        assert compared["metrics"]["rmse"]["per_split"] == pytest.approx(
            separate.result["metrics"]["rmse"]["per_split"]
        )
        assert job.predict(rows, compared["name"]).predicted.tolist() == pytest.approx(
            separate.predict(rows).predicted.tolist()
        )


def test_selection_keeps_informative_feature_and_drops_noise():
    models = [{"learner": "linear", "exclude": [name]} for name in "bc"] + [{"learner": "linear"}]
    job = run_job(COLUMNS, kind="model_selection", models=models, rule="one_standard_error", importance=True)
    assert [entry["name"] for entry in job.result["candidates"] if entry["selected"]] == ["linear_without_c"]
    assert [name for name, _ in job.model().inputs] == ["a", "b", "colour"]
    assert {entry["feature"]: entry["estimate"] for entry in job.result["importance"]}["c"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["nope"]}, r"models\[1\].features: there is no column 'nope'"),
        ({"features": ["y"]}, r"models\[1\].features: 'y' is the target"),
        ({"features": []}, r"models\[1\].features: no column is left"),
        ({"features": ["a"], "exclude": ["b"]}, r"models\[1\].exclude: 'b' is not one of the features"),
    ],
)
def test_invalid_model_features_error_names_field(options, message):
    with pytest.raises(InputError, match=message):
        plan_job(COLUMNS, kind="compare", models=[{"learner": "ridge"}, {"learner": "ridge"} | options])
