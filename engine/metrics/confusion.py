"""Metrics that are functions of the confusion matrix."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, NamedTuple, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth
from engine.metrics.base import (
    IntervalRule,
    Metric,
    PartAssignment,
    apply_weights,
    average_defined,
    count_classes,
    divide_or_nan,
    get_scored_classes,
    make_single_part,
    mark_failures,
    stack_totals,
    sum_by_part,
    sum_weights_by_part,
)
from engine.runtime.arrays import Bools, Floats, Ints

# The relative rounding error of weighted totals that should cancel.
_RELATIVE_TOLERANCE = 1e-12
# A few rows change a macro average most through a rare class, so only this many of the rarest are perturbed.
_MAX_RARE_CLASS_COUNT = 32


class ConfusionCounts(NamedTuple):
    """Weighted counts shaped (..., classes). With two classes, the positive class is first."""

    true_positives: Floats
    predicted: Floats
    actual: Floats

    @classmethod
    def from_sums(cls, sums: Floats) -> Self:
        n_classes = sums.shape[-1] // 3
        return cls(sums[..., :n_classes], sums[..., n_classes:-n_classes], sums[..., -n_classes:])

    @property
    def total(self) -> Floats:
        return np.asarray(self.actual.sum(axis=-1, keepdims=True))

    @property
    def one_vs_rest_counts(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each class's true positives, false positives, false negatives and true negatives."""
        if self.true_positives.shape[-1] == 2:  # Each class's negatives are the other's positives.
            false_negatives = _subtract_counts(self.actual, self.true_positives)
            return (
                self.true_positives,
                false_negatives[..., ::-1],
                false_negatives,
                self.true_positives[..., ::-1],
            )
        false_positives = _subtract_counts(self.predicted, self.true_positives)
        return (
            self.true_positives,
            false_positives,
            _subtract_counts(self.actual, self.true_positives),
            _subtract_counts(self.total - self.actual, false_positives),
        )


def _subtract_counts(total: Floats, subtrahend: Floats) -> Floats:
    """Return `total - subtrahend`, or exactly 0 where the difference is only rounding error."""
    difference = total - subtrahend
    return np.where(difference < _RELATIVE_TOLERANCE * total, 0.0, difference)


class CountRatio(NamedTuple):
    """A ratio of two linear combinations of a class's (TP, FP, FN, TN). The fields are the coefficients."""

    numerator: tuple[float, float, float, float]
    denominator: tuple[float, float, float, float]

    def compute_terms(self, counts: ConfusionCounts) -> list[Floats]:
        """Return the numerator and the denominator for each class of `counts`."""
        one_vs_rest_counts = counts.one_vs_rest_counts
        return [
            reduce(
                np.add,
                [
                    count if coefficient == 1 else coefficient * count
                    for coefficient, count in zip(coefficients, one_vs_rest_counts, strict=True)
                    if coefficient
                ],
            )
            for coefficients in self
        ]

    def __call__(self, counts: ConfusionCounts) -> Floats:
        return divide_or_nan(*self.compute_terms(counts))


precision = CountRatio((1, 0, 0, 0), (1, 1, 0, 0))
recall = CountRatio((1, 0, 0, 0), (1, 0, 1, 0))
specificity = CountRatio((0, 0, 0, 1), (0, 1, 0, 1))
negative_predictive_value = CountRatio((0, 0, 0, 1), (0, 0, 1, 1))
jaccard = CountRatio((1, 0, 0, 0), (1, 1, 1, 0))
f_score = CountRatio((2, 0, 0, 0), (2, 1, 1, 0))
f2_score = CountRatio((5, 0, 0, 0), (5, 1, 4, 0))


