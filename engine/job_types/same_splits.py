"""Planning for `cross_validation` and `compare`, whose models may be built-in or external."""

from collections.abc import Mapping
from dataclasses import replace

from engine.data.predictions import DEFAULT_THRESHOLD
from engine.errors import InputError
from engine.job_types.external_predictions import read_predictions
from engine.limits import Limits
from engine.planning.base_specs import EstimatingSpec
from engine.planning.external import ExternalFit, ExternalParams
from engine.planning.models import ModelSpec, resolve_model_features, validate_external_params
from engine.planning.plan import Plan
from engine.planning.procedures import add_outer_predictions_estimate, plan_model
from engine.planning.steps import plan_data, plan_outer_splits, with_evaluation, with_procedures
from engine.resampling.spec import Resampling
from engine.table import Table


def plan_on_same_splits[E: EstimatingSpec](
    spec: E,
    models: Mapping[str, ModelSpec],
    resampling: Resampling,
    table: Table,
    limits: Limits,
    predictions: Mapping[str, Table] | None,
) -> Plan[E]:
    """Return the plan of `models`, keyed by field. `predictions` is keyed by `predictions_id`; None reads none."""
    plan = plan_data(spec, table, limits, models, resampling)
    outer = plan_outer_splits(plan, resampling, "resampling")
    plan, resolved_models = replace(plan, outer=outer), {}
    # External models come first: their predictions may exclude the metric that the others would be tuned for.
    for field, model in models.items():
        if model.is_external:
            _validate_external_options(spec, field)
            params = validate_external_params(model, field)
            resolved_models[field] = model.model_copy(
                update={"name": model.name or model.learner, "params": params.model_dump()}
            )
            plan = replace(
                plan,
                resource_estimate=add_outer_predictions_estimate(plan.resource_estimate, plan.data, outer),
            )
            if predictions is not None:
                plan = _with_predictions(plan, spec, resolved_models[field], params, field, predictions)
    procedures = {
        field: plan_model(plan, outer, model, field)
        for field, model in models.items()
        if not model.is_external
    }
    plan = with_procedures(plan, outer, list(procedures.values()))
    resolved_models |= {field: procedure.models[0].spec for field, procedure in procedures.items()}
    specs = [resolved_models[field] for field in models]
    plan = plan.with_spec_fields({"model": specs[0]} if "model" in models else {"models": specs})
    return with_evaluation(plan, [str(model.name) for model in specs], outer.n_splits)


def _validate_external_options(spec: EstimatingSpec, field: str) -> None:
    if spec.importance:
        raise InputError(
            f"importance needs a model to shuffle features for, and {field} is external, so there are only its "
            "predictions. Omit `importance`."
        )
    if not isinstance(spec.threshold, float | None):
        raise InputError(
            f"threshold: tuning it needs fits inside each training set, and {field} is external. Give a number, "
            "or let the model tune its own, as scikit-learn's TunedThresholdClassifierCV does."
        )


def _with_predictions[E: EstimatingSpec](
    plan: Plan[E],
    requested_spec: E,
    model: ModelSpec,
    params: ExternalParams,
    field: str,
    tables: Mapping[str, Table],
) -> Plan[E]:
    """Return `plan` with the external `model`, and only those default metrics that its predictions support."""
    id_field, spec = f"{field}.params.predictions_id", plan.spec
    if params.predictions_id is None or params.predictions_id not in tables:
        raise InputError(
            f"{id_field}: an external model needs the id of the dataset that holds its predictions. "
            "POST /v1/splits gives the splits to fit it on."
        )
    threshold = spec.threshold if isinstance(spec.threshold, float) else None
    out_of_fold, train, prediction_types = read_predictions(
        tables[params.predictions_id], id_field, plan.data, plan.scheme, threshold
    )
    requested_metrics = [
        *(requested_spec.metrics or ()),
        *requested_spec.required_metrics,
        *requested_spec.implied_metrics.values(),
    ]
    for metric in plan.metrics:
        if metric.prediction_type not in prediction_types and metric.name in requested_metrics:
            required_type = (
                "probabilities" if metric.prediction_type == "probabilities" else "probabilities or scores"
            )
            raise InputError(
                f"metrics: {metric.name} needs {required_type}, and the predictions of {model.name!r} have none."
            )
    n_features = len(resolve_model_features(model, field, spec.features or (), plan.table, spec.target))
    fit = ExternalFit(
        params, n_features, out_of_fold, train, None if threshold == DEFAULT_THRESHOLD else threshold
    )
    plan = replace(plan, external={**plan.external, str(model.name): fit})
    return plan.with_spec_fields(
        {"metrics": [metric.name for metric in plan.metrics if metric.prediction_type in prediction_types]}
    )
