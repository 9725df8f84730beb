"""Headers arrive as they were sent, and nothing that a peer sends in their place does harm."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsgame import Headers, InvalidParameterError
from natsgame.core.headers import header_block, header_lines, parse_status
from tests.core.helpers import connected, listen, send_raw
from tests.core.test_framer import seeded

names = st.text(st.characters(min_codepoint=33, max_codepoint=126, exclude_characters=":"), min_size=1)
values = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n"))


def as_lists(headers):
    return {name: headers.get_all(name) for name in headers}


@seeded
@given(st.dictionaries(names, st.lists(values, min_size=1, max_size=3), max_size=4))
def test_headers_round_trip_and_can_be_passed_on(sent):
    block = header_block(header_lines(sent))
    assert as_lists(Headers(block)) == sent
    assert header_block(header_lines(Headers(block))) == block
    assert parse_status(block) == (0, "")


@seeded
@given(st.text(max_size=5), st.text("a:\r\n\ud800 ", max_size=5))
def test_any_text_is_refused_or_stays_one_header(name, value):
    try:
        block = header_block(header_lines({name: value}))
    except InvalidParameterError:
        return
    assert as_lists(Headers(block)) == {name: [value]}


@seeded
@given(
    st.lists(st.sampled_from([b"NATS/1.0", b"\r\n", b"\n", b": ", b":", b" ", b"A"]) | st.binary(max_size=3))
)
def test_whatever_a_peer_sent_can_be_read_and_passed_on(pieces):
    headers = Headers(b"".join(pieces))
    assert all(headers[name] == headers.get_all(name)[0] for name in headers)
    # `message.respond(headers=message.headers)` must not raise because of a peer.
    assert as_lists(Headers(header_block(header_lines(headers)))) == as_lists(headers)


@pytest.mark.parametrize(
    "headers", [[("A", "b")], "A: b", {"A": 1}, {"A": None}, {"A": b"b"}, {1: "b"}, {"": "b"}]
)
def test_headers_of_the_wrong_type_are_refused(headers):
    with pytest.raises(InvalidParameterError, match="header"):
        header_lines(headers)


def test_headers_are_delivered_as_sent(make_subsystem, pump):
    nats = connected(make_subsystem())
    received = listen(nats, "a")
    nats.subscribe("echo", lambda message: message.respond(headers=message.headers))
    sent = {"Status": ["503"], "Tag": ["a", "b", "a"], "tag": [""], "Description": [" zoë: 1 "]}
    headers = nats.wait(nats.request("echo", headers=sent)).headers
    assert as_lists(headers) == sent
    assert (headers["Tag"], headers.get("TAG"), headers.get_all("TAG")) == ("a", None, [])
    with pytest.raises(TypeError):
        headers["Tag"] = "c"
    nats.publish("a")
    nats.publish("a", headers={})
    pump(lambda: len(received) == 2)
    assert received[0].headers == received[1].headers == {}


def test_a_status_line_means_nothing_outside_our_inboxes(make_subsystem, nats_server, pump):
    received = listen(connected(make_subsystem()), "a")
    send_raw(nats_server.url, b"HPUB a 22 22\r\nNATS/1.0 503\r\nA: b\r\n\r\n\r\n")
    (message,) = pump(lambda: received)
    assert (message.data, message.headers) == (b"", {"A": "b"})
