"""Models that predict the mean of their trees' predictions: forests and single trees."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from engine.data.predictions import Predictions
from engine.learners.base import FittedCandidates, State
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Floats


class TreePrefix(NamedTuple):
    """A candidate, identified as the first `n_trees` of the trees stored under `key`."""

    key: Hashable
    n_trees: int


def group_indices_by_key[Key: Hashable](keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Return the indices at which each distinct value of `keys` occurs."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return indices


def sum_tree_prefixes(
    trees: Mapping[Hashable, Trees], prefixes: Sequence[TreePrefix], x: Floats, n_outputs: int
) -> Floats:
    """Return the (prefixes, rows, outputs) sums of each prefix's trees for `x`. Each tree is traversed once."""
    if len(prefixes) == 1:
        return trees[prefixes[0].key].sum_leaf_values(x, [prefixes[0].n_trees], n_outputs)
    sums = np.empty((len(prefixes), len(x), n_outputs))
    for key, indices in group_indices_by_key(prefix.key for prefix in prefixes).items():
        tree_counts = sorted({prefixes[index].n_trees for index in indices})
        sums_by_tree_count = dict(
            zip(tree_counts, trees[key].sum_leaf_values(x, tree_counts, n_outputs), strict=True)
        )
        for index in indices:
            sums[index] = sums_by_tree_count[prefixes[index].n_trees]
    return sums


def average_tree_sums(sums: Floats, prefixes: Sequence[TreePrefix], n_classes: int) -> Predictions:
    """Return `sums`, divided in place by each prefix's tree count. `n_classes` is 0 for regression."""
    sums /= np.array([prefix.n_trees for prefix in prefixes])[:, None, None]
    return Predictions.from_probabilities(sums) if n_classes else Predictions(sums)


class AveragedTrees(FittedCandidates):
    def __init__(
        self, trees: Mapping[Hashable, Trees], prefixes: Sequence[TreePrefix], n_classes: int
    ) -> None:
        self._trees, self._prefixes, self._n_classes = trees, prefixes, n_classes

    @staticmethod
    def restore(state: State) -> AveragedTrees:
        n_classes = int(state["n_classes"])
        trees = Trees.from_state(state)
        return AveragedTrees({None: trees}, [TreePrefix(None, trees.n_trees)], n_classes)

    def predict(self, x: Floats) -> Predictions:
        sums = sum_tree_prefixes(self._trees, self._prefixes, x, self._n_classes or 1)
        return average_tree_sums(sums, self._prefixes, self._n_classes)

    def get_trees(self, index: int) -> Trees:
        key, n_trees = self._prefixes[index]
        return self._trees[key].take_prefix(n_trees)

    def to_state(self, index: int) -> State:
        return {**self.get_trees(index).to_state(), "n_classes": np.asarray(self._n_classes)}
