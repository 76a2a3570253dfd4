"""The response schemas for a model's performance."""

import math
from typing import Any

from pydantic import Field

from engine.evaluation.curves import Curves
from engine.evaluation.intervals.methods import Interval
from engine.evaluation.lift import ExposureLift
from engine.evaluation.requirements import Judgement, Verdict
from engine.schema import Label, Response, optional

MAX_REPORTED_SPLITS = 500


def to_finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


class StrongestBaseline(Response):
    """The naive rule that does best on a metric. A model must beat it to be of any use."""

    name: str = Field(examples=["baseline", "last_value", "seasonal"])
    estimate: float
    description: str = Field(examples=["the value of each 'city' a year before"])
    """Completes the words "predicting ..."."""
    n_rows: int | None = optional()
    """Where some tested rows have no past value to repeat: the number of the others, which `estimate` is for."""
    model_estimate: float | None = optional()
    """The model's own estimate on those `n_rows`."""


class MetricSummary(Response):
    estimate: float | None
    """From predictions for rows that the model had not seen."""
    interval: Interval | None
    """For the value, on new rows, of the model fitted on all rows."""
    interval_method: str
    train: float | None
    """One fit on all rows, scored on those rows."""
    baseline: float | None
    """The constant that is best for this metric, on the same splits."""
    last_value: float | None = optional()
    """With `time`: predicting each series' last known target, for the rows that have one."""
    seasonal: float | None = optional()
    """With `time`: predicting its last known target at the same point of a season, for the rows that have one."""
    strongest_baseline: StrongestBaseline | None = optional()
    split_mean: float | None
    """The plain mean over the splits where the metric is defined."""
    per_split: list[float | None]
    """The first 500."""
    n_series_without_scale: int | None = optional()
    """For `mase` and `rmsse`: the series that are left out of one window or more, because their training rows are too
    few or never change."""
    reason: str | None = optional()
    """Why a value is null."""


class ConfusionMatrix(Response):
    labels: list[Label]
    counts: list[list[int | float]]
    """A line for each actual class and a column for each predicted one. Weighted, and averaged over repeats."""


class ClassScores(Response):
    """One class against the rest, from the confusion matrix."""

    label: Label
    support: int | float
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    reason: str | None = optional()


class SliceDifference(Response):
    """This slice less the column's largest. The intervals hold for all pairs of its slices at once."""

    minus: Label | None
    """The value of the largest slice."""
    estimate: float
    interval: Interval
    reason: str | None = optional()


class SliceGap(Response):
    """The largest difference between two slices of a column. Its interval allows for the number of pairs."""

    column: str
    metric: str
    highest: Label | None
    lowest: Label | None
    estimate: float
    interval: Interval
    reason: str | None = optional()


class SliceMetric(Response):
    estimate: float | None
    interval: Interval | None
    """Not adjusted for the number of slices."""
    baseline: float | None
    difference: SliceDifference | None = optional()
    reason: str | None = optional()


class Slice(Response):
    column: str
    value: Label | None
    """Null for the rows where the column is empty. Numbers cut into fifths read like `3 to 7`."""
    n_rows: int
    metrics: dict[str, SliceMetric]


class Residuals(Response):
    """An even sample of the first repeat's predictions."""

    rows: list[int]
    actual: list[float]
    predicted: list[float | None]


class StepScore(Response):
    """The first metric on the rows that are `step` periods after their origin."""

    step: int
    metric: str
    n_rows: int
    estimate: float | None
    baseline: float | None
    last_value: float | None = optional()
    seasonal: float | None = optional()
    strongest_baseline: StrongestBaseline | None = optional()
    """The best of those three at this step."""
    reason: str | None = optional()


class SeriesScore(Response):
    """The first metric on one series, beside that of the naive rule that does best over all series."""

    series: Label
    metric: str
    n_rows: int
    estimate: float
    baseline_name: str = Field(examples=["last_value", "seasonal"])
    baseline_estimate: float


class Importance(Response):
    feature: str
    estimate: float | None
    """How much worse the primary metric gets when the feature is shuffled. Higher matters more."""
    interval: Interval | None
    reason: str | None = optional()


class Extras(Response):
    """What `slice_by`, `importance` and `require` add."""

    slices: list[Slice] | None = optional()
    slice_gaps: list[SliceGap] | None = optional()
    importance: list[Importance] | None = optional()
    requirements: list[Judgement] | None = optional()
    verdict: Verdict | None = optional()
    """The worst among the requirements."""


class Performance(Extras):
    metrics: dict[str, MetricSummary]
    confusion_matrix: ConfusionMatrix | None = optional()
    per_class: list[ClassScores] | None = optional()
    curves: Curves | None = optional()
    residuals: Residuals | None = optional()
    lift: ExposureLift | None = optional()
    """With `exposure`."""
    by_step: list[StepScore] | None = optional()
    """In a job with a `horizon`. The first 2,000 steps."""
    worst_series: list[SeriesScore] | None = optional()
    """In a job with a `horizon` and several series: the ten that compare worst with the naive rule, worst first."""
    fraction_of_series_better: float | None = optional()
    """The fraction of the series on which the model beats that rule."""

    @property
    def extras(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Extras.model_fields}
