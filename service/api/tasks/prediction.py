"""Applying a job's fitted model to new rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import orjson
from pydantic import Field

from engine.data.raw_features import RawFeatures
from engine.data.targets import (
    ClassificationTarget,
    RegressionTarget,
    Target,
    require_classification,
)
from engine.fitting.artifacts import AnyModel, load_model
from engine.fitting.model import FinalModel
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT, split_rows
from engine.schema import Finding, Label
from engine.table import Column, Table
from service import exports
from service.api.tasks.intervals import Predictor, build_predictor
from service.api.tasks.new_rows import (
    NewRowsOptions,
    NewRowsQuery,
    NewRowsRequest,
    parse_request,
    read_new_rows,
)
from service.api.tasks.responses import (
    MAX_INLINE_CELL_COUNT,
    Download,
    FinishedJob,
    add_findings,
    append_columns,
    build_table_download,
    encode_header,
)
from service.ingest import IngestLimits, ReadAs, load_read_as
from service.runner.task_context import Content, TaskContext, create_temporary_file, read_content
from service.store.errors import translate_disk_full

_MAX_INLINE_MODEL_BYTES = 64 * 2**20
# The most expensive learners, such as svm and knn, read their entire model for every row.
_MAX_INLINE_ROWS_TIMES_MODEL_BYTES = 2**28
# A forecast filters the whole history, so its rows count too.
_MAX_INLINE_FORECAST_ROW_COUNT = 5000


class PredictOptions(NewRowsOptions):
    interval: float | None = Field(default=None, gt=0, lt=1, examples=[0.9])
    """For regression: also return an interval per row that contains its outcome with this probability."""


class PredictQuery(PredictOptions, NewRowsQuery):
    pass


class PredictRequest(PredictOptions, NewRowsRequest):
    """Give `rows` or `dataset_id`. The other fields may be set in the query instead."""


@dataclass(frozen=True)
class LoadedModel:
    model: AnyModel
    read_as: ReadAs
    """The parsing options of the model's training table."""
    n_bytes: int

    def can_predict_inline(self, row_count: int) -> bool:
        """Return whether predicting `row_count` rows is little enough work for the API process."""
        if isinstance(self.model, FinalModel):
            return row_count * self.n_bytes <= _MAX_INLINE_ROWS_TIMES_MODEL_BYTES
        return row_count + len(self.model.members.history.y) <= _MAX_INLINE_FORECAST_ROW_COUNT


def load_cached_model(task_context: TaskContext, job: FinishedJob, artifact: str) -> LoadedModel:
    loaded: LoadedModel | None = task_context.cache.get((job.id, artifact))
    if loaded is None:
        stored = task_context.load_artifact(artifact, _MAX_INLINE_MODEL_BYTES)
        loaded = LoadedModel(
            load_model(stored), load_read_as(task_context.load_description(job.dataset_id)), len(stored)
        )
        task_context.cache.put((job.id, artifact), loaded, loaded.n_bytes)
    return loaded


def predict_body(
    task_context: TaskContext,
    job: FinishedJob,
    content: Content,
    media_type: str,
    query: PredictQuery,
    limits: IngestLimits,
    max_json_bytes: int,
) -> Download:
    body = read_content(content)
    request = parse_request(body, media_type, query, PredictRequest, limits, max_json_bytes)
    options: PredictOptions = request or query
    artifact = job.get_artifact_name("model", options.model)
    loaded = load_cached_model(task_context, job, artifact)
    model, read_as = loaded.model, loaded.read_as
    predict = build_predictor(task_context, job, artifact, model, options.interval)

    def check_inline_limit(n_rows: int, kept_count: int) -> None:
        cell_count = n_rows * (len(model.inputs) + _count_probability_columns(model.target) + kept_count + 1)
        task_context.check_inline_limit(
            cell_count <= MAX_INLINE_CELL_COUNT and loaded.can_predict_inline(n_rows)
        )

    new_rows = read_new_rows(
        task_context, request or body, query, model.inputs, read_as, limits, check_inline_limit
    )
    inputs, findings = model.read_features(new_rows.table)
    table, findings = predict_in_chunks(task_context, model, inputs, predict), findings + new_rows.findings
    positive_label = _get_positive_label(model)
    if options.format == "json":
        return Download(
            task_context.collect_chunks(
                serialize_predictions(table, findings, {}, new_rows.passthrough_columns, positive_label)
            )
        )
    download = build_table_download(
        task_context,
        append_columns(table, new_rows.passthrough_columns),
        options.format,
        f"predicted-{job.id}",
    )
    if positive_label is not None:
        download.headers["Foldwise-Positive-Label"] = encode_header(
            positive_label[:200] if isinstance(positive_label, str) else positive_label
        )
    return add_findings(download, findings)


