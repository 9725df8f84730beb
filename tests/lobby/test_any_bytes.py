"""Whatever is sent to the service or to a player is refused or ignored, and nobody else notices."""

import random

import msgpack
import pytest

from natsgame.lobby import Refusal, protocol, subjects
from natsgame.lobby.state import Stamp
from tests.lobby.world import lines_of, record

ODD_VALUES = [
    *(
        None,
        True,
        -1,
        0,
        2**64 - 1,
        1e308,
        float("nan"),
        "",
        "*",
        ">",
        "a b\r\n",
        "x" * 5000,
        b"\xff",
        [],
        {},
    ),
    *(
        {"type": "finish"},
        {1: 2},
        [[[[[[[[[[[[]]]]]]]]]]]],
        msgpack.ExtType(5, b"x"),
        msgpack.Timestamp(2**40),
    ),
]
RAW = [
    b"",
    b"\xc1",
    b"\x91" * 60_000,
    b"\x81\x80\x01",
    b"\xdd\xff\xff\xff\xff",
    b"\xa2\xff\xfe",
    b"{}",
    bytes(200_000),
]


def with_one_value_replaced(value):
    """Every copy of `value` in which one part, at any depth, is something odd."""
    yield from ODD_VALUES
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        for odd in with_one_value_replaced(part):
            copy = value.copy()
            copy[key] = odd
            yield copy


def spoiled(messages, how_many):
    chance = random.Random(1)
    valid = [protocol.encode(message) for message in messages]
    changed = [msgpack.packb(odd) for data in valid for odd in with_one_value_replaced(msgpack.unpackb(data))]
    cut = [data[: chance.randrange(len(data))] + chance.randbytes(chance.randrange(4)) for data in valid * 5]
    return RAW + cut + chance.sample(changed, min(how_many or len(changed), len(changed)))


sizes = pytest.mark.parametrize("how_many", [500, pytest.param(None, marks=pytest.mark.slow)])


@sizes
def test_the_service_answers_anything_and_other_rooms_notice_nothing(world, how_many):
    ada, eve = world.players(2)
    hosts, own = world.wait(ada.create_room("Arena", private=True)), world.wait(eve.create_room("Mine"))
    noticed = (
        record(hosts, "on_changed", "on_chat", "on_closed"),
        record(ada.nats, "on_error"),
        record(eve.nats, "on_error"),
    )
    actions = [
        protocol.SetProperties({"a": 1}),
        protocol.SetPlayerProperties({"a": 1}),
        protocol.Kick("a" * 20),
        protocol.Finish(1),
    ]
    commands = [
        protocol.Hello("Eve"),
        protocol.Sync("", own.id, {"all": 0}),
        protocol.ListRooms({"a": 1}, joinable=True, digest=0),
        protocol.Say(protocol.direct_channel(eve.player.id), "Eve", "hello"),
        protocol.Create("Eve", "Room", 2, False, {"a": 1}),
        protocol.QuickMatch("Eve", 2, {"a": 1}),
        protocol.Join("Eve", own.code),
        protocol.Leave("ABCDEF"),
        *(protocol.Act(own.id, action) for action in actions),
    ]
    requests = [protocol.Request(1, Stamp(session, 1), command) for session, command in enumerate(commands)]
    refusals = set()
    for number, data in enumerate(spoiled(requests, how_many)):
        # A new session each time, or all but the first of a kind would be taken for a retry.
        data = data.replace(
            b"stamp\x92" + data.partition(b"stamp\x92")[2][:1],
            b"stamp\x92\xcd" + number.to_bytes(2),
            number % 2,
        )
        reply = world.wait(eve.nats.request(subjects.commands(eve.player.id), data))
        refusals.add(protocol.decode(reply.data, protocol.Answer).refusal)
    assert refusals >= {None, Refusal.INVALID, Refusal.TOO_LARGE, Refusal.UNSUPPORTED}
    assert (noticed, world.services[0].errors) == (([], [], []), [])
    world.wait(hosts.say("all is well"))


@sizes
def test_a_player_ignores_what_is_not_a_notice(world, how_many):
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob)
    errors, heard = record(ada.nats, "on_error"), lines_of(hosts)
    notices = [
        protocol.NumberedLine("room.other", 1, 0, 0.0, bob.player.id, "Bob", "hello"),
        protocol.Changed(hosts._state),
        protocol.Removed("other", 1, "kicked"),
    ]
    for data in spoiled(notices, how_many):
        for subject in (
            subjects.notices(ada.player.id),
            subjects.heartbeats(ada.player.id),
            f"{subjects.inbox(ada.player.id)}.x.1",
        ):
            bob.nats.publish(subject, data)
    world.wait(guests.say("all is well"))
    world.until(lambda: heard)
    assert (errors, heard, ada.room) == ([], ["all is well"], hosts)
