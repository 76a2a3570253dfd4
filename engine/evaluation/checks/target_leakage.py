"""The univariate association of each feature with the target, and the check for target leakage."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import TaskData
from engine.evaluation.checks.class_markers import has_marker_value, is_class_marker
from engine.evaluation.checks.lagged_target import compute_naive_rank_error
from engine.evaluation.checks.text_strength import MAX_TEXT_ROW_COUNT, predict_from_text
from engine.features.encoders.calendar import CYCLES, extract_calendar_part
from engine.metrics.base import divide_or_nan
from engine.metrics.ranking import Ranking, ScoreOrder
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.schema import Finding, Response, optional
from engine.table import MISSING_CODE

MAX_REPORTED_FEATURES = 5
LEAK_ADVICE = (
    "If such a column is derived from the target, or is not known at the moment of prediction, add it to `exclude`: "
    "the figures here would not hold."
)

_MAX_ELEMENT_COUNT = 150_000
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 1000, 4000
_MIN_ROWS_PER_CLASS = 100
_MAX_CLASS_COUNT = 20
_MIN_ODDS_AGAINST_CHANCE = 1e4
_MAX_LEVEL_SAMPLE_SIZE = 20_000


class StrongFeature(Response):
    """A strong feature deserves a question: would it be known at the moment of prediction?"""

    feature: str
    explained: float
    """Roughly, the share of the target's variation that it accounts for alone."""
    roc_auc: float | None = optional()
    """For two classes and a number or free text: its AUC as a score, in whichever direction is better."""


def _get_leak_threshold(target: Target) -> float:
    """Return the explained fraction from which a single feature counts as a leak."""
    match target:
        case RegressionTarget():
            return 0.98
        case ClassificationTarget():
            return 0.95


def _sample_rows(data: TaskData, size: int) -> Ints:
    """Return about `size` ascending row indices. Rare classes are oversampled, so that they can be evaluated."""
    if data.n_rows <= size:
        return np.arange(data.n_rows)
    rng = np.random.default_rng(0)
    parts = [rng.choice(data.n_rows, size, replace=False)]
    if isinstance(data.target, ClassificationTarget):
        sampled_counts = np.bincount(data.y[parts[0]], minlength=data.target.class_count)
        for label in (
            np.flatnonzero(sampled_counts < _MIN_ROWS_PER_CLASS)
            if len(sampled_counts) <= _MAX_CLASS_COUNT
            else ()
        ):
            class_rows = np.flatnonzero(data.y == label)
            parts.append(
                rng.choice(
                    class_rows,
                    min(len(class_rows), _MIN_ROWS_PER_CLASS - sampled_counts[label]),
                    replace=False,
                )
            )
    return np.unique(np.concatenate(parts))


def _compute_centered_ranks(sorted_values: Floats) -> Floats:
    """Return the centered ranks of `sorted_values` (columns, rows), which ascend along the last axis.

    Ties get their mean rank. A missing value, given as infinity, gets zero.
    """
    size = sorted_values.shape[1]
    ranks = np.empty(sorted_values.shape)
    ranks[:] = np.arange(size) - (size - 1) / 2
    is_new = np.ones(sorted_values.shape, dtype=bool)
    np.not_equal(sorted_values[:, 1:], sorted_values[:, :-1], out=is_new[:, 1:])
    tied_columns = np.flatnonzero(~is_new.all(axis=1) | np.isinf(sorted_values[:, -1]))
    if len(tied_columns):
        starts = np.flatnonzero(is_new[tied_columns])
        lengths = np.diff(starts, append=len(tied_columns) * size)
        is_present = np.isfinite(sorted_values[tied_columns])
        mean_ranks = np.repeat(starts % size + lengths / 2, lengths).reshape(len(tied_columns), size)
        ranks[tied_columns] = (mean_ranks - is_present.sum(axis=1, keepdims=True) / 2) * is_present
    return ranks


