"""The `tree`, `random_forest` and `extra_trees` learners."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from engine.data.targets import ClassificationTarget, count_kernel_classes
from engine.errors import InputError
from engine.features.config import Encoding
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.trees.params import (
    CartParams,
    ExtraTreesParams,
    ForestParams,
    GrowthParams,
    TreeParams,
    resolve_max_features,
)
from engine.runtime.timing import estimate_seconds

_BYTES_PER_NODE, _BYTES_PER_VALUE = 16, 12
_IN_BAG_FRACTION = 0.632


def _estimate_leaf_count(params: GrowthParams, n_rows: float, n_classes: int) -> float:
    """Return the estimated leaf count. Pure nodes are not split, and are more common with fewer classes."""
    leaves_per_row = 1 - 1.2 / n_classes if n_classes > 1 else 1
    return min(
        max(n_rows * min(1 / params.min_samples_leaf, leaves_per_row), 2), 2.0 ** min(params.depth_limit, 40)
    )


def _estimate_tree_bytes(params: GrowthParams, n_rows: float, n_classes: int) -> float:
    n_leaves = _estimate_leaf_count(params, n_rows, n_classes)
    is_pure = n_classes and not params.max_depth and params.effective_min_samples_split == 2
    n_values = n_classes + (0 if is_pure else min(n_leaves * (n_classes or 1), n_rows))
    return 2 * _BYTES_PER_NODE * n_leaves + _BYTES_PER_VALUE * n_values


def _estimate_cache_penalty(n_rows: float) -> float:
    """Return the slowdown factor per step once `n_rows` exceed the CPU cache."""
    return max(n_rows / 5000, 1) ** 0.2  # type: ignore[no-any-return]


class _TreeLearner[P: GrowthParams](Learner[P]):
    is_scale_invariant = True
    uses_test_rows = True

    def restore(self, params: P, state: State) -> FittedCandidates:
        from engine.learners.trees.averaged_trees import AveragedTrees

        return AveragedTrees.restore(state)

    def get_complexity_key(self, params: P) -> tuple[float, ...]:
        return params.max_depth or math.inf, -params.min_samples_leaf, -params.min_samples_split


class _CartLearner[Cart: CartParams](_TreeLearner[Cart]):
    def get_encoding(self, params: Cart) -> Encoding:
        # One pass over a category's codes scores all its one-hot columns. Only feature selection materializes them.
        return "one_hot" if params.top_features or params.forward_features else "codes"

    def validate_size(self, params: Cart, size: ProblemSize) -> None:
        if params.criterion == "entropy" and not isinstance(size.target, ClassificationTarget):
            raise InputError(
                f"criterion: 'entropy' is for classification; got a {size.target.task} target. Omit `criterion`."
            )

    def get_shared_fit_key(self, params: Cart) -> Hashable:
        return params.min_samples_leaf, params.min_samples_split, repr(params.max_features), params.criterion

    def _estimate_tree_cost(self, params: Cart, n_rows: float, shape: ProblemSize) -> FitEstimate:
        """Return the estimated time to grow one tree on `n_rows`, and the memory of the result."""
        n_classes = count_kernel_classes(shape.target)
        n_leaves = _estimate_leaf_count(params, n_rows, n_classes)
        depth = min(1.5 * math.log2(n_leaves), params.depth_limit)
        max_features = resolve_max_features(params.max_features, shape.n_columns, n_classes > 0)
        class_factor = 1 if n_classes <= 2 else 2 + n_classes**0.8 / 8
        if params.criterion == "entropy":
            class_factor = 4 * n_classes**0.8
        element_visits = n_rows * depth * (max_features + 2) * class_factor * _estimate_cache_penalty(n_rows)
        seconds = estimate_seconds("tree", trees=1, element_visits=element_visits)
        return FitEstimate(seconds, _estimate_tree_bytes(params, n_rows, n_classes))

    def _estimate_shared_cost(self, shape: ProblemSize) -> FitEstimate:
        """Return the estimated cost of the column ranks, the workspaces and the training predictions."""
        element_count = shape.n_rows * shape.n_columns
        seconds = estimate_seconds("tree", ranked_elements=element_count)
        return FitEstimate(
            seconds, 16 * element_count + shape.n_rows * (150 + 8 * count_kernel_classes(shape.target))
        )


class Tree(_CartLearner[TreeParams]):
    name = "tree"
    params = TreeParams
    use_cases = "Rules that people must read; thresholds and interactions; columns on any scale."
    capacity = "Up to 2^max_depth boxes, each with one prediction. Without a limit it memorises the rows."
    scaling = "Time: rows x columns x depth, once for all depths. Memory: rows x columns."
    complexity_rank = 50

    def fit(self, train: TrainingSet, candidates: Sequence[TreeParams]) -> FittedCandidates:
        from engine.learners.trees.single_tree import FittedTrees

        return FittedTrees(train, candidates)

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        max_depth = min(max(math.ceil(1.3 * math.log2(size.n_rows + 1)), 2), 24)
        return {"max_depth": list(range(1, max_depth + 1))}

    def estimate_fit(self, candidates: Sequence[TreeParams], size: ProblemSize) -> FitEstimate:
        deepest_candidates = {
            self.get_shared_fit_key(params): params
            for params in sorted(candidates, key=self.get_complexity_key)
        }
        costs = [
            self._estimate_tree_cost(params, size.n_rows, size) for params in deepest_candidates.values()
        ]
        costs.append(self._estimate_shared_cost(size))
        return FitEstimate(sum(cost.seconds for cost in costs), sum(cost.memory_bytes for cost in costs))


class RandomForest(_CartLearner[ForestParams]):
    name = "random_forest"
    params = ForestParams
    use_cases = "A strong first try on most tables: it finds interactions and needs little tuning."
    capacity = "An average of deep trees. More trees lower its variance and do not overfit."
    scaling = (
        "Time: trees x rows x sampled columns x depth, once for all sizes and depths. Memory: trees x rows."
    )
    complexity_rank = 75
    warm_up_params = ({"n_estimators": 2},)

    def fit(self, train: TrainingSet, candidates: Sequence[ForestParams]) -> FittedCandidates:
        from engine.learners.trees.forest import RandomForestBuilder

        return RandomForestBuilder(train, candidates).fit()

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        limits = [depth for depth in (2, 4, 6, 9, 12, 16) if 2**depth < 2 * size.n_rows]
        return {"max_depth": [*limits[-4:], None]}

    def interpolates_training_rows(self, params: ForestParams) -> bool:
        return True

    def get_complexity_key(self, params: ForestParams) -> tuple[float, ...]:
        return *super().get_complexity_key(params), params.n_estimators

    def estimate_fit(self, candidates: Sequence[ForestParams], size: ProblemSize) -> FitEstimate:
        seconds: dict[Hashable, float] = {}
        max_forest_bytes = 0.0
        for params in candidates:
            tree_cost, key = (
                self._estimate_tree_cost(params, _IN_BAG_FRACTION * size.n_rows, size),
                self.get_shared_fit_key(params),
            )
            seconds[key] = max(seconds.get(key, 0), params.n_estimators * tree_cost.seconds)
            max_forest_bytes = max(max_forest_bytes, params.n_estimators * tree_cost.memory_bytes)
        shared_cost = self._estimate_shared_cost(size)
        # Storing the final forest makes one copy of it.
        return FitEstimate(
            shared_cost.seconds + sum(seconds.values()), shared_cost.memory_bytes + 2 * max_forest_bytes
        )


class ExtraTrees(_TreeLearner[ExtraTreesParams]):
    name = "extra_trees"
    params = ExtraTreesParams
    use_cases = (
        "Smooth relations, interactions and many classes. It is smoother than a random forest, and quicker."
    )
    capacity = (
        "An average of deep trees with random thresholds. More trees lower its variance and do not overfit."
    )
    scaling = "Time: trees x rows x sampled columns x depth, once for all sizes. Memory: trees x rows."
    complexity_rank = 74
    warm_up_params = ({"n_estimators": 2},)

    def fit(self, train: TrainingSet, candidates: Sequence[ExtraTreesParams]) -> FittedCandidates:
        from engine.learners.trees.forest import ExtraTreesBuilder

        return ExtraTreesBuilder(train, candidates).fit()

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"min_samples_leaf": [1, 3, 10], "max_features": [0.33, 1.0]}

    def interpolates_training_rows(self, params: ExtraTreesParams) -> bool:
        return True

    def get_shared_fit_key(self, params: ExtraTreesParams) -> Hashable:
        return tuple(repr(value) for name, value in params if name != "n_estimators")

    def get_complexity_key(self, params: ExtraTreesParams) -> tuple[float, ...]:
        return *super().get_complexity_key(params), params.n_estimators

    def estimate_fit(self, candidates: Sequence[ExtraTreesParams], size: ProblemSize) -> FitEstimate:
        largest_candidates = {
            self.get_shared_fit_key(p): p for p in sorted(candidates, key=lambda p: p.n_estimators)
        }
        element_count, n_classes = size.n_rows * size.n_columns, count_kernel_classes(size.target)
        seconds, n_bytes = estimate_seconds("extra_trees", calls=1, elements=element_count), 0.0
        for params in largest_candidates.values():
            n_rows = params.count_rows_per_tree(size.n_rows)
            n_leaves = _estimate_leaf_count(params, n_rows, n_classes)
            depth = min(1.3 * math.log2(n_leaves), params.depth_limit)
            max_features = resolve_max_features(params.max_features, size.n_columns, n_classes > 0)
            visits = params.n_estimators * (n_rows * depth + 6 * n_leaves) * _estimate_cache_penalty(n_rows)
            seconds += visits * estimate_seconds(
                "extra_trees",
                row_visits=1,
                contiguous_reads=max_features * (max_features == size.n_columns),
                gathered_reads=max_features * (max_features != size.n_columns),
            )
            n_bytes = max(n_bytes, params.n_estimators * _estimate_tree_bytes(params, n_rows, n_classes))
        return FitEstimate(seconds, 16 * element_count + 8 * size.n_rows * n_classes + 2 * n_bytes)
