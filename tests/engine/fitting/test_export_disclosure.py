"""An export either contains no training row or says that it does."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from engine.fitting.export import export_model
from engine.learners.registry import LEARNERS
from engine.planning.portfolio import build_default_search
from tests.support.engine import plan_job, run_job, to_table
from tests.support.exported import run_onnx

ROW_COUNT = 61
FEATURES = ["a", "b", "c"]
FAST_PARAMS = {"n_estimators": 5, "n_steps": 5, "hidden_layer_sizes": [3]}


def make_table(task):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(50, 10, (ROW_COUNT, 3)), columns=FEATURES)
    y = table["a"] + random.normal(0, 5, ROW_COUNT)
    return table.assign(y=y if task == "regression" else np.where(y > 50, "yes", "no"))


def fit_model(table, learner, params):
    fast = {key: value for key, value in FAST_PARAMS.items() if key in LEARNERS[learner].params.model_fields}
    return run_job(table, kind="fit", metrics=[], model={"learner": learner, "params": params | fast}).model()


def iterate_arrays(value):
    """Yield every rectangular numeric array within the JSON `value`."""
    if isinstance(value, dict):
        for item in value.values():
            yield from iterate_arrays(item)
    elif isinstance(value, list) and value:
        if isinstance(value[0], dict):
            for item in value:
                yield from iterate_arrays(item)
        elif (array := np.array(value)).dtype.kind == "f":
            yield array


def count_recovered_rows(model, table):
    """Return how many rows of `table` are a vector of the export, in raw, standardised or the learner's units."""
    (member,) = json.loads(export_model(model, "json"))["members"]
    fit, raw = member["fit"], table[FEATURES].to_numpy()
    prepared = model.transform.build_dense_matrix(model.read_features(to_table(table))[0])
    centered = prepared - fit["centre"] if len(fit.get("centre", ())) == prepared.shape[1] else prepared
    is_recovered = np.zeros(len(table), dtype=bool)
    for rows in raw, prepared, centered, centered * fit.get("scales", 1):
        for array in iterate_arrays(member):
            for axis in np.flatnonzero(np.array(array.shape) == rows.shape[1]):
                vectors = np.moveaxis(array, axis, -1).reshape(-1, rows.shape[1])
                is_recovered |= cdist(rows, vectors, "chebyshev").min(axis=1) < 1e-4 * rows.std()
    return int(is_recovered.sum())


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_default_search_members_export_no_training_row(task):
    table = make_table(task)
    plan = plan_job(table, kind="model_selection", effort="thorough")
    models = build_default_search(plan.data, "thorough", None).models
    assert "kernel_ridge" in {spec.learner for spec in models}
    for spec in models:
        model = fit_model(table, spec.learner, spec.params)
        assert count_recovered_rows(model, table) == 0, spec.name
        assert json.loads(export_model(model, "json"))["training_rows_warning"] is None


@pytest.mark.parametrize(
    ("learner", "params"),
    [
        *((name, {}) for name in LEARNERS),
        ("svm", {"kernel": "linear"}),
        ("kernel_ridge", {"rows_per_landmark": 3}),
    ],
    ids=str,
)
def test_json_export_warns_exactly_when_rows_can_be_recovered(learner, params):
    table = make_table(min(LEARNERS[learner].tasks))
    model = fit_model(table, learner, params)
    warning = json.loads(export_model(model, "json"))["training_rows_warning"]
    assert (warning is not None) == (count_recovered_rows(model, table) > 0)


def test_onnx_export_warns_when_any_blend_member_stores_rows():
    table = make_table("regression")
    linear, kernel = (fit_model(table, learner, {}) for learner in ("ridge", "kernel_ridge"))
    blend = replace(linear, members=[*linear.members, *kernel.members])
    assert "training_rows_warning" not in run_onnx(export_model(linear, "onnx"), table)[1]
    assert "kernel_ridge" in run_onnx(export_model(blend, "onnx"), table)[1]["training_rows_warning"]


def test_target_encoding_of_level_seen_once_is_that_of_unseen_level():
    table = pd.DataFrame(
        {"shop": ["once", *"abcd" * 15], "y": [100, *np.arange(60) % 4 + np.arange(60) / 99]}
    )
    document = json.loads(export_model(fit_model(table, "tree", {"max_levels": 2}), "json"))
    (encoder,) = document["members"][0]["preparation"]["encoders"]
    encodings = dict(
        zip(["missing", *document["inputs"][0]["levels"], "unseen"], encoder["table"], strict=True)
    )
    assert encodings["once"] == encodings["unseen"] != encodings["a"]
