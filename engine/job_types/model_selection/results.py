"""The result schema of `model_selection`."""

from typing import Any, Literal

import numpy as np

from engine.data.predictions import OutOfFold
from engine.data.task_data import TaskData
from engine.evaluation.intervals.methods import Interval
from engine.evaluation.results import Performance
from engine.fitting.candidates import Candidate
from engine.fitting.search import Search, to_error
from engine.job_types import charts
from engine.job_types.results import Result
from engine.learners.description import Description
from engine.metrics.base import Metric
from engine.planning.models import PlannedModel
from engine.runtime.arrays import Floats, Ints
from engine.schema import Response, optional

MAX_OUTER_SPLITS_SHOWN = 1000
SELECTED_MODEL_NAME = "selected"


class Setting(Response):
    name: str
    """Of the model in the spec."""
    learner: str
    params: dict[str, Any]
    """Those that the spec fixed or the grid varies. The rest have their defaults."""


class CandidateScore(Setting):
    """On the primary metric, over all rows. The selected candidate's `validation` is optimistically biased."""

    train: float | None
    validation: float | None
    std_error: float | None
    """Of `validation`."""
    selected: bool
    reason: str | None = optional()


class ChoiceShare(Setting):
    share: float


class OuterSplit(Setting):
    """The model that one outer training set selected. A blend is named `blend`."""

    members: list[ChoiceShare] | None = optional()
    """Of a blend, each with its weight."""
    score: float | None
    """The primary metric on this split's test rows."""
    threshold: float | None = optional()
    reason: str | None = optional()


class Stability(Response):
    """Agreement between the outer splits. In a search that may blend, on the best single candidate."""

    same_candidate: float
    """The fraction of the outer splits that selected the final model's parameters."""
    same_model: float
    """The fraction that selected its model, with any parameters."""
    choices: list[ChoiceShare]
    """Most frequent first."""


class Family(Response):
    """One of the spec's models, in a search that races or blends."""

    name: str
    learner: str
    score: float | None
    """The primary metric of its best candidate on the first inner splits, which every model ran. Those train on
    fewer rows than the outer splits do."""
    finished: float
    """The fraction of the outer splits in which it was not pruned."""
    weight: float
    """Its weight in the final model."""


class BestSingle(Setting):
    """The best single candidate on all rows."""

    metric: str
    estimate: float | None
    """The nested cross-validation estimate of always selecting a single candidate."""
    interval: Interval | None
    reason: str | None = optional()


class BlendGain(Response):
    """How much better the nested estimate is with blending than without. Below zero, it is worse."""

    metric: str
    estimate: float | None
    interval: Interval | None
    reason: str | None = optional()


class ModelSelectionResult(charts.Drawn, Performance, Result):
    kind: Literal["model_selection"] = "model_selection"
    n_splits: int
    model: Description
    candidates: list[CandidateScore]
    """In the order of the spec. Those beyond `stop_when_converged` are omitted."""
    outer_splits: list[OuterSplit]
    """The first thousand."""
    optimism: float | None
    """How much better the selected candidate's validation score is than the nested estimate. Null where either is."""
    stability: Stability
    path: charts.Path | None = optional()
    families: list[Family] | None = optional()
    """Best first."""
    best_single: BestSingle | None = optional()
    blend_gain: BlendGain | None = optional()
    left_out: list[str] | None = optional()
    """What the default search omitted or simplified because of the table's size."""


def build_setting_fields(model: PlannedModel, candidate: Candidate) -> dict[str, Any]:
    """Return the fields of `Setting` for `candidate`."""
    defaults = candidate.learner.params().model_dump(mode="json")
    values = candidate.params.model_dump(mode="json")
    params = {
        name: value
        for name, value in values.items()
        if name in (model.spec.grid or ()) or value != defaults[name]
    }
    return {"name": model.name, "learner": candidate.learner.name, "params": params}


def compute_split_scores(data: TaskData, metric: Metric, out_of_fold: OutOfFold) -> Floats:
    return metric.compute_from_sums(
        metric.compute_sums(
            data.truth.take(out_of_fold.rows),
            out_of_fold.predictions,
            out_of_fold.splits,
            out_of_fold.n_splits,
        )
    )


def compute_stability(
    search: Search, selected_indices: Ints, settings: list[dict[str, Any]], final_index: int
) -> Stability:
    candidates = search.candidates
    frequencies = np.bincount(selected_indices, minlength=len(candidates)) / len(selected_indices)
    most_frequent = [index for index in np.argsort(-frequencies, kind="stable")[:20] if frequencies[index]]
    same_model = np.array(
        [candidate.model_index == candidates[final_index].model_index for candidate in candidates]
    )
    return Stability(
        same_candidate=frequencies[final_index],
        same_model=same_model[selected_indices].mean(),
        choices=[ChoiceShare(**settings[index], share=frequencies[index]) for index in most_frequent],
    )


def compute_optimism(metric: Metric, nested: float | None, validation: float) -> float:
    errors = to_error(metric, np.array([nested, validation], dtype=float))
    return float(errors[0] - errors[1])
