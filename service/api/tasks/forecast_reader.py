"""A forecast request's history, future values and series, read by the rules of the job's dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson

from engine.data.raw_features import Feature
from engine.errors import InputError
from engine.fitting.forecasting.given_rows import GivenRows
from engine.fitting.forecasting.model import ForecastModel
from engine.fitting.forecasting.next_steps import NextSteps, build_next_steps, find_requested_series
from engine.runtime.arrays import Ints
from engine.schema import Finding, Label
from engine.table import Table
from service.api.tasks.decoding import apply_inline_limits
from service.api.tasks.new_rows import load_dataset, validate_rows
from service.api.tasks.prediction import LoadedModel
from service.api.tasks.responses import MAX_INLINE_CELL_COUNT, FinishedJob
from service.ingest import (
    FileOptions,
    IngestLimits,
    ReadAs,
    TooLarge,
    read_dataset_rows,
    read_new_file,
    read_rows,
)
from service.ingest.dates import parse_utc_offset
from service.ingest.inference_parsing import get_column_rule
from service.ingest.time_zones import LOCAL
from service.runner.task_context import TaskContext

_MAX_FORECAST_ROW_COUNT = 3_000_000

type RowSource = bytes | bytearray | str | list[dict[str, Any]]
"""A file, a dataset's id, or JSON objects that are yet to be validated."""


@dataclass(frozen=True)
class ForecastReader:
    task_context: TaskContext
    job: FinishedJob
    loaded: LoadedModel
    options: FileOptions
    limits: IngestLimits
    findings: list[Finding] = field(default_factory=list)

    def read(
        self,
        model: ForecastModel,
        history: RowSource | None,
        future: RowSource | None,
        labels: Sequence[Label],
        horizon: int | None,
    ) -> tuple[ForecastModel, NextSteps]:
        """Return `model` with `history`, and its next `horizon` steps for the series `labels`, by default all."""
        zone, newer_rows = _get_time_zone(self.loaded.read_as, model.setup.time_name), None
        target = Feature(orjson.loads(self.job.spec)["target"], "number")
        if history is not None and history != []:
            features = [*model.features, *model.setup.past_features, target]
            newer_rows = self._read_rows("history", history, features)
            model, history_findings = model.with_history(newer_rows, target.name, zone)
            self.findings.extend(history_findings)
        series, horizon = self._find_series(model, labels), horizon or model.setup.horizon
        if len(series) * horizon > _MAX_FORECAST_ROW_COUNT:
            raise TooLarge(
                f"{horizon:,} steps of {len(series):,} series are more than the limit of "
                f"{_MAX_FORECAST_ROW_COUNT:,} rows. Lower `horizon`, or request some `series` at a time."
            )
        self.task_context.check_inline_limit(self.loaded.can_predict_inline(len(series) * horizon))
        future_rows = self._read_future_rows(model, future, newer_rows, target.name)
        next_steps = build_next_steps(model, series, horizon, future_rows, zone)
        return model, replace(next_steps, findings=self.findings + next_steps.findings)

    def _find_series(self, model: ForecastModel, labels: Sequence[Label]) -> Ints:
        if not labels:
            return np.arange(len(model.members.history.last_rows))
        if (name := model.setup.series_name) is None:
            raise InputError("series: the job has a single series. Leave `series` out.")
        rows = self._read_rows("series", [{name: label} for label in labels], model.key_features[:1])
        return find_requested_series(model, rows.table.columns[0])

    def _read_future_rows(
        self, model: ForecastModel, source: RowSource | None, newer_rows: GivenRows | None, target_name: str
    ) -> GivenRows | None:
        """Return the rows of `source`, or else those without a target of `newer_rows` or of the job's dataset."""
        if not model.future_features:
            if source:
                message = (
                    "The rows were not used, since the model needs no future values. Send rows with newer values "
                    "of the target as `history`. To forecast chosen rows, use /predict."
                )
                self.findings.append(Finding(code="rows_not_used", message=message))
            return None
        features = [*model.key_features, *model.future_features]
        if source:
            return self._read_rows("rows", source, features)
        if newer_rows is None or not newer_rows.table.column(target_name).n_missing:
            dataset = self.task_context.load_table(self.job.dataset_id)
            if not dataset.column(target_name).n_missing:
                return None
            columns = [dataset.column(name) for name in (*(f.name for f in features), target_name)]
            newer_rows = GivenRows.from_table("The job's dataset", Table(columns, dataset.n_rows))
        rows = newer_rows.filter(newer_rows.table.column(target_name).missing)
        return rows.filter(~np.any([key.missing for key in rows.get_keys(model.setup)], axis=0))

    def _read_rows(self, field_name: str, source: RowSource, features: Sequence[Feature]) -> GivenRows:
        inputs, read_as = [(feature.name, feature.type) for feature in features], self.loaded.read_as
        if isinstance(source, bytes | bytearray):
            with apply_inline_limits(self.task_context, self.limits) as limits:
                new_rows = read_new_file(source, limits, inputs, read_as, self.options)
        elif isinstance(source, str):
            source_field = "dataset_id" if field_name == "rows" else field_name
            dataset, dataset_read_as = load_dataset(self.task_context, source, source_field)
            self.task_context.check_inline_limit(dataset.n_rows * len(inputs) <= MAX_INLINE_CELL_COUNT)
            new_rows = read_dataset_rows(
                dataset, dataset_read_as, inputs, read_as, self.options, source_field
            )
        else:
            rows = validate_rows(source, self.limits, field_name)
            new_rows = read_rows(rows, inputs, read_as, self.options, lambda index: f"{field_name}[{index}]")
        self.task_context.check_inline_limit(self.loaded.can_predict_inline(new_rows.table.n_rows))
        self.findings.extend(new_rows.findings)
        return GivenRows.from_table(field_name, new_rows.table)


def _get_time_zone(read_as: ReadAs, name: str) -> tzinfo | None:
    """Return the time zone of the training column `name`, or None if it has no offsets or they fit no one zone."""
    rule = get_column_rule(read_as, name)
    zones = [rule.time_zone] if rule.time_zone else rule.utc_offsets or []
    if len(zones) != 1 or zones == [LOCAL]:
        return None
    seconds = parse_utc_offset(zones[0])
    return ZoneInfo(zones[0]) if math.isnan(seconds) else timezone(timedelta(seconds=seconds))
