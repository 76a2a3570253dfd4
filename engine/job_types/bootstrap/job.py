"""`bootstrap`: how much a model's coefficients, predictions and error would vary with another sample."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from engine.data.exposure import read_exposures
from engine.data.new_rows import read_record_features
from engine.data.predictions import Predictions
from engine.data.raw_features import Feature, RawFeatures
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.checks.model_quality import check_against_baselines
from engine.evaluation.intervals.estimates import IntervalKind
from engine.evaluation.intervals.methods import Inference
from engine.evaluation.requirements import evaluate_requirement, get_worst_verdict
from engine.evaluation.results import Extras, Performance
from engine.fitting.artifacts import dump_model, dump_splits
from engine.fitting.model import FinalModel
from engine.fitting.tuner import Tuner
from engine.job_types import charts
from engine.job_types.bootstrap import errors
from engine.job_types.bootstrap.errors import BootstrapMetric
from engine.job_types.bootstrap.replicates import Replicates, compute_replicates
from engine.job_types.bootstrap.uncertainty import ReplicateSummarizer, Uncertainty
from engine.job_types.estimation import (
    build_cross_validated,
    build_evaluation_inputs,
    evaluate_cross_validated,
    fit_final_model,
)
from engine.job_types.results import Outcome, Result, build_result_fields
from engine.learners.description import Description
from engine.learners.fast_path import FitOutputRequest
from engine.limits import Limits
from engine.planning.base_specs import EstimatingSpec
from engine.planning.models import ModelSpec
from engine.planning.outer import OuterSplits
from engine.planning.plan import Plan
from engine.planning.procedures import add_outer_predictions_estimate, plan_procedure
from engine.planning.resource_estimate import ResourceEstimate
from engine.planning.steps import plan_data, with_evaluation, with_procedures
from engine.resampling.sampling_units import SamplingUnits
from engine.resampling.schemes import RepeatedSplits, create_rng, draw_bootstrap_splits
from engine.resampling.splits import BootstrapSplits, LeaveOutSplits, Splits
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding, Label
from engine.table import Column, Table

_MAX_JACKKNIFE_FOLD_COUNT = 1000
_MIN_RELIABLE_UNIT_COUNT = 20
_MAX_EVALUATED_RESAMPLE_COUNT, _EVALUATED_ROW_COUNT = 100, 20_000


class BootstrapSpec(EstimatingSpec):
    """Refit on resamples, to see how far coefficients and predictions can be trusted."""

    kind: Literal["bootstrap"]
    model: ModelSpec
    resamples: int = Field(default=2000, ge=2, le=10**9)
    interval: IntervalKind = "percentile"
    draw: Literal["with_replacement", "kfold"] = "with_replacement"
    """Whole groups, or blocks of consecutive times, are drawn. `kfold` omits each of `k` folds in turn, for a
    jackknife t interval."""
    k: Annotated[int, Field(ge=2, le=1000)] | None = None
    """For `draw: kfold`. Default: 10, or fewer where the data cannot fill ten."""
    predict_at: list[dict[str, Label | None]] = Field(default=[], max_length=1000)
    """Rows at which to put an interval on the model's prediction: on its mean, not on a new observation."""
    sizes: list[Annotated[int, Field(ge=2)]] = Field(default=[], max_length=20)
    """Repeat with draws of this many rows, to see how the uncertainty falls as data grow."""

    @property
    def is_bca(self) -> bool:
        return self.interval == "bca" and self.draw != "kfold"


class AtSize(Uncertainty):
    n_rows: int


class BootstrapResult(charts.Drawn, Extras, Uncertainty, Result):
    """Slices, importance and requirements are of the out-of-bag rows of the first hundred draws."""

    kind: Literal["bootstrap"] = "bootstrap"
    model: Description
    n_resamples: int
    resampled: str
    """`rows`, `groups`, `series` or `runs of time`."""
    interval_method: str
    metrics: dict[str, BootstrapMetric]
    sizes: list[AtSize]


