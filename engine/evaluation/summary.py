"""Metrics, pairwise comparisons and verdicts from predictions, for every job type that estimates performance."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.evaluation.backtest_scores import count_series_without_scale, score_series, score_steps
from engine.evaluation.checks import model_quality
from engine.evaluation.checks.decisions import check_single_predicted_class, check_threshold_condition
from engine.evaluation.class_scores import compute_class_tables
from engine.evaluation.curves import compute_curves
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.methods import Inference
from engine.evaluation.intervals.scored_predictions import map_metrics
from engine.evaluation.lift import compute_lift
from engine.evaluation.pairs import Pair, compare_all_pairs
from engine.evaluation.reliability import check_interval_reliability
from engine.evaluation.requirement_evaluation import evaluate_rule
from engine.evaluation.requirements import Judgement, get_worst_verdict
from engine.evaluation.results import (
    MAX_REPORTED_SPLITS,
    MetricSummary,
    Performance,
    Residuals,
    to_finite_or_none,
)
from engine.evaluation.slices import evaluate_slices
from engine.evaluation.spec import PerformanceSpec
from engine.metrics.base import Metric
from engine.schema import Finding
from engine.table import Column, Table

MAX_RESIDUALS = 500
_WEAK_MODEL_CODES = "no_better_than_baseline", "one_class_predicted"


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The evaluation of models that were scored on the same rows. Dictionaries are keyed by model name."""

    performances: dict[str, Performance]
    pairs: list[Pair]
    requirements: list[Judgement]
    findings_by_model: dict[str, list[Finding]]

    @property
    def verdict_fields(self) -> dict[str, Any]:
        return {"requirements": self.requirements or None, "verdict": get_worst_verdict(self.requirements)}

    @property
    def single_performance(self) -> Performance:
        """The performance of a job's one model, with the verdict."""
        [performance] = self.performances.values()
        return performance.model_copy(update=self.verdict_fields)

    @property
    def findings(self) -> list[Finding]:
        """All models' findings. One that not every model shares is prefixed with the names of its models."""
        # If another model is sound, a weak model that no rule names is a valid result, not a critical finding.
        is_sound = {
            name: not any(finding.undermines_answer for finding in model_findings)
            for name, model_findings in self.findings_by_model.items()
        }
        required_models = {result.model for result in self.requirements}
        shared: dict[tuple[str, str, bool], tuple[Finding, list[str]]] = {}
        for name, findings in self.findings_by_model.items():
            for finding in findings:
                if (
                    finding.code in _WEAK_MODEL_CODES
                    and name not in required_models
                    and any(is_sound.values())
                ):
                    finding = finding.model_copy(update={"undermines_answer": False})
                key = finding.code, finding.message, bool(finding.undermines_answer)
                shared.setdefault(key, (finding, []))[1].append(name)
        return [
            finding
            if len(names) >= len(self.findings_by_model)
            else finding.model_copy(update={"message": f"{', '.join(names)}: {finding.message}"})
            for finding, names in shared.values()
        ]


@np.errstate(over="ignore", invalid="ignore")
def evaluate_models(
    models: Sequence[EvaluationInput],
    spec: PerformanceSpec,
    table: Table,
    metrics: Sequence[Metric],
    intervals: IntervalEstimator,
) -> EvaluationResult:
    """Return the performances, pairwise differences, requirement results and findings of `models`."""
    columns = [table.column(name) for name in spec.slice_columns]
    performances, findings = {}, {}
    for model in models:
        performance, model_findings = _compute_performance(model, table, columns, metrics, intervals)
        inverted = (
            model_quality.check_inverted_scores(model.data, model.scored.predictions)
            if not model.baselines.is_resampled
            else []
        )
        model_findings += inverted or model_quality.check_against_baselines(model, metrics)
        threshold = model.threshold
        model_findings += [
            *check_single_predicted_class(model, metrics, threshold),
            *check_threshold_condition(performance, threshold),
        ]
        performances[model.name], findings[model.name] = performance, model_findings
    for a, b in combinations(models, 2):
        is_required_pair = any({rule.model, rule.over} == {a.name, b.name} for rule in spec.require)
        findings[b.name] += model_quality.check_identical_predictions(
            a, b, is_required_pair or len(models) == 2
        )
    requirement_results = [evaluate_rule(rule, models, table, intervals) for rule in spec.require]
    return EvaluationResult(
        performances, compare_all_pairs(models, metrics, intervals), requirement_results, findings
    )


