"""Routes that submit, follow, list, rename, cancel and delete jobs."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from engine import schema
from engine.errors import InputError
from engine.jobs import JobSpec, plan
from service import telemetry
from service.api import examples
from service.api.bodies import read_json_object
from service.api.context import Context, get_context
from service.api.documents import (
    JobDocument,
    JobPage,
    build_job_document,
    build_json_response,
    build_page,
    get_job_state,
    to_json,
)
from service.api.openapi import describe_json, describe_json_body, describe_responses
from service.api.parameters import IdempotencyKey, JobId, NoQuery, PageQuery
from service.api.time_limit import check_time_limit, estimate_wall_seconds
from service.api.validation import find_models, validate_document
from service.ingest import normalize_rows
from service.logs import log
from service.runner.referenced_models import load_models
from service.runner.references import fetch_models, fetch_predictions
from service.runner.runner import Runner
from service.store.errors import DuplicateKey, NotFound
from service.store.ids import generate_id
from service.store.jobs import JobRecord, Status

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_KEEP_ALIVE_INTERVAL_SECONDS = 15
_MAX_STORED_INTEGER = 2**63 - 1
_EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        "event": {"enum": ["progress", "end"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_EVENTS_RESPONSE = {
    "description": "The schema is that of one event.",
    "content": {"text/event-stream": {"schema": _EVENT_SCHEMA, "example": examples.EVENTS}},
}

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[*(get_args(spec.model_fields["kind"].annotation)[0] for spec in find_models(JobSpec))]


class WaitQuery(schema.Request):
    wait: float = Field(default=0, ge=0, le=600)
    """Respond as soon as the job ends, or after this many seconds."""


class JobsQuery(PageQuery):
    dataset_id: str | None = Field(default=None, pattern=r"^[\w-]*$", max_length=100)
    kind: Kind | None = None
    status: Status | None = None
    tag: schema.JobTags = Field(default=[])
    """Jobs that have this tag, in any letter case. Repeat it for jobs that have several."""
    search: str = Field(default="", max_length=500)
    """Words that must each occur in the job's name, tags or target, or in its dataset's name."""
    brief: bool = False
    """Omit the results. Each job still has its `headline`."""


class JobLabels(schema.Request):
    """An omitted field is unchanged."""

    name: schema.JobName | None = None
    """Null removes the name."""
    tags: schema.JobTags = Field(default=[])
    """Replaces all existing tags."""


@router.post(
    "",
    status_code=201,
    responses=describe_responses(
        {
            201: describe_json(JobDocument, "The job has ended. Its `status` says how."),
            202: describe_json(JobDocument, "The job is stored and has not ended yet."),
        },
        413,
        429,
        507,
    ),
    openapi_extra=describe_json_body("JobSpec", JobSpec, examples.JOBS),
)
async def create_job(
    request: Request, query: Annotated[WaitQuery, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Submit a job. In the examples, replace DATASET_ID with the `id` that the example upload returns."""
    context = get_context(request)
    body = await read_json_object(request)
    while True:
        job, is_new = await asyncio.to_thread(_prepare_job, context, body, idempotency_key)
        with context.runner.watchers.watch(job.id) as watch:
            try:
                job = await _submit_job(context.runner, job) if is_new else await watch.read_job()
            except DuplicateKey:
                continue  # A concurrent request with the same key won. The next iteration finds its job.
            job = await watch.wait_until_ended(job, query.wait)
        document = build_job_document(context.runner.merge_live_progress(job))
        return build_json_response(document, 201 if job.has_ended else 202, f"{router.prefix}/{job.id}")


def _prepare_job(
    context: Context, document: dict[str, Any], idempotency_key: str | None
) -> tuple[JobRecord, bool]:
    """Return a validated new job for `document`, or the existing job with `idempotency_key`; and whether it is new."""
    key = digest = None
    if idempotency_key:
        key = hashlib.sha256(idempotency_key.encode()).hexdigest()
        digest = hashlib.sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()
        if existing_job := context.store.jobs.find_by_idempotency_key(key):
            if existing_job.request_digest != digest:
                raise InputError(
                    f"Idempotency-Key: job {existing_job.id} used this key with a different spec. Use a new key."
                )
            return existing_job, False
    spec = validate_document(JobSpec, document)
    table = context.load_referenced_table(spec.dataset_id)
    if spec.kind == "bootstrap" and spec.predict_at:
        spec.predict_at = normalize_rows(
            spec.predict_at, table, context.load_read_as(spec.dataset_id), "predict_at"
        )
    models = load_models(fetch_models(context.store, spec), spec.dataset_id, context.load_referenced_table)
    predictions = fetch_predictions(context.store, spec)
    job_plan = plan(spec, table, context.settings.job_limits, models, predictions)
    check_time_limit(job_plan, document, models, context.settings)
    job = JobRecord(
        id=generate_id(),
        dataset_id=spec.dataset_id,
        kind=spec.kind,
        spec=job_plan.spec.model_dump_json(),
        is_small=bool(job_plan.seconds <= context.settings.small_job_seconds),
        memory_bytes=min(int(job_plan.memory_bytes), _MAX_STORED_INTEGER),
        timeout_seconds=job_plan.spec.timeout_seconds,
        estimated_seconds=estimate_wall_seconds(job_plan, context.settings),
        created_at=time.time(),
        idempotency_key=key,
        request_digest=digest,
    )
    return job, True


