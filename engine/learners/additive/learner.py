"""The `additive` learner."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.features.config import LearnerView, ScaledParams, SplineCount
from engine.features.levels import MAX_LEVELS
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.conjugate_gradient.fitting import estimate_conjugate_gradient_fit, fit_penalty_strengths
from engine.learners.conjugate_gradient.solver import MAX_FACTORED_COLUMNS
from engine.learners.linear.fitted import LinearFit
from engine.learners.logistic.learner import LogisticFit
from engine.runtime.timing import estimate_seconds

# Further steps would change the test loss in its third or fourth digit.
_TOLERANCE = 1e-4
_TYPICAL_ITERATIONS = 12


class AdditiveParams(ScaledParams):
    alpha: float = Field(default=1.0, ge=1e-3, le=1e6)
    """Multiplies the penalties that are estimated from the training rows for each term. Larger is smoother."""
    splines: SplineCount | None = "auto"
    """Replace each numeric feature by a linear term and this many splines of its rank. `auto` adapts the count."""
    gap_indicators: bool = True
    """For each numeric feature with missing values, add a missing indicator column."""
    max_levels: int = Field(default=30, ge=1, le=MAX_LEVELS)
    """A category with more levels than this gets a sparse column for every level, with none pooled."""


class Additive(Learner[AdditiveParams]):
    name = "additive"
    params = AdditiveParams
    use_cases = (
        "Noisy targets, free text and categories of many levels, where features add up and seldom interact."
    )
    capacity = (
        "A spline for each numeric feature, and a value for each level and word. `alpha` flattens them."
    )
    scaling = "rows x columns² once, then some fifteen passes over the rows that every `alpha` shares."
    complexity_rank = 25
    warm_up_params = ({"max_levels": 2},)

    def fit(self, train: TrainingSet, candidates: Sequence[AdditiveParams]) -> FittedCandidates:
        from engine.learners.additive.penalties import learn_penalties

        strengths = np.array([params.alpha for params in candidates])
        penalties = partial(learn_penalties, transform=train.transform)
        coefficients, converged = fit_penalty_strengths(train, strengths, penalties, _TOLERANCE)
        match train.target:
            case RegressionTarget():
                return LinearFit.from_iterative_solver(coefficients[:, 0], converged)
            case ClassificationTarget():
                return LogisticFit.from_iterative_solver(train, coefficients, converged)

    def restore(self, params: AdditiveParams, state: State) -> FittedCandidates:
        return LogisticFit.restore(state) if "seen" in state else LinearFit.restore(state)

    def get_feature_view(self, params: AdditiveParams) -> LearnerView:
        return "sparse"

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"alpha": [0.3, 1.0, 3.0]}

    def get_complexity_key(self, params: AdditiveParams) -> tuple[float, ...]:
        return (-params.alpha,)

    def estimate_fit(self, candidates: Sequence[AdditiveParams], size: ProblemSize) -> FitEstimate:
        solver_estimate = estimate_conjugate_gradient_fit(size, len(candidates), _TYPICAL_ITERATIONS)
        seconds = estimate_seconds(
            "additive", calls=1, factorization=min(size.n_columns, MAX_FACTORED_COLUMNS) ** 3
        )
        return FitEstimate(seconds + solver_estimate.seconds, solver_estimate.memory_bytes)
