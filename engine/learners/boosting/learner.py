"""The `boosting` learner."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.features.config import Encoding
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.boosting.params import BoostingParams
from engine.learners.trees.params import MAX_ROWS
from engine.runtime.timing import estimate_seconds


class Boosting(Learner[BoostingParams]):
    name = "boosting"
    params = BoostingParams
    use_cases = (
        "Often the most accurate on tables of a thousand rows or more, with interactions and mixed columns."
    )
    capacity = (
        "A sum of small trees. It grows with the rounds, the learning rate and the leaves, and can overfit."
    )
    scaling = "Time: rounds x rows x columns x classes, once for all round counts. Memory: rows x columns."
    complexity_rank = 80
    is_scale_invariant = True
    warm_up_params = ({"n_estimators": 2},)

    def fit(self, train: TrainingSet, candidates: Sequence[BoostingParams]) -> FittedCandidates:
        from engine.learners.boosting.fitting import fit_boosted_trees

        return fit_boosted_trees(
            train, candidates, [self.get_shared_fit_key(params) for params in candidates]
        )

    def interpolates_training_rows(self, params: BoostingParams) -> bool:
        return True

    def restore(self, params: BoostingParams, state: State) -> FittedCandidates:
        from engine.learners.boosting.model import BoostedTrees

        return BoostedTrees.restore(state)

    def get_encoding(self, params: BoostingParams) -> Encoding:
        needs_one_hot = params.top_features or params.forward_features or params.max_features
        return "one_hot" if needs_one_hot else "codes"

    def find_params_error(self, params: BoostingParams, data: TaskData) -> str | None:
        if params.loss != "auto" and not isinstance(data.target, RegressionTarget):
            return f"loss: {params.loss!r} is for regression; got a {data.target.task} target. Omit `loss`."
        if params.loss != "auto" and params.target_transform:
            return (
                f"loss: {params.loss!r} is measured in the target's original units. Omit `target_transform`."
            )
        if params.loss == "poisson" and data.y.min() < 0:
            return f"loss: 'poisson' requires a non-negative target; got a minimum of {data.y.min():g}."
        if params.quantile and params.loss != "quantile":
            return f"quantile: it has no effect unless loss is 'quantile'; got loss {params.loss!r}."
        return None

    def get_shared_fit_key(self, params: BoostingParams) -> Hashable:
        return tuple(repr(value) for name, value in params if name != "n_estimators")

    def get_complexity_key(self, params: BoostingParams) -> tuple[float, ...]:
        total_learning_rate = params.n_estimators * params.learning_rate
        return (
            params.get_max_leaf_count(MAX_ROWS),
            total_learning_rate,
            -params.min_samples_leaf,
            -params.l2_regularization,
        )

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        if size.n_rows < 200:
            min_samples_leaf = max(size.n_rows // 20, 1)
            return {
                "n_estimators": [10, 25, 50, 100],
                "max_leaf_nodes": [4],
                "min_samples_leaf": [min_samples_leaf],
            }
        if size.n_rows < 5000:
            return {"n_estimators": [10, 25, 50, 100, 200], "max_leaf_nodes": [4, 12]}
        return {"n_estimators": [25, 50, 100, 200, 400]}

    def estimate_fit(self, candidates: Sequence[BoostingParams], size: ProblemSize) -> FitEstimate:
        trees_per_round = size.target.output_count if size.target.output_count > 2 else 1
        longest_candidates = {
            self.get_shared_fit_key(p): p for p in sorted(candidates, key=lambda p: p.n_estimators)
        }
        element_count = size.n_rows * size.n_columns
        seconds = estimate_seconds("boosting", calls=1, binned_elements=element_count)
        memory_bytes = 16.0 * element_count + 48 * size.n_rows * trees_per_round
        for params in longest_candidates.values():
            n_trees = params.n_estimators * trees_per_round
            leaf_count = params.get_max_leaf_count(size.n_rows // params.min_samples_leaf)
            bin_count = leaf_count * size.n_columns * min(params.max_bins, size.n_rows)
            seconds += n_trees * estimate_seconds(
                "boosting",
                trees=1,
                histogram_bins=bin_count,
                histogram_updates=(element_count + 8 * size.n_rows) * math.log2(leaf_count),
            )
            memory_bytes += 20 * bin_count + 500 * n_trees * leaf_count
        return FitEstimate(seconds, memory_bytes)
