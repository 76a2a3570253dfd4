"""The route that exports a job's fitted model."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from engine import schema
from engine.fitting.export import ModelFormat
from service.api.offload import RequestTaskContext
from service.api.openapi import describe_responses
from service.api.parameters import JobId
from service.api.tasks.downloads import MODEL_MEDIA_TYPES, download_model

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["Results"])

_MODEL_RESPONSE = {
    "description": "The model.",
    "content": {
        MODEL_MEDIA_TYPES["json"]: {"schema": {"type": "object"}},
        MODEL_MEDIA_TYPES["onnx"]: {"schema": {"type": "string", "format": "binary"}},
    },
}


class ModelQuery(schema.Request):
    format: ModelFormat = "json"
    """`json` supports every model. `onnx` is one graph from the raw columns to the predictions."""
    model: str | None = None
    """The name of a model, where the job has several."""


@router.get("/model", responses=describe_responses({200: _MODEL_RESPONSE}, 404, 409, 413, 507))
async def get_model(request: Request, job_id: JobId, query: Annotated[ModelQuery, Query()]) -> Response:
    """The job's model as fitted on all rows, with its preprocessing, for use without this service.

    If the export contains training rows, the `Foldwise-Findings` header says so.
    """
    async with RequestTaskContext(request, job_id) as offload:
        return await offload.respond(download_model, query.model, query.format)
