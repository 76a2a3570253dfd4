"""Naive Bayes from sufficient statistics. Arrays have a leading axis of training sets, to fit many at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target, require_classification
from engine.features.moments import is_constant
from engine.features.transform import Transform, format_level
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.bayes import kernels
from engine.learners.bayes.params import NaiveBayesParams
from engine.learners.bayes.tables import compute_log_priors, compute_log_probabilities
from engine.learners.classes import compute_probabilities
from engine.learners.description import Gaussian
from engine.runtime.arrays import Bools, Floats, Ints

_CENTER_SAMPLE_SIZE = 63
_MIN_VARIANCE_FRACTION = 1e-12


@dataclass(frozen=True, eq=False)
class CenteredRows:
    """Features and classes. Deviations are relative to a center per class, which preserves the precision of sums."""

    numeric_features: Floats
    """NaN where missing. Only the first `centers.shape[1]` columns are read."""
    codes: Ints
    n_levels: int
    y: Ints
    centers: Floats

    @classmethod
    def from_features(
        cls, numeric_features: Floats, numeric_count: int, codes: Ints, n_levels: int, y: Ints, n_classes: int
    ) -> Self:
        centers = np.zeros((n_classes, numeric_count))
        for class_index in range(n_classes if numeric_count else 0):
            if len(class_rows := np.flatnonzero(y == class_index)):
                sample = np.sort(
                    numeric_features[
                        class_rows[:: 1 + len(class_rows) // _CENTER_SAMPLE_SIZE], :numeric_count
                    ],
                    axis=0,
                )
                centers[class_index] = sample[(sample == sample).sum(axis=0) // 2, np.arange(numeric_count)]
        centers[np.isnan(centers)] = 0
        return cls(numeric_features, codes, n_levels, y.astype(np.intp, copy=False), centers)

    @property
    def sums_shape(self) -> tuple[int, int]:
        n_classes, numeric_count = self.centers.shape
        return n_classes, 1 + 3 * numeric_count + self.n_levels

    def compute_sums(self, rows: Ints, bins: Ints, n_bins: int, weights: Floats) -> Floats:
        """Return the `ClassSums.values` of each bin. `rows`, `bins` and `weights` are parallel arrays."""
        sums = np.zeros((n_bins, *self.sums_shape))
        rows, bins = rows.astype(np.intp, copy=False), bins.astype(np.intp, copy=False)
        kernels.add_class_sums(
            self.numeric_features, self.codes, self.centers, rows, self.y[rows], bins, weights, sums
        )
        return sums


@dataclass(frozen=True, eq=False)
class ClassSums:
    """The per-class sufficient statistics of naive Bayes, for each of several training sets."""

    values: Floats
    """(sets, classes, entries): the total weight; the numeric columns' sums of deviations, sums of squared deviations
    and weights of missing values; then the weight of each level."""
    centers: Floats
    imputation_values: Floats
    """(sets, numeric columns)."""

    @property
    def weights(self) -> Floats:
        return self.values[..., :1]

    @property
    def level_weights(self) -> Floats:
        return self.values[..., 1 + 3 * self.centers.shape[1] :]

    def get_statistic(self, index: int) -> Floats:
        numeric_count = self.centers.shape[1]
        return self.values[..., 1 + index * numeric_count : 1 + (index + 1) * numeric_count]

    @cached_property
    def divisors(self) -> Floats:
        return np.where(self.weights > 0, self.weights, np.inf)

    @cached_property
    def _raw_moments(self) -> tuple[Floats, Floats]:
        imputed_deviations = self.imputation_values[:, None] - self.centers
        imputed_sums = self.get_statistic(2) * imputed_deviations
        return (self.get_statistic(0) + imputed_sums) / self.divisors, (
            self.get_statistic(1) + imputed_sums * imputed_deviations
        ) / self.divisors

    @property
    def mean_squares(self) -> Floats:
        return self._raw_moments[1]

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.centers + self._raw_moments[0])

    @cached_property
    def variances(self) -> Floats:
        return np.asarray(np.maximum(self.mean_squares - self._raw_moments[0] ** 2, 0))

    @cached_property
    def overall_variances(self) -> Floats:
        """(sets, numeric columns), over all classes. Zero for a column that varies only by rounding error."""
        class_fractions = self.weights / self.weights.sum(axis=1, keepdims=True)
        means = (class_fractions * self.means).sum(axis=1)
        variances = (class_fractions * (self.variances + (self.means - means[:, None]) ** 2)).sum(axis=1)
        return np.where(is_constant(np.sqrt(variances), means), 0.0, variances)


def smooth_variances(
    variances: Floats, overall_variances: Floats, units: Floats | float, var_smoothing: float
) -> Floats:
    """Return the (sets, classes, columns) `variances` plus `var_smoothing` times the largest overall variance.

    `overall_variances` are (sets, columns), and are compared in `units`. A constant column gets an infinite variance,
    so it has no effect on the posterior.
    """
    has_variation = overall_variances > 0
    epsilon = (
        var_smoothing
        * units
        * np.where(has_variation, overall_variances / units, 0).max(axis=1, initial=0, keepdims=True)
    )
    min_variances = np.where(has_variation, _MIN_VARIANCE_FRACTION * overall_variances, np.inf)
    return np.asarray(np.maximum(variances + epsilon[:, None], min_variances[:, None]))


def compute_level_log_probabilities(
    counts: Floats, totals: Floats, pooled_level_counts: Ints, is_known: Bools, alpha: float
) -> Floats:
    """Return (sets, classes, levels) log probabilities. They are 0, and have no effect, unless `is_known`."""
    return np.asarray(
        compute_log_probabilities(counts, totals, pooled_level_counts[:, None], alpha) * is_known[:, None]
    )


@dataclass(frozen=True, eq=False)
class NaiveBayesModels:
    """The parameters of naive Bayes, with a leading axis of training sets."""

    log_priors: Floats
    means: Floats
    variances: Floats
    level_log_probabilities: Floats

    @cached_property
    def _inverse_sds(self) -> Floats:
        return np.asarray(1 / np.sqrt(self.variances))

    @cached_property
    def _biases(self) -> Floats:
        inverse = self._inverse_sds
        return np.asarray(self.log_priors + np.log(np.where(inverse > 0, inverse, 1.0)).sum(axis=2))

    def write_log_joints(
        self,
        numeric_features: Floats,
        codes: Ints,
        rows: Ints,
        models: Ints,
        imputation_values: Floats,
        out: Floats,
    ) -> None:
        rows, models = (np.require(array, np.intp, ["C", "W"]) for array in (rows, models))
        means, level_log_probabilities = (
            np.require(part, float, ["C", "W"]) for part in (self.means, self.level_log_probabilities)
        )
        tables = means, self._inverse_sds, level_log_probabilities, self._biases
        kernels.write_naive_log_joints(numeric_features, codes, rows, models, imputation_values, tables, out)


def _to_level_indices(x: Floats, level_starts: Ints) -> Ints:
    """Return the category codes of `x` as indices into all levels. Each category starts with its unseen level."""
    first_category = x.shape[1] - (len(level_starts) - 1)
    return np.asarray(x[:, first_category:] + (level_starts[:-1] + 1)).astype(np.int32, order="C")


class FittedNaiveBayes(FittedCandidates):
    def __init__(self, candidates: Sequence[NaiveBayesModels], level_starts: Ints) -> None:
        self._candidates = candidates
        self._level_starts = level_starts

    @classmethod
    def fit(cls, train: TrainingSet, candidates: Sequence[NaiveBayesParams]) -> Self:
        n_rows, numeric_count = len(train.y), train.transform.n_numeric_columns
        level_counts = train.x[:, numeric_count : train.transform.n_columns].max(axis=0).astype(np.intp) + 1
        starts = np.concatenate([[0], np.cumsum(level_counts + 1)])
        rows = CenteredRows.from_features(
            train.x,
            numeric_count,
            _to_level_indices(train.x, starts),
            starts[-1],
            train.y,
            require_classification(train.target).class_count,
        )

        def compute_class_sums(weights: Floats) -> ClassSums:
            values = rows.compute_sums(np.arange(n_rows), np.zeros(n_rows, np.intp), 1, weights)
            return ClassSums(values, rows.centers, np.zeros((1, numeric_count)))

        unweighted = compute_class_sums(np.ones(n_rows))
        weighted = unweighted if train.weights is None else compute_class_sums(train.weights)
        pooled_level_counts, is_known = (
            np.repeat(level_counts, level_counts + 1)[None],
            unweighted.level_weights.sum(axis=1) > 0,
        )
        models = [
            NaiveBayesModels(
                compute_log_priors(weighted.weights[..., 0]),
                weighted.means,
                smooth_variances(weighted.variances, unweighted.overall_variances, 1.0, params.var_smoothing),
                compute_level_log_probabilities(
                    weighted.level_weights, weighted.weights, pooled_level_counts, is_known, params.alpha
                ),
            )
            for params in candidates
        ]
        return cls(models, starts)

    @classmethod
    def restore(cls, state: State) -> Self:
        parts = (state[name][None] for name in ("log_priors", "means", "variances", "log_levels"))
        return cls([NaiveBayesModels(*parts)], state["level_starts"])

    def predict(self, x: Floats) -> Predictions:
        codes, rows, models = (
            _to_level_indices(x, self._level_starts),
            np.arange(len(x)),
            np.zeros(len(x), np.intp),
        )
        imputation_values = np.zeros((1, x.shape[1]))
        n_classes = self._candidates[0].log_priors.shape[1]
        log_joints = np.empty((len(self._candidates), n_classes, len(x)))
        for model, out in zip(self._candidates, log_joints, strict=True):
            model.write_log_joints(x, codes, rows, models, imputation_values, out)
        return Predictions.from_probabilities(compute_probabilities(log_joints, n_classes))

    def to_state(self, index: int) -> State:
        model = self._candidates[index]
        return {
            "log_priors": model.log_priors[0],
            "means": model.means[0],
            "variances": model.variances[0],
            "log_levels": model.level_log_probabilities[0],
            "level_starts": self._level_starts,
        }

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        model, numeric_count = self.to_state(index), transform.n_numeric_columns
        priors = np.exp(model["log_priors"])
        classes = require_classification(target).classes
        present_classes = {
            format_level(label): class_index
            for class_index, label in enumerate(classes)
            if priors[class_index] > 0
        }
        gaussians, level_probabilities = {}, {}
        for column, name in enumerate(transform.names[:numeric_count]):
            if np.isfinite(model["variances"][0, column]):
                means = transform.unscale_values(column, model["means"][:, column])
                multiplier = transform.multiplier[column] if len(transform.multiplier) else 1.0
                sds = np.sqrt(model["variances"][:, column]) / multiplier
                gaussians[name] = {
                    label: Gaussian(mean=means[class_index], sd=sds[class_index])
                    for label, class_index in present_classes.items()
                }
        for name, levels, start in zip(
            transform.names[numeric_count:], transform.levels, self._level_starts, strict=False
        ):
            probabilities = np.exp(model["log_levels"][:, start + 1 : start + 1 + len(levels)]).tolist()
            level_probabilities[name] = {
                label: dict(zip(levels, probabilities[class_index], strict=True))
                for label, class_index in present_classes.items()
            }
        return {
            "class_priors": dict(zip(map(format_level, classes), priors.tolist(), strict=True)),
            "gaussians": gaussians,
            "level_probabilities": level_probabilities,
        }
