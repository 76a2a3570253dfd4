"""The center and the weighted targets of a set of training rows."""

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import get_weights_or_ones
from engine.runtime.arrays import Array, Floats


def compute_robust_center(x: Floats) -> Floats:
    """Return each column's median in a sample of the rows of `x`. Unlike the mean, it is robust to outliers."""
    sample = np.sort(x[:: 1 + len(x) // 63], axis=0)
    return np.asarray(sample[len(sample) // 2])


def build_row_targets(y: Array, weights: Floats | None, target: Target) -> Floats:
    """Return (rows, outputs + 2): the weighted target or class indicators, the weight, and a count of 1."""
    row_targets = np.zeros((len(y), target.output_count + 2))
    row_targets[:, -2], row_targets[:, -1] = get_weights_or_ones(weights, len(y)), 1
    match target:
        case RegressionTarget():
            row_targets[:, 0] = y * row_targets[:, -2]
        case ClassificationTarget():
            row_targets[np.arange(len(y)), y] = row_targets[:, -2]
    return row_targets
