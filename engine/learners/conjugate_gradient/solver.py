"""Preconditioned conjugate gradients for many L2 penalties at once.

The penalties share each pass over the rows, and nothing else, so each result equals that of a separate fit. The dense
columns' Gram matrix is an exact preconditioner for squared error, and the sparse columns have a diagonal one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.features.mixed_matrix import MixedMatrix
from engine.learners.conjugate_gradient.objective import Objective
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows

MAX_FACTORED_COLUMNS = 1000
"""With more dense columns than this, the factorization costs more than the iterations that it saves."""
_MAX_ITERATIONS, _MAX_LINE_SEARCH_STEPS = 1000, 30
_MAX_SLOPE_RATIO = 0.2
_MAX_IMPLICIT_MEAN = 10.0
_MIN_ERROR_FRACTION = 1e-4
"""The stopping rule counts a fit's errors as at least this fraction of the constant model's."""


def _compute_dot_products(left: Floats, right: Floats) -> Floats:
    """Return the inner product of `left` and `right` for each penalty, which is their first axis."""
    return np.asarray(np.einsum("pij,pij->p", left, right))


class CenteredColumns:
    """A column of ones followed by a training set's columns, of which the dense ones are centered."""

    def __init__(self, x: MixedMatrix, weights: Floats) -> None:
        self.x, self.weights, self.n_dense = x, weights, 1 + x.dense.shape[1]
        self.shape = len(x), 1 + x.shape[1]
        self._center = self._means = weights @ x.dense / len(x)
        # Small means are subtracted in each product, which avoids a copy. Large ones would cancel digits that way.
        if np.abs(self._center).max() > _MAX_IMPLICIT_MEAN:
            self.x, self._means = MixedMatrix(x.dense - self._center, x.sparse), np.zeros(len(self._center))

    def compute_scores(self, coefficients: Floats) -> Floats:
        """Return the (models, rows) raw predictions of the (models, 1 + columns) `coefficients`."""
        scores = self.x.compute_scores(coefficients[:, 1:])
        scores += (coefficients[:, 0] - coefficients[:, 1 : self.n_dense] @ self._means)[:, None]
        return scores

    def multiply_transposed(self, values: Floats) -> Floats:
        """Return the (models, 1 + columns) inner products of each column with the (models, rows) `values`."""
        sums = np.column_stack([values.sum(axis=1), self.x.multiply_transposed(values)])
        sums[:, 1 : self.n_dense] -= sums[:, :1] * self._means
        return sums

    @cached_property
    def gram(self) -> Floats | None:
        """The weighted cross products of the dense columns, or None if there are too many."""
        if self.n_dense > MAX_FACTORED_COLUMNS:
            return None
        gram = np.zeros((self.n_dense - 1, self.n_dense - 1))
        for chunk in self._iterate_weighted_chunks():
            gram += chunk.T @ chunk
        return gram

    def _iterate_weighted_chunks(self) -> Iterator[Floats]:
        """Yield chunks of rows of the centered dense columns, times the square roots of their weights."""
        is_weighted = (self.weights != 1).any()
        for rows in split_rows(len(self.x), self.n_dense, min_row_count=512):
            centered = self.x.dense[rows] - self._means
            yield centered * np.sqrt(self.weights[rows, None]) if is_weighted else centered

    @cached_property
    def sums_of_squares(self) -> Floats:
        """Each column's weighted sum of squares."""
        if self.gram is None:
            dense = np.sum(
                [np.einsum("ij,ij->j", chunk, chunk) for chunk in self._iterate_weighted_chunks()], axis=0
            )
        else:
            dense = self.gram.diagonal()
        # Rare words have small, nearly collinear columns. Scaling them up would slow convergence.
        sparse = [] if self.x.sparse is None else np.maximum(self.x.sparse.power(2).T @ self.weights, 1)
        return np.concatenate([[len(self.x)], dense, sparse])

    def uncenter_intercepts(self, coefficients: Floats) -> Floats:
        """Return `coefficients`, with the intercepts converted in place to those of the uncentered columns."""
        coefficients[..., 0] -= coefficients[..., 1 : self.n_dense] @ self._center
        return coefficients


def factorize_penalized_gram(gram: Floats, penalties: Floats) -> Floats:
    """Return the lower Cholesky factor of `gram + diag(penalties)`. A small jitter keeps it positive definite."""
    from scipy.linalg import cholesky

    matrix = gram.copy()
    np.fill_diagonal(matrix, gram.diagonal() * (1 + 1e-11) + penalties)
    return np.asarray(cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False))


class _Preconditioner:
    def __init__(self, columns: CenteredColumns, curvature: float, penalties: Floats) -> None:
        self._diagonal, self._curvature = curvature * columns.sums_of_squares + penalties, curvature
        gram = columns.gram
        self._factor = (
            None
            if gram is None
            else factorize_penalized_gram(gram, penalties[1 : columns.n_dense] / curvature)
        )

    def __call__(self, gradient: Floats) -> Floats:
        from scipy.linalg.lapack import dpotrs

        solved: Floats = gradient / self._diagonal
        if self._factor is not None:
            dense = slice(1, 1 + len(self._factor))
            solved[:, dense] = dpotrs(self._factor, gradient[:, dense].T, lower=True)[0].T / self._curvature
        return solved


