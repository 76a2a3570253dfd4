"""Responses that contain stored rows, splits, out-of-fold predictions or models."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from engine.fitting.artifacts import StoredSplits, load_model, load_predictions, load_splits
from engine.fitting.export import ModelFormat, export_model
from engine.fitting.export.disclosure import get_training_rows_warning
from engine.fitting.model import FinalModel
from service import exports
from service.api.tasks.responses import (
    MAX_INLINE_CELL_COUNT,
    Download,
    FinishedJob,
    KeepOptions,
    append_columns,
    build_attachment_header,
    build_json_download,
    build_table_download,
    select_kept_columns,
)
from service.exports import ExportFormat
from service.runner.task_context import TaskContext
from service.store.errors import NotFound

MODEL_MEDIA_TYPES = {"json": "application/json", "onnx": "application/octet-stream"}

_CELLS_PER_PAGE = 1_000_000
_ROW_INDICES_PER_PAGE = 5_000_000
_MAX_INLINE_ARTIFACT_BYTES = 8 * MAX_INLINE_CELL_COUNT


def download_rows_page(task_context: TaskContext, dataset_id: str, start: int, limit: int) -> Download:
    table = task_context.load_table(dataset_id)
    stop = start + min(limit, max(1, _CELLS_PER_PAGE // len(table.columns)))
    task_context.check_inline_limit(
        (min(stop, table.n_rows) - start) * len(table.columns) <= MAX_INLINE_CELL_COUNT
    )
    next_cursor = str(stop) if stop < table.n_rows else None
    return build_json_download(
        task_context, {"items": exports.to_rows(table, start, stop), "next_cursor": next_cursor}
    )


def download_dataset(
    task_context: TaskContext, dataset_id: str, format: ExportFormat, local_clock: bool
) -> Download:
    table = task_context.load_table(dataset_id)
    task_context.check_inline_limit(table.n_rows * len(table.columns) <= MAX_INLINE_CELL_COUNT)
    if local_clock:
        columns = [replace(column, values=column.local_values, utc_offsets=None) for column in table.columns]
        table = replace(table, columns=columns)
    return build_table_download(task_context, table, format, f"dataset-{dataset_id}")


def download_splits_page(task_context: TaskContext, job: FinishedJob, start: int, limit: int) -> Download:
    if "splits" not in job.artifacts:
        raise NotFound(f"This {job.kind} job has no splits. Run a cross_validation job instead.")
    splits = load_splits(task_context.load_artifact("splits", _MAX_INLINE_ARTIFACT_BYTES))
    page = get_page_range(splits, start, limit)
    task_context.check_inline_limit(len(page) * splits.n_rows <= MAX_INLINE_CELL_COUNT)
    return build_json_download(task_context, serialize_splits(splits, page))


def get_page_range(splits: StoredSplits, start: int, limit: int) -> range:
    return range(start, min(start + min(limit, max(1, _ROW_INDICES_PER_PAGE // splits.n_rows)), len(splits)))


def serialize_splits(splits: StoredSplits, page: range) -> dict[str, Any]:
    items = [
        {"train": np.ascontiguousarray(train), "test": np.ascontiguousarray(test)}
        for train, test in map(splits.get_rows, page)
    ]
    next_cursor = str(page.stop) if page.stop < len(splits) else None
    return {"splits": items, "n_splits": len(splits), "next_cursor": next_cursor}


def download_predictions(
    task_context: TaskContext, job: FinishedJob, options: KeepOptions, format: ExportFormat
) -> Download:
    table = load_predictions(
        task_context.load_artifact(
            job.get_artifact_name("predictions", options.model), _MAX_INLINE_ARTIFACT_BYTES
        )
    )
    if options.keep:
        rows = table.column("row").values.astype(np.int64)
        kept_columns = select_kept_columns(task_context.load_table(job.dataset_id), options.keep)
        task_context.check_inline_limit(len(rows) * len(kept_columns) <= MAX_INLINE_CELL_COUNT)
        table = append_columns(table, [column.take(rows) for column in kept_columns])
    return build_table_download(task_context, table, format, f"predictions-{job.id}")


def download_model(
    task_context: TaskContext, job: FinishedJob, name: str | None, format: ModelFormat
) -> Download:
    model = load_model(
        task_context.load_artifact(job.get_artifact_name("model", name), _MAX_INLINE_ARTIFACT_BYTES)
    )
    table = task_context.load_table(job.dataset_id) if format == "onnx" else None
    content = task_context.collect_chunks([export_model(model, format, table)])
    headers = build_attachment_header(f"model-{job.id}.{format}")
    if isinstance(model, FinalModel) and (warning := get_training_rows_warning(model)):
        headers["Foldwise-Findings"] = json.dumps([{"code": "contains_training_rows", "message": warning}])
    return Download(content, MODEL_MEDIA_TYPES[format], headers)
