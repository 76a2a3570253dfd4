"""Building a job's data from a table and the column roles in its spec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.data.exposure import Exposure, read_exposures
from engine.data.identifiers import find_identifiers
from engine.data.labels import find_affirmative_index
from engine.data.predictions import DEFAULT_THRESHOLD
from engine.data.raw_features import RawFeatures
from engine.data.targets import (
    DEFAULT_TWEEDIE_POWER,
    ClassificationTarget,
    RegressionTarget,
    Target,
    Task,
    get_positive_index,
    require_classification,
)
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.learners.base import Learner
from engine.learners.registry import LEARNERS
from engine.metrics.registry import METRICS
from engine.planning.base_specs import Spec
from engine.planning.series import find_series_column
from engine.resampling.sampling_units import renumber_labels
from engine.runtime.arrays import Array, Floats, Ints
from engine.schema import Finding, Label
from engine.table import Column, Table, describe_rows, find_label

MAX_CLASSES = 1000
_MAX_AMBIGUOUS_INTEGER_COUNT = 10
# Intervals take fourth powers of errors, which may be as small as the target's rounding.
_MIN_TARGET_MAGNITUDE, _MAX_TARGET_MAGNITUDE = 1e-55, 1e75


@dataclass(frozen=True, eq=False)
class PreparedData:
    data: TaskData
    resolved_fields: dict[str, Any]
    """The spec's common fields, with their defaults resolved."""
    findings: list[Finding]


def prepare_data(
    spec: Spec,
    table: Table,
    learners: Mapping[str, Learner[Any]],
    reserved: Sequence[str | None] = (),
    default_task: Task | None = None,
    get_absent_classes: Callable[[Sequence[Label]], Sequence[Label]] | None = None,
) -> PreparedData:
    """Return the data, resolved fields and findings of `spec` on `table`.

    `learners` is keyed by the field that names each. `reserved` columns are features only when named.
    `get_absent_classes` takes the target's classes, and returns any others that the job must know.
    """
    roles = _resolve_roles(spec, table)
    target_column = roles["target"]
    findings: list[Finding] = []
    rows = _select_usable_rows(roles, findings)
    row_subset = None if len(rows) == table.n_rows else rows
    target: Target
    if "exposure" in roles:
        default_task = "regression"
    match _resolve_task(spec.task or default_task, target_column, learners):
        case "regression":
            target, y = _build_regression_target(spec, target_column, rows)
        case "classification":
            target, y = _build_classification_target(spec, target_column, rows, get_absent_classes)
    if spec.positive_label is not None:
        _require_binary_target(target, target_column, "positive_label")
    features = _resolve_features(spec, table, roles, reserved, findings)
    data = TaskData(
        target,
        RawFeatures.from_columns(features, table.n_rows, row_subset),
        y,
        rows,
        weights=_normalize_weights(roles["weight"].values[rows]) if "weight" in roles else None,
        groups=_rank_values(roles["group"], rows) if "group" in roles else None,
        times=_rank_values(roles["time"], rows) if "time" in roles else None,
        series=_rank_values(roles["series"], rows) if "series" in roles else None,
        dates=_compute_clock_times(roles["time"], rows)
        if "time" in roles and roles["time"].type == "datetime"
        else None,
        role_names={role: column.name for role, column in roles.items()},
    )
    if "exposure" in roles:
        data = _convert_to_rates(data, roles["exposure"])
    if spec.threshold is not None:
        _require_binary_target(target, target_column, "threshold")
    positive_index = get_positive_index(target)
    resolved_fields = {
        **data.role_names,
        "task": target.task,
        "features": [column.name for column in features],
        "positive_label": None
        if positive_index is None
        else require_classification(target).classes[positive_index],
        "threshold": DEFAULT_THRESHOLD
        if spec.threshold is None and positive_index is not None
        else spec.threshold,
        "metrics": _resolve_metrics(spec, data),
    }
    return PreparedData(_infer_series(data, table, roles, findings), resolved_fields, findings)


