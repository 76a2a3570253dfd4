"""Newton's method along a path of L2 penalties.

A Hessian is reused across steps and penalties, with L-BFGS corrections. It is recomputed when that costs less than
the steps that it would save.
"""

import math
from functools import partial
from typing import Literal

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from engine.learners.logistic.lbfgs import LbfgsHistory
from engine.learners.logistic.likelihood import Iterate, Likelihood
from engine.runtime.arrays import Floats

ConvergenceStatus = Literal["converged", "separated", "stopped"]

TOLERANCE = 1e-6
"""The maximum remaining error in the log odds."""
_DAMPING = 1e-12
_MAX_ITERATIONS = 2000
_STALL_WINDOW = 25
_MAX_HESSIAN_SIZE = 4000


def compute_objective(likelihood: Likelihood, point: Iterate, l2: float, l1: float = 0.0) -> float:
    coefficients = point.parameters * likelihood.is_penalized
    return (
        point.loss
        + 0.5 * l2 * float(coefficients.dot(coefficients))
        + (l1 and l1 * float(np.abs(coefficients).sum()))
    )


class StallDetector:
    """Detects that rounding errors dominate: over many steps, neither the step size nor the objective decreases."""

    def __init__(self, likelihood: Likelihood, l2: float, l1: float = 0.0) -> None:
        self._objective = partial(compute_objective, likelihood, l2=l2, l1=l1)
        self._sizes: list[float] = []
        self._previous_window = math.inf, math.inf

    def has_stalled(self, point: Iterate, step_size: float) -> bool:
        self._sizes.append(step_size)
        if len(self._sizes) < _STALL_WINDOW:
            return False
        (old_value, old_size), value, size = self._previous_window, self._objective(point), min(self._sizes)
        self._previous_window, self._sizes = (value, size), []
        return not (value < old_value - 1e-7 * value or size < 0.9 * old_size)


def search_line(
    likelihood: Likelihood, start: Iterate, step: Floats, gain: float, l2: float, l1: float = 0.0
) -> Iterate | None:
    """Return the first backtracked point along `step` that meets the Armijo condition for `gain`, or None."""
    initial_objective = compute_objective(likelihood, start, l2, l1)
    rounding = 1e-13 * (initial_objective + likelihood.n_rows)
    # Where every row is far from the boundary there is no curvature, and a step can be of any size.
    length, step_norm = 1.0, likelihood.compute_step_norm(step)
    if step_norm > 30:
        length = min(1.0, (30 + 10 * likelihood.compute_step_norm(start.parameters)) / step_norm)
    for _ in range(30):
        point = likelihood.evaluate(start.parameters + length * step)
        excess = compute_objective(likelihood, point, l2, l1) - initial_objective
        if excess <= rounding - 1e-4 * length * gain:
            return point
        length *= min(0.5, max(0.1, 0.5 * length * gain / (excess + length * gain)))
    return None


def get_step_tolerance(size: float, previous_size: float, is_exact: bool) -> float:
    """Return the maximum size of a final step. That step is still taken, so the error is about the next one's size."""
    if is_exact:
        return 1e-4  # A true Newton step leaves an error of about its square.
    return TOLERANCE / min(max(size / previous_size, 0.1), 1) if previous_size < math.inf else TOLERANCE


def estimate_remaining_steps(size: float, previous_size: float) -> float:
    """Return the steps needed to reach `TOLERANCE` if sizes keep shrinking by `size / previous_size`."""
    return math.log(size / TOLERANCE) / math.log(previous_size / size) if size < previous_size else math.inf


