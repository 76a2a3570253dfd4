"""Run-time estimates: amounts of work, times a table of coefficients, scaled to this machine.

`python -m benchmarks.calibrate_timing` generates the table. Estimates are in nominal seconds, which are equal on all
machines, so the division of a job into tasks is too. Only comparisons with a clock use `measure_slowdown`.
"""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np

TABLE_PATH = Path(__file__).with_name("timing_coefficients.json")
_TABLE = json.loads(TABLE_PATH.read_text())

SECONDS_PER_UNIT: dict[str, dict[str, float]] = _TABLE["seconds_per_unit"]
"""Nominal seconds on one core per unit of work, by operation and term."""
REFERENCE_SECONDS: float = _TABLE["reference_seconds"]
"""The nominal seconds of the reference workload."""

_REFERENCE_RUN_COUNT = 8


def estimate_seconds(operation: str, /, **amounts: float) -> float:
    """Return the nominal seconds of `operation`: the sum of `amounts`, each times its term's coefficient."""
    coefficients = SECONDS_PER_UNIT[operation]
    return sum(coefficients[term] * amount for term, amount in amounts.items())


@cache
def measure_slowdown() -> float:
    """Return this machine's CPU seconds per nominal second. It is measured on the first call in a process."""
    return measure_reference_seconds() / REFERENCE_SECONDS


def measure_reference_seconds() -> float:
    """Return the minimum CPU time of a fixed mix of interpreted, branching and vectorized code.

    The thread's CPU time excludes waiting for a core, and the minimum excludes cold caches. The workload needs
    neither numba nor BLAS, which would compile code or start threads.
    """
    values = np.sin(np.arange(4000.0) ** 2)
    durations = []
    for _ in range(_REFERENCE_RUN_COUNT):
        start_time = time.thread_time()
        sum(value * value for value in values.tolist())
        order = values.argsort(kind="stable")
        for _ in range(4):
            (values[order] * values).cumsum()
        durations.append(time.thread_time() - start_time)
    return min(durations)
