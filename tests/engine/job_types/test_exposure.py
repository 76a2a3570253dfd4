"""The `exposure` role: predictions are a rate times the row's exposure, in every type of job."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

from engine import jobs
from engine.errors import InputError
from engine.fitting.artifacts import load_errors
from engine.fitting.export import export_model
from tests.support.engine import SPECS, plan_job, run_job, to_frame, to_table
from tests.support.exported import run_onnx

GLM = {"learner": "glm"}


def generate_policies(row_count=600, seed=0, base_rate=1.5):
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=row_count), rng.choice(["a", "b", "c"], row_count)
    years = np.exp(rng.uniform(-3, 1, row_count))
    counts = rng.poisson(years * base_rate * np.exp(0.5 * x + 0.6 * (region == "b")))
    return pd.DataFrame({"x": x, "region": region, "years": years, "y": counts})


POLICIES = generate_policies()


def run_with_exposure(frame=POLICIES, **spec):
    return run_job(frame, exposure="years", **spec)


@pytest.mark.parametrize("learner", ["constant", "glm", "ridge", "tree"])
def test_prediction_is_proportional_to_exposure_and_matches_actual_total(learner):
    job = run_with_exposure(kind="fit", model={"learner": learner})
    predicted = job.predict(POLICIES).predicted
    assert job.spec["features"] == ["x", "region"]
    assert predicted.sum() == pytest.approx(POLICIES.y.sum())
    np.testing.assert_allclose(
        job.predict(POLICIES.assign(years=3 * POLICIES.years)).predicted, 3 * predicted
    )


def test_metrics_and_baseline_are_the_deviance_of_totals_per_unit_of_exposure():
    job = run_with_exposure(model=GLM, resampling={"k": 3})
    predictions, summary = job.predictions(), job.result["metrics"]["poisson_deviance"]
    baseline = np.empty(len(POLICIES))
    for train, test in job.splits:
        baseline[test] = POLICIES.years[test] * POLICIES.y[train].sum() / POLICIES.years[train].sum()
    assert job.spec["metrics"][0] == "poisson_deviance"
    assert predictions.actual.tolist() == POLICIES.y.tolist()
    for key, totals in ("estimate", predictions.predicted), ("baseline", baseline):
        assert summary[key] == pytest.approx(
            mean_poisson_deviance(POLICIES.y, totals) / POLICIES.years.mean()
        )
    lift = job.result["lift"]
    assert lift["exposure_fractions"] == pytest.approx([0.1] * 10, abs=0.01)
    for key, totals in ("actual_rates", POLICIES.y), ("predicted_rates", predictions.predicted):
        assert np.dot(lift["exposure_fractions"], lift[key]) == pytest.approx(
            totals.sum() / POLICIES.years.sum()
        )


def test_default_search_includes_glm_and_predicts_positive_totals():
    job = run_with_exposure(kind="model_selection", effort="quick", outer={"k": 3})
    predicted = job.predict(POLICIES).predicted
    assert "glm" in {model["learner"] for model in job.spec["models"]}
    assert predicted.min() > 0
    assert predicted.sum() == pytest.approx(POLICIES.y.sum(), rel=0.03)


def test_score_divides_predicted_totals_by_exposure():
    frame = POLICIES.assign(guess=POLICIES.years * 2 * np.exp(0.5 * POLICIES.x), flat=POLICIES.years * 2)
    job = run_with_exposure(frame, kind="score", predictions=["guess", "flat"], resamples=100)
    expected = mean_poisson_deviance(frame.y, frame.guess) / frame.years.mean()
    assert job.result["models"][0]["metrics"]["poisson_deviance"]["estimate"] == pytest.approx(expected)
    assert {pair["metric"] for pair in job.result["pairs"] if pair.get("better") == "guess"} >= {
        "poisson_deviance",
        "gini",
    }
    np.testing.assert_allclose(job.predictions("guess").predicted, frame.guess)


def flatten_rates(value, path=""):
    """Return the floats in a result by path, without the fields that `exposure` adds or converts to totals."""
    if not isinstance(value, dict | list):
        return {path: value} if isinstance(value, float) else {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    parts = [
        flatten_rates(item, f"{path}/{key}")
        for key, item in items
        if key not in ("residuals", "lift", "exposure")
    ]
    return {key: scalar for part in parts for key, scalar in part.items()}


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "bootstrap", "model": GLM, "resamples": 20},
        {"kind": "compare", "models": [GLM, {"learner": "tree"}], "slice_by": ["region"], "importance": True},
        {"kind": "learning_curve", "model": GLM, "resampling": {"k": 3}},
        {"kind": "permutation_test", "model": {"learner": "ridge"}, "permutations": 5, "metrics": ["gini"]},
        {"kind": "permutation_test", "model": GLM, "permutations": 3, "resampling": {"k": 3}},
    ],
    ids=lambda spec: spec["kind"],
)
def test_result_equals_that_of_rates_weighted_by_exposure(spec):
    spec = {"metrics": ["poisson_deviance", "gini"]} | spec
    actual = run_with_exposure(**spec).result
    expected = run_job(POLICIES.assign(y=POLICIES.y / POLICIES.years), weight="years", **spec).result

    assert flatten_rates(actual) == pytest.approx(flatten_rates(expected), rel=1e-5, abs=1e-9)


def test_dominant_exposure_is_not_a_target_leak():
    years = np.exp(np.random.default_rng(0).uniform(4, 12, len(POLICIES)))
    counts = np.random.default_rng(1).poisson(years * np.exp(0.05 * POLICIES.x) * 0.1)
    frame = POLICIES.assign(years=years, y=counts)
    assert "target_leak" in run_job(frame, model={"learner": "ridge"}).finding_codes
    assert "target_leak" not in run_with_exposure(frame, model=GLM).finding_codes


@pytest.mark.parametrize("largest_count", [1, 3])
def test_few_distinct_counts_are_a_regression(largest_count):
    frame = POLICIES.assign(y=POLICIES.y.clip(upper=largest_count))
    assert plan_job(frame, exposure="years", model={"learner": "tree"}).spec.task == "regression"


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_invalid_exposure_error_names_the_row(value):
    frame = POLICIES.assign(years=POLICIES.years.mask(POLICIES.index == 7, value))
    with pytest.raises(InputError, match=r"exposure: 'years' is .* in row 7"):
        plan_job(frame, exposure="years", model=GLM)
    with pytest.raises(InputError, match=r"exposure: 'years' is .* in row 7"):
        run_with_exposure(kind="fit", model=GLM).predict(frame)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"exposure": "region"}, "exposure: 'region' must hold numbers"),
        ({"exposure": "y"}, "exposure: 'y' is the target"),
        ({"target": "x"}, "'x' must be 0 or more"),
        ({"task": "classification"}, "exposure applies to regression"),
        ({"weight": "years"}, "'years' is the exposure"),
        ({"time": "x", "model": {"learner": "theta"}}, "do not support `exposure`"),
    ],
)
def test_invalid_spec_is_rejected(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(POLICIES, **{"exposure": "years", "model": {"learner": "tree"}} | spec)


def test_prediction_intervals_cover_short_and_long_exposures():
    frame, new_rows = generate_policies(2000, base_rate=20), generate_policies(4000, 1, base_rate=20)
    job = run_with_exposure(frame, model=GLM, resampling={"k": 3})
    model = job.model()
    errors = load_errors(job.artifacts["predictions/glm"], model, to_table(frame), None)
    bounds = to_frame(model.predict(to_table(new_rows), model.learn_intervals(errors, 0.9)).table)
    is_covered = (bounds.low <= new_rows.y) & (new_rows.y <= bounds.high)
    assert bounds.low.min() >= 0
    assert is_covered.groupby(pd.qcut(new_rows.years, 3)).mean().tolist() == pytest.approx(
        [0.9] * 3, abs=0.05
    )


@pytest.mark.parametrize("features", [["x", "region"], ["years", "x"]])
def test_exports_multiply_the_rate_by_exposure(features):
    job = run_with_exposure(kind="fit", model=GLM, features=features)
    predicted = run_onnx(export_model(job.model(), "onnx"), POLICIES)[0]
    np.testing.assert_allclose(predicted.ravel(), job.predict(POLICIES).predicted)
    assert json.loads(export_model(job.model(), "json"))["exposure"] == "years"


def test_constant_rate_has_prediction_intervals():
    job = run_with_exposure(model={"learner": "constant"}, resampling={"k": 3})
    model, table = job.model(), to_table(POLICIES)
    errors = load_errors(job.artifacts["predictions/constant"], model, table, None)
    bounds = to_frame(model.predict(table, model.learn_intervals(errors, 0.9)).table)
    assert POLICIES.y.between(bounds.low, bounds.high).mean() >= 0.87


def test_external_predictions_are_read_as_totals():
    spec = {"exposure": "years", "resampling": {"k": 3}}
    job = run_job(POLICIES, model=GLM, **spec)
    final = job.predict(POLICIES).assign(row=POLICIES.index, split=np.nan)
    predictions = pd.concat([final, job.predictions().drop(columns="actual")]).sample(frac=1, random_state=0)
    model = {"learner": "external", "params": {"predictions_id": "p"}}
    submitted = SPECS.validate_python(
        spec | {"kind": "cross_validation", "dataset_id": "", "target": "y", "model": model}
    )
    result = jobs.run(submitted, to_table(POLICIES), predictions={"p": to_table(predictions)}).result
    actual, expected = result.metrics["poisson_deviance"], job.result["metrics"]["poisson_deviance"]
    assert (actual.estimate, actual.train) == pytest.approx((expected["estimate"], expected["train"]))


def test_bootstrap_predictions_are_totals():
    rows = [{"x": 0, "region": "a", "years": years} for years in (1, 4)]
    job = run_with_exposure(kind="bootstrap", model=GLM, resamples=40, predict_at=rows)
    short, long = job.result["predictions"]
    assert long["estimate"] == pytest.approx(job.predict(pd.DataFrame(rows)).predicted[1])
    assert long["interval"] == pytest.approx([4 * end for end in short["interval"]])
