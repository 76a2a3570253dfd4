"""Routes for datasets."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from engine import schema
from engine.errors import InputError
from service.api import examples
from service.api.context import Context, get_context
from service.api.documents import Dataset, DatasetPage, RowPage, build_json_response, build_page, to_json
from service.api.offload import RequestTaskContext
from service.api.openapi import describe_json, describe_responses, describe_table
from service.api.parameters import Cursor, DatasetId, IdempotencyKey, NoQuery, PageQuery
from service.api.tasks.decoding import DecodedUpload, decode_upload
from service.api.tasks.downloads import download_dataset, download_rows_page
from service.api.uploads import receive_upload
from service.exports import ExportFormat
from service.ingest import ReadOptions
from service.logs import log
from service.store.datasets import UploadKey
from service.store.errors import Conflict, DuplicateKey
from service.store.ids import generate_id

router = APIRouter(prefix="/v1/datasets", tags=["Datasets"])

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_ROWS_SCHEMA = {"type": "array", "items": {"type": "object"}, "minItems": 1}
_NAMED_ROWS_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "rows": _ROWS_SCHEMA},
    "required": ["rows"],
}
_UPLOAD_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": _FILE_SCHEMA}, "required": ["file"]}
        },
        "text/csv": {"schema": {"type": "string"}, "example": examples.TABLE_AS_CSV},
        "application/json": {"schema": _NAMED_ROWS_SCHEMA, "example": examples.TABLE_AS_JSON},
        "application/octet-stream": {"schema": _FILE_SCHEMA},
    },
}


class RowsQuery(schema.Request):
    limit: int = Field(default=100, ge=1, le=100_000)
    """The maximum number of rows to return. A page is limited to a million cells."""
    cursor: Cursor | None = None
    """The zero-based index of the first row."""


class TableQuery(schema.Request):
    format: ExportFormat = "csv"
    local_clock: bool = False
    """Give each datetime as its local clock time, without a UTC offset, as models and `/features` read it."""


class DeleteQuery(schema.Request):
    cascade: bool = False
    """Also delete the jobs that use it, stopping any that run."""


@router.post(
    "",
    status_code=201,
    responses=describe_responses({201: describe_json(Dataset)}, 413, 507),
    openapi_extra={"requestBody": _UPLOAD_BODY},
)
async def create_dataset(
    request: Request, options: Annotated[ReadOptions, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Store a table. The body is the file itself, a multipart field `file`, or rows as JSON.

    A bare JSON array of row objects is accepted too.
    """
    async with RequestTaskContext(request) as offload:
        context = offload.context
        body, filename, options = await receive_upload(offload, options)
        key = _build_upload_key(idempotency_key, body.sha256, options) if idempotency_key else None
        if key and (existing := await run_in_threadpool(_find_existing_upload, context, key)):
            return _build_created_response(*existing, is_replayed=True)
        decoded = await offload.run(decode_upload, body.content, options, context.ingest_limits, filename)
        return _build_created_response(
            *await run_in_threadpool(_store_dataset, context, decoded, body.sha256, key)
        )


def _build_created_response(dataset_id: str, document: str, is_replayed: bool) -> Response:
    response = build_json_response(orjson.Fragment(document), 201, f"{router.prefix}/{dataset_id}")
    if is_replayed:
        response.headers["Idempotent-Replayed"] = "true"
    return response


def _build_upload_key(idempotency_key: str, sha256: str, options: ReadOptions) -> UploadKey:
    request_hash = hashlib.sha256(options.model_dump_json(exclude_defaults=True).encode() + sha256.encode())
    return UploadKey(hashlib.sha256(idempotency_key.encode()).hexdigest(), request_hash.hexdigest())


def _find_existing_upload(context: Context, key: UploadKey) -> tuple[str, str] | None:
    """Return the id and document of the dataset that was created with `key`, if there is one."""
    if not (existing := context.store.datasets.find_by_idempotency_key(key.idempotency_key)):
        return None
    dataset_id, document, request_digest = existing
    if request_digest != key.request_digest:
        raise InputError(
            f"Idempotency-Key: dataset {dataset_id} used this key with a different file or options. Use a new key."
        )
    return dataset_id, document


def _store_dataset(
    context: Context, decoded: DecodedUpload, sha256: str, key: UploadKey | None
) -> tuple[str, str, bool]:
    """Store `decoded`. Return the dataset's id and document, and whether a concurrent upload created it."""
    dataset_id, description = generate_id(), decoded.description
    metadata = {"id": dataset_id, "name": decoded.name, "sha256": sha256, "created_at": datetime.now(UTC)}
    document = to_json(metadata | description).decode()
    try:
        context.store.datasets.add(dataset_id, document, decoded.table, key)
    except DuplicateKey:  # A concurrent upload with the same key committed first.
        if key and (existing := _find_existing_upload(context, key)):
            return *existing, True
        raise Conflict("Idempotency-Key: its dataset was deleted concurrently. Retry the upload.") from None
    log("dataset_stored", dataset_id=dataset_id, rows=description["n_rows"], columns=description["n_columns"])
    return dataset_id, document, False


@router.get("", responses=describe_responses({200: describe_json(DatasetPage)}))
def list_datasets(request: Request, query: Annotated[PageQuery, Query()]) -> Response:
    """Newest first."""
    entries = get_context(request).store.datasets.list_newest(query.limit + 1, query.before_serial)
    return build_json_response(build_page(entries, query.limit, orjson.Fragment))


@router.get("/{dataset_id}", responses=describe_responses({200: describe_json(Dataset)}, 404))
def get_dataset(request: Request, dataset_id: DatasetId, _: NoQuery) -> Response:
    """The dataset's columns, parsing options and findings."""
    return build_json_response(orjson.Fragment(get_context(request).store.datasets.get_document(dataset_id)))


@router.get("/{dataset_id}/rows", responses=describe_responses({200: describe_json(RowPage)}, 404, 413, 507))
async def list_rows(
    request: Request, dataset_id: DatasetId, query: Annotated[RowsQuery, Query()]
) -> Response:
    """The parsed rows, in order."""
    async with RequestTaskContext(request) as offload:
        return await offload.respond(download_rows_page, dataset_id, int(query.cursor or 0), query.limit)


@router.get(
    "/{dataset_id}/table",
    responses=describe_responses({200: describe_table(RowPage, examples.TABLE_AS_CSV)}, 404, 413, 507),
)
async def download_table(
    request: Request, dataset_id: DatasetId, query: Annotated[TableQuery, Query()]
) -> Response:
    """All parsed rows, in one file. Parquet preserves the column types."""
    async with RequestTaskContext(request) as offload:
        return await offload.respond(download_dataset, dataset_id, query.format, query.local_clock)


@router.delete("/{dataset_id}", status_code=204, responses=describe_responses({}, 404, 409, 507))
async def delete_dataset(
    request: Request, dataset_id: DatasetId, query: Annotated[DeleteQuery, Query()]
) -> Response:
    """Delete the dataset and free its space. A 409 while any job uses it, unless `cascade` is true."""
    context = get_context(request)
    for job_id in await run_in_threadpool(context.store.datasets.delete, dataset_id, query.cascade):
        context.runner.abort_job(job_id)
    context.runner.pool.close_removed_tables()
    await run_in_threadpool(context.store.datasets.purge, dataset_id)
    log("dataset_deleted", dataset_id=dataset_id)
    return Response(status_code=204)
