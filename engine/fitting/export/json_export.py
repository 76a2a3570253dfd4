"""The JSON export of a model. It is a public format, and docs/export.md describes every field."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from engine.data.raw_features import Feature, compute_level_starts
from engine.data.valid_range import ValidRange
from engine.features.encoders.base import Encoder
from engine.features.encoders.vocabulary import VocabularyEncoder
from engine.features.transform import Transform
from engine.fitting.export.disclosure import get_training_rows_warning
from engine.fitting.log_target import Retransformation
from engine.fitting.model import FinalModel, Member, get_class_labels
from engine.runtime.arrays import Array
from engine.runtime.stored_keys import dump_fields

_VERSION = 1
_SEPARATELY_EXPORTED_FIELDS = {"learner", "params", "threshold", "log_target", "valid_range", "exposure"}


def export_json(model: FinalModel) -> bytes:
    positive_index, classes = model.decision_rule.positive_index, get_class_labels(model.target)
    document = {
        "version": _VERSION,
        "training_rows_warning": get_training_rows_warning(model),
        "inputs": _dump_inputs(model.features),
        "classes": classes or None,
        "positive_label": None if positive_index is None else classes[positive_index],
        "threshold": None if positive_index is None else model.decision_rule.threshold,
        "members": [_dump_member(model, member) for member in model.members],
    }
    if model.exposure is not None:
        document["exposure"] = model.exposure
    return orjson.dumps(_convert_arrays(document), option=orjson.OPT_SERIALIZE_NUMPY)


def _dump_inputs(features: Sequence[Feature]) -> list[dict[str, Any]]:
    starts, inputs = iter(compute_level_starts(features)), []
    for feature in features:
        levels = (
            {"levels": list(feature.levels), "first_number": next(starts)} if feature.is_categorical else {}
        )
        inputs.append({"name": feature.name, "type": "text" if feature.is_text else feature.type} | levels)
    return inputs


def _dump_member(model: FinalModel, member: Member) -> dict[str, Any]:
    candidate, postprocessor = member.candidate, member.postprocessor
    document = candidate.dump_setting() | {
        "weight": member.weight,
        "description": replace(model, members=[member])
        .describe()
        .model_dump(mode="json", exclude=_SEPARATELY_EXPORTED_FIELDS),
        "preparation": _dump_preprocessing(member.transform),
        "fit": dict(member.base_fit.to_state(0)),
    }
    if postprocessor is not None:
        document["log_target" if isinstance(postprocessor, Retransformation) else "calibration"] = (
            dump_fields(postprocessor)
        )
    if member.valid_range != ValidRange():
        document["valid_range"] = member.valid_range.to_optional_bounds()
    return document


def _dump_preprocessing(transform: Transform) -> dict[str, Any]:
    features = transform.features
    numeric_names = [feature.name for feature in features if not feature.is_categorical]
    categorical_names = [feature.name for feature in features if feature.is_categorical]
    return {
        "numbers": [numeric_names[index] for index in transform.numeric_indices],
        "fills": transform.imputation_values,
        "low": transform.clip_lower,
        "high": transform.clip_upper,
        "centre": transform.center,
        "half_width": transform.half_width,
        "degree": transform.degree,
        "encoders": [_dump_encoder(encoder, features) for encoder in transform.dense_encoders.encoders],
        "kept": transform.dense_encoders.selected_columns,
        "offset": transform.offset,
        "multiplier": transform.multiplier,
        "categories": [categorical_names[index] for index in transform.categorical_indices],
        "slot_of_level": transform.slot_of_level,
        "level_shares": transform.level_frequencies,
        "is_coded": transform.is_ordinal,
        "columns": transform.names,
        "sparse_encoders": [
            _dump_encoder(encoder, features) for encoder in transform.sparse_encoders.encoders
        ],
    }


def _dump_encoder(encoder: Encoder, features: Sequence[Feature]) -> dict[str, Any]:
    document: dict[str, Any] = {"encoder": encoder.name, **encoder.to_state()}
    document["features"] = [features[index].name for index in encoder.features]
    if isinstance(encoder, VocabularyEncoder):
        del document["words"]
        document["terms"] = encoder.get_term_names()
    return document


def _convert_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _convert_arrays(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_convert_arrays(item) for item in value]
    return _to_serializable(value) if isinstance(value, np.ndarray) else value


def _to_serializable(array: Array) -> Any:
    """Return `array` in a form that orjson serialises. An infinity becomes the largest double of its sign."""
    if array.dtype.kind == "f":
        array = np.nan_to_num(array.astype(np.float64), nan=np.nan)
    return np.ascontiguousarray(array) if array.ndim and array.dtype.kind != "U" else array.tolist()
