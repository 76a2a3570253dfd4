"""Each learner's ratio of estimated to measured time and memory. `benchmarks.sweep` prints these.

Linux only. Each job runs in a forked process on two threads, which isolates its peak memory.
"""

import ctypes
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.workload import generate_synthetic_table
from engine import jobs
from engine.learners.registry import LEARNERS
from engine.limits import Limits
from engine.runtime.parallel import use_resources
from engine.table import Table

# Rows, columns and classes.
PROBLEM_SIZES = [
    (2000, 10, 2),
    (100_000, 20, 0),
    (100_000, 20, 2),
    (1000, 1000, 0),
    (1000, 1000, 2),
    (10_000, 13, 30),
]
MAX_SECONDS_RATIO, MAX_MEMORY_RATIO = 3, 2
# A job's fixed overhead. It is added to both sides of each ratio, so that tiny values cannot give extreme ratios.
OVERHEAD_SECONDS, OVERHEAD_BYTES = 0.03, 2**24

QUICK_PARAMS = {
    "lasso": {"alpha": 0.02},
    "elastic_net": {"alpha": 0.02},
    "random_forest": {"n_estimators": 6, "max_features": "sqrt"},
    "extra_trees": {"n_estimators": 10},
    "boosting": {"n_estimators": 5},
    "stochastic_boosting": {"n_estimators": 10},
    "mlp": {"max_iter": 3},
}
_MAX_ROW_COUNTS = {"knn": 20_000, "locally_weighted": 10_000, "svm": 3000}


def _build_job(learner: str, n_rows: int, n_columns: int, n_classes: int) -> tuple[jobs.JobSpec, Table]:
    columns = generate_synthetic_table(n_rows, n_columns, is_nonlinear=True)
    if n_classes:
        columns["y"] = columns["y"].argsort().argsort() * n_classes // n_rows
    spec = {
        "kind": "cross_validation",
        "dataset_id": "",
        "target": "y",
        "task": "classification" if n_classes else "regression",
        "model": {"learner": learner, "params": QUICK_PARAMS.get(learner, {})},
        "resampling": {"k": 3},
        "metrics": ["brier" if n_classes else "rmse"],
    }
    return TypeAdapter(jobs.JobSpec).validate_python(spec), Table.of(columns)


def _read_resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _measure_ratios(learner: str, shape: tuple[int, int, int]) -> tuple[float, float]:
    with use_resources(1):
        jobs.run(*_build_job(learner, 200, 5, min(shape[2], 3)))  # Pages in the shared libraries.
    spec, table = _build_job(learner, *shape)
    plan = jobs.plan(spec, table, Limits())
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes, start_time = _read_resident_bytes("VmRSS"), time.process_time()
    with use_resources(2):
        jobs.run(spec, table)
    seconds, n_bytes = time.process_time() - start_time, _read_resident_bytes("VmHWM") - initial_bytes
    return (
        (plan.seconds + OVERHEAD_SECONDS) / (seconds + OVERHEAD_SECONDS),
        (plan.memory_bytes + OVERHEAD_BYTES) / (n_bytes + OVERHEAD_BYTES),
    )


def _format_ratio(ratio: float, max_ratio: float) -> str:
    return f"{ratio:.2f}" if abs(np.log(ratio)) <= np.log(max_ratio) else f"**{ratio:.2f}**"


def generate_estimate_table(learners: Sequence[str]) -> Iterator[str]:
    """Yield Markdown rows of estimated over measured CPU seconds and memory. A ratio outside its target is bold."""
    titles = (
        f"{rows:,} x {columns:,}, {f'{k} classes' if k else 'regression'}"
        for rows, columns, k in PROBLEM_SIZES
    )
    yield f"| Learner | {' | '.join(titles)} |\n" + "| --- " * (len(PROBLEM_SIZES) + 1) + "|"
    for learner in learners:
        cells = []
        for n_rows, n_columns, n_classes in PROBLEM_SIZES:
            if ("classification" if n_classes else "regression") not in LEARNERS[learner].tasks:
                cells.append("")
                continue
            with use_resources(1):
                jobs.run(
                    *_build_job(learner, 200, 5, min(n_classes, 3))
                )  # Loads the kernels once for all forks.
            shape = min(n_rows, _MAX_ROW_COUNTS.get(learner, n_rows)), n_columns, n_classes
            with multiprocessing.get_context("fork").Pool(1) as pool:
                seconds_ratio, memory_ratio = pool.apply(_measure_ratios, (learner, shape))
            cells.append(
                f"{_format_ratio(seconds_ratio, MAX_SECONDS_RATIO)}, {_format_ratio(memory_ratio, MAX_MEMORY_RATIO)}"
            )
        row_limit_note = f" (at most {_MAX_ROW_COUNTS[learner]:,} rows)" if learner in _MAX_ROW_COUNTS else ""
        yield f"| `{learner}`{row_limit_note} | {' | '.join(cells)} |"
