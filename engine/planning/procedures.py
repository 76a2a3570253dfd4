"""Building the search over the candidates of a spec's models, and estimating its resources."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.fitting.forecasting.schedule import count_validation_cutoffs
from engine.fitting.racing.candidate_groups import group_candidates
from engine.fitting.racing.race import Race
from engine.fitting.racing.schedule import MAX_CONCURRENT_SEARCHES, estimate_training_sets
from engine.fitting.score_accumulator import requires_retained_predictions
from engine.fitting.search import Convergence, RaceConfig, Search
from engine.fitting.tuner import uses_outer_folds
from engine.learners.registry import ALL_LEARNERS
from engine.metrics.registry import METRICS
from engine.planning.auto import AUTO, Effort
from engine.planning.base_specs import ModelsSpec
from engine.planning.models import (
    ModelSpec,
    PlannedModel,
    expand_model,
    resolve_model_features,
    validate_auto_params,
)
from engine.planning.outer import OuterSplits
from engine.planning.plan import Plan, Procedure
from engine.planning.portfolio import build_default_search
from engine.planning.resource_estimate import ResourceEstimate
from engine.resampling.defaults import build_inner_resampler
from engine.resampling.schemes import Resampler
from engine.resampling.splits import BootstrapSplits, Splits
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.runtime.parallel import BYTES_PER_THREAD

_MIN_SAMPLE_SIZES: dict[Effort, int] = {"quick": 100, "standard": 1500, "thorough": 20_000}
"""See `RaceConfig.min_sample_size`."""


def plan_model(plan: Plan[ModelsSpec], outer: OuterSplits | None, model: ModelSpec, field: str) -> Procedure:
    """Return the procedure of one `model`: the default search if it is `auto`, else a search of its grid."""
    if not model.is_auto:
        return plan_procedure(plan, outer, {field: model})
    params = validate_auto_params(model, field)
    portfolio = build_default_search(
        plan.data.with_features(_get_feature_indices(plan, model, field)), params.effort, plan.spec.metrics
    )
    features = {"features": model.features, "exclude": model.exclude}
    members = {
        f"{field} ({member.name})": member if member.features else member.model_copy(update=features)
        for member in portfolio.models
    }
    is_raced = plan.spec.rule == "best"
    procedure = with_race(
        plan_procedure(plan, outer, members), params.effort, prunes=is_raced, blends=is_raced
    )
    resolved = model.model_copy(
        update={"name": model.name or AUTO, "params": params.model_dump(), "grid": None}
    )
    return replace(procedure, models=[PlannedModel(resolved, list(procedure.search.candidates))])


def with_race(procedure: Procedure, effort: Effort, *, prunes: bool, blends: bool) -> Procedure:
    """Return `procedure` as a race if it `prunes` or `blends` and has several candidates, else unchanged."""
    if not (prunes or blends) or len(procedure.search.candidates) == 1:
        return procedure
    config = RaceConfig(prunes, blends, _MIN_SAMPLE_SIZES[effort], [model.name for model in procedure.models])
    return replace(procedure, search=replace(procedure.search, race=config))


def plan_procedure(
    plan: Plan[ModelsSpec],
    outer: OuterSplits | None,
    specs: Mapping[str, ModelSpec],
    convergence: Convergence | None = None,
) -> Procedure:
    """Return one search over `specs`, which is keyed by the field of each model for use in errors."""
    spec, data, limits = plan.spec, plan.data, plan.resource_estimate.limits
    tunes_threshold = not isinstance(spec.threshold, float | None)
    is_tuned = tunes_threshold or len(specs) > 1 or any(model_spec.may_vary for model_spec in specs.values())
    n_rows = (
        data.n_rows
        if outer is None or outer.smallest_training_rows is None
        else len(outer.smallest_training_rows)
    )
    inner, n_inner = None, 0
    uses_history = any(ALL_LEARNERS[model.learner].uses_history for model in specs.values())
    if (is_tuned and not uses_history) or spec.inner:
        inner, n_inner, n_inner_rows = _plan_inner_splits(plan, outer)
        n_rows = n_inner_rows if is_tuned else n_rows
    models = [
        expand_model(
            model_spec,
            name,
            index,
            data,
            n_rows,
            limits,
            spec.seed,
            _get_feature_indices(plan, model_spec, name),
        )
        for index, (name, model_spec) in enumerate(specs.items())
    ]
    candidates = [candidate for model in models for candidate in model.candidates]
    if len(candidates) > limits.max_candidates:
        raise InputError(
            f"models: {len(candidates):,} candidates are over the limit of {limits.max_candidates:,} "
            "(max_candidates)."
        )
    metric = METRICS[(spec.metrics or data.target.default_metric_names)[0]]
    is_tuned = tunes_threshold or len(candidates) > 1
    search = Search(candidates, metric, inner if is_tuned else None, spec.rule, spec.threshold, convergence)
    _validate_selection_metric(search, data, outer.first_repeat if outer else None)
    return Procedure(search, models, inner, n_inner)


def _get_feature_indices(plan: Plan[ModelsSpec], model: ModelSpec, field: str) -> tuple[int, ...] | None:
    names = [feature.name for feature in plan.data.inputs.features]
    model_features = resolve_model_features(
        model, field, plan.spec.features or (), plan.table, plan.spec.target
    )
    index_by_name = {name: index for index, name in enumerate(names)}
    return (
        None
        if model_features == names or not model_features
        else tuple(index_by_name[name] for name in model_features)
    )


def _plan_inner_splits(plan: Plan[ModelsSpec], outer: OuterSplits | None) -> tuple[Resampler, int, int]:
    """Return the inner resampler, its split count in one training set, and its smallest training row count."""
    spec, data = plan.spec, plan.data
    if spec.inner is not None:
        plan.resource_estimate.check_resamples(spec.inner.repeats or 1, "inner.repeats")
    resampler, first, rows = (
        (outer.resampler, outer.first_repeat, outer.smallest_training_rows) if outer else (None, None, None)
    )
    inner = build_inner_resampler(spec.inner, resampler, first, data, plan.table, rows)
    if first is not None and inner.spec.method == "remaining_folds":
        return inner, len(first) - 1, int(np.sort(first.partition.sizes)[:-2].sum())
    splits = inner.build_splits(data, spec.seed, rows, repeats=1).batches[0]
    sizes = splits.partition.sizes
    min_row_count = (
        sizes.sum() if isinstance(splits, BootstrapSplits) else splits.sum_over_training(sizes[:, None]).min()
    )
    return inner, len(splits) * inner.repeats, int(min_row_count)


def _validate_selection_metric(search: Search, data: TaskData, first: Splits | None) -> None:
    if len(search.candidates) == 1 or search.inner is None:
        return
    name, method = search.metric.name, search.inner.spec.method
    if not search.metric.has_direction:
        raise InputError(f"metrics: {name} cannot drive a choice between models. Put another first.")
    is_single_rows = data.groups is None and data.times is None and method == "leave_one_out"
    if method == "remaining_folds" and first is not None:
        is_single_rows = first.partition.is_single_rows
    if search.metric.pooling == "per_split" and is_single_rows:
        raise InputError(
            f"inner: {name} is undefined on folds of one row, so it cannot drive a choice. "
            "Set inner to kfold, or put another metric first."
        )


def add_outer_predictions_estimate(
    estimate: ResourceEstimate, data: TaskData, outer: OuterSplits
) -> ResourceEstimate:
    """Return `estimate` plus one model's out-of-fold predictions on `outer`."""
    tested = min(outer.first_repeat.max_test_row_count, data.n_rows / len(outer.first_repeat))
    return estimate.with_predictions(outer.n_splits * tested * data.n_outputs)


