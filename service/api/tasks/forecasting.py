"""Forecasting the next steps of a job's series."""

from typing import Any

from pydantic import Field, SkipValidation, field_validator

from engine import schema
from engine.errors import InputError
from engine.fitting.model import FinalModel
from engine.schema import Label
from engine.table import Table
from service.api.tasks.intervals import build_predictor
from service.api.tasks.new_rows import is_file, parse_document, validate_rows
from service.api.tasks.prediction import load_cached_model, predict_in_chunks, serialize_predictions
from service.api.tasks.responses import (
    Download,
    FinishedJob,
    add_findings,
    append_columns,
    build_table_download,
)
from service.api.validation import validate_document
from service.exports import ExportFormat
from service.ingest import FileOptions, IngestLimits
from service.runner.task_context import Content, TaskContext, read_content

_MAX_HORIZON = 10_000


class ForecastOptions(schema.Request):
    model: str | None = None
    """The name of a model, where the job has several."""
    interval: float | None = Field(default=None, gt=0, lt=1, examples=[0.9])
    """Also return an interval per row that contains its outcome with this probability."""
    horizon: int | None = Field(default=None, ge=1, le=_MAX_HORIZON)
    """The number of steps after each series' last known value. Default: the job's."""
    format: ExportFormat = "json"
    """The format of the response."""

    @field_validator("series", mode="before", check_fields=False)
    @classmethod
    def _wrap_single_label(cls, value: Any) -> Any:
        return [value] if isinstance(value, bool | int | float | str) else [] if value is None else value


class ForecastQuery(ForecastOptions, FileOptions):
    series: list[str] = Field(default=[])
    """The series to forecast, repeated. Default: all."""
    history: str | None = None
    """The id of a dataset of newer rows, which are used without a refit."""


class ForecastRequest(ForecastOptions):
    """Every field is optional."""

    series: list[Label] = Field(default=[])
    """The series to forecast. Default: all."""
    history: SkipValidation[list[dict[str, Label | None]] | str | None] = None
    """Newer rows with the target, or the id of a dataset of them. They are used without a refit, and not stored."""
    rows: SkipValidation[list[dict[str, Label | None]] | None] = None
    """The series, the time and the known features of each step. Default: the rows without a target in `history`,
    or else in the job's dataset."""
    dataset_id: str | None = None
    """A dataset in place of `rows`."""


def forecast_body(
    task_context: TaskContext,
    job: FinishedJob,
    content: Content,
    media_type: str,
    query: ForecastQuery,
    limits: IngestLimits,
    max_json_bytes: int,
) -> Download:
    """Return the forecast that `content` requests. It is a `ForecastRequest`, a file of future values, or empty."""
    body = read_content(content)
    file = body if body and is_file(body, media_type) else None
    document = parse_document(body, limits, max_json_bytes) if body and file is None else {}
    request: ForecastRequest = validate_document(
        ForecastRequest, query.model_dump(include=set(ForecastRequest.model_fields)) | document
    )
    if request.rows is not None and request.dataset_id is not None:
        raise InputError("Give the future values as either `rows` or `dataset_id`, not both.")
    if request.rows is not None:
        validate_rows(request.rows, limits, "rows")  # Text must not pass for a dataset's id.
    artifact = job.get_artifact_name("model", request.model)
    loaded = load_cached_model(task_context, job, artifact)
    if isinstance(loaded.model, FinalModel):
        raise InputError(
            "The model does not forecast from history. Run the default search or a forecaster such as theta "
            "with `time`, `series` if there are several, and `use_history` true. To apply this model, use /predict."
        )
    from service.api.tasks.forecast_reader import ForecastReader  # It imports kernels.

    reader = ForecastReader(task_context, job, loaded, query, limits)
    future = file or request.dataset_id or request.rows
    model, next_steps = reader.read(loaded.model, request.history, future, request.series, request.horizon)
    predict = build_predictor(task_context, job, artifact, model, request.interval)
    table = predict_in_chunks(task_context, model, next_steps.inputs, predict)
    keys = {"series": next_steps.series, "time": next_steps.times, "step": next_steps.steps}
    if request.format == "json":
        return Download(task_context.collect_chunks(serialize_predictions(table, next_steps.findings, keys)))
    # A series or time column that is named like a result, such as `step`, gets the suffix.
    key_columns = list(filter(None, [next_steps.series, next_steps.times]))
    columns = append_columns(Table([next_steps.steps, *table.columns], table.n_rows), key_columns).columns
    table = Table([*columns[-len(key_columns) :], *columns[: -len(key_columns)]], table.n_rows)
    download = build_table_download(task_context, table, request.format, f"forecast-{job.id}")
    return add_findings(download, next_steps.findings)
