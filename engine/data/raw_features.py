"""The feature columns of a table: a numeric matrix, a matrix of category codes, and free text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from engine.data.texts import TextColumn
from engine.data.words import is_text
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.chunks import for_each_chunk, split_rows
from engine.schema import Label
from engine.table import Column, ColumnType

SECONDS_PER_DAY = 86_400.0
_TEMPORAL_TYPES = ("datetime", "time")


@dataclass(frozen=True)
class Feature:
    name: str
    type: ColumnType
    levels: Sequence[Label] = ()
    is_text: bool = False
    """Free text is a category with no levels. Its values are in `RawFeatures.texts`."""

    @classmethod
    def from_column(cls, column: Column) -> Self:
        if is_text(column):
            return cls(column.name, column.type, is_text=True)
        return cls(column.name, column.type, column.levels)

    @property
    def is_categorical(self) -> bool:
        return self.type in ("category", "boolean")


def to_feature_values(column: Column) -> Array:
    """Return `column`'s values as models read them: a datetime or a time is in days on its local clock."""
    return column.local_values / SECONDS_PER_DAY if column.type in _TEMPORAL_TYPES else column.values


def compute_level_starts(features: Sequence[Feature]) -> Ints:
    """Return the first global level code of each categorical one of `features`, followed by the total count."""
    return np.cumsum([0, *(len(feature.levels) + 2 for feature in features if feature.is_categorical)])


def _take_submatrix(matrix: Array, rows: Ints, columns: Ints) -> Array:
    if len(columns) == 1:
        return np.asarray(matrix[rows, columns[0]][:, None])
    selected_rows = matrix.take(rows, axis=0)
    return selected_rows if len(columns) == matrix.shape[1] else selected_rows.take(columns, axis=1)


class _TransientProperty[T](cached_property[T]):
    """A cached property whose value is not pickled, because it duplicates other attributes."""


