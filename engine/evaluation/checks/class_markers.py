"""Columns in which a missing value, or one particular value, marks a class."""

import numpy as np

from engine.runtime.arrays import Array, Bools, Floats, Ints

_MIN_ROW_COUNT = 15
_MIN_COVERAGE, _MAX_EXCEPTION_RATE = 0.88, 0.005
_MIN_EXPLAINED = 0.8


def is_class_marker(indicators: Bools, y: Ints) -> Bools:
    """Return, for each column of `indicators` (columns, rows), whether it separates one class of `y` from the rest.

    One value of the indicator must hold for nearly all rows on one side, and practically never on the other.
    """
    is_in_class = y[:, None] == np.unique(y)
    class_counts = is_in_class.sum(axis=0)
    other_counts = len(y) - class_counts
    true_counts = indicators.astype(np.float32) @ is_in_class.astype(np.float32)
    rates = (
        true_counts / class_counts,
        (true_counts.sum(axis=1, keepdims=True) - true_counts) / np.maximum(other_counts, 1),
    )
    low, high = np.minimum(*rates), np.maximum(*rates)
    is_marker = (high - low >= _MIN_COVERAGE) & (np.minimum(low, 1 - high) <= _MAX_EXCEPTION_RATE)
    return np.asarray((is_marker & (np.minimum(class_counts, other_counts) >= _MIN_ROW_COUNT)).any(axis=1))


def has_marker_value(values: Array, y: Ints, weights: Floats) -> bool:
    """Return whether the most frequent of `values` in one of the two classes of `y` marks that class.

    Unlike a missing value, it must also explain most of the class indicator's variance under `weights`: a sound
    screening test is positive for every row of a rare class too.
    """
    for label in np.unique(y):
        distinct, counts = np.unique(values[y == label], return_counts=True)
        indicator = values == distinct[counts.argmax()]
        if is_class_marker(indicator[None], y)[0]:
            covariance = np.cov(indicator, y, aweights=weights)
            if covariance[0, 1] ** 2 >= _MIN_EXPLAINED * covariance[0, 0] * covariance[1, 1]:
                return True
    return False
