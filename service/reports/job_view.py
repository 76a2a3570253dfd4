"""A succeeded job, with the derived values that several parts of a report use."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from engine.evaluation.intervals.methods import Interval
from engine.evaluation.pairs import Pair
from engine.evaluation.requirements import Judgement
from engine.evaluation.results import MetricSummary, Performance, Slice, SliceMetric, StrongestBaseline
from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.compare import CompareResult
from engine.job_types.cross_validation import CrossValidationResult
from engine.job_types.fit import FitResult
from engine.job_types.learning_curve import LearningCurveResult
from engine.job_types.model_selection.results import CandidateScore, ModelSelectionResult
from engine.job_types.permutation_test.job import PermutationTestResult
from engine.job_types.score.job import ScoreResult
from engine.job_types.score.stored import Source
from engine.jobs import JobResult, JobSpec
from engine.learners.description import Description, ForecastDescription
from engine.planning.models import ModelSpec
from engine.resampling.spec import Resampling
from service.metric_ranking import get_sort_key
from service.reports.number_formatting import format_percent
from service.reports.stored_job import StoredDataset
from service.reports.text_formatting import format_label, format_name

type TargetType = Literal["continuous", "binary", "multiclass"]

_MAX_DETAILED_MODELS = 8


def build_score(
    estimate: float | None = None,
    interval: Interval | None = None,
    reason: str | None = None,
    strongest_baseline: StrongestBaseline | None = None,
) -> MetricSummary:
    """Return a `MetricSummary` with only these fields, for kinds of result that store their scores otherwise."""
    return MetricSummary(
        estimate=estimate,
        interval=interval,
        reason=reason,
        strongest_baseline=strongest_baseline,
        interval_method="",
        train=None,
        baseline=None,
        split_mean=None,
        per_split=[],
    )


@dataclass(frozen=True)
class EvaluatedModel:
    """One model of a job, in the same form for every kind of result."""

    name: str
    """Empty unless the result lists its models by name."""
    performance: Performance
    description: Description | None
    """None in a `score` job, which fits no model."""
    threshold: float | None
    source: Source | None = None

    @classmethod
    def from_description(cls, description: Description, performance: Performance, name: str = "") -> Self:
        return cls(name, performance, description, description.threshold)

    def get_score(self, metric_name: str) -> MetricSummary:
        """Return the score on `metric_name`, or one whose fields are None if the model lacks that metric."""
        return self.performance.metrics.get(metric_name) or build_score()


@dataclass(frozen=True)
class JobView:
    spec: JobSpec
    result: JobResult
    dataset: StoredDataset
    has_shared_baseline: bool

    def require_spec[SpecT](self, spec_type: type[SpecT]) -> SpecT:
        """Return the spec as `spec_type`, for code that has already matched the result's kind."""
        assert isinstance(self.spec, spec_type)
        return self.spec

    @property
    def rate_name(self) -> str:
        """What a learner predicts: the target, per unit of any exposure."""
        exposure = self.spec.exposure
        return f"{self.target_name} per unit of {format_name(exposure)}" if exposure else self.target_name

    @property
    def target_name(self) -> str:
        return format_name(self.spec.target)

    @property
    def target_type(self) -> TargetType:
        match self.result.task:
            case "regression":
                return "continuous"
            case "classification":
                return "multiclass" if len(self.result.classes or ()) > 2 else "binary"

    @property
    def feature_names(self) -> list[str]:
        return self.spec.features or []

    @property
    def metric_names(self) -> list[str]:
        """The spec's metrics. Only a bootstrap may have none."""
        return self.spec.metrics or []

    @property
    def primary_metric(self) -> str:
        return self.metric_names[0]

    @property
    def interval_label(self) -> str:
        return f"{format_percent(self.spec.confidence)} interval"

    @property
    def positive_condition(self) -> str:
        """The positive class, as in "sick = yes"."""
        return f"{self.target_name} = {format_label(self.result.positive_label)}"

    @cached_property
    def models(self) -> list[EvaluatedModel]:
        """The job's models, sorted best first by the primary metric."""
        match result := self.result:
            case FitResult() | PermutationTestResult():
                return [EvaluatedModel.from_description(result.model, Performance(metrics={}))]
            case BootstrapResult() | LearningCurveResult():
                extras = Performance(
                    metrics={},
                    slices=result.slices,
                    slice_gaps=result.slice_gaps,
                    importance=result.importance,
                )
                return [EvaluatedModel.from_description(result.model, extras)]
            case CrossValidationResult() | ModelSelectionResult():
                return [EvaluatedModel.from_description(result.model, result)]
            case CompareResult():
                models = [
                    EvaluatedModel.from_description(model.model, model, model.name) for model in result.models
                ]
            case ScoreResult():
                models = [
                    EvaluatedModel(model.name, model, None, model.threshold, model.source)
                    for model in result.models
                ]
        return sorted(models, key=lambda model: self.get_sort_key(self.get_primary_score(model).estimate))

    @property
    def detailed_models(self) -> list[EvaluatedModel]:
        """The best models, which each get their own charts and tables."""
        return self.models[:_MAX_DETAILED_MODELS]

    @property
    def requirements(self) -> list[Judgement]:
        match result := self.result:
            case FitResult() | PermutationTestResult():
                return []
            case (
                CrossValidationResult()
                | ModelSelectionResult()
                | BootstrapResult()
                | LearningCurveResult()
                | CompareResult()
                | ScoreResult()
            ):
                return result.requirements or []

    @property
    def model_specs(self) -> list[ModelSpec]:
        match self.spec.kind:
            case "score":
                return []
            case "compare" | "model_selection":
                return self.spec.models or []
            case "fit" | "cross_validation" | "bootstrap" | "learning_curve" | "permutation_test":
                return [self.spec.model]

    @property
    def resampling(self) -> Resampling | None:
        """The splits on which the models were tested."""
        match self.spec.kind:
            case "model_selection":
                return self.spec.outer
            case "cross_validation" | "compare" | "learning_curve" | "permutation_test":
                return self.spec.resampling
            case "fit" | "bootstrap" | "score":
                return None

    @property
    def forecast(self) -> ForecastDescription | None:
        """The assumptions of the job's models, or None if none of them forecasts from history."""
        forecasts = (model.description.forecast for model in self.models if model.description)
        return next(filter(None, forecasts), None)

    def get_primary_score(self, model: EvaluatedModel) -> MetricSummary:
        return model.get_score(self.primary_metric)

    def get_sort_key(self, value: float | None) -> float:
        """Return a key that sorts the best `value` of the primary metric first, and undefined values last."""
        return get_sort_key(self.primary_metric, value)

    def get_slice_score(self, data_slice: Slice) -> SliceMetric:
        """Return the score of `data_slice` on the primary metric. Its fields are None if the model lacks it."""
        return data_slice.metrics.get(self.primary_metric) or SliceMetric(
            estimate=None, interval=None, baseline=None
        )

    def get_slice_sort_key(self, data_slice: Slice) -> float:
        """Return a key that sorts the worst slice first, and slices without a score last."""
        estimate = self.get_slice_score(data_slice).estimate
        return math.inf if estimate is None else -self.get_sort_key(estimate)

    def select_primary_pairs(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return the `pairs` on the primary metric, those of the best models first."""
        ranks = {model.name: rank for rank, model in enumerate(self.models)}
        return sorted(
            (pair for pair in pairs if pair.metric == self.primary_metric),
            key=lambda pair: sorted((ranks[pair.a], ranks[pair.b])),
        )

    def select_best_candidates(self, candidates: Iterable[CandidateScore]) -> dict[str, CandidateScore]:
        """Return, by model name and best model first, each model's selected candidate, or else its best one."""
        best_candidates: dict[str, CandidateScore] = {}
        for candidate in sorted(
            candidates,
            key=lambda candidate: (not candidate.selected, self.get_sort_key(candidate.validation)),
        ):
            best_candidates.setdefault(candidate.name, candidate)
        return best_candidates
