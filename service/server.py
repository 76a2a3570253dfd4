"""One running server: the store, the runner and uvicorn, from start to clean shutdown."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from service.api.context import Context
from service.app import create_app
from service.logs import log
from service.runner.process import WorkerProcess
from service.runner.runner import Runner
from service.settings import Settings
from service.store.store import Store

_SHUTDOWN_TIMEOUT_SECONDS = 8
_THREAD_SWITCH_SECONDS = 0.001


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, keys: list[str], processes: Sequence[WorkerProcess]) -> None:
        self._store = Store(settings)
        self._runner = Runner(self._store, settings)
        self._processes = processes
        config = uvicorn.Config(
            create_app(Context(settings, self._store, self._runner), keys),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)

    def serve_on(self, listener: socket.socket) -> None:
        # Uvicorn raises the signal again once it has shut down, which would end this process as a failure.
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, self.handle_exit)
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)  # So that a busy thread barely delays the event loop.
        gc.freeze()
        try:
            self.run([listener])
        finally:
            self._store.close()
        log("stopped")

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(16, "request"))
        self._runner.start(self._processes)
        try:
            await super().startup(sockets)
            for listener in sockets or ():
                self._report_address(*listener.getsockname()[:2])
        except BaseException:
            await self._runner.stop()  # Otherwise the process would block forever on its workers.
            raise

    def _report_address(self, host: str, port: int) -> None:
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log("started", url=url, workers=len(self._processes) - 1)
        print(f"Foldwise is serving {url}. The API is described at {url}/docs.", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._runner.stop()  # First, because uvicorn waits for the requests that wait for jobs.
        await super().shutdown(sockets)
