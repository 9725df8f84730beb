"""The framer gives the same frames however the bytes are cut, and whatever a peer puts in them."""

import asyncio
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nats.protocol.parser import Parser

from natsgame.core.framer import Framer, ProtocolError
from natsgame.core.headers import Headers
from natsgame.core.mailbox import Mailbox
from tests.core.helpers import Events, assert_round_trip, connected, listen, send_raw

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

MAILBOX, SINK, UNKNOWN = b"1", b"22", b"333"


class Mute:
    """Stands where the way back to the sender would."""


def frame(chunks):
    """All that the framer makes of `chunks`, in order. It ends with "broken" if it gave up."""
    found, arrivals = [], []
    mailbox = Mailbox("", print, limit=10**9, latest_only=False, on_dropped=pytest.fail)

    def note(*others):
        for _ in arrivals:
            message = mailbox.items.popleft()
            found.append((message.subject, message.reply, dict(message.headers), message.data))
        arrivals.clear()
        found.extend(others)

    framer = Framer({MAILBOX: mailbox}, {SINK: lambda *parts: note(parts)}, arrivals, Mute, note)
    try:
        for chunk in chunks:
            framer.feed(chunk)
    except ProtocolError:
        note("broken")
    note()
    return found


def expected(sid, subject, reply, headers, payload):
    if sid == SINK:
        return [(subject, reply, headers, payload)]
    subject, reply = subject.decode(errors="replace"), reply.decode(errors="replace")
    return [(subject, reply or None, dict(Headers(headers)), payload)] if sid == MAILBOX else []


def encode(sid, subject, reply, headers, payload):
    sizes = [len(headers), len(headers) + len(payload)] if headers else [len(payload)]
    fields = [b"HMSG" if headers else b"MSG", subject, sid, reply, *(b"%d" % size for size in sizes)]
    return b"%b\r\n%b%b\r\n" % (b" ".join(filter(None, fields)), headers, payload)


def cut(stream, places):
    edges = sorted({0, len(stream), *(place % (len(stream) + 1) for place in places)})
    return [stream[start:end] for start, end in pairwise(edges)]


def streams(words, headers):
    """Lists of messages and control lines. Some repeat, as the framer remembers lines that it has seen."""
    lookalikes = st.sampled_from([b"", b"\r\n", b"\r", b"MSG a 1 0\r\n\r\n", b"PING\r\n", bytes(600)])
    empty = st.just(b"")
    messages = st.tuples(
        st.sampled_from([MAILBOX, SINK, UNKNOWN]),
        words,
        empty | words,
        empty | headers,
        lookalikes | st.binary(),
    )
    items = st.lists(messages | st.sampled_from([b"PING", b"PONG"]), max_size=6)
    return items.map(lambda some: some + some[::2])


def wire(items):
    return b"".join(item + b"\r\n" if isinstance(item, bytes) else encode(*item) for item in items)


places = st.lists(st.integers(0, 10_000), max_size=12)
well_formed = streams(
    st.text("ab1.-é", min_size=1, max_size=8).map(str.encode),
    st.sampled_from([b"NATS/1.0\r\nA: b\r\n\r\n", b"NATS/1.0 503\r\n\r\n"]),
)
odd = streams(
    st.binary(min_size=1, max_size=8).map(lambda raw: raw.translate(None, b" \t\n") or b"5"), st.binary()
)


class Reference:
    """Stands where nats-py's client would, and writes down what its parser finds."""

    def __init__(self):
        self.found = []

    async def parse(self, stream):
        await Parser(self).parse(stream)
        return self.found

    async def _process_msg(self, sid, subject, reply, payload, headers):
        self.found += expected(b"%d" % sid, bytes(subject), bytes(reply), headers or b"", payload)

    async def _process_ping(self):
        self.found.append(b"PING")

    async def _process_pong(self):
        self.found.append(b"PONG")


@seeded
@given(well_formed, places)
def test_it_agrees_with_the_parser_of_nats_py(items, places):
    assert frame(cut(wire(items), places)) == asyncio.run(Reference().parse(wire(items)))


@seeded
@given(odd, places)
def test_any_bytes_in_a_subject_reply_or_header_come_through_any_cut(items, places):
    wanted = [each for item in items for each in ([item] if isinstance(item, bytes) else expected(*item))]
    stream = wire(items)
    assert frame(cut(stream, places)) == frame(cut(stream, range(len(stream)))) == wanted


PIECES = [b"MSG", b"HMSG", b" ", b" ", b"\r\n", b"\r", b"\n", b"a", b"0", b"1", b"2", b"22", b"-1", b"9" * 20]
junk = st.lists(st.sampled_from([*PIECES, b"MSG a 1 ", b"HMSG a 22 "]), max_size=20).map(b"".join)


@seeded
@given(junk, places)
def test_any_stream_at_all_gives_the_same_on_any_cut(stream, places):
    assert frame(cut(stream, places)) == frame([stream])


@pytest.mark.parametrize("stream", [b"MSG a 1 1\r\nab\r\n", b"MSG a 1 x\r\n", b"MSG 0\r\n", b"a" * 2**21])
def test_what_is_not_nats_is_refused(stream):
    assert frame([stream]) == ["broken"]


ODD_FRAMES = [
    b"PUB odd.\xff\xfe 1\r\nx\r\n",
    b"PUB odd.a\x0bb 1\r\nx\r\n",
    b"PUB odd.a\x0cb\x1c\x85\xa0\x00 1\r\nx\r\n",
    b"PUB odd.a\rb 1\r\nx\r\n",
    b"PUB odd.* 1\r\nx\r\n",
    b"pub\todd.tabs\t\treply \t001\r\nx\r\n",
    b"PUB odd.bare-newline 1\nx\r\n",
    b"PUB odd.reply \xff\x0b 1\r\nx\r\n",
    b"PUB odd.reply a..> 1\r\nx\r\n",
    b"PUB odd.reply 7 1\r\nx\r\n",
    b"PUB odd.%b 1\r\nx\r\n" % (b"a" * 4000),
    b"HPUB odd.header 4 5\r\njunkx\r\n",
    b"HPUB odd.header 0 1\r\nx\r\n",
    b"HPUB odd.header 20 21\r\nNATS/1.0\r\n\xff: \xfe\x0b\x00\r\n\r\nx\r\n",
    b"HPUB odd.status reply 16 17\r\nNATS/1.0 503\r\n\r\nx\r\n",
]


def test_the_odd_frames_that_a_server_lets_through_disturb_nothing(make_subsystem, nats_server, pump):
    nats = connected(make_subsystem())
    events, received, newest = Events(nats), listen(nats, "odd.>"), listen(nats, "odd.>", latest_only=True)
    for odd_frame in ODD_FRAMES:
        received.clear()
        send_raw(nats_server.url, odd_frame * 2 + b"PUB odd.end 3\r\nend\r\n")
        pump(lambda: received and received[-1].subject == "odd.end")
        assert [message.data for message in received] == [b"x", b"x", b"end"], odd_frame
        assert repr(received[0].headers)
        assert received[0].respond() == (received[0].reply in ("reply", "7"))
    assert_round_trip(nats)
    assert newest
    assert (events.errors, events.changes) == ([], [])