@dataclass(frozen=True, eq=False, kw_only=True)
class BootstrapPlan(Plan[BootstrapSpec]):
    units: SamplingUnits
    predict_at: RawFeatures


def plan(spec: BootstrapSpec, table: Table, limits: Limits) -> BootstrapPlan:
    ResourceEstimate(limits).check_resamples(
        spec.resamples * (1 + len(spec.sizes)), "resamples" + " x sizes" * bool(spec.sizes)
    )
    models = {"model": spec.model}
    base_plan = plan_data(spec, table, limits, models)
    data, units = base_plan.data, SamplingUnits.for_bootstrap(base_plan.data)
    _validate_spec(spec, data, units)
    if spec.draw == "kfold":
        k = spec.k or min(10, units.count)
        base_plan, outer = (
            base_plan.with_spec_fields({"k": k}),
            OuterSplits.from_first_repeat(_build_jackknife_folds(units, k, spec.seed)),
        )
    else:
        outer = OuterSplits.from_first_repeat(
            draw_bootstrap_splits(units, create_rng(spec.seed, 0), spec.resamples)
        )
    if spec.sizes:
        outer = replace(
            outer, smallest_training_rows=np.linspace(0, data.n_rows - 1, min(spec.sizes)).astype(np.intp)
        )
    procedure = plan_procedure(base_plan, outer, models)
    if spec.is_bca and procedure.search.inner is not None and units.count < 3:
        raise InputError(
            f"interval: bca omits one of the two {units.unit_name}, and one is too few to tune on. Use percentile."
        )
    n_fits = outer.n_splits * (1 + len(spec.sizes)) + spec.is_bca * min(
        units.count, _MAX_JACKKNIFE_FOLD_COUNT
    )
    estimated_plan = with_procedures(base_plan, outer, [procedure], n_fits)
    predict_at, input_findings = read_record_features(spec.predict_at, data.inputs.features, "predict_at")
    if data.exposure:
        name = data.role_names["exposure"]
        [exposures] = read_record_features(spec.predict_at, [Feature(name, "number")], "predict_at")[
            0
        ].columns
        predict_at.exposures = read_exposures(Column.from_numbers(name, exposures), np.arange(len(exposures)))
    column_count = max(
        candidate.get_problem_size(data, data.n_rows).n_columns for candidate in procedure.search.candidates
    )
    budget = estimated_plan.resource_estimate.with_predictions(
        n_fits * data.n_outputs * (column_count + len(spec.predict_at)) / 4
    )
    budget = budget.with_seconds(
        estimate_seconds("bootstrap", scored_rows=outer.n_splits * data.n_rows * len(base_plan.metrics))
    )
    estimated_plan = replace(
        estimated_plan,
        resource_estimate=budget,
        findings=[*base_plan.findings, *_check_unit_count(spec, units), *input_findings],
    )
    if spec.has_optional_results:
        evaluated_splits = OuterSplits.from_first_repeat(
            outer.first_repeat.take(slice(_count_evaluated_resamples(spec, data.n_rows)))
        )
        estimated_plan = replace(
            estimated_plan, resource_estimate=add_outer_predictions_estimate(budget, data, evaluated_splits)
        )
        estimated_plan = with_evaluation(estimated_plan, [procedure.name], evaluated_splits.n_splits)
    return BootstrapPlan(**vars(estimated_plan), units=units, predict_at=predict_at)


