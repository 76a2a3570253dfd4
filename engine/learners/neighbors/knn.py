"""The `knn` learner: k nearest neighbors."""

import math
from collections.abc import Sequence
from typing import Any

from engine.data.targets import count_kernel_classes
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.fast_path import CrossValidationFastPath
from engine.learners.neighbors.params import KnnParams
from engine.runtime.timing import estimate_seconds

_DEFAULT_K_VALUES = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101, 151)


class Knn(Learner[KnnParams]):
    name = "knn"
    params = KnnParams
    use_cases = (
        "Irregular shapes in a few relevant columns, with many rows. Irrelevant columns hurt it badly."
    )
    capacity = "High: about rows / k free parameters. With k = 1 its VC dimension is infinite."
    scaling = (
        "Time grows with rows x log(rows) in a few dimensions, else with rows squared x columns. One search "
        "serves every k, and all of leave-one-out. The model keeps the training rows."
    )
    complexity_rank = 55
    warm_up_params = ({}, {"first_features": 1})

    def fit(self, train: TrainingSet, candidates: Sequence[KnnParams]) -> FittedCandidates:
        from engine.learners.neighbors.knn_model import FittedKnn

        return FittedKnn.fit(train, candidates)

    def restore(self, params: KnnParams, state: State) -> FittedCandidates:
        from engine.learners.neighbors.knn_model import FittedKnn

        return FittedKnn.from_state(params, state)

    def stores_training_rows(self, params: KnnParams) -> bool:
        return True

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        max_k = max(min(size.n_rows / 3, 3 * math.sqrt(size.n_rows)), 1)
        return {"n_neighbors": [k for k in _DEFAULT_K_VALUES if k <= max_k]}

    def interpolates_training_rows(self, params: KnnParams) -> bool:
        return params.weights == "distance"

    def validate_size(self, params: KnnParams, size: ProblemSize) -> None:
        if params.n_neighbors > size.n_rows:
            raise InputError(
                f"n_neighbors is {params.n_neighbors}, but the smallest training set has {size.n_rows} "
                f"rows. Allowed: 1 to {size.n_rows}."
            )

    def estimate_fit(self, candidates: Sequence[KnnParams], size: ProblemSize) -> FitEstimate:
        k, n_columns = max(params.n_neighbors for params in candidates), size.n_columns
        search_steps = min(size.n_rows * (0.3 + 0.025 * n_columns), 100 * k**0.7 * 1.6 ** min(n_columns, 40))
        prediction_seconds = size.n_rows * estimate_seconds(
            "knn", search_steps=search_steps, neighbors=k, predictions=len(candidates)
        )
        memory = size.n_rows * (20 * n_columns + 16 * count_kernel_classes(size.target) + 400)
        fit_seconds = estimate_seconds("knn", calls=1, rows=size.n_rows, elements=size.n_rows * n_columns)
        return FitEstimate(fit_seconds + prediction_seconds, memory, prediction_seconds)

    def estimate_cv_seconds(self, n_splits: int, candidates: Sequence[KnnParams], size: ProblemSize) -> float:
        if n_splits <= size.n_rows or any(p.top_features or p.forward_features for p in candidates):
            return self.estimate_refit_seconds(n_splits, candidates, size)
        # More splits than training rows: leave-one-out, or the leave-two-out inside it.
        max_neighbors = max(params.n_neighbors for params in candidates)
        seconds_per_split = estimate_seconds(
            "knn_fast_path", splits=1, neighbors_and_candidates=max_neighbors + len(candidates)
        )
        return self.estimate_refit_seconds(10, candidates, size) + n_splits * seconds_per_split

    def get_complexity_key(self, params: KnnParams) -> tuple[float, ...]:
        return -params.n_neighbors, params.weights == "distance"

    def build_fast_path(
        self, data: TaskData, candidates: Sequence[KnnParams]
    ) -> CrossValidationFastPath | None:
        from engine.learners.neighbors.knn_fast_path import KnnLeaveOutFastPath

        return KnnLeaveOutFastPath(data, candidates)
