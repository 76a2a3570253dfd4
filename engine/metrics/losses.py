"""Metrics that are functions of the mean of a per-row loss."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import require_classification, require_regression
from engine.data.task_data import GroundTruth
from engine.metrics.base import (
    HARD_CAP,
    IntervalRule,
    Metric,
    PartAssignment,
    apply_weights,
    count_classes,
    divide_or_nan,
    get_scored_classes,
    mark_failures,
    stack_totals,
    sum_by_part,
    sum_weights_by_part,
)
from engine.runtime.arrays import Array, Bools, Floats, Ints

type Loss = Callable[[GroundTruth, Predictions], Array]
"""Returns a new array shaped (..., rows)."""

MIN_PROBABILITY = float(np.finfo(np.float64).eps)
# A variance below this fraction of the second moment is rounding error.
_RELATIVE_TOLERANCE = 1e-13
_CONFIDENT_ERROR_PROBABILITY = 0.1  # The probability that such a mistake gives to the actual class.
_MIN_VOTE_FRACTION = 1e-4


def compute_errors(truth: GroundTruth, predictions: Predictions) -> Floats:
    return np.asarray(predictions.predicted_values - truth.y)


def compute_squared_errors(truth: GroundTruth, predictions: Predictions) -> Floats:
    errors = compute_errors(truth, predictions)
    return np.asarray(np.square(errors, out=errors))


def compute_absolute_errors(truth: GroundTruth, predictions: Predictions) -> Floats:
    errors = compute_errors(truth, predictions)
    return np.asarray(np.abs(errors, out=errors))


def compute_relative_errors(truth: GroundTruth, predictions: Predictions) -> Floats:
    return divide_or_nan(compute_absolute_errors(truth, predictions), np.abs(truth.y))


def compute_squared_log_errors(truth: GroundTruth, predictions: Predictions) -> Floats:
    """Targets are non-negative, so a negative prediction is clipped to zero."""
    return np.asarray(np.square(np.log1p(np.maximum(predictions.predicted_values, 0.0)) - np.log1p(truth.y)))


def compute_pinball_losses(truth: GroundTruth, predictions: Predictions) -> Floats:
    errors, quantile = compute_errors(truth, predictions), require_regression(truth.target).quantile
    return np.asarray(np.maximum((1 - quantile) * errors, -quantile * errors))


def compute_poisson_deviances(truth: GroundTruth, predictions: Predictions) -> Floats:
    """A prediction <= 0 would have infinite loss, so it is clipped to the floor that log loss uses."""
    from scipy.special import kl_div

    return np.asarray(
        2 * np.maximum(kl_div(truth.y, np.maximum(predictions.predicted_values, MIN_PROBABILITY)), 0)
    )


def compute_tweedie_deviances(truth: GroundTruth, predictions: Predictions) -> Floats:
    """Return the unit deviances at the target's `tweedie_power`. Predictions have the Poisson deviance's floor."""
    power, y = require_regression(truth.target).tweedie_power, truth.y
    if power == 1:
        return compute_poisson_deviances(truth, predictions)
    means = np.maximum(predictions.predicted_values, MIN_PROBABILITY)
    if power == 2:
        halves = np.log(means / y) + y / means - 1
    else:
        halves = y ** (2 - power) / ((1 - power) * (2 - power))
        halves = halves + means ** (1 - power) * (means / (2 - power) - y / (1 - power))
    return np.asarray(2 * np.maximum(halves, 0))


def find_negative_target_error(truth: GroundTruth) -> str | None:
    """Return the validation error of a metric that needs non-negative targets, if `truth` has a negative one."""
    minimum = truth.y.min()
    return f"needs a target of 0 or more, and this one goes down to {minimum:g}." if minimum < 0 else None


def is_predicted_positive(truth: GroundTruth, predictions: Predictions) -> Bools:
    return np.asarray(predictions.labels == get_scored_classes(truth)[0])


def _get_costs(truth: GroundTruth) -> tuple[float, float]:
    costs = require_classification(truth.target).costs
    assert costs is not None
    return costs


def compute_costs(truth: GroundTruth, predictions: Predictions) -> Floats:
    false_positive, false_negative = _get_costs(truth)
    error_costs = np.where(truth.y == get_scored_classes(truth)[0], false_negative, false_positive)
    return np.asarray(is_incorrect(truth, predictions) * error_costs, dtype=np.float64)


def is_correct(truth: GroundTruth, predictions: Predictions) -> Bools:
    return np.asarray(predictions.labels == truth.y)


def is_incorrect(truth: GroundTruth, predictions: Predictions) -> Bools:
    return np.asarray(predictions.labels != truth.y)


def get_probabilities(predictions: Predictions) -> Floats:
    assert predictions.probabilities is not None
    return predictions.probabilities


def _get_true_class_probabilities(truth: GroundTruth, predictions: Predictions) -> Floats:
    probabilities = get_probabilities(predictions)
    *leading, n_rows, n_classes = probabilities.shape
    flat = probabilities.reshape(*leading, n_rows * n_classes)
    return flat.take(np.arange(0, n_rows * n_classes, n_classes) + truth.y, axis=-1)


def compute_log_losses(truth: GroundTruth, predictions: Predictions) -> Floats:
    true_class_probabilities = _get_true_class_probabilities(truth, predictions)
    np.maximum(true_class_probabilities, MIN_PROBABILITY, out=true_class_probabilities)
    return np.asarray(
        np.negative(
            np.log(true_class_probabilities, out=true_class_probabilities), out=true_class_probabilities
        )
    )


def compute_brier_losses(truth: GroundTruth, predictions: Predictions) -> Floats:
    """Return each row's Brier score: of the positive class for two classes, otherwise summed over the classes."""
    probabilities = get_probabilities(predictions)
    if count_classes(truth) == 2:
        errors = probabilities[..., 1] - truth.y
        return np.asarray(np.square(errors, out=errors))
    squares = np.einsum("...k,...k->...", probabilities, probabilities)
    true_class_probabilities = _get_true_class_probabilities(truth, predictions)
    return np.asarray(
        np.maximum(squares - true_class_probabilities * true_class_probabilities, 0.0)
        + np.square(1 - true_class_probabilities)
    )


