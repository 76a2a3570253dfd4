"""Fixed columns of which any training set's preprocessed columns are linear combinations.

They are: ones; the polynomial terms with missing values imputed by a fixed value; corrections, which are nonzero
only where a factor is missing; an indicator for each level; calendar columns; and the target.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import and_

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData
from engine.features import polynomial
from engine.features.batched import compute_training_imputation_values, count_training_levels
from engine.features.calendars import SharedCalendars
from engine.features.config import PreprocessingConfig
from engine.features.levels import MAX_LEVELS, MIN_LEVEL_ROWS, find_reference_level, find_retained_levels
from engine.features.preprocessor import Preprocessor
from engine.features.transform import NO_COLUMN, POOL_NAME, align_coefficients, get_slot_name
from engine.resampling.splits import Splits
from engine.runtime.arrays import Bools, Floats, Ints

_SAMPLE_ROW_COUNT = 255
_MAX_FULLY_TRACKED_LEVELS = 64


@dataclass(frozen=True, eq=False)
class BasisMapping:
    """Each split's columns under one preprocessing config: `[1, x, y] = basis @ matrix`."""

    columns: Ints
    """The basis column that each of [1, x, y] starts from."""
    matrix: Floats | None
    """(splits, basis, 1 + x + y), or None where it would only select `columns`."""
    unused: Bools
    """(splits, x): columns that this training set does not have."""
    is_exact: Bools
    """(splits,)."""
    numeric_count: int
    column_categories: Ints

    def map_products(self, products: Floats) -> Floats:
        if self.matrix is not None:
            return np.asarray(self.matrix.transpose(0, 2, 1) @ products @ self.matrix)
        return (
            products
            if len(self.columns) == products.shape[1]
            else products[:, self.columns[:, None], self.columns]
        )

    def map_magnitudes(self, squares: Floats) -> Floats:
        if self.matrix is None:
            return squares[:, self.columns]
        return np.asarray((squares[:, None, :] @ np.square(self.matrix))[:, 0])

    def to_basis(self, coefficients: Floats, column_count: int) -> Floats:
        """Return the (splits, any, 1 + x + y) `coefficients` as (splits, any, basis)."""
        if self.matrix is not None:
            return np.asarray(coefficients @ self.matrix.transpose(0, 2, 1))
        expanded = np.zeros((*coefficients.shape[:2], column_count))
        expanded[..., self.columns] = coefficients
        return expanded


