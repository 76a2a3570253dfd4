"""Another job's model, applied to the rows that are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from engine.data.labels import find_class_indices
from engine.data.predictions import Predictions
from engine.data.profile import TrainingProfile
from engine.data.raw_features import RawFeatures
from engine.data.targets import (
    ClassificationTarget,
    RegressionTarget,
    get_positive_index,
    require_classification,
)
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.checks.duplicate_rows import hash_rows
from engine.evaluation.intervals.methods import Interval
from engine.fitting.artifacts import AnyModel
from engine.fitting.model import FinalModel
from engine.runtime.arrays import Array, Ints
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding, Label, Response
from engine.table import Column, Table, to_label_key

if TYPE_CHECKING:
    from engine.fitting.forecasting.model import ForecastModel

_MATCH_Z_THRESHOLD = 4

_FORECAST_COLUMN_COUNT = 100
"""About how many lags a forecasting model reads for one row."""


class OwnEstimate(Response):
    estimate: float | None
    interval: Interval | None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Return the estimate of a metric in a `stored` result, where an unbounded interval limit is null."""
        ends = stored.get("interval")
        interval = ends and (-np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1])
        return cls(estimate=stored["estimate"], interval=interval)


class ShiftedColumn(Response):
    feature: str
    distance: float
    """The largest difference between a fraction of the training rows and the same fraction of these rows."""
    description: str


class Source(Response):
    """The job that fitted a scored model, as it was when it was scored."""

    job_id: str
    model: str
    metrics: dict[str, OwnEstimate]
    """That job's estimates for new rows, where it made any."""
    shifted_columns: list[ShiftedColumn]
    """Those that are distributed unlike the training rows, most shifted first."""
    n_rows_seen: int
    """How many scored rows were among its training rows. Zero where chance explains the matches."""


