"""Translating Pydantic errors into messages that name the field as the client wrote it, and its valid values."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from engine.errors import InputError
from engine.schema import Response

if TYPE_CHECKING:  # Workers validate too, and need no FastAPI.
    from fastapi.dependencies.models import Dependant

_MAX_ERROR_COUNT = 10
_MAX_QUOTED_LENGTH = 100

ErrorDetail = Mapping[str, Any]
Models = list[type[BaseModel]]


class FieldError(Response):
    field: str
    message: str


class InvalidFields(InputError):
    def __init__(self, errors: Sequence[FieldError]) -> None:
        super().__init__(" ".join(f"{error.field}: {error.message}" for error in errors))
        self.errors = errors


@cache
def get_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def validate_document(annotation: Any, document: Any) -> Any:
    try:
        return get_type_adapter(annotation).validate_python(document)
    except ValidationError as error:
        error_details = error.errors(include_url=False)[: 10 * _MAX_ERROR_COUNT]
        raise _build_error(
            [(_format_field_path(error_detail, document), error_detail) for error_detail in error_details],
            [annotation],
        ) from None


def build_parameter_error(error_details: Sequence[ErrorDetail], route: Dependant) -> InvalidFields:
    """Return the error for FastAPI's `error_details`, whose locations start with "query" or "header"."""
    relative_details = [{**error_detail, "loc": error_detail["loc"][1:]} for error_detail in error_details]
    errors_with_paths = [
        (str(error_detail["loc"][0]) if error_detail["loc"] else "query", error_detail)
        for error_detail in relative_details
    ]
    return _build_error(errors_with_paths, [field.field_info.annotation for field in route.query_params])


def _build_error(
    errors_with_paths: Sequence[tuple[str, ErrorDetail]], annotations: Sequence[Any]
) -> InvalidFields:
    models = [model for annotation in annotations for model in find_models(annotation)]
    messages: dict[str, dict[str, None]] = {}
    for path, error_detail in errors_with_paths:
        if error_detail["type"].startswith("union_tag") and (tag := _get_discriminator(error_detail)):
            path = f"{path}.{tag}" if path else tag
        messages.setdefault(_replace_surrogates(path) or "body", {})[
            _format_message(error_detail, models)
        ] = None
    # A value that matches no member of a union has one message per member.
    errors = [
        FieldError(field=path, message=" Or: ".join(field_messages))
        for path, field_messages in messages.items()
    ]
    return InvalidFields(errors[:_MAX_ERROR_COUNT])


def _format_field_path(error_detail: ErrorDetail, document: Any) -> str:
    """Return the field path of `error_detail`, without the names of union members, which the client never wrote."""
    path = ""
    for position, part in enumerate(error_detail["loc"], start=1):
        is_absent_field = error_detail["type"] == "missing" and position == len(error_detail["loc"])
        if isinstance(document, list) and isinstance(part, int) and part < len(document):
            path, document = f"{path}[{part}]", document[part]
        elif isinstance(document, dict) and (part in document or is_absent_field):
            path, document = f"{path}.{part[:_MAX_QUOTED_LENGTH]}", document.get(part)
    return path.removeprefix(".")


def _format_message(error_detail: ErrorDetail, models: Models) -> str:
    error_type, location = error_detail["type"], error_detail["loc"]
    if error_type == "extra_forbidden":
        allowed = list(
            {name: None for model in _find_models_at(models, location[:-1]) for name in model.model_fields}
        )
        return "unknown field." + _format_choices(location[-1], allowed, "The fields are")
    if error_type.startswith("union_tag") and (tag := _get_discriminator(error_detail)):
        fields = [model.model_fields.get(tag) for model in _find_models_at(models, location)]
        values = [str(value) for field in fields if field for value in get_args(field.annotation)]
        value = error_detail["ctx"].get("tag")
        prefix = "this field is required." if value is None else f"{_format_value(value)} is not known."
        return prefix + _format_choices(value, values, "Use one of")
    if error_type == "missing":
        return "this field is required."
    if error_type in ("model_type", "model_attributes_type", "dict_type"):
        return f"should be a JSON object, not {_format_value(error_detail['input'])}."
    text = _replace_surrogates(
        error_detail["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    )
    should_quote_input = error_type != "value_error" and not isinstance(
        error_detail.get("input"), dict | list
    )
    return f"{text} (got {_format_value(error_detail.get('input'))})." if should_quote_input else f"{text}."


def _get_discriminator(error_detail: ErrorDetail) -> str | None:
    """Return the name of the union's discriminator field, or None if the discriminator is a function."""
    name = str(error_detail.get("ctx", {}).get("discriminator", "")).strip("'")
    return name if name.isidentifier() else None


def _format_choices(value: Any, allowed: Sequence[str], prefix: str) -> str:
    close_matches = difflib.get_close_matches(str(value)[:_MAX_QUOTED_LENGTH], allowed, n=1) if value else []
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return f"{hint} {prefix}: {', '.join(allowed)}." if allowed else ""


def _format_value(value: Any) -> str:
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    return "null" if value is None else repr(value)[:_MAX_QUOTED_LENGTH]


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from find_models(argument)


def _find_models_at(models: Models, location: Sequence[Any]) -> Models:
    """Return the models at `location`, descending from `models` through fields and union members."""
    for part in location:
        members = [model for model in models if _matches_union_member(model, part)]
        fields = [model.model_fields[part] for model in models if part in model.model_fields]
        if fields and not (members and len(models) > 1):
            models = [model for field in fields for model in find_models(field.annotation)]
        elif members:
            models = members
    return models


def _matches_union_member(model: type[BaseModel], part: Any) -> bool:
    tags = (get_args(field.annotation) for field in model.model_fields.values())
    return part == model.__name__ or (part,) in tags
