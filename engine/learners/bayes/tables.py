"""Probability tables from weighted counts."""

import numpy as np

from engine.runtime.arrays import Array, Floats

# The log of an unsmoothed zero count. It exponentiates to exactly zero, but keeps the classes comparable when
# each has a zero count: the posterior is then the limit as alpha tends to zero.
_LOG_ZERO_COUNT = -1e5


def compute_log_probabilities(counts: Floats, totals: Floats, n_levels: Array | int, alpha: float) -> Floats:
    """Return log((`counts` + `alpha`) / (`totals` + `alpha` * `n_levels`)), or a uniform distribution for 0 / 0."""
    smoothed_totals = totals + alpha * n_levels
    log_probabilities = _compute_safe_log(counts + alpha, _LOG_ZERO_COUNT) - _compute_safe_log(
        smoothed_totals, 0.0
    )
    return (
        log_probabilities
        if alpha
        else np.where(smoothed_totals > 0, log_probabilities, -np.log(np.maximum(n_levels, 1)))
    )


def compute_log_priors(class_weights: Floats) -> Floats:
    """Return the log of `class_weights` normalized over the last axis. An absent class has -inf."""
    return _compute_safe_log(class_weights / class_weights.sum(axis=-1, keepdims=True), -np.inf)


def _compute_safe_log(values: Floats, log_zero: float) -> Floats:
    return np.asarray(np.log(values, out=np.full(values.shape, log_zero), where=values > 0))
