"""The fields of every job."""

from typing import Annotated

from pydantic import Field

from engine.data.targets import Task
from engine.evaluation.acceptance import CriticalFindingCode
from engine.evaluation.spec import PerformanceSpec
from engine.fitting.search import Rule
from engine.metrics.threshold import Costs, Threshold, ThresholdForCosts, ThresholdSearch
from engine.resampling.spec import Resampling
from engine.schema import JobName, JobTags, Label, Request, optional


class Spec(Request):
    kind: str
    dataset_id: str = Field(max_length=200)
    target: str
    """The column to predict. Rows where it is missing are excluded."""
    features: list[str] | None = None
    """Default: every column that has no other role, except `exclude` and identifiers."""
    exclude: list[str] = Field(default=[])
    task: Task | None = None
    """Default: inferred from the target and the learner."""
    positive_label: Label | None = None
    """Of two classes. Default: `true`, `yes`, or `1` beside `0`, where that is one of them; else the rarer."""
    group: str | None = None
    """A column whose rows belong together, such as a patient. No group is on both sides of any split."""
    time: str | None = None
    """A column of dates or numbers that orders the rows. Models are then tested on later rows. It stays a feature."""
    series: str | None = optional()
    """With `time`: the column that says which store, city or patient a row continues. Models are tested on later
    rows of the same series, and baselines follow each one. It stays a feature."""
    horizon: Annotated[int, Field(ge=1, le=10**9)] | None = optional()
    """With `time`: predict 1 to this many steps ahead. It is the default of `outer.horizon` and
    `resampling.horizon`. Default for a forecast: a usual one for the frequency, such as 12 months or 14 days."""
    seasons: Annotated[list[Annotated[int, Field(ge=2, le=10**6)]], Field(max_length=3)] | None = optional()
    """The lengths of the seasons, in periods. Default: those of the calendar, or for numbers as times, any that the
    first training set shows."""
    past_features: list[str] | None = optional()
    """Columns that are known only up to the forecast's origin. They enter as lags. Other features are known in
    advance."""
    weight: str | None = None
    """A column of relative weights, used in fitting and in scoring."""
    exposure: str | None = optional()
    """A column of positive numbers, such as years insured. The prediction is a rate times the row's exposure.
    Metrics compare rates, weighted by exposure."""
    threshold: Threshold | None = None
    """For two classes: the minimum probability of a row that is labelled positive, or how to tune it."""
    costs: Costs | None = optional()
    """For two classes: the cost of each type of error. Adds the metric `cost`. Default: `threshold.costs`."""
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = optional()
    """The quantile of the target that the predictions estimate. Adds the metric `pinball_loss`."""
    tweedie_power: Annotated[float, Field(ge=1, le=2)] | None = optional()
    """The variance power of the metric `tweedie_deviance`, which it adds: 1 is Poisson, 2 gamma. Default: 1.5."""
    metrics: Annotated[list[str], Field(max_length=100)] | None = None
    """The first drives selection. Default: a full set for the task. See `/v1/metrics`."""
    accept_findings: Annotated[list[CriticalFindingCode], Field(max_length=100)] | None = optional()
    """Codes of findings that you have checked. They stay in `findings`, but no longer undermine the answer."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    confidence: float = Field(default=0.95, ge=0.5, le=0.9999)
    name: JobName | None = None
    tags: JobTags = Field(default=[])
    """Labels to find the job by, with `GET /v1/jobs?tag=`."""
    timeout_seconds: Annotated[float, Field(gt=0, le=10**7)] | None = None

    @property
    def required_metrics(self) -> list[str]:
        """The metrics that other fields name, which are computed whether or not `metrics` lists them."""
        return []

    @property
    def misclassification_costs(self) -> Costs | None:
        return self.costs or (self.threshold.costs if isinstance(self.threshold, ThresholdForCosts) else None)

    @property
    def implied_metrics(self) -> dict[str, str]:
        """The metrics that other fields imply, keyed by field name."""
        implied = {"costs": "cost"} if self.misclassification_costs else {}
        if self.quantile is not None:
            implied["quantile"] = "pinball_loss"
        if self.tweedie_power is not None:
            implied["tweedie_power"] = "tweedie_deviance"
        return implied | (self.threshold.metrics if isinstance(self.threshold, ThresholdSearch) else {})


class ModelsSpec(Spec):
    """The fields of every job that fits models."""

    inner: Resampling | None = None
    """How a grid or a threshold is tuned inside a training set. Default: on the remaining folds where the outer
    scheme has 3 to 20, else on five folds."""
    use_history: bool | None = optional()
    """Whether the default search forecasts from the target's history. Default: where `time` gives regular series."""
    rule: Rule = "best"
    """`one_standard_error` takes the simplest candidate within one standard error of the best."""


class EstimatingSpec(PerformanceSpec, ModelsSpec):
    """The fields of every job that fits models and estimates their performance."""
