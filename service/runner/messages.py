"""The messages between a server and its workers, sent over a private socket pair."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from service.runner.task_context import ContentKind

if TYPE_CHECKING:  # A worker must not import the database's libraries.
    from service.headline import Headline
    from service.runner.referenced_models import ReferencedModel
    from service.store.jobs import ErrorCode

LENGTH_BYTES = 8


@dataclass(frozen=True)
class RunJob:
    spec: str
    dataset_id: str
    threads: int
    dask_address: str | None
    checkpoint_path: Path | None
    has_timeout: bool
    referenced_models: Sequence[ReferencedModel] = ()
    predictions_ids: Sequence[str] = ()
    """The datasets that hold its external models' predictions."""


@dataclass(frozen=True)
class CallFunction:
    """The offloaded part of a request. The function must be importable, and is given a `TaskContext` first."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    threads: int
    scratch: Path


@dataclass(frozen=True)
class FetchRequest:
    """A call's request for stored content. The server replies with `Returned` or `Raised`."""

    content_kind: ContentKind
    name: str


@dataclass(frozen=True)
class SetCoreCount:
    """Takes effect immediately, even during a job."""

    count: int


class WarmUp:
    """Run the next step of importing and compiling, then send `Ready` again."""


class CloseRemovedTables:
    pass


@dataclass(frozen=True)
class Ready:
    is_warm: bool


@dataclass(frozen=True)
class ProgressUpdate:
    done: int
    total: int


@dataclass(frozen=True)
class LeaderboardUpdate:
    leaders: str
    """JSON, as it is stored."""


@dataclass(frozen=True)
class LoadTimeUpdate:
    """The worker has spent `seconds` more on importing or compiling, and may not have finished."""

    seconds: float


@dataclass(frozen=True)
class ArtifactPart:
    """Artifacts are sent in chunks, so that a large one never blocks the server's event loop."""

    name: str
    content: bytes


@dataclass(frozen=True)
class JobSucceeded:
    result: str
    versions: str
    """These two are JSON, which the server stores without parsing it."""
    headline: Headline | None


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    """An exception's class and state, because pickle cannot rebuild one whose constructor takes other arguments."""

    exception_type: type[Exception]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    @classmethod
    def from_exception(cls, error: Exception) -> Raised:
        return cls(type(error), error.args, vars(error))

    def to_exception(self) -> Exception:
        error = self.exception_type.__new__(self.exception_type, *self.arguments)
        vars(error).update(self.attributes)
        return error


@dataclass(frozen=True)
class TaskFailed:
    code: ErrorCode
    detail: str
    may_retry: bool = False
    """Whether another attempt could succeed."""
    traceback: str | None = None


type Task = RunJob | CallFunction
type Command = Task | Returned | Raised | SetCoreCount | WarmUp | CloseRemovedTables
Update = ProgressUpdate | LeaderboardUpdate | LoadTimeUpdate | ArtifactPart | FetchRequest
TaskResult = JobSucceeded | Returned | Raised | TaskFailed
type Message = Command | Ready | Update | TaskResult


def encode_message(message: Message) -> tuple[bytes, bytes]:
    """Return the length prefix and the body of `message`."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(LENGTH_BYTES), body


def decode_message(body: bytes) -> Message:
    message: Message = pickle.loads(body)
    return message
