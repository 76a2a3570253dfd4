"""Reducing inner predictions to each search's score for each candidate, in the task that made them.

A search is the tuning done for one training set.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import get_positive_index
from engine.data.task_data import TaskData
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.evaluator import SplitBatch
from engine.fitting.search import Search
from engine.learners.fast_path import FitOutput, SquaredErrors, TestSetPredictions
from engine.metrics.base import Metric, sum_by_part
from engine.resampling.sampling_units import renumber_labels
from engine.resampling.splits import LeaveOutSplits, Partition
from engine.runtime.arrays import Floats, Ints

SearchAssignment = int | Literal["other_block", "own_split"]
"""Assigns a prediction to a search.

An integer is the search's index. With `other_block` two blocks were held out, and the predictions for each belong
to the search that holds out the other. With `own_split` each split is a separate search.
"""


@dataclass(frozen=True, eq=False)
class MetricTotals:
    """The sufficient statistics of a metric, for a subset of the candidates and searches."""

    candidates: Ints
    searches: Ints
    sums: Floats
    """(candidates, searches, totals)."""
    cross_products: Floats | None
    """For standard errors: the cross products of each inner split's [1, totals]."""


@dataclass(frozen=True, eq=False)
class RetainedPredictions:
    """Unreduced predictions, for what totals cannot give: pooled ranks and tuned thresholds."""

    candidates: Ints
    searches: Ints
    split_indices: Ints
    rows: Ints
    predictions: Predictions


def requires_retained_predictions(search: Search) -> bool:
    return search.tunes_threshold or search.metric.pooling == "pooled"


@dataclass(frozen=True, eq=False)
class Scorer:
    """Reduces the predictions of some fits to the totals of the search's metric."""

    metric: Metric
    decision_rule: DecisionRule
    retains_predictions: bool
    """Whether the predictions are returned unreduced, instead of their totals."""
    needs_standard_errors: bool
    """Whether standard errors are required."""
    assignment: SearchAssignment
    first_search: int = 0

    @classmethod
    def from_search(
        cls, search: Search, data: TaskData, assignment: SearchAssignment, first_search: int = 0
    ) -> Scorer:
        decision_rule = (
            search.get_fixed_rule(data) if search.metric.prediction_type == "labels" else DecisionRule()
        )
        needs_standard_errors = search.rule == "one_standard_error"
        return cls(
            search.metric,
            decision_rule,
            requires_retained_predictions(search),
            needs_standard_errors,
            assignment,
            first_search,
        )

    @classmethod
    def from_final_search(cls, search: Search, data: TaskData) -> Scorer:
        """Return the scorer of the search on all rows, whose standard errors are always reported."""
        return replace(cls.from_search(search, data, 0), needs_standard_errors=True)

    def _get_search_indices(self, batch: SplitBatch, splits: Ints, blocks: Ints) -> Ints:
        if self.assignment == "other_block":
            assert isinstance(batch.splits, LeaveOutSplits)
            held_out_blocks = batch.splits.held_out_blocks
            return np.asarray((held_out_blocks[:, 0] + held_out_blocks[:, 1])[splits] - blocks)
        return (
            batch.split_indices[splits]
            if self.assignment == "own_split"
            else np.full(len(splits), self.assignment)
        )

    def __call__(self, batch: SplitBatch, fit_output: FitOutput) -> MetricTotals | RetainedPredictions:
        data = batch.data
        if isinstance(fit_output, SquaredErrors):
            searches = (
                self._get_search_indices(batch, fit_output.splits, fit_output.blocks) + self.first_search
            )
            sums = np.repeat(
                self._compute_zero_error_sums(data, batch.splits.partition)[None, fit_output.blocks],
                len(fit_output.sums),
                0,
            )
            sums[..., 0] = fit_output.sums
            runs = _label_runs(fit_output.splits, searches)
            return self._aggregate_splits(
                fit_output.candidates, searches[_find_run_starts(runs)], _sum_rows(sums, runs)
            )
        assert isinstance(fit_output, TestSetPredictions)
        entries = fit_output.entries
        searches = self._get_search_indices(batch, entries.splits, entries.blocks) + self.first_search
        if self.retains_predictions:
            return RetainedPredictions(
                fit_output.candidates,
                searches,
                _label_runs(entries.splits, searches),
                entries.rows,
                fit_output.predictions,
            )
        predictions = self.decision_rule.apply(fit_output.predictions)
        split_indices = (
            _label_runs(entries.splits, searches)
            if self.needs_standard_errors or self.metric.pooling != "sums"
            else None
        )
        return self.compute_totals(
            data,
            RetainedPredictions(fit_output.candidates, searches, searches, entries.rows, predictions),
            split_indices,
        )

    def compute_totals(
        self, data: TaskData, retained: RetainedPredictions, split_indices: Ints | None
    ) -> MetricTotals:
        """Return the totals of `retained`. `split_indices` gives each entry's inner split, if totals need it."""
        parts = renumber_labels(retained.searches) if split_indices is None else split_indices
        n_parts = int(parts.max()) + 1
        sums = self.metric.compute_sums(data.truth.take(retained.rows), retained.predictions, parts, n_parts)
        first_output = retained.predictions.values[..., 0]
        if not np.isfinite(first_output.sum()):
            sums[sum_by_part(~np.isfinite(first_output), parts, n_parts) > 0] = np.nan
        search_of_part = np.empty(n_parts, dtype=np.intp)
        search_of_part[parts] = retained.searches
        if split_indices is None:
            return MetricTotals(retained.candidates, search_of_part, sums, None)
        return self._aggregate_splits(retained.candidates, search_of_part, sums)

    def _compute_zero_error_sums(self, data: TaskData, partition: Partition) -> Floats:
        """Return the totals of each block of `partition` for a model with zero error."""

        def compute() -> Floats:
            ground_truth = data.truth.take(partition.rows)
            return self.metric.compute_sums(
                ground_truth,
                Predictions.from_predicted_values(ground_truth.y),
                partition.block_indices,
                partition.n_blocks,
            )

        return partition.get_memo(data).get(self.metric.name, compute)

    def _aggregate_splits(self, candidates: Ints, search_of_split: Ints, sums: Floats) -> MetricTotals:
        parts = renumber_labels(search_of_split)
        searches = np.flatnonzero(np.bincount(search_of_split))
        cross_products = None
        if self.needs_standard_errors:
            padded = _prepend_counts(self.metric, sums)
            if len(searches) == 1:
                cross_products = (padded.transpose(0, 2, 1) @ padded)[:, None]
            else:
                products = (padded[..., :, None] * padded[..., None, :]).reshape(*sums.shape[:2], -1)
                cross_products = _sum_rows(products, parts).reshape(
                    len(sums), len(searches), padded.shape[-1], -1
                )
        return MetricTotals(candidates, searches, _sum_rows(sums, parts), cross_products)


