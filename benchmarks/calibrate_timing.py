"""Regenerate the engine's table of timing coefficients from the CPU time of jobs on one thread.

python -m benchmarks.calibrate_timing
"""

import json
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
from pydantic import TypeAdapter
from scipy.optimize import least_squares

from benchmarks.estimates import QUICK_PARAMS
from benchmarks.workload import generate_synthetic_table
from engine import jobs
from engine.learners.registry import LEARNERS
from engine.limits import Limits
from engine.runtime import parallel, timing
from engine.runtime.arrays import Floats
from engine.table import Table

TERMS = [(operation, term) for operation, terms in timing.SECONDS_PER_UNIT.items() for term in terms]

# Rows, columns and classes. Zero classes means regression.
_SIZES = [
    (1500, 10, 2),
    (4000, 20, 0),
    (30_000, 20, 0),
    (30_000, 20, 2),
    (600, 300, 0),
    (600, 300, 2),
    (3000, 13, 12),
]
_MAX_NOMINAL_SECONDS = 1.0
# Standard deviations of logarithms: of a job's time around its formula, and of a coefficient around its prior.
_MEASUREMENT_SD, _PRIOR_SD = 0.3, 0.5


def _build_job(
    fields: dict[str, Any], row_count: int, column_count: int, class_count: int
) -> tuple[jobs.JobSpec, Table]:
    columns = generate_synthetic_table(row_count, column_count, is_nonlinear=True)
    if class_count:
        columns["y"] = columns["y"].argsort().argsort() * class_count // row_count
    spec = {
        "dataset_id": "",
        "target": "y",
        "task": "classification" if class_count else "regression",
    } | fields
    return TypeAdapter(jobs.JobSpec).validate_python(spec), Table.of(columns)


def _list_workloads() -> Iterator[tuple[dict[str, Any], tuple[int, int, int]]]:
    for name, learner in LEARNERS.items():
        model = {"learner": name, "params": QUICK_PARAMS.get(name, {})}
        for size in _SIZES:
            if ("classification" if size[2] else "regression") in learner.tasks:
                yield {"kind": "cross_validation", "model": model, "resampling": {"k": 3}}, size
    for name, size in ("ridge", (4000, 20, 0)), ("logistic", (1500, 10, 2)):
        yield {"kind": "bootstrap", "model": {"learner": name}, "resamples": 200}, size
        yield {"kind": "permutation_test", "model": {"learner": name}, "permutations": 20}, size
        yield {"kind": "learning_curve", "model": {"learner": name}}, size
    for size in (300, 8, 0), (1500, 10, 2):
        yield {"kind": "model_selection", "effort": "quick"}, size


def compute_term_seconds(spec: jobs.JobSpec, table: Table) -> Floats:
    """Return the nominal seconds that each of `TERMS` adds to the estimate for `spec`, found by doubling it."""
    used_operations: set[str] = set()

    class RecordingTable(dict[str, dict[str, float]]):
        def __getitem__(self, operation: str) -> dict[str, float]:
            used_operations.add(operation)
            return super().__getitem__(operation)

    with patch.object(timing, "SECONDS_PER_UNIT", RecordingTable(timing.SECONDS_PER_UNIT)):
        total = jobs.plan(spec, table, Limits()).seconds
    increases = np.zeros(len(TERMS))
    for index, (operation, term) in enumerate(TERMS):
        if operation in used_operations:
            coefficients = timing.SECONDS_PER_UNIT[operation]
            with patch.dict(coefficients, {term: 2 * coefficients[term]}):
                increases[index] = jobs.plan(spec, table, Limits()).seconds - total
    return increases / timing.measure_slowdown()


def measure_workloads() -> tuple[Floats, Floats, float]:
    """Return the (jobs, terms) nominal seconds, the jobs' CPU seconds, and those of the reference workload."""
    term_seconds, cpu_seconds, reference_seconds = [], [], []
    for fields, size in _list_workloads():
        spec, table = _build_job(fields, *size)
        nominal_seconds = jobs.plan(spec, table, Limits()).seconds / timing.measure_slowdown()
        if fields["kind"] == "cross_validation" and nominal_seconds > _MAX_NOMINAL_SECONDS:
            continue
        if "model" in fields:  # Loads the kernels. By the time of a search, its learners have run.
            jobs.run(*_build_job(fields, 200, 5, min(size[2], 3)))
        term_seconds.append(compute_term_seconds(spec, table))
        reference_seconds.append(timing.measure_reference_seconds())
        start_time = time.process_time()
        jobs.run(spec, table)
        cpu_seconds.append(time.process_time() - start_time)
        name = fields.get("model", {}).get("learner", "")
        print(
            f"{fields['kind']} {name} {size}: {nominal_seconds:.3f} nominal, {cpu_seconds[-1]:.3f} CPU seconds"
        )
    return np.array(term_seconds), np.array(cpu_seconds), float(np.median(reference_seconds))


def fit_factors(term_seconds: Floats, cpu_seconds: Floats) -> tuple[float, Floats]:
    """Return `slowdown` and `factors` such that `slowdown * term_seconds @ factors` approximates `cpu_seconds`.

    The logarithms of `factors` have a normal prior around zero, so a term that no job uses keeps its coefficient.
    The loss is robust, so that one job that waits for a compiler has little influence.
    """

    def compute_residuals(logs: Floats) -> Floats:
        errors = (logs[0] + np.log(term_seconds @ np.exp(logs[1:]) / cpu_seconds)) / _MEASUREMENT_SD
        return np.concatenate([np.arcsinh(errors), logs[1:] / _PRIOR_SD])

    factors = np.exp(least_squares(compute_residuals, np.zeros(1 + term_seconds.shape[1])).x)
    return float(factors[0]), factors[1:]


def format_accuracy(ratios: Floats) -> str:
    errors = np.maximum(ratios, 1 / ratios)
    return (
        f"estimated / measured has median {np.median(ratios):.2f} and range {ratios.min():.2f} to {ratios.max():.2f}; "
        f"{np.mean(errors <= 1.5):.0%} of {len(ratios)} jobs are within 1.5x, and {np.mean(errors <= 2):.0%} within 2x"
    )


def write_table(factors: Floats, reference_seconds: float) -> None:
    coefficients: dict[str, dict[str, float]] = {}
    for (operation, term), factor in zip(TERMS, factors, strict=True):
        coefficient = factor * timing.SECONDS_PER_UNIT[operation][term]
        coefficients.setdefault(operation, {})[term] = float(f"{coefficient:.3g}")
    table = {"reference_seconds": float(f"{reference_seconds:.3g}"), "seconds_per_unit": coefficients}
    timing.TABLE_PATH.write_text(json.dumps(table, indent=2, sort_keys=True) + "\n")


def main() -> None:
    with parallel.use_resources(1):
        term_seconds, cpu_seconds, reference_seconds = measure_workloads()
    slowdown, factors = fit_factors(term_seconds, cpu_seconds)
    previous_slowdown = reference_seconds / timing.REFERENCE_SECONDS
    print("Before:", format_accuracy(previous_slowdown * term_seconds.sum(axis=1) / cpu_seconds))
    print("After:", format_accuracy(slowdown * term_seconds @ factors / cpu_seconds))
    write_table(factors, reference_seconds / slowdown)


if __name__ == "__main__":
    main()
