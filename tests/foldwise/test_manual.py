"""The examples in the pages about clients run."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


def read_code_blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.+?)```", (ROOT / "docs" / page).read_text(), re.S))


def test_python_page_examples_run(tmp_path, monkeypatch, server):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(read_code_blocks("python.md", "python").replace("connect()", f"connect({server.url!r})"), namespace)
    assert namespace["job"].headline.estimate < 3
    assert "<svg" in namespace["job"]._repr_html_().replace("&lt;", "<")  # Though its client is closed.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["examples", "model.json", "report.html"]


def test_command_line_page_examples_run(tmp_path, server):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "FOLDWISE_URL": server.url}
    printed = subprocess.check_output(
        ["sh", "-ec", read_code_blocks("cli.md", "sh")], cwd=tmp_path, env=environment, text=True
    )
    actual, expected = (
        pd.read_csv(io.StringIO(text)) for text in (printed, read_code_blocks("cli.md", "text"))
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=0.03)
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_example_runs(server):
    environment = os.environ | {"FOLDWISE_URL": server.url}
    script = 'if (!requireNamespace("httr")) quit(status = 77)\n' + read_code_blocks("own-models.md", "r")
    process = subprocess.run(["Rscript", "-"], input=script, env=environment, capture_output=True, text=True)
    if process.returncode == 77:
        pytest.skip("R has no httr")
    assert process.returncode == 0, process.stderr
    lines = [line.split() for line in process.stdout.splitlines()]
    assert [name for name, *_ in lines] == ["curve", "linear"]
    assert all(float(low) < float(estimate) < float(high) for _, estimate, low, high in lines)
