"""Reverse proxy headers: the host that the client requested, and a path prefix."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.settings import PATH_PREFIX

_FORWARDING_HEADER = re.compile(r"forwarded|x-forwarded-.*|x-real-ip|via")
_FORWARDED_HOST = re.compile(r'(?:^|;)\s*host="?([^";]+)', re.IGNORECASE)


def get_forwarded_host(headers: Headers) -> str | None:
    """Return the host that a proxy's client requested, or None if `headers` has no forwarding header."""
    if not any(map(_FORWARDING_HEADER.fullmatch, headers)):
        return None
    host_match = _FORWARDED_HOST.search(headers.get("forwarded", "").partition(",")[0])
    host = host_match[1] if host_match else headers.get("x-forwarded-host") or headers.get("host", "")
    return host.partition(",")[0].strip().lower()


class PathPrefixMiddleware:
    """Restores the path prefix that a proxy stripped, in `Location` and in `request.state.path_prefix`."""

    def __init__(self, app: ASGIApp, default: str) -> None:
        self._app = app
        self._default = default

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        forwarded_prefix = Headers(scope=scope).get("x-forwarded-prefix", "")
        prefix = (
            self._default or (forwarded_prefix if re.fullmatch(PATH_PREFIX, forwarded_prefix) else "")
        ).rstrip("/")
        scope.setdefault("state", {})["path_prefix"] = prefix

        async def send_with_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    # Keep only the path: this server's scheme and host are not valid beyond a proxy.
                    headers["location"] = prefix + urlsplit(location)._replace(scheme="", netloc="").geturl()
            await send(message)

        await self._app(scope, receive, send_with_prefix)
