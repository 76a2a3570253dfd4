"""Postprocessing of one learner's predictions: retransformation of a log target, or calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.features.encoder_union import select_by_prefix
from engine.features.transform import Transform, format_level
from engine.fitting.calibration import IsotonicCalibrator, SigmoidCalibrator
from engine.fitting.log_target import Retransformation
from engine.learners.base import FittedCandidates, State
from engine.learners.description import LogTarget, Rule
from engine.runtime.arrays import Floats
from engine.runtime.stored_keys import dump_fields, load_fields
from engine.schema import Finding

type Postprocessor = Retransformation | SigmoidCalibrator | IsotonicCalibrator

CALIBRATORS: dict[str, type[SigmoidCalibrator] | type[IsotonicCalibrator]] = {
    "sigmoid": SigmoidCalibrator,
    "isotonic": IsotonicCalibrator,
}
_PREFIX = "adjustment."


@dataclass(frozen=True, eq=False)
class PostprocessedFit(FittedCandidates):
    """A learner's fit, with a postprocessor for each of its candidates."""

    base_fit: FittedCandidates
    postprocessors: Sequence[Postprocessor]
    postprocessing_findings: Sequence[Finding] = ()

    @classmethod
    def restore(cls, base_fit: FittedCandidates, method: str, state: State) -> PostprocessedFit:
        postprocessor_type = Retransformation if method == "log" else CALIBRATORS[method]
        return cls(
            base_fit,
            [postprocessor_type(**load_fields(postprocessor_type, select_by_prefix(_PREFIX, state)))],
        )

    def predict(self, x: Floats) -> Predictions:
        pairs = zip(self.postprocessors, self.base_fit.predict(x).expectations, strict=True)
        return Predictions.from_expectations(
            np.array([postprocessor.apply(expectations) for postprocessor, expectations in pairs])
        )

    def to_state(self, index: int) -> State:
        postprocessor_state = {
            _PREFIX + key: array for key, array in dump_fields(self.postprocessors[index]).items()
        }
        return {**self.base_fit.to_state(index), **postprocessor_state}

    def get_coefficients(self, index: int) -> Floats | None:
        """Return the learner's coefficients, before postprocessing."""
        return self.base_fit.get_coefficients(index)

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        postprocessor, description = (
            self.postprocessors[index],
            self.base_fit.describe(index, transform, target),
        )
        description.pop("out_of_bag", None)  # It scores the learner without postprocessing.
        if description.get("rules"):
            description["rules"] = [
                _postprocess_rule(rule, postprocessor, target) for rule in description["rules"]
            ]
        if isinstance(postprocessor, Retransformation):
            description["log_target"] = LogTarget(
                shift=postprocessor.shift, factor=postprocessor.factor, ceiling=postprocessor.ceiling
            )
        return description

    def get_findings(self, index: int) -> list[Finding]:
        return [*self.base_fit.get_findings(index), *self.postprocessing_findings]


def get_learner_state(state: State) -> State:
    """Return `state` without the arrays of its postprocessor."""
    return {name: array for name, array in state.items() if not name.startswith(_PREFIX)}


def _postprocess_rule(rule: Rule, postprocessor: Postprocessor, target: Target) -> Rule:
    """Return `rule` with its prediction transformed by `postprocessor`."""
    update: dict[str, Any]
    match target:
        case RegressionTarget():
            value = postprocessor.apply(np.array([[float(rule.prediction)]])).item()
            update, old_text, new_text = {"prediction": value}, f"{rule.prediction:.6g}", f"{value:.6g}"
        case ClassificationTarget():
            names = [format_level(label) for label in target.classes]
            [probabilities] = postprocessor.apply(
                np.array([[(rule.probabilities or {}).get(name, 0.0) for name in names]])
            )
            label = target.classes[int(probabilities.argmax())]
            update = {
                "prediction": label,
                "probabilities": dict(zip(names, probabilities.tolist(), strict=True)),
            }
            old_text, new_text = format_level(rule.prediction), format_level(label)
    suffix = "" if rule.is_leaf else ", before further splits"
    return rule.model_copy(
        update=update | {"text": rule.text.removesuffix(old_text + suffix) + new_text + suffix}
    )
