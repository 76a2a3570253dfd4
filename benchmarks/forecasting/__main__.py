"""The default job and `/forecast` over HTTP: MASE, the coverage of 90% intervals, and CPU time.

    python -m benchmarks.forecasting [--held-out] [--peer PYTHON] [SET ...]

`PYTHON` is the interpreter of an environment with statsforecast. The peer then runs beside each job.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.forecasting.datasets import DEVELOPMENT, HELD_OUT, ForecastSet
from benchmarks.harness import read_cpu_seconds, start_warm_server, time_job, upload_table
from tests.support.server import Server

_COLUMNS = (
    *("Set", "Series", "MASE", "Backtest", "Seasonal naive", "Best published", "Covered", "At the last step"),
    *("CPU seconds", "Peer's MASE", "CPU / peer"),
)


def compute_mase(
    forecasts: np.ndarray, actual: np.ndarray, histories: list[np.ndarray], season: int
) -> float:
    """Return the mean over series of the test MAE, over the history's MAE of the naive forecast at lag `season`."""
    scales = np.array([np.abs(y[season:] - y[:-season]).mean() for y in histories])
    return float((np.abs(forecasts - actual).mean(axis=1) / scales).mean())


def request_forecast(server: Server, job_id: str, future: pd.DataFrame | None = None) -> dict:
    """Return the answer of `/forecast` with 90% intervals. `future` has the values of known features."""
    body = {"interval": 0.9} | ({} if future is None else {"dataset_id": upload_table(server, future)})
    response = server.client.post(f"/v1/jobs/{job_id}/forecast", json=body, timeout=600)
    response.raise_for_status()
    return response.json()


def measure_set(server: Server, forecast_set: ForecastSet, peer_python: str | None) -> list[str]:
    """Return the values of `_COLUMNS` after the first."""
    (history, test), horizon, season = forecast_set.split(), forecast_set.horizon, forecast_set.season
    histories = [rows.to_numpy() for _, rows in history.groupby("series").y]
    actual = test.y.to_numpy().reshape(-1, horizon)
    spec = {"kind": "model_selection", "dataset_id": upload_table(server, history), "target": "y"}
    spec |= {
        "time": "time",
        "series": "series",
        "horizon": horizon,
        "past_features": list(forecast_set.past_features),
    }
    initial_cpu_seconds = read_cpu_seconds(server)
    job, _ = time_job(server, spec)
    known_features = job["result"]["model"]["forecast"]["known_features"]
    answer = request_forecast(
        server, job["id"], test[["series", "time", *known_features]] if known_features else None
    )
    cpu_seconds = read_cpu_seconds(server) - initial_cpu_seconds
    forecasts = np.reshape(answer["predictions"], actual.shape)
    low, high = np.transpose(answer["intervals"]).reshape(2, *actual.shape)
    is_covered = (low <= actual) & (actual <= high)
    naive = np.array([np.resize(y[-season:], horizon) for y in histories])
    figures = [
        f"{len(histories):,}",
        f"{compute_mase(forecasts, actual, histories, season):.3f}",
        f"{job['result']['metrics']['mase']['estimate']:.3f}",
        f"{compute_mase(naive, actual, histories, season):.3f}",
        f"{forecast_set.published_mase:.3f}" if forecast_set.published_mase else "",
        f"{is_covered.mean():.1%}",
        f"{is_covered[:, -1].mean():.1%}" if len(histories) > 1 else "",
        f"{cpu_seconds:.1f}",
    ]
    if peer_python is None:
        return [*figures, "", ""]
    request = json.dumps({"histories": [y.tolist() for y in histories], "horizon": horizon, "season": season})
    command = [peer_python, "-P", str(Path(__file__).with_name("peer.py"))]
    peer = json.loads(
        subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    peer_mase = compute_mase(np.array(peer["forecasts"]), actual, histories, season)
    return [*figures, f"{peer_mase:.3f}", f"{cpu_seconds / peer['cpu_seconds']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", choices=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    print("|", " | ".join(_COLUMNS), "|\n" + "| --- " * len(_COLUMNS) + "|")
    with start_warm_server() as server:
        for name in arguments.sets or (HELD_OUT if arguments.held_out else DEVELOPMENT):
            figures = measure_set(server, (DEVELOPMENT | HELD_OUT)[name], arguments.peer)
            print("|", " | ".join([name, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
