"""`learning_curve`: training and validation error against the size of the training set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from engine.data.predictions import Predictions
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.checks.model_quality import check_against_baselines
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import Interval
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import Extras, StrongestBaseline
from engine.fitting.artifacts import dump_model, dump_splits
from engine.fitting.outer_evaluation import create_strategy, evaluate_outer_splits
from engine.fitting.selected_models import SelectedModels
from engine.fitting.strategy import OuterEvaluation, SearchStrategy, join_out_of_fold
from engine.job_types.estimation import (
    FinalFit,
    build_cross_validated,
    build_evaluation_inputs,
    evaluate_cross_validated,
    fit_final_model,
    needs_probabilities,
)
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.learners.description import Description
from engine.limits import Limits
from engine.metrics.base import average_defined
from engine.planning.base_specs import EstimatingSpec
from engine.planning.models import ModelSpec
from engine.planning.outer import OuterSplits
from engine.planning.plan import Plan
from engine.planning.procedures import add_search_estimate, plan_model
from engine.planning.steps import (
    plan_data,
    plan_outer_splits,
    restrict_to_primary_metric,
    with_evaluation,
    with_procedures,
)
from engine.resampling.schemes import RepeatedSplits, create_rng
from engine.resampling.spec import Resampling
from engine.resampling.splits import BootstrapSplits, ExplicitSplits, Splits
from engine.resampling.subsets import build_subset_splits
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding, Response, optional
from engine.table import Table

_DEFAULT_SIZE_COUNT = 8
_MAX_SIZE_RATIO = 20
_MIN_ROW_COUNT, _MIN_ROWS_PER_OUTPUT = 10, 5
_MAX_SPLIT_COUNT = 2000


class LearningCurveSpec(EstimatingSpec):
    """Fit on ever more rows, to see whether more data or another model would help."""

    kind: Literal["learning_curve"]
    model: ModelSpec
    resampling: Resampling = Resampling()
    sizes: (
        Annotated[list[Annotated[int | float, Field(gt=0, le=10**12)]], Field(min_length=1, max_length=50)]
        | None
    ) = None
    """Counts of training rows or, up to 1, fractions of the smallest training set. Default: eight, evenly spaced on
    a log scale."""


class Errors(Response):
    train: float | None
    """The mean over the splits of each fit's score on its own training rows."""
    validation: float | None
    """On the splits' test rows, which are the same at every size."""
    interval: Interval | None
    """For `validation`."""
    reason: str | None = optional()


class LearningGain(Response):
    """How much better the largest size scores than this one, paired on the same test rows."""

    estimate: float
    """Positive where the largest size is better."""
    interval: Interval


class Point(Errors):
    n_rows: int
    """The mean size of the training sets. With groups or times it may differ from the requested size."""
    gain: LearningGain | None = optional()
    """On `metric`. Absent at the largest size, and where the difference has no interval or no direction."""
    other_metrics: dict[str, Errors] | None = optional()
    """Those after the first in `metrics`."""


class LearningCurveResult(Extras, Result):
    """Slices, importance and requirements are of the full training sets, as in `cross_validation`."""

    kind: Literal["learning_curve"] = "learning_curve"
    metric: str
    n_splits: int
    points: list[Point]
    """Smallest first."""
    strongest_baseline: StrongestBaseline | None = optional()
    """On `metric`, learned from the full training sets."""
    model: Description
    """As fitted on all rows."""


def plan(spec: LearningCurveSpec, table: Table, limits: Limits) -> Plan[LearningCurveSpec]:
    models = {"model": spec.model}
    base_plan = restrict_to_primary_metric(plan_data(spec, table, limits, models, spec.resampling), spec)
    data, outer = base_plan.data, _plan_outer(base_plan)
    assert outer.smallest_training_rows is not None
    sizes = _resolve_sizes(spec, len(outer.smallest_training_rows), data.n_outputs)
    while True:
        subset_splits = OuterSplits.from_first_repeat(
            _build_subset_splits(data, outer, outer.first_repeat, sizes, spec.seed, 0), outer.resampler
        )
        try:
            procedure = plan_model(base_plan, subset_splits, spec.model, "model")
            break
        except InputError as error:
            if spec.sizes is not None or len(sizes) == 1:
                raise InputError(f"{error} The smallest of `sizes` is {sizes[0]:,} rows.") from None
            sizes = sizes[1:]  # Some models need more rows than the smallest default size has.
    estimated_plan = with_procedures(
        replace(base_plan, outer=outer), subset_splits, [procedure]
    ).with_spec_fields({"sizes": sizes})
    budget = estimated_plan.resource_estimate.with_seconds(
        estimate_seconds(
            "learning_curve",
            sampled_elements=subset_splits.n_splits * float(np.mean(sizes)) * (len(data.inputs.features) + 5),
        )
    )
    if spec.has_optional_results and not _ends_at_full_size(data, outer, sizes):
        budget = add_search_estimate(budget, data, procedure, outer.first_repeat, outer.n_splits)
    return with_evaluation(
        replace(estimated_plan, outer=outer, resource_estimate=budget), [procedure.name], outer.n_splits
    )


