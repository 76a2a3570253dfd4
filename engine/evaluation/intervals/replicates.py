"""Each metric's value on each bootstrap draw. Rows are sorted and totalled once, and a draw only re-weights them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth
from engine.evaluation.intervals.methods import Inference
from engine.metrics.base import Metric, NonAdditiveMetric, average_defined, get_scored_classes
from engine.metrics.rank_metrics import AveragePrecision, RocAuc
from engine.resampling.splits import BootstrapSplits
from engine.runtime import parallel
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, CACHE_ELEMENT_COUNT
from engine.runtime.timing import estimate_seconds

type Replicator = Callable[[Array], list[Floats]]
"""Maps (draws, units) counts to each metric's value on each draw."""

_NO_WEIGHTS = np.empty(0)


def _get_kernel_weights(truth: GroundTruth, rows: Ints) -> Floats:
    return _NO_WEIGHTS if truth.weights is None else truth.weights[rows]


def _build_rank_replicator(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, unit_indices: Ints
) -> Replicator:
    from engine.evaluation.intervals.kernels import compute_draw_areas, count_positive_runs

    per_class = []
    for label in get_scored_classes(truth):
        negated_scores = -predictions.values[:, label]
        order = np.argsort(negated_scores)
        is_positive = truth.y[order] == label
        positive_rows, negative_rows = order[is_positive], order[~is_positive]
        weights = _get_kernel_weights(truth, positive_rows), _get_kernel_weights(truth, negative_rows)
        per_class.append(
            (
                unit_indices[positive_rows],
                unit_indices[negative_rows],
                *weights,
                count_positive_runs(negated_scores[order], is_positive),
            )
        )

    def replicate(counts: Array) -> list[Floats]:
        values = np.empty((len(per_class), 2, len(counts)))
        for arrays, out in zip(per_class, values, strict=True):
            compute_draw_areas(counts, *arrays, out)
        auc, precision = np.clip(average_defined(values), 0, 1)
        return [auc if isinstance(metric, RocAuc) else precision for metric in metrics]

    return replicate


def _build_confusion_replicator(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, unit_indices: Ints
) -> Replicator:
    """Rows in one cell of the confusion matrix have equal statistics, so one row represents each cell."""
    from engine.evaluation.intervals.kernels import compute_cell_weights

    cell_indices = truth.y.astype(np.intp) * truth.target.output_count + predictions.labels
    order = np.argsort(cell_indices)
    starts = np.append(np.flatnonzero(np.diff(cell_indices[order], prepend=-1)), len(order))
    examples, units, weights = order[starts[:-1]], unit_indices[order], _get_kernel_weights(truth, order)
    cell_truth = replace(truth, y=truth.y[examples], weights=None)
    sums_by_metric = [
        metric.compute_sums(cell_truth, predictions.take(examples), np.arange(len(examples)), len(examples))
        for metric in metrics
    ]

    def replicate(counts: Array) -> list[Floats]:
        draw_totals = np.empty((len(counts), len(examples)))
        compute_cell_weights(counts, units, weights, starts, draw_totals)
        return [
            metric.compute_from_sums(draw_totals @ cell_sums)
            for metric, cell_sums in zip(metrics, sums_by_metric, strict=True)
        ]

    return replicate


