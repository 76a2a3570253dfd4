"""Fitting and evaluation, for the job types that estimate a model's performance.

`CrossValidated` is the interface between the two steps. It is built from a search or from an external model's
predictions, and `evaluate_cross_validated` treats both alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from engine.data.predictions import OutOfFold, Predictions
from engine.evaluation.baselines.naive import Baselines
from engine.evaluation.checks import model_quality
from engine.evaluation.checks.grid import check_grid_edge
from engine.evaluation.evaluation_input import EvaluationInput, build_sampling_design
from engine.evaluation.importance import compute_importance
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import Importance
from engine.evaluation.summary import EvaluationResult, evaluate_models
from engine.fitting.artifacts import AnyModel, dump_model, dump_predictions, dump_splits
from engine.fitting.outer_evaluation import create_strategy, evaluate_outer_splits, fit_selected_model
from engine.fitting.search import Search
from engine.fitting.selected_models import SearchResult
from engine.fitting.strategy import OuterEvaluation, SearchStrategy
from engine.learners.description import Description
from engine.planning.base_specs import EstimatingSpec, Spec
from engine.planning.external import ExternalFit
from engine.planning.plan import Plan
from engine.resampling.schemes import RepeatedSplits
from engine.schema import Finding


@dataclass(frozen=True, eq=False)
class FinalFit:
    model: AnyModel
    train: Predictions | None
    """The model's predictions for its training rows, which are all rows. None for a forecasting model."""
    findings: list[Finding]

    @property
    def n_features(self) -> int:
        return len(self.model.features)

    def describe(self) -> Description:
        return self.model.describe()


@dataclass(frozen=True, eq=False)
class CrossValidated:
    """A procedure's predictions for the test rows of the outer splits, and its model on all rows."""

    name: str
    out_of_fold: OutOfFold
    """With thresholds applied."""
    final: FinalFit | ExternalFit
    findings: Sequence[Finding]
    """From the fits on the splits."""
    is_tuned: bool
    """Whether each training set ran a search, which widens the intervals."""
    expects_low_training_error: bool
    """Whether training errors far below the test errors are to be expected."""
    uses_features: bool
    importance: Callable[[EvaluationInput], list[Importance]] | None
    """None for an external model, for which planning rejects `importance`."""


def fit_final_model(strategy: SearchStrategy, search_result: SearchResult) -> FinalFit:
    """Return the model that `search_result` selects, fitted on all rows."""
    model, train = fit_selected_model(strategy, search_result)
    return FinalFit(
        model, train, [*model.findings, *check_grid_edge(strategy.data, strategy.search, search_result)]
    )


def evaluate_search(plan: Plan[Spec], strategy: SearchStrategy) -> tuple[OuterEvaluation, SearchResult]:
    """Return the evaluation of `strategy` on the outer splits of `plan`, and its search on all rows."""
    evaluation = evaluate_outer_splits(strategy, plan.scheme, needs_probabilities(plan), selects_final=True)
    assert evaluation.search_result is not None
    return evaluation, evaluation.search_result


def needs_probabilities(plan: Plan[Spec]) -> bool:
    return any(metric.prediction_type == "probabilities" for metric in plan.metrics)


def cross_validate_procedure(plan: Plan[Spec], name: str, strategy: SearchStrategy) -> CrossValidated:
    """Return the out-of-fold predictions and the final model of `strategy`, under `name`."""
    evaluation, search_result = evaluate_search(plan, strategy)
    final = fit_final_model(strategy, search_result)
    return build_cross_validated(plan, plan.scheme, name, strategy.search, evaluation, final)


def cross_validate(plan: Plan[Spec]) -> list[CrossValidated]:
    """Return each of the plan's procedures, and then its external models."""
    job_scheme = plan.scheme if len(plan.procedures) + len(plan.external) == 1 else None
    models = [
        cross_validate_procedure(
            plan, procedure.name, create_strategy(plan.data, procedure.search, plan.spec.seed, job_scheme)
        )
        for procedure in plan.procedures
    ]
    return models + [_from_external_fit(name, fit) for name, fit in plan.external.items()]


