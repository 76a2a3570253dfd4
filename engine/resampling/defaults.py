"""Defaults of a resampling spec, and its validation against the data."""

import numpy as np

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.resampling.sampling_units import SamplingUnits
from engine.resampling.schemes import Resampler
from engine.resampling.spec import Resampling
from engine.resampling.splits import ExplicitSplits, LeaveOutSplits, Splits
from engine.runtime.arrays import Ints
from engine.table import Table, describe_rows, find_label

SHARED_FOLD_COUNTS = range(3, 21)
_MAX_VALIDATED_ROW_COUNT = 10**6


def build_resampler(
    spec: Resampling,
    field: str,
    data: TaskData,
    table: Table,
    rows: Ints | None = None,
    default_fold_count: int = 10,
) -> Resampler:
    """Return a resampler for `spec` with its defaults. `rows` is the smallest set that it will split, or all rows."""
    method = spec.method or ("kfold" if data.times is None else "time_series")
    splits_by_time = data.times is not None and (data.groups is None or method in ("time_series", "holdout"))
    if method == "time_series":
        rows = None  # Each training set makes as many splits as its times allow.
    split_rows = np.arange(data.n_rows) if rows is None else rows
    units = (
        SamplingUnits.from_times(data, split_rows)
        if splits_by_time
        else SamplingUnits.for_splitting(data, split_rows)
    )
    subject = "the data have" if rows is None else "the smallest training set has"
    if method == "remaining_folds":
        raise InputError(f"{field}: remaining_folds is only for inner, inside 3 to 20 outer folds.")
    if method == "time_series" and not splits_by_time:
        raise InputError(f"{field}: time_series needs `time`, the name of the column that orders the rows.")
    if splits_by_time and method != "subsample" and (spec.shuffle or spec.stratify):
        raise InputError(f"{field}: with `time` set, rows keep their order. Omit shuffle and stratify.")
    has_strata = data.target.get_strata(data.y) is not None
    if spec.stratify and not has_strata:
        raise InputError(f"{field}.stratify needs classes, and this task is {data.target.task}.")
    max_fold_count = (
        units.count if method != "time_series" else (units.count - (spec.gap or 0) - 1) // (spec.horizon or 1)
    )
    n_windows = 5 if data.groups is None else 3  # Each may be tested once for each fold of groups.
    shuffle = method == "subsample" or not splits_by_time
    resolved_spec = spec.with_method(
        method,
        field,
        k=max(min(n_windows, max_fold_count), 1)
        if method == "time_series"
        else max(min(default_fold_count, max_fold_count), 2),
        repeats={"subsample": 10, "bootstrap": 100}.get(method, 1),
        shuffle=shuffle,
        stratify=has_strata and not splits_by_time and (method == "kfold" or spec.shuffle is not False),
        test_fraction=0.1 if method == "subsample" else 0.25,
        gap=0,
    )
    if resolved_spec.k == 1 and method == "kfold":
        raise InputError(f"{field}.k must be at least 2. For a single split, use the method holdout.")
    if spec.k and spec.k > max_fold_count:
        name = data.role_names.get("time" if splits_by_time else "group")
        column = f" in the column {name!r}" if name else ""
        raise InputError(
            f"{field}.k is {spec.k}, but {subject} only {units.count} {units.unit_name}{column}, "
            f"enough for {max(max_fold_count, 0)} folds. Lower k, or omit it."
        )
    if (resolved_spec.repeats or 1) > 1 and resolved_spec.shuffle is False:
        raise InputError(f"{field}.repeats: without shuffling, every repeat would be the same. Omit it.")
    return (
        _build_predefined_resampler(resolved_spec, field, data, table)
        if method == "predefined"
        else Resampler(resolved_spec, field)
    )


def _build_predefined_resampler(spec: Resampling, field: str, data: TaskData, table: Table) -> Resampler:
    if spec.column is None:
        raise InputError(f"{field}.column is required for the method predefined.")
    column = table.column(spec.column, f"{field}.column")
    if (missing := column.missing[data.rows]).any():
        raise InputError(f"{field}.column: {column.name!r} is empty in {describe_rows(data.rows[missing])}.")
    values, labels = np.unique(column.values[data.rows], return_inverse=True)
    test_label = None
    if spec.test_value is not None:
        test_label = find_label(column.to_labels(values), spec.test_value, f"{field}.test_value")
        spec = spec.model_copy(update={"test_value": column.to_labels(values[[test_label]])[0]})
    if data.groups is not None:
        sides = labels if test_label is None else labels == test_label
        side_by_group = np.empty(int(data.groups.max()) + 1, dtype=sides.dtype)
        side_by_group[data.groups] = sides
        if (is_divided := side_by_group[data.groups] != sides).any():
            raise InputError(
                f"{field}.column: {column.name!r} puts a group of {data.role_names['group']!r} on both sides of "
                f"a split, as in row {data.rows[is_divided][0]}. Correct the column, or omit `group`."
            )
    return Resampler(spec.model_copy(update={"column": column.name}), field, labels, test_label)


def has_remaining_folds(outer: Splits) -> bool:
    return isinstance(outer, LeaveOutSplits) and len(outer) == outer.partition.n_blocks and len(outer) >= 3


def build_inner_resampler(
    spec: Resampling | None,
    outer: Resampler | None,
    splits: Splits | None,
    data: TaskData,
    table: Table,
    rows: Ints | None,
) -> Resampler:
    """Return the resampler for tuning inside `splits`, the first outer batch, whose smallest training set is `rows`."""
    can_share = splits is not None and has_remaining_folds(splits) and len(splits) in SHARED_FOLD_COUNTS
    if spec is None and can_share:
        spec = Resampling(method="remaining_folds")
    if spec is not None and spec.method == "remaining_folds" and can_share:
        return Resampler(spec.with_method("remaining_folds", "inner"), "inner")
    if spec is None and outer is not None and outer.spec.method == "time_series":
        spec = Resampling(gap=outer.spec.gap, window=outer.spec.window)
    inner = build_resampler(spec or Resampling(), "inner", data, table, rows, default_fold_count=5)
    inner.build_splits(data, 0, rows, repeats=1)
    if inner.spec.method == "predefined" and isinstance(splits, LeaveOutSplits | ExplicitSplits):
        # Any training set may lack the column's values, not only the smallest.
        for index in range(min(len(splits), _MAX_VALIDATED_ROW_COUNT // data.n_rows)):
            inner.build_splits(data, 0, splits.get_training_rows(index))
    return inner
