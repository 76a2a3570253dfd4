"""Target encoding of high-cardinality categorical features: each level's shrunken mean target, and its count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.training import TrainingRows
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.stored_keys import Key

_N_FOLDS = 5
_MIN_POOL_SIZE = 10
# Bounds on the intraclass correlation: the fraction of the target's variance that is between levels.
_MIN_CORRELATION, _MAX_CORRELATION = 1e-3, 0.99


def find_high_cardinality_features(
    training: TrainingRows, config: PreprocessingConfig, is_available: Bools
) -> Ints:
    """Return the available categorical features that have more than `config.max_levels` levels in `training`."""
    inputs, starts = training.inputs, training.inputs.level_starts
    is_high_cardinality = is_available[inputs.categorical_features] & (
        np.diff(starts) - 2 > config.max_levels
    )
    if is_high_cardinality.any():
        is_observed = training.level_counts > 0
        is_observed[starts[:-1]] = False
        is_high_cardinality &= np.add.reduceat(is_observed, starts[:-1], dtype=np.intp) > config.max_levels
    return np.asarray(inputs.categorical_features[is_high_cardinality])


def compute_intraclass_correlations(
    training: TrainingRows, features: Ints, codes: Ints, targets: Floats
) -> Floats:
    """Return, for each of `features`, the fraction of the centered `targets`' variance that is between levels.

    It is the covariance of two different rows of one level, divided by the variance of a row.
    """
    from engine.features.encoders.kernels import sum_by_level

    weights, starts = training.weights, training.inputs.level_starts
    weighted = targets * weights[:, None]
    values = np.column_stack([weights, weights**2, np.square(weighted).sum(axis=1), weighted])
    sums = sum_by_level(codes, values, starts[-1])
    weight = np.where(sums[:, 0] > 0, sums[:, 0], 1)
    products = np.add.reduceat((np.square(sums[:, 3:]).sum(axis=1) - sums[:, 2]) / weight, starts[:-1])
    pairs = np.add.reduceat((sums[:, 0] ** 2 - sums[:, 1]) / weight, starts[:-1])
    scale = pairs * np.vdot(weighted, targets) / len(weights)
    correlations = np.divide(products, scale, out=np.zeros(len(scale)), where=scale > 0)
    feature_correlations = correlations[training.inputs.categorical_features.searchsorted(features)]
    return np.asarray(feature_correlations.clip(_MIN_CORRELATION, _MAX_CORRELATION))


def _pool_by_side(values: Floats, center: float) -> Floats:
    """Return the mean of the `values` on each one's side of `center`, or `center` where that side has too few."""
    sides = (values > center).astype(np.intp)
    counts = np.bincount(sides, minlength=2)
    means = np.bincount(sides, values, 2) / np.maximum(counts, 1)
    return np.asarray(np.where(counts >= _MIN_POOL_SIZE, means, center)[sides])


@dataclass(frozen=True, eq=False)
class TargetEncoder(Encoder):
    """Each feature's columns are its level's row of `table`."""

    name = "target_means"
    is_scaled = True
    uses_target = True

    table: Annotated[Floats, Key("table")]
    """(global level codes, labels): the means, then the log count. Levels with one row share their means."""
    labels: Annotated[Array, Key("labels")]

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        features = find_high_cardinality_features(training, config, is_available)
        if not len(features):
            return []
        column_count = len(features) * (training.n_targets + 1)
        return [EncoderStep(features.tobytes(), column_count, lambda: cls._fit(training, features), features)]

    @classmethod
    def _fit(cls, training: TrainingRows, features: Ints) -> tuple[Encoder, Floats]:
        from engine.features.encoders.kernels import sum_by_level

        inputs, weights = training.inputs, training.weights
        codes, n_levels = inputs.take_codes(features, training.distinct_rows), int(inputs.level_starts[-1])
        targets, means, labels = training.build_targets(
            lambda: _build_indicators(codes, training.level_counts)
        )
        # The empirical Bayes weight of the overall mean, in rows.
        prior_rows = np.ones(len(inputs.categorical_features))
        correlations = compute_intraclass_correlations(training, features, codes, targets)
        prior_rows[inputs.categorical_features.searchsorted(features)] = 1 / correlations - 1
        prior_rows = np.repeat(prior_rows, np.diff(inputs.level_starts))

        def shrink_means(sums: Floats, prior: Floats) -> Floats:
            sums[..., :-1] /= (sums[..., -1] + prior)[..., None]
            sums[..., :-1] += means
            return sums

        values = np.column_stack([targets * weights[:, None], weights])
        table = sum_by_level(codes, values, n_levels)
        columns = shrink_means(_compute_cross_fitted_sums(training, codes, values, table), prior_rows[codes])
        table = shrink_means(table, prior_rows)
        # A level's mean over one row would disclose that row's target in the stored model and its exports.
        is_singleton = training.level_counts == 1
        match training.data.target:
            case RegressionTarget():
                suffix = ".mean"
                table[is_singleton, 0] = _pool_by_side(table[is_singleton, 0], float(means[0]))
            case ClassificationTarget():
                suffix = ".share"
                table[is_singleton, :-1] = means  # Even the side of the mean would disclose the class.
        table[:, -1] = np.log(np.maximum(training.level_counts, 1))
        columns[..., -1] = table[:, -1].take(codes)
        encoder = cls(features, table, np.array([*(suffix + label for label in labels), ".log_count"]))
        return encoder, training.expand_duplicates(columns.reshape(len(codes), -1))

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(len(self.labels))

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [str(label) for label in self.labels] * len(self.features)

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        columns = self.table.take(inputs.take_codes(self.features, rows), axis=0)
        return columns.reshape(len(rows), len(self.features) * len(self.labels))


def _compute_cross_fitted_sums(training: TrainingRows, codes: Ints, values: Floats, totals: Floats) -> Floats:
    """Return (rows, features, values): each row's level sums over other groups or folds, and only earlier times."""
    from engine.features.encoders.kernels import sum_earlier_rows, sum_other_folds

    data = training.data
    if data.times is None:
        return sum_other_folds(codes, values, training.assign_folds(_N_FOLDS), totals)
    sums, times = (
        np.empty((*codes.shape, values.shape[1])),
        data.times[training.distinct_rows].astype(np.intp),
    )
    if data.groups is None:
        all_rows = np.ones(len(codes), dtype=bool)
        sum_earlier_rows(codes, values, times, all_rows, all_rows, len(totals), sums)
        return sums
    folds = training.assign_folds(_N_FOLDS)
    for fold in range(_N_FOLDS):
        sum_earlier_rows(codes, values, times, folds != fold, folds == fold, len(totals), sums)
    return sums


def _build_indicators(codes: Ints, counts: Ints) -> Any:
    """Return a sparse indicator column of unit norm for each level."""
    from scipy.sparse import csr_array

    starts = np.arange(0, codes.size + 1, codes.shape[1])
    return csr_array((counts[codes.ravel()] ** -0.5, codes.ravel(), starts), (len(codes), len(counts)))
