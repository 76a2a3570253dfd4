"""Learners whose candidates are stages of one fit, so that a race can stop early."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.predictions import Predictions
from engine.features.config import Params
from engine.learners.base import FittedCandidates, Learner, State, TrainingSet
from engine.runtime.arrays import Floats


class StagedLearner[P: Params](Learner[P]):
    @abstractmethod
    def predict_stages(self, train: TrainingSet, candidates: Sequence[P], x: Floats) -> Iterator[Predictions]:
        """Yield each candidate's (rows, outputs) predictions for `x`, computing them lazily.

        The candidates have one shared-fit key and come simplest first. The predictions must equal those of `fit`.
        """


def list_step_counts(first: int, last: int) -> list[int]:
    """Return step counts from `first` to `last` in ratios of sqrt(2), which is fine enough to find the best."""
    return [round(first * 2 ** (step / 2)) for step in range(round(2 * math.log2(last / first)) + 1)]


@dataclass(frozen=True, eq=False)
class MultiPathFit(FittedCandidates):
    paths: Sequence[FittedCandidates]
    path_indices: Sequence[tuple[int, int]]
    """For each candidate, the index of its path and its index in that path."""

    def predict(self, x: Floats) -> Predictions:
        path_predictions = [path.predict(x) for path in self.paths]
        return Predictions.combine(
            [path_predictions[path].take_candidates(index) for path, index in self.path_indices], np.stack
        )

    def to_state(self, index: int) -> State:
        path, stage_index = self.path_indices[index]
        return self.paths[path].to_state(stage_index)


def fit_each_path[P: Params](
    learner: Learner[P], candidates: Sequence[P], fit: Callable[[Sequence[P]], FittedCandidates]
) -> FittedCandidates:
    """Return the fitted `candidates`, calling `fit` once for each group that shares a fit."""
    paths: dict[Hashable, list[P]] = {}
    path_indices = []
    for params in candidates:
        path = paths.setdefault(key := learner.get_shared_fit_key(params), [])
        path_indices.append((list(paths).index(key), len(path)))
        path.append(params)
    fitted = [fit(path) for path in paths.values()]
    return fitted[0] if len(fitted) == 1 else MultiPathFit(fitted, path_indices)
