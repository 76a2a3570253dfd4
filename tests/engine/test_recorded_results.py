"""Explicit specs reproduce their recorded results. After an intended change, see scripts/record_results.py."""

import json

import pytest

from tests.support.recorded import RECORD_PATH, SPECS, compute_record

RECORDED = json.loads(RECORD_PATH.read_text())


@pytest.mark.parametrize("name", SPECS)
def test_spec_reproduces_recorded_results(name):
    actual = compute_record(name)
    assert {path: actual.get(path) for path in RECORDED[name]} == pytest.approx(
        RECORDED[name], rel=1e-5, abs=1e-7
    )
