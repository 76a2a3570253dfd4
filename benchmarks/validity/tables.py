"""Summarize replications as Markdown tables and a list of missed targets."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.validity.scenarios import (
    LABEL_METRICS,
    PROBABILITY_METRICS,
    REGRESSION_METRICS,
    Comparison,
    Scenario,
)

SIGNIFICANCE_LEVEL = 0.05
MAX_FALSE_REJECTION_RATE, MAX_MEAN_FALSE_REJECTION_RATE = 0.07, 0.055
MAX_WIDTH_RATIO = 1.15

_METHODS = "Default", "Nadeau-Bengio", "Bayle"
_TABLES = {
    "Regression": REGRESSION_METRICS,
    "Classification: scores": PROBABILITY_METRICS,
    "Classification: labels": LABEL_METRICS,
}


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def add_table(self, title: str, header: list[str], rows: list[list[str]], level: int = 2) -> None:
        if not rows:
            return
        cells = [header, ["---"] * len(header), *rows]
        self.lines += [f"{'#' * level} {title}", "", *(f"| {' | '.join(row)} |" for row in cells), ""]

    def check_target(self, is_met: bool, failure_message: str) -> None:
        self.misses += [] if is_met else [failure_message]

    def __str__(self) -> str:
        misses = [f"- {miss}" for miss in self.misses] or ["None."]
        return "\n".join([*self.lines, "## Targets missed", "", *misses])


@dataclass(frozen=True)
class Coverage:
    """The coverage of one metric in one scenario. Arrays have one entry per interval method."""

    rates: np.ndarray
    widths: np.ndarray
    open_fraction: float
    """The fraction of default intervals that have an open end."""
    closed_coverage: float
    """The coverage of the default intervals that are closed."""
    oracle_width: float
    """The width of the narrowest fixed interval, chosen in hindsight, that contains 95% of the estimate's errors."""

    @classmethod
    def from_replications(cls, replications: np.ndarray) -> Coverage:
        """Summarize the (replications, methods, 4) `replications`. A defined metric without an interval is a miss."""
        risk, estimate, low, high = replications[~np.isnan(replications[:, 0, :2]).any(axis=1)].T
        errors = np.sort(estimate[0] - risk[0])
        covered_count = int(np.ceil(0.95 * len(errors)))
        oracle_width = (errors[covered_count - 1 :] - errors[: len(errors) - covered_count + 1]).min()
        widths = [
            np.median(method_widths[np.isfinite(method_widths)])
            if np.isfinite(method_widths).any()
            else np.nan
            for method_widths in high - low
        ]
        covers, is_open = (low <= risk) & (risk <= high), np.isinf(high[0] - low[0])
        closed_coverage = covers[0, ~is_open].mean() if not is_open.all() else np.nan
        return cls(covers.mean(axis=1), np.array(widths), is_open.mean(), closed_coverage, oracle_width)


Case = tuple[Scenario, str, Coverage]


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def _add_summary(report: Report, title: str, cases: list[Case]) -> None:
    rows = []
    for task in "Regression", "Classification":
        task_cases = [case for case in cases if (case[1] in REGRESSION_METRICS) == (task == "Regression")]
        for index, method in enumerate(_METHODS[: len(task_cases[0][2].rates)] if task_cases else ()):
            rates = np.array([metric_coverage.rates[index] for *_, metric_coverage in task_cases])
            n_met = np.count_nonzero(rates >= [scenario.min_coverage for scenario, *_ in task_cases])
            statistics = (_format_percent(fraction) for fraction in (rates.mean(), rates.min(), rates.max()))
            rows.append([task, method, f"{n_met} of {len(task_cases)}", *statistics])
    report.add_table(
        title, ["Task", "Interval", "Cases on target", "Mean, %", "Lowest, %", "Highest, %"], rows
    )


def _check_and_format_coverage(
    report: Report, scenario: Scenario, name: str, metric_coverage: Coverage
) -> str:
    case_name, text = f"{scenario.name}: `{name}`", _format_percent(metric_coverage.rates[0])
    report.check_target(
        metric_coverage.rates[0] >= scenario.min_coverage,
        f"{case_name} covers {metric_coverage.rates[0]:.1%}.",
    )
    if len(metric_coverage.rates) > 1:
        ratio = metric_coverage.widths[0] / (metric_coverage.widths[1] or np.nan)
        has_peer = metric_coverage.rates[1] >= scenario.min_coverage
        report.check_target(
            not has_peer or ratio <= 1, f"{case_name} is {ratio:.2f} times as wide as Nadeau-Bengio."
        )
        text += f" ({100 * metric_coverage.rates[1]:.0f}, {100 * metric_coverage.rates[2]:.0f})"
        text += f" {ratio:.2f}" if np.isfinite(ratio) else ""
    if metric_coverage.open_fraction >= 0.005:
        text += (
            f"; {metric_coverage.open_fraction:.0%} open, the rest "
            f"{_format_percent(metric_coverage.closed_coverage)}"
        )
    return text


