"""`permutation_test`: whether a model, including its search, scores better than chance."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.intervals.estimates import Histogram
from engine.fitting.outer_evaluation import create_strategy
from engine.fitting.search import to_error
from engine.job_types.estimation import cross_validate_procedure, dump_artifacts
from engine.job_types.permutation_test.permutation import (
    Permuted,
    TargetPermuter,
    compute_estimates,
    compute_permuted_scores,
)
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.learners.description import Description
from engine.limits import Limits
from engine.metrics.base import Metric
from engine.planning.base_specs import ModelsSpec
from engine.planning.models import ModelSpec
from engine.planning.plan import Plan
from engine.planning.procedures import plan_model
from engine.planning.resource_estimate import ResourceEstimate
from engine.planning.steps import plan_data, plan_outer_splits, restrict_to_primary_metric, with_procedures
from engine.resampling.schemes import create_rng
from engine.resampling.spec import Resampling
from engine.runtime.arrays import Floats, Ints
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding, Response, optional
from engine.table import Table

_TIE_TOLERANCE = 1e-9
_INSPECTED_PERMUTATION_COUNT = 20
_MIN_CHANGED_RATIO = 0.1


class PermutationTestSpec(ModelsSpec):
    """Test whether a model beats chance, by rerunning it, tuning included, on shuffled targets."""

    kind: Literal["permutation_test"]
    model: ModelSpec
    resampling: Resampling = Resampling()
    """Never stratified: folds that depend on the labels would make the test reject too often."""
    permutations: int = Field(default=999, ge=1, le=10**9)
    """The smallest possible p-value is 1 / (1 + `permutations`)."""


class AgainstChance(Response):
    observed: float | None
    """The cross-validated value on the real targets."""
    chance: float | None
    """Its mean on the shuffled ones."""
    p_value: float | None
    """(1 + permutations that scored as well or better) / (1 + `n_permutations`)."""
    n_permutations: int
    """Those for which the metric is defined."""
    histogram: Histogram
    """Of the value on the shuffled targets."""
    reason: str | None = optional()


class PermutationTestResult(AgainstChance, Result):
    kind: Literal["permutation_test"] = "permutation_test"
    metric: str
    permuted: Permuted
    n_splits: int
    model: Description
    """As fitted on all rows."""
    other_metrics: dict[str, AgainstChance] | None = optional()
    """Those after the first in `metrics`. Their p-values are not corrected for their number."""


def compare_with_permutations(metric: Metric, observed: float, permuted: Floats) -> AgainstChance:
    defined = permuted[np.isfinite(permuted)]
    is_testable = bool(np.isfinite(observed) and len(defined))
    p_value = None
    if is_testable:
        errors, observed_error = to_error(metric, defined), to_error(metric, np.array(observed))
        # Scores that differ only by rounding tie, and a tie counts against the model.
        tolerance = _TIE_TOLERANCE * (1.0 if metric.higher_is_better else float(np.abs(errors).mean()))
        p_value = (1 + np.count_nonzero(errors <= observed_error + tolerance)) / (1 + len(defined))
    return AgainstChance(
        observed=observed,
        chance=float(defined.mean()) if len(defined) else None,
        p_value=p_value,
        n_permutations=len(defined),
        histogram=Histogram.from_values(defined),
        reason=None if is_testable else metric.undefined_reason,
    )


def _disable_stratification(resampling: Resampling) -> Resampling:
    if resampling.stratify:
        raise InputError(
            "resampling.stratify: folds that depend on the labels would make a permutation test reject too "
            "often. Omit it."
        )
    can_stratify = resampling.method in (None, "kfold", "holdout", "subsample")
    return resampling.model_copy(update={"stratify": False}) if can_stratify else resampling


@dataclass(frozen=True, eq=False, kw_only=True)
class PermutationPlan(Plan[PermutationTestSpec]):
    run_estimate: ResourceEstimate
    """The resource estimate of the procedure on one permutation."""


def plan(spec: PermutationTestSpec, table: Table, limits: Limits) -> PermutationPlan:
    if spec.time is not None:
        raise InputError(
            "time: rows that are ordered in time cannot be shuffled, so a permutation test on them finds "
            "effects that are not there. Use `compare` with the constant learner as one of the models."
        )
    ResourceEstimate(limits).check_resamples(spec.permutations, "permutations")
    models = {"model": spec.model}
    base_plan = restrict_to_primary_metric(plan_data(spec, table, limits, models, spec.resampling), spec)
    outer = plan_outer_splits(base_plan, _disable_stratification(spec.resampling), "resampling")
    single_run_plan = with_procedures(base_plan, outer, [plan_model(base_plan, outer, spec.model, "model")])
    if (
        metric := single_run_plan.metrics[0]
    ).pooling == "per_split" and outer.first_repeat.max_test_row_count == 1:
        raise InputError(
            f"resampling: {metric.name} is undefined on folds of one row. Use kfold, or another metric."
        )
    run_estimate = single_run_plan.resource_estimate.with_seconds(
        estimate_seconds("permutation_test", runs=1)
    )
    budget = single_run_plan.resource_estimate.with_fit_count(
        run_estimate.fit_count * spec.permutations
    ).with_seconds(run_estimate.seconds * spec.permutations)
    return PermutationPlan(
        **vars(replace(single_run_plan, resource_estimate=budget)), run_estimate=run_estimate
    )


def run(plan: PermutationPlan) -> Outcome:
    spec, data, metrics, [procedure] = plan.spec, plan.data, plan.metrics, plan.procedures
    strategy = create_strategy(data, procedure.search, spec.seed)
    cross_validated = cross_validate_procedure(plan, procedure.name, strategy)
    permuter = TargetPermuter.from_data(data)
    seeds = create_rng(spec.seed, 3).randint(0, 2**62, spec.permutations, dtype=np.int64)
    permuted = compute_permuted_scores(strategy, plan.scheme, metrics, permuter, seeds, plan.run_estimate)
    observed = compute_estimates(metrics, data, cross_validated.out_of_fold).tolist()
    primary, *others = map(compare_with_permutations, metrics, observed, permuted.T, strict=True)
    findings = [
        *cross_validated.findings,
        *cross_validated.final.findings,
        *_check_changed_fraction(data, permuter, seeds),
        *_check_permutation_count(primary, spec.confidence),
    ]
    result = PermutationTestResult(
        metric=metrics[0].name,
        permuted=permuter.permuted,
        n_splits=len(plan.scheme),
        model=cross_validated.final.describe(),
        other_metrics={metric.name: test for metric, test in zip(metrics[1:], others, strict=True)} or None,
        **dict(primary),
        **build_result_fields(plan, findings),
    )
    return Outcome(result, dump_artifacts(plan, [cross_validated]))


def _check_permutation_count(test: AgainstChance, confidence: float) -> list[Finding]:
    """Return a finding if the smallest p-value that `test` can reach exceeds 1 - `confidence`."""
    min_count = math.ceil(round(1 / (1 - confidence), 6)) - 1
    if test.p_value is None or test.n_permutations >= min_count:
        return []
    message = (
        f"With {test.n_permutations:,} shuffles the p-value cannot fall below {1 / (1 + test.n_permutations):.2g}, so "
        f"the test cannot tell any model from chance at {1 - confidence:.2g}. Set `permutations` to "
        f"{min_count:,} at the "
        "very least."
    )
    return [Finding(code="too_few_permutations", message=message, undermines_answer=True)]


def _check_changed_fraction(data: TaskData, permuter: TargetPermuter, seeds: Ints) -> list[Finding]:
    if permuter.permuted != "within groups":
        return []
    changed_fraction = float(
        np.mean(data.y[permuter.get_source_rows(seeds[:_INSPECTED_PERMUTATION_COUNT])] != data.y)
    )
    frequencies = np.unique(data.y, return_counts=True)[1] / data.n_rows
    message = (
        f"The target is the same throughout most groups of {data.role_names['group']!r} but not all, so "
        f"shuffling within groups changes only {changed_fraction:.1%} of it and the test can detect "
        "little. If each group "
        "should have one target, correct the exceptions: whole groups are then shuffled."
    )
    is_insufficient = changed_fraction < _MIN_CHANGED_RATIO * (1 - frequencies @ frequencies)
    return (
        [Finding(code="targets_barely_shuffled", message=message, undermines_answer=True)]
        if is_insufficient
        else []
    )
