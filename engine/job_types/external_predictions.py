"""Reading the table of an external model's predictions, and validating it against the job's splits."""

from dataclasses import replace

import numpy as np

from engine.data.labels import find_class_indices
from engine.data.predictions import DEFAULT_THRESHOLD, OutOfFold, Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, require_classification
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.job_types.score.columns import ColumnValues, read_probabilities
from engine.resampling.schemes import RepeatedSplits
from engine.runtime.arrays import Floats, Ints
from engine.table import Table

_ALL_ROWS = -1
"""The sentinel for a missing `split`, which denotes the fit on all rows."""
_MAX_INDEX = 2**31 - 1
_SPLITS_ADVICE = "Predict the splits that POST /v1/splits gives for this same spec."


def read_predictions(
    table: Table, field: str, data: TaskData, scheme: RepeatedSplits, threshold: float | None
) -> tuple[OutOfFold, Predictions, set[str]]:
    """Return the out-of-fold predictions in `table`, those of the fit on all rows, and their prediction types.

    `field` is the spec field that error messages name. The types are values of `Metric.prediction_type`.
    """
    batch_entries = [(batch.get_test_entries(), split_range.start) for batch, split_range in scheme]
    splits = np.concatenate([entries.splits + first_split for entries, first_split in batch_entries])
    rows = np.concatenate([entries.rows for entries, _ in batch_entries])
    expected_splits = np.concatenate([splits, np.full(data.n_rows, _ALL_ROWS)])
    table_rows = _find_table_rows(table, field, expected_splits, np.concatenate([data.rows[rows], data.rows]))
    match data.target:
        case RegressionTarget():
            data_rows = np.empty(table.n_rows, np.intp)
            data_rows[table_rows] = np.concatenate([rows, np.arange(data.n_rows)])
            values = data.to_rates(_read_column(table, "predicted", field).to_numbers(), data_rows)
            predictions, prediction_types = Predictions.from_predicted_values(values), {"numbers"}
        case ClassificationTarget():
            predictions, prediction_types = _read_class_predictions(table, field, data, threshold)
    out_of_fold = OutOfFold(rows, splits, predictions.take(table_rows[: len(rows)]), scheme.repeat_by_split)
    return out_of_fold, predictions.take(table_rows[len(rows) :]), prediction_types


def _read_column(table: Table, name: str, field: str, allows_missing: bool = False) -> ColumnValues:
    column = table.column(name, field)
    if column.n_missing and not allows_missing:
        raise InputError(
            f"{field}: {column.name!r} is empty or not finite in {column.n_missing:,} of the predictions, first in "
            f"their row {column.missing.argmax()}. Every one needs a value."
        )
    return ColumnValues(column, column.values, np.arange(table.n_rows), field)


def _read_indices(column: ColumnValues) -> Ints:
    """Return the values of `column` as non-negative integers, with `_ALL_ROWS` for a missing value."""
    if column.column.missing.all():
        return np.full(len(column.rows), _ALL_ROWS)
    values = column.to_numbers()
    is_invalid = (values < 0) | (values > _MAX_INDEX) | (values % 1 > 0)
    column.reject_rows(is_invalid, "and rows and splits are numbered from 0.")
    return np.nan_to_num(values, nan=_ALL_ROWS).astype(np.int64)


