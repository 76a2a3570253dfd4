"""Bootstrap estimates of a model's error: out-of-bag, optimism-corrected and .632+."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth
from engine.evaluation.intervals.replicates import build_replicator
from engine.evaluation.results import StrongestBaseline
from engine.metrics.base import Metric, PartAssignment, make_single_part
from engine.resampling.schemes import create_rng
from engine.runtime.arrays import Array, Floats, Ints
from engine.schema import Response, optional

_IN_BAG_PROBABILITY = 0.632
_MAX_PAIR_COUNT = 2**18


class BootstrapMetric(Response):
    estimate: float | None
    """Efron and Tibshirani's .632+. With `draw: kfold`, the same as `out_of_bag`."""
    train: float | None
    out_of_bag: float | None
    optimism_corrected: float | None
    """`train` minus the optimism: the mean of each fit's score on its resample minus its score on all rows."""
    no_information: float | None
    """The score if the predictions were paired with the rows at random."""
    strongest_baseline: StrongestBaseline | None = optional()
    """On the out-of-bag rows of the first resamples."""
    reason: str | None = optional()


@dataclass(frozen=True, eq=False)
class MetricSums:
    """One metric's additive statistics over some resamples."""

    optimism: Floats
    """The sum of the resamples' optimisms, and the count of those that are defined."""
    out_of_bag: Floats
    """The metric's sums or, for a non-additive metric, the sum and the count of the defined scores."""

    def __add__(self, other: MetricSums) -> MetricSums:
        return MetricSums(self.optimism + other.optimism, self.out_of_bag + other.out_of_bag)


def _sum_and_count_defined(values: Floats) -> Floats:
    return np.array([np.nansum(values), np.count_nonzero(~np.isnan(values))])


def compute_out_of_bag_weights(out_of_bag_counts: Ints) -> Floats:
    """Return each row's weight in a resample that omits it, so that rows have equal total weight over resamples."""
    return np.asarray(
        np.where(
            out_of_bag_counts, 1 / (np.maximum(out_of_bag_counts, 1) * np.mean(out_of_bag_counts > 0)), 0.0
        )
    )


def score_resamples(
    metrics: Sequence[Metric],
    truth: GroundTruth,
    predictions: Predictions,
    counts: Array,
    out_of_bag_weights: Floats,
) -> list[MetricSums]:
    """Return the sums of each of `metrics`.

    `predictions` has shape (resamples, rows, outputs). `counts` is each row's multiplicity in each resample.
    """
    n_draws, n_rows = counts.shape
    # Each fit is scored on its resample, on all rows, and on its out-of-bag rows.
    row_counts = np.stack([counts, np.ones_like(counts), (counts == 0).astype(counts.dtype)], axis=1)
    sums_by_metric: dict[Metric, MetricSums] = {}
    if non_additive_metrics := [metric for metric in metrics if metric.pooling != "sums"]:
        rows, values = (
            np.arange(n_rows, dtype=np.uint32),
            np.full((n_draws, len(non_additive_metrics), 3), np.nan),
        )
        for draw in np.flatnonzero(~np.isnan(predictions.values[..., 0]).any(axis=1)).tolist():
            values[draw] = build_replicator(
                non_additive_metrics, truth, predictions.take_candidates(draw), rows
            )(row_counts[draw])
        for metric, (in_bag_scores, full_scores, out_of_bag_scores) in zip(
            non_additive_metrics, values.transpose(1, 2, 0), strict=True
        ):
            sums_by_metric[metric] = MetricSums(
                _sum_and_count_defined(in_bag_scores - full_scores), _sum_and_count_defined(out_of_bag_scores)
            )
    part_weights = row_counts.astype(np.float64)
    # A resample of groups may have more or fewer rows than the data, which would bias a total such as SSE.
    part_weights[:, 0] *= n_rows / part_weights[:, 0].sum(axis=1, keepdims=True)
    part_weights[:, 2] *= out_of_bag_weights
    for metric, totals in _compute_additive_sums(metrics, truth, predictions, part_weights, 3):
        in_bag_scores, full_scores = metric.compute_from_sums(totals[:, :2]).T
        sums_by_metric[metric] = MetricSums(
            _sum_and_count_defined(in_bag_scores - full_scores), totals[:, 2].sum(axis=0)
        )
    return [sums_by_metric[metric] for metric in metrics]


