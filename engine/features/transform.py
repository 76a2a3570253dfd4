"""Fitted preprocessing: converts raw features to a design matrix, and describes its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from engine.data.raw_features import Feature, RawFeatures, compute_level_starts
from engine.features import polynomial
from engine.features.encoder_union import EMPTY_ENCODER_UNION, EncoderUnion, select_by_prefix
from engine.features.levels import format_level, get_slot_name
from engine.features.mixed_matrix import Matrix, MixedMatrix
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import for_each_chunk
from engine.runtime.stored_keys import NO_KEY, Key, dump_fields, load_fields

__all__ = [
    "AVERAGE_LEVEL",
    "NO_COLUMN",
    "POOL_NAME",
    "Transform",
    "align_coefficients",
    "format_level",
    "get_slot_name",
]

NO_COLUMN, AVERAGE_LEVEL = -1, -2
POOL_NAME = "(other)"
_MAX_REPORTED_SPARSE_COLUMNS = 30


def align_coefficients(
    coefficients: Floats, names: Sequence[str], requested_names: Sequence[str], default: float | Floats
) -> Floats:
    """Return `coefficients` (..., 1 + names), intercept first, reordered to (..., 1 + requested_names)."""
    index_by_name = {name: 1 + index for index, name in enumerate(names)}
    sources = np.array([0, *(index_by_name.get(name, -1) for name in requested_names)])
    return np.where(
        sources < 0, np.append(0, np.broadcast_to(default, len(requested_names))), coefficients[..., sources]
    )


def _create_empty_array() -> Floats:
    return np.empty(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Transform:
    """The columns are the polynomial terms of the numeric features, the encoders' columns, then the categorical."""

    features: Annotated[Sequence[Feature], NO_KEY]
    numeric_indices: Annotated[Ints, Key("numbers")]
    """The selected columns of `RawFeatures.numeric_matrix`."""
    imputation_values: Annotated[Floats, Key("fills")]
    clip_lower: Annotated[Floats, Key("low")] = field(default_factory=_create_empty_array)
    clip_upper: Annotated[Floats, Key("high")] = field(default_factory=_create_empty_array)
    """With `clip_lower`, the clipping limits of the numeric features. Both are empty if there is no clipping."""
    degree: Annotated[int, Key("degree")] = 1
    center: Annotated[Floats, Key("centre")] = field(default_factory=_create_empty_array)
    half_width: Annotated[Floats, Key("half_width")] = field(default_factory=_create_empty_array)
    """With `center`, a change of basis applied before polynomial expansion. Both are empty if there is none."""
    offset: Annotated[Floats, Key("offset")] = field(default_factory=_create_empty_array)
    multiplier: Annotated[Floats, Key("multiplier")] = field(default_factory=_create_empty_array)
    """A column is `(term - offset) * multiplier`. Both are empty where nothing is scaled."""
    categorical_indices: Annotated[Ints, Key("categories")]
    """The selected columns of `RawFeatures.codes`."""
    slot_of_level: Annotated[Ints, Key("slot_of_level")]
    """For each global level code, its one-hot column or its ordinal code; or `NO_COLUMN` or `AVERAGE_LEVEL`."""
    is_pooled: Annotated[Array, Key("pooled")]
    """For each global level code, whether it is in its feature's pool of rare levels."""
    is_ordinal: Annotated[bool, Key("is_coded")]
    level_frequencies: Annotated[Floats, Key("level_shares")] = field(default_factory=_create_empty_array)
    """With contrasts, each one-hot column's frequency in the training rows. An unseen level takes these values,
    since zeros would encode the reference level."""
    dense_encoders: Annotated[EncoderUnion, NO_KEY] = EMPTY_ENCODER_UNION
    sparse_encoders: Annotated[EncoderUnion, NO_KEY] = EMPTY_ENCODER_UNION
    """Further columns, which come last and are in neither `n_columns` nor `names`."""

    @cached_property
    def n_terms(self) -> int:
        """The number of columns from the numeric features that no encoder replaces."""
        return polynomial.count_terms(len(self.numeric_indices), self.degree)

    @property
    def n_numeric_columns(self) -> int:
        """The number of columns before the categorical columns."""
        return self.n_terms + len(self.dense_encoders.selected_columns)

    @cached_property
    def n_columns(self) -> int:
        slots = (
            len(self.categorical_indices) if self.is_ordinal else int(self.slot_of_level.max(initial=-1)) + 1
        )
        return self.n_numeric_columns + slots

    def apply(self, inputs: RawFeatures, rows: Ints | None = None) -> Matrix:
        """Return the design matrix for the `rows` (by default all) of `inputs`."""
        x = self.build_dense_matrix(inputs, rows)
        if not self.sparse_encoders.encoders:
            return x
        return MixedMatrix(
            x, self.sparse_encoders.encode(inputs, np.arange(inputs.n_rows) if rows is None else rows)
        )

    def build_dense_matrix(
        self, inputs: RawFeatures, rows: Ints | None = None, encoded: Floats | None = None
    ) -> Floats:
        """Return the dense columns for `rows`, or one column of zeros if there are none.

        `encoded` replaces the encoders' columns for those rows, as the cross-fitted columns do in training.
        """
        n_rows = inputs.n_rows if rows is None else len(rows)
        if not self.n_columns:
            return np.zeros((n_rows, 1))
        x = np.empty((n_rows, self.n_columns))
        inputs.build_matrices()

        def write_chunk(chunk: slice) -> None:
            encoded_chunk = None if encoded is None else encoded[chunk]
            self.write_rows(inputs, chunk if rows is None else rows[chunk], x[chunk], encoded_chunk)

        for_each_chunk(write_chunk, *x.shape)
        return x

    def write_rows(
        self, inputs: RawFeatures, rows: Ints | slice, out: Floats, encoded: Floats | None = None
    ) -> None:
        n_terms, n_numeric_columns = self.n_terms, self.n_numeric_columns
        if n_terms:
            numeric_values = (
                inputs.numeric_matrix[rows]
                if isinstance(rows, slice)
                else inputs.numeric_matrix.take(rows, axis=0)
            )
            if len(self.numeric_indices) < numeric_values.shape[1]:
                numeric_values = numeric_values[:, self.numeric_indices]
            if inputs.has_missing_values.any():
                numeric_values = np.where(np.isnan(numeric_values), self.imputation_values, numeric_values)
            if len(self.clip_lower):
                numeric_values = numeric_values.clip(self.clip_lower, self.clip_upper)
            out[:, :n_terms] = polynomial.expand_columns(self.center_values(numeric_values), self.degree)
        if n_numeric_columns > n_terms:
            row_indices = np.arange(*rows.indices(inputs.n_rows)) if isinstance(rows, slice) else rows
            out[:, n_terms:n_numeric_columns] = (
                self.dense_encoders.encode(inputs, row_indices) if encoded is None else encoded
            )
        if len(self.offset):
            self.standardize(out)
        if len(self.categorical_indices):
            codes = inputs.codes[rows] if isinstance(rows, slice) else inputs.codes.take(rows, axis=0)
            if len(self.categorical_indices) < codes.shape[1]:
                codes = codes[:, self.categorical_indices]
            slots = self.slot_of_level.take(codes)
            if self.is_ordinal:
                out[:, n_numeric_columns:] = slots
            elif self.n_columns > n_numeric_columns:
                out[:, n_numeric_columns:] = 0
                flat_indices = slots + (np.arange(len(out)) * out.shape[1] + n_numeric_columns)[:, None]
                out.reshape(-1)[flat_indices[slots >= 0]] = 1
                if len(self.level_frequencies) and (is_unseen := slots == AVERAGE_LEVEL).any():
                    out[:, n_numeric_columns:] += (
                        is_unseen[:, self.category_of_column[n_numeric_columns:]] * self.level_frequencies
                    )

    def center_values(self, numeric_values: Floats) -> Floats:
        return (numeric_values - self.center) / self.half_width if len(self.center) else numeric_values

    def without_categories(self) -> Self:
        return replace(
            self, categorical_indices=self.categorical_indices[:0], slot_of_level=self.slot_of_level[:0]
        )

    def standardize(self, x: Floats) -> None:
        def scale_chunk(chunk: slice) -> None:
            numeric_values = x[chunk, : len(self.offset)]
            numeric_values -= self.offset
            numeric_values *= self.multiplier

        for_each_chunk(scale_chunk, *x.shape)

    @cached_property
    def _level_starts(self) -> Ints:
        return compute_level_starts(self.features)

    @cached_property
    def _slots(self) -> list[tuple[Feature, dict[int, str]]]:
        """Each selected categorical feature, with the level name of each of its slots."""
        categories = [feature for feature in self.features if feature.is_categorical]
        starts = self._level_starts
        feature_slots = []
        for category in self.categorical_indices:
            feature, level_range = categories[category], slice(starts[category], starts[category + 1])
            slots, first_offsets = np.unique(self.slot_of_level[level_range], return_index=True)
            names = {}
            for slot, first_offset in zip(slots.tolist(), first_offsets.tolist(), strict=True):
                if slot >= 0:
                    names[slot] = (
                        POOL_NAME
                        if self.is_pooled[level_range][first_offset]
                        else get_slot_name(feature, first_offset)
                    )
            feature_slots.append((feature, names))
        return feature_slots

    @cached_property
    def category_names(self) -> set[str]:
        return {feature.name for feature, _ in self._slots}

    @property
    def levels(self) -> list[list[str]]:
        """For each selected categorical feature, the names of its codes or one-hot columns, in order."""
        return [list(names.values()) for _, names in self._slots]

    @cached_property
    def names(self) -> list[str]:
        """`x`, `x^2`, `x*z`, `day.weekday`, and then `soil=clay`; or `soil` where categories are coded."""
        numeric_names = [feature.name for feature in self.features if not feature.is_categorical]
        names = polynomial.format_term_names(
            [numeric_names[index] for index in self.numeric_indices], self.degree
        )
        names += self.dense_encoders.get_column_names(self.features)
        for feature, levels in self._slots:
            names += [feature.name] if self.is_ordinal else [f"{feature.name}={v}" for v in levels.values()]
        return names

    @cached_property
    def category_of_column(self) -> Ints:
        """For each column, its index in `categorical_indices`, or -1 for a numeric column."""
        sizes = [1] * len(self.categorical_indices)
        if len(self.categorical_indices) and not self.is_ordinal:
            ends = (
                np.maximum.accumulate(self.slot_of_level)[
                    self._level_starts[self.categorical_indices + 1] - 1
                ]
                + 1
            )
            sizes = np.diff(ends, prepend=0).tolist()
        return np.repeat(np.arange(-1, len(sizes)), [self.n_numeric_columns, *sizes])

    def get_used_features(self, inputs: RawFeatures) -> Ints:
        """Return the indices of the features that are the source of at least one column."""
        passthrough_features = (
            inputs.numeric_features[self.numeric_indices],
            inputs.categorical_features[self.categorical_indices],
        )
        return np.unique(
            np.concatenate(
                [
                    *passthrough_features,
                    self.dense_encoders.source_features,
                    self.sparse_encoders.source_features,
                ]
            )
        )

    def unscale_values(self, column: int, values: Floats) -> Floats:
        """Return `values` of `column`, such as a tree's thresholds, with the scaling undone."""
        if column >= len(self.offset):
            return values
        return np.asarray(values / (self.multiplier[column] or np.inf) + self.offset[column])

    def unscale_coefficients(self, coefficients: Floats) -> Floats:
        """Return `coefficients` (..., 1 + columns), intercept first, in the features' original units."""
        unscaled = coefficients[..., : 1 + self.n_columns].astype(np.longdouble)
        numeric_range = slice(1, 1 + self.n_numeric_columns)
        if len(self.offset):
            unscaled[..., numeric_range] *= self.multiplier
            unscaled[..., 0] -= unscaled[..., numeric_range] @ self.offset
        if len(self.center):
            polynomial_part = unscaled[..., : 1 + self.n_terms]
            polynomial_part[...] = polynomial.uncenter_coefficients(
                polynomial_part, self.center, self.half_width, self.degree
            )
        return unscaled.astype(np.float64)

    def get_top_sparse_coefficients(self, coefficients: Floats) -> dict[str, float]:
        """Return the largest sparse-column coefficients by name, given one output's `coefficients` for all columns."""
        sparse_coefficients = coefficients[-len(self.sparse_encoders.selected_columns) :]
        largest = np.argsort(-np.abs(sparse_coefficients), kind="stable")[
            :_MAX_REPORTED_SPARSE_COLUMNS
        ].tolist()
        return {self._sparse_names[column]: float(sparse_coefficients[column]) for column in largest}

    @cached_property
    def _sparse_names(self) -> list[str]:
        return self.sparse_encoders.get_column_names(self.features)

    def to_state(self) -> dict[str, Array]:
        state = dump_fields(self)
        state["is_text"] = np.array([feature.is_text for feature in self.features], dtype=bool)
        for prefix, encoded in (("encoded", self.dense_encoders), ("sparse", self.sparse_encoders)):
            if encoded.encoders:
                state |= {f"{prefix}.{name}": array for name, array in encoded.to_state().items()}
        return state

    @classmethod
    def from_state(cls, features: Sequence[Feature], state: Mapping[str, Array]) -> Self:
        flags = state["is_text"].tolist()
        features = [replace(feature, is_text=flag) for feature, flag in zip(features, flags, strict=True)]
        dense, sparse = (
            EncoderUnion.from_state(select_by_prefix(prefix, state)) for prefix in ("encoded.", "sparse.")
        )
        return cls(features=features, dense_encoders=dense, sparse_encoders=sparse, **load_fields(cls, state))
