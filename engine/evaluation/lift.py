"""The points of a lift chart: actual and predicted rates in bins of the predicted rate."""

import numpy as np

from engine.data.task_data import GroundTruth, get_weights_or_ones
from engine.runtime.arrays import Floats
from engine.schema import Response

_BIN_COUNT = 10


class ExposureLift(Response):
    """Up to ten bins of about equal exposure, in ascending order of predicted rate. Tied rows share a bin."""

    exposure_fractions: list[float]
    predicted_rates: list[float]
    actual_rates: list[float]


def compute_lift(truth: GroundTruth, predicted_rates: Floats) -> ExposureLift | None:
    """Return the weighted means of `truth` and `predicted_rates` by bin, or None if a prediction is not finite."""
    if not np.isfinite(predicted_rates).all():
        return None
    weights = get_weights_or_ones(truth.weights, len(truth.y))
    levels = np.arange(1, _BIN_COUNT) / _BIN_COUNT
    cuts = np.quantile(predicted_rates, levels, weights=weights, method="inverted_cdf")
    bin_indices = np.unique(cuts.searchsorted(predicted_rates), return_inverse=True)[1]
    totals = np.bincount(bin_indices, weights)
    return ExposureLift(
        exposure_fractions=(totals / totals.sum()).tolist(),
        predicted_rates=(np.bincount(bin_indices, weights * predicted_rates) / totals).tolist(),
        actual_rates=(np.bincount(bin_indices, weights * truth.y) / totals).tolist(),
    )
