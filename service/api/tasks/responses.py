"""The finished job that a task receives, and helpers that build its response."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson
from pydantic import Field

from engine import schema
from engine.errors import InputError
from engine.fitting.artifacts import list_model_names
from engine.planning.external import JOB_TYPES_WITH_EXTERNAL_MODELS
from engine.table import Column, Table
from service import exports
from service.exports import ExportFormat
from service.runner.task_context import Content, TaskContext
from service.store.errors import NotFound

MAX_INLINE_CELL_COUNT = 200_000
"""The largest response that is built in the API process: some tens of milliseconds of work."""
_MAX_HEADER_FINDINGS = 5


@dataclass(frozen=True)
class FinishedJob:
    id: str
    kind: str
    dataset_id: str
    spec: str
    artifacts: list[str]

    def get_artifact_name(self, artifact_type: str, model: str | None) -> str:
        """Return the name of `model`'s artifact of `artifact_type`, which is "model" or "predictions"."""
        names = list_model_names(self.artifacts)
        if not names or (
            self.kind not in JOB_TYPES_WITH_EXTERNAL_MODELS and not self._has_artifact_type(artifact_type)
        ):
            description = "fitted model" if artifact_type == "model" else "out-of-fold predictions"
            raise NotFound(f"This {self.kind} job has no {description}. Run a cross_validation job instead.")
        if model is None and len(names) == 1:
            model = names[0]
        if model not in names:
            cause = "the job has several" if model is None else f"the job has none named {model[:100]!r}"
            raise InputError(f"model: {cause}. Choose one of: {', '.join(map(repr, names))}.")
        if f"{artifact_type}/{model}" not in self.artifacts:
            raise NotFound(
                f"The model {model!r} is external, so the server has only its predictions. "
                "Apply it where it was fitted."
            )
        return f"{artifact_type}/{model}"

    def _has_artifact_type(self, artifact_type: str) -> bool:
        return any(name.startswith(f"{artifact_type}/") for name in self.artifacts)


@dataclass(frozen=True)
class Download:
    content: Content
    media_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


class KeepOptions(schema.Request):
    keep: list[str] = Field(default=[])
    """Columns of the data to return beside the predictions: repeated, or separated by commas."""
    model: str | None = None
    """The name of a model, where the job has several."""


def _split_column_names(keep: Sequence[str], is_column: Callable[[str], bool]) -> list[str]:
    """Return the names in `keep`, splitting on commas unless the text is itself a column name."""
    return [name for text in keep for name in ([text] if is_column(text) else text.split(",")) if name]


def select_kept_columns(table: Table, keep: Sequence[str]) -> list[Column]:
    names = _split_column_names(keep, lambda text: any(column.name == text for column in table.columns))
    return list(dict.fromkeys(table.column(name, "keep") for name in names))


def append_columns(table: Table, kept_columns: Sequence[Column]) -> Table:
    """Return `table` followed by `select_kept_columns`. A duplicate name gets the suffix `_kept`."""
    columns = {column.name: column for column in table.columns}
    for column in kept_columns:
        name = column.name
        while name in columns:
            name += "_kept"
        columns[name] = replace(column, name=name)
    return Table(list(columns.values()), table.n_rows)


def build_attachment_header(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


def build_table_download(
    task_context: TaskContext, table: Table, format: ExportFormat, stem: str
) -> Download:
    chunks, media_type = exports.export_table(table, format)
    return Download(
        task_context.collect_chunks(chunks),
        media_type,
        {} if format == "json" else build_attachment_header(f"{stem}.{format}"),
    )


def encode_header(value: Any) -> str:
    """Return `value` as JSON in printable ASCII."""
    return json.dumps(value).replace("\x7f", "")


def add_findings(download: Download, findings: Sequence[schema.Finding]) -> Download:
    """Return `download` with the first of `findings`, truncated, in its Foldwise-Findings header."""
    if not findings:
        return download
    summaries = [
        {"code": finding.code, "message": finding.message[:200]}
        for finding in findings[:_MAX_HEADER_FINDINGS]
    ]
    return replace(download, headers=download.headers | {"Foldwise-Findings": encode_header(summaries)})


def build_json_download(task_context: TaskContext, document: Any) -> Download:
    return Download(task_context.collect_chunks([orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)]))
