"""A cached kernel is recompiled exactly when one of its inputs has changed."""

import os
import subprocess
import sys

import pytest

from engine.runtime.kernel_cache import FALLBACK_DIRECTORY_VARIABLE

SOURCES = {
    "constants": "STEP = 1\n",
    "unrelated": "def helper():\n    return 1\n",
    "inner": """
from engine.runtime.compiled import kernel
from sample.constants import STEP

@kernel
def step(x):
    return x + STEP
""",
    "outer": """
from engine.runtime.compiled import kernel
from sample import inner
from sample.unrelated import helper

@kernel
def twice(x):
    return inner.step(inner.step(x))
""",
}
# Each edit is followed by a fresh import, as after an upgrade.
SCRIPT = """
import importlib, pathlib, sys

def report(module="inner", old="", new=""):
    path = pathlib.Path("sample", module + ".py")
    if old:
        path.write_text(path.read_text().replace(old, new))
    for name in [name for name in sys.modules if name.startswith("sample")]:
        del sys.modules[name]
    twice = importlib.import_module("sample.outer").twice
    print(twice(0), "cached" if twice.stats.cache_hits else "compiled")

report()
report()
report("unrelated", "1", "2")
report("constants", "1", "5")
report("inner", "x + STEP", "x - STEP")
"""


def test_kernel_recompiles_only_when_its_dependencies_change(tmp_path):
    (tmp_path / "sample").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)
    output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["2 compiled", "2 cached", "2 cached", "10 compiled", "-10 compiled"]


@pytest.mark.parametrize(("fallback_name", "expected_hits"), [("kernels", 1), ("file/kernels", 0), (None, 0)])
def test_kernel_runs_without_writable_numba_cache(tmp_path, fallback_name, expected_hits):
    (tmp_path / "sample").mkdir()
    for name in "constants", "inner":
        (tmp_path / "sample" / f"{name}.py").write_text(SOURCES[name])
    # A file in place of a directory is unwritable even for root.
    for name in "file", "sample/__pycache__":
        (tmp_path / name).touch()
    environment = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{tmp_path}/file"
    )
    environment[FALLBACK_DIRECTORY_VARIABLE] = str(tmp_path / fallback_name) if fallback_name else ""
    script = (
        "import sys, sample.inner; sample.inner.step(1); del sys.modules['sample.inner'];"
        "import sample.inner as inner; print(inner.step(1), len(inner.step.stats.cache_hits))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.split() == ["2", str(expected_hits)]
