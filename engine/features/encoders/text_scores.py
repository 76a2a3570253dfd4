"""Dense encoding of free text: for each target column, a cross-fitted linear score of its TF-IDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.vocabulary import VocabularyEncoder, fit_vocabulary
from engine.features.training import TrainingRows
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.stored_keys import Key

_N_FOLDS = 5
_PENALTY = 2.0
_ITERATION_COUNT = 4
"""Stopping this early costs no accuracy: it only shrinks the coefficients of rare words a little more."""


@dataclass(frozen=True, eq=False)
class TextScoreEncoder(VocabularyEncoder):
    """The columns are `tf_idf @ coefficients + intercepts`."""

    name = "text_scores"
    is_scaled = True
    uses_target = True

    coefficients: Annotated[Floats, Key("slopes")]
    intercepts: Annotated[Floats, Key("intercepts")]
    labels: Annotated[Array, Key("labels")]

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        column_count = training.n_targets
        return [
            EncoderStep(
                feature,
                column_count,
                partial(cls._fit, training, feature),
                np.array([feature]),
                0,
                texts.terms_per_row,
            )
            for feature, texts in training.inputs.texts.items()
            if is_available[feature]
        ]

    @classmethod
    def _fit(cls, training: TrainingRows, feature: int) -> tuple[Encoder, Floats]:
        vocabulary, x = fit_vocabulary(training, feature)
        targets, means, labels = training.build_targets(lambda: x)
        folds, is_training = _assign_folds(training)
        coefficients, intercepts, fitted = _fit_ridge_models(
            x, targets, training.weights[:, None] * is_training
        )
        columns = fitted[np.arange(len(folds)), folds] + means
        coefficients, intercepts = coefficients[:, -1], intercepts[-1] + means
        labels = [f".score{label}" for label in labels]
        return cls(*vocabulary, coefficients, intercepts, np.array(labels)), training.expand_duplicates(
            columns
        )

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(len(self.labels))

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [str(label) for label in self.labels]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        return np.asarray(self.compute_tf_idf(inputs, rows) @ self.coefficients + self.intercepts)


def _assign_folds(training: TrainingRows) -> tuple[Ints, Bools]:
    """Return each row's fold, and a (rows, folds + 1) mask of each fold's training rows, followed by all rows."""
    data = training.data
    folds = training.assign_folds(_N_FOLDS)
    is_training = folds[:, None] != np.arange(_N_FOLDS)
    if data.times is not None:
        times = data.times[training.distinct_rows]
        periods = np.sort(times).searchsorted(times) * _N_FOLDS // len(times)
        is_earlier = periods[:, None] < np.arange(_N_FOLDS)
        if data.groups is None:
            folds, is_training = periods, is_earlier
        else:
            folds = periods * _N_FOLDS + folds
            is_training = (is_earlier[:, :, None] & is_training[:, None]).reshape(len(times), -1)
    return folds, np.column_stack([is_training, np.ones(len(folds), dtype=bool)])


def _fit_ridge_models(x: Any, targets: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit a ridge regression for each column of `weights` and of `targets`, by a few conjugate-gradient steps.

    Return coefficients (terms, fits, targets), intercepts (fits, targets) and scores (rows, fits, targets).
    """
    shape = len(targets), weights.shape[1], targets.shape[1]
    weights = np.repeat(weights, shape[2], axis=1)
    normalized_weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
    target_scale = np.abs(targets).max() or 1.0
    targets = np.tile(targets / target_scale, shape[1])

    def dot_columns(a: Floats, b: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", a, b))

    def divide_or_zero(a: Floats, b: Floats) -> Floats:
        return np.asarray(np.divide(a, b, out=np.zeros(len(a)), where=b > 1e-30))

    target_means = dot_columns(normalized_weights, targets)
    residual = x.T @ (weights * (targets - target_means))
    coefficients, scores, direction = np.zeros(residual.shape), np.zeros(targets.shape), residual.copy()
    squared_norm = dot_columns(residual, residual)
    for iteration in range(_ITERATION_COUNT):
        score_direction = x @ direction
        centered = score_direction - dot_columns(normalized_weights, score_direction)
        step_size = divide_or_zero(
            squared_norm,
            dot_columns(weights * centered, centered) + _PENALTY * dot_columns(direction, direction),
        )
        coefficients += step_size * direction
        scores += step_size * score_direction
        if iteration + 1 < _ITERATION_COUNT:
            residual -= step_size * (x.T @ (weights * centered) + _PENALTY * direction)
            squared_norm, previous_squared_norm = dot_columns(residual, residual), squared_norm
            direction = residual + divide_or_zero(squared_norm, previous_squared_norm) * direction
    intercepts = target_means - dot_columns(normalized_weights, scores)
    return (
        target_scale * coefficients.reshape(len(coefficients), *shape[1:]),
        target_scale * intercepts.reshape(shape[1:]),
        target_scale * (scores + intercepts).reshape(shape),
    )
