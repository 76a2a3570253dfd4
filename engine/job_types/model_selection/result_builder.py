"""The result of `model_selection`, from a tuned or a raced search."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.evaluation.evaluation_input import build_sampling_design
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import MetricSummary
from engine.fitting.artifacts import AnyModel
from engine.fitting.racing.candidate_groups import group_candidates
from engine.fitting.search import Search, to_error
from engine.fitting.selected_models import RaceRecord, SearchResult
from engine.fitting.strategy import OuterEvaluation
from engine.job_types import charts
from engine.job_types.estimation import CrossValidated, evaluate_cross_validated
from engine.job_types.model_selection.results import (
    MAX_OUTER_SPLITS_SHOWN,
    BestSingle,
    BlendGain,
    CandidateScore,
    ChoiceShare,
    Family,
    ModelSelectionResult,
    OuterSplit,
    build_setting_fields,
    compute_optimism,
    compute_split_scores,
    compute_stability,
)
from engine.job_types.model_selection.spec import ModelSelectionSpec
from engine.job_types.results import build_result_fields
from engine.metrics.base import average_defined
from engine.planning.plan import Plan, Procedure
from engine.planning.portfolio import build_default_search
from engine.runtime.arrays import Floats
from engine.schema import Finding

type Settings = Sequence[dict[str, Any]]
"""The fields of `Setting`, for each candidate."""


def build_selection_result(
    plan: Plan[ModelSelectionSpec],
    cross_validated: CrossValidated,
    model: AnyModel,
    evaluation: OuterEvaluation,
    search_result: SearchResult,
    training_scores: Floats | None,
) -> ModelSelectionResult:
    """Return the job's result. `training_scores` has each candidate's score on all rows, where they were computed."""
    data, [procedure] = plan.data, plan.procedures
    search, race = procedure.search, evaluation.selected_models.race
    metric_evaluation = evaluate_cross_validated(plan, plan.scheme, [cross_validated])
    nested = metric_evaluation.single_performance.metrics[search.metric.name]
    settings = [
        build_setting_fields(procedure.models[candidate.model_index], candidate)
        for candidate in search.candidates
    ]
    candidates = _list_candidates(search_result, nested, training_scores, settings, search.uses_history)
    single_models = race.best_single if race else evaluation.selected_models
    final_single = search_result.best_candidate if race else int(search_result.weights.argmax())
    result = ModelSelectionResult(
        n_splits=len(plan.scheme),
        model=model.describe(),
        candidates=candidates,
        outer_splits=_list_outer_splits(plan, search, evaluation, settings),
        optimism=compute_optimism(search.metric, nested.estimate, search_result.score)
        if search.is_tuned
        else 0.0,
        stability=compute_stability(search, single_models.indices, settings, final_single),
        path=charts.compute_regularization_path(data, model, search.candidates, plan.spec.seed),
        **dict(metric_evaluation.single_performance),
        **charts.build_plot_fields(data, plan.table, model, evaluation.out_of_fold),
        **build_result_fields(plan, [*metric_evaluation.findings, *_check_unscored_candidates(candidates)]),
    )
    if race:
        result.families = _list_families(procedure, race, search_result)
        result.best_single, result.blend_gain = _compare_with_best_single(
            plan, evaluation, settings[final_single]
        )
        result.left_out = _list_simplifications(plan)
    return result


def _list_candidates(
    search_result: SearchResult,
    nested: MetricSummary,
    training_scores: Floats | None,
    settings: Settings,
    uses_history: bool,
) -> list[CandidateScore]:
    """Return the scores of the eligible and the selected candidates, in the order of the spec."""
    scores, weights = search_result.candidate_scores, search_result.weights
    if scores is None:
        reason = "With one candidate there is no search, and so no standard error of one."
        return [
            CandidateScore(
                **settings[0],
                train=nested.train,
                validation=nested.estimate,
                std_error=None,
                selected=True,
                reason=reason,
            )
        ]
    candidates = []
    for index in np.flatnonzero(scores.is_eligible | (weights > 0)).tolist():
        validation, std_error = scores.values[index], scores.standard_errors[index]
        null_reason: str | None
        if uses_history:
            train, null_reason = (
                None,
                "A forecaster is scored only on its backtest, and without a standard error.",
            )
        elif training_scores is None and weights[index] < 1:
            train, null_reason = None, "A race scores only the final model on its training rows."
        else:
            train = nested.train if training_scores is None else training_scores[index]
            null_reason = _explain_null_score(train, validation, std_error)
        candidates.append(
            CandidateScore(
                **settings[index],
                train=train,
                validation=validation,
                std_error=std_error,
                selected=bool(weights[index]),
                reason=null_reason,
            )
        )
    return candidates


def _explain_null_score(train: float | None, validation: float, std_error: float) -> str | None:
    if train is None or not np.isfinite([train, validation]).all():
        return "A fit failed, or the metric is undefined."
    return (
        None if np.isfinite(std_error) else "A standard error needs the metric on two or more inner splits."
    )


def _check_unscored_candidates(candidates: Sequence[CandidateScore]) -> list[Finding]:
    unscored_count = sum(not np.isfinite(np.float64(candidate.validation)) for candidate in candidates)
    if not unscored_count or len(candidates) == 1:
        return []
    outcome = "The simplest was taken." if unscored_count == len(candidates) else "They could not win."
    message = (
        f"{unscored_count} of {len(candidates)} candidates have no validation score, because a fit failed or the "
        f"primary metric is undefined on the inner folds. {outcome} Narrow the grid, or put another metric first."
    )
    return [Finding(code="candidates_without_score", message=message)]


def _list_outer_splits(
    plan: Plan[ModelSelectionSpec], search: Search, evaluation: OuterEvaluation, settings: Settings
) -> list[OuterSplit]:
    models, outer_splits = evaluation.selected_models, []
    scores = compute_split_scores(plan.data, search.metric, evaluation.out_of_fold)
    for split, score in enumerate(scores[:MAX_OUTER_SPLITS_SHOWN].tolist()):
        fields = settings[models.indices[split]]
        if len(weights := models.get_member_weights(split)) > 1:
            members = [ChoiceShare(**settings[index], share=weight) for index, weight in weights.items()]
            fields = {"name": "blend", "learner": "blend", "params": {}, "members": members}
        outer_splits.append(
            OuterSplit(
                **fields,
                score=score,
                threshold=models.decision_rule[split].threshold if search.tunes_threshold else None,
                reason=search.metric.undefined_reason if np.isnan(score) else None,
            )
        )
    return outer_splits


def _list_families(procedure: Procedure, race: RaceRecord, search_result: SearchResult) -> list[Family]:
    """Return a summary of each model of `procedure`, best first by its first-round score."""
    groups, scores = group_candidates(procedure.search), average_defined(race.first_round_scores)
    errors = np.nan_to_num(to_error(procedure.search.metric, scores), nan=np.inf)
    groups_by_model: dict[int, list[int]] = {}
    for index in np.argsort(errors, kind="stable").tolist():
        groups_by_model.setdefault(groups[index].candidates[0].model_index, []).append(index)
    return [
        Family(
            name=procedure.models[model].name,
            learner=procedure.models[model].spec.learner,
            score=scores[indices[0]],
            finished=race.survived[:, indices].mean(axis=0).max(),
            weight=sum(search_result.weights[groups[index].indices].sum() for index in indices),
        )
        for model, indices in groups_by_model.items()
    ]


def _compare_with_best_single(
    plan: Plan[ModelSelectionSpec], evaluation: OuterEvaluation, setting: dict[str, Any]
) -> tuple[BestSingle, BlendGain | None]:
    """Return the nested estimate of always selecting one candidate and, with `blend`, the paired gain over it."""
    assert evaluation.best_single_out_of_fold is not None
    metric, intervals = (
        plan.procedures[0].search.metric,
        IntervalEstimator(plan.spec.interval_method, plan.spec.confidence),
    )
    design = build_sampling_design(plan.data, plan.scheme, evaluation.out_of_fold)
    blended = ScoredPredictions(design, evaluation.out_of_fold.predictions, None, True)
    single = ScoredPredictions(design, evaluation.best_single_out_of_fold.predictions, None, True)

    def build_estimate_fields(*scored: ScoredPredictions) -> dict[str, Any]:
        inference = intervals.infer(metric, *scored)
        return {
            "metric": metric.name,
            "estimate": inference.estimate,
            "interval": inference.interval,
            "reason": inference.reason,
        }

    difference = (blended, single) if metric.higher_is_better else (single, blended)
    gain = BlendGain(**build_estimate_fields(*difference)) if plan.spec.blend else None
    return BestSingle(**setting, **build_estimate_fields(single)), gain


def _list_simplifications(plan: Plan[ModelSelectionSpec]) -> list[str] | None:
    """Return the default search's `left_out` if the plan has its models, as a resubmitted spec does."""
    default = build_default_search(plan.data, plan.spec.effort, plan.spec.metrics)
    is_default = [model.name for model in default.models] == [
        model.name for model in plan.procedures[0].models
    ]
    return default.simplifications or None if is_default else None
