import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from samples.stardust.text import plain, shorten, wrap

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def measure(text):
    return sum(3 if character == "W" else 1 for character in text)


@quick
@given(st.text())
def test_plain_text_has_no_control_or_invisible_characters(text):
    assert not {unicodedata.category(character) for character in plain(text)} & {"Cc", "Cf", "Zl", "Zp"}


def test_plain_text_keeps_accents_and_markup():
    assert plain("Zoe\u0308 <b>{color red}\n\x1b[2J\u202e") == "Zoë <b>{color red} [2J"


@quick
@given(st.text("aW "), st.integers(1, 20))
def test_shortened_text_fits_and_is_marked(text, width):
    short = shorten(text, width, measure)
    assert measure(short) <= width
    assert short == text or (measure(text) > width and text.startswith(short[:-1]) and short[-1] == "…")


@quick
@given(st.text("aW ", max_size=80), st.integers(3, 20), st.integers(0, 20))
def test_wrapped_rows_fit_and_lose_nothing(text, width, indent):
    first, *others = rows = wrap(text, width, indent, measure)
    assert not first or measure(first) <= width - indent
    assert all(measure(row) <= width for row in others)
    assert "".join(rows).replace(" ", "") == text.replace(" ", "")


def test_a_word_is_broken_only_if_no_row_could_hold_it():
    assert wrap("hello there", 8, 5, measure) == ["", "hello", "there"]
    assert wrap("a" * 12, 8, 5, measure) == ["aaa", "a" * 8, "a"]