async def _submit_job(runner: Runner, job: JobRecord) -> JobRecord:
    job = await runner.submit(job)
    log("job_accepted", job_id=job.id, kind=job.kind, dataset_id=job.dataset_id)
    return job


@router.get("", responses=describe_responses({200: describe_json(JobPage)}))
async def list_jobs(request: Request, query: Annotated[JobsQuery, Query()]) -> Response:
    """Newest first."""
    context = get_context(request)
    entries = await asyncio.to_thread(
        context.store.jobs.list_newest,
        query.limit + 1,
        query.before_serial,
        query.brief,
        query.tag,
        query.search,
        dataset_id=query.dataset_id,
        kind=query.kind,
        status=query.status,
    )
    jobs = [(serial, context.runner.merge_live_progress(job)) for serial, job in entries]
    return build_json_response(
        build_page(jobs, query.limit, lambda job: build_job_document(job, query.brief))
    )


@router.get("/{job_id}", responses=describe_responses({200: describe_json(JobDocument)}, 404))
async def get_job(request: Request, job_id: JobId, query: Annotated[WaitQuery, Query()]) -> Response:
    """The job, with its result once it has succeeded."""
    runner = get_context(request).runner
    with runner.watchers.watch(job_id) as watch:
        job = await watch.wait_until_ended(await watch.read_job(), query.wait)
    return build_json_response(build_job_document(runner.merge_live_progress(job)))


@router.patch(
    "/{job_id}",
    responses=describe_responses({200: describe_json(JobDocument)}, 404, 413, 507),
    openapi_extra=describe_json_body("JobLabels", JobLabels, examples.LABELS),
)
async def relabel_job(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """Change the `name` and `tags` in its spec, at any time."""
    context = get_context(request)
    body = await read_json_object(request)
    changes = validate_document(JobLabels, body).model_dump(exclude_unset=True)
    await asyncio.to_thread(context.store.jobs.relabel, job_id, changes)
    job = await asyncio.to_thread(context.store.jobs.get, job_id)
    return build_json_response(build_job_document(context.runner.merge_live_progress(job)))


@router.get(
    "/{job_id}/events",
    responses=describe_responses({200: _EVENTS_RESPONSE}, 404),
)
async def follow_job(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """Server-sent events: `progress` on every change, then `end` with the complete job."""
    context = get_context(request)
    await asyncio.to_thread(context.store.jobs.get, job_id, brief=True)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(
        _stream_events(context.runner, job_id), headers=headers, media_type="text/event-stream"
    )


async def _stream_events(runner: Runner, job_id: str) -> AsyncIterator[bytes]:
    with runner.watchers.watch(job_id, progress=True) as watch, suppress(NotFound):
        job, last_state = await watch.read_job(), None
        while True:
            job = runner.merge_live_progress(job)
            state = {"id": job.id, **get_job_state(job)}
            if state != last_state:
                yield b"event: progress\ndata: %b\n\n" % to_json(last_state := state)
            if job.has_ended:
                yield b"event: end\ndata: %b\n\n" % to_json(build_job_document(job))
            if job.has_ended or runner.watchers.is_closed:
                return
            if changed_job := await watch.wait_for_change(_KEEP_ALIVE_INTERVAL_SECONDS):
                job = changed_job
            else:
                yield b": keep-alive\n\n"


@router.post("/{job_id}/cancel", responses=describe_responses({200: describe_json(JobDocument)}, 404, 507))
async def cancel_job(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """Stop the job and free its worker. A job that has already ended is returned unchanged."""
    context = get_context(request)
    was_cancelled = await asyncio.to_thread(context.store.jobs.cancel, job_id)
    context.runner.abort_job(job_id)
    job = await asyncio.to_thread(context.store.jobs.get, job_id)
    if was_cancelled:
        telemetry.record_job_end(job)
    return build_json_response(build_job_document(job))


@router.delete("/{job_id}", status_code=204, responses=describe_responses({}, 404, 507))
async def delete_job(request: Request, job_id: JobId, _: NoQuery) -> Response:
    """Delete the job with its result, predictions and models, stopping it if it is running."""
    context = get_context(request)
    await asyncio.to_thread(context.store.jobs.delete, job_id)
    context.runner.abort_job(job_id)
    context.model_cache.drop(lambda key: key[0] == job_id)
    log("job_deleted", job_id=job_id)
    return Response(status_code=204)
