"""The `Answer` type, and sentences about a score that several kinds of job share."""

import math
from dataclasses import dataclass
from typing import Protocol

from engine.data.predictions import DEFAULT_THRESHOLD
from engine.evaluation.intervals.methods import Interval
from engine.evaluation.results import MetricSummary
from engine.metrics.registry import METRICS
from engine.metrics.threshold import ThresholdSearch
from service.reports.baselines import BASELINE_TITLES, describe_baseline, select_baseline
from service.reports.job_view import EvaluatedModel, JobView
from service.reports.number_formatting import (
    format_interval,
    format_number,
    format_prose_number,
    format_quantity,
    format_trimmed,
)
from service.reports.text_formatting import (
    describe_direction,
    format_label,
    format_metric,
    format_metric_title,
    format_name,
    format_names,
    join_sentences,
)

_MAX_SHIFTED_COLUMNS = 5


@dataclass(frozen=True)
class Answer:
    question: str
    text: str
    key_figures: list[tuple[str, str]]
    """Pairs of a label and a formatted number."""
    remarks: str = ""
    """Secondary sentences, shown in smaller type."""
    has_score: bool = True
    """Whether it quotes the primary metric, which is then explained."""


class IntervalEstimate(Protocol):
    @property
    def estimate(self) -> float | None: ...

    @property
    def interval(self) -> Interval | None: ...


def format_estimate(job: JobView, score: IntervalEstimate) -> str:
    """Return `score` as in "3.1 (95% interval 2.8 to 3.5)"."""
    if not (interval := score.interval):
        return format_prose_number(score.estimate)
    open_end = ""
    if not all(map(math.isfinite, interval)):
        open_end = f", with no {'lower' if math.isfinite(interval[1]) else 'upper'} end"
    return f"{format_number(score.estimate, interval)} ({job.interval_label} {format_interval(interval)}{open_end})"


def describe_score(job: JobView, score: MetricSummary, qualifier: str = "") -> str:
    """Return a sentence's last clause, as in "RMSE is 3.1, against 5.2 for always guessing the mean."."""
    subject = join_sentences(format_metric(job.primary_metric), qualifier)
    if score.estimate is None:
        return join_sentences(f"{subject} is undefined.", score.reason)
    text = f"{subject} is {format_estimate(job, score)}"
    if baseline := select_baseline(job, score.strongest_baseline):
        subset_estimate = format_number(baseline.model_estimate)
        if baseline.model_estimate is not None and subset_estimate != format_number(score.estimate):
            text += f", and {subset_estimate} on the {baseline.n_rows:,} rows that have a past value"
        comparison = "which is no better than" if is_no_better_than_baseline(job, score) else "against"
        text += f", {comparison} {format_number(baseline.estimate)} for {describe_baseline(job, baseline)}"
    return "; ".join(filter(None, [text, describe_direction(job.primary_metric)])) + "."


def is_no_better_than_baseline(job: JobView, score: MetricSummary) -> bool:
    baseline = select_baseline(job, score.strongest_baseline)
    if baseline is None or score.estimate is None:
        return False
    estimate = score.estimate if baseline.model_estimate is None else baseline.model_estimate
    return job.get_sort_key(estimate) >= job.get_sort_key(baseline.estimate)


def list_key_figures(job: JobView, score: MetricSummary) -> list[tuple[str, str]]:
    key_figures = [(format_metric_title(job.primary_metric), format_number(score.estimate, score.interval))]
    if score.interval:
        key_figures.append((job.interval_label, format_interval(score.interval)))
    if baseline := select_baseline(job, score.strongest_baseline):
        key_figures.append((BASELINE_TITLES[baseline.name], format_number(baseline.estimate)))
    return key_figures


def build_remarks(job: JobView, model: EvaluatedModel) -> str:
    return join_sentences(
        _describe_shifted_columns(model),
        _describe_worst_slice(job, model),
        describe_threshold(job, model),
        _describe_cost(job, model),
    )


def describe_threshold(job: JobView, model: EvaluatedModel) -> str:
    """Return a sentence about the decision threshold of `model`, or "" if it has none or the default."""
    is_tuned = isinstance(job.spec.threshold, ThresholdSearch)
    if model.threshold is None or (model.threshold == DEFAULT_THRESHOLD and not is_tuned):
        return ""
    return (
        f"The {'tuned threshold' if is_tuned else 'threshold'} for predicting {job.positive_condition} "
        f"is a probability of {format_trimmed(model.threshold, 3)}."
    )


def _describe_cost(job: JobView, model: EvaluatedModel) -> str:
    score = model.get_score("cost")
    if job.primary_metric == "cost" or score.estimate is None:
        return ""
    text = f"Its mistakes cost {format_estimate(job, score)} a row"
    if score.baseline is None:
        return f"{text}."
    comparison = "against" if score.estimate < score.baseline else "which is no less than"
    return f"{text}, {comparison} {format_number(score.baseline)} for giving every row the cheaper label."


def _describe_shifted_columns(model: EvaluatedModel) -> str:
    if not model.source or not model.source.shifted_columns:
        return ""
    names = [column.feature for column in model.source.shifted_columns]
    return f"These rows differ from its training rows in {format_names(names, _MAX_SHIFTED_COLUMNS)}."


def _describe_worst_slice(job: JobView, model: EvaluatedModel) -> str:
    """Return a sentence about the worst slice whose whole interval is worse than that of all rows, or ""."""
    overall_interval = job.get_primary_score(model).interval
    if not overall_interval or not METRICS[job.primary_metric].has_direction:
        return ""
    worst_overall_key = max(map(job.get_sort_key, overall_interval))
    worse_slices = [
        data_slice
        for data_slice in model.performance.slices or ()
        if (interval := job.get_slice_score(data_slice).interval)
        and min(map(job.get_sort_key, interval)) > worst_overall_key
    ]
    if not worse_slices:
        return ""
    worst_slice, other_count = min(worse_slices, key=job.get_slice_sort_key), len(worse_slices) - 1
    return (
        f"It does worst where {format_name(worst_slice.column)} is {format_label(worst_slice.value)}, at "
        f"{format_estimate(job, job.get_slice_score(worst_slice))}"
        + (f", and falls behind in {format_quantity(other_count, 'other slice')}." if other_count else ".")
    )
