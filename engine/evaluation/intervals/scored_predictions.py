"""One model's predictions, with a cache of each metric's estimate and influence values."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.variance import SamplingVariance
from engine.metrics.base import Metric, average_defined, sum_by_part
from engine.runtime import parallel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.runtime.memo import Memo
from engine.runtime.timing import estimate_seconds

_BYTES_PER_ENTRY = 120


@dataclass(frozen=True, eq=False)
class Linearized:
    """A value, and each sampled entry's first-order contribution to its sampling error."""

    value: float
    influence: Floats

    def __sub__(self, other: Linearized) -> Linearized:
        return Linearized(self.value - other.value, self.influence - other.influence)


def map_metrics[T](
    function: Callable[[Metric], T], metrics: Sequence[Metric], design: SamplingDesign
) -> list[T]:
    """Return `function` of each of `metrics`, computed on the job's threads if `design` has many entries."""
    size = len(design.rows)
    seconds = [
        estimate_seconds("metric", summed_rows=size)
        if metric.pooling == "sums"
        else estimate_seconds("metric", ranked_rows=size)
        for metric in metrics
    ]
    return list(
        parallel.run_tasks(
            lambda _, metric: function(metric),
            None,
            metrics,
            seconds=seconds,
            bytes_per_task=_BYTES_PER_ENTRY * size,
            portable=False,
        )
    )


