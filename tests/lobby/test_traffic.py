import time
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace

import pytest

from natsgame import ErrorCode, InvalidParameterError
from natsgame.lobby import subjects
from tests.lobby.world import record
from tests.support.waiting import wait_for


@dataclass
class Move:
    x: int


def listen(world, client, **options):
    moves = []
    client.room.receive(
        "move", lambda player, message: moves.append((player.name, message.unpack(Move).x)), **options
    )
    world.wait(client.nats.flush())
    return moves


@pytest.mark.parametrize("public", [False, True], ids=["open", "public"])
def test_traffic_follows_the_membership(make_world, public):
    world = make_world(public=public)
    ada, bob, cy = world.player("Ada"), world.player("Bob"), world.player("Cy")
    hosts, guests = world.room_of(ada, bob)
    to_ada, to_bob = listen(world, ada), listen(world, bob)
    late = world.wait(cy.join(hosts.code))
    world.until(lambda: len(hosts.players) == len(guests.players) == 3)
    world.wait_all([ada.nats.flush(), bob.nats.flush()])

    assert late.send("move", Move(1), to=ada.player.id)
    assert late.send("other", Move(2))
    assert late.send("move", Move(3))
    world.until(lambda: ("Cy", 3) in to_ada and to_bob)
    world.wait(hosts.kick(cy.player.id))
    cy.nats.publish(subjects.match_traffic(ada.player.id, cy.player.id, hosts.id, "move"), Move(4))
    world.wait(cy.nats.flush())
    guests.send("move", Move(5))
    world.until(lambda: ("Bob", 5) in to_ada)
    assert (to_ada, to_bob) == ([("Cy", 1), ("Cy", 3), ("Bob", 5)], [("Cy", 3)])
    assert not late.send("move", Move(6))


def test_latest_only_keeps_the_newest_of_each_sender_until_cancelled(world):
    ada, bob, cy = world.player("Ada"), world.player("Bob"), world.player("Cy")
    hosts, *others = world.room_of(ada, bob, cy)
    moves, after_cancel = listen(world, ada, latest_only=True), []
    hosts.receive("move", lambda *arguments: after_cancel.append(arguments)).cancel()
    for room, sender in zip(others, (bob, cy), strict=True):
        for x in range(50):
            room.send("move", Move(x), to=ada.player.id)
        sender.nats.wait(sender.nats.flush())
    all_read = ada.nats.flush()
    wait_for(lambda: all_read._outcome is not None)  # `done` would need a tick, which would take a move.
    world.until(lambda: len(moves) >= 2)
    assert (sorted(moves), after_cancel) == ([("Bob", 49), ("Cy", 49)], [])


def test_what_a_handler_cannot_unpack_and_requests_are_ignored(world):
    ada, bob = world.player("Ada"), world.player("Bob")
    hosts, guests = world.room_of(ada, bob)
    errors, awaited = record(ada.nats, "on_error"), []

    async def on_move(player, message):
        awaited.append(message.unpack(Move).x)

    hosts.receive("move", on_move)
    moves = listen(world, ada)
    for nonsense in (b"", b"\xc1", b"\x91" * 10_000, {"x": "far"}, "text"):
        guests.send("move", nonsense)
    subject = subjects.match_traffic(ada.player.id, bob.player.id, hosts.id, "move")
    bob.nats.publish(subject, Move(0), reply=subjects.commands(ada.player.id))
    guests.send("move", Move(1))
    world.until(lambda: moves and awaited)
    assert (moves, awaited, errors) == ([("Bob", 1)], [1], [])


@pytest.mark.parametrize("latest_only", [False, True])
def test_a_flooding_member_is_unsubscribed_and_the_rest_are_heard(world, latest_only):
    ada, bob, cy = world.player("Ada"), world.player("Bob"), world.player("Cy")
    _, flooders, honest = world.room_of(ada, bob, cy)
    errors, moves = record(ada.nats, "on_error"), listen(world, ada, latest_only=latest_only)

    def flood():
        for _ in range(1000):
            flooders.send("move", Move(0), to=ada.player.id)
        return errors

    ((_, error),) = world.until(flood)
    assert (error.code, error.details["player"]) == (ErrorCode.LIMIT_EXCEEDED, bob.player.id)
    world.wait_all([bob.nats.flush(), ada.nats.flush()])
    before = ada.nats.stats.messages_in
    flood()
    world.wait(bob.nats.flush())
    honest.send("move", Move(7))
    world.until(lambda: ("Cy", 7) in moves)
    assert ada.nats.stats.messages_in - before < 100


