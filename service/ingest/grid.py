"""The interface between the format readers and type inference: named columns of untyped cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from engine.schema import Finding
from engine.table import ColumnType
from service.ingest.arrow import Arrow
from service.ingest.cells import clean_text
from service.ingest.options import ColumnRule, ReadAs


def format_row_location(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass
class Grid:
    names: list[str]
    """The column names. An unnamed column has an empty string."""
    iter_batches: Callable[[Sequence[int]], Iterable[Sequence[Arrow]]]
    """Yields batches of the columns at the given indices. Text may come in many batches, other types in one."""
    max_row_count: int
    """An upper bound on the row count."""
    read_as: ReadAs
    findings: list[Finding] = field(default_factory=list)
    locate: Callable[[int], str] = format_row_location
    """Returns a row's location in the user's file, such as `line 12`. May be slow."""
    declared_types: dict[int, ColumnType] = field(default_factory=dict)
    """The types that the file declares, by column index."""
    rules: dict[int, ColumnRule] = field(default_factory=dict)
    """The other metadata that the file declares, by column index."""
    has_typed_text: bool = False
    """True if the format has native numbers and nulls, so that a string is never parsed as either."""
    totals: list[list[str]] | None = None
    """Trailing rows that were excluded because their label names a total. None if the format has no footer."""
    title: str | None = None
    find_empty_rows: Callable[[int], Sequence[int]] = lambda row_count: ()
    """Given the row count of the batches, returns the omitted empty rows' indices among all rows. May be slow."""


def restore_padding(names: list[str], header_cells: Sequence[str]) -> list[str]:
    """Return `names` with the outer spaces of `header_cells`, if those are the cells that `names` came from."""
    if list(map(clean_text, header_cells)) != names:
        return names
    return [name and cell for name, cell in zip(names, header_cells, strict=True)]


def make_single_batch_reader(arrays: Sequence[Arrow]) -> Callable[[Sequence[int]], Iterable[Sequence[Arrow]]]:
    return lambda column_indices: [[arrays[index] for index in column_indices]]
