"""A cheap model that measures how much larger the error is on later rows or new groups than on a job's splits.

It is kernel ridge regression on a bounded sample of rows and features, so its cost does not grow with the table.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.raw_features import SECONDS_PER_DAY
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.resampling.splits import Partition
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.table import Column

_MAX_FEATURE_COUNT = 20
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 40, 400
_MIN_ROWS_PER_UNIT = 8
_MAX_CLASS_COUNT = 10
_FOLD_COUNT = 3
_WINDOW_QUANTILES = 0.55, 0.7, 0.85
_TIME_CLUSTER_COUNT = 12
_PENALTY = 0.3
_TREND_VARIANCE = 10
_TIME_BANDWIDTH = 0.15
"""In standard deviations of the time."""
_HARMONICS = (1.0, 2), (7.0, 3), (365.25, 4)
"""The period in days, and the number of harmonics, of each calendar cycle."""
_MIN_ERROR_RATIO, _MIN_T_STATISTIC = 1.5, 2.5
_MAX_RELATIVE_ERROR = 0.8
"""A model that barely beats a constant on the job's splits has no optimistic estimate to warn about."""

type Split = tuple[Bools, Bools]
"""Masks of the training rows and of the test rows."""


@dataclass(frozen=True)
class ErrorComparison:
    metric_name: str
    job_split_error: float
    """On splits that separate no more than the job's do."""
    strict_split_error: float
    """On later rows, or on new groups."""
    is_clearly_worse: bool


@dataclass(frozen=True, eq=False)
class ReferenceModel:
    data: TaskData
    partition: Partition
    """The blocks of the job's outer splits."""
    explained: Floats
    """Each feature's univariate strength. Only the strongest are used."""
    is_linear: bool
    """Whether the job fits only linear models. Then so does this, and it extrapolates a trend as they do."""

    def compare_new_groups(self, column: Column) -> ErrorComparison | None:
        """Return the errors with and without `column`'s groups kept whole, or None if the rows are too few."""
        rows, groups = self._sample_rows(column)
        if len(rows) < _MIN_ROW_COUNT:
            return None
        linear, local = self._compute_kernels(rows, column)
        trend = np.zeros(len(rows))
        if self._is_feature(column) and column.is_categorical:
            linear += groups[:, None] == groups
        elif self._is_feature(column):
            local += groups[:, None] == groups
        return self._compare_errors(rows, linear, local, trend, _make_folds(groups), groups)

    def compare_later_rows(self, column: Column) -> ErrorComparison | None:
        """Return the errors with and without training only on earlier values of `column`, or None if too few."""
        rows, ranks = self._sample_rows(column)
        if len(rows) < _MIN_ROW_COUNT:
            return None
        linear, local = self._compute_kernels(rows, column)
        trend = np.zeros(len(rows))
        if self._is_feature(column):
            times = column.values[self.data.rows[rows]]
            trend = _standardize(times)
            local += np.exp(-np.abs(trend[:, None] - trend) / _TIME_BANDWIDTH)
            if column.type == "datetime":
                linear += _compute_calendar_kernel(times / SECONDS_PER_DAY)
        starts = np.unique(np.quantile(ranks, _WINDOW_QUANTILES, method="lower"))
        splits = [
            (ranks < start, (ranks >= start) & (ranks < end))
            for start, end in zip(starts, [*starts[1:], math.inf], strict=True)
            if np.mean(ranks < start) >= 1 / _FOLD_COUNT
        ]
        clusters = (ranks - starts[0]) * _TIME_CLUSTER_COUNT // (ranks.max() + 1 - starts[0])
        return self._compare_errors(rows, linear, local, trend, splits, clusters)

    def _is_feature(self, column: Column) -> bool:
        return any(feature.name == column.name for feature in self.data.inputs.features)

    def _sample_rows(self, column: Column) -> tuple[Ints, Ints]:
        """Return a sample of rows, and the rank of each one's value in `column`.

        Rows that share a value are sampled together: a simple random sample of a long table has no two of a group.
        """
        data, rng = self.data, np.random.default_rng(0)
        values = column.values[data.rows]
        rows = np.flatnonzero(~column.missing[data.rows])
        if len(rows) > _MAX_ROW_COUNT:
            rows_per_unit = min(len(rows) / column.n_distinct, _MIN_ROWS_PER_UNIT)
            candidates = values[rng.choice(rows, min(len(rows), 4 * _MAX_ROW_COUNT), replace=False)]
            selected = rng.permutation(np.unique(candidates))[: math.ceil(_MAX_ROW_COUNT / rows_per_unit)]
            rows = rows[np.isin(values[rows], selected)]
            rows = np.sort(rng.choice(rows, min(len(rows), _MAX_ROW_COUNT), replace=False))
        return rows, np.unique(values[rows], return_inverse=True)[1]

    def _compute_kernels(self, rows: Ints, excluded: Column) -> tuple[Floats, Floats]:
        """Return a linear kernel and a radial kernel of `rows`, over the features other than `excluded`."""
        inputs, numeric_columns = self.data.inputs, []
        linear = np.zeros((len(rows), len(rows)))
        feature_count = 0
        for index in np.argsort(-self.explained, kind="stable")[:_MAX_FEATURE_COUNT].tolist():
            if inputs.features[index].name != excluded.name:
                feature_count += 1
                values = inputs.columns[index][rows]
                if inputs.features[index].is_categorical:
                    linear += values[:, None] == values
                else:
                    numeric_columns.append(np.clip(_standardize(values), -4, 4))
        matrix = np.reshape(numeric_columns, (-1, len(rows)))
        linear += matrix.T @ matrix
        squared_norms = linear.diagonal()
        squared_distances = squared_norms[:, None] + squared_norms - 2 * linear
        scale = max(feature_count, 1)
        return 10 + linear / scale, np.exp(-squared_distances / scale * 2)

    def _compare_errors(
        self,
        rows: Ints,
        linear: Floats,
        local: Floats,
        trend: Floats,
        strict_splits: Sequence[Split],
        clusters: Ints,
    ) -> ErrorComparison | None:
        """Return each kind of split's error with its best kernel, paired on the rows that both test."""
        data, blocks = self.data, self.partition.block_indices[rows]
        # A holdout has two blocks, and tests on the second.
        job_splits = [(blocks == 0, blocks == 1)] if self.partition.n_blocks == 2 else _make_folds(blocks)
        is_tested = _get_tested_mask(job_splits, len(rows)) & _get_tested_mask(strict_splits, len(rows))
        targets = _encode_targets(data, rows)
        if is_tested.sum() < _MIN_ROW_COUNT // 4 or not (variance := targets.var(axis=0).sum()):
            return None
        kernels = [linear] if self.is_linear else [linear, linear + local]
        job_errors, strict_errors = (
            min(
                (self._compute_errors(kernel, trend, targets, splits)[is_tested] for kernel in kernels),
                key=np.sum,
            )
            for splits in (job_splits, strict_splits)
        )
        job_error, strict_error = float(job_errors.mean()), float(strict_errors.mean())
        constant_error = np.square(targets - targets.mean(axis=0))[is_tested].sum(axis=1).mean()
        match data.target:
            case RegressionTarget():
                min_variance_fraction = 0.005
                reported = "RMSE", math.sqrt(job_error), math.sqrt(strict_error)
            case ClassificationTarget():
                min_variance_fraction = 0.1
                reported = "Brier score", job_error, strict_error
        is_clearly_worse = bool(
            job_error < _MAX_RELATIVE_ERROR * constant_error
            and strict_error >= _MIN_ERROR_RATIO * job_error
            and strict_error - job_error >= min_variance_fraction * variance
            and _is_increase_significant(job_errors, strict_errors, clusters[is_tested])
        )
        return ErrorComparison(*reported, is_clearly_worse)

    def _compute_errors(
        self, kernel: Floats, trend: Floats, targets: Floats, splits: Sequence[Split]
    ) -> Floats:
        """Return each row's squared error in the split that tests it. `trend` adds a linear term to `kernel`."""
        predictions = np.zeros(targets.shape)
        for train, test in splits:
            if train.any():
                # Trees and kernels do not continue a trend beyond their training rows.
                limited = trend if self.is_linear else np.minimum(trend, trend[train].max())
                columns = kernel.compress(train, axis=1) + _TREND_VARIANCE * np.outer(limited, trend[train])
                system = columns[train] + _PENALTY * np.eye(columns.shape[1])
                predictions[test] = columns[test] @ np.linalg.solve(system, targets[train])
        if isinstance(self.data.target, ClassificationTarget):
            predictions = predictions.clip(0, 1)
        return np.asarray(np.square(predictions - targets).sum(axis=1))


