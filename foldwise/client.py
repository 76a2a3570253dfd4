"""A connection to a server: storing tables, and running and finding jobs."""

import os
import secrets
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import Any, Literal, Self, overload
from urllib.parse import quote

from foldwise.column_names import stringify_spec
from foldwise.documents import CompareResult, CrossValidationResult, ModelSelectionResult
from foldwise.errors import FoldwiseError
from foldwise.jobs import Job
from foldwise.private_server import start_private_server
from foldwise.progress import progress_bar
from foldwise.tables import StoredTable, TableSource
from foldwise.transport import Json, Transport

_PRIVATE_RETRY_TIMEOUT_SECONDS = 12
"""Enough for two retries after a worker has died. Nothing restarts a private server itself."""
_JOBS_PER_PAGE = 100


def connect(
    url: str | None = None, api_key: str | None = None, *, patience: float = 120, progress: bool = True
) -> Client:
    """Connect to a server. Without a URL, start a private one, which ends with the client and keeps nothing.

    `api_key` defaults to FOLDWISE_API_KEY. A server that stops answering, or asks for it, is retried for
    `patience` seconds. `progress` says whether to show a bar on a terminal or in a notebook.
    """
    with ExitStack() as stack:
        if not url:
            url, api_key = stack.enter_context(start_private_server())
            patience = min(patience, _PRIVATE_RETRY_TIMEOUT_SECONDS)
        key = api_key or os.environ.get("FOLDWISE_API_KEY")
        transport = stack.enter_context(closing(Transport(url, key, patience)))
        transport.request_json("GET", "/v1/datasets", {"limit": 1})  # A wrong URL or key shows at once.
        return Client(transport, stack.pop_all(), progress)


class Client:
    """Made by `connect`. Close it, or use it in a `with` block."""

    def __init__(self, transport: Transport, resources: ExitStack, progress: bool) -> None:
        self._transport, self._progress = transport, progress
        # Jobs outlive the variable that held their client, so a private server lasts until Python exits.
        self._close = weakref.finalize(transport, resources.close)

    @property
    def url(self) -> str:
        return self._transport.url

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    def upload(self, table: Any, **read: Any) -> StoredTable:
        """Store a frame, a path or a file's bytes, unless the server has that content with those options."""
        return StoredTable.upload(self._transport, TableSource.from_table(table), read)

    def table(self, dataset_id: str) -> StoredTable:
        return StoredTable.fetch(self._transport, dataset_id)

    @overload
    def run(self, table: Any, *, kind: Literal["compare"], **spec: Any) -> Job[CompareResult]: ...
    @overload
    def run(
        self, table: Any, *, kind: Literal["cross_validation"], **spec: Any
    ) -> Job[CrossValidationResult]: ...
    @overload
    def run(
        self, table: Any, *, kind: Literal["model_selection"] = ..., **spec: Any
    ) -> Job[ModelSelectionResult]: ...
    @overload
    def run(self, table: Any, *, kind: str, **spec: Any) -> Job[Any]: ...
    def run(self, table: Any, **spec: Any) -> Job[Any]:
        """`submit` a job and wait for it. Raises JobFailed unless it succeeds. An interruption cancels it."""
        job = self.submit(table, **spec)
        try:
            return job.wait(self._progress)
        except KeyboardInterrupt:
            with suppress(FoldwiseError):
                job.cancel()
            raise

    def submit(
        self,
        table: Any,
        *,
        kind: str = "model_selection",
        read: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        **spec: Any,
    ) -> Job[Any]:
        """Start a job. The other keywords are the fields of its spec.

        `read` holds options for reading the table. A model may be `{"name": ..., "estimator": ...}`, which is
        fitted here first, in `n_jobs` processes. By default those are as many as there are cores, if it is slow.
        """
        with progress_bar(self._progress) as on_progress:
            on_progress("Reading the table", None)
            stored = table if isinstance(table, StoredTable) else self.upload(table, **(read or {}))
            if stored.user_frame:
                spec = stringify_spec(spec, stored.user_frame.column_names)
            spec = _expand_models(_exclude_index(spec, stored)) | {"kind": kind, "dataset_id": stored.id}
            local_models: Mapping[str, Any] = {}
            if any(isinstance(model, dict) and "estimator" in model for model in _list_models(spec)):
                from foldwise.local_estimators import fit_local_estimators

                spec, local_models = fit_local_estimators(self._transport, stored, spec, n_jobs, on_progress)
            # With the key, a request that is repeated after a lost response returns the job that it created.
            document = self._transport.request_json(
                "POST", "/v1/jobs", body=spec, idempotency_key=secrets.token_hex()
            )
        return Job(self._transport, document, stored, local_models)

    def job(self, job_id: str) -> Job[Any]:
        return Job(self._transport, self._transport.request_json("GET", f"/v1/jobs/{quote(job_id, safe='')}"))

    def jobs(
        self,
        *,
        tag: str | Sequence[str] | None = None,
        search: str | None = None,
        kind: str | None = None,
        status: str | None = None,
        limit: int | None = 100,
    ) -> list[Job[Any]]:
        """Newest first. Each has its headline, and fetches its result when that is read."""
        query = {"tag": tag, "search": search, "kind": kind, "status": status, "brief": True}
        pages = self._transport.iter_pages(
            "GET", "/v1/jobs", query | {"limit": min(limit or _JOBS_PER_PAGE, _JOBS_PER_PAGE)}
        )
        items = (item for page in pages for item in page["items"])
        return [Job(self._transport, item) for item in islice(items, limit)]


def _list_models(spec: Json) -> list[Any]:
    models = spec.get("models")
    return [spec.get("model"), *(models if isinstance(models, list) else ())]


def _expand_models(spec: Json) -> Json:
    """Return `spec` with each bare learner name or estimator as a model object."""

    def expand_model(model: Any) -> Any:
        if isinstance(model, str):
            return {"learner": model}
        return {"estimator": model} if hasattr(model, "fit") else model

    if isinstance(spec.get("models"), list | tuple):
        spec = spec | {"models": list(map(expand_model, spec["models"]))}
    return spec | {"model": expand_model(spec["model"])} if "model" in spec else spec


def _exclude_index(spec: Json, table: StoredTable) -> Json:
    """Return `spec` with the levels of a pandas index in `exclude`, unless they have a role or `features` is set."""
    roles = [spec.get(role) for role in ("target", "group", "time", "series", "weight", "exposure")]
    levels = [
        name for name in (table.user_frame.index_names if table.user_frame else ()) if name not in roles
    ]
    excluded = spec.get("exclude") or ()
    if not levels or spec.get("features") is not None or isinstance(excluded, str):
        return spec
    return spec | {"exclude": [*excluded, *levels]}
