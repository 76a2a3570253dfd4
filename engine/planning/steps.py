"""The planning steps that job types share. Each returns a new value and does not mutate its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation import importance
from engine.evaluation.checks.duplicate_rows import find_duplicate_rows
from engine.evaluation.spec import validate_performance_fields
from engine.learners.registry import ALL_LEARNERS
from engine.limits import Limits
from engine.planning.auto import JOB_TYPES_WITH_AUTO_MODELS
from engine.planning.backtest import with_backtest
from engine.planning.base_specs import EstimatingSpec, ModelsSpec
from engine.planning.duplicates import group_duplicate_rows
from engine.planning.external import JOB_TYPES_WITH_EXTERNAL_MODELS
from engine.planning.forecasting import (
    count_default_splits,
    find_first_training_rows,
    list_forecast_metrics,
    plan_timeline,
)
from engine.planning.models import ModelSpec, resolve_model_features
from engine.planning.outer import OuterSplits
from engine.planning.plan import Plan, Procedure
from engine.planning.procedures import add_outer_predictions_estimate, add_search_estimate
from engine.planning.resource_estimate import ResourceEstimate
from engine.planning.roles import prepare_data
from engine.resampling.defaults import build_resampler
from engine.resampling.spec import Resampling
from engine.table import Table


def plan_data[M: ModelsSpec](
    spec: M, table: Table, limits: Limits, models: Mapping[str, ModelSpec], outer: Resampling | None = None
) -> Plan[M]:
    """Return a plan with each column in its role. `models` is keyed by the field of each model."""
    reserved = [
        resampling.column
        for resampling in (outer, spec.inner)
        if resampling and resampling.column is not None
    ]
    for field, model in models.items():
        if model.is_external and spec.kind not in JOB_TYPES_WITH_EXTERNAL_MODELS:
            raise InputError(
                f"{field}.learner: a {spec.kind} job fits its models itself. An external model can be used in "
                "cross_validation or compare."
            )
        if model.is_auto and spec.kind not in JOB_TYPES_WITH_AUTO_MODELS:
            raise InputError(
                f"{field}.learner: a {spec.kind} job cannot use auto. Use one of "
                f"{', '.join(JOB_TYPES_WITH_AUTO_MODELS)}, "
                "or a model_selection job without `models`, which runs the same search."
            )
    learners = {
        field: ALL_LEARNERS[model.learner] for field, model in models.items() if model.learner in ALL_LEARNERS
    }
    prepared = prepare_data(spec, table, learners, reserved)
    data = _add_model_features(prepared.data, table, models)
    if data.y.min() == data.y.max():
        unit = f" per unit of {spec.exposure!r}" if data.exposure else ""
        raise InputError(
            f"target: every row of {spec.target!r} is {data.y[0]:g}{unit}, so there is nothing to predict."
        )
    data, findings = plan_timeline(
        spec.model_copy(update=prepared.resolved_fields), data, table, models, outer
    )
    original_rows = None if data.timeline else find_duplicate_rows(data, table)
    if original_rows is not None:
        resamplings = {
            "outer" if spec.kind == "model_selection" else "resampling": outer,
            "inner": spec.inner,
        }
        given = {field: resampling for field, resampling in resamplings.items() if resampling}
        data = group_duplicate_rows(data, table, original_rows, given)
    estimate = ResourceEstimate(limits, retained_bytes=8 * data.n_rows * (len(data.inputs.features) + 4))
    plan = Plan(
        spec, table, data, estimate, [*prepared.findings, *findings], reserved, original_rows=original_rows
    )
    plan = plan.with_spec_fields(prepared.resolved_fields)
    if not data.timeline:
        return plan
    setup, metrics = data.timeline.setup, prepared.resolved_fields["metrics"]
    if spec.metrics is None:
        metrics = list(
            dict.fromkeys(
                [
                    *list_forecast_metrics(data.y[find_first_training_rows(data, outer, setup.horizon)]),
                    *metrics,
                ]
            )
        )
    return plan.with_spec_fields(
        {"horizon": setup.horizon, "seasons": list(setup.seasons), "metrics": metrics}
    )


def _add_model_features(data: TaskData, table: Table, models: Mapping[str, ModelSpec]) -> TaskData:
    """Return `data` with every feature that any of `models` uses."""
    if "model" in models and (models["model"].features is not None or models["model"].exclude):
        raise InputError(
            "model: a job with one model takes `features` and `exclude` beside `target`. Move them there."
        )
    default, target = [feature.name for feature in data.inputs.features], data.role_names["target"]
    features_by_model = [
        resolve_model_features(model, field, default, table, target) for field, model in models.items()
    ]
    used = dict.fromkeys(name for features in features_by_model for name in features)
    if not models or list(used) == default:
        return data
    columns = [table.column(name) for name in dict.fromkeys([*filter(used.__contains__, default), *used])]
    return replace(
        data,
        inputs=RawFeatures.from_columns(
            columns, table.n_rows, None if data.n_rows == table.n_rows else data.rows
        ),
    )


def restrict_to_primary_metric[M: ModelsSpec](plan: Plan[M], submitted: M) -> Plan[M]:
    """Return `plan` with default metrics reduced to the first and those that other fields need.

    Raise `InputError` for a metric that is neither minimised nor maximised.
    """
    plan.require_metrics()
    if submitted.metrics is None:
        names = [plan.metrics[0].name, *submitted.required_metrics, *submitted.implied_metrics.values()]
        plan = plan.with_spec_fields({"metrics": list(dict.fromkeys(names))})
    for metric in (metric for metric in plan.metrics if not metric.has_direction):
        raise InputError(
            f"metrics: {metric.name} is neither minimised nor maximised, so {submitted.kind} cannot use it."
        )
    return plan


def plan_outer_splits[M: ModelsSpec](plan: Plan[M], spec: Resampling, field: str) -> OuterSplits:
    """Return the splits of `spec`. The default `k` is 10, or 5 if the job runs the default search."""
    models = [plan.spec.model] if hasattr(plan.spec, "model") else getattr(plan.spec, "models", None)
    # With shared inner fits, five folds take 16 fits of a candidate and ten take 56.
    folds = 5 if models is None or any(model.is_auto for model in models) else 10
    plan.resource_estimate.check_resamples(spec.repeats or 1, f"{field}.repeats")
    if plan.spec.horizon and spec.method in (None, "time_series"):
        horizon = spec.horizon or plan.spec.horizon
        default_k = count_default_splits(plan.data, horizon) if plan.data.timeline else None
        spec = spec.model_copy(update={"horizon": horizon, "k": spec.k or default_k})
    outer_resampler = build_resampler(spec, field, plan.data, plan.table, default_fold_count=folds)
    return OuterSplits.from_first_repeat(
        outer_resampler.build_splits(plan.data, plan.spec.seed, repeats=1).batches[0], outer_resampler
    )


def with_procedures[M: ModelsSpec](
    plan: Plan[M], outer: OuterSplits | None, procedures: Sequence[Procedure], n_fits: int | None = None
) -> Plan[M]:
    """Return `plan` with `procedures`, and their resources on `outer` or on `n_fits` fits that retain nothing."""
    plan = with_backtest(plan, plan.outer or outer)  # A learning curve fits on subsets of the plan's splits.
    estimate, data = plan.resource_estimate, plan.data
    first, n_splits = (outer.first_repeat, outer.n_splits) if outer else (None, 0)
    for procedure in procedures:
        if outer and n_fits is None:
            estimate = add_outer_predictions_estimate(estimate, data, outer)
            # A race also retains the predictions of each split's best single candidate.
            if procedure.search.race:
                estimate = add_outer_predictions_estimate(estimate, data, outer)
        estimate = add_search_estimate(estimate, data, procedure, first, n_fits or n_splits)
    return with_resolved_models(replace(plan, resource_estimate=estimate), outer, procedures)


def with_resolved_models[M: ModelsSpec](
    plan: Plan[M], outer: OuterSplits | None, procedures: Sequence[Procedure]
) -> Plan[M]:
    """Return `plan` with `outer` and `procedures`, and their defaults written into its spec."""
    fields = next(({"inner": procedure.inner.spec} for procedure in procedures if procedure.inner), {})
    plan = replace(plan, outer=outer, procedures=procedures).with_spec_fields(fields)
    if outer and outer.resampler:
        plan = plan.with_spec_fields({outer.resampler.field: outer.resampler.spec})
    specs = [model.spec for procedure in procedures for model in procedure.models]
    if not specs:
        return plan
    return plan.with_spec_fields({"model": specs[0]} if hasattr(plan.spec, "model") else {"models": specs})


def with_evaluation[E: EstimatingSpec](plan: Plan[E], model_names: Sequence[str], n_splits: int) -> Plan[E]:
    """Return `plan` with slices, requirements and importance validated, for models on `n_splits` splits."""
    plan.require_metrics()
    plan = plan.with_spec_fields(validate_performance_fields(plan.spec, plan.table, plan.data, model_names))
    if not plan.spec.importance:
        return plan
    importance.validate_metric(plan.metrics[0])
    seconds, n_values = importance.estimate_cost(plan.data, n_splits)
    estimate = plan.resource_estimate.with_predictions(n_values * len(model_names)).with_seconds(
        seconds * len(model_names)
    )
    return replace(plan, resource_estimate=estimate)
