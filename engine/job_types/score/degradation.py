"""Whether a stored model performs on the scored rows as its source job estimated."""

from dataclasses import dataclass
from typing import Literal

from engine.evaluation.results import Performance
from engine.job_types.score.stored import Source
from engine.metrics.registry import METRICS
from engine.schema import Finding


@dataclass(frozen=True)
class SourceComparison:
    metric_name: str
    status: Literal["degraded", "inconclusive", "holds"]
    """`degraded` if the new interval lies wholly on the worse side of the source job's, `inconclusive` if only the
    new estimate does, and `holds` otherwise."""


def compare_with_source_estimate(source: Source, performance: Performance) -> SourceComparison | None:
    """Return the comparison on the first metric that both jobs measure alike and with an interval, if any."""
    for name, score in performance.metrics.items():
        source_score, metric = source.metrics.get(name), METRICS[name]
        # Totals grow with the rows, and the others depend on a threshold, quantile or power that may differ.
        if (
            name in ("sse", "pinball_loss", "tweedie_deviance")
            or metric.prediction_type == "labels"
            or not metric.has_direction
        ):
            continue
        if not source_score or not source_score.interval or not score.interval or score.estimate is None:
            continue
        sign = -1 if metric.higher_is_better else 1
        worst_expected_error = max(sign * end for end in source_score.interval)
        if min(sign * end for end in score.interval) > worst_expected_error:
            return SourceComparison(name, "degraded")
        return SourceComparison(
            name, "inconclusive" if sign * score.estimate > worst_expected_error else "holds"
        )
    return None


def check_degradation(source: Source, performance: Performance, n_rows: int) -> list[Finding]:
    """Return a finding if some of the `n_rows` scored rows were trained on, or else if the model has degraded."""
    if source.n_rows_seen:
        message = (
            f"{source.n_rows_seen:,} of these {n_rows:,} rows match rows of the model's training set, so the "
            "figures flatter it. Score it on other rows, or read its own job's estimate."
        )
        return [Finding(code="rows_seen_in_training", message=message, undermines_answer=True)]
    comparison = compare_with_source_estimate(source, performance)
    if comparison is None or comparison.status != "degraded":
        return []
    name = comparison.metric_name
    shifted = ", ".join(repr(column.feature) for column in source.shifted_columns[:5])
    cause = f"These columns have shifted: {shifted}." if shifted else "No column has clearly shifted."
    message = (
        f"The model does clearly worse here than its own job estimated: {name} is "
        f"{performance.metrics[name].estimate:.4g} against {source.metrics[name].estimate:.4g}. {cause} "
        "Consider fitting it again with rows like these."
    )
    return [Finding(code="worse_than_own_estimate", message=message)]