def compute_confusion_sums(truth: GroundTruth, labels: Ints, parts: PartAssignment, n_parts: int) -> Floats:
    """Return (..., parts, 3 x classes): the totals of predicted `labels` that `ConfusionCounts.from_sums` reads."""
    n_classes = count_classes(truth)
    if n_classes == 2:
        [positive] = get_scored_classes(truth)
        is_positive, is_predicted_positive = truth.y == positive, labels == positive
        true_positives = sum_by_part(
            apply_weights(is_predicted_positive & is_positive, truth), parts, n_parts
        )
        predicted = sum_by_part(apply_weights(is_predicted_positive, truth), parts, n_parts)
        actual = sum_by_part(apply_weights(is_positive, truth), parts, n_parts)
        total = sum_weights_by_part(truth, parts, n_parts)
        negatives = _subtract_counts(total, actual)
        true_negatives = _subtract_counts(negatives, predicted - true_positives)
        return stack_totals(
            true_positives, true_negatives, predicted, _subtract_counts(total, predicted), actual, negatives
        )
    if parts.ndim > 1:
        single_part, totals = make_single_part(len(truth.y)), np.empty((*parts.shape[:-1], 3 * n_classes))
        for index in np.ndindex(parts.shape[:-1]):
            reweighted_truth = replace(truth, weights=apply_weights(parts[index], truth))
            totals[index] = compute_confusion_sums(reweighted_truth, labels[index[:-1]], single_part, 1)[0]
        return totals
    totals = np.empty((*labels.shape[:-1], n_parts, 3, n_classes))
    part_offsets, size = parts.astype(np.intp) * n_classes, n_parts * n_classes
    totals[..., 2, :] = np.bincount(part_offsets + truth.y, truth.weights, size).reshape(n_parts, n_classes)
    for index in np.ndindex(labels.shape[:-1]):
        bin_indices = 2 * (part_offsets + labels[index]) + (labels[index] == truth.y)
        counts_by_correctness = np.bincount(bin_indices, truth.weights, 2 * size).reshape(
            n_parts, n_classes, 2
        )
        totals[index][:, 0], totals[index][:, 1] = (
            counts_by_correctness[..., 1],
            counts_by_correctness[..., 0] + counts_by_correctness[..., 1],
        )
    return totals.reshape(*totals.shape[:-2], 3 * n_classes)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfusionMetric(Metric):
    task, prediction_type = "classification", "labels"
    interval_rule = IntervalRule("proportion")

    higher_is_better: bool = True

    @abstractmethod
    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        """Return the metric of `counts`, or NaN where undefined."""

    @abstractmethod
    def compute_gradients(self, counts: ConfusionCounts) -> ConfusionCounts:
        """Return the partial derivatives with respect to the `counts` of one matrix, with the total held fixed."""

    @property
    def totals_key(self) -> Hashable:
        return ConfusionCounts

    def compute_sums(
        self, truth: GroundTruth, predictions: Predictions, parts: PartAssignment, n_parts: int
    ) -> Floats:
        return mark_failures(
            compute_confusion_sums(truth, predictions.labels, parts, n_parts), predictions, parts
        )

    def compute_from_sums(self, sums: Floats) -> Floats:
        return self.compute_from_counts(ConfusionCounts.from_sums(sums))

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        labels = predictions.labels
        counts = ConfusionCounts.from_sums(
            compute_confusion_sums(truth, labels, make_single_part(len(labels)), 1)[0]
        )
        gradients = np.array(self.compute_gradients(counts))
        gradients[np.isnan(gradients)] = 0
        # The metric is invariant to scaling all weights, which gives the derivative with respect to the total.
        gradients[2] -= np.vdot(gradients, counts) / counts.total[0]
        true_positive_gradients, predicted_gradients, actual_gradients = (
            gradients[:, ::-1] if get_scored_classes(truth) == [1] else gradients
        )
        if count_classes(truth) == 2:  # One lookup in the four cells is faster than three lookups.
            cell_gradients = (
                np.diag(true_positive_gradients) + predicted_gradients + actual_gradients[:, None]
            )
            return apply_weights(cell_gradients.take(2 * truth.y + labels), truth)
        return apply_weights(
            true_positive_gradients[truth.y] * (labels == truth.y)
            + predicted_gradients[labels]
            + actual_gradients[truth.y],
            truth,
        )

    def estimate_drift(self, truth: GroundTruth, tested: Predictions, refitted: Predictions) -> float:
        """`refitted` predicts a class more or less often. Those rows are borderline, so half count as correct."""
        single_part = make_single_part(len(truth.y))
        tested_counts, refitted_counts = (
            ConfusionCounts.from_sums(compute_confusion_sums(truth, predictions.labels, single_part, 1)[0])
            for predictions in (tested, refitted)
        )
        true_positives = (
            tested_counts.true_positives + (refitted_counts.predicted - tested_counts.predicted) / 2
        ).clip(0, np.minimum(refitted_counts.predicted, tested_counts.actual))
        before, after = self.compute_from_sums(
            np.array(
                [
                    tested_counts,
                    ConfusionCounts(true_positives, refitted_counts.predicted, tested_counts.actual),
                ]
            ).reshape(2, -1)
        )
        return float(after - before)

    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        """A rare class with a recall of exactly 0 or 1 adds nothing to the variance of a macro average."""
        sums = compute_confusion_sums(truth, predictions.labels, make_single_part(len(truth.y)), 1)[0]
        counts = ConfusionCounts.from_sums(sums)
        rarest = np.argsort(np.where(counts.actual > 0, counts.actual, np.inf), kind="stable")[
            :_MAX_RARE_CLASS_COUNT
        ]
        indicators = 1.0 * (rarest[:, None] == np.arange(count_classes(truth)))
        unobserved_weight = unobserved_fraction * float(counts.total[0])
        gained, lost = np.minimum(
            unobserved_weight,
            [(counts.actual - counts.true_positives)[rarest], counts.true_positives[rarest]],
        )
        # Gained true positives leave the classes that have false positives. Lost ones go to the frequent classes.
        sources, sinks = (
            np.nan_to_num(
                divide_or_nan(
                    class_weights * (1 - indicators), (class_weights.sum() - class_weights)[rarest, None]
                )
            )
            for class_weights in (counts.predicted - counts.true_positives, counts.actual)
        )
        perturbations = np.vstack(
            [
                gained[:, None] * np.hstack([indicators, indicators - sources]),
                lost[:, None] * np.hstack([-indicators, sinks - indicators]),
            ]
        )
        perturbed_sums = np.maximum(
            sums + np.hstack([perturbations, np.zeros((len(perturbations), count_classes(truth)))]), 0.0
        )
        values = self.compute_from_sums(perturbed_sums)
        values = value + values[~np.isnan(values)] - self.compute_from_sums(sums)
        return [float(bound) for bound in values.clip(*self.limits) if not np.isnan(bound)]


