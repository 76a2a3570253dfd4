"""Measure the service's latency and throughput over loopback HTTP, and print a Markdown table.

python -m benchmarks.service [SECTION ...]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import httpx
import numpy as np
import orjson
import psutil
import pyarrow as pa
import sqlalchemy as sa
from pydantic import TypeAdapter

from benchmarks.harness import start_warm_server, time_job, upload_table
from engine import jobs
from engine.table import Table
from service.settings import Settings
from service.store import schema
from service.store.database import Database
from service.store.ids import generate_id
from tests.support.server import HARVEST, Server, wait_until
from tests.support.workloads import build_endless_job_spec, build_quick_job_spec

Row = tuple[str, str, str]
"""What was timed, the measurement, and the target."""


def generate_table(n_rows: int, n_features: int) -> dict[str, Any]:
    x = np.random.default_rng(0).normal(size=(n_features + 1, n_rows))
    return {f"x{index}": x[index] for index in range(n_features)} | {"y": x[0] + x[1] + x[-1]}


def build_ridge_spec(dataset_id: str, **fields: Any) -> dict[str, Any]:
    spec = {
        "kind": "cross_validation",
        "dataset_id": dataset_id,
        "target": "y",
        "model": {"learner": "ridge"},
    }
    return spec | fields


def time_calls(action: Callable[[], Any], repeats: int) -> list[float]:
    """Return the seconds of each of `repeats` calls of `action`, after one untimed warm-up call."""
    action()
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start_time)
    return seconds


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def format_median_time(action: Callable[[], Any], repeats: int) -> str:
    return format_seconds(statistics.median(time_calls(action, repeats)))


def prepare_request(server: Server, path: str, body: Any = None) -> Callable[[], Any]:
    method = "GET" if body is None else "POST"
    return lambda: server.client.request(method, path, json=body).raise_for_status()


def measure_startup(_: Server) -> Iterator[Row]:
    def time_first_result() -> float:
        start_time = time.perf_counter()
        with (
            tempfile.TemporaryDirectory() as directory,
            Server(directory, workers=None, warm_up=True) as server,
        ):
            server.run(build_quick_job_spec(server.upload(HARVEST)["id"]))
            return time.perf_counter() - start_time

    yield (
        "Start-up to the first result",
        format_seconds(statistics.median(time_first_result() for _ in range(3))),
        "5 s",
    )


def measure_overhead(server: Server) -> Iterator[Row]:
    table = generate_table(500, 10)
    spec = build_ridge_spec(upload_table(server, table))
    in_process = partial(jobs.run, TypeAdapter(jobs.JobSpec).validate_python(spec), Table.of(table))
    yield "Ridge, 10-fold, 500 x 10: in process", format_median_time(in_process, 200), ""
    yield "The same, from POST to result", format_median_time(partial(time_job, server, spec), 200), ""
    for n_rows, n_features in (100_000, 100), (2_000_000, 50):
        dataset_id = upload_table(server, generate_table(n_rows, n_features))
        spec = build_ridge_spec(dataset_id, kind="fit", features=["x0"])
        name = f"A fit on one column of {n_rows:,} x {n_features}, the first job after the upload"
        yield name, format_seconds(time_job(server, spec)[1]), ""
        server.client.delete(f"/v1/datasets/{dataset_id}?cascade=true")


def measure_throughput(server: Server) -> Iterator[Row]:
    dataset_id, job_count = upload_table(server, generate_table(500, 10)), 1600
    with ThreadPoolExecutor(16) as clients:
        start_time = time.perf_counter()
        list(
            clients.map(
                lambda seed: time_job(server, build_ridge_spec(dataset_id, seed=seed)), range(job_count)
            )
        )
        rate = job_count / (time.perf_counter() - start_time)
    yield f"Such jobs from 16 clients, {job_count:,} in all", f"{rate:.0f} a second", "50 a second"


def measure_result_routes(server: Server) -> Iterator[Row]:
    table = generate_table(1_000_000, 10)
    dataset_id = upload_table(server, table | {"y": table["y"] > 0})
    spec = build_ridge_spec(dataset_id, model={"learner": "logistic"}, resampling={"method": "kfold", "k": 3})
    path = f"/v1/jobs/{time_job(server, spec)[0]['id']}"
    one_row = {"rows": [{name: values[0] for name, values in table.items()}]}
    yield (
        "Predict one row (logistic, 10 features)",
        format_median_time(prepare_request(server, f"{path}/predict", one_row), 500),
        "5 ms",
    )
    for format in "json", "csv", "parquet":
        predict = prepare_request(server, f"{path}/predict?format={format}", {"dataset_id": dataset_id})
        yield f"Predict a million rows, as {format}", format_median_time(predict, 3), ""
        export = prepare_request(server, f"{path}/predictions?format={format}")
        yield f"Export a million out-of-fold predictions, as {format}", format_median_time(export, 3), ""
    yield "That job's report", format_median_time(prepare_request(server, f"{path}/report"), 10), ""


def measure_busy_workers(server: Server) -> Iterator[Row]:
    harvest_id, short_job_spec = (
        server.upload(HARVEST)["id"],
        build_ridge_spec(upload_table(server, generate_table(500, 10))),
    )
    worker_count = server.client.get("/healthz").json()["workers"]["total"]
    job_ids = [server.submit(build_endless_job_spec(harvest_id))["id"] for _ in range(worker_count)]
    wait_until(lambda: server.get_job(job_ids[-2])["progress"]["done"])
    yield (
        "With every worker busy: /healthz, the worst of 500",
        format_seconds(max(time_calls(prepare_request(server, "/healthz"), 500))),
        "50 ms",
    )
    max_seconds = max(time_job(server, short_job_spec)[1] for _ in range(20))
    yield "With every worker busy: a 500-row job, the worst of 20", format_seconds(max_seconds), "2 s"
    start_time, workers = time.perf_counter(), set(server.get_workers())
    for job_id in reversed(job_ids):
        server.client.post(f"/v1/jobs/{job_id}/cancel")
    wait_until(lambda: len(workers & set(server.get_workers())) == 1)
    yield (
        "From cancelling those jobs until their processes are gone",
        format_seconds(time.perf_counter() - start_time),
        "2 s",
    )
    server.wait_for_workers()


def measure_listings(server: Server) -> Iterator[Row]:
    """Time listings among 100,000 copies of one real job's row, inserted directly into the database."""
    dataset_id = upload_table(server, generate_table(500, 10))
    job_id = time_job(server, build_ridge_spec(dataset_id))[0]["id"]
    database = Database(Settings(data_dir=server.data_dir, database_url=None))
    with database.read() as connection:
        row = dict(
            connection.execute(sa.select(schema.jobs).where(schema.jobs.c.id == job_id)).one()._mapping
        )
    serial = row.pop("serial")
    for _ in range(100):
        with database.write() as connection:
            connection.execute(schema.jobs.insert(), [row | {"id": generate_id()} for _ in range(1000)])
    database.close()
    for name, query in {
        "the newest 50": "",
        "the oldest 50": f"cursor={serial + 50}",
        "50 of one dataset and kind": f"dataset_id={dataset_id}&kind=cross_validation",
        "a filter that none meets": f"dataset_id={dataset_id}&status=failed",
    }.items():
        yield (
            f"List among 100,000 jobs: {name}",
            format_median_time(prepare_request(server, f"/v1/jobs?{query}"), 30),
            "",
        )
    yield (
        "A 500-row job among them",
        format_median_time(partial(time_job, server, build_ridge_spec(dataset_id)), 100),
        "",
    )


