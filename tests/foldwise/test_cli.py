"""The `foldwise` command, run as a process."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

import foldwise
from service.cli import app
from tests.support.gallery import build_long_running_spec, generate_patient_rows
from tests.support.server import HARVEST, is_alive, wait_until

FOLDWISE = [sys.executable, "-m", "service"]
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("FOLDWISE_")}
QUICK_ARGUMENTS = ["--target", "harvest", "--exclude", "forecast", "--model", "linear"]


def start_process(*arguments, variables=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(
        [*FOLDWISE, *map(str, arguments)], env=CLEAN_ENVIRONMENT | (variables or {}), text=True, **options
    )


@pytest.fixture
def run(server):
    """Invokes `foldwise run` in this process, which avoids the startup time."""

    def invoke(*arguments, file=HARVEST, url=server.url, **options):
        return CliRunner().invoke(app, ["run", str(file), "--url", url, *map(str, arguments)], **options)

    return invoke


@pytest.fixture
def endless_arguments(tmp_path):
    (tmp_path / "table.json").write_text(json.dumps(generate_patient_rows()))
    (tmp_path / "spec.json").write_text(json.dumps(build_long_running_spec()))
    return ["run", tmp_path / "table.json", "--spec", tmp_path / "spec.json"]


def test_help_imports_no_slow_libraries():
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "service", "--help"], capture_output=True, text=True
    )
    imported = {line.split()[-1].partition(".")[0] for line in completed.stderr.splitlines()}
    assert all(
        command in completed.stdout for command in ("run", "predict", "export", "jobs", "serve", "backup")
    )
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "httpx", "rich", "fastapi", "engine"}


@pytest.mark.parametrize("command", ["run", "predict", "export", "jobs"])
def test_every_option_is_documented(command):
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    options = set(re.findall(r"--[a-z-]+", CliRunner().invoke(app, [command, "--help"]).stdout)) - {"--help"}
    assert {option for option in options if f"`{option}`" not in manual} == set()


def test_run_needs_no_server_and_leaves_only_the_report(tmp_path):
    variables = {
        "TMPDIR": str(tmp_path),
        "FOLDWISE_DATABASE_URL": f"sqlite:///{tmp_path}/not-for-this-run.db",
    }
    client = start_process(
        "run", HARVEST, *QUICK_ARGUMENTS, "--report", "out.html", variables=variables, cwd=tmp_path
    )
    stdout, stderr = client.communicate()
    assert client.returncode == 0, stderr
    assert re.search(r"RMSE +2\.\d\d +1\.\d\d to 2\.\d\d", stdout)
    assert [file.name for file in tmp_path.iterdir()] == ["out.html"]
    assert stdout.splitlines()[0] in (tmp_path / "out.html").read_text()


def test_options_become_the_spec(run, tmp_path):
    (tmp_path / "spec.json").write_text(
        '{"kind": "compare", "target": "soil", "dataset_id": "old", "seed": 4}'
    )
    completed = run(
        *("--spec", tmp_path / "spec.json", "--json", "-t", "harvest", "--features", "rainfall, temperature"),
        *("-m", "ridge", "-m", '{"learner": "linear"}', "--folds", 3, "--set", "resampling.repeats=2"),
        *("--metric", "mae,r2", "--read", "name=renamed", "--require", "ridge over linear: mae <= 1e1"),
    )
    spec = json.loads(completed.stdout)["spec"]
    assert (spec["kind"], spec["target"], spec["seed"], spec["metrics"]) == (
        "compare",
        "harvest",
        4,
        ["mae", "r2"],
    )
    assert spec["features"] == ["rainfall", "temperature"]
    assert (spec["resampling"]["k"], spec["resampling"]["repeats"]) == (3, 2)
    assert [bool(model["grid"]) for model in spec["models"]] == [True, False]
    assert spec["require"] == [{"metric": "mae", "model": "ridge", "over": "linear", "at_most": 10}]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["-k", "fit"], "temperature"),
        (["-k", "cross-validation"], "Baseline"),
        (["-k", "bootstrap", "--set", "resamples=50"], "Std. error"),
        (["-k", "learning_curve"], "Validation"),
        (["-k", "permutation_test", "--set", "permutations=19"], "By chance"),
        (["-k", "compare", "-m", "constant"], "Difference"),
    ],
)
def test_each_kind_prints_its_table(run, options, expected_text):
    completed = run(*QUICK_ARGUMENTS, *options)
    assert completed.exit_code == 0
    assert re.fullmatch(r"Job: [\w-]+\n", completed.stderr)
    assert expected_text in completed.stdout


@pytest.mark.parametrize(
    ("bound", "status", "verdict"), [(9, 0, "Pass"), (2, 1, "Fail"), (4.55, 3, "Inconclusive")]
)
def test_exit_status_follows_the_verdict(run, bound, status, verdict):
    completed = run("-t", "harvest", "--predictions", "forecast", "--require", f"rmse<={bound}")
    assert completed.exit_code == status
    assert completed.stdout.splitlines()[-1].startswith(verdict)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--target"),
        (["-t", "harvst"], "harvst"),
        (["-t", "harvest", "-k", "bootstrap"], "--model"),
        (["-t", "harvest", "-m", "{learner: ridge}"], "not valid JSON"),
        ([*QUICK_ARGUMENTS, "--require", "rmse<5"], "rmse<=5"),
        ([*QUICK_ARGUMENTS, "--costs", "5"], "false negative"),
        ([*QUICK_ARGUMENTS, "--set", "seed"], "NAME=VALUE"),
        ([*QUICK_ARGUMENTS, "--set", "target.name=1"], "not an object"),
        ([*QUICK_ARGUMENTS, "--read", "delimeter=;"], "delimeter"),
        ([*QUICK_ARGUMENTS, "--report", "no-such-directory/out.html"], "no-such-directory"),
    ],
)
def test_invalid_option_is_reported_and_stores_nothing(run, server, options, cause):
    before = server.client.get("/v1/datasets").json()
    completed = run(*options)
    assert (completed.exit_code, completed.stdout) == (2, "")
    assert cause in completed.stderr
    assert server.client.get("/v1/datasets").json() == before


def test_report_never_overwrites_the_table(run, tmp_path):
    table = tmp_path / "table.csv"
    table.write_bytes(HARVEST.read_bytes())
    assert run(*QUICK_ARGUMENTS, "--report", table, file=table).exit_code == 2
    assert table.read_bytes() == HARVEST.read_bytes()


def test_failed_job_is_an_error(run, endless_arguments):
    completed = run(*endless_arguments[2:], "--set", "timeout_seconds=0.01", file=endless_arguments[1])
    assert completed.exit_code == 2
    assert "timeout_seconds" in completed.stderr


def test_unreachable_server_error_names_url(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        completed = run(*QUICK_ARGUMENTS, url=url)
    assert completed.exit_code == 2
    assert f"No answer from {url}" in completed.stderr


def test_names_from_standard_input_stay_text(run):
    name = "[red]a,b\x1b[2J:smile:"
    table = json.dumps([{name: x, "y": x * 1.5 + x % 3} for x in range(12)])
    completed = run("-t", "y", "-k", "fit", "-m", "linear", "--features", name, file="-", input=table)
    assert "[red]a,b\N{REPLACEMENT CHARACTER}[2J:smile:" in completed.stdout
    assert "\x1b" not in completed.stdout


def test_run_requires_valid_api_key(run, start_server):
    url = start_server(api_keys="a-key-for-the-command-line").url
    assert "asks for a key" in run(*QUICK_ARGUMENTS, url=url).stderr
    assert "refused the key" in run(*QUICK_ARGUMENTS, "--api-key", "another", url=url).stderr
    assert (
        run(*QUICK_ARGUMENTS, url=url, env={"FOLDWISE_API_KEY": "a-key-for-the-command-line"}).exit_code == 0
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_progress_is_displayed_and_signal_cancels_job(server, endless_arguments, signal_number):
    master_fd, slave_fd = pty.openpty()
    client = start_process(
        *endless_arguments, "--url", server.url, stderr=slave_fd, variables={"TERM": "xterm"}
    )
    os.close(slave_fd)
    terminal_output = b""
    while b"Running" not in terminal_output:
        terminal_output += os.read(master_fd, 4096)
    client.send_signal(signal_number)
    with suppress(OSError):
        while os.read(master_fd, 4096):
            pass
    os.close(master_fd)
    client.communicate()
    assert client.returncode == 130
    assert server.client.get("/v1/jobs").json()["items"][0]["status"] == "cancelled"


def test_killed_client_leaves_no_server_and_no_data(endless_arguments, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("killed")
    client = start_process(*endless_arguments, variables={"TMPDIR": str(temporary)})
    wait_until(lambda: list(temporary.rglob("*.db")))
    child_processes = psutil.Process(client.pid).children(recursive=True)
    client.kill()
    client.communicate()
    assert len(child_processes) >= 2
    wait_until(lambda: not any(map(is_alive, child_processes)))
    assert not list(temporary.iterdir())


@pytest.fixture
def command(server):
    def invoke(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), env={"FOLDWISE_URL": server.url}, **options)

    return invoke


def test_decisions_slices_and_labels_become_the_spec(run):
    completed = run(
        *(
            "-t",
            "sick",
            "--features",
            "x",
            "-k",
            "cross_validation",
            "-m",
            "logistic",
            "--json",
            "--costs",
            "1,5",
        ),
        *("--time", "day", "--series", "shop", "--slice-by", "shop", "--name", "Wards", "--tag", "a,b"),
        *("--require", "recall in each shop>=0.1", "--require", "logistic:recall gap across shop <= 0.9"),
        file="-",
        input=json.dumps(
            [row | {"shop": "ab"[index % 2]} for index, row in enumerate(generate_patient_rows())]
        ),
    )
    spec = json.loads(completed.stdout)["spec"]
    assert spec["costs"] == {"false_positive": 1, "false_negative": 5}
    assert (spec["series"], spec["slice_by"], spec["name"], spec["tags"]) == (
        "shop",
        ["shop"],
        "Wards",
        ["a,b"],
    )
    assert [(rule.get("in_each"), rule.get("gap_across")) for rule in spec["require"]] == [
        ("shop", None),
        (None, "shop"),
    ]


def test_a_stored_job_is_listed_applied_exported_and_scored(run, command, server, tmp_path):
    completed = run(
        *QUICK_ARGUMENTS, "-k", "cross_validation", "--tag", tmp_path.name, "--name", "[red]Plain"
    )
    job_id = completed.stderr.split()[-1]
    [_, _, line] = command("jobs", "--tag", tmp_path.name).stdout.splitlines()
    assert re.match(rf"{job_id} .* \[red\]Plain .* linear, rmse \d", line)

    options = {"interval": 0.8, "keep": "soil", "format": "csv"}
    expected = server.client.post(f"/v1/jobs/{job_id}/predict", params=options, content=HARVEST.read_bytes())
    assert expected.text.startswith("predicted,low,high,soil\n")
    assert command("predict", job_id, HARVEST, "--interval", 0.8, "--keep", "soil").stdout == expected.text
    unseen_level_run = command(
        "predict", job_id, "-", "-o", tmp_path / "out.parquet", input="temperature,rainfall,soil\n9,500,peat"
    )
    assert "peat" in unseen_level_run.stderr
    assert (tmp_path / "out.parquet").read_bytes().startswith(b"PAR1")

    command("export", job_id, "-o", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == server.client.get(
        f"/v1/jobs/{job_id}/model?format=onnx"
    ).content
    assert (
        json.loads(command("export", job_id).stdout) == server.client.get(f"/v1/jobs/{job_id}/model").json()
    )

    scored = json.loads(
        run("-t", "harvest", "--job", f"old={job_id}", "--predictions", "forecast", "--json").stdout
    )
    assert [model["name"] for model in scored["result"]["models"]] == ["forecast", "old"]


def test_stored_jobs_need_a_server_and_a_known_id(command):
    completed = CliRunner().invoke(app, ["jobs"], env={"FOLDWISE_URL": None})
    assert (completed.exit_code, "foldwise serve" in completed.stderr) == (2, True)
    completed = command("export", "../datasets")
    assert (completed.exit_code, completed.stdout) == (2, "")


def test_rejected_run_keeps_preexisting_dataset(run, server, tmp_path):
    with foldwise.connect(server.url) as client:
        table = client.upload(HARVEST, name=tmp_path.name)
    assert run("-t", "harvst", "--read", f"name={tmp_path.name}").exit_code == 2
    assert server.client.get(f"/v1/datasets/{table.id}").is_success


def test_serve_names_a_bad_setting_without_a_traceback():
    completed = CliRunner().invoke(app, ["serve", "--workers", "0"])
    assert completed.exit_code == 1
    assert completed.stderr.startswith("Error: FOLDWISE_WORKERS")
