"""Routes that take new rows: to apply a job's fitted model, to forecast, or to read them as a model's features."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from engine import schema
from engine.schema import Finding, Label
from service.api import examples
from service.api.bodies import receive_json
from service.api.documents import Document, RowPage
from service.api.offload import RequestTaskContext
from service.api.openapi import describe_json_body, describe_responses, describe_table
from service.api.parameters import JobId
from service.api.tasks.features import read_features
from service.api.tasks.forecasting import ForecastQuery, ForecastRequest, forecast_body
from service.api.tasks.new_rows import NewRowsQuery, NewRowsRequest
from service.api.tasks.prediction import PredictQuery, PredictRequest, predict_body
from service.api.tasks.responses import Download
from service.api.uploads import receive_upload
from service.ingest import FileOptions

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["Results"])

_FILE_SCHEMA = {"type": "string", "format": "binary"}

_Interval = Annotated[list[float | None], Field(min_length=2, max_length=2)]


class PredictionsDocument(Document):
    predictions: list[Label | None]
    probabilities: list[dict[str, float | None]] | None
    """By class label. Null for regression."""
    positive_label: Label | None = None
    """With two classes: the one that the model's threshold applies to."""
    intervals: list[_Interval] | None = None
    """With `interval`: the lower and upper bound for each row's outcome."""
    in_doubt: list[bool] | None = None
    """Whether the training data leaves each row's prediction undetermined, for learners that can tell."""
    kept: list[dict[str, Label | None]] | None = None
    """The columns that `keep` names."""
    findings: list[Finding]
    """How these rows differ from the training rows, such as by unseen categories."""


class ForecastDocument(Document):
    """The lists have one entry for each row, ordered by series and then by step."""

    predictions: list[float | None]
    probabilities: None
    intervals: list[_Interval] | None = None
    """With `interval`: the lower and upper bound for each row's outcome."""
    series: list[Label] | None
    """Null for a job without `series`."""
    time: list[float | str]
    """Numbers, or ISO 8601 dates and times."""
    step: list[int]
    """The number of periods after the series' last known value."""
    findings: list[Finding]


def _describe_body(
    request_type: type[schema.Request], bodies: Mapping[str, Any], is_required: bool = True
) -> dict[str, Any]:
    """Return the OpenAPI request body of a route that takes a `request_type`, such as `bodies`, or a file."""
    body = describe_json_body(request_type.__name__, request_type, bodies)
    body["requestBody"]["content"]["application/octet-stream"] = {"schema": _FILE_SCHEMA}
    body["requestBody"]["required"] = is_required
    return body


@router.post(
    "/predict",
    responses=describe_responses(
        {200: describe_table(PredictionsDocument, "predicted\n52.1\n")}, 404, 409, 413, 507
    ),
    openapi_extra=_describe_body(PredictRequest, examples.PREDICT),
)
async def predict(request: Request, job_id: JobId, query: Annotated[PredictQuery, Query()]) -> Response:
    """Apply the job's model, as fitted on all rows. CSV and Parquet responses carry `findings` in a header.

    The body is a JSON object, or a file in any format that an upload takes, bare or as the form field `file`.
    """
    return await _respond_to_rows(request, job_id, query, predict_body)


@router.post(
    "/forecast",
    responses=describe_responses(
        {200: describe_table(ForecastDocument, "month,step,predicted\n2025-01-01,1,52.1\n")},
        404,
        409,
        413,
        507,
    ),
    openapi_extra=_describe_body(ForecastRequest, examples.FORECAST, is_required=False),
)
async def forecast(request: Request, job_id: JobId, query: Annotated[ForecastQuery, Query()]) -> Response:
    """Forecast the next steps of every series. CSV and Parquet responses carry `findings` in a header.

    The body is empty, a JSON object, or a file of future values of the known features, as for `/predict`.
    """
    return await _respond_to_rows(request, job_id, query, forecast_body)


@router.post(
    "/features",
    responses=describe_responses({200: describe_table(RowPage, "temperature\n21\n")}, 404, 409, 413, 507),
    openapi_extra=_describe_body(NewRowsRequest, examples.PREDICT),
)
async def convert_to_features(
    request: Request, job_id: JobId, query: Annotated[NewRowsQuery, Query()]
) -> Response:
    """Read new rows as `/predict` does, and return the model's features, to apply an external model to them.

    The body is as for `/predict`. `findings` are in a header.
    """
    return await _respond_to_rows(request, job_id, query, read_features)


async def _respond_to_rows(
    request: Request, job_id: str, query: FileOptions, task: Callable[..., Download]
) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    async with RequestTaskContext(request, job_id) as offload:
        if media_type == "application/json":
            body = await receive_json(offload)
        else:
            received, _, query = await receive_upload(offload, query)
            body = received.content
        limits, max_json_bytes = offload.context.ingest_limits, offload.context.settings.max_json_bytes
        return await offload.respond(task, body, media_type, query, limits, max_json_bytes)
