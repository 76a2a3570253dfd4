"""Evaluation of a spec's `require` on models that were scored on the same rows."""

from collections.abc import Sequence

import numpy as np

from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.methods import Inference
from engine.evaluation.requirements import (
    Judgement,
    Requirement,
    evaluate_requirement,
    evaluate_requirement_on_slices,
)
from engine.evaluation.slices import infer_for_all_pairs, infer_largest_gap, split_into_slices
from engine.metrics.registry import METRICS
from engine.table import Table


def evaluate_rule(
    rule: Requirement, models: Sequence[EvaluationInput], table: Table, intervals: IntervalEstimator
) -> Judgement:
    """Return the result of `rule`, on all rows or on the slices of its column in `table`."""
    for model in models:
        if model.name in (rule.model, rule.over) and rule.metric in model.unavailable_metrics:
            return evaluate_requirement(
                rule, Inference(np.nan, reason=model.unavailable_metrics[rule.metric])
            )
    by_name, metric = {model.name: model.scored for model in models}, METRICS[rule.metric]
    scored, reference = by_name[str(rule.model)], by_name.get(rule.over or "")
    if rule.over is not None and reference is None:
        baselines = models[0].baselines
        if (name := baselines.resolve_name(rule.over, metric)) is None:
            return evaluate_requirement(rule, Inference(np.nan, reason=f"These splits have no {rule.over}."))
        scored, reference = baselines.restrict(scored, name), baselines.get_for_metric(metric)[name]
    if rule.column is None:
        return evaluate_requirement(rule, intervals.infer(metric, scored, reference))
    slices = split_into_slices(scored.design, table.column(rule.column))
    if rule.gap_across is not None:
        return evaluate_requirement(
            rule, infer_largest_gap(infer_for_all_pairs(slices, scored, metric, intervals))
        )
    simultaneous_intervals = intervals.with_bonferroni_correction(len(slices))
    return evaluate_requirement_on_slices(
        rule,
        [
            (
                data_slice.value,
                data_slice.n_rows,
                simultaneous_intervals.infer(
                    metric, data_slice.restrict(scored), reference and data_slice.restrict(reference)
                ),
            )
            for data_slice in slices
        ],
    )
