"""The dependencies that all routes share."""

import asyncio

import orjson
from fastapi import Request

from engine.errors import InputError
from engine.table import Table
from service.ingest import IngestLimits, ReadAs, load_read_as
from service.runner.runner import Runner
from service.runner.task_context import MODEL_CACHE_BYTES, ModelCache
from service.settings import Settings
from service.store.errors import NotFound
from service.store.store import Store


class Context:
    def __init__(self, settings: Settings, store: Store, runner: Runner) -> None:
        self.settings = settings
        self.store = store
        self.runner = runner
        self.ingest_limits = IngestLimits(
            max_bytes=settings.max_upload_bytes,
            max_rows=settings.max_rows,
            max_columns=settings.max_columns,
            max_json_depth=settings.max_json_depth,
        )
        self.model_cache = ModelCache(MODEL_CACHE_BYTES)
        self.large_body_semaphore = asyncio.Semaphore(1)

    def load_referenced_table(self, dataset_id: str) -> Table:
        """Return the table of a `dataset_id` from a request body, where an unknown id is a 422, not a 404."""
        try:
            return self.store.datasets.load_table(dataset_id)
        except NotFound as error:
            raise InputError(f"dataset_id: {error}") from None

    def load_read_as(self, dataset_id: str) -> ReadAs:
        return load_read_as(orjson.loads(self.store.datasets.get_document(dataset_id)))


def get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
