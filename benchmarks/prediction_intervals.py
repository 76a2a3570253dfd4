"""90% prediction intervals on real tables, beside MAPIE's cross-conformal ones (CV+).

    python -m benchmarks.prediction_intervals [TABLE ...]

Both sides have LightGBM's default model, already fitted, and use five folds. Foldwise's time is its first request for
intervals, over HTTP. MAPIE's is its refits and its intervals. Both are CPU time.
"""

import sys
import time

import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMRegressor
from mapie.regression import CrossConformalRegressor

from benchmarks.harness import start_warm_server, time_job, upload_table
from benchmarks.real_tables.tables import HELD_OUT, RealTable, load_development_tables
from tests.support.server import Server

_LEVEL = 0.9
_REPEATS = 10
_MAX_TEST_ROW_COUNT = 3000
"""MAPIE's time and memory are proportional to the training row count times the test row count."""


def _read_server_cpu_seconds(server: Server) -> float:
    """Return the CPU seconds used so far by `server` and its descendants."""
    process = psutil.Process(server.process.pid)
    return sum(
        sum(member_process.cpu_times()[:2]) for member_process in (process, *process.children(recursive=True))
    )


def _run_foldwise(server: Server, table: RealTable, train: pd.DataFrame, test: pd.DataFrame) -> tuple:
    spec = {"kind": "cross_validation", "model": {"learner": "boosting"}, "resampling": {"k": 5}}
    job, _ = time_job(
        server,
        spec | {"dataset_id": upload_table(server, train), "target": table.target, "task": "regression"},
    )
    path, request_body = f"/v1/jobs/{job['id']}/predict", {"dataset_id": upload_table(server, test)}
    server.client.post(path, json=request_body).raise_for_status()
    initial_cpu_seconds = _read_server_cpu_seconds(server)
    # The server caches its calibration for each level, so each repeat requests a different level.
    for level in _LEVEL + 1e-9 * np.arange(_REPEATS)[::-1]:
        response = server.client.post(path, json=request_body | {"interval": level}).raise_for_status()
    seconds, response_body = (
        (_read_server_cpu_seconds(server) - initial_cpu_seconds) / _REPEATS,
        response.json(),
    )
    return np.array(response_body["predictions"]), np.array(response_body["intervals"]), seconds


def _run_mapie(table: RealTable, train: pd.DataFrame, test: pd.DataFrame) -> tuple:
    x = pd.concat([train, test]).drop(columns=table.target)
    numeric_mask = [column.dtype.kind in "iuf" for _, column in x.items()]
    x = np.column_stack(
        [
            x[name] if is_numeric else pd.factorize(x[name])[0]
            for name, is_numeric in zip(x, numeric_mask, strict=True)
        ]
    )
    categories = {
        "categorical_feature": [index for index, is_numeric in enumerate(numeric_mask) if not is_numeric]
    }
    model = LGBMRegressor(n_jobs=1, verbose=-1)
    start_time = time.process_time()
    model.fit(x[: len(train)], train[table.target], **categories)
    fit_seconds, start_time = time.process_time() - start_time, time.process_time()
    mapie = CrossConformalRegressor(model, confidence_level=_LEVEL, cv=5, random_state=0)
    mapie.fit_conformalize(x[: len(train)], train[table.target].to_numpy(float), fit_params=categories)
    predicted, intervals = mapie.predict_interval(x[len(train) :])
    # MAPIE refits the final model. That fit is subtracted, because Foldwise's time excludes it too.
    return predicted, intervals[:, :, 0], time.process_time() - start_time - fit_seconds


def _format_coverage(actual: np.ndarray, predicted: np.ndarray, intervals: np.ndarray) -> str:
    """Return the coverage overall and in the worst quintile of `predicted`, as two Markdown cells."""
    is_covered = (intervals[:, 0] <= actual) & (actual <= intervals[:, 1])
    min_quintile_coverage = min(is_covered[rows].mean() for rows in np.array_split(np.argsort(predicted), 5))
    return f"{is_covered.mean():.1%} | {min_quintile_coverage:.1%}"


def main() -> None:
    tables = {
        name: table
        for name, table in (load_development_tables() | HELD_OUT).items()
        if table.task == "regression"
    }
    print("| Table | Rows | Coverage | Worst quintile | MAPIE's coverage | Its worst quintile", end=" ")
    print("| Width / MAPIE's | RMSE / MAPIE's | ms | MAPIE's ms |")
    print("| --- " * 10 + "|")
    with start_warm_server(warm_up=False, workers=1) as server:
        for name in sys.argv[1:] or tables:
            train, test = tables[name].load()
            test = test[:_MAX_TEST_ROW_COUNT]
            actual = test[tables[name].target].to_numpy(float)
            results = _run_foldwise(server, tables[name], train, test), _run_mapie(tables[name], train, test)
            widths = [np.diff(intervals).mean() for _, intervals, _ in results]
            rmses = [np.sqrt(np.mean((actual - predicted) ** 2)) for predicted, _, _ in results]
            cells = [
                f"`{name}`",
                f"{len(train):,}",
                *(_format_coverage(actual, *result[:2]) for result in results),
            ]
            cells += [f"{widths[0] / widths[1]:.2f}", f"{rmses[0] / rmses[1]:.2f}"]
            print(
                "|",
                " | ".join([*cells, *(f"{1000 * result[2]:,.0f}" for result in results)]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
