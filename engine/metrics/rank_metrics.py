"""Metrics of how well the scores rank one class above the others."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth
from engine.metrics.base import (
    IntervalRule,
    NonAdditiveMetric,
    apply_weights,
    average_defined,
    count_classes,
    divide_or_nan,
    get_scored_classes,
)
from engine.metrics.ranking import Ranking, ScoreOrder
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import MAX_RETAINED_ELEMENT_COUNT, split_rows
from engine.runtime.memo import Memo

_MIN_DENOMINATOR = 1e-300
# Every rank metric reads the same predictions several times, and sorting them is most of the work.
_ORDER_CACHE: WeakKeyDictionary[Predictions, Memo] = WeakKeyDictionary()


def _iterate_score_orders(truth: GroundTruth, predictions: Predictions) -> Iterator[tuple[ScoreOrder, Array]]:
    """Yield chunks of sorted score vectors with their positive masks, by candidate and then by scored class."""
    values = predictions.values.reshape(-1, *predictions.values.shape[-2:])
    classes = np.array(get_scored_classes(truth))
    candidates, labels = np.arange(len(values)).repeat(len(classes)), np.tile(classes, len(values))
    is_cached = predictions.values.ndim == 2 and len(labels) * len(truth.y) <= MAX_RETAINED_ELEMENT_COUNT

    def sort_scores(chunk: slice) -> ScoreOrder:
        return ScoreOrder.from_scores(values[candidates[chunk], :, labels[chunk]])

    for chunk in split_rows(len(labels), len(truth.y), min_row_count=1):
        memo = _ORDER_CACHE.setdefault(predictions, Memo()) if is_cached else Memo()
        yield memo.get(labels[chunk.start], partial(sort_scores, chunk)), truth.y == labels[chunk, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class RankMetric(NonAdditiveMetric):
    """With more than two classes, the one-vs-rest macro average over the classes for which it is defined."""

    task, prediction_type = "classification", "ranks"
    interval_rule = IntervalRule("proportion", is_ratio=True)

    higher_is_better: bool = True

    @abstractmethod
    def score_ranking(self, ranking: Ranking) -> Floats:
        """Return the metric of each segment of `ranking`."""

    @abstractmethod
    def compute_gradients(self, ranking: Ranking, values: Floats) -> tuple[Floats, Floats]:
        """Return, for each run, the derivatives of its segment's metric by a positive and by a negative row's weight.

        `values` is the metric, shaped (vectors, parts).
        """

    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        rankings = (
            Ranking.from_order(*order_and_mask, truth.weights, parts, n_parts)
            for order_and_mask in _iterate_score_orders(truth, predictions)
        )
        values = np.concatenate([self.score_ranking(ranking) for ranking in rankings])
        return average_defined(values.reshape(-1, len(get_scored_classes(truth)), n_parts), axis=1)

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        n_parts = n_parts if self.pooling == "per_split" else 1
        influence, n_defined = np.zeros(len(truth.y)), np.zeros(n_parts)
        for order, is_positive in _iterate_score_orders(truth, predictions):
            ranking = Ranking.from_order(order, is_positive, truth.weights, parts, n_parts)
            values = self.score_ranking(ranking).reshape(-1, n_parts)
            influence += ranking.to_rows(*self.compute_gradients(ranking, values)).sum(axis=0)
            n_defined += (~np.isnan(values)).sum(axis=0)
        scale = 1 / np.maximum(n_defined * np.count_nonzero(n_defined), 1)
        return apply_weights(influence * (scale if n_parts == 1 else scale[parts]), truth)

    def score_draws(self, truth: GroundTruth, predictions: Predictions, counts: Array) -> Floats:
        class_orders = [
            class_entry
            for order, is_positive in _iterate_score_orders(truth, predictions)
            for class_entry in zip(*order, is_positive, strict=True)
        ]
        values = np.empty((len(class_orders), len(counts)))
        for draws in split_rows(len(counts), len(truth.y), min_row_count=1):
            weights = apply_weights(counts[draws].astype(np.float64), truth)
            for class_entry, (rows, is_new, is_positive) in zip(values, class_orders, strict=True):
                positive_masks = np.tile(is_positive, (len(weights), 1))
                class_entry[draws] = self.score_ranking(
                    Ranking.from_order(ScoreOrder(rows[None], is_new[None]), positive_masks, weights)
                )
        return average_defined(values)


class RocAuc(RankMetric):
    pooling = "per_split"
    interval_rule = IntervalRule("proportion")

    def score_ranking(self, ranking: Ranking) -> Floats:
        return np.asarray(ranking.compute_areas()[0])

    def compute_gradients(self, ranking: Ranking, values: Floats) -> tuple[Floats, Floats]:
        """Return DeLong's placement values minus their mean.

        A split's only positive row equals that mean, and would show no variance. So each split's deviation from the
        mean over splits is distributed among its rows, mostly to those of the minority class.
        """
        positives, negatives = ranking.total_positives, ranking.total_negatives
        deviation = divide_or_nan(
            (values - average_defined(values, axis=1)[:, None]).ravel(), positives + negatives
        )
        per_positive = ranking.to_runs(divide_or_nan(np.ones(1), positives))
        per_negative = ranking.to_runs(divide_or_nan(np.ones(1), negatives))
        negatives_below = 1 - (ranking.false_positives - 0.5 * ranking.negatives) * per_negative
        positives_above = (ranking.true_positives - 0.5 * ranking.positives) * per_positive
        return (
            (negatives_below - ranking.to_runs(values.ravel() - deviation * negatives)) * per_positive,
            (positives_above - ranking.to_runs(values.ravel() - deviation * positives)) * per_negative,
        )


class AveragePrecision(RankMetric):
    def score_ranking(self, ranking: Ranking) -> Floats:
        return np.asarray(ranking.compute_areas()[1])

    def compute_gradients(self, ranking: Ranking, values: Floats) -> tuple[Floats, Floats]:
        predicted_positives = np.maximum(ranking.true_positives + ranking.false_positives, _MIN_DENOMINATOR)
        precision, precision_weights = (
            ranking.true_positives / predicted_positives,
            ranking.positives / predicted_positives,
        )
        # A row counts in the precision at every positive that scores no higher than it does.
        loss = ranking.sum_suffixes(precision_weights * precision)
        gain = ranking.sum_suffixes(precision_weights) - loss
        per_positive = ranking.to_runs(divide_or_nan(np.ones(1), ranking.total_positives))
        return (precision - ranking.to_runs(values.ravel()) + gain) * per_positive, -loss * per_positive


@dataclass(frozen=True, eq=False)
class LiftMetric(RankMetric):
    top_fraction: float

    def score_ranking(self, ranking: Ranking) -> Floats:
        return divide_or_nan(
            _sum_top_positives(ranking, self.top_fraction), self.top_fraction * ranking.total_positives
        )

    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        """A few top rows that are all of one class say little about the next few."""
        if count_classes(truth) > 2:
            return []
        rate = float(np.average(truth.y == get_scored_classes(truth)[0], weights=truth.weights))
        homogeneous_probability = math.exp(-unobserved_fraction / self.top_fraction)
        return [
            min(value, homogeneous_probability / rate),
            min(max(value, (1 - homogeneous_probability) / rate), self.limits[1]),
        ]

    def compute_gradients(self, ranking: Ranking, values: Floats) -> tuple[Floats, Floats]:
        # A row that enters the top displaces rows at the cutoff, whose positive rate is estimated from a band.
        band = _sum_top_positives(ranking, 1.5 * self.top_fraction) - _sum_top_positives(
            ranking, 0.5 * self.top_fraction
        )
        rate_at_cutoff = band / (self.top_fraction * (ranking.total_positives + ranking.total_negatives))
        fraction_in_top = _compute_fraction_in_top(ranking, self.top_fraction)
        for_negative = ranking.to_runs(rate_at_cutoff) * (self.top_fraction - fraction_in_top)
        for_positive = for_negative + fraction_in_top - ranking.to_runs(values.ravel()) * self.top_fraction
        denominator = ranking.to_runs(self.top_fraction * ranking.total_positives)
        return divide_or_nan(for_positive, denominator), divide_or_nan(for_negative, denominator)


def _sum_top_positives(ranking: Ranking, top_fraction: float) -> Floats:
    """Return the positive weight in each segment's `top_fraction`. A tie across the cutoff counts in proportion."""
    return ranking.sum_by_segment(ranking.positives * _compute_fraction_in_top(ranking, top_fraction))


def _compute_fraction_in_top(ranking: Ranking, top_fraction: float) -> Floats:
    """Return the fraction of each run's weight that lies in the `top_fraction` of its segment."""
    sizes = ranking.positives + ranking.negatives
    cutoff = ranking.to_runs(top_fraction * (ranking.total_positives + ranking.total_negatives))
    remaining_weight = cutoff - (ranking.true_positives + ranking.false_positives - sizes)
    return np.asarray(
        np.minimum(np.maximum(remaining_weight, 0.0), sizes) / np.maximum(sizes, _MIN_DENOMINATOR)
    )
