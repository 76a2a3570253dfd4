"""The weights of a blend of forecasts."""

import numpy as np

from engine.runtime.arrays import Floats

_ITERATION_COUNT = 150
_MAX_ROW_COUNT = 30_000


def fit_blend_weights(
    errors: Floats, row_weights: Floats, prior: Floats, is_squared: bool, shrinkage: float
) -> Floats:
    """Return convex weights for the columns of the (rows, forecasters) `errors`, by exponentiated gradient descent.

    They minimize the log of the blend's mean absolute error, or of its root mean squared error if `is_squared`, plus
    `shrinkage` times their Kullback-Leibler divergence from `prior`. Errors of neighboring origins and series move
    together, so unpenalized weights would follow the few periods that a backtest covers.
    """
    stride = len(errors) // _MAX_ROW_COUNT + 1
    errors, row_weights = errors[::stride], row_weights[::stride]
    log_prior = np.log(prior / prior.sum())
    log_ratios, weights = np.zeros(len(prior)), prior / prior.sum()
    for iteration in range(_ITERATION_COUNT):
        blend_errors = errors @ weights
        slopes = row_weights * (blend_errors if is_squared else np.sign(blend_errors))
        if not (loss := slopes @ blend_errors) > 0:
            break
        gradients = slopes @ errors / loss
        # The step is bounded, since one forecaster's errors may be thousands of times the blend's.
        rate = 4 / (1 + iteration / 10)
        log_ratios = (log_ratios - np.clip(rate * (gradients - 1), -1, 1)) / (1 + rate * shrinkage)
        weights = np.exp(log_prior + log_ratios - log_ratios.max())
        weights /= weights.sum()
    return np.asarray(weights)
