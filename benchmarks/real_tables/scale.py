"""Time the default job over HTTP on synthetic long, wide, many-class and high-cardinality tables.

python -m benchmarks.real_tables.scale [CASE ...]
"""

import sys
from typing import Any

import numpy as np

from benchmarks.harness import (
    read_cpu_seconds,
    read_peak_worker_bytes,
    reset_peak_memory,
    start_warm_server,
    time_job,
    upload_table,
)

CASES = {
    "20k": {"n_rows": 20_000},
    "300k": {"n_rows": 300_000},
    "2m": {"n_rows": 2_000_000},
    "classes": {"n_rows": 20_000, "n_classes": 100},
    "columns": {"n_rows": 2000, "n_columns": 2000},
    "levels": {"n_rows": 300_000, "n_levels": 100_000},
}


def generate_table(n_rows: int, n_columns: int = 15, n_classes: int = 0, n_levels: int = 0) -> dict[str, Any]:
    """Return Friedman's first function with unit-variance noise, plus a random effect for each of `n_levels` levels."""
    rng = np.random.default_rng(0)
    x = rng.random((n_columns, n_rows))
    y = (
        10 * np.sin(np.pi * x[0] * x[1])
        + 20 * (x[2] - 0.5) ** 2
        + 10 * x[3]
        + 5 * x[4]
        + rng.normal(size=n_rows)
    )
    columns: dict[str, Any] = {f"x{index}": values for index, values in enumerate(x)}
    if n_levels:
        levels = rng.integers(n_levels, size=n_rows)
        y += rng.normal(size=n_levels)[levels]
        columns["shop"] = np.char.add("s", levels.astype(str))
    if n_classes:
        y = np.char.add("c", (y.argsort().argsort() * n_classes // n_rows).astype(str))
    return columns | {"y": y}


def main(*names: str) -> None:
    print("| Table | Seconds | Estimated | Cores busy | Peak GB | Score |\n" + "| --- " * 6 + "|")
    with start_warm_server() as server:
        for name in names or CASES:
            spec = {
                "kind": "model_selection",
                "dataset_id": upload_table(server, generate_table(**CASES[name])),
                "target": "y",
            }
            reset_peak_memory(server)
            initial_cpu_seconds = read_cpu_seconds(server)
            job, seconds = time_job(server, spec)
            busy_cores, peak_gigabytes = (
                (read_cpu_seconds(server) - initial_cpu_seconds) / seconds,
                read_peak_worker_bytes(server) / 1e9,
            )
            metric, score = next(iter(job["result"]["metrics"].items()))
            shape = ", ".join(f"{count:,} {size_name[2:]}" for size_name, count in CASES[name].items())
            print(
                f"| {shape} | {seconds:.0f} | {job['estimated_seconds']:.0f} | {busy_cores:.2f} | "
                f"{peak_gigabytes:.1f} | "
                f"{metric} {score['estimate']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
