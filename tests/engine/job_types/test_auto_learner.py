"""The learner `auto`: the default search as one model."""

import numpy as np
import pandas as pd
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job

AUTO = {"learner": "auto", "params": {"effort": "quick"}}
FOLDS = {"k": 3}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, 90))
    y = a + 3 * (b > 0) * (c > 0) + 0.2 * rng.normal(size=90)
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "y": y})


@pytest.fixture(scope="module")
def cross_validated(frame):
    return run_job(frame, model=AUTO, resampling=FOLDS)


def test_cross_validation_equals_default_job_on_same_splits(frame, cross_validated):
    default = run_job(frame, kind="model_selection", effort="quick", outer=FOLDS)
    assert cross_validated.result["metrics"] == default.result["metrics"]
    assert cross_validated.result["model"] == default.result["model"]
    pd.testing.assert_frame_equal(cross_validated.predictions(), default.predictions(), check_exact=True)
    pd.testing.assert_frame_equal(cross_validated.predict(frame), default.predict(frame), check_exact=True)


def test_plan_has_default_job_splits_and_estimate_and_is_idempotent(frame):
    job_plan, default = plan_job(frame, model={"learner": "auto"}), plan_job(frame, kind="model_selection")
    assert (job_plan.spec.model.name, job_plan.spec.model.params) == ("auto", {"effort": "standard"})
    assert job_plan.spec.resampling == default.spec.outer
    assert (job_plan.seconds, job_plan.memory_bytes) == (default.seconds, default.memory_bytes)
    assert plan_job(frame, **job_plan.spec.model_dump(mode="json")).spec == job_plan.spec


def test_compare_restricts_auto_to_its_features(frame):
    models = [AUTO | {"features": ["a", "d"]}, {"learner": "tree"}]
    compared = run_job(frame, kind="compare", models=models, resampling=FOLDS)
    alone = run_job(frame, model=AUTO, features=["a", "d"], resampling=FOLDS)
    pd.testing.assert_frame_equal(compared.predictions("auto"), alone.predictions())
    pd.testing.assert_frame_equal(compared.predict(frame[["a", "d"]], "auto"), alone.predict(frame))


def test_learning_curve_ends_at_cross_validation_estimate(frame):
    spec = {"model": AUTO, "resampling": {"method": "holdout"}, "inner": {"k": 2}}
    small, full = run_job(frame, kind="learning_curve", sizes=[15, 1], **spec).result["points"]
    assert full["validation"] == pytest.approx(run_job(frame, **spec).result["metrics"]["rmse"]["estimate"])
    assert full["train"] < full["validation"] < small["validation"]


def test_permutation_test_repeats_search_on_each_shuffle(frame, cross_validated):
    result = run_job(frame, kind="permutation_test", model=AUTO, resampling=FOLDS, permutations=2).result
    assert result["observed"] == pytest.approx(cross_validated.result["metrics"]["rmse"]["estimate"])
    assert result["p_value"] == pytest.approx(1 / 3)
    assert result["chance"] == pytest.approx(frame["y"].std(), rel=0.15)


def test_fit_stores_model_with_reported_training_error(frame):
    fitted = run_job(frame, kind="fit", model=AUTO)
    error = np.sqrt(np.mean((fitted.predict(frame)["predicted"] - frame["y"]) ** 2))
    assert fitted.result["training_metrics"]["rmse"] == pytest.approx(error)
    assert error < 0.5 * frame["y"].std()


def test_compare_names_auto_models_by_effort(frame):
    job_plan = plan_job(frame, kind="compare", models=[AUTO, {"learner": "auto"}])
    assert [model.name for model in job_plan.spec.models] == ["auto_effort_quick", "auto_effort_standard"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "bootstrap", "model": AUTO}, "model.learner: a bootstrap job cannot use auto"),
        ({"kind": "model_selection", "models": [AUTO]}, "model_selection job without `models`"),
        ({"model": AUTO | {"grid": {"effort": ["quick"]}}}, "model.grid: auto has its own grids"),
        ({"model": AUTO | {"params": {"effort": "fast"}}}, "model.params.effort: fast is not allowed"),
        ({"model": AUTO | {"params": {"alpha": 1}}}, "auto has no such parameter. It takes effort"),
    ],
)
def test_plan_rejects_invalid_use(frame, spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(frame, **spec)