def tabulate_coverage(report: Report, results: list[tuple[Scenario, np.ndarray]]) -> None:
    by_part: dict[str, list[Case]] = {}
    for scenario, replications in sorted(results, key=lambda result: not result[0].is_held_out):
        cases = by_part.setdefault(f"{scenario.part} ({len(replications):,} replications)", [])
        cases += [
            (scenario, name, Coverage.from_replications(replications[:, index]))
            for index, name in enumerate(scenario.metrics)
        ]
    width_rows = []
    for part, cases in by_part.items():
        _add_summary(report, part, cases)
        texts: dict[str, dict[str, str]] = {}
        for scenario, name, metric_coverage in cases:
            texts.setdefault(scenario.name, {})[name] = _check_and_format_coverage(
                report, scenario, name, metric_coverage
            )
            if scenario.checks_width:
                width_ratios = metric_coverage.widths / metric_coverage.oracle_width
                failure_message = (
                    f"{scenario.name}: `{name}` is {width_ratios[0]:.2f} times the narrowest width."
                )
                report.check_target(width_ratios[0] <= MAX_WIDTH_RATIO, failure_message)
                width_rows.append(
                    [scenario.name, f"`{name}`", *(f"{width_ratio:.2f}" for width_ratio in width_ratios)]
                )
        for title, names in _TABLES.items():
            metric_names = [
                name for name in names if any(name in metric_texts for metric_texts in texts.values())
            ]
            rows = [
                [row, *(metric_texts.get(name, "") for name in metric_names)]
                for row, metric_texts in texts.items()
                if names[0] in metric_texts
            ]
            report.add_table(title, ["Scenario", *(f"`{name}`" for name in metric_names)], rows, level=3)
    report.add_table("Width over the narrowest that covers", ["Scenario", "Metric", *_METHODS], width_rows)


def _check_false_rejections(report: Report, test: str, rates: dict[str, float]) -> None:
    for case_name, rate in rates.items():
        report.check_target(
            rate <= MAX_FALSE_REJECTION_RATE,
            f"`{test}`, {case_name}: rejects a true null {rate:.1%} of the time.",
        )
    mean = np.mean(list(rates.values()))
    report.check_target(
        mean <= MAX_MEAN_FALSE_REJECTION_RATE,
        f"`{test}` rejects true nulls {mean:.1%} of the time on average.",
    )


def tabulate_comparisons(report: Report, results: list[tuple[Comparison, np.ndarray]]) -> None:
    for is_null, title in (True, "Comparisons: true nulls rejected, %"), (False, "Comparisons: power, %"):
        rates = {
            f"{comparison.name}: `{name}`": (replications[:, index] <= SIGNIFICANCE_LEVEL).mean(axis=0)
            for comparison, replications in results
            if comparison.is_null == is_null
            for index, name in enumerate(comparison.metrics)
        }
        if not rates:
            continue
        if is_null:
            _check_false_rejections(
                report, "compare", {case_name: method_rates[0] for case_name, method_rates in rates.items()}
            )
        else:
            for case_name, method_rates in rates.items():
                report.check_target(
                    method_rates[0] > method_rates[1],
                    f"`compare`, {case_name}: no more power than the corrected t test.",
                )
        rates["Mean"] = np.mean(list(rates.values()), axis=0)
        rows = [[case_name, *map(_format_percent, method_rates)] for case_name, method_rates in rates.items()]
        report.add_table(
            f"{title} ({len(results[0][1]):,} replications)",
            ["Scenario", "Default", "Corrected t", "Bayle"],
            rows,
        )


def tabulate_permutations(report: Report, results: list[tuple[Scenario, np.ndarray]]) -> None:
    rates = {scenario.name: float((p_values <= SIGNIFICANCE_LEVEL).mean()) for scenario, p_values in results}
    _check_false_rejections(report, "permutation_test", rates)
    rates["Mean"] = float(np.mean(list(rates.values())))
    rows = [[name, _format_percent(rate)] for name, rate in rates.items()]
    report.add_table(
        f"Permutation tests: true nulls rejected, % ({len(results[0][1]):,} replications)",
        ["Scenario", "Rejected"],
        rows,
    )


def tabulate_noise(report: Report, results: list[tuple[Scenario, np.ndarray]]) -> None:
    [(scenario, replications)] = results
    means, errors = replications.mean(axis=0), replications.std(axis=0, ddof=1) / np.sqrt(len(replications))
    report.check_target(abs(means[0] - 0.5) <= 0.02, f"On noise the nested AUC averages {means[0]:.3f}.")
    names = "Nested estimate", "Validation score of the selected candidate"
    rows = [
        [name, f"{mean:.3f}", f"{error:.3f}"] for name, mean, error in zip(names, means, errors, strict=True)
    ]
    report.add_table(scenario.name, ["AUC", f"Mean of {len(replications):,}", "Standard error"], rows)