def _poll_health(url: str, connection: Connection) -> None:
    """Poll /healthz, and send the largest latency. A separate process keeps the client's own load out of it."""
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        client.get("/healthz")
        max_latency = 0.0
        connection.send("ready")
        while not connection.poll(0.01):
            max_latency = max(max_latency, client.get("/healthz").elapsed.total_seconds())
    connection.send(max_latency)


def measure_under_load(server: Server, name: str, action: Callable[[], Any]) -> Iterator[Row]:
    """Yield the duration of `action`, the largest /healthz latency during it, and its memory use. Linux only."""
    parent_connection, child_connection = multiprocessing.Pipe()
    poller = multiprocessing.get_context("fork").Process(
        target=_poll_health, args=(server.url, child_connection)
    )
    poller.start()
    parent_connection.recv()

    def read_private_bytes() -> tuple[int, int]:
        api, *workers = (
            process.memory_info() for process in (psutil.Process(server.process.pid), *server.get_workers())
        )
        return api.rss - api.shared, max(memory_info.rss - memory_info.shared for memory_info in workers)

    samples, start_time = [read_private_bytes()], time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(action)
        while not wait([future], 0.05).done:
            with suppress(psutil.Error):
                samples.append(read_private_bytes())
    seconds = time.perf_counter() - start_time
    parent_connection.send("stop")
    future.result()
    api, worker = np.max(samples, axis=0) / 1e6
    yield name, format_seconds(seconds), ""
    yield "Meanwhile: the slowest /healthz", format_seconds(parent_connection.recv()), "100 ms"
    yield (
        "Meanwhile: the API's growth; the largest worker",
        f"{api - samples[0][0] / 1e6:.0f} MB; {worker:.0f} MB",
        "",
    )
    poller.join()


