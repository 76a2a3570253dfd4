"""CI's plugin turns a skip into a failure."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("source", "expected_exit_code"),
    [
        ("def test_sample(): pass", 0),
        ("def test_sample(): pytest.skip('absent')", 1),
        ("pytest.importorskip('absent')", 1),
    ],
)
def test_skipped_test_or_module_fails_the_run(tmp_path, source, expected_exit_code):
    (tmp_path / "test_passing.py").write_text("def test_passing(): pass")
    (tmp_path / "test_sample.py").write_text(f"import pytest\n{source}")
    plugins = ["--disable-plugin-autoload", "-p", "xdist", "-p", "tests.support.forbid_skips"]
    command = [sys.executable, "-m", "pytest", *plugins, "--numprocesses=1", "--rootdir", tmp_path, tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    assert ("UNEXPECTED SKIP test_sample.py" in process.stdout) == bool(expected_exit_code)
