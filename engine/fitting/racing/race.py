"""Racing: candidate groups run on inner splits in rounds, dominated groups are pruned, and the rest may be blended."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import get_positive_index
from engine.data.task_data import TaskData
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.racing.candidate_groups import (
    GroupResult,
    GroupTask,
    InnerSplit,
    fit_candidate_group,
    group_candidates,
)
from engine.fitting.racing.comparison import get_selection_loss
from engine.fitting.racing.progress import RaceProgress
from engine.fitting.racing.schedule import (
    MAX_CONCURRENT_SEARCHES,
    generate_inner_splits,
    sample_validation_rows,
    schedule_rounds,
    split_training_rows,
    uses_remaining_folds,
)
from engine.fitting.racing.search_state import ScoredModel, SearchState
from engine.fitting.search import Search
from engine.fitting.selected_models import RaceRecord, SearchResult, SelectedModels
from engine.fitting.strategy import OuterEvaluation, SearchStrategy, join_out_of_fold
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import Splits
from engine.runtime import parallel
from engine.runtime.arrays import Ints
from engine.schema import Finding

_FINAL_SEARCH = 0
"""The search index of the search on all rows, which never runs concurrently with another."""


class Race(SearchStrategy):
    """Retains a bounded sample of inner predictions, from which blend weights are learned."""

    # At the default allowance, a table of millions of rows would race on one core.
    bytes_per_thread = 2 * parallel.BYTES_PER_THREAD

    def __init__(
        self, data: TaskData, search: Search, seed: int, progress: RaceProgress | None = None
    ) -> None:
        super().__init__(data, search, seed)
        assert search.race is not None
        self._config, self._groups, self._progress = search.race, group_candidates(search), progress
        self._group_and_step = {
            candidate: (group_index, step)
            for group_index, group in enumerate(self._groups)
            for step, candidate in enumerate(group.indices.tolist())
        }

    def select_models(self, splits: Splits) -> SelectedModels:
        parts = []
        for search_indices, inner_splits in generate_inner_splits(self.data, self.search, self.seed, splits):
            states = {index: self._create_state() for index in search_indices}
            self._run_rounds(inner_splits, states)
            selections = [state.selection for state in states.values()]
            record = RaceRecord(
                self._stack_models([selection.best_single for selection in selections]),
                np.array([state.first_round_scores for state in states.values()]),
                np.array(
                    [np.isin(range(len(self._groups)), state.remaining_groups) for state in states.values()]
                ),
            )
            parts.append(
                replace(self._stack_models([selection.model for selection in selections]), race=record)
            )
        return SelectedModels.concatenate(parts)

    def select_final_model(self, outer_models: SelectedModels | None = None) -> SearchResult:
        state = self._create_state(outer_models)
        inner_splits = split_training_rows(self.data, self.search, self.seed, None, _FINAL_SEARCH)
        self._run_rounds(inner_splits, {_FINAL_SEARCH: state})
        return state.build_search_result()

    def predict_test_rows(
        self, scheme: RepeatedSplits, models: SelectedModels, needs_probabilities: bool, selects_final: bool
    ) -> OuterEvaluation:
        assert models.race is not None
        variants = models, models.race.best_single
        splits = [batch.take_one(index) for batch in scheme.batches for index in range(len(batch))]
        final_fold_count = (
            len(scheme.batches[0]) if selects_final and uses_remaining_folds(self.search) else 0
        )
        final_state = self._create_state(models)
        parts: tuple[list[tuple[Ints, Ints, Predictions]], ...] = [], []
        findings: dict[str, Finding] = {}
        for start in range(0, len(splits), MAX_CONCURRENT_SEARCHES):
            indices = range(start, min(start + MAX_CONCURRENT_SEARCHES, len(splits)))
            test_rows = {index: rows for index in indices if len(rows := splits[index].get_test_rows(0))}
            inner_splits = [
                InnerSplit(
                    splits[index],
                    {_FINAL_SEARCH: sample_validation_rows(self.data, rows)}
                    if index < final_fold_count
                    else {},
                )
                for index, rows in test_rows.items()
            ]
            tested = [
                {member for variant in variants for member in variant.get_member_weights(index)}
                for index in test_rows
            ]
            results = self._fit_inner_splits(inner_splits, {_FINAL_SEARCH: final_state}, tested)
            for (index, rows), by_group in zip(test_rows.items(), results, strict=True):
                for part, variant in zip(parts, variants, strict=True):
                    part.append(
                        (np.full(len(rows), index), rows, self._blend_members(variant, index, by_group))
                    )
                for group, step in map(self._group_and_step.__getitem__, models.get_member_weights(index)):
                    findings |= {finding.code: finding for finding in by_group[group].findings[step]}
        if final_fold_count:
            final_state.update_selection()
        return OuterEvaluation(
            join_out_of_fold(parts[0], scheme),
            models,
            list(findings.values()),
            final_state.build_search_result() if final_fold_count else None,
            join_out_of_fold(parts[1], scheme),
        )

    def _blend_members(
        self, models: SelectedModels, split: int, results: Mapping[int, GroupResult]
    ) -> Predictions:
        """Return the labelled test predictions of the model of `split`, from its members' `results` by group."""
        weights = models.get_member_weights(split)
        members = [
            results[group].test_predictions[step]
            for group, step in map(self._group_and_step.__getitem__, weights)
        ]
        return models.decision_rule[split].apply(Predictions.blend(members, list(weights.values())))

    def _create_state(self, outer_models: SelectedModels | None = None) -> SearchState:
        """Return an empty state with all groups or, when pruning, with those that `outer_models` use."""
        state = SearchState(self.data, self.search, self._groups)
        if self._config.prunes and outer_models and outer_models.race and outer_models.weights is not None:
            members = np.flatnonzero(outer_models.weights.any(axis=0))
            used = np.union1d(members, outer_models.race.best_single.indices).tolist()
            state.retain_groups({self._group_and_step[candidate][0] for candidate in used})
        return state

    def _stack_models(self, models: Sequence[ScoredModel]) -> SelectedModels:
        weights = np.array([model.get_candidate_weights(self._groups) for model in models])
        decision_rule = DecisionRule(
            get_positive_index(self.data.target),
            np.array([model.decision_rule.threshold for model in models]),
        )
        return SelectedModels(self.search.candidates, weights.argmax(axis=1), decision_rule, weights)

    def _run_rounds(self, inner_splits: Sequence[InnerSplit], states: Mapping[int, SearchState]) -> None:
        """Race the searches of `states` on `inner_splits`, until each has the configured sample size."""
        active = dict(states)
        for racing_round in schedule_rounds(inner_splits, self._config.prunes):
            required = [split for split in racing_round if active.keys() & split.validation_rows.keys()]
            self._fit_inner_splits(required, active, [set()] * len(required))
            served = {index for split in required for index in split.validation_rows}
            updated = [state for index, state in active.items() if index in served]
            parallel.map_threads(SearchState.update_selection, updated)
            if self._config.prunes:
                parallel.map_threads(SearchState.prune_dominated_groups, updated)
            if self._progress:
                self._progress.report_round(len(required), list(states.values()))
            active = {
                index: state
                for index, state in active.items()
                if state.effective_size < self._config.min_sample_size
            }
            if not active:
                break

    def _fit_inner_splits(
        self,
        inner_splits: Sequence[InnerSplit],
        states: Mapping[int, SearchState],
        tested: Sequence[set[int]],
    ) -> list[dict[int, GroupResult]]:
        """Return the results by group of each of `inner_splits`, and add its validation predictions to `states`.

        A group is fitted if a search still has it, or if one of its candidates is in the split's `tested` set.
        """
        tasks = {
            (split_index, group_index): task
            for split_index, inner_split in enumerate(inner_splits)
            for group_index, task in self._create_tasks(inner_split, states, tested[split_index]).items()
        }
        results: list[dict[int, GroupResult]] = [{} for _ in inner_splits]
        if not tasks:
            return results
        self.data.inputs.build_matrices()
        row_count = max(inner_split.training_row_count for inner_split in inner_splits)
        largest = {task.group.candidates[-1] for task in tasks.values()}
        with parallel.limit_thread_memory(self.bytes_per_thread):
            outputs = parallel.run_tasks(
                fit_candidate_group,
                self.data,
                list(tasks.values()),
                seconds=[self._estimate_seconds(task, key[1], states) for key, task in tasks.items()],
                bytes_per_task=max(
                    candidate.estimate_fit_bytes(candidate.get_problem_size(self.data, row_count))
                    for candidate in largest
                ),
                releases_gil=all(candidate.learner.releases_gil for candidate in largest),
            )
            for (split_index, group_index), result in zip(tasks, outputs, strict=True):
                results[split_index][group_index] = result
        for inner_split, by_group in zip(inner_splits, results, strict=True):
            for index in inner_split.validation_rows.keys() & states.keys():
                predictions = {
                    group: by_group[group].validation_predictions[index]
                    for group in states[index].remaining_groups
                }
                states[index].add_split(inner_split.validation_rows[index], predictions)
            inner_split.clear_cache()
        return results

    def _create_tasks(
        self, inner_split: InnerSplit, states: Mapping[int, SearchState], tested: set[int]
    ) -> dict[int, GroupTask]:
        """Return a task, by group index, for each group that `states` or the `tested` candidates need."""
        metric = get_selection_loss(self.search.metric, self.data.target) if self._config.prunes else None
        served = [index for index in inner_split.validation_rows if index in states]
        tasks = {}
        for group_index, group in enumerate(self._groups):
            searches = [index for index in served if group_index in states[index].remaining_groups]
            test_steps = [
                step for step, candidate in enumerate(group.indices.tolist()) if candidate in tested
            ]
            if searches or test_steps:
                tasks[group_index] = GroupTask(inner_split, group, searches, metric, self.seed, test_steps)
        return tasks

    def _estimate_seconds(
        self, task: GroupTask, group_index: int, states: Mapping[int, SearchState]
    ) -> float:
        """Return the estimated time of `task`, given where its searches have stopped early so far."""
        step_counts = [
            states[index].count_steps(group_index)
            if states[index].has_predictions
            else task.group.estimate_step_count(self._config.prunes)
            for index in task.search_indices
        ]
        step_count = max(step_counts + [step + 1 for step in task.test_steps])
        return task.group.estimate_seconds(self.data, task.inner_split.training_row_count, step_count)
