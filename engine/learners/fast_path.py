"""The interface by which a learner shares work across splits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.predictions import Predictions
from engine.data.raw_features import RawFeatures
from engine.resampling.splits import SplitEntries, Splits
from engine.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class FitOutputRequest:
    """The outputs that are requested from each fit."""

    needs_test_predictions: bool = True
    """Whether to predict the test rows."""
    needs_probabilities: bool = True
    accepts_squared_errors: bool = False
    """Whether each test block's sum of squared errors may replace the predictions."""
    probes: RawFeatures | None = None
    """Further rows to predict."""
    coefficient_names: Sequence[str] | None = None
    """The columns whose coefficients to report."""

    @property
    def needs_inspection(self) -> bool:
        return self.probes is not None or self.coefficient_names is not None


@dataclass(frozen=True, eq=False)
class TestSetPredictions:
    """Predictions, shaped (candidates, entries, outputs), for all the test rows of some splits."""

    candidates: Ints
    entries: SplitEntries
    predictions: Predictions


@dataclass(frozen=True, eq=False)
class SquaredErrors:
    """Weighted sums of squared errors, shaped (candidates, tested blocks)."""

    candidates: Ints
    splits: Ints
    blocks: Ints
    sums: Floats


@dataclass(frozen=True, eq=False)
class ModelInspection:
    """The requested probe predictions and coefficients of the fitted models."""

    candidates: Ints
    splits: Ints
    probe_predictions: Floats | None
    """(candidates, splits, probes, outputs)."""
    coefficients: Floats | None
    """(candidates, splits, outputs, 1 + names), in the user's units; NaN where a fit lacks the column."""


@dataclass(frozen=True, eq=False)
class RefitRequired:
    """Each of these candidates must be refitted on each of these splits."""

    candidates: Ints
    splits: Ints


type FitOutput = TestSetPredictions | SquaredErrors | ModelInspection


def route_failed_fits(
    failed: Bools, candidates: Ints, compute_outputs: Callable[[Ints, Ints], Iterable[FitOutput]]
) -> Iterator[FitOutput | RefitRequired]:
    """Yield `RefitRequired` where the (splits, candidates) `failed` is set, and `compute_outputs` elsewhere.

    `compute_outputs` takes split indices, and indices into `candidates`.
    """
    has_failure = failed.any(axis=0)
    if not has_failure.all():
        yield from compute_outputs(np.arange(len(failed)), np.flatnonzero(~has_failure))
    failing_indices = np.flatnonzero(has_failure)
    patterns: dict[bytes, list[int]] = {}
    for index in failing_indices.tolist():
        patterns.setdefault(failed[:, index].tobytes(), []).append(index)
    for indices in patterns.values():
        is_split_failed = failed[:, indices[0]]
        yield RefitRequired(candidates[indices], np.flatnonzero(is_split_failed))
        if not is_split_failed.all():
            yield from compute_outputs(np.flatnonzero(~is_split_failed), np.array(indices))


class CrossValidationFastPath(ABC):
    """Computes what refitting from scratch would, preprocessing included, or returns `RefitRequired`.

    It lives as long as the job, so it may keep summaries of each partition's blocks. Threads share it.
    """

    @abstractmethod
    def supports_request(self, splits: Splits, request: FitOutputRequest) -> bool:
        """Return whether `compute_outputs` is worth calling on batches of `splits`."""

    @abstractmethod
    def compute_outputs(
        self, splits: Splits, candidates: Ints, request: FitOutputRequest
    ) -> Iterator[FitOutput | RefitRequired]:
        """Yield outputs that cover each split and candidate once. `candidates` index the fast path's own list."""

    def prepare_batches(self, splits: Splits, request: FitOutputRequest) -> int:
        """Precompute what all batches of `splits` share, and return the maximum number of splits in a batch."""
        return len(splits)

    def predict_targets(self, splits: Splits, targets: Floats, weights: Floats | None) -> Floats | None:
        """Return the first candidate's (targets, entries) predictions, with each row of `targets` as the target.

        `weights`, shaped like `targets`, replace the job's. Return None if this is unsupported.
        """
        return None
