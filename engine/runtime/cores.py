"""The cores that a job may use, which change as other jobs start and end."""

import threading


class CoreSemaphore:
    """A resizable semaphore. Entering it acquires one core."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._in_use = 0
        self._changed = threading.Condition()

    def resize(self, count: int) -> None:
        with self._changed:
            self.count = count
            self._changed.notify_all()

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._in_use < self.count)
            self._in_use += 1

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._in_use -= 1
            self._changed.notify()