def add_search_estimate(
    estimate: ResourceEstimate, data: TaskData, procedure: Procedure, first: Splits | None, n_splits: int
) -> ResourceEstimate:
    """Return `estimate` plus `procedure` on `n_splits` training sets and then on all rows."""
    search, n_inner = procedure.search, procedure.inner_split_count
    if search.uses_history:
        fit_count = count_validation_cutoffs(data, n_splits) + n_splits + 1
        for candidate in search.candidates:
            estimate = estimate.with_fits(data, [candidate], fit_count, data.n_rows)
        return estimate
    if search.race:
        return _add_race_estimate(estimate, data, search, first, n_splits)
    if search.inner is None:
        return estimate.with_fits(data, search.candidates, n_splits + 1, data.n_rows)
    is_shared = first is not None and uses_outer_folds(data, search, first)
    n_searched = n_splits * n_inner // (2 if is_shared else 1) + n_inner + 1
    estimate = estimate.with_fits(data, search.candidates, n_searched, data.n_rows)
    estimate = estimate.with_fits(data, search.candidates[-1:], n_splits, data.n_rows)
    if not requires_retained_predictions(search):
        return estimate
    return estimate.with_predictions(
        len(first or (0,)) * data.n_rows * data.n_outputs * len(search.candidates) / 4
    )


def _add_race_estimate(
    estimate: ResourceEstimate, data: TaskData, search: Search, first: Splits | None, split_count: int
) -> ResourceEstimate:
    """Return `estimate` plus a race on `split_count` outer splits like `first`, and on all rows."""
    assert search.race is not None
    fit_count, row_count = estimate_training_sets(data, search, first, split_count)
    for group in group_candidates(search):
        seconds = group.estimate_seconds(data, row_count, group.estimate_step_count(search.race.prunes))
        estimate = estimate.with_fits(data, group.candidates, 0, data.n_rows)
        estimate = estimate.with_fit_count(fit_count * len(group.candidates)).with_seconds(
            fit_count * seconds
        )
    concurrent_count = min(len(first or (0,)), MAX_CONCURRENT_SEARCHES)
    retained_count = (
        min(data.n_rows * data.n_outputs, CACHE_ELEMENT_COUNT) * len(search.candidates) * concurrent_count
    )
    working_bytes = estimate.working_bytes + min(
        estimate.working_bytes, Race.bytes_per_thread - BYTES_PER_THREAD
    )
    return replace(
        estimate, retained_bytes=estimate.retained_bytes + 4 * retained_count, working_bytes=working_bytes
    )
