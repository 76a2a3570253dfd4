"""The stored form of a model's features and of one tabular member."""

from collections.abc import Mapping, Sequence
from typing import Any

from engine.data.raw_features import Feature
from engine.features.encoder_union import select_by_prefix
from engine.features.transform import Transform
from engine.fitting.candidates import Candidate
from engine.fitting.clipping import ClippedFit
from engine.fitting.model import Member
from engine.fitting.postprocessing import PostprocessedFit, get_learner_state
from engine.learners.registry import LEARNERS
from engine.runtime.arrays import Array


def with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def dump_feature(feature: Feature) -> list[Any]:
    return [feature.name, feature.type, list(feature.levels)]


def dump_member(member: Member) -> dict[str, Array]:
    """Return the arrays of `member`. Its learner, parameters and weight belong in the model's header."""
    return with_prefix("transform.", member.transform.to_state()) | with_prefix(
        "fit.", member.fitted.to_state(0)
    )


def load_member(meta: dict[str, Any], features: Sequence[Feature], arrays: Mapping[str, Array]) -> Member:
    learner = LEARNERS[meta["learner"]]
    params = learner.params.model_validate(meta["params"])
    transform = Transform.from_state(features, select_by_prefix("transform.", arrays))
    candidate, state = Candidate(learner, params), select_by_prefix("fit.", arrays)
    fitted = learner.restore(params, get_learner_state(state))
    if candidate.postprocessing:
        fitted = PostprocessedFit.restore(fitted, candidate.postprocessing, state)
    if params.clip_predictions:
        fitted = ClippedFit.restore(fitted, state)
    return Member(candidate, transform, fitted, meta["weight"])
