"""Large uploads, predictions and downloads run on workers, give the same responses, and can be stopped."""

import gzip
import hashlib
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from engine import jobs
from service.api.tasks import prediction
from service.api.tasks.responses import FinishedJob
from service.ingest import IngestLimits
from service.lru_cache import LruCache
from service.runner.task_context import WorkerTaskContext
from tests.support.engine import plan_job, to_table
from tests.support.server import Server, is_alive, wait_until
from tests.support.workloads import assert_problem_detail

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(_rng.normal(size=(70_000, 2)).round(6), columns=["a", "b"])
FRAME["y"] = np.array(["low", "middle", "high"])[np.digitize(FRAME.a + _rng.normal(size=len(FRAME)), [-1, 1])]
CSV = FRAME.to_csv(index=False).encode()
SPEC = {"kind": "cross_validation", "target": "y", "model": {"learner": "logistic"}, "resampling": {"k": 2}}


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("heavy")) as server:
        server.dataset = server.upload(CSV)
        server.fitted = server.run(SPEC | {"dataset_id": server.dataset["id"]})["id"]
        yield server


def list_scratch_files(server):
    return list(server.data_dir.glob("scratch/*/*"))


def has_busy_worker(server):
    return 'foldwise_workers{state="busy"} 0.0' not in server.client.get("/metrics").text


def test_offloaded_upload_stores_all_rows_and_reports_input_errors(module_server):
    assert module_server.dataset["sha256"] == hashlib.sha256(CSV).hexdigest()
    as_form = module_server.client.post("/v1/datasets", files={"file": ("big.csv", CSV)}).json()
    assert (as_form["name"], as_form["columns"]) == ("big.csv", module_server.dataset["columns"])
    rows = module_server.client.get(f"/v1/datasets/{as_form['id']}/rows?limit=100000").json()["items"]
    pd.testing.assert_frame_equal(pd.DataFrame(rows), FRAME)
    assert module_server.upload(gzip.compress(b"a,b\n" + b"0.125,1.125\n" * 1_000_000))["n_rows"] == 1_000_000
    assert "'c'" in assert_problem_detail(
        module_server.client.post("/v1/datasets?types=c:number", content=CSV), 422
    )
    assert list_scratch_files(module_server) == []


def test_offloaded_predictions_equal_inline_predictions(module_server):
    path = f"/v1/jobs/{module_server.fitted}/predict"
    rows = FRAME.to_dict("records")
    inline = module_server.client.post(path, json={"rows": rows[-50:]}).json()
    expected = pd.DataFrame(inline["probabilities"]).add_prefix("p_").assign(predicted=inline["predictions"])
    offloaded = module_server.client.post(path, json={"rows": rows, "keep": ["a"]}).json()
    assert offloaded["kept"] == [{"a": a} for a in FRAME.a]
    stored = module_server.client.post(
        path, json={"dataset_id": module_server.dataset["id"], "format": "parquet"}
    )
    for predictions in (
        pd.DataFrame(offloaded["probabilities"]).add_prefix("p_").assign(predicted=offloaded["predictions"]),
        pd.read_parquet(io.BytesIO(stored.content)),
        pd.read_csv(
            io.BytesIO(module_server.client.post(path, params={"format": "csv"}, content=CSV).content)
        ),
    ):
        assert len(predictions) == len(FRAME)
        pd.testing.assert_frame_equal(predictions.tail(50).reset_index(drop=True), expected, check_like=True)
    error_response = module_server.client.post(path, json={"rows": rows, "formt": "csv"})
    assert (
        assert_problem_detail(error_response, 422) and error_response.json()["errors"][0]["field"] == "formt"
    )
    assert "dataset_id" in assert_problem_detail(
        module_server.client.post(path, content=b'{"dataset_id": "none"}' + b" " * 2**21), 422
    )
    assert list_scratch_files(module_server) == []


