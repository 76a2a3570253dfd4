"""Supervised ranking of columns on the training rows, for feature selection."""

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import get_weights_or_ones
from engine.features.moments import compute_column_means, compute_mean_and_sd
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows

_COLLINEARITY_TOLERANCE = 1e-10


def _standardize_targets(y: Array, target: Target, weights: Floats) -> Floats:
    """Return columns whose squared covariances with a feature sum to the variance that `y` explains."""
    columns = target.to_output_matrix(y)
    means = compute_column_means(columns, weights)
    match target:
        case RegressionTarget():
            return np.asarray(columns - means)
        case ClassificationTarget():
            return np.asarray((columns - means) / np.sqrt(np.where(means > 0, means, 1)))


def _compute_cross_products(x: Floats, mean: Floats, others: Floats) -> Floats:
    products = np.zeros((x.shape[1], others.shape[1]))
    for rows in split_rows(*x.shape):
        products += (x[rows] - mean).T @ others[rows]
    return products


def _argsort_descending(scores: Floats) -> Ints:
    # Rounding first makes a tie go to the earlier column, regardless of summation order.
    return np.argsort(-np.round(scores / (scores.max() or 1), 11), kind="stable")


def rank_by_f_score(x: Floats, y: Array, target: Target, weights: Floats | None) -> Ints:
    """Return the column indices of `x` by descending F score, which rises with the explained variance fraction."""
    weights = get_weights_or_ones(weights, len(x))
    mean, sd = compute_mean_and_sd(x, weights)
    explained = np.square(
        _compute_cross_products(x, mean, _standardize_targets(y, target, weights) * weights[:, None])
    ).sum(axis=1)
    return _argsort_descending(np.where(sd > 0, explained / sd**2, 0))


def rank_by_forward_selection(
    x: Floats, y: Array, target: Target, weights: Floats | None, count: int
) -> Ints:
    """Return the first `count` columns that forward selection adds. Classes are fitted as indicators."""
    weights = get_weights_or_ones(weights, len(x))
    mean, sd = compute_mean_and_sd(x, weights)
    targets = target.to_output_matrix(y)
    covariances = _compute_cross_products(
        x, mean, (targets - compute_column_means(targets, weights)) * weights[:, None]
    )
    variances = sd**2 * len(x)
    residual_variances = variances.copy()
    selected: list[int] = []
    factor = np.zeros((min(count, x.shape[1]), x.shape[1]))  # A Cholesky factor, one row per step.
    for step in range(len(factor)):
        is_independent = residual_variances > _COLLINEARITY_TOLERANCE * variances
        gains = np.where(is_independent, np.square(covariances).sum(axis=1) / residual_variances, 0)
        order = _argsort_descending(gains)
        best = int(order[~np.isin(order, selected)][0])
        selected.append(best)
        if is_independent[best]:
            products = _compute_cross_products(x, mean, ((x[:, best] - mean[best]) * weights)[:, None])[:, 0]
            factor[step] = (products - factor[:step, best] @ factor[:step]) / np.sqrt(
                residual_variances[best]
            )
            covariances -= np.outer(factor[step], covariances[best] / np.sqrt(residual_variances[best]))
            residual_variances -= factor[step] ** 2
    return np.array(selected)
