"""What is accepted as a subject, and how any text is made into one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsgame import InvalidParameterError, escape_token, unescape_token
from natsgame.core.subjects import check_key, check_subject
from tests.core.helpers import connected, listen
from tests.core.test_framer import seeded

any_text = st.text(st.characters(exclude_categories=[]), max_size=30)


def is_accepted(subject, **options):
    try:
        return check_subject(subject, **options) == subject
    except InvalidParameterError:
        return False


@seeded
@given(
    st.lists(
        st.sampled_from(["a", "é", "$b", "*", ">"]) | st.text("a*> \t\r\n\x0b\x00\ud800", max_size=2),
        min_size=1,
        max_size=4,
    )
)
def test_a_subject_is_accepted_exactly_when_each_token_is(tokens):
    literal = [token in ("a", "aa", "é", "$b") for token in tokens]
    wild = [token == "*" or (token == ">" and place == len(tokens)) for place, token in enumerate(tokens, 1)]
    assert is_accepted(".".join(tokens)) == all(literal)
    assert is_accepted(".".join(tokens), wildcards=True) == all(map(max, literal, wild))


@pytest.mark.parametrize(
    ("subject", "wildcards"), [("player_*.status", True), ("a.>.b", True), ("a..b", True), ("a.*", False)]
)
def test_a_refusal_says_that_a_wildcard_is_a_whole_token(subject, wildcards):
    with pytest.raises(InvalidParameterError, match="whole token") as raised:
        check_subject(subject, wildcards=wildcards)
    assert subject in raised.value.message


def test_the_length_is_counted_in_bytes():
    assert [is_accepted(each) for each in ["a" * 2000, "a" * 2001, "é" * 1000, "é" * 1001]] == [
        True,
        False,
    ] * 2


@seeded
@given(any_text)
def test_any_text_escapes_to_one_token_and_back(text):
    token = escape_token(text)
    assert "." not in check_key(check_subject(token))
    assert unescape_token(token) == text


@seeded
@given(st.text("=2Ee41Ca.", max_size=6) | any_text)
def test_a_text_has_only_one_token(token):
    try:
        text = unescape_token(token)
    except InvalidParameterError:
        return
    assert escape_token(text) == token


def test_a_server_carries_every_character_that_is_accepted(make_subsystem, pump):
    nats = connected(make_subsystem())
    received = listen(nats, "any.*")
    subjects = [f"any.{chr(code)}" for code in [*range(0x3100), 0xFEFF, 0xFFFD, 0x1F600]]
    subjects = list(filter(is_accepted, subjects))
    for subject in subjects:
        nats.publish(subject)
    pump(lambda: len(received) == len(subjects), 30)
    assert [message.subject for message in received] == subjects
