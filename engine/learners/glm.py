"""The `glm` learner: a generalized linear model with a log link and a ridge penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from engine.data.predictions import Predictions
from engine.data.targets import Target
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.config import Encoding, LearnerView, ScaledParams
from engine.features.mixed_matrix import Matrix, MixedMatrix
from engine.features.transform import Transform
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.conjugate_gradient.fitting import (
    DEFAULT_ITERATION_ESTIMATE,
    estimate_conjugate_gradient_fit,
)
from engine.learners.conjugate_gradient.objective import Objective
from engine.learners.conjugate_gradient.solver import CenteredColumns, PenalizedProblem
from engine.learners.linear.fitted import LinearFit
from engine.learners.losses import get_tweedie_loss
from engine.runtime.arrays import Bools, Floats
from engine.schema import Finding
from engine.table import describe_rows

_TOLERANCE = 1e-14
_MIN_ALPHA = 1e-9
"""Keeps the problem strictly convex where columns are constant or collinear."""
MAX_LOG_MEAN = 150.0
"""Keeps the prediction for an extreme row finite, and also its fourth power, which intervals take."""


class GlmParams(ScaledParams):
    family: Literal["poisson", "gamma", "tweedie"] = "poisson"
    """`poisson` suits counts, `gamma` positive amounts, and `tweedie` amounts that are often zero."""
    power: float = Field(default=1.5, ge=1, le=2)
    """For `tweedie`: the variance is proportional to the mean to this power. 1 is Poisson, and 2 is gamma."""
    alpha: float = Field(default=1.0, ge=0, le=1e12)
    """The ridge penalty, as a number of rows, whatever the target's unit. 0 gives the maximum likelihood fit."""

    @property
    def variance_power(self) -> float:
        return {"poisson": 1.0, "gamma": 2.0, "tweedie": self.power}[self.family]


@dataclass(frozen=True, eq=False)
class GlmFit(FittedCandidates):
    log_mean: LinearFit

    def predict(self, x: Matrix) -> Predictions:
        return Predictions(np.exp(np.minimum(self.log_mean.predict(x).values, MAX_LOG_MEAN)))

    def to_state(self, index: int) -> State:
        return self.log_mean.to_state(index)

    def get_coefficients(self, index: int) -> Floats:
        return self.log_mean.get_coefficients(index)

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        [coefficients] = transform.unscale_coefficients(self.get_coefficients(index))
        ratios = np.exp(np.minimum(coefficients[1:].astype(np.float64), MAX_LOG_MEAN))
        return {"rate_ratios": dict(zip(transform.names, ratios.tolist(), strict=True))}

    def get_findings(self, index: int) -> list[Finding]:
        return self.log_mean.get_findings(index)


class Glm(Learner[GlmParams]):
    name = "glm"
    params = GlmParams
    tasks = ("regression",)
    use_cases = "Counts, rates and costs, where each feature multiplies the mean by a factor."
    capacity = "One coefficient for each column. `alpha` shrinks them towards zero."
    scaling = "rows x columns² once, then some tens of passes over the rows that every `alpha` shares."
    complexity_rank = 15
    warm_up_params = ()  # It has no kernel of its own.

    def fit(self, train: TrainingSet, candidates: Sequence[GlmParams]) -> FittedCandidates:
        powers = np.array([params.variance_power for params in candidates])
        alphas = np.array([max(params.alpha, _MIN_ALPHA) for params in candidates])
        coefficients = np.empty((len(candidates), 1 + train.x.shape[1]))
        converged = np.empty(len(candidates), dtype=bool)
        for power in np.unique(powers).tolist():
            mask = powers == power
            coefficients[mask], converged[mask] = _fit_alphas(train, power, alphas[mask])
        return GlmFit(LinearFit.from_iterative_solver(coefficients, converged))

    def restore(self, params: GlmParams, state: State) -> FittedCandidates:
        return GlmFit(LinearFit.restore(state))

    def find_params_error(self, params: GlmParams, data: TaskData) -> str | None:
        if params.target_transform:
            return "target_transform: glm has a log link already. Remove `target_transform`."
        is_gamma = params.variance_power == 2
        if (is_invalid := data.y <= 0 if is_gamma else data.y < 0).any():
            return (
                f"family: {params.family} needs targets {'> 0' if is_gamma else '>= 0'}, and "
                f"{data.role_names.get('target', 'the target')!r} is {data.observed_y[is_invalid][0]:g} in "
                f"{describe_rows(data.rows[is_invalid])}."
            )
        return None

    def get_encoding(self, params: GlmParams) -> Encoding:
        return "one_hot" if params.alpha else "contrasts"

    def get_feature_view(self, params: GlmParams) -> LearnerView:
        return "sparse" if params.alpha else "linear"

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"alpha": [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0]}

    def get_complexity_key(self, params: GlmParams) -> tuple[float, ...]:
        return (-params.alpha,)

    def estimate_fit(self, candidates: Sequence[GlmParams], size: ProblemSize) -> FitEstimate:
        return estimate_conjugate_gradient_fit(
            size, len(candidates), DEFAULT_ITERATION_ESTIMATE / 3, is_quadratic=False
        )


def _fit_alphas(train: TrainingSet, power: float, alphas: Floats) -> tuple[Floats, Bools]:
    """Return the (alphas, 1 + columns) coefficients of the log mean, and whether each fit converged."""
    weights = get_weights_or_ones(train.weights, len(train.y))
    if (exposure := train.data.exposure) is not None:
        # The deviance of a total with the offset log(e) is e^(2 - power) times that of its rate. `weights` include e.
        weights = weights * exposure.values[train.rows] ** (1 - power)
        weights /= weights.mean()
    mean = float(np.average(train.y, weights=weights))
    x = MixedMatrix.from_matrix(train.x)
    if np.ptp(train.y):
        objective = Objective(get_tweedie_loss(power), train.y[None] / mean, weights)
        penalty_factors = np.append(0.0, np.ones(x.shape[1]))
        problem = PenalizedProblem(
            CenteredColumns(x, weights), objective, penalty_factors, objective.variance, _TOLERANCE
        )
        with np.errstate(over="ignore"):  # The line search rejects a step that overflows.
            solutions, converged = problem.solve(alphas)
        coefficients = solutions[:, 0]
    else:
        coefficients, converged = np.zeros((len(alphas), 1 + x.shape[1])), np.ones(len(alphas), dtype=bool)
    coefficients[:, 0] += np.log(mean) if mean else -MAX_LOG_MEAN
    return coefficients, converged
