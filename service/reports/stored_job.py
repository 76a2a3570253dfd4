"""Parses the JSON of a job and its dataset into typed models, and upgrades results of earlier releases."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from engine.evaluation.results import MetricSummary, StrongestBaseline
from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.compare import CompareResult
from engine.job_types.cross_validation import CrossValidationResult
from engine.job_types.fit import FitResult
from engine.job_types.learning_curve import LearningCurveResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.job_types.permutation_test.job import PermutationTestResult
from engine.job_types.score.job import ScoreResult
from engine.jobs import JobResult, JobSpec
from engine.metrics.registry import METRICS
from engine.schema import Finding
from engine.table import ColumnType
from service.metric_ranking import get_sort_key

type JsonObject = dict[str, Any]

_MAX_ROUNDING_ERROR = 1e-12


class StoredColumn(BaseModel, defer_build=True):
    name: str
    type: ColumnType
    n_missing: int


class StoredDataset(BaseModel, defer_build=True):
    """The fields of a dataset's document that a report uses."""

    name: str | None
    n_rows: int
    sha256: str
    columns: list[StoredColumn]
    findings: list[Finding]


class StoredError(BaseModel, defer_build=True):
    detail: str


class StoredJob(BaseModel, defer_build=True):
    """The fields of a job's document that a report uses."""

    id: str
    status: str
    created_at: datetime
    spec: JobSpec
    result: JobResult | None
    error: StoredError | None
    versions: dict[str, str]
    has_shared_baseline: bool = False
    """True for results of release 0.1.0, whose constant baseline is the same for every metric."""


def parse_job(document: JsonObject) -> StoredJob:
    """Return `document` as a typed job whose result is in the form that this release computes."""
    job = _validate_job(document)
    if job.result is not None:
        for finding in job.result.findings:
            # Release 0.1.0 marked no finding as critical, not even a leak.
            finding.undermines_answer |= finding.code == "target_leak" and not finding.accepted
        for metric_name, score in _iterate_scores(job.result):
            _round_baseline_to_zero(metric_name, score)
            job.has_shared_baseline |= _add_strongest_baseline(metric_name, score)
    return job


def _validate_job(document: JsonObject) -> StoredJob:
    """Return `document` validated. JSON stores a non-finite float as null, so a null in a float field becomes NaN."""
    try:
        return StoredJob.model_validate(document)
    except ValidationError as error:
        restored = deepcopy(document)
        for detail in error.errors():
            if detail["type"] == "float_type" and detail["input"] is None:
                _set_nan(restored, detail["loc"])
        return StoredJob.model_validate(restored)


def _set_nan(container: Any, location: Sequence[int | str]) -> None:
    """Replace the null at Pydantic's error `location`, which also holds the labels of union members."""
    for key in location:
        if key in (container if isinstance(container, dict) else range(len(container))):
            if not isinstance(container[key], dict | list):
                container[key] = math.nan
                return
            container = container[key]


def _iterate_scores(result: JobResult) -> Iterator[tuple[str, MetricSummary]]:
    match result:
        case CrossValidationResult() | ModelSelectionResult():
            yield from result.metrics.items()
        case CompareResult() | ScoreResult():
            for model in result.models:
                yield from model.metrics.items()
        case FitResult() | BootstrapResult() | LearningCurveResult() | PermutationTestResult():
            pass


def _round_baseline_to_zero(metric_name: str, score: MetricSummary) -> None:
    """Replace rounding error, such as the R² of -2e-16 that releases stored for the mean, by 0."""
    # The value of a metric with units may truly be tiny.
    is_unitless = math.isfinite(METRICS[metric_name].limits[1])
    if is_unitless and score.baseline is not None and abs(score.baseline) < _MAX_ROUNDING_ERROR:
        score.baseline = 0.0
        if score.strongest_baseline and score.strongest_baseline.name == "baseline":
            score.strongest_baseline.estimate = 0.0


def _add_strongest_baseline(metric_name: str, score: MetricSummary) -> bool:
    """Set `score.strongest_baseline`, which release 0.1.0 did not store. Return True if it was added."""
    if score.strongest_baseline or not METRICS[metric_name].has_direction:
        return False
    baselines = [
        StrongestBaseline(name=name, estimate=estimate, description=description)
        for name, estimate, description in (
            ("baseline", score.baseline, "a constant"),
            ("last_value", score.last_value, "the last known value"),
        )
        if estimate is not None
    ]
    score.strongest_baseline = min(
        baselines, key=lambda baseline: get_sort_key(metric_name, baseline.estimate), default=None
    )
    return bool(baselines)
