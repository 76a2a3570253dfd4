"""Times a CSV upload, parsed and stored, against pandas.read_csv. Run `python -m benchmarks.upload [KEY ...]`."""

import argparse
import http.client
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import start_warm_server
from tests.support.server import Server

_REPEATS = 3
_SECONDS_BETWEEN_PINGS = 0.01


def generate_numeric_table(
    rng: np.random.Generator, n_rows: int = 530_000, n_columns: int = 20
) -> dict[str, Any]:
    return {f"x{column}": rng.normal(size=n_rows).round(6) for column in range(n_columns)}


def generate_mixed_table(rng: np.random.Generator, n_rows: int = 910_000) -> dict[str, Any]:
    """Return columns of shuffled ids, dates, floats with missing values, counts and categories."""
    regions = pa.array(["north", "south", "far east", "west"])
    measures = (100 * rng.normal(size=(6, n_rows))).round(3)
    return {
        "id": [f"C{number:08d}" for number in rng.permutation(n_rows)],
        "day": rng.integers(15_000, 20_000, n_rows).astype("datetime64[D]"),
        **{
            f"x{index}": pa.array(values, mask=rng.random(n_rows) < 0.05)
            for index, values in enumerate(measures)
        },
        **{f"count{index}": rng.integers(0, 1000, n_rows) for index in range(3)},
        **{f"region{index}": regions.take(rng.integers(0, 4, n_rows)) for index in range(4)},
    }


TABLES: dict[str, Callable[[np.random.Generator], dict[str, Any]]] = {
    "numbers": generate_numeric_table,
    "mixed": generate_mixed_table,
    "wide": lambda rng: generate_numeric_table(rng, 400, 20_000),
    "bits": lambda rng: {f"x{column}": rng.integers(0, 2, 290_000) for column in range(50)},
    "long": lambda rng: generate_numeric_table(rng, 2_000_000, 50),
}


def _list_processes(server: Server) -> list[psutil.Process]:
    """Return the server's process and its workers."""
    return [parent := psutil.Process(server.process.pid), *parent.children(recursive=True)]


def _read_resident_bytes(server: Server, field: str) -> int:
    """Return the sum of `field` in /proc/PID/status over the server's processes, in bytes. Linux only."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in _list_processes(server))
    return sum(1024 * int(status.partition(f"{field}:")[2].split()[0]) for status in statuses)


def _get_cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in _list_processes(server))


def _upload(server: Server, path: Path) -> tuple[dict[str, Any], float]:
    """Return the dataset and the upload's seconds. Like curl, it uses sendfile, to leave the CPU to the server."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    start_time = time.perf_counter()
    connection.putrequest("POST", "/v1/datasets")
    connection.putheader("Content-Length", str(path.stat().st_size))
    connection.endheaders()
    with path.open("rb") as file:
        connection.sock.sendfile(file)
    response = connection.getresponse()
    dataset = orjson.loads(response.read())
    seconds = time.perf_counter() - start_time
    connection.close()
    if response.status != 201:
        raise RuntimeError(f"The upload failed: {dataset}")
    return dataset, seconds


def _measure_health_latencies(server: Server, path: Path) -> list[float]:
    latencies = []
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(_upload, server, path)
        while not upload.done():
            start_time = time.perf_counter()
            server.client.get("/healthz").raise_for_status()
            latencies.append(time.perf_counter() - start_time)
            time.sleep(_SECONDS_BETWEEN_PINGS)
    upload.result()
    return latencies


def measure_upload(key: str, path: Path) -> str:
    csv.write_csv(pa.table(TABLES[key](np.random.default_rng(0))), path)
    size, upload_seconds, pandas_seconds, peak = path.stat().st_size, [], [], 0
    upload_cpu_seconds, pandas_cpu_seconds = [], []
    with start_warm_server(workers=1, warm_up=False) as server:
        server.upload("x,label\n" + f"1.5,{'a' * 1000}\n" * 3000)  # Large enough to load a worker's readers.
        idle = _read_resident_bytes(server, "VmRSS")
        for _ in range(_REPEATS):
            start_cpu_seconds = _get_cpu_seconds(server)
            dataset, seconds = _upload(server, path)
            upload_seconds.append(seconds)
            upload_cpu_seconds.append(_get_cpu_seconds(server) - start_cpu_seconds)
            peak = _read_resident_bytes(server, "VmHWM") - idle
            server.client.delete(f"/v1/datasets/{dataset['id']}").raise_for_status()
            start_time, start_cpu_seconds = time.perf_counter(), time.process_time()
            frame = pd.read_csv(path)
            pandas_seconds.append(time.perf_counter() - start_time)
            pandas_cpu_seconds.append(time.process_time() - start_cpu_seconds)
        latencies = _measure_health_latencies(server, path)
    if [column["n_missing"] for column in dataset["columns"]] != frame.isna().sum().tolist():
        raise RuntimeError("The upload and pandas.read_csv differ in their missing value counts.")
    if dataset["n_rows"] != len(frame):
        raise RuntimeError(f"The upload has {dataset['n_rows']} rows, but pandas.read_csv has {len(frame)}.")
    upload_median, pandas_median = statistics.median(upload_seconds), statistics.median(pandas_seconds)
    return (
        f"| {key}, {len(frame):,} x {frame.shape[1]:,} | {size / 1e6:.0f} MB | {upload_median:.2f} s "
        f"| {pandas_median:.2f} s | {upload_median / pandas_median:.1f}x "
        f"| {statistics.median(upload_cpu_seconds) / statistics.median(pandas_cpu_seconds):.1f}x | {peak / size:.1f}x "
        f"| {1000 * statistics.median(latencies):.0f} ms, {1000 * max(latencies):.0f} ms |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "keys", nargs="*", default=["numbers", "mixed", "wide", "bits"], help=", ".join(TABLES)
    )
    keys = parser.parse_args().keys
    if unknown := set(keys) - set(TABLES):
        parser.error(f"unknown table {min(unknown)!r}; expected one of {', '.join(TABLES)}")
    print(
        "| Table | File | Upload | `read_csv` | Time ratio | CPU ratio | Peak memory / file "
        "| `/healthz` median, worst |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        for key in keys:
            print(measure_upload(key, Path(directory, "table.csv")), flush=True)


if __name__ == "__main__":
    main()
