"""The store's exceptions, whose messages are sent to the client."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

_LONG_WORD = re.compile(r"(\S{200})\S{20,}(\S{20})")
_MAX_MESSAGE_LENGTH = 4000


def truncate_message(message: str) -> str:
    """Return `message` truncated in the middle, since it may quote a value of any size and ends in advice."""
    if len(message) > _MAX_MESSAGE_LENGTH:
        message = f"{message[: _MAX_MESSAGE_LENGTH // 2]}...{message[-_MAX_MESSAGE_LENGTH // 2 :]}"
    return _LONG_WORD.sub(r"\1...\2", message)


class NotFound(Exception):
    @classmethod
    def from_id(cls, resource_type: str, resource_id: str) -> NotFound:
        return cls(
            f"There is no {resource_type} {resource_id[:100]!r}. GET /v1/{resource_type}s lists those that exist."
        )


class DuplicateKey(Exception):
    """Another job or dataset already has this idempotency key."""


class Conflict(Exception):
    """The request is valid, but conflicts with the current state."""


class QueueFull(Exception):
    pass


class StoreError(Exception):
    """The store failed, for a reason unrelated to the request."""


class StorageFull(StoreError):
    def __init__(self) -> None:
        super().__init__(
            "The server's disk is full or cannot be written, so this was not stored. "
            "Delete datasets or jobs, or give the server more space, and try again."
        )


class StoreUnavailable(StoreError):
    def __init__(self) -> None:
        super().__init__("The database cannot be reached, is busy or is read-only. Try again shortly.")


@contextmanager
def translate_disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull from error
        raise