@dataclass(frozen=True, eq=False)
class PenalizedProblem:
    """Minimize `objective + strength * sum(penalty_factors * coefficients**2) / 2`."""

    columns: CenteredColumns
    objective: Objective
    penalty_factors: Floats
    """(1 + columns,), with zero for the intercept."""
    variance: float
    """An estimate of the residual variance. It affects only the preconditioner."""
    tolerance: float
    """A fit stops when about this fraction of its loss can still be removed."""

    def solve(self, strengths: Floats) -> tuple[Floats, Bools]:
        """Return (strengths, outputs, 1 + columns) coefficients, intercept first, and whether each fit converged."""
        element_count = len(self.objective.targets) * sum(self.columns.shape)
        batches = split_rows(
            len(strengths), element_count, min_row_count=1, element_count=BATCH_ELEMENT_COUNT
        )
        coefficients, converged = zip(
            *(self._solve_batch(strengths[batch]) for batch in batches), strict=True
        )
        return self.columns.uncenter_intercepts(np.concatenate(coefficients)), np.concatenate(converged)

    def _solve_batch(self, strengths: Floats) -> tuple[Floats, Bools]:
        x, objective, n_outputs = self.columns, self.objective, len(self.objective.targets)
        n_rows = x.shape[0]
        penalties, curvature = (
            strengths[:, None, None] * self.penalty_factors,
            objective.estimate_row_hessian(self.variance),
        )
        preconditioners = [
            _Preconditioner(self.columns, curvature, strength_penalties[0])
            for strength_penalties in penalties
        ]
        scaled_tolerance = self.tolerance / objective.estimate_row_hessian(objective.variance)
        min_errors = _MIN_ERROR_FRACTION * n_rows * n_outputs * objective.variance

        solutions: Floats = np.zeros((len(strengths), n_outputs, x.shape[1]))
        active_indices: Ints = np.arange(len(strengths))
        solutions[..., 0] = objective.fit_intercept()
        coefficients, scores = solutions.copy(), solutions[..., :1].repeat(n_rows, axis=2)
        means = objective.compute_means(scores.copy())
        row_gradients = objective.compute_gradients(means)
        direction, previous_gradient, previous_decrement = (
            np.zeros_like(coefficients),
            np.zeros_like(coefficients),
            np.ones(len(coefficients)),
        )
        for _ in range(_MAX_ITERATIONS):
            gradient = (
                x.multiply_transposed(row_gradients.reshape(-1, n_rows)).reshape(coefficients.shape)
                + penalties * coefficients
            )
            preconditioned = np.array(
                [
                    preconditioners[index](strength_gradient)
                    for index, strength_gradient in zip(active_indices, gradient, strict=True)
                ]
            )
            decrement = _compute_dot_products(gradient, preconditioned)
            # The Polak-Ribiere rule, with a restart where the previous direction would spoil descent.
            beta = (
                np.maximum(decrement - _compute_dot_products(previous_gradient, preconditioned), 0)
                / previous_decrement
            )
            beta[beta * _compute_dot_products(gradient, direction) >= decrement / 2] = 0
            direction = beta[:, None, None] * direction - preconditioned
            is_active = (
                decrement
                > scaled_tolerance
                * np.maximum(_compute_dot_products(row_gradients, row_gradients), min_errors)
                / n_outputs
            )
            if not is_active.all():
                active_indices, coefficients, scores, means, penalties, direction, gradient, decrement = (
                    array[is_active]
                    for array in (
                        active_indices,
                        coefficients,
                        scores,
                        means,
                        penalties,
                        direction,
                        gradient,
                        decrement,
                    )
                )
                if not len(active_indices):
                    break
            score_direction = x.compute_scores(direction.reshape(-1, x.shape[1])).reshape(scores.shape)
            penalty_direction = penalties * direction
            length, means, row_gradients = self._search_line(
                scores,
                means,
                score_direction,
                _compute_dot_products(gradient, direction),
                _compute_dot_products(penalty_direction, coefficients),
                _compute_dot_products(penalty_direction, direction),
            )
            coefficients += length * direction
            scores += length * score_direction
            solutions[active_indices], previous_gradient, previous_decrement = (
                coefficients,
                gradient,
                decrement,
            )
        return solutions, ~np.isin(np.arange(len(strengths)), active_indices)

    def _search_line(
        self,
        scores: Floats,
        means: Floats,
        score_direction: Floats,
        initial_slope: Floats,
        penalty_slope: Floats,
        penalty_curvature: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """Return the step length along `score_direction`, and the means and the rows' gradients at that step.

        `initial_slope` is the derivative at zero. The penalty's part is `penalty_slope + penalty_curvature * length`.
        """
        length = -initial_slope / (
            self.objective.compute_curvature(means, score_direction) + penalty_curvature
        )
        low, high = np.zeros(len(length)), np.full(len(length), np.inf)
        for trial in range(_MAX_LINE_SEARCH_STEPS + 1):
            means = self.objective.compute_means(scores + length[:, None, None] * score_direction)
            row_gradients = self.objective.compute_gradients(means)
            derivative = (
                _compute_dot_products(row_gradients, score_direction)
                + penalty_slope
                + penalty_curvature * length
            )
            is_steep = np.abs(derivative) > -_MAX_SLOPE_RATIO * initial_slope
            if trial == _MAX_LINE_SEARCH_STEPS or not is_steep.any():
                break
            low, high = np.where(derivative < 0, length, low), np.where(derivative > 0, length, high)
            newton = length - derivative / (
                self.objective.compute_curvature(means, score_direction) + penalty_curvature
            )
            is_inside = (low < newton) & (newton < high)
            length = np.where(
                is_steep, np.where(is_inside, newton, np.minimum((low + high) / 2, 2 * length)), length
            )
        return length[:, None, None], means, row_gradients