@dataclass(frozen=True, eq=False)
class StoredModel:
    """The model and its training context, for an entry of `predictions` that has a `job_id`."""

    model: AnyModel
    name: str
    """Its name in the job that fitted it."""
    job_name: str | None
    estimates: Mapping[str, OwnEstimate]
    training: Table
    target: str
    """The column of `training` that it predicts."""
    is_same_dataset: bool
    new_rows: Table
    """The model's columns in the scored table, read as its training columns were."""
    findings: Sequence[Finding] = ()
    """From reading `new_rows`."""

    @property
    def _classes(self) -> Sequence[Label]:
        return require_classification(self.model.target).classes

    @property
    def exposure(self) -> str | None:
        return self.model.exposure if isinstance(self.model, FinalModel) else None

    @property
    def forecaster(self) -> ForecastModel | None:
        """The model, if it forecasts from history."""
        return None if isinstance(self.model, FinalModel) else self.model

    @property
    def positive_label(self) -> Label | None:
        positive = self.model.decision_rule.positive_index
        return None if positive is None else self._classes[positive]

    def estimate_prediction_seconds(self, n_rows: int) -> float:
        if isinstance(self.model, FinalModel):
            n_columns = sum(member.transform.n_columns + 1 for member in self.model.members)
        else:
            n_columns = _FORECAST_COLUMN_COUNT
        return estimate_seconds("stored_model", predicted_elements=n_rows * n_columns)

    def find_absent_classes(self, observed_classes: Sequence[Label], field: str) -> list[Label]:
        """Return the model's classes that are not among `observed_classes`."""
        classes = self._classes
        class_indices = find_class_indices(observed_classes, classes)
        if max(class_indices) < 0 or (len(classes) == 2 and min(class_indices) < 0):
            label_list = ", ".join(map(repr, classes[:20]))
            raise InputError(
                f"{field}: the target holds {observed_classes[class_indices.index(-1)]!r}, and the "
                f"model predicts {label_list}."
            )
        return [label for index, label in enumerate(classes) if index not in class_indices]

    def get_threshold(self, data: TaskData) -> float | None:
        """Return the model's threshold, as a probability of the positive class of `data`."""
        output, positive_index = self.model.decision_rule, get_positive_index(data.target)
        if positive_index is None or output.positive_index is None or output.threshold is None:
            return None
        is_same = (
            find_class_indices(require_classification(data.target).classes, self._classes)[positive_index]
            == output.positive_index
        )
        return float(output.threshold if is_same else 1 - output.threshold)

    def read_features(self, data: TaskData) -> tuple[RawFeatures, list[Finding]]:
        inputs, findings = self.model.read_features(self.new_rows)
        return inputs if data.n_rows == inputs.n_rows else inputs.take(data.rows), [*self.findings, *findings]

    def predict(self, inputs: RawFeatures, data: TaskData, field: str) -> Predictions:
        """Return the predictions for `inputs`, with one column for each class of `data` and no threshold applied."""
        with np.errstate(all="ignore"):
            predictions = self.model.predict_features(inputs)
        if (is_non_finite := ~np.isfinite(predictions.values).all(axis=1)).any():
            raise InputError(
                f"{field}: the model's prediction overflows in row {data.rows[is_non_finite][0]}. Check its units."
            )
        match data.target:
            case RegressionTarget():
                totals = inputs.to_totals(predictions.predicted_values)
                return Predictions.from_predicted_values(data.to_rates(totals))
            case ClassificationTarget(classes=classes):
                order = np.array(find_class_indices(classes, self._classes))
                return Predictions(predictions.values, predictions.probabilities).map(
                    lambda array: array[:, order] * (order >= 0)
                )

    def describe_source(self, job_id: str, inputs: RawFeatures, data: TaskData, table: Table) -> Source:
        stored_profile = self.model.profile if isinstance(self.model, FinalModel) else None
        profile = stored_profile or TrainingProfile.from_features(self.model.read_features(self.training)[0])
        return Source(
            job_id=job_id,
            model=self.name,
            # Metrics of rates and metrics of totals are not comparable.
            metrics=dict(self.estimates) if (self.exposure is None) == (data.exposure is None) else {},
            shifted_columns=[
                ShiftedColumn(feature=shift.feature, distance=shift.distance, description=shift.description)
                for shift in profile.find_shifts(inputs)
                if not self.forecaster or shift.feature != self.forecaster.setup.time_name
            ],
            n_rows_seen=self._count_training_matches(data, table),
        )

    def _count_training_matches(self, data: TaskData, table: Table) -> int:
        """Return how many rows of `data` equal a training row in the model's columns and the target.

        Low-cardinality rows match by chance, about as often as a training row has a duplicate. That many count as 0.
        """
        names, target = [name for name, _ in self.model.inputs], self.training.column(self.target)
        training_rows = np.flatnonzero(~target.missing)
        if self.is_same_dataset:
            return int(np.isin(data.rows, training_rows).sum())
        training_hashes = _hash_rows([target, *map(self.training.column, names)], training_rows)
        scored_hashes = _hash_rows(
            [table.column(data.role_names["target"]), *map(self.new_rows.column, names)], data.rows
        )
        distinct, counts = np.unique(training_hashes, return_counts=True)
        match_count, duplicate_fraction = (
            int(np.isin(scored_hashes, distinct).sum()),
            counts[counts > 1].sum() / len(training_hashes),
        )
        standard_error = np.sqrt(
            max(duplicate_fraction, 1 / len(training_hashes))
            * (1 - duplicate_fraction)
            * (1 / len(scored_hashes) + 2 / len(training_hashes))
        )
        if match_count / len(scored_hashes) <= duplicate_fraction + _MATCH_Z_THRESHOLD * standard_error:
            return 0
        # The multiset intersection: each training row accounts for at most one scored row.
        new_distinct, new_counts = np.unique(scored_hashes, return_counts=True)
        _, indices, new_indices = np.intersect1d(
            distinct, new_distinct, assume_unique=True, return_indices=True
        )
        return int(np.minimum(counts[indices], new_counts[new_indices]).sum())


def _hash_rows(columns: Sequence[Column], rows: Ints) -> Array:
    """Return a hash of each of `rows` that is comparable across tables, whose codes for a label may differ."""

    def encode_column(column: Column) -> Array:
        if not column.is_categorical:
            return np.asarray(np.nan_to_num(column.values[rows], nan=np.inf) + 0.0)
        keys = np.array([*(hash(to_label_key(level)) for level in column.levels), 0], np.int64)
        return keys.take(column.values[rows])

    return hash_rows(map(encode_column, columns), len(rows))
