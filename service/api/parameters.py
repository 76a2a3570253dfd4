"""Path and query parameters that several routes share."""

from typing import Annotated

from fastapi import Header, Path, Query
from pydantic import Field

from engine import schema

Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,18}$")]
DatasetId = Annotated[str, Path(description="The `id` that the upload returned.")]
JobId = Annotated[str, Path(description="The `id` that the submission returned.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="Repeating a request with the same key returns the resource that the first one created.",
    ),
]


class _EmptyQuery(schema.Request):
    pass


NoQuery = Annotated[_EmptyQuery, Query()]
"""Rejects every query parameter, so that none is silently ignored."""


class PageQuery(schema.Request):
    limit: int = Field(default=50, ge=1, le=1000)
    """The maximum number of items to return."""
    cursor: Cursor | None = None
    """The `next_cursor` of the previous page."""

    @property
    def before_serial(self) -> int | None:
        return None if self.cursor is None else int(self.cursor)