def _convert_to_rates(data: TaskData, column: Column) -> TaskData:
    """Return `data` with its target divided by the exposure `column`, and its weights multiplied by that."""
    name, exposures = data.role_names["target"], read_exposures(column, data.rows)
    if not isinstance(data.target, RegressionTarget):
        raise InputError(
            f"exposure applies to regression; got the task {data.target.task}. Remove one of them."
        )
    if (is_negative := data.y < 0).any():
        raise InputError(
            f"target: with `exposure`, {name!r} must be 0 or more, and it is negative in "
            f"{describe_rows(data.rows[is_negative])}."
        )
    rates = data.y / exposures
    _validate_magnitude(rates, f"{name!r} per unit of {column.name!r}", data.rows)
    weights = _normalize_weights(exposures if data.weights is None else exposures * data.weights)
    return replace(data, y=rates, weights=weights, exposure=Exposure(exposures, data.y))


def _compute_clock_times(column: Column, rows: Ints) -> Floats:
    """Return the local clock time of each distinct datetime in `rows` of `column`, ordered by instant."""
    instants = np.unique(column.values[rows])
    return np.asarray(instants + column.find_utc_offsets(instants))


def _infer_series(
    data: TaskData, table: Table, roles: Mapping[str, Column], findings: list[Finding]
) -> TaskData:
    """Return `data` with an inferred series column if times repeat, since the baselines need one."""
    if data.times is None or not data.has_unidentified_series:
        return data
    if (column := find_series_column(table, data.rows, data.times, roles.values())) is None:
        return data
    message = (
        f"Times repeat, and {column.name!r} has no value twice at one time, so the baselines follow each of its "
        "values. If another column says which series a row continues, name it in `series`. If the model is meant "
        f"for new values of {column.name!r}, name that in `group`."
    )
    findings.append(Finding(code="series_assumed", message=message))
    return replace(
        data, series=_rank_values(column, data.rows), role_names={**data.role_names, "series": column.name}
    )


def _resolve_roles(spec: Spec, table: Table) -> dict[str, Column]:
    names = {
        "target": spec.target,
        "group": spec.group,
        "time": spec.time,
        "series": spec.series,
        "weight": spec.weight,
        "exposure": spec.exposure,
    }
    roles = {role: table.column(name, role) for role, name in names.items() if name is not None}
    for role, column in roles.items():
        if role != "target" and column is roles["target"]:
            raise InputError(f"{role}: {column.name!r} is the target. Name another column.")
    if "time" in roles and roles["time"].is_categorical:
        raise InputError(
            f"time: {roles['time'].name!r} holds text, which has no order in time. Use dates or numbers, or "
            "upload it again with `types` set to datetime for this column."
        )
    for field in ("horizon", "seasons", "past_features"):
        if getattr(spec, field) and "time" not in roles:
            raise InputError(f"{field} needs `time`, the name of the column that orders the rows.")
    for name in spec.past_features or ():
        if (column := table.column(name, "past_features")) in roles.values():
            raise InputError(
                f"past_features: {column.name!r} has another role. The target's own past is always used."
            )
    if "series" in roles and "time" not in roles:
        raise InputError("series needs `time`, the name of the column that orders each series' rows.")
    if "series" in roles and roles["series"] in (roles["time"], roles.get("group")):
        raise InputError(
            f"series: {roles['series'].name!r} has another role too. Name it in `series` to test on later rows of "
            "known series, or in `group` to test on groups that the model never saw."
        )
    if "exposure" in roles and roles["exposure"] is roles.get("weight"):
        raise InputError(
            f"weight: {roles['weight'].name!r} is the exposure, which already weights the rates. Remove `weight`."
        )
    if "weight" in roles and roles["weight"].type != "number":
        raise InputError(f"weight: {roles['weight'].name!r} must hold numbers.")
    return roles


def _select_usable_rows(roles: Mapping[str, Column], findings: list[Finding]) -> Ints:
    target = roles["target"]
    rows = np.flatnonzero(~target.missing) if target.n_missing else np.arange(len(target.values))
    if target.n_missing:
        message = f"Left out {target.n_missing:,} of {len(target.values):,} rows, in which {target.name!r} is empty."
        findings.append(Finding(code="rows_without_target", message=message))
    for role, column in roles.items():
        if role != "target" and column.n_missing and (missing := column.missing[rows]).any():
            where = describe_rows(rows[missing])
            raise InputError(
                f"{role}: {column.name!r} is empty in {where}. Fill it in, or remove those rows."
            )
    if "weight" in roles:
        name, weights = roles["weight"].name, roles["weight"].values[rows]
        if (weights < 0).any():
            raise InputError(
                f"weight: {name!r} is negative in {describe_rows(rows[weights < 0])}. Weights must be 0 or more."
            )
        is_positive = weights > weights.max(initial=0) * 1e-100
        if not is_positive.all():
            message = (
                f"Left out {np.count_nonzero(~is_positive):,} rows, in which the weight {name!r} is zero."
            )
            findings.append(Finding(code="rows_without_weight", message=message))
            rows = rows[is_positive]
    if len(rows) < 2:
        also = " and a weight above zero" if "weight" in roles else ""
        raise InputError(
            f"target: a job needs at least two rows with a value of {target.name!r}{also}; there are {len(rows)}."
        )
    return rows


