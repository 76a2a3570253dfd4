"""The interface that tuning and racing share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.fitting.search import Search
from engine.fitting.selected_models import SearchResult, SelectedModels
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import Splits
from engine.runtime.arrays import Ints
from engine.runtime.parallel import BYTES_PER_THREAD
from engine.schema import Finding


@dataclass(frozen=True, eq=False)
class OuterEvaluation:
    """A whole procedure, search included, evaluated on the outer splits."""

    out_of_fold: OutOfFold
    """The predictions of each split's selected model, with its decision rule applied."""
    selected_models: SelectedModels
    findings: Sequence[Finding] = ()
    """From the fits of the selected models."""
    search_result: SearchResult | None = None
    """The same search on all rows, if it was requested."""
    best_single_out_of_fold: OutOfFold | None = None
    """In a race: the predictions of each split's best single candidate."""


class SearchStrategy(ABC):
    """Runs `search` inside any training set of `data`."""

    bytes_per_thread: ClassVar[int] = BYTES_PER_THREAD
    """The memory that one thread's fit may take before fewer threads are used."""

    def __init__(self, data: TaskData, search: Search, seed: int) -> None:
        self.data, self.search, self.seed = data, search, seed

    @abstractmethod
    def select_models(self, splits: Splits) -> SelectedModels:
        """Return the model selected for each of `splits`, from its training rows only."""

    @abstractmethod
    def select_final_model(self, outer_models: SelectedModels | None = None) -> SearchResult:
        """Return the result of the search on all rows. It may skip candidates that no `outer_models` use."""

    @abstractmethod
    def predict_test_rows(
        self, scheme: RepeatedSplits, models: SelectedModels, needs_probabilities: bool, selects_final: bool
    ) -> OuterEvaluation:
        """Return the test predictions of `models`, each fitted on its split of `scheme`.

        If `selects_final` and the outer folds are also the inner folds of the search on all rows, the same fits
        serve that search, and the evaluation includes its result.
        """


def join_out_of_fold(parts: Sequence[tuple[Ints, Ints, Predictions]], scheme: RepeatedSplits) -> OutOfFold:
    """Return the (splits, rows, predictions) `parts` concatenated in order of split."""
    if not parts:
        raise InputError("No split has a row to test on. Use more rows, or more repeats.")
    parts = sorted(parts, key=lambda part: part[0][0])
    splits, rows = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    predictions = Predictions.concatenate([part[2] for part in parts])
    if (splits[1:] < splits[:-1]).any():
        order = np.argsort(splits, kind="stable")
        splits, rows, predictions = splits[order], rows[order], predictions.take(order)
    return OutOfFold(rows, splits, predictions, scheme.repeat_by_split)
