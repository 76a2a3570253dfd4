"""`fit`: one model on all the rows."""

from typing import Literal

from pydantic import Field

from engine.data.series_order import SeriesOrder
from engine.fitting.artifacts import dump_model
from engine.fitting.outer_evaluation import create_strategy
from engine.job_types.charts import Drawn, build_plot_fields
from engine.job_types.estimation import fit_final_model
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.learners.description import Description
from engine.limits import Limits
from engine.planning.base_specs import ModelsSpec
from engine.planning.models import ModelSpec
from engine.planning.plan import Plan
from engine.planning.procedures import plan_model
from engine.planning.steps import plan_data, with_procedures
from engine.table import Table


class FitSpec(ModelsSpec):
    """Fit one model on all the rows."""

    kind: Literal["fit"]
    model: ModelSpec


class FitResult(Drawn, Result):
    kind: Literal["fit"] = "fit"
    model: Description
    training_metrics: dict[str, float | None]
    """On the training rows, so they are optimistically biased. Cross-validate to estimate performance on new rows."""
    reasons: dict[str, str] = Field(default={})
    """Why a training metric is null."""


def plan(spec: FitSpec, table: Table, limits: Limits) -> Plan[FitSpec]:
    models = {"model": spec.model}
    base_plan = plan_data(spec, table, limits, models)
    return with_procedures(base_plan, None, [plan_model(base_plan, None, spec.model, "model")])


def run(plan: Plan[FitSpec]) -> Outcome:
    data, [procedure] = plan.data, plan.procedures
    strategy = create_strategy(data, procedure.search, plan.spec.seed)
    final = fit_final_model(strategy, strategy.select_final_model())
    truth, train = data.truth, final.train
    if train is None:  # A forecaster predicts each row but its series' first, from the rows before it.
        order = SeriesOrder.from_data(data)
        rows = order.rows[order.ages > 0]
        truth, train = truth.take(rows), final.model.predict_features(data.inputs.take(rows))
    scores = {metric: float(metric.score(truth, train)) for metric in plan.metrics}
    result = FitResult(
        model=final.model.describe(),
        training_metrics={metric.name: score for metric, score in scores.items()},
        reasons={metric.name: metric.undefined_reason for metric, score in scores.items() if score != score},
        **build_plot_fields(data, plan.table, final.model),
        **build_result_fields(plan, final.findings),
    )
    return Outcome(result, {f"model/{procedure.name}": dump_model(final.model)})