def _normalize_weights(values: Floats) -> Floats:
    relative = values / values.max()
    return np.asarray(relative / relative.mean())


def _rank_values(column: Column, rows: Ints) -> Ints:
    values = column.values[rows]
    return renumber_labels(values) if column.is_categorical else np.unique(values, return_inverse=True)[1]


def _resolve_task(requested: Task | None, target: Column, learners: Mapping[str, Learner[Any]]) -> Task:
    possible = {
        task
        for task in ("regression", "classification")
        if all(task in learner.tasks for learner in learners.values())
    }
    if target.type == "datetime":
        raise InputError(f"target: {target.name!r} holds dates. Predict a number, such as days elapsed.")
    if target.type == "time":
        raise InputError(
            f"target: {target.name!r} holds times of day. Upload the file again with types={target.name}:number "
            f"to predict seconds since midnight, or types={target.name}:category to predict labels."
        )
    task = requested
    if task is None and target.is_categorical:
        task = "classification"
    elif task is None and len(possible) == 1:
        task = "regression" if "regression" in possible else "classification"
    elif task is None:
        task = "classification" if target.n_distinct == 2 else "regression"
        n_present = len(target.values) - target.n_missing
        if 2 < target.n_distinct <= min(_MAX_AMBIGUOUS_INTEGER_COUNT, n_present // 2) and not np.any(
            target.values % 1 > 0
        ):
            raise InputError(
                f"task: {target.name!r} holds {target.n_distinct} distinct whole numbers, which could be classes "
                'or amounts. Set `task` to "classification" or "regression".'
            )
    for field, learner in learners.items():
        if task not in learner.tasks:
            supporting = ", ".join(name for name, other in LEARNERS.items() if task in other.tasks)
            raise InputError(
                f"{field}.learner: {learner.name} cannot do {task}, the task for {target.name!r}. Use "
                f"one of {supporting}."
            )
    if task == "regression" and target.type == "category":
        raise InputError(
            f"target: regression needs numbers, and {target.name!r} holds text such as {target.levels[0]!r}."
        )
    return task


def _build_regression_target(spec: Spec, column: Column, rows: Ints) -> tuple[RegressionTarget, Array]:
    """Return the target of `column`, and its values in `rows`."""
    values = column.values[rows]
    _validate_magnitude(values, repr(column.name), rows)
    target = RegressionTarget(spec.quantile or 0.5, spec.tweedie_power or DEFAULT_TWEEDIE_POWER)
    return target, values.astype(np.float64, copy=False)


def _validate_magnitude(values: Floats, subject: str, rows: Ints) -> None:
    """Raise an `InputError` about `subject` if the target `values` of `rows` are too large or too small."""
    if (is_huge := np.abs(values) > _MAX_TARGET_MAGNITUDE).any():
        raise InputError(
            f"target: {subject} is beyond {_MAX_TARGET_MAGNITUDE:g} in {describe_rows(rows[is_huge])}. Rescale it."
        )
    if 0 < np.abs(values).max() < _MIN_TARGET_MAGNITUDE:
        raise InputError(f"target: {subject} is below {_MIN_TARGET_MAGNITUDE:g} in every row. Rescale it.")


