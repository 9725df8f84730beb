import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsgame.lobby import clean_text

FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


@pytest.mark.parametrize(
    "text", ["Zoë Ñandú", "日本語", "שלום", "नमस्ते", "❤\ufe0f", FAMILY, SCOTLAND, "<b>{x}</b>"]
)
def test_accents_scripts_and_emoji_stay(text):
    assert clean_text(text) == text


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("  two \t words\r\n", "two words"),
        ("\x1b[2Jred\x00\x7f\x9b", "[2Jred"),
        ("\u202egnp.exe\u2066\u200f\u061c", "gnp.exe"),
        ("one\u2028two", "one two"),
        ("Zoe\u0308", "Zoë"),
        ("A\u200bda\ufeff\ud800", "Ada"),
        ("\u3164\u200d\u2800\ufe0f", ""),
    ],
)
def test_the_rest_goes(text, cleaned):
    assert clean_text(text) == cleaned


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(st.characters(categories=["C", "Z", "M", "Ll"])))
def test_cleaning_leaves_no_control_or_direction_and_needs_doing_once(text):
    cleaned = clean_text(text)
    assert clean_text(cleaned) == cleaned
    assert not any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in cleaned)
    assert DIRECTIONS.isdisjoint(map(unicodedata.bidirectional, cleaned))
