"""Reading predictions from the columns that a spec names, and validating their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.labels import find_class_indices
from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, require_classification
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.job_types.score.sources import CLASSIFIER_PREDICTION_TYPES, PredictionColumns, PredictionProvider
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.schema import Label
from engine.table import Column, Table, describe_rows, find_label

# Probabilities that were rounded to two decimals may miss a total of one by this much per class.
_SUM_TOLERANCE_PER_CLASS = 0.00501
_MAX_SUM_TOLERANCE = 0.05
_MAX_ABSOLUTE_VALUE = 1e75
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?%?")


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """The values of one column in the job's rows."""

    column: Column
    values: Array
    rows: Ints
    field: str

    @classmethod
    def from_table(cls, name: str, field: str, table: Table, data: TaskData) -> Self:
        column = table.column(name, field)
        if column.name == data.role_names["target"]:
            raise InputError(f"{field}: {column.name!r} is the target. Name a column of predictions.")
        if column.n_missing and (missing := column.missing[data.rows]).any():
            raise InputError(
                f"{field}: {column.name!r} is empty in {describe_rows(data.rows[missing])}. Every row with a "
                "target needs a prediction: fill it in, or set `unusable_predictions` to "
                '"leave_out" or, for labels, to "wrong".'
            )
        return cls(column, column.values[data.rows], data.rows, field)

    def reject_rows(self, is_invalid: Bools, problem: str) -> None:
        if is_invalid.any():
            [first] = self.column.to_labels(self.values[is_invalid][:1])
            row_description = describe_rows(self.rows[is_invalid])
            raise InputError(
                f"{self.field}: {self.column.name!r} holds {first!r} in {row_description}, {problem}"
            )

    @property
    def is_text(self) -> Bools:
        """A mask of the non-numeric values. A single one makes a numeric column categorical."""
        codes = np.unique(self.values) if self.column.is_categorical else np.empty(0, dtype=np.intp)
        text_codes = [
            code for code in codes.tolist() if not _NUMBER_PATTERN.fullmatch(str(self.column.levels[code]))
        ]
        return np.isin(self.values, text_codes)

    def to_numbers(self) -> Floats:
        if self.column.type != "number":
            problem = (
                "which is not read as a number. Correct it, or upload the file again with `types` set for it."
            )
            self.reject_rows(self.is_text, problem)
            self.reject_rows(np.ones(len(self.rows), dtype=bool), problem)
        self.reject_rows(
            np.abs(self.values) > _MAX_ABSOLUTE_VALUE, f"which is beyond {_MAX_ABSOLUTE_VALUE:g}. Rescale it."
        )
        return self.values

    def to_probabilities(self, advice: str = "") -> Floats:
        values = self.to_numbers()
        self.reject_rows((values < 0) | (values > 1), f"and a probability lies between 0 and 1.{advice}")
        return values

    def to_class_indices(self, classes: Sequence[Label]) -> Ints:
        """Return the index of each value in `classes`, or -1 for an unknown label."""
        distinct, inverse = np.unique(self.values, return_inverse=True)
        return np.array(find_class_indices(self.column.to_labels(distinct), classes))[inverse]


def _wrap_predictions(
    name: str, predictions: Predictions, prediction_types: tuple[str, ...], is_hard: bool = False
) -> PredictionProvider:
    return PredictionProvider(name, lambda: predictions, prediction_types, is_hard)


def _to_binary_probabilities(probabilities: Floats, class_index: int) -> Floats:
    return np.column_stack(
        [1 - probabilities, probabilities] if class_index else [probabilities, 1 - probabilities]
    )


def _read_class_column(
    name: str, column_values: ColumnValues, data: TaskData, target: ClassificationTarget
) -> PredictionProvider:
    classes, positive_index = target.classes, target.positive_index
    target_name, is_number = data.role_names["target"], column_values.column.type == "number"
    is_fractional = is_number and bool(np.any(column_values.values % 1 > 0))
    is_continuous = is_fractional and column_values.column.n_distinct > len(classes) + 1000
    labels = np.full(data.n_rows, -1) if is_continuous else column_values.to_class_indices(classes)
    if column_values.column.is_categorical and (labels < 0).mean() > 0.5 > column_values.is_text.mean():
        column_values.to_numbers()  # Raises for the non-numeric value, instead of for the numbers as unknown labels.
    is_in_unit_interval = is_number and column_values.values.min() >= 0 and column_values.values.max() <= 1
    if positive_index is not None and (labels < 0).any() and (is_fractional or is_in_unit_interval):
        advice = ' Divide percentages by 100, give other scores as {"scores": COLUMN}, or set `task` to regression.'
        probabilities = _to_binary_probabilities(column_values.to_probabilities(advice), positive_index)
        return _wrap_predictions(
            name,
            Predictions.from_probabilities(probabilities),
            CLASSIFIER_PREDICTION_TYPES,
            not is_fractional,
        )
    label_list = ", ".join(map(repr, classes[:20])) + (", ..." if len(classes) > 20 else "")
    advice = " For more than two classes, name a column for each in `probabilities`."
    if not is_fractional:
        advice = ' To score such rows, set `unusable_predictions` to "wrong" or "leave_out".'
    column_values.reject_rows(
        labels < 0, f"a label that {target_name!r} never has. Its labels are {label_list}.{advice}"
    )
    one_hot = (labels[:, None] == np.arange(len(classes))).astype(np.float64)
    prediction_types = (
        CLASSIFIER_PREDICTION_TYPES if is_in_unit_interval and positive_index is not None else ("labels",)
    )
    return _wrap_predictions(name, Predictions.from_probabilities(one_hot), prediction_types, is_hard=True)