class NewtonSolver:
    def __init__(self, likelihood: Likelihood, start: Floats, sample: Likelihood | None = None) -> None:
        """The first Hessian is taken from `sample`, a subset of the rows, if it is given."""
        self._likelihood = likelihood
        self._point = likelihood.evaluate(start)
        self._hessian_cost = likelihood.hessian_cost if likelihood.size <= _MAX_HESSIAN_SIZE else math.inf
        self._is_intercept_only = not (start * likelihood.is_penalized).any()
        self._hessian: Floats | None = None
        self._factor: Floats | None = None
        self._hessian_age = 0
        """Steps since the Hessian was formed."""
        if sample and self._hessian_cost < math.inf:
            self._hessian, self._hessian_age = sample.compute_hessian(sample.evaluate(start)), 1
        self._history = LbfgsHistory(likelihood.size)

    def solve(self, l2: float) -> tuple[Floats, ConvergenceStatus]:
        """Return the minimizer of `loss + l2 * |coefficients|**2 / 2` and its status, from the last iterate."""
        likelihood = self._likelihood
        ridge = l2 * likelihood.is_penalized
        self._factor = None
        previous_size, is_slow = math.inf, self._hessian is None and self._hessian_cost < 4
        stall_detector = StallDetector(likelihood, l2)
        for _ in range(_MAX_ITERATIONS):
            point = self._point
            if is_slow or (self._hessian_cost < 1 and self._hessian_age and previous_size > 3e-3):
                self._hessian, self._factor, self._hessian_age = likelihood.compute_hessian(point), None, 0
                self._history.clear()
            gradient = point.gradient + ridge * point.parameters
            step = likelihood.center_across_classes(self._compute_direction(gradient, ridge))
            gain = -float(gradient.dot(step))
            size = likelihood.compute_step_norm(step)
            if size <= self._get_tolerance(size, previous_size) or gain <= 1e-19 * likelihood.n_rows:
                return point.parameters + step, "converged"
            if not l2 and gain <= 1e-9 * likelihood.n_rows and self._is_diverging(step):
                return point.parameters, "separated"
            if self._is_intercept_only and self._hessian is not None:
                # From zero coefficients, a Newton step is least squares. Dividing by 1 - R² makes it linear
                # discriminant analysis, which is much closer to the optimum.
                step_factor = 1 / max(1 - gain / (likelihood.n_rows * (likelihood.n_classes - 1)), 0.25)
                step, gain = step_factor * step, step_factor * gain
            next_point, self._is_intercept_only = search_line(likelihood, point, step, gain, l2), False
            if next_point is None or (
                self._hessian is not None and stall_detector.has_stalled(next_point, size)
            ):
                break
            if self._hessian_cost >= 1:
                self._history.add_pair(
                    next_point.parameters - point.parameters, next_point.gradient - point.gradient
                )
            self._point = next_point
            self._hessian_age += 1
            is_slow = (
                self._hessian_age > max(1, self._hessian_cost / 3)
                and estimate_remaining_steps(size, previous_size) > 2 + self._hessian_cost
            )
            previous_size = size
        return self._point.parameters, "stopped"

    def _get_tolerance(self, size: float, previous_size: float) -> float:
        if self._hessian is None:
            return TOLERANCE / 30  # Without a Hessian, a step can be far shorter than the remaining distance.
        return get_step_tolerance(size, previous_size, is_exact=not self._hessian_age)

    def _is_diverging(self, step: Floats) -> bool:
        """Return whether the classes are separated: `step` reduces no loss, yet changes some rows' log odds."""
        scores, score_changes = (
            self._likelihood.compute_scores(self._point.parameters),
            self._likelihood.compute_scores(step),
        )
        return bool((np.abs(score_changes) > 5e-3 * (1 + np.abs(scores))).any())

    def _compute_direction(self, gradient: Floats, ridge: Floats) -> Floats:
        """Return the step for `gradient` by the L-BFGS two-loop recursion, with the cached Hessian as the base."""
        step = -gradient
        self._history.apply_first_loop(step, ridge)
        if self._hessian is None:
            diagonal = self._likelihood.approximate_hessian_diagonal(self._point) + ridge
            diagonal[diagonal <= 0] = 1
            step *= self._history.compute_initial_scale(diagonal, ridge) / diagonal
        else:
            if self._factor is None:
                self._factor = _factorize_damped(self._hessian, ridge)
            step = dpotrs(self._factor, step, lower=True)[0]
        self._history.apply_second_loop(step, ridge)
        return step


def _factorize_damped(hessian: Floats, ridge: Floats) -> Floats:
    """Return the Cholesky factor of `hessian + diag(ridge)`, damped until it is positive definite.

    Damping shortens steps along collinear columns, and does not move the optimum.
    """
    diagonal = hessian.diagonal() + ridge
    diagonal += diagonal == 0
    for damping in (_DAMPING, 1e-9, 1e-6, 1.0):
        damped = hessian.copy()
        damped.reshape(-1)[:: len(damped) + 1] = diagonal * (1 + damping)
        factor, failed = dpotrf(damped.T, lower=1, overwrite_a=1, clean=0)
        if not failed:
            break
    return np.asarray(factor)
