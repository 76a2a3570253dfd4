"""`cross_validation`: one model's performance on held-out rows."""

from collections.abc import Mapping
from typing import Literal

from engine.evaluation.results import Performance
from engine.job_types.charts import Drawn, build_plot_fields
from engine.job_types.estimation import FinalFit, cross_validate, dump_artifacts, evaluate_cross_validated
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.job_types.same_splits import plan_on_same_splits
from engine.learners.description import Description
from engine.limits import Limits
from engine.planning.base_specs import EstimatingSpec
from engine.planning.models import ModelSpec
from engine.planning.plan import Plan
from engine.resampling.spec import Resampling
from engine.table import Table


class CrossValidationSpec(EstimatingSpec):
    """Estimate how well one model does on rows that it has not seen."""

    kind: Literal["cross_validation"]
    model: ModelSpec
    resampling: Resampling = Resampling()


class CrossValidationResult(Drawn, Performance, Result):
    kind: Literal["cross_validation"] = "cross_validation"
    n_splits: int
    model: Description
    """As fitted on all rows."""


def plan(
    spec: CrossValidationSpec, table: Table, limits: Limits, predictions: Mapping[str, Table] | None
) -> Plan[CrossValidationSpec]:
    return plan_on_same_splits(spec, {"model": spec.model}, spec.resampling, table, limits, predictions)


def run(plan: Plan[CrossValidationSpec]) -> Outcome:
    models = cross_validate(plan)
    evaluation, final = evaluate_cross_validated(plan, plan.scheme, models), models[0].final
    result = CrossValidationResult(
        n_splits=len(plan.scheme),
        model=final.describe(),
        **dict(evaluation.single_performance),
        **(
            build_plot_fields(plan.data, plan.table, final.model, models[0].out_of_fold)
            if isinstance(final, FinalFit)
            else {}
        ),
        **build_result_fields(plan, evaluation.findings),
    )
    return Outcome(result, dump_artifacts(plan, models))
