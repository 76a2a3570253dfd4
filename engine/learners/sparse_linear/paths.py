"""Least squares along paths of L1 and L2 penalties, from normal equations or from wide rows."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq

from engine.features.moments import compute_column_means, is_constant
from engine.learners.linear.equations import NormalEquations
from engine.learners.sparse_linear.penalties import densify_path, group_into_paths, select_largest
from engine.learners.sparse_linear.quadratic import TOLERANCE, L1QuadraticSolver
from engine.runtime.arrays import Bools, Floats, Ints

_MIN_L1_RATIO = 0.6
"""The minimum ratio of L1 penalties between two checks of all the columns."""


def solve_equations(equations: NormalEquations, penalties: Floats) -> Floats:
    """Return (batch, penalties, columns) coefficients, with NaN where unconverged. `penalties` are per data row."""
    gram, moment, total, n_rows = (
        equations.gram,
        equations.moment,
        equations.total_sum_of_squares,
        equations.n_rows,
    )
    coefficients = np.empty((len(gram), len(penalties), moment.shape[1]))
    for members in group_into_paths(penalties):
        path = penalties[members]
        for index in range(len(gram)):
            quadratic = L1QuadraticSolver(np.array(gram[index], order="C"))
            tolerance = TOLERANCE * math.sqrt(max(total[index], 0))
            solutions, converged = quadratic.minimize(moment[index].copy(), path * n_rows[index], tolerance)
            solutions[~converged] = np.nan
            coefficients[index, members] = solutions
    return coefficients


def fit_rows(x: Floats, y: Floats, weights: Floats | None, penalties: Floats) -> tuple[Floats, Floats, Bools]:
    """Return each fit's value at the center followed by its coefficients, that center, and whether each converged."""
    center, y_mean = compute_column_means(x, weights), compute_column_means(y, weights)
    centered, target = x - center, y - y_mean
    if weights is not None:
        centered *= np.sqrt(weights)[:, None]
        target *= np.sqrt(weights)
    centered[:, is_constant(np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(x)), center)] = 0
    coefficients, converged = _solve_rows(centered, target, penalties)
    return np.insert(coefficients, 0, y_mean, axis=1), center, converged


def _solve_rows(x: Floats, y: Floats, penalties: Floats) -> tuple[Floats, Bools]:
    """Return coefficients for centered `x`, and whether each converged. Only a working set is in the Gram matrix."""
    coefficients, converged = np.zeros((len(penalties), x.shape[1])), np.ones(len(penalties), dtype=bool)
    moment = y @ x
    for members in group_into_paths(penalties):
        dense_path, requested_indices = densify_path(
            penalties[members] * len(x), np.abs(moment).max(), _MIN_L1_RATIO
        )
        penalty_indices: dict[int, int] = dict(zip(requested_indices, members, strict=True))
        for path_index, (columns, values, has_converged) in enumerate(_solve_path(x, y, moment, dense_path)):
            if path_index in penalty_indices:
                coefficients[penalty_indices[path_index], columns], converged[penalty_indices[path_index]] = (
                    values,
                    has_converged,
                )
    return coefficients, converged


def _solve_path(x: Floats, y: Floats, moment: Floats, path: Floats) -> Iterator[tuple[Ints, Floats, bool]]:
    n_rows = len(x)
    quadratic, tolerance = L1QuadraticSolver(np.empty((0, 0))), TOLERANCE * math.sqrt(y @ y)
    columns, working_set = np.empty(0, dtype=np.intp), np.empty((0, n_rows))
    # A column's correlation, its product with the residuals, is nearly linear in l1, which predicts its entry.
    correlations, trend, previous_l1 = moment, np.zeros(len(moment)), np.abs(moment).max()
    residuals, is_violating, solved_count = y, np.zeros(len(moment), dtype=bool), 0
    while solved_count < len(path):
        active_count = int(np.count_nonzero(quadratic.solution))
        if path[solved_count, 1] and active_count >= 1.5 * n_rows:
            yield from _solve_dual_path(x, y, residuals, path[solved_count:])
            return
        block = path[solved_count:][path[solved_count:, 0] >= _MIN_L1_RATIO * path[solved_count, 0]]
        predicted_correlations = np.abs(correlations + trend * (block[-1, 0] - previous_l1))
        predicted_correlations[is_violating] += 2 * block[0, 0]
        predicted_correlations[columns] = 0
        entering = select_largest(predicted_correlations, 0.85 * block[-1, 0], 100 + active_count)
        columns, added = np.concatenate([columns, entering]), x.take(entering, axis=1).T
        working_set = np.concatenate([working_set, added])
        quadratic.extend_gram(added @ working_set.T)
        solutions, converged = quadratic.minimize(moment[columns], block, tolerance)
        all_residuals = y - solutions @ working_set
        block_correlations = all_residuals @ x
        block_correlations[:, columns] = 0
        violations = np.abs(block_correlations) > block[:, :1]
        has_violation, is_violating = violations.any(axis=1), violations.any(axis=0)
        valid_count = int(has_violation.argmax()) if has_violation.any() else len(block)
        for index in range(valid_count):
            yield columns, solutions[index], converged[index]
        solved_count, residuals = solved_count + valid_count, all_residuals[-1]
        if block[-1, 0] < previous_l1:
            trend = (block_correlations[-1] - correlations) / (block[-1, 0] - previous_l1)
        correlations, previous_l1 = block_correlations[-1], block[-1, 0]


def _solve_dual_path(
    x: Floats, y: Floats, residuals: Floats, path: Floats
) -> Iterator[tuple[Ints, Floats, bool]]:
    """Yield solutions by Newton steps on the residuals, which cost less once more columns than rows are active.

    They minimize r'r/2 - r'y + |shrink(X'r, l1)|^2 / (2 l2), and the coefficients are shrink(X'r, l1) / l2.
    """
    correlations = residuals @ x
    is_active, products = np.zeros(x.shape[1], dtype=bool), np.zeros((len(x), len(x)))
    for l1, l2 in path:
        for _ in range(200):
            shrunk = correlations - correlations.clip(-l1, l1)
            is_now_active = shrunk != 0
            added_columns, removed_columns = (
                x[:, is_now_active & ~is_active],
                x[:, is_active & ~is_now_active],
            )
            products += added_columns @ added_columns.T - removed_columns @ removed_columns.T
            is_active = is_now_active
            gradient = residuals - y + x @ shrunk / l2
            converged = gradient @ gradient <= 1e-18 * (y @ y)
            if converged:
                break
            system = products / l2
            system.flat[:: len(x) + 1] = system.diagonal() * (1 + 1e-12) + 1
            step = -cho_solve(cho_factor(system.T, overwrite_a=True, check_finite=False), gradient)
            change = step @ x
            length = _find_step_length(
                correlations, change, l1, l2 * (step @ (residuals - y)), l2 * (step @ step)
            )
            residuals, correlations = residuals + length * step, correlations + length * change
        yield is_active.nonzero()[0], (correlations - correlations.clip(-l1, l1))[is_active] / l2, converged


def _find_step_length(
    correlations: Floats, change: Floats, l1: float, slope: float, curvature: float
) -> float:
    """Return the step length, at most one, at which the dual's increasing, piecewise linear derivative is zero."""

    def compute_derivative(length: float) -> float:
        new_correlations = correlations + length * change
        return float(
            slope + length * curvature + change @ (new_correlations - new_correlations.clip(-l1, l1))
        )

    return (
        1.0
        if compute_derivative(0) >= 0 or compute_derivative(1) <= 0
        else float(brentq(compute_derivative, 0, 1, rtol=1e-4))
    )