def _count_probability_columns(target: Target) -> int:
    match target:
        case RegressionTarget():
            return 0
        case ClassificationTarget():
            return target.class_count


def _get_positive_label(model: AnyModel) -> Label | None:
    index = model.decision_rule.positive_index
    return None if index is None else require_classification(model.target).classes[index]


def predict_in_chunks(
    task_context: TaskContext, model: AnyModel, inputs: RawFeatures, predict: Predictor
) -> Table:
    """Return the predictions for `inputs`.

    A worker writes a large table in chunks to a memory-mapped file, whose pages the kernel can evict.
    """
    n_rows, max_column_count = inputs.n_rows, _count_probability_columns(model.target) + 3
    if task_context.scratch is None or n_rows * max_column_count <= MAX_RETAINED_ELEMENT_COUNT:
        return predict(inputs)
    template_columns = predict(inputs.take(np.arange(1))).columns
    with translate_disk_full(), (path := create_temporary_file(task_context.scratch)).open("wb") as file:
        # Not a sparse file: filling a hole through the mapping on a full disk would kill the process.
        file.writelines(bytes(8 * n_rows) for _ in template_columns)
    buffer = np.memmap(path, np.float64, shape=(len(template_columns), n_rows))
    columns = [
        replace(column, values=np.asarray(row).view(column.values.dtype)[:n_rows])
        for column, row in zip(template_columns, buffer, strict=True)
    ]
    for rows in split_rows(n_rows, max_column_count, element_count=BATCH_ELEMENT_COUNT):
        chunk = predict(inputs.take(np.arange(*rows.indices(n_rows))))
        for column, part in zip(columns, chunk.columns, strict=True):
            column.values[rows] = part.values
    return Table(columns, n_rows)


def serialize_predictions(
    table: Table,
    findings: Sequence[Finding],
    keys: Mapping[str, Column | None],
    kept_columns: Sequence[Column] = (),
    positive_label: Label | None = None,
) -> Iterator[bytes]:
    """Yield the JSON of the predictions in `table`. Each of `keys` is a field with one value for each row."""
    probabilities = [
        replace(c, name=c.name.removeprefix("p_")) for c in table.columns if c.name.startswith("p_")
    ]
    other_columns = {column.name: column for column in table.columns if not column.name.startswith("p_")}
    fields = {
        "predictions": _serialize_array(
            table.n_rows, partial(_get_json_values, other_columns.pop("predicted"))
        ),
        "probabilities": exports.write_json_rows(Table(probabilities, table.n_rows))
        if probabilities
        else [b"null"],
    }
    if positive_label is not None:
        fields["positive_label"] = [orjson.dumps(positive_label)]
    if "low" in other_columns:
        low, high = other_columns.pop("low").values, other_columns.pop("high").values
        fields["intervals"] = _serialize_array(
            table.n_rows, lambda rows: np.column_stack([low[rows], high[rows]])
        )
    fields |= {
        name: _serialize_array(table.n_rows, partial(_get_json_values, column))
        for name, column in other_columns.items()
    }
    fields |= {
        name: _serialize_array(table.n_rows, partial(exports.to_json_values, column)) if column else [b"null"]
        for name, column in keys.items()
    }
    if kept_columns:
        fields["kept"] = exports.write_json_rows(Table(kept_columns, table.n_rows))
    fields["findings"] = [orjson.dumps([finding.model_dump() for finding in findings])]
    for index, (name, chunks) in enumerate(fields.items()):
        yield b'%b"%b":' % (b"," if index else b"{", name.encode())
        yield from chunks
    yield b"}"


def _get_json_values(column: Column, rows: slice) -> Any:
    return (
        exports.to_json_values(column, rows)
        if column.is_categorical
        else np.ascontiguousarray(column.values[rows])
    )


def _serialize_array(n_rows: int, get_items: Callable[[slice], Any]) -> Iterator[bytes]:
    yield b"["
    for rows in split_rows(n_rows, 1):
        yield (b"," if rows.start else b"") + orjson.dumps(
            get_items(rows), option=orjson.OPT_SERIALIZE_NUMPY
        )[1:-1]
    yield b"]"
