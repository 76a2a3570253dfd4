"""The ONNX export of a model: one graph from the raw columns to the prediction."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.valid_range import ValidRange
from engine.errors import InputError
from engine.fitting.calibration import Calibrator, IsotonicCalibrator, SigmoidCalibrator
from engine.fitting.export.disclosure import get_training_rows_warning
from engine.fitting.export.graph import Graph, Tensor
from engine.fitting.export.onnx_features import RawColumns, build_design_matrix, interpolate_linear
from engine.fitting.export.onnx_learners import LEARNER_CONVERTERS, apply_sigmoid
from engine.fitting.log_target import Retransformation
from engine.fitting.model import FinalModel, Member


def export_onnx(model: FinalModel, spellings: Mapping[str, Sequence[str]]) -> bytes:
    for name in (member.candidate.learner.name for member in model.members):
        if name not in LEARNER_CONVERTERS:
            raise InputError(
                f"format: {name} cannot be exported to ONNX. Use format=json, or one of "
                f"{', '.join(LEARNER_CONVERTERS)}."
            )
    match model.target:
        case RegressionTarget():
            output_name, metadata = "prediction", {}
        case ClassificationTarget(classes=classes):
            output_name, metadata = "probabilities", {"classes": json.dumps(list(classes))}
            if model.decision_rule.positive_index is not None:
                metadata["positive_label"] = json.dumps(classes[model.decision_rule.positive_index])
                metadata["threshold"] = json.dumps(model.decision_rule.threshold)
    columns = [feature.name for feature in model.features]
    if model.exposure is not None and model.exposure not in columns:
        columns.append(model.exposure)
    names = _get_input_names(columns, output_name)
    graph = Graph(names)
    raw = RawColumns(graph, model.features, names[: len(model.features)], spellings)
    terms = (
        _clip_to_range(_convert_member(raw, member, model.target.output_count), member.valid_range)
        * member.weight
        for member in model.members
    )
    prediction = _clip_to_range(reduce(add, terms), model.valid_range)  # The sum may round past a bound.
    if model.exposure is not None:
        index = columns.index(model.exposure)
        is_feature = index < len(model.features)
        prediction *= (
            raw.get_numeric_columns(np.array([index])) if is_feature else graph.add_input(names[index], False)
        )
    if warning := get_training_rows_warning(model):
        metadata["training_rows_warning"] = json.dumps(warning)
    return graph.serialize(prediction, output_name, model.target.output_count, metadata)


def _clip_to_range(values: Tensor, valid_range: ValidRange) -> Tensor:
    return values if valid_range == ValidRange() else values.clip(*valid_range)


def _get_input_names(columns: list[str], output_name: str) -> list[str]:
    """Return `columns`, with underscores appended to one that equals `output_name`, which ONNX forbids."""
    unused_name = output_name
    while unused_name == output_name or unused_name in columns:
        unused_name += "_"
    return [unused_name if name == output_name else name for name in columns]


def _convert_member(raw: RawColumns, member: Member, output_count: int) -> Tensor:
    candidate, postprocessor = member.candidate, member.postprocessor
    x = build_design_matrix(raw, member.transform)
    values = LEARNER_CONVERTERS[candidate.learner.name](x, member.base_fit.to_state(0), candidate.params)
    if isinstance(postprocessor, Retransformation):
        return (values.exp() * postprocessor.factor - postprocessor.shift).clip(0, postprocessor.ceiling)
    if postprocessor is None:
        return values
    if output_count == 2:
        second = _apply_calibration(values.select_columns([1]), postprocessor)
        return raw.graph.concatenate_columns([1 - second, second])
    unnormalized = _apply_calibration(values, postprocessor).apply("Max", np.finfo(float).tiny)
    return unnormalized / unnormalized.sum()


def _apply_calibration(p: Tensor, calibration: Calibrator) -> Tensor:
    if isinstance(calibration, SigmoidCalibrator):
        log_odds = ((p + calibration.paddings) / (1 - p + calibration.paddings)).apply("Log")
        return apply_sigmoid(log_odds * calibration.slopes + calibration.intercepts)
    assert isinstance(calibration, IsotonicCalibrator)
    # Each curve is padded with its last knot until all have equal length, and at least two knots.
    starts = calibration.curve_offsets
    knot_indices = np.minimum(starts[:-1, None] + np.arange(np.diff(starts).max() + 1), starts[1:, None] - 1)
    return interpolate_linear(
        p, calibration.knots[knot_indices], calibration.knot_values[knot_indices, None]
    ).reshape(len(knot_indices))
