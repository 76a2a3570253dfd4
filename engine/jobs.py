"""The engine's public interface: plan a job, and run it."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from types import ModuleType
from typing import Annotated

from pydantic import Field, TypeAdapter

from engine.job_types import compare, cross_validation, fit, learning_curve
from engine.job_types.bootstrap import job as bootstrap
from engine.job_types.model_selection import job as model_selection
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.job_types.model_selection.spec import ModelSelectionSpec
from engine.job_types.permutation_test import job as permutation_test
from engine.job_types.results import Outcome, apply_findings
from engine.job_types.score import job as score
from engine.job_types.score.stored import OwnEstimate, StoredModel
from engine.limits import Limits
from engine.planning.plan import Plan
from engine.runtime import parallel
from engine.runtime.progress import Leader, ProgressMeter
from engine.runtime.versions import versions
from engine.table import Table

__all__ = [
    "JobResult",
    "JobSpec",
    "Outcome",
    "OwnEstimate",
    "Plan",
    "StoredModel",
    "plan",
    "run",
    "versions",
    "warm_up",
]

JobSpec = Annotated[
    fit.FitSpec
    | cross_validation.CrossValidationSpec
    | ModelSelectionSpec
    | bootstrap.BootstrapSpec
    | compare.CompareSpec
    | learning_curve.LearningCurveSpec
    | permutation_test.PermutationTestSpec
    | score.ScoreSpec,
    Field(discriminator="kind"),
]
JobResult = Annotated[
    fit.FitResult
    | cross_validation.CrossValidationResult
    | ModelSelectionResult
    | bootstrap.BootstrapResult
    | compare.CompareResult
    | learning_curve.LearningCurveResult
    | permutation_test.PermutationTestResult
    | score.ScoreResult,
    Field(discriminator="kind"),
]

_JOB_MODULES: dict[str, ModuleType] = {
    "fit": fit,
    "cross_validation": cross_validation,
    "model_selection": model_selection,
    "bootstrap": bootstrap,
    "compare": compare,
    "learning_curve": learning_curve,
    "permutation_test": permutation_test,
    "score": score,
}
"""Each module has `plan` and `run`."""

_NO_LIMITS = Limits(*(2**62 for _ in fields(Limits)))
_MIN_GC_BYTES = 2**28


def plan(
    spec: JobSpec,
    table: Table,
    limits: Limits,
    models: Mapping[int, StoredModel] | None = None,
    predictions: Mapping[str, Table] | None = None,
) -> Plan[JobSpec]:
    """Return the plan of `spec` on `table`. Raise `InputError` for any error that is detectable without fitting.

    `models` are the models that a `score` job names by `job_id`, keyed by their index in its `predictions`.
    `predictions` are the tables that external models name, keyed by `predictions_id`. If it is None, the plan has the
    splits but cannot be run.
    """
    if spec.kind == "score":
        return score.plan(spec, table, limits, models or {})
    if spec.kind == "cross_validation":
        return cross_validation.plan(spec, table, limits, predictions)
    if spec.kind == "compare":
        return compare.plan(spec, table, limits, predictions)
    job_plan: Plan[JobSpec] = _JOB_MODULES[spec.kind].plan(spec, table, limits)
    return job_plan


def run(
    spec: JobSpec,
    table: Table,
    progress: Callable[[int, int], None] | None = None,
    leaders: Callable[[Sequence[Leader]], None] | None = None,
    models: Mapping[int, StoredModel] | None = None,
    predictions: Mapping[str, Table] | None = None,
) -> Outcome:
    """Return the result and the artifacts of `spec` on `table`.

    `progress(done, total)` counts steps of about equal duration, and may be called from any thread.
    """
    job_plan = plan(spec, table, _NO_LIMITS, models, predictions or {})
    memory_bytes = job_plan.memory_bytes
    with parallel.track_job(ProgressMeter(job_plan.resource_estimate.seconds, progress, leaders)):
        outcome: Outcome = _JOB_MODULES[spec.kind].run(job_plan)
    del job_plan
    if memory_bytes > _MIN_GC_BYTES:
        gc.collect()  # Partitions and their summaries refer to each other, and hold large arrays.
    return replace(outcome, result=apply_findings(outcome.result, spec.accept_findings or ()))


def iter_warm_up_steps() -> Iterator[Outcome]:
    """Import every solver and compile every kernel, yielding after each small job."""
    from engine.job_types.warm_up import iter_warm_up_jobs

    for spec, table in iter_warm_up_jobs():
        yield run(TypeAdapter(JobSpec).validate_python(spec), table)


def warm_up() -> None:
    for _ in iter_warm_up_steps():
        pass