def _standardize(values: Array) -> Floats:
    """Return `values` with mean 0 and variance 1, and with 0 for NaN."""
    is_present = ~np.isnan(values)
    if not is_present.any():
        return np.zeros(len(values))
    scaled = values / (np.abs(values[is_present]).max() or 1)
    return np.where(is_present, scaled - scaled[is_present].mean(), 0) / (scaled[is_present].std() or 1)


def _compute_calendar_kernel(days: Floats) -> Floats:
    """Return the linear kernel of the harmonics of each cycle that `days` spans at least one and a half times."""
    frequencies = [
        harmonic / period
        for period, harmonic_count in _HARMONICS
        for harmonic in range(1, harmonic_count + 1)
        if np.ptp(days) >= 1.5 * period
    ]
    angles = 2 * np.pi * np.outer(days, frequencies)
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    return np.asarray(waves @ waves.T / 4)


def _encode_targets(data: TaskData, rows: Ints) -> Floats:
    """Return (rows, outputs): the centered target, or indicators of one of two classes or of the most frequent."""
    y = data.y[rows]
    match data.target:
        case RegressionTarget():
            return np.asarray((y - y.mean())[:, None])
        case ClassificationTarget(class_count=class_count):
            labels = (
                [1] if class_count == 2 else np.argsort(-np.bincount(y), kind="stable")[:_MAX_CLASS_COUNT]
            )
            return np.asarray(y[:, None] == labels, dtype=np.float64)


def _make_folds(labels: Ints) -> list[Split]:
    """Return random folds in which rows with the same entry in `labels` stay together."""
    units = np.unique(labels, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLD_COUNT
    return [(folds != fold, folds == fold) for fold in range(_FOLD_COUNT)]


def _get_tested_mask(splits: Sequence[Split], row_count: int) -> Bools:
    is_tested = np.zeros(row_count, dtype=bool)
    for train, test in splits:
        is_tested |= test & train.any()
    return is_tested


def _is_increase_significant(job_errors: Floats, strict_errors: Floats, clusters: Ints) -> bool:
    """Return whether a t-test over `clusters` finds the absolute errors larger on the strict splits."""
    indices = np.unique(clusters, return_inverse=True)[1]
    # Roots of the squared errors, so that one badly predicted cluster does not dominate the variance.
    increases = np.bincount(indices, np.sqrt(strict_errors) - np.sqrt(job_errors))
    if len(increases) < _FOLD_COUNT:
        return False
    return bool(increases.mean() > _MIN_T_STATISTIC * increases.std(ddof=1) / math.sqrt(len(increases)))
