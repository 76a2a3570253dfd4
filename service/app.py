"""Assembly of the HTTP application."""

from functools import cache, partial
from importlib.metadata import version
from typing import get_args

from fastapi import FastAPI, Response
from starlette.types import ASGIApp

from service import telemetry
from service.api import catalog, datasets, jobs, models, operations, predict, results, splits
from service.api.context import Context
from service.api.middleware import AccessMiddleware
from service.api.openapi import build_openapi_document
from service.api.problems import register_error_handlers
from service.api.proxies import PathPrefixMiddleware

_DESCRIPTION = """\
Find out how good a model really is, and which to choose.

Upload a table with `POST /v1/datasets`, then submit a job on it with `POST /v1/jobs?wait=30`.
Errors are RFC 9457 problem documents, whose `detail` says what to change.
"""


def create_app(context: Context, keys: list[str]) -> ASGIApp:
    app = FastAPI(
        title="Foldwise",
        version=version("foldwise"),
        description=_DESCRIPTION,
        openapi_url=None,  # Served by a route that builds it off the event loop.
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    app.state.needs_key = bool(keys)
    app.openapi = cache(partial(build_openapi_document, app))  # type: ignore[method-assign]
    routers = [
        module.router for module in (datasets, jobs, splits, results, predict, models, catalog, operations)
    ]
    for router in routers:
        app.include_router(router)
    register_error_handlers(app, [route for router in routers for route in router.routes])
    telemetry.initialize_counters(get_args(jobs.Kind))
    app.add_middleware(PathPrefixMiddleware, default=context.settings.path_prefix)
    app.add_middleware(AccessMiddleware, keys=keys, allowed_hosts=context.settings.allowed_hosts)
    return app
