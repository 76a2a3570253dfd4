"""`foldwise serve` works outside the checkout, installed from a wheel and from a git URL."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

from tests.support.server import HARVEST

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]

pytestmark = pytest.mark.skipif(
    not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout"
)


def build_wheel(directory):
    subprocess.run(["git", "clone", "--quiet", ROOT, directory / "source"], check=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", directory, directory / "source"], check=True)
    shutil.rmtree(directory / "source")
    return next(directory.glob("foldwise-*.whl"))


def get_git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_installed_service_runs_a_job(source, tmp_path):
    environment_directory = tmp_path / "environment"
    venv.create(environment_directory, symlinks=True)
    python = environment_directory / "bin/python"
    # Reuses the libraries, but not the editable Foldwise, which only a .pth file in that directory would add.
    (next(environment_directory.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    assert subprocess.run([python, "-c", "import service"], cwd=tmp_path, capture_output=True).returncode
    install = [python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", "--no-compile", source(tmp_path)]
    subprocess.run(install, check=True, cwd=tmp_path)

    assert next(environment_directory.glob("lib/*/site-packages/foldwise/py.typed"))

    command = [environment_directory / "bin/foldwise", "serve", "--port", "0", "--workers", "1"]
    with subprocess.Popen(
        command, cwd=tmp_path, env={"FOLDWISE_WARM_UP": "false"}, stdout=subprocess.PIPE
    ) as server:
        try:
            url = re.search(rb"http://[\d.]+:\d+", server.stdout.readline())[0].decode()
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                dataset = client.post("/v1/datasets", content=HARVEST.read_bytes()).json()
                spec = {
                    "kind": "fit",
                    "dataset_id": dataset["id"],
                    "target": "harvest",
                    "model": {"learner": "constant"},
                }
                job = client.post("/v1/jobs?wait=100", json=spec).json()
                assert job["status"] == "succeeded"
                assert "A model of harvest" in client.get(f"/v1/jobs/{job['id']}/report").text
                assert "Start here" in client.get("/").text
                assert "swagger" in client.get("/docs").text
        finally:
            server.terminate()
    assert (tmp_path / "foldwise-data/foldwise.db").exists()
