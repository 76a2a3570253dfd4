"""Rows sorted by score with ties grouped: the input of every curve and rank metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from engine.runtime.arrays import Bools, Floats, Ints


class ScoreOrder(NamedTuple):
    """Arrays shaped (vectors, rows). A score vector is one candidate's scores for one class."""

    rows: Ints
    """Row indices by descending score."""
    is_new: Bools
    """Whether the score at that index differs from the previous one."""

    @classmethod
    def from_scores(cls, scores: Floats) -> Self:
        rows = np.argsort(-scores, axis=-1)
        return cls.from_sorted(rows, scores.take(rows + np.arange(0, rows.size, rows.shape[1])[:, None]))

    @classmethod
    def from_sorted(cls, rows: Ints, sorted_scores: Floats) -> Self:
        is_new = np.ones(rows.shape, bool)
        np.not_equal(sorted_scores[:, 1:], sorted_scores[:, :-1], out=is_new[:, 1:])
        return cls(rows.astype(np.uint32), is_new)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Runs of equal scores in descending order, in one segment for each score vector and part."""

    negatives: Floats
    positives: Floats
    """The negative and the positive weight of each run."""
    false_positives: Floats
    true_positives: Floats
    """The cumulative negative and positive weight through each run, within its segment."""
    segment_starts: Ints
    """The index of each segment's first run, followed by the number of runs."""
    row_bins: Ints
    """(vectors, rows): twice the row's run index, plus one if the row is positive."""
    order: ScoreOrder
    row_scores: Floats | None

    @classmethod
    def from_order(
        cls,
        order: ScoreOrder,
        is_positive: Bools,
        weights: Floats | None,
        parts: Ints | None = None,
        n_parts: int = 1,
        row_scores: Floats | None = None,
    ) -> Self:
        """`is_positive` is (vectors, rows). `order` and `weights` have that shape, or one vector for all."""
        from engine.metrics.kernels import group_tied_scores

        part_indices, starts = np.zeros(is_positive.shape[1], np.uint32), np.zeros(n_parts, np.int64)
        if parts is not None and n_parts > 1:
            part_indices[:], starts[1:] = parts, np.bincount(parts, minlength=n_parts).cumsum()[:-1]
        weight_vectors = np.array(() if weights is None else weights, np.float64, ndmin=2, order="C")
        runs, segment_starts, row_bins = group_tied_scores(
            *order, is_positive, weight_vectors, part_indices, starts
        )
        return cls(runs[0], runs[1], runs[2], runs[3], segment_starts, row_bins, order, row_scores)

    @classmethod
    def from_scores(cls, scores: Floats, is_positive: Bools, weights: Floats | None) -> Self:
        """Return a ranking with one segment, from `scores` shaped (rows,)."""
        return cls.from_order(
            ScoreOrder.from_scores(scores[None]), is_positive[None].copy(), weights, row_scores=scores
        )

    @cached_property
    def scores(self) -> Floats:
        """The score of each run, for a ranking built by `from_scores`."""
        assert self.row_scores is not None
        return self.row_scores[self.order.rows[self.order.is_new]]

    def compute_areas(self) -> Floats:
        """Return (2, segments): ROC AUC and average precision, or NaN where undefined."""
        from engine.metrics.kernels import compute_segment_areas

        negatives_above = self.false_positives - self.negatives
        return compute_segment_areas(
            self.true_positives, negatives_above, self.false_positives, self.segment_starts
        ).clip(0, 1)

    @property
    def total_positives(self) -> Floats:
        """The positive weight of each segment."""
        return self._get_segment_last(self.true_positives)

    @property
    def total_negatives(self) -> Floats:
        return self._get_segment_last(self.false_positives)

    def _get_segment_last(self, per_run: Floats) -> Floats:
        return np.where(
            self.segment_starts[1:] > self.segment_starts[:-1], per_run[self.segment_starts[1:] - 1], 0.0
        )

    def sum_by_segment(self, per_run: Floats) -> Floats:
        """Return the sum of `per_run` within each segment."""
        is_nonempty = self.segment_starts[1:] > self.segment_starts[:-1]
        totals = np.zeros(len(is_nonempty))
        totals[is_nonempty] = np.add.reduceat(per_run, self.segment_starts[:-1][is_nonempty])
        return totals

    def sum_suffixes(self, per_run: Floats) -> Floats:
        """Return, for each run, the sum of `per_run` over it and the later runs of its segment."""
        cumulative = per_run.cumsum()
        return np.asarray(self.to_runs(self._get_segment_last(cumulative)) - cumulative + per_run)

    def to_runs(self, per_segment: Floats) -> Floats:
        return per_segment if len(per_segment) == 1 else per_segment.repeat(np.diff(self.segment_starts))

    def to_rows(self, for_positive: Floats, for_negative: Floats) -> Floats:
        """Return (vectors, rows): `for_positive` or `for_negative` at each row's run, with NaN replaced by zero."""
        bin_values = np.column_stack([for_negative, for_positive])
        bin_values[np.isnan(bin_values)] = 0.0
        return bin_values.take(self.row_bins)
