"""The `constant` learner: the baseline that every model is compared with."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import TaskData
from engine.features.config import Params
from engine.features.transform import Transform, format_level
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.fast_path import (
    CrossValidationFastPath,
    FitOutput,
    FitOutputRequest,
    RefitRequired,
    TestSetPredictions,
    route_failed_fits,
)
from engine.resampling.splits import Splits
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.timing import estimate_seconds


def _build_predictions(values: Floats, n_candidates: int) -> Predictions:
    values = np.broadcast_to(values, (n_candidates, *values.shape))
    return Predictions(values, values if values.shape[-1] > 1 else None)


def _sum_blocks(y: Array, weights: Floats | None, target: Target, blocks: Ints, n_blocks: int) -> Floats:
    """Return (blocks, classes) weights, or for regression (blocks, 3): the weight, sum and absolute sum of `y`."""
    match target:
        case ClassificationTarget(class_count=class_count):
            counts = np.bincount(blocks * class_count + y, weights, n_blocks * class_count)
            return counts.reshape(n_blocks, class_count).astype(np.float64)
        case RegressionTarget():
            weighted = y if weights is None else y * weights
            return np.column_stack(
                [np.bincount(blocks, w, n_blocks) for w in (weights, weighted, np.abs(weighted))]
            )


class ConstantFit(FittedCandidates):
    def __init__(self, value: Floats, n_candidates: int = 1) -> None:
        self._value, self._n_candidates = value, n_candidates

    def predict(self, x: Floats) -> Predictions:
        return _build_predictions(np.tile(self._value, (len(x), 1)), self._n_candidates)

    def to_state(self, index: int) -> State:
        return {"value": self._value}

    def get_coefficients(self, index: int) -> Floats | None:
        return self._value[None] if len(self._value) == 1 else None

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        match target:
            case RegressionTarget():
                return {}
            case ClassificationTarget():
                return {
                    "class_shares": dict(
                        zip(map(format_level, target.classes), self._value.tolist(), strict=True)
                    )
                }


class _BlockMeansFastPath(CrossValidationFastPath):
    def __init__(self, data: TaskData) -> None:
        self._data = data
        match data.target:
            case ClassificationTarget():
                self._center: float = 0  # An integer, so that class indices stay integers.
            case RegressionTarget():
                self._center = float(np.median(data.y[:: data.n_rows // 64 + 1]))

    def supports_request(self, splits: Splits, request: FitOutputRequest) -> bool:
        return not request.needs_inspection

    def compute_outputs(
        self, splits: Splits, candidates: Ints, request: FitOutputRequest
    ) -> Iterator[FitOutput | RefitRequired]:
        data, partition = self._data, splits.partition
        ground_truth = data.truth.take(partition.rows)
        y = ground_truth.y - self._center
        blocks = _sum_blocks(
            y, ground_truth.weights, data.target, partition.block_indices, partition.n_blocks
        )
        totals = splits.sum_over_training(blocks)
        match data.target:
            case ClassificationTarget():
                sizes, grand_total = totals.sum(axis=1, keepdims=True), blocks.sum()
                values = np.maximum(totals, 0) / sizes
            case RegressionTarget():
                sizes, grand_total = totals[:, ::2], blocks[:, ::2].sum(axis=0)
                values = totals[:, 1:2] / totals[:, :1] + self._center
        # Subtracting nearly all of a total cancels too many digits.
        failed = np.repeat((sizes < 1e-6 * grand_total).any(axis=1, keepdims=True), len(candidates), axis=1)

        def build_outputs(split_indices: Ints, candidate_indices: Ints) -> list[FitOutput]:
            entries = splits.get_test_entries(split_indices)
            return [
                TestSetPredictions(
                    candidates[candidate_indices],
                    entries,
                    _build_predictions(values.take(entries.splits, axis=0), len(candidate_indices)),
                )
            ]

        return route_failed_fits(failed, candidates, build_outputs)


class Constant(Learner[Params]):
    name = "constant"
    params = Params
    use_cases = "The baseline: predicts the mean, or the class frequencies, whatever the features."
    capacity = "None."
    scaling = "One pass over the rows for all folds."
    complexity_rank = 0
    needs_features = False

    def fit(self, train: TrainingSet, candidates: Sequence[Params]) -> FittedCandidates:
        match train.target:
            case ClassificationTarget(class_count=class_count):
                value = np.bincount(train.y, train.weights, class_count) / len(train.y)
            case RegressionTarget():
                value = train.y[:1] + np.average(train.y - train.y[0], weights=train.weights)
        return ConstantFit(value, len(candidates))

    def restore(self, params: Params, state: State) -> FittedCandidates:
        return ConstantFit(state["value"])

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {}

    def estimate_fit(self, candidates: Sequence[Params], size: ProblemSize) -> FitEstimate:
        return FitEstimate(estimate_seconds("constant", rows=size.n_rows))

    def estimate_cv_seconds(self, n_splits: int, candidates: Sequence[Params], size: ProblemSize) -> float:
        return estimate_seconds("constant", fast_path_rows_and_splits=size.n_rows + n_splits)

    def get_vc_dimension(self, params: Params, n_columns: int) -> int:
        return 1

    def build_fast_path(self, data: TaskData, candidates: Sequence[Params]) -> CrossValidationFastPath:
        return _BlockMeansFastPath(data)
