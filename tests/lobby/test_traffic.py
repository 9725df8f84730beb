from dataclasses import dataclass

import pytest

from natsgame import ErrorCode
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
    before = ada.nats.stats.messages_in
    for room, sender in zip(others, (bob, cy), strict=True):
        for x in range(50):
            room.send("move", Move(x), to=ada.player.id)
        sender.nats.wait(sender.nats.flush())
    wait_for(lambda: ada.nats.stats.messages_in >= before + 100)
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
