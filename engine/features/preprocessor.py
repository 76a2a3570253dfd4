"""Fitting of preprocessing on one training set."""

from dataclasses import replace
from functools import partial

import numpy as np

from engine.data.targets import Target
from engine.data.task_data import TaskData
from engine.features import polynomial
from engine.features.config import Encoding, PreprocessingConfig
from engine.features.encoder_union import EncoderUnion
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.registry import plan_steps
from engine.features.imputation import compute_imputation_values
from engine.features.layout import get_layout
from engine.features.levels import find_reference_level, find_retained_levels
from engine.features.mixed_matrix import Matrix, MixedMatrix
from engine.features.moments import compute_mean_and_sd
from engine.features.selection import rank_by_f_score, rank_by_forward_selection
from engine.features.training import TrainingRows
from engine.features.transform import AVERAGE_LEVEL, NO_COLUMN, Transform
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.memo import Memo

_EMPTY: Floats = np.empty(0)


class Preprocessor:
    """Fits configs on the same rows, sharing imputation values, encoders and rankings between them.

    With `for_new_rows`, every column gets an imputation value, not only those that have missing values here.
    """

    def __init__(self, data: TaskData, rows: Ints, for_new_rows: bool = False) -> None:
        self._data, self._rows, self._for_new_rows = data, rows, for_new_rows
        self._training = TrainingRows(data, rows)
        self._memo = Memo()
        self._training_columns: dict[Encoder, Matrix] = {}
        self.weights = data.get_training_weights(rows)

    def fit_transform(self, config: PreprocessingConfig) -> tuple[Transform, Matrix]:
        """Return the fitted transform and the training matrix, whose target-dependent columns are cross-fitted."""
        transform = self._fit_before_selection(config, config.encoding)
        if config.has_selection and transform.n_columns:
            transform = self._select_columns(transform, config)
        if config.clip_margin is not None and len(transform.numeric_indices):
            numeric_columns = self._build_training_matrix(transform)[:, : transform.n_terms]
            margin = config.clip_margin * np.ptp(numeric_columns, axis=0)
            transform = replace(
                transform,
                clip_lower=numeric_columns.min(axis=0) - margin,
                clip_upper=numeric_columns.max(axis=0) + margin,
            )
        if config.degree > 1 and config.encoding == "contrasts" and len(transform.numeric_indices):
            center, half_width = polynomial.compute_centering(
                self._build_training_matrix(transform)[:, : transform.n_terms]
            )
            transform = replace(transform, center=center, half_width=half_width)
        if config.degree > 1:
            transform = replace(transform, degree=config.degree)
        x = self._build_training_matrix(transform)
        unscaled = transform.dense_encoders.unscaled_columns
        if config.scale and transform.n_numeric_columns > len(unscaled):
            mean, sd = compute_mean_and_sd(x[:, : transform.n_numeric_columns], self.weights)
            if len(unscaled):
                mean[transform.n_terms + unscaled], sd[transform.n_terms + unscaled] = 0, 1
            # A column that is constant in training is uninformative, so it is zero for every row.
            transform = replace(transform, offset=mean, multiplier=np.where(sd > 0, 1 / sd, 0))
            transform.standardize(x)
        return transform, MixedMatrix(
            x, self._get_encoded_columns(transform.sparse_encoders)
        ) if transform.sparse_encoders.encoders else x

    def _build_training_matrix(self, transform: Transform) -> Floats:
        return transform.build_dense_matrix(
            self._data.inputs, self._rows, self._get_encoded_columns(transform.dense_encoders)
        )

    def _get_encoded_columns(self, encoders: EncoderUnion) -> Matrix:
        """Return the training columns of `encoders`, or None if they are dense and need no cross-fitting."""
        inputs, training_columns = self._data.inputs, self._training_columns
        if not any(encoder.is_sparse or encoder in training_columns for encoder in encoders.encoders):
            return None
        return encoders.concatenate(
            [
                training_columns[e] if e in training_columns else e.encode(inputs, self._rows)
                for e in encoders.encoders
            ]
        )

    def _fit_encoder(self, step: EncoderStep) -> Encoder:
        encoder, columns = step.fit()
        if columns is not None:
            self._training_columns[encoder] = columns
        return encoder

    def _compute_imputation_values(self, impute: str) -> Floats:
        has_missing_values = self._data.inputs.has_missing_values
        columns = (
            np.arange(len(has_missing_values)) if self._for_new_rows else np.flatnonzero(has_missing_values)
        )
        imputation_values = np.zeros(len(has_missing_values))
        imputation_values[columns] = compute_imputation_values(self._data, self._rows, columns, impute)
        return imputation_values

    def _fit_before_selection(self, config: PreprocessingConfig, encoding: Encoding) -> Transform:
        inputs, impute = self._data.inputs, config.impute
        encoders, is_passthrough = [], config.get_feature_mask(len(inputs.features))
        if get_layout(self._data, config).may_encode:
            steps, is_passthrough = plan_steps(self._training, config)
            encoders = [self._memo.get(key, partial(self._fit_encoder, step)) for key, step in steps.items()]
        numeric_indices = np.flatnonzero(is_passthrough[inputs.numeric_features])
        categorical_indices = np.flatnonzero(is_passthrough[inputs.categorical_features])
        imputation_values = (
            self._memo.get(impute, lambda: self._compute_imputation_values(impute))[numeric_indices]
            if len(numeric_indices)
            else _EMPTY
        )
        slots, is_pooled, level_frequencies = self._assign_level_slots(categorical_indices, encoding)
        return Transform(
            features=inputs.features,
            numeric_indices=numeric_indices,
            imputation_values=imputation_values,
            categorical_indices=categorical_indices,
            slot_of_level=slots,
            is_pooled=is_pooled,
            is_ordinal=encoding == "codes",
            level_frequencies=level_frequencies,
            dense_encoders=EncoderUnion.from_encoders(
                [encoder for encoder in encoders if not encoder.is_sparse]
            ),
            sparse_encoders=EncoderUnion.from_encoders(
                [encoder for encoder in encoders if encoder.is_sparse]
            ),
        )

    def _assign_level_slots(self, categories: Ints, encoding: Encoding) -> tuple[Ints, Bools, Floats]:
        """Return a transform's `slot_of_level`, `is_pooled` and `level_frequencies`."""
        inputs = self._data.inputs
        slots = np.full(inputs.level_starts[-1], NO_COLUMN, dtype=np.int32)
        is_pooled = np.zeros(len(slots), dtype=bool)
        first_slot, level_frequencies = 0, _EMPTY
        for category in categories:
            level_range = slice(*inputs.level_starts[category : category + 2])
            counts = self._training.level_counts[level_range]
            is_retained = find_retained_levels(counts)
            is_pooled[level_range] = ~is_retained & counts[~is_retained].any()
            feature_slots = np.where(
                is_retained,
                np.cumsum(is_retained) - 1,
                np.where(is_pooled[level_range], is_retained.sum(), NO_COLUMN),
            )
            if encoding == "contrasts":
                reference_slot = feature_slots[find_reference_level(is_retained)]
                feature_slots[feature_slots < 0] = AVERAGE_LEVEL
                feature_slots = np.where(
                    feature_slots == reference_slot,
                    NO_COLUMN,
                    feature_slots - (feature_slots > reference_slot),
                )
                level_frequencies = np.append(
                    level_frequencies,
                    np.bincount(feature_slots[feature_slots >= 0], counts[feature_slots >= 0])
                    / len(self._rows),
                )
            slots[level_range] = np.where(feature_slots < 0, feature_slots, feature_slots + first_slot)
            first_slot += 0 if encoding == "codes" else int(feature_slots.max()) + 1
        return slots, is_pooled, level_frequencies

    def _rank_columns(self, config: PreprocessingConfig, one_hot: Transform, count: int) -> Ints:
        data = self._data
        key = config._replace(top_features=None, forward_features=None, degree=1, scale=False)

        def build_arguments() -> tuple[Floats, Floats, Target, Floats | None]:
            return self._build_training_matrix(one_hot), data.y[self._rows], data.target, self.weights

        if config.top_features:
            return self._memo.get(key, lambda: rank_by_f_score(*build_arguments()))
        return self._memo.get(
            ("forward", key),
            lambda: rank_by_forward_selection(*build_arguments(), count),
            is_sufficient=lambda ranking: len(ranking) >= min(count, one_hot.n_columns),
        )

    def _select_columns(self, transform: Transform, config: PreprocessingConfig) -> Transform:
        count = config.top_features or config.forward_features or 0
        n_numeric = transform.n_numeric_columns
        if transform.is_ordinal:
            # An ordinal-coded feature is one column, and takes the rank of its best level.
            one_hot = self._fit_before_selection(config, "one_hot")
            ranking = self._rank_columns(config, one_hot, count + one_hot.n_columns - transform.n_columns)
            ranking = np.where(ranking < n_numeric, ranking, n_numeric + one_hot.category_of_column[ranking])
            ranking = ranking[np.sort(np.unique(ranking, return_index=True)[1])]
        else:
            ranking = self._rank_columns(config, transform, count)
        selected = np.sort(ranking[:count])
        numeric_columns, encoded_columns, categorical_columns = np.split(
            selected, selected.searchsorted([transform.n_terms, n_numeric])
        )
        categorical_columns = categorical_columns - n_numeric
        transform = replace(
            transform,
            numeric_indices=transform.numeric_indices[numeric_columns],
            imputation_values=transform.imputation_values[numeric_columns],
            dense_encoders=replace(
                transform.dense_encoders, selected_columns=encoded_columns - transform.n_terms
            ),
        )
        if transform.is_ordinal:
            return replace(transform, categorical_indices=transform.categorical_indices[categorical_columns])
        new_slots = np.full(transform.slot_of_level.max(initial=0) + 3, NO_COLUMN, dtype=np.int32)
        new_slots[categorical_columns], new_slots[AVERAGE_LEVEL] = (
            np.arange(len(categorical_columns)),
            AVERAGE_LEVEL,
        )
        level_frequencies = (
            transform.level_frequencies[categorical_columns] if len(transform.level_frequencies) else _EMPTY
        )
        return replace(
            transform, slot_of_level=new_slots[transform.slot_of_level], level_frequencies=level_frequencies
        )
