"""Converts a frame's column names, such as integers and tuples, to text in each field that names a column."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from foldwise.transport import Json

_COLUMN_FIELDS = {
    *("target", "group", "time", "series", "weight", "features", "exclude", "slice_by", "predictions"),
    *("column", "scores", "in_each", "gap_across", "exposure", "past_features"),
}
_NESTING_FIELDS = {"model", "models", "require", "resampling", "inner", "outer"}


def stringify_spec(spec: Json, frame_columns: Collection[Any]) -> Json:
    """Return `spec` with every column name as text. `frame_columns` tells a tuple that is a name from a list."""

    def convert_field(field: str, value: Any) -> Any:
        if field in _COLUMN_FIELDS:
            return stringify_names(value, frame_columns)
        if field == "probabilities" and isinstance(value, Mapping):
            return {label: str(name) for label, name in value.items()}
        if field not in (*_NESTING_FIELDS, "predict_at"):
            return value
        if isinstance(value, list | tuple):
            return [convert_field(field, item) for item in value]
        if not isinstance(value, dict):
            return value
        return stringify_keys(value) if field == "predict_at" else stringify_spec(value, frame_columns)

    return {field: convert_field(field, value) for field, value in spec.items()}


def stringify_names(value: Any, frame_columns: Collection[Any]) -> Any:
    """Return `value`, which is a name, a collection of names or an object with such fields, with names as text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return stringify_spec(value, frame_columns)
    if not isinstance(value, Iterable) or _is_tuple_name(value, frame_columns):
        return str(value)
    return [stringify_names(item, frame_columns) for item in value]


def stringify_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in mapping.items()}


def _is_tuple_name(value: Any, frame_columns: Collection[Any]) -> bool:
    return isinstance(value, tuple) and value in [name for name in frame_columns if isinstance(name, tuple)]
