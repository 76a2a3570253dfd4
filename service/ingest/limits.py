"""Size limits on uploaded data."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from engine.errors import InputError
from service.settings import MAX_COLUMNS, MAX_JSON_DEPTH, MAX_ROWS, MAX_UPLOAD_BYTES

_CONTAINERS = frozenset({dict, list})


class TooLarge(InputError):
    """The input exceeds a configured limit, which the message names."""


@dataclass(frozen=True)
class IngestLimits:
    """Upper bounds on one dataset. `max_bytes` applies both before and after decompression."""

    max_bytes: int = MAX_UPLOAD_BYTES
    max_rows: int = MAX_ROWS
    max_columns: int = MAX_COLUMNS
    max_json_depth: int = MAX_JSON_DEPTH

    def check_bytes(self, n_bytes: int, subject: str = "The file") -> None:
        if n_bytes > self.max_bytes:
            raise TooLarge(
                f"{subject} is larger than the limit of {self.max_bytes:,} bytes (max_upload_bytes). "
                "Send fewer rows or columns, or raise the limit."
            )

    def check_shape(self, n_rows: int = 0, n_columns: int = 0) -> None:
        for count, limit, unit in (n_rows, self.max_rows, "rows"), (n_columns, self.max_columns, "columns"):
            if count > limit:
                raise TooLarge(
                    f"The table has more than the limit of {limit:,} {unit} (max_{unit}). "
                    f"Send fewer {unit}, or raise the limit."
                )

    def check_cells(self, n_rows: int, n_columns: int) -> None:
        """Raise `TooLarge` if the table exceeds a limit at 8 bytes per cell. For compressed or sparse formats."""
        self.check_shape(n_rows, n_columns)
        self.check_bytes(8 * n_rows * n_columns, f"Unpacked to {n_rows:,} x {n_columns:,} cells, the table")

    def check_json_depth(self, document: Any) -> None:
        containers = [document] if type(document) in (dict, list) else []
        for _ in range(self.max_json_depth):
            members = [
                container.values() if type(container) is dict else container for container in containers
            ]
            if _CONTAINERS.isdisjoint(map(type, chain.from_iterable(members))):
                return
            containers = [value for value in chain.from_iterable(members) if type(value) in _CONTAINERS]
        raise self.build_depth_error()

    def build_depth_error(self) -> TooLarge:
        return TooLarge(
            f"The JSON is nested deeper than the limit of {self.max_json_depth} levels (max_json_depth)."
        )
