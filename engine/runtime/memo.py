"""A cache for work that several fits share."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, cast


class Memo:
    """Values computed once in a process, whichever thread asks first. A pickled copy starts empty."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get[T](
        self, key: Hashable, compute: Callable[[], T], is_sufficient: Callable[[T], bool] | None = None
    ) -> T:
        """Return the value of `key`, from `compute` if there is none or `is_sufficient` rejects it.

        A replacement must satisfy every caller that the earlier value did, as a longer prefix does.
        """
        if is_sufficient or key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values or (is_sufficient and not is_sufficient(self._values[key])):
                    self._values[key] = compute()
        return cast(T, self._values[key])

    def __reduce__(self) -> tuple[type[Memo], tuple[()]]:
        return Memo, ()
