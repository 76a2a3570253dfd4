"""Tables to upload, and datasets that a server has stored."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from foldwise.column_names import stringify_keys
from foldwise.documents import Dataset
from foldwise.errors import FoldwiseError, wrap_errors
from foldwise.transport import Body, Transport, encode_json

if TYPE_CHECKING:  # A run on a file needs neither Arrow nor narwhals, which are slow to import.
    import pyarrow as pa

    from foldwise.frames import UserFrame


@dataclass(frozen=True, eq=False)
class TableSource:
    """What a user gave as a table: a frame, a path, or a file's bytes."""

    body: Body
    name: str | None = None
    frame: UserFrame | None = None

    @classmethod
    def from_table(cls, table: Any) -> Self:
        if isinstance(table, bytes):
            return cls(table)
        if not isinstance(table, str | os.PathLike):
            from foldwise.frames import UserFrame

            with wrap_errors(f"The {type(table).__name__} cannot be converted to Parquet"):
                frame = UserFrame.from_table(table)
                return cls(frame.to_parquet(), frame=frame)
        with wrap_errors(f"Cannot read {str(table)[:300]}"):
            path = Path(table).expanduser()
        try:
            with path.open("rb") as file:
                return cls(
                    path if path.is_file() else file.read(), path.name
                )  # A pipe can be read only once.
        except OSError as error:
            raise FoldwiseError(f"Cannot read {str(path)[:300]}: {error.strerror}.") from None
        except ValueError as error:
            raise FoldwiseError(f"Cannot read {str(path)[:300]!r}: {error}.") from None

    def compute_digest(self) -> str:
        if isinstance(self.body, bytes):
            return hashlib.sha256(self.body).hexdigest()
        with self.body.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def encode_read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` as query parameters. A dictionary, as for `types`, is encoded as JSON."""
    return {
        name: encode_json(stringify_keys(value)) if isinstance(value, dict) else value
        for name, value in options.items()
    }


@dataclass(frozen=True, eq=False)
class StoredTable:
    """A dataset on the server. It is accepted wherever a frame or a path is."""

    description: Dataset
    """Its columns, how it was read, and what was noticed."""
    is_new: bool
    """False where the server already held it."""
    _transport: Transport
    _frame: UserFrame | None = field(default=None)

    @classmethod
    def upload(cls, transport: Transport, source: TableSource, options: Mapping[str, Any]) -> Self:
        """The key follows from the content and options, so a second upload gives the first one's dataset."""
        query = encode_read_options({"name": source.name, **options})
        key = hashlib.sha256(
            encode_json([source.compute_digest(), sorted(query.items())]).encode()
        ).hexdigest()
        response = transport.send("POST", "/v1/datasets", query, body=source.body, idempotency_key=key)
        description = Dataset.from_response(transport.parse_json(response))
        return cls(description, "Idempotent-Replayed" not in response.headers, transport, source.frame)

    @classmethod
    def fetch(cls, transport: Transport, dataset_id: str) -> Self:
        document = transport.request_json("GET", f"/v1/datasets/{quote(dataset_id, safe='')}")
        return cls(Dataset.from_response(document), False, transport)

    @property
    def id(self) -> str:
        return self.description.id

    @property
    def user_frame(self) -> UserFrame | None:
        """The frame that it was made from, if its rows are the dataset's one for one."""
        return self._frame if self._frame and self._frame.row_count == self.description.n_rows else None

    def download(self, local_clock: bool = False) -> pa.Table:
        """Return the rows as the server read them, as an Arrow table. `local_clock` drops UTC offsets."""
        from foldwise.frames import from_parquet

        return from_parquet(
            self._transport.send(
                "GET", f"/v1/datasets/{self.id}/table", {"format": "parquet", "local_clock": local_clock}
            ).content
        )

    def to_frame(self) -> Any:
        """Return the rows as the server read them. Times that had an offset are in UTC, without a time zone."""
        from foldwise.frames import drop_time_zones, from_arrow

        return from_arrow(drop_time_zones(self.download()))

    def delete(self, cascade: bool = False) -> None:
        """Refused while a job uses it, unless `cascade` deletes those jobs too."""
        self._transport.send("DELETE", f"/v1/datasets/{self.id}", {"cascade": cascade})

    def __repr__(self) -> str:
        description = self.description
        return (
            f"<StoredTable {description.id}: {description.n_rows:,} rows, {description.n_columns:,} columns>"
        )
