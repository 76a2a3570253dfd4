"""Running an exported model as its user would, from docs/export.md alone."""

import json
from itertools import combinations_with_replacement

import numpy as np
import onnx
import onnxruntime
import pandas as pd


def _to_days(column):
    return ((column - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy(float) / 86_400


def _to_input_array(column, is_string):
    if is_string:
        return np.array(["" if pd.isna(value) else str(value) for value in column], dtype=object)
    return _to_days(column) if column.dtype.kind == "M" else column.to_numpy(float)


def run_onnx(blob, frame):
    """Return the only output of the ONNX model `blob` for `frame`, and its metadata."""
    onnx.checker.check_model(onnx.load_from_string(blob), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(blob, options)
    feed = {
        node.name: _to_input_array(frame[node.name], "string" in node.type)[:, None]
        for node in session.get_inputs()
    }
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    return session.run(["probabilities" if "classes" in metadata else "prediction"], feed)[0], metadata


def _build_design_matrix(inputs, preparation, frame):
    """Return the design matrix of `frame`. `preparation` must have no encoders."""
    x = np.column_stack([_to_input_array(frame[name], False) for name in preparation["numbers"]])
    x = np.where(np.isnan(x), preparation["fills"], x)
    if preparation["low"]:
        x = x.clip(preparation["low"], preparation["high"])
    if preparation["centre"]:
        x = (x - preparation["centre"]) / preparation["half_width"]
    degrees = range(1, preparation["degree"] + 1)
    terms = [term for degree in degrees for term in combinations_with_replacement(range(x.shape[1]), degree)]
    x = np.column_stack([x[:, term].prod(axis=1) for term in terms])
    if preparation["offset"]:
        x = (x - preparation["offset"]) * preparation["multiplier"]
    slots, levels = [], np.zeros((len(x), len(preparation["columns"]) - x.shape[1]))
    for feature in (feature for feature in inputs if feature["name"] in preparation["categories"]):
        code_by_level = {level: 1 + index for index, level in enumerate(feature["levels"])}
        codes = [
            0 if pd.isna(value) else code_by_level.get(value, 1 + len(code_by_level))
            for value in frame[feature["name"]]
        ]
        slots.append(np.array(preparation["slot_of_level"])[feature["first_number"] + np.array(codes)])
        columns = np.arange(levels.shape[1])
        is_feature_column = np.isin(
            columns, preparation["slot_of_level"][feature["first_number"] :][: len(code_by_level) + 2]
        )
        levels += (slots[-1][:, None] == columns) + np.outer(
            slots[-1] == -2, is_feature_column * (preparation["level_shares"] or 0)
        )
    if preparation["is_coded"]:
        return np.column_stack([x, *slots])
    return np.column_stack([x, levels])


def _sum_trees(fit, x, n_outputs):
    thresholds = dict(zip(np.flatnonzero(np.array(fit["column"]) >= 0), fit["threshold"], strict=True))
    sums = np.zeros((len(x), n_outputs))
    for row, total in zip(x, sums, strict=True):
        for root, first_value in zip(fit["node_starts"][:-1], fit["value_starts"], strict=False):
            node = root
            while (column := fit["column"][node]) >= 0:
                compare = np.greater if column < fit["n_ordered"] else np.equal
                node = root + fit["link"][node] + int(compare(row[column], thresholds[node]))
            for entry in first_value + fit["link"][node] + np.arange(-column):
                total[fit["outputs"][entry]] += fit["values"][entry]
    return sums


def _apply_softmax(scores):
    odds = np.exp(np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores)
    return odds / odds.sum(axis=1, keepdims=True)


def run_json(document, frame):
    """Return the predictions of a `document` with one linear, logistic, forest or boosting member."""
    (member,) = document["members"]
    fit, classes = member["fit"], document["classes"] or []
    x = _build_design_matrix(document["inputs"], member["preparation"], frame)
    if member["learner"] == "logistic":
        return _apply_softmax(np.column_stack([np.ones(len(x)), x]) @ np.transpose(fit["weights"]))
    if member["learner"] == "boosting":
        prediction = fit["baseline"] + _sum_trees(fit, x, len(fit["baseline"]))
        prediction = _apply_softmax(prediction) if classes else prediction
    elif "node_starts" in fit:
        prediction = _sum_trees(fit, x, len(classes) or 1) / (len(fit["node_starts"]) - 1)
    else:
        prediction = (fit["coefficients"][0] + (x - fit["centre"]) @ fit["coefficients"][1:])[:, None]
    if log := member.get("log_target"):
        prediction = np.clip(log["factor"] * np.exp(prediction) - log["shift"], 0, log["ceiling"])
    return np.clip(prediction, *member["valid_range"]) if "valid_range" in member else prediction
