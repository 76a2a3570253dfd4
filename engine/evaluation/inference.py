"""The entry point through which a job gets an interval for a metric or for a difference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from engine.evaluation.intervals.methods import Inference, IntervalMethod, infer_difference, infer_metric
from engine.evaluation.intervals.replicates import widen_with_replicates
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.reliability import explain_undefined_metric
from engine.metrics.base import Metric
from engine.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class IntervalEstimator:
    method: IntervalMethod
    confidence: float
    replicates: Mapping[tuple[ScoredPredictions, str], Floats] = field(default_factory=dict)
    """For fixed predictions: each metric's values on the same bootstrap draws."""

    @property
    def name(self) -> str:
        return "bootstrap" if self.replicates else self.method

    def with_bonferroni_correction(self, count: int) -> Self:
        """Return a copy with Bonferroni's confidence level, at which `count` intervals hold simultaneously."""
        return replace(self, confidence=1 - (1 - self.confidence) / max(count, 1))

    def infer(
        self, metric: Metric, scored: ScoredPredictions, minus: ScoredPredictions | None = None
    ) -> Inference:
        """Return the estimate and interval of `metric` for `scored`, or for its paired difference from `minus`."""
        if minus is None:
            inference = infer_metric(scored, metric, self.method, self.confidence)
        else:
            inference = infer_difference(scored, minus, metric, self.method, self.confidence)
        if not math.isfinite(inference.estimate):
            return inference._replace(reason=explain_undefined_metric(scored, metric))
        if (replicates := self.replicates.get((scored, metric.name))) is None:
            return inference
        subtracted_replicates = 0.0 if minus is None else self.replicates[minus, metric.name]
        return widen_with_replicates(inference, replicates - subtracted_replicates, self.confidence)
