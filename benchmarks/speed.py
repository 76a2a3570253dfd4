"""The speed table: each workload over HTTP, beside its peers. Run `python -m benchmarks.speed [KEY ...]`."""

import argparse
import importlib
import io
import pkgutil
import statistics
from collections.abc import Iterator

import numpy as np
from joblib import Parallel, delayed
from pyarrow import parquet

from benchmarks import workloads
from benchmarks.harness import (
    read_peak_worker_bytes,
    reset_peak_memory,
    start_warm_server,
    time_job,
    upload_table,
)
from benchmarks.workload import PeerInput, Workload
from tests.support.server import Server

_REPEAT_BUDGET_SECONDS = 4


def load_workloads() -> list[Workload]:
    modules = (
        importlib.import_module(f"{workloads.__name__}.{m.name}")
        for m in pkgutil.iter_modules(workloads.__path__)
    )
    return [workload for module in modules for workload in getattr(module, "WORKLOADS", [])]


def fetch_splits(server: Server, job: dict) -> list[tuple[np.ndarray, np.ndarray]]:
    splits, cursor = [], {}
    while (response := server.client.get(f"/v1/jobs/{job['id']}/splits", params=cursor)).is_success:
        page = response.json()
        splits += [(np.array(split["train"]), np.array(split["test"])) for split in page["splits"]]
        if page.get("next_cursor") is None or job["kind"] == "bootstrap":
            break
        cursor = {"cursor": page["next_cursor"]}
    return splits


def fetch_predictions(server: Server, job: dict) -> dict[str, np.ndarray] | None:
    response = server.client.get(f"/v1/jobs/{job['id']}/predictions", params={"format": "parquet"})
    if not response.is_success:
        return None
    table = parquet.read_table(io.BytesIO(response.content))
    return {name: np.array(table[name].to_pylist()) for name in table.column_names}


def format_duration(seconds: float) -> str:
    return (
        f"{seconds * 1000:.3g} ms"
        if seconds < 1
        else f"{seconds:,.0f} s"
        if seconds >= 100
        else f"{seconds:.3g} s"
    )


def format_speedup(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,.0f}x" if ratio >= 20 else f"{ratio:.1f}x"


def measure_workload(server: Server, workload: Workload, with_peers: bool) -> Iterator[str]:
    table = workload.table()
    spec = {"dataset_id": upload_table(server, table), "target": "y"} | workload.spec
    reset_peak_memory(server)
    # Each run has a different seed, so no split or fit can be reused.
    runs = [time_job(server, spec | {"seed": 1})]
    while len(runs) < 25 and sum(seconds for _, seconds in runs) < _REPEAT_BUDGET_SECONDS:
        runs.append(time_job(server, spec | {"seed": 1 + len(runs)}))
    seconds, job = statistics.median(seconds for _, seconds in runs), runs[0][0]
    foldwise_cells = (
        f"| {workload.title} | {format_duration(seconds)} | {read_peak_worker_bytes(server) / 2**20:,.0f} MB "
    )
    if not with_peers:
        yield foldwise_cells + "|"
        return
    x = np.column_stack([column for name, column in table.items() if name != "y"])
    case = PeerInput(table, x, table["y"], job, fetch_splits(server, job), fetch_predictions(server, job))
    for peer in workload.peers:
        _start_peer_processes()
        measurement = peer.run(case)
        ratio = float(measurement.seconds / seconds)
        speedup_text = (
            format_speedup(ratio) + " (missed)" * (ratio < peer.target_speedup)
            if measurement.disagreement <= peer.tolerance
            else "results differ"
        )
        sampled = f" (from {measurement.sampled})" if measurement.sampled else ""
        yield (
            f"{foldwise_cells}| {peer.name} | {format_duration(measurement.seconds)}{sampled} | "
            f"**{speedup_text}** | {peer.target_speedup:,g}x "
            f"| {peer.compared_quantity}: {measurement.disagreement:.1g} |"
        )
        foldwise_cells = "| | | "


def _load_peers() -> None:
    importlib.import_module("sklearn.model_selection")
    importlib.import_module("sklearn.ensemble")


def _start_peer_processes() -> None:
    """Start joblib's worker processes before timing, because the server's workers are also warm."""
    Parallel(n_jobs=-1, batch_size=1)(delayed(_load_peers)() for _ in range(16))


def main() -> None:
    available_workloads = load_workloads()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "keys", nargs="*", help=f"any of: {' '.join(workload.key for workload in available_workloads)}"
    )
    parser.add_argument("--without-peers", action="store_true")
    options = parser.parse_args()
    print("| Workload | Foldwise | Peak memory | Peer | Peer's time | Ratio | Target | Largest difference |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for workload in available_workloads:
        if workload.key in options.keys or not options.keys:
            # A new server for each workload keeps their peak memory measurements independent.
            with start_warm_server() as server:
                for row in measure_workload(server, workload, not options.without_peers):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
