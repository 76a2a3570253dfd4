"""The spec of a `score` job, and its plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from engine.data.labels import find_class_indices
from engine.data.predictions import DEFAULT_THRESHOLD
from engine.data.raw_features import RawFeatures
from engine.data.targets import get_positive_index, require_classification
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.checks.duplicate_rows import find_duplicate_rows
from engine.evaluation.intervals.replicates import estimate_seconds_per_draw
from engine.evaluation.spec import PerformanceSpec, validate_performance_fields
from engine.job_types.score.columns import find_unusable_rows, read_source
from engine.job_types.score.forecasts import (
    ScoredForecasts,
    describe_model_origin,
    fill_forecast_roles,
    find_history_rows,
    is_forecast,
    plan_column_forecasts,
    plan_model_forecasts,
)
from engine.job_types.score.sources import (
    PredictionColumns,
    PredictionProvider,
    convert_label,
    find_absent_classes,
    get_prediction_types,
    infer_task,
    resolve_model_names,
)
from engine.job_types.score.stored import StoredModel
from engine.limits import Limits
from engine.metrics.registry import METRICS
from engine.planning.base_specs import Spec
from engine.planning.duplicates import group_duplicate_rows
from engine.planning.outer import OuterSplits
from engine.planning.plan import Plan
from engine.planning.resource_estimate import ResourceEstimate
from engine.planning.roles import PreparedData, prepare_data
from engine.resampling.defaults import build_resampler
from engine.resampling.sampling_units import SamplingUnits
from engine.resampling.schemes import RepeatedSplits, create_rng, draw_bootstrap_splits
from engine.resampling.spec import Resampling
from engine.schema import Finding, Label
from engine.table import Table

_THRESHOLD_FOLD_COUNT = 5


class ScoreSpec(PerformanceSpec, Spec):
    """Score predictions that were made anywhere else, with intervals, and compare them in pairs."""

    kind: Literal["score"]
    predictions: Annotated[list[str | PredictionColumns], Field(min_length=1, max_length=20)]
    """For each model, a column of predicted numbers, of labels, or of the probability of `positive_label`; or an
    object that names several, or another job's model."""
    resamples: int = Field(default=2000, ge=2, le=10**9)
    """Bootstrap resamples of the rows, of whole groups, or of blocks of consecutive times."""
    unusable_predictions: Literal["refuse", "wrong", "leave_out"] = "refuse"
    """For missing predictions, and labels that the target never has. `wrong` applies to columns of labels."""

    @field_validator("predictions", mode="before")
    @classmethod
    def _coerce_to_list(cls, value: Any) -> Any:
        listed = [value] if isinstance(value, str | dict) else value
        # Validated here, an invalid object is reported once, without a second error for the `str` alternative.
        is_list = isinstance(listed, list)
        return (
            [PredictionColumns.model_validate(x) if isinstance(x, dict) else x for x in listed]
            if is_list
            else value
        )

    @property
    def sources(self) -> list[PredictionColumns]:
        return [
            PredictionColumns(column=entry) if isinstance(entry, str) else entry for entry in self.predictions
        ]


@dataclass(frozen=True, eq=False)
class AppliedModel:
    stored: StoredModel
    inputs: RawFeatures
    findings: list[Finding]


@dataclass(frozen=True, eq=False, kw_only=True)
class ScorePlan(Plan[ScoreSpec]):
    providers: list[PredictionProvider]
    applied_models: Mapping[int, AppliedModel]
    """Keyed by index in `predictions`."""
    units: SamplingUnits
    threshold_folds: RepeatedSplits | None
    forecasts: ScoredForecasts | None