def test_a_bad_payload_raises_with_nobody_to_send_it_to(world):
    (room,) = world.room_of(world.player("Ada"))
    for to in (None, "b" * 20):
        with pytest.raises(InvalidParameterError, match="A payload is"):
            room.send("move", 5, to=to)


def deliver_unticked(sender, client, payloads):
    """Return once `payloads` wait for `client`'s next tick."""
    goal = client.nats.stats.messages_in + len(payloads)
    for payload in payloads:
        assert sender.room.send("move", payload)
    sender.nats.wait(sender.nats.flush())
    wait_for(lambda: client.nats.stats.messages_in >= goal)


def test_a_channel_may_be_a_member_of_an_enum(world):
    ada, bob, heard = world.player("Ada"), world.player("Bob"), []
    hosts, guests = world.room_of(ada, bob)
    channel = Enum("Channel", {"MOVE": "move"}, type=str).MOVE
    hosts.receive(channel, lambda player, message: heard.append(message.text))
    world.wait(ada.nats.flush())
    guests.send("move", "plain")
    guests.send(channel, "member")
    world.until(lambda: heard == ["plain", "member"])


def test_an_async_handler_does_not_start_after_cancel(world):
    ada, bob, started = world.player("Ada"), world.player("Bob"), []
    hosts, _ = world.room_of(ada, bob)

    async def on_move(player, message):
        started.append(message.unpack(Move).x)
        receiver.cancel()

    receiver = hosts.receive("move", on_move)
    world.wait(ada.nats.flush())
    deliver_unticked(bob, ada, [Move(x) for x in range(20)])
    world.until(lambda: started)
    world.wait(ada.nats.flush())
    assert started == [0]


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("leaver", [None, "sender", "recipient"])
def test_an_async_handler_that_has_begun_is_stopped_only_by_cancel(world, leaver, cancels):
    ada, bob, steps, finished = world.player("Ada"), world.player("Bob"), [], []
    hosts, guests = world.room_of(ada, bob)
    go_on = ada.nats.promise(lambda _: None)

    async def on_move(player, message):
        steps.append("begun")
        try:
            await go_on
            finished.append(message.unpack(Move).x)
        finally:
            steps.append("over")

    receiver = hosts.receive("move", on_move)
    world.wait(ada.nats.flush())
    guests.send("move", Move(1))
    world.until(lambda: steps)
    if leaver == "sender":
        world.wait(guests.leave())
        world.until(lambda: len(hosts.players) == 1)
    elif leaver == "recipient":
        world.wait(hosts.leave())
    if cancels:
        receiver.cancel()
    go_on.succeed(None)
    world.until(lambda: "over" in steps)
    assert finished == ([] if cancels else [1])


@pytest.mark.parametrize("stalled", [True, False], ids=["receiver stalled", "sender was silent"])
def test_only_a_stall_earns_more_than_a_burst(world, monkeypatch, stalled):
    ada, bob, heard = world.player("Ada"), world.player("Bob"), []
    hosts, _ = world.room_of(ada, bob)
    errors = record(ada.nats, "on_error")
    hosts.receive("move", lambda player, message: heard.append(player))
    world.wait(ada.nats.flush())
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 30)
    monkeypatch.setattr("natsgame.lobby.client.traffic.time", later)
    if not stalled:
        world.wait(ada.nats.sleep(1.5))  # Long enough for a round of chores.
    for _ in range(30):
        deliver_unticked(bob, ada, [bytes(8192)] * 60)
    world.until(lambda: errors or len(heard) == 1800)
    assert [error.code for _, error in errors] == ([] if stalled else [ErrorCode.LIMIT_EXCEEDED])
