"""A job's progress, as a fraction of its estimated time, and its leaderboard."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from engine.runtime.timing import measure_slowdown
from engine.schema import Response

STEP_COUNT = 10_000
_TICK_SECONDS = 0.1
_OVERHEAD_FACTOR = 1.05  # Some of every job is spent outside its tasks, such as on describing the result.
_MAX_LEADER_COUNT = 10


class Leader(Response):
    """A family of models that is ahead while a search runs."""

    name: str
    learner: str
    metric: str
    score: float | None
    """From the splits that the search has used so far. Unlike the final estimate, it is optimistically biased."""


@dataclass(eq=False)
class RunningTask:
    seconds: float
    start_time: float
    reported_fraction: float | None = None
    """The completed fraction that the task has reported."""
    counted_fraction: float = 0.0

    def estimate_fraction(self, now: float) -> float:
        """Return the completed fraction at `now`. Without reports it approaches 1 asymptotically with elapsed time."""
        if self.reported_fraction is not None:
            return min(self.reported_fraction, 1.0)
        elapsed = now - self.start_time
        return elapsed / (math.hypot(elapsed, measure_slowdown() * self.seconds) or 1.0)


class ProgressMeter:
    """Converts the estimated seconds of a job's tasks into a step count that is monotonic even if they are wrong."""

    def __init__(
        self,
        seconds: float,
        on_progress: Callable[[int, int], None] | None = None,
        on_leaders: Callable[[Sequence[Leader]], None] | None = None,
    ) -> None:
        self._remaining_seconds = seconds * _OVERHEAD_FACTOR
        self._fraction = 0.0
        self._steps = -1
        self._running: set[RunningTask] = set()
        self._lock = threading.Lock()
        self._on_progress = on_progress
        self._on_leaders = on_leaders

    @contextmanager
    def report_periodically(self) -> Iterator[None]:
        """Report while the block runs, and report the last step if it succeeds."""
        if self._on_progress is None:
            yield
            return
        self._report_progress()
        active_meters = _get_active_meters()
        active_meters.add(self)
        try:
            yield
        finally:
            active_meters.remove(self)
            with self._lock:
                self._steps = STEP_COUNT  # A concurrent tick now reports nothing.
        self._on_progress(STEP_COUNT, STEP_COUNT)

    def tick(self) -> None:
        with self._lock:
            for task in self._running:
                self._advance_task(task, task.estimate_fraction(time.monotonic()))
            self._report_progress()

    def set_remaining_seconds(self, seconds: float, at_least: bool = False) -> None:
        with self._lock:
            self._remaining_seconds = max(
                seconds * _OVERHEAD_FACTOR, self._remaining_seconds if at_least else 0.0
            )

    @contextmanager
    def track_task(self, seconds: float) -> Iterator[RunningTask]:
        task = RunningTask(seconds, time.monotonic())
        with self._lock:
            self._running.add(task)
        try:
            yield task
        finally:
            with self._lock:
                self._running.remove(task)
                self._advance_task(task, 1.0)
                self._report_progress()

    def publish_leaders(self, leaders: Sequence[Leader]) -> None:
        if self._on_leaders:
            self._on_leaders(leaders[:_MAX_LEADER_COUNT])

    def _advance_task(self, task: RunningTask, fraction: float) -> None:
        seconds = min(max(fraction - task.counted_fraction, 0.0) * task.seconds, self._remaining_seconds)
        if seconds > 0:
            self._fraction += (1 - self._fraction) * seconds / self._remaining_seconds
            self._remaining_seconds -= seconds
            task.counted_fraction = fraction

    def _report_progress(self) -> None:
        steps = min(int(self._fraction * STEP_COUNT), STEP_COUNT - 1)
        if self._on_progress and steps > self._steps:
            self._steps = steps
            self._on_progress(steps, STEP_COUNT)


@cache
def _get_active_meters() -> set[ProgressMeter]:
    """Return the set of meters that one shared thread ticks, since starting a thread per job would slow short jobs."""
    meters: set[ProgressMeter] = set()

    def tick() -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            for meter in meters.copy():
                with suppress(Exception):  # A listener that fails here also fails on its job's own thread.
                    meter.tick()

    threading.Thread(target=tick, name="foldwise-progress", daemon=True).start()
    return meters
