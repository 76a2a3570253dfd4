"""The default job over HTTP: its test loss against the better peer's, and its CPU time against CatBoost's.

    python -m benchmarks.real_tables [--effort quick] [--held-out | --tuned-on] [TABLE ...]

The peers' figures are read from `peers.json`. Run `benchmarks.real_tables.peers catboost` first on a new machine.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import read_cpu_seconds, start_warm_server, time_job
from benchmarks.real_tables.peers import load_measurements
from benchmarks.real_tables.tables import (
    HELD_OUT,
    RealTable,
    load_development_entries,
    load_development_tables,
)
from tests.support.server import Server

_COLUMNS = (
    "Loss / better peer",
    "Loss / CatBoost",
    "CPU / CatBoost",
    "CPU / AutoGluon",
    "Seconds",
    "Cores busy",
)


def measure_table(server: Server, name: str, table: RealTable, effort: str) -> tuple[list[float], bool]:
    """Return the values of `_COLUMNS` for `table`, and whether the job's interval covers the test loss."""
    train, test = table.load()
    categorical_columns = [*table.categories, *([table.target] if table.task == "classification" else [])]
    types = {"types": [f"{column}:category" for column in categorical_columns]} if categorical_columns else {}
    dataset = server.upload(train.to_csv(index=False).encode(), name=f"{name}.csv", **types)
    spec = {
        "kind": "model_selection",
        "dataset_id": dataset["id"],
        "target": table.target,
        "task": table.task,
    }
    initial_cpu_seconds = read_cpu_seconds(server)
    job, seconds = time_job(server, spec | {"effort": effort})
    cpu = read_cpu_seconds(server) - initial_cpu_seconds
    loss = _compute_test_loss(server, job, table, test)
    catboost, autogluon = load_measurements()[name]["catboost"], load_measurements()[name].get("autogluon")
    # The development tables list AutoGluon's loss. Their listed time is from another machine, so it is not used.
    autogluon_loss = (
        autogluon["loss"] if autogluon else load_development_entries()[name]["peer_loss"]["autogluon"]
    )
    low, high = job["result"]["metrics"]["mse" if table.task == "regression" else "brier"]["interval"]
    figures = [
        loss / min(catboost["loss"], autogluon_loss),
        loss / catboost["loss"],
        cpu / catboost["cpu_seconds"],
        cpu / autogluon["cpu_seconds"] if autogluon else np.nan,
        seconds,
        cpu / seconds,
    ]
    return figures, low <= loss <= (np.inf if high is None else high)


def _compute_test_loss(server: Server, job: dict[str, Any], table: RealTable, test: pd.DataFrame) -> float:
    file = test.drop(columns=table.target).to_csv(index=False).encode()
    response = server.client.post(
        f"/v1/jobs/{job['id']}/predict",
        content=file,
        params={"format": "csv"},
        headers={"Content-Type": "text/csv"},
    )
    predicted = pd.read_csv(io.BytesIO(response.raise_for_status().content))
    if table.task == "regression":
        return table.compute_loss(test, predicted["predicted"].to_numpy())
    classes = [str(label) for label in job["result"]["classes"]]
    return table.compute_loss(test, predicted[[f"p_{label}" for label in classes]].to_numpy(), classes)


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _format_figures(figures: Sequence[float]) -> list[str]:
    """Return `figures` as text: loss ratios with three decimals, and the rest with two."""
    return [
        "" if np.isnan(figure) else f"{figure:.{3 if column < 2 else 2}f}"
        for column, figure in enumerate(figures)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--tuned-on", action="store_true")
    options = parser.parse_args()
    table_sets = {
        "Held out": {} if options.tuned_on else HELD_OUT,
        "Tuned on": {} if options.held_out else load_development_tables(),
    }
    with start_warm_server() as server:
        for title, tables in table_sets.items():
            if not (names := [name for name in tables if name in (options.tables or tables)]):
                continue
            _print_row(title, "Rows", *_COLUMNS, "Interval covers")
            _print_row(*["---"] * (len(_COLUMNS) + 3))
            rows = []
            for name in names:
                figures, is_covered = measure_table(server, name, tables[name], options.effort)
                rows.append(figures)
                _print_row(
                    name,
                    f"{tables[name].train_rows:,}",
                    *_format_figures(figures),
                    "yes" if is_covered else "no",
                )
            _print_row("**Geometric mean**", "", *_format_figures(np.exp(np.log(rows).mean(axis=0))), "")
            sys.stdout.write("\n")


if __name__ == "__main__":
    main()
