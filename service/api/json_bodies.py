"""Parsing a JSON body into an object, within the size and depth limits."""

from typing import Any

import orjson

from engine.errors import InputError
from service.ingest import IngestLimits, TooLarge


def check_json_size(size: int, max_json_bytes: int, limits: IngestLimits) -> None:
    limit, name = min((max_json_bytes, "max_json_bytes"), (limits.max_bytes, "max_upload_bytes"))
    if size > limit:
        raise TooLarge(
            f"The body is larger than the limit of {limit:,} bytes ({name}). "
            "Send many rows as a file, or upload them as a dataset."
        )


def parse_json_object(body: bytes | bytearray, limits: IngestLimits) -> dict[str, Any]:
    try:
        document = orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise limits.build_depth_error() from None
        raise InputError(
            f"The body is not valid JSON: {error}." if body else "The body is empty. Send a JSON object."
        ) from None
    if not isinstance(document, dict):
        raise InputError("Expected the body to be a JSON object, in braces.")
    limits.check_json_depth(document)
    return document
