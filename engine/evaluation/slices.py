"""The metrics for each value of a column, and the differences between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from engine.evaluation.baselines.naive import CONSTANT
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import Inference
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import Slice, SliceDifference, SliceGap, SliceMetric, to_finite_or_none
from engine.metrics.base import Metric
from engine.runtime.arrays import Array, Ints
from engine.runtime.memo import Memo
from engine.schema import Label
from engine.table import Column

MAX_SLICES = 100
MAX_UNBINNED_VALUE_COUNT = 20
QUANTILE_BIN_COUNT = 5


def _bin_into_quintiles(column: Column, distinct: Array, counts: Ints) -> tuple[Ints, list[Label | None]]:
    """Return the quintile of each of the `distinct` values, which have those `counts`, and the quintiles' labels."""
    bins = ((counts.cumsum() - counts / 2) * (QUANTILE_BIN_COUNT / counts.sum())).astype(np.intp)
    _, first_indices, bin_indices = np.unique(bins, return_index=True, return_inverse=True)
    lows, highs = (
        column.to_labels(distinct[first_indices]),
        column.to_labels(distinct[np.append(first_indices[1:], 0) - 1]),
    )
    return bin_indices, [
        low if low == high else f"{low} to {high}" for low, high in zip(lows, highs, strict=True)
    ]


def _group_by_frequent_values(
    column: Column, distinct: Array, counts: Ints
) -> tuple[Ints, list[Label | None]]:
    """Return the slice of each of the `distinct` values, and the slices' labels. Infrequent values share one."""
    frequent_indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_SLICES])
    slice_indices = np.full(len(distinct), len(frequent_indices))
    slice_indices[frequent_indices] = np.arange(len(frequent_indices))
    n_others = len(distinct) - len(frequent_indices)
    return slice_indices, [
        *column.to_labels(distinct[frequent_indices]),
        *([f"({n_others:,} other values)"] if n_others else []),
    ]


def _assign_slices(column: Column, rows: Ints) -> tuple[Ints, list[Label | None]]:
    """Return the slice index of each of `rows`, and the slices' labels. The last slice is for missing values."""
    is_present = ~column.missing[rows]
    distinct, codes, counts = np.unique(
        column.values[rows][is_present], return_inverse=True, return_counts=True
    )
    is_binned = not column.is_categorical and len(distinct) > MAX_UNBINNED_VALUE_COUNT
    value_slices, values = (_bin_into_quintiles if is_binned else _group_by_frequent_values)(
        column, distinct, counts
    )
    slice_indices = np.full(len(rows), len(values), np.uint8)
    slice_indices[is_present] = value_slices[codes]
    return slice_indices, [*values, None]


@dataclass(frozen=True, eq=False)
class SliceEntries:
    """The tested entries that have one value of a column."""

    value: Label | None
    n_rows: int
    entries: Ints
    design: SamplingDesign
    memo: Memo = field(default_factory=Memo)

    def restrict(self, scored: ScoredPredictions) -> ScoredPredictions:
        """Return `scored`, a model or a baseline, restricted to this slice's entries."""
        return self.memo.get(scored, lambda: scored.take(self.design, self.entries))


def split_into_slices(design: SamplingDesign, column: Column) -> list[SliceEntries]:
    """Return the entries of `design` for each slice of `column`. Slices without a tested row are omitted."""
    slice_indices, values = _assign_slices(column, design.data.rows)
    is_tested = np.bincount(design.rows, minlength=len(slice_indices)) > 0
    sizes = np.bincount(slice_indices[is_tested], minlength=len(values)).tolist()
    entry_slices = slice_indices[design.rows]
    ends = np.bincount(entry_slices, minlength=len(values)).cumsum()
    entries_by_slice = np.split(np.argsort(entry_slices, kind="stable"), ends[:-1])
    return [
        SliceEntries(value, size, entries, design.take(entries))
        for value, size, entries in zip(values, sizes, entries_by_slice, strict=True)
        if size
    ]


def _subtract_independent(a: Inference, b: Inference) -> Inference:
    """Return `a` minus `b` for independent estimates, by Zou and Donner's method, which keeps each interval's skew."""
    estimate = a.estimate - b.estimate
    if a.interval is None or b.interval is None:
        return Inference(estimate, reason=a.reason or b.reason)
    below = math.hypot(a.estimate - a.interval[0], b.interval[1] - b.estimate)
    above = math.hypot(a.interval[1] - a.estimate, b.estimate - b.interval[0])
    return Inference(estimate, (estimate - below, estimate + above), a.reason or b.reason)


