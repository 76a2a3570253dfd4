"""Proximal Newton steps along a path of penalties with an L1 part, on a working set of columns."""

import math
from collections.abc import Iterator

import numpy as np

from engine.learners.logistic import newton
from engine.learners.logistic.likelihood import Iterate, Likelihood
from engine.learners.logistic.newton import ConvergenceStatus
from engine.learners.sparse_linear.penalties import densify_path, select_largest
from engine.learners.sparse_linear.quadratic import TOLERANCE, L1QuadraticSolver
from engine.runtime.arrays import Floats, Ints

_MAX_COLUMNS_WITHOUT_WORKING_SET = 100
_MAX_HESSIAN_SIZE = 1500
_MAX_ITERATIONS = 500


def solve_path(
    likelihood: Likelihood, path: Floats, start: Floats
) -> Iterator[tuple[Floats, ConvergenceStatus]]:
    """Yield the parameters and status for each row (l1, l2) of `path`, from the strongest to the weakest."""
    if likelihood.n_columns > _MAX_COLUMNS_WITHOUT_WORKING_SET:
        yield from _solve_path_on_working_sets(likelihood, path, start)
        return
    solver = _ProximalNewton(likelihood, start)
    for l1, l2 in path.tolist():
        yield solver.solve(l1, l2)


def _solve_path_on_working_sets(
    likelihood: Likelihood, path: Floats, start: Floats
) -> Iterator[tuple[Floats, ConvergenceStatus]]:
    parameters = start.reshape(likelihood.n_outputs, -1)
    magnitudes = likelihood.compute_gradient_magnitudes(likelihood.evaluate(parameters.ravel()))
    dense_path, requested_indices = densify_path(path, magnitudes.max(), 0.5)
    previous_parameters, previous_magnitudes, current_l1, stride = (
        parameters,
        magnitudes,
        magnitudes.max(),
        math.inf,
    )
    for path_index, (l1, l2) in enumerate(dense_path.tolist()):
        # The parameters and the excluded columns' gradients are smooth in the log penalty, so extrapolate both.
        previous_stride, stride = stride, math.log(max(current_l1 / l1, 1))
        extrapolation = min(stride / previous_stride, 2) if previous_stride else 0
        warm_start = parameters + extrapolation * (parameters - previous_parameters)
        warm_start[:, 1:] *= warm_start[:, 1:] * parameters[:, 1:] > 0
        predicted_magnitudes = (
            magnitudes * (magnitudes / previous_magnitudes.clip(1e-300)).clip(0.5, 1.5) ** extrapolation
        )
        previous_parameters, previous_magnitudes, current_l1 = parameters, magnitudes, min(l1, current_l1)
        columns = warm_start[:, 1:].any(axis=0).nonzero()[0]
        while True:
            predicted_magnitudes[columns] = 0
            columns = np.concatenate(
                [columns, select_largest(predicted_magnitudes, 0.9 * l1, 50 + len(columns))]
            )
            parameters, magnitudes, status = _solve_on_columns(likelihood, columns, warm_start, l1, l2)
            warm_start, predicted_magnitudes = parameters, magnitudes.copy()
            predicted_magnitudes[columns] = 0
            if predicted_magnitudes.max() <= l1:
                break
        if path_index in requested_indices:
            yield parameters.ravel(), status


def _solve_on_columns(
    likelihood: Likelihood, columns: Ints, start: Floats, l1: float, l2: float
) -> tuple[Floats, Floats, ConvergenceStatus]:
    """Return the best parameters that use only `columns`, every column's gradient magnitude, and the status."""
    indices = np.concatenate([[0], 1 + columns])
    solver = _ProximalNewton(likelihood.select_columns(columns), start[:, indices].ravel())
    solution, status = solver.solve(l1, l2)
    parameters = np.zeros_like(start)
    parameters[:, indices] = solution.reshape(len(parameters), -1)
    return parameters, likelihood.compute_gradient_magnitudes(solver.point), status


