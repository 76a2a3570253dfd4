"""Logistic regression for two or more classes, with an L2, L1 or elastic-net penalty, or none."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field

from engine.data.predictions import Predictions
from engine.data.targets import require_classification
from engine.data.task_data import get_weights_or_ones
from engine.features.config import Encoding, LearnerView, ScaledParams
from engine.features.mixed_matrix import Matrix, MixedMatrix
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.classes import (
    compute_probabilities,
    count_raw_outputs,
    expand_to_all_classes,
    find_observed_classes,
)
from engine.learners.conjugate_gradient.fitting import (
    DEFAULT_ITERATION_ESTIMATE,
    estimate_conjugate_gradient_fit,
    fit_penalty_strengths,
)
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding

_FINDINGS = {
    "separated": Finding(
        code="separation",
        message="The features separate some classes perfectly, so unpenalised logistic coefficients have no "
        "finite best value: those shown are arbitrary and the probabilities too sure. Give C a value, and "
        "check that no feature gives the target away.",
    ),
    "stopped": Finding(
        code="not_converged",
        message="Logistic regression stopped before it converged. Lower C, or turn scale on.",
    ),
}


class LogisticParams(ScaledParams):
    C: float | None = Field(default=1.0, ge=1e-12, le=1e12)
    """The inverse of the penalty's strength: smaller is simpler. Null means no penalty."""
    l1_ratio: float = Field(default=0.0, ge=0, le=1)
    """The fraction of the penalty that is L1, which sets coefficients to zero. The rest is L2."""

    @property
    def penalty(self) -> tuple[float, float]:
        """The (l1, l2) factors on the coefficients' absolute values and half their squares, beside the summed loss."""
        return (0.0, 0.0) if self.C is None else (self.l1_ratio / self.C, (1 - self.l1_ratio) / self.C)


@dataclass(frozen=True, eq=False)
class LogisticFit(FittedCandidates):
    weights: Floats
    """(candidates, outputs, 1 + columns) for the observed classes. Two have one output: the second's log odds."""
    observed_classes: Ints
    n_classes: int
    statuses: Sequence[str] = ()

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(state["weights"][None], state["seen"], int(state["n_classes"]))

    @classmethod
    def from_iterative_solver(cls, train: TrainingSet, weights: Floats, converged: Bools) -> Self:
        """Return the fit for conjugate-gradient `weights`, with a finding where `converged` is False."""
        class_count = require_classification(train.target).class_count
        observed_classes = find_observed_classes(train.y, class_count)[0]
        return cls(
            weights, observed_classes, class_count, np.where(converged, "converged", "stopped").tolist()
        )

    def predict(self, x: Matrix) -> Predictions:
        n_candidates, n_outputs, column_count = self.weights.shape
        flat = self.weights.reshape(-1, column_count)
        scores = MixedMatrix.from_matrix(x).compute_scores(flat[:, 1:])
        scores += flat[:, :1]
        probabilities = compute_probabilities(
            scores.reshape(n_candidates, n_outputs, len(x)), len(self.observed_classes)
        )
        return Predictions.from_probabilities(
            expand_to_all_classes(probabilities, self.observed_classes, self.n_classes)
        )

    def to_state(self, index: int) -> State:
        return {
            "weights": self.weights[index],
            "seen": self.observed_classes,
            "n_classes": np.array(self.n_classes),
        }

    def get_coefficients(self, index: int) -> Floats:
        weights = self.weights[index]
        if len(self.observed_classes) == self.n_classes:
            return np.asarray(weights)
        coefficients = np.full((1 if self.n_classes == 2 else self.n_classes, weights.shape[1]), np.nan)
        if len(self.observed_classes) > 1:
            coefficients[self.observed_classes] = (
                weights * [[-0.5], [0.5]] if len(self.observed_classes) == 2 else weights
            )
        return coefficients

    def get_findings(self, index: int) -> list[Finding]:
        return [_FINDINGS[status] for status in self.statuses[index : index + 1] if status in _FINDINGS]


class Logistic(Learner[LogisticParams]):
    name = "logistic"
    params = LogisticParams
    tasks = ("classification",)
    use_cases = "Classes with roughly linear log odds. Gives good probabilities and readable coefficients."
    capacity = "A hyperplane between each two classes: VC dimension columns + 1. A smaller C lowers it."
    scaling = "Time grows with rows x columns x classes, and with columns squared where they are correlated."
    complexity_rank = 15
    warm_up_params = ({}, {"l1_ratio": 1})

    def fit(self, train: TrainingSet, candidates: Sequence[LogisticParams]) -> FittedCandidates:
        from engine.learners.logistic.likelihood import Likelihood
        from engine.learners.logistic.paths import fit_penalties

        if train.transform.sparse_encoders.encoders:
            strengths = np.array([params.penalty[1] for params in candidates])
            return LogisticFit.from_iterative_solver(train, *fit_penalty_strengths(train, strengths))
        class_count = require_classification(train.target).class_count
        observed_classes, y = find_observed_classes(train.y, class_count)
        if len(observed_classes) == 1:
            return LogisticFit(
                np.zeros((len(candidates), 1, 1 + train.x.shape[1])), observed_classes, class_count
            )
        weights = get_weights_or_ones(train.weights, len(y))
        likelihood = Likelihood(train.x, y, weights, len(observed_classes))
        fitted, statuses = fit_penalties(likelihood, np.array([params.penalty for params in candidates]))
        return LogisticFit(fitted, observed_classes, class_count, statuses)

    def restore(self, params: LogisticParams, state: State) -> FittedCandidates:
        return LogisticFit.restore(state)

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        """Return values of `C` from a penalty that dominates the loss to a negligible one."""
        min_exponent = -int(np.ceil(np.log10(max(size.n_rows, 10) * max(size.n_columns / 10, 1))))
        return {
            "C": [float(f"{step}e{power}") for power in range(min_exponent, 2) for step in (1, 3)] + [100.0]
        }

    def estimate_fit(self, candidates: Sequence[LogisticParams], size: ProblemSize) -> FitEstimate:
        if size.n_sparse:
            return estimate_conjugate_gradient_fit(size, len(candidates), DEFAULT_ITERATION_ESTIMATE)
        n_outputs = count_raw_outputs(size.target)
        parameter_count = n_outputs * (1 + size.n_columns)
        pass_seconds = estimate_seconds(
            "logistic",
            passes=1,
            probabilities=size.n_rows * n_outputs,
            products=size.n_rows * parameter_count,
        )
        pass_count = (6 + 3 * len(candidates)) * (
            1 + min(parameter_count, 500) / 60 if parameter_count < size.n_rows else 8
        )
        memory = 8 * (
            4 * min(parameter_count, 4000) ** 2
            + size.n_rows * (2 + 5 * n_outputs)
            + len(candidates) * parameter_count
        )
        return FitEstimate(pass_count * pass_seconds, memory)

    def get_complexity_key(self, params: LogisticParams) -> tuple[float, ...]:
        return (np.inf if params.C is None else params.C, -params.l1_ratio)

    def get_encoding(self, params: LogisticParams) -> Encoding:
        return "contrasts" if params.C is None else "one_hot"

    def get_feature_view(self, params: LogisticParams) -> LearnerView:
        return "linear" if params.C is None or params.l1_ratio else "sparse"

    def get_vc_dimension(self, params: LogisticParams, n_columns: int) -> int:
        return n_columns + 1

    def is_sparse(self, params: LogisticParams) -> bool:
        return params.penalty[0] > 0

    def get_shared_fit_key(self, params: LogisticParams) -> Hashable:
        return params.l1_ratio
