"""Fits every penalty on one training set, each warm-started from the next stronger one."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtrs

from engine.learners.logistic.likelihood import Likelihood
from engine.learners.logistic.newton import ConvergenceStatus, NewtonSolver
from engine.learners.sparse_linear.penalties import group_into_paths
from engine.runtime.arrays import Floats

_SAMPLE_STRIDE = 16


def fit_penalties(likelihood: Likelihood, penalties: Floats) -> tuple[Floats, list[ConvergenceStatus]]:
    """Return (outputs, 1 + columns) coefficients and a convergence status for each row (l1, l2) of `penalties`."""
    solutions = np.empty((len(penalties), likelihood.size))
    statuses: list[ConvergenceStatus] = ["converged"] * len(penalties)
    for members in group_into_paths(penalties):
        for index, (parameters, status) in zip(
            members, _solve_path(likelihood, penalties[members]), strict=True
        ):
            solutions[index], statuses[index] = parameters, status
    coefficients = likelihood.to_uncentered_coefficients(solutions)
    if likelihood.n_outputs > 1:
        coefficients[..., 0] -= coefficients[..., 0].mean(axis=1, keepdims=True)
    return coefficients, statuses


def _solve_path(likelihood: Likelihood, path: Floats) -> Iterator[tuple[Floats, ConvergenceStatus]]:
    if not path[0, 0] and _should_use_row_space(likelihood, path):
        return _solve_path_in_row_space(likelihood, path[:, 1])
    # With very many rows, a fit to a sample saves the early passes over all rows. The added L2 penalty prevents
    # a sample that happens to be separable from giving a distant starting point.
    sample = _subsample_rows(likelihood)
    start = (
        next(_solve_path(sample, path[:1] + np.array([0, _SAMPLE_STRIDE])))[0]
        if sample
        else likelihood.fit_intercepts()
    )
    if path[0, 0]:
        from engine.learners.logistic import proximal

        return proximal.solve_path(likelihood, path, start)
    newton = NewtonSolver(likelihood, start, sample)
    return (newton.solve(l2) for l2 in path[:, 1].tolist())


def _subsample_rows(likelihood: Likelihood) -> Likelihood | None:
    """Return the likelihood of evenly spaced rows, weighted to represent all, or None if they are too few."""
    rows = slice(None, None, _SAMPLE_STRIDE)
    y = likelihood.y[rows]
    if len(y) < max(10 * likelihood.size, 500) or np.bincount(y, minlength=likelihood.n_classes).min() < 50:
        return None
    weights = likelihood.weights[rows] * _SAMPLE_STRIDE
    return Likelihood(likelihood.x[rows], y.copy(), weights, likelihood.n_classes, likelihood.moments)


def _should_use_row_space(likelihood: Likelihood, path: Floats) -> bool:
    """Return whether the row Gram matrix is worth forming, and preserves the precision of the smallest column."""
    if not 2 * likelihood.n_rows < likelihood.n_columns or likelihood.n_rows > 1000 * len(path):
        return False
    variance = likelihood.variance[likelihood.variance > 0]
    return bool(len(variance) and variance.max() < 1e6 * variance.min() and path[-1, 1])


def _solve_path_in_row_space(
    likelihood: Likelihood, penalties: Floats
) -> Iterator[tuple[Floats, ConvergenceStatus]]:
    """Yield the solution for each L2 penalty. It is in the row space of X, so L with XX' = LL' can replace X."""
    centered = likelihood.x - likelihood.center
    products = centered @ centered.T
    factor, pivots, rank, _ = dpstrf(products.T, lower=True, tol=1e-12 * products.diagonal().max())
    factor, pivots = np.tril(factor[:, :rank]), pivots - 1
    reduced = Likelihood(factor[np.argsort(pivots)], likelihood.y, likelihood.weights, likelihood.n_classes)
    newton = NewtonSolver(reduced, reduced.fit_intercepts())
    triangle = np.asfortranarray(factor[:rank])
    for l2 in penalties.tolist():
        parameters, status = newton.solve(l2)
        coefficients = reduced.to_uncentered_coefficients(parameters)
        dual_coefficients = np.zeros((likelihood.n_rows, len(coefficients)))
        dual_coefficients[pivots[:rank]] = dtrtrs(triangle, coefficients[:, 1:].T, lower=True, trans=1)[0]
        yield np.column_stack([coefficients[:, 0], dual_coefficients.T @ centered]).ravel(), status
