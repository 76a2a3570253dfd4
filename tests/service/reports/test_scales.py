"""Axis ticks and formatted numbers are accurate at any magnitude."""

import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.reports.charts.scales import Axis, Scale
from service.reports.number_formatting import format_interval, format_number

VALUES = st.floats(-1e150, 1e150)
SEEDED_SETTINGS = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def parse_label(text):
    text = unicodedata.normalize("NFKC", text.replace("\N{MULTIPLICATION SIGN}10", "e"))
    text = text.replace("\N{MINUS SIGN}", "-").replace(",", "")
    return float(text.replace("k", "e3").replace("M", "e6").replace("B", "e9"))


@SEEDED_SETTINGS
@given(st.lists(VALUES, min_size=1, max_size=4), st.booleans())
def test_ticks_are_distinct_and_positioned_at_their_label_values(values, log):
    scale = Scale(Axis("", is_logarithmic=log), values)
    ticks = scale.compute_ticks()
    assert all(0 <= scale.to_percent(value) <= 100 for value in values)
    assert 2 <= len(ticks) <= 7
    assert all(left < right for (left, _), (right, _) in pairwise(ticks))
    for position, label in ticks:
        assert scale.to_percent(parse_label(label)) == pytest.approx(position, abs=0.2)


def test_scale_handles_largest_floats():
    scale = Scale(Axis(""), [-1.7e308, 1.7e308])
    assert (
        scale.compute_ticks()
        and 0 < scale.to_percent(-1.7e308) < scale.to_percent(0) < scale.to_percent(1.7e308) < 100
    )


@SEEDED_SETTINGS
@given(VALUES)
def test_format_number_keeps_three_significant_digits(value):
    assert parse_label(format_number(value)) == pytest.approx(value, rel=0.0051, abs=0)


def test_format_interval_adds_digits_for_narrow_interval():
    assert format_interval([1000.012, 1000.047]) == "1,000.012 to 1,000.047"
    assert format_interval([1.2345, 9.8765]) == "1.23 to 9.88"