def _count_evaluated_resamples(spec: BootstrapSpec, n_rows: int) -> int:
    """Return the number of resamples whose out-of-bag predictions are evaluated. A baseline check needs few."""
    if spec.k:
        return spec.k
    return (
        _MAX_EVALUATED_RESAMPLE_COUNT
        if spec.has_optional_results
        else min(-(-_EVALUATED_ROW_COUNT // n_rows), _MAX_EVALUATED_RESAMPLE_COUNT)
    )


def _validate_spec(spec: BootstrapSpec, data: TaskData, units: SamplingUnits) -> None:
    if units.count < (spec.k or 2):
        role = "time" if data.groups is None else "group"
        field, needed = ("k", f"{spec.k} folds") if spec.k else (role, "a bootstrap")
        raise InputError(
            f"{field}: the data have only {units.count} {units.unit_name}, too few for {needed}."
        )
    if spec.k and spec.draw != "kfold":
        raise InputError('k applies only where draw is "kfold". For draws with replacement, set resamples.')
    if spec.sizes and spec.draw == "kfold":
        raise InputError('sizes requires draw "with_replacement"; got "kfold". Omit `draw` or `sizes`.')
    if max(spec.sizes, default=0) > data.n_rows:
        raise InputError(f"sizes: expected at most the data's {data.n_rows:,} rows; got {max(spec.sizes):,}.")


def _check_unit_count(spec: BootstrapSpec, units: SamplingUnits) -> list[Finding]:
    message = f"With only {units.count} {units.unit_name} to resample, these intervals are likely too narrow."
    return (
        [Finding(code="few_units", message=message)]
        if units.count < _MIN_RELIABLE_UNIT_COUNT and spec.draw != "kfold"
        else []
    )


def _build_jackknife_folds(units: SamplingUnits, k: int, seed: int) -> Splits:
    is_time_blocks = units.unit_name == "runs of time"
    order = np.arange(units.count) if is_time_blocks else create_rng(seed, 2).permutation(units.count)
    return LeaveOutSplits.from_partition(units.to_partition(order * k // units.count))


def _build_probes(data: TaskData, predict_at: RawFeatures) -> RawFeatures | None:
    """Return the rows of `predict_at` followed by the points of the fitted curve, or None if there are neither."""
    if (curve := charts.build_curve_points(data)) is not None:
        return RawFeatures(
            predict_at.features,
            [np.append(predict_at.columns[0], curve.columns[0])],
            predict_at.n_rows + curve.n_rows,
            None if predict_at.exposures is None else np.append(predict_at.exposures, np.ones(curve.n_rows)),
        )
    return predict_at if predict_at.n_rows else None


def run(plan: BootstrapPlan) -> Outcome:
    spec, data, [splits], [procedure] = plan.spec, plan.data, plan.scheme.batches, plan.procedures
    tuner = Tuner(data, procedure.search, spec.seed)
    selection = tuner.select_final_model()
    final = fit_final_model(tuner, selection)
    assert isinstance(final.model, FinalModel) and final.train is not None  # Planning rejects forecasters.
    model, is_kfold = final.model, spec.draw == "kfold"
    names = None if model.coefficients is None else model.transform.names
    query = FitOutputRequest(probes=_build_probes(data, plan.predict_at), coefficient_names=names)
    replicates = compute_replicates(
        tuner, splits, query, plan.metrics, _count_evaluated_resamples(spec, data.n_rows)
    )
    jackknife = None
    if spec.is_bca and query.needs_inspection:
        n_folds = min(plan.units.count, _MAX_JACKKNIFE_FOLD_COUNT)
        jackknife = compute_replicates(tuner, _build_jackknife_folds(plan.units, n_folds, spec.seed), query)
    summarizer = ReplicateSummarizer(
        model,
        query.probes,
        plan.predict_at.n_rows,
        None if is_kfold else spec.interval,
        spec.confidence,
        jackknife,
    )
    (fields, band), plot_fields = (
        summarizer.summarize(replicates),
        charts.build_plot_fields(data, plan.table, model),
    )
    if curve := plot_fields["fitted_curve"]:
        curve.lower, curve.upper = (
            [estimate.interval[side] if estimate.interval else None for estimate in band] for side in (0, 1)
        )
    sizes = [
        AtSize(
            n_rows=size,
            **summarizer.summarize(compute_replicates(tuner, _resize_resamples(splits, size), query))[0],
        )
        for size in spec.sizes
    ]
    metrics, baseline_findings = _summarize_metrics(plan, replicates, final.train), []
    if replicates.out_of_bag is not None:
        scheme = RepeatedSplits([splits.take(slice(_count_evaluated_resamples(spec, data.n_rows)))])
        cross_validated = [
            build_cross_validated(plan, scheme, procedure.name, tuner.search, replicates.out_of_bag, final)
        ]
        [evaluation_input] = build_evaluation_inputs(plan, scheme, cross_validated)
        baseline_findings = check_against_baselines(
            evaluation_input, plan.metrics, {name: score.estimate for name, score in metrics.items()}
        )
        for metric in plan.metrics:
            metrics[metric.name].strongest_baseline = evaluation_input.baselines.find_strongest(metric)
        if spec.has_optional_results:
            performance = evaluate_cross_validated(plan, scheme, cross_validated).single_performance
            fields |= performance.extras | _evaluate_requirements(spec, performance, metrics)
    elif spec.has_optional_results:
        raise InputError(
            f"resamples: none of {spec.resamples} has an out-of-bag row for slice_by, importance or require. Use more."
        )
    final_codes = {finding.code for finding in final.findings}
    resample_findings = tuner.evaluator.findings.get(selection.best_candidate, {})
    result = BootstrapResult(
        model=model.describe(),
        n_resamples=len(splits),
        resampled=plan.units.unit_name,
        interval_method="jackknife_t" if is_kfold else spec.interval,
        metrics=metrics,
        sizes=sizes,
        **fields,
        **plot_fields,
        **build_result_fields(
            plan,
            [
                *(finding for finding in resample_findings.values() if finding.code not in final_codes),
                *final.findings,
                *baseline_findings,
            ],
        ),
    )
    return Outcome(
        result, {"splits": dump_splits(plan.scheme, data), f"model/{procedure.name}": dump_model(model)}
    )


def _evaluate_requirements(
    spec: BootstrapSpec, out_of_bag: Performance, metrics: dict[str, BootstrapMetric]
) -> dict[str, Any]:
    """Return the `requirements` and `verdict` fields, with each requirement evaluated on the .632+ estimate.

    That estimate has no interval and can be optimistic for a model that memorizes its rows. The interval is therefore
    the convex hull of the out-of-bag interval and the same interval shifted to the .632+ estimate.
    """
    results = []
    for requirement, result in zip(spec.require, out_of_bag.requirements or (), strict=True):
        estimate, out_of_bag_estimate = (
            metrics[requirement.metric].estimate,
            out_of_bag.metrics[requirement.metric].estimate,
        )
        shift = np.nan if estimate is None or out_of_bag_estimate is None else estimate - out_of_bag_estimate
        if result.estimate is not None and np.isfinite(shift) and requirement.column is None:
            interval = result.interval and (
                result.interval[0] + min(shift, 0),
                result.interval[1] + max(shift, 0),
            )
            result = evaluate_requirement(
                requirement, Inference(result.estimate + shift, interval, result.reason)
            )
        results.append(result)
    return {"requirements": results or None, "verdict": get_worst_verdict(results)}


def _resize_resamples(splits: Splits, n_rows: int) -> BootstrapSplits:
    assert isinstance(splits, BootstrapSplits)
    return replace(splits, n_drawn=max(round(n_rows * splits.n_drawn / len(splits.partition.rows)), 1))


def _summarize_metrics(
    plan: BootstrapPlan, replicates: Replicates, train: Predictions
) -> dict[str, BootstrapMetric]:
    truth, metrics, is_kfold = plan.data.truth, plan.metrics, plan.spec.draw == "kfold"
    no_information_scores = (
        errors.compute_no_information_scores(metrics, truth, train, plan.spec.seed) if metrics else []
    )
    return {
        metric.name: errors.summarize_metric(
            metric, sums, float(metric.score(truth, train)), no_information_score, is_kfold
        )
        for metric, sums, no_information_score in zip(
            metrics, replicates.sums, no_information_scores, strict=True
        )
    }
