"""Backtests of simulated series, whose next forecast has a known expected error."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from benchmarks.validity.tables import Coverage, Report
from engine import jobs
from engine.fitting.artifacts import load_model
from engine.table import Table

METRIC_NAMES = ["mase", "rmsse", "rmse"]
_SPEC_ADAPTER: TypeAdapter[Any] = TypeAdapter(jobs.JobSpec)
_FUTURE_ELEMENT_COUNT = 200_000


@dataclass(frozen=True)
class ForecastScenario:
    """Each series is a random walk with steps of variance 1, observed with normal noise."""

    name: str
    series_count: int
    window_count: int
    shared_fraction: float = 0.0
    """Of the variance of a step, which all series share."""
    noise: float = 0.0
    learner: str = "naive"
    length: int = 60
    horizon: int = 6
    gap: int = 0
    min_coverage: float = 0.93

    def draw_series(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the (series, length) observations, and the last level of each series."""
        own, shared = rng.normal(size=(self.series_count, self.length)), rng.normal(size=self.length)
        steps = np.sqrt(1 - self.shared_fraction) * own + np.sqrt(self.shared_fraction) * shared
        levels = 100 + steps.cumsum(axis=1)
        return levels + self.noise * rng.normal(size=levels.shape), levels[:, -1]

    def compute_risks(self, y: np.ndarray, biases: np.ndarray, rng: np.random.Generator) -> list[float]:
        """Return the expected `METRIC_NAMES` of forecasts that exceed the last levels by the (series, steps) `biases`.

        An expectation is linear, so it does not depend on what series share, and their futures are drawn independently.
        """
        shape = _FUTURE_ELEMENT_COUNT // biases.size + 1, self.series_count, self.gap + self.horizon
        futures = rng.normal(size=shape).cumsum(axis=2) + self.noise * rng.normal(size=shape)
        errors, changes = futures[..., self.gap :] - biases, np.diff(y)
        return [
            np.mean(np.abs(errors).mean(axis=2) / np.abs(changes).mean(axis=1)),
            np.mean(np.sqrt(np.square(errors).mean(axis=2) / np.square(changes).mean(axis=1))),
            np.sqrt(np.square(errors).mean()),
        ]

    def build_columns(self, first_time: int, length: int) -> dict[str, np.ndarray]:
        series, times = np.divmod(np.arange(self.series_count * length), length)
        return {"series": series, "time": first_time + times}


SCENARIOS = [
    ForecastScenario("One random walk, 5 windows", 1, 5),
    ForecastScenario("One noisy series, Theta, 5 windows", 1, 5, noise=2, learner="theta"),
    ForecastScenario("One random walk, 20 windows of 1 step", 1, 20, horizon=1),
    ForecastScenario("One random walk, 5 windows that overlap", 1, 5, horizon=3, gap=6),
    ForecastScenario("200 independent series, 3 windows", 200, 3),
    ForecastScenario("200 series that share 20% of each shock, 3 windows", 200, 3, 0.2),
    ForecastScenario("200 series that share 80% of each shock, 3 windows", 200, 3, 0.8),
    ForecastScenario("50 series that share 50% of each shock, 5 windows", 50, 5, 0.5),
    ForecastScenario(
        "30 noisy series that share 50%, Theta, 3 windows", 30, 3, 0.5, noise=1, learner="theta"
    ),
]


def replicate_backtest(scenario: ForecastScenario, seed: int) -> np.ndarray:
    """Return an array of shape (metrics, 1, 4), whose last axis is risk, estimate, lower and upper bound."""
    rng = np.random.default_rng([zlib.crc32(scenario.name.encode()), seed])
    y, levels = scenario.draw_series(rng)
    spec: dict[str, Any] = {
        "kind": "cross_validation",
        "dataset_id": "",
        "target": "y",
        "time": "time",
        "series": "series",
    }
    spec |= {"model": {"learner": scenario.learner}, "horizon": scenario.horizon, "seasons": []}
    spec |= {"resampling": {"k": scenario.window_count, "gap": scenario.gap}, "metrics": METRIC_NAMES}
    table = Table.of(scenario.build_columns(0, scenario.length) | {"y": y.ravel()})
    outcome = jobs.run(_SPEC_ADAPTER.validate_python(spec), table)
    future = Table.of(scenario.build_columns(scenario.length + scenario.gap, scenario.horizon))
    forecasts = load_model(outcome.artifacts[f"model/{scenario.learner}"]).predict(future).table
    biases = forecasts.column("predicted").values.reshape(len(y), -1) - levels[:, None]
    results = [outcome.result.metrics[name] for name in METRIC_NAMES]
    risks = scenario.compute_risks(y, biases, rng)
    return np.array(
        [[[risk, result.estimate, *result.interval]] for risk, result in zip(risks, results, strict=True)]
    )


def tabulate_backtests(report: Report, results: list[tuple[ForecastScenario, np.ndarray]]) -> None:
    rows = []
    for scenario, replications in results:
        rows.append([scenario.name])
        for index, name in enumerate(METRIC_NAMES):
            coverage = Coverage.from_replications(replications[:, index])
            rate, width_ratio = coverage.rates[0], coverage.widths[0] / coverage.oracle_width
            report.check_target(
                rate >= scenario.min_coverage, f"{scenario.name}: `{name}` covers {rate:.1%}."
            )
            rows[-1].append(f"{100 * rate:.1f} ({width_ratio:.1f})")
    title = f"Backtests: coverage, %, and width over the narrowest that covers ({len(results[0][1]):,} replications)"
    report.add_table(title, ["Scenario", *(f"`{name}`" for name in METRIC_NAMES)], rows)
