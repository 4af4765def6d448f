import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.settings.duration import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1ms", 0.001), ("500ms", 0.5), ("5s", 5), ("1m30s", 90), ("1.5h", 5400), ("1m500ms", 60.5)],
)
def test_durations_are_read_as_go_writes_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "value", [5, True, None, "", "5", "s", "-1s", "1 s", "1d", "1e3s", "0s", "0.5ms", "606060h"]
)
def test_anything_else_says_what_was_expected(value):
    with pytest.raises(ValueError, match="expected a duration"):
        parse_duration(value)


@given(st.integers(1, 10**10))
def test_a_printed_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000