def _compute_roc_aucs(order: ScoreOrder, is_present: Array, is_positive: Array) -> Floats:
    """Return each column's ROC AUC, in whichever direction is better. A missing value ties with every other."""
    ranking = Ranking.from_order(order, np.tile(is_positive, (len(is_present), 1)), is_present)
    present_pair_fraction = divide_or_nan(
        ranking.total_positives * ranking.total_negatives, is_positive.sum() * (~is_positive).sum()
    )
    return np.asarray(0.5 + np.nan_to_num(np.abs(ranking.compute_areas()[0] - 0.5)) * present_pair_fraction)


@dataclass(frozen=True, eq=False)
class _EncodedTarget:
    values: Array
    """Centered ranks, or class indices."""
    class_fractions: Floats | None
    """The fraction of the rows in each class, or None for ranks."""

    @classmethod
    def from_rows(cls, data: TaskData, rows: Ints) -> _EncodedTarget:
        y = data.y[rows]
        match data.target:
            case RegressionTarget():
                order, ranks = np.argsort(y), np.empty(len(y))
                ranks[order] = _compute_centered_ranks(y[None, order])[0]
                return cls(ranks, None)
            case ClassificationTarget(class_count=class_count):
                if class_count > _MAX_CLASS_COUNT:  # The rarest classes are merged.
                    frequency_ranks = np.argsort(np.argsort(-np.bincount(y), kind="stable"))
                    y = np.minimum(frequency_ranks, _MAX_CLASS_COUNT - 1)[y]
                return cls(y.astype(np.int8), np.bincount(y, minlength=2) / len(y))

    @cached_property
    def matrix(self) -> Floats:
        """(rows, outputs), centered."""
        return (
            self.values[:, None]
            if self.class_fractions is None
            else np.eye(len(self.class_fractions))[self.values] - self.class_fractions
        )

    @cached_property
    def variation(self) -> float:
        return float(np.vdot(self.matrix, self.matrix)) or np.inf

    def compute_linear_r2(self, centered: Floats) -> Floats:
        """Return the R2 of a linear fit to each column of `centered` (columns, rows)."""
        products = centered @ self.matrix
        squares = np.maximum(np.einsum("ij,ij->i", centered, centered), 1e-300)
        return np.asarray(np.einsum("ik,ik->i", products, products) / squares / self.variation)

    def compute_neighbor_r2(self, order: Ints) -> Floats:
        """Return the R2 of an arbitrary function of each column, from differences between rows adjacent in `order`."""
        sorted_values = self.values.take(order)
        if self.class_fractions is None:
            steps = sorted_values[:, 1:] - sorted_values[:, :-1]
            unexplained = np.einsum("ij,ij->i", steps, steps) / 2
        else:  # Even a perfect feature passes from each class to the next.
            changes = (sorted_values[:, 1:] != sorted_values[:, :-1]).sum(axis=1)
            unexplained = changes - (np.count_nonzero(self.class_fractions) - 1)
        # This estimate is noisy, so it is lowered by about four standard errors.
        return np.asarray(1 - unexplained / self.variation * (1 + 4.5 / math.sqrt(self.effective_row_count)))

    def compute_level_r2(self, codes: Ints) -> Floats:
        """Return the adjusted R2 of each category in `codes` (columns, rows), minus two standard errors."""
        n_columns, n_rows = codes.shape
        level_count = int(codes.max()) + 2
        bin_indices = (codes + np.arange(1, n_columns * level_count, level_count)[:, None]).ravel()
        sizes = np.bincount(bin_indices, minlength=n_columns * level_count).reshape(n_columns, level_count)
        outputs = self.matrix.T[:1] * math.sqrt(2) if self.matrix.shape[1] == 2 else self.matrix.T
        squares = sum(
            np.bincount(bin_indices, np.tile(output, n_columns), sizes.size) ** 2 for output in outputs
        )
        between = (np.reshape(squares, sizes.shape) / np.maximum(sizes, 1)).sum(axis=1)
        residual_degrees = n_rows - np.count_nonzero(sizes, axis=1)
        explained = 1 - (1 - between / self.variation) * (n_rows - 1) / np.maximum(residual_degrees, 1)
        error = np.sqrt(2 * (n_rows - 1 - residual_degrees) / (n_rows * np.maximum(residual_degrees, 1)))
        explained -= 2 * error * (1 - explained)
        return np.where(residual_degrees >= n_rows / 4, explained, 0.0)

    @cached_property
    def effective_row_count(self) -> int:
        """The approximate effective row count, which is lower if nearly all rows share one target value."""
        size = len(self.values)
        mode_count = (
            self.class_fractions.max() * size
            if self.class_fractions is not None
            else np.count_nonzero(self._is_median)
        )
        return max(min(2 * (size - round(mode_count)), size), 1)

    @property
    def _is_median(self) -> Array:
        """Whether each row has the median value. A value that most rows share is the median."""
        return np.asarray(self.values == self.values[np.abs(self.values).argmin()])


