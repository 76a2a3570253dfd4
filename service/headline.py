"""A job's primary score, stored beside its result so that job listings need not read the result."""

from typing import assert_never

from engine.evaluation.requirements import Verdict
from engine.jobs import JobResult, JobSpec
from engine.schema import Label, Response, optional
from service.metric_ranking import get_sort_key

type _Interval = tuple[float | None, float | None]


class Headline(Response):
    """A job's primary score, for telling runs apart."""

    metric: str
    """The first in the spec's `metrics`."""
    estimate: float | None
    """The out-of-sample estimate. A `fit` job has none."""
    interval: tuple[float | None, float | None] | None
    model: str
    """The name of the model, or of the best or selected one among several."""
    verdict: Verdict | None
    """Null without `require`."""
    undermined: bool
    """Whether a finding says that the result should not be trusted as it stands."""
    positive_label: Label | None = optional()
    """With two classes, the one that the metrics treat as positive."""


def build_headline(spec: JobSpec, result: JobResult) -> Headline | None:
    """Return the headline of `result`, or None if the planned `spec` has no metrics, as a bootstrap may."""
    if not spec.metrics:
        return None
    metric = spec.metrics[0]
    model_name = _get_model_name(spec, result, metric)
    estimate, interval = _get_score(result, metric, model_name)
    return Headline(
        metric=metric,
        estimate=estimate,
        interval=interval,
        model=model_name,
        verdict=None if result.kind == "fit" or result.kind == "permutation_test" else result.verdict,
        undermined=any(finding.undermines_answer for finding in result.findings),
        positive_label=result.positive_label,
    )


def _get_model_name(spec: JobSpec, result: JobResult, metric: str) -> str:
    """Return the name of the job's only model, its selected model, or its best model on `metric`."""
    if result.kind == "compare" or result.kind == "score":
        names = [model.name for model in result.models]
        return min(names, key=lambda name: get_sort_key(metric, _get_score(result, metric, name)[0]))
    if result.kind == "model_selection":
        if result.model.learner == "blend":
            return "blend"
        return next(candidate.name for candidate in result.candidates if candidate.selected)
    assert spec.kind != "compare" and spec.kind != "score" and spec.kind != "model_selection"
    return spec.model.name or spec.model.learner


def _get_score(result: JobResult, metric: str, model_name: str) -> tuple[float | None, _Interval | None]:
    """Return the out-of-sample estimate of `metric` for `model_name`, and its interval."""
    match result.kind:
        case "fit":
            return None, None
        case "permutation_test":
            return result.observed, None
        case "learning_curve":
            return result.points[-1].validation, result.points[-1].interval
        case "bootstrap":
            return result.metrics[metric].estimate, None
        case "cross_validation" | "model_selection":
            score = result.metrics.get(metric)
        case "compare" | "score":
            score = {model.name: model.metrics.get(metric) for model in result.models}[model_name]
        case _:
            assert_never(result)
    return (score.estimate, score.interval) if score else (None, None)