@dataclass(frozen=True, eq=False)
class MeanLoss(Metric):
    """The totals are the weighted loss and the weight."""

    interval_rule: ClassVar[IntervalRule] = IntervalRule("loss")

    loss: Loss

    @property
    def totals_key(self) -> Hashable:
        return self.loss

    def compute_sums(
        self, truth: GroundTruth, predictions: Predictions, parts: PartAssignment, n_parts: int
    ) -> Floats:
        losses = sum_by_part(apply_weights(self.loss(truth, predictions), truth), parts, n_parts)
        totals = stack_totals(losses, sum_weights_by_part(truth, parts, n_parts))
        return mark_failures(totals, predictions, parts) if self.prediction_type == "labels" else totals

    def compute_from_sums(self, sums: Floats) -> Floats:
        if self.is_total:
            return np.where(sums[..., 1] > 0, sums[..., 0], np.nan)
        mean = divide_or_nan(sums[..., 0], sums[..., 1])
        return mean if self.power is None else np.asarray(mean**self.power)

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        influence = self.loss(truth, predictions).astype(np.float64, copy=False)
        weight = len(influence) if truth.weights is None else float(truth.weights.sum())
        mean = float(apply_weights(influence, truth).sum()) / weight
        influence -= mean
        if not self.is_total and (self.power is None or mean > 0):
            influence *= 1 / weight if self.power is None else self.power * mean ** (self.power - 1) / weight
        return apply_weights(influence, truth)

    def get_denominator_mask(self, truth: GroundTruth, predictions: Predictions) -> Bools:
        return np.ones(len(truth.y), bool)

    def derive_root(self, name: str, description: str) -> Self:
        """Return the metric that is the square root of this one."""
        return replace(self, name=name, description=description, mean_loss=self, power=0.5)

    def derive_total(self, name: str, description: str) -> Self:
        """Return the metric that sums this one's loss over the rows."""
        return replace(self, name=name, description=description, mean_loss=self, power=1.0, is_total=True)


class RegressionLoss(MeanLoss):
    task, prediction_type = "regression", "numbers"
    interval_rule = IntervalRule("loss", HARD_CAP, has_unbounded_loss=True)


class SquaredErrorLoss(RegressionLoss):
    uses_squared_errors = True


class MeanError(RegressionLoss):
    interval_rule = IntervalRule("symmetric", HARD_CAP)


class NonNegativeTargetLoss(RegressionLoss):
    def get_validation_error(self, truth: GroundTruth) -> str | None:
        return find_negative_target_error(truth)


class TweedieDeviance(RegressionLoss):
    def get_validation_error(self, truth: GroundTruth) -> str | None:
        if require_regression(truth.target).tweedie_power == 2 and truth.y.min() == 0:
            return (
                "needs a target above 0 where `tweedie_power` is 2, and this one has zeros. Lower the power."
            )
        return find_negative_target_error(truth)


class Rate(MeanLoss):
    task, prediction_type = "classification", "labels"
    interval_rule = IntervalRule("proportion")


class BinaryRate(Rate):
    def get_validation_error(self, truth: GroundTruth) -> str | None:
        class_count = count_classes(truth)
        return None if class_count == 2 else f"applies to two classes, and the target has {class_count}."


