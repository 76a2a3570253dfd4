"""Fits penalized linear coefficients to a training set, and estimates the time and memory for that."""

from collections.abc import Callable

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import get_weights_or_ones
from engine.features.mixed_matrix import MixedMatrix
from engine.learners.base import FitEstimate, ProblemSize, TrainingSet
from engine.learners.classes import count_raw_outputs, find_observed_classes
from engine.learners.conjugate_gradient.objective import Objective
from engine.learners.conjugate_gradient.solver import MAX_FACTORED_COLUMNS, CenteredColumns, PenalizedProblem
from engine.learners.losses import HalfSquaredError, encode_classes, get_log_loss
from engine.runtime.arrays import Bools, Floats
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.runtime.timing import estimate_seconds

_DEFAULT_TOLERANCE = 1e-15
DEFAULT_ITERATION_ESTIMATE = 60
"""The approximate iteration count at the default tolerance."""


def _build_uniform_penalties(columns: CenteredColumns, objective: Objective) -> tuple[Floats, float]:
    return np.append(0.0, np.ones(columns.x.shape[1])), objective.variance


def _fit_constant(intercept: float, strength_count: int, column_count: int) -> tuple[Floats, Bools]:
    coefficients = np.zeros((strength_count, 1, 1 + column_count))
    coefficients[..., 0] = intercept
    return coefficients, np.ones(strength_count, dtype=bool)


def fit_penalty_strengths(
    train: TrainingSet,
    strengths: Floats,
    penalties: Callable[[CenteredColumns, Objective], tuple[Floats, float]] = _build_uniform_penalties,
    tolerance: float = _DEFAULT_TOLERANCE,
) -> tuple[Floats, Bools]:
    """Return (strengths, outputs, 1 + columns) coefficients for the observed classes, and whether each fit converged.

    `penalties` returns the `penalty_factors` and the `variance` of a `PenalizedProblem`.
    """
    x, weights = MixedMatrix.from_matrix(train.x), get_weights_or_ones(train.weights, len(train.y))
    is_constant = (train.y == train.y[0]).all()
    match train.target:
        case ClassificationTarget(class_count=class_count):
            if is_constant:
                return _fit_constant(0.0, len(strengths), x.shape[1])
            observed_classes, y = find_observed_classes(train.y, class_count)
            objective = Objective(
                get_log_loss(len(observed_classes)), encode_classes(y, len(observed_classes)), weights
            )
        case RegressionTarget():
            if is_constant:
                return _fit_constant(train.y[0], len(strengths), x.shape[1])
            objective = Objective(HalfSquaredError(), train.y[None], weights)
    columns = CenteredColumns(x, weights)
    return PenalizedProblem(columns, objective, *penalties(columns, objective), tolerance).solve(strengths)


def estimate_conjugate_gradient_fit(
    size: ProblemSize, n_strengths: int, n_steps: float, is_quadratic: bool = True
) -> FitEstimate:
    """Return the estimate for `n_strengths` fits of `n_steps` iterations, or fewer if the preconditioner is exact.

    `is_quadratic` says whether a regression has the squared error loss.
    """
    n_rows, column_count = size.n_rows, size.n_columns
    n_outputs = count_raw_outputs(size.target)
    factored_count = column_count if column_count < MAX_FACTORED_COLUMNS else 0
    if is_quadratic and factored_count and isinstance(size.target, RegressionTarget) and not size.n_sparse:
        n_steps = 1.5
    element_count = n_outputs * (n_rows + column_count + size.n_sparse)
    n_vectors = n_strengths * n_outputs
    iteration_seconds = estimate_seconds(
        "conjugate_gradient",
        iterations=1,
        matrix_reads=n_rows * (column_count + size.sparse_values_per_row),
        vector_elements=n_strengths * element_count,
        dense_products=n_vectors * n_rows * column_count,
        sparse_products=n_vectors * n_rows * size.sparse_values_per_row,
        preconditioner_solves=n_vectors * factored_count**2,
    )
    setup_seconds = estimate_seconds(
        "conjugate_gradient",
        setup_elements=n_rows * column_count,
        factorization=factored_count**2 * (n_rows + n_strengths * factored_count),
    )
    batch_element_count = min(n_strengths * element_count, max(element_count, BATCH_ELEMENT_COUNT))
    memory = 8 * (
        n_rows * 4 * size.sparse_values_per_row
        + (2 + n_strengths) * factored_count**2
        + 9 * batch_element_count
    )
    return FitEstimate(
        setup_seconds + n_steps * iteration_seconds,
        memory + 16 * n_strengths * n_outputs * (column_count + size.n_sparse),
    )