@dataclass(frozen=True, eq=False)
class ClassRatio(ConfusionMetric):
    """The positive class's ratio, or the macro average over observed classes with undefined ratios as zero."""

    formula: CountRatio
    denominator_rows: Literal["positive", "negative", "predicted_positive", "predicted_negative"]
    """The rows in the denominator, for two classes."""

    def _get_averaged_mask(self, counts: ConfusionCounts) -> Bools:
        """Return the mask of the classes to average over."""
        return (
            np.array([True, False])
            if counts.true_positives.shape[-1] == 2
            else counts.actual + counts.predicted > 0
        )

    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        values, is_averaged = self.formula(counts), self._get_averaged_mask(counts)
        if values.shape[-1] == 2:
            return values[..., 0]
        return divide_or_nan(
            np.where(is_averaged & ~np.isnan(values), values, 0.0).sum(axis=-1), is_averaged.sum(axis=-1)
        )

    def compute_gradients(self, counts: ConfusionCounts) -> ConfusionCounts:
        (numerator, denominator), is_averaged = (
            self.formula.compute_terms(counts),
            self._get_averaged_mask(counts),
        )
        numerator_coefficients, denominator_coefficients = np.array(self.formula)[..., None]
        tp, fp, fn, tn = divide_or_nan(
            numerator_coefficients - denominator_coefficients * divide_or_nan(numerator, denominator),
            denominator * is_averaged * is_averaged.sum(),
        )
        return ConfusionCounts(tp - fp - fn + tn, fp - tn, fn - tn)

    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        return (
            []
            if count_classes(truth) == 2
            else super().compute_unobserved_bounds(truth, predictions, value, unobserved_fraction)
        )

    def get_denominator_mask(self, truth: GroundTruth, predictions: Predictions) -> Bools:
        if count_classes(truth) > 2:
            return super().get_denominator_mask(truth, predictions)
        labels = truth.y if self.denominator_rows in ("positive", "negative") else predictions.labels
        return np.asarray(
            (labels == get_scored_classes(truth)[0])
            == (self.denominator_rows in ("positive", "predicted_positive"))
        )


