"""The JSON documents of the API. Stored JSON is embedded verbatim, without being parsed and serialized again."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson
from fastapi import Response

from engine import schema
from engine.jobs import JobResult, JobSpec
from engine.runtime.progress import Leader
from engine.schema import Finding, Label
from engine.table import ColumnType
from service.headline import Headline
from service.ingest import ReadAs
from service.store.jobs import ErrorCode, JobRecord, Status


def get_schema_name(class_name: str) -> str:
    """Return the OpenAPI name of `class_name`. The `Document` suffix only avoids clashes with engine classes."""
    return class_name.removesuffix("Document")


class Document(
    schema.Response, defer_build=True, model_title_generator=lambda model: get_schema_name(model.__name__)
):
    """Most subclasses only describe a response for OpenAPI, so their schemas are built on first use."""


class Page(Document):
    next_cursor: str | None
    """Send it as `cursor` for the next page. Null on the last."""


class ColumnSummary(Document):
    name: str
    type: ColumnType
    n_missing: int
    n_distinct: int


class Dataset(Document):
    id: str
    name: str | None
    n_rows: int
    n_columns: int
    sha256: str
    """The digest of the uploaded file."""
    created_at: datetime
    columns: list[ColumnSummary]
    read_as: ReadAs
    findings: list[Finding]


class DatasetPage(Page):
    items: list[Dataset]


class RowPage(Page):
    items: list[dict[str, Label | None]]


class ProgressDocument(Document):
    """Steps of about equal time."""

    done: int
    total: int


class JobError(Document):
    code: ErrorCode
    detail: str


class JobDocument(Document):
    id: str
    kind: str
    dataset_id: str
    status: Status
    progress: ProgressDocument
    estimated_seconds: float | None
    """The estimated run time with all of the server's cores. Null for jobs that release 0.1.0 stored."""
    leaders: list[Leader]
    """While a search runs, the best models so far, best first. Otherwise empty."""
    spec: JobSpec
    """With every default filled in. Posting it again gives the same numbers."""
    result: JobResult | None = None
    """Null until the job has succeeded. Omitted from brief listings."""
    headline: Headline | None
    """Null until the job has succeeded, and for a job without metrics."""
    error: JobError | None
    attempts: int
    """How many times the job was started. Over 1 after a worker or server crash."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    versions: dict[str, str]
    """The versions of the libraries that computed the result."""


class JobPage(Page):
    items: list[JobDocument]


def get_job_state(job: JobRecord) -> dict[str, Any]:
    """Return the fields of `job` that change while it runs."""
    leaders = orjson.loads(job.leaders) if job.leaders and job.status == "running" else []
    return {"status": job.status, "progress": {"done": job.done, "total": job.total}, "leaders": leaders}


def build_job_document(job: JobRecord, brief: bool = False) -> dict[str, Any]:
    document = {
        "id": job.id,
        "kind": job.kind,
        "dataset_id": job.dataset_id,
        **get_job_state(job),
        "estimated_seconds": job.estimated_seconds,
        "spec": orjson.Fragment(job.spec),
        "result": orjson.Fragment(job.result or "null"),
        "headline": orjson.Fragment(job.headline or "null"),
        "error": orjson.Fragment(job.error or "null"),
        "attempts": job.attempts,
        "created_at": _to_datetime(job.created_at),
        "started_at": _to_datetime(job.started_at),
        "finished_at": _to_datetime(job.finished_at),
        "versions": orjson.Fragment(job.versions or "{}"),
    }
    if brief:
        del document["result"]
    return document


def build_page[T](
    entries: Sequence[tuple[int, T]], limit: int, serialize: Callable[[T], Any]
) -> dict[str, Any]:
    """Return a page of `entries`, which are (serial, item) pairs. More than `limit` means there is a next page."""
    return {
        "items": [serialize(item) for _, item in entries[:limit]],
        "next_cursor": str(entries[limit - 1][0]) if len(entries) > limit else None,
    }


def to_json(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_UTC_Z | orjson.OPT_SERIALIZE_NUMPY)


def build_json_response(document: Any, status: int = 200, location: str | None = None) -> Response:
    return Response(
        to_json(document), status, {"Location": location} if location else None, "application/json"
    )


def _to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
