"""The leaderboard and the remaining time of a race that is a whole job."""

from collections.abc import Sequence

import numpy as np

from engine.data.task_data import TaskData
from engine.fitting.racing.candidate_groups import group_candidates
from engine.fitting.racing.schedule import estimate_training_sets
from engine.fitting.racing.search_state import SearchState
from engine.fitting.search import Search, to_error
from engine.resampling.schemes import RepeatedSplits
from engine.runtime import parallel
from engine.runtime.arrays import Floats
from engine.runtime.progress import Leader


class RaceProgress:
    def __init__(self, data: TaskData, search: Search, scheme: RepeatedSplits) -> None:
        assert search.race is not None
        self._data, self._metric, self._groups = data, search.metric, group_candidates(search)
        self._model_names = search.race.model_names
        self._remaining_fit_count, self._mean_row_count = estimate_training_sets(
            data, search, scheme.batches[0], len(scheme)
        )

    def report_round(self, fit_count: int, states: Sequence[SearchState]) -> None:
        """Publish the leaderboard and the remaining time of `states`, after a round of `fit_count` inner splits."""
        self._remaining_fit_count = max(self._remaining_fit_count - fit_count, 1)
        states = [state for state in states if state.has_predictions]
        seconds, scores = 0.0, dict[int, Floats]()
        for index, group in enumerate(self._groups):
            if surviving := [state for state in states if index in state.remaining_groups]:
                step_count = round(np.mean([state.count_steps(index) for state in surviving]))
                # A fit runs if either of two searches needs it.
                fraction = min(2 * len(surviving) / len(states), 1)
                seconds += fraction * group.estimate_seconds(self._data, self._mean_row_count, step_count)
            if all(index in state.selection.best_by_group for state in states):
                score = np.array([state.selection.best_by_group[index].score for state in states]).mean()
                scores |= {index: score} if np.isfinite(score) else {}
        parallel.set_remaining_seconds(self._remaining_fit_count * seconds)
        leaders: dict[int, Leader] = {}
        for index in sorted(scores, key=lambda index: float(to_error(self._metric, scores[index]))):
            candidate = self._groups[index].candidates[0]
            leader = Leader(
                name=self._model_names[candidate.model_index],
                learner=candidate.learner.name,
                metric=self._metric.name,
                score=float(scores[index]),
            )
            leaders.setdefault(candidate.model_index, leader)
        parallel.publish_leaders(list(leaders.values()))
