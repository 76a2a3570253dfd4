"""The implementations of `foldwise serve` and `foldwise backup`. Both raise SetupError for user errors."""

import ipaddress
import os
import secrets
import socket
from pathlib import Path

from engine.runtime.kernel_cache import FALLBACK_DIRECTORY_VARIABLE
from service.logs import configure_logs
from service.runner.process import WorkerProcess
from service.settings import DATABASE_FILE, Settings, SetupError

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def serve(
    host: str | None = None, port: int | None = None, data_dir: Path | None = None, workers: int | None = None
) -> None:
    settings = Settings.load(host=host, port=port, data_dir=data_dir, workers=workers)
    configure_logs(settings.log_level)
    listener = _open_listener(settings.host, settings.port)
    for (
        name
    ) in _THREAD_COUNT_VARIABLES:  # By default these libraries count the host's cores, not the container's.
        os.environ.setdefault(name, str(settings.threads))
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Spinning threads take cores from other jobs.
    os.environ[FALLBACK_DIRECTORY_VARIABLE] = str(settings.cache_dir / "kernels")
    os.umask(0o077)  # Every file that the server or its workers create is private, whatever its directory.
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        keys = settings.api_keys
        if not keys and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            keys = [_load_or_create_api_key(settings.data_dir / "api-key")]
        processes = [WorkerProcess(settings.cache_dir) for _ in range(settings.worker_process_count)]

        from service.server import Server  # Imported late, so that the workers start up concurrently.

        server = Server(settings, keys, processes)
    except OSError as error:
        raise SetupError(f"The data directory {settings.data_dir} cannot be used: {error}.") from None
    server.serve_on(listener)


def backup(target_path: str, data_dir: Path | None = None) -> Path:
    """Copy the store to `target_path`, a file or a directory, and return the file's path."""
    from service.store.database import Database

    settings = Settings.load(data_dir=data_dir)
    destination = Path(target_path)
    if target_path.endswith("/") or destination.is_dir():
        destination /= DATABASE_FILE
    if destination.exists():
        raise SetupError(f"{destination} exists already. Remove it, or name another file.")
    Database(settings).copy_to(destination)
    return destination


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = min(
            addresses, key=lambda entry: entry[0] != socket.AF_INET
        )
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()  # Connections made during startup wait in the backlog.
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    return listener


def _load_or_create_api_key(path: Path) -> str:
    """Return the API key in `path`, generating it if absent, so that a non-loopback server always has one."""
    if path.exists() and (key := path.read_text().strip()):
        print(f"Clients need the API key in {path}.", flush=True)
        return key
    key = secrets.token_urlsafe(32)
    with path.open("w") as file:
        file.write(key + "\n")
        file.flush()
        os.fsync(file.fileno())
    print(f"API key: {key}\nSend it as `Authorization: Bearer KEY`. It is kept in {path}.", flush=True)
    return key
