"""Platt scaling: a sigmoid that turns a classifier's scores into probabilities."""

import numpy as np

from engine.runtime.arrays import Bools, Floats

_SLOPE_PENALTY = 1e-3


def compute_platt_targets(is_positive: Bools) -> Floats:
    """Return Platt's targets for `is_positive`: smoothed by one pseudo-row of each class, so none is 0 or 1."""
    n_positive = np.count_nonzero(is_positive)
    return np.where(is_positive, (n_positive + 1) / (n_positive + 2), 1 / (len(is_positive) - n_positive + 2))


def fit_sigmoid(scores: Floats, is_positive: Bools, weights: Floats) -> Floats:
    """Return the intercept and slope that turn `scores` into the log odds of `is_positive`."""
    from engine.learners.logistic.likelihood import Likelihood
    from engine.learners.logistic.newton import NewtonSolver

    if not np.isfinite(scores).all():
        return np.full(2, np.nan)
    targets = compute_platt_targets(is_positive)
    duplicated_weights = np.concatenate([weights * (1 - targets), weights * targets])
    likelihood = Likelihood(
        np.tile(scores, 2)[:, None], np.arange(2).repeat(len(scores)), duplicated_weights, 2
    )
    intercept_only = likelihood.fit_intercepts()
    parameters, _ = NewtonSolver(likelihood, intercept_only).solve(_SLOPE_PENALTY)
    # A negative slope is due to chance, and would reverse the ranking of the scores.
    return np.asarray(
        likelihood.to_uncentered_coefficients(parameters if parameters[1] > 0 else intercept_only)[0]
    )