def read_probabilities(columns: dict[str, str], field: str, table: Table, data: TaskData) -> Floats:
    """Return the (rows, classes) probabilities in `columns`, which maps each label to a column of `table`."""
    classes = require_classification(data.target).classes
    values_by_class: dict[int, ColumnValues] = {}
    for label, column in columns.items():
        index = find_label(classes, label, field)
        if index in values_by_class:
            raise InputError(f"{field}: the label {classes[index]!r} is named twice.")
        values_by_class[index] = ColumnValues.from_table(column, field, table, data)
    if len(classes) == 2 and len(values_by_class) == 1:
        [(index, column_values)] = values_by_class.items()
        return _to_binary_probabilities(column_values.to_probabilities(), index)
    for index in sorted(set(range(len(classes))) - set(values_by_class)):
        raise InputError(f"{field}: no column is named for the label {classes[index]!r}. Each needs one.")
    probabilities = np.column_stack(
        [values_by_class[index].to_probabilities() for index in sorted(values_by_class)]
    )
    totals = probabilities.sum(axis=1)
    is_invalid = np.abs(totals - 1) > min(_SUM_TOLERANCE_PER_CLASS * len(values_by_class), _MAX_SUM_TOLERANCE)
    if is_invalid.any():
        names = ", ".join(
            repr(column_values.column.name) for column_values in list(values_by_class.values())[:20]
        )
        raise InputError(
            f"{field}: {names} add up to {totals[is_invalid][0]:.4g} in {describe_rows(data.rows[is_invalid])}. "
            "Each row's probabilities must add up to 1."
        )
    # Dividing by a total that differs from one only by floating-point error would break ties between scores.
    return np.asarray(probabilities / np.where(np.abs(totals - 1) < 1e-12, 1.0, totals)[:, None])


def _contains_labels(source: PredictionColumns, table: Table, data: TaskData) -> bool:
    """Return whether `source` is one column, most of whose non-missing values are class labels."""
    if source.column is None or not isinstance(data.target, ClassificationTarget):
        return False
    column = table.column(source.column)
    column_values = column.values[data.rows][~column.missing[data.rows]]
    if not len(column_values) or (not column.is_categorical and np.any(column_values % 1)):
        return False
    return bool(
        np.mean(ColumnValues(column, column_values, data.rows, "").to_class_indices(data.target.classes) >= 0)
        > 0.5
    )


def _read_class_indices(column: Column, data: TaskData) -> Ints:
    """Return the class index of each value of `column`, or -1 for a missing value or an unknown label."""
    class_indices, is_present = np.full(data.n_rows, -1), ~column.missing[data.rows]
    class_indices[is_present] = ColumnValues(
        column, column.values[data.rows][is_present], data.rows, ""
    ).to_class_indices(require_classification(data.target).classes)
    return class_indices


def find_unusable_rows(source: PredictionColumns, table: Table, data: TaskData) -> Bools:
    """Return a mask of the rows whose prediction in `source` is missing or an unknown label."""
    if _contains_labels(source, table, data):
        return _read_class_indices(table.column(source.columns[0]), data) < 0
    is_missing = np.zeros(data.n_rows, dtype=bool)
    for name in source.columns:
        is_missing |= table.column(name).missing[data.rows]
    return is_missing


def read_source(
    source: PredictionColumns, name: str, field: str, table: Table, data: TaskData, counts_as_wrong: bool
) -> PredictionProvider:
    """Return the predictions of `source`. With `counts_as_wrong`, an unusable label becomes the next class."""
    if counts_as_wrong and _contains_labels(source, table, data):
        labels = _read_class_indices(table.column(source.columns[0]), data)
        if (labels < 0).any():
            one_hot = np.eye(data.n_outputs)[np.where(labels < 0, (data.y + 1) % data.n_outputs, labels)]
            return _wrap_predictions(name, Predictions.from_probabilities(one_hot), ("labels",), is_hard=True)
    match data.target:
        case RegressionTarget():
            if source.column is None:
                raise InputError(
                    f"{field}: probabilities and scores are for classes. For regression, name a column."
                )
            values = data.to_rates(ColumnValues.from_table(source.column, field, table, data).to_numbers())
            return _wrap_predictions(name, Predictions.from_predicted_values(values), ("numbers",))
        case ClassificationTarget() as target:
            return _read_classification(source, name, field, table, data, target)


def _read_classification(
    source: PredictionColumns,
    name: str,
    field: str,
    table: Table,
    data: TaskData,
    target: ClassificationTarget,
) -> PredictionProvider:
    if source.column is not None:
        return _read_class_column(
            name, ColumnValues.from_table(source.column, field, table, data), data, target
        )
    if source.probabilities is not None:
        probabilities = read_probabilities(source.probabilities, f"{field}.probabilities", table, data)
        return _wrap_predictions(
            name, Predictions.from_probabilities(probabilities), CLASSIFIER_PREDICTION_TYPES
        )
    if target.positive_index is None:
        raise InputError(f"{field}.scores is for two classes, and there are {target.class_count}.")
    scores = ColumnValues.from_table(source.columns[0], f"{field}.scores", table, data).to_numbers()
    distinct, ranks = np.unique(scores, return_inverse=True)
    return _wrap_predictions(
        name,
        Predictions(_to_binary_probabilities((ranks + 0.5) / len(distinct), target.positive_index)),
        ("ranks",),
    )