def post_and_discard(server: Server, path: str, **body: Any) -> None:
    with server.client.stream("POST", path, **body) as response:
        assert response.is_success, response.read()
        for _ in response.iter_raw():
            pass


def fit_and_get_predict_path(server: Server, table: dict[str, Any], learner: str, **fields: Any) -> str:
    spec = build_ridge_spec(upload_table(server, table), kind="fit", model={"learner": learner}, **fields)
    return f"/v1/jobs/{time_job(server, spec)[0]['id']}/predict"


def measure_large_requests(server: Server) -> Iterator[Row]:
    table = generate_table(50_000, 10)
    path = fit_and_get_predict_path(server, table, "ridge")
    body = orjson.dumps({"rows": pa.table(table).to_pylist()})
    one_row = prepare_request(server, path, {"rows": [{name: values[0] for name, values in table.items()}]})
    upload_seconds: list[float] = []
    one_row_seconds: list[float] = []

    def send_concurrent_requests() -> None:
        with ThreadPoolExecutor(48) as clients:
            futures = [clients.submit(post_and_discard, server, path, content=body) for _ in range(48)]
            while wait(futures, 0.2).not_done:
                upload_seconds.extend(time_calls(partial(server.upload, b"a,b\n1,2\n"), 1))
                one_row_seconds.extend(time_calls(one_row, 3))
        for future in futures:
            future.result()

    yield from measure_under_load(
        server, "48 predictions of 50,000 JSON rows at once", send_concurrent_requests
    )
    yield "Meanwhile: the slowest 8-byte upload", format_seconds(max(upload_seconds)), ""
    yield "Meanwhile: predicting one row", format_seconds(statistics.median(one_row_seconds)), "5 ms"

    classification_table = generate_table(3000, 10) | {
        "y": np.array([f"c{row % 100}" for row in range(3000)])
    }
    path, large_dataset_id = (
        fit_and_get_predict_path(server, classification_table, "naive_bayes"),
        upload_table(server, generate_table(200_000, 10)),
    )
    yield from measure_under_load(
        server,
        "200,000 rows of 100 classes, as JSON",
        partial(post_and_discard, server, path, json={"dataset_id": large_dataset_id}),
    )

    rows = "".join(
        ",".join(f"{value:.6f}" for value in row) + "\n"
        for row in np.random.default_rng(0).normal(size=(10_000, 10))
    )
    chunks = [b"a,b,c,d,e,f,g,h,i,j\n", *[rows.encode()] * 1000]
    megabytes = sum(map(len, chunks)) / 1e6
    yield from measure_under_load(
        server,
        f"Upload a CSV of {megabytes:.0f} MB",
        partial(post_and_discard, server, "/v1/datasets", content=chunks),
    )

    path, million_row_dataset_id = (
        fit_and_get_predict_path(server, generate_table(5000, 10), "svm"),
        upload_table(server, generate_table(1_000_000, 10)),
    )
    workers = set(server.get_workers())
    with suppress(httpx.ReadTimeout):
        server.client.post(path, json={"dataset_id": million_row_dataset_id}, timeout=1)
    start_time = time.perf_counter()
    wait_until(lambda: workers - set(server.get_workers()))
    yield (
        "From a client leaving an svm's million predictions until they stop",
        format_seconds(time.perf_counter() - start_time),
        "",
    )
    server.wait_for_workers()


def measure_timeouts(_: Server) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, Server(directory, warm_up=True) as server:
        harvest_id = server.upload(HARVEST)["id"]
        for seed in range(2):
            server.submit(build_endless_job_spec(harvest_id, seed=seed, timeout_seconds=0.5), wait=60)
        spec = build_quick_job_spec(
            harvest_id, model={"learner": "boosting", "params": {"n_estimators": 5}}, timeout_seconds=1
        )
        success_count = sum(server.submit(spec, wait=60)["status"] == "succeeded" for _ in range(8))
    yield "One worker, after two timeouts: quick jobs that end within 1 s", f"{success_count} of 8", "8 of 8"


SECTIONS = {
    "start": measure_startup,
    "overhead": measure_overhead,
    "throughput": measure_throughput,
    "results": measure_result_routes,
    "busy": measure_busy_workers,
    "heavy": measure_large_requests,
    "timeouts": measure_timeouts,
    "listings": measure_listings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    sections = [SECTIONS[name] for name in parser.parse_args().sections or SECTIONS]
    print("| What | Measured (median, unless it says otherwise) | Target |\n| --- | ---: | ---: |")
    with start_warm_server() as server:
        for section in sections:
            for row in section(server):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
