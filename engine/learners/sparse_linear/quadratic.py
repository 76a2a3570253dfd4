"""Minimizes b'Gb/2 - m'b + l1 |b| + l2 b'b/2, where the first `n_free` entries of b are unpenalized.

Coordinate descent runs while it is expected to cost less than a Cholesky factor of the nonzero columns. An
active-set method then finishes exactly, however correlated they are, and keeps its factor for the next call.
"""

import math
from typing import NamedTuple

import numpy as np

from engine.learners.sparse_linear.cholesky import append_column, remove_column, solve_backward, solve_forward
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.compiled import reordering_kernel

TOLERANCE = 1e-11
"""On the optimality conditions, relative to the norms of each column and of the target."""


class _Objective(NamedTuple):
    gram: Floats
    moment: Floats
    n_free: int
    tolerance: float


class _ActiveSet(NamedTuple):
    """The Cholesky factor of the first `size` columns that `order` lists."""

    factor: Floats
    order: Ints
    size: int


class L1QuadraticSolver:
    """The matrix G, which may grow, with the latest solution and its factor."""

    def __init__(self, gram: Floats, solution: Floats | None = None, n_free: int = 0) -> None:
        self._gram, self._n_free = gram, n_free
        self.solution = np.zeros(len(gram)) if solution is None else solution.copy()
        # Rows a power of two apart would thrash the cache.
        self._factor = np.empty((len(gram), len(gram) | 8))
        self._order = np.zeros(len(gram), dtype=np.int64)
        self._n_factored, self._l2 = 0, 0.0

    def extend_gram(self, rows: Floats) -> None:
        """Add rows to the bottom of G, and their transpose to its right."""
        old_size, new_size = len(self.solution), rows.shape[1]
        if new_size > len(self._gram):
            capacity, factored_count = (3 * new_size // 2) | 8, self._n_factored
            gram, factor = np.empty((capacity, capacity)), np.empty((capacity, capacity))
            gram[:old_size, :old_size], factor[:factored_count, :factored_count] = (
                self._gram[:old_size, :old_size],
                self._factor[:factored_count, :factored_count],
            )
            self._gram, self._factor, self._order = (
                gram,
                factor,
                np.pad(self._order[:factored_count], (0, capacity - factored_count)),
            )
        self._gram[old_size:new_size, :new_size], self._gram[:old_size, old_size:new_size] = (
            rows,
            rows[:, :old_size].T,
        )
        self.solution = np.concatenate([self.solution, np.zeros(new_size - old_size)])

    def minimize(self, moment: Floats, penalties: Floats, tolerance: float) -> tuple[Floats, Bools]:
        """Return a solution for each row (l1, l2) of `penalties` in order, and whether each converged."""
        solutions, converged = np.empty((len(penalties), len(moment))), np.empty(len(penalties), dtype=bool)
        objective = _Objective(self._gram, moment, self._n_free, tolerance)
        active = _ActiveSet(self._factor, self._order, self._n_factored if penalties[0, 1] == self._l2 else 0)
        scratch = np.empty((6, len(moment)))
        self._n_factored = _solve_path(
            objective, penalties, self.solution, active, scratch, solutions, converged
        )
        self._l2 = penalties[-1, 1]
        return solutions, converged


@reordering_kernel
def _solve_path(
    objective: _Objective,
    penalties: Floats,
    b: Floats,
    active: _ActiveSet,
    scratch: Floats,
    solutions: Floats,
    converged: Bools,
) -> int:
    """Move `b` through the solution for each penalty, and return the size of the factor at the last."""
    gram, moment, n_free, n_factored = objective.gram, objective.moment, objective.n_free, active.size
    size = len(b)
    correlations, violations, norms = scratch[0], scratch[1], scratch[2]
    for j in range(size):
        norms[j] = math.sqrt(gram[j, j])
    _compute_correlations(gram, moment, b, correlations)
    for index in range(len(penalties)):
        l1, l2 = penalties[index, 0], penalties[index, 1]
        if index and l2 != penalties[index - 1, 1]:
            n_factored = 0
        uses_coordinate_descent, previous, max_violation = True, math.inf, math.inf
        for iteration in range(300 + 10 * size):
            max_violation, nonzero_count = _compute_violations(
                objective, correlations, b, norms, l1, l2, violations
            )
            if max_violation <= 1:
                break
            remaining_sweeps = 4.0
            if iteration >= 3:
                remaining_sweeps = (
                    math.log(max_violation) / math.log(previous / max_violation)
                    if max_violation < previous
                    else math.inf
                )
            factorization_cost = (float(nonzero_count) ** 3 - float(n_factored) ** 3) / (
                6 * nonzero_count * size
            )
            uses_coordinate_descent, previous = (
                uses_coordinate_descent
                and iteration + remaining_sweeps < factorization_cost
                and iteration < 200,
                max_violation,
            )
            if uses_coordinate_descent:
                _sweep_coordinates(gram, correlations, b, l1, l2, n_free)
            else:
                active = _ActiveSet(active.factor, active.order, n_factored)
                n_factored = _solve_active_set(objective, b, l1, l2, active, scratch)
                _compute_correlations(gram, moment, b, correlations)
        converged[index] = max_violation <= 1
        for j in range(size):
            solutions[index, j] = b[j]
    return n_factored


@reordering_kernel
def _compute_correlations(gram: Floats, moment: Floats, b: Floats, correlations: Floats) -> None:
    for j in range(len(b)):
        correlations[j] = moment[j]
    for i in range(len(b)):
        value = b[i]
        if value:
            for j in range(len(b)):
                correlations[j] -= value * gram[i, j]


@reordering_kernel
def _compute_violations(
    objective: _Objective, correlations: Floats, b: Floats, norms: Floats, l1: float, l2: float, out: Floats
) -> tuple[float, int]:
    """Write the optimality violations to `out`, in tolerances. Return the maximum, and the expected nonzero count."""
    n_free, tolerance = objective.n_free, objective.tolerance
    for j in range(len(b)):
        tolerance += 2e-15 * norms[j] * abs(b[j])  # The rounding error of the correlations.
    max_violation, nonzero_count = 0.0, 0
    for j in range(len(b)):
        if j < n_free:
            violation = abs(correlations[j])
        elif b[j]:
            violation = abs(correlations[j] - l2 * b[j] - math.copysign(l1, b[j]))
        else:
            violation = abs(correlations[j]) - l1
        out[j] = violation / (tolerance * norms[j] + 1e-15 * l1) if norms[j] and violation else 0.0
        max_violation = out[j] if out[j] > max_violation else max_violation
        nonzero_count += b[j] != 0 or out[j] > 1
    return max_violation, nonzero_count


@reordering_kernel
def _sweep_coordinates(
    gram: Floats, correlations: Floats, b: Floats, l1: float, l2: float, n_free: int
) -> None:
    for i in range(len(b)):
        if not gram[i, i]:
            continue
        partial_correlation = correlations[i] + gram[i, i] * b[i]
        if i < n_free:
            best = partial_correlation / gram[i, i]
        else:
            best = (
                math.copysign(abs(partial_correlation) - l1, partial_correlation) / (gram[i, i] + l2)
                if abs(partial_correlation) > l1
                else 0.0
            )
        change, b[i] = best - b[i], best
        if change:
            for j in range(len(b)):
                correlations[j] -= change * gram[i, j]


@reordering_kernel
def _solve_active_set(
    objective: _Objective, b: Floats, l1: float, l2: float, active: _ActiveSet, scratch: Floats
) -> int:
    """Add the largest violators, minimize with fixed signs, and drop entries that reach zero. Return the new size."""
    gram, n_free, (factor, order, size) = objective.gram, objective.n_free, active
    correlations, violations, signs, solved, step = scratch[0], scratch[1], scratch[3], scratch[4], scratch[5]
    max_violation = 0.0
    for j in range(len(b)):
        max_violation = violations[j] if not b[j] and violations[j] > max_violation else max_violation
    for j in range(len(b)):
        enters = violations[j] > 1 and violations[j] > 0.1 * max_violation
        signs[j] = math.copysign(1.0, b[j] if b[j] else correlations[j]) if b[j] or enters else 0.0
    for index in range(size - 1, -1, -1):
        j = order[index]
        violations[j] = math.inf  # Marks the columns that are already in the factor.
        if not signs[j]:
            size = _drop_column(factor, order, size, index, solved)
    for j in range(len(b)):
        if signs[j] and violations[j] < math.inf and gram[j, j]:
            for index in range(size):
                step[index] = gram[j, order[index]]
            append_column(factor, size, step, gram[j, j] + (l2 if j >= n_free else 0.0))
            order[size] = j
            size += 1
    for index in range(size):
        j = order[index]
        solved[index] = correlations[j] - (l2 * b[j] + l1 * signs[j] if j >= n_free else 0.0)
    solve_forward(factor, size, solved)
    while True:
        solve_backward(factor, size, solved, step)
        length, blocking_index = 1.0, -1
        for index in range(size if l1 else 0):
            j = order[index]
            if j >= n_free and step[index] * signs[j] < 0 and -b[j] / step[index] <= length:
                length, blocking_index = -b[j] / step[index], index
        for index in range(size):
            b[order[index]] += length * step[index]
            solved[index] *= 1 - length
        if blocking_index < 0:
            return size
        b[order[blocking_index]] = 0.0
        size = _drop_column(factor, order, size, blocking_index, solved)


@reordering_kernel
def _drop_column(factor: Floats, order: Ints, size: int, index: int, solved: Floats) -> int:
    remove_column(factor, size, index, solved)
    for k in range(index, size - 1):
        order[k] = order[k + 1]
    return size - 1
