"""Fits one kernel's machines for every C, on a training set and on its calibration folds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from engine.learners.svm.limits import CACHE_BYTES, should_precompute_kernel, should_solve_primal
from engine.learners.svm.machines import KernelMachines, LinearMachines, SvmKernel, list_class_pairs
from engine.runtime.arrays import Bools, Floats, Ints

# The result reports this instead, and `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", message="Solver terminated early", module="sklearn")


class MachineSetting(NamedTuple):
    """The parameters that may differ between machines that share a kernel."""

    epsilon: float
    max_iter: int
    cost: float


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """Distinct rows, with the duplicates of a bootstrap draw merged into the weights."""

    x: Floats
    y: Floats | Ints
    weights: Floats
    n_classes: int
    """Zero for regression. Otherwise at least two, and all occur."""
    kernel_matrix: Floats | None = None
    """The kernel matrix of these rows, if it is precomputed."""

    def with_kernel_matrix(self, kernel: SvmKernel) -> Self:
        if should_solve_primal(kernel.name, *self.x.shape) or not should_precompute_kernel(*self.x.shape):
            return self
        return replace(self, kernel_matrix=kernel.compute_matrix(self.x, self.x))

    def take(self, rows: Ints) -> tuple[DistinctRows, Ints]:
        """Return the `rows` with their classes renumbered, and the classes that occur in them."""
        classes, y = np.unique(self.y[rows], return_inverse=True)
        matrix = None
        if self.kernel_matrix is not None:
            matrix = np.empty((len(rows), len(rows)))
            for start in range(0, len(rows), 32):
                chunk = slice(start, start + 32)
                self.kernel_matrix[rows[chunk]].take(rows, axis=1, out=matrix[chunk], mode="clip")
        return DistinctRows(self.x[rows], y, self.weights[rows], len(classes), matrix), classes


def train_machines(
    sample: DistinctRows, kernel: SvmKernel, settings: Sequence[MachineSetting]
) -> tuple[LinearMachines | KernelMachines, Bools]:
    """Return a machine for each of `settings`, which must be sorted, and whether each converged."""
    if sample.kernel_matrix is None and should_solve_primal(kernel.name, *sample.x.shape):
        return _train_primal(sample, settings)
    machines, converged = _train_dual(sample, kernel, settings)
    if kernel.name == "linear":
        return LinearMachines(
            machines.sum_by_pair(machines.support_vectors.T).swapaxes(1, 2), machines.intercepts
        ), converged
    return machines, converged


def _train_primal(sample: DistinctRows, settings: Sequence[MachineSetting]) -> tuple[LinearMachines, Bools]:
    from engine.learners.svm.primal import PrimalProblem

    first_classes, second_classes = list_class_pairs(sample.n_classes)
    solutions = np.empty((len(settings), len(first_classes), 1 + sample.x.shape[1]))
    converged = np.ones(len(settings), dtype=bool)
    for pair, (first, second) in enumerate(zip(first_classes, second_classes, strict=True)):
        rows = (sample.y == first) | (sample.y == second) if sample.n_classes > 2 else slice(None)
        targets = np.where(sample.y[rows] == second, 1.0, -1.0) if sample.n_classes else sample.y
        for epsilon in {setting.epsilon for setting in settings}:
            setting_indices = [index for index, setting in enumerate(settings) if setting.epsilon == epsilon]
            problem = PrimalProblem(
                sample.x[rows], targets, sample.weights[rows], None if sample.n_classes else epsilon
            )
            for index, (solution, has_converged) in zip(
                setting_indices, problem.solve_path([settings[i].cost for i in setting_indices]), strict=True
            ):
                solutions[index, pair] = solution
                converged[index] &= has_converged
    return LinearMachines(solutions[..., 1:], solutions[..., 0]), converged


def _train_dual(
    sample: DistinctRows, kernel: SvmKernel, settings: Sequence[MachineSetting]
) -> tuple[KernelMachines, Bools]:
    from sklearn import config_context
    from sklearn.svm import SVC, SVR

    n_rows, n_classes = len(sample.y), sample.n_classes
    duals = np.zeros((len(settings), max(n_classes - 1, 1), n_rows))
    intercepts = np.full((len(settings), len(list_class_pairs(n_classes)[0])), np.nan)
    converged = np.ones(len(settings), dtype=bool)
    shared_options = {"kernel": "precomputed", "cache_size": CACHE_BYTES / 2**20}
    if sample.kernel_matrix is None:
        shared_options |= {
            "kernel": kernel.name,
            "gamma": kernel.gamma,
            "degree": kernel.degree,
            "coef0": kernel.coef0,
        }
    # libsvm's tolerance is absolute, so a regression is solved in units of the target's SD.
    target_mean, target_scale = (
        (0.0, 1.0) if n_classes else (float(sample.y.mean()), float(sample.y.std()) or 1.0)
    )
    y = sample.y if n_classes else (sample.y - target_mean) / target_scale
    sign = -1 if n_classes > 2 else 1  # Beyond two classes, scikit-learn's values favour a pair's first.
    for index, setting in enumerate(settings):
        setting_options = {
            "C": setting.cost / target_scale,
            "max_iter": setting.max_iter or max(100 * n_rows, 1_000_000),
        }
        solver = (
            SVC(**shared_options, **setting_options)
            if n_classes
            else SVR(**shared_options, **setting_options, epsilon=setting.epsilon / target_scale)
        )
        try:
            with config_context(assume_finite=True, skip_parameter_validation=True):
                solver.fit(
                    sample.x if sample.kernel_matrix is None else sample.kernel_matrix, y, sample.weights
                )
        except ValueError:  # The kernel overflowed. This machine predicts NaN, and so counts as failed.
            continue
        duals[index][:, solver.support_] = sign * target_scale * solver.dual_coef_
        intercepts[index], converged[index] = (
            target_mean + sign * target_scale * solver.intercept_,
            not solver.fit_status_,
        )
    support = np.flatnonzero(duals.any(axis=(0, 1)))
    starts = np.array([0, len(support)])
    if n_classes:
        support = support[np.argsort(sample.y[support], kind="stable")]
        starts = np.searchsorted(sample.y[support], np.arange(n_classes + 1))
    return KernelMachines(
        kernel, sample.x[support], starts, duals.take(support, axis=2), intercepts
    ), converged