class MeanCost(BinaryRate):
    interval_rule = IntervalRule("loss")

    def get_validation_error(self, truth: GroundTruth) -> str | None:
        missing_costs_error = 'needs the field `costs`, such as {"false_positive": 1, "false_negative": 5}.'
        return super().get_validation_error(truth) or (
            None if require_classification(truth.target).costs else missing_costs_error
        )

    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        """Errors of the costlier type may be too rare to occur in the sample."""
        return [min(value + unobserved_fraction * self.get_upper_bound(truth), self.get_upper_bound(truth))]

    def get_upper_bound(self, truth: GroundTruth) -> float:
        return max(_get_costs(truth))


class ProbabilityLoss(MeanLoss):
    task, prediction_type = "classification", "probabilities"
    interval_rule = IntervalRule("loss", is_flat_without_signal=True)


class Brier(ProbabilityLoss):
    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        return [
            max(
                value,
                unobserved_fraction * self.get_upper_bound(truth) * (1 - _CONFIDENT_ERROR_PROBABILITY) ** 2,
            )
        ]

    def get_upper_bound(self, truth: GroundTruth) -> float:
        return 1.0 if count_classes(truth) == 2 else 2.0


class LogLoss(ProbabilityLoss):
    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        """If the model predicts exact zeros, as vote fractions do, the unobserved rows get probability 0 for the true
        class. One such row outweighs fifty ordinary rows."""
        probabilities = get_probabilities(predictions)
        if probabilities.min() == 0 and np.count_nonzero(probabilities) == np.count_nonzero(
            probabilities > _MIN_VOTE_FRACTION
        ):
            return [value + unobserved_fraction * (self.get_upper_bound(truth) - value)]
        return [max(value, -unobserved_fraction * math.log(_CONFIDENT_ERROR_PROBABILITY))]

    def estimate_drift(self, truth: GroundTruth, tested: Predictions, refitted: Predictions) -> float:
        """`refitted` predicts probability 0 more or less often, and for the true class at the rate of `tested`."""
        tested_zero_count, refitted_zero_count = (
            np.average((get_probabilities(predictions) == 0).sum(axis=-1), weights=truth.weights)
            for predictions in (tested, refitted)
        )
        true_class_zero_rate = np.average(
            _get_true_class_probabilities(truth, tested) == 0, weights=truth.weights
        )
        prior = 1 / (_CONFIDENT_ERROR_PROBABILITY * len(truth.y))
        return float(
            self.get_upper_bound(truth)
            * (refitted_zero_count - tested_zero_count)
            * (true_class_zero_rate + _CONFIDENT_ERROR_PROBABILITY * prior)
            / (tested_zero_count + prior)
        )

    def get_upper_bound(self, truth: GroundTruth) -> float:
        return -math.log(MIN_PROBABILITY)


class RSquared(Metric):
    """The totals are the weighted squared error, the weight, and two moments of the target."""

    task, prediction_type = "regression", "numbers"
    interval_rule = IntervalRule("skill", HARD_CAP, is_ratio=True, has_unbounded_loss=True)
    uses_squared_errors = True

    def score(self, truth: GroundTruth, predictions: Predictions) -> Floats:
        center = float(np.average(truth.y, weights=truth.weights)) if len(truth.y) else 0.0
        return super().score(replace(truth, center=center), predictions)

    def compute_sums(
        self, truth: GroundTruth, predictions: Predictions, parts: PartAssignment, n_parts: int
    ) -> Floats:
        shifted = truth.y - truth.center
        weighted_shifted = apply_weights(shifted, truth)
        return stack_totals(
            sum_by_part(apply_weights(compute_squared_errors(truth, predictions), truth), parts, n_parts),
            sum_weights_by_part(truth, parts, n_parts),
            sum_by_part(weighted_shifted, parts, n_parts),
            sum_by_part(weighted_shifted * shifted, parts, n_parts),
        )

    def compute_from_sums(self, sums: Floats) -> Floats:
        total_sum_of_squares = sums[..., 3] - sums[..., 2] * divide_or_nan(sums[..., 2], sums[..., 1])
        r_squared = 1 - sums[..., 0] / np.where(
            total_sum_of_squares > _RELATIVE_TOLERANCE * sums[..., 3], total_sum_of_squares, np.nan
        )
        # Predicting the mean scores exactly 0, which rounding would turn into about 2e-16.
        return np.where(np.abs(r_squared) < _RELATIVE_TOLERANCE, 0.0, r_squared)

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        errors = apply_weights(compute_squared_errors(truth, predictions), truth)
        influence = truth.y - np.average(truth.y, weights=truth.weights)
        influence = apply_weights(np.square(influence, out=influence), truth)
        inverse_sum_of_squares = float(divide_or_nan(np.ones(()), influence.sum()))
        influence *= errors.sum() * inverse_sum_of_squares
        influence -= errors
        influence *= inverse_sum_of_squares
        return influence