class BalancedAccuracy(ConfusionMetric):
    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        recalls = divide_or_nan(counts.true_positives, counts.actual)
        return np.where((counts.actual > 0).sum(axis=-1) > 1, average_defined(recalls, axis=-1), np.nan)

    def compute_gradients(self, counts: ConfusionCounts) -> ConfusionCounts:
        true_positive_gradients = divide_or_nan(np.ones(1), counts.actual * np.count_nonzero(counts.actual))
        return ConfusionCounts(
            true_positive_gradients,
            0 * true_positive_gradients,
            -true_positive_gradients * divide_or_nan(counts.true_positives, counts.actual),
        )


def _compute_excess_agreement(counts: ConfusionCounts) -> Floats:
    """Return the observed minus the chance agreement of `counts`, times the squared total."""
    return np.asarray((counts.true_positives * counts.total - counts.predicted * counts.actual).sum(axis=-1))


def _compute_chance_disagreement(counts: ConfusionCounts, a: Floats, b: Floats) -> Floats:
    """Return the probability that independent labels with class counts `a` and `b` differ, times the total squared."""
    return _subtract_counts(counts.total[..., 0] ** 2, (a * b).sum(axis=-1))


class MatthewsCorrelation(ConfusionMetric):
    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        predicted_variance, actual_variance = (
            _compute_chance_disagreement(counts, marginals, marginals) for marginals in counts[1:]
        )
        # A constant prediction has zero correlation with the target, provided that the target varies.
        is_constant_prediction = (predicted_variance == 0) & (actual_variance > 0)
        return np.where(
            is_constant_prediction,
            0.0,
            divide_or_nan(_compute_excess_agreement(counts), np.sqrt(predicted_variance * actual_variance)),
        )

    def compute_gradients(self, counts: ConfusionCounts) -> ConfusionCounts:
        inverse_predicted_variance, inverse_actual_variance = (
            divide_or_nan(np.ones(1), _compute_chance_disagreement(counts, marginals, marginals))
            for marginals in counts[1:]
        )
        scale = np.sqrt(inverse_predicted_variance * inverse_actual_variance)
        value = _compute_excess_agreement(counts) * scale
        return ConfusionCounts(
            np.broadcast_to(counts.total * scale, counts.true_positives.shape),
            value * inverse_predicted_variance * counts.predicted - scale * counts.actual,
            value * inverse_actual_variance * counts.actual - scale * counts.predicted,
        )


class CohenKappa(ConfusionMetric):
    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        return divide_or_nan(
            _compute_excess_agreement(counts),
            _compute_chance_disagreement(counts, counts.predicted, counts.actual),
        )

    def compute_gradients(self, counts: ConfusionCounts) -> ConfusionCounts:
        scale = divide_or_nan(
            np.ones(counts.true_positives.shape),
            _compute_chance_disagreement(counts, counts.predicted, counts.actual),
        )
        chance_gradient = (self.compute_from_counts(counts) - 1) * scale
        return ConfusionCounts(
            counts.total * scale, chance_gradient * counts.actual, chance_gradient * counts.predicted
        )
