"""Candidates that share one fit, and the task that fits such a group on one inner split."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import TaskData
from engine.features.preprocessor import Preprocessor
from engine.fitting.candidates import Candidate, estimate_group_seconds
from engine.fitting.refit import is_staged, iter_candidate_predictions
from engine.fitting.search import Search, to_error
from engine.learners.registry import LEARNERS
from engine.metrics.base import Metric
from engine.resampling.splits import Splits
from engine.runtime.arrays import Ints
from engine.runtime.memo import Memo
from engine.schema import Finding

# A staged fit stops once two further steps, which double its rounds, improve the error by less than this fraction.
_MIN_RELATIVE_IMPROVEMENT = 1e-3
_EARLY_STOPPING_STEPS = 2
_MIN_STEP_COUNT = 4


@dataclass(frozen=True, eq=False)
class CandidateGroup:
    """Candidates of one model that share a fit, simplest first. Each is a step, and a group is pruned as a whole."""

    indices: Ints
    """Into the search's candidates."""
    candidates: Sequence[Candidate]

    @property
    def is_staged(self) -> bool:
        return is_staged(self.candidates[0])

    @property
    def is_linear(self) -> bool:
        """Whether no candidate is more flexible than least squares on the features as given."""
        return all(
            candidate.learner.complexity_rank <= LEARNERS["linear"].complexity_rank
            and candidate.params.degree == 1
            for candidate in self.candidates
        )

    def estimate_seconds(self, data: TaskData, row_count: int, step_count: int) -> float:
        """Return the estimated time of one fit on `row_count` rows that stops after `step_count` steps."""
        fitted = self.candidates[:step_count] if self.is_staged else self.candidates
        return estimate_group_seconds(
            fitted, 1, fitted[0].get_problem_size(data, row_count), requires_refit=True
        )

    def estimate_step_count(self, stops_early: bool) -> int:
        """Return the expected steps of a fit. If it `stops_early`, that is at a quarter of its maximum rounds."""
        count = len(self.candidates)
        return max(count - 4, min(count, _MIN_STEP_COUNT)) if stops_early else count


def group_candidates(search: Search) -> list[CandidateGroup]:
    """Return the groups of `search.candidates`, simplest first."""
    indices_by_key: dict[Hashable, list[int]] = {}
    for index in search.complexity_order.tolist():
        candidate = search.candidates[index]
        postprocessing = candidate.postprocessing, candidate.params.clip_predictions
        key = (
            candidate.model_index,
            candidate.preprocessing,
            postprocessing,
            candidate.learner.get_shared_fit_key(candidate.params),
        )
        indices_by_key.setdefault(key, []).append(index)
    return [
        CandidateGroup(np.array(indices), [search.candidates[index] for index in indices])
        for indices in indices_by_key.values()
    ]


@dataclass(eq=False)
class InnerSplit:
    """One training set, with the validation rows of each search that it serves."""

    split: Splits
    validation_rows: Mapping[int, Ints]
    """By search index."""
    cache: Memo = field(default_factory=Memo, init=False)
    """The preprocessing that its candidate groups share."""

    def clear_cache(self) -> None:
        self.cache = Memo()

    @cached_property
    def training_row_count(self) -> int:
        return int(self.split.sum_over_training(self.split.partition.sizes[:, None]).item())


@dataclass(frozen=True, eq=False)
class GroupTask:
    inner_split: InnerSplit
    group: CandidateGroup
    search_indices: Sequence[int]
    """The searches that have not pruned this group."""
    early_stopping_metric: Metric | None
    seed: int
    test_steps: Sequence[int] = ()
    """The steps that must also predict all test rows of the split."""


@dataclass(frozen=True, eq=False)
class GroupResult:
    validation_predictions: dict[int, Predictions]
    """By search index: (steps, rows, outputs), up to the step at which that search stopped."""
    test_predictions: dict[int, Predictions]
    """By test step."""
    findings: dict[int, list[Finding]]
    """By test step."""


def fit_candidate_group(data: TaskData, task: GroupTask) -> GroupResult:
    """Return the predictions of `task.group`, fitted on `task.inner_split`.

    The fit continues while any search needs it, but a search receives only the steps before its own early stop.
    Its selection therefore cannot depend on another search's validation rows.
    """
    inner_split, metric = task.inner_split, task.early_stopping_metric
    validation_rows = {search: inner_split.validation_rows[search] for search in task.search_indices}
    training_rows = inner_split.cache.get("rows", lambda: inner_split.split.get_training_rows(0))
    preprocessor = inner_split.cache.get("features", lambda: Preprocessor(data, training_rows))
    test_rows = inner_split.split.get_test_rows(0) if task.test_steps else training_rows[:0]
    predicted_rows = np.unique(np.concatenate([test_rows, *validation_rows.values()]))
    active_searches = {
        search: (predicted_rows.searchsorted(rows), data.truth.take(rows))
        for search, rows in validation_rows.items()
    }
    step_predictions: dict[int, list[Predictions]] = {search: [] for search in validation_rows}
    step_errors: dict[int, list[float]] = {search: [] for search in validation_rows}
    test_predictions, findings = {}, {}
    steps = range(len(task.group.candidates)) if validation_rows else task.test_steps
    candidates = [task.group.candidates[step] for step in steps]
    outputs = iter_candidate_predictions(
        data, training_rows, preprocessor, candidates, task.seed, predicted_rows
    )
    for step, (predictions, step_findings) in zip(steps, outputs, strict=True):
        if step in task.test_steps:
            test_predictions[step] = predictions.take(predicted_rows.searchsorted(test_rows))
            findings[step] = step_findings
        for search, (row_indices, ground_truth) in list(active_searches.items()):
            step_predictions[search].append(predictions.take(row_indices))
            if metric and task.group.is_staged:
                score = metric.score(ground_truth, step_predictions[search][-1])
                step_errors[search].append(float(to_error(metric, score)))
                if _has_plateaued(step_errors[search]):
                    del active_searches[search]
        if not active_searches and len(test_predictions) == len(task.test_steps):
            break
    stacked = {search: Predictions.combine(parts, np.stack) for search, parts in step_predictions.items()}
    return GroupResult(stacked, test_predictions, findings)


def _has_plateaued(errors: Sequence[float]) -> bool:
    if len(errors) < _MIN_STEP_COUNT:
        return False
    earlier_best = min(errors[:-_EARLY_STOPPING_STEPS])
    return not min(errors[-_EARLY_STOPPING_STEPS:]) < earlier_best - _MIN_RELATIVE_IMPROVEMENT * abs(
        earlier_best
    )
