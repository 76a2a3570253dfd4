"""Locally weighted learning: a kernel-weighted average, or a local linear fit."""

from collections.abc import Hashable, Sequence
from typing import Any

from engine.data.targets import ClassificationTarget, RegressionTarget, count_kernel_classes
from engine.errors import InputError
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.neighbors.params import LocalParams, compute_default_bandwidth
from engine.runtime.timing import estimate_seconds

_MAX_LINEAR_COLUMNS = 300
_MAX_GRID_LINEAR_COLUMNS = 20


class LocallyWeighted(Learner[LocalParams]):
    name = "locally_weighted"
    params = LocalParams
    use_cases = (
        "Smooth curves and surfaces in a few columns. Order 1 follows trends to the edges of the data."
    )
    capacity = "Set by the bandwidth: from a constant or a linear model (wide) to the nearest row (narrow)."
    scaling = (
        "Time grows with rows squared x columns, or x columns squared for order 1. One set of distances "
        "serves every bandwidth. The model keeps the training rows."
    )
    complexity_rank = 58

    def fit(self, train: TrainingSet, candidates: Sequence[LocalParams]) -> FittedCandidates:
        from engine.learners.neighbors.local_model import FittedLocal

        return FittedLocal.fit(train, candidates)

    def restore(self, params: LocalParams, state: State) -> FittedCandidates:
        from engine.learners.neighbors.local_model import FittedLocal

        return FittedLocal.from_state(params, state)

    def stores_training_rows(self, params: LocalParams) -> bool:
        return True

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        n_columns = max(size.n_columns, 1)
        default_bandwidth = compute_default_bandwidth(size.n_rows, n_columns, n_columns, order=0)
        step = 2.0 if n_columns <= 2 else 1.6
        match size.target:
            case RegressionTarget():
                has_linear_fits = n_columns <= min(_MAX_GRID_LINEAR_COLUMNS, size.n_rows / 10)
            case ClassificationTarget():
                has_linear_fits = False
        return {
            "bandwidth": [float(f"{default_bandwidth * step**power:.2g}") for power in range(-3, 4)],
            "order": [0, 1] if has_linear_fits else [0],
        }

    def validate_size(self, params: LocalParams, size: ProblemSize) -> None:
        if params.order and size.n_columns > _MAX_LINEAR_COLUMNS:
            raise InputError(
                f"order 1 solves a system for each row, and allows up to {_MAX_LINEAR_COLUMNS} encoded "
                f"columns, not {size.n_columns}. Use order 0, or keep fewer columns with top_features."
            )

    def estimate_fit(self, candidates: Sequence[LocalParams], size: ProblemSize) -> FitEstimate:
        n_classes = count_kernel_classes(size.target)
        n_columns, n_linear_fits = size.n_columns, sum(params.order for params in candidates)
        n_pairs = size.n_rows**2
        prediction_seconds = estimate_seconds(
            "locally_weighted",
            pairs=n_pairs,
            distance_products=n_pairs * n_columns,
            kernel_weights=n_pairs * len(candidates),
            class_sums=n_pairs * n_classes * len(candidates),
            gram_products=n_pairs * n_linear_fits * (n_columns + 2) ** 2,
            solves=size.n_rows * n_linear_fits,
            factorization=size.n_rows * n_linear_fits * n_columns**3,
        )
        memory = 8 * size.n_rows * (3 * n_columns + 2 * n_classes + 4)
        return FitEstimate(
            estimate_seconds("locally_weighted", calls=1) + prediction_seconds, memory, prediction_seconds
        )

    def get_complexity_key(self, params: LocalParams) -> tuple[float, ...]:
        return params.order, -1.0 if params.bandwidth == "auto" else -params.bandwidth

    def get_shared_fit_key(self, params: LocalParams) -> Hashable:
        return params.order