class _ProximalNewton:
    """Each step minimizes the penalty plus a quadratic model of the loss, reused while steps shrink quickly."""

    def __init__(self, likelihood: Likelihood, start: Floats) -> None:
        self._likelihood = likelihood
        self.point = likelihood.evaluate(start)
        self._order = np.argsort(likelihood.is_penalized, kind="stable")  # Intercepts first.
        self._model: tuple[Floats, L1QuadraticSolver] | None = None
        self._hessian_age = 0

    def solve(self, l1: float, l2: float) -> tuple[Floats, ConvergenceStatus]:
        likelihood = self._likelihood
        if likelihood.size > _MAX_HESSIAN_SIZE:
            return self._solve_without_hessian(l1, l2)
        hessian_cost = likelihood.hessian_cost / 2
        previous_size, is_slow, stall_detector = math.inf, False, newton.StallDetector(likelihood, l2, l1)
        for _ in range(_MAX_ITERATIONS):
            point = self.point
            step = self._compute_direction(point, l1, l2, is_slow)
            size = likelihood.compute_step_norm(likelihood.center_across_classes(step))
            coefficients, coefficient_step = (
                point.parameters * likelihood.is_penalized,
                step * likelihood.is_penalized,
            )
            gain = (
                l1 * (np.abs(coefficients) - np.abs(coefficients + coefficient_step)).sum()
                - (point.gradient + l2 * coefficients) @ step
            )
            tolerance = newton.get_step_tolerance(size, previous_size, is_exact=not self._hessian_age)
            if size <= tolerance or abs(gain) <= 1e-15 * (2 + point.loss):
                return point.parameters + step, "converged"
            next_point = newton.search_line(likelihood, point, step, max(gain, 0), l2, l1)
            if next_point is None or stall_detector.has_stalled(next_point, size):
                break
            self.point = next_point
            self._hessian_age += 1
            is_slow = (
                hessian_cost < 1 or newton.estimate_remaining_steps(size, previous_size) > 2 + hessian_cost
            )
            previous_size = math.inf if is_slow else size
        return self.point.parameters, "stopped"

    def _compute_direction(self, point: Iterate, l1: float, l2: float, recompute_hessian: bool) -> Floats:
        likelihood, order = self._likelihood, self._order
        parameters = point.parameters[order]
        if recompute_hessian or self._model is None:
            hessian = likelihood.compute_hessian(point)
            if likelihood.n_outputs > 1:
                # Adding a constant to every class changes nothing, so this Hessian is singular up to rounding.
                hessian = hessian[np.ix_(order, order)]
                rounding = 1e-14 * likelihood.n_rows * likelihood.parameter_scales[order] ** 2
                hessian.flat[:: len(order) + 1] += 1e-10 * hessian.diagonal() + rounding
            self._model, self._hessian_age = (
                (hessian, L1QuadraticSolver(hessian, parameters, likelihood.n_outputs)),
                0,
            )
        hessian, quadratic = self._model
        tolerance = TOLERANCE * math.sqrt(point.loss + 1e-6)
        best, _ = quadratic.minimize(
            hessian @ parameters - point.gradient[order], np.array([[l1, l2]]), tolerance
        )
        step = np.empty(len(parameters))
        step[order] = best[0] - parameters
        return step

    def _solve_without_hessian(self, l1: float, l2: float) -> tuple[Floats, ConvergenceStatus]:
        """Return the solution by accelerated proximal gradient with restarts, scaled by the approximate diagonal."""
        likelihood = self._likelihood
        diagonal = likelihood.approximate_hessian_diagonal(self.point)
        diagonal[diagonal <= 0] = 1
        parameters, point, lipschitz_factor, steps_since_restart = self.point.parameters, self.point, 1.0, 0
        for _ in range(40 * _MAX_ITERATIONS):
            metric = lipschitz_factor * diagonal
            unthresholded, limit = metric * point.parameters - point.gradient, l1 * likelihood.is_penalized
            best = (unthresholded - unthresholded.clip(-limit, limit)) / (
                metric + l2 * likelihood.is_penalized
            )
            self.point, step = likelihood.evaluate(best), best - point.parameters
            if step @ (self.point.gradient - point.gradient) > step @ (metric * step):
                lipschitz_factor *= 2
                continue
            if lipschitz_factor * likelihood.compute_step_norm(step) <= newton.TOLERANCE / 30:
                return best, "converged"
            steps_since_restart = 0 if step @ (metric * (best - parameters)) < 0 else steps_since_restart + 1
            point = (
                likelihood.evaluate(
                    best + steps_since_restart / (steps_since_restart + 3) * (best - parameters)
                )
                if steps_since_restart
                else self.point
            )
            parameters, lipschitz_factor = best, 0.9 * lipschitz_factor
        return self.point.parameters, "stopped"
