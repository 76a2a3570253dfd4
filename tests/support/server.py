"""A real `foldwise serve` process on a free port, and a client for it."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

HARVEST = Path(__file__).parents[2] / "examples" / "harvest.csv"

_TIMEOUT_SECONDS = 120


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` and return its first truthy value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} s."
        time.sleep(0.02)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    """`settings` are FOLDWISE_* variables in lower case."""

    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = Path(settings.pop("data_dir", self.directory / "data"))
        self.settings = {"port": 0, "workers": 1, "warm_up": False, "data_dir": self.data_dir} | settings
        self.process = None
        self.client = None
        self._log_path = self.directory / "server.log"

    def launch(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FOLDWISE_")}
        settings = {name: value for name, value in self.settings.items() if value is not None}
        environment |= {f"FOLDWISE_{name.upper()}": str(value) for name, value in settings.items()}
        self._launch_time = time.perf_counter()
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "service", "serve"],
                env=environment,
                cwd=self.directory,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        return self

    def wait_until_serving(self):
        self.printed = ""
        while not (port_match := re.search(r"is serving http://\S+:(\d+)\. ", self.printed)):
            ready, _, _ = select.select([self.process.stdout], [], [], _TIMEOUT_SECONDS)
            chunk = os.read(self.process.stdout.fileno(), 4096) if ready else b""
            if not chunk:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{self.log}")
            self.printed += chunk.decode()
        self.seconds_to_start = time.perf_counter() - self._launch_time
        self.url = f"http://127.0.0.1:{port_match[1]}"
        key = str(self.settings.get("api_keys") or "").split(",")[0]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=660, trust_env=False)
        return self

    def start(self):
        return self.launch().wait_until_serving()

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number`, and return the exit code."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(_TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self.client.close()

    @property
    def log(self):
        return self._log_path.read_text()

    def read_log_events(self, name):
        lines = (
            json.loads(line) for line in self.log.splitlines() if line.startswith("{") and line.endswith("}")
        )
        return [line for line in lines if line["event"] == name]

    def get_workers(self):
        """Return the live worker processes."""
        with suppress(psutil.NoSuchProcess):
            return [child for child in psutil.Process(self.process.pid).children() if is_alive(child)]
        return []

    def wait_for_workers(self, state="ready", timeout_seconds=_TIMEOUT_SECONDS):
        def are_all_in_state():
            workers = self.client.get("/healthz").json()["workers"]
            return workers[state] == workers["total"]

        wait_until(are_all_in_state, timeout_seconds)

    def upload(self, table, **options):
        """Upload `table`, a path, bytes, text or a list of row objects, and return the dataset."""
        content = table.read_bytes() if isinstance(table, Path) else table
        body = {"json": content} if isinstance(content, list | dict) else {"content": content}
        response = self.client.post("/v1/datasets", params=options, **body)
        assert response.status_code == 201, response.text
        return response.json()

    def submit(self, spec, wait=0):
        response = self.client.post("/v1/jobs", params={"wait": wait}, json=spec)
        assert response.status_code in (201, 202), response.text
        return response.json()

    def get_job(self, job_id, wait=0):
        response = self.client.get(f"/v1/jobs/{job_id}", params={"wait": wait})
        assert response.status_code == 200, response.text
        return response.json()

    def run(self, spec):
        """Submit `spec`, assert that the job succeeds, and return the job."""
        job = self.submit(spec, wait=600)
        assert job["status"] == "succeeded", (job["error"], self.read_log_events("job_fault")[-1:])
        return job
