"""Errors as RFC 9457 problem documents."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute, Route

from engine.errors import InputError
from service.api.documents import Document
from service.api.validation import FieldError, InvalidFields, build_parameter_error
from service.ingest import TooLarge
from service.logs import log
from service.runner.calls import WorkerUnavailable
from service.store.errors import (
    Conflict,
    NotFound,
    QueueFull,
    StorageFull,
    StoreError,
    StoreUnavailable,
    truncate_message,
)

MEDIA_TYPE = "application/problem+json"

_RETRY_AFTER = {"Retry-After": "5"}
_STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    InputError: 422,
    QueueFull: 429,
    StoreUnavailable: 503,
    WorkerUnavailable: 503,
    StorageFull: 507,
}


class ProblemDocument(Document):
    """An error, as RFC 9457 describes."""

    type: str = Field(examples=["about:blank"])
    title: str = Field(examples=["Unprocessable Content"])
    status: int = Field(examples=[422])
    detail: str = Field(examples=["target: there is no column 'harvst'. Did you mean 'harvest'?"])
    """Names the field, column or line, and what to do about it."""
    errors: list[FieldError] = Field(default=[])
    """Each invalid field, if the request does not match its schema."""


def build_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None, errors: Sequence[FieldError] = ()
) -> Response:
    document: dict[str, Any] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": truncate_message(detail),
    }
    if errors:
        document["errors"] = [
            {"field": truncate_message(e.field), "message": truncate_message(e.message)} for e in errors
        ]
    content = json.dumps(document, ensure_ascii=False).encode(errors="replace")
    return Response(content, status, headers, MEDIA_TYPE)


def register_error_handlers(app: FastAPI, routes: Sequence[BaseRoute]) -> None:
    for error_type in (*_STATUSES, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, partial(_handle_error, routes))


async def _handle_error(routes: Sequence[BaseRoute], request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hints = {
            404: f"No route matches {request.url.path[:200]}. /docs lists the routes.",
            405: f"{request.method} is not allowed here. /docs lists the routes.",
        }
        headers = (
            {"Allow": _format_allowed_methods(routes, request.scope["path"])}
            if error.status_code == 405
            else error.headers
        )
        return build_problem_response(error.status_code, hints.get(error.status_code, error.detail), headers)
    if isinstance(error, RequestValidationError):
        error = build_parameter_error(error.errors(), request.scope["route"].dependant)
    status = next(status for error_type, status in _STATUSES.items() if isinstance(error, error_type))
    if isinstance(error, StoreError):
        log("store_failed", logging.ERROR, cause=str(error.__cause__ or error)[:300])
    return build_problem_response(
        status,
        str(error),
        _RETRY_AFTER if status in (429, 503) else None,
        error.errors if isinstance(error, InvalidFields) else (),
    )


def _format_allowed_methods(routes: Sequence[BaseRoute], path: str) -> str:
    """Return the Allow header for `path`. Each method has its own route, and the router reports only the first."""
    matching = (route for route in routes if isinstance(route, Route) and route.path_regex.match(path))
    return ", ".join(sorted({method for route in matching for method in route.methods or ()}))
