"""Predictions stay in the target's valid range: out of fold, in the stored model, in intervals and in exports."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from engine.errors import InputError
from engine.fitting.artifacts import load_errors
from engine.fitting.export import export_model
from tests.support.engine import run_job, to_frame, to_table
from tests.support.exported import run_json, run_onnx

CLIPPED_LINEAR = {"learner": "linear", "params": {"clip_predictions": True}}


def make_percentages(row_count, seed, spread=1.0):
    random = np.random.default_rng(seed)
    x, z = spread * random.normal(size=(2, row_count))
    return pd.DataFrame({"x": x, "z": z, "y": 100 * expit(3 * x + 2 * z + random.normal(size=row_count))})


TRAIN, NEW = make_percentages(150, 0), make_percentages(300, 1, spread=2)


def test_default_search_keeps_predictions_intervals_and_onnx_in_valid_range():
    job = run_job(TRAIN, kind="model_selection", effort="quick")
    model = job.model()
    assert job.result["model"]["valid_range"] == [0, 100]
    assert job.predictions()["predicted"].between(0, 100).all()
    [stored_predictions] = (blob for name, blob in job.artifacts.items() if name.startswith("predictions/"))
    intervals = model.learn_intervals(load_errors(stored_predictions, model, to_table(TRAIN), None), 0.9)
    predicted_table = to_frame(model.predict(to_table(NEW), intervals).table)
    assert predicted_table.to_numpy().min() == 0 and predicted_table.to_numpy().max() == 100
    exported = run_onnx(export_model(model, "onnx"), NEW)[0][:, 0]
    np.testing.assert_allclose(exported, predicted_table["predicted"], atol=1e-6)
    assert exported.min() >= 0 and exported.max() <= 100


def test_clipped_model_and_its_json_export_equal_clipped_least_squares():
    model = run_job(TRAIN, kind="fit", model=CLIPPED_LINEAR).model()
    unclipped = LinearRegression().fit(TRAIN[["x", "z"]], TRAIN["y"]).predict(NEW[["x", "z"]])
    assert unclipped.min() < 0 and unclipped.max() > 100
    document = json.loads(export_model(model, "json"))
    for predicted in (
        model.predict(to_table(NEW)).table.column("predicted").values,
        run_json(document, NEW)[:, 0],
    ):
        np.testing.assert_allclose(predicted, unclipped.clip(0, 100), atol=1e-8)


def test_valid_range_is_learned_without_the_test_rows():
    table = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index == 0, -50.0))
    job = run_job(table, model=CLIPPED_LINEAR)
    predictions = job.predictions()
    is_in_negative_rows_fold = predictions["split"] == predictions["split"][0]
    assert predictions["predicted"][is_in_negative_rows_fold].min() == 0
    assert predictions["predicted"][~is_in_negative_rows_fold].min() < 0
    assert "valid_range" not in job.result["model"]


def test_named_learner_is_not_clipped_by_default():
    assert run_job(TRAIN, kind="fit", model={"learner": "linear"}).predict(NEW)["predicted"].min() < 0


def test_default_search_extrapolates_a_trend_past_100_and_through_zero():
    x = np.linspace(0, 10, 80)
    table = {"x": x, "y": 10 + 8.5 * x + np.random.default_rng(0).normal(size=80)}
    job = run_job(table, kind="model_selection", effort="quick")
    low, high = job.predict({"x": [-4.0, 13.0]})["predicted"]
    assert "valid_range" not in job.result["model"]
    assert low < 0 and high > 100


def test_clip_predictions_is_rejected_for_classes():
    with pytest.raises(InputError, match="clip_predictions: it applies to regression"):
        run_job(
            TRAIN.assign(y=TRAIN["y"] > 50), model={"learner": "tree", "params": {"clip_predictions": True}}
        )


@pytest.mark.parametrize(
    ("model", "y", "upper"),
    [(CLIPPED_LINEAR, TRAIN["y"], 100), ({"learner": "logistic"}, TRAIN["y"] > 50, 1)],
)
def test_basic_bootstrap_intervals_stay_in_range_of_predictions(model, y, upper):
    rows = [{"x": x, "z": 0} for x in np.linspace(-3, 3, 25).tolist()]
    job = run_job(TRAIN.assign(y=y), kind="bootstrap", model=model, predict_at=rows, interval="basic")
    bounds = np.array([prediction["interval"] for prediction in job.result["predictions"]])
    assert (bounds.min(), bounds.max()) == (0, upper)
