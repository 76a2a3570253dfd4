"""Exact leave-one-out, and the leave-two-out that nests it, from one search over all rows.

Holding out a row changes the imputation values and the scaling slightly. So extra neighbors are fetched, reranked
under each split's own preprocessing, and accepted only where a bound shows that no other row could be nearer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from engine.data.targets import count_kernel_classes
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.batched import compute_training_imputation_values, count_training_levels
from engine.features.config import PreprocessingConfig
from engine.features.levels import find_retained_levels
from engine.features.moments import compute_mean_and_sd
from engine.features.preprocessor import Preprocessor
from engine.learners.fast_path import (
    CrossValidationFastPath,
    FitOutput,
    FitOutputRequest,
    RefitRequired,
    TestSetPredictions,
)
from engine.learners.neighbors import kernels
from engine.learners.neighbors.knn_model import (
    NeighborVoter,
    estimate_imputation_rounding,
    sum_targets_by_point,
)
from engine.learners.neighbors.params import KnnParams
from engine.learners.neighbors.points import build_row_targets
from engine.learners.neighbors.search import NeighborSearch, find_distinct_rows
from engine.resampling.splits import LeaveOutSplits, Partition, Splits, build_full_split
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.runtime.memo import Memo

_PARTITION_CACHE_SIZE = 4
# A split's sums are computed by subtraction. It is refitted if less than this fraction of a total remains.
_MIN_REMAINING_FRACTION = 1e-3


class KnnLeaveOutFastPath(CrossValidationFastPath):
    def __init__(self, data: TaskData, candidates: Sequence[KnnParams]) -> None:
        self._data, self._candidates = data, candidates
        self._get_memo = lru_cache(_PARTITION_CACHE_SIZE)(lambda partition: Memo())

    def supports_request(self, splits: Splits, request: FitOutputRequest) -> bool:
        return (
            isinstance(splits, LeaveOutSplits)
            and splits.partition.is_single_rows
            and not request.needs_inspection
        )

    def prepare_batches(self, splits: Splits, request: FitOutputRequest) -> int:
        inputs, n_candidates = self._data.inputs, len(self._candidates)
        element_count = (
            len(inputs.numeric_features) + inputs.level_starts[-1] + n_candidates * self._data.n_outputs
        )
        return int(max(BATCH_ELEMENT_COUNT // max(2 * element_count, 64), 1))

    def compute_outputs(
        self, splits: Splits, candidates: Ints, request: FitOutputRequest
    ) -> Iterator[FitOutput | RefitRequired]:
        assert isinstance(splits, LeaveOutSplits)
        data, partition, all_splits = self._data, splits.partition, np.arange(len(splits))
        candidates_by_config = defaultdict(list)
        for candidate in candidates.tolist():
            candidates_by_config[
                PreprocessingConfig.from_params(self._candidates[candidate], "one_hot")
            ].append(candidate)
        has_same_levels = _has_same_levels(data, splits)
        for config, members in candidates_by_config.items():
            member_indices = np.array(members)
            if config.has_selection or (config.degree > 1 and data.inputs.has_missing_values.any()):
                yield RefitRequired(member_indices, all_splits)
                continue
            points = self._get_memo(partition).get(config, partial(_PartitionPoints, data, partition, config))
            imputation_values, multipliers, is_exact = points.compute_split_preprocessing(splits)
            is_exact &= has_same_levels
            if not is_exact.all():
                yield RefitRequired(member_indices, all_splits[~is_exact])
            if is_exact.any():
                voter = NeighborVoter(
                    points.target_sums,
                    [self._candidates[member] for member in members],
                    count_kernel_classes(data.target) > 0,
                    points.zero_tolerance,
                )
                out = points.compute_votes(
                    voter,
                    splits.held_out_blocks[is_exact],
                    imputation_values[is_exact],
                    multipliers[is_exact],
                )
                entries = splits.get_test_entries()
                yield TestSetPredictions(
                    member_indices, entries.take(is_exact[entries.splits]), voter.to_predictions(out)
                )


def _has_same_levels(data: TaskData, splits: Splits) -> Bools:
    """Return whether each of `splits` has the same one-hot columns as its whole partition."""
    counts = np.vstack(
        [count_training_levels(data, split_set) for split_set in (build_full_split(splits.partition), splits)]
    )
    is_same = np.ones(len(splits), dtype=bool)
    for start, stop in pairwise(data.inputs.level_starts.tolist()):
        is_retained = find_retained_levels(counts[:, start:stop])
        has_pool = (counts[:, start:stop] * ~is_retained).any(axis=1)
        is_same &= (is_retained[1:] == is_retained[0]).all(axis=1) & (has_pool[1:] == has_pool[0])
    return is_same


class _PartitionPoints:
    """A partition's rows, in block order, under the preprocessing fitted on all of them."""

    def __init__(self, data: TaskData, partition: Partition, config: PreprocessingConfig) -> None:
        self._data, self._config, rows = data, config, partition.rows_by_block
        transform, x = Preprocessor(data, partition.rows).fit_transform(config._replace(scale=False))
        x = x[np.searchsorted(partition.rows, rows)]
        self._weights = get_weights_or_ones(data.get_training_weights(rows), len(rows))
        self._n_scaled = transform.n_numeric_columns if config.scale else 0
        self._means, self._sds = compute_mean_and_sd(x[:, : self._n_scaled], self._weights)
        self._multipliers = np.ones(x.shape[1])
        self._multipliers[: self._n_scaled] = np.where(self._sds > 0, 1 / self._sds, 0)

        # `first_features` keeps a prefix of the numeric features, so those with missing values are a prefix too.
        self._missing_columns = np.flatnonzero(data.inputs.has_missing_values[transform.numeric_indices])
        self._imputation_values = np.zeros(x.shape[1])
        self._imputation_values[self._missing_columns] = transform.imputation_values[self._missing_columns]
        for column in self._missing_columns.tolist():
            x[:, column] = data.inputs.get_numeric_column(column)[rows]
        self._missing_weights = self._weights @ np.isnan(x[:, : self._n_scaled])

        self._points, self._point_indices = find_distinct_rows(x)
        self._row_targets = build_row_targets(data.y[rows], self._weights, data.target)
        self.target_sums = sum_targets_by_point(self._row_targets, self._point_indices, len(self._points))
        self._scaled = np.where(np.isnan(self._points), self._imputation_values, self._points)
        self._scaled[:, : self._n_scaled] -= self._means
        self._scaled *= self._multipliers
        self._search = NeighborSearch(self._scaled)
        mean_imputed_columns = self._missing_columns if config.impute == "mean" else self._missing_columns[:0]
        self.zero_tolerance = estimate_imputation_rounding(
            (self._imputation_values * self._multipliers)[mean_imputed_columns],
            self._scaled[:, mean_imputed_columns],
        )
        scaled_columns = self._scaled[:, : self._n_scaled]
        self._totals = self.target_sums[:, -2] @ scaled_columns, self.target_sums[:, -2] @ scaled_columns**2

    def compute_split_preprocessing(self, splits: LeaveOutSplits) -> tuple[Floats, Floats, Bools]:
        """Return each split's imputation values and multipliers, and whether they are free of cancellation."""
        imputation_values, multipliers = (
            np.tile(part, (len(splits), 1)) for part in (self._imputation_values, self._multipliers)
        )
        imputation_values[:, self._missing_columns] = compute_training_imputation_values(
            self._data, splits, self._config.impute
        )[:, : len(self._missing_columns)]
        weights, points = self._weights[splits.held_out_blocks], self._point_indices[splits.held_out_blocks]
        weight = (len(self._weights) - weights.sum(axis=1))[:, None]

        # A point's target sum is also a difference: its total minus the held-out rows' contributions.
        is_same = points[:, :, None] == points[:, None, :]
        remaining_rows = self.target_sums[points, -1] - is_same.sum(axis=2)
        remaining_weights = self.target_sums[points, -2] - (is_same * weights[:, None]).sum(axis=2)
        is_exact = ((remaining_rows == 0) | (remaining_weights > _MIN_REMAINING_FRACTION * weights)).all(
            axis=1
        )
        is_exact &= weight[:, 0] > _MIN_REMAINING_FRACTION * len(self._weights)

        scaled = slice(self._n_scaled)
        held_out_values = self._scaled[points, scaled]
        missing_weights = self._missing_weights - np.einsum(
            "sg,sgc->sc", weights, np.isnan(self._points[points, scaled])
        )
        old_imputed, new_imputed = (
            (part[..., scaled] - self._means) * self._multipliers[scaled]
            for part in (self._imputation_values, imputation_values)
        )
        sums = (
            self._totals[0]
            - np.einsum("sg,sgc->sc", weights, held_out_values)
            + missing_weights * (new_imputed - old_imputed)
        )
        squared_sums = (
            self._totals[1]
            - np.einsum("sg,sgc->sc", weights, held_out_values**2)
            + missing_weights * (new_imputed**2 - old_imputed**2)
        )
        variances = np.where(self._sds > 0, squared_sums / weight - (sums / weight) ** 2, 1.0)
        is_exact &= (variances * weight > _MIN_REMAINING_FRACTION * self._totals[1]).all(axis=1)
        multipliers[:, scaled] /= np.sqrt(variances)
        return imputation_values, multipliers, is_exact

    def compute_votes(
        self, voter: NeighborVoter, held_out_rows: Ints, imputation_values: Floats, multipliers: Floats
    ) -> Floats:
        """Return predictions shaped (candidates, held-out rows of each split in turn, outputs)."""
        n_splits, n_held_out = held_out_rows.shape
        queries, split_indices = (
            self._point_indices[held_out_rows.ravel()],
            np.repeat(np.arange(n_splits), n_held_out),
        )
        # Under a split's own preprocessing, a distance is at least (distance - drift) * shrinkage.
        drift = np.linalg.norm((imputation_values - self._imputation_values) * self._multipliers, axis=1)
        shrinkage = np.where(self._multipliers > 0, multipliers / self._multipliers, 1.0).min(axis=1)

        def fetch(entries: Ints, neighbor_count: int) -> tuple[Ints, Floats, Floats]:
            distinct, inverse = np.unique(queries[entries], return_inverse=True)
            neighbor_indices, squared_distances = (
                part[inverse] for part in self._search.find_nearest(self._scaled[distinct], neighbor_count)
            )
            splits = split_indices[entries]
            lower_bounds = (
                np.maximum(np.sqrt(squared_distances[:, -1]) - drift[splits], 0) * shrinkage[splits]
            ) ** 2
            kernels.rerank_neighbors(
                self._points,
                queries[entries],
                splits,
                imputation_values,
                multipliers,
                neighbor_indices,
                squared_distances,
            )
            return neighbor_indices, squared_distances, lower_bounds * (1 - kernels.TIE_TOLERANCE)

        held_out = (
            self._point_indices[held_out_rows[split_indices]],
            self._row_targets[held_out_rows[split_indices]],
        )
        neighbor_count = voter.max_neighbor_count * 9 // 8 + n_held_out + 3
        return voter.compute_outputs(np.arange(len(queries)), fetch, neighbor_count, held_out)
