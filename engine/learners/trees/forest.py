"""Forests. A tree depends only on its index, so any prefix of a forest is a smaller forest."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target, count_kernel_classes
from engine.data.task_data import get_weights_or_ones
from engine.features.transform import Transform
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.description import OutOfBag
from engine.learners.trees.averaged_trees import (
    AveragedTrees,
    TreePrefix,
    average_tree_sums,
    sum_tree_prefixes,
)
from engine.learners.trees.bootstrap_samples import BootstrapSamples, get_tree_seed
from engine.learners.trees.builder import TreeBuilder
from engine.learners.trees.nodes import SplitSettings
from engine.learners.trees.params import ExtraTreesParams, ForestParams, resolve_max_features
from engine.learners.trees.random_splits import (
    PaddedTrainingSet,
    RandomSplitSettings,
    RandomSplitWorkspace,
    grow_random_trees,
    pad_column_count,
)
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Floats
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, CACHE_ELEMENT_COUNT
from engine.runtime.compiled import to_contiguous
from engine.runtime.parallel import map_threads

_MIN_BATCH_SIZE = 4
_UNIFORM_COUNT = 2**12


class ForestBuilder(ABC):
    """Grows the trees of all candidates in batches, which bounds the number of trees in memory."""

    def __init__(self, train: TrainingSet, prefixes: Sequence[TreePrefix]) -> None:
        self.train, self.prefixes = train, prefixes
        self._batch_size = max(BATCH_ELEMENT_COUNT // len(train.y), _MIN_BATCH_SIZE)

    @abstractmethod
    def grow_batches(self) -> Iterator[tuple[int, dict[Hashable, Trees]]]:
        """Yield the index of each batch's first tree, and the batch's trees for each key that needs them."""

    def describe(self, index: int, trees: Trees) -> dict[str, Any]:
        return {}

    def fit(self) -> FittedCandidates:
        x_test = self.train.x_test
        return _FittedForests(self) if x_test is None else _ForestPredictions(self, x_test)


class RandomForestBuilder(ForestBuilder):
    """Builds random forests. Each tree is grown once, and truncated to every requested depth."""

    def __init__(self, train: TrainingSet, candidates: Sequence[ForestParams]) -> None:
        self._samples, self._tree_builder, self._candidates = (
            BootstrapSamples(train),
            TreeBuilder(train),
            candidates,
        )
        self._tree_counts: dict[SplitSettings, dict[int, int]] = defaultdict(dict)
        prefixes = []
        for params in candidates:
            settings, depth = (
                self._tree_builder.get_split_settings(params, shuffles_features=True),
                params.depth_limit,
            )
            prefixes.append(TreePrefix((settings, depth), params.n_estimators))
            self._tree_counts[settings][depth] = max(
                self._tree_counts[settings].get(depth, 0), params.n_estimators
            )
        super().__init__(train, prefixes)

    def grow_batches(self) -> Iterator[tuple[int, dict[Hashable, Trees]]]:
        for settings, tree_counts in self._tree_counts.items():
            tree_indices = range(max(tree_counts.values()))
            for first_index in tree_indices[:: self._batch_size]:
                truncations = map_threads(
                    partial(self._grow_tree, settings),
                    tree_indices[first_index : first_index + self._batch_size],
                )
                yield (
                    first_index,
                    {
                        (settings, depth): Trees.concatenate(
                            [
                                trees_by_depth[depth]
                                for trees_by_depth in truncations
                                if depth in trees_by_depth
                            ]
                        )
                        for depth in truncations[0]
                    },
                )

    def _grow_tree(self, settings: SplitSettings, tree_index: int) -> dict[int, Trees]:
        depths = [
            depth for depth, tree_count in self._tree_counts[settings].items() if tree_index < tree_count
        ]
        grown_tree = self._tree_builder.grow_tree(
            settings,
            max(depths),
            get_tree_seed(self.train, tree_index),
            self._samples.draw_row_counts(tree_index),
        )
        return {depth: grown_tree.truncate(depth) for depth in depths}

    def describe(self, index: int, trees: Trees) -> dict[str, Any]:
        data, params = self.train.data, self._candidates[index]
        if data.times is not None:
            cause = "a row's out-of-bag trees were trained on later rows"
        elif data.groups is not None and data.groups.max() + 1 < data.n_rows:
            cause = "a row's out-of-bag trees were trained on other rows of its group"
        elif params.top_features or params.forward_features:
            cause = "the features were selected using the targets of the out-of-bag rows"
        else:
            return {"out_of_bag": self._samples.compute_out_of_bag_score(trees)}
        reason = f"The score would be too optimistic, because {cause}. Use the cross-validated metrics."
        return {"out_of_bag": OutOfBag(reason=reason)}


class ExtraTreesBuilder(ForestBuilder):
    """Builds extremely randomized trees."""

    def __init__(self, train: TrainingSet, candidates: Sequence[ExtraTreesParams]) -> None:
        (n_rows, n_columns), n_classes = train.x.shape, count_kernel_classes(train.target)
        order = np.argsort(train.y, kind="stable") if n_classes else slice(None)
        x = np.zeros((n_rows, pad_column_count(n_columns)))
        x[:, :n_columns] = train.x[order]
        y, weights = (
            to_contiguous(train.y[order]),
            to_contiguous(get_weights_or_ones(train.weights, n_rows)[order]),
        )
        uniforms = np.random.default_rng(train.seed).random(_UNIFORM_COUNT + 2 * x.shape[1])
        self._training_set = PaddedTrainingSet(x, y, weights, n_columns, n_classes, uniforms)
        self._x_test = x[:0] if train.x_test is None else to_contiguous(train.x_test)
        self._tree_counts: dict[RandomSplitSettings, int] = {}
        prefixes = []
        for params in candidates:
            settings = RandomSplitSettings(
                min_samples_leaf=params.min_samples_leaf,
                min_samples_split=params.effective_min_samples_split,
                max_depth=params.depth_limit,
                max_features=resolve_max_features(params.max_features, n_columns, n_classes > 0),
                sample_size=params.count_rows_per_tree(n_rows),
            )
            prefixes.append(TreePrefix(settings, params.n_estimators))
            self._tree_counts[settings] = max(self._tree_counts.get(settings, 0), params.n_estimators)
        super().__init__(train, prefixes)

    def grow_batches(self) -> Iterator[tuple[int, dict[Hashable, Trees]]]:
        for settings, tree_count in self._tree_counts.items():
            trees_per_call = max(CACHE_ELEMENT_COUNT // (4 * settings.sample_size), 1)
            for first_index in range(0, tree_count, self._batch_size):
                tree_indices = range(first_index, min(first_index + self._batch_size, tree_count))
                index_ranges = [
                    tree_indices[start : start + trees_per_call]
                    for start in range(0, len(tree_indices), trees_per_call)
                ]
                yield (
                    first_index,
                    {
                        settings: Trees.concatenate(
                            map_threads(partial(self._grow_trees, settings), index_ranges)
                        )
                    },
                )

    def _grow_trees(self, settings: RandomSplitSettings, tree_indices: range) -> Trees:
        n_nodes = 2 * min(
            settings.sample_size // settings.min_samples_leaf + 1, 2 ** min(settings.max_depth, 40)
        )
        n_values = self._training_set.n_classes + min(
            n_nodes // 2 * (self._training_set.n_classes or 1), settings.sample_size
        )
        trees = Trees.allocate_arrays(
            len(tree_indices),
            len(tree_indices) * n_nodes,
            len(tree_indices) * n_values,
            self._training_set.n_columns,
        )
        workspace = RandomSplitWorkspace.allocate_buffers(self._training_set, settings, len(self._x_test))
        grow_random_trees(
            self._training_set,
            settings,
            get_tree_seed(self.train, tree_indices.start),
            self._x_test,
            workspace,
            trees,
        )
        return trees.take_prefix(len(tree_indices))


class _ForestPredictions(FittedCandidates):
    """Forests that predict only `x`. Each batch of trees is discarded once its predictions are summed."""

    def __init__(self, builder: ForestBuilder, x: Floats) -> None:
        prefixes, target = builder.prefixes, builder.train.target
        sums = np.zeros((len(prefixes), len(x), target.output_count))
        for first_index, trees in builder.grow_batches():
            unfinished_indices = [
                i for i, (key, tree_count) in enumerate(prefixes) if key in trees and tree_count > first_index
            ]
            remaining_prefixes = [
                TreePrefix(prefixes[i].key, prefixes[i].n_trees - first_index) for i in unfinished_indices
            ]
            for index, batch_sums in zip(
                unfinished_indices,
                sum_tree_prefixes(trees, remaining_prefixes, x, target.output_count),
                strict=True,
            ):
                sums[index] += batch_sums
        self._x, self._predictions = x, average_tree_sums(sums, prefixes, count_kernel_classes(target))

    def predict(self, x: Floats) -> Predictions:
        assert x is self._x or np.array_equal(x, self._x), "`x` must equal the test features given to `fit`"
        return self._predictions

    def to_state(self, index: int) -> State:
        raise AssertionError("a fit that was given its test features stores no trees, and has no state")


class _FittedForests(AveragedTrees):
    def __init__(self, builder: ForestBuilder) -> None:
        batches_by_key: dict[Hashable, list[Trees]] = defaultdict(list)
        for _, batch in builder.grow_batches():
            for key, batch_trees in batch.items():
                batches_by_key[key].append(batch_trees)
        trees = {key: Trees.concatenate(batches_by_key.pop(key)) for key in list(batches_by_key)}
        super().__init__(trees, builder.prefixes, count_kernel_classes(builder.train.target))
        self._builder = builder

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        return self._builder.describe(index, self.get_trees(index))
