"""The step that limits a learner's predictions to the target's valid range."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target
from engine.data.valid_range import ValidRange
from engine.features.transform import Transform
from engine.learners.base import FittedCandidates, State
from engine.runtime.arrays import Floats
from engine.schema import Finding

VALID_RANGE_KEY = "valid_range"


@dataclass(frozen=True, eq=False)
class ClippedFit(FittedCandidates):
    """A regression fit with `clip_predictions`. Its candidates share one training set, and so one range."""

    unclipped: FittedCandidates
    valid_range: ValidRange

    @classmethod
    def restore(cls, unclipped: FittedCandidates, state: State) -> ClippedFit:
        return cls(unclipped, ValidRange(*state[VALID_RANGE_KEY].tolist()))

    def predict(self, x: Floats) -> Predictions:
        return Predictions(self.valid_range.clip(self.unclipped.predict(x).values))

    def to_state(self, index: int) -> State:
        return {**self.unclipped.to_state(index), VALID_RANGE_KEY: np.array(self.valid_range)}

    def get_coefficients(self, index: int) -> Floats | None:
        """Return those of the learner, before clipping."""
        return self.unclipped.get_coefficients(index)

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        return self.unclipped.describe(index, transform, target)

    def get_findings(self, index: int) -> list[Finding]:
        return self.unclipped.get_findings(index)
