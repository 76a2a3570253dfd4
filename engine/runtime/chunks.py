"""Processing a matrix in chunks of rows that fit the CPU cache."""

from collections.abc import Callable
from typing import Any

from engine.runtime.arrays import Floats
from engine.runtime.parallel import get_thread_count, map_threads

CACHE_ELEMENT_COUNT = 2**16
"""0.5 MB of float64, which stays in one core's cache over several passes."""
BATCH_ELEMENT_COUNT = 2**21
"""16 MB of float64, which amortizes NumPy's per-call overhead and keeps temporaries small."""
MAX_RETAINED_ELEMENT_COUNT = 2**24
"""128 MB of float64: the maximum that one task may retain to avoid recomputation."""


def split_rows(
    n_rows: int, n_columns: int, min_row_count: int = 16, element_count: int = CACHE_ELEMENT_COUNT
) -> list[slice]:
    """Return slices of `n_rows` rows, each with about `element_count` elements and at least `min_row_count` rows."""
    chunk_row_count = max(element_count // max(n_columns, 1), min_row_count)
    return [slice(start, start + chunk_row_count) for start in range(0, n_rows, chunk_row_count)]


def map_slices[Result](function: Callable[[slice], Result], n_items: int, element_count: int) -> list[Result]:
    """Return `function` of one slice of the items per thread, or of a single slice if `element_count` is small."""
    if n_items and element_count < BATCH_ELEMENT_COUNT // 2:
        return [function(slice(0, n_items))]
    size = -(-n_items // get_thread_count())
    return map_threads(function, [slice(start, start + size) for start in range(0, n_items, size or 1)])


def for_each_chunk(
    function: Callable[[slice], object], n_rows: int, n_columns: int, min_row_count: int = 16
) -> None:
    """Call `function` on each chunk of rows, on the job's threads if the matrix is large."""
    chunks = split_rows(n_rows, n_columns, min_row_count)
    map_slices(
        lambda thread_slice: list(map(function, chunks[thread_slice])), len(chunks), n_rows * n_columns
    )


def sum_chunks(
    function: Callable[[slice], Floats], n_rows: int, n_columns: int, min_row_count: int = 16
) -> Floats:
    """Return the sum of `function` over the chunks of rows, as in `for_each_chunk`. `n_rows` must be positive."""
    chunks = split_rows(n_rows, n_columns, min_row_count)
    partial_sums: list[Any] = map_slices(
        lambda thread_slice: sum(map(function, chunks[thread_slice])), len(chunks), n_rows * n_columns
    )
    total: Floats = sum(partial_sums[1:], partial_sums[0])
    return total