class FeatureStrengths:
    """The fraction of the target's variation that each feature explains alone, on an unweighted sample of rows."""

    def __init__(self, data: TaskData, original_rows: Ints | None = None) -> None:
        """Rows that `original_rows` maps to another row are skipped: a duplicate would predict its own target."""
        inputs, self._data = data.inputs, data
        self._is_classification = isinstance(data.target, ClassificationTarget)
        self._is_binary = isinstance(data.target, ClassificationTarget) and data.target.class_count == 2
        size = min(
            max(_MAX_ELEMENT_COUNT // max(len(inputs.features), 1), _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE
        )
        self._original_rows = original_rows
        self._sorted_rows = self._drop_duplicates(_sample_rows(data, size))
        # In random order, so that rows with equal values are adjacent by chance and not by the file's order.
        self._permutation = np.random.default_rng(0).permutation(len(self._sorted_rows))
        self.rows = self._sorted_rows[self._permutation]
        self._target = _EncodedTarget.from_rows(data, self.rows)
        self.explained = np.zeros(len(inputs.features))
        self._auc = np.full(len(inputs.features), np.nan)
        self._orders: dict[int, Ints] = {}
        chunk_size = max(_MAX_ELEMENT_COUNT // len(self.rows), 1)
        if len(inputs.numeric_features):
            self._evaluate_numeric_features(
                self._prefilter_by_correlation(inputs.numeric_features, chunk_size)
            )
        for start in range(0, len(inputs.categorical_features), chunk_size):
            chunk_features = inputs.categorical_features[start : start + chunk_size]
            self.explained[chunk_features] = self._target.compute_level_r2(
                np.array([self._get_level_codes(index) for index in chunk_features])
            )
        self._is_marked_by_missing = np.zeros(len(inputs.features), dtype=bool)
        self._evaluate_missingness()
        self._evaluate_calendar_parts()
        self._evaluate_texts()
        self._evaluate_rare_levels()
        self.explained = np.clip(np.nan_to_num(self.explained), 0, 1) * (self._target.variation < np.inf)
        self.strongest_indices: list[int] = np.argsort(-self.explained, kind="stable")[
            :MAX_REPORTED_FEATURES
        ].tolist()

    def _drop_duplicates(self, rows: Ints) -> Ints:
        return rows if self._original_rows is None else np.unique(self._original_rows[rows])

    def _evaluate_missingness(self) -> None:
        """Evaluate whether a value is missing, as a category of two levels."""
        inputs = self._data.inputs
        features = np.concatenate(
            [inputs.numeric_features[inputs.has_missing_values], inputs.categorical_features]
        )
        for chunk in split_rows(len(features), len(self.rows)):
            indices = features[chunk]
            values = np.array([inputs.columns[index].take(self.rows) for index in indices.tolist()])
            is_coded = np.array([inputs.features[index].is_categorical for index in indices.tolist()])
            is_missing = np.isnan(values) | (is_coded[:, None] & (values == MISSING_CODE))
            has_missing = is_missing.any(axis=1)
            indices, is_missing = indices[has_missing], is_missing[has_missing]
            if len(indices):
                explained = self._target.compute_level_r2(is_missing.astype(np.intp))
                self.explained[indices] = np.fmax(self.explained[indices], explained)
                if self._is_classification:
                    self._is_marked_by_missing[indices] = is_class_marker(is_missing, self._target.values)

    def _evaluate_calendar_parts(self) -> None:
        inputs = self._data.inputs
        for index in inputs.date_features.tolist():
            days = inputs.columns[index].take(self.rows)
            explained = self._target.compute_level_r2(
                np.array([extract_calendar_part(days, part) for part in CYCLES])
            )
            self.explained[index] = np.fmax(self.explained[index], explained.max())

    def _evaluate_texts(self) -> None:
        for index, texts in self._data.inputs.texts.items():
            # The first rows of each class, so that a rare class keeps those that it was given.
            is_selected = np.arange(len(self.rows)) < MAX_TEXT_ROW_COUNT
            for label in np.unique(self._target.values) if self._is_classification else ():
                is_selected[np.flatnonzero(self._target.values == label)[:_MIN_ROWS_PER_CLASS]] = True
            target = _EncodedTarget.from_rows(self._data, self.rows[is_selected])
            predictions = predict_from_text(texts, self.rows[is_selected], target.matrix)
            explained = 1 - np.square(predictions - target.matrix).sum() / target.variation
            self.explained[index] = np.fmax(self.explained[index], explained)
            if self._is_binary and explained > 0:
                scores = predictions[None, :, 1]
                order = ScoreOrder.from_sorted(np.argsort(scores), np.sort(scores))
                self._auc[index] = _compute_roc_aucs(order, np.isfinite(scores), target.values == 1)[0]

    def _evaluate_rare_levels(self) -> None:
        """Evaluate on all the rows of some levels each category whose levels seldom repeat within the sample."""
        data = self._data
        for index in data.inputs.categorical_features.tolist() if len(self.rows) < data.n_rows else ():
            if (level_count := len(data.inputs.features[index].levels)) > len(self.rows) // 2:
                codes = data.inputs.columns[index]
                is_selected = (
                    np.random.default_rng(0).random(level_count + 1) < _MAX_LEVEL_SAMPLE_SIZE / data.n_rows
                )
                rows = self._drop_duplicates(np.flatnonzero(is_selected[codes]))
                if len(rows) >= _MIN_SAMPLE_SIZE:
                    levels = np.unique(codes[rows], return_inverse=True)[1]
                    target = _EncodedTarget.from_rows(data, rows)
                    explained = target.compute_level_r2(levels[None])[0] * (target.variation < np.inf)
                    self.explained[index] = np.fmax(self.explained[index], explained)

    def _get_level_codes(self, feature: int) -> Ints:
        inputs = self._data.inputs
        codes = inputs.columns[feature].take(self.rows)
        is_sparse = len(inputs.features[feature].levels) > len(codes)
        return np.unique(codes, return_inverse=True)[1] if is_sparse else codes

    def _get_numeric_values(self, features: Ints) -> Floats:
        """Return the values of `features` in the sample, shaped (features, rows), with the rows ascending."""
        columns, rows = self._data.inputs.columns, self._sorted_rows
        is_all = len(rows) == self._data.n_rows
        return np.array(
            [columns[index] if is_all else columns[index].take(rows) for index in features.tolist()]
        )

    def _prefilter_by_correlation(self, features: Ints, count: int) -> Ints:
        """Return the `count` of `features` that correlate most with the target. Sorting thousands is too slow."""
        if len(features) <= count:
            return features
        target, r2_values = _EncodedTarget.from_rows(self._data, self._sorted_rows), []
        for start in range(0, len(features), count):
            x = self._get_numeric_values(features[start : start + count])
            means = x.mean(axis=1, keepdims=True)
            if np.isnan(means).any():
                is_missing = np.isnan(x)
                means = np.nansum(x, axis=1, keepdims=True) / np.maximum(
                    (~is_missing).sum(axis=1, keepdims=True), 1
                )
                x = np.where(is_missing, means, x)
            x -= means
            r2_values.append(target.compute_linear_r2(x))
        return np.sort(features[np.argpartition(-np.nan_to_num(np.concatenate(r2_values)), count)[:count]])

    def _evaluate_numeric_features(self, features: Ints) -> None:
        target, x = self._target, self._get_numeric_values(features).take(self._permutation, axis=1)
        np.fmin(x, np.inf, out=x)  # Turns NaN into infinity, which sorts faster and ties with itself.
        order = np.argsort(x, axis=1)
        flat = order + np.arange(0, x.size, x.shape[1])[:, None]
        sorted_values = x.take(flat)
        if self._is_binary:
            self._auc[features] = _compute_roc_aucs(
                ScoreOrder.from_sorted(order, sorted_values), np.isfinite(x), target.values == 1
            )
        x.ravel()[flat] = _compute_centered_ranks(sorted_values)
        self.explained[features] = np.maximum(target.compute_linear_r2(x), target.compute_neighbor_r2(order))
        self._orders = dict(zip(features.tolist(), order, strict=True))

    @property
    def weights(self) -> Floats:
        """The weight of each of `rows` in the job, corrected for the oversampling of rare classes."""
        data, weights = self._data, np.ones(len(self.rows))
        if self._is_classification and len(self.rows) < data.n_rows:
            y = data.y[self.rows]
            weights = np.bincount(data.y)[y] / np.bincount(y)[y] * (len(y) / data.n_rows)
        return weights if data.weights is None else weights * data.weights[self.rows]

    def get_sort_order(self, feature: int) -> Ints:
        """Return the indices into `rows` that sort them by `feature`."""
        if feature in self._orders:
            return self._orders[feature]
        return np.argsort(self._data.inputs.columns[feature].take(self.rows), kind="stable")

    def build_strongest_features(self) -> list[StrongFeature]:
        return [
            StrongFeature(
                feature=self._data.inputs.features[index].name,
                explained=self.explained[index],
                roc_auc=None if np.isnan(self._auc[index]) else self._auc[index],
            )
            for index in self.strongest_indices
        ]

    def check_target_leakage(self) -> list[Finding]:
        """Return a `target_leak` finding if one feature alone predicts the target almost perfectly."""
        data, size, minority_count = self._data, len(self.rows), self._target.effective_row_count // 2
        leak_threshold = _get_leak_threshold(data.target)
        is_leak = self.explained >= leak_threshold
        is_leak |= self._auc >= 1 - 0.01 * min(minority_count / _MIN_ROWS_PER_CLASS, 1)
        is_leak |= self._is_marked_by_missing
        for index in self.strongest_indices if self._is_binary else ():
            values = data.inputs.columns[index].take(self.rows)
            is_leak[index] |= has_marker_value(values, self._target.values, self.weights)
        # The time is always known, and so is a series' level, from its own past.
        known_columns = data.role_names.get("time"), data.role_names.get("series")
        is_leak &= np.array(
            [feature.name not in known_columns for feature in data.inputs.features], dtype=bool
        )
        if data.times is not None and is_leak.any():
            # Where the target moves smoothly in time, anything that drifts with time seems to explain it.
            explained_by_time = self._target.compute_neighbor_r2(
                np.argsort(data.times[self.rows], kind="stable")[None]
            )
            is_leak &= (1 - self.explained <= (1 - explained_by_time) / 2) | (
                explained_by_time < leak_threshold
            )
        if data.times is not None and isinstance(data.target, RegressionTarget) and is_leak.any():
            # Likewise anything that gives a series' level or season, which its own past gives too.
            is_leak &= 1 - self.explained <= compute_naive_rank_error(data) / 2
        if not is_leak.any() or minority_count < 5:
            return []
        if math.comb(size, minority_count) < _MIN_ODDS_AGAINST_CHANCE * len(self.explained):
            return []
        # A close fit to the only numeric feature is an instrument's calibration curve, and the purpose of the job.
        if (
            len(self.explained) == 1
            and isinstance(data.target, RegressionTarget)
            and not data.inputs.texts
            and not np.array_equal(data.inputs.columns[0], data.y)
        ):
            return []
        names = [
            repr(data.inputs.features[index].name)
            for index in np.flatnonzero(is_leak)[:MAX_REPORTED_FEATURES]
        ]
        subject = f"{names[0]} alone gives" if len(names) == 1 else f"Each of {', '.join(names)} alone gives"
        message = (
            f"{subject} {data.role_names['target']!r} away almost perfectly"
            f"{', by whether it is filled' if self._is_marked_by_missing[is_leak].all() else ''}. {LEAK_ADVICE}"
        )
        return [Finding(code="target_leak", message=message, undermines_answer=True)]
