"""Routes for a finished job's outputs: splits, predictions and a report."""

from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from engine import schema
from service.api import examples
from service.api.context import Context, get_context
from service.api.documents import Document, Page, RowPage, build_job_document, build_json_response, to_json
from service.api.offload import RequestTaskContext, require_succeeded
from service.api.openapi import describe_json, describe_responses, describe_table, describe_text
from service.api.parameters import Cursor, JobId, NoQuery
from service.api.tasks.downloads import download_predictions, download_splits_page
from service.api.tasks.responses import KeepOptions
from service.exports import ExportFormat
from service.store.jobs import JobRecord

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["Results"])


class SplitsQuery(schema.Request):
    limit: int = Field(default=1000, ge=1, le=100_000)
    """The maximum number of splits to return. A page is also limited to five million row indices."""
    cursor: Cursor | None = None
    """The `next_cursor` of the previous page."""


class Split(Document):
    train: list[int]
    test: list[int]


class SplitPage(Page):
    splits: list[Split]
    n_splits: int


class SummaryTable(Document):
    title: str
    header: list[str]
    rows: list[list[str]]
    marked: int | None
    """The index of the row to emphasise."""
    omitted: int
    """The number of rows that are not shown."""
    is_prose: bool
    """Whether the cells are phrases and not numbers."""


class SummaryVerdict(Document):
    tone: Literal["pass", "inconclusive", "fail"]
    text: str


class ReportSummary(Document):
    """The fields are in display order. The wording may change between releases."""

    warnings: list[str]
    """The findings that undermine the answer."""
    answer: str
    remarks: str | None
    meaning: str | None
    """The explanation of the first metric."""
    tables: list[SummaryTable]
    strongest: str | None
    """The columns that are most strongly associated with the target."""
    notes: list[str]
    verdicts: list[SummaryVerdict]
    """Rules that did not pass, and then the job's verdict."""


class PredictionsQuery(KeepOptions):
    format: ExportFormat = "csv"


@router.get("/splits", responses=describe_responses({200: describe_json(SplitPage)}, 404, 409, 413, 507))
async def list_splits(request: Request, job_id: JobId, query: Annotated[SplitsQuery, Query()]) -> Response:
    """The (outer) splits, as zero-based row indices of the dataset."""
    async with RequestTaskContext(request, job_id) as offload:
        return await offload.respond(download_splits_page, int(query.cursor or 0), query.limit)


@router.get(
    "/predictions",
    responses=describe_responses({200: describe_table(RowPage, examples.PREDICTIONS)}, 404, 409, 413, 507),
)
async def get_predictions(
    request: Request, job_id: JobId, query: Annotated[PredictionsQuery, Query()]
) -> Response:
    """Out-of-fold predictions: `row`, `split`, `actual`, `predicted`, then `p_LABEL` for each class."""
    async with RequestTaskContext(request, job_id) as offload:
        return await offload.respond(
            download_predictions, KeepOptions(keep=query.keep, model=query.model), query.format
        )


@router.get(
    "/report", responses=describe_responses({200: describe_text("text/html", "<!doctype html>")}, 404)
)
def get_report(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """One self-contained page, with charts."""
    from service.reports import render_report

    context = get_context(request)
    return HTMLResponse(render_report(*_load_documents(context, context.store.jobs.get(job_id))))


@router.get("/summary", responses=describe_responses({200: describe_json(ReportSummary)}, 404, 409))
def get_summary(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """The report's answer, main tables and findings as plain text, as `foldwise run` prints them."""
    from service.reports import build_summary

    context = get_context(request)
    return build_json_response(
        build_summary(*_load_documents(context, require_succeeded(context.store.jobs.get(job_id))))
    )


def _load_documents(context: Context, job: JobRecord) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the documents of `job` and of its dataset."""
    document = orjson.loads(to_json(build_job_document(context.runner.merge_live_progress(job))))
    return document, orjson.loads(context.store.datasets.get_document(job.dataset_id))
