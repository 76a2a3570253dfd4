"""Measuring the time that a worker spends loading libraries, which does not count towards a job's timeout."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SAMPLE_INTERVAL_SECONDS = 0.02
_LOADER_MODULE_PREFIXES = (
    "importlib.",
    "numba.",
)  # A compiled kernel runs without any of numba's Python code.


@contextmanager
def measure_load_time(on_loading: Callable[[float], None]) -> Iterator[None]:
    """Sample every thread's stack as a profiler does, and pass import and compilation time to `on_loading`."""
    has_ended = threading.Event()

    def sample_stacks() -> None:
        previous_time = time.monotonic()
        while not has_ended.wait(_SAMPLE_INTERVAL_SECONDS):
            now = time.monotonic()
            if _is_loading():
                on_loading(now - previous_time)
            previous_time = now

    sampler = threading.Thread(target=sample_stacks, name="foldwise-loading")
    sampler.start()
    try:
        yield
    finally:
        has_ended.set()
        sampler.join()


def _is_loading() -> bool:
    return any(
        frame.f_globals.get("__name__", "").startswith(_LOADER_MODULE_PREFIXES)
        for top_frame in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top_frame)
    )
