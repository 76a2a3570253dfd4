"""The last stage of a model, which converts its class scores to labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from engine.data.predictions import DEFAULT_THRESHOLD, Predictions
from engine.data.targets import get_positive_index
from engine.data.task_data import GroundTruth
from engine.metrics.threshold import Threshold, find_best_threshold
from engine.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """The decision rule of one model or, with an array of thresholds, of one model for each."""

    positive_index: int | None = None
    """The index of the positive class. If None, the rule changes nothing."""
    threshold: float | Floats | None = DEFAULT_THRESHOLD
    """The minimum probability of a positive row. If None, the class with the highest score is predicted."""

    @classmethod
    def tune(cls, threshold: Threshold | None, ground_truth: GroundTruth, held_out: Predictions) -> Self:
        """Return the rule for a spec's `threshold`, tuned on the (rows, outputs) inner predictions `held_out`."""
        positive_index = get_positive_index(ground_truth.target)
        if threshold is None or positive_index is None:
            return cls(positive_index)
        assert held_out.probabilities is not None
        return cls(
            positive_index,
            find_best_threshold(threshold, ground_truth, held_out.probabilities[:, positive_index]),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[DecisionRule]) -> Self:
        """Return the rules of all `parts`, in order. A fixed threshold is the same in all of them."""
        tuned = [part.threshold for part in parts if isinstance(part.threshold, np.ndarray)]
        return cls(parts[0].positive_index, np.concatenate(tuned) if tuned else parts[0].threshold)

    @property
    def needs_probabilities(self) -> bool:
        return self.threshold is not None and bool(np.any(self.threshold != DEFAULT_THRESHOLD))

    def __getitem__(self, models: Any) -> Self:
        """Return the rules of `models`, which is any NumPy index."""
        if not isinstance(self.threshold, np.ndarray):
            return self
        return replace(self, threshold=self.threshold[models])

    def apply(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with labels. The thresholds broadcast over their (..., rows)."""
        return predictions.with_threshold(self.threshold, self.positive_index)
