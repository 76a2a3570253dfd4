"""`compare`: several models on the same splits, with the differences between them."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from engine.evaluation.pairs import Pair
from engine.evaluation.requirements import Judgement, Verdict
from engine.evaluation.results import Performance
from engine.job_types.estimation import cross_validate, dump_artifacts, evaluate_cross_validated
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.job_types.same_splits import plan_on_same_splits
from engine.learners.description import Description
from engine.limits import Limits
from engine.planning.base_specs import EstimatingSpec
from engine.planning.models import ModelSpec, assign_model_names
from engine.planning.plan import Plan
from engine.resampling.spec import Resampling
from engine.schema import optional
from engine.table import Table


class CompareSpec(EstimatingSpec):
    """Test models, tuned or not, on identical splits, and say which differences are real."""

    kind: Literal["compare"]
    models: Annotated[list[ModelSpec], Field(min_length=2, max_length=20)]
    resampling: Resampling = Resampling()


class ComparedModel(Performance):
    name: str
    model: Description
    """As fitted on all rows."""


class CompareResult(Result):
    kind: Literal["compare"] = "compare"
    n_splits: int
    models: list[ComparedModel]
    """In the order of the spec."""
    pairs: list[Pair]
    """Every pair, on every metric."""
    requirements: list[Judgement] | None = optional()
    verdict: Verdict | None = optional()
    """The worst among the requirements."""


def plan(
    spec: CompareSpec, table: Table, limits: Limits, predictions: Mapping[str, Table] | None
) -> Plan[CompareSpec]:
    return plan_on_same_splits(
        spec, assign_model_names(spec.models), spec.resampling, table, limits, predictions
    )


def run(plan: Plan[CompareSpec]) -> Outcome:
    names = [model.name for model in plan.spec.models]
    models = sorted(cross_validate(plan), key=lambda model: names.index(model.name))
    evaluation = evaluate_cross_validated(plan, plan.scheme, models)
    result = CompareResult(
        n_splits=len(plan.scheme),
        models=[
            ComparedModel(
                name=model.name, model=model.final.describe(), **dict(evaluation.performances[model.name])
            )
            for model in models
        ],
        pairs=evaluation.pairs,
        **evaluation.verdict_fields,
        **build_result_fields(plan, evaluation.findings),
    )
    return Outcome(result, dump_artifacts(plan, models))
