"""Measure time and memory on very long and very wide tables. Run `python -m benchmarks.scale`."""

import numpy as np

from benchmarks.harness import (
    read_peak_worker_bytes,
    reset_peak_memory,
    start_warm_server,
    time_job,
    upload_table,
)
from benchmarks.speed import format_duration
from benchmarks.workload import generate_synthetic_table

RIDGE = {"learner": "ridge", "grid": {"alpha": np.logspace(-2, 5, 50).tolist()}}
LOGISTIC = {"learner": "logistic", "grid": {"C": np.logspace(-4, 2, 20).tolist()}}
JOBS = [
    ("Ridge, 50 alphas, nested 10-fold", RIDGE, 10, [(200_000, 50), (2_000_000, 50), (400, 20_000)]),
    ("Logistic, 20 Cs, nested 5-fold", LOGISTIC, 5, [(200_000, 50), (2_000_000, 50), (400, 20_000)]),
]


def main() -> None:
    print("| Job | Table | Time | Worker's peak memory | Over the data's size |\n" + "| --- " * 5 + "|")
    for title, model, k, shapes in JOBS:
        for n_rows, n_columns in shapes:
            with start_warm_server() as server:
                dataset_id = upload_table(
                    server, generate_synthetic_table(n_rows, n_columns, is_classification=model is LOGISTIC)
                )
                reset_peak_memory(server)
                spec = {"kind": "model_selection", "dataset_id": dataset_id, "target": "y", "outer": {"k": k}}
                seconds = time_job(server, spec | {"models": [model]})[1]
                peak = read_peak_worker_bytes(server)
            ratio = peak / (8 * n_rows * (n_columns + 1))
            cells = (
                title,
                f"{n_rows:,} x {n_columns:,}",
                format_duration(seconds),
                f"{peak / 2**20:,.0f} MB",
                f"{ratio:.1f}x",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
