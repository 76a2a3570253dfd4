"""One job's connection to a Dask cluster."""

import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import metadata
from typing import Any

from engine.runtime.versions import versions

CONNECT_SECONDS = 5
WORKER_WAIT_SECONDS = 60
_POLL_SECONDS = 5


class ClusterUnavailable(RuntimeError):
    """The cluster cannot run this job. The message says why."""


class Cluster:
    """Connects on first use, so that a job without remote tasks runs while the cluster is unavailable."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = None
        self._shared_futures: dict[int, tuple[object, Any]] = {}

    def close(self) -> None:
        """Release everything that the job stored on the cluster."""
        if self._client:
            self._client.close()

    def map(self, function: Callable[[Any, Any], Any], shared: object, items: Sequence[Any]) -> Iterator[Any]:
        """Yield `function(shared, item)` in order. `shared` reaches each worker once."""
        client = self._client or self._connect()
        task = partial(_call_with_version_check, versions(), function)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if id(shared) not in self._shared_futures:
                # Unlike scattered data, a task's result can be recomputed when the workers that held it die.
                loaded = self._call_scheduler(
                    client.submit, pickle.loads, pickle.dumps(shared), key=f"data-{uuid.uuid4()}"
                )
                self._shared_futures[id(shared)] = shared, loaded
            loaded = self._shared_futures[id(shared)][1]
            futures = [
                self._call_scheduler(client.submit, task, loaded, item, key=f"fit-{uuid.uuid4()}")
                for item in items
            ]
        for future in futures:
            yield self._wait_for_result(future)

    def _connect(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise ClusterUnavailable(
                "A Dask address is set, but Dask is absent. Install foldwise[dask]."
            ) from None
        self._client = self._call_scheduler(
            Client, self._address, timeout=CONNECT_SECONDS, set_as_default=False
        )
        # Only the standard library is called there, since another release may be unable to unpickle our code.
        for library, server_version in versions().items():
            worker_versions = self._call_scheduler(
                self._client.run, metadata.version, library, on_error="return"
            )
            for worker_version in worker_versions.values():
                if not isinstance(worker_version, OSError):  # That worker is shutting down.
                    _require_same_version(
                        library,
                        server_version,
                        worker_version if isinstance(worker_version, str) else "no version",
                    )
        return self._client

    def _call_scheduler(self, request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        from distributed.client import ClosedClientError

        try:
            return request(*arguments, **options)
        except (OSError, ValueError, ClosedClientError) as error:
            raise self._build_unavailable_error(f"could not be reached ({error})") from None

    def _build_unavailable_error(self, reason: str) -> ClusterUnavailable:
        return ClusterUnavailable(
            f"The Dask scheduler at {self._address} {reason}. Check the cluster, and the address in "
            "FOLDWISE_DASK_ADDRESS."
        )

    def _wait_for_result(self, future: Any) -> Any:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                try:
                    self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
                except OSError:
                    raise self._build_unavailable_error("has no workers, or has stopped answering") from None
            except KilledWorker:
                raise MemoryError(
                    "Every Dask worker that tried one of this job's fits died, most likely for lack of memory. "
                    "Raise the workers' --memory-limit."
                ) from None
            except FutureCancelledError as error:
                raise self._build_unavailable_error(f"lost a task ({error})") from None


def _call_with_version_check(
    server_versions: dict[str, str], function: Callable[..., Any], *arguments: Any
) -> Any:
    """Return `function(*arguments)` after checking versions, since a worker may have joined after the job began."""
    for library, version in server_versions.items():
        _require_same_version(library, version, versions().get(library, "no version"))
    return function(*arguments)


def _require_same_version(library: str, server_version: str, worker_version: str) -> None:
    if worker_version != server_version:
        raise ClusterUnavailable(
            f"A Dask worker has {worker_version} of {library}, and the server has {server_version}, so "
            "their numbers could differ. "
            "Install the same versions on every machine."
        )
