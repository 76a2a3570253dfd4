"""Runs a server for one client, in a subprocess."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from foldwise.errors import FoldwiseError

_STOP_TIMEOUT_SECONDS = 15


@contextmanager
def start_private_server() -> Iterator[tuple[str, str]]:
    """Yields its URL and key. Everything it stored is deleted afterwards."""
    key = secrets.token_urlsafe()
    environment = os.environ | {"FOLDWISE_API_KEYS": key, "FOLDWISE_WARM_UP": "false"}
    environment.pop("FOLDWISE_DATABASE_URL", None)
    with (
        tempfile.TemporaryDirectory(prefix="foldwise-") as data_directory,
        tempfile.TemporaryFile("w+") as log,
    ):
        server = subprocess.Popen(
            # -P: a `service` package in the user's working directory must not shadow ours.
            [sys.executable, "-P", "-m", "service.private", data_directory],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # Ctrl-C is for the client, which cancels the job first.
        )
        try:
            assert server.stdout
            url = re.search(r"http://[\d.]+:\d+", server.stdout.readline())
            if not url:
                log.seek(0)
                raise FoldwiseError(f"The private server did not start. {log.read()[-2000:].strip()}")
            yield url[0], key
        finally:
            try:
                # Closing its input is not enough while a forked child of this process holds that open.
                server.communicate("\n", timeout=_STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()
