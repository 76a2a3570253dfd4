"""The input of evaluation: one model's out-of-fold predictions and its baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.data.predictions import OutOfFold
from engine.data.task_data import TaskData
from engine.evaluation.baselines.naive import Baselines
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.metrics.threshold import Threshold
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import BootstrapSplits

_BOOTSTRAP_DISTINCT_FRACTION = 0.632


@dataclass(frozen=True, eq=False)
class EvaluationInput:
    name: str
    scored: ScoredPredictions
    baselines: Baselines
    threshold: Threshold | None
    """The rule that turned its probabilities into labels."""
    unavailable_metrics: Mapping[str, str] = field(default_factory=dict)
    """The metrics that cannot be computed from these predictions, each with the reason."""
    uses_features: bool = True
    """False for the `constant` learner, which is not meant to beat a baseline."""
    uses_history: bool = False
    """Whether the model forecasts from history, and so has no predictions for its training rows."""

    @property
    def design(self) -> SamplingDesign:
        return self.scored.design

    @property
    def data(self) -> TaskData:
        return self.design.data


def build_sampling_design(data: TaskData, scheme: RepeatedSplits, out_of_fold: OutOfFold) -> SamplingDesign:
    """Return the sampling design of `out_of_fold`, with the mean training size of `scheme`."""
    first_batch = scheme.batches[0]
    if isinstance(first_batch, BootstrapSplits):
        return SamplingDesign.from_out_of_fold(data, out_of_fold, data.n_rows * _BOOTSTRAP_DISTINCT_FRACTION)
    return SamplingDesign.from_out_of_fold(
        data, out_of_fold, float(first_batch.sum_over_training(first_batch.partition.sizes[:, None]).mean())
    )
