"""Third-party data, which is stored beside the checkout and never copied into it."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "data"


def get_shared_path(name):
    """Return the path of `name`, such as `reference/auto.csv`. Skip the test if it is absent."""
    path = ROOT / name
    if not path.exists():
        pytest.skip(f"the outside data file {name} is not in ../shared/data")
    return path


def load_expected(directory):
    return json.loads(get_shared_path(f"{directory}/expected.json").read_text(encoding="utf-8"))
