"""Cox's calibration line: a logistic regression of the outcome on the predicted log odds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth, get_weights_or_ones
from engine.metrics.base import (
    IntervalRule,
    NonAdditiveMetric,
    average_defined,
    count_classes,
    divide_or_nan,
    get_scored_classes,
    make_single_part,
    sum_by_part,
)
from engine.metrics.losses import get_probabilities
from engine.runtime.arrays import Bools, Floats, Ints

# Trees and neighbors predict exact zeros and ones, whose log odds are infinite.
MIN_PROBABILITY = 1e-6
_MAX_STEPS = 50
_TOLERANCE = 1e-5  # Newton's method squares the error, so the last step leaves about 1e-10.
_MAX_STEP_SIZE = 2.0


def compute_logits(probabilities: Floats) -> Floats:
    clipped = np.minimum(np.maximum(probabilities, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


class CalibrationLine(NamedTuple):
    values: Floats
    """The slope or the intercept of each part, or NaN where it is not finite."""
    influence: Floats


def fit_calibration_line(
    logits: Floats, is_positive: Bools, weights: Floats | None, parts: Ints, n_parts: int, free_slope: bool
) -> CalibrationLine:
    """Return, for each of `parts`, the logistic regression of `is_positive` on `logits`, by Newton's method.

    If `free_slope`, the values are slopes with a free intercept. Otherwise they are intercepts with a slope of 1.
    """
    weights = get_weights_or_ones(weights, len(logits))

    def sum_parts(per_row: Floats) -> Floats:
        return sum_by_part(per_row, parts, n_parts)

    def broadcast_to_rows(per_part: Floats) -> Floats:
        return per_part if n_parts == 1 else per_part[parts]

    positives, negatives = sum_parts(weights * is_positive), sum_parts(weights * ~is_positive)
    is_solvable = (positives > 0) & (negatives > 0)
    if free_slope:
        is_solvable &= _has_class_overlap(logits, is_positive, weights > 0, parts, n_parts)
    if not is_solvable.any():
        return CalibrationLine(np.full(n_parts, np.nan), np.zeros(len(logits)))
    # Start at slope 0, where the Hessian is largest, so that Newton steps do not overshoot.
    intercept = np.log(np.where(is_solvable, divide_or_nan(positives, negatives), 1.0))
    slope = np.full(n_parts, 0.0 if free_slope else 1.0)
    if not free_slope:
        intercept -= sum_parts(weights * logits) / np.where(is_solvable, positives + negatives, 1.0)
    max_step_size = np.full(n_parts, _MAX_STEP_SIZE)
    intercept_step = np.zeros(n_parts)
    for _ in range(_MAX_STEPS):
        probabilities = 0.5 + 0.5 * np.tanh(
            0.5 * (broadcast_to_rows(intercept) + broadcast_to_rows(slope) * logits)
        )
        residuals, hessians = (
            weights * (is_positive - probabilities),
            weights * probabilities * (1 - probabilities),
        )
        intercept_hessian = np.maximum(sum_parts(hessians), 1e-300)
        previous_step, intercept_step = intercept_step, is_solvable * sum_parts(residuals) / intercept_hessian
        if free_slope:
            mean_logit = sum_parts(hessians * logits) / intercept_hessian
            centered = logits - broadcast_to_rows(mean_logit)
            slope_hessian = np.maximum(sum_parts(hessians * centered * centered), 1e-300)
            step = is_solvable * sum_parts(residuals * centered) / slope_hessian
            slope += step
            intercept += intercept_step - step * mean_logit
        else:
            max_step_size = np.where(previous_step * intercept_step < 0, max_step_size / 2, max_step_size)
            step = intercept_step
            intercept += np.minimum(np.maximum(intercept_step, -max_step_size), max_step_size)
        has_converged = np.abs(step) + np.abs(intercept_step) <= _TOLERANCE * (1 + np.abs(slope))
        if has_converged.all():
            break
    influence = (
        residuals * centered / broadcast_to_rows(slope_hessian)
        if free_slope
        else residuals / broadcast_to_rows(intercept_hessian)
    )
    return CalibrationLine(
        np.where(is_solvable & has_converged, slope if free_slope else intercept, np.nan), influence
    )


def _has_class_overlap(
    logits: Floats, is_positive: Bools, has_weight: Bools, parts: Ints, n_parts: int
) -> Bools:
    """Return whether the classes' `logits` overlap in each part. If they separate, the slope is infinite."""
    bin_indices, logits = (2 * parts + is_positive)[has_weight], logits[has_weight]
    minima, maxima = np.full(2 * n_parts, np.inf), np.full(2 * n_parts, -np.inf)
    np.minimum.at(minima, bin_indices, logits)
    np.maximum.at(maxima, bin_indices, logits)
    return np.asarray((maxima[::2] > minima[1::2]) & (maxima[1::2] > minima[::2]))


@dataclass(frozen=True, eq=False)
class CalibrationMetric(NonAdditiveMetric):
    task, prediction_type = "classification", "probabilities"
    interval_rule = IntervalRule("symmetric")

    free_slope: bool

    def _fit_lines(
        self, truth: GroundTruth, probabilities: Floats, parts: Ints, n_parts: int
    ) -> list[CalibrationLine]:
        return [
            fit_calibration_line(
                compute_logits(probabilities[:, label]),
                truth.y == label,
                truth.weights,
                parts,
                n_parts,
                self.free_slope,
            )
            for label in get_scored_classes(truth)
        ]

    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        values = [
            [line.values for line in self._fit_lines(truth, probabilities, parts, n_parts)]
            for probabilities in np.nan_to_num(get_probabilities(predictions)).reshape(
                -1, len(parts), count_classes(truth)
            )
        ]
        return average_defined(np.array(values), axis=1)

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        lines = self._fit_lines(truth, get_probabilities(predictions), make_single_part(len(parts)), 1)
        defined_influences = [line.influence for line in lines if not np.isnan(line.values[0])]
        return np.mean(defined_influences, axis=0) if defined_influences else np.zeros(len(parts))
