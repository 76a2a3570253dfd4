"""`model_selection`: choose among models, and estimate the whole procedure by nested cross-validation."""

import numpy as np

from engine.fitting.outer_evaluation import create_strategy
from engine.fitting.search import Search, to_error
from engine.fitting.selected_models import SearchResult
from engine.fitting.strategy import OuterEvaluation
from engine.fitting.tuner import Tuner
from engine.job_types.estimation import (
    build_cross_validated,
    dump_artifacts,
    evaluate_search,
    fit_final_model,
)
from engine.job_types.model_selection.result_builder import build_selection_result
from engine.job_types.model_selection.results import SELECTED_MODEL_NAME, compute_split_scores
from engine.job_types.model_selection.spec import ModelSelectionSpec
from engine.job_types.results import Outcome
from engine.limits import Limits
from engine.planning.models import assign_model_names
from engine.planning.plan import Plan
from engine.planning.portfolio import build_default_search
from engine.planning.procedures import plan_procedure, with_race
from engine.planning.steps import plan_data, plan_outer_splits, with_evaluation, with_procedures
from engine.table import Table


def plan(spec: ModelSelectionSpec, table: Table, limits: Limits) -> Plan[ModelSelectionSpec]:
    base_plan = plan_data(spec, table, limits, assign_model_names(spec.models or []), spec.outer)
    is_default = spec.models is None and not spec.exhaustive_search_field
    base_plan = base_plan.with_spec_fields(
        {name: is_default for name in ("blend", "race") if getattr(spec, name) is None}
    )
    outer = plan_outer_splits(base_plan, spec.outer, "outer")
    models = assign_model_names(
        spec.models or build_default_search(base_plan.data, spec.effort, base_plan.spec.metrics).models
    )
    procedure = plan_procedure(base_plan, outer, models, spec.stop_when_converged)
    procedure = with_race(
        procedure, spec.effort, prunes=bool(base_plan.spec.race), blends=bool(base_plan.spec.blend)
    )
    return with_evaluation(
        with_procedures(base_plan, outer, [procedure]), [SELECTED_MODEL_NAME], outer.n_splits
    )


def run(plan: Plan[ModelSelectionSpec]) -> Outcome:
    strategy = create_strategy(plan.data, plan.procedures[0].search, plan.spec.seed, plan.scheme)
    evaluation, search_result = evaluate_search(plan, strategy)
    training_scores = None
    # Computed before the metrics allocate their memory. A race does not fit every candidate on all rows.
    if isinstance(strategy, Tuner) and search_result.candidate_scores:
        full_split = strategy.build_full_split(plan.scheme.batches[0].partition)
        training_scores = strategy.score_training_rows(
            full_split, search_result.candidate_scores.decision_rule[None]
        )[0]
    search_result = _apply_final_rule(plan, strategy.search, evaluation, search_result)
    final = fit_final_model(strategy, search_result)
    model = build_cross_validated(plan, plan.scheme, SELECTED_MODEL_NAME, strategy.search, evaluation, final)
    result = build_selection_result(plan, model, final.model, evaluation, search_result, training_scores)
    return Outcome(result, dump_artifacts(plan, [model]))


def _apply_final_rule(
    plan: Plan[ModelSelectionSpec], search: Search, evaluation: OuterEvaluation, search_result: SearchResult
) -> SearchResult:
    """Return `search_result` with the final model that `plan.spec.final` names. A tie goes to the simplest."""
    selected = evaluation.selected_models.indices
    match plan.spec.final:
        case "refit":
            return search_result
        case "most_frequent":
            merits = np.bincount(selected, minlength=len(search.candidates))[search.complexity_order]
        case "best_outer_split":
            scores = compute_split_scores(plan.data, search.metric, evaluation.out_of_fold)
            errors = np.nan_to_num(to_error(search.metric, scores), nan=np.inf)
            merits = np.isin(search.complexity_order, selected[errors == errors.min()]).astype(np.intp)
    return search_result.with_final_candidate(int(search.complexity_order[merits.argmax()]))