def _label_runs(splits: Ints, searches: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum((splits[1:] != splits[:-1]) | (searches[1:] != searches[:-1]))])


def _find_run_starts(runs: Ints) -> Ints:
    return np.flatnonzero(np.diff(runs, prepend=-1))


def _sum_rows(values: Floats, parts: Ints) -> Floats:
    return sum_by_part(values.transpose(0, 2, 1), parts, int(parts.max()) + 1).transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays shaped (searches, candidates)."""

    values: Floats
    standard_errors: Floats | None
    decision_rule: DecisionRule


class ScoreAccumulator:
    """Accumulates the results of `Scorer`."""

    def __init__(self, data: TaskData, search: Search, n_searches: int) -> None:
        self._data, self._search = data, search
        self._shape = len(search.candidates), n_searches
        self._sums: Floats | None = None
        self._cross_products: Floats | None = None
        self._retained: list[RetainedPredictions] = []

    def add(self, parts: Iterable[MetricTotals | RetainedPredictions]) -> None:
        for part in parts:
            if isinstance(part, RetainedPredictions):
                self._retained.append(part)
                continue
            indices = part.candidates[:, None], part.searches
            if self._sums is None:
                self._sums = np.zeros((*self._shape, part.sums.shape[-1]))
            self._sums[indices] += part.sums
            if part.cross_products is not None:
                if self._cross_products is None:
                    self._cross_products = np.zeros((*self._shape, *part.cross_products.shape[2:]))
                self._cross_products[indices] += part.cross_products

    def compute_scores(self, decision_rule: DecisionRule | None = None) -> Scores:
        """Return the scores. Each search tunes each candidate's decision rule, unless `decision_rule` is given."""
        pooled = np.full(self._shape, np.nan)
        decision_rule = (
            self._score_retained(pooled, decision_rule)
            if self._retained
            else self._search.get_fixed_rule(self._data)
        )
        if self._sums is None:
            return Scores(pooled.T, None, decision_rule)
        metric = self._search.metric
        values = pooled if metric.pooling == "pooled" else metric.compute_from_sums(self._sums)
        values = np.where(np.isnan(self._sums[..., 0]), np.nan, values)
        errors = (
            None
            if self._cross_products is None
            else _compute_standard_errors(metric, self._sums, self._cross_products).T
        )
        return Scores(values.T, errors, decision_rule)

    def _score_retained(self, pooled: Floats, given_rule: DecisionRule | None) -> DecisionRule:
        """Add the totals of the retained predictions, write their scores to `pooled`, and return their rules."""
        search, data = self._search, self._data
        tunes = search.tunes_threshold and given_rule is None
        thresholds = np.full(self._shape[::-1], search.fixed_threshold)
        decision_rule = (
            DecisionRule(get_positive_index(data.target), thresholds)
            if tunes
            else given_rule or search.get_fixed_rule(data)
        )
        scorer = Scorer.from_final_search(search, data)
        for candidate in range(self._shape[0]):
            parts = [
                (retained, int(index_in_part[0]))
                for retained in self._retained
                if len(index_in_part := np.flatnonzero(retained.candidates == candidate))
            ]
            offsets = np.cumsum([0, *(retained.split_indices[-1] + 1 for retained, _ in parts)])
            split_indices = np.concatenate(
                [
                    retained.split_indices + offset
                    for (retained, _), offset in zip(parts, offsets, strict=False)
                ]
            )
            searches = np.concatenate([retained.searches for retained, _ in parts])
            rows = np.concatenate([retained.rows for retained, _ in parts])
            predictions = Predictions.concatenate(
                [retained.predictions.take_candidates(index_in_part) for retained, index_in_part in parts]
            )
            order = np.argsort(searches, kind="stable")
            for entries in np.split(order, _find_run_starts(searches[order])[1:]):
                index, ground_truth, search_predictions = (
                    searches[entries[0]],
                    data.truth.take(rows[entries]),
                    predictions.take(entries),
                )
                if tunes:
                    thresholds[index, candidate] = DecisionRule.tune(
                        search.threshold, ground_truth, search_predictions
                    ).threshold
                search_predictions = decision_rule[index, candidate].apply(search_predictions)
                if search.metric.pooling == "pooled" and np.isfinite(search_predictions.values).all():
                    pooled[candidate, index] = search.metric.score(ground_truth, search_predictions)
                search_part = RetainedPredictions(
                    np.array([candidate]),
                    searches[entries],
                    entries,
                    rows[entries],
                    search_predictions.map(lambda array: array[None]),
                )
                self.add([scorer.compute_totals(data, search_part, renumber_labels(split_indices[entries]))])
        return decision_rule


