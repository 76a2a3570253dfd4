"""Boosted trees as NumPy arrays. Prediction does not need LightGBM."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target
from engine.features.transform import Transform
from engine.learners.base import FittedCandidates, State
from engine.learners.output_head import OutputHead
from engine.learners.trees.averaged_trees import TreePrefix, sum_tree_prefixes
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class BoostedTrees(FittedCandidates):
    trees: Mapping[Hashable, Trees]
    prefixes: Sequence[TreePrefix]
    baselines: Floats
    """(candidates, outputs): the initial raw predictions. With two classes, the log odds of the second."""
    is_present: Bools
    """For each class, whether it occurs in the training rows. Empty for regression."""
    has_log_link: Bools
    """For each candidate, whether its raw prediction is the log of its prediction."""

    @staticmethod
    def restore(state: State) -> BoostedTrees:
        trees = Trees.from_state(state)
        return BoostedTrees(
            {None: trees},
            [TreePrefix(None, trees.n_trees)],
            state["baseline"][None],
            state["is_present"],
            np.atleast_1d(state["log_link"]),
        )

    def predict_raw(self, x: Floats) -> Floats:
        """Return the (candidates, rows, outputs) raw predictions for `x`, without any offset."""
        raw_predictions = sum_tree_prefixes(self.trees, self.prefixes, x, self.baselines.shape[1])
        raw_predictions += self.baselines[:, None]
        return raw_predictions

    def predict(self, x: Floats, offset: Floats | None = None) -> Predictions:
        pairs = zip(self.has_log_link.tolist(), self.predict_raw(x), strict=True)
        return Predictions.combine(
            [OutputHead(self.is_present, is_log).predict(raw, offset) for is_log, raw in pairs], np.stack
        )

    def to_state(self, index: int) -> State:
        key, n_trees = self.prefixes[index]
        trees = self.trees[key].take_prefix(n_trees)
        return {
            **trees.to_state(),
            "baseline": self.baselines[index],
            "is_present": self.is_present,
            "log_link": np.asarray(self.has_log_link[index]),
        }

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        return {"solver": "lightgbm"}