def _compute_performance(
    evaluation_input: EvaluationInput,
    table: Table,
    columns: Sequence[Column],
    requested_metrics: Sequence[Metric],
    intervals: IntervalEstimator,
) -> tuple[Performance, list[Finding]]:
    scored, design = evaluation_input.scored, evaluation_input.design
    metrics = [
        metric for metric in requested_metrics if metric.name not in evaluation_input.unavailable_metrics
    ]

    def summarize(metric: Metric) -> tuple[Inference, MetricSummary]:
        inference = intervals.infer(metric, scored)
        return inference, _summarize_metric(evaluation_input, metric, inference, intervals.name)

    summaries = dict(zip(metrics, map_metrics(summarize, metrics, design), strict=True))
    performance = Performance(
        metrics={
            metric.name: summaries[metric][1]
            if metric in summaries
            else _build_unavailable_summary(intervals.name, evaluation_input.unavailable_metrics[metric.name])
            for metric in requested_metrics
        }
    )
    first_repeat = design.first_repeat
    match evaluation_input.data.target:
        case RegressionTarget():
            performance.residuals = _sample_residuals(evaluation_input, first_repeat.stop)
            if evaluation_input.data.exposure:
                performance.lift = compute_lift(
                    design.truth.take(first_repeat), scored.predictions.predicted_values[first_repeat]
                )
        case ClassificationTarget():
            if not np.isnan(scored.predictions.values[:, 0]).any():
                performance.confusion_matrix, performance.per_class = compute_class_tables(scored)
            performance.curves = compute_curves(
                design.truth.take(first_repeat), scored.predictions.take(first_repeat)
            )
    if design.data.backtest:
        performance.by_step = score_steps(evaluation_input, metrics[0])
        performance.worst_series, performance.fraction_of_series_better = score_series(
            evaluation_input, metrics[0], table
        )
    if columns:
        column_results = [evaluate_slices(evaluation_input, column, metrics, intervals) for column in columns]
        performance.slices = [item for slices, _ in column_results for item in slices]
        performance.slice_gaps = [item for _, gaps in column_results for item in gaps]
    return performance, check_interval_reliability(design, metrics[0], summaries[metrics[0]][0])


def _build_unavailable_summary(method: str, reason: str) -> MetricSummary:
    nulls: dict[str, Any] = dict.fromkeys(("estimate", "interval", "train", "baseline", "split_mean"))
    return MetricSummary(**nulls, interval_method=method, per_split=[], reason=reason)


def _summarize_metric(
    evaluation_input: EvaluationInput, metric: Metric, inference: Inference, method: str
) -> MetricSummary:
    scored = evaluation_input.scored
    per_split = scored.score_splits(metric)
    finite = per_split[np.isfinite(per_split)]
    reference_values = {
        name: to_finite_or_none(baseline.get_estimate(metric))
        for name, baseline in evaluation_input.baselines.get_for_metric(metric).items()
    }
    if scored.train_predictions is not None:
        reference_values["train"] = to_finite_or_none(scored.compute_training_score(metric))
    estimate = to_finite_or_none(inference.estimate)
    nulls = [name for name, value in reference_values.items() if value is None]
    nulls += ["per_split"] if len(finite) < len(per_split) else []
    reasons = [inference.reason, f"{', '.join(nulls)}: {metric.undefined_reason}" if nulls else None]
    if scored.train_predictions is None:
        cause = "is scored only on its backtest" if evaluation_input.uses_history else "was fitted elsewhere"
        reasons.append(f"train: the model {cause}.")
    return MetricSummary(
        estimate=estimate,
        interval=inference.interval,
        interval_method=method,
        train=reference_values.get("train"),
        baseline=reference_values.get("baseline"),
        last_value=reference_values.get("last_value"),
        seasonal=reference_values.get("seasonal"),
        strongest_baseline=evaluation_input.baselines.find_strongest(metric, scored),
        split_mean=float(finite.sum()) / len(finite) if len(finite) else None,
        per_split=[to_finite_or_none(value) for value in per_split[:MAX_REPORTED_SPLITS].tolist()],
        n_series_without_scale=count_series_without_scale(scored.design) if metric.needs_scales else None,
        reason=inference.reason if estimate is None else " ".join(filter(None, reasons)) or None,
    )


def _sample_residuals(evaluation_input: EvaluationInput, n_entries: int) -> Residuals:
    """Return the actual and predicted values of an evenly spaced sample of the first `n_entries` entries."""
    size = min(n_entries, MAX_RESIDUALS)
    entries = np.arange(size) * n_entries // size
    rows = evaluation_input.design.rows[entries]
    return Residuals(
        rows=evaluation_input.data.rows[rows].tolist(),
        actual=evaluation_input.data.observed_y[rows].tolist(),
        predicted=evaluation_input.data.to_totals(
            evaluation_input.scored.predictions.predicted_values[entries], rows
        ).tolist(),
    )