def _prepend_counts(metric: Metric, sums: Floats) -> Floats:
    """Return each split's `sums` preceded by a count: one, or zero where `metric` is undefined on the split."""
    counts = sums[..., 1:] if metric.pooling != "sums" else np.ones_like(sums[..., :1])
    return np.concatenate([counts, sums], axis=-1)


def compute_standard_error(metric: Metric, sums: Floats) -> float:
    """Return the standard error of one candidate's score, from the (splits, totals) `sums` of its inner splits."""
    padded = _prepend_counts(metric, sums)
    return float(_compute_standard_errors(metric, sums.sum(axis=0), padded.T @ padded))


def _compute_standard_errors(metric: Metric, sums: Floats, cross_products: Floats) -> Floats:
    """Return delta-method standard errors over the inner splits. For a mean of k equal folds, that is SD / √k."""
    count = cross_products[..., 0, 0]
    scatter = cross_products[..., 1:, 1:] - sums[..., :, None] * sums[..., None, :] / count[..., None, None]
    steps = 1e-5 * np.sqrt(np.einsum("...ii->...i", cross_products)[..., 1:])
    perturbations = steps[..., None] * np.eye(sums.shape[-1])
    changes = metric.compute_from_sums(sums[..., None, :] + perturbations) - metric.compute_from_sums(
        sums[..., None, :] - perturbations
    )
    gradient = np.where(steps > 0, changes / (2 * steps), 0)
    variance = np.einsum("...i,...ij,...j->...", gradient, scatter, gradient) * count / (count - 1)
    return np.asarray(np.sqrt(np.maximum(variance, 0)))
