"""Processes long columns in a thread pool. Arrow and NumPy release the GIL during the work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from service.resources import count_usable_cpus

_MAX_THREADS = 4
_MIN_THREADED_ROWS = 2000


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(count_usable_cpus(), _MAX_THREADS), "ingest")


def map_columns[Item, Result](
    function: Callable[[Item], Result], columns: Sequence[Item], n_rows: int
) -> Iterator[Result]:
    """Return `function(column)` for `columns`, in order. Long columns start at once in threads; others are lazy."""
    return _get_pool().map(function, columns) if n_rows >= _MIN_THREADED_ROWS else map(function, columns)
