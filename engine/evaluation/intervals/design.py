"""The sampling design: which predictions were scored, and which of them count as independent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from engine.data.predictions import OutOfFold
from engine.data.task_data import GroundTruth, TaskData, get_weights_or_ones
from engine.resampling.sampling_units import renumber_labels
from engine.runtime.arrays import Bools, Floats, Ints

TIME_BLOCK_COUNT = 10
_SEGMENT_COUNT = 3
# Further repeats score the same rows again, and barely change the variance.
_TARGET_SAMPLE_SIZE = 50_000


@dataclass(frozen=True, eq=False)
class Clustering:
    """One grouping of the sample's entries into independent units."""

    unit_name: str
    count: int
    cluster_indices: Ints | None
    """The index of each entry's (repeat, unit) pair, or None if every entry is a unit."""
    reuse_factor: float
    """Converts the clusters' sum of squares into a variance, given that repeats score the same units again."""

    def sum_by_cluster(self, per_entry: Floats) -> Floats:
        return per_entry if self.cluster_indices is None else np.bincount(self.cluster_indices, per_entry)

    def compute_variance(self, influence: Floats) -> float:
        totals = self.sum_by_cluster(influence)
        return float(totals @ totals) * self.reuse_factor


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """An entry is one row's prediction in one split. Entries are in order of split."""

    data: TaskData
    rows: Ints
    splits: Ints
    repeat_of_split: Ints
    n_train: float
    """The mean number of distinct rows that a split trains on."""
    n_test: float

    @classmethod
    def from_out_of_fold(cls, data: TaskData, out_of_fold: OutOfFold, n_train: float) -> Self:
        n_test = len(out_of_fold.rows) / out_of_fold.n_splits
        return cls(data, out_of_fold.rows, out_of_fold.splits, out_of_fold.repeat_of_split, n_train, n_test)

    def take(self, entries: Ints) -> SamplingDesign:
        return replace(self, rows=self.rows[entries], splits=self.splits[entries])

    @property
    def n_splits(self) -> int:
        return len(self.repeat_of_split)

    @property
    def n_repeats(self) -> int:
        return int(self.repeat_of_split[-1]) + 1

    @property
    def test_train_ratio(self) -> float:
        """The mean size of a test set over that of a training set, whichever entries are scored."""
        return self.n_test / self.n_train

    @cached_property
    def truth(self) -> GroundTruth:
        return self.data.truth.take(self.rows)

    @cached_property
    def repeats(self) -> Ints:
        """Each entry's repeat."""
        return self.repeat_of_split[self.splits]

    def _get_entries_through_repeat(self, entry: int) -> slice:
        """Return the entries from the first one to the end of the repeat that contains `entry`."""
        repeat = self.repeat_of_split[self.splits[min(entry, len(self.splits) - 1)]]
        return slice(int(self.splits.searchsorted(self.repeat_of_split.searchsorted(repeat, "right"))))

    @cached_property
    def first_repeat(self) -> slice:
        return self._get_entries_through_repeat(0)

    @cached_property
    def sample(self) -> slice:
        """The leading repeats, from which variances are estimated."""
        return self._get_entries_through_repeat(_TARGET_SAMPLE_SIZE)

    @cached_property
    def sample_truth(self) -> GroundTruth:
        return self.truth.take(self.sample)

    @cached_property
    def window_clustering(self) -> Clustering | None:
        """A backtest's windows, merged into consecutive blocks if many. None unless it has two or more.

        Errors from one origin accumulate the same shocks, in every series, so only whole windows are independent.
        """
        if (backtest := self.data.backtest) is None:
            return None
        windows = renumber_labels(backtest.windows[self.rows])
        if (window_count := int(windows.max()) + 1) < 2:
            return None
        count = min(window_count, TIME_BLOCK_COUNT)
        overlap = 1 + (backtest.overlap - 1) * count / window_count
        return Clustering("windows", count, windows.astype(np.int64) * count // window_count, overlap)

    def compute_segment_variance(self, influence: Floats) -> float:
        """Return a backtest's variance if the early, middle and late steps of a window were perfectly correlated.

        It bounds the variance between whole windows, and is far less often small by chance.
        """
        windows, backtest = self.window_clustering, self.data.backtest
        assert windows is not None and windows.cluster_indices is not None and backtest is not None
        steps = np.unique(backtest.steps[self.rows], return_inverse=True)[1]
        count = min(int(steps.max()) + 1, _SEGMENT_COUNT)
        segments = windows.cluster_indices * count + steps * count // (int(steps.max()) + 1)
        totals = np.bincount(segments, influence, windows.count * count).reshape(-1, count)
        return float(totals.var(axis=0, ddof=1).sum()) * totals.size * windows.reuse_factor

    @cached_property
    def clusterings(self) -> list[Clustering]:
        """A panel has two clusterings, and the one that gives the wider interval is used."""
        data, clusterings = self.data, []
        if data.groups is not None:
            clusterings.append(self._build_clustering(data.groups[self.rows], "groups"))
        if data.series is not None and data.series.max() + 1 >= TIME_BLOCK_COUNT:
            clusterings.append(self._build_clustering(data.series[self.rows], "series"))
        if self.window_clustering:
            return [self.window_clustering, *(clusterings or [self._row_clustering])]
        if data.times is not None:
            times = renumber_labels(data.times[self.rows]).astype(np.int64)
            blocks = self._build_clustering(times * TIME_BLOCK_COUNT // (int(times.max()) + 1), "periods")
            # A panel that is tested at only a few times has too few periods to estimate a variance.
            clusterings += [blocks] if not clusterings or blocks.count >= TIME_BLOCK_COUNT // 2 else []
        return clusterings or [self._row_clustering]

    @cached_property
    def _row_clustering(self) -> Clustering:
        if self.n_repeats == 1:
            return Clustering("rows", len(self.rows), None, 1.0)
        counts = np.bincount(self.rows).astype(np.float64)
        reuse_factor = float(counts @ counts) * self.sample.stop / len(self.rows) ** 2
        return Clustering("rows", int(np.count_nonzero(counts)), None, reuse_factor)

    def _build_clustering(self, labels: Ints, unit_name: str) -> Clustering:
        units = renumber_labels(labels)
        count = int(units.max()) + 1
        if self.n_repeats == 1:
            return Clustering(unit_name, count, units, 1.0)
        pairs = self.repeats[self.sample] * count + units[self.sample]
        _, cluster_indices, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        counts = np.bincount(units).astype(np.float64)
        reuse_factor = float(counts @ counts) / float(sizes @ sizes) * (self.sample.stop / len(units)) ** 2
        return Clustering(unit_name, count, cluster_indices, reuse_factor)

    def compute_kish_size(self, units: Clustering, mask: Bools | None = None) -> float:
        """Return Kish's effective number of `units` among the sampled entries in `mask`."""
        weights = self.sample_truth.weights
        if weights is None and units.cluster_indices is None:
            return (self.sample.stop if mask is None else int(np.count_nonzero(mask))) / units.reuse_factor
        entry_weights = get_weights_or_ones(weights, self.sample.stop)
        entry_weights = entry_weights if mask is None else entry_weights * mask
        return float(entry_weights.sum()) ** 2 / (units.compute_variance(entry_weights) or 1.0)

    def compute_effective_unit_count(self, mask: Bools | None = None) -> float:
        """Return Kish's effective sample size, in independent units, of the sampled entries in `mask`."""
        return min(self.compute_kish_size(units, mask) for units in self.clusterings)

    def compute_effective_row_count(
        self, influence: Floats, variance: float, mask: Bools | None = None
    ) -> float:
        """Return the effective row count: near the unit count if errors within a unit correlate, else the row count."""
        count = self.compute_effective_unit_count(mask)
        if variance > 0 and self.clusterings[0].cluster_indices is not None:
            inverse_design_effect = min(self._row_clustering.compute_variance(influence) / variance, 1.0)
            count = max(count, self.compute_kish_size(self._row_clustering, mask) * inverse_design_effect)
        return max(count, 1.0)
