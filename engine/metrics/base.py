"""The base classes of all metrics, and the array helpers that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Task, require_classification
from engine.data.task_data import GroundTruth
from engine.runtime.arrays import Array, Bools, Floats, Ints

Pooling = Literal["sums", "per_split", "pooled"]
"""How splits combine. `sums`: a function of totals over rows. `per_split`: the mean over the splits where it
is defined. `pooled`: computed on all of a repeat's predictions at once."""

type PartAssignment = Array
"""The index of each row's part (a split, repeat or slice). Where pooling is `sums`, it may instead be floats shaped
(..., parts, rows): how often each part counts each row."""


@dataclass(frozen=True)
class InstabilityCap:
    """The cap on the variance that model instability adds. For an untuned model it equals the fixed-model variance."""

    is_soft: bool
    tuned_multiple: float
    """The cap for a tuned model, as a multiple of the fixed-model variance."""

    def apply(self, extra: float, max_extra: float) -> float:
        """Return `extra` limited to `max_extra`: their minimum, or if `is_soft` 1 / (1 / extra + 1 / max_extra)."""
        smaller = min(extra, max_extra)
        return smaller / (1 + smaller / max(extra, max_extra)) if self.is_soft and smaller > 0 else smaller


SOFT_CAP = InstabilityCap(is_soft=True, tuned_multiple=3.0)
"""For classification, where a row's loss saturates as its score shifts."""
HARD_CAP = InstabilityCap(is_soft=False, tuned_multiple=1.5)
"""For regression, where a row's error is unbounded in its prediction."""


@dataclass(frozen=True)
class IntervalRule:
    """What the default interval allows for in a family of metrics. docs/methods.md gives the reasons."""

    shape: Literal["loss", "skill", "proportion", "median", "symmetric"]
    """`loss`: non-negative. `skill`: 1 minus a ratio of losses. `proportion`: between the metric's limits.
    `median`: the median of a loss. `symmetric`: unbounded on both sides."""
    cap: InstabilityCap = SOFT_CAP
    is_ratio: bool = False
    """Whether it is a ratio of random totals, which its first-order variance understates."""
    is_flat_without_signal: bool = False
    """Whether all rows have nearly the same loss when the features are uninformative."""
    has_unbounded_loss: bool = False
    """Whether it is based on a mean of unbounded losses."""


@dataclass(frozen=True, eq=False)
class Metric(ABC):
    """A subclass is a family of metrics, whose members share the class variables."""

    task: ClassVar[Task]
    prediction_type: ClassVar[Literal["numbers", "labels", "ranks", "probabilities"]]
    pooling: ClassVar[Pooling] = "sums"
    interval_rule: ClassVar[IntervalRule | None]
    uses_squared_errors: ClassVar[bool] = False
    """Whether `compute_sums` depends on the predictions only through its first total, the weighted squared error."""
    needs_scales: ClassVar[bool] = False
    """Whether it reads `GroundTruth.scales`, which planning then computes."""

    name: str
    description: str
    _: KW_ONLY
    higher_is_better: bool = False
    has_direction: bool = True
    """False if neither higher nor lower is better, so that the metric cannot drive model selection."""
    ideal_value: float | None = None
    """The best value of a metric without a direction, if it has one."""
    limits: tuple[float, float] = (0.0, 1.0)
    """The range of a proportion, or of any label metric."""
    undefined_reason: str = "There are no rows to score."
    """The reason that is reported when the value is undefined."""
    mean_loss: Metric | None = None
    """The mean loss of which it is a root, a total or a ratio. Its interval is derived from that of the loss."""
    power: float | None = None
    """The exponent, if it is proportional to a power of `mean_loss`."""
    is_total: bool = False
    """Whether it grows with the number of rows scored."""

    @property
    def totals_key(self) -> Hashable:
        """A cache key that is equal for metrics whose `compute_sums` results are equal."""
        return self

    @property
    def has_interval(self) -> bool:
        return self.interval_rule is not None

    def get_validation_error(self, truth: GroundTruth) -> str | None:
        """Return why the metric cannot be computed for `truth`, as a predicate for its name, or None if it can."""
        return None

    def score(self, truth: GroundTruth, predictions: Predictions) -> Floats:
        """Return the metric of `predictions` for each index of their leading axes, or NaN where undefined."""
        return self.compute_from_sums(
            self.compute_sums(truth, predictions, make_single_part(len(truth.y)), 1)[..., 0, :]
        )

    @abstractmethod
    def compute_sums(
        self, truth: GroundTruth, predictions: Predictions, parts: PartAssignment, n_parts: int
    ) -> Floats:
        """Return the sufficient statistics of each of `parts`, shaped (..., parts, totals). They are additive.

        Unless pooling is `sums`, they are the part's score and a count of one, or zeros where undefined.
        """

    @abstractmethod
    def compute_from_sums(self, sums: Floats) -> Floats:
        """Return the metric from the totals along the last axis of `sums`, or NaN where undefined."""

    @abstractmethod
    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        """Return (rows,): each row's first-order contribution to the sampling error of one candidate's value.

        It is the derivative of the value with respect to the log of the row's weight, so the values sum to zero.
        `parts` are the splits, and matter only where pooling is `per_split`.
        """

    def get_denominator_mask(self, truth: GroundTruth, predictions: Predictions) -> Bools:
        """Return the rows in a proportion's denominator. Their count sizes its interval when the variance is zero."""
        counts = np.bincount(truth.y)
        return np.asarray(truth.y == np.where(counts > 0, counts, len(truth.y) + 1).argmin())

    def compute_unobserved_bounds(
        self, truth: GroundTruth, predictions: Predictions, value: float, unobserved_fraction: float
    ) -> list[float]:
        """Return the values that the metric could take if `unobserved_fraction` of the rows were of a type that the
        sample lacks. `value` is the observed metric."""
        return []

    def estimate_drift(self, truth: GroundTruth, tested: Predictions, refitted: Predictions) -> float:
        """Return the expected change in the metric from `tested` to `refitted`.

        It does not use whether `refitted` is correct, so that model may have been trained on these rows.
        """
        return 0.0

    def get_upper_bound(self, truth: GroundTruth) -> float:
        """Return the upper bound of the metric for `truth`."""
        return math.inf


