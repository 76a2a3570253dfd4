"""The OpenAPI document. Routes only register their schemas, which are built on the first request for it.

For speed, routes parse and serialize JSON themselves. Tests validate their responses against these schemas.
"""

from collections.abc import Mapping
from typing import Any, Literal

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from service.api import examples
from service.api.documents import get_schema_name
from service.api.problems import MEDIA_TYPE, ProblemDocument
from service.api.validation import get_type_adapter

Json = dict[str, Any]
Mode = Literal["validation", "serialization"]

_SCHEMA_PREFIX = "#/components/schemas/"
_PROBLEM_DESCRIPTIONS = {
    401: "The server has API keys, and none of them was sent.",
    403: "A server without keys rejects a foreign Host or Origin, or a proxy whose host is not allowed.",
    404: "The resource does not exist.",
    409: "The request conflicts with the resource's current state.",
    413: "A size limit is exceeded. `detail` names it.",
    422: "The request is invalid. `detail` names the cause.",
    429: "The queue is full. Try again after `Retry-After` seconds.",
    503: "The database cannot be reached, or no worker could finish the request.",
    507: "The disk is full, and nothing was changed.",
}
_COMMON_PROBLEM_STATUSES = (401, 403, 422, 503)

_registered_schemas: dict[tuple[str, Mode], Any] = {}


class _SchemaGenerator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return get_schema_name(super().normalize_name(name))


def _register_schema(name: str, annotation: Any, mode: Mode) -> Json:
    _registered_schemas[name, mode] = annotation
    return {"$ref": _SCHEMA_PREFIX + name}


def _reference_model(model: type[BaseModel]) -> Json:
    return {"schema": _register_schema(get_schema_name(model.__name__), model, "serialization")}


def describe_json(model: type[BaseModel], description: str = "Success.") -> Json:
    return {"description": description, "content": {"application/json": _reference_model(model)}}


def describe_text(media_type: str, example: str) -> Json:
    return {
        "description": "Success.",
        "content": {media_type: {"schema": {"type": "string"}, "example": example}},
    }


def describe_table(json_model: type[BaseModel], example_csv: str) -> Json:
    response = describe_json(json_model, "In the requested `format`.")
    response["content"] |= describe_text("text/csv", example_csv)["content"]
    response["content"]["application/vnd.apache.parquet"] = {"schema": {"type": "string", "format": "binary"}}
    return response


def describe_responses(successes: Mapping[int, Json], *problem_statuses: int) -> dict[int | str, Json]:
    responses: dict[int | str, Json] = {**successes}  # type: ignore[dict-item]
    for status in sorted((*problem_statuses, *_COMMON_PROBLEM_STATUSES)):
        responses[status] = {
            "description": _PROBLEM_DESCRIPTIONS[status],
            "content": {MEDIA_TYPE: _reference_model(ProblemDocument)},
        }
    return responses


def describe_json_body(name: str, annotation: Any, bodies: Mapping[str, Json]) -> Json:
    content = {
        "schema": _register_schema(name, annotation, "validation"),
        "examples": {key: {"value": body} for key, body in bodies.items()},
    }
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def build_openapi_document(app: FastAPI) -> Json:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    adapters = [
        (name, mode, get_type_adapter(annotation)) for (name, mode), annotation in _registered_schemas.items()
    ]
    roots, definitions = TypeAdapter.json_schemas(
        adapters, ref_template=_SCHEMA_PREFIX + "{model}", schema_generator=_SchemaGenerator
    )
    schemas = definitions["$defs"]
    for (name, _), root in roots.items():
        schemas.setdefault(name, root)  # A union has no definition of its own.
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | schemas
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}] if app.state.needs_key else [{}, {"key": []}]
    for path in document["paths"].values():
        for operation in path.values():
            for parameter in operation.get("parameters", ()):
                _normalize_parameter(parameter, examples.PARAMETERS.get(operation["operationId"], {}))
    return document


def _normalize_parameter(parameter: Json, example_values: Json) -> None:
    """Remove null from the schema of `parameter`, which a query cannot express, and set its example.

    Other examples are removed, because Swagger UI sends every example that it is given.
    """
    schema = parameter["schema"]
    members = [member for member in schema.get("anyOf", ()) if member != {"type": "null"}]
    if len(members) == 1:
        del schema["anyOf"]
        schema |= members[0]
    schema.pop("examples", None)
    if parameter["name"] in example_values:
        parameter["example"] = example_values[parameter["name"]]