def _build_classification_target(
    spec: Spec,
    column: Column,
    rows: Ints,
    get_absent_classes: Callable[[Sequence[Label]], Sequence[Label]] | None,
) -> tuple[ClassificationTarget, Array]:
    """Return the target of `column`, and the class index of each of `rows`."""
    if column.n_distinct > min(MAX_CLASSES, max(len(rows) // 2, 20)):
        advice = (
            "It looks like an identifier or free text."
            if column.is_categorical
            else "For amounts, use a regression learner."
        )
        raise InputError(
            f"target: {column.name!r} has {column.n_distinct:,} distinct values in {len(rows):,} rows, too many to "
            f"be classes (at most {MAX_CLASSES:,}, and half the rows). {advice}"
        )
    values = column.values[rows]
    distinct = np.unique(values)
    y, classes = np.searchsorted(distinct, values), column.to_labels(distinct)
    if get_absent_classes and (absent := get_absent_classes(classes)):
        all_classes = sorted([*classes, *absent], key=lambda label: (isinstance(label, str), label))
        y, classes = np.array([all_classes.index(label) for label in classes])[y], all_classes
    if len(classes) == 1:
        raise InputError(
            f"target: every row of {spec.target!r} is {classes[0]!r}. Classification needs two classes or more."
        )
    positive_index = _find_positive_index(spec, column, y, classes) if len(classes) == 2 else None
    costs = spec.misclassification_costs.pair if spec.misclassification_costs else None
    return ClassificationTarget(classes, positive_index, costs), y


def _require_binary_target(target: Target, column: Column, field: str) -> None:
    """Raise an `InputError` that names `field`, unless `target` has exactly two classes."""
    if get_positive_index(target) is None:
        actual = f"has {target.class_count}" if isinstance(target, ClassificationTarget) else "is numeric"
        raise InputError(f"{field} applies to two classes, and {column.name!r} {actual}.")


def _find_positive_index(spec: Spec, target: Column, y: Array, classes: Sequence[Label]) -> int:
    """Return the index in two `classes` of `spec.positive_label`, else of an affirmative label, else of the rarer."""
    if spec.positive_label is not None:
        return find_label(classes, spec.positive_label, "positive_label")
    code_by_label: dict[Label, Label] = {label: code for code, label in (target.value_labels or {}).items()}
    for labels in [code_by_label.get(label, label) for label in classes], classes:
        if (named := find_affirmative_index(labels)) is not None:
            return named
    return int(y[0]) if (y == y[0]).all() else int(2 * y.sum() <= len(y))


def _resolve_features(
    spec: Spec,
    table: Table,
    roles: Mapping[str, Column],
    reserved: Sequence[str | None],
    findings: list[Finding],
) -> list[Column]:
    excluded = {table.column(name, "exclude") for name in spec.exclude}
    excluded |= {table.column(name, "past_features") for name in spec.past_features or ()}
    unavailable = {table.column(name, "resampling.column") for name in reserved if name is not None}
    # The series column remains a feature. So does the time column, for its trend and calendar parts.
    temporal = {column for role, column in roles.items() if role in ("series", "time")}
    unavailable |= (set(roles.values()) - temporal) | excluded
    available = [column for column in table.columns if column not in unavailable]
    identifiers = [column for column in find_identifiers(available, table) if column not in temporal]
    features = default = [column for column in available if column not in identifiers]
    if spec.features is not None:
        named = [table.column(name, "features") for name in spec.features]
        if roles["target"] in named:
            raise InputError(
                f"features: {roles['target'].name!r} is the target, so it cannot be a feature too."
            )
        features = [column for column in dict.fromkeys(named) if column not in excluded]
    # A returned spec lists the default features, and resubmitting it must give the same finding.
    if identifiers and features == default:
        names = ", ".join(repr(column.name) for column in identifiers[:20])
        message = (
            f"Left out as identifiers: {names}. To use one, name it in `features`. If rows that share one "
            "belong together, name it in `group`."
        )
        findings.append(Finding(code="identifiers_excluded", message=message))
    return features


def _resolve_metrics(spec: Spec, data: TaskData) -> list[str]:
    requested = data.target.default_metric_names if spec.metrics is None else spec.metrics
    if spec.metrics is None and data.exposure:
        deviance = "poisson_deviance" if spec.tweedie_power is None else "tweedie_deviance"
        requested = deviance, "gini", "mean_error", "rmse"
    allowed = [name for name, metric in METRICS.items() if metric.task == data.target.task]
    named = [("metrics", name) for name in requested]
    named += [(f"require[{index}].metric", name) for index, name in enumerate(spec.required_metrics)]
    named += spec.implied_metrics.items()
    for field, name in named:
        if name not in allowed:
            raise InputError(
                f"{field}: {name!r} is not a metric for {data.target.task}. Use any of {', '.join(allowed)}."
            )
        if METRICS[name].needs_scales and data.times is not None:
            continue  # The scales depend on the splits, which are planned later.
        if validation_error := METRICS[name].get_validation_error(data.truth):
            raise InputError(f"{field}: {name} {validation_error}")
    return list(dict.fromkeys(name for _, name in named))
