"""Learners in ONNX. Each converter builds (rows, outputs) predictions from a learner's stored arrays."""

from collections.abc import Callable
from itertools import count, takewhile
from typing import Any

import numpy as np

from engine.fitting.export.graph import Tensor
from engine.fitting.export.onnx_features import DesignMatrix
from engine.fitting.export.onnx_trees import sum_complete_trees, sum_trees
from engine.learners.base import State
from engine.learners.glm import MAX_LOG_MEAN
from engine.learners.output_head import OutputHead
from engine.learners.svm.machines import list_class_pairs
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Floats, Ints


def apply_sigmoid(log_odds: Tensor) -> Tensor:
    return 1 / ((-log_odds).exp() + 1)


def _expand_to_all_classes(probabilities: Tensor, observed_classes: Ints, n_classes: int) -> Tensor:
    return (
        probabilities
        if len(observed_classes) == n_classes
        else probabilities @ (observed_classes[:, None] == np.arange(n_classes)).astype(float)
    )


def _to_predictions(scores: Tensor, observed_classes: Ints, n_classes: int) -> Tensor:
    """Return `scores` if `n_classes` is zero, else their softmax. Two classes have one score: the second's."""
    if not n_classes:
        return scores
    if len(observed_classes) == 2:
        scores = scores * np.array([0.0, 1.0])
    return _expand_to_all_classes(scores.apply("Softmax", axis=1), observed_classes, n_classes)


def _convert_constant(x: DesignMatrix, state: State, params: Any) -> Tensor:
    return x.dense + state["value"]


def _convert_least_squares(x: DesignMatrix, state: State, params: Any) -> Tensor:
    return x.subtract_center(state["centre"]).apply_affine(state["coefficients"][None])


def _convert_glm(x: DesignMatrix, state: State, params: Any) -> Tensor:
    return _convert_least_squares(x, state, params).apply("Min", MAX_LOG_MEAN).exp()


def _convert_logistic(x: DesignMatrix, state: State, params: Any) -> Tensor:
    return _to_predictions(x.apply_affine(state["weights"]), state["seen"], int(state["n_classes"]))


def _convert_additive(x: DesignMatrix, state: State, params: Any) -> Tensor:
    return (_convert_logistic if "seen" in state else _convert_least_squares)(x, state, params)


def _convert_forest(x: DesignMatrix, state: State, params: Any) -> Tensor:
    n_outputs = int(state["n_classes"]) or 1
    trees = Trees.from_state(state)
    return sum_trees(x.dense, trees, n_outputs) / trees.n_trees


def _convert_boosting(x: DesignMatrix, state: State, params: Any) -> Tensor:
    baseline, is_present = state["baseline"], state["is_present"]
    scores = sum_trees(x.dense, Trees.from_state(state), len(baseline)) + baseline
    return (
        scores.exp()
        if state["log_link"]
        else _to_predictions(scores, np.flatnonzero(is_present), len(is_present))
    )


def _apply_output_head(scores: Tensor, state: State) -> Tensor:
    """Return `scores` transformed by the `OutputHead` in `state`."""
    head = OutputHead.restore(state)
    if head.present_class_count:
        return _to_predictions(scores, np.flatnonzero(head.is_present), len(head.is_present))
    return (scores.exp() if head.is_log else scores) * head.scale + head.shift


def _convert_stochastic_boosting(x: DesignMatrix, state: State, params: Any) -> Tensor:
    edges, level_bins, table = state["edges"], state["level_bins"].astype(np.int64), state["table"]
    parts = [x.dense.select_columns(range(len(edges))).count_below(edges)] if len(edges) else []
    if len(level_bins):
        codes = x.dense.select_columns(state["sources"]).to_int64()
        parts.append(
            (codes + (1 + np.arange(len(level_bins)) * level_bins.shape[1])).look_up(level_bins.ravel())
        )
    bins = x.dense.graph.concatenate_columns(parts)
    trees = state["tree_columns"], state["cuts"], state["values"]
    scores = sum_complete_trees(bins.to_float64(), *trees, params.symmetric) + state["intercepts"]
    if len(table):
        rows = bins.select_columns(state["columns"]) + np.arange(len(table)) * table.shape[1]
        scores += rows.look_up(table.reshape(-1, table.shape[2]).astype(float)).sum().reshape(table.shape[2])
    return _apply_output_head(scores, state)