def _find_table_rows(table: Table, field: str, splits: Ints, rows: Ints) -> Ints:
    """Return the row of `table` for each pair of `splits` and `rows`. It must contain each pair once, and no other."""

    def encode_keys(splits: Ints, rows: Ints) -> Ints:
        return (splits.astype(np.int64) - _ALL_ROWS) * (_MAX_INDEX + 1) + rows

    def describe_keys(invalid_keys: Ints) -> str:
        split, row = divmod(int(invalid_keys[0]), _MAX_INDEX + 1)
        split_description = (
            f"split {split + _ALL_ROWS}" if split else "the fit on all rows (an empty `split`)"
        )
        return f"row {row} in {split_description}" + (
            f", and {len(invalid_keys) - 1:,} more" if len(invalid_keys) > 1 else ""
        )

    expected_keys = encode_keys(splits, rows)
    actual_keys = encode_keys(
        _read_indices(_read_column(table, "split", field, allows_missing=True)),
        _read_indices(_read_column(table, "row", field)),
    )
    distinct, table_rows, counts = np.unique(actual_keys, return_index=True, return_counts=True)
    if len(repeated := distinct[counts > 1]):
        raise InputError(
            f"{field}: there are several predictions for {describe_keys(repeated)}. Send each once."
        )
    if len(extra := np.setdiff1d(distinct, expected_keys, assume_unique=True)):
        raise InputError(
            f"{field}: there is a prediction for {describe_keys(extra)}, which the job does not test there. "
            f"{_SPLITS_ADVICE} Rows and splits are numbered from 0."
        )
    if len(absent := np.setdiff1d(expected_keys, distinct, assume_unique=True)):
        raise InputError(
            f"{field}: there is no prediction for {describe_keys(absent)}. {_SPLITS_ADVICE} Also fit on all its "
            "`rows` and predict those, with an empty `split`: the intervals need the training errors."
        )
    return np.asarray(table_rows[np.searchsorted(distinct, expected_keys)])


def _read_class_predictions(
    table: Table, field: str, data: TaskData, threshold: float | None
) -> tuple[Predictions, set[str]]:
    """Return the predictions in the `p_`, `score_` and `predicted` columns of `table`, and their prediction types."""
    target = require_classification(data.target)
    has_custom_threshold = threshold not in (None, DEFAULT_THRESHOLD)
    has_labels = any(column.name == "predicted" for column in table.columns)
    if columns := _find_label_columns(table, "p_", field):
        table_data = replace(data, rows=np.arange(table.n_rows), role_names={"target": ""})
        predictions = Predictions.from_probabilities(read_probabilities(columns, field, table, table_data))
        prediction_types = {"labels", "ranks", "probabilities"}
        if has_custom_threshold or not has_labels:
            return predictions.with_threshold(threshold, target.positive_index), prediction_types
        return replace(predictions, thresholded_labels=_read_labels(table, field, data)), prediction_types
    if has_custom_threshold or not has_labels:
        problem = (
            "`threshold` needs probabilities" if has_custom_threshold else "there is no column `predicted`"
        )
        raise InputError(f"{field}: {problem}, and there is no column such as 'p_{target.classes[-1]}'.")
    labels = _read_labels(table, field, data)
    if columns := _find_label_columns(table, "score_", field):
        return Predictions(_read_scores_as_ranks(table, columns, field, target), None, labels), {
            "labels",
            "ranks",
        }
    return Predictions(np.eye(data.n_outputs)[labels], None, labels), {"labels"}


def _find_label_columns(table: Table, prefix: str, field: str) -> dict[str, str]:
    """Return the names of the columns that start with `prefix`, keyed by the rest. Missing values are an error."""
    names = [column.name for column in table.columns if column.name.startswith(prefix)]
    return {name.removeprefix(prefix): _read_column(table, name, field).column.name for name in names}


def _read_labels(table: Table, field: str, data: TaskData) -> Ints:
    """Return the class index of each label in the column `predicted`."""
    column = _read_column(table, "predicted", field)
    labels = column.to_class_indices(require_classification(data.target).classes)
    column.reject_rows(labels < 0, f"a label that {data.role_names['target']!r} never has.")
    return labels


def _read_scores_as_ranks(
    table: Table, columns: dict[str, str], field: str, target: ClassificationTarget
) -> Floats:
    """Return the scores in `columns` as ranks scaled into (0, 1), with one column for each class of `target`."""
    class_indices = find_class_indices(list(columns), target.classes)
    scores = {
        class_index: _read_column(table, name, field).to_numbers()
        for class_index, name in zip(class_indices, columns.values(), strict=True)
    }
    if target.class_count == 2 and len(scores) == 1:
        scores[1 - class_indices[0]] = -scores[class_indices[0]]
    if sorted(scores) != list(range(target.class_count)):
        label_list = ", ".join(map(repr, target.classes[:20]))
        raise InputError(
            f"{field}: give one column `score_LABEL` for each class. The labels are {label_list}."
        )
    distinct, ranks = np.unique(
        np.column_stack([scores[class_index] for class_index in sorted(scores)]), return_inverse=True
    )
    return np.asarray((ranks.reshape(table.n_rows, -1) + 0.5) / len(distinct))