def test_memory_mapped_predictions_equal_in_memory_predictions(module_server, tmp_path):
    table = to_table({name: FRAME[name].to_numpy()[:500].tolist() for name in FRAME})
    artifacts = jobs.run(plan_job(table, kind="fit", model={"learner": "logistic"}).spec, table).artifacts
    stored = {
        "artifact": artifacts["model/logistic"],
        "description": json.dumps(module_server.dataset).encode(),
    }
    task_context = WorkerTaskContext(lambda content_kind, _: stored[content_kind], LruCache(1), tmp_path)
    job = FinishedJob("job", "fit", "dataset", "{}", list(artifacts))
    arguments = (
        job,
        CSV[: CSV.index(b"\n", 5000)],
        "text/csv",
        prediction.PredictQuery(),
        IngestLimits(),
        2**20,
    )
    in_memory = json.loads(prediction.predict_body(task_context, *arguments).content.read_bytes())
    with mock.patch.multiple(prediction, MAX_RETAINED_ELEMENT_COUNT=0, BATCH_ELEMENT_COUNT=0):
        memory_mapped = json.loads(prediction.predict_body(task_context, *arguments).content.read_bytes())
    assert memory_mapped["predictions"] == in_memory["predictions"]
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(document["probabilities"]) for document in (memory_mapped, in_memory))
    )


@pytest.fixture
def suspended_workers(module_server):
    """Suspended workers, which never finish a task until they are killed."""
    module_server.wait_for_workers()
    workers = module_server.get_workers()
    for worker in workers:
        worker.suspend()
    yield workers
    for worker in filter(is_alive, workers):
        worker.resume()


def test_disconnect_frees_worker_and_inline_requests_are_not_blocked(module_server, suspended_workers):
    head = f"POST /v1/jobs/{module_server.fitted}/predict HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Length: {len(CSV)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(module_server.url).port)) as connection:
        connection.sendall(head.encode() + CSV)
        wait_until(lambda: has_busy_worker(module_server))
        assert module_server.upload(b"a,b\n1,2\n")["n_rows"] == 1
        assert module_server.client.post(
            f"/v1/jobs/{module_server.fitted}/predict", json={"rows": [{"a": 1, "b": 2}]}
        ).is_success
    wait_until(
        lambda: (
            sum(map(is_alive, suspended_workers)) == len(suspended_workers) - 1
            and not list_scratch_files(module_server)
        )
    )


def test_deleting_job_aborts_its_prediction(module_server, suspended_workers):
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(
            module_server.client.post, f"/v1/jobs/{module_server.fitted}/predict", content=CSV
        )
        wait_until(lambda: has_busy_worker(module_server))
        module_server.client.delete(f"/v1/jobs/{module_server.fitted}")
        assert "no job" in assert_problem_detail(future.result(30), 404)
    wait_until(lambda: sum(map(is_alive, suspended_workers)) == len(suspended_workers) - 1)


def test_job_gets_new_worker_during_offloaded_requests_and_sigterm_aborts_them(start_server):
    server = start_server()  # The module's server may have gained a third worker, which would take the job.
    dataset_id = server.upload(b"".join(CSV.splitlines(keepends=True)[:200]))["id"]
    server.wait_for_workers()
    for worker in server.get_workers():
        worker.suspend()
    with ThreadPoolExecutor(3) as threads:
        futures = [threads.submit(server.client.post, "/v1/datasets", content=CSV) for _ in range(3)]
        wait_until(lambda: 'foldwise_workers{state="busy"} 2.0' in server.client.get("/metrics").text)
        server.run(SPEC | {"dataset_id": dataset_id})
        wait_until(lambda: len(list_scratch_files(server)) == 3)
        assert server.stop() == 0
        assert all("again" in assert_problem_detail(future.result(30), 503) for future in futures)


def test_worker_releases_memory_after_upload(start_server):
    server, file = start_server(), io.BytesIO()
    parquet.write_table(pa.table({f"x{i}": np.arange(1_000_000) * (i + 0.5) for i in range(40)}), file)

    def measure_private_bytes():
        return sum(worker.memory_info().rss - worker.memory_info().shared for worker in server.get_workers())

    server.wait_for_workers()
    before = measure_private_bytes()
    server.upload(file.getvalue())
    assert measure_private_bytes() - before < 0.6 * 8 * 40 * 1_000_000