def _compute_additive_sums(
    metrics: Sequence[Metric],
    truth: GroundTruth,
    predictions: Predictions,
    parts: PartAssignment,
    n_parts: int,
) -> list[tuple[Metric, Floats]]:
    """Return each additive metric of `metrics` with its sums. Metrics with one `totals_key` share the computation."""
    additive_metrics = [metric for metric in metrics if metric.pooling == "sums"]
    metric_by_key = {metric.totals_key: metric for metric in additive_metrics}
    totals = {
        key: metric.compute_sums(truth, predictions, parts, n_parts) for key, metric in metric_by_key.items()
    }
    return [(metric, totals[metric.totals_key]) for metric in additive_metrics]


def compute_no_information_scores(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, seed: int
) -> list[float]:
    """Return each metric over all pairs of a target and a prediction, or over about `_MAX_PAIR_COUNT` of them."""
    n_rows = len(truth.y)
    order = create_rng(seed, 1).permutation(n_rows)
    shifts = np.arange(min(n_rows, -(-_MAX_PAIR_COUNT // n_rows)))
    paired_predictions = predictions.take(order[(np.arange(n_rows) + shifts[:, None]).ravel() % n_rows])
    tiled_truth = truth.take(np.tile(np.arange(n_rows), len(shifts)))
    totals = dict(
        _compute_additive_sums(
            metrics, tiled_truth, paired_predictions, make_single_part(len(tiled_truth.y)), 1
        )
    )
    return [
        float(
            metric.compute_from_sums(totals[metric][0] / len(shifts))
            if metric in totals
            else metric.score(tiled_truth, paired_predictions)
        )
        for metric in metrics
    ]


def compute_632_plus(train: float, out_of_bag: float, no_information_error: float) -> float:
    """Return Efron and Tibshirani's .632+ estimate from three errors, with the overfitting rate clipped to [0, 1]."""
    capped = min(out_of_bag, no_information_error)
    overfitting_rate = (
        (capped - train) / (no_information_error - train)
        if out_of_bag > train and no_information_error > train
        else 0.0
    )
    estimate_632 = (1 - _IN_BAG_PROBABILITY) * train + _IN_BAG_PROBABILITY * out_of_bag
    return estimate_632 + (capped - train) * (
        1 - _IN_BAG_PROBABILITY
    ) * _IN_BAG_PROBABILITY * overfitting_rate / (1 - (1 - _IN_BAG_PROBABILITY) * overfitting_rate)


def summarize_metric(
    metric: Metric, sums: MetricSums, train: float, no_information_score: float, is_kfold: bool
) -> BootstrapMetric:
    totals = sums.out_of_bag
    out_of_bag = float(
        metric.compute_from_sums(totals) if metric.pooling == "sums" else totals[0] / totals[1]
    )
    sign = -1 if metric.higher_is_better else 1
    estimate = (
        sign * compute_632_plus(sign * train, sign * out_of_bag, sign * no_information_score)
        if metric.has_direction
        else out_of_bag
    )
    corrected = train - float(sums.optimism[0] / sums.optimism[1])
    reason = (
        None
        if np.isfinite([estimate, train, out_of_bag, corrected, no_information_score]).all()
        else metric.undefined_reason
    )
    if is_kfold:
        estimate, corrected, reason = (
            out_of_bag,
            np.nan,
            reason or "The optimism correction needs draws with replacement.",
        )
    return BootstrapMetric(
        estimate=estimate,
        train=train,
        out_of_bag=out_of_bag,
        optimism_corrected=corrected,
        no_information=no_information_score,
        reason=reason,
    )
