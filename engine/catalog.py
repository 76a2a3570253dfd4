"""Descriptions of the available learners and metrics."""

from functools import cache
from typing import Any

from engine.data.targets import ClassificationTarget, RegressionTarget, Target, Task
from engine.learners.base import ProblemSize
from engine.learners.registry import ALL_LEARNERS
from engine.metrics.base import Metric, Pooling
from engine.metrics.registry import METRICS
from engine.schema import Response, optional


class LearnerEntry(Response):
    name: str
    tasks: list[Task]
    suits: str
    capacity: str
    scaling: str
    """How time and memory grow with rows and columns."""
    parameters: dict[str, Any]
    """Each parameter's JSON Schema, with its meaning, range and default."""
    defaults: dict[str, Any]
    default_grid: dict[str, list[Any]]
    """What `"grid": "auto"` gives for 1,000 rows and 10 columns. It is sized to the data."""


class MetricEntry(Response):
    name: str
    description: str
    task: Task
    direction: str
    """`minimize`, `maximize`, `target` where the best value is `ideal`, or `none`."""
    higher_is_better: bool
    ideal: float | None = optional()
    needs: str
    """The type of prediction that it reads."""
    pooling: Pooling
    """`per_split` metrics are averaged over splits; the others are computed over each repeat's pooled rows."""
    default: bool


@cache
def list_learners() -> list[LearnerEntry]:
    return [
        LearnerEntry(
            name=learner.name,
            tasks=list(learner.tasks),
            suits=learner.use_cases,
            capacity=learner.capacity,
            scaling=learner.scaling,
            parameters=learner.params.model_json_schema()["properties"],
            defaults=learner.params().model_dump(mode="json"),
            default_grid=learner.get_default_grid(
                ProblemSize(_get_example_target(learner.tasks[0]), 1000, 10)
            ),
        )
        for learner in ALL_LEARNERS.values()
    ]


def _get_direction(metric: Metric) -> str:
    if metric.has_direction:
        return "maximize" if metric.higher_is_better else "minimize"
    return "none" if metric.ideal_value is None else "target"


@cache
def list_metrics() -> list[MetricEntry]:
    return [
        MetricEntry(
            name=metric.name,
            description=metric.description,
            task=metric.task,
            direction=_get_direction(metric),
            higher_is_better=metric.higher_is_better,
            ideal=metric.ideal_value,
            needs=metric.prediction_type,
            pooling=metric.pooling,
            default=metric.name in _get_example_target(metric.task).default_metric_names,
        )
        for metric in METRICS.values()
    ]


def _get_example_target(task: Task) -> Target:
    match task:
        case "regression":
            return RegressionTarget()
        case "classification":
            return ClassificationTarget((0, 1), positive_index=1)