def _build_sum_replicator(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, unit_indices: Ints
) -> Replicator:
    n_units = int(unit_indices.max()) + 1
    sums_by_metric = [
        metric.compute_sums(truth, predictions, unit_indices.astype(np.intp), n_units) for metric in metrics
    ]
    totals, ends = np.hstack(sums_by_metric), np.cumsum([sums.shape[1] for sums in sums_by_metric])

    def replicate(counts: Array) -> list[Floats]:
        draw_totals, chunk_unit_count = (
            np.zeros((len(counts), totals.shape[1])),
            max(CACHE_ELEMENT_COUNT // len(counts), 256),
        )
        for start in range(0, n_units, chunk_unit_count):
            draw_totals += (
                counts[:, start : start + chunk_unit_count].astype(np.float64)
                @ totals[start : start + chunk_unit_count]
            )
        return [
            metric.compute_from_sums(sums)
            for metric, sums in zip(metrics, np.hsplit(draw_totals, ends[:-1]), strict=True)
        ]

    return replicate


def _build_row_replicator(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, unit_indices: Ints
) -> Replicator:
    def replicate(counts: Array) -> list[Floats]:
        row_counts = counts.take(unit_indices, axis=1)
        return [
            cast(NonAdditiveMetric, metric).score_draws(truth, predictions, row_counts) for metric in metrics
        ]

    return replicate


def _select_replicator_builder(
    metric: Metric,
) -> Callable[[Sequence[Metric], GroundTruth, Predictions, Ints], Replicator]:
    if isinstance(metric, RocAuc | AveragePrecision):
        return _build_rank_replicator
    if metric.pooling != "sums":
        return _build_row_replicator
    return _build_confusion_replicator if metric.prediction_type == "labels" else _build_sum_replicator


def build_replicator(
    metrics: Sequence[Metric], truth: GroundTruth, predictions: Predictions, unit_indices: Ints
) -> Replicator:
    """Return the replicator of `metrics`. Those that are computed in the same way share their preparation."""
    groups = [
        [metric for metric in metrics if _select_replicator_builder(metric) is builder]
        for builder in dict.fromkeys(map(_select_replicator_builder, metrics))
    ]
    replicators = [
        (group, _select_replicator_builder(group[0])(group, truth, predictions, unit_indices))
        for group in groups
    ]

    def replicate(counts: Array) -> list[Floats]:
        values_by_metric = {
            metric: values
            for group, group_replicator in replicators
            for metric, values in zip(group, group_replicator(counts), strict=True)
        }
        return [values_by_metric[metric] for metric in metrics]

    return replicate


def estimate_seconds_per_draw(metrics: Sequence[Metric], n_rows: int, n_classes: int) -> float:
    """Return the approximate seconds that one draw takes for one model."""
    per_class = n_classes if n_classes > 2 else 1
    row_metric_count = sum(_select_replicator_builder(metric) is _build_row_replicator for metric in metrics)
    return estimate_seconds(
        "bootstrap_replicate",
        rows=n_rows,
        summed_values=n_rows * per_class,
        rescored_values=n_rows * per_class * row_metric_count,
        rescored_metrics=row_metric_count,
    )


def compute_replicates(
    truth: GroundTruth, models: Sequence[tuple[Predictions, Sequence[Metric]]], draws: BootstrapSplits
) -> list[dict[str, Floats]]:
    """Return each of `models`' metric values on the same `draws`, by metric name, with NaN where undefined."""
    unit_indices = draws.partition.block_indices.astype(np.uint32)
    replicators = [
        build_replicator(metrics, truth, predictions, unit_indices) for predictions, metrics in models
    ]
    values_by_model = [{metric.name: np.empty(len(draws)) for metric in metrics} for _, metrics in models]

    def compute_chunk(_: None, chunk: slice) -> None:
        counts = draws.take(chunk).get_training_counts()
        for by_name, replicate in zip(values_by_model, replicators, strict=True):
            for values, chunk_values in zip(by_name.values(), replicate(counts), strict=True):
                values[chunk] = chunk_values

    chunk_draw_count = max(
        min(2 * BATCH_ELEMENT_COUNT // len(unit_indices), -(-len(draws) // parallel.get_thread_count())), 1
    )
    chunks = [slice(start, start + chunk_draw_count) for start in range(0, len(draws), chunk_draw_count)]
    seconds = len(draws) * sum(
        estimate_seconds_per_draw(metrics, len(unit_indices), truth.target.output_count)
        for _, metrics in models
    )
    list(parallel.run_tasks(compute_chunk, None, chunks, seconds=seconds, portable=False))
    return values_by_model


def widen_with_replicates(analytic: Inference, replicates: Floats, confidence: float) -> Inference:
    """Return `analytic` with the union of its interval and the percentile interval of `replicates`.

    The percentile interval alone undercovers on few rows, and has zero width for a perfect score.
    """
    finite_replicates = replicates[np.isfinite(replicates)]
    if analytic.interval is None or len(finite_replicates) < 2:
        return analytic
    low, high = np.quantile(finite_replicates, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    bootstrap_p_value = (
        2
        * min(np.count_nonzero(finite_replicates <= 0), np.count_nonzero(finite_replicates >= 0))
        / len(finite_replicates)
    )
    return analytic._replace(
        interval=(min(low, analytic.interval[0]), max(high, analytic.interval[1])),
        p_value=float(np.maximum(analytic.p_value, min(bootstrap_p_value, 1.0))),
    )
