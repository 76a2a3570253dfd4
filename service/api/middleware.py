"""Middleware for every request: access checks, a request id, logging, and a 500 for unhandled exceptions."""

import hashlib
import hmac
import ipaddress
import logging
import re
import secrets
import time
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import telemetry
from service.api.problems import build_problem_response
from service.api.proxies import get_forwarded_host
from service.logs import log, request_id

_PUBLIC_PATHS = re.compile(r"/healthz|/docs|/(docs|web)/[\w.-]+|/openapi\.json")
_HTML_PATHS = re.compile(r"/|/v1/jobs/[\w-]+/report")

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"SAMEORIGIN")]
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d*)?")


def _parse_hostname(host: str) -> str:
    parts = _HOST.fullmatch(host)
    return parts["ipv6"] or parts["name"] if parts else host


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    def __init__(self, app: ASGIApp, keys: Sequence[str], allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._key_digests = [_hash_key(key.encode()) for key in keys]
        self._allowed_hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, headers, status = time.perf_counter(), Headers(scope=scope), None
        client_request_id = headers.get("x-request-id", "")
        current_request_id = (
            client_request_id if _REQUEST_ID.fullmatch(client_request_id) else secrets.token_hex(8)
        )
        request_id.set(current_request_id)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", current_request_id.encode()),
                    *_SECURITY_HEADERS,
                ]
            await send(message)

        try:
            error_response = (
                self._check_api_key(scope["path"], headers)
                if self._key_digests
                else self._check_host_and_origin(headers)
            )
            await (error_response or self._app)(scope, receive, send_with_headers)
        except Exception as error:
            log("request_fault", logging.ERROR, error)
            if status is None:
                detail = (
                    f"Internal error. The server log has the traceback under request id {current_request_id}."
                )
                await build_problem_response(500, detail)(scope, receive, send_with_headers)
        finally:
            _record_request(scope, status, time.perf_counter() - start_time)

    def _check_api_key(self, path: str, headers: Headers) -> Response | None:
        if _PUBLIC_PATHS.fullmatch(path):
            return None
        scheme, _, key = headers.get("authorization", "").partition(" ")
        key_digest = _hash_key(key.strip().encode("latin-1"))
        matches = [hmac.compare_digest(key_digest, valid_digest) for valid_digest in self._key_digests]
        if scheme.lower() == "bearer" and any(matches):
            return None
        if _HTML_PATHS.fullmatch(path) and "text/html" in headers.get("accept", ""):
            from service.web import render_home, render_locked_report

            # Neither page contains data. Each prompts for the key, which a browser does not send by itself.
            return HTMLResponse(render_home() if path == "/" else render_locked_report(), 401, _CHALLENGE)
        cause = "The API key is invalid." if key else "This server needs an API key."
        return build_problem_response(401, f"{cause} Send one as `Authorization: Bearer KEY`.", _CHALLENGE)

    def _check_host_and_origin(self, headers: Headers) -> Response | None:
        """Return a 403 for a foreign Host, proxy or Origin, else None.

        Without API keys, only these checks block other sites in the user's browser, and a proxy's clients.
        """
        host = headers.get("host", "localhost").lower()
        name = _parse_hostname(host)
        if not _is_loopback(name) and name not in self._allowed_hosts:
            return build_problem_response(
                403,
                f"The Host {host[:100]!r} is not this machine. "
                "Use localhost, set FOLDWISE_API_KEYS, or add the name to FOLDWISE_ALLOWED_HOSTS.",
            )
        forwarded = get_forwarded_host(headers)
        if forwarded is not None and _parse_hostname(forwarded) not in self._allowed_hosts:
            return build_problem_response(
                403,
                f"This request for {forwarded[:100]!r} came through a proxy, and the server has no API key. "
                "Set FOLDWISE_API_KEYS, or add the name to FOLDWISE_ALLOWED_HOSTS if the proxy authenticates.",
            )
        origin, site = headers.get("origin"), forwarded or host
        if origin is not None and origin.lower() not in (f"http://{site}", f"https://{site}"):
            return build_problem_response(
                403, f"The Origin {origin[:100]!r} is another site, which may not use this server."
            )
        return None


def _hash_key(key: bytes) -> bytes:
    """Return the SHA-256 of `key`. Digests have equal length, so comparing them does not leak a key's length."""
    return hashlib.sha256(key).digest()


def _record_request(scope: Scope, status: int | None, seconds: float) -> None:
    operation = getattr(scope.get("route"), "name", "none")
    telemetry.request_seconds.labels(operation, status or 0).observe(seconds)
    level = logging.DEBUG if operation in ("get_health", "get_prometheus_metrics") else logging.INFO
    # The query and headers are not logged: either could contain a key.
    log(
        "request",
        level,
        method=scope["method"],
        path=scope["path"][:200],
        status=status,
        seconds=round(seconds, 4),
    )
