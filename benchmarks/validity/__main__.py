"""Run the validity study, and print its tables as Markdown."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from benchmarks.validity import forecasts, replications, scenarios, tables
from engine.runtime import parallel
from engine.runtime.progress import ProgressMeter

# The default interval's constants were chosen on seeds below this one.
FIRST_SEED = 100_000

# For each part: its scenarios, one replication, its tables, and its number of replications.
PARTS = {
    "search": (
        scenarios.DEFAULT_SEARCH,
        replications.replicate_default_search,
        tables.tabulate_coverage,
        200,
    ),
    "real": (scenarios.REAL, replications.replicate_coverage, tables.tabulate_coverage, 400),
    "simulated": (
        scenarios.SIMULATED_HELD_OUT,
        replications.replicate_coverage,
        tables.tabulate_coverage,
        400,
    ),
    "development": (scenarios.SIMULATED, replications.replicate_coverage, tables.tabulate_coverage, 200),
    "forecasts": (forecasts.SCENARIOS, forecasts.replicate_backtest, forecasts.tabulate_backtests, 150),
    "compare": (scenarios.COMPARISONS, replications.replicate_comparison, tables.tabulate_comparisons, 400),
    "permutation": (
        scenarios.PERMUTATIONS,
        replications.replicate_permutation_test,
        tables.tabulate_permutations,
        400,
    ),
    "noise": ([scenarios.NOISE], replications.replicate_noise, tables.tabulate_noise, 100),
}

HEADING = """# Validity tables

The output of `python -m benchmarks.validity`. [Validity](validity.md) explains the study and summarizes it.

A cell of a coverage table reads: the default interval's coverage in percent, (Nadeau-Bengio's, Bayle's), and its median
width over Nadeau-Bengio's. Where some of its intervals have an open end, their fraction follows, with the coverage of
the others. Widths are those of the closed intervals.
"""


def run_replications(
    run_replication: Callable[[Any, int], np.ndarray], scenario: Any, seeds: range
) -> np.ndarray:
    with parallel.use_resources(1), parallel.track_job(ProgressMeter(0)):
        results = np.array([run_replication(scenario, seed) for seed in seeds])
    print(scenario.name, file=sys.stderr)
    return results


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validity", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--only", default="", help="run the scenarios whose names contain this text")
    parser.add_argument("--replications", type=int, help="default: a different count for each part")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--processes", type=int, default=-1, help="default: one per core")
    options = parser.parse_args(arguments)
    report = tables.Report()
    for part in options.parts:
        part_scenarios, run_replication, tabulate, default_count = PARTS[part]
        selected_scenarios = [scenario for scenario in part_scenarios if options.only in scenario.name]
        seeds = range(options.first_seed, options.first_seed + (options.replications or default_count))
        results = Parallel(options.processes)(
            delayed(run_replications)(run_replication, scenario, seeds) for scenario in selected_scenarios
        )
        if selected_scenarios:
            tabulate(report, list(zip(selected_scenarios, results, strict=True)))
    print(HEADING, report, sep="\n")


if __name__ == "__main__":
    main()