class RawFeatures:
    """Raw features. Nothing here is fitted to the rows, so nothing here can leak.

    The levels of all categorical features share one sequence of global level codes. Each feature takes
    `len(levels) + 2` codes from its entry in `level_starts`: "missing", its levels, then "unseen in the dataset".
    """

    def __init__(
        self,
        features: Sequence[Feature],
        columns: Sequence[Array | TextColumn],
        n_rows: int,
        exposures: Floats | None = None,
    ) -> None:
        """`exposures` are those of rows that a fitted model of rates predicts. They are not a feature."""
        self.exposures = exposures
        self.features = list(features)
        self.texts = {index: column for index, column in enumerate(columns) if isinstance(column, TextColumn)}
        self.columns = [
            column.presence_codes if isinstance(column, TextColumn) else column for column in columns
        ]
        self.n_rows = n_rows
        is_categorical = np.array([feature.is_categorical for feature in features], dtype=bool)
        self.numeric_features: Ints = np.flatnonzero(~is_categorical)
        self.categorical_features: Ints = np.flatnonzero(is_categorical)
        self.level_starts = compute_level_starts(features)

    @classmethod
    def from_columns(
        cls,
        columns: Sequence[Column],
        n_rows: int,
        rows: Ints | None = None,
        features: Sequence[Feature] | None = None,
    ) -> Self:
        """Return the `rows` (by default all) of `columns`. Pass `features` to reuse those of a fitted model."""

        def read_values(column: Column, feature: Feature) -> Array | TextColumn:
            if feature.is_text:
                return (
                    TextColumn.from_column(column)
                    if rows is None
                    else TextColumn.from_column(column).take(rows)
                )
            return to_feature_values(column if rows is None else column.take(rows))

        features = features or [Feature.from_column(column) for column in columns]
        arrays = list(map(read_values, columns, features, strict=True))
        inputs = cls(features, arrays, n_rows if rows is None else len(rows))
        inputs.has_missing_values = np.array(
            [columns[index].n_missing > 0 for index in inputs.numeric_features], bool
        )
        return inputs

    def take(self, rows: Ints) -> RawFeatures:
        columns = [
            self.texts[index].take(rows) if index in self.texts else column[rows]
            for index, column in enumerate(self.columns)
        ]
        exposures = None if self.exposures is None else self.exposures[rows]
        return RawFeatures(self.features, columns, len(rows), exposures)

    def to_totals(self, rates: Floats) -> Floats:
        """Return the (..., rows) `rates` times the rows' exposures, if they have any."""
        return rates if self.exposures is None else rates * self.exposures

    def to_rates(self, totals: Floats) -> Floats:
        """Return the (..., rows) `totals` divided by the rows' exposures, if they have any."""
        return totals if self.exposures is None else totals / self.exposures

    def select_features(self, features: Sequence[int]) -> RawFeatures:
        columns = [self.texts.get(index, self.columns[index]) for index in features]
        return RawFeatures([self.features[index] for index in features], columns, self.n_rows)

    def get_values_view(self, feature: int) -> Array:
        """Return a view of `feature`'s values as models read them. Writing to it changes their predictions."""
        if feature in self.texts:
            return self.texts[feature].documents
        if self.features[feature].is_categorical:
            return self.codes[:, self.categorical_features.searchsorted(feature)]
        return self.numeric_matrix[:, self.numeric_features.searchsorted(feature)]

    def take_numeric(self, features: Ints, rows: Ints) -> Floats:
        """Return a C-contiguous (rows, features) copy of the numeric `features`."""
        return _take_submatrix(self.numeric_matrix, rows, self.numeric_features.searchsorted(features))

    def take_codes(self, features: Ints, rows: Ints) -> Ints:
        """Return a C-contiguous (rows, features) copy of the global level codes of the categorical `features`."""
        return _take_submatrix(self.codes, rows, self.categorical_features.searchsorted(features))

    def get_column(self, name: str) -> Array:
        """Return the numbers or level codes of the feature `name`."""
        return self.columns[[feature.name for feature in self.features].index(name)]

    def get_numeric_column(self, index: int) -> Floats:
        return self.columns[int(self.numeric_features[index])]

    @cached_property
    def date_features(self) -> Ints:
        return np.flatnonzero([feature.type == "datetime" for feature in self.features])

    @cached_property
    def temporal_features(self) -> Ints:
        """The indices of the datetimes and the times of day."""
        return np.flatnonzero([feature.type in _TEMPORAL_TYPES for feature in self.features])

    @cached_property
    def has_missing_values(self) -> Bools:
        """For each numeric feature, whether it may have missing values."""
        return np.asarray(np.isnan(self.numeric_matrix).any(axis=0))

    @cached_property
    def extremes(self) -> Floats:
        """(2, numeric features): the minimum and the maximum, or NaN if all values are missing."""
        columns = [self.columns[index] for index in self.numeric_features]
        extremes = np.empty((2, len(columns)))
        # Short columns are processed in batches, and each is read twice while it is still in the cache.
        for chunk in split_rows(len(columns), self.n_rows, min_row_count=1):
            block = (
                np.array(chunk_columns)
                if len(chunk_columns := columns[chunk]) > 1
                else chunk_columns[0][None]
            )
            extremes[:, chunk] = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
        return extremes

    @cached_property
    def magnitudes(self) -> Floats:
        """For each numeric feature, log10 of its largest absolute value; 0 if all values are zero or missing."""
        largest = np.abs(self.extremes).max(axis=0)
        return np.log10(np.where(largest > 0, largest, 1))

    @_TransientProperty
    def numeric_matrix(self) -> Floats:
        """(rows, numeric features), C-contiguous, with NaN for missing values."""
        return self._stack_columns(self.numeric_features, np.float64)

    @_TransientProperty
    def codes(self) -> Ints:
        """(rows, categorical features): global level codes."""
        codes = self._stack_columns(self.categorical_features, np.int32)
        codes += (self.level_starts[:-1] + 1).astype(np.int32)
        return codes

    def build_matrices(self) -> None:
        """Build both matrices now, so that threads do not later wait for the one thread that builds them."""
        _ = self.numeric_matrix, self.codes

    def _stack_columns(self, features: Ints, dtype: type) -> Array:
        columns = [self.columns[index] for index in features]
        matrix: Array = np.empty((self.n_rows, len(columns)), dtype)

        # Transposing in tiles that fit the cache is several times faster than writing whole columns.
        def transpose(rows: slice) -> None:
            matrix[rows] = np.array([column[rows] for column in columns]).T

        for_each_chunk(transpose, self.n_rows if columns else 0, len(columns), min_row_count=2048)
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), _TransientProperty)
        }
