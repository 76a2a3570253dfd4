"""Write foldwise/documents.py from the schemas of the server's responses. Run it after changing one of those."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from service.api.documents import Dataset, JobDocument
from service.api.results import ReportSummary

TARGET = Path(__file__).parents[1] / "foldwise/documents.py"

_MODULE_HEADER = '''"""The server's answers as typed objects. Do not edit: scripts/make_client_types.py writes this file."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from foldwise.records import Number, Record
'''
_PRIMITIVE_TYPES = {"string": "str", "integer": "int", "boolean": "bool", "null": "None"}
type Schema = dict[str, Any]


def _format_annotation(schema: Schema, references: list[str], in_union: bool = False) -> str:
    """Return the type annotation of `schema`, and append the definitions that it references to `references`.

    A string enum becomes `str`, because a newer server may add values.
    """
    if reference := schema.get("$ref"):
        references.append(reference.rpartition("/")[2])
        return references[-1]
    if members := schema.get("anyOf") or schema.get("oneOf"):
        union = " | ".join(
            dict.fromkeys(_format_annotation(member, references, in_union=True) for member in members)
        )
        tag = schema.get("discriminator", {}).get("propertyName")
        return f"Annotated[{union}, Field(discriminator={tag!r})]" if tag else union
    if "const" in schema:
        return f"Literal[{schema['const']!r}]"
    if "prefixItems" in schema:
        return f"tuple[{', '.join(_format_annotation(item, references) for item in schema['prefixItems'])}]"
    match schema.get("type"):
        case "array":
            return f"list[{_format_annotation(schema['items'], references)}]"
        case "object":
            values = schema.get("additionalProperties")
            return (
                f"dict[str, {_format_annotation(values, references) if isinstance(values, dict) else 'Any'}]"
            )
        case "number":
            return "float" if in_union else "Number"
        case "string" if schema.get("format") == "date-time":
            return "datetime"
    return _PRIMITIVE_TYPES.get(schema.get("type"), "Any")


def _format_field(name: str, schema: Schema, is_required: bool, references: list[str]) -> str:
    # A spec stays a dictionary, which can be changed and run again.
    annotation = "dict[str, Any]" if name == "spec" else _format_annotation(schema, references)
    if is_required:
        return f"    {name}: {annotation}"
    default = schema.get("default", {"array": [], "object": {}}.get(schema.get("type")))
    return f"    {name}: {annotation} = " + (
        f"Field(default={default!r})" if isinstance(default, list | dict) else repr(default)
    )


def generate_source() -> str:
    roots = [JobDocument, Dataset, ReportSummary]
    adapters = [(root, "serialization", TypeAdapter(root)) for root in roots]
    definitions = TypeAdapter.json_schemas(adapters)[1]["$defs"]
    classes, references = {}, [root.__name__ for root in roots]
    for name in references:  # The list grows during iteration.
        if name not in classes:
            schema = definitions[name]
            required = schema.get("required", ())
            fields = [
                _format_field(key, field_schema, key in required, references)
                for key, field_schema in schema["properties"].items()
            ]
            classes[name] = "\n".join([f"class {name}(Record):", *fields])
    text = "\n\n".join([_MODULE_HEADER, *(classes[name] for name in sorted(classes))])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(TARGET)]
    return subprocess.check_output(formatter, input=text, text=True)


if __name__ == "__main__":
    TARGET.write_text(generate_source())
