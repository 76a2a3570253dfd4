"""Column means and standard deviations, computed so that a large mean causes no loss of precision."""

import numpy as np

from engine.data.task_data import get_weights_or_ones
from engine.runtime.arrays import Bools, Floats
from engine.runtime.chunks import sum_chunks

_ROUNDING_TOLERANCE = 8 * np.finfo(np.float64).eps


def is_constant(sd: Floats, mean: Floats) -> Bools:
    """Return whether each column's `sd` is within the rounding error of its `mean`."""
    return np.asarray(~(sd > _ROUNDING_TOLERANCE * np.abs(mean)))


def compute_column_means(x: Floats, weights: Floats | None) -> Floats:
    return np.asarray(get_weights_or_ones(weights, len(x)) @ x / len(x))


def compute_mean_and_sd(x: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the column means and population SDs of `x`; the SD is 0 if constant. `weights` must have mean 1."""
    approximate_mean = compute_column_means(x, weights)
    weights = get_weights_or_ones(weights, len(x))

    def sum_deviations(rows: slice) -> Floats:
        deviations = x[rows] - approximate_mean
        return np.array([weights[rows] @ deviations, weights[rows] @ np.square(deviations, out=deviations)])

    deviation_sum, squared_deviation_sum = sum_chunks(sum_deviations, *x.shape)
    sd = np.sqrt(np.maximum(squared_deviation_sum / len(x) - (deviation_sum / len(x)) ** 2, 0))
    return approximate_mean + deviation_sum / len(x), np.where(is_constant(sd, approximate_mean), 0, sd)
