"""Kill a server at random moments under load, and check that nothing it acknowledged is lost.

python -m benchmarks.crash_study [--kills 100] [--seed 0]
"""

import argparse
import random
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import httpx

from tests.support.server import HARVEST, Server, is_alive, wait_until
from tests.support.workloads import build_quick_job_spec

CLIENT_COUNT = 4
MAX_JOBS_BETWEEN_KILLS = 30
STARTUP_KILL_PROBABILITY = 0.15
JOB_VARIANTS = [
    *({"seed": seed} for seed in range(4)),
    {"target": "soil", "model": {"learner": "logistic", "grid": {"C": [0.1, 1, 10], "degree": [1, 2]}}},
]
HEADER, _, LINES = HARVEST.read_bytes().partition(b"\n")
LARGE_UPLOAD_COPY_COUNT = 1000  # Enough rows for the table to be stored in several transactions.


class Acknowledgments:
    """The datasets and jobs that the server has acknowledged."""

    def __init__(self, dataset_id: str) -> None:
        self.dataset_id = dataset_id
        self.datasets: dict[str, int] = {}
        self.jobs: dict[str, int] = {}
        self.finished_jobs: dict[str, dict[str, Any]] = {}


def generate_load(
    server: Server, acknowledgments: Acknowledgments, rng: random.Random, killed: threading.Event
) -> None:
    with suppress(httpx.TransportError):
        while not killed.is_set():
            if rng.random() < 0.15:
                copy_count = LARGE_UPLOAD_COPY_COUNT if rng.random() < 0.1 else 1
                dataset_id = server.upload(HEADER + b"\n" + LINES * copy_count)["id"]
                acknowledgments.datasets[dataset_id] = LINES.count(b"\n") * copy_count
                continue
            variant_index = rng.randrange(len(JOB_VARIANTS))
            job = server.submit(
                build_quick_job_spec(acknowledgments.dataset_id, **JOB_VARIANTS[variant_index]),
                wait=rng.choice([0, 5, 5]),
            )
            acknowledgments.jobs[job["id"]] = variant_index
            if job["finished_at"]:
                acknowledgments.finished_jobs[job["id"]] = job


def kill_server(server: Server) -> int:
    """Kill `server`, and return the number of its workers that are still alive after two seconds."""
    workers = server.get_workers()
    server.kill()
    with suppress(AssertionError):
        wait_until(lambda: not any(map(is_alive, workers)), 2)
    return sum(map(is_alive, workers))


def run_until_killed(server: Server, acknowledgments: Acknowledgments, rng: random.Random) -> int:
    server.launch()
    if rng.random() < STARTUP_KILL_PROBABILITY:
        time.sleep(rng.uniform(0, server.seconds_to_start))
        return kill_server(server)
    server.wait_until_serving()
    killed = threading.Event()
    with ThreadPoolExecutor(CLIENT_COUNT) as threads:
        client_rngs = [random.Random(rng.random()) for _ in range(CLIENT_COUNT)]
        clients = [
            threads.submit(generate_load, server, acknowledgments, client_rng, killed)
            for client_rng in client_rngs
        ]
        try:
            # Counted in jobs, not seconds, so that a slow machine is under load too when the kill comes.
            target_job_count = len(acknowledgments.jobs) + rng.randint(1, MAX_JOBS_BETWEEN_KILLS)
            wait_until(lambda: len(acknowledgments.jobs) >= target_job_count, 300)
            time.sleep(rng.uniform(0, 0.1))
        finally:
            orphan_count = kill_server(server)
            killed.set()
        for client in clients:
            client.result()
    return orphan_count


def count_faults(
    server: Server, acknowledgments: Acknowledgments, expected: list[Any]
) -> tuple[dict[str, int], int]:
    """Return the count of each kind of fault, and the number of jobs that were restarted."""
    responses = {job_id: server.client.get(f"/v1/jobs/{job_id}?wait=120") for job_id in acknowledgments.jobs}
    jobs = {job_id: response.json() for job_id, response in responses.items() if response.is_success}

    def fetch_last_rows(dataset_id: str, n_rows: int) -> Any:
        return server.client.get(f"/v1/datasets/{dataset_id}/rows?cursor={n_rows - 1}").json().get("items")

    shutil.rmtree(server.data_dir / "cache")  # Forces the rows to be read from the database.
    last_row = fetch_last_rows(acknowledgments.dataset_id, LINES.count(b"\n"))
    completion_counts = Counter(line["job_id"] for line in server.read_log_events("job_ended"))
    with closing(sqlite3.connect(server.data_dir / "foldwise.db")) as database:
        integrity_errors = [row for (row,) in database.execute("PRAGMA integrity_check") if row != "ok"]
    faults = {
        "Datasets lost or changed": sum(
            fetch_last_rows(*item) != last_row for item in acknowledgments.datasets.items()
        ),
        "Jobs lost": len(acknowledgments.jobs) - len(jobs),
        "Jobs stuck or failed": sum(job["status"] != "succeeded" for job in jobs.values()),
        "Jobs with different results": sum(
            job["result"] != expected[acknowledgments.jobs[job_id]] for job_id, job in jobs.items()
        ),
        "Jobs finished twice": sum(
            completion_counts[job_id] > 1 or acknowledgments.finished_jobs.get(job_id, job) != job
            for job_id, job in jobs.items()
        ),
        "Faults in the database file": len(integrity_errors),
    }
    return faults, sum(job["attempts"] > 1 for job in jobs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)

    with tempfile.TemporaryDirectory() as directory:
        with Server(directory) as server:
            acknowledgments = Acknowledgments(server.upload(HARVEST)["id"])
            expected = [
                server.run(build_quick_job_spec(acknowledgments.dataset_id, **job_variant))["result"]
                for job_variant in JOB_VARIANTS
            ]
        orphan_count = 0
        for kill_number in range(1, options.kills + 1):
            orphan_count += run_until_killed(server, acknowledgments, rng)
            print(f"Kill {kill_number}: {len(acknowledgments.jobs)} jobs acknowledged", file=sys.stderr)
        with server:
            faults, restarted_count = count_faults(server, acknowledgments, expected)

    faults["Orphaned workers"] = orphan_count
    counts = {
        "Kills": options.kills,
        "Datasets acknowledged": len(acknowledgments.datasets),
        "Jobs acknowledged": len(acknowledgments.jobs),
        "Jobs interrupted and restarted": restarted_count,
    }
    print("| | Count |\n| --- | ---: |")
    print(*(f"| {name} | {count:,} |" for name, count in (counts | faults).items()), sep="\n")
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
