"""Each kind of payload, and readers that raise one kind of error whatever a peer sent."""

from array import array
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from types import MappingProxyType

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsgame import ErrorCode, InvalidParameterError, Message, NatsError
from natsgame.core.payload import encode_payload
from tests.core.helpers import connected
from tests.core.test_framer import seeded


class Team(Enum):
    RED = "red"


@dataclass
class Move:
    x: float
    team: Team = Team.RED
    path: list[tuple[int, int]] = field(default_factory=list)
    bag: dict[int, bytes] = field(default_factory=dict)


@dataclass
class Tree:
    branches: "list[Tree]"


def received(data):
    return Message(encode_payload(data), "moves")


def refusal(read):
    with pytest.raises(NatsError, match="moves") as raised:
        read()
    assert raised.value.code is ErrorCode.SERIALIZATION_ERROR
    return raised.value.message


def test_every_kind_of_payload_crosses_a_server(make_subsystem):
    nats = connected(make_subsystem())
    nats.subscribe("echo", lambda message: message.respond(message.data))

    def echo(data):
        return nats.wait(nats.request("echo", data))

    for raw in [b"\x00\r\n\xff", bytearray(b"abc"), memoryview(b"abcdef")[::2], b""]:
        assert (type(echo(raw).data), echo(raw).data) == (bytes, bytes(raw))
    assert (echo("zoë 🎮").text, echo("zoë").data) == ("zoë 🎮", b"zo\xc3\xab")
    assert (echo('{"x": 1}').json(), echo('{"x": 1}').json(Move)) == ({"x": 1}, Move(1))
    assert (echo({1: "a", (2, 3): None}).unpack(), echo((1, [2])).unpack()) == (
        {1: "a", (2, 3): None},
        [1, [2]],
    )
    move = Move(1.5, path=[(1, 2)], bag={7: b"key"})
    assert echo(move).unpack(Move) == move
    assert echo([move]).unpack(list[Move]) == [move]
    on_the_wire = msgpack.unpackb(echo(move).data, strict_map_key=False)
    assert on_the_wire == {"x": 1.5, "team": "red", "path": [[1, 2]], "bag": {7: b"key"}}


def test_a_payload_is_copied_when_it_is_sent(make_subsystem):
    nats, buffer = make_subsystem(), bytearray(b"then")
    nats.subscribe("echo", lambda message: message.respond(message.data))
    asked = nats.request("echo", buffer, timeout=15)
    buffer[:] = b"now"
    assert connected(nats).wait(asked).text == "then"


keys = st.integers(-(2**63), 2**64 - 1) | st.text(max_size=5)
values = st.recursive(
    keys | st.none() | st.booleans() | st.floats(allow_nan=False) | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(values)
def test_containers_are_plain_messagepack_and_round_trip(value):
    assert encode_payload([value]) == msgpack.packb([value])
    assert received([value]).unpack() == [value]


def test_what_cannot_be_sent_is_refused():
    endless = []
    endless.append(endless)
    for data in [5, None, True, {1}, Move, object(), [object()], [2**64], "\ud800", ["\ud800"], endless]:
        with pytest.raises(InvalidParameterError):
            encode_payload(data)


@dataclass(frozen=True)
class Cell:
    x: int
    path: tuple[int, ...] = ()
    within: "Cell | None" = None


@pytest.mark.parametrize(
    "key", [(1, (2, 3)), Team.RED, Cell(1), Cell(1, (2,), Cell(3)), frozenset({1})], ids=repr
)
def test_whatever_can_be_a_key_comes_back(key):
    kind = tuple[int, tuple[int, int]] if isinstance(key, tuple) else type(key)
    assert received({key: "wall"}).unpack(dict[kind, str]) == {key: "wall"}
    assert list(received({key: "wall"}).unpack().values()) == ["wall"]


def test_arrays_deques_and_mappings_travel_as_lists_and_dicts():
    inventory = MappingProxyType({"slots": array("i", [1, 2]), "log": deque([MappingProxyType({})])})
    assert received(inventory).unpack() == {"slots": [1, 2], "log": [{}]}


@pytest.mark.parametrize(
    "kind", [list[Move | Tree], list[Enum("Way", {"UP": (0, 1)})]], ids=["union", "enum"]
)
def test_a_type_that_nothing_can_be_read_as_is_the_callers_mistake(kind):
    for read in received([]).unpack, received("[]").json:
        with pytest.raises(InvalidParameterError, match="without a type"):
            read(kind)


def test_what_cannot_be_in_a_set_is_the_senders_mistake():
    refusal(lambda: received([[1]]).unpack(set))
    refusal(lambda: received("[[1]]").json(set))


def test_unknown_fields_are_ignored_and_a_wrong_one_is_named():
    assert received({"x": 1, "from_a_newer_game": True}).unpack(Move) == Move(1)
    assert "`x`" in refusal(lambda: received({"y": 1}).unpack(Move))
    assert "path" in refusal(lambda: received({"x": 1, "path": [[1, "2"]]}).unpack(Move))
    assert "team" in refusal(lambda: received('{"x": 1, "team": "blue"}').json(Move))


def test_text_is_never_misread_as_a_number():
    assert ".text" in refusal(received("5").unpack)


UNREADABLE = {
    "empty": b"",
    "not UTF-8": b"\xff",
    "cut short": b"\x92\x01",
    "trailing bytes": b"\x90\x01",
    "bad text inside": b"\x91\xa1\xff",
    "bad text inside JSON": b'["\xff"]',
    "deep arrays": b"\x91" * 10_000 + b"\x90",
    "deep keys": b"\x81" + b"\x91" * 1020 + b"\x80\x00",
    "deep JSON": b"[" * 100_000,
    "a false length": b"\xdd\xff\xff\xff\xff",
    "many false lengths": b"\xdd\x00\x0f\x00\x00" * 1000 + bytes(1_000_000),
    "a time out of range": b"\x91\xc7\x0c\xff" + bytes(4) + b"\x7f" * 8,
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_a_serialization_error(name):
    message = received(UNREADABLE[name])
    for read in [message.unpack, message.json, lambda: message.unpack(Tree), lambda: message.json(Tree)]:
        refusal(read)


def test_text_refuses_what_is_not_utf_8():
    assert "UTF-8" in refusal(lambda: received(b"caf\xe9").text)


def test_keys_inside_keys_are_walked_once(monkeypatch):
    walked = []
    monkeypatch.setattr("natsgame.core.payload.frozenset", lambda items: walked.append(1), raising=False)
    received(b"\x81" * 200 + b"\x80" + b"\x00" * 200).unpack()
    assert len(walked) == 200


def test_a_deep_value_of_the_right_type_is_read_or_refused():
    with suppress(NatsError):
        assert received(b"\x81\xa8branches\x91" * 500 + b"\x81\xa8branches\x90").unpack(Tree).branches


@seeded
@given(st.binary(max_size=3), st.integers(0, 40))
def test_a_damaged_payload_raises_nothing_else(damage, place):
    data = encode_payload(Move(1.5, path=[(1, 2)], bag={7: b"key"}))
    message = received(data[:place] + damage + data[place + 1 :])
    for read in [lambda: message.text, message.json, message.unpack, lambda: message.unpack(Move)]:
        try:
            read()
        except NatsError as error:
            assert error.code is ErrorCode.SERIALIZATION_ERROR  # noqa: PT017 (reading may also succeed)
