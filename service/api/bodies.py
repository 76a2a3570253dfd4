"""Reading request bodies within the size limits, regardless of their Content-Type."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request

from service.api.context import Context
from service.api.json_bodies import check_json_size, parse_json_object
from service.api.offload import RequestTaskContext
from service.runner.task_context import Content, create_temporary_file, read_content
from service.store.errors import translate_disk_full

MAX_INLINE_BODY_BYTES = 2**20
# One thread writes all large bodies. The backpressure stops concurrent uploads from starving other requests.
_SPOOL_EXECUTOR = ThreadPoolExecutor(1, thread_name_prefix="spool")


@dataclass(frozen=True)
class ReceivedBody:
    content: Content
    sha256: str


async def stream_body(request: Request, check_size: Callable[[int], None]) -> AsyncGenerator[bytes]:
    """Yield the body's chunks, calling `check_size` on Content-Length first and then on the running total."""
    check_size(int(request.headers.get("content-length", 0)))
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        check_size(size)
        yield chunk


async def spool_body(offload: RequestTaskContext, chunks: AsyncIterator[bytes]) -> ReceivedBody:
    """Return `chunks` and their SHA-256. A large body is written to a file, so a queued request holds no memory."""
    digest, buffer = hashlib.sha256(), bytearray()
    path: Path | None = None
    pending_write: asyncio.Future[None] | None = None

    def append(part: bytearray) -> None:
        nonlocal path
        path = path or create_temporary_file(
            offload.prepare_directory(int(offload.request.headers.get("content-length", 0)))
        )
        digest.update(part)
        with translate_disk_full(), path.open("ab") as file:
            file.write(part)

    def write(part: bytearray) -> asyncio.Future[None]:
        return asyncio.get_running_loop().run_in_executor(_SPOOL_EXECUTOR, append, part)

    try:
        async for chunk in chunks:
            buffer += chunk
            if len(buffer) > MAX_INLINE_BODY_BYTES:
                if pending_write:
                    await pending_write
                pending_write, buffer = write(buffer), bytearray()
    finally:
        if pending_write:
            await pending_write
    if pending_write:
        await write(buffer)
    else:
        digest.update(buffer)
    return ReceivedBody(path or buffer, digest.hexdigest())


async def receive_json(offload: RequestTaskContext) -> Content:
    context = offload.context
    check_size = partial(
        check_json_size, max_json_bytes=context.settings.max_json_bytes, limits=context.ingest_limits
    )
    return (await spool_body(offload, stream_body(offload.request, check_size))).content


async def read_json_object(request: Request) -> dict[str, Any]:
    """Return the body as a JSON object. Large bodies are parsed one at a time, to bound peak memory."""
    async with RequestTaskContext(request) as offload:
        context, body = offload.context, await receive_json(offload)
        if not isinstance(body, Path):
            return _parse_body(context, body)
        async with context.large_body_semaphore:
            return await asyncio.to_thread(_parse_body, context, body)


def _parse_body(context: Context, body: Content) -> dict[str, Any]:
    return parse_json_object(read_content(body), context.ingest_limits)
