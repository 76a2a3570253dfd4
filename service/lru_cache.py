"""A least-recently-used cache, bounded by the total size of its values."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class LruCache[Key: Hashable, Value]:
    """Safe to share between threads. The newest value is kept whatever its size."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Key, value: Value, size: int = 1) -> Value:
        with self._lock:
            self._remove(key)
            self._entries[key] = value, size
            self._size += size
            while self._size > self._capacity and len(self._entries) > 1:
                self._remove(next(iter(self._entries)))
        return value

    def drop(self, is_stale: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in [key for key in self._entries if is_stale(key)]:
                self._remove(key)

    def _remove(self, key: Key) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]
