"""Fits naive Bayes on many splits at once, by merging the counts and moments of their blocks."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from engine.data.predictions import Predictions
from engine.data.raw_features import RawFeatures
from engine.data.targets import require_classification
from engine.data.task_data import TaskData
from engine.features.batched import compute_training_imputation_values
from engine.features.levels import find_retained_levels
from engine.learners.bayes.naive_model import (
    CenteredRows,
    ClassSums,
    NaiveBayesModels,
    compute_level_log_probabilities,
    smooth_variances,
)
from engine.learners.bayes.params import NaiveBayesParams, is_additive
from engine.learners.bayes.tables import compute_log_priors
from engine.learners.classes import compute_probabilities
from engine.learners.fast_path import (
    CrossValidationFastPath,
    FitOutput,
    FitOutputRequest,
    ModelInspection,
    RefitRequired,
    TestSetPredictions,
    route_failed_fits,
)
from engine.resampling.block_sums import BlockSums, uses_subtraction
from engine.resampling.splits import Partition, Splits
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.runtime.memo import Memo

_PARTITION_CACHE_SIZE = 8
# A split is refitted if a difference of sums is smaller than those sums by this factor.
_MAX_CANCELLATION_RATIO = 1e5


class NaiveBayesFastPath(CrossValidationFastPath):
    def __init__(self, data: TaskData, candidates: Sequence[NaiveBayesParams]) -> None:
        self._data, self._candidates = data, candidates
        self._get_memo = lru_cache(_PARTITION_CACHE_SIZE)(lambda partition: Memo())

    @cached_property
    def _rows(self) -> CenteredRows:
        inputs, n_classes = self._data.inputs, require_classification(self._data.target).class_count
        numeric_count, n_levels = len(inputs.numeric_features), int(inputs.level_starts[-1])
        return CenteredRows.from_features(
            inputs.numeric_matrix, numeric_count, inputs.codes, n_levels, self._data.y, n_classes
        )

    def supports_request(self, splits: Splits, request: FitOutputRequest) -> bool:
        # Imputation values are computed only for columns that have missing values in the dataset.
        probes, inputs = request.probes, self._data.inputs
        return probes is None or not np.isnan(probes.numeric_matrix[:, ~inputs.has_missing_values]).any()

    def prepare_batches(self, splits: Splits, request: FitOutputRequest) -> int:
        return max(
            4 * CACHE_ELEMENT_COUNT // (math.prod(self._rows.sums_shape) * (1 + len(self._candidates) // 4)),
            1,
        )

    def compute_outputs(
        self, splits: Splits, candidates: Ints, request: FitOutputRequest
    ) -> Iterator[FitOutput | RefitRequired]:
        block_sums = self._get_memo(splits.partition).get(
            "sums", lambda: self._build_block_sums(splits.partition)
        )
        training_sums = _TrainingSums(self._data, self._rows, block_sums, splits)
        fits, needs_refit = {}, np.ones((len(splits), len(candidates)), dtype=bool)
        for index, candidate in enumerate(candidates.tolist()):
            if is_additive(params := self._candidates[candidate]):
                models, imputation_values, is_exact = training_sums.fit(params)
                fits[index], needs_refit[:, index] = (models, imputation_values), ~is_exact

        def compute_posteriors(indices: Ints, inputs: RawFeatures, rows: Ints, split_indices: Ints) -> Floats:
            out = np.empty((len(indices), self._data.n_outputs, len(rows)))
            for (models, imputation_values), log_joints in zip(
                map(fits.__getitem__, indices.tolist()), out, strict=True
            ):
                models.write_log_joints(
                    inputs.numeric_matrix, inputs.codes, rows, split_indices, imputation_values, log_joints
                )
            return compute_probabilities(out, self._data.n_outputs)

        def generate_outputs(exact_splits: Ints, indices: Ints) -> Iterator[FitOutput]:
            if request.needs_test_predictions:
                entries = splits.get_test_entries()
                if len(exact_splits) < len(splits):
                    entries = entries.take(np.isin(entries.splits, exact_splits))
                test_probabilities = compute_posteriors(
                    indices, self._data.inputs, entries.rows, entries.splits
                )
                yield TestSetPredictions(
                    candidates[indices], entries, Predictions.from_probabilities(test_probabilities)
                )
            if request.needs_inspection:
                probe_probabilities = None
                if (probes := request.probes) is not None:
                    rows, split_indices = (
                        np.tile(np.arange(probes.n_rows), len(exact_splits)),
                        exact_splits.repeat(probes.n_rows),
                    )
                    probe_probabilities = compute_posteriors(indices, probes, rows, split_indices)
                    probe_probabilities = probe_probabilities.reshape(
                        len(indices), len(exact_splits), probes.n_rows, -1
                    )
                yield ModelInspection(candidates[indices], exact_splits, probe_probabilities, None)

        return route_failed_fits(needs_refit, candidates, generate_outputs)

    def _build_block_sums(self, partition: Partition) -> BlockSums:
        """Return the unweighted sums of `partition`, followed by the weighted ones if there are weights."""
        centered_rows, weights = self._rows, self._data.weights

        def compute_sums(rows: Ints, bins: Ints, n_bins: int) -> Floats:
            weightings = [np.ones(len(rows))] + ([] if weights is None else [weights[rows]])
            return np.hstack(
                [centered_rows.compute_sums(rows, bins, n_bins, w).reshape(n_bins, -1) for w in weightings]
            )

        return BlockSums(
            partition,
            math.prod(centered_rows.sums_shape) * (1 if weights is None else 2),
            compute_rows=lambda rows: compute_sums(rows, np.arange(len(rows)), len(rows)),
            sum_rows=lambda rows: compute_sums(rows, np.zeros(len(rows), np.intp), 1)[0],
        )


class _TrainingSums:
    """The sufficient statistics of each training set in one batch of splits."""

    def __init__(self, data: TaskData, rows: CenteredRows, block_sums: BlockSums, splits: Splits) -> None:
        self._data, self._splits, self._centers = data, splits, rows.centers
        self._sums_by_strategy: dict[str, tuple[ClassSums, ClassSums]] = {}
        sums = block_sums.compute_training_sums(splits).reshape(len(splits), -1, *rows.sums_shape)
        self._unweighted, self._weighted = sums[:, 0], sums[:, -1]
        self._grand_total = None
        if uses_subtraction(splits):
            self._grand_total = block_sums.grand_total.reshape(1, -1, *rows.sums_shape)[:, -1]
        if data.weights is not None:
            # Counts subtract exactly, so a zero count identifies a weight that is only rounding error.
            self._weighted = np.where(
                (self._unweighted == 0) | (self._unweighted[..., :1] == 0), 0, self._weighted
            )
            moment_slice = slice(1, 1 + 2 * rows.centers.shape[1])
            self._weighted[..., moment_slice] = sums[:, -1, :, moment_slice]
        self._pooled = self._pool_levels()

    def _get_class_sums(self, impute: str) -> tuple[ClassSums, ClassSums]:
        """Return the unweighted and the weighted sums, with missing values imputed by the strategy `impute`."""
        if impute not in self._sums_by_strategy:
            imputation_values = np.zeros((len(self._splits), self._centers.shape[1]))
            imputation_values[:, self._data.inputs.has_missing_values] = compute_training_imputation_values(
                self._data, self._splits, impute
            )
            unweighted = ClassSums(self._unweighted, self._centers, imputation_values)
            weighted = (
                unweighted
                if self._data.weights is None
                else ClassSums(self._weighted, self._centers, imputation_values)
            )
            self._sums_by_strategy[impute] = unweighted, weighted
        return self._sums_by_strategy[impute]

    def fit(self, params: NaiveBayesParams) -> tuple[NaiveBayesModels, Floats, Bools]:
        """Return each split's model and imputation values, and whether the model is as precise as a refit."""
        inputs, (unweighted, weighted) = self._data.inputs, self._get_class_sums(params.impute)
        n_features = params.first_features or len(inputs.features)
        overall_variances = unweighted.overall_variances * (inputs.numeric_features < n_features)
        units = weighted.overall_variances if params.scale else 1.0
        variances = smooth_variances(weighted.variances, overall_variances, units, params.var_smoothing)

        counts, pooled_level_counts, is_known = self._pooled
        is_known = is_known & np.repeat(
            inputs.categorical_features < n_features, np.diff(inputs.level_starts)
        )
        weight_scale = (unweighted.weights.sum(axis=1) / weighted.weights.sum(axis=1))[:, None]
        totals = weighted.weights * weight_scale
        level_log_probabilities = compute_level_log_probabilities(
            counts * weight_scale, totals, pooled_level_counts, is_known, params.alpha
        )

        operand_magnitudes, is_exact = weighted.mean_squares, np.ones(len(self._splits), dtype=bool)
        if self._grand_total is not None:
            total_sums = ClassSums(self._grand_total, self._centers, unweighted.imputation_values[:1])
            operand_magnitudes = operand_magnitudes + total_sums.get_statistic(1) / weighted.divisors
            if self._data.weights is not None:
                for remaining, total in (
                    (weighted.weights, total_sums.weights),
                    (weighted.level_weights, total_sums.level_weights),
                ):
                    is_exact &= ((remaining == 0) | (remaining * _MAX_CANCELLATION_RATIO > total)).all(
                        axis=(1, 2)
                    )
                is_exact &= ((weighted.weights > 0) == (unweighted.weights > 0)).all(axis=(1, 2))
            # A variance can cancel to zero. The column is known to be constant only if nothing was subtracted.
            has_zero_variance = (unweighted.overall_variances == 0) & total_sums.get_statistic(1).any(axis=1)
            is_exact &= ~has_zero_variance.any(axis=1)
        is_exact &= (operand_magnitudes <= _MAX_CANCELLATION_RATIO * variances).all(axis=(1, 2))
        models = NaiveBayesModels(
            compute_log_priors(weighted.weights[..., 0]), weighted.means, variances, level_log_probabilities
        )
        return models, unweighted.imputation_values, is_exact

    def _pool_levels(self) -> tuple[Floats, Ints, Bools]:
        """Return each level's pooled class weights, its category's pooled level count, and whether it is known."""
        levels = slice(1 + 3 * self._centers.shape[1], None)
        counts, weights = self._unweighted[..., levels].sum(axis=1), self._weighted[..., levels].copy()
        pooled_level_counts, is_known = np.empty(counts.shape, np.intp), np.empty(counts.shape, bool)
        for start, stop in pairwise(self._data.inputs.level_starts.tolist()):
            is_retained, category_weights = (
                find_retained_levels(counts[:, start:stop]),
                weights[..., start:stop],
            )
            has_pool = (counts[:, start:stop] * ~is_retained).any(axis=1, keepdims=True)
            category_weights[...] = np.where(
                is_retained[:, None],
                category_weights,
                (category_weights * ~is_retained[:, None]).sum(axis=2, keepdims=True),
            )
            pooled_level_counts[:, start:stop] = is_retained.sum(axis=1, keepdims=True) + has_pool
            is_known[:, start:stop] = is_retained | has_pool
        return weights, pooled_level_counts, is_known
