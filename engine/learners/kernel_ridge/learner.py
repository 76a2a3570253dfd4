"""The `kernel_ridge` learner."""

from collections.abc import Hashable, Sequence
from typing import Any

from pydantic import Field

from engine.data.targets import count_kernel_classes
from engine.features.config import ScaledParams
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.staged import fit_each_path
from engine.runtime.timing import estimate_seconds


class KernelRidgeParams(ScaledParams):
    alpha: float = Field(default=1, ge=1e-3, le=1e6)
    """The penalty, as a multiple of the noise level that was learned with the length scales."""
    n_landmarks: int = Field(default=800, ge=1, le=20_000)
    """The maximum number of landmarks: the points at which the kernel is centred."""
    rows_per_landmark: int = Field(default=1, ge=1, le=100)
    """With 1 the landmarks are training rows, and a fit on at most `n_landmarks` rows is exact. Above 1 they derive
    from the means of disjoint groups of that many rows, so the model holds no training row."""
    max_samples: int = Field(default=20_000, ge=2, le=10**7)
    """The maximum number of training rows that are used."""
    scale_steps: int = Field(default=10, ge=0, le=1000)
    """The number of optimisation steps for the columns' length scales. With 0, all are equal."""


class KernelRidge(Learner[KernelRidgeParams]):
    name = "kernel_ridge"
    params = KernelRidgeParams
    use_cases = "Smooth functions of several numeric features, on tables of up to some thousands of rows."
    capacity = "A smooth surface through the rows, which follows them more closely as alpha falls."
    scaling = "Time: rows x landmarks^2, once for all alphas. Memory: rows x landmarks."
    complexity_rank = 65
    warm_up_params = ({"scale_steps": 1, "rows_per_landmark": 3},)

    def fit(self, train: TrainingSet, candidates: Sequence[KernelRidgeParams]) -> FittedCandidates:
        from engine.learners.kernel_ridge.model import fit_kernel_ridge

        def fit_path(path: Sequence[KernelRidgeParams]) -> FittedCandidates:
            first, alphas = path[0], [params.alpha for params in path]
            return fit_kernel_ridge(
                train,
                alphas,
                first.n_landmarks,
                first.rows_per_landmark,
                first.max_samples,
                first.scale_steps,
            )

        return fit_each_path(self, candidates, fit_path)

    def restore(self, params: KernelRidgeParams, state: State) -> FittedCandidates:
        from engine.learners.kernel_ridge.model import KernelExpansion

        return KernelExpansion.from_state(state)

    def stores_training_rows(self, params: KernelRidgeParams) -> bool:
        return params.rows_per_landmark == 1

    def interpolates_training_rows(self, params: KernelRidgeParams) -> bool:
        return True

    def get_shared_fit_key(self, params: KernelRidgeParams) -> Hashable:
        return params.n_landmarks, params.rows_per_landmark, params.max_samples, params.scale_steps

    def get_complexity_key(self, params: KernelRidgeParams) -> tuple[float, ...]:
        return -params.alpha, params.n_landmarks

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"alpha": [0.3, 1, 3]}

    def estimate_fit(self, candidates: Sequence[KernelRidgeParams], size: ProblemSize) -> FitEstimate:
        seconds, memory = 0.0, 0.0
        for params in {self.get_shared_fit_key(params): params for params in candidates}.values():
            n_rows = min(size.n_rows, params.max_samples)
            n_points = min(n_rows, params.n_landmarks)
            is_exact = params.rows_per_landmark == 1 and n_rows == n_points
            scaling_entries = params.scale_steps * min(n_rows, 256) ** 2
            kernel_entries = 2 * scaling_entries + n_points * (n_rows + size.n_rows / 10)
            seconds += estimate_seconds(
                "kernel_ridge",
                scale_steps=params.scale_steps,
                scaling_entries=scaling_entries,
                kernel_entries=kernel_entries,
                distance_products=kernel_entries * size.n_columns,
                gram_products=0 if is_exact else n_rows * n_points**2,
            )
            memory = max(memory, 16 * n_rows * (n_points + size.n_columns) + 24 * n_points**2)
        n_solved = min(max(params.n_landmarks for params in candidates), size.n_rows)
        seconds_per_solve = estimate_seconds(
            "kernel_ridge",
            solves=1,
            factorization=n_solved**3,
            substitution=n_solved**2 * (count_kernel_classes(size.target) + 4),
        )
        return FitEstimate(seconds + len(candidates) * seconds_per_solve, memory)
