"""A resumed job repeats only the tasks that it had not finished."""

import itertools
from unittest import mock

import numpy as np
import pytest

from engine import jobs
from engine.runtime import parallel
from service.runner import checkpoint
from tests.support.engine import plan_job, to_table


def run_batches(path, stop_after=None, threads=1):
    """Return the results of two batches with the same function and costs, and the tasks that were computed."""
    computed = []

    def run_task(offset, item):
        computed.append(offset + item)
        return offset + item

    with (
        mock.patch.multiple(checkpoint, _SAVE_DELAY_SECONDS=0, _MAX_TIME_FRACTION=1),
        parallel.use_resources(threads, checkpoint=checkpoint.CheckpointFile(path)),
    ):
        batches = (parallel.run_tasks(run_task, offset, range(3), seconds=0) for offset in (10, 20))
        return list(itertools.islice(itertools.chain.from_iterable(batches), stop_after)), computed


ALL_RESULTS = [10, 11, 12, 20, 21, 22]


def test_resumed_job_skips_finished_tasks(tmp_path):
    run_batches(tmp_path / "job", stop_after=4)
    assert run_batches(tmp_path / "job") == (ALL_RESULTS, [21, 22])


@pytest.mark.parametrize("corrupt", [lambda saved: saved[:-1], lambda saved: saved[:-2] + b"\0\0"])
def test_corrupt_record_is_recomputed_and_later_records_are_saved(tmp_path, corrupt):
    run_batches(path := tmp_path / "job", stop_after=4)
    path.write_bytes(corrupt(path.read_bytes()))
    assert run_batches(path) == (ALL_RESULTS, [20, 21, 22])
    assert run_batches(path) == (ALL_RESULTS, [])


def test_checkpoint_is_ignored_when_thread_count_or_versions_differ(tmp_path):
    run_batches(tmp_path / "job")
    assert run_batches(tmp_path / "job", threads=2) == (ALL_RESULTS, ALL_RESULTS)
    with mock.patch.object(checkpoint, "versions", lambda: {"numpy": "0"}):
        assert run_batches(tmp_path / "job") == (ALL_RESULTS, ALL_RESULTS)


@pytest.mark.parametrize("kind", ["cross_validation", "bootstrap"])
def test_job_with_fast_path_resumes_to_identical_result(tmp_path, kind):
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    table = to_table({"x": x, "copy": x, "rare": ["a"] + ["b"] * 39, "y": x + noise})
    spec = plan_job(table, kind=kind, model={"learner": "linear", "params": {"degree": 2}}).spec
    results = []
    for _ in range(2):
        with (
            mock.patch.multiple(checkpoint, _SAVE_DELAY_SECONDS=0, _MAX_TIME_FRACTION=1),
            parallel.use_resources(1, checkpoint=checkpoint.CheckpointFile(tmp_path / "job")),
        ):
            results.append(
                (jobs.run(spec, table).result.model_dump_json(), (tmp_path / "job").stat().st_size)
            )
    assert results[0] == results[1]  # The checkpoint did not grow, so no task ran again.
