"""`score`: the performance of given predictions and of stored models, and their pairwise differences."""

from typing import Literal

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.targets import get_positive_index
from engine.evaluation.baselines.naive import Baselines
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.replicates import compute_replicates
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.pairs import Pair
from engine.evaluation.requirements import Judgement, Verdict
from engine.evaluation.results import Performance
from engine.evaluation.summary import evaluate_models
from engine.fitting.artifacts import dump_predictions
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.job_types.score.degradation import check_degradation
from engine.job_types.score.planning import ScorePlan, ScoreSpec, plan
from engine.job_types.score.stored import Source
from engine.metrics.base import make_single_part
from engine.metrics.registry import METRICS
from engine.metrics.threshold import Threshold, find_best_threshold
from engine.resampling.splits import BootstrapSplits
from engine.schema import optional

__all__ = ["ScoreResult", "ScoreSpec", "plan", "run"]


class ScoredModel(Performance):
    name: str
    threshold: float | None = optional()
    """A tuned one is the best on all rows. The metrics use, for each fifth of the rows, the best on the others."""
    source: Source | None = optional()
    """For a model that was given by `job_id`."""


class ScoreResult(Result):
    kind: Literal["score"] = "score"
    n_resamples: int
    resampled: str
    """`rows`, `groups`, `series` or `runs of time`."""
    models: list[ScoredModel]
    """In the order of the spec."""
    pairs: list[Pair]
    """Every pair, on every metric that both have."""
    requirements: list[Judgement] | None = optional()
    verdict: Verdict | None = optional()
    """The worst among the requirements."""


def _apply_threshold(
    plan: ScorePlan, predictions: Predictions, rule: Threshold | None
) -> tuple[Predictions, float | None]:
    """Return `predictions` thresholded by `rule`, and the threshold on all rows. Tuning is cross-fitted."""
    if rule is None or predictions.probabilities is None:
        return predictions, None
    data, folds = plan.data, plan.threshold_folds
    positive_index = get_positive_index(data.target)
    probabilities = predictions.probabilities[:, positive_index]
    overall_threshold = find_best_threshold(rule, data.truth, probabilities)
    if folds is None or isinstance(rule, int | float):
        return predictions.with_threshold(overall_threshold, positive_index), overall_threshold
    thresholds = np.empty(data.n_rows)
    for train, test in map(folds.get_split_rows, range(len(folds))):
        thresholds[test] = find_best_threshold(rule, data.truth.take(train), probabilities[train])
    return predictions.with_threshold(thresholds, positive_index), overall_threshold


def _build_intervals(plan: ScorePlan, models: list[EvaluationInput]) -> IntervalEstimator:
    """Return intervals with replicates of `models`, and of each full-length baseline that a requirement names."""
    spec, [resamples] = plan.spec, plan.scheme.batches
    if spec.interval_method != "adaptive":
        return IntervalEstimator(spec.interval_method, spec.confidence)
    metrics_by_model = {
        item.scored: [metric for metric in plan.metrics if metric.name not in item.unavailable_metrics]
        for item in models
    }
    baselines = models[0].baselines
    for name, metric in {(rule.over, METRICS[rule.metric]) for rule in spec.require if rule.over}:
        resolved = baselines.resolve_name(name, metric)
        if resolved and (baseline := baselines.get_for_metric(metric)[resolved]).design is models[0].design:
            metrics_by_model[baseline] = list({*metrics_by_model.get(baseline, ()), metric})
    assert isinstance(resamples, BootstrapSplits)
    replicate_scores = compute_replicates(
        plan.data.truth, [(scored.predictions, item) for scored, item in metrics_by_model.items()], resamples
    )
    values = {
        (scored, name): item[name]
        for scored, item in zip(metrics_by_model, replicate_scores, strict=True)
        for name in item
    }
    return IntervalEstimator(spec.interval_method, spec.confidence, values)


def run(plan: ScorePlan) -> Outcome:
    spec, data = plan.spec, plan.data
    rules = [
        (spec.threshold if source.threshold is None else source.threshold)
        if provider.supports_threshold
        else None
        for source, provider in zip(spec.sources, plan.providers, strict=True)
    ]
    thresholded = [
        _apply_threshold(plan, provider.predict(), rule)
        for provider, rule in zip(plan.providers, rules, strict=True)
    ]
    predictions, thresholds = zip(*thresholded, strict=True)
    out_of_folds = [
        OutOfFold(
            np.arange(data.n_rows), make_single_part(data.n_rows), model_predictions, make_single_part(1)
        )
        for model_predictions in predictions
    ]
    design = SamplingDesign.from_out_of_fold(data, out_of_folds[0], np.inf)
    baselines = Baselines(
        design, None, spec.threshold, plan.forecasts.forecast_naive() if plan.forecasts else None
    )
    evaluation_inputs = [
        EvaluationInput(
            provider.name,
            ScoredPredictions(design, model_predictions),
            baselines,
            rule,
            {
                name: provider.explain_unsupported_metric(name)
                for name in spec.metrics or ()
                if not provider.supports_metric(name)
            },
        )
        for provider, model_predictions, rule in zip(plan.providers, predictions, rules, strict=True)
    ]
    evaluation, models = (
        evaluate_models(
            evaluation_inputs, spec, plan.table, plan.metrics, _build_intervals(plan, evaluation_inputs)
        ),
        [],
    )
    for index, (provider, threshold) in enumerate(zip(plan.providers, thresholds, strict=True)):
        model = ScoredModel(
            name=provider.name, threshold=threshold, **dict(evaluation.performances[provider.name])
        )
        if "labels" not in provider.prediction_types:
            model.confusion_matrix = model.per_class = None
        if "ranks" not in provider.prediction_types:
            model.curves = None
        if applied := plan.applied_models.get(index):
            model.source = applied.stored.describe_source(
                str(spec.sources[index].job_id), applied.inputs, data, plan.table
            )
            evaluation.findings_by_model[provider.name] += [
                *check_degradation(model.source, model, data.n_rows),
                *applied.findings,
            ]
        models.append(model)
    result = ScoreResult(
        n_resamples=spec.resamples if spec.interval_method == "adaptive" else 0,
        resampled=plan.units.unit_name,
        models=models,
        pairs=evaluation.pairs,
        **evaluation.verdict_fields,
        **build_result_fields(plan, evaluation.findings),
    )
    artifacts = {
        f"predictions/{provider.name}": dump_predictions(model_predictions, data)
        for provider, model_predictions in zip(plan.providers, out_of_folds, strict=True)
    }
    return Outcome(result, artifacts)
