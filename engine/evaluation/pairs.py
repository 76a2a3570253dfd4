"""Paired differences between models that were scored on the same rows."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.methods import Inference, Interval
from engine.evaluation.intervals.scored_predictions import map_metrics
from engine.evaluation.results import to_finite_or_none
from engine.metrics.base import Metric
from engine.runtime.arrays import Floats
from engine.schema import Response, optional


class Pair(Response):
    a: str
    b: str
    metric: str
    difference: float | None
    """a minus b."""
    interval: Interval | None
    """For this pair alone."""
    p_value: float | None
    """Two-sided, against no difference, with Holm's correction over the pairs on this metric."""
    unadjusted_p_value: float | None
    better: str | None = optional()
    """The better model, where `p_value` is below one minus the confidence."""
    reason: str | None = optional()


def apply_holm_correction(p_values: Floats) -> Floats:
    """Return `p_values` with Holm's correction of the familywise error rate. NaN is kept, and is not counted."""
    count = int(np.count_nonzero(~np.isnan(p_values)))
    order = np.argsort(p_values)[:count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)), 1.0)
    return adjusted


def _build_corrected_pairs(
    metric: Metric, differences: Mapping[tuple[str, str], Inference], confidence: float
) -> list[Pair]:
    """Return the pairs for `metric` with corrected p-values, from the `differences` of each (a, b)."""
    adjusted = apply_holm_correction(np.array([inference.p_value for inference in differences.values()]))
    pairs = []
    for ((a, b), inference), p_value in zip(differences.items(), adjusted.tolist(), strict=True):
        is_significant = p_value < 1 - confidence and metric.has_direction
        difference = to_finite_or_none(inference.estimate)
        pairs.append(
            Pair(
                a=a,
                b=b,
                metric=metric.name,
                difference=difference,
                interval=inference.interval,
                p_value=to_finite_or_none(p_value),
                unadjusted_p_value=to_finite_or_none(inference.p_value),
                better=(a if (inference.estimate > 0) == metric.higher_is_better else b)
                if is_significant
                else None,
                reason="The metric is undefined for one of the models."
                if difference is None
                else inference.reason,
            )
        )
    return pairs


def compare_all_pairs(
    models: Sequence[EvaluationInput], metrics: Sequence[Metric], intervals: IntervalEstimator
) -> list[Pair]:
    """Return every pair of `models`, by metric and then in model order, skipping a model's unavailable metrics."""

    def compare_on_metric(metric: Metric) -> list[Pair]:
        eligible_models = [model for model in models if metric.name not in model.unavailable_metrics]
        differences = {
            (a.name, b.name): intervals.infer(metric, a.scored, b.scored)
            for a, b in combinations(eligible_models, 2)
        }
        return _build_corrected_pairs(metric, differences, intervals.confidence)

    pairs_by_metric = map_metrics(compare_on_metric, metrics, models[0].design) if len(models) > 1 else []
    return [pair for pairs in pairs_by_metric for pair in pairs]