def plan(spec: ScoreSpec, table: Table, limits: Limits, stored: Mapping[int, StoredModel]) -> ScorePlan:
    """Return the plan. `stored` has the model of each entry of `predictions` with a `job_id`, keyed by index."""
    ResourceEstimate(limits).check_resamples(spec.resamples, "resamples")
    if spec.importance:
        raise InputError(
            "importance needs a model to shuffle features for, and `score` has only predictions."
        )
    if spec.interval_method == "nadeau_bengio":
        raise InputError("interval_method: nadeau_bengio needs several splits, and `score` has none.")
    sources = spec.sources
    for index in (
        index for index, model in enumerate(sources) if model.job_id is not None and index not in stored
    ):
        raise InputError(f"predictions[{index}].job_id: `models` has no entry for index {index}.")
    if spec.exposure is None:
        exposure = next((model.exposure for model in stored.values() if model.exposure is not None), None)
        spec = spec.model_copy(update={"exposure": exposure})
    forecasters = {index: model.forecaster for index, model in stored.items() if model.forecaster}
    spec = fill_forecast_roles(spec, forecasters)
    names, prepared = resolve_model_names(sources, stored, table), _prepare_data(spec, table, stored)
    data, metric_names, is_history = prepared.data, prepared.resolved_fields["metrics"], None
    if forecasters or is_forecast(spec, data, metric_names):
        is_history = find_history_rows(sources, table, data)
        data = data.take(np.flatnonzero(~is_history))
    data, findings = _select_usable_rows(spec, table, data, names)
    if (original_rows := find_duplicate_rows(data, table)) is not None:
        data = group_duplicate_rows(data, table, original_rows, {})
    budget = ResourceEstimate(limits).with_predictions((len(sources) + 2) * data.n_rows * data.n_outputs)
    applied = {index: AppliedModel(model, *model.read_features(data)) for index, model in stored.items()}
    forecasts = None
    for index, forecaster in forecasters.items():
        forecasts = forecasts or plan_model_forecasts(forecaster, applied[index].inputs)
        applied[index].findings.append(describe_model_origin(forecaster, applied[index].inputs))
    if is_history is not None and forecasts is None:
        forecasts, origin_finding = plan_column_forecasts(spec, table, prepared.data, is_history, data.rows)
        findings.append(origin_finding)
    if forecasts:
        data = forecasts.add_to(data)
        if spec.metrics is None and data.backtest:
            metric_names = forecasts.list_default_metrics(metric_names)
    providers, entries = [], list(spec.predictions)
    for index, (source, name) in enumerate(zip(sources, names, strict=True)):
        field = f"predictions[{index}]"
        if model := applied.get(index):
            prediction_types = get_prediction_types(data.target)
            providers.append(
                PredictionProvider(
                    name, partial(model.stored.predict, model.inputs, data, field), prediction_types
                )
            )
            threshold = model.stored.get_threshold(data) if spec.threshold is None else None
            update = {"name": name, "threshold": threshold if source.threshold is None else source.threshold}
            entries[index] = source.model_copy(update=update)
            budget = budget.with_seconds(model.stored.estimate_prediction_seconds(data.n_rows))
        else:
            providers.append(
                read_source(source, name, field, table, data, spec.unusable_predictions == "wrong")
            )
        if source.threshold is not None and (
            get_positive_index(data.target) is None or not providers[-1].supports_threshold
        ):
            raise InputError(
                f"{field}.threshold applies to the probabilities of two classes, and {name!r} holds none."
            )
    metrics = _select_metrics(spec, metric_names, providers)
    fields = {"metrics": metrics, "predictions": entries} | validate_performance_fields(
        spec, table, data, names
    )
    resolved_spec = spec.model_copy(update=prepared.resolved_fields | fields)
    if resolved_spec.threshold not in (None, DEFAULT_THRESHOLD) and not any(
        model.supports_threshold for model in providers
    ):
        raise InputError(f"threshold applies to probabilities, and {providers[0].name!r} holds none.")
    folds = None
    if not isinstance(resolved_spec.threshold, float | int | None):
        folds = build_resampler(
            Resampling(method="kfold"), "threshold", data, table, default_fold_count=_THRESHOLD_FOLD_COUNT
        )
    seconds_per_resample = estimate_seconds_per_draw(
        [METRICS[name] for name in metrics], data.n_rows, data.n_outputs
    )
    units = SamplingUnits.for_bootstrap(data)
    return ScorePlan(
        resolved_spec,
        table,
        data,
        budget.with_fit_count(spec.resamples).with_seconds(
            spec.resamples * len(sources) * seconds_per_resample
        ),
        [*prepared.findings, *findings],
        reserved=[name for source in sources for name in source.columns],
        outer=OuterSplits.from_first_repeat(
            draw_bootstrap_splits(units, create_rng(spec.seed, 0), spec.resamples)
        ),
        original_rows=original_rows,
        providers=providers,
        applied_models=applied,
        units=units,
        threshold_folds=folds.build_splits(data, spec.seed) if folds else None,
        forecasts=forecasts,
    )


