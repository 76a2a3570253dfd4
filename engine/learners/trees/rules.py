"""Formats a tree as readable rules, in the dataset's column names and units."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.data.raw_features import SECONDS_PER_DAY
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.features.transform import Transform, format_level
from engine.learners.description import Rule
from engine.learners.trees.builder import GrownTree
from engine.learners.trees.nodes import NodeArrays
from engine.learners.trees.traversal import LEAF
from engine.runtime.arrays import Bools, Floats
from engine.schema import Label
from engine.table import format_time_of_day

MAX_RULES = 64


class _Branch(NamedTuple):
    is_right: bool
    column: int
    threshold: float
    margin: float


def _find_rule_paths(nodes: NodeArrays, max_depth: int) -> list[tuple[tuple[_Branch, ...], int]]:
    """Return each rule's path and node, left to right. Nodes with the most rows are expanded first."""
    frontier: list[tuple[int, tuple[_Branch, ...], int]] = [(0, (), 0)]
    final_paths: list[tuple[tuple[_Branch, ...], int]] = []
    while frontier:
        _, path, node = heapq.heappop(frontier)
        if (
            nodes.column[node] == LEAF
            or len(path) == max_depth
            or len(frontier) + len(final_paths) + 2 > MAX_RULES
        ):
            final_paths.append((path, node))
            continue
        split = int(nodes.column[node]), float(nodes.threshold[node]), float(nodes.margin[node])
        for is_right in (False, True):
            child = int(nodes.left_child[node]) + is_right
            heapq.heappush(frontier, (-int(nodes.n_rows[child]), (*path, _Branch(is_right, *split)), child))
    return sorted(final_paths)


class RuleFormatter:
    def __init__(self, transform: Transform, target: Target, has_missing_values: Bools) -> None:
        self._transform, self._target, self._has_missing_values = transform, target, has_missing_values
        self._levels = transform.levels
        self._condition_cache: dict[tuple[_Branch, ...], str] = {}
        self._numeric_features = [feature for feature in transform.features if not feature.is_categorical]
        self._categorical_features = [feature for feature in transform.features if feature.is_categorical]

    def build_rules(self, tree: GrownTree, max_depth: int) -> list[Rule]:
        rules, nodes = [], tree.nodes
        for path, node in _find_rule_paths(nodes, max_depth):
            conditions = self._format_conditions(path)
            prediction, probabilities, outcome = self._describe_prediction(tree.compute_node_values(node))
            is_leaf = bool(nodes.column[node] == LEAF) or len(path) == max_depth
            text = f"if {' and '.join(conditions)} then {outcome}" if conditions else f"always {outcome}"
            rules.append(
                Rule(
                    text=text if is_leaf else f"{text}, before further splits",
                    conditions=conditions,
                    prediction=prediction,
                    probabilities=probabilities,
                    n_rows=int(nodes.n_rows[node]),
                    is_leaf=is_leaf,
                )
            )
        return rules

    def _describe_prediction(self, values: Floats) -> tuple[Label, dict[str, float] | None, str]:
        """Return the prediction, the class probabilities and the prediction's text for a node's `values`."""
        match self._target:
            case RegressionTarget():
                return float(values[0]), None, f"{values[0]:.6g}"
            case ClassificationTarget(classes):
                probabilities = {
                    format_level(label): float(probability)
                    for label, probability in zip(classes, values, strict=True)
                    if probability
                }
                prediction = classes[int(values.argmax())]
                return prediction, probabilities, format_level(prediction)

    def _format_conditions(self, path: Sequence[_Branch]) -> list[str]:
        """Return one condition per feature on `path`. They are cached, since paths share prefixes."""
        branches_by_feature: dict[tuple[int, int], tuple[_Branch, ...]] = {}
        for branch in path:
            category = int(self._transform.category_of_column[branch.column])
            feature_key = category, branch.column if category < 0 else 0
            branches_by_feature[feature_key] = (*branches_by_feature.get(feature_key, ()), branch)
        for (category, column), branches in branches_by_feature.items():
            if branches not in self._condition_cache:
                self._condition_cache[branches] = (
                    self._format_range_condition(column, branches)
                    if category < 0
                    else self._format_category_condition(category, branches)
                )
        return [self._condition_cache[branches] for branches in branches_by_feature.values()]

    def _format_category_condition(self, category: int, branches: Sequence[_Branch]) -> str:
        transform, levels = self._transform, self._levels[category]
        name = self._categorical_features[transform.categorical_indices[category]].name
        first_column = int(np.searchsorted(transform.category_of_column, category))
        codes = [
            int(branch.threshold) if transform.is_ordinal else branch.column - first_column
            for branch in branches
        ]
        if branches[-1].is_right:
            return f"{name} = {levels[codes[-1]]}"
        if transform.is_ordinal and len(codes) == len(levels) - 1:
            return f"{name} = {next(level for code, level in enumerate(levels) if code not in codes)}"
        if len(codes) == 1:
            return f"{name} != {levels[codes[0]]}"
        return f"{name} not in {{{', '.join(levels[code] for code in sorted(codes))}}}"

    def _format_range_condition(self, column: int, branches: Sequence[_Branch]) -> str:
        transform, name = self._transform, self._transform.names[column]
        # Later branches are nested in earlier ones, so the last bound on each side is the tightest.
        bounds = {branch.is_right: branch for branch in branches}
        numeric_index = (
            int(transform.numeric_indices[column]) if column < len(transform.numeric_indices) else None
        )
        column_type = "number" if numeric_index is None else self._numeric_features[numeric_index].type
        format_threshold = {"datetime": _format_date_threshold, "time": _format_time_threshold}.get(
            column_type, _format_number_threshold
        )
        values, texts = {}, {}
        for is_right, branch in bounds.items():
            value, shifted_value = transform.unscale_values(
                column, branch.threshold + np.array([0, branch.margin])
            ).tolist()
            values[is_right], texts[is_right] = value, format_threshold(value, shifted_value - value)
        if len(bounds) == 2:
            text = f"{texts[True]} < {name} <= {texts[False]}"
        else:
            text = f"{name} > {texts[True]}" if True in bounds else f"{name} <= {texts[False]}"
        includes_missing = (
            numeric_index is not None
            and self._has_missing_values[numeric_index]
            and values.get(True, -math.inf)
            < transform.imputation_values[column]
            <= values.get(False, math.inf)
        )
        return f"({text} or missing)" if includes_missing else text


def _format_number_threshold(value: float, margin: float) -> str:
    """Return `value` rounded to a hundredth of `margin`, which splits the training rows as `value` does."""
    if 0 < margin < math.inf:
        value = round(value, 2 - math.floor(math.log10(margin * 1.001))) + 0.0
    return repr(value).removesuffix(".0")


def _format_time_threshold(days: float, margin: float) -> str:
    return format_time_of_day(round(days * SECONDS_PER_DAY, 3 if margin * SECONDS_PER_DAY < 2 else 0))


def _format_date_threshold(days: float, margin: float) -> str:
    timestamp = np.datetime64(round(days * SECONDS_PER_DAY * 1000), "ms")
    text = np.datetime_as_string(timestamp, unit="ms" if margin * SECONDS_PER_DAY < 2 else "s")
    return str(text).removesuffix("T00:00:00")
