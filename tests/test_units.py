import math
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsgame.errors import InvalidParameterError
from natsgame.units import format_duration, format_size, parse_duration, parse_size, seconds

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
gaps = st.sampled_from(["", " ", "\t", "\N{NO-BREAK SPACE}"])
counts = st.integers(0, 9999)


@pytest.mark.parametrize(
    ("value", "expected"), [(0, 0.0), (3, 3.0), (0.25, 0.25), (timedelta(minutes=2), 120.0)]
)
def test_seconds_gives_a_float(value, expected):
    assert seconds(value, "timeout") == expected
    assert type(seconds(value, "timeout")) is float


@pytest.mark.parametrize("value", [True, math.nan, -1, timedelta(seconds=-1), "2s", None, [1], 10**400])
def test_seconds_refuses_by_name(value):
    with pytest.raises(InvalidParameterError, match="timeout"):
        seconds(value, "timeout")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2ms", 0.002),
        ("500\N{MICRO SIGN}s", 0.0005),
        ("1.5s", 1.5),
        (".5 S", 0.5),
        ("90", 90),
        ("1h30m", 5400),
        ("1H30M", 5400),
        (" 1d 12h ", 129600),
        ("7 Days", 604800),
        ("1y", 365 * 86400),
    ],
)
def test_durations_as_people_type_them(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    "text", ["", "s", "-1s", "1h 30", "1,5s", "1:30", "1e3", "nan", "2 months", "3M", "1" * 999]
)
def test_unclear_durations_are_refused(text):
    with pytest.raises(InvalidParameterError, match="max_age"):
        parse_duration(text, "max_age")


@seeded
@given(counts, counts, counts, counts, counts, gaps)
def test_durations_add_up_as_a_timedelta_does(d, h, m, s, ms, gap):
    text = gap.join(map(str, [d, "d", h, "h", m, "m", s, "s", ms, "ms"]))
    expected = timedelta(days=d, hours=h, minutes=m, seconds=s, milliseconds=ms)
    assert parse_duration(text) == expected.total_seconds()


@seeded
@given(st.integers(0, 10**12).map(lambda ms: ms / 1000) | counts.map(lambda minutes: minutes * 60.0))
def test_a_formatted_duration_reads_back(length):
    assert parse_duration(format_duration(length)) == length


@seeded
@given(counts, st.integers(1, 4), st.sampled_from(["", "B", "b", "iB"]), gaps)
def test_sizes_count_in_1024s(count, power, suffix, gap):
    assert parse_size(f"{count}{gap}{' KMGT'[power]}{suffix}") == count * 1024**power


@seeded
@given(st.builds(lambda count, shift: count << shift, counts, st.integers(0, 48)))
def test_a_formatted_size_reads_back(size):
    assert parse_size(format_size(size)) == parse_size(str(size)) == parse_size(size) == size


def test_a_size_may_have_a_fraction():
    assert parse_size("1.5GB") == 3 * 2**29
    assert parse_size("0.1KB") == 102


@pytest.mark.parametrize(
    "value", ["", "MB", "-1", -1, True, 1.5, "1,5GB", "1.5", "0.0001KB", "64Mbit", "1GB 2MB"]
)
def test_unclear_sizes_are_refused(value):
    with pytest.raises(InvalidParameterError, match="max_bytes"):
        parse_size(value, "max_bytes")


@seeded
@given(st.text("0123456789._, -mshdkbKMB\N{SUPERSCRIPT TWO}", max_size=8) | st.text())
def test_any_text_is_read_or_refused(text):
    for parse in (parse_duration, parse_size):
        try:
            value = parse(text)
        except InvalidParameterError:
            continue
        assert 0 <= value < math.inf
