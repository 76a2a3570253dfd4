"""Time every learner in every job kind, on numeric and mixed tables, against the equivalent scikit-learn script.

Run `python -m benchmarks.sweep [--rows N ...] [--learners NAME ...]`. It first compares each learner's estimated
time and memory with the measured ones; `--rows` with no number stops there.
"""

import argparse
import os
import statistics
import warnings

import numpy as np
import pandas as pd

from benchmarks.estimates import generate_estimate_table
from benchmarks.harness import start_warm_server, time_job, upload_table
from benchmarks.speed import format_duration
from benchmarks.sweep_peers import JOB_KINDS, LEARNERS, SklearnScript, SweepLearner
from benchmarks.workload import time_call
from engine.learners import registry
from tests.support.server import Server

COLUMN_COUNT = 12
LONG_PEER_SECONDS = 0.5
MIN_EXTRAPOLATED_SPEEDUP = 1.2


def generate_tables(n_rows: int) -> dict[str, pd.DataFrame]:
    """Return two tables of equal encoded width. The mixed one has categories, missing values, weights and groups."""
    rng = np.random.default_rng(n_rows)
    numeric_features = pd.DataFrame(rng.normal(size=(n_rows, COLUMN_COUNT))).add_prefix("x")
    amount = (
        numeric_features["x0"]
        + numeric_features["x1"] * numeric_features["x2"]
        + 0.5 * numeric_features["x4"]
        + rng.normal(size=n_rows)
    )
    targets = {"amount": amount, "label": (amount > 0).astype(int)}
    mixed = numeric_features.iloc[:, :4].copy()
    for name in ("x0", "x3"):
        mixed.loc[rng.random(n_rows) < 0.1, name] = np.nan
    for name in ("x4", "x5"):
        mixed[name] = pd.qcut(numeric_features[name], 4, labels=list("abcd"))
    roles = {"w": rng.uniform(0.5, 2, n_rows), "g": rng.integers(0, n_rows // 5, n_rows)}
    return {"numeric": numeric_features.assign(**targets), "mixed": mixed.assign(**targets, **roles)}


def time_foldwise(server: Server, dataset_id: str, entry: SweepLearner, kind: str, is_mixed: bool) -> float:
    model = {"learner": entry.learner, "params": entry.params}
    tuned = model | {
        "params": {k: v for k, v in entry.params.items() if k not in entry.grid},
        "grid": entry.grid,
    }
    models = {
        "model_selection": {"models": [tuned]},
        "compare": {"models": [model, model | {"name": "again"}]},
    }
    target, unused_target = ("label", "amount") if entry.is_classification else ("amount", "label")
    spec = {
        "kind": kind,
        "dataset_id": dataset_id,
        "target": target,
        "exclude": [unused_target],
        **JOB_KINDS[kind][0],
    }
    spec |= models.get(kind, {"model": model}) | ({"weight": "w", "group": "g"} if is_mixed else {})
    durations = [time_job(server, spec)[1]]
    while len(durations) < 5 and sum(durations) < 0.3:
        durations.append(time_job(server, spec | {"seed": len(durations)})[1])
    return statistics.median(durations)


def time_peer(
    script: SklearnScript, kind: str, split_seconds: float, foldwise_seconds: float
) -> tuple[float, bool]:
    """Return the seconds that `script` takes for `kind`, and whether they were extrapolated from one split.

    Extrapolation assumes perfect parallelism, which favors the peer. So a long script is run in full only if the
    extrapolated time is close to Foldwise's.
    """
    n_splits = JOB_KINDS[kind][1] if script.entry.grid or kind != "model_selection" else 4
    extrapolated_seconds = split_seconds * max(n_splits / (os.cpu_count() or 1), 1)
    is_long = extrapolated_seconds > LONG_PEER_SECONDS
    # scikit-learn shuffles within groups by a pass over all the rows for each, which takes hours on a long table.
    is_infeasible = kind == "permutation_test" and script.groups is not None and len(script.groups) > 10**6
    if is_infeasible or (is_long and extrapolated_seconds > MIN_EXTRAPOLATED_SPEEDUP * foldwise_seconds):
        return extrapolated_seconds, True
    n_jobs_options = [-1] if is_long else [1, -1]
    return min(time_call(lambda jobs=jobs: getattr(script, kind)(jobs))[1] for jobs in n_jobs_options), False


def measure_learner(
    server: Server, entry: SweepLearner, frames: dict[str, pd.DataFrame], dataset_ids: dict[str, str]
) -> list[str]:
    foldwise_seconds = {
        name: {
            kind: time_foldwise(server, dataset_ids[name], entry, kind, name == "mixed") for kind in JOB_KINDS
        }
        for name in frames
    }
    lines = []
    for name, frame in frames.items():
        cells = [format_duration(seconds) for seconds in foldwise_seconds[name].values()]
        if entry.peer is not None:
            script = SklearnScript(entry, frame)
            split_seconds = time_call(script.run_one_split, repeats=3 if len(frame) < 1000 else 1)[1]
            peer_times = [
                time_peer(script, kind, split_seconds, foldwise_seconds[name][kind]) for kind in JOB_KINDS
            ]
            cells = [
                f"{'>' * is_extrapolated}{seconds / job_seconds:.1f}x"
                for (seconds, is_extrapolated), job_seconds in zip(
                    peer_times, foldwise_seconds[name].values(), strict=True
                )
            ]
        max_mixed_ratio = max(
            foldwise_seconds["mixed"][kind] / foldwise_seconds["numeric"][kind] for kind in JOB_KINDS
        )
        mixed_ratio_text = f"{max_mixed_ratio:.1f}" if name == "mixed" else ""
        cells = [
            f"`{entry.learner}`",
            name,
            format_duration(foldwise_seconds[name]["cross_validation"]),
            *cells,
            mixed_ratio_text,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[200, 20_000, 2_000_000])
    parser.add_argument("--learners", nargs="+", default=list(registry.LEARNERS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"
    print("Estimated over measured: CPU seconds, peak memory\n")
    for line in generate_estimate_table(options.learners):
        print(line, flush=True)
    if not options.rows:
        return
    with start_warm_server() as server:
        for n_rows in options.rows:
            frames = generate_tables(n_rows)
            dataset_ids = {name: upload_table(server, frame) for name, frame in frames.items()}
            print(
                f"\n{n_rows:,} rows\n\n| Learner | Table | Our CV time | {' | '.join(JOB_KINDS)} | Mixed over numeric |"
            )
            print("| --- " * (len(JOB_KINDS) + 4) + "|")
            for entry in LEARNERS:
                if entry.learner in options.learners and n_rows <= entry.max_row_count:
                    print("\n".join(measure_learner(server, entry, frames, dataset_ids)), flush=True)


if __name__ == "__main__":
    main()
