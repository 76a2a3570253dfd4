"""Exhaustive search: every candidate is scored on every inner split, and one is selected."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.evaluator import Evaluator, FitRequest, SplitBatch
from engine.fitting.score_accumulator import (
    MetricTotals,
    RetainedPredictions,
    ScoreAccumulator,
    Scorer,
    Scores,
    requires_retained_predictions,
)
from engine.fitting.search import Search
from engine.fitting.selected_models import CandidateScores, SearchResult, SelectedModels, encode_one_hot
from engine.fitting.strategy import OuterEvaluation, SearchStrategy, join_out_of_fold
from engine.learners.fast_path import FitOutput, FitOutputRequest, TestSetPredictions
from engine.resampling.defaults import has_remaining_folds
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import BootstrapSplits, LeaveOutSplits, Partition, Splits, build_full_split
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.schema import Finding

_PAIRS_PER_BATCH = BATCH_ELEMENT_COUNT // 8
"""Each pair of held-out blocks takes about eight array elements, in indices and sums."""
_TIE_ERROR_IN_SDS = 1e-9


def uses_outer_folds(data: TaskData, search: Search, outer: Splits) -> bool:
    """Return True if the inner folds of each training set of `outer` are the other outer folds."""
    if search.inner is None or not has_remaining_folds(outer):
        return False
    if search.inner.spec.method == "leave_one_out":
        return np.array_equal(
            search.inner.build_splits(data, 0).batches[0].partition.block_indices,
            outer.partition.block_indices,
        )
    return search.inner.spec.method == "remaining_folds"


@dataclass(frozen=True, eq=False)
class _SelectedPredictionsReducer:
    """Retains the predictions of each split's selected candidate. With `scorer`, it also scores all candidates."""

    split_ids: Ints
    selected: Ints | None = None
    scorer: Scorer | None = None

    def __call__(
        self, batch: SplitBatch, fit_output: FitOutput
    ) -> tuple[Ints, Ints, Predictions, MetricTotals | RetainedPredictions | None]:
        assert isinstance(fit_output, TestSetPredictions)
        scored = self.scorer(batch, fit_output) if self.scorer else None
        splits, rows = batch.split_indices[fit_output.entries.splits], fit_output.entries.rows
        if self.selected is None:
            return self.split_ids[splits], rows, fit_output.predictions.take_candidates(0), scored
        output_index = np.full(int(max(self.selected.max(), fit_output.candidates.max())) + 1, -1)
        output_index[fit_output.candidates] = np.arange(len(fit_output.candidates))
        candidate_of_entry = output_index[self.selected[splits]]
        entries = np.flatnonzero(candidate_of_entry >= 0)
        predictions = fit_output.predictions.map(lambda array: array[candidate_of_entry[entries], entries])
        return self.split_ids[splits[entries]], rows[entries], predictions, scored