def _plan_outer(base_plan: Plan[LearningCurveSpec]) -> OuterSplits:
    outer, times = plan_outer_splits(base_plan, base_plan.spec.resampling, "resampling"), base_plan.data.times
    assert outer.resampler is not None
    spec = outer.resampler.spec
    if times is not None and spec.method == "time_series" and spec.horizon is None:
        # The first training set bounds the sizes, so only the later half of the times is tested.
        horizon = max((int(times.max()) + 1 - (spec.gap or 0)) // (2 * (spec.k or 1)), 1)
        outer = plan_outer_splits(base_plan, spec.model_copy(update={"horizon": horizon}), "resampling")
    if isinstance(outer.first_repeat, BootstrapSplits):
        raise InputError(
            "resampling: a learning curve draws rows without replacement. Use subsample or kfold."
        )
    if len(outer.first_repeat) > _MAX_SPLIT_COUNT:
        raise InputError(
            f"resampling: a learning curve takes at most {_MAX_SPLIT_COUNT:,} splits a repeat, and this makes "
            f"{len(outer.first_repeat):,}. Use kfold."
        )
    return outer


def _resolve_sizes(spec: LearningCurveSpec, max_size: int, output_count: int) -> list[int]:
    if spec.sizes is None:
        min_size = max(max_size / _MAX_SIZE_RATIO, _MIN_ROW_COUNT, _MIN_ROWS_PER_OUTPUT * output_count)
        sizes = np.geomspace(
            max(min(min_size, max_size / 2), min(max_size, 2)), max_size, _DEFAULT_SIZE_COUNT
        )
        return sorted({round(size) for size in sizes.tolist()})
    for size in spec.sizes:
        if size > max_size or (size > 1 and size % 1):
            raise InputError(
                f"sizes: expected a fraction in (0, 1] or an integer <= {max_size:,} (the smallest training set's row "
                f"count); got {size:,}."
            )
    return sorted(
        {int(size) if size > 1 else max(round(size * max_size), min(max_size, 2)) for size in spec.sizes}
    )


def _build_subset_splits(
    data: TaskData, outer: OuterSplits, batch: Splits, sizes: list[int], seed: int, repeat: int
) -> ExplicitSplits:
    is_random = bool(outer.resampler and outer.resampler.spec.shuffle)
    row_counts = [*sizes[:-1], data.n_rows] if _ends_at_full_size(data, outer, sizes) else sizes
    return build_subset_splits(data, batch, row_counts, is_random, create_rng(seed, 4 + repeat))


def _ends_at_full_size(data: TaskData, outer: OuterSplits, sizes: list[int]) -> bool:
    """Return whether the last of `sizes` denotes the full training sets, so that its point is a cross-validation."""
    return (
        data.times is None
        and outer.smallest_training_rows is not None
        and sizes[-1] == len(outer.smallest_training_rows)
    )


class _SubsetFit(NamedTuple):
    test_rows: Ints
    predictions: Predictions
    train: Floats
    """Each metric on the fit's own training rows."""
    n_train: int
    findings: Sequence[Finding]
    selected_models: SelectedModels
    """Of this split only."""


def _fit_subsets(
    plan: Plan[LearningCurveSpec], strategy: SearchStrategy, splits: ExplicitSplits
) -> Iterator[_SubsetFit]:
    truth, scored_splits = plan.data.truth, replace(splits, test=splits.test | splits.train)
    for chunk in split_rows(
        len(splits), plan.data.n_rows, min_row_count=2, element_count=BATCH_ELEMENT_COUNT
    ):
        chunk_splits = scored_splits.take(chunk)
        evaluation = evaluate_outer_splits(
            strategy, RepeatedSplits([chunk_splits]), needs_probabilities(plan)
        )
        out_of_fold = evaluation.out_of_fold
        is_training = chunk_splits.train[out_of_fold.splits, splits.partition.block_indices[out_of_fold.rows]]
        training_entries, test_entries = np.flatnonzero(is_training), np.flatnonzero(~is_training)
        sum_arguments = (
            truth.take(out_of_fold.rows[training_entries]),
            out_of_fold.predictions.take(training_entries),
            out_of_fold.splits[training_entries],
            len(chunk_splits),
        )
        train = np.array(
            [metric.compute_from_sums(metric.compute_sums(*sum_arguments)) for metric in plan.metrics]
        ).T
        entries = np.split(
            test_entries, out_of_fold.splits[test_entries].searchsorted(np.arange(1, len(chunk_splits)))
        )
        sizes, selected_models = chunk_splits.train @ splits.partition.sizes, evaluation.selected_models
        for index, split_entries in enumerate(entries):
            yield _SubsetFit(
                out_of_fold.rows[split_entries],
                out_of_fold.predictions.take(split_entries),
                train[index],
                sizes[index],
                evaluation.findings,
                selected_models.take(slice(index, index + 1)),
            )


def _join_fits(plan: Plan[LearningCurveSpec], fits: list[_SubsetFit]) -> OuterEvaluation:
    """Return the evaluation of one size's `fits`, with entries in the order of a cross-validation on these splits."""
    parts = []
    for batch, split_range in plan.scheme:
        for index in range(split_range.start, split_range.stop):
            rows, predictions = fits[index][:2]
            order = np.lexsort((rows, batch.partition.block_indices[rows]))
            parts.append((np.full(len(rows), index), rows[order], predictions.take(order)))
    return OuterEvaluation(
        join_out_of_fold(parts, plan.scheme),
        SelectedModels.concatenate([fit.selected_models for fit in fits]),
    )


def _score_fits(
    plan: Plan[LearningCurveSpec], fits: list[_SubsetFit], strategy: SearchStrategy, final: FinalFit | None
) -> ScoredPredictions:
    """Return the test predictions of one size's `fits`. `final` is given where they use the full training sets."""
    out_of_fold, n_train = _join_fits(plan, fits).out_of_fold, float(np.mean([fit.n_train for fit in fits]))
    design = SamplingDesign.from_out_of_fold(plan.data, out_of_fold, n_train)
    return ScoredPredictions(
        design, out_of_fold.predictions, final.train if final else None, strategy.search.inner is not None
    )


def _compute_gain(
    plan: Plan[LearningCurveSpec], smaller: ScoredPredictions, largest: ScoredPredictions
) -> LearningGain | None:
    """Return the paired improvement of the primary metric from `smaller` to `largest`."""
    metric = plan.metrics[0]
    if smaller is largest or not metric.has_direction:
        return None
    minuend, subtrahend = (largest, smaller) if metric.higher_is_better else (smaller, largest)
    gain = IntervalEstimator(plan.spec.interval_method, plan.spec.confidence).infer(
        metric, minuend, subtrahend
    )
    return gain.interval and LearningGain(estimate=gain.estimate, interval=gain.interval)


def _build_point(
    plan: Plan[LearningCurveSpec],
    fits: list[_SubsetFit],
    scored: ScoredPredictions,
    largest: ScoredPredictions,
) -> Point:
    intervals, errors = IntervalEstimator(plan.spec.interval_method, plan.spec.confidence), {}
    for metric, train in zip(
        plan.metrics, average_defined(np.array([fit.train for fit in fits])), strict=True
    ):
        inference = intervals.infer(metric, scored)
        errors[metric.name] = Errors(
            train=train,
            validation=inference.estimate,
            interval=inference.interval,
            reason=inference.reason or (None if np.isfinite(train) else f"train: {metric.undefined_reason}"),
        )
    primary = errors.pop(plan.metrics[0].name)
    return Point(
        n_rows=round(scored.design.n_train),
        gain=_compute_gain(plan, scored, largest),
        other_metrics=errors or None,
        **dict(primary),
    )


def run(plan: Plan[LearningCurveSpec]) -> Outcome:
    assert plan.outer is not None
    spec, data, scheme, [procedure] = plan.spec, plan.data, plan.scheme, plan.procedures
    strategy, sizes = (
        create_strategy(data, procedure.search, spec.seed),
        [int(size) for size in spec.sizes or ()],
    )
    fits_by_size: list[list[_SubsetFit]] = [[] for _ in sizes]
    for repeat, batch in enumerate(scheme.batches):
        for index, fit in enumerate(
            _fit_subsets(
                plan, strategy, _build_subset_splits(data, plan.outer, batch, sizes, spec.seed, repeat)
            )
        ):
            fits_by_size[index // len(batch)].append(fit)
    final, is_full_size = (
        fit_final_model(strategy, strategy.select_final_model()),
        _ends_at_full_size(data, plan.outer, sizes),
    )
    largest = _join_fits(plan, fits_by_size[-1])
    cross_validated = build_cross_validated(plan, scheme, procedure.name, strategy.search, largest, final)
    [evaluation_input], extras = build_evaluation_inputs(plan, scheme, [cross_validated]), {}
    if spec.has_optional_results:
        full_evaluation = (
            largest if is_full_size else evaluate_outer_splits(strategy, scheme, needs_probabilities(plan))
        )
        extras = evaluate_cross_validated(
            plan,
            scheme,
            [build_cross_validated(plan, scheme, procedure.name, strategy.search, full_evaluation, final)],
        ).single_performance.extras
    findings = {finding.code: finding for fits in fits_by_size for fit in fits for finding in fit.findings}
    last = _score_fits(plan, fits_by_size[-1], strategy, final if is_full_size else None)
    points = [
        _build_point(plan, fits, _score_fits(plan, fits, strategy, None), last) for fits in fits_by_size[:-1]
    ]
    result = LearningCurveResult(
        metric=plan.metrics[0].name,
        n_splits=len(scheme),
        points=[*points, _build_point(plan, fits_by_size[-1], last, last)],
        strongest_baseline=evaluation_input.baselines.find_strongest(plan.metrics[0], last),
        model=final.model.describe(),
        **extras,
        **build_result_fields(
            plan,
            [*findings.values(), *final.findings, *check_against_baselines(evaluation_input, plan.metrics)],
        ),
    )
    return Outcome(
        result, {"splits": dump_splits(scheme, data), f"model/{procedure.name}": dump_model(final.model)}
    )
