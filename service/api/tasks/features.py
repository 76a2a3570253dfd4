"""New rows as the typed features of an external model, which is applied where it was fitted."""

from functools import partial
from typing import Any

import numpy as np
import orjson

from engine.data.new_rows import LevelIndex
from engine.data.raw_features import Feature
from engine.errors import InputError
from engine.table import MISSING_CODE, Column, Table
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
)
from service.ingest import IngestLimits, load_read_as
from service.runner.task_context import Content, TaskContext, read_content


def read_features(
    task_context: TaskContext,
    job: FinishedJob,
    content: Content,
    media_type: str,
    query: NewRowsQuery,
    limits: IngestLimits,
    max_json_bytes: int,
) -> Download:
    """Return the rows in `content` as the model's features, read by the rules of `job`'s dataset."""
    body = read_content(content)
    request = parse_request(body, media_type, query, NewRowsRequest, limits, max_json_bytes)
    options: NewRowsOptions = request or query
    training_columns = _get_feature_columns(task_context.load_table(job.dataset_id), job, options.model)
    new_rows = read_new_rows(
        task_context,
        request or body,
        query,
        [(column.name, column.type) for column in training_columns],
        load_read_as(task_context.load_description(job.dataset_id)),
        limits,
        partial(_check_inline_size, task_context, len(training_columns)),
    )
    columns = list(map(_match_levels, new_rows.table.columns, training_columns, strict=True))
    table = append_columns(Table(columns, new_rows.table.n_rows), new_rows.passthrough_columns)
    download = build_table_download(task_context, table, options.format, f"features-{job.id}")
    return add_findings(download, new_rows.findings)


def _check_inline_size(
    task_context: TaskContext, feature_count: int, row_count: int, passthrough_count: int
) -> None:
    """Raise `WorkerRequired` in the API process if the response has more than `MAX_INLINE_CELL_COUNT` cells."""
    task_context.check_inline_limit(row_count * (feature_count + passthrough_count) <= MAX_INLINE_CELL_COUNT)


def _get_feature_columns(dataset: Table, job: FinishedJob, model_name: str | None) -> list[Column]:
    """Return the columns of `dataset` that the job's model named `model_name` was fitted on."""
    spec = orjson.loads(job.spec)
    models: list[dict[str, Any]] = [spec["model"]] if "model" in spec else spec.get("models") or []
    matches = [model for model in models if model_name in (None, model.get("name"))]
    if len(matches) != 1:
        names = ", ".join(repr(model.get("name")) for model in models) or "none"
        raise InputError(f"model: expected the name of one model in the job's spec, which has {names}.")
    excluded = [dataset.column(name) for name in matches[0].get("exclude") or ()]
    columns = map(dataset.column, matches[0].get("features") or spec["features"])
    if not (features := [column for column in columns if column not in excluded]):
        raise InputError("model: the model has no features to read.")
    return features


def _match_levels(column: Column, training_column: Column) -> Column:
    """Return `column` with each label spelled as in `training_column`. Unseen labels keep their spelling."""
    feature = Feature.from_column(training_column)
    if not feature.is_categorical or feature.is_text:
        return column
    present = ~column.missing
    distinct_values, inverse = np.unique(column.values[present], return_inverse=True)
    level_codes = LevelIndex([feature]).get_lookup(feature)
    labels = [
        feature.levels[code] if (code := level_codes.find_code(label)) < len(feature.levels) else label
        for label in column.to_labels(distinct_values)
    ]
    codes = np.full(len(present), MISSING_CODE)
    codes[present] = inverse
    return Column.from_codes(column.name, codes, labels, training_column.type)