class Tuner(SearchStrategy):
    """Reduces inner predictions to scores in the task that makes them, so memory is independent of the grid."""

    def __init__(self, data: TaskData, search: Search, seed: int) -> None:
        super().__init__(data, search, seed)
        self.evaluator = Evaluator(data, search.candidates, seed)
        self._all_indices = np.arange(len(search.candidates))
        metric = search.metric
        self.output_request = FitOutputRequest(
            needs_probabilities=metric.prediction_type == "probabilities" or search.thresholds_probabilities,
            accepts_squared_errors=metric.uses_squared_errors and not requires_retained_predictions(search),
        )

    def select_models(self, splits: Splits) -> SelectedModels:
        search = self.search
        if search.inner is None:
            return SelectedModels(
                search.candidates, np.zeros(len(splits), dtype=np.intp), search.get_fixed_rule(self.data)
            )
        accumulator = ScoreAccumulator(self.data, search, len(splits))
        request_batches = (
            self._request_fold_pairs(splits.partition)
            if uses_outer_folds(self.data, search, splits)
            else self._request_inner_splits(splits)
        )
        for requests in request_batches:
            for parts in self.evaluator.run(requests, self.output_request):
                accumulator.add(parts)
        return self._select_by_scores(accumulator.compute_scores(), splits)[0]

    def predict_test_rows(
        self, scheme: RepeatedSplits, models: SelectedModels, needs_probabilities: bool, selects_final: bool
    ) -> OuterEvaluation:
        first_batch = scheme.batches[0]
        is_final_search = selects_final and uses_outer_folds(self.data, self.search, first_batch)
        requests: list[FitRequest[Any]] = []
        for batch, split_range in scheme:
            split_ids, batch_models = np.arange(split_range.start, split_range.stop), models.take(split_range)
            if is_final_search and batch is first_batch:
                scorer = Scorer.from_final_search(self.search, self.data)
                reducer = _SelectedPredictionsReducer(split_ids, batch_models.indices, scorer)
                requests.append(FitRequest(batch, self._all_indices, reducer))
            else:
                requests += [
                    FitRequest(batch.take(ids), candidate, _SelectedPredictionsReducer(split_ids[ids]))
                    for candidate, ids in batch_models.group_by_candidate()
                ]
        needs_probabilities |= self.search.thresholds_probabilities or (
            is_final_search and self.output_request.needs_probabilities
        )
        output_request = replace(
            self.output_request, needs_probabilities=needs_probabilities, accepts_squared_errors=False
        )
        results = self.evaluator.run(requests, output_request)
        out_of_fold = join_out_of_fold(
            [part[:3] for parts in results for part in parts if len(part[0])], scheme
        )
        labelled = models.decision_rule[out_of_fold.splits].apply(out_of_fold.predictions)
        search_result = None
        if is_final_search:
            search_result = self._build_search_result([part[3] for part in results[0]], first_batch.partition)
        findings: dict[str, Finding] = {}
        for candidate in np.flatnonzero(np.bincount(models.indices)).tolist():
            findings |= self.evaluator.findings.get(candidate, {})
        return OuterEvaluation(
            replace(out_of_fold, predictions=labelled), models, list(findings.values()), search_result
        )

    def _request_fold_pairs(
        self, partition: Partition
    ) -> Iterator[list[FitRequest[MetricTotals | RetainedPredictions]]]:
        """Yield requests in which the fit without blocks i and j serves search i on j, and search j on i."""
        n_blocks, scorer = partition.n_blocks, Scorer.from_search(self.search, self.data, "other_block")
        chunk_size = max(_PAIRS_PER_BATCH // n_blocks, 1)
        for start in range(0, n_blocks - 1, chunk_size):
            firsts = np.arange(start, min(start + chunk_size, n_blocks))
            lower, upper = np.nonzero(firsts[:, None] < np.arange(n_blocks))
            yield [
                FitRequest(
                    LeaveOutSplits(partition, np.column_stack([lower + start, upper])),
                    self._all_indices,
                    scorer,
                )
            ]

    def _request_inner_splits(
        self, outer: Splits
    ) -> Iterator[list[FitRequest[MetricTotals | RetainedPredictions]]]:
        inner = self.search.inner
        assert inner is not None
        chunk_size = min(max(BATCH_ELEMENT_COUNT // (self.data.n_rows * inner.repeats), 1), 32)
        for start in range(0, len(outer), chunk_size):
            requests = []
            for index in range(start, min(start + chunk_size, len(outer))):
                rows = outer.get_training_rows(index)
                # A bootstrap sample may be too small to split. Then the simplest candidate is selected.
                with suppress(InputError) if isinstance(outer, BootstrapSplits) else nullcontext():
                    scorer = Scorer.from_search(self.search, self.data, index)
                    requests += [
                        FitRequest(batch, self._all_indices, scorer)
                        for batch in inner.build_splits(self.data, self.seed, rows).batches
                    ]
            yield requests

    def select_final_model(self, outer_models: SelectedModels | None = None) -> SearchResult:
        search = self.search
        if search.inner is None:
            return SearchResult(search.candidates, np.ones(1), search.get_fixed_rule(self.data), 0)
        requests = [
            FitRequest(batch, self._all_indices, Scorer.from_final_search(search, self.data))
            for batch in search.inner.build_splits(self.data, self.seed).batches
        ]
        return self._build_search_result(
            part for parts in self.evaluator.run(requests, self.output_request) for part in parts
        )

    def _build_search_result(
        self, scored: Iterable[MetricTotals | RetainedPredictions], partition: Partition | None = None
    ) -> SearchResult:
        """Return the result of the search on all rows, whose inner splits of `partition` gave `scored`."""
        candidates, accumulator = self.search.candidates, ScoreAccumulator(self.data, self.search, 1)
        accumulator.add(scored)
        scores = accumulator.compute_scores()
        models, is_eligible = self._select_by_scores(scores, self.build_full_split(partition))
        best, values, decision_rule = int(models.indices[0]), scores.values[0], scores.decision_rule[0]
        errors = (
            np.full(len(candidates), np.nan) if scores.standard_errors is None else scores.standard_errors[0]
        )
        return SearchResult(
            candidates,
            encode_one_hot(best, len(candidates)),
            decision_rule[best],
            best,
            values[best],
            CandidateScores(values, errors, is_eligible[0], decision_rule),
        )

    def build_full_split(self, partition: Partition | None = None) -> Splits:
        """Return the split that trains and tests on all rows. Fast paths reuse their statistics of `partition`."""
        if partition is None or partition.n_blocks > 32 or len(partition.rows) != self.data.n_rows:
            partition = Partition.from_block_indices(np.zeros(self.data.n_rows, dtype=np.intp))
        return build_full_split(partition)

    def score_training_rows(self, splits: Splits, decision_rule: DecisionRule) -> Floats:
        """Return the (splits, candidates) training scores. `decision_rule` has the same shape."""
        accumulator = ScoreAccumulator(self.data, self.search, len(splits))
        chunk_size = max(BATCH_ELEMENT_COUNT // splits.partition.n_blocks, 1)
        for start in range(0, len(splits), chunk_size):
            chunk = splits.take(slice(start, start + chunk_size)).with_training_rows_tested()
            scorer = replace(
                Scorer.from_search(self.search, self.data, "own_split", start), needs_standard_errors=False
            )
            accumulator.add(
                self.evaluator.run([FitRequest(chunk, self._all_indices, scorer)], self.output_request)[0]
            )
        return accumulator.compute_scores(decision_rule).values

    def _select_by_scores(self, scores: Scores, splits: Splits) -> tuple[SelectedModels, Bools]:
        search = self.search
        is_on_train = search.convergence is not None and search.convergence.on == "train"
        is_eligible = search.find_eligible(
            self.score_training_rows(splits, scores.decision_rule) if is_on_train else scores.values
        )
        errors = scores.standard_errors if search.rule == "one_standard_error" else None
        selected = search.select_candidates(scores.values, errors, is_eligible, self._tie_tolerance)
        return SelectedModels(
            search.candidates, selected, scores.decision_rule[np.arange(len(selected)), selected]
        ), is_eligible

    @cached_property
    def _tie_tolerance(self) -> float:
        """Scores closer than this are tied. In regression it is the cost of an error of 1e-9 target SDs."""
        match self.data.target:
            case ClassificationTarget():
                return 1e-12
            case RegressionTarget():
                ground_truth = self.data.truth.take(slice(None, None, self.data.n_rows // 256 + 1))
                perturbed = ground_truth.y + np.array([[0], [_TIE_ERROR_IN_SDS * ground_truth.y.std()]])
                scores = self.search.metric.score(ground_truth, Predictions.from_predicted_values(perturbed))
                return float(np.nan_to_num(np.ptp(scores)))