class ScoredPredictions:
    """`predictions` is for the entries of `design`. `train` is the all-rows fit's predictions for all rows."""

    def __init__(
        self,
        design: SamplingDesign,
        predictions: Predictions,
        train_predictions: Predictions | None = None,
        is_tuned: bool = False,
    ) -> None:
        if isinstance(
            design.data.target, ClassificationTarget
        ):  # Many metrics use the labels, so cache them.
            predictions = replace(predictions, thresholded_labels=predictions.labels)
        self.design, self.predictions, self.train_predictions, self.is_tuned = (
            design,
            predictions,
            train_predictions,
            is_tuned,
        )
        self.memo = Memo()
        self._sampling_variances: dict[Metric, SamplingVariance] = {}
        self._last_linearized: dict[int, tuple[Metric, Linearized]] = {}
        """Each thread's latest influence values. Keeping every metric's would take much memory."""
        self._estimates: dict[Metric, float] = {}

    def take(self, design: SamplingDesign, entries: Ints) -> ScoredPredictions:
        """Return the same model on `entries` alone. `design` is `self.design.take(entries)`, which models share."""
        predictions = self.predictions.map(lambda array: array.take(entries, axis=-2))
        return ScoredPredictions(design, predictions, self.train_predictions, self.is_tuned)

    def _get_split_sums(self, metric: Metric) -> Floats:
        design = self.design
        return self.memo.get(
            metric.totals_key,
            lambda: metric.compute_sums(design.truth, self.predictions, design.splits, design.n_splits),
        )

    @cached_property
    def _max_splits_per_batch(self) -> int:
        return max(BATCH_ELEMENT_COUNT // (3 * self.design.data.n_outputs), 1)

    def score_splits(self, metric: Metric) -> Floats:
        design, step = self.design, self._max_splits_per_batch
        if design.n_splits <= step:
            return metric.compute_from_sums(self._get_split_sums(metric))
        values = []
        for first in range(0, design.n_splits, step):
            entries = slice(*design.splits.searchsorted([first, first + step]))
            count = min(step, design.n_splits - first)
            sums = metric.compute_sums(
                design.truth.take(entries),
                self.predictions.take(entries),
                design.splits[entries] - first,
                count,
            )
            values.append(metric.compute_from_sums(sums))
        return np.concatenate(values)

    def score_splits_on_estimate_scale(self, metric: Metric) -> Floats:
        """Return the per-split values on the estimate's scale: a total is scaled up from a split to a repeat."""
        per_repeat = self.design.n_splits / self.design.n_repeats
        return self.score_splits(metric) * (per_repeat if metric.is_total else 1.0)

    def get_estimate(self, metric: Metric) -> float:
        """Return `metric` pooled within each repeat and averaged over repeats, or else averaged over splits."""
        if metric not in self._estimates:
            self._estimates[metric] = self._compute_estimate(metric)
        return self._estimates[metric]

    def _compute_estimate(self, metric: Metric) -> float:
        design = self.design
        if metric.pooling == "per_split":
            return float(metric.compute_from_sums(self._get_split_sums(metric).sum(axis=0)))
        if metric.pooling == "pooled" or design.n_splits > self._max_splits_per_batch:
            totals = metric.compute_sums(design.truth, self.predictions, design.repeats, design.n_repeats)
        else:
            totals = sum_by_part(self._get_split_sums(metric).T, design.repeat_of_split, design.n_repeats).T
        if design.n_repeats == 1:
            return float(metric.compute_from_sums(totals[0]))
        return np.nan if np.isnan(totals).any() else float(average_defined(metric.compute_from_sums(totals)))

    def compute_training_score(self, metric: Metric) -> float:
        """Return `metric` for the all-rows fit on its training rows, or NaN if there is no such fit."""
        if self.train_predictions is None or self.refit is None:
            return np.nan
        design = self.refit.design
        if design.n_repeats > 1 or len(design.rows) < design.data.n_rows:
            return float(metric.score(design.data.truth, self.train_predictions))
        # The entries are the rows in another order, so the work on them is shared with the interval.
        if metric.pooling == "per_split":
            return float(metric.score(design.truth, self.refit.predictions))
        return self.refit.get_estimate(metric)

    def linearize(self, metric: Metric) -> Linearized:
        thread = threading.get_ident()
        if thread not in self._last_linearized or self._last_linearized[thread][0] is not metric:
            self._last_linearized[thread] = (
                metric,
                Linearized(
                    self.get_estimate(metric), self._compute_influence(metric, self.sampled_predictions)
                ),
            )
        return self._last_linearized[thread][1]

    def get_sampling_variance(self, metric: Metric) -> SamplingVariance:
        if metric not in self._sampling_variances:
            self._sampling_variances[metric] = SamplingVariance.from_design(
                self.design, self.linearize(metric).influence
            )
        return self._sampling_variances[metric]

    def linearize_refit(self, metric: Metric) -> Linearized | None:
        return None if self.refit is None else self.refit.linearize(metric)

    def estimate_drift(self, metric: Metric) -> float:
        """Return the expected change in `metric` from the splits' models to the all-rows fit."""
        if self.refit is None:
            return 0.0
        drift = metric.estimate_drift(
            self.design.sample_truth, self.sampled_predictions, self.refit.predictions
        )
        return drift if np.isfinite(drift) else 0.0

    def estimate_small_repeat_bias(self, metric: Metric) -> float:
        """Return the approximate bias of a ratio `metric` on a repeat's few test rows, relative to all repeats'."""
        if self.design.n_repeats == 1 or metric.pooling != "sums" or metric.is_total:
            return 0.0
        pooled = float(metric.score(self.design.truth, self.predictions))
        return self.get_estimate(metric) - pooled if np.isfinite(pooled) else 0.0

    @cached_property
    def sampled_predictions(self) -> Predictions:
        is_all = self.design.sample.stop == len(self.design.rows)
        return self.predictions if is_all else self.predictions.take(self.design.sample)

    @cached_property
    def refit(self) -> ScoredPredictions | None:
        """The sampled entries, as the all-rows fit predicts them."""
        if self.train_predictions is None:
            return None
        design, sample = self.design, self.design.sample
        if sample.stop < len(design.rows):
            design = design.take(np.arange(sample.stop))
        return ScoredPredictions(
            design, self.train_predictions.map(lambda array: array.take(design.rows, axis=-2))
        )

    def _compute_influence(self, metric: Metric, predictions: Predictions) -> Floats:
        design = self.design
        splits = design.splits[design.sample]
        influence = metric.compute_influence(design.sample_truth, predictions, splits, int(splits[-1]) + 1)
        if metric.is_total:
            influence /= design.repeat_of_split[splits[-1]] + 1
        return influence
