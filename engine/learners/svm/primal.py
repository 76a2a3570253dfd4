"""A linear-kernel solver: an augmented Lagrangian method with semismooth Newton steps.

It minimizes w'w/2 + C sum(weight * loss) with an unpenalized intercept, as libsvm does, in time linear in the rows.
Each round smooths the loss's kink over a band around the previous round's dual values. Only rows inside the band
contribute to the Hessian.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import brentq

from engine.runtime.arrays import Floats
from engine.runtime.chunks import split_rows

_TOLERANCE = 1e-5
"""The allowed violation of a row's optimality condition, in margins or in the target's SD."""
_MIN_BAND_WIDTH = 1e-6
_MAX_ROUNDS = 60
_MAX_STEPS = 60
_BACKTRACKING_FACTOR = 1e-6
_SAMPLE_STRIDE = 8


class PrimalProblem:
    """A linear SVM's objective: a regression if `epsilon` is given, and otherwise targets of -1 and 1."""

    def __init__(self, x: Floats, targets: Floats, weights: Floats, epsilon: float | None) -> None:
        self._x, self._targets, self._weights, self._epsilon = x, targets, weights, epsilon
        self._lower_bounds = np.minimum(targets, 0) if epsilon is None else np.full(len(x), -1.0)
        self._upper_bounds = self._lower_bounds + (1 if epsilon is None else 2)
        self._target_scale = 1.0 if epsilon is None else float(targets.std()) or 1.0

    def solve_path(self, costs: Sequence[float]) -> Iterator[tuple[Floats, bool]]:
        """Yield the intercept and coefficients for each C in `costs`, warm-started, and whether they converged."""
        coefficients, band = self._initialize(costs[0])
        duals = np.zeros(len(self._x))  # As fractions of their bounds.
        for cost in costs:
            converged = False
            for _ in range(_MAX_ROUNDS):
                coefficients, new_duals, newton_converged = self._solve_round(
                    coefficients, duals, cost, band * self._target_scale
                )
                converged, duals = (
                    newton_converged and band * np.abs(new_duals - duals).max() <= _TOLERANCE,
                    new_duals,
                )
                if converged:
                    break
                band = max(band / 6, _MIN_BAND_WIDTH) if newton_converged else band
            yield self._center_intercept(coefficients, duals) if converged else coefficients, converged
            band = 0.3

    def _center_intercept(self, coefficients: Floats, duals: Floats) -> Floats:
        """Return `coefficients`, with the middle optimal intercept if no row is on the margin, like libsvm."""
        duals, epsilon = duals.round(6), self._epsilon or 0
        if ((duals > self._lower_bounds) & (duals < self._upper_bounds) & (duals != 0)).any():
            return coefficients
        residuals = self._targets - self._x @ coefficients[1:]
        lower_limits = (residuals - np.where(duals >= 0, epsilon, -epsilon))[duals < self._upper_bounds]
        upper_limits = (residuals - np.where(duals > 0, epsilon, -epsilon))[duals > self._lower_bounds]
        if not len(lower_limits) or not len(upper_limits):
            return coefficients
        return np.concatenate([[(lower_limits.max() + upper_limits.min()) / 2], coefficients[1:]])

    def _initialize(self, cost: float) -> tuple[Floats, float]:
        """Return initial coefficients, fitted to a sample if there are very many rows, and the first band's width."""
        rows = slice(None, None, _SAMPLE_STRIDE)
        if len(self._x[rows]) < 2000 + 50 * self._x.shape[1] or not np.ptp(self._targets[rows]):
            return np.zeros(1 + self._x.shape[1]), 2.0
        subproblem = PrimalProblem(
            self._x[rows].copy(), self._targets[rows], self._weights[rows], self._epsilon
        )
        return next(subproblem.solve_path([cost * _SAMPLE_STRIDE]))[0], 0.05

    def _solve_round(
        self, coefficients: Floats, previous_duals: Floats, cost: float, band: float
    ) -> tuple[Floats, Floats, bool]:
        """Return the coefficients and duals that minimize the smoothed objective, and whether Newton converged."""
        x, bounds, insensitive_width = self._x, cost * self._weights, (self._epsilon or 0) / band
        position = previous_duals + (self._targets - coefficients[0] - x @ coefficients[1:]) / band
        duals = _compute_duals(position, insensitive_width, self._lower_bounds, self._upper_bounds)
        dual_sum, typical_hessian = _sum_weighted_rows(x, bounds * duals), cost / band
        for _ in range(_MAX_STEPS):
            active_rows = (
                (duals > self._lower_bounds)
                & (duals < self._upper_bounds)
                & (np.abs(position) >= insensitive_width)
            ).nonzero()[0]
            negative_gradient = dual_sum - np.concatenate([[0], coefficients[1:]])
            step = self._compute_newton_step(
                active_rows, bounds[active_rows] / band, negative_gradient, typical_hessian
            )
            shift = (step[0] + x @ step[1:]) / band
            if (
                band * np.abs(shift).max() <= 0.1 * _TOLERANCE * self._target_scale
                or negative_gradient @ step <= 0
            ):
                return (
                    coefficients + step,
                    _compute_duals(
                        position - shift, insensitive_width, self._lower_bounds, self._upper_bounds
                    ),
                    True,
                )
            # Rows that stay on one side of the band, as nearly all do, play no part in the line search.
            rows = (
                _compute_duals(position - shift, insensitive_width, self._lower_bounds, self._upper_bounds)
                != duals
            ).nonzero()[0]
            limits = (insensitive_width, self._lower_bounds[rows], self._upper_bounds[rows])
            line_search_arguments = (
                position[rows],
                shift[rows],
                duals[rows],
                band * bounds[rows] * shift[rows],
                limits,
            )
            step_size = _search_step_size(
                float(negative_gradient @ step), float(step[1:] @ step[1:]), *line_search_arguments
            )
            coefficients, position = coefficients + step_size * step, position - step_size * shift
            new_duals = _compute_duals(position[rows], *limits)
            if 4 * len(rows) < len(x):
                dual_sum += _sum_weighted_rows(x[rows], bounds[rows] * (new_duals - duals[rows]))
                duals[rows] = new_duals
            else:
                duals[rows] = new_duals
                dual_sum = _sum_weighted_rows(x, bounds * duals)
        return coefficients, duals, False

    def _compute_newton_step(
        self, active_rows: Floats, row_hessians: Floats, negative_gradient: Floats, typical_hessian: float
    ) -> Floats:
        hessian = np.eye(len(negative_gradient))
        hessian[0, 0] = 0 if len(active_rows) else 1e-3 * typical_hessian
        for chunk in split_rows(len(active_rows), len(negative_gradient), min_row_count=512):
            z = np.empty((len(active_rows[chunk]), len(negative_gradient)))
            z[:, 0], z[:, 1:] = 1, self._x[active_rows[chunk]]
            z *= np.sqrt(row_hessians[chunk])[:, None]
            hessian += z.T @ z
        hessian.flat[:: len(negative_gradient) + 1] *= 1 + 1e-13
        _, step, failed = dposv(hessian, negative_gradient)
        return np.asarray(negative_gradient / hessian.diagonal() if failed else step)


