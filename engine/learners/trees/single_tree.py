"""Single trees. The deepest candidate is grown, and the others are truncations of it."""

from collections.abc import Hashable, Sequence
from typing import Any

from engine.data.targets import Target, count_kernel_classes
from engine.data.task_data import get_weights_or_ones
from engine.features.transform import Transform
from engine.learners.base import TrainingSet
from engine.learners.trees.averaged_trees import AveragedTrees, TreePrefix, group_indices_by_key
from engine.learners.trees.builder import TreeBuilder
from engine.learners.trees.params import TreeParams
from engine.learners.trees.rules import RuleFormatter
from engine.learners.trees.traversal import Trees
from engine.runtime.compiled import to_contiguous


class FittedTrees(AveragedTrees):
    def __init__(self, train: TrainingSet, candidates: Sequence[TreeParams]) -> None:
        builder = TreeBuilder(train)
        weights = to_contiguous(get_weights_or_ones(train.weights, len(train.y)))
        candidate_settings = [
            builder.get_split_settings(params, shuffles_features=False) for params in candidates
        ]
        trees_by_settings = {
            settings: builder.grow_tree(
                settings, max(candidates[i].depth_limit for i in indices), train.seed, weights
            )
            for settings, indices in group_indices_by_key(candidate_settings).items()
        }
        self._grown_trees = [trees_by_settings[settings] for settings in candidate_settings]
        self._depths = [
            min(params.depth_limit, tree.depth)
            for params, tree in zip(candidates, self._grown_trees, strict=True)
        ]
        self._raw_features, self._target = train.data.inputs, train.target
        keys = list(zip(self._grown_trees, self._depths, strict=True))
        trees: dict[Hashable, Trees] = {(tree, depth): tree.truncate(depth) for tree, depth in set(keys)}
        super().__init__(trees, [TreePrefix(key, 1) for key in keys], count_kernel_classes(train.target))

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        formatter = RuleFormatter(transform, self._target, self._raw_features.has_missing_values)
        return {
            "depth": self._depths[index],
            "n_leaves": (len(self.get_trees(index).column) + 1) // 2,
            "rules": formatter.build_rules(self._grown_trees[index], self._depths[index]),
        }
