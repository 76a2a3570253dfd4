"""Exports reproduce the stored model's predictions: in onnxruntime, and by the documented reading of the JSON."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from engine.data.targets import ClassificationTarget
from engine.errors import InputError
from engine.features.encoders.registry import ENCODERS
from engine.fitting.export import export_model
from engine.fitting.model import get_class_labels
from engine.learners.registry import LEARNERS
from tests.support.engine import run_job, to_frame, to_table
from tests.support.exported import run_json, run_onnx

EXPORT_PAGE = (Path(__file__).parents[3] / "docs" / "export.md").read_text()
NOT_IN_ONNX = {"knn", "locally_weighted", "naive_bayes", "bayes_net", "rectangle"}
TARGETS = {"amount": "regression", "two": "classification", "four": "classification"}
UNENCODED_FEATURES = ["x", "stamp", "count", "soil", "flag"]
ALL_FEATURES = [*UNENCODED_FEATURES, "day", "shop"]
FAST_PARAMS = {"n_estimators": 8, "max_iter": 12}


def make_shop_rows(n, seed, first_day="2019-01-01", n_days=900):
    """`stamp` differs between rows only beyond single precision."""
    random = np.random.default_rng(seed)
    hours = random.integers(0, 24 * n_days, n).astype("timedelta64[h]")
    rows = pd.DataFrame(
        {
            "x": random.normal(size=n),
            "stamp": 1e9 + random.integers(0, 20, n),
            "count": random.poisson(2, n).astype(float),
            "soil": random.choice(["clay", "loam", "sand", "löss"], n),
            "flag": random.choice([False, True], n).astype(object),
            "day": (np.datetime64(first_day) + hours).astype("datetime64[s]"),
            "shop": random.choice([f"s{index}" for index in range(30)], n),
        }
    )
    z = rows["x"] + (rows["stamp"] - 1e9) / 6 + (rows["soil"] == "sand") + rows["day"].dt.day_of_week / 3
    z += rows["shop"].str.len() + random.normal(size=n)
    rows = rows.mask(random.random(rows.shape) < 0.06)
    amount = np.exp(z / 3) * (random.random(n) > 0.05)
    return rows.assign(
        amount=amount, two=np.where(z > z.median(), "yes", "no"), four=pd.qcut(z, 4, labels=False)
    )


TRAIN = make_shop_rows(300, 0)
NEW = pd.concat([make_shop_rows(150, 1), make_shop_rows(150, 2, "1890-01-01", 80_000)], ignore_index=True)
NEW.loc[::7, ["soil", "shop"]] = "unseen"
NEW.loc[::11, "x"] *= 3


def fit_model(learner, target, features=ALL_FEATURES, table=TRAIN, spec=None, **params):
    known = LEARNERS[learner].params.model_fields
    model = {
        "learner": learner,
        "params": {key: FAST_PARAMS[key] for key in FAST_PARAMS if key in known} | params,
    }
    if learner == "svm":
        model["params"].pop("max_iter")
    spec = {"kind": "fit", "task": TARGETS[target], "features": features, "metrics": []} | (spec or {})
    return run_job(table, target=target, model=model, **spec).model()


def predict_rows(model, rows=NEW):
    actual = to_frame(model.predict(to_table(rows)).table)
    return actual.filter(
        regex="^p_" if isinstance(model.target, ClassificationTarget) else "^predicted"
    ).to_numpy()


def assert_onnx_agrees(model, rows=NEW):
    actual, metadata = run_onnx(export_model(model, "onnx"), rows)
    assert metadata.get("classes", []) == get_class_labels(model.target)
    np.testing.assert_allclose(actual, predict_rows(model, rows), rtol=1e-9, atol=1e-7)


def list_cases(learners):
    return [
        (name, target) for name in learners for target in TARGETS if TARGETS[target] in LEARNERS[name].tasks
    ]


@pytest.mark.parametrize(
    ("learner", "target"), list_cases(name for name in LEARNERS if name not in NOT_IN_ONNX)
)
def test_onnx_matches_model_for_each_learner(learner, target):
    assert_onnx_agrees(fit_model(learner, target, max_levels=10))


@pytest.mark.parametrize(
    ("learner", "target", "params"),
    [
        ("linear", "amount", {"degree": 3, "features": UNENCODED_FEATURES}),
        ("ridge", "amount", {"degree": 2, "top_features": 9, "target_transform": "log"}),
        ("linear", "amount", {"degree": 3, "clip_margin": 0, "features": UNENCODED_FEATURES}),
        ("ridge", "amount", {"ranks": True, "gap_indicators": True}),
        ("ridge", "amount", {"features": ["soil"]}),
        ("ridge", "amount", {"features": ["soil", "shop"], "max_levels": 2}),
        ("lasso", "amount", {"splines": 3}),
        ("tree", "amount", {"degree": 2, "scale": True}),
        ("tree", "amount", {"ranks": True}),
        ("tree", "four", {"max_depth": 3, "calibrate": "isotonic"}),
        ("tree", "two", {"min_samples_leaf": 200, "calibrate": "isotonic"}),
        ("random_forest", "two", {"top_features": 12, "calibrate": "sigmoid"}),
        ("logistic", "four", {"calibrate": "sigmoid"}),
        ("logistic", "two", {"calibrate": "isotonic", "first_features": 1}),
        ("boosting", "amount", {"loss": "poisson"}),
        ("boosting", "two", {"min_samples_leaf": 200}),
        ("stochastic_boosting", "amount", {"symmetric": False, "loss": "gamma", "start": "additive"}),
        ("stochastic_boosting", "four", {"symmetric": False, "start": "additive", "n_estimators": 140}),
        ("stochastic_boosting", "two", {"features": ["soil"], "max_depth": 1}),
        ("kernel_ridge", "two", {"n_landmarks": 40, "ranks": True}),
        ("mlp", "amount", {"activation": "tanh", "hidden_layer_sizes": [5, 4]}),
        ("mlp", "two", {"activation": "logistic"}),
        ("svm", "four", {"kernel": "linear"}),
        ("svm", "amount", {"kernel": "poly", "features": UNENCODED_FEATURES}),
        ("svm", "amount", {"epsilon": 1000}),
    ],
    ids=str,
)
def test_onnx_matches_model_for_each_option(learner, target, params):
    assert_onnx_agrees(fit_model(learner, target, **params))


@pytest.mark.parametrize("learner", ["ridge", "tree"])
def test_onnx_follows_the_trend_of_the_time_column(learner):
    spec = {"time": "day", "features": None, "exclude": ["two", "four"]}
    model = fit_model(learner, "amount", table=TRAIN.dropna(subset="day"), spec=spec)
    assert "trend" in [encoder.name for encoder in model.transform.dense_encoders.encoders]
    assert_onnx_agrees(model)


@pytest.mark.parametrize(
    ("target", "other", "params"),
    [("amount", "ridge", {"target_transform": "log"}), ("two", "svm", {}), ("four", "constant", {})],
    ids=str,
)
def test_onnx_blends_its_members(target, other, params):
    first, second = fit_model("boosting", target), fit_model(other, target, **params)
    members = [replace(first.members[0], weight=0.7), replace(second.members[0], weight=0.3)]
    assert_onnx_agrees(replace(first, members=members))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-46), (0, 1e60), (1e-50, 1e-49), (0, 1 / 3)])
@pytest.mark.parametrize("learner", ["constant", "ridge", "kernel_ridge", "stochastic_boosting"])
def test_onnx_keeps_double_precision_when_target_scale_is_beyond_float32(learner, offset, unit):
    table = TRAIN[:80].assign(amount=offset + unit * TRAIN["amount"])
    model = fit_model(learner, "amount", ["x"], table)
    actual = run_onnx(export_model(model, "onnx"), NEW)[0]
    np.testing.assert_allclose(actual / unit, predict_rows(model) / unit, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("learner", "target", "params"),
    [("boosting", "amount", {"max_leaf_nodes": 3}), ("random_forest", "four", {"min_samples_leaf": 200})],
)
def test_onnx_tree_roots_have_children_with_distinct_ids(learner, target, params):
    """onnxruntime 1.21 to 1.23 mistakes any other root for a leaf."""
    model = fit_model(learner, target, **params)
    graph = onnx.load_from_string(export_model(model, "onnx")).graph
    (ensemble,) = (node for node in graph.node if node.op_type == "TreeEnsemble")
    ids = {attribute.name: np.array(attribute.ints, dtype=int) for attribute in ensemble.attribute}
    assert (ids["nodes_truenodeids"] != ids["nodes_falsenodeids"])[ids["tree_roots"]].all()
    assert_onnx_agrees(model)


def test_onnx_accepts_column_named_as_output_or_intermediate_value():
    names = {"x": "prediction", "count": "_1"}
    model = fit_model("ridge", "amount", list(names.values()), TRAIN.rename(columns=names))
    session = onnxruntime.InferenceSession(export_model(model, "onnx"))
    actual = session.run(None, {"prediction_": NEW[["x"]].to_numpy(), "_1": NEW[["count"]].to_numpy()})[0]
    assert actual == pytest.approx(predict_rows(model, NEW.rename(columns=names)))


def test_onnx_rejects_text_and_unsupported_learners_while_json_exports_text():
    words = np.random.default_rng(0).choice(
        ["good", "bad", "fine", "poor", "late", "soon", "warm", "cold", "dry", "wet"], (300, 8)
    )
    with_text = fit_model("ridge", "amount", ["x", "note"], TRAIN.assign(note=list(map(" ".join, words))))
    with pytest.raises(InputError, match="format: the model reads 'note' as free text"):
        export_model(with_text, "onnx")
    assert b'"good bad"' in export_model(with_text, "json")
    with pytest.raises(InputError, match="format: knn cannot be exported to ONNX"):
        export_model(fit_model("knn", "two"), "onnx")


@pytest.mark.parametrize(("learner", "target"), list_cases(["linear", "logistic", "extra_trees", "boosting"]))
def test_json_read_as_documented_matches_model(learner, target):
    params = {"degree": 2, "target_transform": "log", "clip_margin": 0.1} if target == "amount" else {}
    model = fit_model(learner, target, UNENCODED_FEATURES, **params)
    actual = run_json(json.loads(export_model(model, "json")), NEW[:60])
    np.testing.assert_allclose(actual, predict_rows(model, NEW[:60]), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("learner", LEARNERS)
def test_json_contains_every_stored_array_and_docs_name_learner(learner):
    model = fit_model(learner, "amount" if "regression" in LEARNERS[learner].tasks else "four", max_levels=10)
    (member,) = json.loads(export_model(model, "json"))["members"]
    for name, array in model.members[0].fitted.to_state(0).items():
        np.testing.assert_array_equal(np.ravel(member["fit"][name]), np.nan_to_num(array).ravel())
    assert f"`{learner}`" in EXPORT_PAGE.partition("### `fit`")[2]


def test_docs_name_every_encoder():
    assert [name for name in ENCODERS if f"| `{name}` |" not in EXPORT_PAGE] == []