class NonAdditiveMetric(Metric):
    """A metric that has no additive statistics, and needs all rows of a part at once."""

    pooling: ClassVar[Pooling] = "pooled"

    @abstractmethod
    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        """Return (candidates, parts) scores, with the leading axes of `predictions` flattened.

        There is at least one row. Weights may be zero.
        """

    def compute_sums(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        shape = (*predictions.values.shape[:-2], n_parts)
        if not len(parts):
            return np.zeros((*shape, 2))
        scores = self.score_parts(truth, predictions, parts, n_parts).reshape(shape)
        is_defined = ~np.isnan(scores)
        return mark_failures(stack_totals(np.where(is_defined, scores, 0.0), is_defined), predictions, parts)

    def compute_from_sums(self, sums: Floats) -> Floats:
        return divide_or_nan(sums[..., 0], sums[..., 1])

    def score_draws(self, truth: GroundTruth, predictions: Predictions, counts: Array) -> Floats:
        """Return (draws,): one candidate's score with the rows repeated as in each of `counts` (draws, rows)."""
        weights = apply_weights(counts.astype(np.float64), truth)
        return np.array(
            [self.score(replace(truth, weights=draw_weights), predictions) for draw_weights in weights]
        )


def make_single_part(n_rows: int) -> Ints:
    """Return the `PartAssignment` that put all `n_rows` rows in part 0."""
    return np.zeros(n_rows, np.intp)


def divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    """Return `numerator / denominator`, with NaN and no warning where `denominator` is zero."""
    return np.asarray(numerator / np.where(denominator == 0, np.nan, denominator))


def apply_weights(values: Array, truth: GroundTruth) -> Array:
    return values if truth.weights is None else values * truth.weights


def sum_weights_by_part(truth: GroundTruth, parts: PartAssignment, n_parts: int) -> Floats:
    """Return the total weight of each of `parts`."""
    if truth.weights is not None:
        return sum_by_part(truth.weights, parts, n_parts)
    if parts.ndim > 1:
        return np.asarray(parts.sum(axis=-1))
    if n_parts == 1:
        return np.array([float(len(parts))])
    if len(parts) > 1000 * n_parts and (parts[1:] >= parts[:-1]).all():  # Counting long runs is slow.
        return np.diff(parts.searchsorted(np.arange(n_parts + 1))).astype(np.float64)
    return np.bincount(parts, minlength=n_parts).astype(np.float64)


def stack_totals(*totals: Floats) -> Floats:
    """Return `totals` stacked on a new last axis. The first has the full shape, and the others broadcast to it."""
    stacked = np.empty((*totals[0].shape, len(totals)))
    for index, total in enumerate(totals):
        stacked[..., index] = total
    return stacked


def mark_failures(totals: Floats, predictions: Predictions, parts: PartAssignment) -> Floats:
    """Return `totals`, set in place to NaN for parts with a NaN prediction. Labels and ranks hide a failed fit."""
    is_failed = np.isnan(predictions.values[..., 0])
    if is_failed.any():
        totals[sum_by_part(is_failed, parts, totals.shape[-2]) > 0] = np.nan
    return totals


def count_classes(truth: GroundTruth) -> int:
    return require_classification(truth.target).class_count


def get_scored_classes(truth: GroundTruth) -> list[int]:
    """Return the indices of the classes that are scored one-vs-rest and averaged: of two, only the positive one."""
    target = require_classification(truth.target)
    if target.class_count == 2:
        return [1 if target.positive_index is None else target.positive_index]
    return list(range(target.class_count))


def average_defined(values: Floats, axis: int = 0) -> Floats:
    """Return the mean of `values` along `axis`, ignoring NaN. Unlike `np.nanmean`, it does not warn."""
    is_defined = ~np.isnan(values)
    return divide_or_nan(np.where(is_defined, values, 0.0).sum(axis=axis), is_defined.sum(axis=axis))


def sum_by_part(values: Floats, parts: PartAssignment, n_parts: int) -> Floats:
    """Return (..., parts): the sums of `values` over the last axis within each of `parts`."""
    if parts.ndim > 1:
        return np.asarray((parts @ values.astype(np.float64, copy=False)[..., None])[..., 0])
    if n_parts == 1:
        return np.asarray(values.sum(axis=-1, keepdims=True, dtype=np.float64))
    totals = np.zeros((*values.shape[:-1], n_parts))
    starts = np.flatnonzero(parts[1:] != parts[:-1]) + 1
    if len(parts) and (parts[starts] > parts[starts - 1]).all():
        starts = np.concatenate([[0], starts])
        totals[..., parts[starts]] = np.add.reduceat(values, starts, axis=-1, dtype=np.float64)
        return totals
    for index in np.ndindex(values.shape[:-1]):
        totals[index] = np.bincount(parts, values[index], n_parts)
    return totals
