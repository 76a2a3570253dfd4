"""Progress follows estimated time, and uneven tasks are balanced."""

import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from engine.runtime import parallel
from engine.runtime.progress import Leader, ProgressMeter
from tests.support.server import wait_until


def test_progress_weights_tasks_by_estimated_seconds():
    fractions, fractions_after_tasks = [], []
    with (
        parallel.use_resources(1),
        parallel.track_job(ProgressMeter(1000, lambda done, total: fractions.append(done / total))),
    ):
        for _ in parallel.run_tasks(pow, 2, [1, 2, 3], seconds=[50, 50, 900]):
            fractions_after_tasks.append(round(fractions[-1], 2))
    assert (fractions_after_tasks, fractions[-1]) == ([0.05, 0.1, 0.95], 1)


def test_progress_follows_elapsed_time_until_task_reports():
    fractions = []

    def task(*_):
        wait_until(lambda: 0 < fractions[-1] < 0.5)
        parallel.report_progress(0.8)
        return wait_until(lambda: fractions[-1] > 0.7 and fractions[-1])

    with parallel.track_job(ProgressMeter(100, lambda done, total: fractions.append(done / total))):
        assert 0.7 < next(parallel.run_tasks(task, None, [None], seconds=100)) <= 0.8


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.floats(0, 1e6), st.lists(st.lists(st.floats(0, 1e6), max_size=4), max_size=4), st.floats(0, 1e6))
def test_progress_is_monotonic_and_completes_once(planned, batches, revised):
    steps = []
    with (
        parallel.use_resources(2),
        parallel.track_job(ProgressMeter(planned, lambda *step: steps.append(step))),
    ):
        for seconds in batches:
            assert list(parallel.run_tasks(max, 0.0, seconds, seconds=seconds)) == seconds
            parallel.set_remaining_seconds(revised)
    assert steps == sorted(set(steps))
    assert [done == total for done, total in steps] == [False] * (len(steps) - 1) + [True]


def test_longest_task_starts_first():
    has_started = threading.Event()

    def task(_, is_long):
        return has_started.set() is None if is_long else has_started.wait(10)

    with parallel.use_resources(2):
        assert all(parallel.run_tasks(task, None, [False, False, False, True], seconds=[1, 1, 1, 3]))


def test_publish_leaders_is_ignored_inside_tasks():
    published, leaders = [], [Leader(name="trees", learner="boosting", metric="rmse", score=1.5)]
    with parallel.track_job(ProgressMeter(1, on_leaders=published.append)):
        list(parallel.run_tasks(lambda *_: parallel.publish_leaders([]), None, [None], seconds=1))
        parallel.publish_leaders(leaders)
    assert published == [leaders]
