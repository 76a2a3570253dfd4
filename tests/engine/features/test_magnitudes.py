"""Extreme magnitudes give a correct result or a validation error, never a wrong result."""

import numpy as np
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job


def make_table(scale=1.0):
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    return {"x": x * scale, "y": x + 0.3 * noise}


def estimate_r2(columns, learner, **model):
    job = run_job(columns, model={"learner": learner, **model}, metrics=["r2"], resampling={"k": 3})
    return job.result["metrics"]["r2"]["estimate"]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize(
    ("learner", "params"),
    [("linear", {}), ("knn", {}), ("tree", {"scale": True}), ("tree", {"top_features": 1})],
)
def test_plan_rejects_feature_whose_square_is_out_of_range(learner, params, scale):
    with pytest.raises(InputError, match=r"model: 'x' is of the order of 1e-?300, too .* Rescale it"):
        plan_job(make_table(scale), model={"learner": learner, "params": params})


@pytest.mark.parametrize(
    ("learner", "scale"), [("ridge", 1e-139), ("ridge", 1e139), ("tree", 1e-300), ("tree", 1e300)]
)
def test_score_is_scale_invariant_within_supported_range(learner, scale):
    assert estimate_r2(make_table(scale), learner) == pytest.approx(estimate_r2(make_table(), learner))


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_out_of_range_power_fails_only_its_candidate(scale):
    with pytest.raises(InputError, match="to raise to degree 4"):
        plan_job(make_table(scale), model={"learner": "ridge", "params": {"degree": 4}})
    models = [{"learner": "ridge", "grid": {"degree": [1, 4]}}]
    candidates = run_job(make_table(scale), kind="model_selection", models=models).result["candidates"]
    assert [candidate["validation"] is None for candidate in candidates] == [False, True]


def test_plan_rejects_target_whose_errors_would_underflow():
    columns = make_table()
    assert estimate_r2(columns | {"y": columns["y"] * 1e-55}, "linear") == pytest.approx(
        estimate_r2(columns, "linear")
    )
    with pytest.raises(InputError, match="target: 'y' is below"):
        plan_job(columns | {"y": columns["y"] * 1e-100}, model={"learner": "linear"})