def _prepare_data(spec: ScoreSpec, table: Table, stored: Mapping[int, StoredModel]) -> PreparedData:
    """Return the job's data. Stored models determine the task, add classes, and give the default positive label."""
    columns, task = [source for source in spec.sources if source.job_id is None], spec.task
    for index, stored_model in stored.items():
        model_task = stored_model.model.target.task
        if (task := task or model_task) != model_task:
            raise InputError(
                f"predictions[{index}].job_id: that model does {model_task}, and this job's task is {task}."
            )

    def find_missing_classes(observed_classes: Sequence[Label]) -> list[Label]:
        missing_classes = (
            []
            if stored and len(observed_classes) < 2
            else find_absent_classes(observed_classes, spec, columns, table)
        )
        for index, stored_model in stored.items():
            model_classes = stored_model.find_absent_classes(
                [*observed_classes, *missing_classes], f"predictions[{index}].job_id"
            )
            missing_classes += [convert_label(label, observed_classes[0]) for label in model_classes]
        return missing_classes

    def prepare_with_label(positive_label: Label | None) -> PreparedData:
        labeled_spec = spec.model_copy(
            update={"features": spec.features or [], "positive_label": positive_label}
        )
        return prepare_data(
            labeled_spec,
            table,
            {},
            default_task=task or infer_task(spec, columns, table),
            get_absent_classes=find_missing_classes,
        )

    prepared_data = prepare_with_label(spec.positive_label)
    label = next((stored_model.positive_label for stored_model in stored.values()), None)
    if spec.positive_label is not None or label is None:
        return prepared_data
    if (default_index := get_positive_index(prepared_data.data.target)) is None:
        return prepared_data
    classes = require_classification(prepared_data.data.target).classes
    [positive_index] = find_class_indices([label], classes)
    return (
        prepared_data
        if positive_index in (default_index, -1)
        else prepare_with_label(classes[positive_index])
    )


def _select_usable_rows(
    spec: ScoreSpec, table: Table, data: TaskData, names: list[str]
) -> tuple[TaskData, list[Finding]]:
    """Return the rows to score, and findings. A row is excluded for all models, so that differences stay paired."""
    if spec.unusable_predictions == "refuse":
        return data, []
    unusable_masks = {
        name: find_unusable_rows(source, table, data)
        for name, source in zip(names, spec.sources, strict=True)
    }
    counts = ", ".join(f"{mask.sum():,} of {name!r}" for name, mask in unusable_masks.items() if mask.any())
    if not counts:
        return data, []
    message = (
        f"Predictions that are missing or not a label of the target, in {data.n_rows:,} rows: {counts}. "
    )
    if spec.unusable_predictions == "wrong":
        message += "They count as mistakes."
    else:
        usable_rows = np.flatnonzero(~np.any(list(unusable_masks.values()), axis=0))
        if len(usable_rows) < 2:
            raise InputError(
                f"unusable_predictions: only {len(usable_rows)} rows have a usable prediction from every model."
            )
        message += (
            f"The figures are for the other {len(usable_rows):,} rows, and flatter a model that skips the "
            "hard ones."
        )
        data = data.take(usable_rows)
    return data, [Finding(code="unusable_predictions", message=message)]


def _select_metrics(spec: ScoreSpec, names: list[str], providers: list[PredictionProvider]) -> list[str]:
    """Return the names of the metrics to report. One that only some of `sources` support is null for the others."""
    if spec.metrics is None:
        prediction_types = {
            prediction_type
            for provider in providers
            for prediction_type in (("labels",) if provider.is_hard else provider.prediction_types)
        }
        required_names = {*spec.required_metrics, *spec.implied_metrics.values()}
        names = [
            name
            for name in names
            if METRICS[name].prediction_type in prediction_types or name in required_names
        ]
        names.sort(key=lambda name: not all(provider.supports_metric(name) for provider in providers))
    if not names:
        raise InputError("metrics: name at least one, or leave the field out for the default set.")
    for name in (name for name in names if not any(provider.supports_metric(name) for provider in providers)):
        raise InputError(f"metrics: {providers[0].explain_unsupported_metric(name)}")
    for provider in (provider for provider in providers if not any(map(provider.supports_metric, names))):
        raise InputError(f"metrics: {provider.explain_unsupported_metric(names[0])}")
    return names
