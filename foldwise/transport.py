"""HTTP requests that are retried across a server's restart. Every failure is a FoldwiseError."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from foldwise.errors import FoldwiseError, Refused, wrap_errors

type Json = dict[str, Any]
type Body = bytes | Path
"""Either can be sent a second time."""

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_INITIAL_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.1, 5.0
_CHUNK_BYTES = 1 << 20


class Transport:
    """Every request must be safe to repeat: one that stores something carries an Idempotency-Key."""

    def __init__(self, url: str, key: str | None, retry_timeout_seconds: float) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._retry_timeout_seconds = retry_timeout_seconds
        self._has_responded = False
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
                timeout=httpx.Timeout(600, connect=10),
                # A proxy cannot reach this machine's loopback, and should not see the table.
                trust_env=httpx.URL(self.url).host not in ("127.0.0.1", "::1", "localhost"),
            )
        except httpx.InvalidURL as error:
            raise FoldwiseError(
                f"{url}, or the proxy that the environment sets, is not a URL: {error}."
            ) from None
        except UnicodeEncodeError:
            raise FoldwiseError("The API key holds a character that is not ASCII. Copy it again.") from None
        except (ImportError, OSError, ValueError) as error:
            raise FoldwiseError(
                f"Cannot connect to {self.url} with this environment's proxy and certificate settings "
                f"(HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY, SSL_CERT_FILE): {error}"
            ) from error

    def close(self) -> None:
        self._http.close()

    def request_json(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, **request: Any
    ) -> Json:
        return self.parse_json(self.send(method, path, query, **request))

    def parse_json(self, response: httpx.Response) -> Json:
        with suppress(ValueError):
            if isinstance(document := response.json(), dict):
                return document
        raise FoldwiseError(f"{self.url} does not answer like a Foldwise server. Check the URL.")

    def iter_pages(self, method: str, path: str, query: Mapping[str, Any], **request: Any) -> Iterator[Json]:
        """Yield the pages of a list. Each is fetched when it is needed."""
        page = self.request_json(method, path, query, **request)
        yield page
        while page["next_cursor"] is not None:
            page = self.request_json(method, path, {**query, "cursor": page["next_cursor"]}, **request)
            yield page

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        body: Body | Json | None = None,
        idempotency_key: str | None = None,
        should_retry: bool = True,
    ) -> httpx.Response:
        """A dictionary is sent as JSON. Query values of None are left out."""
        if self._http.is_closed:
            raise FoldwiseError("The connection is closed. Use a job before its `with` block ends.")
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        if isinstance(body, dict):
            body, headers["Content-Type"] = encode_json(body).encode(), "application/json"
        params = {name: value for name, value in (query or {}).items() if value is not None}
        backoff, deadline = _INITIAL_DELAY_SECONDS, None
        while True:
            content = _read_chunks(body) if isinstance(body, Path) else body
            try:
                response = self._http.request(method, path, params=params, content=content, headers=headers)
            except httpx.RequestError as error:
                failure = FoldwiseError(f"No answer from {self.url}: {error or type(error).__name__}")
                is_transient, delay = self._has_responded, backoff  # Else the URL is more likely wrong.
            except (httpx.InvalidURL, OSError, ValueError) as error:
                raise FoldwiseError(f"Cannot send the request to {self.url}: {error}") from error
            else:
                self._has_responded = True
                if response.is_success:
                    return response
                failure, is_transient = (
                    self._build_error(response),
                    response.status_code in _TRANSIENT_STATUSES,
                )
                retry_after = response.headers.get("Retry-After", "")
                delay = max(backoff, int(retry_after)) if retry_after.isdecimal() else backoff
            deadline = deadline or time.monotonic() + self._retry_timeout_seconds
            if not (should_retry and is_transient) or time.monotonic() + delay > deadline:
                raise failure
            time.sleep(delay)
            backoff = min(2 * backoff, _MAX_DELAY_SECONDS)

    def _build_error(self, response: httpx.Response) -> Refused:
        status = response.status_code
        if status == httpx.codes.UNAUTHORIZED:
            cause = "refused the key" if "Authorization" in self._http.headers else "asks for a key"
            return Refused(
                f"{self.url} {cause}. Give one in FOLDWISE_API_KEY, --api-key or api_key=.", status
            )
        if response.headers.get("Content-Type", "").startswith("application/problem+json"):
            with suppress(
                ValueError, LookupError, TypeError
            ):  # A proxy's problem document may have no detail.
                return Refused(response.json()["detail"], status)
        return Refused(
            f"{response.url.copy_with(query=None)} answered {status} {response.reason_phrase}.", status
        )


def encode_json(value: Any) -> str:
    with wrap_errors("The request cannot be encoded as JSON"):
        return json.dumps(value, default=_to_json_value)


def _to_json_value(value: Any) -> Any:
    """Return `value` as a JSON value, if it is a NumPy array or number, a pandas index, a date, a set or a range."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, range | set):
        return sorted(value)
    raise FoldwiseError(f"A {type(value).__name__} cannot be sent as JSON, so a spec cannot contain one.")


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