def _convert_kernel_ridge(x: DesignMatrix, state: State, params: Any) -> Tensor:
    distances = _compute_squared_distances(
        (x.dense - state["centre"]) * state["scales"], state["points"]
    ).apply("Sqrt")
    return _apply_output_head(
        ((distances + 1) * (-distances).exp()) @ state["slopes"] + state["intercepts"], state
    )


def _convert_tabular_mlp(x: DesignMatrix, state: State, params: Any) -> Tensor:
    clipped = x.dense.select_columns(state["sources"]).apply("Max", state["low"]).apply("Min", state["high"])
    values = (clipped - state["centre"]) * state["gain"]
    first, second, last = (state[name].astype(float) for name in ("first", "second", "last"))
    for layer in first, second:
        z = values @ layer[:-1] + layer[-1]
        values = z * (z / (z * z + 4).apply("Sqrt") + 1) / 2
    return _apply_output_head(values @ last[:-1] + last[-1], state)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda values: values.apply("Max", 0),
    "tanh": lambda values: values.apply("Tanh"),
    "logistic": apply_sigmoid,
}


def _convert_mlp(x: DesignMatrix, state: State, params: Any) -> Tensor:
    first, *later_layers = (
        state[name] for name in takewhile(state.__contains__, map("layer_{}".format, count()))
    )
    values = x.apply_affine(first.T)
    for layer in later_layers:
        values = _ACTIVATIONS[params.activation](values) @ layer[1:] + layer[0]
    return _to_predictions(values, state["seen"], int(state["n_classes"]))


def _compute_squared_distances(x: Tensor, points: Floats) -> Tensor:
    """Return the (rows, points) squared Euclidean distances from `x` to `points`."""
    squares: Tensor = x @ (-2 * points.T) + (x * x).sum() + np.square(points).sum(axis=1)
    return squares.apply("Max", 0)


def _compute_svm_decisions(x: Tensor, state: State, params: Any) -> Tensor:
    """Return the (rows, pairs of classes) decision values, or the (rows, 1) predictions of a regression."""
    if "slopes" in state:
        return x @ state["slopes"].T + state["intercepts"]
    support, starts, gamma = state["support"], state["starts"], float(state["gamma"])
    if not len(support):
        return x.select_columns([0]) * 0.0 + state["intercepts"]
    kernel = params.build_kernel(gamma)
    if kernel.name == "rbf":
        similarities = (_compute_squared_distances(x, support) * -gamma).exp()
    else:
        similarities = (x @ (gamma * support.T) + kernel.coef0).apply("Pow", kernel.degree)
    vector_classes = np.repeat(np.arange(len(starts) - 1), np.diff(starts))[:, None]
    firsts, seconds = list_class_pairs(len(starts) - 1)
    duals = state["duals"].T
    weights: Floats = duals[:, seconds - 1] * (vector_classes == firsts) + duals[:, firsts] * (
        vector_classes == seconds
    )
    return similarities @ weights + state["intercepts"]


def _convert_svm(x: DesignMatrix, state: State, params: Any) -> Tensor:
    observed_classes, n_classes = state["seen"], int(state["n_classes"])
    decisions = _compute_svm_decisions(
        (x.subtract_center(state["centre"]) if len(state["centre"]) else x).dense, state, params
    )
    if not n_classes:
        return decisions
    intercepts, slopes = state["sigmoids"].T
    log_odds = (decisions * slopes + intercepts).clip(-600, 600)
    is_first, is_second = (
        np.eye(len(observed_classes))[side] for side in list_class_pairs(len(observed_classes))
    )
    probabilities = 1 / (log_odds.exp() @ is_first + (-log_odds).exp() @ is_second + 1)
    return _expand_to_all_classes(probabilities / probabilities.sum(), observed_classes, n_classes)


LEARNER_CONVERTERS: dict[str, Callable[[DesignMatrix, State, Any], Tensor]] = {
    "constant": _convert_constant,
    **dict.fromkeys(("linear", "ridge", "lasso", "elastic_net"), _convert_least_squares),
    "logistic": _convert_logistic,
    "glm": _convert_glm,
    "additive": _convert_additive,
    **dict.fromkeys(("tree", "random_forest", "extra_trees"), _convert_forest),
    "boosting": _convert_boosting,
    "stochastic_boosting": _convert_stochastic_boosting,
    "kernel_ridge": _convert_kernel_ridge,
    "tabular_mlp": _convert_tabular_mlp,
    "mlp": _convert_mlp,
    "svm": _convert_svm,
}
