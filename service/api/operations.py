"""Routes for browsers and monitoring: the front page, the documentation, health and metrics."""

import asyncio
from contextlib import suppress
from importlib.resources import files
from typing import Literal

import prometheus_client
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

from service import telemetry
from service.api.context import get_context
from service.api.documents import Document, build_json_response
from service.api.openapi import describe_json, describe_responses, describe_text
from service.store.errors import StoreUnavailable

router = APIRouter(tags=["Operations"])

_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png")
_BODY_FIRST_STYLE = b"""<style>
.swagger-ui .opblock-section:has(> .opblock-section-request-body) { display: flex; flex-direction: column; }
.swagger-ui .opblock-section-request-body { order: -1; }
.swagger-ui .opblock-section:has(> .opblock-section-request-body) .parameters-container {
  max-height: 18em; overflow: auto;
}
</style>"""


class WorkerCounts(Document):
    total: int
    """The `workers` setting, plus one reserved for short jobs. Offloaded requests may add more."""
    ready: int
    warm: int
    """The workers that have loaded every learner."""


class Health(Document):
    status: Literal["ok"]
    workers: WorkerCounts


@router.head("/healthz", include_in_schema=False)
@router.get(
    "/healthz", responses=describe_responses({200: describe_json(Health)}), openapi_extra={"security": []}
)
async def get_health(request: Request) -> Response:
    """Served from memory, regardless of load. 503 if the server cannot run jobs."""
    context = get_context(request)
    pool = context.runner.pool
    if not context.runner.is_database_reachable:
        raise StoreUnavailable
    if pool.is_broken:
        raise HTTPException(503, "The workers crash at startup. See the server log for the cause.")
    ready = pool.get_workers("idle", "busy", "warming")
    workers = {
        "total": pool.size,
        "ready": len(ready),
        "warm": sum(worker.is_warm for worker in ready),
    }
    return build_json_response({"status": "ok", "workers": workers})


@router.get(
    "/metrics", responses=describe_responses({200: describe_text("text/plain", "foldwise_queue_depth 0.0\n")})
)
async def get_prometheus_metrics(request: Request) -> Response:
    """Queue depth, job durations, failures and request times, for Prometheus."""
    context = get_context(request)
    with suppress(StoreUnavailable):
        telemetry.queue_depth.set(await asyncio.to_thread(context.store.jobs.count, "queued"))
        telemetry.jobs_running.set(await asyncio.to_thread(context.store.jobs.count, "running"))
    for state in "starting", "idle", "warming", "busy":
        telemetry.workers.labels(state).set(len(context.runner.pool.get_workers(state)))
    return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)


@router.get("/", responses=describe_responses({200: describe_text("text/html", "<!doctype html>")}))
def get_jobs_page() -> Response:
    """The front page: upload a table, start a job, and work with its result."""
    from service.web import render_home

    return HTMLResponse(render_home())


@router.get("/web/{name}", include_in_schema=False)
def get_page_script(name: str) -> Response:
    from service.web import SCRIPTS

    if name not in SCRIPTS:
        raise HTTPException(404)
    # Never cached, so that after an upgrade the page does not run old modules beside new ones.
    return FileResponse(SCRIPTS[name], headers={"Cache-Control": "no-cache"}, media_type="text/javascript")


@router.get("/openapi.json", include_in_schema=False)
def get_openapi_document(request: Request) -> Response:
    return build_json_response(
        request.app.openapi() | {"servers": [{"url": request.state.path_prefix or "/"}]}
    )


@router.get("/docs", include_in_schema=False)
async def get_docs() -> Response:
    script, styles, icon = (f"docs/{name}" for name in _SWAGGER_FILES)
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Foldwise API",
        swagger_js_url=script,
        swagger_css_url=styles,
        swagger_favicon_url=icon,
        # Without `validatorUrl`, the page would request a badge from a public validator.
        swagger_ui_parameters={"tryItOutEnabled": True, "defaultModelsExpandDepth": 0, "validatorUrl": None},
    )
    return HTMLResponse(bytes(page.body).replace(b"</head>", _BODY_FIRST_STYLE + b"</head>"))


@router.get("/docs/{name}", include_in_schema=False)
def get_docs_file(name: str) -> Response:
    if name not in _SWAGGER_FILES:
        raise HTTPException(404)
    return FileResponse(str(files("fastapi_swagger.resources") / name))
