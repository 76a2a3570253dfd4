"""A throwaway PostgreSQL cluster that listens on a socket in its own directory."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


class Postgres:
    def __init__(self):
        pytest.importorskip("psycopg")
        initdb_path = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        if initdb_path is None:
            pytest.skip("PostgreSQL is not installed.")
        self._bin_directory = Path(initdb_path).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._names = (f"test{index}" for index in itertools.count())
        self.directory = Path(tempfile.mkdtemp(prefix="foldwise-postgres-"))
        if self._user:
            shutil.chown(self.directory, self._user)
        self._run(
            "initdb", "-D", "data", "-U", "foldwise", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"
        )

    def _run(self, program, *arguments):
        command = [self._bin_directory / program, *arguments]
        subprocess.run(command, cwd=self.directory, user=self._user, check=True, capture_output=True)

    def start(self):
        options = f"-c listen_addresses='' -c unix_socket_directories={self.directory} -c fsync=off"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-w", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast", "-w")

    def create_database(self):
        """Create a database, and return its URL."""
        name = next(self._names)
        self._run("createdb", "-h", self.directory, "-U", "foldwise", name)
        return f"postgresql://foldwise@/{name}?host={self.directory}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)
