"""Whether a stored model, scored on new rows, still performs as its own job estimated."""

from engine.job_types.score.degradation import compare_with_source_estimate
from service.reports.job_view import EvaluatedModel
from service.reports.number_formatting import format_interval, format_number
from service.reports.text_formatting import format_metric, format_name


def describe_degradation(model: EvaluatedModel) -> str:
    """Return a sentence that says whether `model` has degraded, or "" if it does not come from another job."""
    if (source := model.source) is None:
        return ""
    subject = f"model {format_name(model.name)}"
    if source.n_rows_seen:
        return f"These rows cannot show whether the {subject} still holds, because it was trained on some of them."
    if (comparison := compare_with_source_estimate(source, model.performance)) is None:
        return f"Whether the {subject} has degraded is unknown: its own job has no comparable interval."
    metric_name = comparison.metric_name
    score, source_score = model.get_score(metric_name), source.metrics[metric_name]
    match comparison.status:
        case "degraded":
            conclusion, relation = "has degraded", "clearly worse than"
        case "inconclusive":
            conclusion, relation = "may have degraded", "worse than, but not clearly apart from,"
        case "holds":
            conclusion, relation = "still holds", "in line with or better than"
    # The interval has the source job's confidence level, which the result does not store.
    return (
        f"The {subject} {conclusion}: its {format_metric(metric_name)} of "
        f"{format_number(score.estimate, score.interval)} here is {relation} its own job's estimate of "
        f"{format_number(source_score.estimate, source_score.interval)} "
        f"(interval {format_interval(source_score.interval)})."
    )