def _from_external_fit(name: str, fit: ExternalFit) -> CrossValidated:
    return CrossValidated(
        name,
        fit.out_of_fold,
        fit,
        findings=(),
        is_tuned=fit.params.tuned,
        expects_low_training_error=fit.params.fits_closely or fit.params.tuned,
        uses_features=True,
        importance=None,
    )


def build_cross_validated(
    plan: Plan[Spec],
    scheme: RepeatedSplits,
    name: str,
    search: Search,
    evaluation: OuterEvaluation,
    final: FinalFit,
) -> CrossValidated:
    """Return the `evaluation` of `search` on `scheme`, combined with its `final` model."""
    first = search.candidates[0]
    final_codes = {finding.code for finding in final.findings}
    return CrossValidated(
        name,
        evaluation.out_of_fold,
        final,
        findings=[finding for finding in evaluation.findings if finding.code not in final_codes],
        is_tuned=search.is_tuned,
        expects_low_training_error=len(search.candidates) > 1
        or first.learner.interpolates_training_rows(first.params),
        uses_features=any(candidate.learner.needs_features for candidate in search.candidates),
        importance=partial(
            compute_importance,
            scheme,
            search.metric,
            evaluation.out_of_fold,
            evaluation.selected_models,
            plan.spec.seed,
            plan.spec.confidence,
        ),
    )


def build_evaluation_inputs(
    plan: Plan[Spec], scheme: RepeatedSplits, models: Sequence[CrossValidated]
) -> list[EvaluationInput]:
    design = build_sampling_design(plan.data, scheme, models[0].out_of_fold)
    baselines = Baselines(design, scheme, plan.spec.threshold)
    return [
        EvaluationInput(
            model.name,
            ScoredPredictions(design, model.out_of_fold.predictions, model.final.train, model.is_tuned),
            baselines,
            plan.spec.threshold,
            uses_features=model.uses_features,
            uses_history=isinstance(model.final, FinalFit) and model.final.train is None,
        )
        for model in models
    ]


def evaluate_cross_validated(
    plan: Plan[EstimatingSpec], scheme: RepeatedSplits, models: Sequence[CrossValidated]
) -> EvaluationResult:
    """Return the metrics, pairwise differences, requirements and findings of `models`, tested on `scheme`."""
    spec, evaluation_inputs = plan.spec, build_evaluation_inputs(plan, scheme, models)
    evaluation = evaluate_models(
        evaluation_inputs,
        spec,
        plan.table,
        plan.metrics,
        IntervalEstimator(spec.interval_method, spec.confidence),
    )
    findings = {}
    for model, evaluation_input in zip(models, evaluation_inputs, strict=True):
        if spec.importance and model.importance:
            evaluation.performances[model.name].importance = model.importance(evaluation_input)
        model_findings = [*model.findings, *model.final.findings, *evaluation.findings_by_model[model.name]]
        findings[model.name] = model_findings + (
            _check_fit(plan, model, evaluation_input) if model.uses_features else []
        )
    return replace(evaluation, findings_by_model=findings)


def _check_fit(plan: Plan[Spec], model: CrossValidated, evaluation_input: EvaluationInput) -> list[Finding]:
    findings = model_quality.check_overfitting(evaluation_input, model.expects_low_training_error)
    findings += model_quality.check_near_perfect_score(evaluation_input, plan.strengths)
    if model.final.n_features < len(plan.data.inputs.features):
        return findings  # The unexplained signal may be in a feature that the model was not given.
    return findings + model_quality.check_underfitting(evaluation_input, plan.strengths)


def dump_artifacts(plan: Plan[Spec], models: Sequence[CrossValidated]) -> dict[str, bytes]:
    artifacts = {"splits": dump_splits(plan.scheme, plan.data)}
    for model in models:
        artifacts[f"predictions/{model.name}"] = dump_predictions(model.out_of_fold, plan.data)
        if isinstance(model.final, FinalFit):
            artifacts[f"model/{model.name}"] = dump_model(model.final.model)
    return artifacts
