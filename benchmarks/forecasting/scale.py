"""The growth of a forecasting job's CPU time and memory with the number of series.

python -m benchmarks.forecasting.scale [SERIES_COUNT ...]
"""

import sys

import numpy as np

from benchmarks.forecasting.__main__ import request_forecast
from benchmarks.harness import (
    read_cpu_seconds,
    read_peak_worker_bytes,
    reset_peak_memory,
    start_warm_server,
    time_job,
    upload_table,
)

_MONTH_COUNT = 60


def generate_panel(series_count: int) -> dict[str, np.ndarray]:
    """Return monthly series, each a random walk plus a season and noise, on its own scale."""
    rng, shape = np.random.default_rng(0), (series_count, _MONTH_COUNT)
    season = np.tile(rng.normal(0, 0.1, (series_count, 12)), _MONTH_COUNT // 12)
    logs = rng.normal(5, 2, (series_count, 1)) + rng.normal(0, 0.03, shape).cumsum(axis=1) + season
    months = np.arange(600, 600 + _MONTH_COUNT).astype("datetime64[M]").astype("datetime64[s]")
    return {
        "series": np.repeat(np.arange(series_count), _MONTH_COUNT),
        "time": np.tile(months, series_count),
        "y": np.exp(logs + rng.normal(0, 0.05, shape)).ravel(),
    }


def main() -> None:
    print("| Series | Rows | CPU seconds | Peak memory, MB |\n| --- | --- | --- | --- |")
    with start_warm_server(workers=1) as server:
        for series_count in map(int, sys.argv[1:] or (300, 3000, 30_000)):
            spec = {
                "kind": "model_selection",
                "dataset_id": upload_table(server, generate_panel(series_count)),
            }
            reset_peak_memory(server)
            initial_cpu_seconds = read_cpu_seconds(server)
            job, _ = time_job(server, spec | {"target": "y", "time": "time", "series": "series"})
            request_forecast(server, job["id"])
            cpu_seconds, peak_bytes = (
                read_cpu_seconds(server) - initial_cpu_seconds,
                read_peak_worker_bytes(server),
            )
            row_count = series_count * _MONTH_COUNT
            print(
                f"| {series_count:,} | {row_count:,} | {cpu_seconds:.1f} | {peak_bytes / 1e6:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
