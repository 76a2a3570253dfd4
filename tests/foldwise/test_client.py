"""The Python client, against real servers."""

import html
import json
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldwise
from service.api.examples import JOBS
from tests.support.gallery import build_long_running_spec, generate_patient_rows
from tests.support.server import HARVEST, Server

ROOT = Path(__file__).parents[2]
LINEAR = {"kind": "cross_validation", "target": "y", "model": "linear"}


def test_import_loads_no_heavy_modules():
    heavy = {"numpy", "pandas", "pyarrow", "narwhals", "sklearn", "engine", "service"}
    program = f"import sys, foldwise; foldwise.connect; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_response_models_match_the_server_schema():
    script = runpy.run_path(str(ROOT / "scripts/make_client_types.py"))
    assert script["TARGET"].read_text() == script["generate_source"](), "Run scripts/make_client_types.py."


@pytest.mark.parametrize("kind", JOBS)
def test_result_of_each_kind_is_typed_and_complete(fw, server, harvest, kind):
    job = fw.run(fw.table(harvest), **JOBS[kind])
    assert type(job.result).__name__ == f"{kind.title().replace('_', '')}Result"
    assert not job.result.model_extra
    assert job.result.model_dump(mode="json", exclude_unset=True) == server.get_job(job.id)["result"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_upload_keeps_dtypes_and_results_use_the_same_library(fw, server, patients, convert):
    patients["ward"] = patients["ward"].cat.rename_categories(str)
    frame = convert(patients.reset_index(drop=True))
    table = fw.upload(frame)
    types = {column.name: column.type for column in table.description.columns}
    assert (types["ward"], types["patient"], types["day"]) == ("category", "number", "datetime")
    assert list(table.to_frame()["day"].dt.tz_localize("UTC")) == list(patients["day"])

    job = fw.run(frame, **LINEAR, features=["x", "z", "ward"])
    predictions = job.predict(frame, interval=0.9, keep="day")
    assert type(predictions) is type(frame) is type(job.predictions())
    assert predictions["day"].equals(frame["day"])
    expected = server.client.post(
        f"/v1/jobs/{job.id}/predict", json={"dataset_id": table.id, "interval": 0.9}
    ).json()
    assert np.asarray(predictions["predicted"]).tolist() == expected["predictions"]
    assert np.column_stack([predictions["low"], predictions["high"]]).tolist() == expected["intervals"]


def test_results_keep_the_pandas_index_which_is_not_a_default_feature(fw, patients):
    frame = patients[["x", "y", "day"]].set_index("day")
    frame.iloc[3, 1] = np.nan
    job = fw.run(frame, **LINEAR)
    assert job.spec["features"] == ["x"]
    assert job.predict(frame[5:9]).index.equals(frame.index[5:9])
    pd.testing.assert_series_equal(job.predictions()["actual"], frame["y"].dropna(), check_names=False)
    assert fw.run(frame, **LINEAR, time="day").spec["resampling"]["method"] == "time_series"


def test_predicted_labels_have_the_type_of_the_target_column(fw, patients):
    job = fw.run(patients, kind="cross_validation", target="ward", features=["x"], model="constant")
    assert job.predictions()["actual"].tolist() == patients["ward"].tolist()
    assert set(job.predict(patients)["predicted"]) == {patients["ward"].mode()[0]}


def test_upload_accepts_interval_mixed_and_sparse_pandas_columns(fw, patients):
    frame = pd.DataFrame({0: patients["x"], "band": pd.cut(patients["z"], 3), "mixed": [1, "a", None] * 40})
    frame["rare"] = pd.arrays.SparseArray([0.0, 0.0, 2.5] * 40)
    before = frame.copy()
    columns = fw.upload(frame).description.columns
    assert [(column.name, column.type, column.n_missing) for column in columns] == [
        ("0", "number", 0),
        ("band", "category", 0),
        ("mixed", "category", 40),
        ("rare", "number", 0),
    ]
    pd.testing.assert_frame_equal(frame, before)


def test_upload_deduplicates_equal_content_and_options(fw, server, patients):
    patients["x"] += 1
    first = fw.upload(patients)
    with foldwise.connect(server.url) as other:
        second = other.upload(patients.copy())
    assert (second.id, first.is_new, second.is_new) == (first.id, True, False)
    assert fw.upload(patients, types={"patient": "category"}).id != first.id
    assert fw.upload(patients[1:]).id != first.id
    first.delete()
    assert fw.upload(patients).is_new


def test_errors_contain_the_server_message(fw):
    with pytest.raises(foldwise.Refused, match="Did you mean 'harvest'") as refusal:
        fw.run(HARVEST, target="harvst")
    assert refusal.value.status == 422
    with pytest.raises(foldwise.JobFailed, match="timeout_seconds") as failure:
        fw.run(
            json.dumps(generate_patient_rows()).encode(),
            **build_long_running_spec() | {"timeout_seconds": 0.01},
        )
    assert failure.value.code == "timeout"
    with pytest.raises(foldwise.FoldwiseError, match=r"Cannot read absent\.csv"):
        fw.upload("absent.csv")
    with pytest.raises(foldwise.FoldwiseError, match="ndarray is not a table"):
        fw.upload(np.eye(3))


def test_job_can_be_listed_relabelled_and_rendered_as_its_report(fw, patients, tmp_path):
    job = fw.run(patients, **LINEAR, features=patients.columns[:2], tags=[tmp_path.name])
    job.label(name='"><script>')
    [listed_job] = fw.jobs(tag=tmp_path.name, search="script")
    assert listed_job.result == job.result
    assert f"rmse {job.result.metrics['rmse'].estimate:.4g}" in repr(listed_job)
    assert html.unescape(job._repr_html_().split('"')[-2]) == job.report()
    assert sorted(row for _, test in job.splits() for row in test) == list(range(120))
    with pytest.warns(foldwise.FoldwiseWarning, match="'x'"):
        job.predict({"x": [1e6], "z": [0.0]})
    job.delete()
    assert fw.jobs(tag=tmp_path.name) == []


def test_retry_after_lost_response_or_503_creates_no_duplicate_job(server, patients, tmp_path):
    faults = ["503", "drop"]

    class Proxy(BaseHTTPRequestHandler):
        """Forwards every request, and injects a fault into the first two responses to a submission."""

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key = {name: self.headers[name] for name in ["Idempotency-Key"] if name in self.headers}
            response = server.client.request(self.command, self.path, content=body, headers=key)
            fault = faults.pop() if self.path == "/v1/jobs" and faults else None
            if fault != "drop":
                self.send_response(503 if fault else response.status_code)
                self.end_headers()
                self.wfile.write(response.content)

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        with foldwise.connect(f"127.0.0.1:{proxy.server_port}") as client:
            job = client.run(patients, **LINEAR, features=["x"], tags=[tmp_path.name])
            assert [listed.id for listed in client.jobs(tag=tmp_path.name)] == [job.id]
        proxy.shutdown()
    assert not faults


def test_client_retries_across_a_restart_until_its_timeout(start_server, patients, tmp_path):
    first = start_server()
    client, short_timeout_client = foldwise.connect(first.url), foldwise.connect(first.url, patience=0.3)
    job = client.submit(patients, **LINEAR, features=["x"])
    first.kill()
    with pytest.raises(foldwise.FoldwiseError, match="No answer from"):
        short_timeout_client.jobs()
    port = first.url.rpartition(":")[2]
    with ThreadPoolExecutor() as pool:
        result = pool.submit(lambda: job.refresh().result)
        with Server(tmp_path / "again", data_dir=first.data_dir, port=port):
            assert result.result().n_rows == 120
            assert len(client.jobs()) == 1