def infer_for_all_pairs(
    slices: Sequence[SliceEntries], scored: ScoredPredictions, metric: Metric, intervals: IntervalEstimator
) -> list[Inference]:
    """Return each slice's inference, at the level at which all pairwise differences hold simultaneously."""
    simultaneous_intervals = intervals.with_bonferroni_correction(math.comb(len(slices), 2))
    return [simultaneous_intervals.infer(metric, data_slice.restrict(scored)) for data_slice in slices]


def infer_largest_gap(inferences: Sequence[Inference]) -> Inference:
    """Return the range of the estimates in `inferences`, which come from `infer_for_all_pairs`.

    The upper bound is infinite if a slice has no interval.
    """
    with_intervals = [inference for inference in inferences if inference.interval is not None]
    if len(with_intervals) < 2:
        return Inference(np.nan, reason="A gap needs the metric, with an interval, in two or more slices.")
    bounds = np.array([_subtract_independent(a, b).interval for a, b in combinations(with_intervals, 2)])
    low, high = max(float(bounds[:, 0].max()), float(-bounds[:, 1].min()), 0.0), float(np.abs(bounds).max())
    estimate = float(
        np.ptp([inference.estimate for inference in inferences if math.isfinite(inference.estimate)])
    )
    if len(with_intervals) < len(inferences):
        reason = (
            f"{len(inferences) - len(with_intervals)} of the {len(inferences)} slices have no interval, so "
            "the gap has no upper end."
        )
        return Inference(estimate, (low, math.inf), reason)
    return Inference(
        estimate,
        (low, high),
        next((inference.reason for inference in with_intervals if inference.reason), None),
    )


def evaluate_slices(
    evaluation_input: EvaluationInput, column: Column, metrics: Sequence[Metric], intervals: IntervalEstimator
) -> tuple[list[Slice], list[SliceGap]]:
    """Return the `metrics` on each slice of `column`, and each metric's largest difference between two slices."""
    slices = split_into_slices(evaluation_input.design, column)
    slice_results = [
        Slice(column=column.name, value=data_slice.value, n_rows=data_slice.n_rows, metrics={})
        for data_slice in slices
    ]
    largest, gaps = max(range(len(slices)), key=lambda index: slices[index].n_rows), []
    for metric in metrics:
        constant = evaluation_input.baselines.get_for_metric(metric)[CONSTANT]
        for data_slice, slice_result in zip(slices, slice_results, strict=True):
            slice_result.metrics[metric.name] = _score_slice(
                data_slice.restrict(evaluation_input.scored), data_slice.restrict(constant), metric, intervals
            )
        inferences = infer_for_all_pairs(slices, evaluation_input.scored, metric, intervals)
        if math.isfinite((gap := infer_largest_gap(inferences)).estimate):
            estimates = [inference.estimate for inference in inferences]
            highest, lowest = (
                slices[int(find_extreme(estimates))].value for find_extreme in (np.nanargmax, np.nanargmin)
            )
            gaps.append(
                SliceGap(
                    column=column.name,
                    metric=metric.name,
                    highest=highest,
                    lowest=lowest,
                    **_to_response_fields(gap),
                )
            )
            for index in (index for index in range(len(slices)) if index != largest):
                if (
                    difference := _subtract_independent(inferences[index], inferences[largest])
                ).interval is not None:
                    slice_results[index].metrics[metric.name].difference = SliceDifference(
                        minus=slices[largest].value, **_to_response_fields(difference)
                    )
    return slice_results, gaps


def _to_response_fields(inference: Inference) -> dict[str, Any]:
    return {"estimate": inference.estimate, "interval": inference.interval, "reason": inference.reason}


def _score_slice(
    scored: ScoredPredictions, baseline: ScoredPredictions, metric: Metric, intervals: IntervalEstimator
) -> SliceMetric:
    inference, constant = intervals.infer(metric, scored), to_finite_or_none(baseline.get_estimate(metric))
    reason = inference.reason or (f"baseline: {metric.undefined_reason}" if constant is None else None)
    return SliceMetric(
        estimate=to_finite_or_none(inference.estimate),
        interval=inference.interval,
        baseline=constant,
        reason=reason,
    )
