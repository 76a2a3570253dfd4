"""Descriptions of the naive baselines that a model is compared with."""

from collections.abc import Collection

from engine.evaluation.results import MetricSummary, StrongestBaseline
from engine.metrics.registry import METRICS
from service.reports.job_view import JobView
from service.reports.text_formatting import format_quoted_names

BASELINE_TITLES = {"baseline": "Baseline", "last_value": "Last value", "seasonal": "Season before"}
"""By `StrongestBaseline.name`, in the order of `get_baseline_estimates`."""

BASELINE_PHRASES = {
    "baseline": "the baseline",
    "last_value": "the last value",
    "seasonal": "the value a season before",
    "strongest_baseline": "the strongest naive rule",
}
"""By the values that a requirement's `over` takes besides a model's name."""

_BASELINE_NOTES = (
    "The baseline gives every row the same prediction{qualifier}.",
    "Last value repeats the latest known outcome, where there is one.",
    "Season before repeats the outcome at the same point of the last season.",
)
_CONSTANT_DESCRIPTIONS = {
    **dict.fromkeys(
        ("mse", "rmse", "sse", "r2", "poisson_deviance", "tweedie_deviance", "gini"),
        "always guessing the mean",
    ),
    "mae": "always guessing the median",
    **dict.fromkeys(
        ("brier", "log_loss", "roc_auc", "average_precision"), "guessing from the class shares alone"
    ),
    **dict.fromkeys(("accuracy", "error_rate"), "always guessing the commonest class"),
}


def get_baseline_estimates(score: MetricSummary) -> tuple[float | None, ...]:
    return score.baseline, score.last_value, score.seasonal


def select_baseline(job: JobView, baseline: StrongestBaseline | None) -> StrongestBaseline | None:
    """Return `baseline`, unless it is a constant with a perfect score on the primary metric.

    Predicting the positive class for every row has a recall of one, which says nothing about a model.
    """
    if baseline and baseline.name == "baseline":
        perfect_score = 1 if METRICS[job.primary_metric].higher_is_better else 0
        return None if baseline.estimate == perfect_score else baseline
    return baseline


def describe_baseline(job: JobView, baseline: StrongestBaseline) -> str:
    """Return how `baseline` predicts, as in "always guessing the mean"."""
    if baseline.name != "baseline":
        return f"predicting {format_quoted_names(baseline.description)}"
    if job.spec.exposure:
        return "one rate for every row"
    if not job.has_shared_baseline:
        return _CONSTANT_DESCRIPTIONS.get(job.primary_metric, "the best constant guess")
    match job.result.task:
        case "regression":
            return _CONSTANT_DESCRIPTIONS["mse"]
        case "classification":
            return _CONSTANT_DESCRIPTIONS["brier"]


def explain_baseline_columns(job: JobView, scores: Collection[MetricSummary]) -> str:
    """Return a sentence for each column of `BASELINE_TITLES` in which any of `scores` has a value."""
    is_per_metric = not job.has_shared_baseline and any(score.strongest_baseline for score in scores)
    return " ".join(
        note.format(qualifier=", the best one for each metric" if is_per_metric else "")
        for note, *estimates in zip(_BASELINE_NOTES, *map(get_baseline_estimates, scores), strict=True)
        if any(estimate is not None for estimate in estimates)
    )
