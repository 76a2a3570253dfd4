"""The client's exceptions. Each message is meant for the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class FoldwiseError(Exception):
    """The base of the client's errors."""


class Refused(FoldwiseError):
    """The server refused a request. The message is its own, and `status` is the HTTP status."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


class JobFailed(FoldwiseError):
    """The job has no result. `code` is its `error.code`, or `cancelled`."""

    def __init__(self, message: str, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code


class FoldwiseWarning(UserWarning):
    """Something that the user should know, such as new rows that are unlike the training rows."""


@contextmanager
def wrap_errors(context: str) -> Iterator[None]:
    """Raise any other exception as the cause of a FoldwiseError whose message starts with `context`."""
    try:
        yield
    except FoldwiseError:
        raise
    except Exception as error:
        raise FoldwiseError(f"{context}: {type(error).__name__}: {error}") from error