class Basis:
    def __init__(
        self,
        data: TaskData,
        degree: int,
        is_centered: bool,
        first_features: int | None,
        calendars: SharedCalendars,
    ) -> None:
        self.data, self._calendars = data, calendars
        inputs = data.inputs
        sample = np.unique(np.linspace(0, data.n_rows - 1, _SAMPLE_ROW_COUNT).astype(np.intp))
        config = PreprocessingConfig(
            first_features,
            "median",
            "contrasts" if is_centered else "one_hot",
            None,
            None,
            degree,
            False,
            calendar=False,
        )
        learned, x = Preprocessor(data, sample).fit_transform(config)
        self.categories = learned.categorical_indices
        self.transform = learned.without_categories()
        self.terms = polynomial.list_terms(len(learned.numeric_indices), degree)
        self._assign_correction_columns()
        self._assign_level_columns()
        self._first_calendar = self._first_level + len(self._tracked_levels) + len(self.categories)
        self.column_count = self._first_calendar + len(calendars.encoders.selected_columns) + 1
        self.center = np.zeros(self.column_count)
        # Medians, since an outlier would move a mean far from every training set that lacks it.
        medians = np.sort(np.column_stack([x[:, : len(self.terms)], data.y[sample]]), axis=0)[
            len(sample) // 2
        ]
        self.center[1 : 1 + len(self.terms)], self.center[-1] = medians[:-1], medians[-1]
        self._has_missing_values = inputs.has_missing_values[: len(learned.numeric_indices)]

    def _assign_correction_columns(self) -> None:
        """Where factors are missing, a term differs from the fixed one by a multiple of its other factors."""
        has_missing_values = self.data.inputs.has_missing_values
        term_columns = {term: 1 + index for index, term in enumerate(self.terms)} | {(): 0}
        self._corrections: dict[tuple[tuple[int, ...], int], int] = {}
        self._corrected_terms: list[tuple[int, int, list[tuple[int, int]]]] = []
        for term in self.terms if has_missing_values.any() else ():
            powers = Counter(term)
            incomplete_columns = [column for column in powers if has_missing_values[column]]
            for missing in (
                subset
                for size in range(len(incomplete_columns))
                for subset in combinations(incomplete_columns, size + 1)
            ):
                remaining_term = term_columns[tuple(column for column in term if column not in missing)]
                column = self._corrections.setdefault(
                    (missing, remaining_term), 1 + len(self.terms) + len(self._corrections)
                )
                self._corrected_terms.append((term_columns[term], column, [(c, powers[c]) for c in missing]))
        self._first_level = 1 + len(self.terms) + len(self._corrections)

    def _assign_level_columns(self) -> None:
        """Give a column to each level that a training set is likely to retain, and one to a category's others."""
        inputs = self.data.inputs
        counts = np.bincount(inputs.codes.ravel(), minlength=inputs.level_starts[-1])
        self._level_columns = np.full(len(counts), NO_COLUMN)
        self._category_layouts: list[tuple[slice, Ints, int]] = []
        first = self._first_level
        for category in self.categories:
            level_range = slice(*inputs.level_starts[category : category + 2])
            level_counts = counts[level_range]
            min_row_count = (
                1 if np.count_nonzero(level_counts) <= _MAX_FULLY_TRACKED_LEVELS else MIN_LEVEL_ROWS
            )
            most_frequent = np.argsort(-level_counts, kind="stable")[: 2 * MAX_LEVELS]
            tracked = np.sort(most_frequent[level_counts[most_frequent] >= min_row_count])
            self._level_columns[level_range] = first + len(tracked)
            self._level_columns[level_range][tracked] = first + np.arange(len(tracked))
            self._category_layouts.append((level_range, tracked, first))
            first += len(tracked) + 1
        self._tracked_levels = [level for _, tracked, _ in self._category_layouts for level in tracked]

    def encode_rows(self, rows: Ints) -> Floats:
        z = self.encode_features(self.data.inputs, rows)
        z[:, -1] = self.data.y[rows] - self.center[-1]
        return z

    def encode_features(self, inputs: RawFeatures, rows: Ints) -> Floats:
        """Return the basis's columns for `rows`, with zero in place of the target."""
        z = np.empty((len(rows), self.column_count))
        terms = slice(1, 1 + len(self.terms))
        z[:, 0], z[:, terms.stop :] = 1, 0
        if self.terms:
            self.transform.write_rows(inputs, rows, z[:, terms])
        if self._corrections:
            is_missing = np.isnan(inputs.numeric_matrix.take(rows, axis=0))
            for (missing, remaining_term), column in self._corrections.items():
                np.multiply(
                    reduce(and_, (is_missing[:, c] for c in missing)), z[:, remaining_term], out=z[:, column]
                )
        if len(self.categories):
            codes, starts = inputs.codes.take(rows, axis=0), np.arange(0, z.size, self.column_count)
            level_columns = self._level_columns.take(codes.T[: len(self.categories)])
            z.reshape(-1)[level_columns + starts] = 1
        if self._calendars.encoders.encoders:
            z[:, self._first_calendar : -1] = self._calendars.encoders.encode(inputs, rows)
        z -= self.center
        z[:, -1] = 0
        return z

    def build_mapping(self, splits: Splits, config: PreprocessingConfig) -> BasisMapping:
        inputs = self.data.inputs
        count = config.first_features or len(inputs.features)
        n_raw = int(np.count_nonzero(inputs.numeric_features < count))
        terms = polynomial.list_terms(n_raw, config.degree)
        if n_raw == len(self.transform.numeric_indices):
            numeric_columns = list(range(1, 1 + len(terms)))
        else:
            numeric_columns = [
                1 + i for i, term in enumerate(self.terms) if len(term) <= config.degree and term[-1] < n_raw
            ]
        layouts = self._category_layouts[: int(np.count_nonzero(inputs.categorical_features < count))]
        sizes = [len(tracked) + 1 for _, tracked, _ in layouts]
        levels = range(self._first_level, self._first_level + sum(sizes))
        columns = np.array([0, *numeric_columns, *levels, *range(self._first_calendar, self.column_count)])
        column_categories = np.repeat(
            [-1, *range(len(layouts)), -1],
            [len(numeric_columns), *sizes, len(self._calendars.encoders.selected_columns)],
        )
        unused = np.zeros((len(splits), len(columns) - 2), dtype=bool)
        is_exact = self._calendars.is_valid_for(splits)
        matrix = None
        if layouts or self._has_missing_values[:n_raw].any():
            matrix = np.zeros((len(splits), self.column_count, len(columns)))
            matrix[:, columns, np.arange(len(columns))] = 1
            self._write_imputation_corrections(
                matrix, splits, config, {column: 1 + index for index, column in enumerate(numeric_columns)}
            )
            counts = count_training_levels(self.data, splits)
            for category, (level_range, tracked, first) in enumerate(layouts):
                x = np.flatnonzero(column_categories == category)
                is_retained = find_retained_levels(counts[:, level_range])
                has_pool = np.asarray((counts[:, level_range] * ~is_retained).any(axis=1))
                is_exact &= is_retained.sum(axis=1) == is_retained[:, tracked].sum(axis=1)
                used = np.column_stack([is_retained[:, tracked], has_pool])
                matrix[:, first : first + len(tracked), 1 + x[-1]] = ~is_retained[:, tracked]
                if config.encoding == "contrasts":
                    used[:, :-1] &= tracked != find_reference_level(is_retained)[:, None]
                    # No training row has an unseen level, so making it the average changes only its predictions.
                    is_unseen = (
                        np.column_stack([~is_retained[:, tracked], np.ones(len(splits), bool)])
                        & ~has_pool[:, None]
                    )
                    level_fractions = counts[:, level_range][:, tracked] / counts[:, level_range].sum(
                        axis=1, keepdims=True
                    )
                    matrix[:, first : first + len(x), 1 + x[0] : 1 + x[-1]] += (
                        is_unseen[..., None] * level_fractions[:, None]
                    )
                has_one_level = is_retained.sum(axis=1) + has_pool == 1
                unused[:, x] = ~used | has_one_level[:, None]
        return BasisMapping(columns, matrix, unused, is_exact, len(numeric_columns), column_categories)

    def _write_imputation_corrections(
        self, matrix: Floats, splits: Splits, config: PreprocessingConfig, term_indices: dict[int, int]
    ) -> None:
        if not self._corrected_terms:
            return
        transform = self.transform
        learned = np.zeros((len(splits), len(self.data.inputs.has_missing_values)))
        learned[:, self.data.inputs.has_missing_values] = compute_training_imputation_values(
            self.data, splits, config.impute
        )
        learned, fixed = (
            transform.center_values(learned[:, transform.numeric_indices]),
            transform.center_values(transform.imputation_values),
        )
        for term, column, powers in self._corrected_terms:
            if term in term_indices:
                changes = [learned[:, factor] ** power - fixed[factor] ** power for factor, power in powers]
                matrix[:, column, term_indices[term]] = np.prod(changes, axis=0)

    def to_user_coefficients(
        self, mapping: BasisMapping, coefficients: Floats, names: Sequence[str]
    ) -> Floats:
        """Return centered (splits, any, 1 + x + y) `coefficients` as (splits, any, 1 + names) in user units."""
        converted = coefficients[..., :-1].copy()
        converted[..., 0] += self.center[-1] - converted @ self.center[mapping.columns[:-1]]
        numeric_columns = mapping.columns[: 1 + mapping.numeric_count]
        all_terms = np.zeros((*converted.shape[:2], 1 + len(self.terms)))
        all_terms[..., numeric_columns] = converted[..., : len(numeric_columns)]
        converted[..., : len(numeric_columns)] = self.transform.unscale_coefficients(all_terms)[
            ..., numeric_columns
        ]
        converted[..., 1:] += np.where(mapping.unused, np.nan, 0)[:, None, :]
        return align_coefficients(converted, self._get_column_names(mapping), names, np.nan)

    def _get_column_names(self, mapping: BasisMapping) -> list[str]:
        """Return the names of the mapping's x columns."""
        inputs = self.data.inputs
        names = ["", *self.transform.names, *[""] * len(self._corrections)]
        for category, (_, tracked, _) in zip(self.categories, self._category_layouts, strict=True):
            feature = inputs.features[int(inputs.categorical_features[category])]
            names += [
                f"{feature.name}={name}"
                for name in [*(get_slot_name(feature, level) for level in tracked), POOL_NAME]
            ]
        names += self._calendars.encoders.get_column_names(inputs.features)
        return [names[column] for column in mapping.columns[1:-1]]