def _compute_duals(
    position: Floats, insensitive_width: float, lower_bounds: Floats, upper_bounds: Floats
) -> Floats:
    excess = (
        position - position.clip(-insensitive_width, insensitive_width) if insensitive_width else position
    )
    return np.asarray(np.minimum(np.maximum(excess, lower_bounds), upper_bounds))


def _sum_weighted_rows(x: Floats, weights: Floats) -> Floats:
    return np.concatenate([[weights.sum()], weights @ x])


def _search_step_size(
    initial_decrease: float,
    curvature: float,
    position: Floats,
    shift: Floats,
    duals: Floats,
    row_weights: Floats,
    limits: tuple[float, Floats, Floats],
) -> float:
    def derivative(step_size: float) -> float:
        return float(
            step_size * curvature
            - initial_decrease
            + row_weights @ (duals - _compute_duals(position - step_size * shift, *limits))
        )

    if derivative(1) <= 1e-6 * initial_decrease:
        return 1.0
    # With no row inside the band, a step can be too long by a factor of C times a column's variance.
    max_step_size = 1.0
    while derivative(_BACKTRACKING_FACTOR * max_step_size) > 0:
        max_step_size *= _BACKTRACKING_FACTOR
    return float(
        brentq(derivative, 0, max_step_size, xtol=1e-18 * max_step_size + 1e-300, rtol=1e-2, disp=False)
    )
